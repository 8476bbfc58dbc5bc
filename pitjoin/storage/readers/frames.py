"""Tables in memory: pandas, Polars, Arrow, and anything else that gives an Arrow stream."""

import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from numbers import Real
from typing import Any

import pyarrow as pa
lazy import pyarrow.compute as pc

from pitjoin.findings import PitjoinError, reason
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.by_column import ArrowColumns
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.batches import BATCH_ROWS, load_batches, plain, plain_table, register_table
from pitjoin.storage.stores.detection import check_local_files

_STREAMS: dict[int, tuple[object, pa.Table | None]] = {}
"""What each stream gave, since it gives it only once."""


def read_frame(request: ReadRequest) -> RawTable:
    data = request.options.data
    if _is(data, "pandas", "DataFrame"):
        return _from_pandas(request, data)
    if _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
        return _from_polars(request, data)
    if _is(data, "pyarrow.dataset", "Dataset"):
        if _is(getattr(data, "filesystem", None), "pyarrow.fs", "LocalFileSystem"):
            check_local_files(request, data.files)
        chosen = choose_fields(request, data.schema)
        scanner = data.scanner(
            chosen, use_threads=False, batch_size=BATCH_ROWS, batch_readahead=0, fragment_readahead=0
        )
        return from_batches(request, scanner.projected_schema, scanner.to_batches(), data.schema.names)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return from_arrow(request, pa.table(data))
    if _is(data, "duckdb", "DuckDBPyRelation"):
        return from_relation(request, data)
    if isinstance(data, Mapping) and isinstance(data.get("in_memory"), str):
        raise request.refusal("this table was in memory when the spec was saved", "set its `data` to a file or table")
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _from_columns(request, {name: [row.get(name) for row in data] for name in names})
    if isinstance(data, Mapping):
        return _from_columns(request, data)
    if hasattr(data, "__arrow_c_stream__") and not _is(data, "pandas", "Series"):
        return from_arrow(request, _drained(request, data))
    raise request.refusal(
        f"a {type(data).__name__} is not a table",
        "give a path, a URL, a list of dicts, or a pandas, Polars or Arrow table",
    )


def from_arrow(request: ReadRequest, table: pa.Table, columns: Sequence[str] | None = None) -> RawTable:
    """`columns` names them all, where `table` holds only those that were chosen. It is copied only to be converted."""
    check_not_periods(request, table.schema)
    chosen, columns = table.select(choose_fields(request, table.schema)), columns or table.column_names
    if (held := plain_table(request.database, chosen)) is None:
        return from_batches(request, chosen.schema, chosen.to_batches(), columns)
    sql = register_table(request.database, request.name, held)
    ranked = [name for name in chosen.column_names if is_ranked(chosen[name])]
    by_column = ArrowColumns.of(request, held, sql)
    return RawTable(sql, columns, zones=zones_of(held.schema), ranked=ranked, by_column=by_column)


def from_batches(
    request: ReadRequest, schema: pa.Schema, batches: Iterable[pa.RecordBatch], columns: Sequence[str]
) -> RawTable:
    """`schema` has the chosen columns, and `columns` names them all."""
    check_not_periods(request, schema)
    ranked: set[str] = set()

    def watched() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            ranked.update(name for name in batch.schema.names if is_ranked(pa.chunked_array([batch[name]])))
            yield batch

    sql = load_batches(request.database, request.name, plain(schema), watched())
    return RawTable(sql, columns, zones=zones_of(plain(schema)), ranked=ranked)


def check_not_periods(request: ReadRequest, fields: Iterable[pa.Field]) -> None:
    """Arrow and Parquet hold a pandas Period as its ordinal, which would pass for a number."""
    for field in fields:
        saved = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
        if getattr(field.type, "extension_name", saved) == "pandas.period" and request.needs(field.name):
            raise _period_refusal(request, field.name)


def _period_refusal(request: ReadRequest, column: str) -> PitjoinError:
    return request.refusal(
        f"{request.options.shown}, column `{column}`: it holds pandas periods",
        "convert it first: .dt.end_time gives the time when each is over, and .astype(str) its label",
    )


def zones_of(fields: Iterable[pa.Field]) -> dict[str, str]:
    return {field.name.lower(): field.type.tz for field in fields if getattr(field.type, "tz", None)}


def is_ranked(column: pa.ChunkedArray) -> bool:
    """Whether it holds ordered categories that sort in another way by value, as `low` and `high` do."""
    if not getattr(column.type, "ordered", False):
        return False
    [type] = plain(pa.schema([("values", column.type)])).types
    orders = (chunk.dictionary.cast(type) for chunk in column.chunks)
    with suppress(pa.ArrowNotImplementedError):
        return any(pc.greater(order[:-1], order[1:]).true_count for order in orders)
    return True


def choose_fields(request: ReadRequest, schema: pa.Schema) -> list[str]:
    times = [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]
    return request.choose(schema.names, times)


def _is(data: object, module: str, kind: str) -> bool:
    """A library that is not imported made no table."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], kind))


def from_relation(request: ReadRequest, relation: Any) -> RawTable:
    """DuckDB's Arrow names the machine's zone, not the data's, and does not say that an enum is ordered."""
    types = dict(zip(relation.columns, relation.types, strict=True))
    chosen = request.choose(
        relation.columns, [n for n, type in types.items() if type.id.startswith(("date", "timestamp"))]
    )
    with relation.select(", ".join(map(identifier, chosen))).to_arrow_reader(BATCH_ROWS) as reader:
        sql = load_batches(request.database, request.name, plain(reader.schema), reader)
    enums = [f"{identifier(name)}::{types[name]} AS {identifier(name)}" for name in chosen if types[name].id == "enum"]
    return RawTable(f"(SELECT * REPLACE ({', '.join(enums)}) FROM {sql})" if enums else sql, relation.columns)


