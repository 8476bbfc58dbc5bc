"""A table that grows by whole columns, and need not fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa

from pitjoin.engines.shelf import Shelf, Shelved


class Columns:
    """Its rows are cut into chunks, and each column of each chunk is shelved apart. There is always one chunk."""

    def __init__(self, shelf: Shelf, chunks: Iterable[pa.Table]) -> None:
        self._shelf = shelf
        self._columns: dict[str, list[Shelved]] = {}
        self.add_chunks(chunks)
        self.sizes = [each.rows for each in next(iter(self._columns.values()))]

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def add_chunks(self, chunks: Iterable[pa.Table]) -> None:
        """New columns, as a table for each chunk."""
        added: dict[str, list[Shelved]] = {}
        for chunk in chunks:
            for index, name in enumerate(chunk.column_names):
                added.setdefault(name, []).append(self._shelf.put(chunk.select([index])))
        self._columns |= added

    def add(self, table: pa.Table) -> None:
        """New columns, as one table. They go in one by one, since a slice keeps its whole column in memory."""
        for index in range(table.num_columns):
            starts = accumulate(self.sizes, initial=0)
            self.add_chunks(table.select([index]).slice(*cut) for cut in zip(starts, self.sizes, strict=False))

    def chunks(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for chunk in range(len(self.sizes)):
            yield pa.Table.from_arrays([self._columns[name][chunk].read().column(0) for name in names], list(names))
