"""Parquet files, read in place. Every footer is compared, since DuckDB would cast each file to the first's types."""

import json
import re
from base64 import b64decode
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.planning.steps import SOURCE_ROW
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.by_column import PLAIN_TYPES
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.frames import check_not_periods, is_ranked, zones_of
from pitjoin.storage.readers.parquet.columns import ParquetColumns
from pitjoin.storage.readers.parquet.opening import MANY_FILES, open_files, stacked_rows, united
from pitjoin.storage.readers.parquet.widths import FileWidths, note_widths
from pitjoin.storage.readers.partitions import FILE_NAME, partition_values, scan, typed_list
from pitjoin.storage.readers.request import RawTable, ReadRequest

_WRITES_LOCAL_TIMES = r"(?i)impala|fastparquet|duckdb"
_TO_MICROSECONDS = {"s": " * 1000000", "ms": " * 1000", "us": "", "ns": " // 1000"}
"""Parquet holds a duration as a plain count of some unit."""
_WIDEST = {"integer": "number", "decimal": "number", "DOUBLE": "number", "date": "naive", "JSON": "text"}


@dataclass(frozen=True)
class _Schema:
    """The columns of some files, as the footer of the first describes them."""

    path: Path
    types: Mapping[str, str]
    fields: pa.Schema
    """The types that pandas, Polars or Arrow saved, which say more than Parquet's; empty for other writers."""
    converted: Mapping[str, str]
    plain: Sequence[str]
    """The columns that Arrow reads just as DuckDB does."""

    def type_of(self, column: str) -> str | None:
        return next((type for name, type in self.types.items() if name.lower() == column.lower()), None)


def read_parquet(request: ReadRequest, files: Files) -> RawTable:
    of_file, sizes, rows = _open(request, files)
    request.database.page_checks.append(partial(_check_pages, request, files))
    schemas = list({schema.path: schema for schema in of_file}.values())
    stored: dict[str, str] = {}
    for name in (name for schema in schemas for name in schema.types):
        stored.setdefault(name.lower(), name)  # DuckDB keeps the first file's letter case
    for schema in schemas:
        request.check_complete(files.shown(schema.path), schema.types, stored)
        check_not_periods(request, schema.fields)
    compared = filter(request.wants, stored.values()) if len(schemas) > 1 else ()
    widened = {name.lower(): where for name in compared if (where := _compare(request, files, schemas, name))}
    folders = partition_values(files, stored)
    added = {name: typed_list(request, name, [*folders[name].values()]) for name in filter(request.wants, folders)}
    sql, loaded = _rows(files.paths, of_file, added), None
    if rows is not None:
        types = request.database.types(f"FROM {_rows([schema.path for schema in schemas], schemas, {})}")
        loaded = stacked_rows(request, rows, sizes, types, added)
    return RawTable(
        loaded or sql,
        [*stored.values(), *folders],
        standalone=sql,
        rows=sum(sizes),
        untyped=added,
        by_file=lambda: ((files.shown(path), scan("read_parquet", [path], "", {})) for path in files.paths),
        by_column=_by_column(request, files, of_file, sizes, added) if len(schemas) == 1 else None,
        widened_dates=widened,
        zones=zones_of(field for schema in schemas for field in schema.fields),
        ranked={name for schema in schemas for name in _ranked(request, schema)},
    )


def _check_pages(request: ReadRequest, files: Files) -> None:
    """A copy of a remote file has gone by now."""
    for path in filter(Path.exists, files.paths):
        reading = partial(request.reading, files.shown(path))
        with reading(pa.ArrowException), reading(OSError), pq.ParquetFile(path, pre_buffer=False) as file:
            deque(file.iter_batches(columns=list(filter(request.wants, file.schema_arrow.names))), maxlen=0)


