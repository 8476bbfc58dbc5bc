"""The rows that a scorer holds, in a database of its own, and the relations that its plan makes of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from pitjoin.builds.execution import Run
from pitjoin.builds.job import Job, macros_for
from pitjoin.builds.opening import Opened, hints
from pitjoin.checks.evidence import Inspection
from pitjoin.checks.keys import may_be_todays_state
from pitjoin.engines.local import LocalRunner
from pitjoin.engines.streams import stream
from pitjoin.findings import Code, Finding, PitjoinError, nearest
from pitjoin.planning.scalars import Scalars
from pitjoin.planning.source_rows import select_from
from pitjoin.planning.templates import aliased, all_of
from pitjoin.planning.timing.availability import Availability
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.serving.retention import Retention
from pitjoin.serving.spine import typed_rows
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table

FEWEST_TO_TRIM = 20_000
"""A smaller source is held whole."""
COPIED_ROWS = 2**20


class Pushed(NamedTuple):
    table: pa.Table
    """Every column that is held of the source, in its own type."""
    given: Sequence[str]
    """The columns that the rows came with."""


class HeldSources:
    def __init__(self, run: Run, database: Database, since: int) -> None:
        """Copies what decisions from `since` on can need, so that the sources of the run can be closed."""
        opened, inspection = run.job, Inspection(run.plan, run.plan.stage, run.job.runner, run.spine, run.job.tables)
        one_row_each = {each.source for each in inspection.source_lookups if may_be_todays_state(inspection, each)}
        self.one_row_each = frozenset(one_row_each)
        """The sources that look as if they were updated in place. A build refuses a decision before its key's row."""
        self.database, self.runner = database, LocalRunner(database, "auto", lambda stage: None)
        database.run(macros_for(opened.spec))
        binding = replace(opened.binding, scalars=Scalars(database.types))
        tables = {s.relation: _detached(s, table, s in one_row_each) for s, table in opened.tables.items()}
        self.job = replace(
            opened, database=database, runner=self.runner, binding=binding, opened=Opened(tables, None, {})
        )
        self.types = {source: _types_read(opened, source) for source in opened.resolved.sources}
        """The columns that are held of each source."""
        self.rows = dict.fromkeys(self.types, 0)
        self._forgotten: dict[TimedSource, int | None] = {}
        retention = Retention(opened.binding, opened.nodes, since)
        self.read = frozenset(retention.needs)
        """The sources that some feature reads. The others are held with no rows."""
        for source, types in self.types.items():
            database.run(f"CREATE TABLE {held(source)} AS {typed_rows('', types, ['NULL'] * len(types))} LIMIT 0")
            self._define(source, held(source))
            if source in self.read:
                self._copy(opened, source, retention)

    def stage(self, source: TimedSource, rows: Pushed) -> None:
        """Makes `rows` the table `pushed(source)`. Raises if they lack a column or a time."""
        given = typed_rows(self.database.register("pushed", rows.table), self.types[source])
        self.database.run(f"CREATE OR REPLACE TEMP TABLE {pushed(source)} AS {given}")
        if refusals := dict(reversed([*self._missing_columns(source, rows.given), *self._unusable_times(source)])):
            flags = {f"flag_{index}": condition for index, condition in enumerate(refusals)}
            read = columns_of(source.event, source.arrival, source.snapshot, source.deleted)
            flagged = select_from(self.job.binding, source, read, flags, f"pushed.{source.relation}")
            (met,) = self.database.rows(f"SELECT {', '.join(f'bool_or({flag})' for flag in flags)} FROM ({flagged})")
            if found := [finding for finding, flag in zip(refusals.values(), met, strict=True) if flag]:
                raise PitjoinError(found[-1:])

    def commit(self, counts: Mapping[TimedSource, int]) -> None:
        """Adds the staged rows, of which there are so many."""
        inserts = "".join(f"INSERT INTO {held(source)} FROM {pushed(source)}; " for source in counts)
        self.database.run(inserts if len(counts) == 1 else f"BEGIN; {inserts}COMMIT")
        for source, count in counts.items():
            self.rows[source] += count

    def related(self, source: TimedSource, key: str | None) -> list[str]:
        """The table, if there is one, of the held rows that share a staged row's `key`, or else its record."""
        parts = [identifier(key)] if key else self.job.binding.together(source, source.record)
        if not parts:
            return []
        named = {f"pitjoin.part_{index}": part for index, part in enumerate(parts)}
        same = all_of(f"{part} = {identifier(name)}" for name, part in named.items())
        table, staged = identifier(f"related.{source.relation}"), f"SELECT {aliased(named)} FROM {pushed(source)}"
        query = f"CREATE OR REPLACE TEMP TABLE {table} AS FROM {held(source)} SEMI JOIN ({staged}) ON {same}"
        return [table] if self.database.value(query) != 0 else []

    @contextmanager
    def reading(self, tables: Mapping[TimedSource, Sequence[str]]) -> Iterator[None]:
        """Meanwhile, each of these sources has the rows of these tables in place of its own."""
        try:
            for source, own in tables.items():
                rows = " UNION ALL ".join(f"FROM {table}" for table in own) or f"FROM {held(source)} LIMIT 0"
                self._define(source, f"({rows})")
            yield
        finally:
            for source in tables:
                self._define(source, held(source))

    def trim(self, sources: Iterable[TimedSource], since: int) -> None:
        retention = Retention(self.job.binding, self.job.nodes, since)
        for source in sources:
            self.database.run(f"CREATE OR REPLACE TABLE {held(source)} AS {self._kept(self.job, source, retention)}")
            self.rows[source] = self.database.value(f"SELECT count(*) FROM {held(source)}")

    def _missing_columns(self, source: TimedSource, given: Sequence[str]) -> Iterator[tuple[str, Finding]]:
        """Rows may leave out what is filled in later, and deletions their values, unless a name looks misspelt."""
        theirs, ours = ({name.lower() for name in names} for names in (given, self.job.tables[source].columns))
        unknown = [name for name in given if name.lower() not in ours]
        versions = columns_of(*source.record, *source.sequence, source.arrival)
        for name in (name for name in self.types[source] if name.lower() not in theirs):
            if unknown or not (source.timing(name).masked or name in columns_of(source.deleted)):
                deletes = source.deleted if not unknown and name not in versions else None
                condition = f"{self.job.binding.condition(source, deletes)} IS NOT TRUE" if deletes else "true"
                help = nearest(name, unknown) if unknown else "give it, as None where a row has no value"
                message = f"the rows pushed to `{source.name}` have no `{name}`"
                yield condition, Finding(Code.UNKNOWN_COLUMN, message, help)

    def _unusable_times(self, source: TimedSource) -> Iterator[tuple[str, Finding]]:
        availability, subject = Availability(self.job.binding, source), f"a row pushed to `{source.name}`"
        ticks = {time: availability.tick(time) for time in (source.arrival, source.snapshot) if time}
        ticks |= {source.event: str(availability.event(source))} if source.event else {}
        for time, tick in ticks.items():
            message = f"{subject} has no `{time.text}`, so no decision could see it"
            yield f"{tick} IS NULL", Finding(Code.NULL_TIME, message, "fill it in, and push all the rows again")
        if (before := self._forgotten.get(source)) is not None and source.event and source.arrival:
            message = f"{subject} arrived before its event, and so long ago that a later version may have been dropped"
            finding = Finding(Code.HISTORY_LOST, message, "add it to the source's data, and make a new scorer")
            yield f"{ticks[source.arrival]} < {before} AND {ticks[source.event]} >= {before}", finding

    def _copy(self, opened: Job, source: TimedSource, retention: Retention) -> None:
        self.rows[source] = opened.tables[source].rows
        with closing(stream(opened.database, self._kept(opened, source, retention), COPIED_ROWS)) as pieces:
            self.rows[source] = 0
            for piece in pieces:
                self.database.run(f"INSERT INTO {held(source)} FROM {self.database.register('pushed', piece)}")
                self.rows[source] += len(piece)

    def _kept(self, job: Job, source: TimedSource, retention: Retention) -> str:
        """A query for the rows to keep, to run on the database of `job`."""
        if self.rows[source] < FEWEST_TO_TRIM or not self.types[source]:
            return typed_rows(identifier(source.relation), self.types[source])
        query, views = retention.rows(source, list(self.types[source]))
        job.runner.prepare(views)
        self._forgotten[source] = retention.forgets_before(source)
        return query

    def _define(self, source: TimedSource, rows: str) -> None:
        """A build's checks glance at columns that no feature reads, so those are there as NULLs."""
        own, every = self.types[source], self.job.binding.columns[source]
        columns = {name: identifier(name) if name in own else f"NULL::{type}" for name, type in every.items()}
        view = f"SELECT {aliased(columns) or 0} FROM {rows}"
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {identifier(source.relation)} AS {view}")


def held(source: TimedSource) -> str:
    return identifier(f"held.{source.relation}")


def pushed(source: TimedSource) -> str:
    return identifier(f"pushed.{source.relation}")


def _types_read(job: Job, source: TimedSource) -> dict[str, str]:
    wanted = hints(job.resolved, source).wanted
    return {name: type for name, type in job.binding.columns[source].items() if name.lower() in wanted}


def _detached(source: TimedSource, table: Table, one_row_each: bool) -> Table:
    """What checks ask of a table, with no hold on the data that it was opened from.

    Trimming can leave a log with one row for each key. With no count of rows, no check takes that for today's state.
    """
    rows = table.rows if one_row_each else 0
    detached = Table(identifier(source.relation), None, table.columns, table.types, rows, table.fingerprint)
    return replace(detached, untyped=table.untyped, history_start=table.history_start)
