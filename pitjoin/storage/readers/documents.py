"""JSON Lines and Arrow IPC files."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.frames import choose_fields, from_arrow
from pitjoin.storage.readers.partitions import partition_values, scan, text_list
from pitjoin.storage.readers.request import RawTable, ReadRequest

_LONG_INTEGER = r"([:,\[]\s*-?)[0-9]{19,38}\b"


def read_json(request: ReadRequest, files: Files) -> RawTable:
    """Scalars are read as text and typed as in a CSV file, except that a string is never a number."""
    objects = scan("read_json_objects", files.paths, ", format = 'auto'", {})
    shortened = f"regexp_replace(json, '{_LONG_INTEGER}', '\\11', 'g')"  # or DuckDB would take them for floats
    [(shapes, has_long_numbers)] = request.database.rows(
        f"SELECT json_group_structure(if(is_long, {shortened}, json)::JSON), bool_or(is_long) "
        f"FROM (SELECT json, regexp_matches(json, '[0-9]{{19}}') AS is_long FROM {objects})"
    )
    integer = '"DECIMAL(38,0)"' if has_long_numbers else '"BIGINT"'  # DuckDB's choice is unsigned, and 3 - 5 would fail
    structure = json.loads(re.sub(r'(?<=[:\[])"(UBIGINT|BIGINT|HUGEINT)"', integer, shapes or "null"))
    if not isinstance(structure, dict) or not structure:
        raise request.refusal(f"{request.options.shown} does not hold JSON objects", "write one object for each row")
    folders = partition_values(files, structure)
    chosen = request.choose([*structure, *folders])
    fields = {name: structure[name] for name in chosen if name in structure} or dict([next(iter(structure.items()))])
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


def read_arrow(request: ReadRequest, files: Files) -> RawTable:
    tables, columns = {}, []
    for path in files.paths:
        with request.reading(files.shown(path)), pa.OSFile(str(path)) as file:
            open_ipc = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
            file.seek(0)
            schema = open_ipc(file).schema
            file.seek(0)
            fields = [schema.get_field_index(name) for name in choose_fields(request, schema)]
            tables[path] = open_ipc(file, options=pa.ipc.IpcReadOptions(included_fields=fields)).read_all()
        columns += schema.names
    return stacked(request, files, tables, columns)


def stacked(request: ReadRequest, files: Files, tables: Mapping[Path, pa.Table], columns: Sequence[str]) -> RawTable:
    """One table from an Arrow table for each file, with the folders' columns. `columns` names all, read or not."""
    folders = partition_values(files, columns)
    parts = []
    for path, table in tables.items():
        request.check_complete(files.shown(path), table.column_names, columns)
        for name, values in folders.items():
            table = table.append_column(name, pa.repeat(pa.scalar(values[path], pa.string()), table.num_rows))
        parts.append(table)
    whole = pa.concat_tables(parts, promote_options="permissive")
    return replace(from_arrow(request, whole, list(dict.fromkeys([*columns, *folders]))), text=folders)
