"""How much memory a part of a Parquet or Arrow file will take, from headers that Arrow does not show."""

import re
import struct
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import fromZigZag, readVarint
from thrift.transport.TTransport import TMemoryBuffer

_HEADER = re.compile(rb"\x15N\x15(N)\x15(N)(?:\x15N)?.\x15(N)".replace(b"N", rb"[\x80-\xff]*[\x00-\x7f]"), re.DOTALL)
"""In Thrift's compact protocol: the page's kind, size, packed size and any checksum; and its number of values."""
_HEADER_BYTES = 32


class ChunkSize(NamedTuple):
    """Of one column in one row group, in bytes."""

    value: float
    """The mean of its values, or of those in its first page or dictionary if that is more."""
    page: int
    reading: int
    """What Arrow takes to read it: a page, packed and unpacked, beside any dictionary, which can be as large."""


def chunk_size(path: Path, chunk: pq.ColumnChunkMetaData) -> ChunkSize:
    """A footer counts a dictionary's values once, however often they repeat, and does not give the size of a page."""
    mean = chunk.total_uncompressed_size / max(chunk.num_values, 1)
    with path.open("rb", buffering=0) as file:
        file.seek(max(chunk.dictionary_page_offset or chunk.data_page_offset, 0))
        header = _HEADER.match(file.read(_HEADER_BYTES))
    if not header:  # it is empty or damaged, which is for its reader to say
        return ChunkSize(mean, 0, 0)
    page, packed, values = (fromZigZag(readVarint(TMemoryBuffer(number))) for number in header.groups())
    return ChunkSize(max(mean, page / max(values, 1)), page, packed + (2 * page if chunk.has_dictionary_page else page))


def group_size(
    path: Path, schema: pq.ParquetSchema, group: pq.RowGroupMetaData, wants: Callable[[str], bool]
) -> tuple[float, int]:
    """Of the wanted text and lists in a row group: the bytes of a row, and of one page of each."""
    row, pages = 0.0, 0
    for place, leaf in enumerate(schema):
        is_long = leaf.max_repetition_level or leaf.physical_type.endswith("BYTE_ARRAY")
        if is_long and (wants(leaf.path) or wants(leaf.path.partition(".")[0])):
            size = chunk_size(path, chunk := group.column(place))
            row, pages = row + size.value * chunk.num_values / max(group.num_rows, 1), pages + size.page
    return row, pages


def unpacked_batches(file: pa.Buffer, schema: pa.Schema, columns: Collection[str]) -> Iterator[int]:
    """The bytes of these columns in each batch of an Arrow file or stream; nothing if it is not compressed."""
    for message in _batch_messages(file):
        batch, body = _Flatbuffer.root(message.metadata).table(2), message.body
        if not batch.field(3):
            return
        buffers, variadic, total = batch.vector(2, "<qq"), (count for (count,) in batch.vector(4, "<q")), 0
        for field in schema:
            for start, length in islice(buffers, _buffer_count(field.type, variadic)):
                if length and field.name in columns:  # it begins with its size, or with -1 if it is not packed
                    total += max(struct.unpack_from("<q", body, start)[0], 0)
        yield total


def _batch_messages(file: pa.Buffer) -> Iterator[pa.Message]:
    if file[:6].to_pybytes() != b"ARROW1":
        return (message for message in pa.ipc.MessageReader.open_stream(file) if message.type == "record batch")
    footer = _Flatbuffer.root(file[-10 - int.from_bytes(file[-10:-6], "little") :])
    return (pa.ipc.read_message(file[start:]) for (start,) in footer.vector(3, "<q16x"))


def _buffer_count(type: pa.DataType, variadic: Iterator[int]) -> int:
    """`variadic` gives the number of further buffers for each column of views."""
    type = getattr(type, "storage_type", type)
    own = type.num_buffers - (pa.types.is_null(type) or pa.types.is_union(type) or pa.types.is_run_end_encoded(type))
    further = next(variadic, 0) if type in (pa.string_view(), pa.binary_view()) else 0
    return int(own + further + sum(_buffer_count(type.field(n).type, variadic) for n in range(type.num_fields)))


class _Flatbuffer(NamedTuple):
    """One table of a flatbuffer. Its fields are numbered as in Arrow's `Message.fbs` and `File.fbs`."""

    data: pa.Buffer
    start: int

    @staticmethod
    def root(data: pa.Buffer) -> _Flatbuffer:
        return _Flatbuffer(data, struct.unpack_from("<I", data)[0])

    def field(self, number: int) -> int:
        """Where it is; 0 if it is left out."""
        slots, slot = self.start - self._number("<i", self.start), 4 + 2 * number
        offset = self._number("<H", slots + slot) if slot < self._number("<H", slots) else 0
        return offset and self.start + offset

    def table(self, number: int) -> _Flatbuffer:
        at = self.field(number)
        return _Flatbuffer(self.data, at + self._number("<I", at))

    def vector(self, number: int, item: str) -> Iterator[tuple[int, ...]]:
        if self.field(number):
            at = self.table(number).start
            yield from struct.iter_unpack(item, self.data[at + 4 :][: self._number("<I", at) * struct.calcsize(item)])

    def _number(self, format: str, at: int) -> int:
        return int(struct.unpack_from(format, self.data, at)[0])
