"""The row numbers of the payload that each measure chose, in the order in which the decisions came."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.columns import StoredColumn
from pitjoin.engines.spill import Stored
from pitjoin.engines.sweep.arrays import alone, whole
from pitjoin.engines.sweep.payload.column import AnyColumn, Chosen

SHARED_CUTS = 8
"""For how many stretches of decisions the chosen rows are kept ready for the next column."""


class Choices:
    """A measure chose what its leader did, unless a tie made it choose for itself."""

    def __init__(self, leaders: Mapping[str, str], columns: Mapping[str, StoredColumn]) -> None:
        def led(leader: str, first: int, end: int) -> Chosen:
            return Chosen(whole(columns[leader].slice(first, end)))

        self._leaders, self._columns = leaders, columns
        self._led = lru_cache(min(len(leaders) // 4, SHARED_CUTS))(led)  # so never much more than their values take

    def forget(self) -> None:
        """Frees the rows that are kept ready."""
        self._led.cache_clear()

    def cuts(self, name: str) -> Iterable[tuple[int, int]]:
        return pairwise(self._columns[self._leaders[name]].starts)

    def between(self, name: str, first: int, end: int) -> Chosen:
        leader = self._leaders[name]
        if name == leader or name not in self._columns:
            return self._led(leader, first, end)
        return Chosen(whole(pc.coalesce(*(self._columns[each].slice(first, end) for each in (name, leader)))))

    def deferred(self, name: str, column: AnyColumn) -> list[Stored]:
        """The measure's values, as pieces that are taken from `column` whenever they are read."""

        def fetch(start: int, first: int, end: int) -> pa.Table:
            values = column.values(self.between(name, start + first, start + end))
            return alone(pa.chunked_array(values))

        pieces = []
        for cut in self.cuts(name):
            for first, end, size in column.stretches(self.between(name, *cut)):
                own = partial(fetch, cut[0] + first)
                pieces.append(Stored(end - first, size, partial(own, 0, end - first), fetch=own))
        return pieces
