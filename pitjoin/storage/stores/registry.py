"""Tells which database or table format a source's `data` is in, and finds the reader for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb

from pitjoin.findings import PitjoinError, reason
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.runtime.database import is_full_disk
from pitjoin.storage.stores.detection import READABLE, is_metadata_file, table_kind
lazy from pitjoin.storage.stores.log import Log
lazy from pitjoin.storage.stores.s3 import locate

SERVERS = {
    "postgresql": "stores.postgres.read_postgres",
    "postgres": "stores.postgres.read_postgres",
    "ADBC": "stores.adbc.read_adbc",
}
"""By `Data.store`: a function from a `ReadRequest` to a `RawTable`."""
LOGS = {"Delta": "stores.delta.open_delta", "Iceberg": "stores.iceberg.open_iceberg"}
"""By kind of table: a function from a `ReadRequest` to a `Log`."""
S3 = ("s3", "s3a")
_LIBRARIES = {"Delta": "deltalake", "Iceberg": "pyiceberg"}


def imported(name: str) -> Any:
    """The function at a dotted name below `storage`. Its module is imported only now."""
    module, _, function = name.rpartition(".")
    return getattr(import_module(f"pitjoin.storage.{module}"), function)


def log_kind(request: ReadRequest) -> str | None:
    """`Delta` or `Iceberg`, if the data is one whole table of that kind."""
    options = request.options
    if options.store == "iceberg" or (options.format in (None, "iceberg") and is_metadata_file(options.shown)):
        return "Iceberg"
    if not isinstance(options.data, str) or options.store not in (None, *S3):
        return None
    if (stated := (options.format or "").title()) in READABLE:
        return stated
    if options.store is None:
        kind = table_kind(Path(options.data).expanduser())
    else:
        location = locate(request)
        kind = table_kind(PurePosixPath(location.path), location.names_in)
    return kind if kind in READABLE else None


def open_log(request: ReadRequest, kind: str) -> Log:
    """Sources over one table share its log, and so read the same version even if it is being written."""
    options = request.options
    key = "log", options.data if options.is_url else options.identity, options.table, options.version
    if key not in request.database.opened:
        request.extra(_LIBRARIES[kind], kind.lower())
        request.database.opened[key] = imported(LOGS[kind])(request)
    log: Log = request.database.opened[key]
    return log


@contextmanager
def log_errors(request: ReadRequest, kind: str) -> Iterator[None]:
    """The libraries' errors, and those of the catalogs' own clients, have no base class in common."""
    try:
        yield
    except PitjoinError, MemoryError, duckdb.Error:
        raise
    except Exception as error:
        if is_full_disk(error):
            raise
        cause = request.options.without_secrets(reason(error))
        raise request.refusal(f"cannot read the {kind} table {request.options.shown}: {cause}") from None
