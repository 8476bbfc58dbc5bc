"""Reads one column of some Parquet files through Arrow, several times quicker than DuckDB can hand it over."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.planning.steps import FILE_ROW
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.files import Files
lazy from pitjoin.storage.readers.parquet_files import MANY_FILES
lazy from pitjoin.storage.readers.request import ReadRequest

ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "VARCHAR": pa.string(),
}
"""The types whose values are the same whether Arrow or DuckDB reads them, each as DuckDB would hand it over."""
PLAIN_TYPES = (*ARROW_TYPES.values(), pa.large_string(), pa.string_view())
"""As a file's Arrow schema gives them. Arrow rounds a wide decimal otherwise, and can overflow a category's codes."""
_BUFFER_BYTES = 2**20


class RowGroup(NamedTuple):
    path: Path
    number: int
    rows: int


@dataclass(frozen=True)
class ParquetColumns:
    request: ReadRequest
    files: Files
    sql: str
    """What goes after FROM to read the table with one more column, `FILE_ROW`, which numbers its rows from 0."""
    names: Mapping[str, str]
    """The columns that can be read, by their names in lower case."""

    def selecting(self, columns: Mapping[str, str]) -> ParquetColumns:
        """For the table that has this SQL for each column. One that it changes can no longer be read."""
        names = {low: name for low, name in self.names.items() if columns.get(name) == identifier(name)}
        return replace(self, sql=f"(SELECT {aliased(columns, identifier(FILE_ROW))} FROM {self.sql})", names=names)

    @cached_property
    def footers(self) -> Mapping[Path, pq.FileMetaData]:
        return {path: pq.read_metadata(path) for path in self.files.paths}

    @cached_property
    def groups(self) -> Sequence[RowGroup]:
        return [
            RowGroup(path, number, footer.row_group(number).num_rows)
            for path, footer in self.footers.items()
            for number in range(footer.num_row_groups)
        ]

    @cached_property
    def starts(self) -> Sequence[int]:
        """The first row of each group, and then the number of rows."""
        return list(accumulate((group.rows for group in self.groups), initial=0))

    def width(self, name: str) -> int:
        """The bytes to allow for a value of a column of text."""
        return self.request.database.widths.columns[self.request.name][self.names[name.lower()]].row + 1


class ColumnReader:
    """Keeps files open for the next column, since opening a wide file takes as long as reading one of its columns.

    Several threads may use it at once.
    """

    def __init__(self, columns: ParquetColumns) -> None:
        self.columns = columns
        self._idle: dict[Path, list[pq.ParquetFile]] = {path: [] for path in columns.files.paths}

    def read(self, groups: Sequence[RowGroup], name: str, kind: pa.DataType, rows: int) -> Iterator[pa.RecordBatch]:
        """A column in some groups of one file, as `kind`, so many rows at a time."""
        columns, path = self.columns, groups[0].path
        reading, stored = partial(columns.request.reading, columns.files.shown(path)), columns.names[name.lower()]
        with reading(), reading(OSError):
            try:
                file = self._idle[path].pop()
            except IndexError:
                file = pq.ParquetFile(path, metadata=columns.footers[path], buffer_size=_BUFFER_BYTES, pre_buffer=False)
            for batch in file.iter_batches(rows, [group.number for group in groups], [stored], use_threads=False):
                values = batch[stored].cast(kind)
                values.validate(full=pa.types.is_string(kind))  # Arrow does not check that text is UTF-8
                yield pa.record_batch([values], ["value"])
        if len(self._idle[path]) < MANY_FILES // len(self._idle):
            self._idle[path].append(file)
