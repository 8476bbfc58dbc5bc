"""The day from which a workbook's day numbers count. The workbook reader applies it only to cells shown as dates."""

import re
from datetime import date
from pathlib import Path
from zipfile import ZipFile

_USUAL, _FROM_1904 = date(1899, 12, 30), date(1904, 1, 1)


def days_after_usual(path: Path) -> int:
    """What to add to the workbook's day numbers so that they count as `excel_days` does."""
    return (_day_zero(path) - _USUAL).days


def _day_zero(path: Path) -> date:
    saved = path.read_bytes()
    if not saved.startswith(b"PK"):  # .xls: the Date1904 record, which is among the first of the workbook's own
        record = re.search(rb"(?s)\x09\x08.\x00\x00[\x05\x06]\x05\x00.*?\x22\x00\x02\x00([\x00\x01])\x00", saved)
        return _FROM_1904 if record and record[1] == b"\x01" else _USUAL
    with ZipFile(path) as archive:
        if "content.xml" in archive.namelist():  # .ods
            stated = re.search(rb":null-date [^>]*date-value=.(\d{4}-\d\d-\d\d)", archive.read("content.xml"))
            return date.fromisoformat(stated[1].decode()) if stated else _USUAL
        if "xl/workbook.bin" in archive.namelist():
            return _FROM_1904 if _xlsb_flags(archive.read("xl/workbook.bin")) & 1 else _USUAL
        is_1904 = re.search(rb"[<:]workbookPr\s[^>]*date1904=.(1|true)", archive.read("xl/workbook.xml"))
        return _FROM_1904 if is_1904 else _USUAL


def _xlsb_flags(book: bytes) -> int:
    """The first byte of the BrtWbProp record. A record is its type, its size and its data."""
    at = 0

    def number() -> int:
        """Seven bits a byte, lowest first. The eighth says that another byte follows."""
        nonlocal at
        byte, at = book[at], at + 1
        return byte if byte < 128 else byte - 128 + 128 * number()

    while at < len(book):
        type, size = number(), number()
        if type == 153:
            return book[at]
        at += size
    return 0
