"""One column of the payload, and how its values are taken by row number."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.columns import StoredColumn
from pitjoin.engines.spill import SpillStore, Stored
from pitjoin.engines.sweep.arrays import Array, alone, lists, present, to_arrow, view
from pitjoin.engines.sweep.gathering import Indices, compacted, gather_stored
from pitjoin.engines.sweep.sorting import cut_every
from pitjoin.engines.sweep.values import Values
from pitjoin.storage.runtime.measuring import widths

WIDE_BYTES = 256
"""From this width on, fetching a value from a spilled column costs less than writing it to disk and reading it back."""


class PayloadColumn:
    """Stored beside the width of each of its values, so that no gather is larger than `most_bytes`."""

    def __init__(self, store: SpillStore, most_bytes: int) -> None:
        self._store, self._most_bytes, self._widest, self._skipped = store, most_bytes, 0, 0
        self._pieces: list[Stored] = []
        self._widths: list[Stored] = []

    def add(self, values: pa.Array) -> None:
        self._pieces.append(self._store.put(alone(values)))
        if not pa.types.is_primitive(values.type):
            self._widths.append(self._store.put(alone(to_arrow(sizes := widths(values)))))
            self._widest = int(sizes.max(initial=self._widest))

    def skip(self, rows: int, kind: pa.DataType) -> None:
        """Stands in for rows that no fact comes from, and that are therefore never read."""
        self._skipped += rows
        self._pieces.append(Stored(rows, 0, partial(_blank, 0, kind)))
        self._widths.append(Stored(rows, 0, partial(_blank, 0, pa.int64())))

    def compact(self, most_bytes: int) -> None:
        """Makes it one piece, if that takes no more than `most_bytes` and little of it was skipped."""
        column = self.stored
        if 2 * self._skipped < column.rows and column.size * column.rows <= most_bytes * (column.rows - self._skipped):
            blank = partial(_blank, kind=self._pieces[0].read()[0].type)
            pieces = (
                piece if piece.size else piece._replace(read=partial(blank, piece.rows)) for piece in self._pieces
            )
            self._pieces = compacted(StoredColumn(pieces), most_bytes).pieces

    @property
    def stored(self) -> StoredColumn:
        return StoredColumn(self._pieces)

    def ranks(self, rows: Array, groups: Array) -> Array:
        """As `Values.ranks`, but in order only among the rows of each of the rising `groups`."""
        starts, column = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(rows)), self.stored
        cuts = pairwise(starts[self._cuts(rows, starts)])
        return np.concatenate([Values(gather_stored(column, rows[a:b])).ranks for a, b in cuts])

    def values(self, chosen: Chosen) -> Iterator[pa.Array]:
        """In pieces."""
        column, indices, offsets = self.stored, chosen.indices, chosen.offsets
        if offsets is None and self._widest * len(indices.rows) <= self._most_bytes:
            yield gather_stored(column, indices)
            return
        starts = chosen.starts
        for first, end in pairwise(self._cuts(indices.rows, starts)):
            values = gather_stored(column, indices.rows[starts[first] : starts[end]])
            yield values if offsets is None else lists(values, starts[first : end + 1] - starts[first])

    def stretches(self, chosen: Chosen) -> Iterator[tuple[int, int, int]]:
        """Where each piece of the `values` starts and ends, and about its bytes."""
        rows, starts, column = chosen.indices.rows, chosen.starts, self.stored
        if not self._widest:
            yield 0, len(starts) - 1, len(rows) * (column.size // max(column.rows - self._skipped, 1) + 1)
            return
        before = self._bytes_before(rows, starts)
        for first, end in pairwise(cut_every(self._most_bytes, before).tolist()):
            yield first, end, int(before[end] - before[first])

    def move(self, store: SpillStore) -> bool:
        """Hands the column over to `store`, unless it would be slow to take a few rows at a time from there."""
        column = self.stored
        stays_in_memory = store.has_room(column.size) and not any(piece.mapped for piece in self._pieces)
        if not stays_in_memory and column.size < WIDE_BYTES * (column.rows - self._skipped):
            return False
        self._pieces, self._widths = ([store.keep(piece) for piece in own] for own in (self._pieces, self._widths))
        self._store = store
        return True

    def _bytes_before(self, rows: Array, starts: Array) -> Array:
        sizes = np.where(rows >= 0, view(gather_stored(StoredColumn(self._widths), rows)), 4)
        before: Array = np.append(0, sizes.cumsum())[starts]
        return before

    def _cuts(self, rows: Array, starts: Array) -> Array:
        """Indices of `starts`, which are places in `rows`, between which there are few enough bytes."""
        if self._widest * len(rows) <= self._most_bytes:
            return np.array([0, len(starts) - 1])
        return cut_every(self._most_bytes, self._bytes_before(rows, starts))


class CodedColumn:
    """A `PayloadColumn` of text as Parquet stores it where it repeats: distinct values, and each row's place there."""

    def __init__(self, store: SpillStore, most_bytes: int) -> None:
        self._distinct, self._places = PayloadColumn(store, most_bytes), PayloadColumn(store, most_bytes)
        self._count = 0

    def add(self, values: pa.DictionaryArray) -> None:
        self._places.add(to_arrow(view(values.indices, np.int32) + self._count, present(values)))
        self._distinct.add(values.dictionary)
        self._count += len(values.dictionary)

    def skip(self, rows: int, kind: pa.DictionaryType) -> None:
        self._places.skip(rows, kind.index_type)

    def compact(self, most_bytes: int) -> None:
        self._places.compact(most_bytes // 2)
        self._distinct.compact(most_bytes // 2)

    def ranks(self, rows: Array, groups: Array) -> Array:
        return self._distinct.ranks(row_numbers(gather_stored(self._places.stored, rows)), groups)

    def values(self, chosen: Chosen) -> Iterator[pa.Array]:
        return self._distinct.values(self._among_distinct(chosen))

    def stretches(self, chosen: Chosen) -> Iterator[tuple[int, int, int]]:
        return self._distinct.stretches(self._among_distinct(chosen))

    def move(self, store: SpillStore) -> bool:
        return self._places.move(store) and self._distinct.move(store)

    def _among_distinct(self, chosen: Chosen) -> Chosen:
        places = gather_stored(self._places.stored, chosen.indices)
        return Chosen(places if chosen.offsets is None else lists(places, chosen.offsets))


type AnyColumn = PayloadColumn | CodedColumn


class Chosen:
    """A row number of the payload, or a list of them, for each decision."""

    def __init__(self, rows: pa.Array) -> None:
        listed = pa.types.is_list(rows.type)
        self.indices = Indices(row_numbers(rows.flatten() if listed else rows))
        self.offsets = view(rows.offsets, np.int32) - rows.offsets[0].as_py() if listed else None

    @cached_property
    def starts(self) -> Array:
        """Where each decision's row numbers start, with the end of the last."""
        return np.arange(len(self.indices.rows) + 1) if self.offsets is None else self.offsets


def _blank(rows: int, kind: pa.DataType) -> pa.Table:
    return alone(pa.nulls(rows, kind))


def row_numbers(rows: pa.Array) -> Array:
    """-1 for NULL."""
    numbers = view(rows, f"i{rows.type.byte_width}")
    return numbers if (valid := present(rows)) is None else np.where(valid, numbers, -1)
