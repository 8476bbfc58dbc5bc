"""What the XML of an .xlsx sheet says that the workbook reader does not pass on."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

Cell = tuple[int, int]
"""Row and column, from 0."""
_DATE_FORMATS = {*range(14, 18), *range(27, 32), *range(34, 37), *range(50, 59)}
"""The built-in number formats that show no time of day."""


class SheetXml:
    def __init__(self, path: Path, sheet: str) -> None:
        with ZipFile(path) as archive:
            self._book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            [entry] = (each for each in self._book.iterfind("{*}sheets/*") if each.get("name") == sheet)
            [link] = (value for name, value in entry.items() if name.endswith("}id"))
            [target] = (each.attrib["Target"] for each in links if each.get("Id") == link)
            self._sheet = archive.read(posixpath.join("xl", target).lstrip("/"))
            self._styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b"<none/>"

    @cached_property
    def unsaved_formulas(self) -> set[Cell]:
        """The formulas that were never calculated. Some libraries save a 0 for them, and ask for a calculation."""
        asks = any(each.get("fullCalcOnLoad") in ("1", "true") for each in self._book.iterfind("{*}calcPr"))
        placeholders = ("", "0") if asks else ("",)
        return {
            place
            for place, cell in (self._cells() if re.search(rb"[<:]f[ >/]", self._sheet) else ())
            if cell.find("{*}f") is not None
            and (cell.findtext("{*}v", "") in placeholders and (cell.get("t") != "str" or cell.find("{*}v") is None))
        }

    @cached_property
    def shown_as_dates(self) -> set[Cell]:
        """The cells whose format has no time of day."""
        styles = ElementTree.fromstring(self._styles)
        formats = dict.fromkeys(_DATE_FORMATS, True)
        for custom in styles.iterfind("{*}numFmts/*"):
            code = re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", custom.get("formatCode", ""))
            formats[int(custom.attrib["numFmtId"])] = not re.search("[hHsS]", code)
        dated = [formats.get(int(style.get("numFmtId", 0))) for style in styles.iterfind("{*}cellXfs/*")]
        numbers = {str(number) for number, is_date in enumerate(dated) if is_date}
        return {place for place, cell in (self._cells() if numbers else ()) if cell.get("s") in numbers}

    @property
    def corner(self) -> tuple[int, int]:
        """How many rows and columns its values span. Cells that do not say where they are have no gaps to count."""
        columns, row = {b""}, b"0"
        for cell in re.finditer(rb'[<:]c r="([A-Z]+)([0-9]+)"[^>]*(?<!/)>(?!</)', self._sheet):
            columns.add(cell[1])
            row = cell[2]
        return int(row), max(_column_number(letters.decode()) for letters in columns)

    def _cells(self) -> Iterator[tuple[Cell, ElementTree.Element]]:
        """A row or cell that does not say where it is follows the one before."""
        row = 0
        for _, element in ElementTree.iterparse(BytesIO(self._sheet)):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    column = _column_number(cell.get("r", "").rstrip("0123456789")) or column + 1
                    yield (row - 1, column - 1), cell
                element.clear()


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * int(26**at) for at, letter in enumerate(reversed(letters)))
