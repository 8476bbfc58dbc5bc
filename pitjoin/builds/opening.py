"""Opens a spec's tables, asking each reader for no more than the spec can need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import duckdb

from pitjoin.findings import PitjoinError
from pitjoin.rules.form import expressions
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import Range
from pitjoin.storage.readers.tables import Table, open_table
from pitjoin.storage.runtime.database import Database

_EPOCH = datetime(1970, 1, 1)
Opener = Callable[..., Table]
"""`open_table`, or what an engine has in its place."""


@dataclass(frozen=True)
class Hints:
    wanted: frozenset[str]
    keys: frozenset[str]
    clocks: frozenset[str]

    def open(
        self,
        database: Database,
        data: Any,
        name: str,
        between: dict[str, Range] | None = None,
        opener: Opener = open_table,
    ) -> Table:
        return opener(database, data, name, wanted=self.wanted, keys=self.keys, clocks=self.clocks, between=between)


def hints(resolved: Resolved, source: TimedSource, *, scored: bool = False) -> Hints:
    """Without the columns' names, any text may be one. Sources over the same data get the same hints, so one read."""
    same = [table for table in resolved.sources if table.spec.identity == source.spec.identity]
    same += [resolved.row] * scored
    read = [(table, expression) for node in resolved.nodes for table, expression in expressions(node)]
    keys = [(table, part) for table in same for part in table.record]
    clocks = [pair for node in resolved.nodes for pair in node.times()]
    clocks += [(table, time) for table in same for time in (table.event, table.arrival, table.valid_to) if time]
    clocks += [(table, time) for table in same for time in table.clock_times(table.timings)]
    for node in resolved.nodes:
        for key in node.keys:
            keys += [(node.table, key.source.expression), (node.row, key.decision.expression)]
        keys += [(below.table, below.value) for below in resolved.under(node) if node.keys and below.value]
        if node.value and node.kind == "time":
            clocks.append((node.row, node.value))
    # A kept column is an id, and keeps every letter, unless something also computes with it.
    computed = {
        read.column for node in resolved.nodes for read in node.reads if node.kind != "keep" and read.use == "value"
    }
    kept = (node.value for node in resolved.decisions if node.kind == "keep")
    keys += [(resolved.row, value) for value in kept if value and value.column not in computed]

    def names(pairs: Iterable[tuple[TimedSource, Expression]], *, parts: bool = False) -> frozenset[str]:
        own = [expression for table, expression in pairs if table in same]
        return frozenset(name.lower() for e in own for name in (e.text, *(e.columns if parts or e.column else ())))

    return Hints(names([*read, *keys, *clocks], parts=True), names(keys), names(clocks))


def open_sources(
    database: Database,
    resolved: Resolved,
    sources: Sequence[TimedSource],
    span: tuple[datetime, datetime] | None,
    opener: Opener,
) -> dict[TimedSource, Table]:
    """Reports every table that cannot be read, at the line that declared it. `span` bounds the decision times."""
    tables, failures = {}, []
    for source in sources:
        try:
            between = _needed(resolved, source, *span) if span else None
            tables[source] = hints(resolved, source).open(database, source.spec, source.name, between, opener)
            for column in _clock_columns(resolved, source):
                tables[source].check_clock(source.spec, column)
        except PitjoinError as error:
            place = source.spec.place
            failures += [f if f.file else replace(f, file=place.file, line=place.line) for f in error.findings]
    if failures:
        raise PitjoinError({finding.message: finding for finding in failures}.values())
    return tables


def _clock_columns(resolved: Resolved, source: TimedSource) -> list[str]:
    """Those that something waits for. A decision's own time is its day's first instant, so only `grain` can move it."""
    nodes = (node for node in resolved.nodes if node.kind != "source" or source.spec.grain)
    return sorted({name for node in nodes for table, time in node.times() if table is source for name in time.columns})


def decision_span(database: Database, resolved: Resolved, rows: Table) -> tuple[datetime, datetime] | None:
    """Roughly the first and last decision time. None where they are not simply read from `rows`."""
    time = resolved.decisions[0].value
    if time is None or any(node.kind == "TargetMean" for node in resolved.features):
        return None
    tick = f"epoch_us({time.sql(lambda name: f'decisions.{identifier(name)}')})"
    try:
        ((first, last),) = database.rows(f"SELECT min({tick}), max({tick}) FROM {rows.sql} AS decisions")
        return _EPOCH + timedelta(microseconds=first), _EPOCH + timedelta(microseconds=last)
    except (duckdb.DataError, duckdb.ProgrammingError, TypeError, OverflowError):
        return None  # validation will say what is wrong with the time


def _needed(resolved: Resolved, source: TimedSource, first: datetime, last: datetime) -> dict[str, Range] | None:
    """The event times that some decision can see. Versions can move a record's time, so they are all needed."""
    readers = [node for node in (*resolved.features, resolved.label) if node and node.source is source]
    alone = all(other is source or other.spec.identity != source.spec.identity for other in resolved.sources)
    if not (readers and alone and source.event and source.event.column) or source.record or source is resolved.row:
        return None
    back = [node.window if node.event == source.event else None for node in readers if not node.is_label]
    ahead = [node.window or timedelta() for node in readers if node.is_label]
    low = None if None in back else first - max((window for window in back if window), default=timedelta())
    # Rows after the last decision are what gives away a table that is updated in place.
    high = None if source.spec.overwritten is None else last + max(ahead, default=timedelta())
    return {source.event.column.lower(): (low, high)}
