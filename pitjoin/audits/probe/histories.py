"""The decisions and each source's table in memory, with the tick at which each row and value became known."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.arrays import EARLIEST, LATEST, Ticks, ranks, ticks
from pitjoin.audits.tables.differences import Places, group_numbers, is_time
from pitjoin.builds.execution import Run
from pitjoin.builds.job import Job
from pitjoin.planning.decisions.labels import known_column
from pitjoin.planning.source_rows import select_from
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.lineage import origins
from pitjoin.rules.nodes import GroupNode, LabelNode, LookupNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.storage.tables import open_table


@dataclass(frozen=True)
class DecisionTable:
    ids: pa.Table
    """The `keep` columns and the decision time."""
    times: Ticks
    positions: Places
    """Each decision's row in the table that it comes from."""
    labelled: Mapping[str, Ticks]
    """For each label, the first tick at which another decision can use it."""

    @classmethod
    def of(cls, run: Run) -> DecisionTable:
        def read(columns: Iterable[str]) -> list[pa.ChunkedArray]:
            return list(pa.concat_tables(run.spine.parts(list(columns))).columns)

        labels = run.job.resolved.labels
        positions, times, *known = map(ticks, read(["row", "t", *map(known_column, labels)]))
        usable = {label.name: np.minimum(tick, LATEST - 1) + 1 for label, tick in zip(labels, known, strict=True)}
        return cls(pa.table(read(run.plan.ids.values()), list(run.plan.ids)), times, positions, usable)

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def matures(self) -> Ticks:
        """When all of a decision's labels are known."""
        return np.array(np.max([self.times, *self.labelled.values()], axis=0), np.int64)


@dataclass(frozen=True)
class OwnRows:
    """Which rows of a source make up each decision. A decision reads those with no lag."""

    rows: Places
    decisions: Places
    """A row belongs to the decisions that have the same number here as it has in `rows`."""
    available: Ticks
    written: Mapping[str, Ticks]


@dataclass(frozen=True)
class SourceHistory:
    source: TimedSource
    table: pa.Table
    event: Ticks
    available: Ticks
    written: Mapping[str, Ticks]
    """For the columns that come later than their row."""
    own: OwnRows | None = None
    labels: tuple[str, ...] = ()
    """The columns that give a label away."""

    @cached_property
    def ranks(self) -> dict[str, Places]:
        return {name: ranks(self.table[name]) for name in self.table.column_names}

    @cached_property
    def clocks(self) -> set[str]:
        """The columns that say when something happened."""
        return set(columns_of(*self.source.times, *self.source.clock_times(self.source.timings)))

    def is_time(self, column: str) -> bool:
        return column in self.clocks or is_time(self.table[column].type)

    @property
    def is_timed(self) -> bool:
        return bool(self.written or not self.source.spec.static)


def load_history(job: Job, source: TimedSource, decisions: DecisionTable) -> SourceHistory:
    resolved, table = job.resolved, _every_column(job, source)
    timings = {name: source.timing(name) for name in table.column_names}
    late = {name: timing for name, timing in timings.items() if timing.masked or timing.overwritten}
    lookups = (node for node in resolved.nodes if isinstance(node, LookupNode) and source in node.source.bases)
    lags = [node.own_lag for node in lookups if node.own_lag is not None and source.lag is None]
    others = Availability(job.binding, source, own_lags=tuple(sorted(lags, key=lambda lag: lag.longest)[:1]))

    def evaluated(availability: Availability) -> tuple[Ticks, Ticks, dict[str, Ticks]]:
        written = (NEVER if timing.overwritten else availability.column(timing) for timing in late.values())
        selected = [availability.event(source) or ALWAYS, availability.row(source), *written]
        read = columns_of(*source.times, source.tombstone, *source.clock_times(late))
        query = select_from(job.binding, source, read, {f"tick_{i}": tick for i, tick in enumerate(selected)})
        event, row, *columns = map(ticks, job.database.arrow(query).columns[-len(selected) :])
        return event, row, dict(zip(late, columns, strict=True))

    history = SourceHistory(source, table, *evaluated(others))
    if source not in resolved.row.bases:
        return history
    starts = (source.event, resolved.time.value if source is resolved.row else None)
    settled: dict[Expression | None, str] = {
        time: others.tick(time, first=True) for time in starts if time and set(time.columns) <= {*history.clocks}
    }
    settled |= {None: settled[source.event]} if source.event else {}
    _, available, written = evaluated(Availability(job.binding, source, AS_OF.of_own_row, settled=settled))
    if source is resolved.row:
        own = OwnRows(np.arange(len(table)), decisions.positions, np.full(len(table), EARLIEST), written)
    else:
        own = OwnRows(*_own_groups(resolved, history, decisions), available, written)
    return _with_labels(resolved, history, own, decisions)


