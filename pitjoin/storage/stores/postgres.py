"""PostgreSQL tables. All that one build reads from a database is read on one snapshot."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from pitjoin.findings import reason
from pitjoin.planning.templates import aliased, fill
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.stores.pushdown import time_filter

_TIMES = ("date", "timestamp without time zone", "timestamp with time zone")
_NATIVE = (
    *("smallint", "integer", "bigint", "real", "double precision", "boolean", "text", "bytea"),
    *("interval", "time without time zone", *_TIMES),
)
"""The types that the driver turns into Arrow's. The others are sent as text."""
_NUMBERS = {
    "numeric": "{0}",
    "money": "{0}::numeric",
    "oid": "{0}::bigint",
    "xid": "{0}",
    "xid8": "{0}",
    "pg_lsn": "({0} - '0/0'::pg_lsn)",
}
"""The types that are sent as digits, and how to get a number from each."""
_EARLIEST, _LATEST = "'0001-01-01 00:00+00'", "'9999-12-31 00:00+00'"
_FIRST_DAY = "4713-01-01 00:00:00+00 BC"
"""Stands for `-infinity` on the way, since the driver cannot carry that."""


@dataclass(frozen=True)
class PostgresColumn:
    name: str
    type: str
    """Under any domains, and without a length or precision."""
    declared: str
    """The same, with them."""
    is_array: bool
    is_ranked: bool
    """Whether its text may sort unlike its values, as that of an enum, an address or a range does."""


def read_postgres(request: ReadRequest) -> RawTable:
    driver = request.extra("adbc_driver_postgresql.dbapi", "postgres")
    url = re.sub(r"^[^:]*", "postgresql", request.options.data)
    try:
        return read_postgres_connection(request, request.database.transaction(url, partial(driver.connect, url)))
    except driver.Error as error:
        cause = reason(Exception(request.options.without_secrets(str(error))))
    raise request.refusal(f"cannot read {request.options.shown}: {cause}")  # out here, it holds no trace of the error


def transaction_status(connection: Any) -> str | None:
    """None for a connection to anything but PostgreSQL. Unlike asking for the vendor, this begins no transaction."""
    try:
        return str(connection.adbc_connection.get_option("adbc.postgresql.transaction_status")) or None
    except connection.Error:
        return None


def read_postgres_connection(request: ReadRequest, connection: Any) -> RawTable:
    """A transaction that the user has begun on the connection is read in, and left open."""
    tables_read = request.database.transaction(id(connection), partial(_snapshot, connection))
    with connection.cursor() as cursor:
        [(isolation,)] = cursor.execute("SELECT current_setting('transaction_isolation')").fetchall()
    if next(tables_read) and isolation.startswith("read"):
        raise request.refusal(
            "the connection is in a READ COMMITTED transaction, where each table is read at another time",
            "call its commit() or rollback() first",
        )
    with _savepoint(connection), connection.cursor() as cursor:
        return _copy_table(request, cursor)


@contextmanager
def _snapshot(connection: Any) -> Iterator[Iterator[int]]:
    """Begins a transaction, unless one is under way. Gives a counter for the tables that are read in it."""
    if transaction_status(connection) != "idle":
        yield count()
        return
    handle = connection.adbc_connection
    autocommit = handle.get_option("adbc.connection.autocommit") == "true"
    handle.set_autocommit(True)  # or the driver would begin a transaction of its own
    try:
        _run(connection, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield count()
    finally:
        with suppress(connection.Error):  # the server may have hung up by now
            _run(connection, "ROLLBACK")
            handle.set_autocommit(autocommit)


@contextmanager
def _savepoint(connection: Any) -> Iterator[None]:
    """Afterwards the table's locks are released, and an error has not aborted the transaction."""
    _run(connection, "SAVEPOINT pitjoin")
    try:
        yield
    finally:
        with suppress(connection.Error):
            _run(connection, "ROLLBACK TO SAVEPOINT pitjoin", "RELEASE SAVEPOINT pitjoin")


def _run(connection: Any, *statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def _copy_table(request: ReadRequest, cursor: Any) -> RawTable:
    tables = {f"{row[0]}.{row[1]}": row for row in cursor.execute(fill("postgres_tables")).fetchall()}
    schema, table, number = tables[request.pick_table(list(tables))]
    every = {row[0]: PostgresColumn(*row) for row in cursor.execute(fill("postgres_columns", table=number)).fetchall()}
    columns = [every[name] for name in request.choose(list(every))]
    sent = aliased({column.name: _as_sent(request, column) for column in columns})
    times = [column.name for column in columns if column.type in _TIMES and not column.is_array]
    where = time_filter(request, times, also="NOT coalesce(isfinite({0}), false)")
    cursor.execute(f"SELECT {sent} FROM {identifier(schema)}.{identifier(table)}{where}")
    sql = request.database.load_stream(cursor.fetch_record_batch())
    kept = aliased({column.name: _as_kept(request, sql, column) for column in columns})
    in_order = (*_NATIVE, *_NUMBERS, "time with time zone", "uuid")
    ranked = [column.name for column in columns if column.is_ranked and column.type not in in_order]
    return RawTable(
        f"(SELECT {kept} FROM {sql})", list(every), ranked=ranked, fingerprint={"table": f"{schema}.{table}"}
    )


def _as_sent(request: ReadRequest, column: PostgresColumn) -> str:
    """In a clock, `infinity` is a time that never comes, which is NULL. Elsewhere it must still compare as late."""
    name = identifier(column.name)
    if column.is_array:
        if column.type in ("numeric", "money"):
            return f"{name}::numeric[]::double precision[]"
        name = f"{name}::{column.type if column.type in _NATIVE else 'text'}[]"
        finite = f"array_replace(array_replace({name}, '-infinity', {_EARLIEST}), 'infinity', {_LATEST})"
        return finite if column.type in _TIMES else name
    if column.type in _TIMES:
        is_clock = column.name.lower() in request.clocks
        first, last = (f"'{_FIRST_DAY}'", "NULL") if is_clock else (_EARLIEST, _LATEST)
        name = f"{name}::{column.type}"
        return f"CASE {name} WHEN '-infinity' THEN {first} WHEN 'infinity' THEN {last} ELSE {name} END"
    if column.type in _NATIVE:
        return f"{name}::{column.type}"
    return f"{_NUMBERS.get(column.type, '{0}').format(name)}::text"


def _as_kept(request: ReadRequest, table: str, column: PostgresColumn) -> str:
    name = identifier(column.name)
    if column.is_array:
        return name
    if column.type in _TIMES and column.name.lower() in request.clocks:
        return f"CASE WHEN {name} < '4700-01-01 (BC)' THEN '-infinity' ELSE {name} END"
    if column.type == "time with time zone":
        return f"{name}::TIMETZ"
    return _number(request, table, column) if column.type in _NUMBERS else name


def _number(request: ReadRequest, table: str, column: PostgresColumn) -> str:
    """It stays exact if 38 digits hold it."""
    number = f"nullif({identifier(column.name)}, 'NaN')"
    digits = (f"coalesce(max(length(split_part({number}, '.', {side}))), 0)" for side in (1, 2))
    [(whole, scale, infinite)] = request.database.rows(
        f"SELECT {', '.join(digits)}, bool_or(contains({number}, 'nf')) FROM {table}"
    )
    if declared := re.fullmatch(r"numeric\((\d+),(\d+)\)", column.declared):
        scale = int(declared[2])
    return f"{number}::{'DOUBLE' if infinite or whole + scale > 38 else f'DECIMAL(38,{scale})'}"
