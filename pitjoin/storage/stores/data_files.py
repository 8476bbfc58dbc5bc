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
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.runtime.limits import LEAST_MEMORY
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import Width, harmless_bytes
from pitjoin.storage.stores.log import DataFile

type Batches = Iterator[pa.RecordBatch]
_MOST_FILES, _MOST_ROWS, _MOST_BUFFERED = 4, 2**17, 2**22
"""That are read at once. The last is in bytes, of one column."""
_PAGE_BYTES = 2**20
"""What writers aim for. Arrow holds about three times this of each column: packed, unpacked, and its dictionary."""


def read_in_order(
    request: ReadRequest, schema: pa.Schema, files: Sequence[DataFile], read: Callable[[DataFile], Batches]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Each batch beside its file's path. A few files are begun together, since each may wait on the network."""

    def named(file: DataFile) -> Iterator[tuple[str, pa.RecordBatch]]:
        try:
            yield from ((file.path, batch) for batch in read(file))
        except pa.ArrowInvalid as error:
            raise OSError(f"{file.path}: {error}") from None

    def begun(file: DataFile) -> Iterator[tuple[str, pa.RecordBatch]]:
        return chain(list(islice(batches := named(file), 1)), batches)

    for_each_file = max(LEAST_MEMORY, 16 * _PAGE_BYTES * len(schema))
    ahead = min(request.database.memory_limit // for_each_file, _MOST_FILES)
    for batches in each(begun, files, ahead, ahead):
        yield from batches


class ParquetReader:
    """One data file, from which about `count` columns will be read."""

    def __init__(self, request: ReadRequest, file: BinaryIO, count: int) -> None:
        buffered = min(harmless_bytes(request.database.memory_limit) // count + 1, _MOST_BUFFERED)
        if file.seek(0, SEEK_END) <= buffered:  # one request, where each column would take its own
            file.seek(0)
            file = pa.BufferReader(file.read())
        # As nanoseconds, 9999-12-31 would overflow.
        self._parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=buffered)
        self._request, self._file = request, file
        self.schema: pa.Schema = self._parquet.schema_arrow

    def batches(self, columns: list[str]) -> Batches:
        """Each has few enough rows to be harmless, even if they all hold the longest value of their row group.

        Refuses a row group if there is no room for a page of each column.
        """
        parquet, database = self._parquet, self._request.database
        leaves, prefixes = long_leaves(parquet.schema, columns.__contains__), tuple(f"{name}." for name in columns)
        places = [place for place, leaf in enumerate(parquet.schema) if f"{leaf.path}.".startswith(prefixes)]
        for number in range(parquet.num_row_groups):
            if (group := parquet.metadata.row_group(number)).num_rows:
                found = chunk_widths(self._file, group, leaves, database.memory_limit)
                pages = {place: min(group.column(place).total_uncompressed_size, _PAGE_BYTES) for place in places}
                pages |= {
                    leaf.place: width.page
                    for leaf, (width, _) in zip(leaves, found, strict=True)
                    if width.page > _PAGE_BYTES
                }
                database.check_room(self._request.name, Width(page=sum(pages.values())))
                row = 16 * len(places) + sum(max(width.row, worst.row) for width, worst in found)
                rows = harmless_bytes(database.memory_limit) // (row + 1) + 1
                yield from parquet.iter_batches(min(rows, _MOST_ROWS), [number], columns)
