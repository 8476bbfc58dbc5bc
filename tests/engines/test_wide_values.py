"""Wide values are handed over a few at a time, or refused with the limit that would do before memory is taken."""

import json
import re
import sqlite3
import sys
import time
from contextlib import ExitStack, closing

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.builds.job import started
from pitjoin.engines import streams
from pitjoin.engines.memory import batch_bytes
from pitjoin.engines.streams import stream
from pitjoin.storage.runtime import allocators
from pitjoin.storage.runtime.batches import BATCH_BYTES, load_batches, pieces
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.measuring import column_sizes, widths
from pitjoin.storage.tables import open_table


def repeated(path, width, rows=2048, **options):
    """A small file, as its one long value is in a dictionary."""
    notes = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * width])
    table = pa.table({"at": pa.array(np.arange(rows), pa.timestamp("s")), "note": notes})
    pq.write_table(table, path, store_schema=False, **options)
    return path


def threads_of(database):
    return database.value("SELECT current_setting('threads')")


def late(long, repeats, rows=12_000):
    """Short values that all differ, and then one long one."""
    codes = np.minimum(np.arange(rows + repeats), rows).astype(np.int32)
    short = [f"v{number}" if isinstance(long, str) else b"v%d" % number for number in range(rows)]
    return pa.DictionaryArray.from_arrays(codes, [*short, long])


def width_of(data):
    with Database("400MB") as database:
        open_table(database, data, "e")
        return database.widths.of("e")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"write_page_checksum": True, "compression": "zstd", "data_page_version": "2.0"},
        {"compression": "lz4"},
        {"compression": "none", "row_group_size": 12_000},
        {"use_dictionary": False, "write_batch_size": 64},
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
    ],
    ids=str,
)
def test_a_long_value_that_comes_late_in_a_parquet_file_is_found(tmp_path, options):
    pq.write_table(pa.table({"note": late("x" * 5000, 3000)}), tmp_path / "e.parquet", store_schema=False, **options)
    assert width_of(tmp_path / "e.parquet").vector == pytest.approx(2048 * 5000, rel=0.05)


@pytest.mark.parametrize("shape", ["bytes", "list", "struct"])
def test_so_is_one_that_holds_zeros_or_lies_inside_another(tmp_path, shape):
    notes = late(b"\0x" * 2500 if shape == "bytes" else "x" * 5000, 3000)
    if shape == "list":
        notes = pa.ListArray.from_arrays(np.arange(len(notes) + 1, dtype=np.int32), notes)
    elif shape == "struct":
        notes = pa.StructArray.from_arrays([notes], ["in.side"])
    pq.write_table(pa.table({"a.note": notes}), tmp_path / "e.parquet", store_schema=False)
    assert width_of(tmp_path / "e.parquet").vector == pytest.approx(2048 * 5000, rel=0.05)


def test_a_long_value_that_does_not_repeat_is_no_reason_to_refuse(tmp_path):
    notes = late("x" * 500_000, 1)
    table = pa.table({"note": pa.concat_arrays([notes, notes[:9000]])})
    pq.write_table(table, tmp_path / "e.parquet", store_schema=False)
    pyarrow.csv.write_csv(table, tmp_path / "e.csv")
    for data in (tmp_path / "e.parquet", tmp_path / "e.csv", table):
        assert 500_000 < width_of(data).vector < 600_000


def saved(table, path):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".duckdb":
        with duckdb.connect(path) as connection:
            connection.from_arrow(table).create("e")
    else:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("CREATE TABLE e (note)")
            connection.executemany("INSERT INTO e VALUES (?)", zip(table["note"].to_pylist()))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("format", ["csv", "jsonl", "arrow", "duckdb", "sqlite"])
def test_late_wide_rows_are_refused_on_opening_with_a_limit_that_works(tmp_path, format):
    path = saved(pa.table({"note": late("x" * 22_000, 2500).dictionary_decode()}), tmp_path / f"e.{format}")
    with pytest.raises(pj.PitjoinError, match="`e` has wide rows") as raised, Database("400MB") as database:
        open_table(database, path, "e")
    with Database(re.search(r'"(\d+MB)"', str(raised.value))[1]) as database:
        table = open_table(database, path, "e")
        assert sum(map(len, stream(database, f"FROM {table.sql}", 10**6))) == 14_500


