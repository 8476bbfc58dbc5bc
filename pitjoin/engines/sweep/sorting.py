"""Sorting rows by key and time. NumPy sorts plain words with SIMD, many times faster than it finds an order."""

from collections.abc import Sequence

import numpy as np

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels import partitioning


class Sorting:
    """Where each key's rows came in time order, a counting sort is enough. Otherwise rows are sorted as words."""

    rough: Array | None
    """The rows by key, and by time except among those that are very close; None if that is how they came."""

    def __init__(self, keys: Array, ticks: Array) -> None:
        count, backward = int(keys.max(initial=0)) + 1, np.count_nonzero(ticks[1:] < ticks[:-1])
        self.rough, self.keys, self.ticks = None, keys, ticks
        self._words: Array | None = None
        self._exact = False
        if count == 1 and backward == 0:
            return
        if backward <= len(ticks) // 64:
            self._arrange(keys, ticks, by_group(keys, count)[0])
            if self._exact or not ((self.ticks[1:] < self.ticks[:-1]) & (self.keys[1:] == self.keys[:-1])).any():
                return
        self._words = _sorted_words(keys, (count - 1).bit_length(), ticks)
        self._arrange(keys, ticks, (self._words & ((1 << len(keys).bit_length()) - 1)).view(np.int64))

    def close(self) -> tuple[Array, Array]:
        """The places in `rough` that may be out of order, and for each a rising number shared with its rivals."""
        if self._exact:
            return equals(np.empty(0, bool))
        if self._words is None:
            return equals((self.ticks[1:] == self.ticks[:-1]) & (self.keys[1:] == self.keys[:-1]))
        leading = self._words >> len(self.keys).bit_length()
        return equals(leading[1:] == leading[:-1])

    def _arrange(self, keys: Array, ticks: Array, order: Array) -> None:
        self.rough, self.keys, self.ticks = order, np.empty_like(keys), np.empty_like(ticks)
        self._exact = partitioning.arrange(len(order), order, keys, ticks, self.keys, self.ticks) == 0


def _sorted_words(keys: Array, key_bits: int, ticks: Array) -> Array:
    """Each holds a row's key, the leading bits of its time, and its position."""
    position_bits = len(keys).bit_length()
    time_bits = 64 - key_bits - position_bits
    earliest, latest = int(ticks.min()), int(ticks.max())
    words = (ticks - earliest).view(np.uint64)
    words >>= max((latest - earliest).bit_length() - time_bits, 0)
    words |= np.left_shift(keys, time_bits, dtype=np.uint64, casting="unsafe")
    words <<= position_bits
    words |= np.arange(len(keys), dtype=np.uint64)
    words.sort()
    return words


def by_group(group_of: Array, groups: int) -> tuple[Array, Array]:
    """The rows by group and then as they came; and where each group starts among them, with the end of the last."""
    order, starts = np.empty(len(group_of), np.int64), np.zeros(groups + 2, np.int64)
    partitioning.counting_sort(len(group_of), group_of, groups, starts, order)
    return order, starts[:-1]


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes + 1]`, so that its first entry is for the code -1."""
    found = np.empty_like(codes)
    partitioning.look_up(len(codes), codes, table, found)
    return found


def in_order(keys: Array, ticks: Array) -> tuple[Array, Array]:
    """The rows by key and exactly by time, and their ticks."""
    sorting = Sorting(keys, ticks)
    if sorting.rough is None:
        return np.arange(len(keys)), ticks
    places, rivals = sorting.close()
    exact = places[order_by([rivals, sorting.ticks[places]])]
    sorting.rough[places], sorting.ticks[places] = sorting.rough[exact], sorting.ticks[exact]
    return sorting.rough, sorting.ticks


def cut_every(rows: int, rows_before: Array) -> Array:
    """Indices of `rows_before`, from its first to its last, about so many rows apart. A longer step stands alone."""
    passed, large = np.diff(rows_before[:-1] // rows, prepend=-1) > 0, np.diff(rows_before) >= rows
    return np.append(np.flatnonzero(passed | large), len(rows_before) - 1)


def order_by(columns: Sequence[Array]) -> Array:
    """The order of rows by the first column, then the second, and so on."""
    return np.lexsort(columns[::-1])


def equals(same_as_next: Array) -> tuple[Array, Array]:
    """The rows that are the same as a neighbour, and for each a rising number that it shares with its equals."""
    marked = np.append(same_as_next, False)
    marked[1:] |= same_as_next
    rows = np.flatnonzero(marked)
    return rows, np.cumsum(~np.append(False, same_as_next)[rows])
