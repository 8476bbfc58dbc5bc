"""Cuts a sweep into tasks that each fit in memory.

Most tasks are a few buckets. A bucket that is too large is cut into ranges of decisions, each with the facts that it
sees. Where even one decision sees too many, the facts are measured a portion at a time.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.memory import MOST_ARRAY_BYTES
from pitjoin.engines.spill import Stored
from pitjoin.engines.sweep.aggregation.measures import Results, measure_all
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.aggregation.portions import strategy
from pitjoin.engines.sweep.aggregation.runs import seek
from pitjoin.engines.sweep.arrays import Array, view
from pitjoin.engines.sweep.buckets import Buckets, groups_within
from pitjoin.engines.sweep.budget import Costs
from pitjoin.engines.sweep.gathering import gathered
from pitjoin.engines.sweep.sorting import cut_every
from pitjoin.engines.sweep.timeline import Decisions, Timeline
from pitjoin.findings import unusable
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, Measure

PART_ROWS = 2**17
"""Facts plus decisions. A part is larger if one bucket is, or to spread the fixed cost of many measures."""
SAMPLE = 2**14
"""About how many facts the cuts within a bucket are planned on."""


class Task(NamedTuple):
    size: int
    """The bytes that it needs."""
    first: int
    """The place of its first decision on the timeline."""
    run: Callable[[], Results]


@dataclass(frozen=True)
class Scheduler:
    lookup: Lookup
    timeline: Timeline
    buckets: Buckets
    part: Callable[[int, int, pa.Table], Part]
    """Of the decisions from one place up to another, and some facts."""
    budget: int
    """The bytes for all the tasks that run at once."""

    def tasks(self) -> Iterator[Task]:
        buckets, before = self.buckets, self.timeline.starts[self.timeline.buckets].astype(np.int64)
        sizes = Costs.of(self.lookup).part(before, buckets.facts_before, buckets.bytes_before)
        few_rows = cut_every(PART_ROWS * min(len(self.lookup.measures) // 32 + 1, 3), buckets.facts_before + before)
        few_bytes = cut_every(max(min(self.budget // 4, MOST_ARRAY_BYTES), 1), sizes)
        for a, b in pairwise(sorted({*few_rows.tolist(), *few_bytes.tolist()})):
            first, end, size = int(before[a]), int(before[b]), int(sizes[b] - sizes[a])
            if size <= self.budget // 2:
                yield Task(size, first, partial(self._whole, a, b, first, end))
            else:
                yield from _Crowd(self, first, end, buckets.pieces(a, b)).tasks()

    def _whole(self, a: int, b: int, first: int, end: int) -> Results:
        facts = self.buckets.table(piece.read() for piece in self.buckets.pieces(a, b))
        return measure_all(self.part(first, end, facts), self.lookup.measures)


class _Crowd:
    """The decisions from `first` up to `end`, whose facts are too many to measure at once."""

    def __init__(self, scheduler: Scheduler, first: int, end: int, pieces: Sequence[Stored]) -> None:
        self.scheduler, self.first, self.end, self.budget = scheduler, first, end, scheduler.budget
        rows, seen = sum(piece.rows for piece in pieces), 0
        self._step, self._width = rows // SAMPLE + 1, sum(piece.size for piece in pieces) // max(rows, 1) + 1
        self._pieces: list[tuple[Stored, int, int]] = []
        """Each with the first and last tick at which any of its facts may count."""
        samples = []
        for piece in pieces:
            facts = piece.read()
            earliest, latest = lifetimes(scheduler.lookup, facts)
            self._pieces.append((piece, int(earliest.min()), int(latest.max())))
            samples.append(gathered(facts, np.arange(-seen % self._step, piece.rows, self._step)))
            seen += piece.rows
        self._sample = scheduler.buckets.table(samples)

    def tasks(self) -> Iterator[Task]:
        lookup = self.scheduler.lookup
        if self._busiest(lookup) <= self.budget * 2 // 3:
            yield from self._by_range(lookup)
            return
        groups: dict[object, list[Measure]] = {}
        for measure in lookup.measures:
            groups.setdefault(strategy(measure) or measure.bounds.reach, []).append(measure)
        for measures in groups.values():
            some = replace(lookup, measures=tuple(measures))
            if self._busiest(some) <= self.budget * 2 // 3:
                yield from self._by_range(some)
            else:
                yield from self._in_portions(some)

    def _by_range(self, lookup: Lookup) -> Iterator[Task]:
        costs, (low, high) = Costs.of(lookup), self._runs(lookup)
        allowed = min(max(self.budget // 2, self._busiest(lookup) * 3 // 2), self.budget)

        def size(first: int, end: int) -> int:
            facts = int(low.searchsorted(end) - high.searchsorted(first, side="right")) * self._step
            return costs.part(end - first, facts, facts * self._width)

        def run(first: int, end: int) -> Results:
            part = self.scheduler.part(first, end, self._seen(lookup, first, end, self._near(first, end)))
            return measure_all(part, lookup.measures)

        first = self.first
        while first < self.end:
            end = first + max(bisect_right(range(first + 1, self.end + 1), allowed, key=partial(size, first)), 1)
            yield Task(size(first, end), first, partial(run, first, end))
            first = end

    def _in_portions(self, lookup: Lookup) -> Iterator[Task]:
        """Half of the budget is for a range of decisions and what is kept for each, and half for a portion of facts."""
        costs, measures = Costs.of(lookup), lookup.measures
        if (measure_portions := strategy(measures[0])) is None:
            needed, names = self._busiest(lookup) * 1.5 / self.budget, sorted({m.aggregate.name for m in measures})
            problem = f"one key has too many rows in a single window for `{'`, `'.join(names)}` to fit in memory"
            raise unusable(
                problem, f"make `memory_limit` {np.ceil(needed * 10) / 10:g} times as large, or shorten the window"
            )
        kept = sum(max(each.bounds.rows or 1, int(each.aggregate.parameter or 1)) for each in measures)
        step = max(self.budget // 2 // (costs.decision + kept * costs.part(0, 1, self._width)), 1)

        def run(first: int, end: int) -> Results:
            sized = ((costs.part(0, piece.rows, piece.size), piece) for piece in self._near(first, end))
            portions = list(groups_within(self.budget // 2, sized)) or [[]]
            facts = (self._seen(lookup, first, end, pieces) for pieces in portions)
            return measure_portions(partial(self.scheduler.part, first, end), facts, measures)

        for first in range(self.first, self.end, step):
            yield Task(self.budget, first, partial(run, first, min(first + step, self.end)))

    def _runs(self, lookup: Lookup) -> tuple[Array, Array]:
        """Of the sampled facts that some decision sees: where their runs begin, and where they end. Both are sorted."""
        decisions = self.scheduler.timeline.between(self.first, self.end)
        codes = view(self._sample["code"], np.int32) - decisions.first_code
        earliest, latest = lifetimes(lookup, self._sample)
        low, high = (seek(decisions.starts, decisions.t, codes, *at) for at in ((earliest, 0), (latest, 1)))
        return np.sort(low[low < high]) + self.first, np.sort(high[low < high]) + self.first

    def _busiest(self, lookup: Lookup) -> int:
        """About the bytes for the most facts that any one decision sees."""
        low, high = self._runs(lookup)
        facts = int((np.arange(1, len(low) + 1) - high.searchsorted(low, side="right")).max(initial=0)) * self._step
        return Costs.of(lookup).part(0, facts, facts * self._width)

    def _near(self, first: int, end: int) -> list[Stored]:
        ticks = self.scheduler.timeline.t[first:end]
        earliest, latest = int(ticks.min()), int(ticks.max())
        return [piece for piece, low, high in self._pieces if low <= latest and earliest <= high]

    def _seen(self, lookup: Lookup, first: int, end: int, pieces: Iterable[Stored]) -> pa.Table:
        decisions = self.scheduler.timeline.between(first, end)
        return self.scheduler.buckets.table(_seen_by(decisions, lookup, piece.read()) for piece in pieces)


def _seen_by(decisions: Decisions, lookup: Lookup, facts: pa.Table) -> pa.Table:
    codes, last = view(facts["code"], np.int32) - decisions.first_code, len(decisions.starts) - 2
    earliest, latest = lifetimes(lookup, facts)
    not_past = (codes > 0) | ((codes == 0) & (latest >= decisions.t[0]))
    seen = not_past & ((codes < last) | ((codes == last) & (earliest <= decisions.t[-1])))
    return facts if seen.all() else gathered(facts, np.flatnonzero(seen))


def lifetimes(lookup: Lookup, facts: pa.Table) -> tuple[Array, Array]:
    """The first and last tick at which each fact may count toward some measure."""
    event = view(facts["event"])

    def later(span: int) -> Array:
        ticks: Array = event.clip(ALWAYS - min(span, 0), NEVER - max(span, 0))
        return ticks + span

    latest = np.full(len(event), NEVER) if lookup.reach is None else later(lookup.reach)
    if lookup.delay is not None:
        return later(lookup.delay), latest
    return view(facts["visible_from"]), np.minimum(
        latest, view(facts["visible_until"]) - 1
    ) if lookup.expires else latest
