"""Cuts a sweep into tasks that each fit in memory.

Most tasks are a few buckets. A bucket that is too large is cut into ranges of decisions, each with the facts that it
sees. Where even one decision sees too many, the facts are measured a portion at a time.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.spill import Stored
from pitjoin.engines.sweep.aggregation.measures import Results, measure_all
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.aggregation.portions import Strategy, Totals, is_cumulative, strategy
from pitjoin.engines.sweep.aggregation.runs import later, seek
from pitjoin.engines.sweep.arrays import Array, view
from pitjoin.engines.sweep.buckets import Buckets, groups_within
from pitjoin.engines.sweep.budget import Costs
from pitjoin.engines.sweep.gathering import gathered
from pitjoin.engines.sweep.sorting import cut_every
from pitjoin.engines.sweep.timeline import SortedDecisions, Timeline
from pitjoin.findings import unusable
from pitjoin.planning.steps import NEVER, Lookup, Measure
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES

PART_ROWS = 2**17
"""Facts plus decisions. A part is larger if one bucket is, or to spread the fixed cost of many measures."""
SAMPLE = 2**13
"""About how many facts the cuts within a bucket are planned on."""
TOTAL_BYTES = 80
"""What is kept of one measure for one decision, from one portion to the next."""
OVERDRAFT = 1.4
"""A task that could not run otherwise may take this multiple of the budget, as DuckDB is idle meanwhile."""


class Task(NamedTuple):
    size: int
    """The bytes that it needs."""
    first: int
    """The place of its first decision on the timeline."""
    run: Callable[[], Results]
    """A name that comes again is for the decisions that follow."""


class _Piece(NamedTuple):
    """Some facts, and the ticks at which the first and the last of them appear, and the last of them counts."""

    facts: Stored
    first: int
    last: int
    until: int


class SampledRuns(NamedTuple):
    """Where the sampled facts' runs begin, and where they end. Each is sorted.

    An empty run counts too, since a range of decisions takes in the facts that fall between two of them.
    """

    low: Array
    high: Array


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
                yield from _LargeBucket(self, first, end, buckets.pieces(a, b)).tasks()

    def _whole(self, a: int, b: int, first: int, end: int) -> Results:
        facts = self.buckets.table(piece.read() for piece in self.buckets.pieces(a, b))
        return measure_all(self.part(first, end, facts), self.lookup.measures)


class _LargeBucket:
    """The decisions from `first` up to `end`, whose facts are too many to measure at once."""

    def __init__(self, scheduler: Scheduler, first: int, end: int, pieces: Sequence[Stored]) -> None:
        self.scheduler, self.first, self.end, self.budget = scheduler, first, end, scheduler.budget
        rows = sum(piece.rows for piece in pieces)
        self._step, self._width = rows // SAMPLE + 1, sum(piece.size for piece in pieces) // max(rows, 1) + 1
        spans = (lifetimes(scheduler.lookup, piece.read()) for piece in pieces)
        self._pieces = [
            _Piece(piece, int(a.min()), int(a.max()), int(b.max())) for piece, (a, b) in zip(pieces, spans, strict=True)
        ]

    def tasks(self) -> Iterator[Task]:
        lookup, sample = self.scheduler.lookup, self._sample()
        groups: dict[object, list[Measure]] = {}
        together = self._busiest(lookup, self._runs(lookup, sample)) <= self.budget * 2 / 3
        for each in lookup.measures:
            alone = (each.bounds.reach, each.value, each.aggregate.kernel)
            way = self._is_running(each), strategy(each) or alone
            groups.setdefault(None if together else way, []).append(each)
        for measures in groups.values():
            some, in_portions = replace(lookup, measures=tuple(measures)), strategy(measures[0])
            busiest = self._busiest(some, runs := self._runs(some, sample))
            most = self.budget if in_portions else int(self.budget * OVERDRAFT)
            if busiest <= most * (2 / 3 if in_portions else 0.9):
                yield from self._whole_windows(some, runs, min(max(self.budget // 2, busiest * 3 // 2), most))
            elif self._is_running(measures[0]):
                yield Task(self.budget, self.first, partial(self._running, some))
            elif in_portions:
                yield from self._in_portions(some, runs, in_portions)
            else:
                name, times = measures[0].aggregate.name, math.ceil(12.5 * busiest / most) / 10
                problem = f"one key has too many rows in a single window for `{name}` to fit in memory"
                raise unusable(problem, f"make `memory_limit` {times:g} times as large, or shorten the window")

    def _whole_windows(self, lookup: Lookup, runs: SampledRuns, allowed: int) -> Iterator[Task]:
        costs = Costs.of(lookup)

        def size(first: int, end: int) -> int:
            facts = int(runs.low.searchsorted(end) - runs.high.searchsorted(first, side="right")) * self._step
            return costs.part(end - first, facts, facts * self._width)

        def run(first: int, end: int) -> Results:
            part = self.scheduler.part(first, end, self._seen(lookup, first, end, self._near(first, end)))
            return measure_all(part, lookup.measures)

        return (Task(size(*cut), cut[0], partial(run, *cut)) for cut in self._ranges(size, allowed))

    def _in_portions(self, lookup: Lookup, runs: SampledRuns, measure: Strategy) -> Iterator[Task]:
        """Half of the budget is for a portion of facts, and half for what is kept from one portion to the next."""
        costs, measures = Costs.of(lookup), lookup.measures
        picked = sum(each.bounds.rows or int(each.aggregate.parameter or 1) for each in measures if each.may_tie)

        def size(first: int, end: int) -> int:
            """Only a fact that comes or goes can change which facts are picked."""
            changes = sum(int(edges.searchsorted(end) - edges.searchsorted(first + 1)) for edges in runs) * self._step
            facts = min((end - first) * picked, picked + 2 * changes)
            return costs.part(end - first, facts, facts * self._width) + (end - first) * TOTAL_BYTES * len(measures)

        def run(first: int, end: int) -> Results:
            facts = self._portions(lookup, first, end, self._near(first, end))
            return measure(partial(self.scheduler.part, first, end), facts, measures)

        return (Task(self.budget, cut[0], partial(run, *cut)) for cut in self._ranges(size, self.budget // 2))

    def _is_running(self, measure: Measure) -> bool:
        """Whether each decision takes all the facts that the one before it did."""
        lookup, keys = self.scheduler.lookup, len(self.scheduler.timeline.between(self.first, self.end).starts) - 1
        facts_stay = lookup.delay is not None or not lookup.expires
        return keys == 1 and facts_stay and not lookup.own_time and is_cumulative(measure)

    def _running(self, lookup: Lookup) -> Results:
        """As `_in_portions`, but each range of decisions measures only the facts that are new to it."""
        totals, t = Totals(), self.scheduler.timeline.t
        step = max(self.budget // 2 // (Costs.of(lookup).decision + TOTAL_BYTES * len(lookup.measures)), 1)
        for first, end in pairwise([*range(self.first, self.end, step), self.end]):
            done = int(t[first - 1]) if first > self.first else None
            pieces = [p.facts for p in self._pieces if p.first <= t[end - 1] and (done is None or p.last > done)]
            facts = (_new(lookup, portion, done) for portion in self._portions(lookup, first, end, pieces))
            totals.carry_on(end - first)
            yield from totals.add(partial(self.scheduler.part, first, end), facts, lookup.measures)

    def _portions(self, lookup: Lookup, first: int, end: int, pieces: Iterable[Stored]) -> Iterator[pa.Table]:
        """One or more, of the facts in `pieces` that these decisions see."""
        costs = Costs.of(lookup)
        sized = ((costs.part(0, piece.rows, piece.size), piece) for piece in pieces)
        return (self._seen(lookup, first, end, some) for some in list(groups_within(self.budget // 2, sized)) or [[]])

    def _ranges(self, size: Callable[[int, int], int], allowed: int) -> Iterator[tuple[int, int]]:
        """The longest ranges of decisions whose `size` is allowed. None is empty."""
        first = self.first
        while first < self.end:
            end = first + max(bisect_right(range(first + 1, self.end + 1), allowed, key=partial(size, first)), 1)
            yield first, end
            first = end

    def _sample(self) -> pa.Table:
        """The codes and ticks of every so many facts."""
        nothing, seen = self.scheduler.buckets.table([]), 0
        names = [name for name in ("code", "event", "visible_from", "visible_until") if name in nothing.column_names]
        samples = [nothing.select(names)]
        for piece, *_ in self._pieces:
            samples.append(gathered(piece.read().select(names), np.arange(-seen % self._step, piece.rows, self._step)))
            seen += piece.rows
        return pa.concat_tables(samples)

    def _runs(self, lookup: Lookup, sample: pa.Table) -> SampledRuns:
        decisions = self.scheduler.timeline.between(self.first, self.end)
        codes, (earliest, latest) = view(sample["code"], np.int32) - decisions.first_code, lifetimes(lookup, sample)
        low, high = (seek(decisions.starts, decisions.t, codes, *at) for at in ((earliest, 0), (latest, 1)))
        return SampledRuns(*(np.sort(edges).astype(np.int64) + self.first for edges in (low, np.maximum(low, high))))

    def _busiest(self, lookup: Lookup, runs: SampledRuns) -> int:
        """About the bytes for the most facts that any one decision sees."""
        in_view = np.arange(1, len(runs.low) + 1) - runs.high.searchsorted(runs.low, side="right")
        facts = int(in_view.max(initial=0)) * self._step
        return Costs.of(lookup).part(0, facts, facts * self._width)

    def _near(self, first: int, end: int) -> list[Stored]:
        ticks = self.scheduler.timeline.t[first:end]
        earliest, latest = int(ticks.min()), int(ticks.max())
        return [piece.facts for piece in self._pieces if piece.first <= latest and earliest <= piece.until]

    def _seen(self, lookup: Lookup, first: int, end: int, pieces: Iterable[Stored]) -> pa.Table:
        decisions = self.scheduler.timeline.between(first, end)
        return self.scheduler.buckets.table(_seen_by(decisions, lookup, piece.read()) for piece in pieces)


def _seen_by(decisions: SortedDecisions, lookup: Lookup, facts: pa.Table) -> pa.Table:
    codes, last = view(facts["code"], np.int32) - decisions.first_code, len(decisions.starts) - 2
    earliest, latest = lifetimes(lookup, facts)
    not_past = (codes > 0) | ((codes == 0) & (latest >= decisions.t[0]))
    seen = not_past & ((codes < last) | ((codes == last) & (earliest <= decisions.t[-1])))
    return facts if seen.all() else gathered(facts, np.flatnonzero(seen))


def _new(lookup: Lookup, facts: pa.Table, since: int | None) -> pa.Table:
    """Those that appear after that tick."""
    return facts if since is None else gathered(facts, np.flatnonzero(lifetimes(lookup, facts)[0] > since))


def lifetimes(lookup: Lookup, facts: pa.Table) -> tuple[Array, Array]:
    """The first and last tick at which each fact may count toward some measure."""
    event = view(facts["event"])
    latest = np.full(len(event), NEVER) if lookup.reach is None else later(event, lookup.reach)
    if lookup.delay is not None:
        return later(event, lookup.delay), latest
    if lookup.expires:
        latest = np.minimum(latest, view(facts["visible_until"]) - 1)
    return view(facts["visible_from"]), latest
