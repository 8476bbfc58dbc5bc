"""What is wrong with each node, passed up to the features that build on it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

from pitjoin.findings import Code, Finding, PitjoinError, errors
from pitjoin.rules.nodes import KeepNode, LookupNode, Node, TableNode, TargetMeanNode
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
        Code.HISTORY_LOST,
        Code.EMPTY_WINDOW,
        Code.AMBIGUOUS_GRAIN,
        Code.AMBIGUOUS_END,
    }
)
"""Errors that leave a spec computable, so that `compare`, `audit` and `explain` can show what they cost."""
_LONGEST_PATH = 12


@dataclass(frozen=True)
class Fault:
    """A finding that has yet to be tied to a node."""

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


Found = Iterator[tuple[Node, Fault]]
"""What a rule or a check gives."""


@dataclass(frozen=True)
class Faults:
    resolved: Resolved
    found: tuple[tuple[Node, Fault], ...] = ()

    def plus(self, found: Iterable[tuple[Node, Fault]]) -> Faults:
        more = tuple(found)
        return Faults(self.resolved, self.found + more) if more else self

    def findings(self) -> list[Finding]:
        """Errors first, in the order of the spec. The columns of one `Window` share a finding."""
        found = (_finding(node, fault) for node in self.resolved.nodes for fault in self._inherited.get(node, ()))
        distinct = {(finding.code, finding.message, finding.line): finding for finding in found}
        return sorted(distinct.values(), key=lambda finding: finding.severity)

    def refuse(self, found: Iterable[tuple[Node, Fault]]) -> None:
        """Raises if, with these, there is any error."""
        if refusals := errors(self.plus(found).findings()):
            raise PitjoinError(refusals)

    def rejected(self) -> set[Node]:
        return {node for node, faults in self._inherited.items() if any(f.severity == "error" for f in faults)}

    @cached_property
    def broken(self) -> frozenset[Node]:
        """The nodes that cannot be computed at all."""
        resolved = self.resolved
        failing = ((node, fault) for node, fault in self.found if fault.severity == "error")
        broken = {node for node, fault in failing if fault.code not in LEAKS or isinstance(node, TableNode)}
        if not broken:
            return frozenset()
        tables = {node.table for node in broken if isinstance(node, TableNode)}
        for made in resolved.made:
            if tables.intersection(made.inputs):
                tables.add(made)
        broken |= {n for n in resolved.nodes if n.row in tables or (isinstance(n, LookupNode) and n.source in tables)}
        for _ in ("features, then labels", "and the means that rest on those"):
            for node in resolved.ordered:
                averaged = [node.label] if isinstance(node, TargetMeanNode) else []
                if broken.intersection([*resolved.under(node), *averaged]):
                    broken.add(node)
        return frozenset(broken)

    @cached_property
    def _inherited(self) -> dict[Node, list[Fault]]:
        faults: dict[Node, list[Fault]] = {}
        for node, fault in self.found:
            own = faults.setdefault(node, [])
            if not (fault.path and any((known.code, known.path) == (fault.code, fault.path) for known in own)):
                own.append(fault)
        for node in self.resolved.ordered if faults else ():
            below = [(f, n) for n in self.resolved.under(node) for f in faults.get(n, ()) if f.severity == "error"]
            for fault, origin in () if node.owner else sorted(below, key=lambda pair: -pair[0].lag):
                own = faults.setdefault(node, [])
                if not any(known.code == fault.code and known.lag >= fault.lag for known in own):
                    own[:] = [known for known in own if known.code != fault.code]
                    path = (*self.resolved.traced(node).made.get(origin, (origin.name,)), *fault.path)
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
        feature=node.declared if node.feature or node.is_label or isinstance(node, KeepNode) else None,
        file=node.place.file,
        line=node.place.line,
        path=(node.declared, *fault.path) if fault.path else (),
        count=fault.count,
        samples=fault.samples,
    )
