"""From what a reader gives to a `Table`: each column gets its final type."""

import duckdb

from pitjoin.findings import nearest
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.measuring import note_stored
from pitjoin.storage.tables.table import Table
from pitjoin.storage.text.clocks import ClockCheck
from pitjoin.storage.text.inference import TypeInference
from pitjoin.storage.text.loading import load_typed


def typed_table(request: ReadRequest, raw: RawTable) -> Table:
    """Types the text of `raw`, and replaces the types that would not survive the way to the output."""
    try:
        return _with_types(request, raw)
    except duckdb.InvalidInputException, duckdb.NotImplementedException:
        if raw.rewritten is None:
            raise
    return _with_types(request, raw.rewritten())


def _with_types(request: ReadRequest, raw: RawTable) -> Table:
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
    if inferences or raw.slow or request.name not in database.widths.columns:
        note_stored(database, request.name, sql, request.wants)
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
        name=request.name,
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
