"""A table behind any ADBC connection. Only its needed columns and times are asked for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa

from pitjoin.findings import reason
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.databases import read_sqlite_table
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.stores.postgres import read_postgres_connection, transaction_status
from pitjoin.storage.stores.pushdown import time_columns, time_filter

_BACKTICKS = re.compile(r"bigquery|databricks|spark|hive|mysql|mariadb", re.IGNORECASE)
"""The vendors that take a name in double quotes for a string."""
_SQLITE_EXAMPLES = {pa.float64(): "0.5", pa.string(): "''", pa.binary(): "x''"}


def read_adbc(request: ReadRequest) -> RawTable:
    connection = request.options.data
    try:
        if transaction_status(connection):
            return read_postgres_connection(request, connection)
        vendor = str(connection.adbc_get_info().get("vendor_name"))
        with connection.cursor() as cursor:
            return _read_sqlite(request, cursor) if vendor == "SQLite" else _read_any(request, cursor, vendor)
    except connection.Error as error:
        raise request.refusal(f"cannot read from the ADBC connection: {reason(error)}") from None


def _read_any(request: ReadRequest, cursor: Any, vendor: str) -> RawTable:
    quote = _in_backticks if _BACKTICKS.search(vendor) else identifier
    parts = _find_table(request)
    table = ".".join(map(quote, parts))
    schema = cursor.execute(f"SELECT * FROM {table} WHERE 1 = 0").fetch_arrow_table().schema
    chosen = request.choose(schema.names)
    where = time_filter(request, time_columns(map(schema.field, chosen)), quote=quote)
    cursor.execute(f"SELECT {', '.join(map(quote, chosen))} FROM {table}{where}")
    sql = request.database.load_stream(cursor.fetch_record_batch())
    enums = [field.name for field in schema if pa.types.is_dictionary(field.type)]  # their order is not passed on
    return RawTable(sql, schema.names, ranked=enums, fingerprint={"table": ".".join(parts)})


def _in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _find_table(request: ReadRequest) -> Sequence[str]:
    """Its catalog, schema and name, as the server lists them. So `table` itself never enters a query."""
    connection, catalog = request.options.data, None
    is_full = (request.options.table or "").count(".") >= 2
    with suppress(connection.Error):  # not every driver has a current catalog
        catalog = None if is_full else connection.adbc_current_catalog or None
    listed = connection.adbc_get_objects(depth="tables", catalog_filter=catalog).read_all().to_pylist()
    tables = [
        (entry["catalog_name"], schema["db_schema_name"], table["table_name"])
        for entry in listed
        for schema in entry["catalog_db_schemas"] or ()
        for table in schema["db_schema_tables"] or ()
    ]
    names = [".".join(filter(None, parts if is_full else parts[1:])) for parts in tables]
    return [part for part in tables[names.index(request.pick_table(names))] if part]


def _read_sqlite(request: ReadRequest, cursor: Any) -> RawTable:
    """The driver types a column from its first batch, so a row of examples goes first."""

    def fetch(query: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        examples = ", ".join(_SQLITE_EXAMPLES.get(type, "0") for type in schema.types)
        batches = cursor.execute(f"SELECT {examples} UNION ALL SELECT * FROM ({query})").fetch_record_batch()
        for batch in chain([batches.read_next_batch().slice(1)], batches):
            yield batch.rename_columns(schema.names).select([f.name for f in schema if f.type != pa.null()])

    return read_sqlite_table(request, cursor, fetch)
