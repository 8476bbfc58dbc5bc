"""Keeps track of the relations on the cluster, runs programs over them, and gathers answers from them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pitjoin.engines.protocol import Progress, Rows
from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.relations import POSITION, Relation, ask, joined, rows_of
from pitjoin.engines.spark.sources import Sources
from pitjoin.engines.spark.spines import SparkSpine
from pitjoin.engines.spark.tasks import Sizes
from pitjoin.engines.spark.views import make_view
from pitjoin.planning.steps import Program, Subprogram, View
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table


class _UnansweredError(Exception):
    """The question has joined the next job."""


class SparkRunner:
    most_scheduled = 10**11
    position = f"source.{identifier(POSITION)}"
    """SQL for a row's place in the whole of the relation called `source`."""

    def __init__(self, cluster: Cluster, database: Database, progress: Progress) -> None:
        self.cluster, self.database, self.progress = cluster, database, progress
        self.sizes = Sizes.within(database.memory_limit)
        self.relations: dict[str, Relation] = {}
        self.subprograms: dict[str, SparkSpine] = {}
        self._sources = Sources(cluster, self.sizes.rows)
        self.open = self._sources.open
        self._attached: list[str] = []
        self._prepared: set[View | Subprogram] = set()
        self._grouped: dict[tuple[Relation, tuple[str, ...]], Relation] = {}
        self._answers: dict[tuple[Relation, str], Rows] = {}
        self._waiting: list[tuple[Relation, str]] | None = None

    def attach(self, name: str, table: Table) -> None:
        """Makes a table from `open` readable as `name`. On the driver, that has its columns and no rows."""
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS FROM {table.sql}")
        self.name(self._sources.relation(table).selected(name, f"FROM {table.sql}"))
        self._attached.append(name)

    def define(self, relation: str, query: str) -> None:
        """The query must read the table that was attached last, and give one row for each of its rows, in order."""
        source = self.relations[self._attached[-1]]
        positions = f"SELECT {identifier(POSITION)} FROM {identifier(source.name)}"
        self.name(source.selected(relation, f"SELECT * FROM ({query}) POSITIONAL JOIN ({positions})"))

    def name(self, relation: Relation) -> None:
        """Lets later steps read the relation by its name."""
        if relation.name in self.relations:  # what was prepared may have read the one that it replaces
            self._prepared.clear()
        self.relations[relation.name] = relation

    def prepare(self, steps: Iterable[View | Subprogram]) -> None:
        """Makes these relations, in order, unless they are made already."""
        for step in steps:
            if step in self._prepared:
                continue
            if isinstance(step, View):
                self.name(make_view(self.cluster, self.sizes, step, self.relations))
            else:
                spine = self.subprograms[step.name] = SparkSpine(self, step.program, nested=True)
                self.name(replace(spine.relation, name=step.name, rows=spine.rows))
            self._prepared.add(step)

    def run(self, program: Program) -> SparkSpine:
        return SparkSpine(self, program)

    def gather(self, query: str, relation: str, together: Sequence[str] = ()) -> Rows:
        return self.answer(self.relation(relation, together), query)

    def answer(self, relation: Relation, query: str) -> Rows:
        if (relation, query) not in self._answers:
            if self._waiting is None:
                return self.together([partial(self.answer, relation, query)])[0]
            self._waiting.append((relation, query))
            raise _UnansweredError
        return self._answers[relation, query]

    def together[T](self, askers: Sequence[Callable[[], T]]) -> list[T]:
        """Calls each until it returns. One stops at its first new question, and one job answers all of those."""
        done: dict[int, T] = {}
        outer = self._waiting
        while True:
            waiting: list[tuple[Relation, str]] = []
            self._waiting = waiting
            try:
                for number, asker in enumerate(askers):
                    if number not in done:
                        with suppress(_UnansweredError):
                            done[number] = asker()
            finally:
                self._waiting = outer
            if not waiting:
                return [done[number] for number in sorted(done)]
            answers = ask(self.cluster, [(relation, partial(rows_of, query)) for relation, query in waiting])
            self._answers |= {asked: joined(own.values()) for asked, own in zip(waiting, answers, strict=True)}

    def relation(self, name: str, together: Sequence[str]) -> Relation:
        """The relation, in pieces that keep together the rows that agree on this SQL."""
        relation = self.relations[name]
        if together and (key := (relation, tuple(together))) not in self._grouped:
            # In a source, each row with a NULL `record_id` is a record of its own, and there may be very many.
            pieces, nulls_agree = self.sizes.pieces(relation.rows), name not in self._attached
            self._grouped[key] = relation.grouped(self.cluster, together, pieces, nulls_agree=nulls_agree)
        return self._grouped[relation, tuple(together)] if together else relation
