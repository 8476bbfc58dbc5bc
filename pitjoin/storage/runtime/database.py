"""A private DuckDB connection, set up so that nothing about the machine changes a result."""

import errno
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from pitjoin.findings import Finding, PitjoinError, reason, unusable
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.runtime.allocators import giving_back
from pitjoin.storage.runtime.limits import default_memory, duckdb_memory, memory_bytes, thread_count
from pitjoin.storage.runtime.scratch import scratch_folder
from pitjoin.storage.runtime.widths import (
    ALL_COLUMNS,
    PARSER,
    VECTOR_ROWS,
    TooWideError,
    Width,
    Widths,
    harmless_bytes,
    threads_with_room,
    widen,
)

type Settings = dict[str, bool | int | str]
SETTINGS: Settings = {
    "TimeZone": "UTC",
    "Calendar": "gregorian",
    "parquet_can_have_nan": True,  # statistics written by Arrow and Polars hide NaN
    "disable_timestamptz_casts": True,  # naive beside zoned is an error, not a guess
    "asof_loop_join_threshold": 0,  # small inputs get the same plan as large ones
}
SET_UP = "".join(f"SET GLOBAL {name} = {literal(value)};\n" for name, value in SETTINGS.items())
_TUNING = "SET enable_progress_bar = false; SET GLOBAL disable_parquet_prefetching = true;"
_REORDERING = "in_clause"
"""This optimizer makes a join of a long IN list, and a join gives its rows in any order."""
_AHEAD = 128 * 10**6
"""Bytes of a streamed result. With less than a row group, DuckDB's threads wait for each other."""
_ELSEWHERE = "free some space, or set TMPDIR to another folder"


