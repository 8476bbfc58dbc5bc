"""Parquet files, read in place. Opening them reads only their footers."""

import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from pitjoin.storage.readers.files import Files, sql_paths
from pitjoin.storage.readers.frames import check_not_periods, zones_of
from pitjoin.storage.readers.partitions import partition_values, scan, typed_list
from pitjoin.storage.readers.request import RawTable, ReadRequest

_FAMILIES = {
    "number": r"U?(TINY|SMALL|BIG)INT|U?INTEGER|DOUBLE|DECIMAL\(.*\)",
    "naive time": r"DATE|TIMESTAMP(_.?S)?",
    "zoned time": r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ_NS",
    "text": r"VARCHAR|JSON",
    "nested": r"(STRUCT|MAP)\(.*|.*\]",
}


def read_parquet(request: ReadRequest, files: Files) -> RawTable:
    schemas = {path: _schema(request, path) for path in _one_of_each_schema(request, files)}
    stored = {name.lower(): name for schema in schemas.values() for name in schema}
    for path, schema in schemas.items():
        request.check_complete(files.shown(path), schema, stored)
    widened = {}
    for name in filter(request.wants, stored.values()) if len(schemas) > 1 else ():
        types = {files.shown(path): _type_of(name, schema) for path, schema in schemas.items()}
        _check_agreement(request, name, types)
        places = {type.partition("_")[0]: f"{type} in {file}" for file, type in types.items() if type}
        if {"DATE", "TIMESTAMP"} <= places.keys():
            widened[name.lower()] = f"the column `{name}` is {places['DATE']} but {places['TIMESTAMP']}"
    folders = partition_values(files, stored)
    added = {name: typed_list(request, name, list(values.values())) for name, values in folders.items()}
    sql = scan(
        "read_parquet", files.paths, ", can_have_nan = true" + ", union_by_name = true" * (len(schemas) > 1), added
    )
    fields = _arrow_fields(request, list(schemas))
    check_not_periods(request, fields)
    zones = zones_of(fields)
    return RawTable(
        sql,
        [*stored.values(), *added],
        sql,
        untyped=added,
        by_file=lambda: ((files.shown(path), scan("read_parquet", [path], "", {})) for path in files.paths),
        widened_dates=widened,
        zones=zones,
    )


def _arrow_fields(request: ReadRequest, paths: Sequence[Path]) -> list[pa.Field]:
    """pandas, Polars and Arrow leave their own types in the footer, which say more than Parquet's."""
    saved = request.database.rows(
        f"SELECT value FROM parquet_kv_metadata({sql_paths(paths)}) WHERE key = 'ARROW:schema'"
    )
    try:
        return [field for (text,) in saved for field in pa.ipc.read_schema(pa.py_buffer(b64decode(text)))]
    except (pa.ArrowException, OSError, ValueError):  # the rows can be read without them
        return []


def _one_of_each_schema(request: ReadRequest, files: Files) -> list[Path]:
    """Left alone, DuckDB would cast every file to the types of the first."""
    if len(files.paths) == 1:
        return list(files.paths)
    fields = "list((name, type, converted_type, logical_type, scale, precision, num_children) ORDER BY column_id)"
    by_file = f"SELECT file_name, {fields} AS fields FROM parquet_schema({sql_paths(files.paths)}) GROUP BY ALL"
    firsts = request.database.rows(f"SELECT min(file_name) FROM ({by_file}) GROUP BY fields")
    return sorted(Path(name) for (name,) in firsts)


def _schema(request: ReadRequest, path: Path) -> dict[str, str]:
    types = request.database.types(f"FROM {scan('read_parquet', [path], '', {})}")
    names = {name.lower() for name in types}
    if any(name.rpartition("_")[0] in names for name in names if name[-1].isdigit()):  # as DuckDB renames a clash
        import pyarrow.parquet as pq

        written = pq.ParquetFile(path).schema_arrow.names
        request.check_distinct(written, written)
    return types


def _type_of(column: str, schema: Mapping[str, str]) -> str | None:
    return next((type for name, type in schema.items() if name.lower() == column.lower()), None)


def _check_agreement(request: ReadRequest, column: str, types: Mapping[str, str | None]) -> None:
    """Files may widen a column, or lack it. Anything else would change values in silence."""
    by_family = {_family(type): f"{type} in {file}" for file, type in types.items() if type and type != '"NULL"'}
    whole = all(re.fullmatch(r'.*INT.*|VARCHAR|"NULL"', type) for type in types.values() if type)
    floats = set(types.values()) <= {"FLOAT", "DOUBLE", '"NULL"', None}
    if len(by_family) > 1 and not (whole or floats):  # an integer is kept exactly as text, but not as a FLOAT
        raise request.refusal(
            f"the column `{column}` is {' but '.join(by_family.values())}",
            "write the files with one type, or read them as separate sources",
        )


def _family(type: str) -> str:
    return next((family for family, pattern in _FAMILIES.items() if re.fullmatch(pattern, type)), type)
