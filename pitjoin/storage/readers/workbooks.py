"""Excel and OpenDocument workbooks."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from pitjoin.storage.readers.documents import stacked
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.database import reason
from pitjoin.storage.text import headers
from pitjoin.storage.text.formats import CELL, MISSING, DecimalMarks, beside_cells, stated


def read_excel(request: ReadRequest, files: Files) -> RawTable:
    """Cells are typed as in a CSV file, since a sheet's columns have no types of their own."""
    mark = request.options.decimal or "."
    sheets = {path: _columns(request, files, path) for path in files.paths}
    columns = [name for sheet in sheets.values() for name in sheet]
    kinds = {name: {type(cell) for sheet in sheets.values() for cell in sheet.get(name, ())} for name in set(columns)}
    formats = {name: stated(f) for name in kinds if (f := request.time_format(name)) and kinds[name] & {date, datetime}}
    spellings = {name: beside_cells(format, timed=datetime in kinds[name]) for name, format in formats.items()}
    tables, widened = {}, {}
    for path, sheet in sheets.items():
        texts = {name: _texts(sheet[name], kinds[name], mark, name in formats) for name in request.choose(list(sheet))}
        tables[path] = pa.table({name: pa.array(values, pa.string()) for name, values in texts.items()})
        for name in texts.keys() & formats:
            written = (text for text in texts[name] if text and text not in MISSING and not text.startswith(CELL))
            if formats[name].type != spellings[name].type and (day := next(written, None)):
                widened[name.lower()] = f"{files.shown(path)}, column `{name}`: {day!r} is a date among timestamps"
    raw = stacked(request, files, tables, columns)
    return replace(
        raw,
        text=raw.columns,
        marks=DecimalMarks(mark, mark),
        time_formats={n: [f] for n, f in spellings.items()},
        widened_dates=widened,
    )


def _columns(request: ReadRequest, files: Files, path: Path) -> dict[str, list[object]]:
    """Every column that has a name or a value, with the cells of those that are to be loaded."""
    rows = _sheet(request, files, path)[request.options.skip :]
    above = [[_cell_text(cell, ".") for cell in row] for row in rows[: headers.TOP_ROWS]]
    top = headers.header_row(above, request.expected) if request.options.skip is None else 0
    names = headers.column_names(above[top], request.expected) if rows else []
    body = [row for row in rows[top + 1 :] if any(_cell_text(cell, ".").strip() for cell in row)]
    used = {name: at for at, name in enumerate(names) if above[top][at] or any(row[at] != "" for row in body)}
    chosen = request.choose([name for name in names if name in used])
    columns = {name: [row[at] for row in body] if name in chosen else [] for name, at in used.items()}
    for name in filter(request.needs, chosen):
        _check_errors(request, files.shown(path), name, columns[name])
    return columns


def _sheet(request: ReadRequest, files: Files, path: Path) -> Sequence[Sequence[object]]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
            names = [name for name in book.sheet_names if request.options.table or sheet(name).height]
            if len(names) > 1 and not request.options.table:
                names = [name for name in names if _has_expected_names(request, sheet(name))] or names
            return sheet(request.pick_table(names, "sheet")).to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise request.refusal(f"cannot read {files.shown(path)} as a workbook: {reason(error)}") from None


def _has_expected_names(request: ReadRequest, sheet: Any) -> bool:
    """A sheet of notes or charts beside the data has none."""
    top = sheet.to_python(nrows=headers.TOP_ROWS)
    return any(headers.matches(list(map(str, row)), request.expected) for row in top)


def _check_errors(request: ReadRequest, file: str, column: str, cells: Sequence[object]) -> None:
    """`#N/A` is how a sheet says that there is no value; any other error is a formula that broke."""
    for row, cell in enumerate(() if request.keeps_text(column) else cells, 1):
        if isinstance(cell, CellError) and cell.value != "#N/A":
            raise request.refusal(
                f"{file}, data row {row}, column `{column}`: the cell holds the error {cell.value}",
                f'correct its formula, or blank it with IFERROR(..., ""); or read it as text, with text=[{column!r}]',
            )


def _texts(cells: Sequence[object], kinds: Collection[type], mark: str, has_format: bool) -> list[str | None]:
    """`kinds` are those of the whole column. A cell at midnight comes as a date, even among timestamps."""
    if timedelta in kinds:
        cells = list(map(_seconds, cells))
    if has_format:
        cells = [f"{CELL}{cell}" if isinstance(cell, date) else cell for cell in cells]
    elif datetime in kinds:
        cells = [f"{cell} 00:00:00" if type(cell) is date else cell for cell in cells]
    return [_cell_text(cell, mark) or None for cell in cells]


def _seconds(cell: object) -> object:
    """Excel keeps a duration as a number of days, and takes one typed as `3:00` for a time of day."""
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell) - datetime.min
    elif isinstance(cell, int | float):
        return round(cell * 86400.0, 3)
    return cell.total_seconds() if isinstance(cell, timedelta) else cell


def _cell_text(cell: object, mark: str) -> str:
    if isinstance(cell, CellError):
        return "" if cell.value == "#N/A" else cell.value
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", mark)
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
