"""JSON Lines and Arrow IPC files."""

import json
import mmap
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.arrow_sizes import unpacked_batches
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.frames import check_not_periods, choose_fields, from_batches
from pitjoin.storage.readers.partitions import partition_values, scan, text_list
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.batches import pieces, plain
from pitjoin.storage.runtime.measuring import measured
from pitjoin.storage.runtime.widths import ALL_COLUMNS, PARSER, TEXT_COLUMN_BYTES, VECTOR_ROWS, Width

_LONG_INTEGER = r"([:,\[]\s*-?)[0-9]{19,38}\b"
_EMPTY = r"\{\s*\}"
_BUFFER_BYTES, _PARSED = 2**25, 5
"""DuckDB parses a vector of objects at a time, or this much text, which then counts for so many times as much."""
_LARGE_BATCH = 2**25
"""To leave columns out of a file's batch, Arrow copies the rest. Past this size, they are left in unless compressed."""


def read_json(request: ReadRequest, files: Files) -> RawTable:
    """Scalars are read as text and typed as in a CSV file, except that a string is never a number."""
    objects = scan("read_json_objects", files.paths, ", format = 'auto'", {})
    shortened = f"regexp_replace(json, '{_LONG_INTEGER}', '\\11', 'g')"  # or DuckDB would take them for floats
    rows = f"SELECT json, regexp_matches(json, '[0-9]{{19}}') AS is_long, row_number() OVER () AS place FROM {objects}"
    examples = (  # one row of each shape, since all that are merged must be in memory
        "SELECT any_value(json) AS json, bool_or(is_long) AS is_long, min(place) AS place, "
        "max(strlen(json)) AS longest "
        f"FROM (SELECT * REPLACE (if(is_long, {shortened}, json)::JSON AS json) FROM ({rows})) "
        "GROUP BY json_structure(json), "  # which calls both `{}` and a mixed array's items "JSON", so:
        f"if(regexp_matches(json, '{_EMPTY}'), json_structure(regexp_replace(json, '{_EMPTY}', '[]', 'g')), NULL)"
    )
    found = "json_structure(to_json(list(json ORDER BY place)))->0, bool_or(is_long), coalesce(max(longest), 0)"
    [(shapes, has_long_numbers, longest)] = _parsing(request, objects, f"SELECT {found} FROM ({examples})")
    integer = '"DECIMAL(38,0)"' if has_long_numbers else '"BIGINT"'  # DuckDB's choice is unsigned, and 3 - 5 would fail
    structure = json.loads(re.sub(r'(?<=[:\[])"(UBIGINT|BIGINT|HUGEINT)"', integer, shapes or "null"))
    if not isinstance(structure, dict) or not structure:
        raise request.refusal(f"{request.options.shown} does not hold JSON objects", "write one object for each row")
    folders = partition_values(files, structure)
    chosen = request.choose([*structure, *folders])
    fields = {name: structure[name] for name in chosen if name in structure} or dict([next(iter(structure.items()))])
    _note_parsing(request, longest * VECTOR_ROWS, len(fields))
    nested = {name: shape for name, shape in fields.items() if not isinstance(shape, str)}
    types = ", ".join(f"{literal(name)}: '{'JSON' if name in nested else 'VARCHAR'}'" for name in fields)
    shaped = {name: f"from_json({identifier(name)}, {literal(json.dumps(shape))})" for name, shape in nested.items()}
    columns = ", ".join(f"{shaped.get(name, identifier(name))} AS {identifier(name)}" for name in chosen)

    def select(paths: Sequence[Path]) -> str:
        added = {name: text_list([values[path] for path in paths]) for name, values in folders.items()}
        options = f", format = 'auto', records = true, columns = {{{types}}}"
        return f"(SELECT {columns} FROM {scan('read_json', paths, options, added)})"

    strings = [name for name, shape in fields.items() if shape == "VARCHAR"]
    text = [name for name in chosen if name not in strings and name not in nested]
    sql, by_file = select(files.paths), lambda: ((files.shown(path), select([path])) for path in files.paths)
    return RawTable(sql, [*structure, *folders], sql, text=text, strings=strings, slow=True, by_file=by_file)


