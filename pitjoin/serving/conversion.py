"""Requests and pushed rows, in the types that their source had in training."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache
from typing import Any

import numpy as np

from pitjoin.builds.job import Job, macros_for
from pitjoin.builds.opening import hints
from pitjoin.builds.scoring.options import scoring_options
from pitjoin.builds.scoring.rows import ScoredRows
from pitjoin.engines.local import LocalRunner
from pitjoin.findings import Code, Finding, PitjoinError, errors, unusable
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import SCORED
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.rules.timing import TimedSource
from pitjoin.serving.sources import Pushed
from pitjoin.serving.spine import Spine, arrow_type
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.tables import Table, open_table
from pitjoin.storage.runtime.database import Database

MOST_OPENED, MOST_ROWS = 200, 100_000
"""A database keeps all that is opened in it, so after this much it is replaced."""


class NeedsReader(Exception):
    """A value is not plainly of its column's type."""


def spellings(given: Sequence[Any], columns: Collection[str]) -> dict[str, Any]:
    """The name in `given` of each of these columns that has one."""
    theirs = {name.lower(): name for name in given if isinstance(name, str)}
    if len(theirs) < len(given):
        raise NeedsReader
    return {name: theirs[name.lower()] for name in columns if name.lower() in theirs}


def plain_rows(rows: Sequence[Mapping[Any, Any]], names: Mapping[str, Any], types: Mapping[str, str]) -> Spine:
    """The columns `types` of some dicts, in which they go by `names`. Those with no name are NULL."""
    columns = {
        name: [_plain(row[names[name]], type) for row in rows] if name in names else [None] * len(rows)
        for name, type in types.items()
    }
    return Spine(len(rows), columns, types)


def _plain(value: Any, kind: str) -> Any:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if value is None or (type(value) is float and value != value):
        return None
    if not _accepts(kind)(value):
        raise NeedsReader
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


@cache
def _accepts(kind: str) -> Callable[[Any], bool]:
    """A test for the Python values that a reader would give as they are."""
    family = Typed("", kind).family
    if family == "integer":
        limits = np.iinfo(arrow_type(kind).to_pandas_dtype())
        whole = range(limits.min, limits.max + 1)
        return lambda value: type(value) is int and value in whole
    tests: dict[str, Callable[[Any], bool]] = {
        "float": lambda v: (
            type(v) in (float, int) and abs(v) < 2**53 and (kind == "DOUBLE" or np.float32(v).item() == v)
        ),
        "text": lambda v: type(v) is str and v.isprintable(),
        "boolean": lambda v: type(v) is bool,
        "date": lambda v: type(v) is date,
        "naive": lambda v: _is_ordinary_time(v) and v.tzinfo is None,
        "zoned": lambda v: _is_ordinary_time(v) and v.tzinfo is not None,
    }
    return tests.get(family, lambda value: False)


def _is_ordinary_time(value: object) -> bool:
    """Whole microseconds, in the years that nanoseconds reach too."""
    return isinstance(value, datetime) and 1678 <= value.year <= 2261 and not getattr(value, "nanosecond", 0)


class PushedRows(ScoredRows):
    @property
    def deciding(self) -> Collection[str]:
        return ()


class Reader:
    """Converts any rows that `build` takes, as it does. It has its own database, and so never waits for a query."""

    def __init__(self, job: Job) -> None:
        self._job, self._lock = job, threading.Lock()
        self._database: Database | None = None
        self._opened = self._rows = 0

    def close(self) -> None:
        with self._lock:
            self._discard()

    def requests(self, data: Any, at: date | None) -> tuple[frozenset[str], Spine]:
        """The decision table's columns that the rows have, and the values of those that are needed."""
        job = self._job
        source = next(iter(job.resolved.table(job.spec.decisions.source).bases))
        with self._open(data, source, "the request", scored=True) as (runner, table):
            rows = ScoredRows.of(table, job.binding)
            selection = Selection(SCORED, frozenset(rows.names), at)
            if refusals := errors(job.faults.plus(rows.faults(runner, job.nodes, selection)).findings()):
                raise PitjoinError(refusals)
            query = rows.query(job.nodes, selection)
            return selection.columns, Spine.of(runner.database.arrow(query), runner.database.types(query))

    def pushed(self, data: Any, source: TimedSource, types: Mapping[str, str]) -> Pushed:
        if isinstance(data, list | tuple) and all(isinstance(r, Mapping) and r.keys() == data[0].keys() for r in data):
            with suppress(NeedsReader):
                given = list(data[0])
                return Pushed(plain_rows(data, spellings(given, types), types).to_arrow(types), given)
        with self._open(data, source, f"the rows pushed to {source.name}") as (runner, table):
            rows = PushedRows(table, self._job.binding, source)
            if mistyped := [name for name in types if name in rows.names and not rows.fits(runner, name)]:
                raise PitjoinError(_mistyped(rows, name) for name in mistyped)
            columns = {n: rows.converted(n).sql if n in rows.names else f"NULL::{type}" for n, type in types.items()}
            query = f"SELECT {aliased(columns) or 0} FROM {identifier(rows.relation)} AS scored"
            return Pushed(runner.database.arrow(query), table.columns)

    @contextmanager
    def _open(
        self, data: Any, source: TimedSource, name: str, *, scored: bool = False
    ) -> Iterator[tuple[LocalRunner, Table]]:
        job, options = self._job, scoring_options(data, source.spec, self._job.tables[source])
        with self._lock:
            if self._database is None:
                self._database = Database(job.database.memory_limit, job.database.threads)
                self._database.run(macros_for(job.spec))
            database, self._opened = self._database, self._opened + 1
            try:
                table = open_table(database, options, name, **vars(hints(job.resolved, source, scored=scored)))
                self._rows += table.rows
                database.run(f"CREATE OR REPLACE TEMP VIEW {identifier(ScoredRows.relation)} AS FROM {table.sql}")
                yield LocalRunner(database, "sql", lambda stage: None), table
                table.check_unchanged()
            finally:
                database.opened.clear()  # the caller may fill the same list or file again
                database.watches.clear()
                database.end_transactions()
                if self._opened >= MOST_OPENED or self._rows >= MOST_ROWS or isinstance(options.data, str):
                    self._discard()

    def _discard(self) -> None:
        if self._database:
            self._database.__exit__(None, None, None)
        self._database, self._opened, self._rows = None, 0, 0


def _mistyped(rows: PushedRows, name: str) -> Finding:
    given, trained = Typed("", rows.table.types[rows.names[name]]), Typed("", rows.trained[name])
    message = f"`{rows.source.name}` has `{name}` as {trained.type}, but the pushed rows have {given.type}"
    finding = unusable(message, "convert the column; pitjoin does so only where nothing is lost").findings[0]
    return (
        replace(finding, code=Code.MIXED_TIME_ZONES)
        if {given.family, trained.family} == {"naive", "zoned"}
        else finding
    )
