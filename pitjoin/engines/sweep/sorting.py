"""Sorting rows by key and time. NumPy sorts plain words with SIMD, many times faster than it finds an order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow
from pitjoin.engines.sweep.kernels import dealing


class Sorting:
    """Packs each row's key, the leading bits of its time and its position into one word, and sorts the words."""

    def __init__(self, keys: Array, ticks: Array) -> None:
        self._position_bits = len(keys).bit_length()
        key_bits = int(keys.max(initial=0)).bit_length()
        time_bits = 64 - key_bits - self._position_bits
        earliest, latest = (int(ticks.min()), int(ticks.max())) if len(ticks) else (0, 0)
        words = (ticks - earliest).view(np.uint64)
        words >>= max((latest - earliest).bit_length() - time_bits, 0)
        words |= np.left_shift(keys, time_bits, dtype=np.uint64, casting="unsafe")
        words <<= self._position_bits
        words |= np.arange(len(keys), dtype=np.uint64)
        words.sort()
        self._words = words
        self.rough: Array = (words & ((1 << self._position_bits) - 1)).view(np.int64)
        """The rows by key, and by time except among those that are very close."""

    def close(self) -> tuple[Array, Array]:
        """The places in `rough` whose order is in doubt, and for each a number that it shares with its rivals."""
        leading = self._words >> self._position_bits
        places = np.flatnonzero(beside(leading[1:] == leading[:-1])[: len(leading)])
        return places, leading[places]


def by_bucket(codes: Array, bucket_of: Array, buckets: int) -> tuple[pa.Array, Array]:
    """The rows in order of their code's bucket, and where each bucket starts among them. It drops the code -1."""
    order, starts = np.empty(len(codes), np.int32), np.zeros(buckets + 2, np.int64)
    dealing.deal(len(codes), codes, bucket_of, buckets, starts, order)
    return to_arrow(order[: starts[-1]]), starts[:-1]


def sorted_order(keys: Array, ticks: Array) -> Array:
    sorting = Sorting(keys, ticks)
    order, (places, rivals) = sorting.rough, sorting.close()
    order[places] = order[places][order_by([rivals, ticks[order[places]]])]
    return order


def cut_every(rows: int, rows_before: Array) -> Array:
    """Indices of `rows_before`, from its first to its last, that are about so many rows apart."""
    return np.append(np.flatnonzero(np.diff(rows_before[:-1] // rows, prepend=-1)), len(rows_before) - 1)


def order_by(columns: Sequence[Array]) -> Array:
    """The order of rows by the first column, then the second, and so on."""
    return np.lexsort(columns[::-1])


def beside(same_as_next: Array) -> Array:
    """Marks both rows of each marked pair of neighbours."""
    marked = np.append(same_as_next, False)
    marked[1:] |= same_as_next
    return marked
