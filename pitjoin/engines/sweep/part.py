"""A few keys' decisions and facts, both sorted, and the run of decisions that sees each fact."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, gather, view, whole
from pitjoin.engines.sweep.keeping import kept
from pitjoin.engines.sweep.kernels import runs
from pitjoin.engines.sweep.shares import Share
from pitjoin.engines.sweep.sorting import Sorting
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import NEVER, Lookup

T = TypeVar("T")


class Runs(NamedTuple):
    """Fact `i` is visible to the decisions from `low[i]` up to `high[i]`, and to none if `high[i] <= low[i]`."""

    low: Array
    high: Array


class Part:
    """Facts are numbered by key and, roughly, by event time. Whatever is worked out is kept for the next measure."""

    def __init__(self, lookup: Lookup, timeline: Timeline, share: Share) -> None:
        self.lookup = lookup
        starts = timeline.starts[share.first : share.last + 1]
        self.starts: Array = starts - starts[0]
        self.t: Array = timeline.t[starts[0] : starts[-1]]
        self._facts = share.facts.combine_chunks()
        self._kept: dict[Hashable, Any] = {}
        self.counted: dict[tuple[int | None, str | None], Array] = {}
        """What `counts` would give, where a fold has found it on its way."""
        codes, event = view(self._facts["code"], np.int32) - share.first, view(self._facts["event"])
        self.sorting = Sorting(codes, event)
        self.codes, self.event = self.sorting.keys, self.sorting.ticks

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]  # type: ignore[no-any-return]

    def values(self, name: str) -> Values:
        return self.once(("values", name), lambda: Values(self._column(name)))

    def runs(self, window: int | None, value: str | None = None) -> Runs:
        """With `value`, a fact in which it is NULL is visible to none."""
        if value and (valid := self.values(value).valid) is not None:
            return Runs(self._opens, self.once(("runs", window, value), lambda: self.runs(window).high * valid))
        return Runs(self._opens, self.once(("runs", window), lambda: self._ends(window)))

    def counts(self, window: int | None, value: str | None) -> Array:
        """How many facts each decision sees."""
        valid = self.values(value).valid if value else None
        if (counted := self.counted.get((window, None if valid is None else value))) is not None:
            return counted.astype(np.int64)
        counts = np.zeros(len(self.t) + 1, np.int64)
        runs.cover(len(self.event), *self.runs(window, value), len(self.t), counts)
        return counts[:-1]

    def _column(self, name: str) -> pa.Array:
        column, order = self._facts[name], self.sorting.rough
        return whole(column) if order is None else gather(column, order)

    @kept
    def _opens(self) -> Array:
        if self.lookup.delay is None:
            return self._first_from(view(self._column("visible_from")))
        return self._first_from(self.event, self.lookup.delay)

    @kept
    def _closes(self) -> Array | None:
        visible_until = self.lookup.delay is None and self.lookup.expires
        return self._first_from(view(self._column("visible_until"))) if visible_until else None

    def _ends(self, window: int | None) -> Array:
        if window is None:
            return self.starts[1:].take(self.codes) if self._closes is None else self._closes
        too_old = self._first_from(self.event, min(window + 1, NEVER))
        return too_old if self._closes is None else np.minimum(too_old, self._closes, out=too_old)

    def _first_from(self, ticks: Array, offset: int = 0) -> Array:
        found = np.empty(len(ticks), np.int32)
        runs.seek(self.starts, self.t, len(ticks), self.codes, ticks, offset, found)
        return found