def _by_column(
    request: ReadRequest, files: Files, schemas: Sequence[_Schema], sizes: Sequence[int], added: Mapping[str, str]
) -> ParquetColumns | None:
    """None if there are too many footers to keep, no rows, or a column with a name that numbering the rows needs."""
    names = {name.lower(): name for name in schemas[0].plain}
    is_taken = not {"file_row_number", SOURCE_ROW, FILE_NAME}.isdisjoint(map(str.lower, (*schemas[0].types, *added)))
    if len(sizes) >= MANY_FILES or not any(sizes) or is_taken:
        return None
    firsts = {SOURCE_ROW: f"{list(accumulate(sizes, initial=0))}::BIGINT[]"}
    rows, row = _rows(files.paths, schemas, {**added, **firsts}, ", file_row_number = true"), identifier(SOURCE_ROW)
    return ParquetColumns(request, f"(SELECT * REPLACE ({row} + file_row_number AS {row}) FROM {rows})", names, files)


def _rows(paths: Sequence[Path], schemas: Sequence[_Schema], added: Mapping[str, str], options: str = "") -> str:
    """All the files, in order. Each has its schema, and a value in each of the `added` lists."""
    differ = any(schema is not schemas[0] for schema in schemas)
    options += ", can_have_nan = true" + (", union_by_name = true" if differ else "")
    scans, first = [], 0
    for converted, alike in groupby(schemas, key=lambda schema: schema.converted):
        last = first + len(list(alike))
        lists = {name: f"({values})[{first + 1}:]" if first else values for name, values in added.items()}
        rows = scan("read_parquet", paths[first:last], options, lists)
        scans.append(f"(SELECT * REPLACE ({aliased(converted)}) FROM {rows})" if converted else rows)
        first = last
    return scans[0] if len(scans) == 1 else f"(FROM {' UNION ALL BY NAME FROM '.join(scans)})"


def _open(request: ReadRequest, files: Files) -> tuple[list[_Schema], list[int], pa.Table | None]:
    """Each file's schema and number of rows, and all the rows if they were read too. Equal schemas are one object."""
    known: dict[object, _Schema] = {}
    schemas: list[_Schema] = []
    widths: list[FileWidths] = []
    sizes, tables, previous = [], [], None
    for footers, some_widths, table in open_files(request, files):
        tables.append(table)
        widths += some_widths
        for path, footer in footers.items():
            written = footer.schema, footer.metadata, footer.created_by
            schemas.append(schemas[-1] if written == previous else _schema(request, path, footer, known))
            sizes.append(footer.num_rows)
            previous = written
    note_widths(request, widths)
    return schemas, sizes, united(tables)


def _schema(request: ReadRequest, path: Path, footer: pq.FileMetaData, known: dict[object, _Schema]) -> _Schema:
    saved, converted = _saved_schema(footer), conversions(footer)
    key = repr(footer.schema).partition("\n")[2], saved, *converted.values()  # its first line is an address
    if key not in known:
        fields = footer.schema.to_arrow_schema()
        request.check_distinct(names := fields.names, names)
        plain = [field.name for field in fields if field.type in PLAIN_TYPES and field.name not in converted]
        schema = _Schema(path, {}, saved, {name: sql for name, sql in converted.items() if name in names}, plain)
        known[key] = replace(schema, types=request.database.types(f"FROM {_rows([path], [schema], {})}"))
    return known[key]


