"""Any table that a user can point to, as a relation that DuckDB can read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pitjoin.findings import nearest
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.specs.data import as_data
from pitjoin.specs.quoting import identifier
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.files import FORMATS, Files, fingerprint, format_by_name, format_of, is_glob
from pitjoin.storage.readers.frames import read_frame
from pitjoin.storage.readers.parquet_columns import ParquetColumns
from pitjoin.storage.readers.request import Range, RawTable, ReadRequest
from pitjoin.storage.runtime.database import Database, is_full_disk, reason
from pitjoin.storage.stores.detection import check_local_files
from pitjoin.storage.stores.log import Appends, appends, chosen_step
from pitjoin.storage.stores.registry import S3, SERVERS, imported, log_errors, log_kind, open_log
from pitjoin.storage.text.clocks import ClockCheck
from pitjoin.storage.text.inference import TypeInference
from pitjoin.storage.text.loading import load_typed
lazy from pitjoin.storage.stores.history import read_log
lazy from pitjoin.storage.stores.s3 import copy_files


@dataclass(frozen=True)
class Table:
    sql: str
    """What goes after FROM. It can be read many times, and gives its rows in the same order each time."""
    standalone: str | None
    """The same for any other DuckDB connection; None if DuckDB cannot read the data by itself."""
    columns: tuple[str, ...]
    """Every column, including those that were not loaded."""
    types: Mapping[str, str]
    """The DuckDB type of each loaded column."""
    rows: int
    fingerprint: Mapping[str, Any]
    """What was read, as JSON, with no secret in it."""
    files: tuple[Path, ...] = ()
    inputs: tuple[Path, ...] = ()
    """For `replacing`: the files, and the folder or glob that found them."""
    untyped: frozenset[str] = frozenset()
    """Keys whose type is only inferred, in lower case. To match one with text, cast it to VARCHAR: `7` was `7`."""
    blank: frozenset[str] = frozenset()
    """Columns with no value to take a type from, so that theirs is only a stand-in."""
    ranked: frozenset[str] = frozenset()
    """Text that would compare in the wrong order: ordered categories, and numbers with a stray word."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """For each column that was text, the pattern and SQL that convert it."""
    history_start: datetime | None = None
    """With `history`: the commit time of the oldest version that can be read. None if no version has been lost."""
    by_column: ParquetColumns | None = field(default=None, compare=False, repr=False)
    """A quicker way to some of its columns, where `sql` reads Parquet files as they are."""
    appends: Callable[[], Appends] | None = field(default=None, compare=False, repr=False)
    """For a Delta or Iceberg table: reads from its log when rows were added."""
    check_unchanged: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Raises if the data is no longer what was opened."""
    check_clock: Callable[[Source, str], None] = field(default=lambda source, column: None, compare=False, repr=False)
    """Raises if the source must say more about that column before anything can wait for it."""

    def overlaps(self, other: Table) -> bool:
        """Whether both are one stored table, or parts of it. On a server, its name and columns must stand for it."""
        ours, theirs = self.fingerprint, other.fingerprint
        if "table_id" in ours:
            return bool(ours["table_id"] == theirs.get("table_id"))
        shorter, longer = sorted((f".{each.get('table', '')}" for each in (ours, theirs)), key=len)
        if self.columns != other.columns or not longer.endswith(shorter):  # a schema's name may be left out
            return False
        if self.files and other.files:
            return not set(map(Path.resolve, self.files)).isdisjoint(map(Path.resolve, other.files))
        is_same_listing = "stamp" in ours and ours["stamp"] == theirs.get("stamp")  # as of objects in S3
        return is_same_listing or ("table" in ours and "table" in theirs)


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
        return _digested(request, _typed(request, imported(SERVERS[options.store])(request)))
    if options.store in S3:
        copies, columns, stamps = copy_files(request)
        table = _read_files(request, copies, columns)
        return replace(table, standalone=None, fingerprint={**table.fingerprint, **fingerprint(stamps)})
    if options.is_url:
        raise request.refusal(f"cannot read {options.shown}", "a URL starts with postgresql://, s3:// or iceberg://")
    if isinstance(options.data, str):
        return _open_local(request)
    return _digested(request, _typed(request, read_frame(request)))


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
    return replace(_typed(request, raw), inputs=inputs, history_start=history_start, appends=recent_appends)


