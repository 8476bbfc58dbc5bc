"""Keeps the indexes of a plan's facts in step with the rows that are held."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from pitjoin.checks.evidence import Inspection
from pitjoin.checks.keys import unfit_float_keys
from pitjoin.checks.results import ambiguous_tie
from pitjoin.planning.plan import Plan
from pitjoin.planning.steps import Program
from pitjoin.rules.timing import TimedSource
from pitjoin.serving import sources
from pitjoin.serving.dependencies import Dependencies
from pitjoin.serving.increments import Increment, increment
from pitjoin.serving.index import Changes, FactIndex
from pitjoin.serving.source_checks import SourceChecks
from pitjoin.serving.sources import HeldSources, Pushed, held, pushed

KEY_COPY_ROWS = 25
"""A key's own copy of its facts takes about as much memory as this many rows, beside the facts themselves."""


class History:
    """Callers take turns, except that requests read `indexes`, `since` and `checks` under `lock`."""

    def __init__(self, held: HeldSources, plan: Plan, since: int) -> None:
        self.held, self.since, self.lock = held, since, threading.Lock()
        self._plan, self._dependencies = plan, Dependencies(plan.program)
        stages = (plan.stage, *plan.relations.stages.values())
        self._measures = {lookup: measures for stage in stages for measures, lookup in stage.lookups}
        self._no_decisions = held.runner.run(Program("", "SELECT 0 AS row, 0 AS t LIMIT 0", ()))
        self._current: set[str] = set()
        """The made relations that hold what the held rows give."""
        self._pushed = dict.fromkeys(held.read, 0)
        self._lookups = self._dependencies.indexable
        self.numbers = {lookup: number for number, lookup in enumerate(self._lookups)}
        self.indexes = self._indexed(range(len(self._lookups)))
        self.checks = SourceChecks.of(self._inspection, held.read)

    def push(self, rows: Mapping[TimedSource, Pushed]) -> None:
        """Adds all of the rows, or raises and adds none."""
        for source, own in rows.items():
            self.held.stage(source, own)
        groups: dict[Increment | None, list[int]] = {}
        for number in self._reading(rows):
            measures = self._measures.get(self._lookups[number])
            groups.setdefault(increment(measures.facts, rows) if measures else None, []).append(number)
        changes = {n: new for how, some in groups.items() if how for n, new in self._changes(some, how, rows).items()}
        anew = groups.get(None, [])
        with self._with({each: [held(each), pushed(each)] for each in rows if anew or each in self.checks.unsettled}):
            indexes, checks = self._indexed(anew), self.checks.renewed(self._inspection, rows)
        self.held.commit(counts := {source: len(own.table) for source, own in rows.items()})
        with self.lock:
            self.indexes, self.checks = self.indexes | indexes, checks
            for number, new in changes.items():
                self.indexes[number].changed |= new
        for source, count in counts.items():
            self._pushed[source] += count

    def grown(self) -> list[TimedSource]:
        """The sources that have grown by a quarter since they were last trimmed."""

        def growth(source: TimedSource) -> int:
            copies = sum(len(self.indexes[number].changed) for number in self._reading([source]))
            return self._pushed[source] + KEY_COPY_ROWS * copies

        grown = (source for source, count in self._pushed.items() if count)
        return [each for each in grown if growth(each) >= max(sources.FEWEST_TO_TRIM, self.held.rows[each] // 5)]

    def trim(self, trimmed: Collection[TimedSource]) -> None:
        """Drops the rows that no decision from `since` on can see, and indexes the rest anew."""
        self._current.clear()
        self.held.trim(trimmed, self.since)
        for number in self._reading(trimmed):
            index = self._indexed([number])
            with self.lock:
                self.indexes |= index
        self._pushed |= dict.fromkeys(trimmed, 0)

    def make(self, relations: Iterable[str]) -> None:
        """Brings these relations up to date, where they are made from the sources alone. Raises as a build would."""
        steps = [step for step in self._dependencies.steps_for(relations) if step.name not in self._current]
        for name, spine in self.held.runner.prepare(steps).items():
            if stage := self._plan.relations.stages.get(name):
                inspection = replace(self._inspection, stage=stage, spine=spine)
                self.held.job.faults.refuse(
                    pair for check in (unfit_float_keys, ambiguous_tie) for pair in check(inspection)
                )
        self._current.update(step.name for step in steps)

    def forget_relations(self) -> None:
        """Call this when anything else has made relations, which may have taken the names of ours."""
        self._current.clear()

    @property
    def _inspection(self) -> Inspection:
        return Inspection(self._plan, self._plan.stage, self.held.runner, self._no_decisions, self.held.job.tables)

    def _reading(self, changed: Iterable[TimedSource]) -> list[int]:
        """The lookups whose facts come from any of these sources."""
        relations, under = {source.relation for source in changed}, self._dependencies.under
        return [number for number, lookup in enumerate(self._lookups) if relations & under([lookup.source])]

    def _changes(self, numbers: Sequence[int], how: Increment, changed: Collection[TimedSource]) -> dict[int, Changes]:
        """The facts of the pushed rows and those related to them take the place of the facts of the latter alone."""

        def facts(tables: Mapping[TimedSource, list[str]]) -> dict[int, pa.Table]:
            with self._with(tables):
                self._prepare(numbers)
                return {number: self.held.database.arrow(self.indexes[number].query) for number in numbers}

        related = {base: self.held.related(base, how.key) if base in changed else [] for base in how.bases}
        new = facts({base: [*own, pushed(base)] if base in changed else own for base, own in related.items()})
        old = facts(related) if any(related.values()) else {}
        if how.key:
            return {number: self.indexes[number].replacing(new[number], old.get(number)) for number in numbers}
        return {n: self.indexes[n].adding(new[n], old.get(n), self.held.database) for n in numbers}

    @contextmanager
    def _with(self, tables: Mapping[TimedSource, list[str]]) -> Iterator[None]:
        self._current.clear()
        try:
            with self.held.reading(tables):
                yield
        finally:
            self._current.clear()

    def _prepare(self, numbers: Iterable[int]) -> None:
        lookups = [self._lookups[number] for number in numbers]
        self.make(lookup.source for lookup in lookups)
        measured = [(self._measures[each], each) for each in lookups if each in self._measures]
        stage = replace(self._plan.stage, lookups=measured, unfit_keys={})
        self.held.job.faults.refuse(unfit_float_keys(replace(self._inspection, stage=stage)))

    def _indexed(self, numbers: Collection[int]) -> dict[int, FactIndex]:
        """A made table's own lookups may be for earlier times than the decision's."""
        self._prepare(numbers)
        lookups, own = {number: self._lookups[number] for number in numbers}, self._plan.program.steps
        return {
            n: FactIndex(self.held.database, each, self.since if each in own else None) for n, each in lookups.items()
        }
