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

from pitjoin.engines.choosing import Chooser
from pitjoin.engines.columns import Columns
from pitjoin.engines.memory import SPINE_FRACTION, allowance, chunk_bytes, chunk_rows, fixed_width
from pitjoin.engines.protocol import GLANCE, SPINE, Progress, Rows
from pitjoin.engines.spill import SpillStore
from pitjoin.engines.streams import facts_in_view, stream
from pitjoin.planning.steps import Lookup, Program, Projection, Publish, Step, Subprogram, View, numbered
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.by_column import ByColumn
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.threads import BackgroundTask
from pitjoin.storage.runtime.widths import VECTOR_ROWS, TooWideError
from pitjoin.storage.tables import Table, open_table
lazy from pitjoin.engines.sweep import Sweeper
lazy from pitjoin.planning.queries import key_names, lookup_query

Engine = Literal["auto", "sql", "sweep"]
FEW_EXPRESSIONS = 100
"""DuckDB's cost grows with the square of the number of columns that one query computes."""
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
        self.chunk_rows = chunk_rows(program, self.database.memory_limit)
        self._columns = Columns(store)
        with BackgroundTask(self.database.threads) as background:
            if runner.engine != "sql" and Chooser(self).will_sweep(program):
                background.start(partial(import_module, "pitjoin.engines.sweep"))
            self._columns.add(self._stream(program.decisions, program.source))

    @property
    def rows(self) -> int:
        return self._columns.rows

    @property
    def names(self) -> Sequence[str]:
        return list(self._columns.columns)

    @property
    def chunk_bytes(self) -> int:
        """There is less room once the compiler is loaded."""
        return chunk_bytes(self.database.memory_limit)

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
            self.database.register(SPINE, self._columns.head(list(dict.fromkeys(columns)), GLANCE, self.chunk_bytes))
            return self.database.rows(query)
        return [row for _ in self._each_chunk(columns) for row in self.database.rows(query)]

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        rows, size = self.chunk_rows, self.chunk_bytes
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
        return self._columns.chunks(list(dict.fromkeys(columns)), self.chunk_rows, self.chunk_bytes)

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
        return (table.combine_chunks() for table in stream(self.database, query, self.chunk_rows, width))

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
        at, few = identifier(lookup.at), self.runner.engine == "auto" and Chooser(self).prefers_plain_join(lookup)
        columns = aliased({name: identifier(name) for name in lookup.reads}, "row_number() OVER () AS row")

        def joined(whole: int) -> Iterator[pa.Table]:
            ((earliest, latest, rows),) = self.database.rows(f"SELECT min({at}), max({at}), count(*) FROM {SPINE}")
            facts = facts_in_view(lookup, earliest or 0, latest or 0)
            if rows < whole and lookup.keys:  # memory is short, and some plans measure the facts of every key
                ours, theirs = ", ".join(map(identifier, lookup.keys)), ", ".join(key_names(lookup))
                facts = f"(FROM {facts} WHERE ({theirs}) IN (SELECT {ours} FROM {SPINE}))"
            query = lookup_query(lookup, f"(SELECT {columns} FROM {SPINE})", facts, ties=True, few=few)
            return (table.drop_columns("row") for table in self._stream(f"{query}\nORDER BY row", lookup.source))

        with self.database.in_any_order():
            parts = ((chunk, partial(joined, len(chunk))) for chunk in self._chunks(lookup.reads))
            self._columns.add(table for part in parts for table in self._computed(*part, tries))

    @cached_property
    def _sweeper(self) -> Sweeper:
        return Sweeper(self.database, self._columns, self.runner.progress)

    def _look_up(self, lookup: Lookup) -> None:
        """The measures that have no kernel are left to SQL, and the others go wherever they are quickest."""
        swept = replace(lookup, measures=tuple(each for each in lookup.measures if each.aggregate.kernel))
        if not swept.measures or self.runner.engine == "sql":
            return self._join(lookup)
        if self.runner.engine == "auto" and Chooser(self).prefers_sql(swept):
            with suppress(duckdb.OutOfMemoryException, TooWideError):  # its rows are few, but may be wide
                return self._join(lookup, tries=1)
        self._sweeper.add(swept, self.runner.by_column(swept))
        if joined := tuple(each for each in lookup.measures if not each.aggregate.kernel):
            self._join(replace(lookup, measures=joined))
        return None
