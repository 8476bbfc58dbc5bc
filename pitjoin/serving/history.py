"""Keeps the indexes of a plan's facts in step with the rows that are held."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from pitjoin.checks.evidence import Inspection
from pitjoin.checks.grain import all_midnight
from pitjoin.checks.keys import unfit_float_keys
from pitjoin.checks.results import ambiguous_tie
from pitjoin.findings import PitjoinError, errors
from pitjoin.planning.plan import Plan
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, Program
from pitjoin.rules.faults import Found
from pitjoin.rules.made import MadeTable
from pitjoin.rules.timing import Table, TimedSource
from pitjoin.serving import sources
from pitjoin.serving.dependencies import Dependencies
from pitjoin.serving.index import Changes, FactIndex
from pitjoin.serving.retention import looked_up
from pitjoin.serving.sources import HeldSources, Pushed, held, pushed

KEY_COPY_ROWS = 25
"""A key's own copy of its facts takes about as much memory as this many rows, beside the facts themselves."""


class History:
    """Callers take turns, except that requests read `indexes`, `since` and `doubtful_until` under `lock`."""

    def __init__(self, held: HeldSources, plan: Plan, since: int) -> None:
        self.held, self.since, self.lock = held, since, threading.Lock()
        self._plan, self._dependencies = plan, Dependencies(plan.program)
        stages = (plan.stage, *plan.relations.stages.values())
        self._measures = {lookup.name + lookup.facts: measures for s in stages for measures, lookup in s.lookups}
        self._no_decisions = held.runner.run(Program("", "SELECT 0 AS row, 0 AS t LIMIT 0", ()))
        self._current: set[str] = set()
        """The made relations that hold what the held rows give."""
        self._pushed = dict.fromkeys(held.read, 0)
        self._lookups = self._dependencies.indexable
        self.numbers = {lookup: number for number, lookup in enumerate(self._lookups)}
        self.indexes = self._indexed(range(len(self._lookups)))
        self._midnights = self._all_midnight(held.read)
        """The sources with a clock that may be dates in disguise."""
        ticks, tables = held.job.binding.ticks, held.job.tables
        starts = [ticks.moment(at, source, first=True) for source in held.read if (at := tables[source].history_start)]
        self._history_start: int = held.database.value(f"SELECT greatest({', '.join([str(ALWAYS), *starts])})")

    @property
    def doubtful_until(self) -> int:
        """Up to this tick, only the checks of a build can tell whether the sources can answer a request."""
        return NEVER if self._midnights else self._history_start

    def push(self, rows: Mapping[TimedSource, Pushed]) -> None:
        """Adds all of the rows, or raises and adds none."""
        for source, table in rows.items():
            self.held.stage(source, table)
        groups: dict[frozenset[TimedSource] | None, list[int]] = {}
        for number in self._reading(rows):
            groups.setdefault(self._bases(self._lookups[number], rows), []).append(number)
        anew, changes = groups.pop(None, []), dict[int, Changes]()
        earlier = {source: [self.held.earlier_versions(source)] for source in rows if source.record and groups}
        for bases, numbers in groups.items():
            changes |= self._changes(numbers, {base: earlier.get(base, []) for base in bases or ()}, rows)
        unsure = [source for source in rows if source in self._midnights or self._few_times(source)]
        with self._with({source: [held(source), pushed(source)] for source in rows if anew or source in unsure}):
            indexes, midnights = self._indexed(anew), self._all_midnight(unsure)
        self._current.clear()
        self.held.commit(counts := {source: len(own.table) for source, own in rows.items()})
        with self.lock:
            self.indexes |= indexes
            for number, own in changes.items():
                self.indexes[number].changed |= own
            self._midnights = self._midnights.difference(unsure) | midnights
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
                self._refuse(pair for check in (unfit_float_keys, ambiguous_tie) for pair in check(inspection))
        self._current.update(step.name for step in steps)

    @property
    def _inspection(self) -> Inspection:
        return Inspection(self._plan, self._plan.stage, self.held.runner, self._no_decisions, self.held.job.tables)

    def _refuse(self, found: Found) -> None:
        if refusals := errors(self.held.job.faults.plus(found).findings()):
            raise PitjoinError(refusals)

    def _reading(self, changed: Iterable[TimedSource]) -> list[int]:
        """The lookups whose facts come from any of these sources."""
        relations, under = {source.relation for source in changed}, self._dependencies.under
        return [number for number, lookup in enumerate(self._lookups) if relations & under([lookup.source])]

    def _bases(self, lookup: Lookup, changed: Collection[TimedSource]) -> frozenset[TimedSource] | None:
        """The sources that a lookup's rows come from, if the changed records alone say how its facts change."""
        if (measures := self._measures.get(lookup.name + lookup.facts)) is None:
            return None
        table = measures.facts.table
        others = {source for each in looked_up(table) for source in each.sources}
        own = [source for source in changed if source in table.sources]
        # A sum of floats that is worked out twice may differ in its last bit, and so miss the fact to be removed.
        linked = any(source.snapshot or (source.record and others) for source in own)
        return None if linked or _is_grouped(table) or others & {*own, *table.bases} else frozenset(table.bases)

    def _changes(
        self, numbers: Collection[int], earlier: Mapping[TimedSource, list[str]], changed: Collection[TimedSource]
    ) -> dict[int, Changes]:
        """The facts of the pushed rows and their `earlier` versions take the place of the facts of those versions."""

        def facts(tables: Mapping[TimedSource, list[str]]) -> dict[int, pa.Table]:
            with self._with(tables):
                self._prepare(numbers)
                return {number: self.held.database.arrow(self.indexes[number].query) for number in numbers}

        added = facts({base: [*own, pushed(base)] if base in changed else own for base, own in earlier.items()})
        removed = facts(earlier) if any(earlier.values()) else {}
        return {n: self.indexes[n].changes(self.held.database, added[n], removed.get(n)) for n in numbers}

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
        measured = [(m, each) for each in lookups if (m := self._measures.get(each.name + each.facts))]
        stage = replace(self._plan.stage, lookups=measured, unfit_keys={})
        self._refuse(unfit_float_keys(replace(self._inspection, stage=stage)))

    def _indexed(self, numbers: Collection[int]) -> dict[int, FactIndex]:
        """A made table's own lookups may be for earlier times than the decision's."""
        self._prepare(numbers)
        lookups, own = {number: self._lookups[number] for number in numbers}, self._plan.program.steps
        return {
            n: FactIndex(self.held.database, each, self.since if each in own else None) for n, each in lookups.items()
        }

    def _few_times(self, source: TimedSource) -> bool:
        """Whether a push could make a source look like dates, having been too small to tell."""
        return not source.spec.grain and self.held.rows[source] < 100

    def _all_midnight(self, among: Collection[TimedSource]) -> set[TimedSource]:
        resolved, inspection = self.held.job.resolved, self._inspection
        nodes = (node for node in self._plan.nodes if node is not resolved.entities)
        clocks = {pair for node in nodes for pair in resolved.traced(node).times()}
        return {
            s for s in among for table, time in clocks if table is s and all_midnight(inspection, s, time, s.relation)
        }


def _is_grouped(table: Table) -> bool:
    return isinstance(table, MadeTable) and bool(table.groups or any(map(_is_grouped, table.inputs)))
