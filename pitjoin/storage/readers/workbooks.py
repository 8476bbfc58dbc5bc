"""Excel and OpenDocument workbooks. Cells are typed as in a CSV file, since a sheet's columns have no types."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from pitjoin.findings import PitjoinError
from pitjoin.storage.readers.day_numbers import days_after_usual
from pitjoin.storage.readers.documents import stacked
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.readers.xlsx import Cell, SheetXml
from pitjoin.storage.text import headers
from pitjoin.storage.text.formats import CELL, MISSING, DecimalMarks, beside_cells

_CALCULATE = "open the workbook in a spreadsheet program and save it, so that its formulas are calculated"
_HIDDEN_IN_ODS = {
    "may be merged": (rb'number-rows-spanned="(?!1")', "save as .xlsx, or unmerge the cells"),
    "may hold a formula with no saved value": (rb":table-cell(?![^>]*value-type=)[^>]*:formula=", _CALCULATE),
}
"""Why a cell of an .ods file may only seem blank, with the XML that shows it. The reader does not say where."""
_BYTES_PER_XML, _BYTES_PER_BINARY, _BLANK_BYTES = 6, 16, 44
"""The memory that reading takes: for each unzipped byte of a workbook, and for each cell that a sheet spans."""


def read_excel(request: ReadRequest, files: Files) -> RawTable:
    request.check_fits(request.options.shown, sum(map(_memory_needed, files.paths)), "save it as CSV or Parquet")
    mark = request.options.decimal or request.training.decimal or "."
    marks = DecimalMarks(",." if mark == "," and not request.options.decimal else mark, mark)
    sheets = {path: _Sheet(request, files, path) for path in files.paths}
    cells = {path: {name: sheet.column(name) for name in sheet.chosen} for path, sheet in sheets.items()}
    names = {name for columns in cells.values() for name in columns}
    kinds = {name: {type(cell) for columns in cells.values() for cell in columns.get(name, ())} for name in names}
    dated = {name for name in names if request.time_format(name) and kinds[name] & {date, datetime}}
    tables, widened = {}, {}
    for path, columns in cells.items():
        texts = {name: _texts(column, kinds[name], mark, name in dated) for name, column in columns.items()}
        tables[path] = pa.table({name: pa.array(values, pa.string()) for name, values in texts.items()})
        for name, column in columns.items():
            if (
                datetime in kinds[name]
                and name.lower() in request.clocks
                and (day := sheets[path].day_in(name, column))
            ):
                widened[name.lower()] = f"{files.shown(path)}, column `{name}`: {day!r} is a date among timestamps"
    formats = {
        name: [beside_cells(format, timed=datetime in kinds[name]) for format in request.time_formats(name)]
        for name in dated
    }
    every = [name for sheet in sheets.values() for name in sheet.positions]
    schemas = {path: table.schema for path, table in tables.items()}
    raw = stacked(request, files, schemas, every, lambda path: tables[path].to_batches())
    described = {"table": sheets[files.paths[0]].name}
    return replace(
        raw, text=raw.columns, marks=marks, time_formats=formats, widened_dates=widened, fingerprint=described
    )


def _memory_needed(path: Path) -> int:
    """Pictures and the caches of pivot tables are never read."""
    try:
        with ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if re.search("sheets/|Strings|^content", part.filename)]
    except BadZipFile:
        return path.stat().st_size * _BYTES_PER_BINARY
    return sum(p.file_size * (_BYTES_PER_BINARY if p.filename.endswith(".bin") else _BYTES_PER_XML) for p in parts)


class _Sheet:
    """The sheet of one file that holds the table."""

    def __init__(self, request: ReadRequest, files: Files, path: Path) -> None:
        self.request, self.path, self.file = request, path, files.shown(path)
        self._xmls: dict[str, SheetXml] = {}
        with request.reading(self.file, CalamineError):
            self.name, self.rows, self.merged = self._load()
        self.xml = self._xmls.get(self.name)
        skip = request.options.skip
        top = [[_cell_text(cell, ".") for cell in row] for row in self.rows[skip:][: headers.TOP_ROWS]]
        header = headers.header_row(top, request.expected) if skip is None else 0
        names = headers.column_names(top[header], request.expected) if top else []
        self.header = skip or header
        below = range(self.header + 1, len(self.rows))
        self.body = [row for row in below if any(_cell_text(cell, ".").strip() for cell in self.rows[row])]
        """The numbers of the rows that hold data."""
        self.positions = {
            name: at
            for at, name in enumerate(names)
            if top[header][at] or any(self.rows[row][at] != "" for row in self.body)
        }
        """The columns that have a name or a value."""
        self.chosen = request.choose([name for name in names if name in self.positions])

    def _load(self) -> tuple[str, Sequence[Sequence[object]], Sequence[tuple[Cell, Cell]]]:
        request, has_merges = self.request, self.path.suffix.lower() != ".ods"
        with CalamineWorkbook.from_path(self.path) as workbook:
            sheet = cache(partial(self._load_sheet, workbook, has_merges))
            names = [name for name in workbook.sheet_names if request.options.table or sheet(name).height]
            if len(names) > 1 and not request.options.table:
                names = [name for name in names if _has_expected_names(request, sheet(name))] or names
            name = request.pick_table(names, "sheet")
            rows = sheet(name).to_python(skip_empty_area=False, preserve_errors=True)
            return name, rows, sheet(name).merged_cell_ranges if has_merges else []

    def _load_sheet(self, workbook: CalamineWorkbook, has_merges: bool, name: str) -> Any:
        """The reader fills in every blank up to the last row and column with a value."""
        with suppress(BadZipFile, KeyError):  # a workbook of another kind
            self._xmls[name] = SheetXml(self.path, name)
            rows, columns = self._xmls[name].corner
            what = f"the sheet `{name}` of {self.file}, which spans {rows:,} rows and {columns:,} columns,"
            self.request.check_fits(what, rows * columns * _BLANK_BYTES, "delete any stray cell far from the table")
        return workbook.get_sheet_by_name(name, load_merged_cells=has_merges)

    def column(self, name: str) -> list[object]:
        at = self.positions[name]
        cells = {row: self.rows[row][at] for row in self.body}
        self._fill_merged(name, cells)
        if self.request.needs(name):
            self._check_formulas(name, cells)
            self._check_blanks(name, cells)
        if self.request.time_format(name) == "excel_days" and (later := days_after_usual(self.path)):
            return [
                float(str(cell)) + later if re.fullmatch(r"\d+(\.\d*)?", str(cell)) else cell for cell in cells.values()
            ]
        return list(cells.values())

    def day_in(self, name: str, cells: Sequence[object]) -> str | None:
        """A cell of a clock that is a date with no time of day. Only an .xlsx file shows which midnights are not."""
        text_is_dates = self.request.time_format(name) and self.request.time_formats(name)[0].type == "DATE"
        for row, cell in zip(self.body, cells, strict=True):
            if type(cell) is date:
                if not self.xml or (row, self.positions[name]) in self.xml.shown_as_dates:
                    return str(cell)
            elif text_is_dates and not isinstance(cell, date) and (text := _cell_text(cell, ".")) not in MISSING:
                return text
        return None

    def _fill_merged(self, name: str, cells: dict[int, object]) -> None:
        """A label that is merged down its column belongs to each row. An amount may be each row's, or their total."""
        request, at = self.request, self.positions[name]
        is_label = name.lower() in request.keys | request.clocks or request.keeps_text(name)
        help = "unmerge the cells, and give each row its own value"
        for (top, left), (bottom, right) in self.merged:
            if left <= at <= right and top in cells and (value := self.rows[top][left]) != "":
                hidden = [row for row in range(top, bottom + 1) if row in cells and (row, at) != (top, left)]
                if left == at and (is_label or isinstance(value, str | date | bool)):
                    cells.update(dict.fromkeys(hidden, value))
                elif hidden and request.needs(name):
                    raise self._refusal(hidden[0], name, f"the cell is merged with one that holds {value!r:.60}", help)

    def _check_blanks(self, name: str, cells: dict[int, object]) -> None:
        blanks = [row for row, cell in cells.items() if cell == ""]
        if blanks and self.path.suffix.lower() == ".ods":
            with ZipFile(self.path) as archive:
                content = archive.read("content.xml")
            for cause, (pattern, help) in _HIDDEN_IN_ODS.items():
                if re.search(pattern, content):
                    raise self._refusal(blanks[0], name, f"the cell is blank, and {cause}", help)

    def _check_formulas(self, name: str, cells: dict[int, object]) -> None:
        """`#N/A` is how a sheet says that there is no value; any other error is a formula that broke."""
        for row, cell in cells.items():
            if isinstance(cell, CellError) and cell.value != "#N/A" and not self.request.keeps_text(name):
                help = f'correct its formula, or blank it with IFERROR(..., ""); or keep it, with text=[{name!r}]'
                raise self._refusal(row, name, f"the cell holds the error {cell.value}", help)
        unsaved = self.xml.unsaved_formulas if self.xml else ()
        if rows := [row for row, at in unsaved if at == self.positions[name] and row > self.header]:
            raise self._refusal(min(rows), name, "the cell holds a formula with no saved value", _CALCULATE)

    def _refusal(self, row: int, column: str, problem: str, help: str) -> PitjoinError:
        return self.request.refusal(f"{self.file}, row {row + 1}, column `{column}`: {problem}", help)


def _has_expected_names(request: ReadRequest, sheet: Any) -> bool:
    """A sheet of notes or charts beside the data has none."""
    top = sheet.to_python(nrows=headers.TOP_ROWS)
    return any(headers.matches(list(map(str, row)), request.expected) for row in top)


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
