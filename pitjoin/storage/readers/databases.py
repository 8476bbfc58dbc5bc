"""DuckDB and SQLite files. Both are only read."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import Files, sql_paths
from pitjoin.storage.readers.frames import from_relation
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.batches import load_batches
from pitjoin.storage.runtime.measuring import some_rows
from pitjoin.storage.stores.pushdown import time_filter

_SQLITE_TYPES = {
    frozenset(): pa.null(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"real"}): pa.float64(),
    frozenset({"integer", "real"}): pa.float64(),
    frozenset({"text"}): pa.string(),
    frozenset({"blob"}): pa.binary(),
}
_AS_TEXT = "CASE typeof({0}) WHEN 'real' THEN quote({0}) ELSE CAST({0} AS TEXT) END"  # a cast drops digits
_NOT_ISO = "coalesce({0}, '') NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*'"
"""True of the SQLite values that do not sort as times."""


def _only_file(request: ReadRequest, files: Files) -> Path:
    if len(files.paths) > 1:
        raise request.refusal(f"{request.options.shown} holds {len(files.paths)} databases", "name one file")
    return files.paths[0]


def read_duckdb(request: ReadRequest, files: Files) -> RawTable:
    """A table is read in place. A view is run once, by a connection of its own."""
    database, path = request.database, _only_file(request, files)
    if (attached := ("attached", path.resolve())) not in database.opened:
        name = database.new_name()
        try:
            database.run(f"ATTACH {literal(str(path))} AS {identifier(name)} (TYPE duckdb, READ_ONLY)")
        except duckdb.ResourceInUseException:
            return _copy_duckdb(request, database.transaction(attached, partial(_open_duckdb, request, path)))
        database.opened[attached] = name
    schema, table, is_view = _pick_duckdb_table(request, database.rows, literal(database.opened[attached]))
    if is_view:
        return _run_view(request, path)
    sql = ".".join(map(identifier, (database.opened[attached], schema, table)))
    alone = f"read_duckdb({sql_paths([path])}, schema_name = {literal(schema)}, table_name = {literal(table)})"
    types = database.types(f"FROM {sql}")
    # A collation would be lost on the way to some engines and not to others.
    plain = ", ".join(f"{identifier(n)} COLLATE C AS {identifier(n)}" for n, kind in types.items() if kind == "VARCHAR")
    sql, alone = (f"(SELECT * REPLACE ({plain}) FROM {rows})" if plain else rows for rows in (sql, alone))
    return RawTable(sql, list(types), alone, fingerprint={"table": f"{schema}.{table}"})


def _run_view(request: ReadRequest, path: Path) -> RawTable:
    """Our own connection forbids the casts between naive and zoned times that a view may have."""
    database = request.database
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(database.folder / database.new_name()),
        "memory_limit": f"{database.memory_limit // 3}B",
        "threads": database.threads,
    }
    name = identifier("file" if path.stem.lower() in ("main", "memory", "system", "temp") else path.stem)
    with duckdb.connect(config=config) as connection:
        connection.execute(f"ATTACH {literal(str(path))} AS {name} (TYPE duckdb, READ_ONLY); USE {name}")
        return _copy_duckdb(request, connection)


@contextmanager
def _open_duckdb(request: ReadRequest, path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Joins the connection that has the file open for writing, as in a notebook, and sees what it has committed."""
    try:
        connection = duckdb.connect(path)
    except duckdb.ConnectionException, duckdb.ResourceInUseException, duckdb.IOException:
        raise request.refusal(
            f"{request.options.shown} is open for writing, in a way that DuckDB will not share",
            'close that connection; if it is in this program, you can also give data=connection.table("name")',
        ) from None
    with connection:
        yield connection.execute("BEGIN TRANSACTION READ ONLY")


def _pick_duckdb_table(request: ReadRequest, rows: Callable[[str], list[Any]], catalog: str) -> tuple[str, str, bool]:
    listed = rows(
        "SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables "
        f"WHERE table_catalog = {catalog} ORDER BY ALL"
    )
    tables: dict[str, tuple[str, str, bool]] = {f"{row[0]}.{row[1]}": row for row in listed}
    return tables[request.pick_table(list(tables))]


def _copy_duckdb(request: ReadRequest, connection: duckdb.DuckDBPyConnection) -> RawTable:
    """A view's casts between zoned and naive times use the source's zone, and never the machine's."""
    connection.execute(f"SET SESSION TimeZone = {literal(getattr(request.options, 'timezone', None) or 'UTC')}")
    schema, table, _ = _pick_duckdb_table(request, lambda sql: connection.execute(sql).fetchall(), "current_database()")
    rows = from_relation(request, connection.sql(f"FROM {identifier(schema)}.{identifier(table)}"))
    return replace(rows, fingerprint={"table": f"{schema}.{table}"})


