"""Groups what is stale into runs of the plan, and says which files those runs need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pitjoin.rules.nodes import Node, TargetMeanNode
from pitjoin.rules.resolution import Resolved
from pitjoin.updating.changes import ChangeCause
from pitjoin.updating.reach import days_read, readable_in_part
from pitjoin.updating.reading import overlapping
from pitjoin.updating.state import Interval
from pitjoin.updating.survey import SourceSurvey


@dataclass(frozen=True)
class WorkBatch:
    days: Sequence[int]
    """Newest first."""
    nodes: frozenset[Node] | None = None
    """None for whole rows."""
    is_stored: bool = True
    """False for one that is run only for its checks."""


def batches_for(resolved: Resolved, causes: Sequence[ChangeCause], decided: Iterable[int]) -> list[WorkBatch]:
    """At most one for whole rows, one with features and one for labels alone.

    The first has every column on the newest day, so that each check of a whole source is made on each update.
    """
    holders: dict[frozenset[int], set[Node]] = {}
    for node, days in (entry for cause in causes for entry in cause.stale.items()):
        holders.setdefault(days, set()).add(node)
    rows = {day for days, nodes in holders.items() if resolved.time in nodes for day in days}
    featured = {day for days, nodes in holders.items() if not all(n.is_label for n in nodes) for day in days} - rows
    labelled = {day for days in holders for day in days} - rows - featured
    newest = sorted(decided)[-1:]
    batches = [] if newest and newest[0] in rows else [WorkBatch(newest, is_stored=False)]
    batches += [WorkBatch(sorted(rows, reverse=True))] if rows else []
    for chosen in filter(None, (featured, labelled)):
        stale = [node for days, nodes in holders.items() if days & chosen for node in nodes]
        batches.append(WorkBatch(sorted(chosen, reverse=True), _with_companions(resolved, stale)))
    return batches


def _with_companions(resolved: Resolved, nodes: Sequence[Node]) -> frozenset[Node]:
    """Adds what matches a run's rows to the stored ones, and the labels that a mean is checked against."""
    dropping = (label for label in resolved.labels if label.spec.drop_unknown)
    averaged = (node.label for node in resolved.lineage(nodes) if isinstance(node, TargetMeanNode))
    return frozenset([*nodes, *resolved.choosing, *resolved.keeps, *dropping, *averaged])


def take_days(days: Sequence[int], sizes: Mapping[int, int], rows: int) -> Sequence[int]:
    """The first days, one at least, that have about this many rows."""
    total = 0
    for taken, day in enumerate(days):
        if total and (total + sizes.get(day, 0)) > rows:
            return days[:taken]
        total += sizes.get(day, 0)
    return days


def files_needed(resolved: Resolved, survey: SourceSurvey, batches: Sequence[WorkBatch]) -> set[str]:
    files = survey.files or {}
    if not readable_in_part(resolved, survey.source):
        return set(files)
    return overlapping(files, _read_by(resolved, survey, batches))


def _read_by(resolved: Resolved, survey: SourceSurvey, batches: Sequence[WorkBatch]) -> Iterator[Interval]:
    for batch in (batch for batch in batches if batch.days):
        for node in resolved.own_nodes if batch.nodes is None else resolved.lineage(batch.nodes):
            yield from filter(None, [days_read(resolved, node, survey.source, (batch.days[-1], batch.days[0]))])
