"""Opens a spec's tables, asking each reader for no more than the spec can need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import duckdb

from pitjoin.builds.scoring.options import scoring_options
from pitjoin.engines.protocol import Runner
from pitjoin.findings import PitjoinError
from pitjoin.planning.scalars import Scalars, TypeCheckError
from pitjoin.rules.extents import furthest
from pitjoin.rules.form import expressions
from pitjoin.rules.lineage import origins
from pitjoin.rules.nodes import KeepNode, KeyedNode
from pitjoin.rules.registry import apply_rules
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.durations import ZERO
from pitjoin.specs.expressions import Expression, parse
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import Range
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table

_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Opened:
    tables: Mapping[str, Table]
    """By the name of each source's relation."""
    scored: Table | None
    schemas: Mapping[int, Sequence[str]]
    """Each source's column names, by the `id` of its spec."""

    @property
    def inputs(self) -> list[Path]:
        return [file for table in (*self.tables.values(), self.scored) if table for file in table.inputs]


@dataclass(frozen=True)
class Hints:
    """What a reader is told of the columns, in lower case."""

    wanted: frozenset[str]
    keys: frozenset[str]
    clocks: frozenset[str]


def open_tables(declared: Resolved, database: Database, runner: Runner, decisions: Any, *, trim: bool) -> Opened:
    """`declared` is the spec resolved with no data. With `trim`, a server may leave out rows that no decision sees.

    Raises for every table that cannot be read, with the spec's other findings.
    """
    own = list(declared.decision_source.bases)
    try:
        tables, scored = _open_own(declared, database, runner, own, decisions)
        others = [source for source in declared.sources if source not in own]
        remote = trim and declared.row is own[0] and any(source.spec.is_remote for source in others)
        span = _decision_span(database, declared, scored or tables[own[0]]) if remote else None
        tables |= _open_sources(declared, database, runner, others, span)
    except PitjoinError as error:
        raise PitjoinError([*error.findings, *apply_rules(declared).findings()]) from None
    database.end_transactions()
    database.end_parsing()
    for source, table in tables.items():
        runner.attach(source.relation, table)
    by_relation = {source.relation: table for source, table in tables.items()}
    schemas = {id(spec): by_relation[declared.table(spec).relation].columns for spec in declared.spec.sources}
    return Opened(by_relation, scored, schemas)


def hints(resolved: Resolved, source: TimedSource, *, scored: bool = False) -> Hints:
    """The columns that the spec may read from a source, and which of them are keys and clocks.

    No file is open yet, so any text may be a column's name. Sources over the same data get equal hints, and one read.
    """
    same = {table for table in resolved.sources if table.spec.identity == source.spec.identity}
    same |= {base for base in resolved.row.bases if scored and base.relation == SCHEDULE}
    clocks = [pair for node in resolved.nodes for pair in resolved.traced(node).times()]
    clocks += [(table, time) for table in same for time in (*table.times, *table.clock_times(table.timings))]
    clocks += [(resolved.row, resolved.time.value)] if resolved.time.value else []
    keys: list[tuple[ResolvedTable, Expression | None]] = [(table, part) for table in same for part in table.record]
    for node in (node for node in resolved.nodes if isinstance(node, KeyedNode)):
        keys += [(use.table, use.expression) for use in node.uses() if use.purpose == "key"]
        keys += [(below.table, below.value) for name in node.needs if (below := resolved.by_name.get(name))]
    # A kept column is an id, and keeps every letter, unless something also computes with it.
    computing = (node for node in resolved.own_nodes if not isinstance(node, KeepNode))
    computed = {read.column for node in computing for read in resolved.reads(node) if read.purpose == "value"}
    keys += [(resolved.row, node.value) for node in resolved.keeps if node.expression.column not in computed]
    read = [(table, e) for _, table, e in expressions(resolved) if not same.isdisjoint(table.bases)]

    def plain(pairs: Iterable[tuple[ResolvedTable, Expression | None]]) -> frozenset[str]:
        own = list(dict.fromkeys(pairs))
        texts = (e.text for table, e in own if e and table in same)
        copied = (name for table, e in own for origin, name in origins(table, e) if origin in same)
        return frozenset(map(str.lower, (*texts, *copied)))

    wanted = frozenset(name.lower() for _, e in read for name in (e.text, *e.columns))
    return Hints(wanted | plain(clocks), plain(keys), plain(clocks))


