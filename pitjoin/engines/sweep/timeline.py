"""The decisions, sorted by key and then by time."""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow, view, whole
from pitjoin.engines.sweep.index import Index
from pitjoin.engines.sweep.kernels import partitioning
from pitjoin.engines.sweep.sorting import by_group, cut_every, in_order, looked_up
from pitjoin.engines.sweep.values import Values
from pitjoin.storage.runtime.threads import each

BUCKETS = 256
SORTED_AT_ONCE = 2**16


class SortedDecisions(NamedTuple):
    """Some neighbours on the timeline. Those with the code `first_code + c` are `starts[c]` up to `starts[c + 1]`."""

    first_code: int
    starts: Array
    t: Array


class Timeline:
    """Made from one decision or more; lookups with the same keys can share one.

    Each key has a *code*, and neighbouring codes share a *bucket*, the unit of which parts are made.
    """

    def __init__(self, t: pa.ChunkedArray, keys: Sequence[pa.ChunkedArray], threads: int, *, static: bool) -> None:
        """`static` keeps one decision for each key, which stands for them all."""
        ticks, self.rows = view(t), len(t)
        codes, sizes, keyed = _dense(_codes(keys, len(ticks)))
        self.span = (int(ticks.min()), int(ticks.max()))
        sizes = np.ones_like(sizes) if static else sizes
        self.starts: Array = np.append(0, np.cumsum(sizes)).astype(np.int32)
        """The decisions with the code `c` are `starts[c]` up to `starts[c + 1]`. NULL keys come last."""
        self.buckets = _bucket_starts(self.starts)
        """The first code of each bucket, and then the number of codes."""
        self._bucket_of = np.repeat(
            np.roll(np.arange(len(self.buckets), dtype=np.int32), 1), [1, *np.diff(self.buckets)]
        )

        self.t: Array
        self.places: Array
        """Where each decision is, in the order in which they came."""
        if static:
            self.t, self.places = np.full(len(sizes), self.span[1]), codes
            examples = np.empty(len(sizes), np.int32)
            examples[codes] = np.arange(len(codes), dtype=np.int32)
        else:
            examples = self._sort(codes, ticks, threads)
        firsts = to_arrow(examples[:keyed])
        columns = [*(key.take(firsts) for key in keys), to_arrow(np.arange(keyed, dtype=np.int32))]
        self.keys = pa.Table.from_arrays(columns, [*(f"key_{index}" for index in range(len(keys))), "code"])
        """Each distinct key that has no NULL, and its `code`."""
        self.indexes: dict[str, Index] = {}
        """Of `keys`, by the SQL that makes one integer of each; kept here for the next lookup."""

    def _sort(self, codes: Array, ticks: Array, threads: int) -> Array:
        """Fills `t` and `places`, and returns a row for each code.

        It takes two hops, to a bucket and then within it, so that each hop stays in the cache.
        """
        bucketed = self.by_bucket(codes)[0]
        self.t, self.places = np.empty_like(ticks), np.empty(len(ticks), np.int32)
        examples = np.empty(len(self.starts) - 1, np.int32)

        def sort(cut: tuple[int, int]) -> None:
            (first, last), (start, end) = cut, self.starts[list(cut)]
            rows = bucketed[start:end]
            order, self.t[start:end] = in_order(codes.take(rows) - first, ticks.take(rows))
            rows = rows.take(order)
            self.places[rows] = np.arange(start, end)
            examples[first:last] = rows[self.starts[first:last] - start]

        cuts = self.buckets[cut_every(SORTED_AT_ONCE, self.starts[self.buckets])]
        list(each(sort, pairwise(cuts.tolist()), threads if len(cuts) > 2 else 1))
        return examples

    @property
    def size(self) -> int:
        """In bytes, with an index of its keys."""
        return int(self.t.nbytes + self.places.nbytes + self.keys.nbytes + 48 * len(self.starts))

    def between(self, first: int, end: int) -> SortedDecisions:
        low, high = self.starts.searchsorted(np.array([first, end - 1], np.int32), side="right") - 1
        return SortedDecisions(int(low), self.starts[low : high + 2].clip(first, end) - first, self.t[first:end])

    def sorted(self, ticks: pa.ChunkedArray) -> Array:
        """A column of the decisions, in the order of `t`."""
        result = np.empty_like(self.t)
        result[self.places] = view(ticks)
        return result

    @property
    def is_sparse(self) -> bool:
        """Whether most keys have long stretches with no decision, so that `drop_unseen` is worth its time."""
        return len(self.t) < partitioning.PERIODS // 2 * len(self.starts)

    def drop_unseen(self, codes: Array, earliest: Array, latest: Array) -> None:
        """Sets to -1 the codes of most of the facts whose key has no decision between those ticks, and of no others."""
        partitioning.drop_unseen(len(codes), codes, earliest, latest, *self._periods)

    @cached_property
    def _periods(self) -> tuple[float, float, Array]:
        """Where the first period starts, the periods in a tick, and for each key those in which it has decisions."""
        origin, scale = float(self.span[0]), partitioning.PERIODS / (self.span[1] - self.span[0] + 1)
        periods = np.zeros(len(self.starts) - 1, np.int64)
        partitioning.mark_periods(len(periods), self.starts, self.t, origin, scale, periods)
        return origin, scale, periods

    def by_bucket(self, codes: Array) -> tuple[Array, Array]:
        """As `by_group`, but without the rows whose code is -1, which go to a spare bucket at the end."""
        order, starts = by_group(looked_up(self._bucket_of, codes), len(self.buckets))
        return order[: starts[-2]], starts[:-1]


def _codes(keys: Sequence[pa.ChunkedArray], rows: int) -> Array:
    """Small numbers, equal where all the keys are; -1 where any is NULL."""

    def paired(a: Array, b: Array) -> Array:
        return Values(to_arrow(a.astype(np.int64) << 32 | b, (a >= 0) & (b >= 0))).codes

    return reduce(paired, [Values(whole(key)).codes for key in keys] or [np.zeros(rows, np.int32)])


def _dense(codes: Array) -> tuple[Array, Array, int]:
    """Codes with no gaps, in which -1 becomes the last; how many rows have each; and how many are not that one."""
    sizes = np.roll(np.bincount(np.add(codes, 1, dtype=np.intp), minlength=1), -1)
    used = sizes > 0
    if sizes[-1] or not used[:-1].all():
        codes = (np.cumsum(used, dtype=np.int32) - 1).take(codes)
    return codes, sizes[used], int(used[:-1].sum())


def _bucket_starts(starts: Array) -> Array:
    """Buckets hold about as many decisions as each other. A key that would fill two has one to itself."""
    even = np.arange(BUCKETS) * int(starts[-1]) // BUCKETS
    codes = np.searchsorted(starts, even, side="right") - 1
    return np.array(sorted({*codes, *codes[1:][codes[1:] == codes[:-1]] + 1, len(starts) - 1}))
