"""Runs a program on this machine."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from pitjoin.engines.protocol import LEDGER, Progress, Rows
from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import History, Lookup, Program, Projection, Step
from pitjoin.planning.templates import aliased, fill
from pitjoin.specs.quoting import identifier
from pitjoin.storage.database import Database

if TYPE_CHECKING:
    from pitjoin.engines.sweep import Timeline

Engine = Literal["auto", "sql", "sweep"]
SMALL_ROWS = 300_000
SMALL_PAIRS = 1_000_000
"""Below both, SQL is done before the sweep would have loaded."""


class LocalRunner:
    def __init__(self, database: Database, engine: Engine, progress: Progress) -> None:
        self.database, self.engine, self.progress = database, engine, progress
        self.used: set[str] = set()
        """The engines that ran a lookup."""

    def define(self, relation: str, query: str) -> None:
        self.database.run(f"CREATE OR REPLACE TABLE {identifier(relation)} AS {query}")

    def run(self, program: Program) -> "LocalLedger":
        ledger = LocalLedger(self, self.database.arrow(program.decisions))
        for number, step in enumerate(program.steps, 1):
            self.progress(f"step {number} of {len(program.steps)}")
            ledger.apply(step)
        return ledger

    def gather(self, query: str, relation: str, together: Sequence[str] = ()) -> Rows:
        return self.database.rows(query)


class LocalLedger:
    def __init__(self, runner: LocalRunner, table: pa.Table) -> None:
        self.runner, self.database, self.table = runner, runner.database, table
        self._timelines: dict[tuple[str, ...], Timeline] = {}

    @property
    def rows(self) -> int:
        return len(self.table)

    @property
    def names(self) -> Sequence[str]:
        return list(self.table.column_names)

    def apply(self, step: Step) -> None:
        if isinstance(step, History):
            self.database.register(step.name, self.runner.run(step.program).table)
            return
        added = self._project(step) if isinstance(step, Projection) else self._look_up(step)
        self.table = pa.Table.from_arrays([*self.table.columns, *added.columns], [*self.names, *added.column_names])

    def gather(self, query: str, columns: Sequence[str]) -> Rows:
        self.database.register(LEDGER, self.table.select(list(dict.fromkeys(columns))))
        return self.database.rows(query)

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        yield self.table.select(columns)

    def _project(self, step: Projection) -> pa.Table:
        ledger = self.database.register(LEDGER, self.table.select(step.reads))
        return self.database.arrow(f"SELECT {aliased(step.columns)} FROM {ledger}")

    def _look_up(self, lookup: Lookup) -> pa.Table:
        engine = self._engine(lookup)
        self.runner.used.add(engine)
        if engine == "sql":
            columns = aliased({name: identifier(name) for name in ("t", *lookup.keys)}, "row_number() OVER () AS row")
            ledger = self.database.register(LEDGER, self.table.select(list(dict.fromkeys(("t", *lookup.keys)))))
            query = lookup_query(lookup, f"(SELECT {columns} FROM {ledger})", f"({lookup.facts})", ties=True)
            return self.database.arrow(f"{query}\nORDER BY row").drop_columns("row")
        from pitjoin.engines.sweep import Timeline, sweep

        if lookup.keys not in self._timelines:
            names = ["t", *(f"key_{index}" for index in range(len(lookup.keys)))]
            self._timelines[lookup.keys] = Timeline(self.table.select(["t", *lookup.keys]).rename_columns(names))
        return sweep(self.database, lookup, self._timelines[lookup.keys])

    def _engine(self, lookup: Lookup) -> str:
        if any(measure.aggregate.kernel is None for measure in lookup.measures):
            return "sql"
        if self.runner.engine != "auto":
            return self.runner.engine
        facts = self.database.value(f"SELECT count(*) FROM {identifier(lookup.source)}")
        if self.rows + facts > SMALL_ROWS:
            return "sweep"
        if self.rows * facts <= SMALL_PAIRS or lookup.is_as_of_join:
            return "sql"
        ours = ", ".join(["0", *map(identifier, lookup.keys)])
        theirs = ", ".join(["0", *(f"key_{index}" for index in range(len(lookup.keys)))])
        ((pairs,),) = self.gather(fill("pairs", ours=ours, theirs=theirs, facts=lookup.facts), ["t", *lookup.keys])
        return "sql" if pairs <= SMALL_PAIRS else "sweep"
