"""A hash table that numbers integers."""

import numpy as np

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels import partitioning

GOLDEN = 0x9E3779B97F4A7C15 - 2**64
"""Multiplying by this spreads a word over its high bits."""


class Index:
    """Numbers the distinct `words` as it meets them. More `slots` for each word make `find` quicker."""

    def __init__(self, words: Array, slots: float = 1.5) -> None:
        bits = int(slots * len(words) + 4).bit_length()
        spread = int(words.max()) - int(words.min()) if len(words) else 0
        if spread < 2**bits:  # the low bits alone tell them apart
            bits = max(spread.bit_length(), 2)
        multiplier = 1 << (64 - bits) if spread < 2**bits else GOLDEN
        self._table = (np.empty(len(words) + 1, np.int64), multiplier, bits, np.full(2**bits, -1, np.int32))
        self.codes: Array = np.empty(len(words), np.int32)
        partitioning.index(*self._table, len(words), words, self.codes)
        self.count = int(self.codes.max(initial=-1)) + 1

    def find(self, wanted: Array) -> Array:
        """The number of each, or -1."""
        codes = np.empty(len(wanted), np.int32)
        partitioning.find(*self._table, len(wanted), wanted, codes, np.empty_like(codes))
        return codes