def _open_own(
    resolved: Resolved, database: Database, runner: Runner, own: Sequence[TimedSource], decisions: Any
) -> tuple[dict[TimedSource, Table], Table | None]:
    """Opens the decisions' own sources, and any rows to score.

    When scoring, those sources may be missing, unless a feature reads their history.
    """
    source, tables = own[0], {}
    try:
        tables = _open_sources(resolved, database, runner, own, None)
    except PitjoinError:
        lookups = (lookup for node in resolved.own_nodes for lookup, _ in resolved.traced(node).lookups)
        looks_back = any(source in lookup.source.bases for lookup in lookups)
        if decisions is None or len(own) > 1 or looks_back or resolved.means:
            raise
    if decisions is None:
        return tables, None
    options = scoring_options(decisions, source.spec, tables.get(source))
    scored = runner.open(database, options, "decisions", **vars(hints(resolved, source, scored=True)))
    return tables or {source: scored}, scored


def _open_sources(
    resolved: Resolved,
    database: Database,
    runner: Runner,
    sources: Sequence[TimedSource],
    span: tuple[datetime, datetime] | None,
) -> dict[TimedSource, Table]:
    """Reports every table that cannot be read, at the line that declared it. `span` bounds the decision times."""
    tables, failures = {}, []
    for source in sources:
        try:
            between = _needed(resolved, source, *span) if span else None
            tables[source] = runner.open(
                database, source.spec, source.name, **vars(hints(resolved, source)), between=between
            )
            for column in _awaited_columns(resolved, source):
                tables[source].check_clock(source.spec, column)
        except PitjoinError as error:
            place = source.spec.place
            failures += [f if f.file else replace(f, file=place.file, line=place.line) for f in error.findings]
    if failures:
        raise PitjoinError({finding.message: finding for finding in failures}.values())
    return tables


def _awaited_columns(resolved: Resolved, source: TimedSource) -> list[str]:
    """The columns that hold a time at which something becomes known.

    A decision's own time is its day's first instant, so it counts only where `grain` can move it.
    """
    times = [time for node in resolved.own_nodes for table, time in resolved.traced(node).times() if table is source]
    return sorted({name for time in (*times, *(source.times if source.grain else ())) for name in time.columns})


def _decision_span(database: Database, resolved: Resolved, rows: Table) -> tuple[datetime, datetime] | None:
    """Roughly the first and last decision time. None where they are not simply read from `rows`."""
    time = resolved.time.value
    if time is None or resolved.means:
        return None
    spelled = {name.lower(): name for name in rows.types}
    try:
        own = parse(time.text, spelled)
        tick = Scalars(database.types).typed(own, rows.types, lambda n: f"decisions.{identifier(n)}", resolved.zone).sql
        query = f"SELECT min(epoch_us({tick})), max(epoch_us({tick})) FROM {rows.sql} AS decisions"
        ((first, last),) = database.rows(query)
        return _EPOCH + timedelta(microseconds=first), _EPOCH + timedelta(microseconds=last)
    except duckdb.DataError, duckdb.ProgrammingError, TypeCheckError, KeyError, TypeError, OverflowError:
        return None  # validation will say what is wrong with the time


def _needed(resolved: Resolved, source: TimedSource, first: datetime, last: datetime) -> dict[str, Range] | None:
    """The event times that some decision can see. Versions can move a record's time, so they are all needed."""
    readers = [node for node in resolved.own_nodes if isinstance(node, KeyedNode) and node.table is source]
    shared = any(other is not source and other.spec.identity == source.spec.identity for other in resolved.sources)
    in_made = any(source in table.sources for table in resolved.made)
    if shared or in_made or not (readers and source.event and source.event.column) or source.record or source.snapshot:
        return None
    reaches = {
        node: reach.longest_with(len(source.holidays))
        for node in readers
        if node.event == source.event and (reach := node.extent.reach) is not None
    }
    back = furthest((reaches.get(node) for node in readers if not node.is_label), ZERO)
    ahead = max((reach for node, reach in reaches.items() if node.is_label), default=ZERO)
    # Rows after the last decision are what gives away a table that is updated in place.
    high = None if source.spec.overwritten is None else last + ahead
    return {source.event.column.lower(): (None if back is None else first - back, high)}
