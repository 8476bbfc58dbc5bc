"""Runs a program on this machine."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import batched
from typing import Literal

import duckdb
import pyarrow as pa

from pitjoin.engines.columns import Columns
from pitjoin.engines.memory import SPINE_FRACTION, allowance, chunk_bytes, chunk_rows, fixed_width
from pitjoin.engines.protocol import GLANCE, SPINE, Progress, Rows
from pitjoin.engines.spill import SpillStore
from pitjoin.engines.streams import facts_in_view, stream
from pitjoin.planning.steps import Lookup, Program, Projection, Publish, Step, Subprogram, View, numbered
from pitjoin.planning.templates import aliased, fill
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.by_column import ByColumn
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.threads import BackgroundTask
from pitjoin.storage.runtime.widths import VECTOR_ROWS, TooWideError
from pitjoin.storage.tables import Table, open_table
lazy from pitjoin.engines.sweep import Sweeper
lazy from pitjoin.planning.queries import key_names, lookup_query
lazy from pitjoin.planning.queries.blocks import MOST_PAIRS

Engine = Literal["auto", "sql", "sweep"]
SMALL_ROWS = 100_000
SMALL_PAIRS = 500_000
"""Below both, SQL is done before the sweep would have loaded."""
PAIRS_FOR_A_ROW = 50
"""A plain join meets so many in the time that a window frame or a block takes over one row."""
FEW_MEASURES = 60
"""DuckDB's cost grows with the square of the number of filtered aggregates in one query."""
FEW_EXPRESSIONS = 100
"""So does its cost with the number of columns that one query computes."""
TOTALS, FEW_TOTALS = ("count", "sum", "mean", "min", "max"), 6
SCANNED_ROWS = 2**15
"""DuckDB gives each batch of a table to one thread, so a long one would keep the others waiting."""
PROJECTION_TRIES, JOIN_TRIES = 7, 3
"""With ever fewer decisions at a time. A join reads its source again for each few, so it gives up sooner."""
FETCHED_BYTES = 2**25
"""For each thread, how much of the deferred columns is handed out at once, so that the same memory serves again."""


class LocalRunner:
    most_scheduled = 200_000_000
    position = "row_number() OVER () - 1"
    open = staticmethod(open_table)

    def __init__(self, database: Database, engine: Engine, progress: Progress) -> None:
        self.database, self.engine, self.progress = database, engine, progress
        self.used: set[str] = set()
        """The engines that ran a lookup."""
        self._by_column: dict[str, ByColumn | None] = {}
        self._created: dict[str, str] = {}
        self._subprogram_store = SpillStore(database, allowance(database.memory_limit, SPINE_FRACTION / 2))
        """One for them all, as each is kept until the checks are done."""

    def attach(self, name: str, table: Table) -> None:
        self.database.run(f"CREATE OR REPLACE TEMP VIEW {identifier(name)} AS FROM {table.sql}")
        self._by_column[name], self.database.widths.relations[name] = table.by_column, table.name

    def by_column(self, lookup: Lookup) -> ByColumn | None:
        """The table from which the lookup's `copies` can be read; its `numbered_facts` can then be run."""
        if table := self._by_column.get(source := lookup.copied_from):
            self.database.run(f"CREATE OR REPLACE TEMP VIEW {identifier(numbered(source))} AS FROM {table.sql}")
        return table

    def prepare(self, steps: Iterable[View | Subprogram]) -> dict[str, LocalSpine]:
        """Gives the spine of each subprogram."""
        spines = {}
        for step in steps:
            if isinstance(step, View):
                self.create(step)
            else:
                spines[step.name] = spine = self.run(step.program, self._subprogram_store)
                spine.publish(step.name, spine.names)
        return spines

    def together[T](self, askers: Sequence[Callable[[], T]]) -> list[T]:
        with self.database.in_any_order():
            return [asker() for asker in askers]

    def define(self, relation: str, query: str) -> None:
        self.database.connection.unregister(relation)
        self.database.run(f"CREATE OR REPLACE TABLE {identifier(relation)} AS {query}")

    def create(self, view: View) -> None:
        name, kind = identifier(view.name), "TABLE" if view.materialized else "VIEW"
        if known := self._created.get(view.name):
            self.database.run(f"DROP {known} {name}")
        self._created.pop(view.name, None)
        self.database.run(f"CREATE TEMP {kind} {name} AS {view.sql}")
        self._created[view.name] = kind

    def run(self, program: Program, store: SpillStore | None = None) -> LocalSpine:
        store = store or SpillStore(self.database, allowance(self.database.memory_limit, SPINE_FRACTION))
        spine = LocalSpine(self, program, store)
        for number, step in enumerate(program.steps, 1):
            self.progress(f"step {number} of {len(program.steps)}")
            spine.apply(step)
        spine.free_timelines()
        return spine

    def gather(self, query: str, relation: str, together: Sequence[str] = ()) -> Rows:
        return self.database.rows(query)