@pytest.mark.slow
def test_a_csv_file_that_is_wide_from_the_start_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    (tmp_path / "e.csv").write_text("id,note\n" + f"1,{'x' * 22_000}\n" * 2500)
    monkeypatch.delattr(Database, "load")
    with pytest.raises(pj.PitjoinError, match="about 45 MB are read at once"):
        width_of(tmp_path / "e.csv")


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), None], ids=str)
def test_a_batch_is_cut_where_its_bytes_are(kind):
    notes = late("x" * 10_000, 1500)
    batch = pa.record_batch({"note": notes.dictionary_decode().cast(kind) if kind else notes})
    cut = [piece["note"].to_pylist() for piece, _ in pieces(batch)]
    assert [note for notes in cut for note in notes] == notes.to_pylist()
    assert max(sum(map(len, notes)) for notes in cut) < 1.01 * BATCH_BYTES


@pytest.mark.parametrize(
    "value",
    [
        "{0}",
        "{0}::BLOB",
        "[[{0}], NULL]",
        "{{'a b': {{'c': [{0}]}}, 'n': 1}}",
        "MAP {{1: {0}}}",
        "repeat([1::BIGINT], 1000)",
    ],
)
def test_arrow_and_sql_agree_on_the_size_of_a_value(value):
    rows = "(SELECT if(range = 1, {}, NULL) AS v FROM range(3))".format(value.format("repeat('x', 8000)"))
    with Database() as database:
        by_sql = [size for (size,) in database.rows(f"SELECT {column_sizes(database, rows)['v']} FROM {rows}")]
        by_arrow = widths(database.arrow(f"FROM {rows}")["v"].chunk(0)[1:]).tolist()
    assert by_sql[1:] == pytest.approx([8000, 0], abs=100) == by_arrow


@pytest.mark.parametrize("engine", ["sql", "sweep"])
def test_one_wide_table_does_not_shorten_the_batches_of_another(tmp_path, monkeypatch, engine):
    def watched(reader, *limits):
        return real((lengths.append(len(batch)) or batch for batch in reader), *limits)

    at, clocks = pa.array(np.arange(3000), pa.timestamp("s")), {"event_time": "at", "lag": "0s"}
    narrow = pj.Source(name="narrow", data=pa.table({"at": at, "note": ["short"] * 3000}), **clocks)
    wide = pj.Source(name="wide", data=repeated(tmp_path / "e.parquet", 10**6, rows=2), **clocks)
    features = [
        pj.Latest(name="size", source=wide, by=[], value="length(note)"),
        pj.Latest(name="note", source=narrow, by=[]),
        pj.Derived(name="loud", value="upper(note)"),
    ]
    decisions = pj.Decisions(source=narrow, horizon="1d")
    spec = pj.FeatureSet(name="s", decisions=decisions, allowed_sources=["narrow", "wide"], features=features)
    lengths, real = [], streams.grouped
    monkeypatch.setattr(streams, "grouped", watched)
    assert pj.build(spec, engine=engine, memory_limit="400MB").to_arrow()["loud"][-1].as_py() == "SHORT"
    assert len(lengths) < 20


@pytest.mark.parametrize("kind", ["file", "frame"])
def test_wide_rows_are_streamed_a_few_at_a_time(tmp_path, kind):
    path = repeated(tmp_path / "e.parquet", 100_000, rows=100, row_group_size=10)
    with Database("400MB") as database:
        table = open_table(database, path if kind == "file" else pq.read_table(path), "e")
        parts = list(stream(database, f"FROM {table.sql}", 10**6))
    assert sum(map(len, parts)) == 100
    assert max(part.nbytes for part in parts) < 1.1 * batch_bytes(400 * 10**6)


def test_only_a_query_that_reads_a_wide_parquet_column_is_refused(tmp_path):
    with Database("400MB") as database:
        table = open_table(database, repeated(tmp_path / "e.parquet", 100_000), "e")
        assert sum(map(len, stream(database, f'SELECT "at" FROM (FROM {table.sql})', 10**6))) == 2048
        with pytest.raises(pj.PitjoinError, match=r'(?s)`e` has wide.*205 MB.*"3100MB" \("12300MB" for versions'):
            next(stream(database, f"SELECT upper(note) FROM {table.sql}", 10**6))


