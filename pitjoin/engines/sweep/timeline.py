"""The decisions, sorted by key and then by time."""

from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow, view, whole
from pitjoin.engines.sweep.index import Index
from pitjoin.engines.sweep.sorting import by_group, cut_every, in_order
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.threads import each

BUCKETS = 256
SORTED_AT_ONCE = 2**16


class Timeline:
    """Made from one row or more of `t` and `key_0`...; lookups with the same keys can share one.

    Each key has a *code*, and neighbouring codes share a *bucket*, the unit of which parts are made.
    """

    def __init__(self, decisions: pa.Table, threads: int = 1, *, static: bool = False) -> None:
        """`static` keeps one decision for each key, which stands for them all."""
        keys = decisions.select([name for name in decisions.column_names if name.startswith("key_")])
        ticks = view(decisions["t"])
        codes, sizes, keyed = _dense(_codes(keys, len(ticks)))
        self.span = (int(ticks.min()), int(ticks.max()))
        sizes = np.ones_like(sizes) if static else sizes
        self.starts: Array = np.append(0, np.cumsum(sizes)).astype(np.int32)
        """The decisions with the code `c` are `starts[c]` up to `starts[c + 1]`. NULL keys come last."""
        self.buckets = _bucket_starts(self.starts)
        """The first code of each bucket, and then the number of codes."""
        self._bucket_of = np.repeat(np.arange(len(self.buckets), dtype=np.int32), [*np.diff(self.buckets), 1])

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
        columns = [*(key.take(firsts) for key in keys.columns), to_arrow(np.arange(keyed, dtype=np.int32))]
        self.keys = pa.Table.from_arrays(columns, [*keys.column_names, "code"])
        """Each distinct key that has no NULL, and its `code`."""
        self.indexes: dict[str, Index] = {}
        """Of `keys`, by the SQL that makes one integer of each; kept here for the next lookup."""

    def _sort(self, codes: Array, ticks: Array, threads: int) -> Array:
        """Fills `t` and `places`, and returns a row for each code.

        It takes two hops, to a bucket and then within it, so that each hop stays in the cache.
        """
        bucketed = self.by_bucket(codes)[0]
        self.t, self.places = np.empty_like(ticks), np.empty(len(ticks), np.intp)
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

    def sorted(self, ticks: pa.ChunkedArray) -> Array:
        """A column of the decisions, in the order of `t`."""
        result = np.empty_like(self.t)
        result[self.places] = view(ticks)
        return result

    def by_bucket(self, codes: Array) -> tuple[Array, Array]:
        """As `by_group`, but without the rows whose code is -1, which go to a spare bucket at the end."""
        order, starts = by_group(self._bucket_of.take(codes), len(self.buckets))
        return order[: starts[-2]], starts[:-1]


def _codes(keys: pa.Table, rows: int) -> Array:
    """Small numbers, equal where all the keys are; -1 where any is NULL."""

    def paired(a: Array, b: Array) -> Array:
        return Values(to_arrow(a.astype(np.int64) << 32 | b, (a >= 0) & (b >= 0))).codes

    return reduce(paired, [Values(whole(key)).codes for key in keys.columns] or [np.zeros(rows, np.int32)])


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


def is_static(lookup: Lookup) -> bool:
    """Whether all decisions with one key get the same results."""
    return lookup.static and not any(m.aggregate.scales_with_age or m.bounds.reach is not None for m in lookup.measures)


def edge_names(lookup: Lookup) -> dict[str, str]:
    """The spine columns that are edges, and what each is called beside `t` and `key_0`..."""
    names = dict.fromkeys(name for measure in lookup.measures for name in measure.bounds.columns)
    return {name: f"edge_{index}" for index, name in enumerate(names)}
