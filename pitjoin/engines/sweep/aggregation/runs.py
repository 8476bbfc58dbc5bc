"""Which decisions take each fact, and how a window's bounds narrow that."""

from typing import NamedTuple

import numpy as np

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels import runs as kernels
from pitjoin.engines.sweep.kernels import tallying
from pitjoin.planning.steps import ALWAYS, NEVER

Changes = tuple[int, Array, Array, Array, Array]
"""How many decisions; the items that come into view, and where each decision's end; the same for those that leave."""


class Runs(NamedTuple):
    """Run `i` is the decisions from `low[i]` up to `high[i]`, which take one fact. It is empty unless `low < high`."""

    low: Array
    high: Array
    facts: Array | None = None
    """The fact of each run; None if run `i` is that of fact `i`. A fact may have several runs, which never overlap."""

    def of(self, column: Array) -> Array:
        """A column of the facts, for each run."""
        return column if self.facts is None else column.take(self.facts)

    def numbers(self) -> Array:
        """The fact of each run."""
        return np.arange(len(self.low)) if self.facts is None else self.facts

    def take(self, runs: Array) -> Runs:
        return Runs(self.low.take(runs), self.high.take(runs), runs if self.facts is None else self.facts.take(runs))

    def where(self, mask: Array | None) -> Runs:
        """The runs of the facts in which `mask` is true."""
        return self if mask is None else self.take(np.flatnonzero(self.of(mask)))

    def ordered(self, ranks: Array | None) -> Runs:
        """Oldest fact first, by the `ranks` of the facts or else by their numbers."""
        if ranks is None and self.facts is None:
            return self
        order = self.facts if ranks is None else self.of(ranks)
        return self if order is None or is_rising(order) else self.take(order.argsort(kind="stable"))

    def counts(self, decisions: int) -> Array:
        """How many runs hold each decision."""
        counts = np.zeros(decisions + 1, np.int64)
        kernels.cover(len(self.low), self.low, self.high, decisions, counts)
        return counts[:-1]

    def grouped(self, items: Array, at: Array, decisions: int) -> tuple[Array, Array]:
        """The items of the runs that are not empty, in order of the decision `at`; and where each decision's end."""
        grouped, ends = np.empty_like(items), np.zeros(decisions + 2, np.int32)
        tallying.group(len(items), at, self.low, self.high, items, decisions, grouped, ends)
        return grouped, ends

    def changes(self, items: Array, decisions: int) -> Changes:
        return decisions, *self.grouped(items, self.low, decisions), *self.grouped(items, self.high, decisions)

    @property
    def is_queue(self) -> bool:
        """Whether the runs begin and end in order, as those of facts that are never late and never corrected do."""
        return is_rising(self.low) and is_rising(self.high)

    def newest(self, most: int, decisions: int) -> Runs:
        """Of runs that are `ordered`, the stretches in which their facts are among the newest `most` in view."""
        count = len(self.low)
        if most >= count:
            return self
        if self.is_queue:
            high = self.high.copy()
            np.minimum(high[:-most], self.low[most:], out=high[:-most])
            return self._replace(high=high)
        changes = self.changes(np.arange(count, dtype=np.int32), decisions)
        found = np.empty(6 * count, np.int32)
        size = tallying.keep_newest(*changes, most, *tally(count), np.empty(count, np.int32), found)
        runs, low, high = found[: 3 * size].reshape(-1, 3).T.copy()
        return Runs(low, high, runs if self.facts is None else self.facts.take(runs))


class Edge:
    """A tick for each decision, which mostly rises within a key. Where it falls, a new *segment* starts."""

    def __init__(self, starts: Array, ticks: Array) -> None:
        self._starts, self._ticks = starts, ticks
        falls = np.concatenate([[True], ticks[1:] < ticks[:-1], [True]])
        falls[starts] = True
        self._segments = np.flatnonzero(falls).astype(np.int32)
        self._highest = self._lowest = ticks
        """Within each key: the highest tick so far, and the lowest still to come."""
        if len(self._segments) > len(starts):
            self._highest, self._lowest = np.empty_like(ticks), np.empty_like(ticks)
            kernels.envelopes(len(starts) - 1, starts, ticks, self._highest, self._lowest)

    def narrow(self, runs: Runs, codes: Array, event: Array, *, is_start: bool) -> Runs:
        """Keeps the decisions whose edge is at or before each fact's event if `is_start`, and otherwise the rest."""
        codes, event = runs.of(codes), runs.of(event)
        passed = seek(self._starts, self._highest, codes, event, 1)
        if self._lowest is self._highest:
            return _cut(runs, passed, is_start)
        # Only for a fact that the edge passes more than once is there a stretch between these two.
        repeated = np.flatnonzero((self._lowest.take(passed, mode="clip") <= event) & (passed < runs.high))
        last_passed = seek(self._starts, self._lowest, codes[repeated], event[repeated], 1)
        some = runs.take(repeated)
        between = Runs(np.maximum(some.low, passed[repeated]), np.minimum(some.high, last_passed), some.facts)
        if not is_start:
            passed[repeated] = last_passed
        certain, extra = _cut(runs, passed, is_start), self._by_segment(between, event[repeated], is_start)
        facts = np.append(certain.numbers(), extra.numbers())
        return Runs(np.append(certain.low, extra.low), np.append(certain.high, extra.high), facts)

    def _by_segment(self, runs: Runs, event: Array, is_start: bool) -> Runs:
        first = self._segments.searchsorted(runs.low, side="right") - 1
        counts = np.where(runs.low < runs.high, self._segments.searchsorted(runs.high) - first, 0)
        copies = np.repeat(np.arange(len(counts)), counts)
        segments = (np.arange(len(copies)) + (first + counts - counts.cumsum())[copies]).astype(np.int32)
        low, high, facts = runs.take(copies)
        runs = Runs(np.maximum(low, self._segments[segments]), np.minimum(high, self._segments[segments + 1]), facts)
        return _cut(runs, seek(self._segments, self._ticks, segments, event[copies], 1), is_start)


def _cut(runs: Runs, at: Array, keep_before: bool) -> Runs:
    return runs._replace(high=np.minimum(runs.high, at)) if keep_before else runs._replace(low=np.maximum(runs.low, at))


def seek(starts: Array, t: Array, codes: Array, ticks: Array, offset: int = 0) -> Array:
    """For each of `ticks`, the first decision of its key at or after `tick + offset`."""
    found = np.empty(len(ticks), np.int32)
    kernels.seek(starts, t, len(ticks), codes, ticks, offset, found)
    return found


def later(ticks: Array, span: int) -> Array:
    """`ticks + span`, which stops at ALWAYS and NEVER."""
    within: Array = ticks.clip(ALWAYS - min(span, 0), NEVER - max(span, 0))
    within += span
    return within


def tally(ranks: int) -> tuple[int, Array, Array]:
    """An empty tree of counts for so many ranks: its depth, where each level begins, and the counts."""
    sizes = [ranks + 1]
    while sizes[-1] > tallying.FAN:
        sizes.append(-(-sizes[-1] // tallying.FAN))
    levels = np.cumsum([0, *(size + tallying.FAN for size in sizes)])
    return len(sizes), levels, np.zeros(levels[-1], np.int32)


def is_rising(numbers: Array) -> bool:
    return not (numbers[1:] < numbers[:-1]).any()
