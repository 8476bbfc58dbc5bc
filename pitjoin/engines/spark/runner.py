"""A program as Spark jobs. Piece n of the ledger holds the decisions from one range of positions, in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame

from pitjoin.engines.protocol import LAST_DECISION, LEDGER, Progress, Rows
from pitjoin.engines.sizes import SWEEP_SHARE, chunk_rows
from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.lookups import (
    Routed,
    assemble,
    decisions_query,
    filled_by,
    measure,
    sample_facts,
    send_decisions,
    send_facts,
    ties_of,
)
from pitjoin.engines.spark.relations import POSITION, Question, Relation, ask, joined, rows_of, sample_of, table_of
from pitjoin.engines.spark.routes import Routes
from pitjoin.engines.sweep.room import Room
from pitjoin.planning.steps import History, Lookup, Program, Projection, Step
from pitjoin.specs.quoting import identifier
from pitjoin.storage.database import Database

T = TypeVar("T")
TO_SCORE = "rows to score"
SAMPLE = 256
"""How many rows are sampled to plan a task's worth."""


@dataclass(frozen=True)
class Sizes:
    """How much one task takes on."""

    rows: int
    """Of a source."""
    room: int
    """The bytes that one part of a lookup may need."""

    @classmethod
    def within(cls, memory_limit: int) -> "Sizes":
        return cls(memory_limit // 500, int(memory_limit * SWEEP_SHARE * 0.75))

    def pieces(self, rows: int) -> int:
        return -(-rows // self.rows) or 1


class _UnansweredError(Exception):
    """The question has joined the next job."""


class SparkRunner:
    def __init__(self, cluster: Cluster, database: Database, progress: Progress) -> None:
        self.cluster, self.database, self.progress = cluster, database, progress
        self.sizes = Sizes.within(database.memory_limit)
        self.relations: dict[str, Relation] = {}
        self._grouped: dict[tuple[Relation, tuple[str, ...]], Relation] = {}
        self._answers: dict[tuple[Relation, str], Rows] = {}
        self._waiting: list[tuple[Relation, str]] | None = None

    def define(self, relation: str, query: str) -> None:
        """The query must give one row for each of those `TO_SCORE`, in order."""
        positions = f"SELECT {identifier(POSITION)} FROM {identifier(self.relations[TO_SCORE].name)}"
        query = f"SELECT * FROM ({query}) POSITIONAL JOIN ({positions})"
        self.relations[relation] = self.relations[TO_SCORE].selected(relation, query)

    def run(self, program: Program) -> "SparkLedger":
        ledger_rows = min(chunk_rows(program, self.database.memory_limit), self.sizes.rows)
        return SparkLedger(self, self._finished(program, ledger_rows), ledger_rows, program.steps)

    def gather(self, query: str, relation: str, together: Sequence[str] = ()) -> Rows:
        return self.answer(self.relation(relation, together), query)

    def answer(self, relation: Relation, query: str) -> Rows:
        if (relation, query) not in self._answers:
            if self._waiting is None:
                return self.together([partial(self.answer, relation, query)])[0]
            self._waiting.append((relation, query))
            raise _UnansweredError
        return self._answers[relation, query]

    def together(self, askers: Sequence[Callable[[], T]]) -> list[T]:
        """Calls each until it returns. One stops at its first new question, and all those share the next job."""
        done: dict[int, T] = {}
        while True:
            waiting: list[tuple[Relation, str]] = []
            self._waiting = waiting
            try:
                for number, asker in enumerate(askers):
                    if number not in done:
                        with suppress(_UnansweredError):
                            done[number] = asker()
            finally:
                self._waiting = None
            if not waiting:
                return [done[number] for number in sorted(done)]
            answers = ask(self.cluster, [(relation, partial(rows_of, query)) for relation, query in waiting])
            self._answers |= {asked: joined(own.values()) for asked, own in zip(waiting, answers, strict=True)}

    def relation(self, name: str, together: Sequence[str]) -> Relation:
        relation = self.relations[name]
        if together and (key := (relation, tuple(together))) not in self._grouped:
            self._grouped[key] = relation.grouped(self.cluster, together, self.sizes.pieces(relation.rows))
        return self._grouped[relation, tuple(together)] if together else relation

    def _finished(self, program: Program, ledger_rows: int) -> Relation:
        source = self.relation(program.source, program.record)
        pieces = -(-source.rows // ledger_rows) or 1
        ledger = source.selected(LEDGER, program.decisions).dealt(self.cluster, f"row // {ledger_rows}", pieces)
        in_order = self._assembled(ledger, ledger.frame, []) if program.record else ledger.kept(self.cluster)
        return self.extended(in_order, ledger_rows, program.steps)

    def _assembled(self, ledger: Relation, parcels: DataFrame, projections: Sequence[Projection]) -> Relation:
        return replace(ledger, frame=self.cluster.mapped(parcels, partial(assemble, projections))).kept(self.cluster)

    def extended(self, ledger: Relation, ledger_rows: int, steps: Sequence[Step]) -> Relation:
        """Lookups that do not wait for one another share their shuffles."""
        for step in steps:
            if isinstance(step, History):
                self.relations[step.name] = self._finished(step.program, ledger_rows).selected(
                    step.name, f"FROM {LEDGER}"
                )
        for lookups, projections in _waves(steps):
            if lookups or projections:
                frame = self._with_results(ledger, ledger_rows, lookups) if lookups else ledger.frame
                ledger = self._assembled(ledger, frame, projections)
        return ledger

    def _with_results(self, ledger: Relation, ledger_rows: int, lookups: Sequence[Lookup]) -> DataFrame:
        routed: list[Routed] = []
        by_source: dict[Relation, list[Routed]] = {}
        for lookup, routes in zip(lookups, self._routes(ledger, lookups), strict=True):
            routed.append(Routed(lookup, routes, routed[-1].pieces.stop if routed else 0))
            by_source.setdefault(self.relation(lookup.source, lookup.record), []).append(routed[-1])
        facts = [source.mapped(self.cluster, partial(send_facts, own)) for source, own in by_source.items()]
        decisions = ledger.mapped(self.cluster, partial(send_decisions, routed))
        parts = self.cluster.shuffled([decisions, *facts], routed[-1].pieces.stop)
        results = self.cluster.mapped(parts, partial(measure, routed, ledger_rows))
        return self.cluster.shuffled([ledger.frame, results], ledger.pieces)

    def _routes(self, ledger: Relation, lookups: Sequence[Lookup]) -> list[Routes]:
        """A small lookup is one part. The others are planned on a sample of their keys."""
        sources = {lookup.name: self.relation(lookup.source, lookup.record) for lookup in lookups}
        large = [lookup for lookup in lookups if sources[lookup.name].rows + 8 * ledger.rows > self.sizes.rows]
        if not large:
            return [Routes()] * len(lookups)
        self.progress("sampling the keys")
        share = min(SAMPLE / self.sizes.rows, 1)
        questions: list[tuple[Relation, Question]] = [
            (ledger, partial(rows_of, f"SELECT min(t), max(t) FROM {LEDGER}"))
        ]
        for lookup in large:
            questions.append((ledger, partial(sample_of, decisions_query(lookup), share)))
            questions.append((sources[lookup.name], partial(sample_facts, lookup, share)))
        ends, *answers = ask(self.cluster, questions)
        ticks = [tick for pair in joined(ends.values()) for tick in pair if tick is not None] or [0]
        samples = (pa.concat_tables(answer.values()) for answer in answers)
        routes = {}
        for lookup in large:
            room = replace(Room.of(self.database, lookup), size=int(self.sizes.room * share))
            span = min(ticks), max(ticks)
            routes[lookup.name] = Routes.planned(self.database, lookup, room, next(samples), next(samples), span)
        return [routes.get(lookup.name, Routes()) for lookup in lookups]


class SparkLedger:
    def __init__(self, runner: SparkRunner, relation: Relation, ledger_rows: int, steps: Sequence[Step]) -> None:
        self.runner, self.relation, self._ledger_rows = runner, relation, ledger_rows
        self._later: list[Step] = []
        self._extended: dict[tuple[Step, ...], Relation] = {(): relation}
        ties = [name for step in steps if isinstance(step, Lookup) for name in ties_of(step)]
        counting = ", ".join(["count(*)", *(f"bool_or({identifier(name)})" for name in ties)])
        runner.progress("computing the features")
        queries = f"SELECT {counting} FROM {LEDGER}", f"SELECT column_name FROM (DESCRIBE {LEDGER})", LAST_DECISION
        counts, described, _ = runner.together([partial(runner.answer, relation, query) for query in queries])
        sizes, *tied = zip(*counts, strict=True)
        untied = {name for name, flags in zip(ties, tied, strict=True) if not any(flags)}
        self.rows: int = sum(sizes)
        self.names = [name for (name,) in dict.fromkeys(described) if name not in untied]

    def apply(self, step: Step) -> None:
        """The step is run when one of its columns is asked for, and may read only the program's own."""
        if step not in self._later:
            self._later.append(step)

    def gather(self, query: str, columns: Sequence[str]) -> Rows:
        return self.runner.answer(self._having(columns), query)

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        query = f"SELECT {', '.join(map(identifier, columns))} FROM {LEDGER}"
        yield from ask(self.runner.cluster, [(self._having(columns), partial(table_of, query))])[0].values()

    def _having(self, columns: Sequence[str]) -> Relation:
        steps = tuple(step for step in self._later if not set(_made_by(step)).isdisjoint(columns))
        if steps not in self._extended:
            self._extended[steps] = self.runner.extended(self.relation, self._ledger_rows, steps)
        return self._extended[steps]


def _made_by(step: Step) -> list[str]:
    if isinstance(step, History):
        return []
    return filled_by(step) if isinstance(step, Lookup) else [name for name, _ in step.columns]


def _waves(steps: Sequence[Step]) -> list[tuple[list[Lookup], list[Projection]]]:
    """A lookup is in the wave after its keys are made, and a projection in the last one that it reads."""
    waves: list[tuple[list[Lookup], list[Projection]]] = [([], [])]
    made: dict[str, int] = {}
    for step in steps:
        if isinstance(step, History):
            continue
        reads = step.keys if isinstance(step, Lookup) else step.reads
        wave = max((made.get(name, 0) for name in reads), default=0) + isinstance(step, Lookup)
        if wave == len(waves):
            waves.append(([], []))
        if isinstance(step, Lookup):
            waves[wave][0].append(step)
        else:
            waves[wave][1].append(step)
        made |= dict.fromkeys(_made_by(step), wave)
    return waves
