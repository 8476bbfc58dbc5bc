"""All the columns of a lookup's payload: streamed from DuckDB, or left in the source."""

import threading
from itertools import groupby

import numpy as np
import pyarrow as pa

from pitjoin.engines.spill import SpillStore
from pitjoin.engines.streams import grouped
from pitjoin.engines.sweep.arrays import view, whole, without_nan
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.payload.column import AnyColumn, CodedColumn, PayloadColumn
from pitjoin.planning.steps import SOURCE_ROW
from pitjoin.storage.readers.by_column import CODED_TEXT

MOST_CODED = 2**28
"""Up to so many rows, the places of all their dictionaries' values surely fit in 32 bits."""


class Payload:
    """A column that is left in the source is read when it is needed, and only in the groups of rows that have facts."""

    def __init__(self, layout: Layout, store: SpillStore, most_bytes: int) -> None:
        self._layout, self._store, self._most_bytes, self._rows = layout, store, most_bytes, 0
        self._columns: dict[str, AnyColumn] = {name: PayloadColumn(store, most_bytes) for name in layout.streamed}
        self._reader = layout.source and layout.source.reader()
        self._groups: set[int] = set()
        self._lock = threading.Lock()

    def add(self, facts: pa.Table) -> int:
        """Returns the number of their first row."""
        for name, column in self._columns.items():
            column.add(pa.concat_arrays(facts[name].chunks))  # a copy, since DuckDB frees its columns only together
        if source := self._layout.source:
            groups = np.searchsorted(source.starts, view(facts[SOURCE_ROW]), side="right") - 1
            self._groups.update(np.flatnonzero(np.bincount(groups)).tolist())
            if len(source.sizes) in self._groups or facts[SOURCE_ROW].null_count:  # past the last row, or of no file
                raise source.request.changed()
        self._rows += len(facts)
        return self._rows - len(facts)

    @property
    def rows(self) -> int:
        """The most that one of its columns holds."""
        source = self._layout.source
        return max(self._rows, sum(source.sizes[number] for number in self._groups) if source else 0)

    def column(self, name: str) -> AnyColumn:
        with self._lock:
            if name not in self._columns:
                self._columns[name] = self._read(name, self._store)
        return self._columns[name]

    def pop(self, name: str, store: SpillStore) -> AnyColumn:
        """The column, which is freed when the caller is done with it. It goes to `store` if it has yet to be read."""
        return self._columns.pop(name, None) or self._read(name, store)

    def _read(self, name: str, store: SpillStore) -> AnyColumn:
        source, (stored, kind), most_bytes = self._layout.source, self._layout.in_source[name], self._most_bytes
        assert source and self._reader
        if kind == pa.string() and 0 < self.rows < MOST_CODED and source.is_coded(stored, self._groups, most_bytes):
            kind = CODED_TEXT
        column = (CodedColumn if kind == CODED_TEXT else PayloadColumn)(store, most_bytes)
        for is_used, numbers in groupby(range(len(source.sizes)), key=self._groups.__contains__):
            groups = list(numbers)
            if not is_used:
                column.skip(sum(source.sizes[group] for group in groups), kind)
            elif kind == CODED_TEXT:  # each batch has a dictionary of its own
                for batch in self._reader(groups, stored, kind, most_bytes):
                    column.add(batch[0])
            else:
                for table in grouped(self._reader(groups, stored, kind, most_bytes), most_bytes // 8, most_bytes):
                    column.add(without_nan(whole(table[0])))
        return column
