"""JSON Lines, Excel workbooks and Arrow IPC files."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage import headers
from pitjoin.storage.database import reason
from pitjoin.storage.files import Files
from pitjoin.storage.frames import choose_fields, from_arrow
from pitjoin.storage.partitions import partition_values, scan, text_list
from pitjoin.storage.request import Raw, Request


def read_json(request: Request, files: Files) -> Raw:
    """Scalars are read as text and typed as in a CSV file, except that a string is never a number."""
    objects = scan("read_json_objects", files.paths, ", format = 'auto'", {})
    structure = json.loads(request.database.value(f"SELECT json_group_structure(json) FROM {objects}") or "null")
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
    parts = {files.shown(path): select([path]) for path in files.paths}
    sql = select(files.paths)
    return Raw(sql, [*structure, *folders], sql, text=text, strings=strings, slow=True, parts=parts)


def read_arrow(request: Request, files: Files) -> Raw:
    tables, columns = {}, []
    for path in files.paths:
        with pa.OSFile(str(path)) as file:
            open_ipc = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream
            file.seek(0)
            schema = open_ipc(file).schema
            file.seek(0)
            fields = [schema.get_field_index(name) for name in choose_fields(request, schema)]
            tables[path] = open_ipc(file, options=pa.ipc.IpcReadOptions(included_fields=fields)).read_all()
        columns += schema.names
    return _stacked(request, files, tables, columns)


def read_excel(request: Request, files: Files) -> Raw:
    """Cells are typed as in a CSV file, since a sheet's columns have no types of their own."""
    mark = request.options.decimal or "."
    sheets = {}
    columns: list[str] = []
    for path in files.paths:
        cells = _sheet(request, files, path)[request.options.skip :]
        rows = [[_cell_text(cell, mark) for cell in row] for row in cells[: headers.TOP_ROWS]]
        top = headers.header_row(rows, request.expected) if request.options.skip is None else 0
        names = headers.column_names(rows[top], request.expected) if rows else []
        body = [row for row in cells[top + 1 :] if any(str(cell).strip() for cell in row)]
        used = {name: at for at, name in enumerate(names) if rows[top][at] or any(row[at] != "" for row in body)}
        chosen = request.choose([name for name in names if name in used])
        sheets[path] = {name: [row[used[name]] for row in body] for name in chosen}
        columns += used
    kinds = {name: {type(cell) for sheet in sheets.values() for cell in sheet.get(name, ())} for name in columns}
    tables = {
        path: pa.table({name: _column_text(cells, kinds[name], mark) for name, cells in sheet.items()})
        for path, sheet in sheets.items()
    }
    raw = _stacked(request, files, tables, columns)
    return replace(raw, text=raw.columns, marks=mark)


def _sheet(request: Request, files: Files, path: Path) -> Sequence[Sequence[object]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
            names = [name for name in book.sheet_names if request.options.table or sheet(name).height]
            if len(names) > 1 and not request.options.table:
                names = [name for name in names if _has_expected_names(request, sheet(name))] or names
            return sheet(request.pick_table(names, "sheet")).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise request.refusal(f"cannot read {files.shown(path)} as a workbook: {reason(error)}") from None


def _has_expected_names(request: Request, sheet: Any) -> bool:
    """A sheet of notes or charts beside the data has none."""
    top = sheet.to_python(nrows=headers.TOP_ROWS)
    return any(headers.matches(list(map(str, row)), request.expected) for row in top)


def _column_text(cells: Sequence[object], kinds: Collection[type], mark: str) -> pa.Array:
    """`kinds` are those of the whole column. A cell at midnight comes as a date, even among timestamps."""
    if datetime in kinds:
        cells = [f"{cell} 00:00:00" if type(cell) is date else cell for cell in cells]
    return pa.array([_cell_text(cell, mark) or None for cell in cells], pa.string())


def _cell_text(cell: object, mark: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _stacked(request: Request, files: Files, tables: Mapping[Path, pa.Table], columns: Sequence[str]) -> Raw:
    folders = partition_values(files, columns)
    parts = []
    for path, table in tables.items():
        request.check_complete(files.shown(path), table.column_names, columns)
        for name, values in folders.items():
            table = table.append_column(name, pa.repeat(pa.scalar(values[path], pa.string()), table.num_rows))
        parts.append(table)
    whole = pa.concat_tables(parts, promote_options="permissive")
    return replace(from_arrow(request, whole, list(dict.fromkeys([*columns, *folders]))), text=folders)