class LocalSpine:
    def __init__(self, runner: LocalRunner, program: Program, store: SpillStore) -> None:
        self.runner, self.database = runner, runner.database
        self.subprograms = runner.prepare(program.prelude)
        self._chunk_rows = chunk_rows(program, self.database.memory_limit)
        self._columns = Columns(store)
        with BackgroundTask(self.database.threads) as background:
            if self._will_sweep(program):
                background.start(partial(import_module, "pitjoin.engines.sweep"))
            self._columns.add(self._stream(program.decisions, program.source))

    @property
    def rows(self) -> int:
        return self._columns.rows

    @property
    def names(self) -> Sequence[str]:
        return list(self._columns.columns)

    @property
    def _chunk(self) -> tuple[int, int]:
        """The most rows and bytes. There is less room once the compiler is loaded."""
        return self._chunk_rows, chunk_bytes(self.database.memory_limit)

    def apply(self, step: Step) -> None:
        if isinstance(step, Subprogram | View):
            self.subprograms |= self.runner.prepare([step])
        elif isinstance(step, Publish):
            self.publish(step.name, step.columns)
        elif isinstance(step, Projection):
            self._project(step)
        else:
            self._look_up(step)

    def gather(self, query: str, columns: Sequence[str], *, glance: bool = False) -> Rows:
        if glance:
            self.database.register(SPINE, self._columns.head(list(dict.fromkeys(columns)), GLANCE, self._chunk[1]))
            return self.database.rows(query)
        return [row for _ in self._each_chunk(columns) for row in self.database.rows(query)]

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        rows, size = self._chunk
        if any(self._columns.columns[name].is_deferred for name in columns):
            size = min(size, FETCHED_BYTES * self.database.threads)
        return self._columns.chunks(columns, rows, size)

    def publish(self, relation: str, columns: Sequence[str]) -> None:
        """Makes these columns a relation of DuckDB's. It reads them where they lie, unless some are on disk."""
        table = identifier(relation)
        self.database.connection.unregister(relation)
        if (whole := self._columns.in_memory(columns)) is not None:
            self.database.register(relation, whole)
            return
        for number, _ in enumerate(self._each_chunk(columns)):
            into = f"INSERT INTO {table}" if number else f"CREATE OR REPLACE TABLE {table} AS"
            self.database.run(f"{into} FROM {SPINE}")

    def free_timelines(self) -> None:
        """The sweep keeps the sorted decisions for the next lookup."""
        vars(self).pop("_sweeper", None)

    def _each_chunk(self, columns: Sequence[str]) -> Iterator[None]:
        """Makes each chunk in turn the relation `spine`."""
        return map(self._show, self._chunks(columns))

    def _chunks(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return self._columns.chunks(list(dict.fromkeys(columns)), *self._chunk)

    def _show(self, rows: pa.Table) -> None:
        self.database.register(SPINE, pa.Table.from_batches(rows.to_batches(SCANNED_ROWS), rows.schema))

    def _computed(self, chunk: pa.Table, compute: Callable[[], Iterable[pa.Table]], tries: int) -> Iterator[pa.Table]:
        """What `compute` gives for each row of the relation `spine`, in order.

        Each time that DuckDB runs out of memory, the rest of the chunk is taken an eighth as many rows at a time. The
        last few are tried first, since they tend to see the most facts, so that a build that cannot end stops soon.
        """
        rows, done = len(chunk), 0
        while True:
            try:
                if rows < len(chunk):
                    self._show(chunk.slice(len(chunk) - rows))
                    deque(compute(), maxlen=0)
                for first in range(done, len(chunk), rows) if rows else [0]:
                    self._show(chunk.slice(first, rows))
                    for table in compute():
                        done += len(table)
                        yield table
            except duckdb.OutOfMemoryException:
                if rows <= 1 or not (tries := tries - 1):
                    raise
                rows = -(-rows // 8)
            else:
                return

    def _stream(self, query: str, source: str | None = None) -> Iterator[pa.Table]:
        """With no `source`, the query reads only a chunk of the spine, which fits in memory."""
        width = self.database.widths.row(source) if source else 0
        return (table.combine_chunks() for table in stream(self.database, query, self._chunk[0], width))

    def _project(self, step: Projection) -> None:
        @cache
        def is_bounded(query: str) -> bool:
            return self.rows <= VECTOR_ROWS or all(map(fixed_width, self.database.types(query).values()))

        def computed(query: str) -> Iterable[pa.Table]:
            """Text and lists are streamed, since they can be far larger than what they are made from."""
            return [self.database.arrow(query)] if is_bounded(query) else self._stream(query)

        groups = batched(step.columns, FEW_EXPRESSIONS, strict=False)
        queries = [f"SELECT {aliased(columns)} FROM {SPINE}" for columns in groups]
        parts = ((chunk, partial(computed, query)) for chunk in self._chunks(step.reads) for query in queries)
        self._columns.add(table for part in parts for table in self._computed(*part, PROJECTION_TRIES))

    def _join(self, lookup: Lookup, tries: int = JOIN_TRIES) -> None:
        at, few = identifier(lookup.at), self._has_quiet_keys(lookup)
        columns = aliased({name: identifier(name) for name in lookup.reads}, "row_number() OVER () AS row")

        def joined(chunk_rows: int) -> Iterator[pa.Table]:
            ((earliest, latest, rows),) = self.database.rows(f"SELECT min({at}), max({at}), count(*) FROM {SPINE}")
            facts = facts_in_view(lookup, earliest or 0, latest or 0)
            if rows < chunk_rows and lookup.keys:  # memory is short, and some plans measure the facts of every key
                ours, theirs = ", ".join(map(identifier, lookup.keys)), ", ".join(key_names(lookup))
                facts = f"(FROM {facts} WHERE ({theirs}) IN (SELECT {ours} FROM {SPINE}))"
            query = lookup_query(lookup, f"(SELECT {columns} FROM {SPINE})", facts, ties=True, few=few)
            return (table.drop_columns("row") for table in self._stream(f"{query}\nORDER BY row", lookup.source))

        with self.database.in_any_order():
            parts = ((chunk, partial(joined, len(chunk))) for chunk in self._chunks(lookup.reads))
            self._columns.add(table for part in parts for table in self._computed(*part, tries))
        self.runner.used.add("sql")

    @cached_property
    def _sweeper(self) -> Sweeper:
        return Sweeper(self.database, self._columns, self.runner.progress)

    def _will_sweep(self, program: Program) -> bool:
        """Whether that is plain before the decisions are read."""
        looks_up = self.runner.engine != "sql" and any(isinstance(step, Lookup) for step in program.steps)
        return looks_up and self._size(program.source) > SMALL_ROWS

    def _size(self, relation: str) -> int:
        return int(self.database.value(f"SELECT count(*) FROM {identifier(relation)}"))

    def _look_up(self, lookup: Lookup) -> None:
        """The measures that have no kernel are left to SQL, and the others go wherever they are quickest."""
        swept = replace(lookup, measures=tuple(each for each in lookup.measures if each.aggregate.kernel))
        if not swept.measures or self.runner.engine == "sql":
            return self._join(lookup)
        if self.runner.engine == "auto" and (self._is_small(swept) or self._is_one_grouping(swept)):
            with suppress(duckdb.OutOfMemoryException, TooWideError):  # its rows are few, but may be wide
                return self._join(lookup, tries=1)
        self.runner.used.add("sweep")
        self._sweeper.add(swept, self.runner.by_column(swept))
        if joined := tuple(each for each in lookup.measures if not each.aggregate.kernel):
            self._join(replace(lookup, measures=joined))
        return None

    def _is_one_grouping(self, lookup: Lookup) -> bool:
        """Whether it is a few simple totals of facts that are each for one decision time, and so need no sorting."""
        is_simple = all(each.aggregate.kernel in TOTALS and not each.may_tie for each in lookup.measures)
        return lookup.is_grouping and is_simple and len(lookup.measures) <= FEW_TOTALS and self.rows <= self._chunk[0]

    def _is_small(self, lookup: Lookup) -> bool:
        if self.rows > SMALL_ROWS or len(lookup.measures) > FEW_MEASURES:
            return False
        if self.rows + (facts := self._size(lookup.source)) > SMALL_ROWS:
            return False
        if (self.rows + facts) * self.database.widths.row(lookup.source) > self._chunk[1]:
            return False
        return self.rows * facts <= SMALL_PAIRS or lookup.is_as_of_join or self._pairs(lookup) <= SMALL_PAIRS

    def _has_quiet_keys(self, lookup: Lookup) -> bool:
        """Whether the measures that have no kernel are quickest in a plain join."""
        if self.runner.engine != "auto" or all(each.aggregate.kernel for each in lookup.measures):
            return False
        most = min(PAIRS_FOR_A_ROW * (self.rows + self._size(lookup.source)), MOST_PAIRS)
        return self.rows <= self._chunk[0] and self._pairs(lookup) <= most

    def _pairs(self, lookup: Lookup) -> int:
        """Of a decision and a fact with the same key."""
        ours = ", ".join(["0", *map(identifier, lookup.keys)])
        theirs = ", ".join(["0", *key_names(lookup)])
        pairs = self.gather(fill("pairs", ours=ours, theirs=theirs, facts=lookup.facts), lookup.reads)
        return int(sum(count for (count,) in pairs))