def read_sqlite(request: ReadRequest, files: Files) -> RawTable:
    path = _only_file(request, files)
    try:
        connection = request.database.transaction(path.resolve(), partial(_open_sqlite, path))
        return read_sqlite_table(request, connection, partial(_fetch, connection))
    except sqlite3.Error as error:
        raise request.refusal(f"cannot read {request.options.shown}: {error}") from None


@contextmanager
def _open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)) as connection:
        connection.execute("BEGIN")
        if path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
            raise sqlite3.DatabaseError("the file is cut off")  # SQLite would fill the last page with zeros
        yield connection


def read_sqlite_table(
    request: ReadRequest, cursor: Any, fetch: Callable[[str, pa.Schema], Iterable[pa.RecordBatch]]
) -> RawTable:
    """SQLite types values, not columns: a column that mixes numbers and text is typed as in a CSV file."""
    listed = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    table = request.pick_table([name for (name,) in cursor.execute(listed).fetchall()])
    declared = dict(cursor.execute(f"SELECT name, type FROM pragma_table_xinfo({literal(table)})").fetchall())
    chosen = request.choose(list(declared))
    kinds = ", ".join(f"group_concat(DISTINCT nullif(typeof({identifier(name)}), 'null'))" for name in chosen)
    [found] = cursor.execute(f"SELECT {kinds} FROM {identifier(table)}").fetchall()
    types = {
        name: _SQLITE_TYPES.get(frozenset(kinds.split(",") if kinds else ()))
        for name, kinds in zip(chosen, found, strict=True)
    }
    strings = [name for name, type in types.items() if type == pa.string()]
    columns = (identifier(name) if type else _AS_TEXT.format(identifier(name)) for name, type in types.items())
    query = f"SELECT {', '.join(columns)} FROM {identifier(table)} NOT INDEXED"
    schema = pa.schema([(name, type or pa.string()) for name, type in types.items()])
    where = time_filter(request, [name for name in strings if not request.time_format(name)], also=_NOT_ISO)
    flags = [name for name in chosen if declared[name].upper().startswith("BOOL") and types[name] == pa.int64()]
    loaded = pa.schema(field.with_type(pa.bool_()) if field.name in flags else field for field in schema)
    sql = load_batches(request.database, request.name, loaded, fetch(query + where, schema))
    if where and not request.database.rows(f"SELECT 1 FROM {sql} LIMIT 1"):
        # One row, out of range as it is, shows which text columns hold times.
        sql = load_batches(request.database, request.name, loaded, fetch(f"{query} LIMIT 1", schema))
    return RawTable(
        sql,
        list(declared),
        text=[name for name, type in types.items() if type is None],
        strings=strings,
        fingerprint={"table": table},
    )


def _fetch(connection: sqlite3.Connection, query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    cursor = connection.execute(query)
    while rows := some_rows(cursor)[0]:
        yield pa.record_batch(list(map(_array, zip(*rows, strict=True), schema, strict=True)), schema=schema)


def _array(values: Sequence[Any], field: pa.Field) -> pa.Array:
    """By way of buffers, since `pa.array` imports pandas, which takes a fifth of the least memory limit."""
    if (type := field.type) == pa.null():
        return pa.nulls(len(values))
    is_number, valid = pa.types.is_primitive(type), None
    if None in values:
        valid = pa.py_buffer(np.packbits([value is not None for value in values], bitorder="little"))
        blank = 0 if is_number else "" if type == pa.string() else b""
        values = [blank if value is None else value for value in values]
    if is_number:
        buffers: list[Any] = [np.array(values, np.int64) if type == pa.int64() else _floats(values, field.name)]
    else:
        items = list(map(str.encode, values)) if type == pa.string() else values
        buffers = [np.fromiter(accumulate(map(len, items), initial=0), np.int32), b"".join(items)]
    return pa.Array.from_buffers(type, len(values), [valid, *map(pa.py_buffer, buffers)])


def _floats(values: Sequence[float], column: str) -> np.ndarray:
    """Raises rather than round an integer, which may be an id."""
    floats = np.array(values, np.float64)
    for value in (values[row] for row in np.flatnonzero(abs(floats) >= 2**53).tolist()):
        if float(value) != value:
            raise sqlite3.DataError(f"`{column}` mixes floats with the integer {value}, which a float cannot hold")
    return floats
