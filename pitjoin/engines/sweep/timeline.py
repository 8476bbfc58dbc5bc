"""The decisions, sorted by key and then by time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.sweep.arrays import Array, to_arrow, view, whole
from pitjoin.engines.sweep.keeping import kept
from pitjoin.engines.sweep.kernels import dealing
from pitjoin.engines.sweep.sorting import Sorting, order_by
from pitjoin.engines.sweep.values import Values

GOLDEN = 0x9E3779B97F4A7C15 - 2**64
"""Multiplying by this spreads a word over its high bits."""


class Timeline:
    """Made from a table of `t` and `key_0`...; lookups with the same keys can share one."""

    def __init__(self, decisions: pa.Table) -> None:
        keys, ticks = decisions.drop_columns("t"), view(decisions["t"])
        codes = _codes(keys, len(ticks))
        keyless = codes < 0
        codes[keyless] = codes.max(initial=-1) + 1
        sorting = Sorting(codes, ticks)
        order = sorting.rough
        places, rivals = sorting.close()
        order[places] = order[places][order_by([rivals, ticks[order[places]]])]

        self.t: Array = ticks.take(order)
        self.span = (int(ticks.min()), int(ticks.max())) if len(ticks) else (0, 0)
        sizes = np.bincount(codes)
        self.starts: Array = np.append(0, np.cumsum(sizes[sizes > 0])).astype(np.int32)
        """The decisions whose key has the code `c` are `starts[c]` up to `starts[c + 1]`. NULL keys come last."""
        firsts = to_arrow(order[self.starts[: -2 if keyless.any() else -1]])
        columns = [*(key.take(firsts) for key in keys.columns), to_arrow(np.arange(len(firsts), dtype=np.int32))]
        self.keys = pa.Table.from_arrays(columns, [*keys.column_names, "code"])
        """Each distinct key that has no NULL, and its `code`."""
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        self._places = to_arrow(places)

    @kept
    def index(self) -> "Index":
        """Of the keys, which must be one column of integers."""
        return Index(view(self.keys["key_0"].cast(pa.int64())))

    def restore(self, column: pa.ChunkedArray) -> pa.Array:
        """Puts a value for each sorted decision back in the order in which the decisions came."""
        return pc.take(whole(column), self._places, boundscheck=False)


class Index:
    """A hash table of distinct integers."""

    def __init__(self, words: Array) -> None:
        bits = (3 * len(words)).bit_length()
        dense = int(words.max()) - int(words.min()) < 2**bits  # then the low bits alone tell them apart
        self._table = (words, 1 << (64 - bits) if dense else GOLDEN, bits, np.full(2**bits, -1, np.int32))
        dealing.index(len(words), *self._table)

    def find(self, wanted: Array) -> Array:
        """The place of each among the words, or -1."""
        codes = np.empty(len(wanted), np.int32)
        dealing.find(*self._table, len(wanted), wanted, codes)
        return codes


def _codes(keys: pa.Table, rows: int) -> Array:
    """Small numbers, equal where all the keys are; -1 where any is NULL."""
    codes = np.zeros(rows, np.int32)
    for index, key in enumerate(keys.columns):
        own = Values(whole(key)).codes
        if index:
            own = Values(to_arrow(codes.astype(np.int64) << 32 | own, (codes >= 0) & (own >= 0))).codes
        codes[:] = own
    return codes
