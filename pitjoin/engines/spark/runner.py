"""A program as Spark jobs. Piece n of the spine holds the decisions from one range of positions, in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame

from pitjoin.engines.protocol import LAST_DECISION, SPINE, Progress, Rows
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
from pitjoin.planning.steps import Lookup, Program, Projection, Step, Subprogram
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database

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

    def run(self, program: Program) -> "SparkSpine":
        spine_rows = min(chunk_rows(program, self.database.memory_limit), self.sizes.rows)
        return SparkSpine(self, self._finished(program, spine_rows), spine_rows, program.steps)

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

    def _finished(self, program: Program, spine_rows: int) -> Relation:
        source = self.relation(program.source, program.record)
        pieces = -(-source.rows // spine_rows) or 1
        spine = source.selected(SPINE, program.decisions).dealt(self.cluster, f"row // {spine_rows}", pieces)
        in_order = self._assembled(spine, spine.frame, []) if program.record else spine.kept(self.cluster)
        return self.extended(in_order, spine_rows, program.steps)

    def _assembled(self, spine: Relation, parcels: DataFrame, projections: Sequence[Projection]) -> Relation:
        return replace(spine, frame=self.cluster.mapped(parcels, partial(assemble, projections))).kept(self.cluster)

    def extended(self, spine: Relation, spine_rows: int, steps: Sequence[Step]) -> Relation:
        """Lookups that do not wait for one another share their shuffles."""
        for step in steps:
            if isinstance(step, Subprogram):
                self.relations[step.name] = self._finished(step.program, spine_rows).selected(
                    step.name, f"FROM {SPINE}"
                )
        for lookups, projections in _waves(steps):
            if lookups or projections:
                frame = self._with_results(spine, spine_rows, lookups) if lookups else spine.frame
                spine = self._assembled(spine, frame, projections)
        return spine

    def _with_results(self, spine: Relation, spine_rows: int, lookups: Sequence[Lookup]) -> DataFrame:
        routed: list[Routed] = []
        by_source: dict[Relation, list[Routed]] = {}
        for lookup, routes in zip(lookups, self._routes(spine, lookups), strict=True):
            routed.append(Routed(lookup, routes, routed[-1].pieces.stop if routed else 0))
            by_source.setdefault(self.relation(lookup.source, lookup.record), []).append(routed[-1])
        facts = [source.mapped(self.cluster, partial(send_facts, own)) for source, own in by_source.items()]
        decisions = spine.mapped(self.cluster, partial(send_decisions, routed))
        parts = self.cluster.shuffled([decisions, *facts], routed[-1].pieces.stop)
        results = self.cluster.mapped(parts, partial(measure, routed, spine_rows))
        return self.cluster.shuffled([spine.frame, results], spine.pieces)

    def _routes(self, spine: Relation, lookups: Sequence[Lookup]) -> list[Routes]:
        """A small lookup is one part. The others are planned on a sample of their keys."""
        sources = {lookup.name: self.relation(lookup.source, lookup.record) for lookup in lookups}
        large = [lookup for lookup in lookups if sources[lookup.name].rows + 8 * spine.rows > self.sizes.rows]
        if not large:
            return [Routes()] * len(lookups)
        self.progress("sampling the keys")
        share = min(SAMPLE / self.sizes.rows, 1)
        questions: list[tuple[Relation, Question]] = [(spine, partial(rows_of, f"SELECT min(t), max(t) FROM {SPINE}"))]
        for lookup in large:
            questions.append((spine, partial(sample_of, decisions_query(lookup), share)))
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


class SparkSpine:
    def __init__(self, runner: SparkRunner, relation: Relation, spine_rows: int, steps: Sequence[Step]) -> None:
        self.runner, self.relation, self._spine_rows = runner, relation, spine_rows
        self.subprograms: dict[str, SparkSpine] = {}
        self._later: list[Step] = []
        self._extended: dict[tuple[Step, ...], Relation] = {(): relation}
        ties = [name for step in steps if isinstance(step, Lookup) for name in ties_of(step)]
        counting = ", ".join(["count(*)", *(f"bool_or({identifier(name)})" for name in ties)])
        runner.progress("computing the features")
        queries = f"SELECT {counting} FROM {SPINE}", f"SELECT column_name FROM (DESCRIBE {SPINE})", LAST_DECISION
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
        query = f"SELECT {', '.join(map(identifier, columns))} FROM {SPINE}"
        yield from ask(self.runner.cluster, [(self._having(columns), partial(table_of, query))])[0].values()

    def _having(self, columns: Sequence[str]) -> Relation:
        steps = tuple(step for step in self._later if not set(_made_by(step)).isdisjoint(columns))
        if steps not in self._extended:
            self._extended[steps] = self.runner.extended(self.relation, self._spine_rows, steps)
        return self._extended[steps]


def _made_by(step: Step) -> list[str]:
    if not isinstance(step, Lookup | Projection):
        return []
    return filled_by(step) if isinstance(step, Lookup) else [name for name, _ in step.columns]


def _waves(steps: Sequence[Step]) -> list[tuple[list[Lookup], list[Projection]]]:
    """A lookup is in the wave after its keys are made, and a projection in the last one that it reads."""
    waves: list[tuple[list[Lookup], list[Projection]]] = [([], [])]
    made: dict[str, int] = {}
    for step in steps:
        if not isinstance(step, Lookup | Projection):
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