class Database:
    """One connection and one scratch folder; leaving the `with` block removes both.

    An error of DuckDB's that nobody caught inside the block leaves it as a `PitjoinError`.
    """

    def __init__(self, memory_limit: int | str | None = None, threads: int | None = None) -> None:
        self.reads_in_place = False
        """Whether Parquet files are never loaded, however many and small they are."""
        self.opened: dict[object, Any] = {}
        """What has been read already, for when several sources share their data."""
        self.watches: list[Callable[[], None]] = []
        self.page_checks: list[Callable[[], None]] = []
        """Each raises if a file is damaged. They are slow, so they wait for an error that names no cause."""
        self.warnings: list[Finding] = []
        """About the tables that were opened. They also join an error of DuckDB's, which they often explain."""
        self.widths = Widths()
        self._numbers = count()
        self._settings: Settings = {}
        self._overrides: Settings = {}
        self._transactions: dict[object, Any] = {}
        self._endings = ExitStack()
        with ExitStack() as cleanup:
            cleanup.callback(self.end_transactions)
            try:
                self.folder = cleanup.enter_context(scratch_folder(Path(tempfile.gettempdir())))
            except OSError as error:
                raise unusable(f"cannot make a temporary folder: {error.strerror}", _ELSEWHERE) from None
            self.connection = cleanup.enter_context(self._connect(threads))
            self.memory_limit = default_memory(self.connection) if memory_limit is None else memory_bytes(memory_limit)
            """Bytes for the whole job. DuckDB keeps to a third of it at most, and spills to `folder`."""
            self.spare_bytes = self.memory_limit // 25
            """What is left for copies of the columns of frames that DuckDB cannot read as they are."""
            self.threads = thread_count(threads, self.connection)
            self._worker = cleanup.enter_context(ThreadPoolExecutor(1))
            self.run(
                f"{SET_UP}{_TUNING} SET memory_limit = '{duckdb_memory(self.memory_limit)}B';"
                f"SET max_streaming_buffer_size = '{min(self.memory_limit // 50, _AHEAD)}B'"
            )
            self._tune()
            self._cleanup = cleanup.pop_all()

    def _connect(self, threads: int | None) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": str(self.folder / "spill"),
                **({} if threads is None else {"threads": thread_count(threads)}),
            }
        )

    def __enter__(self) -> Self:
        """Until the block ends, freed memory is given back near the limit. That is not for a database that is kept."""
        self._cleanup.enter_context(giving_back(self.memory_limit))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        may_be_full = self.may_have_failed_to_spill(error)
        self._cleanup.close()
        self.opened.clear()
        if _is_interrupt(error):
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.Error | PitjoinError):
            self.check_unchanged()  # a file that was rewritten under a query makes it fail in any number of ways
        if isinstance(error, duckdb.OutOfMemoryException | MemoryError):
            raise unusable(f"ran out of memory: {reason(error)}", self.widths.advice(self.memory_limit)) from None
        if error and is_full_disk(error):
            raise no_temporary_space() from None
        if type(error) is duckdb.Error:  # as for a Parquet page whose header is damaged
            for check in self.page_checks:
                check()
        if isinstance(error, duckdb.Error):
            help = f"if the disk is full, {_ELSEWHERE}" if may_be_full else ""
            raise PitjoinError([*unusable(reason(error), help).findings, *self.warnings]) from error

    def may_have_failed_to_spill(self, error: BaseException | None) -> bool:
        """DuckDB's errors have no `errno`, and it frees its files as it fails, so the disk may no longer be full."""
        return isinstance(error, duckdb.IOException) and (self.folder / "spill").exists()

    def _tune(self) -> None:
        """Sends the settings that depend on the widths, where they have changed.

        DuckDB joins short vectors into full ones, and counts neither those nor a stream's text against its limit.
        """
        limit, row = self.memory_limit, self.widths.row(None)
        is_wide = row * VECTOR_ROWS > harmless_bytes(limit)
        settings = {
            "threads": max(min(self.threads, threads_with_room(limit, self.widths.at_once)), 1),
            "enable_caching_operators": not is_wide,
            "disabled_optimizers": _REORDERING,
            **self._overrides,
        }
        if changed := [f"SET {name} = {literal(value)};" for name, value in settings.items() - self._settings.items()]:
            self.run("".join(changed))
            self._settings = settings

    @contextmanager
    def setting(self, name: str, value: bool | int | str) -> Iterator[None]:
        """Overrides one of those settings while the block runs."""
        outer, self._overrides = self._overrides, self._overrides | {name: value}
        try:
            self._tune()
            yield
        finally:
            self._overrides = outer
            self._tune()

    def in_any_order(self, *disabled: str) -> AbstractContextManager[None]:
        """For queries that sort their rows or need no order: long IN lists are quicker. Turns these optimizers off."""
        return self.setting("disabled_optimizers", ",".join(disabled))

    def note_widths(self, table: str, found: Mapping[str, Width]) -> None:
        widen(self.widths.columns.setdefault(table, {}), found)
        self._tune()

    def note_loaded(self, table: str, width: Width) -> None:
        """Of rows that only DuckDB can read, so that they are refused here and now if it has no room for them."""
        self.check_room(table, width)
        self.note_widths(table, {ALL_COLUMNS: width})

    def end_parsing(self) -> None:
        """Call this once no text file will be read again, so that DuckDB has back the threads that they cost it."""
        for columns in self.widths.columns.values():
            columns.pop(PARSER, None)
        self._tune()

    def check_room(self, table: str, width: Width) -> None:
        if not threads_with_room(self.memory_limit, width.at_once):
            raise TooWideError(table, width, self.memory_limit)

    def check_unchanged(self) -> None:
        """Raises if any table that was opened here has changed since."""
        for watch in self.watches:
            watch()

    def transaction[T](self, key: object, begin: Callable[[], AbstractContextManager[T]]) -> T:
        """The one read transaction on another database, so that all its tables are read as of one moment."""
        if key not in self._transactions:
            self._transactions[key] = self._endings.enter_context(begin())
        transaction: T = self._transactions[key]
        return transaction

    def end_transactions(self) -> None:
        """Call this once every table is open, so that other databases are not kept waiting."""
        self._transactions.clear()
        self._endings.close()

    def run(self, sql: str) -> None:
        self.rows(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.waited(lambda: self.connection.execute(sql).fetchall())

    def value(self, sql: str) -> Any:
        """The first value of the first row; None if there is no row."""
        return next((row[0] for row in self.rows(sql)), None)

    def arrow(self, sql: str) -> pa.Table:
        return self.waited(lambda: self.connection.sql(sql).to_arrow_table())

    def types(self, sql: str) -> dict[str, str]:
        """The columns that a query would give, without running it."""
        relation = self.waited(lambda: self.connection.sql(sql))
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def waited[T](self, query: Callable[[], T]) -> T:
        """Runs `query` on another thread: on this one, DuckDB can be deaf to Ctrl-C until the query ends."""
        running = self._worker.submit(query)
        try:
            while not running.done():  # a signal that another thread receives would not end an unlimited wait
                wait([running], timeout=0.1)
            return running.result()
        finally:
            while not running.done():
                self.connection.interrupt()
                wait([running], timeout=0.05)

    def register(self, name: str, table: pa.Table) -> str:
        """Makes `table` readable, in place of any other of that name, and returns what goes after FROM."""
        self.connection.register(name, table)
        return identifier(name)

    def new_name(self) -> str:
        """A name that no table here, and no file in `folder`, has yet."""
        return f"loaded.{next(self._numbers)}"

    def load(self, query: str) -> str:
        """Stores the rows of `query`, in order, and returns what goes after FROM."""
        name = identifier(self.new_name())
        self.run(f"CREATE TABLE {name} AS {query}")
        return name

    def load_stream(self, stream: pa.RecordBatchReader) -> str:
        return self.load(f"FROM {self.register(self.new_name(), stream)}")


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def no_temporary_space() -> PitjoinError:
    return unusable(f"there is no space left for temporary files in {tempfile.gettempdir()}", _ELSEWHERE)


def _is_interrupt(error: BaseException | None) -> bool:
    """Where `connection` is used directly, DuckDB reports Ctrl-C as a bare error that only its text tells apart."""
    return isinstance(error, duckdb.InterruptException) or (
        isinstance(error, RuntimeError) and str(error) == "Query interrupted"
    )
