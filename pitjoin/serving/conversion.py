"""Requests and pushed rows, in the types that their source had in training."""

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date
from typing import Any

from pitjoin.builds.job import Job, macros_for
from pitjoin.builds.opening import hints
from pitjoin.builds.scoring.options import scoring_options
from pitjoin.builds.scoring.rows import ScoredRows
from pitjoin.engines.local import LocalRunner
from pitjoin.findings import Code, Finding, PitjoinError
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import SCORED
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.rules.timing import TimedSource
from pitjoin.serving.plain_values import NeedsReader, plain_rows, spellings
from pitjoin.serving.sources import Pushed
from pitjoin.serving.spine import RequestSpine
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table, open_table

MOST_OPENED, MOST_ROWS = 200, 100_000
"""A database keeps all that is opened in it, so after this much it is replaced."""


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
        self._asked = next(iter(job.resolved.decision_source.bases))
        self._hints = {source: hints(job.resolved, source, scored=source is self._asked) for source in job.tables}

    def iso_clocks(self, source: TimedSource | None = None) -> Collection[str]:
        """The columns in which a reader takes ISO text for a time; by default, those of a request."""
        source = source or self._asked
        return () if source.spec.time_format else self._hints[source].clocks

    def close(self) -> None:
        with self._lock:
            self._discard()

    def requests(self, data: Any, at: date | None) -> tuple[frozenset[str], RequestSpine]:
        """The decision table's columns that the rows have, and the values of those that are needed."""
        job = self._job
        with self._open(data, self._asked, "the request") as (runner, table):
            rows = ScoredRows.of(table, job.binding)
            selection = Selection(SCORED, frozenset(rows.names), at)
            job.faults.refuse(rows.faults(runner, job.nodes, selection))
            query = rows.query(job.nodes, selection)
            return selection.columns, RequestSpine.of(runner.database.arrow(query), runner.database.types(query))

    def pushed(self, data: Any, source: TimedSource, types: Mapping[str, str]) -> Pushed:
        if isinstance(data, list | tuple) and all(isinstance(r, Mapping) and r.keys() == data[0].keys() for r in data):
            with suppress(NeedsReader):
                given = list(data[0])
                plain = plain_rows(data, spellings(given, types), types, self.iso_clocks(source))
                return Pushed(plain.to_arrow(types), given)
        with self._open(data, source, f"the rows pushed to {source.name}") as (runner, table):
            rows = PushedRows(table, self._job.binding, source)
            if mistyped := [name for name in types if name in rows.names and not rows.fits(runner, name)]:
                raise PitjoinError(_mistyped(rows, name) for name in mistyped)
            columns = {n: rows.converted(n).sql if n in rows.names else f"NULL::{type}" for n, type in types.items()}
            query = f"SELECT {aliased(columns) or 0} FROM {identifier(rows.relation)} AS scored"
            return Pushed(runner.database.arrow(query), table.columns)

    @contextmanager
    def _open(self, data: Any, source: TimedSource, name: str) -> Iterator[tuple[LocalRunner, Table]]:
        job, options = self._job, scoring_options(data, source.spec, self._job.tables[source])
        with self._lock:
            if self._database is None:
                self._database = Database(job.database.memory_limit, job.database.threads)
                self._database.run(macros_for(job.spec))
            database, self._opened = self._database, self._opened + 1
            try:
                table = open_table(database, options, name, **vars(self._hints[source]))
                self._rows += table.rows
                runner = LocalRunner(database, "sql", lambda stage: None)
                runner.attach(ScoredRows.relation, table)
                yield runner, table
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
    code = Code.MIXED_TIME_ZONES if {given.family, trained.family} == {"naive", "zoned"} else Code.UNUSABLE_INPUT
    return Finding(code, message, "convert the column; pitjoin does so only where nothing is lost")