def _from_columns(request: ReadRequest, data: Mapping[Any, Any]) -> RawTable:
    columns = {str(name): values for name, values in data.items()}
    for name, values in columns.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise request.refusal(f"`{name}` is one value, not a column", "give one row as a list of one dict: [{...}]")
    arrays = {name: to_array(request, name, columns[name]) for name in request.choose(list(columns))}
    return from_arrow(request, pa.table(arrays), list(columns))


def _from_pandas(request: ReadRequest, frame: Any) -> RawTable:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names = [str(name) for name in (*levels, *frame.columns)]
    arrays = {}
    for name in request.choose(names, [str(name) for name, type in frame.dtypes.items() if type.kind == "M"]):
        position = names.index(name) - len(levels)
        values = frame.iloc[:, position] if position >= 0 else frame.index.get_level_values(levels[position])
        arrays[name] = to_array(request, name, values)
    return from_arrow(request, pa.table(arrays), names)


def _from_polars(request: ReadRequest, frame: Any) -> RawTable:
    polars = sys.modules["polars"]
    try:
        schema = frame.collect_schema()
        times = [name for name, type in schema.items() if type in (polars.Datetime, polars.Date)]
        chosen = [polars.nth(schema.names().index(name)) for name in request.choose(schema.names(), times)]
        if objects := [name for name, type in schema.items() if type == polars.Object and request.wants(name)]:
            raise request.refusal(f"the column `{objects[0]}` holds Python objects", "give it a Polars type")
        narrow = frame.lazy().select(chosen).cast({polars.Int128: polars.Decimal(38, 0)}).collect()
    except polars.exceptions.PolarsError as error:
        raise request.refusal(f"Polars could not give the table: {reason(error)}") from None
    # Text keeps Polars' own form: spelled out, the values that many rows share could take any amount of memory.
    levels = dict.fromkeys((polars.String, polars.Binary), polars.CompatLevel.newest())
    arrays = [column.to_frame().to_arrow(compat_level=levels.get(column.dtype))[0] for column in narrow]
    return from_arrow(request, pa.table(arrays, narrow.columns), schema.names())


def to_array(request: ReadRequest, column: str, values: Any) -> pa.Array:
    """Arrow takes a column's type from its first value, and cuts the rest to fit; a mixed column is refused here."""
    values = _unwrapped(request, column, values)
    if getattr(values, "dtype", None) == "object" or isinstance(values, list | tuple):
        examples = _kinds(values)
        if len(examples) > 1:
            shown = " and ".join(f"{value!r:.70}" for value in list(examples.values())[:2])
            raise request.refusal(
                f"{request.options.shown}, column `{column}`: it mixes {' and '.join(examples)} values, as in {shown}",
                "give the whole column one type",
            )
        if "zoned time" in examples and column.lower() in request.clocks:
            times = [value if isinstance(value, datetime) and value.tzinfo else None for value in values]
            if len({str(time.tzinfo) for time in times if time}) > 1:  # Arrow would keep only the first one's offset
                return pa.array([time and time.isoformat() for time in times])
        if _is(next(iter(examples.values()), None), "pandas", "Timestamp"):  # as objects they lose nanoseconds
            values = sys.modules["pandas"].to_datetime(list(values), utc="zoned time" in examples)
            values = values.tz_convert(examples["zoned time"].tzinfo) if "zoned time" in examples else values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise request.refusal(f"{request.options.shown}, column `{column}`: {reason(error)}") from None


def _unwrapped(request: ReadRequest, column: str, values: Any) -> Any:
    """pandas' sparse columns as dense ones, and its periods and intervals as their labels."""
    type = getattr(values, "dtype", None)
    if _is(type, "pandas", "SparseDtype"):
        return values.to_numpy()
    if _is(type, "pandas", "CategoricalDtype"):
        type = values.dtype.categories.dtype
        if _is(type, "pandas", "IntervalDtype"):  # with astype, one gap would turn every (0, 5] into (0.0, 5.0]
            return sys.modules["pandas"].Categorical(values).rename_categories(str)
    if not _is(type, "pandas", "PeriodDtype"):
        return values
    if column.lower() in request.clocks and str(type) != "period[D]":
        raise _period_refusal(request, column)  # its label is when it starts
    return values.astype("string")


def _kinds(values: Iterable[Any]) -> dict[str, Any]:
    """An example of each kind of value that is not missing."""
    examples = {
        (type(value), getattr(value, "tzinfo", None) is None): value
        for value in values
        if not (isinstance(value, float) and value != value)
    }
    return {
        _kind(value): value
        for (kind, _), value in examples.items()
        if kind.__name__ not in ("NoneType", "NAType", "NaTType")
    }


def _kind(value: object) -> str:
    if isinstance(value, datetime):
        return "zoned time" if value.tzinfo else "naive time"
    if isinstance(value, Real) and not isinstance(value, bool):
        return "number"
    name = type(value).__name__.rstrip("_")
    return {"str": "text", "tuple": "list", "ndarray": "list"}.get(name, name)


def _drained(request: ReadRequest, stream: Any) -> pa.Table:
    if id(stream) not in _STREAMS:
        owner = stream  # kept alive, so that its id is not used again, unless we can hear of its end
        with suppress(TypeError):
            owner = weakref.finalize(stream, _STREAMS.pop, id(stream), None)
        _STREAMS[id(stream)] = owner, None
        _STREAMS[id(stream)] = owner, pa.RecordBatchReader.from_stream(stream).read_all()
    _, table = _STREAMS[id(stream)]
    if table is None:
        raise request.refusal("the stream broke off when it was first read, and its rows are gone", "open a new one")
    return table