@pytest.mark.parametrize(("wanted", "threads"), [(["at"], 6), (["at", "note"], 2)])
def test_duckdb_has_as_many_threads_as_there_is_room_for(tmp_path, wanted, threads):
    with Database("2GB", threads=32) as database:
        open_table(database, repeated(tmp_path / "e.parquet", 25_000), "e", wanted=wanted)
        assert threads_of(database) == threads


def test_a_wide_column_of_a_duckdb_file_counts_only_if_it_is_wanted(tmp_path):
    with duckdb.connect(tmp_path / "e.duckdb") as connection:
        connection.execute("CREATE TABLE e AS SELECT 'short' AS Kind, repeat('x', 22000) AS note FROM range(2048)")
    with Database("400MB") as database:
        assert open_table(database, tmp_path / "e.duckdb", "e", wanted=["kind"]).rows == 2048
        assert database.widths.of("e").most == 2048 * len("short")
        with pytest.raises(pj.PitjoinError, match="`notes` has wide rows"):
            open_table(database, tmp_path / "e.duckdb", "notes", wanted=["note"])


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_what_was_not_loaded_from_a_text_file_costs_no_threads_afterwards(tmp_path, format):
    unread = {f"c{number}": ["x" * 50] for number in range(400)}
    path = saved(pa.table({"at": ["2024-01-01 09:00:00"], "n": [1], **unread}), tmp_path / f"e.{format}")
    source = pj.Source(name="e", data=path, event_time="at", lag="0s")
    decisions, features = pj.Decisions(source=source, horizon="1d"), [pj.Latest(name="n", source=source, by=[])]
    spec = pj.FeatureSet(name="s", decisions=decisions, allowed_sources=["e"], features=features)
    with Database("2GB", threads=32) as database:
        open_table(database, path, "e", wanted=["at", "n"])
        assert threads_of(database) == 1
    with started(spec, memory_limit="2GB", threads=32) as job:
        assert threads_of(job.database) == 6


def test_short_row_groups_of_wide_values_stay_short_behind_a_filter(tmp_path):
    path = repeated(tmp_path / "e.parquet", 10_000, rows=3000, row_group_size=10)
    with Database("400MB", threads=1) as database:
        rows = open_table(database, path, "e").sql
        database.connection.create_function(
            "rows_at_once", lambda notes: [len(notes)] * len(notes), [str], int, type="arrow"
        )
        assert database.value(f"SELECT max(rows_at_once(note)) FROM {rows} WHERE random() < 2") == 10


@pytest.mark.slow
def test_a_text_file_with_too_many_columns_names_a_limit_that_works(tmp_path):
    (tmp_path / "e.csv").write_text(",".join(f"c{number}" for number in range(1000)) + ("\n1" + ",1" * 999) * 10)
    with pytest.raises(pj.PitjoinError, match=r'(?s)`e` has wide rows.*"2700MB"'), Database("400MB") as database:
        open_table(database, tmp_path / "e.csv", "e")
    with Database("2700MB") as database:
        assert open_table(database, tmp_path / "e.csv", "e", wanted=["c7"]).rows == 10


def test_a_table_with_too_many_columns_to_fill_is_refused():
    table = pa.table({f"c{number}": np.zeros(4000) for number in range(500)})
    with Database("400MB") as database, pytest.raises(pj.PitjoinError, match="about 55 MB are read at once"):
        load_batches(database, "e", table.schema, table.to_batches())


def test_a_page_too_large_to_unpack_is_refused_on_opening(tmp_path):
    with Database() as database, pytest.raises(pj.PitjoinError, match="`e` has wide rows"):
        database.memory_limit = 10**6
        open_table(database, repeated(tmp_path / "e.parquet", 500_000, rows=1), "e", wanted=["note"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
def test_near_the_limit_arrow_uses_the_allocator_that_lets_go(monkeypatch):
    monkeypatch.setattr(allocators, "SMALL_LIMIT", 0)
    usual, deadline = pa.default_memory_pool().backend_name, time.monotonic() + 30
    with allocators.giving_back(1):
        while pa.default_memory_pool().backend_name != "system":
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert pa.default_memory_pool().backend_name == usual


def test_builds_that_overlap_leave_arrow_its_own_allocator():
    usual = pa.default_memory_pool().backend_name
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(Database("400MB"))
        second.enter_context(Database("400MB"))
        assert pa.default_memory_pool().backend_name == "system" or sys.platform != "linux"
        first.close()
    assert pa.default_memory_pool().backend_name == usual
