"""Text files as people save them give the clean result, or an error that says what to do."""

import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from pitjoin import Data, PitjoinError
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table
from pitjoin.storage.text.loading import SAMPLE_ROWS

CLEAN = "id,t,amount,note\n1,2024-03-01 09:30:00,1234.5,a b\n2,2024-03-14 18:00:00,,c\n3,2024-03-15 00:00:00,-0.25,d\n"
ROWS = [
    (1, datetime(2024, 3, 1, 9, 30), 1234.5, "a b"),
    (2, datetime(2024, 3, 14, 18), None, "c"),
    (3, datetime(2024, 3, 15), -0.25, "d"),
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
LATE = 41 * SAMPLE_ROWS


def respelled(*texts):
    lines = CLEAN
    for row, text in zip(ROWS, texts, strict=True):
        lines = lines.replace(str(row[1]), text)
    return lines


SAVED_AS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "points between thousands": SEMICOLONS.replace("1234", "1.234"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaces between thousands": SEMICOLONS.replace("1234", "1\u202f234"),
    "typeset minus": CLEAN.replace("-0.25", "\u22120.25"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "space after each comma": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales report\n\n" + CLEAN,
    "title with commas": "Sales report,,,\nExported:,2024-03-16,,\n,,,\n" + CLEAN,
    "title over semicolons": "Sales, by day\n" + SEMICOLONS,
    "title with a quote": 'Sales of 5" disks\n' + CLEAN,
    "title on two lines": '"Sales\nreport",,,\n' + CLEAN,
    "title, crlf": ("\n\nSales report\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "title, cr": ("\nSales report\n\n" + CLEAN).replace("\n", "\r"),
    "title with other line ends": "Sales report\n\n" + CLEAN.replace("\n", "\r\n"),
    "mark and empty line": "\ufeff\r\nSales report\r\n\r\n" + CLEAN,
    "excel's sep line": "sep=;\n" + SEMICOLONS,
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("c\n", "c\n,,,\n") + ",,,\n",
    "blank rows": CLEAN.replace("c\n", "c\n  \n,\n"),
    "delimiter after each row": CLEAN.replace("\n", ",\n"),
    "empty columns at the right": CLEAN.replace("\n", ",,,\n"),
    "header case and spaces": CLEAN.replace("id,t,amount", " ID ,T,Amount "),
    "everything quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "NA": CLEAN.replace(",,", ",NA,"),
    "#N/A": CLEAN.replace(",,", ",#N/A,"),
    "iso with T": respelled("2024-03-01T09:30", "2024-03-14T18:00:00.000", "2024-03-15"),
    "day first": respelled("01/03/2024 09:30", "14/03/2024 18:00", "15/03/2024 00:00"),
    "dotted": respelled("1.3.2024 9:30:00", "14.3.2024 18:00:00", "15.3.2024"),
    "month first": respelled("3/1/2024 9:30 AM", "3/14/2024 6:00:00 PM", "3/15/2024 12:00 AM"),
    "named months": respelled("01-Mar-2024 09:30", '"March 14, 2024 18:00"', "15 Mar 2024"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", keys=("id",), clocks=("t",), **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(Data(data=tmp_path / name, **options), "events", keys=keys, clocks=clocks)

    return read


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def column(name, *values):
    return "\n".join([f"n,{name}", *(f"{n},{value}" for n, value in enumerate(values))]) + "\n"


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("hints", [{}, {"keys": (), "clocks": ()}], ids=["hinted", "unhinted"])
def test_file_as_people_save_it_gives_the_clean_table(read, form, hints):
    table = read(SAVED_AS[form], **hints)
    assert rows(table) == ROWS
    assert [name.lower() for name in table.column_names] == ["id", "t", "amount", "note"]
    assert table.schema.types == [pa.int64(), pa.timestamp("us"), pa.float64(), pa.string()]


@pytest.mark.parametrize("form", ["semicolons and decimal commas", "title with commas", "empty rows", "month first"])
def test_standalone_sql_gives_the_same_table_in_a_bare_duckdb(tmp_path, monkeypatch, form):
    (tmp_path / "it's [1].csv").write_text(SAVED_AS[form])
    monkeypatch.chdir(tmp_path)
    with Database() as database:
        table = open_table(database, "it's [1].csv", "events", keys=["id"], clocks=["t"])
        monkeypatch.chdir("/")
        assert duckdb.connect().sql(f"FROM {table.standalone}").to_arrow_table() == database.arrow(f"FROM {table.sql}")


@pytest.mark.parametrize("form", ["mixed line ends", "blank rows"])
def test_irregular_rows_far_down_give_the_clean_table_too(read, form):
    header, _, body = SAVED_AS[form].replace("\r", "", 1).partition("\n")
    clean = CLEAN.partition("\n")[2]
    assert rows(read(f"{header}\n{clean * 100}{body}")) == ROWS * 101


@pytest.mark.slow
def test_quoted_lines_that_look_like_rows_stay_in_their_field(tmp_path):
    note = "one, two\n" * 20
    (tmp_path / "notes.csv").write_text("note,id\n" + f'"{note}",1\n' * 50_000)
    with Database("400MB", threads=2) as database:
        table = open_table(database, tmp_path / "notes.csv", "notes")
        assert database.rows(f"SELECT note, id, count(*) FROM {table.sql} GROUP BY ALL") == [(note, 1, 50_000)]


def test_gzip_is_read(read):
    assert rows(read(gzip.compress(SAVED_AS["tabs"].encode()), "events.tsv.gz")) == ROWS


def test_cut_off_gzip_is_an_error(read):
    whole = gzip.compress(column("v", *range(200_000)).encode(), 1)
    with pytest.raises(PitjoinError, match=r"events\.csv\.gz"):
        read(whole[: len(whole) // 2], "events.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_is_refused_until_it_is_stated(read, encoding):
    content = CLEAN.replace("a b", "5 €").encode(encoding)
    with pytest.raises(PitjoinError, match=r"(?s)events\.csv is not utf-8 text.*encoding="):
        read(content)
    assert read(content, encoding=encoding)["note"][0].as_py() == "5 €"


def test_bad_byte_far_down_names_the_encoding_option(read):
    with pytest.raises(PitjoinError, match="encoding="):
        read(column("v", *["a"] * LATE, "é").encode("cp1252"))


@pytest.mark.parametrize(
    ("usual", "late", "first", "last"),
    [
        ("1", "1.6", 1.0, 1.6),
        ("1", "007", "1", "007"),
        ("1.5", "007", "1.5", "007"),
        ("1.5", "NaN", 1.5, None),
        ("1.5", "-", 1.5, None),
        ("1.5", " 2.5 ", 1.5, 2.5),
        ("1", "1e2", 1.0, 100.0),
        ("1", "many", "1", "many"),
        ("1", "0x1F", "1", "0x1F"),
        ("1", "NA", 1, None),
        ("1", "9" * 23, Decimal(1), Decimal("9" * 23)),
        ("", "5", None, 5),
        ("NA", "5", None, 5),
        ("a", '"b, c"', "a", "b, c"),
        ("true", "maybe", "true", "maybe"),
        ("2024-01-01", "2024-01-01 23:59:00", datetime(2024, 1, 1), datetime(2024, 1, 1, 23, 59)),
        ("01/02/2024", "13/02/2024", date(2024, 2, 1), date(2024, 2, 13)),
        ("01/02/2024", "02/13/2024", date(2024, 1, 2), date(2024, 2, 13)),
    ],
)
def test_one_late_value_decides_the_type_of_its_whole_column(read, usual, late, first, last):
    values = read(column("v", *[usual] * LATE, late))["v"]
    assert [(type(value), value) for value in (values[0].as_py(), values[-1].as_py())] == [
        (type(first), first),
        (type(last), last),
    ]


@pytest.mark.parametrize("zone", ["", "Z"])
def test_late_nanoseconds_are_kept(read, zone):
    times = read(column("t", *[f"2024-01-01 00:00:00.000000000{zone}"] * 2000, f"2024-01-01 00:00:00.000000999{zone}"))
    assert times["t"][-1].value - times["t"][0].value == 999


def test_mixed_offsets_are_all_applied(read):
    times = ["2024-01-01T17:00:00+05:00", "2024-01-01 12:00Z", "2024-01-01 07:00:00 -0500", "2024-01-01 12:00:00 UTC"]
    assert set(read(column("t", *times))["t"].to_pylist()) == {datetime(2024, 1, 1, 12, tzinfo=UTC)}


@pytest.mark.parametrize(
    ("usual", "late", "cause"),
    [
        ("2024-01-01 12:00:00", "2024-01-01 12:00:00-05:00", "only one has a UTC offset"),
        ("2024-01-01 12:00:00.123456", "2024-01-01 12:00:00.123+05", "only one has a UTC offset"),
        ("2024-01-01 12:00:00Z", "2024-01-01 12:00:00", "only one has a UTC offset"),
        ("2024-01-01", "2024-02-30", "not a real date"),
        ("2024-01-01 12:00:00", "2024-01-01 25:00:00", "not a real date"),
        ("13/01/2024", "01/13/2024", "not written like"),
        ("2024-01-01", "epoch", "not a date or time"),
        ("2024-01-01 12:00:00", "infinity", "not a date or time"),
        ("2024-01-01", "01-02-03", "no four-digit year"),
    ],
)
def test_bad_clock_value_is_an_error_with_its_place(read, usual, late, cause):
    with pytest.raises(PitjoinError) as refusal:
        read(column("t", *[usual] * 2000, late))
    assert f"events.csv, data row 2001, column `t`: '{late}'" in str(refusal.value)
    assert cause in str(refusal.value)


def test_impossible_date_is_an_error_in_any_column_unless_it_is_to_stay_text(read):
    content = column("born", "2024-01-31", "2024-02-30")
    with pytest.raises(PitjoinError, match=r"(?s)data row 2.*text=\['born'\]"):
        read(content)
    assert read(content, text="born")["born"].to_pylist() == ["2024-01-31", "2024-02-30"]


@pytest.mark.parametrize(
    ("text", "format", "value"),
    [
        ("03/04/2024", "%d/%m/%Y", date(2024, 4, 3)),
        ("03/04/2024 1:30 PM", "%m/%d/%Y %I:%M %p", datetime(2024, 3, 4, 13, 30)),
        ("03/04/24", "%d/%m/%y", date(2024, 4, 3)),
        ("20240403", "%Y%m%d", date(2024, 4, 3)),
        ("45385.75", "excel_days", datetime(2024, 4, 3, 18)),
        ("1712102400", "epoch_s", datetime(2024, 4, 3, tzinfo=UTC)),
        ("1712102400.25", "epoch_s", datetime(2024, 4, 3, 0, 0, 0, 250_000, tzinfo=UTC)),
        ("1712102400000", "epoch_ms", datetime(2024, 4, 3, tzinfo=UTC)),
        ("1712102400000000000", "epoch_ns", datetime(2024, 4, 3, tzinfo=UTC)),
    ],
)
def test_clock_that_the_file_cannot_settle_names_the_option_that_does(read, text, format, value):
    with pytest.raises(PitjoinError, match=r"(?s)events\.csv.*`t`.*time_format") as refusal:
        read(column("t", text))
    assert format in str(refusal.value)
    assert read(column("t", text, ""), time_format={"T": format})["t"].to_pylist() == [value, None]


@pytest.mark.parametrize(("text", "format"), [("03/04/24", "%d/%m/%Y"), ("1712102400000", "epoch_s")])
def test_stated_format_that_gives_an_absurd_year_is_an_error(read, text, format):
    with pytest.raises(PitjoinError, match="is not a time in the format"):
        read(column("t", text), time_format={"t": format})


def test_option_for_a_column_that_is_not_there_is_an_error(read):
    with pytest.raises(PitjoinError, match="did you mean `amount`"):
        read(CLEAN, text=["amuont"])


def test_comma_far_down_a_tab_separated_file_may_be_a_decimal_mark(read):
    whole = "n\tv\n" + "1\t2\n" * 2000
    assert read(whole + "1\t2,5\n")["v"][-1].as_py() == 2.5
    with pytest.raises(PitjoinError, match="'2,125' could have decimals or thousands"):
        read(whole + "1\t2,125\n")


def test_decimal_mark_is_settled_by_another_column_or_the_option(read):
    assert rows(read("a;b\n1,5;1.234\n")) == [(1.5, 1234)]
    assert rows(read("a;b\n1.5;1.234\n")) == [(1.5, 1.234)]
    assert rows(read("a,b\n1,1.234\n")) == [(1, 1.234)]
    with pytest.raises(PitjoinError, match=r"(?s)`b`: '1\.234'.*decimal="):
        read("a;b\n1;1.234\n")
    assert rows(read("a;b\n1;1.234\n", decimal=",")) == [(1, 1234)]


@pytest.mark.parametrize(
    "ids", [["007", "7"], ["1e5", "1"], ["T", "F"], ["'a'", "b"], ["NA", "1"], ["7", " 7"], ["7", "7.0"], ["-0", "0"]]
)
def test_keys_keep_every_letter(read, ids):
    assert read(column("id", *ids))["id"].to_pylist() == ids


@pytest.mark.parametrize("ids", [["7", "-12"], ["7.0", "12.0"], ["9" * 23, "1"]])
def test_number_like_key_has_a_type_and_still_gives_its_text(tmp_path, ids):
    (tmp_path / "a.csv").write_text(column("ID", *ids))
    with Database() as database:
        table = open_table(database, tmp_path / "a.csv", "a", keys=["id"])
        assert table.untyped == {"id"} and table.types["ID"] != "VARCHAR"
        assert database.rows(f"SELECT id::VARCHAR FROM {table.sql}") == [(text,) for text in ids]


def test_na_is_null_among_numbers_and_a_value_among_text(read):
    assert rows(read("v,country,only\nNA,NA,NA\n2,DE,NA\n")) == [(None, "NA", "NA"), (2, "DE", "NA")]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("id,u,v\n1,a,5\n2,b,6\n3,c,7,9\n", "line 4: it has 4 fields, but the header has 3"),
        ("id,u,v\n1,a,5\n2,b\n3,c,7\n", "line 3: it has 2 fields, but the header has 3"),
        ("Title\n\nid;u;v\n1;a;5\n\n2;b;6;9\n3;c;7\n", "line 6: it has 4 fields"),
        ('id,u,v\n1,a,5\n2,b,"6\n3,c,7\n', "line 3: "),
        ("id,u\n1,a,5\n2,b,6\n", "line 2: it has 3 fields"),
    ],
)
@pytest.mark.parametrize("keys", [["id"], []])
def test_ragged_row_is_an_error_with_its_line(read, content, place, keys):
    with pytest.raises(PitjoinError, match=f"events.csv, {place}"):
        read(content, keys=keys, clocks=())


def test_ragged_row_is_noticed_in_columns_that_are_not_read(tmp_path):
    (tmp_path / "a.csv").write_text(column("v", *range(LATE), "1,2"))
    with pytest.raises(PitjoinError, match=f"line {LATE + 2}"), Database() as database:
        open_table(database, tmp_path / "a.csv", "a", wanted=["n"])


def test_rows_that_start_with_a_hash_are_rows(read):
    assert rows(read("id,v\n#1,2\n3,4\n#5,6\n")) == [("#1", 2), ("3", 4), ("#5", 6)]


def test_header_alone_is_an_empty_table(read):
    table = read("id,t\n")
    assert (table.num_rows, table.schema.types) == (0, [pa.int64(), pa.timestamp("us")])


def test_empty_file_is_an_error(read):
    with pytest.raises(PitjoinError, match="is empty"):
        read("")


def test_unnamed_index_column_does_not_make_the_header_a_title(read):
    assert read(",v\n0,5\n1,6\n", keys=(), clocks=()).to_pydict() == {"column1": [0, 1], "v": [5, 6]}


def test_skip_and_delimiter_override_what_is_seen(read):
    assert read("x,y\na,b:c\n1,2:3\n", skip=1, delimiter=":", text=["a,b"]).to_pydict() == {"a,b": ["1,2"], "c": [3]}


def test_only_wanted_columns_are_loaded_and_a_row_that_is_null_in_them_stays(tmp_path):
    (tmp_path / "a.csv").write_text("Event Time,v,born\n2024-01-01,1,\n,2,\n")
    with Database() as database:
        table = open_table(database, tmp_path / "a.csv", "a", wanted=["event_time"])
    assert (table.columns, table.types, table.rows) == (("event_time", "v", "born"), {"event_time": "DATE"}, 2)


def test_names_that_clash_in_case_are_refused(read):
    with pytest.raises(PitjoinError, match="`x` and `X`"):
        read("x,X\n1,2\n")


def test_any_text_works_as_a_name(read):
    names = ["select", "a'b", "名前", "field.0", "position", "text", "filename", "$x", "\\1"]
    assert read(",".join(names) + "\n" + ",".join(map(str, range(9)))).to_pylist() == [
        {name: position for position, name in enumerate(names)}
    ]


def test_files_of_a_folder_are_matched_by_name_and_typed_together(tmp_path):
    for name, content in {"day=1/a.csv": "id,t\n1,01/02/2024\n", "day=2/b.csv": "T;id;v\n13/02/2024;007;x\n"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    assert read_table(tmp_path, "a", keys=["id"], clocks=["t"]).to_pydict() == {
        "id": ["1", "007"],
        "t": [date(2024, 2, 1), date(2024, 2, 13)],
        "v": [None, "x"],
        "day": [1, 2],
    }


def test_unwanted_times_are_loaded_too_but_never_fail(tmp_path):
    (tmp_path / "a.csv").write_text("n,closed,born\n" + "1,2024-01-01 12:00,03/04/2024\n" * 2000 + "2,soon,never\n")
    with Database() as database:
        table = open_table(database, tmp_path / "a.csv", "a", wanted=["n"])
    assert (table.types, database.warnings) == ({"n": "BIGINT", "closed": "TIMESTAMP", "born": "DATE"}, [])


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        (["1.5", "2", "#DIV/0!"], "data row 3, column `v`: '#DIV/0!' is not a number"),
        (["", ""], "column `v`: it has no values"),
        (["10115", "01067"], None),
        (["a", "b", "3"], None),
    ],
)
def test_column_whose_type_may_be_an_accident_gets_a_warning(tmp_path, values, warning):
    (tmp_path / "a.csv").write_text(column("v", *values))
    with Database() as database:
        open_table(database, tmp_path / "a.csv", "a")
    assert [warning in finding.message for finding in database.warnings] == ([True] if warning else [])


def test_address_in_a_file_without_decimal_commas_is_not_a_number(read):
    assert read(column("ip", "192.168.100.200"))["ip"].to_pylist() == ["192.168.100.200"]


def test_end_of_time_beside_nanoseconds_stays_far_off(read):
    times = read(column("t", "2024-01-01 00:00:00.1234567", "9999-12-31 23:59:59.9999999"))["t"]
    assert [time.year for time in times.to_pylist()] == [2024, 2261]


def test_row_past_the_limit_is_refused(read):
    with pytest.raises(PitjoinError, match="larger than field limit"):
        read(column("v", "x" * 2_000_001))
