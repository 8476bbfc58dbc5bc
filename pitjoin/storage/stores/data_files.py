"""Reads the data files of a Delta or Iceberg table a batch at a time.

Arrow's datasets, and so the formats' own libraries, read whole files ahead of whoever takes their rows.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from os import SEEK_END
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.storage.readers.parquet.widths import chunk_widths, long_leaves
from pitjoin.storage.runtime.limits import LEAST_MEMORY
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import harmless_bytes
from pitjoin.storage.stores.log import DataFile

type Batches = Iterator[pa.RecordBatch]
_MOST_BUFFERED = 2**22
"""Of one column, in bytes."""
_MOST_FILES, _MOST_ROWS = 4, 2**17
"""That are read at once."""


def read_in_order(
    read: Callable[[DataFile], Batches], files: Sequence[DataFile], memory_limit: int
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each batch beside its file's path. A few files are begun together, since each may wait on the network."""

    def named(file: DataFile) -> Iterator[tuple[str, pa.RecordBatch]]:
        try:
            yield from ((file.path, batch) for batch in read(file))
        except pa.ArrowInvalid as error:
            raise OSError(f"{file.path}: {error}") from None

    def begun(file: DataFile) -> Iterator[tuple[str, pa.RecordBatch]]:
        return chain(list(islice(batches := named(file), 1)), batches)

    ahead = min(memory_limit // LEAST_MEMORY, _MOST_FILES)
    for batches in each(begun, files, ahead, ahead):
        yield from batches


class ParquetReader:
    def __init__(self, file: BinaryIO, memory_limit: int) -> None:
        buffered = min(harmless_bytes(memory_limit) // 8, _MOST_BUFFERED)
        if file.seek(0, SEEK_END) <= buffered:  # one request, where each column would take its own
            file.seek(0)
            file = pa.BufferReader(file.read())
        # As nanoseconds, 9999-12-31 would overflow.
        self._parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=buffered)
        self._file, self._memory_limit = file, memory_limit
        self.schema: pa.Schema = self._parquet.schema_arrow

    def batches(self, columns: list[str]) -> Batches:
        """Each has few enough rows to be harmless, even if they all hold the longest value of their row group."""
        parquet, harmless = self._parquet, harmless_bytes(self._memory_limit)
        leaves = long_leaves(parquet.schema, columns.__contains__)
        for number in range(parquet.num_row_groups):
            if (group := parquet.metadata.row_group(number)).num_rows:
                found = chunk_widths(self._file, group, leaves, self._memory_limit)
                width = 16 * len(columns) + sum(max(width.row, worst.row) for width, worst in found)
                yield from parquet.iter_batches(min(harmless // (width + 1) + 1, _MOST_ROWS), [number], columns)
