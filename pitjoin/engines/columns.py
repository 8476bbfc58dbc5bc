"""Columns and tables that need not fit in memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.memory import MOST_BATCH_BYTES
from pitjoin.engines.spill import SpillStore, Stored


class StoredColumn:
    """One stored piece or more, end to end. Each is a table of one column."""

    def __init__(self, pieces: Iterable[Stored]) -> None:
        self.pieces = list(pieces)
        self.starts = list(accumulate((piece.rows for piece in self.pieces), initial=0))
        self.rows, self.size = self.starts[-1], sum(piece.size for piece in self.pieces)

    @property
    def is_deferred(self) -> bool:
        return any(piece.fetch for piece in self.pieces)

    def slice(self, first: int, end: int) -> pa.ChunkedArray:
        low = min(bisect_right(self.starts, first), len(self.pieces)) - 1
        pieces, tables = self.pieces[low : max(bisect_left(self.starts, end), low + 1)], []
        for piece, start in zip(pieces, self.starts[low : low + len(pieces)], strict=True):
            a, b = max(first - start, 0), min(end - start, piece.rows)
            tables.append(piece.fetch(a, b) if piece.fetch else piece.read().slice(a, b - a))
        values = pa.concat_tables(tables)[0]
        if any(piece.mapped for piece in pieces) and first < end:  # the system maps megabytes around each page
            return pa.chunked_array([pa.concat_arrays(values.chunks)])
        return values


class Columns:
    """A table that grows by whole columns."""

    def __init__(self, store: SpillStore) -> None:
        self.store = store
        self.columns: dict[str, StoredColumn] = {}

    @property
    def rows(self) -> int:
        return next(iter(self.columns.values())).rows

    def add(self, tables: Iterable[pa.Table]) -> None:
        """New columns, from one table or more that hold their rows in order."""
        added: dict[str, list[Stored]] = {}
        for table in tables:
            for index, name in enumerate(table.column_names):
                added.setdefault(name, []).append(self.store.put(table.select([index])))
        self.columns |= {name: StoredColumn(pieces) for name, pieces in added.items()}

    def size(self, names: Sequence[str]) -> int:
        return sum(self.columns[name].size for name in names)

    def in_memory(self, names: Sequence[str]) -> pa.Table | None:
        """These columns as one table, which shares their memory; None if any part of them is on disk.

        Those that were deferred are worked out and stored first.
        """
        for name in (name for name in names if self.columns[name].is_deferred):
            self.add(self.chunks([name], self.rows, MOST_BATCH_BYTES))
        columns = {name: self.columns[name] for name in names}
        on_disk = any(piece.mapped for column in columns.values() for piece in column.pieces)
        return None if on_disk else pa.Table.from_arrays([c.slice(0, c.rows) for c in columns.values()], list(columns))

    def head(self, names: Sequence[str], most_rows: int, most_bytes: int) -> pa.Table:
        """The first rows of these columns."""
        rows = min(self.rows, most_rows, self.rows * most_bytes // (self.size(names) + 1) + 1)
        return pa.Table.from_arrays([self.columns[name].slice(0, rows) for name in names], list(names))

    def chunks(self, names: Sequence[str], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
        """These columns, in one table or more of about so many rows and bytes at most."""
        columns = [self.columns[name] for name in names]
        cuts = {*range(0, self.rows, most_rows), self.rows}
        if self.size(names) > most_bytes:
            rows = np.array(sorted({start for column in columns for start in column.starts}))
            before = sum(np.interp(rows, c.starts, np.cumsum([0, *(p.size for p in c.pieces)])) for c in columns)
            for first, end in list(pairwise(sorted(cuts))):
                low, high = np.interp([first, end], rows, before)
                steps = np.linspace(low, high, int((high - low) // most_bytes) + 2)[1:-1]
                cuts.update(np.interp(steps, before, rows).astype(int).tolist())
        for first, end in pairwise(sorted(cuts)) if self.rows else [(0, 0)]:
            yield pa.Table.from_arrays([column.slice(first, end) for column in columns], list(names))
