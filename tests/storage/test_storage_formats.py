"""Every format gives the same table, and nothing is cast, cut or renamed on the way."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import deltalake
import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pitjoin import Data, PitjoinError
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

EVENTS = pa.table(
    {
        "id": ["007", "NA", "7"],
        "t": [datetime(2024, 1, 1, 9, 30), datetime(2024, 2, 1), datetime(2024, 3, 1, 23, 59, 59)],
        "amount": [1.5, None, 3.0],
        "n": [1, 2, None],
        "paid": [True, False, None],
    }
)
HINTS = {"keys": ["id"], "clocks": ["t"]}
ROWS = [list(row.values()) for row in EVENTS.to_pylist()]


def write_json(path):
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in EVENTS.to_pylist()))


def write_excel(path):
    book = openpyxl.Workbook()
    for row in [["Payments, first quarter"], [], EVENTS.column_names, ROWS[0], [], *ROWS[1:]]:
        book.active.append(row)
    book.create_sheet("unused")
    book.save(path)


def write_ipc(path):
    with (pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file)(path, EVENTS.schema) as writer:
        writer.write_table(EVENTS)


def write_duckdb(path):
    with duckdb.connect(path) as connection:
        connection.from_arrow(EVENTS).create("events")


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE events (id TEXT, t DATETIME, amount NUMERIC, n INT, paid BOOLEAN)")
        connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", [[a, str(t), *b] for a, t, *b in ROWS])


WRITERS = {
    "a.parquet": lambda path: pq.write_table(EVENTS, path),
    "no_extension": lambda path: pq.write_table(EVENTS, path),
    "a.jsonl": write_json,
    "a.xlsx": write_excel,
    "a.feather": write_ipc,
    "a.arrows": write_ipc,
    "a.duckdb": write_duckdb,
    "duck.db": write_duckdb,
    "lite.db": write_sqlite,
    "delta": lambda path: deltalake.write_deltalake(path, EVENTS),
}
IN_MEMORY = {
    "arrow": lambda: EVENTS,
    "batch": lambda: EVENTS.to_batches()[0],
    "stream": EVENTS.to_reader,
    "dataset": lambda: ds.dataset(EVENTS),
    "pandas": lambda: EVENTS.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "polars": lambda: pl.from_arrow(EVENTS),
    "lazy polars": lambda: pl.from_arrow(EVENTS).lazy(),
    "duckdb": lambda: duckdb.connect().from_arrow(EVENTS),
    "dict": EVENTS.to_pydict,
    "rows": EVENTS.to_pylist,
}


def parquet_files(folder, **files):
    for name, columns in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    return folder


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_format_gives_the_same_table(tmp_path, name):
    (tmp_path / "plain").mkdir()
    WRITERS[name](tmp_path / "plain" / name)
    folder = (tmp_path / "plain").rename(tmp_path / "t=2020 [it's] #1")
    assert read_table(folder / name, "events", **HINTS) == EVENTS
    with Database() as database:
        table = open_table(database, folder / name, "events", wanted=["n"])
        assert (table.columns, table.types["n"], table.rows) == (tuple(EVENTS.column_names), "BIGINT", 3)
        if table.standalone:
            assert duckdb.connect().sql(f"SELECT n FROM {table.standalone}").fetchall() == [(1,), (2,), (None,)]


@pytest.mark.parametrize("name", [name for name in WRITERS if "." in name])
def test_cut_off_file_is_an_error_that_names_it(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: min(path.stat().st_size - 20, 4500)])
    with pytest.raises(PitjoinError, match=name):
        read_table(path, "events", **HINTS)


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_every_table_in_memory_gives_the_same_table_each_time(kind):
    data = IN_MEMORY[kind]()
    assert read_table(data, "events", **HINTS) == EVENTS
    assert read_table(data, "events", **HINTS) == EVENTS


def test_stream_that_broke_off_does_not_give_the_rest_as_the_whole():
    def batches():
        yield from EVENTS.to_batches()
        raise OSError("connection lost")

    stream = pa.RecordBatchReader.from_batches(EVENTS.schema, batches())
    for cause in ("connection lost", "broke off"):
        with pytest.raises(PitjoinError, match=cause):
            read_table(stream, "events")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (42, "is not a table"),
        ({"id": "abc"}, "one value, not a column"),
        (pd.Series([1]), "a Series is not a table"),
        (Data.model_validate_json(Data(data=EVENTS).model_dump_json()), "was in memory when the spec was saved"),
        (Data(data="events.csv", table="a"), "not a database"),
        ("evnts.csv", "did you mean `events.csv`"),
        ("*.parquet", "no file matches"),
        ("notes.xyz", "format="),
        ("*", "cannot tell what kind"),
        ("events.*", "different kinds of file"),
        ("ftp://127.0.0.1/a.csv", "a URL starts with"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("events.csv", "events.jsonl", "notes.xyz"):
        (tmp_path / name).write_text("a\n1\n")
    with pytest.raises(PitjoinError, match=cause):
        read_table(data, "events")


def test_file_name_is_not_taken_for_a_glob(tmp_path):
    parquet_files(tmp_path, **{"f[1]": {"v": [1]}, "f1": {"v": [2]}})
    assert read_table(tmp_path / "f[1].parquet", "a")["v"].to_pylist() == [1]
    assert read_table(tmp_path / "f[0-9].parquet", "a")["v"].to_pylist() == [2]


def test_folder_is_read_in_name_order_without_its_markers(tmp_path):
    parquet_files(tmp_path, b={"v": [2]}, a={"v": [1]}, **{"_temporary/c": {"v": [3]}, ".d": {"v": [4]}})
    for name in ("_SUCCESS", "README.md", "schema.json"):
        (tmp_path / name).write_text("{}")
    os.mkfifo(tmp_path / "pipe")
    assert read_table(tmp_path, "a")["v"].to_pylist() == [1, 2]


def test_folder_names_add_columns_but_never_replace_one(tmp_path):
    files = {
        "t=2020-01-01/shop=7/id=007/city=S%C3%A3o/a": {"t": [datetime(2024, 6, 1, 12)], "filename": ["x"]},
        "t=2020-01-01/shop=8/id=7/city=NULL/a": {"t": [datetime(2024, 6, 2, 12)], "filename": ["y"]},
        "t=2020-01-01/shop=__HIVE_DEFAULT_PARTITION__/id=7/city=b/a": {"t": [None], "filename": ["z"]},
    }
    assert read_table(parquet_files(tmp_path / "above=1", **files), "a", **HINTS).to_pydict() == {
        "t": [datetime(2024, 6, 1, 12), datetime(2024, 6, 2, 12), None],
        "filename": ["x", "y", "z"],
        "shop": [7, 8, None],
        "id": ["007", "7", "7"],
        "city": ["São", "NULL", "b"],
    }


def test_partition_can_be_the_clock(tmp_path):
    parquet_files(tmp_path, **{"t=2024-01-01/a": {"v": [1]}, "t=2024-01-02/a": {"v": [2]}})
    assert read_table(tmp_path / "*/*.parquet", "a", **HINTS)["t"].to_pylist() == [date(2024, 1, 1), date(2024, 1, 2)]


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (date(2024, 1, 1), datetime(2024, 1, 1, 23, 59), [datetime(2024, 1, 1), datetime(2024, 1, 1, 23, 59)]),
        (1, 1.6, [1.0, 1.6]),
        (7, "007", ["7", "007"]),
        (None, "a", [None, "a"]),
        (Decimal("1.5"), Decimal("1.555"), [Decimal("1.5"), Decimal("1.555")]),
    ],
)
def test_later_file_is_not_cast_to_the_types_of_the_first(tmp_path, first, second, values):
    parquet_files(tmp_path, a={"v": [first]}, b={"extra": [1], "v": [second]})
    assert read_table(tmp_path, "a").to_pydict() == {"v": values, "extra": [None, 1]}


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_files_in_two_units_keep_the_finer(tmp_path, zone):
    times = {unit: {"t": pa.array([count], pa.timestamp(unit, zone))} for unit, count in (("ms", 1), ("ns", 999))}
    assert [time.value for time in read_table(parquet_files(tmp_path, **times), "a")["t"]] == [1_000_000, 999]


@pytest.mark.parametrize(
    ("second", "cause"),
    [({"t": [datetime(2024, 1, 1, tzinfo=UTC)]}, "`t` is TIMESTAMP in .*a.parquet but"), ({"v": [1]}, "no column `t`")],
)
def test_files_that_disagree_about_a_clock_are_refused(tmp_path, second, cause):
    with pytest.raises(PitjoinError, match=cause):
        read_table(parquet_files(tmp_path, a={"t": [datetime(2024, 1, 1)]}, b=second), "a", **HINTS)


def test_integers_are_not_rounded_to_the_single_floats_of_another_file(tmp_path):
    parquet_files(tmp_path, a={"v": [2**24 + 1]}, b={"v": pa.array([1.5], pa.float32())})
    with pytest.raises(PitjoinError, match=r"`v` is BIGINT in .* but FLOAT"):
        read_table(tmp_path, "a")


def test_statistics_do_not_hide_nan(tmp_path):
    parquet_files(tmp_path, a={"x": [1, float("nan"), 2]})
    with Database() as database:
        sql = open_table(database, tmp_path, "a").standalone
    assert duckdb.connect().sql(f"SELECT count(*) FROM {sql} WHERE isnan(x)").fetchall() == [(1,)]


def test_filters_and_columns_reach_the_parquet_scan(tmp_path):
    parquet_files(tmp_path, **{f"k={k}/a": {"v": [1, 9], "unread": [1, 2]} for k in (1, 2)})
    with Database() as database:
        sql = open_table(database, tmp_path, "a").sql
        plan = database.rows(f"EXPLAIN (FORMAT json) SELECT k FROM {sql} WHERE v > 5")[0][1]
    assert '"Filters"' in plan and "unread" not in plan


@pytest.mark.parametrize("in_file", [True, False])
def test_names_that_clash_in_case_are_refused(tmp_path, in_file):
    columns = {"x": [1], "X": [2], "x_1": [3]}
    with pytest.raises(PitjoinError, match="`x` and `X`"):
        read_table(parquet_files(tmp_path, a=columns) if in_file else pd.DataFrame(columns), "a")


def test_parquet_files_may_differ_in_the_letter_case_of_their_columns(tmp_path):
    pq.write_table(EVENTS[:1], tmp_path / "1.parquet")
    pq.write_table(EVENTS[1:].rename_columns([name.upper() for name in EVENTS.column_names]), tmp_path / "2.parquet")
    with Database() as database:
        table = open_table(database, tmp_path, "a", **HINTS)
        assert list(table.columns) == list(table.types)
        assert database.arrow(f"FROM {table.sql}") == EVENTS


def test_text_and_epoch_clocks_in_parquet_become_times(tmp_path):
    parquet_files(tmp_path, a={"t": ["2024-01-01T05:00:00+05:00"], "u": [1704067200000], "s": ["2024-01-01"]})
    with pytest.raises(PitjoinError, match=r"(?s)a\.parquet, data row 1, column `u`: '1704067200000'.*epoch_ms"):
        read_table(tmp_path, "a", clocks=["t", "u"])
    midnight = datetime(2024, 1, 1, tzinfo=UTC)
    table = read_table(Data(data=tmp_path, time_format={"u": "epoch_ms"}), "a", clocks=["t", "u"])
    assert table.to_pylist() == [{"t": midnight, "u": midnight, "s": "2024-01-01"}]


def test_json_is_typed_from_every_row(tmp_path):
    usual = '{"v": 1, "code": "7", "t": "2024-01-01T12:00:00Z"}\n'
    late = '{"v": 1.6, "t": "2024-01-01T12:00:00-05:00", "big": 12345678901234567890123, "in": {"a": [1]}}\n'
    (tmp_path / "a.jsonl").write_text(usual * 25_000 + late)
    table = read_table(tmp_path / "a.jsonl", "a")
    assert table["code"][0].as_py() == "7"
    assert table[-1:].to_pylist() == [
        {
            "v": 1.6,
            "code": None,
            "t": datetime(2024, 1, 1, 17, tzinfo=UTC),
            "big": 12345678901234567890123,
            "in": {"a": [1]},
        }
    ]


@pytest.mark.parametrize("large", [5, 2**63 + 5, 2**64 + 1, -(10**30)])
def test_nested_json_integers_are_signed_and_exact(tmp_path, large):
    (tmp_path / "a.jsonl").write_text(json.dumps({"old": {"v": large}, "new": [{"v": 3}]}))
    with Database() as database:
        sql = open_table(database, tmp_path / "a.jsonl", "a").sql
        assert database.value(f'SELECT "new"[1].v - "old".v FROM {sql}') == 3 - large


@pytest.mark.parametrize(
    ("values", "options", "is_loaded"),
    [
        ([[1], [], [2.5, float("inf")]], {}, True),
        ([pa.array(["b", None]).dictionary_encode(), pa.array(["a"]).dictionary_encode()], {}, True),
        ([pa.array([n], pa.timestamp("ms", "Asia/Tokyo")) for n in (1, 2)], {}, True),
        ([[datetime(9999, 12, 31)]] * 2, {"use_deprecated_int96_timestamps": True, "store_schema": False}, True),
        ([[{"a": [1]}], [None]], {}, True),
        ([[7], ["007"]], {}, False),
        ([[date(2024, 1, 1)], [datetime(2024, 1, 1, 9)]], {}, False),
    ],
)
def test_many_small_files_are_read_once_and_give_the_same_table(tmp_path, monkeypatch, values, options, is_loaded):
    for module in ("parquet.reading", "parquet.opening"):  # in this order, or a late import would keep the 2
        monkeypatch.setattr(f"pitjoin.storage.readers.{module}.MANY_FILES", 2)
    for n, column in enumerate(values):
        (tmp_path / f"n={n}").mkdir()
        pq.write_table(pa.table({"v": column, "unread": column}), tmp_path / f"n={n}/a.parquet", **options)
    with Database() as database:
        table = open_table(database, tmp_path, "a", wanted=["n", "v"])
        loaded, in_place = (database.arrow(f"SELECT v, n FROM {sql}") for sql in (table.sql, table.standalone))
    assert (loaded, "read_parquet" not in table.sql) == (in_place, is_loaded)


@pytest.mark.parametrize("write", [write_duckdb, write_sqlite])
def test_database_with_several_tables_needs_one_named(tmp_path, write):
    write(path := tmp_path / "shop.db")
    with closing((duckdb if write is write_duckdb else sqlite3).connect(path)) as connection:
        connection.execute('CREATE VIEW "big ones" AS SELECT n FROM events WHERE n > 1')
    with pytest.raises(PitjoinError, match=r"(?s)has 2 tables.*table=.*big ones"):
        read_table(path, "a")
    with Database() as database:
        tables = [open_table(database, Data(data=path, table=name), "a") for name in ("EVENTS", "big ones")]
    assert [table.rows for table in tables] == [3, 1]


def test_sqlite_column_of_numbers_and_blanks_is_numbers(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as connection:
        connection.executescript("CREATE TABLE a (v); INSERT INTO a VALUES (1), (''), (0.1 + 0.2)")
    assert read_table(tmp_path / "a.sqlite", "a")["v"].to_pylist() == [1, None, 0.1 + 0.2]


def test_delta_table_gives_its_newest_version_and_only_the_range_asked_for(tmp_path):
    deltalake.write_deltalake(tmp_path, EVENTS.slice(0, 1), partition_by=["id"])
    deltalake.write_deltalake(tmp_path, EVENTS, mode="overwrite")
    assert read_table(tmp_path, "a").sort_by("t") == EVENTS
    with Database() as database:
        table = open_table(database, tmp_path, "a", between={"t": (datetime(2024, 2, 1), datetime(2024, 2, 1))})
    assert (table.rows, table.fingerprint["version"]) == (1, 1)


@pytest.mark.parametrize("setting", [{"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}])
def test_delta_table_with_newer_features_is_read(tmp_path, setting):
    deltalake.write_deltalake(tmp_path, EVENTS, configuration=setting)
    deltalake.DeltaTable(tmp_path).delete("n = 1")
    assert read_table(tmp_path, "a").sort_by("t") == EVENTS.slice(1)


def test_sheet_is_found_by_its_columns_unless_several_have_them(tmp_path):
    write_excel(path := tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(path)
    book.create_sheet("Read me", 0).append(["Amounts are in euros"])
    book.save(path)
    assert read_table(path, "a", **HINTS) == EVENTS
    book.create_sheet("Last year").append(EVENTS.column_names)
    book.save(path)
    with pytest.raises(PitjoinError, match="has 2 sheets"):
        read_table(path, "a", **HINTS)
    assert read_table(Data(data=path, table="last year"), "a", **HINTS).num_rows == 0


def test_types_that_would_be_lost_are_replaced(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute("CREATE TABLE a AS SELECT 'b'::ENUM('b', 'a') AS e, 9007199254740993::HUGEINT AS h")
    assert read_table(tmp_path / "a.duckdb", "a").schema.types == [pa.string(), pa.decimal128(38, 0)]
    blank = read_table(pd.DataFrame({"id": [None], "t": [None], "v": [None]}), "a", **HINTS)
    assert blank.schema.types == [pa.int64(), pa.timestamp("us"), pa.float64()]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"c": pd.Categorical(["b", "a"], ["b", "a"])}),
        pl.DataFrame({"c": ["b", "a"]}, {"c": pl.Enum(["b", "a"])}),
    ],
)
def test_categories_sort_by_value(frame):
    with Database() as database:
        assert database.value(f"SELECT min(c) FROM {open_table(database, frame, 'a').sql} WHERE c > ''") == "a"


def test_categories_with_an_order_of_their_own_are_marked(tmp_path):
    orders = {"size": ["small", "large"], "grade": ["A", "B"]}
    frame = pd.DataFrame({name: pd.Categorical(order[::-1], order, ordered=True) for name, order in orders.items()})
    enums = pl.DataFrame(orders, {name: pl.Enum(order) for name, order in orders.items()})
    frame.to_parquet(tmp_path / "pandas.parquet")
    enums.write_parquet(tmp_path / "polars.parquet")
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute("CREATE TABLE a (size ENUM('small', 'large'), grade ENUM('A', 'B'))")
    with Database() as database:
        for data in (frame, enums, *tmp_path.iterdir()):
            assert open_table(database, data, "a", wanted=orders).ranked == {"size"}, data


@pytest.mark.parametrize("dtype", ["datetime64[ns, UTC]", object])
def test_pandas_zoned_nanoseconds_are_kept(dtype):
    frame = pd.DataFrame({"t": pd.Series([pd.Timestamp(999, tz="UTC"), None], dtype=dtype)})
    assert read_table(frame, "a", **HINTS)["t"].cast(pa.int64()).to_pylist() == [999, None]


def test_pandas_index_nullable_ids_and_numbered_columns_are_kept():
    frame = pd.DataFrame({0: pd.array([2**53 + 1, None]), "v": [1, 1.6]}, pd.Index(["a", "b"], name="id"))
    assert read_table(frame.astype({"v": object}), "a").to_pydict() == {
        "id": ["a", "b"],
        "0": [2**53 + 1, None],
        "v": [1, 1.6],
    }


@pytest.mark.parametrize(
    "values",
    [[date(2024, 1, 1), datetime(2024, 1, 1, 23)], [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)], [7, "7"]],
)
def test_mixed_object_column_is_refused_only_if_it_is_read(values):
    frame = pd.DataFrame({"v": pd.Series(values, dtype=object), "n": [1, 2]})
    with pytest.raises(PitjoinError, match="column `v`: it mixes"):
        read_table(frame, "a")
    with Database() as database:
        assert open_table(database, frame, "a", wanted=["n"]).rows == 2


def test_identity_is_the_table_however_it_is_spelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.db").symlink_to("a.db")
    same = [
        [Data(data="a.db", table="x"), Data(data=tmp_path / "b/../link.db", table="main.X")],
        [Data(data="a.db", table="y")],
        [Data(data="postgres://a:b@db/shop", table="x"), Data(data="postgresql://db:5432/shop", table="public.x")],
        [Data(data="postgresql://db/shop", table="old.x")],
        [Data(data="s3://a/b/?region=eu-west-1"), Data(data="s3://key:secret@a/b")],
    ]
    assert [len({data.identity for data in group}) for group in same] == [1] * len(same)
    assert len({group[0].identity for group in same}) == len(same)


@pytest.mark.slow
def test_reading_files_does_not_import_pandas(tmp_path):
    parquet_files(tmp_path / "parquet", **{"k=1/a": {"v": [1]}, "k=2/a": {"v": [1.5]}})
    (tmp_path / "a.csv").write_text("id,t\n1,2024-01-01\n")
    write_json(tmp_path / "a.jsonl")
    script = (
        "import sys; from pitjoin.storage.tables import read_table\n"
        "for name in ('parquet', 'a.csv', 'a.jsonl'): read_table(name, 'a')\n"
        "print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"