def _open_local(request: ReadRequest) -> Table:
    place, any_extension = request.options.data, request.options.format is not None
    path = Path(place).expanduser().absolute()
    files = Files.find(place, any_extension=any_extension)
    if not files.paths:
        raise _not_found(request, path)
    if any(".." in each.parts and is_glob(str(each)) for each in files.paths):  # DuckDB would give it another name
        raise request.refusal(f"{request.options.shown} has `..` after a wildcard", "write the glob without it")
    tables = [str(path) for path in files.paths if format_by_name(path) in ("parquet", None)]
    check_local_files(request, tables)
    stamps = files.stamps()
    if twice := files.linked_twice(stamps):
        raise request.refusal(
            f"{' and '.join(map(files.shown, twice))} are one file, through a link, so its rows would count twice",
            "leave the link out with a glob",
        )

    def check_unchanged() -> None:
        with suppress(OSError):
            if Files.find(str(path), any_extension=any_extension).stamps() == stamps:
                return
        raise request.changed()

    request.database.watches.append(check_unchanged)
    table = _read_files(request, files if request.only_files is None else files.only(request.only_files))
    return replace(
        table,
        fingerprint={**table.fingerprint, **fingerprint(stamps)},
        files=files.paths,
        inputs=tuple(dict.fromkeys((path, *files.paths))),
        check_unchanged=check_unchanged,
    )


def _not_found(request: ReadRequest, path: Path) -> Exception:
    shown = request.options.shown
    if path.is_dir() or is_glob(path.name):
        return request.refusal(f"there is no data file in {shown}" if path.is_dir() else f"no file matches {shown}")
    if path.exists():
        return request.refusal(f"{shown} is a pipe or device, which cannot be read twice", "save it to a file")
    beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    help = nearest(path.name, beside)
    return request.refusal(f"there is no file {shown}", help if help.startswith("did") else "check the path")


def _read_files(request: ReadRequest, files: Files, columns: Collection[str] = ()) -> Table:
    examples = {request.options.format or format_of(path): path for path in files.paths}
    formats = {format: files.shown(path) for format, path in examples.items()}
    if None in formats:
        raise request.refusal(
            f"cannot tell what kind of file {formats[None]} is", f"give `format=` one of {', '.join(FORMATS)}"
        )
    (format, _), *others = formats.items()
    if others or format is None:
        raise request.refusal(
            f"{' and '.join(formats.values())} are different kinds of file", "choose one kind with a glob, like *.csv"
        )
    if request.options.table and not FORMATS[format].has_tables:
        raise request.refusal(f"{request.options.shown} is not a database or workbook", "leave out `table`")
    read = imported(f"readers.{FORMATS[format].reader}")
    try:
        table = _typed(request, read(request, files))
    except duckdb.InvalidInputException, duckdb.NotImplementedException:
        if format != "csv":
            raise
        # An irregular row further down. To look for one beforehand would slow every clean file by a quarter.
        table = _typed(request, read(request, files, tidy=True))
    return replace(table, columns=tuple(dict.fromkeys((*columns, *table.columns))))


