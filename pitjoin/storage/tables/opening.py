"""Chooses the reader for a table by where it lives."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pitjoin.findings import reason
from pitjoin.specs.data import as_data
from pitjoin.storage.readers.files import fingerprint
from pitjoin.storage.readers.frames import read_frame
from pitjoin.storage.readers.request import Range, ReadRequest
from pitjoin.storage.runtime.database import Database, is_full_disk
from pitjoin.storage.stores.log import Appends, appends, chosen_step
from pitjoin.storage.stores.registry import S3, SERVERS, imported, log_errors, log_kind, open_log
from pitjoin.storage.tables.columns import typed_table
from pitjoin.storage.tables.local import open_local, read_files
from pitjoin.storage.tables.table import Table
lazy from pitjoin.storage.stores.history import read_log
lazy from pitjoin.storage.stores.s3 import copy_files


def open_table(
    database: Database,
    data: Any,
    name: str,
    *,
    wanted: Collection[str] | None = None,
    keys: Collection[str] = (),
    clocks: Collection[str] = (),
    between: Mapping[str, Range] | None = None,
    named: Collection[str] = (),
    only_files: frozenset[str] | None = None,
) -> Table:
    """Opens a `Data`, a `Source`, or anything that their `data` takes; `name` is for messages.

    The hints hold lower-case names, some of which may not be columns. Only `wanted` columns need be loaded. `keys`
    keep every letter, and `clocks` become dates or timestamps. A server or remote file may leave out the rows in which
    a column of `between` is outside its range; either end may be None, and a day or two is added to both for zones.
    A header such as `Event Time` takes its name from any hint, or from `named`, which does nothing else.
    With `only_files`, a folder is read in part, and `FILE_NUMBER` can be among the `wanted` columns.
    """
    options = as_data(data)
    hints = None if wanted is None else frozenset(wanted), frozenset(keys), frozenset(clocks)
    request = ReadRequest(database, options, name, *hints, between or {}, frozenset(map(str.lower, named)), only_files)
    if (same := request.key) not in database.opened:
        with _explained(request):
            database.opened[same] = _open(request), options  # holding `options` keeps an object's id its own
    table: Table = database.opened[same][0]
    return table


def read_table(data: Any, name: str, *, keys: Collection[str] = (), clocks: Collection[str] = ()) -> pa.Table:
    """The whole of a table, in memory."""
    with Database() as database:
        table = database.arrow(f"FROM {open_table(database, data, name, keys=keys, clocks=clocks).sql}")
        database.check_unchanged()
        return table


def _open(request: ReadRequest) -> Table:
    options = request.options
    if kind := log_kind(request):
        return _open_logged(request, kind)
    if options.reads_history or options.version is not None:
        option = "history" if options.reads_history else "version"
        raise request.refusal(
            f"`{option}` needs a Delta or Iceberg table, and {options.shown} is not one",
            f"give the top folder of such a table, or leave out `{option}`",
        )
    if options.store in SERVERS:
        return _digested(request, typed_table(request, imported(SERVERS[options.store])(request)))
    if options.store in S3:
        copies, columns, stamps = copy_files(request)
        table = read_files(request, copies, columns)
        return replace(table, standalone=None, fingerprint={**table.fingerprint, **fingerprint(stamps)})
    if options.is_url:
        raise request.refusal(f"cannot read {options.shown}", "a URL starts with postgresql://, s3:// or iceberg://")
    if isinstance(options.data, str):
        return open_local(request)
    return _digested(request, typed_table(request, read_frame(request)))


def _digested(request: ReadRequest, table: Table) -> Table:
    """With no file to stand for it, a table's fingerprint comes from the values that were loaded, in any order."""
    digest = request.database.value(f"SELECT sum(hash(*COLUMNS(*))) FROM {table.sql}") or 0
    return replace(table, fingerprint={**table.fingerprint, "digest": f"{digest % 2**64:016x}"})


def _open_logged(request: ReadRequest, kind: str) -> Table:
    with log_errors(request, kind):
        log = open_log(request, kind)
        step = chosen_step(request, log)
        raw, history_start = read_log(request, log, step)

    @cache
    def recent_appends() -> Appends:
        with log_errors(request, kind):
            return appends(log, step)

    inputs = () if request.options.is_remote else (Path(request.options.data).expanduser().absolute(),)
    return replace(typed_table(request, raw), inputs=inputs, history_start=history_start, appends=recent_appends)


@contextmanager
def _explained(request: ReadRequest) -> Iterator[None]:
    """Says which table a library was reading when it failed."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        is_out_of_space = is_full_disk(error) or request.database.may_have_failed_to_spill(error)
        if is_out_of_space or isinstance(error, duckdb.OutOfMemoryException):
            raise
        options = request.options
        cause = options.without_secrets(reason(error))
        raise request.refusal(f"cannot read {options.shown}: {cause}") from None
