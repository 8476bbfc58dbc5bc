"""Reads one column of some Parquet files, in only the row groups that are wanted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.storage.readers.by_column import CODED_TEXT, ByColumn, Reader
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.parquet.opening import MANY_FILES

_LEAST_WIDTH = 2**11
"""The bytes that are allowed for a value of text, since its width is only estimated."""
_IN_SMALL_READS = {"buffer_size": 2**20, "pre_buffer": False}


class RowGroup(NamedTuple):
    path: Path
    number: int


@dataclass(frozen=True)
class ParquetColumns(ByColumn):
    files: Files

    @cached_property
    def footers(self) -> Mapping[Path, pq.FileMetaData]:
        return {path: pq.read_metadata(path) for path in self.files.paths}

    @cached_property
    def groups(self) -> Sequence[RowGroup]:
        return [RowGroup(path, number) for path, own in self.footers.items() for number in range(own.num_row_groups)]

    @cached_property
    def sizes(self) -> Sequence[int]:
        return [self.footers[path].row_group(number).num_rows for path, number in self.groups]

    def reader(self) -> Reader:
        return ColumnReader(self).read

    def is_coded(self, name: str, groups: Iterable[int], most_bytes: int) -> bool:
        """It is if it is small, and mostly stored as codes. A value that is spelled out takes four bytes or more."""
        leaf, own = self._leaves[self.names[name.lower()]], (self.groups[group] for group in groups)
        return all(
            chunk.has_dictionary_page
            and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
            and chunk.total_uncompressed_size < min(most_bytes, 4 * chunk.num_values + 2**10)
            for chunk in (self.footers[path].row_group(number).column(leaf) for path, number in own)
        )

    @cached_property
    def _leaves(self) -> Mapping[str, int]:
        """The place of each column that is not nested among a row group's chunks."""
        leaves = enumerate(self.footers[self.files.paths[0]].schema)
        return {leaf.name: place for place, leaf in leaves if leaf.name == leaf.path}


class ColumnReader:
    """Keeps files open for the next column, since opening a wide file takes as long as reading one of its columns."""

    def __init__(self, columns: ParquetColumns) -> None:
        self._columns = columns
        self._idle: dict[tuple[Path, bool], list[pq.ParquetFile]] = {
            (path, is_coded): [] for path in columns.files.paths for is_coded in (False, True)
        }

    def read(self, groups: Sequence[int], name: str, kind: pa.DataType, most_bytes: int) -> Iterator[pa.RecordBatch]:
        request, stored, width = self._columns.request, self._columns.names[name.lower()], 8
        if kind == pa.string():
            width = max(request.database.widths.columns[request.name][stored].row, _LEAST_WIDTH)
        for path, own in groupby((self._columns.groups[group] for group in groups), key=lambda group: group.path):
            yield from self._of_file(path, [group.number for group in own], stored, kind, most_bytes // width + 1)

    def _of_file(
        self, path: Path, groups: Sequence[int], name: str, kind: pa.DataType, rows: int
    ) -> Iterator[pa.RecordBatch]:
        columns, idle = self._columns, self._idle[path, kind == CODED_TEXT]
        reading = partial(columns.request.reading, columns.files.shown(path))
        with reading(), reading(OSError):
            try:
                file = idle.pop()
            except IndexError:
                coded = list(columns.names.values()) if kind == CODED_TEXT else None
                file = pq.ParquetFile(path, metadata=columns.footers[path], read_dictionary=coded, **_IN_SMALL_READS)
            for batch in file.iter_batches(rows, groups, [name], use_threads=False):
                values = batch[name].cast(kind)
                values.validate(full=not pa.types.is_primitive(kind))  # Arrow does not check that text is UTF-8
                yield pa.record_batch([values], ["value"])
        if sum(map(len, self._idle.values())) < MANY_FILES:
            idle.append(file)
