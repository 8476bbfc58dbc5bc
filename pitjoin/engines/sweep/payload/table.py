"""All the columns of a lookup's payload: streamed from DuckDB, or still in their files."""

import threading
from itertools import groupby

import numpy as np
import pyarrow as pa

from pitjoin.engines.spill import SpillStore
from pitjoin.engines.streams import grouped
from pitjoin.engines.sweep.arrays import view, whole, without_nan
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.payload.column import CodedColumn, PayloadColumn
from pitjoin.planning.steps import FILE_ROW
from pitjoin.storage.readers.by_column import CODED_TEXT

MOST_CODED = 2**28
"""Up to so many rows, the places of all their dictionaries' values surely fit in 32 bits."""


class Payload:
    """A column that is still in its files is read when it is needed, and only in the row groups that have facts."""

    def __init__(self, layout: Layout, store: SpillStore, most_bytes: int) -> None:
        self._layout, self._store, self._most_bytes, self._rows = layout, store, most_bytes, 0
        self._columns = {name: PayloadColumn(store, most_bytes) for name in layout.streamed}
        self._reader = layout.files and layout.files.reader()
        self._groups: set[int] = set()
        self._lock = threading.Lock()

    def add(self, facts: pa.Table) -> int:
        """Returns the number of their first row."""
        for name, column in self._columns.items():
            column.add(pa.concat_arrays(facts[name].chunks))  # a copy, since DuckDB frees its columns only together
        if files := self._layout.files:
            groups = np.searchsorted(files.starts, view(facts[FILE_ROW]), side="right") - 1
            self._groups.update(np.flatnonzero(np.bincount(groups)).tolist())
            if len(files.sizes) in self._groups or facts[FILE_ROW].null_count:  # a row past the last, or of no file
                raise files.request.changed()
        self._rows += len(facts)
        return self._rows - len(facts)

    @property
    def rows(self) -> int:
        """The most that one of its columns holds."""
        files = self._layout.files
        return max(self._rows, sum(files.sizes[number] for number in self._groups) if files else 0)

    def column(self, name: str) -> PayloadColumn:
        with self._lock:
            if name not in self._columns:
                self._columns[name] = self._read(name, self._store)
        return self._columns[name]

    def pop(self, name: str, store: SpillStore) -> PayloadColumn:
        """The column, which is freed when the caller is done with it. It goes to `store` if it has yet to be read."""
        return self._columns.pop(name, None) or self._read(name, store)

    def _read(self, name: str, store: SpillStore) -> PayloadColumn:
        files, (stored, kind), most_bytes = self._layout.files, self._layout.in_files[name], self._most_bytes
        assert files and self._reader
        if kind == pa.string() and 0 < self.rows < MOST_CODED and files.is_coded(stored, self._groups, most_bytes):
            kind = CODED_TEXT
        column = (CodedColumn if kind == CODED_TEXT else PayloadColumn)(store, most_bytes)
        for is_used, numbers in groupby(range(len(files.sizes)), key=self._groups.__contains__):
            groups = list(numbers)
            if not is_used:
                column.skip(sum(files.sizes[group] for group in groups), kind)
            elif kind == CODED_TEXT:  # each batch has a dictionary of its own
                for batch in self._reader(groups, stored, kind, most_bytes):
                    column.add(batch[0])
            else:
                for table in grouped(self._reader(groups, stored, kind, most_bytes), most_bytes // 8, most_bytes):
                    column.add(without_nan(whole(table[0])))
        return column
