"""Gathers the findings of an update from its runs: the warnings of a build, and the past rows that changed."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.differences import differs, pair
from pitjoin.builds.execution import Run
from pitjoin.builds.job import Job
from pitjoin.findings import Code, Finding
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import Node
from pitjoin.updating.changes import ChangeCause
from pitjoin.updating.definitions import node_key
from pitjoin.updating.parts import day_name, decided_by
from pitjoin.updating.state import NodeWarning

OF_EVERY_ROW = (Code.ALL_BLANK, Code.NO_ROW_MATCHES, Code.NO_KEY_MATCHES)
"""The warnings that one decision with a value disproves, the least specific first."""
_BACKFILL = (
    "rows were added or changed after the time at which the spec says they were known, so a model would be trained on "
    "values that it is never served: declare `arrival_time`, or a longer `lag`"
)


@dataclass
class Warnings:
    """A run sees only some decisions, and so may find a column blank that is filled on other days."""

    job: Job
    before: Sequence[NodeWarning]
    found: dict[tuple[Node, Code], Fault] = field(default_factory=dict)
    filled: set[Node] = field(default_factory=set)

    def add(self, run: Run) -> None:
        own = run.job.faults.found[len(self.job.faults.found) :]
        blank = {node for node, fault in own if fault.code in OF_EVERY_ROW}
        self.filled |= run.plan.nodes - blank if run.spine.rows else set()
        self.found = {(node, fault.code): fault for node, fault in own} | self.found

    def merged(self, recomputed: Collection[Node], unchanged: Collection[Node]) -> list[tuple[Node, Fault]]:
        """`recomputed` nodes were run on every day. What was said of `unchanged` ones still holds."""
        nodes = {node_key(node): node for node in self.job.resolved.nodes}
        earlier = {
            (nodes[each.node], each.code): Fault(each.code, each.says, each.help, severity="warning")
            for each in self.before
            if each.node in nodes
        }
        was_blank = {node for node, code in earlier if code in OF_EVERY_ROW}
        found = {key: fault for key, fault in earlier.items() if key[0] in unchanged} | self.found
        kept = [(node, fault) for (node, code), fault in found.items() if code not in OF_EVERY_ROW]
        blank: dict[Node, Fault] = {}
        for (node, _), fault in (entry for code in OF_EVERY_ROW for entry in found.items() if entry[0][1] == code):
            if node.owner or (node not in self.filled and (node in recomputed or node in was_blank)):
                blank.setdefault(node, fault)
        return [*kept, *blank.items()]

    def about_sources_differ(self, merged: Sequence[tuple[Node, Fault]]) -> bool:
        now = {(node_key(node), fault.code) for node, fault in merged if fault.code not in OF_EVERY_ROW}
        return now != {(each.node, each.code) for each in self.before if each.code not in OF_EVERY_ROW}


@dataclass
class PastRows:
    """Finds the stored decisions whose features are now different, though the spec means the same by them."""

    ids: Sequence[str]
    features: Sequence[Node]
    causes: Sequence[ChangeCause]
    updated_on: float
    """A decision that was still to come at the last update is not in the past."""
    changed: dict[str, _Changed] = field(default_factory=dict)

    def compare(self, day: int, old: pa.Table, new: pa.Table) -> None:
        old, new = decided_by(old, self.updated_on), decided_by(new, self.updated_on)
        causes = {node: self._blamed(node, day) for node in self.features}
        nodes = [node for node, own in causes.items() if own and not old[node.name].equals(new[node.name])]
        if not (nodes and len(old) and len(new)):
            return
        if not old.select(self.ids).equals(new.select(self.ids)):
            places = pair(old, new, self.ids, [node.name for node in self.features])
            old, new = old.take(np.flatnonzero(places >= 0)), new.take(places[places >= 0])
        wrong: dict[str, dict[str, np.ndarray]] = {}
        for node in nodes:
            if (mask := differs(new[node.name], old[node.name])).any():
                wrong.setdefault("; ".join(causes[node]), {})[node.name] = mask
        for cause, masks in wrong.items():
            changed, rows = self.changed.setdefault(cause, _Changed()), np.logical_or.reduce([*masks.values()])
            changed.days[day] += int(rows.sum())
            changed.columns |= dict.fromkeys(masks)
            if len(changed.samples) < 3:
                name, row = next((name, int(mask.argmax())) for name, mask in masks.items())
                shown = {key: str(new[key][row]) for key in self.ids}
                changed.samples.append(shown | {name: f"{old[name][row]} -> {new[name][row]}"})

    def _blamed(self, node: Node, day: int) -> list[str]:
        """The changes to the data that reach a node, unless one to the spec does too and so explains a new value."""
        reaching = [cause for cause in self.causes if day in cause.stale.get(node, ())]
        is_explained = any(cause.origin == "spec" for cause in reaching)
        return [] if is_explained else [cause.says for cause in reaching if cause.origin == "data"]

    def findings(self) -> Iterator[Finding]:
        for cause, changed in self.changed.items():
            rows, (first, *others) = changed.days.total(), changed.columns
            columns = f"`{first}`" + (f" and {len(others):,} more" if others else "")
            days = " to ".join(map(day_name, sorted({min(changed.days), max(changed.days)})))
            says = f"{columns} changed on {rows:,} past {'row' if rows == 1 else 'rows'} ({days}), because {cause}"
            yield Finding(Code.PAST_CHANGED, says, _BACKFILL, "warning", first, count=rows, samples=(*changed.samples,))


@dataclass
class _Changed:
    days: Counter[int] = field(default_factory=Counter)
    columns: dict[str, None] = field(default_factory=dict)
    samples: list[dict[str, str]] = field(default_factory=list)