def conversions(footer: pq.FileMetaData) -> dict[str, str]:
    """The SQL of each column whose meaning DuckDB does not read from the file."""
    leaves = map(footer.schema.column, range(footer.num_columns))
    writes_utc = not (re.match(_WRITES_LOCAL_TIMES, footer.created_by) or b"pandas" in (footer.metadata or {}))

    def converted(sql: str, type: pa.DataType, is_saved: bool) -> str:
        """Takes one of `leaves` for each plain value in `type`."""
        if pa.types.is_nested(type := getattr(type, "storage_type", type)):
            return _with_parts(sql, type, partial(converted, is_saved=is_saved))
        is_utc = bool(getattr(type, "tz", None)) if is_saved else writes_utc
        if _has_no_zone_flag(next(leaves)) and is_utc:
            return f"timezone('UTC', {sql})"
        return f"to_microseconds({sql}{_TO_MICROSECONDS[type.unit]})" if pa.types.is_duration(type) else sql

    types = {field.name: field.type for field in _saved_schema(footer)}
    found = {
        field.name: converted(identifier(field.name), types.get(field.name, field.type), field.name in types)
        for field in footer.schema.to_arrow_schema()
    }
    return {name: sql for name, sql in found.items() if sql != identifier(name)}


def _saved_schema(footer: pq.FileMetaData) -> pa.Schema:
    text = (footer.metadata or {}).get(b"ARROW:schema", b"")
    try:
        return pa.ipc.read_schema(pa.py_buffer(b64decode(text))).remove_metadata()
    except pa.ArrowException, OSError, ValueError:  # there is none, or the rows can be read without it
        return pa.schema([])


def _has_no_zone_flag(leaf: pq.ColumnSchema) -> bool:
    """INT96, and timestamps from before Parquet had naive ones, are UTC unless their writer is known to differ."""
    return leaf.physical_type == "INT96" or bool(json.loads(leaf.logical_type.to_json()).get("is_from_converted_type"))


def _with_parts(sql: str, type: pa.DataType, convert: Callable[[str, pa.DataType], str]) -> str:
    """A struct, map or list with each of its parts converted, in order; `sql` itself if none changes."""
    if pa.types.is_struct(type):
        parts = {field: f"({sql})[{literal(field.name)}]" for field in type}
        changes = [
            f"{identifier(field.name)} := {new}"
            for field, old in parts.items()
            if (new := convert(old, field.type)) != old
        ]
        return f"CASE WHEN {sql} IS NOT NULL THEN struct_update({sql}, {', '.join(changes)}) END" if changes else sql
    if (item := convert("item", type.field(0).type)) == "item":
        return sql
    if pa.types.is_map(type):
        return f"map_from_entries(list_transform(map_entries({sql}), lambda item: {item}))"
    return f"list_transform({sql}, lambda item: {item})"


def _ranked(request: ReadRequest, schema: _Schema) -> list[str]:
    """The order of an ordered category is that of its dictionary, which is with the rows. With none, it is unknown."""
    ordered = [field.name for field in schema.fields if getattr(field.type, "ordered", 0) and request.needs(field.name)]
    if not ordered:
        return []
    with pq.ParquetFile(schema.path) as file:
        first = next(file.iter_batches(columns=ordered), None)
    return [name for name in ordered if first is None or is_ranked(pa.chunked_array([first[name]]))]


def _compare(request: ReadRequest, files: Files, schemas: Sequence[_Schema], column: str) -> str | None:
    """Refuses files whose types for a column would change its values. Says where, if dates widen to timestamps."""
    types = {type: f"{type} in {files.shown(each.path)}" for each in schemas if (type := each.type_of(column))}
    types.pop('"NULL"', None)
    families = {Typed(column, type).family: where for type, where in types.items()}
    # An integer is kept exactly as text, but not as a FLOAT.
    if len({_widest(type) for type in types}) > 1 and families.keys() not in ({"integer", "text"}, {"float"}):
        raise request.refusal(
            f"the column `{column}` is {' but '.join(types.values())}",
            "write the files with one type, or read them as separate sources",
        )
    if families.keys() == {"date", "naive"}:
        return f"the column `{column}` is {families['date']} but {families['naive']}"
    return None


def _widest(type: str) -> str:
    """Equal for two types that DuckDB can unite with no loss."""
    family = Typed("", type).family
    return "nested" if re.match(r"STRUCT|MAP|.*\]$", type) else _WIDEST.get(type, _WIDEST.get(family, family))