def _parsing(request: ReadRequest, objects: str, query: str) -> list[tuple[Any, ...]]:
    """Runs a query that parses whole objects. Where they are long, that has room for fewer threads, or for none."""
    database = request.database
    with suppress(duckdb.OutOfMemoryException):
        return database.rows(query)
    _note_parsing(request, _BUFFER_BYTES)
    try:
        return database.rows(query)
    except duckdb.OutOfMemoryException:
        with suppress(duckdb.OutOfMemoryException):  # so that the limit which is advised holds the rows too
            database.note_widths(request.name, measured(database, objects, {ALL_COLUMNS: "strlen(json)"}))
        database.check_room(request.name, database.widths.of(request.name))
        raise


def _note_parsing(request: ReadRequest, vector: int, columns: int = 0) -> None:
    parsed, loaded = Width(page=_PARSED * min(vector, _BUFFER_BYTES)), Width(page=columns * TEXT_COLUMN_BYTES)
    request.database.note_widths(request.name, {PARSER: parsed, ALL_COLUMNS: loaded})


def read_arrow(request: ReadRequest, files: Files) -> RawTable:
    schemas, columns = {}, []
    for path in files.paths:
        with request.reading(files.shown(path), ValueError):
            schema = _open_ipc(_mapped(path)).schema
        schemas[path] = pa.schema(map(schema.field, choose_fields(request, schema)))
        columns += schema.names
    return stacked(request, files, schemas, columns, lambda path: _ipc_batches(request, files, path, schemas[path]))


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _open_ipc(file: mmap.mmap, fields: Sequence[int] = ()) -> Any:
    open_ipc = pa.ipc.open_file if file[:6] == b"ARROW1" else pa.ipc.open_stream
    return open_ipc(pa.py_buffer(file), options=pa.ipc.IpcReadOptions(included_fields=list(fields)))


def _ipc_batches(request: ReadRequest, files: Files, path: Path, chosen: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A file may be one batch. So it is mapped, and its pages are given back as they are read."""
    with request.reading(files.shown(path)):
        file = _mapped(path)
        reader = _open_ipc(file)
        is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
        unpacked = 0
        with suppress(struct.error):  # Arrow will say what is damaged
            for size in unpacked_batches(pa.py_buffer(file), reader.schema, set(chosen.names)):
                unpacked = max(unpacked, size)
                _give_back(file)
        help = "write it in smaller batches, as write_feather does"
        request.check_fits(f"one compressed batch of {files.shown(path)}", unpacked, help)
        if unpacked or not is_file or len(file) < reader.num_record_batches * _LARGE_BATCH:
            reader = _open_ipc(file, list(map(reader.schema.get_field_index, chosen.names)))
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            for piece, _ in pieces(batch.select(chosen.names)):
                yield pa.concat_batches([piece])  # a copy, which the file cannot change
                _give_back(file)


def _give_back(file: mmap.mmap) -> None:
    if sys.platform != "win32":
        file.madvise(mmap.MADV_DONTNEED)


def stacked(
    request: ReadRequest,
    files: Files,
    schemas: Mapping[Path, pa.Schema],
    columns: Sequence[str],
    batches: Callable[[Path], Iterable[pa.RecordBatch]],
) -> RawTable:
    """One table from each file's batches, with the folders' columns. `columns` names all, read or not."""
    folders = partition_values(files, columns)
    for path, schema in schemas.items():
        request.check_complete(files.shown(path), schema.names, columns)
        check_not_periods(request, schema)

    def labelled() -> Iterator[pa.RecordBatch]:
        for path in files.paths:
            for batch in batches(path):
                for name, values in folders.items():
                    batch = batch.append_column(name, pa.repeat(pa.scalar(values[path], pa.string()), len(batch)))
                yield batch

    added = pa.schema((name, pa.string()) for name in folders)
    whole = pa.unify_schemas([*map(plain, schemas.values()), added], promote_options="permissive")
    chosen = pa.schema(map(whole.field, choose_fields(request, whole)))
    return replace(from_batches(request, chosen, labelled(), list(dict.fromkeys([*columns, *folders]))), text=folders)
