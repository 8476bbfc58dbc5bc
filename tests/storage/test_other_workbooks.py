"""The workbooks that openpyxl cannot write: .ods, .xls and .xlsb, each made here from the fewest parts that open."""

from datetime import datetime
from struct import pack
from zipfile import ZipFile

import pytest

import pitjoin as pj
from pitjoin.storage.tables import read_table

JANUARY_15 = 45306
"""Of 2024, counted from 1900. From 1904 it is 1,462 less."""


def zipped(path, parts):
    with ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return path


def ods(path, *cells, settings=""):
    """One column, `t`. Each of `cells` is its attributes."""
    header = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = [header.format("t") + header.format("n")]
    body += [f"<table:table-cell {cell}/><table:table-cell {number(1)}/>" for cell in cells]
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in body)
    content = f'<office:spreadsheet>{settings}<table:table table:name="s">{rows}</table:table></office:spreadsheet>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped(path / "e.ods", {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def number(value):
    return f'office:value-type="float" office:value="{value}"'


def xls(path, *numbers, from_1904=False, as_dates=False):
    """One column, `t`, as BIFF8 records in the one stream of a compound file."""

    def record(type, data=b""):
        return pack("<HH", type, len(data)) + data

    def book(sheet_at):
        start = record(0x809, pack("<HH12x", 0x600, 5)) + record(0x22, pack("<H", from_1904))
        style = record(0xE0, pack("<HH16x", 0, 22 if as_dates else 0))
        return start + style + record(0x85, pack("<IHBB", sheet_at, 0, 1, 0) + b"s") + record(0x0A)

    cells = b"".join(record(0x203, pack("<HHHd", row, 0, 0, value)) for row, value in enumerate(numbers, 1))
    sheet = record(0x809, pack("<HH12x", 0x600, 0x10)) + record(0x204, pack("<HHHHB", 0, 0, 0, 1, 0) + b"t") + cells
    stream = (book(len(book(0))) + sheet + record(0x0A)).ljust(4096, b"\0")

    def entry(name, kind, child, start, size):
        saved = f"{name}\0".encode("utf-16-le")
        return pack("<64sHBBiii36xiQ", saved, len(saved), kind, 1, -1, -1, child, start, size)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + pack(
        "<16x5H10x9i", 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    chains = pack("<10i", -3, -2, *range(3, 10), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    sectors = header.ljust(512, b"\xff"), chains.ljust(512, b"\xff"), directory.ljust(512, b"\0"), stream
    (path / "e.xls").write_bytes(b"".join(sectors))
    return path / "e.xls"


def xlsb(path, value, *, from_1904):
    """One column, `t`."""

    def record(type, data=b""):
        return bytes([type, len(data)] if type < 128 else [type % 128 + 128, type // 128, len(data)]) + data

    def text(string):
        return pack("<I", len(string)) + string.encode("utf-16-le")

    book = record(131) + record(153, pack("<I8x", from_1904)) + record(156, bytes(8) + text("r") + text("s"))
    rows = record(0, pack("<I13x", 0)) + record(6, bytes(8) + text("t"))
    rows += record(0, pack("<I13x", 1)) + record(5, pack("<8xd", value))
    link = '<Relationships><Relationship Id="r" Type="worksheet" Target="worksheets/s.bin"/></Relationships>'
    parts = {
        "xl/workbook.bin": book + record(144) + record(157, bytes(26)) + record(132),
        "xl/_rels/workbook.bin.rels": link,
        "xl/worksheets/s.bin": record(148, pack("<4I", 0, 1, 0, 0)) + record(145) + rows + record(146) + record(130),
    }
    return zipped(path / "e.xlsb", parts)


@pytest.mark.parametrize("from_1904", [False, True])
def test_day_numbers_count_from_each_kind_of_workbooks_own_first_day(tmp_path, from_1904):
    noon = JANUARY_15 + 0.5 - (1462 if from_1904 else 0)
    settings = '<table:null-date table:date-value="1904-01-01"/>' if from_1904 else ""
    for path in (
        ods(tmp_path, number(noon), settings=settings),
        xls(tmp_path, noon, from_1904=from_1904),
        xlsb(tmp_path, noon, from_1904=from_1904),
    ):
        times = read_table(pj.Data(data=path, time_format={"t": "excel_days"}), "e")["t"]
        assert times.to_pylist() == [datetime(2024, 1, 15, 12)]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ('table:number-rows-spanned="2"', "", "may be merged"),
        ("", 'table:formula="of:=[.A2]*2"', "may hold a formula with no saved value"),
    ],
)
def test_blank_in_an_ods_file_is_refused_if_it_may_hide_a_value(tmp_path, first, second, cause):
    with pytest.raises(pj.PitjoinError, match=f"row 3, column `t`: the cell is blank, and {cause}"):
        read_table(ods(tmp_path, f"{number(5)} {first}", second), "e", keys=["t"])


def test_plain_blank_and_calculated_formula_in_an_ods_file_are_read(tmp_path):
    path = ods(tmp_path, f'table:formula="of:=2+3" {number(5)} table:number-rows-spanned="1"', "")
    assert read_table(path, "e", keys=["t"])["t"].to_pylist() == [5, None]


def test_midnight_among_the_times_of_an_xls_file_needs_a_grain(tmp_path):
    path = xls(tmp_path, JANUARY_15 - 0.5, JANUARY_15, as_dates=True)

    def count(**options):
        events = pj.Source(name="e", data=path, event_time="t", lag="0s", **options)
        asked = pj.Source(name="asked", data={"t": [datetime(2024, 1, 15, 12)]}, event_time="t")
        seen = pj.Window(name="seen", source=events, by=[], aggregate="count", window="all")
        decisions = pj.Decisions(source=asked, horizon="1d")
        spec = pj.FeatureSet(name="case", decisions=decisions, allowed_sources=["e"], features=[seen])
        return pj.build(spec).to_arrow()["seen"][0].as_py()

    with pytest.raises(pj.PitjoinError, match="'2024-01-15' is a date among timestamps"):
        count()
    assert (count(grain="day"), count(grain="instant")) == (1, 2)
