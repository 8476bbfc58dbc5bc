"""Fetches only the needed columns and row groups of a Parquet file, byte for byte.

Decoding and writing them again would lose the types that Arrow lacks or renames, such as INTERVAL and Spark's INT96.
So the pages go to their own offsets in a sparse file, under a footer that no longer mentions the rest.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.pushdown import TimeRange, is_needed

_MAGIC = b"PAR1"
_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}
# Field numbers from parquet.thrift.
_SCHEMA, _NUM_ROWS, _ROW_GROUPS, _COLUMN_ORDERS = 2, 3, 4, 7  # FileMetaData
_NAME, _NUM_CHILDREN = 4, 5  # SchemaElement
_COLUMNS, _SORTING_COLUMNS = 1, 4  # RowGroup
_META_DATA, _PAGE_INDEXES = 3, (4, 5, 6, 7)  # ColumnChunk
_BLOOM_FILTER = (14, 15)  # ColumnMetaData


class Struct(dict[int, Any]):
    """A Thrift struct's values by field number."""

    def __init__(self) -> None:
        self.types: dict[int, int] = {}
        self.item_types: dict[int, int] = {}

    def drop(self, *numbers: int) -> None:
        for number in numbers:
            self.pop(number, None)


def copy_parquet(request: ReadRequest, source: pa.NativeFile, copy: Path) -> Sequence[str]:
    """Returns the names of all the source's columns."""
    metadata, saved = pq.read_metadata(source), pa.BufferOutputStream()
    metadata.write_metadata_file(saved)
    footer = _read_struct(TCompactProtocol(TMemoryBuffer(saved.getvalue()[len(_MAGIC) : -8].to_pybytes())))
    owners = _top_level_names(footer[_SCHEMA])
    names = metadata.schema.to_arrow_schema().names
    chosen = request.choose(names)
    leaf_owners = [
        name for name, element in zip(owners, footer[_SCHEMA][1:], strict=True) if not element.get(_NUM_CHILDREN)
    ]
    leaves = [leaf for leaf, name in enumerate(leaf_owners) if name in chosen]
    groups = [
        group for group in range(metadata.num_row_groups) if _is_needed(request, metadata.row_group(group), leaves)
    ]
    with copy.open("wb") as file:
        file.write(_MAGIC)
        for chunk in (metadata.row_group(group).column(leaf) for group in groups for leaf in leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            file.seek(start)
            file.write(source.read_at(chunk.total_compressed_size, start))
        footer[_NUM_ROWS] = sum(metadata.row_group(group).num_rows for group in groups)
        _narrow(footer, owners, chosen, groups, leaves)
        _write_struct(TCompactProtocol(ending := TMemoryBuffer()), footer)
        file.seek(0, 2)
        file.write(ending.getvalue() + len(ending.getvalue()).to_bytes(4, "little") + _MAGIC)
    return list(names)


def _is_needed(request: ReadRequest, group: pq.RowGroupMetaData, leaves: Sequence[int]) -> bool:
    for chunk in map(group.column, leaves):
        statistics = chunk.statistics if request.bounds(chunk.path_in_schema) else None
        if statistics and statistics.has_min_max and statistics.logical_type.type in ("DATE", "TIMESTAMP"):
            try:
                times = TimeRange.of(statistics.min, statistics.max, statistics.null_count)
            except OverflowError, ValueError:  # an infinite time
                times = None
            if not is_needed(request, chunk.path_in_schema, times):
                return False
    return bool(group.num_rows)


def _top_level_names(schema: Sequence[Struct]) -> list[str]:
    """The column that each element after the root belongs to. The elements are a tree, listed depth first."""
    names: list[str] = []
    unvisited = 0
    for element in schema[1:]:
        names.append(names[-1] if unvisited else element[_NAME].decode())
        unvisited = max(unvisited - 1, 0) + element.get(_NUM_CHILDREN, 0)
    return names


def _narrow(
    footer: Struct, owners: Sequence[str], chosen: Collection[str], groups: Sequence[int], leaves: Sequence[int]
) -> None:
    root, *elements = footer[_SCHEMA]
    root[_NUM_CHILDREN] = len(chosen)
    footer[_SCHEMA] = [root, *(element for name, element in zip(owners, elements, strict=True) if name in chosen)]
    footer[_ROW_GROUPS] = [footer[_ROW_GROUPS][group] for group in groups]
    if _COLUMN_ORDERS in footer:
        footer[_COLUMN_ORDERS] = [footer[_COLUMN_ORDERS][leaf] for leaf in leaves]
    for group in footer[_ROW_GROUPS]:
        group[_COLUMNS] = [group[_COLUMNS][leaf] for leaf in leaves]
        group.drop(_SORTING_COLUMNS)
        for chunk in group[_COLUMNS]:
            chunk.drop(*_PAGE_INDEXES)
            chunk[_META_DATA].drop(*_BLOOM_FILTER)


def _read_struct(protocol: TCompactProtocol) -> Struct:
    def read(type: int) -> Any:
        return _read_struct(protocol) if type == TType.STRUCT else getattr(protocol, f"read{_SCALARS[type]}")()

    struct = Struct()
    protocol.readStructBegin()
    for _, type, number in iter(protocol.readFieldBegin, (None, TType.STOP, 0)):
        struct.types[number] = type
        if type == TType.LIST:
            struct.item_types[number], count = protocol.readListBegin()
            struct[number] = [read(struct.item_types[number]) for _ in range(count)]
            protocol.readListEnd()
        else:
            struct[number] = read(type)
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


def _write_struct(protocol: TCompactProtocol, struct: Struct) -> None:
    def write(type: int, value: Any) -> None:
        if type == TType.STRUCT:
            _write_struct(protocol, value)
        else:
            getattr(protocol, f"write{_SCALARS[type]}")(value)

    protocol.writeStructBegin("")
    for number, value in struct.items():
        protocol.writeFieldBegin("", struct.types[number], number)
        if struct.types[number] == TType.LIST:
            protocol.writeListBegin(struct.item_types[number], len(value))
            for item in value:
                write(struct.item_types[number], item)
            protocol.writeListEnd()
        else:
            write(struct.types[number], value)
        protocol.writeFieldEnd()
    protocol.writeFieldStop()
    protocol.writeStructEnd()
