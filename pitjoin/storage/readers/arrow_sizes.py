"""How much memory a compressed batch of an Arrow file will take, from headers that Arrow does not show."""

import struct
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa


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
