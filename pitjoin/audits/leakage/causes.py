"""What can keep a feature's rows from being known as soon as they happen, source by source."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pitjoin.builds.job import Job
from pitjoin.rules.nodes import ColumnNode, GroupNode, Node, TargetMeanNode
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.quoting import identifier

Kind = Literal[
    "latest version", "arrival ignored", "written later", "whole group", "label not yet known", "lag ignored"
]
"""Each is also the name of the mistake that overlooks it."""


class Cause(NamedTuple):
    kind: Kind
    source: str
    what: str
    """What a query that overlooks it reads too early."""


class Causes:
    def __init__(self, job: Job) -> None:
        self.job, self.resolved = job, job.resolved
        self._revised: dict[TimedSource, bool] = {}

    def of(self, nodes: Iterable[Node]) -> list[Cause]:
        """For these nodes themselves, and not the features that they build on. Lags come last."""
        found = dict.fromkeys(cause for node in nodes for cause in (*self._revisions(node), *self._lags(node)))
        return sorted(found, key=lambda cause: cause.kind == "lag ignored")

    def _revisions(self, node: Node) -> Iterator[Cause]:
        lineage = self.resolved.traced(node)
        looked_up = [base for lookup, _ in lineage.lookups for base in lookup.source.bases]
        for source in (*looked_up, *(node.row.bases if isinstance(node, ColumnNode) else ())):
            if source.commits or (source.snapshot and source.spec.event_time) or self._has_versions(source):
                yield Cause("latest version", source.name, "later versions")
            elif source.arrival and source in looked_up:
                yield Cause("arrival ignored", source.name, "rows that had not arrived")
        for read in lineage.reads:
            if read.timing.masked or (isinstance(node, ColumnNode) and (node.own_event or node.own_lag)):
                yield Cause("written later", read.source.name, f"`{read.column}` before it was written")
        for rollup in (made.owner for made in lineage.made if isinstance(made, GroupNode) and made.owner):
            for source in (base for base in rollup.bases if base.event):
                yield Cause("whole group", source.name, f"the later rows of a group in `{rollup.name}`")
        if isinstance(node, TargetMeanNode):
            for label in self.resolved.label_lineage(node.label):
                for source in label.table.sources:
                    yield Cause("label not yet known", source.name, f"`{node.label.name}` before it was known")

    def _lags(self, node: Node) -> Iterator[Cause]:
        for lag, _ in self.resolved.traced(node).lags():
            for source in lag.table.bases if lag.total else ():
                if lag.batch or lag.span in (source.lag, node.own_lag):
                    wait = f"their {lag.batch}'s batch" if lag.batch else f"their lag of {lag.span}"
                    yield Cause("lag ignored", source.name, f"rows still within {wait}")

    def _has_versions(self, source: TimedSource) -> bool:
        """Whether any record really has several: a `record_id` alone revises nothing."""
        if source.record and source not in self._revised:
            record = ", ".join(self.job.binding.together(source, source.record))
            query = f"SELECT true FROM {identifier(source.relation)} GROUP BY {record} HAVING count(*) > 1 LIMIT 1"
            self._revised[source] = bool(self.job.database.value(query))
        return self._revised.get(source, False)


def in_words(causes: Iterable[Cause]) -> str:
    """
    >>> in_words([Cause("lag ignored", "a", "late rows"), Cause("latest version", "a", "later versions")])
    '`a`: late rows, later versions'
    """
    by_source: dict[str, list[str]] = {}
    for cause in dict.fromkeys(causes):
        by_source.setdefault(cause.source, []).append(cause.what)
    return "; ".join(f"`{source}`: {', '.join(whats)}" for source, whats in by_source.items())
