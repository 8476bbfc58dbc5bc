"""Writes one Parquet file on every core.

Arrow's writer uses one thread. So it writes each row group as a file of its own, in memory, and those are laid end to
end. Their pages need no change; only the positions in their footers have to move.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import TCompactProtocol, makeZigZag, writeVarint
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from pitjoin.storage.runtime.threads import each

GROUP_ROWS = 2**17
GROUP_BYTES = 2**26
MAGIC = b"PAR1"
POSITIONS: Mapping[int, Any] = {4: {1: {2: None, 3: {9: None, 11: None}}, 5: None}}
"""By the field numbers of `parquet.thrift`: where each row group, column chunk, data page and dictionary page starts.

The format's other positions belong to page indexes and Bloom filters, which are not written.
"""


def write_parquet(
    path: Path,
    schema: pa.Schema,
    parts: Iterable[pa.Table],
    metadata: Callable[[], Mapping[str, str]],
    threads: int = 1,
) -> None:
    """`metadata` is asked for after the last part, so that it can describe what was written."""
    footers = []
    with path.open("wb") as file:
        file.write(MAGIC)
        for part in parts:
            groups = _groups(part, threads)
            for pages, footer in each(partial(_encoded, schema), groups, min(threads, len(groups)), 2 * threads):
                footers.append(_parsed(_moved(footer, file.tell() - len(MAGIC))))
                _send(file, pages)
        whole, ending = _parsed(_encoded(schema, [], metadata())[1]), pa.BufferOutputStream()
        for group in footers:
            whole.append_row_groups(group)
        whole.write_metadata_file(ending)
        file.write(ending.getvalue()[len(MAGIC) :])


def _groups(part: pa.Table, threads: int) -> list[list[pa.Table]]:
    """Wide rows make shorter groups, so that each thread has one and none takes much memory."""
    size = part.nbytes
    count = max(-(-size // GROUP_BYTES), min(threads, 4 * size // GROUP_BYTES), 1)
    rows = min(-(-len(part) // count), GROUP_ROWS) or 1
    return [[part.slice(first, rows)] for first in range(0, len(part), rows)]


def _encoded(
    schema: pa.Schema, tables: Iterable[pa.Table], metadata: Mapping[str, str] | None = None
) -> tuple[pa.Buffer, bytes]:
    """The pages and the footer of a file of these rows."""
    sink, texts = pa.BufferOutputStream(), [field.name for field in schema if pa.types.is_string(field.type)]
    with pq.ParquetWriter(sink, schema, use_dictionary=texts, store_schema=False, write_page_index=False) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})
    file = sink.getvalue()
    footer = -8 - int.from_bytes(file[-8:-4], "little")
    return file[len(MAGIC) : footer], file[footer:-8].to_pybytes()


def _parsed(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC))


def _moved(footer: bytes, distance: int) -> bytes:
    if distance == 0:
        return footer
    reader, moved, done = TCompactProtocol(TMemoryBuffer(footer)), TMemoryBuffer(), 0
    reader.readString = reader.readBinary  # `skip` would take a column's statistics for text
    for start, position, end in _positions(reader, TType.STRUCT, POSITIONS):
        moved.write(footer[done:start])
        writeVarint(moved, makeZigZag(position and position + distance, 64))  # 0 means that there is none
        done = end
    return bytes(moved.getvalue()) + footer[done:]


def _positions(reader: TCompactProtocol, kind: int, fields: Any) -> Iterator[tuple[int, int, int]]:
    """Reads one value, and gives each position in it, between the place where its bytes start and where they end."""
    if kind == TType.LIST:
        item, count = reader.readListBegin()
        for _ in range(count):
            yield from _positions(reader, item, fields)
        reader.readListEnd()
    elif kind == TType.STRUCT:
        reader.readStructBegin()
        for _, inner, number in iter(reader.readFieldBegin, (None, TType.STOP, 0)):
            if number in fields:
                yield from _positions(reader, inner, fields[number])
            else:
                reader.skip(inner)
            reader.readFieldEnd()
        reader.readStructEnd()
    else:
        yield reader.trans.cstringio_buf.tell(), reader.readI64(), reader.trans.cstringio_buf.tell()


def _send(file: BinaryIO, pages: pa.Buffer) -> None:
    """Starts them on their way to the disk, so that little is left to wait for at the end."""
    start = file.tell()
    file.write(pages)
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, len(pages), os.POSIX_FADV_DONTNEED)
