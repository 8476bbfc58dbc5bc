"""Finds how wide some rows really are: those in Arrow from their offsets, and the others by a query."""

import marshal
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.widths import ALL_COLUMNS, VECTOR_ROWS, Width, harmless_bytes, together

type Sizes = npt.NDArray[Any]
_TEXT_OFFSETS = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}
_FETCHED_BYTES = 2**22
_STEPS = 8
"""A query measures the vectors that begin at so many places within the length of one."""
_LENGTHS = {"varchar": "strlen", "blob": "octet_length"}


def widths(array: pa.Array) -> Sizes:
    """About the bytes of each value, once its categories and views are spelled out."""
    kind, rows = array.type, len(array)
    if array.null_count == rows:
        return np.full(rows, 4)
    if isinstance(array, pa.ExtensionArray):
        return widths(array.storage)
    if offsets := _TEXT_OFFSETS.get(kind):
        return np.diff(_buffer(array, offsets)[: rows + 1]) + np.int64(4)
    if kind in (pa.string_view(), pa.binary_view()):
        return _buffer(array, "4i4")[:rows, 0] + np.int64(4)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        ends = _buffer(array, "i8" if pa.types.is_large_list(kind) else "i4")[: rows + 1]
        if pa.types.is_primitive(array.values.type):
            return np.diff(ends) * np.int64(-(-int(array.values.type.bit_width) // 8)) + 4
        sizes: Sizes = np.diff(np.append(0, widths(array.values[ends[0] : ends[-1]]).cumsum())[ends - ends[0]]) + 4
        return sizes
    if pa.types.is_struct(kind):
        return sum(map(widths, array.flatten()), np.zeros(rows, np.int64))
    if pa.types.is_dictionary(kind):
        codes = _buffer(array, f"u{kind.index_type.byte_width}")[:rows].astype(np.int64)
        sizes = widths(array.dictionary).take(codes, mode="clip")  # any code may lie under a NULL
        return np.where(np.from_dlpack(array.is_valid().cast("uint8")), sizes, 4) if array.null_count else sizes
    return np.full(rows, array.nbytes // rows + 1)


def _buffer(array: pa.Array, item: str) -> Sizes:
    """Its offsets, views or numbers, from its first row on."""
    buffer = array.buffers()[1]
    return np.frombuffer(buffer, item, buffer.size // np.dtype(item).itemsize)[array.offset :]


def some_rows(cursor: Any) -> tuple[list[Any], int]:
    """The next rows of text and numbers, up to a vector or a few megabytes, and their size."""
    rows: list[Any] = []
    size = 0
    while size < _FETCHED_BYTES and len(rows) < VECTOR_ROWS and (some := cursor.fetchmany(16)):
        rows += some
        size += len(marshal.dumps(some, 2))  # the quickest way to the size of Python's own values
    return rows, size


def size_sql(value: str, type: DuckDBPyType) -> str | None:
    """The bytes of a value's text and lists; None if its type has neither."""
    if type.id in _LENGTHS:
        return f"coalesce({_LENGTHS[type.id]}({value}), 0)"
    if type.id == "struct":
        sizes = (size_sql(f"({value}).{identifier(name)}", part) for name, part in _parts(type))
        return " + ".join(filter(None, sizes)) or None
    if type.id == "map":
        sides = zip(("map_keys", "map_values"), _parts(type), strict=True)
        return " + ".join(_list_size(f"{side}({value})", part) for side, (_, part) in sides)
    return _list_size(value, _parts(type)[0][1]) if type.id in ("list", "array") else None


def _parts(type: DuckDBPyType) -> Any:
    return type.children


def _list_size(items: str, item: DuckDBPyType) -> str:
    if size := size_sql("item", item):
        return f"coalesce(list_sum(list_transform({items}, lambda item: 16 + {size})), 0)"
    return f"coalesce(len({items}), 0) * {4 if item.id in ('float', 'integer') else 8}"


def column_sizes(database: Database, rows: str) -> dict[str, str]:
    """The `size_sql` of each column that has one. `rows` is what goes after FROM."""
    relation = database.waited(lambda: database.connection.sql(f"FROM {rows}"))
    columns = zip(relation.columns, relation.types, strict=True)
    return {name: size for name, type in columns if (size := size_sql(identifier(name), type))}


def measured(database: Database, rows: str, sizes: Mapping[str, str]) -> dict[str, Width]:
    """Reads the columns that have these `sizes`, on one thread, since there may be no room for two."""
    numbered = "".join(f", {size} AS size_{number}" for number, size in enumerate(sizes.values()))
    by_step = (
        "SELECT step, count(*) AS count, sum(COLUMNS('size')) AS 'sum_\\0', max(COLUMNS('size')) AS 'max_\\0' FROM "
        f"(SELECT (row_number() OVER () - 1) // {VECTOR_ROWS // _STEPS} AS step{numbered} FROM {rows}) GROUP BY step"
    )
    by_vector = (
        f"SELECT sum(COLUMNS('count|sum')) OVER (ORDER BY step ROWS {_STEPS - 1} PRECEDING), COLUMNS('max') "
        f"FROM ({by_step})"
    )
    with database.setting("threads", 1):
        [(count, *found)] = database.rows(f"SELECT coalesce(max(COLUMNS(*)), 0) FROM ({by_vector})")
    return {name: Width.of(count, *found[number :: len(sizes)]) for number, name in enumerate(sizes)}


def note_first_rows(database: Database, table: str, rows: str, columns: Collection[str]) -> None:
    """Refuses a table whose first rows are too wide already, before the rest are read."""
    if sizes := {name: size for name, size in column_sizes(database, rows).items() if name in columns}:
        database.note_loaded(table, together(measured(database, f"(FROM {rows} LIMIT {VECTOR_ROWS})", sizes).values()))


def note_stored(database: Database, table: str, rows: str, wants: Callable[[str], bool]) -> None:
    """Measures the wanted columns of a table of DuckDB's own, unless its statistics show that their text is short."""
    if not (sizes := {name: size for name, size in column_sizes(database, rows).items() if wants(name)}):
        return
    described = ", ".join(f"stats({identifier(name)})" for name in sizes)
    statistics = next(iter(database.rows(f"SELECT {described} FROM {rows} LIMIT 1")), ())
    lengths = [each.get("max_string_length") for each in statistics]
    bound = Width(most=sum(filter(None, lengths)) * VECTOR_ROWS)
    database.note_widths(table, {ALL_COLUMNS: bound})  # for the advice, if there is no room to measure it
    if None in lengths or bound.most > harmless_bytes(database.memory_limit):
        database.note_loaded(table, together(measured(database, rows, sizes).values()))
