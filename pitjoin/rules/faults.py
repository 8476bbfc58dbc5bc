"""What is wrong with each node, passed up to the features that build on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal

from pitjoin.findings import Code, Finding
from pitjoin.rules.nodes import Node
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.durations import ZERO

LEAKS = frozenset(
    {
        Code.LAG_EXCEEDS_HORIZON,
        Code.MISSING_LAG,
        Code.AFTER_OUTCOME,
        Code.LABEL_AS_FEATURE,
        Code.NEVER_KNOWN,
        Code.DECIDED_ON_FUTURE,
    }
    | {Code.HISTORY_LOST, Code.EMPTY_WINDOW, Code.AMBIGUOUS_GRAIN}
)
"""Errors that leave a spec computable, so that `compare`, `audit` and `explain` can show what they cost."""
_LONGEST_PATH = 12


@dataclass(frozen=True)
class Fault:
    code: Code
    says: str
    """The message, less its subject."""
    help: str
    path: tuple[str, ...] = ()
    """The steps below the node."""
    severity: Literal["error", "warning"] = "error"
    count: int | None = None
    samples: tuple[Mapping[str, Any], ...] = ()
    lag: timedelta = ZERO
    """Of two faults with one code, a feature inherits the one with the larger lag."""
    inherited_from: Node | None = None


class Faults:
    def __init__(self, resolved: Resolved) -> None:
        self._resolved = resolved
        self._own: dict[Node, list[Fault]] = {}

    def add(self, found: Iterable[tuple[Node, Fault]]) -> None:
        for node, fault in found:
            own = self._own.setdefault(node, [])
            if not (fault.path and any((known.code, known.path) == (fault.code, fault.path) for known in own)):
                own.append(fault)

    def findings(self) -> list[Finding]:
        """Errors first, in the order of the spec. The columns of one `Window` share a finding."""
        faults = self._inherited()
        found = (_finding(node, fault) for node in self._resolved.nodes for fault in faults.get(node, ()))
        distinct = {(finding.code, finding.message, finding.line): finding for finding in found}
        return sorted(distinct.values(), key=lambda finding: finding.severity)

    def rejected(self) -> set[Node]:
        return {node for node, faults in self._inherited().items() if any(f.severity == "error" for f in faults)}

    def broken(self) -> set[Node]:
        """The nodes that cannot be computed at all."""
        resolved = self._resolved
        broken = {
            node
            for node, faults in self._own.items()
            if any(f.severity == "error" and (f.code not in LEAKS or node.kind == "source") for f in faults)
        }
        sources = {node.source for node in broken if node.kind == "source"}
        broken |= {node for node in resolved.nodes if node.source in sources or node.row in sources}
        for _ in ("features", "then the label, and the means that rest on it"):
            for node in (node for layer in resolved.layers for node in layer):
                if broken.intersection([*resolved.under(node), *[resolved.label] * (node.kind == "TargetMean")]):
                    broken.add(node)
        return broken

    def _inherited(self) -> dict[Node, list[Fault]]:
        faults = {node: list(own) for node, own in self._own.items()}
        for node in (node for layer in self._resolved.layers for node in layer):
            below = [(f, n) for n in self._resolved.under(node) for f in faults.get(n, ()) if f.severity == "error"]
            for fault, origin in sorted(below, key=lambda pair: -pair[0].lag):
                own = faults.setdefault(node, [])
                if not any(known.code == fault.code and known.lag >= fault.lag for known in own):
                    own[:] = [known for known in own if known.code != fault.code]
                    path = (origin.name, *fault.path)
                    path = path if len(path) <= _LONGEST_PATH else (path[0], "...", *path[2 - _LONGEST_PATH :])
                    own.append(replace(fault, path=path, inherited_from=fault.inherited_from or origin, samples=()))
        return faults


def _finding(node: Node, fault: Fault) -> Finding:
    origin = f"builds on {fault.inherited_from.title}, which " if fault.inherited_from and not fault.lag else ""
    itself = f"reads `{(fault.inherited_from or node).name}`, which is "
    says = f"is {fault.says.removeprefix(itself)}" if fault.says.startswith(itself) else fault.says
    return Finding(
        code=fault.code,
        message=f"{node.title} {origin}{says}",
        help=fault.help,
        severity=fault.severity,
        feature=node.declared if node.feature or node.is_label or node.kind == "keep" else None,
        file=node.place.file,
        line=node.place.line,
        path=(node.declared, *fault.path) if fault.path else (),
        count=fault.count,
        samples=fault.samples,
    )
