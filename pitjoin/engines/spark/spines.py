"""A program's spine on the cluster. Piece n holds the decisions from one range of positions, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from pitjoin.engines.memory import chunk_rows
from pitjoin.engines.protocol import LAST_DECISION, SPINE, Rows
from pitjoin.engines.spark.lookups import assemble, filled_by, sort_spine, ties_of, with_results
from pitjoin.engines.spark.relations import Relation, ask, table_of
from pitjoin.planning.steps import Lookup, Program, Projection, Publish, Step, Subprogram
from pitjoin.specs.quoting import identifier
lazy from pitjoin.engines.spark.runner import SparkRunner

Adding = Lookup | Projection
"""A step that adds columns."""


class SparkSpine:
    def __init__(self, runner: SparkRunner, program: Program, *, nested: bool = False) -> None:
        self.runner, self.cluster = runner, runner.cluster
        self.subprograms: dict[str, SparkSpine] = {}
        self._pending: list[Adding] = []
        """Steps whose columns nobody has asked for yet."""
        self._extensions: dict[tuple[Adding, ...], Relation] = {}
        self._sources: dict[Lookup, Relation] = {}
        for relation in program.prelude:
            self.apply(relation)
        self.relation = self._decisions(program, nested=nested)
        for step in program.steps:
            if isinstance(step, Publish) and self._needed_for(step.columns):
                self._run_pending()
            self.apply(step)
        self._run_pending()
        runner.progress("computing the features")
        self.rows, self.names = self._described(program)

    def apply(self, step: Step) -> None:
        """A step that adds columns is run when one of them is asked for."""
        if isinstance(step, Publish):
            self.runner.name(self._having(step.columns).columns(step.name, step.columns))
        elif isinstance(step, Adding):
            if step not in self._pending:
                self._pending.append(step)
            if isinstance(step, Lookup):
                self._sources[step] = self.runner.relation(step.source, step.record)
        else:
            self.runner.prepare([step])
            if isinstance(step, Subprogram):
                self.subprograms[step.name] = self.runner.subprograms[step.name]

    def gather(self, query: str, columns: Sequence[str], *, glance: bool = False) -> Rows:
        return self.runner.answer(self._having(columns), query)

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        query = f"SELECT {', '.join(map(identifier, columns))} FROM {SPINE}"
        yield from ask(self.cluster, [(self._having(columns), partial(table_of, query))])[0].values()

    def _decisions(self, program: Program, *, nested: bool) -> Relation:
        source = self.runner.relation(program.source, program.record)
        each = min(chunk_rows(program, self.runner.database.memory_limit), self.runner.sizes.rows)
        spine = source.selected(SPINE, program.decisions)
        spine = replace(spine, rows=spine.count(self.cluster)) if nested else spine
        pieces = -(-spine.rows // each) or 1
        address = f"hash(row_number() OVER (), t) % {pieces}" if nested else f"least(row // {each}, {pieces - 1})"
        spine = spine.repartitioned(self.cluster, address, pieces)
        sorted_blocks = self.cluster.mapped(spine.frame, partial(sort_spine, nested))
        return replace(spine, frame=sorted_blocks).kept(self.cluster)

    def _described(self, program: Program) -> tuple[int, list[str]]:
        """Computes the spine, and gives its size and its columns, less the `tied` ones that are false throughout."""
        ties = [name for step in program.steps if isinstance(step, Lookup) for name in ties_of(step)]
        counting = ", ".join(["count(*)", *(f"bool_or({identifier(name)})" for name in ties)])
        queries = f"SELECT {counting} FROM {SPINE}", f"SELECT column_name FROM (DESCRIBE {SPINE})", LAST_DECISION
        counts, names, _ = self.runner.together([partial(self.runner.answer, self.relation, each) for each in queries])
        sizes, *tied = zip(*counts, strict=True)
        untied = {name for name, flags in zip(ties, tied, strict=True) if not any(flags)}
        return sum(sizes), [name for (name,) in dict.fromkeys(names) if name not in untied]

    def _run_pending(self) -> None:
        self.relation, self._pending, self._extensions = self._extended(self._pending), [], {}

    def _needed_for(self, columns: Sequence[str]) -> tuple[Adding, ...]:
        wanted, steps = set(columns), []
        for step in reversed(self._pending):
            if not wanted.isdisjoint(_made_by(step)):
                wanted.update(step.reads)
                steps.append(step)
        return tuple(reversed(steps))

    def _having(self, columns: Sequence[str]) -> Relation:
        if (steps := self._needed_for(columns)) not in self._extensions:
            self._extensions[steps] = self._extended(steps)
        return self._extensions[steps]

    def _extended(self, steps: Sequence[Adding]) -> Relation:
        """Lookups that do not wait for one another use the same shuffles."""
        spine = self.relation
        for wave in filter(None, _waves(steps)):
            lookups = {step: self._sources[step] for step in wave if isinstance(step, Lookup)}
            projections = [step for step in wave if isinstance(step, Projection)]
            frame = with_results(self.runner, spine, lookups) if lookups else spine.frame
            spine = replace(spine, frame=self.cluster.mapped(frame, partial(assemble, projections))).kept(self.cluster)
        return spine


def _made_by(step: Adding) -> list[str]:
    return filled_by(step) if isinstance(step, Lookup) else [name for name, _ in step.columns]


def _waves(steps: Sequence[Adding]) -> list[list[Adding]]:
    """A lookup is in the wave after all that it reads is made, and a projection in the last one that it reads."""
    waves: list[list[Adding]] = [[]]
    made: dict[str, int] = {}
    for step in steps:
        wave = max((made.get(name, 0) for name in step.reads), default=0) + (1 if isinstance(step, Lookup) else 0)
        if wave == len(waves):
            waves.append([])
        waves[wave].append(step)
        made |= dict.fromkeys(_made_by(step), wave)
    return waves
