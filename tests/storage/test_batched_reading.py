"""What is copied to DuckDB in batches is the same as what is held whole, and what cannot be batched is refused."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

import adbc_driver_sqlite.dbapi
import duckdb
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from pitjoin import Data, PitjoinError
from pitjoin.storage.runtime import batches
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

ROWS = 1500
EVENTS = pa.table(
    {
        "id": range(ROWS),
        "note": [None] * (ROWS - 2) + ["late", "text"],
        "amount": [None] * (ROWS - 1) + [1.5],
        "nothing": pa.nulls(ROWS),
    }
)


def ipc(path, table, **options):
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return path


def sqlite(folder):
    with closing(sqlite3.connect(folder / "e.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE e (id, note, amount, [nothing])")
        connection.executemany("INSERT INTO e VALUES (?, ?, ?, ?)", (list(row.values()) for row in EVENTS.to_pylist()))
    return folder / "e.sqlite"


def refusal(data, memory_limit):
    with Database() as database, pytest.raises(PitjoinError) as raised:
        database.memory_limit = memory_limit
        open_table(database, data, "e")
    return str(raised.value)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 8000)
    monkeypatch.setattr(batches, "HELD_FRACTION", 0)
    monkeypatch.setattr(batches, "MOST_ARRAY_BYTES", 0)


SOURCES = {
    "arrow": lambda folder: ipc(folder / "e.arrow", EVENTS),
    "sqlite": sqlite,
    "categories": lambda _: EVENTS.set_column(1, "note", EVENTS["note"].dictionary_encode()),
    "polars": lambda _: pl.from_arrow(EVENTS),
    "dataset": lambda _: ds.dataset(EVENTS),
    "relation": lambda _: duckdb.connect().from_arrow(EVENTS),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_batches_keep_every_row_in_order_and_its_type(tmp_path, kind):
    assert read_table(SOURCES[kind](tmp_path), "e") == read_table(EVENTS, "e")


def test_sqlite_connection_types_a_column_whose_first_batch_is_blank(tmp_path):
    with adbc_driver_sqlite.dbapi.connect(sqlite(tmp_path)) as connection:
        assert read_table(Data(data=connection, table="e"), "e") == read_table(EVENTS, "e")


def test_sqlite_keeps_values_of_every_kind_beside_nulls(tmp_path):
    rows = [(2**63 - 1, 2**53, "né\0e", b"\0\xff"), (None,) * 4, (0, -1.5, "", b"")]
    with closing(sqlite3.connect(tmp_path / "e.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE e (whole, number, note, bytes)")
        connection.executemany("INSERT INTO e VALUES (?, ?, ?, ?)", rows)
    assert [tuple(row.values()) for row in read_table(tmp_path / "e.sqlite", "e").to_pylist()] == rows


def test_arrow_files_take_the_widest_type_and_may_lack_a_column(tmp_path):
    ipc(tmp_path / "a.arrow", pa.table({"n": range(ROWS)}))
    ipc(tmp_path / "b.arrow", pa.table({"note": ["x"], "n": [0.5]}))
    assert read_table(tmp_path, "e").to_pylist()[-2:] == [{"n": ROWS - 1, "note": None}, {"n": 0.5, "note": "x"}]


def test_arrow_file_may_lack_a_column_of_any_type(tmp_path):
    ipc(tmp_path / "a.arrow", pa.table({"n": [1]}))
    ipc(tmp_path / "b.arrow", pa.table({"n": [2], "tags": pa.array([[7]], pa.list_view(pa.int64()))}))
    assert read_table(tmp_path, "e")["tags"].to_pylist() == [None, [7]]


def test_json_array_of_mixed_items_keeps_them_beside_an_empty_object(tmp_path):
    (tmp_path / "e.jsonl").write_text('{"a": [{ }]}\n{"a": [1, "{}"]}\n{"a": [{"b": 1}]}')
    found = [list(map(json.loads, items)) for items in read_table(tmp_path / "e.jsonl", "e")["a"].to_pylist()]
    assert found == [[{}], [1, "{}"], [{"b": 1}]]


def test_only_a_compressed_batch_must_fit_in_memory(tmp_path):
    assert "one compressed batch" in refusal(ipc(tmp_path / "packed.arrow", EVENTS, compression="lz4"), 10_000)
    with Database() as database:
        database.memory_limit = 10_000
        assert open_table(database, ipc(tmp_path / "plain.arrow", EVENTS), "e").rows == ROWS


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream, "polars"])
def test_a_compressed_batch_is_judged_by_the_columns_that_are_read_before_it_is_unpacked(tmp_path, writer):
    nested = [{"tags": ["a long enough tag"], "pair": {"a": None, "b": 1}, "kind": "tea", "nothing": None}] * 1000
    frame = pl.DataFrame(nested).with_columns(pl.col("kind").cast(pl.Categorical), id=1)
    frame = frame.with_columns(note=pl.Series([f"{n:5000}" for n in range(1000)]), last=2)
    if writer == "polars":
        frame.write_ipc(tmp_path / "e.arrow", compression="zstd")
    else:
        table = frame.to_arrow(compat_level=pl.CompatLevel.newest())
        with writer(tmp_path / "e.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
            file.write_table(table)
    with Database() as database:
        database.memory_limit = 1_000_000
        assert open_table(database, tmp_path / "e.arrow", "e", wanted=["id", "last"]).rows == 1000
        before = pa.default_memory_pool().total_bytes_allocated()
        with pytest.raises(PitjoinError, match=r'(?s)takes about 5 MB.*"11MB"'):
            open_table(database, tmp_path / "e.arrow", "e", wanted=["note"])
        assert pa.default_memory_pool().total_bytes_allocated() - before < 1_000_000


@pytest.mark.slow
def test_json_larger_than_duckdb_may_hold_is_read(tmp_path):
    (tmp_path / "e.jsonl").write_text((json.dumps({"id": 1, "note": "x" * 500}) + "\n") * 150_000 + '{"late": 2}')
    with Database("400MB", threads=8) as database:
        table = open_table(database, tmp_path / "e.jsonl", "e", wanted=["id"])
    assert (table.rows, table.columns) == (150_001, ("id", "note", "late"))


def test_workbook_that_cannot_fit_is_refused_before_it_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "t"])
    book.active.append([1, datetime(2024, 1, 1)])
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "e.xlsx")
    assert len(read_table(tmp_path / "e.xlsx", "e")) == 1
    assert "save it as CSV or Parquet" in refusal(tmp_path / "e.xlsx", 1000)
    book.active["XFD1048576"] = "stray"
    book.save(tmp_path / "e.xlsx")
    assert "spans 1,048,576 rows and 16,384 columns" in refusal(tmp_path / "e.xlsx", 10**10)