def _typed(request: ReadRequest, raw: RawTable) -> Table:
    """Types the text of `raw`, and replaces the types that would not survive the way to the output."""
    database = request.database
    _check_options(request, raw)
    types = database.types(f"FROM {raw.sql}")
    inferences = [inference for name, type in types.items() if (inference := _inference(request, raw, name, type))]
    columns = {name: _portable(request, name, type) for name, type in types.items()}
    sql, select = raw.sql, None
    if inferences or raw.slow:
        times = [name for name, type in types.items() if Typed(name, type).is_time or name in raw.text]
        chosen = {name: columns[name] for name in request.choose(list(types), times)}
        sql, select = load_typed(request, raw, chosen, inferences)
    elif any(sql != identifier(name) for name, sql in columns.items()):
        select = aliased(columns)
        sql = f"(SELECT {select} FROM {raw.sql})"
    standalone = f"(SELECT {select}\nFROM {raw.standalone})" if select and raw.standalone else raw.standalone
    blank = [name for name, type in types.items() if type == '"NULL"']
    untyped = request.keys & {name.lower() for name in (*raw.text, *raw.strings, *raw.untyped, *blank)}
    ranked = frozenset(name for name, type in types.items() if name in raw.ranked or _is_ranked_enum(database, type))
    ranked |= {each.column for each in inferences if each.column in raw.text and each.has_stray_word}
    types = database.types(f"FROM {sql}") if select else types
    rows = database.value(f"SELECT count(*) FROM {sql}") if raw.rows is None else raw.rows
    described = {"data": request.options.shown, "rows": rows, **raw.fingerprint}
    formats = {each.column: f"{each.best.pattern} {each.best.sql}" for each in inferences if each.best}
    clocks = ClockCheck(request, raw, inferences, sql, types)
    return Table(
        sql,
        standalone,
        tuple(raw.columns),
        types,
        rows,
        described,
        untyped=untyped,
        blank=frozenset([*blank, *(each.column for each in inferences if not (each.values or each.stays_text))]),
        ranked=ranked,
        formats=formats,
        by_column=raw.by_column.selecting(columns) if raw.by_column and not inferences else None,
        check_clock=clocks,
    )


def _check_options(request: ReadRequest, raw: RawTable) -> None:
    for name in (*request.options.time_format, *request.options.text):
        if name.lower() not in (*map(str.lower, raw.columns), *request.expected):
            raise request.refusal(
                f"`time_format` or `text` names `{name}`, which {request.options.shown} does not have",
                nearest(name, raw.columns),
            )


def _inference(request: ReadRequest, raw: RawTable, name: str, type: str) -> TypeInference | None:
    """None for a column that keeps the type that its reader gave it."""
    if name in raw.time_formats and request.wants(name):
        return TypeInference(name, raw.time_formats[name], is_time=True)
    if name in raw.text:
        return TypeInference.start(request, name, raw.marks)
    if not request.wants(name) or Typed(name, type).is_time or type == '"NULL"':
        return None
    may_be_time = name.lower() in request.clocks or request.time_format(name) or name in raw.strings
    return TypeInference.start(request, name, None) if may_be_time else None


def _is_ranked_enum(database: Database, type: str) -> bool:
    order = database.value(f"SELECT enum_range(NULL::{type})") if type.startswith("ENUM(") and type[-1] == ")" else []
    return order != sorted(order)


def _portable(request: ReadRequest, name: str, type: str) -> str:
    """The column, in a type that Arrow and Parquet keep. One with no values takes its type from its use."""
    column = Typed(identifier(name), type)
    if type in ("TIMESTAMP_S", "TIMESTAMP_MS") or (type == '"NULL"' and name.lower() in request.clocks):
        return column.cast("TIMESTAMP").sql
    if type == '"NULL"':
        return column.cast("BIGINT" if name.lower() in request.keys else "DOUBLE").sql
    return column.sql if type.endswith("]") else column.portable().sql


@contextmanager
def _explained(request: ReadRequest) -> Iterator[None]:
    """Says which table a library was reading when it failed."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if is_full_disk(error) or isinstance(error, duckdb.OutOfMemoryException):
            raise
        options = request.options
        cause = options.without_secrets(reason(error))
        raise request.refusal(f"cannot read {options.shown}: {cause}") from None
