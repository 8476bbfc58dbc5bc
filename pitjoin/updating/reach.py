"""How far in time a change to a source can reach, and how far from its decisions a column reads. Both err wide."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Literal

from pitjoin.rules.nodes import GroupNode, LookupNode, Node, OutcomeNode, TargetMeanNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.durations import DAY, Span
from pitjoin.updating.state import FOREVER, Interval

Dating = Literal["known", "event"]
"""What gives a row its day: the first time at which a feature can see it, or the earliest event of its record."""


@dataclass(frozen=True)
class Influence:
    """A changed row of `source` can change a node from `before` days before the row's day to `after` days after it."""

    source: TimedSource
    dating: Dating
    before: int
    after: int


def influences(resolved: Resolved, node: Node) -> Iterator[Influence]:
    """Through the tables that the node looks up. What it reads of the decision's own row is followed with that row."""
    if isinstance(node, TargetMeanNode):
        sources = {source: None for table in resolved.tables_read(node) for source in table.sources}
        lag = max(resolved.total_lags.get(label, Span()).longest for label in resolved.label_lineage(node.label))
        yield from (Influence(s, "event", _days(resolved, Span(elapsed=lag)), FOREVER) for s in sources)
    elif isinstance(node, OutcomeNode):
        yield from _on_outcome(resolved, node)
    elif isinstance(node, LookupNode):
        # By the time rule, no feature depends on a row before that row is known, through any depth of made tables.
        after = _days(resolved, node.extent.reach) if _is_direct(node) else FOREVER
        yield from (Influence(source, "known", 0, after) for source in _sources(resolved, node))


def _on_outcome(resolved: Resolved, node: OutcomeNode) -> Iterator[Influence]:
    """An outcome reads today's rows: a new copy replaces them all, and a row can join a group that began long ago."""
    grouped = any(isinstance(made, GroupNode) for made in resolved.traced(node).made)
    reach, direct = node.extent.reach or Span(), _is_direct(node)
    before = _days(resolved, reach if direct else reach + resolved.total_lags[node])
    for source in _sources(resolved, node):
        anywhere = grouped or source.snapshot or source.commits
        yield Influence(source, "event", FOREVER if anywhere else before, 1 if direct else FOREVER)


def _sources(resolved: Resolved, node: LookupNode) -> list[TimedSource]:
    under = set(node.source.sources)
    lookups = (lookup for lookup, _ in resolved.traced(node).lookups)
    return list(dict.fromkeys(source for lookup in lookups for source in lookup.source.bases if source in under))


def _is_direct(node: LookupNode) -> bool:
    """Whether it takes a source's rows by their event time, and no row affects what another row gives."""
    source = node.source
    if not isinstance(source, TimedSource) or source.event is None or node.event != source.event:
        return False
    return not (source.record or source.snapshot or source.commits)


def _days(resolved: Resolved, span: Span | None) -> int:
    """At least as many as the span can cover, with clock changes and holidays."""
    if span is None:
        return FOREVER
    holidays = max(len(source.holidays) for source in resolved.sources)
    return ceil(span.longest_with(holidays) / DAY) + 1


def readable_in_part(resolved: Resolved, source: TimedSource) -> bool:
    """Whether the rows outside `days_read` matter neither to a value nor to a check."""
    if resolved.means or any(source in table.sources for table in resolved.made):
        return False
    if source is resolved.row and any(other.spec.is_remote for other in resolved.sources):
        return False  # a server is asked only for the rows that the open decisions can see
    readers = [node for node in resolved.own_nodes if isinstance(node, LookupNode) and node.source is source]
    return all(map(_is_direct, readers)) and not (source.record or source.valid_to or source.snapshot)


def days_read(resolved: Resolved, node: Node, source: TimedSource, decided: Interval) -> Interval | None:
    """The days of the rows of `source` that a node reads for decisions on these days; None if it reads none."""
    first, last = decided
    if node is resolved.time and resolved.row is source:
        return decided
    if not (isinstance(node, LookupNode) and node.source is source):
        return None
    reach = _days(resolved, node.extent.reach)
    return (first - 1, last + reach) if node.is_label else (first - reach, last + 1)
