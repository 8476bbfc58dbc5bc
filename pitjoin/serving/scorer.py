"""`Scorer`: answers requests from memory, with the values that a build would give."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self, overload

import duckdb

from pitjoin.builds.execution import Run, execute
from pitjoin.builds.job import Job, decided_at, macros_for, started
from pitjoin.builds.scoring.rows import ScoredRows
from pitjoin.findings import Code, Finding, PitjoinError, nearest, reason, unusable
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import SCORED
from pitjoin.planning.steps import NEVER
from pitjoin.rules.timing import TimedSource
from pitjoin.serving.conversion import Reader
from pitjoin.serving.history import History
from pitjoin.serving.measuring import Undecided
from pitjoin.serving.plain_values import NeedsReader, plain_rows, spellings
from pitjoin.serving.requests import RequestPlan
from pitjoin.serving.sources import HeldSources
from pitjoin.serving.spine import RequestSpine, typed_rows
from pitjoin.serving.times import TimeConverter
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.storage.runtime.database import Database

Features = dict[str, Any]
GRACE = timedelta(minutes=1)
"""How far a start that follows the clock stays behind it."""
MOST_SHAPES = 256


class Scorer:
    """Holds the history that a spec can still see, and gives one request's features in about a millisecond.

    It answers for any time from `since` on. By default that is now, and then follows the clock, so that old rows can
    be dropped; a `since` that is given stays until `advance` moves it. Several threads may share a scorer.
    """

    def __init__(
        self,
        spec: FeatureSet,
        *,
        since: date | str | None = None,
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        since = "now" if since is None else since
        now, self._follows_clock = datetime.now(UTC), isinstance(since, str) and since == "now"
        self._process, self._lock = os.getpid(), threading.RLock()
        """Whoever uses the held rows' database takes this, before `History.lock`."""
        self._shapes: dict[tuple[object, ...], tuple[RequestPlan, dict[str, Any]]] = {}
        self._plans: dict[tuple[frozenset[str], bool], RequestPlan] = {}
        self._earliest_asked = NEVER
        with ExitStack() as cleanup:
            self._scratch = cleanup.push(Database(threads=1))  # not entered, as both are kept
            database = cleanup.push(Database(memory_limit, threads))
            with started(spec, memory_limit=memory_limit, threads=threads, whole=True) as opened:
                self._scratch.run(macros_for(opened.spec))
                run = _validated(opened, since)
                self._times = TimeConverter(run.job, self._scratch)
                start = self._times.tick(self._times.moment(since, now))
                held = HeldSources(run, database, start)
                database.warnings += opened.database.warnings
            self._job = held.job
            self._history = History(held, held.job.plan(), start)
            self._reader = Reader(held.job)
            cleanup.callback(self._reader.close)
            self._close = weakref.finalize(self, _close_in, self._process, cleanup.pop_all())

    @property
    def since(self) -> datetime:
        """The earliest time that it can answer for."""
        return self._times.time(self._history.since)

    @property
    def findings(self) -> list[Finding]:
        """The warnings about the spec and its sources. An error would have been raised."""
        return [*self._job.findings, *self._history.checks.warnings]

    @overload
    def get(self, request: Mapping[Any, Any], at: date | str | None = None) -> Features: ...

    @overload
    def get(self, request: Sequence[Mapping[Any, Any]], at: date | str | None = None) -> list[Features]: ...

    def get(self, request: Any, at: date | str | None = None) -> Features | list[Features]:
        """The features of one decision row, or of each in a list: those of `build(spec, decisions=[row], at=at)`.

        `at` is a time or "now". Without it, each row gives its own decision time.
        """
        rows = [request] if isinstance(request, Mapping) else request
        if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
            raise unusable(f"{request!r:.60} is not a request", "give a dict of the row's columns, or a list of them")
        with self._running("the request"):
            when = None if at is None else self._times.moment(at)
            alike: dict[tuple[object, ...], list[int]] = {}
            for place, row in enumerate(rows):
                alike.setdefault(tuple(row), []).append(place)
            answers: list[Features] = [{}] * len(rows)
            for places in alike.values():
                for place, features in zip(places, self._answers([rows[i] for i in places], when), strict=True):
                    answers[place] = features
        return answers[0] if isinstance(request, Mapping) else answers

    def push(self, source: str, rows: Any) -> None:
        """Adds rows to a source, and to any other over the same data: one dict, or any table that a source takes.

        A correction or deletion is a new version of its record. Requests see all of the rows, or on an error, none.
        """
        rows = [rows] if isinstance(rows, Mapping) and not all(map(_is_column, rows.values())) else rows
        with self._running("the pushed rows"):
            twins = self._twins(source)
            if isinstance(rows, list | tuple) and not rows:
                return
            tables = {twin: self._reader.pushed(rows, twin, self._history.held.types[twin]) for twin in twins}
            if tables := {twin: table for twin, table in tables.items() if twin in self._history.held.read}:
                with self._database():
                    if grown := self._history.grown():
                        self._follow_clock()
                        self._history.trim(grown)
                    self._history.push(tables)

    def advance(self, since: date | str) -> None:
        """Moves the start to a later time, and drops the rows that no decision from then on can see."""
        with self._running("the sources"), self._database():
            with self._history.lock:
                self._history.since = max(self._history.since, self._times.tick(self._times.moment(since)))
            self._history.trim(self._history.held.read)

    def close(self) -> None:
        """Frees its memory and temporary files, which otherwise happens when nothing refers to it."""
        with self._lock, self._history.lock:
            self._close()
            self._history.indexes.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _running(self, given: str) -> Iterator[None]:
        if os.getpid() != self._process:
            raise unusable("this scorer was made in another process", "make one in each worker, after it has started")
        self._check_open()
        try:
            yield
        except (duckdb.DataError, duckdb.InvalidInputException) as error:
            help = "nothing has changed; if such rows are usual, guard the spec's expression with TRY(...) or CASE"
            raise PitjoinError([Finding(Code.INVALID_EXPRESSION, f"fails on {given}: {reason(error)}", help)]) from None
        except duckdb.Error as error:
            raise unusable(f"cannot take {given}: {reason(error)}", "nothing has changed") from error

    @contextmanager
    def _database(self) -> Iterator[None]:
        """A turn on the database of held rows."""
        with self._lock:
            self._check_open()
            yield

    def _check_open(self) -> None:
        if not self._close.alive:
            raise unusable("this scorer is closed", "make another")

    def _answers(self, rows: Sequence[Mapping[str, Any]], at: date | None) -> list[Features]:
        """`rows` all have the same columns."""
        try:
            plan, names = self._shape(tuple(rows[0]), at)
            columns, requests = frozenset(names), plain_rows(rows, names, plan.types, self._reader.iso_clocks())
        except NeedsReader:
            columns, requests = self._reader.requests([dict(row) or {"": None} for row in rows], at)
            plan = self._plan(columns, at)
        if len(rows) > 1 and not plan.is_row_for_row:
            return [features for row in rows for features in self._answers([row], at)]
        try:
            with self._lock if plan.needs_database else nullcontext(), self._history.lock:
                self._check_open()
                spine = plan.decide(requests, self._times.tick(at) if at else None)
                if self._check_time(min(spine.columns["t"])) <= self._history.checks.needed_until:
                    raise Undecided
                plan.finish(spine)
            values = [spine.values(column) for column in plan.outputs.values()]
        except Undecided, duckdb.Error:
            values = self._built(requests, columns, at, list(plan.outputs))
        return [dict(zip(plan.outputs, [column[i] for column in values], strict=True)) for i in range(len(rows))]

    def _shape(self, given: tuple[Any, ...], at: date | None) -> tuple[RequestPlan, dict[str, Any]]:
        """The plan for requests with these columns, and their spelling of each column of the decision table."""
        if (found := self._shapes.get((given, at is None))) is None:
            names = spellings(given, self._job.binding.columns[next(iter(self._job.resolved.row.bases))])
            found = self._plan(frozenset(names), at), names
            if not names.keys() >= found[0].types.keys():
                raise NeedsReader
            if len(self._shapes) >= MOST_SHAPES:
                self._shapes.clear()
            self._shapes[given, at is None] = found
        return found

    def _plan(self, columns: frozenset[str], at: date | None) -> RequestPlan:
        """Of a request's columns, only those that time it or tell its versions apart can change the plan."""
        source = next(iter(self._job.resolved.row.bases))
        clocks = (source.event, source.arrival, source.deleted, *source.ties, *source.sequence, *source.record)
        key = columns.intersection(name for clock in clocks if clock for name in clock.columns), at is None
        if key not in self._plans:
            with self._database(), self._history.lock:
                self._plans[key] = RequestPlan(self._history, self._scratch, key[0], at)
        return self._plans[key]

    def _check_time(self, tick: int) -> int:
        if tick < self._history.since:
            message = f"the decision at {self._times.time(tick)} is before this scorer's start, {self.since}"
            raise unusable(message, "make a scorer with an earlier `since`, or use `build`")
        self._earliest_asked = min(self._earliest_asked, tick)
        return tick

    def _built(
        self, requests: RequestSpine, columns: frozenset[str], at: date | None, names: list[str]
    ) -> list[list[Any]]:
        """Runs the ordinary plan on the held rows, with every check."""
        with self._database():
            self._history.forget_relations()
            job = replace(self._job, selection=Selection(SCORED, columns, at))
            given = job.database.register("published", requests.to_arrow(requests.columns))
            job.runner.define(SCORED, typed_rows(given, requests.types))
            run = execute(job)
            table = run.table([("t", "t"), *(output for output in run.plan.program.outputs if output[0] in names)])
            if len(table) != requests.rows:
                help = "a row that fails `Decisions.where`, or is a deletion, is no decision"
                message = f"`{job.spec.name}` makes {len(table)} decisions of a request, or list, of {requests.rows}"
                raise unusable(message, help)
            self._check_time(min(table.column(0).to_pylist()))
        return [column.to_pylist() for column in table.columns[1:]]

    def _twins(self, name: str) -> list[TimedSource]:
        """The source of that name, and the others over the same data."""
        sources = self._job.resolved.sources
        if not (named := [source for source in sources if source.name == name]):
            made = any(table.name == name for table in self._job.resolved.made)
            help = "push to the sources that it is made from" if made else nearest(str(name), [s.name for s in sources])
            raise unusable(f"`{self._job.spec.name}` has no source {name!r:.60}", help)
        twins = [source for source in sources if source.spec.identity == named[0].spec.identity]
        if any(source.commits and source in self._history.held.read for source in twins):
            raise unusable(f"`{name}` is timed by its table's commits", "write the rows there, and make a new scorer")
        return twins

    def _follow_clock(self) -> None:
        """Requests that run behind the clock, as from a queue, hold the start back."""
        with self._history.lock:
            if self._follows_clock:
                recent = self._times.tick(self._times.moment("now") - GRACE)
                self._history.since = max(self._history.since, min(recent, self._earliest_asked))
            self._earliest_asked = NEVER


def _validated(job: Job, since: date | str) -> Run:
    """A build of no requests, which need no label and no kept column. It raises if the spec is rejected."""
    job = decided_at(job, since) if job.runnable else job
    if job.runnable:
        types = ScoredRows.of(next(iter(job.tables.values())), job.binding).trained
        selection = Selection(SCORED, frozenset(types), job.selection.at)
        job = replace(job, selection=selection, skipped=job.skipped.union(job.resolved.keeps))
        job.runner.define(SCORED, f"{typed_rows('', types, ['NULL'] * len(types))} LIMIT 0")
    return execute(job)


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _close_in(process: int, cleanup: ExitStack) -> None:
    """A forked child leaves its parent's files alone."""
    if os.getpid() == process:
        cleanup.close()
