"""Wide values are handed over a few at a time, or refused with the limit that would do before memory is taken."""

import sys
import time
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.engines.memory import batch_bytes
from pitjoin.engines.streams import stream
from pitjoin.storage.readers.sizes import chunk_size
from pitjoin.storage.runtime import allocators
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table


def repeated(path, width, rows=2048, **options):
    """A small file, as its one long value is in a dictionary."""
    notes = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * width])
    table = pa.table({"at": pa.array(np.arange(rows), pa.timestamp("s")), "note": notes})
    pq.write_table(table, path, store_schema=False, **options)
    return path


def threads_of(database):
    return database.value("SELECT current_setting('threads')")


@pytest.mark.parametrize("options", [{}, {"write_page_checksum": True}, {"use_dictionary": False}])
def test_a_width_is_found_even_behind_a_dictionary(tmp_path, options):
    path = repeated(tmp_path / "e.parquet", 5000, rows=50, **options)
    assert chunk_size(path, pq.read_metadata(path).row_group(0).column(1)).value == pytest.approx(5000, rel=0.05)


@pytest.mark.parametrize("kind", ["file", "frame"])
def test_wide_rows_are_streamed_a_few_at_a_time(tmp_path, kind):
    path = repeated(tmp_path / "e.parquet", 100_000, rows=100, row_group_size=10)
    with Database("400MB") as database:
        table = open_table(database, path if kind == "file" else pq.read_table(path), "e")
        parts = list(stream(database, f"FROM {table.sql}", 10**6))
    assert sum(map(len, parts)) == 100
    assert max(part.nbytes for part in parts) < 1.1 * batch_bytes(400 * 10**6)


def test_repeated_text_is_refused_only_where_it_would_be_spelled_out(tmp_path):
    with pytest.raises(pj.PitjoinError, match=r'(?s)`e` has wide.*205 MB.*"1537MB"'), Database("400MB") as database:
        table = open_table(database, repeated(tmp_path / "e.parquet", 100_000), "e")
        starts = list(stream(database, f"SELECT left(note, 1) FROM {table.sql}", 10**6))
        next(stream(database, f"FROM {table.sql}", 10**6))
    assert sum(map(len, starts)) == 2048


@pytest.mark.parametrize(("wanted", "threads"), [(["at"], 6), (["at", "note"], 2)])
def test_duckdb_has_as_many_threads_as_there_is_room_for(tmp_path, wanted, threads):
    with Database("2GB", threads=32) as database:
        open_table(database, repeated(tmp_path / "e.parquet", 50_000), "e", wanted=wanted)
        assert threads_of(database) == threads


def test_a_page_too_large_to_unpack_is_refused(tmp_path):
    with Database() as database:
        columns = open_table(database, repeated(tmp_path / "e.parquet", 500_000, rows=1), "e").by_column
        assert columns.width(columns.groups, "note") > 500_000
        database.memory_limit = 10**6
        with pytest.raises(pj.PitjoinError, match=r'(?s)one page of `note` in .*e.parquet.*"3MB"'):
            columns.width(columns.groups, "note")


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
