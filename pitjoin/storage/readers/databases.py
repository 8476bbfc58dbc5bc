"""DuckDB and SQLite files, and PostgreSQL servers. All are opened for reading only."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from pitjoin.planning.templates import fill
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import Files, sql_paths
from pitjoin.storage.readers.request import Raw, Request
from pitjoin.storage.runtime.database import reason

_SQLITE_TYPES = {
    frozenset(): pa.null(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"real"}): pa.float64(),
    frozenset({"integer", "real"}): pa.float64(),
    frozenset({"text"}): pa.string(),
    frozenset({"blob"}): pa.binary(),
}
_POSTGRES_NATIVE = r"(smallint|integer|bigint|real|double precision|boolean|text|bytea|interval|time without .*)(\[\])?"
_POSTGRES_TIME = r"date|timestamp.* zone"


def _only_file(request: Request, files: Files) -> Path:
    if len(files.paths) > 1:
        raise request.refusal(f"{request.options.shown} holds {len(files.paths)} databases", "name one file")
    return files.paths[0]


def read_duckdb(request: Request, files: Files) -> Raw:
    database, path = request.database, _only_file(request, files)
    if (attached := ("attached", path.resolve())) not in database.opened:
        name = database.new_name()
        database.run(f"ATTACH {literal(str(path))} AS {identifier(name)} (TYPE duckdb, READ_ONLY)")
        database.opened[attached] = name
    catalog = database.opened[attached]
    listed = database.rows(
        "SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables "
        f"WHERE table_catalog = {literal(catalog)} ORDER BY ALL"
    )
    tables = {f"{row[0]}.{row[1]}": row for row in listed}
    schema, table, is_view = tables[request.pick_table(list(tables))]
    sql = ".".join(map(identifier, (catalog, schema, table)))
    alone = f"read_duckdb({sql_paths([path])}, schema_name = {literal(schema)}, table_name = {literal(table)})"
    types = database.types(f"FROM {sql}")
    # A collation would be lost on the way to some engines and not to others.
    plain = ", ".join(f"{identifier(n)} COLLATE C AS {identifier(n)}" for n, kind in types.items() if kind == "VARCHAR")
    sql, alone = (f"(SELECT * REPLACE ({plain}) FROM {rows})" if plain else rows for rows in (sql, alone))
    return Raw(sql, list(types), None if is_view else alone, slow=is_view, fingerprint={"table": f"{schema}.{table}"})


def read_sqlite(request: Request, files: Files) -> Raw:
    """SQLite types values, not columns: a column that mixes numbers and text is typed as in a CSV file."""
    path = _only_file(request, files)
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("BEGIN")
            if path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
                raise sqlite3.DatabaseError("the file is cut off")  # SQLite would fill the last page with zeros
            listed = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
            table = request.pick_table([name for (name,) in connection.execute(listed)])
            declared = dict(connection.execute("SELECT name, type FROM pragma_table_xinfo(?)", [table]).fetchall())
            chosen = request.choose(list(declared))
            kinds = ", ".join(f"group_concat(DISTINCT nullif(typeof({identifier(name)}), 'null'))" for name in chosen)
            found = connection.execute(f"SELECT {kinds} FROM {identifier(table)}").fetchone()
            types = [_SQLITE_TYPES.get(frozenset(kinds.split(",") if kinds else ())) for kinds in found]
            query = f"SELECT {', '.join(map(identifier, chosen))} FROM {identifier(table)} NOT INDEXED"
            rows = _fetched(connection.execute(query), chosen, types)
    except sqlite3.Error as error:
        raise request.refusal(f"cannot read {request.options.shown}: {error}") from None
    for position, name in enumerate(chosen):
        if declared[name].upper().startswith("BOOL") and types[position] == pa.int64():
            rows = rows.set_column(position, name, rows[name].cast(pa.bool_()))
    return Raw(
        request.database.register(request.database.new_name(), rows),
        list(declared),
        text=[name for name, type in zip(chosen, types, strict=True) if type is None],
        strings=[name for name, type in zip(chosen, types, strict=True) if type == pa.string()],
        fingerprint={"table": table},
    )


def _fetched(cursor: sqlite3.Cursor, names: Sequence[str], types: Sequence[pa.DataType | None]) -> pa.Table:
    """A column with no one type comes as text."""
    schema = pa.schema([(name, type or pa.string()) for name, type in zip(names, types, strict=True)])
    batches = []
    while rows := cursor.fetchmany(100_000):
        columns = (
            values if type else [None if value is None else str(value) for value in values]
            for values, type in zip(zip(*rows, strict=True), types, strict=True)
        )
        batches.append(pa.record_batch(list(columns), schema=schema))
    return pa.Table.from_batches(batches, schema)


def read_postgres(request: Request) -> Raw:
    driver = request.extra("adbc_driver_postgresql.dbapi", "postgres")
    url = re.sub(r"^[^:]*", "postgresql", request.options.data)
    try:
        with driver.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            return _copy_table(request, cursor)
    except driver.Error as error:
        cause = reason(Exception(request.options.without_secrets(str(error))))
    raise request.refusal(f"cannot read {request.options.shown}: {cause}")  # out here, it holds no trace of the error


def _copy_table(request: Request, cursor: Any) -> Raw:
    cursor.execute(fill("postgres_tables"))
    tables = {f"{row[0]}.{row[1]}": row for row in cursor.fetchall()}
    schema, table, number = tables[request.pick_table(list(tables))]
    cursor.execute(fill("postgres_columns", table=number))
    declared = dict(cursor.fetchall())
    types = {name: declared[name] for name in request.choose(list(declared))}
    columns = ", ".join(f"{_as_sent(name, type)} AS {identifier(name)}" for name, type in types.items())
    ranges = [
        f"coalesce({identifier(name)}, 'infinity') = 'infinity' OR "
        + " AND ".join(f"{identifier(name)} {sign} '{time}'" for sign, time in bounds.items())
        for name, type in types.items()
        if re.fullmatch(_POSTGRES_TIME, type) and (bounds := request.bounds(name))
    ]
    where = " AND ".join(f"({condition})" for condition in ranges) or "true"
    cursor.execute(f"SELECT {columns} FROM {identifier(schema)}.{identifier(table)} WHERE {where}")
    sql = request.database.load_stream(cursor.fetch_record_batch())
    typed = ", ".join(f"{_as_kept(request, sql, name, type)} AS {identifier(name)}" for name, type in types.items())
    return Raw(f"(SELECT {typed} FROM {sql})", list(declared), fingerprint={"table": f"{schema}.{table}"})


def _as_sent(name: str, type: str) -> str:
    """`infinity` is a time that never comes, which is what NULL means here."""
    if re.fullmatch(_POSTGRES_TIME, type):
        return f"nullif({identifier(name)}, 'infinity')"
    return identifier(name) + ("" if re.fullmatch(_POSTGRES_NATIVE, type) else "::text")


def _as_kept(request: Request, table: str, name: str, type: str) -> str:
    """A `numeric` comes as text. It stays exact if 38 digits hold it."""
    if not re.fullmatch(r"numeric(\(.*\))?", type):
        return identifier(name)
    number = f"nullif({identifier(name)}, 'NaN')"
    digits = (f"coalesce(max(length(split_part({number}, '.', {side}))), 0)" for side in (1, 2))
    [(whole, scale, infinite)] = request.database.rows(
        f"SELECT {', '.join(digits)}, bool_or(contains({number}, 'nf')) FROM {table}"
    )
    if declared := re.fullmatch(r"numeric\((\d+),(\d+)\)", type):
        scale = int(declared[2])
    return f"{number}::{'DOUBLE' if infinite or whole + scale > 38 else f'DECIMAL(38,{scale})'}"
