"""Reads one column of some Parquet files through Arrow, several times quicker than DuckDB can hand it over."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_IN_SMALL_READS = {"buffer_size": 2**20, "pre_buffer": False}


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

    def is_coded(self, name: str, groups: Iterable[RowGroup], most_bytes: int) -> bool:
        """Whether a column of text is mostly stored as codes in these groups, and takes at most so much in each.

        A value that is spelled out takes four bytes or more.
        """
        leaf = self._leaves[self.names[name.lower()]]
        chunks = (self.footers[group.path].row_group(group.number).column(leaf) for group in groups)
        return all(
            chunk.has_dictionary_page
            and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            and chunk.total_uncompressed_size < min(most_bytes, 4 * chunk.num_values + 2**10)
            for chunk in chunks
        )

    @cached_property
    def _leaves(self) -> Mapping[str, int]:
        """The place of each column that is not nested among a row group's chunks."""
        leaves = enumerate(self.footers[self.files.paths[0]].schema)
        return {leaf.name: place for place, leaf in leaves if leaf.name == leaf.path}


class ColumnReader:
    """Keeps files open for the next column, since opening a wide file takes as long as reading one of its columns.

    Several threads may use it at once.
    """

    def __init__(self, columns: ParquetColumns) -> None:
        self.columns = columns
        self._idle: dict[tuple[Path, bool], list[pq.ParquetFile]] = {
            (path, is_coded): [] for path in columns.files.paths for is_coded in (False, True)
        }

    def read(self, groups: Sequence[RowGroup], name: str, kind: pa.DataType, rows: int) -> Iterator[pa.RecordBatch]:
        """A column in some groups of one file, as `kind`, so many rows at a time."""
        columns, path, is_coded = self.columns, groups[0].path, pa.types.is_dictionary(kind)
        reading, stored = partial(columns.request.reading, columns.files.shown(path)), columns.names[name.lower()]
        idle = self._idle[path, is_coded]
        with reading(), reading(OSError):
            try:
                file = idle.pop()
            except IndexError:
                coded = list(columns.names.values()) if is_coded else None
                file = pq.ParquetFile(path, metadata=columns.footers[path], read_dictionary=coded, **_IN_SMALL_READS)
            for batch in file.iter_batches(rows, [group.number for group in groups], [stored], use_threads=False):
                values = batch[stored].cast(kind)
                values.validate(full=not pa.types.is_primitive(kind))  # Arrow does not check that text is UTF-8
                yield pa.record_batch([values], ["value"])
        if sum(map(len, self._idle.values())) < MANY_FILES:
            idle.append(file)
