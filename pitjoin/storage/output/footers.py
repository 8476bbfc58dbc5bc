"""Joins the footers of Parquet files, which are written in Thrift's compact protocol.

Thrift's own reader is five times slower. A wide table has an entry for each column of each of its many row groups,
and would spend longer there than on its values. Arrow would hold each entry in ten times its size.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from thrift.protocol.TCompactProtocol import CompactType, fromZigZag, makeZigZag, writeVarint
from thrift.transport.TTransport import TMemoryBuffer

POSITIONS: Mapping[int, Any] = {1: {2: None, 3: {9: None, 11: None}}, 5: None}
"""By the field numbers of `parquet.thrift`: where a row group, column chunk, data page or dictionary page starts.

The format's other positions belong to page indexes and Bloom filters, which are not written.
"""
_FIELD_BYTES = {CompactType.TRUE: 0, CompactType.FALSE: 0, CompactType.BYTE: 1, CompactType.DOUBLE: 8}
_INTEGERS = {CompactType.I16, CompactType.I32, CompactType.I64}
_NO_FIELDS: Mapping[int, Any] = {}


def moved_group(footer: bytes, distance: int) -> bytes:
    """The entry for a file's one row group, whose pages now lie `distance` bytes further on."""
    result, done = TMemoryBuffer(), _row_count(footer)[1] + 2  # past the headers of a field and of a list
    starts: list[int] = []
    end = _skip(footer, done, CompactType.STRUCT, POSITIONS, starts)
    for start in starts:
        result.write(footer[done:start])
        position, done = _varint(footer, start)
        writeVarint(result, position and makeZigZag(fromZigZag(position) + distance, 64))  # 0 means that there is none
    return bytes(result.getvalue()) + footer[done:end]


def with_groups(empty: bytes, rows: int, groups: Sequence[bytes]) -> bytes:
    """The footer of a file with no rows, now with these."""
    (start, end), middle = _row_count(empty), TMemoryBuffer()
    writeVarint(middle, makeZigZag(rows, 64))
    middle.write(bytes([empty[end], min(len(groups), 15) << 4 | CompactType.STRUCT]))
    if len(groups) >= 15:
        writeVarint(middle, len(groups))
    return b"".join([empty[:start], middle.getvalue(), *groups, empty[end + 2 :]])


def _row_count(footer: bytes) -> tuple[int, int]:
    """Where it starts and ends. It is the third field, between the schema and the row groups."""
    start = end = 0
    for _ in range(3):
        start = end + 1
        end = _skip(footer, start, footer[end] & 15, _NO_FIELDS, [])
    return start, end


def struct_end(data: bytes) -> int:
    """The length of the struct with which `data` begins, such as a page's header."""
    return _skip(data, 0, CompactType.STRUCT, _NO_FIELDS, [])


def _skip(footer: bytes, at: int, kind: int, fields: Mapping[int, Any] | None, starts: list[int]) -> int:
    """Returns where the value at `at` ends, and adds to `starts` where each of its `fields` begins."""
    if kind in _INTEGERS:
        if fields is None:
            starts.append(at)
        while footer[at] > 127:
            at += 1
        return at + 1
    if kind == CompactType.STRUCT:
        number = 0
        while header := footer[at]:
            number, at = number + (header >> 4), at + 1
            if header < 16:  # the field's number follows in full
                zigzag, at = _varint(footer, at)
                number = fromZigZag(zigzag)
            at = _skip(footer, at, header & 15, fields.get(number, _NO_FIELDS) if fields else _NO_FIELDS, starts)
        return at + 1
    if kind == CompactType.LIST:
        count, item = divmod(footer[at], 16)
        count, at = _varint(footer, at + 1) if count == 15 else (count, at + 1)
        for _ in range(count):  # Parquet has no list of truth values, which would take a byte each
            at = _skip(footer, at, item, fields, starts)
        return at
    return sum(_varint(footer, at)) if kind == CompactType.BINARY else at + _FIELD_BYTES[kind]


def _varint(footer: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    number = shift = 0
    while footer[at] > 127:
        number, shift, at = number | (footer[at] & 127) << shift, shift + 7, at + 1
    return number | footer[at] << shift, at + 1