def label_sources(resolved: Resolved) -> set[TimedSource]:
    """The sources in which a label looks at other rows than the decision's own."""
    traced = [resolved.traced(label) for label in resolved.labels]
    grouped = any(isinstance(node, GroupNode) for lineage in traced for node in lineage.made)
    looked_up = {base for lineage in traced for lookup, _ in lineage.lookups for base in lookup.source.bases}
    return looked_up | set(resolved.row.bases if grouped else ())


def _every_column(job: Job, source: TimedSource) -> pa.Table:
    """A build reads only the columns that the spec names, and the user's code may want any."""
    opened = job.tables[source]
    if len(opened.types) < len(opened.columns):
        clocks = [name.lower() for name in columns_of(*source.times, *source.clock_times(source.timings))]
        opened = open_table(
            job.database, source.spec, source.name, keys=opened.untyped, clocks=clocks, named=opened.columns
        )
    return job.database.arrow(f"FROM {opened.sql}")


def _own_groups(resolved: Resolved, history: SourceHistory, decisions: DecisionTable) -> tuple[Places, Places]:
    """Under a made table, a decision's rows are among those that agree with it on the `keep` columns."""
    copied = {
        keep.name: column
        for keep in resolved.keeps
        for source, column in origins(resolved.row, keep.value, same_row=True)
        if source is history.source and column not in history.written
    }
    rows = history.table.select(list(copied.values())).rename_columns(list(copied)) if copied else history.table
    of_rows, of_decisions = group_numbers(rows, decisions.ids, list(copied))
    return of_rows, of_decisions


def _with_labels(resolved: Resolved, history: SourceHistory, own: OwnRows, decisions: DecisionTable) -> SourceHistory:
    """A label's column that has no clock of its own is written when the label is known."""
    written: dict[str, Ticks] = {}
    columns = list(_label_columns(resolved, history))
    for label, name in columns:
        if name not in history.written:
            # Where a record has versions, their arrivals say when each value was known to other decisions.
            usable = decisions.times + 1 if history.source.record else decisions.labelled[label]
            earliest = np.full(len(own.rows) + len(decisions), LATEST)
            np.minimum.at(earliest, own.decisions, usable)
            known = np.where(np.isin(own.rows, own.decisions), earliest[own.rows], EARLIEST)
            written[name] = np.minimum(written.get(name, known), known)
    own = replace(own, written={**own.written, **written})
    labels = tuple(dict.fromkeys(name for _, name in columns))
    return replace(history, written={**history.written, **written}, own=own, labels=labels)


def _label_columns(resolved: Resolved, history: SourceHistory) -> Iterator[tuple[str, str]]:
    """Each label, with the columns of its own row that give it away. It may also read some that come with the row."""
    source = history.source
    early = {*columns_of(source.event, resolved.time.value), *(keep.name for keep in resolved.keeps)}
    for label in (label for label in resolved.labels if isinstance(label, LabelNode)):
        traced = resolved.traced(label)
        read = [r.column for r in traced.reads if r.source is source and r.on_row and r.purpose == "value"]
        late = [name for name in read if name in history.written]
        if not any(isinstance(node, GroupNode) for node in traced.made):
            late += [name for name in read if name not in source.timings]
            late = late or ([] if label.inputs or traced.made else read)
        yield from ((label.name, name) for name in late if name not in early)
