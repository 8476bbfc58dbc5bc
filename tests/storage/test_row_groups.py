"""A file that is written a row group at a time, on several threads, is an ordinary Parquet file."""

from datetime import datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pitjoin.storage.output import row_groups
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table

ROWS = 5_000


@pytest.fixture
def table():
    rng = np.random.default_rng(3)
    numbers, gaps = rng.integers(-(2**62), 2**62, ROWS), rng.random(ROWS) < 0.3
    return pa.table(
        {
            "id": np.arange(ROWS),
            "number": pa.array(numbers, mask=gaps),
            "float": pa.array(rng.normal(size=ROWS), mask=~gaps),
            "text": pa.array([f"PAR1 é {n % 7}" for n in numbers], mask=gaps),
            "bytes": [rng.bytes(n % 9) for n in numbers],
            "flag": gaps,
            "money": [Decimal(int(n % 10_000)) / 100 for n in numbers],
            "at": pa.array([datetime(2024, 1, 1 + n % 28) for n in numbers], pa.timestamp("us")),
            "list": pa.array([[int(n)] * (n % 3) for n in numbers], mask=gaps),
            "struct": [{"a": int(n), "b": str(n)} for n in numbers],
            "empty": pa.nulls(ROWS, pa.int32()),
        }
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_every_reader_gets_the_rows_in_order(table, tmp_path, monkeypatch, threads):
    monkeypatch.setattr(row_groups, "GROUP_ROWS", 700)
    path, parts = tmp_path / "t.parquet", [table[:0], table[:1], table[1:3000], table[3000:]]
    write_parquet(path, table.schema, parts, lambda: {"about": "é"}, threads)
    assert pq.read_metadata(path).num_row_groups == 9
    assert pq.read_metadata(path).metadata == {b"about": "é".encode()}
    expected = table.to_pylist()
    assert pq.read_table(path).to_pylist() == expected
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pylist() == expected
    assert pl.read_parquet(path).to_dicts() == expected
    assert pq.read_table(path, filters=[("id", ">=", 4990)]).to_pylist() == expected[4990:]


@pytest.mark.parametrize("rows", [625, 334, 30], ids=["8 groups", "15", "167"])
def test_the_file_is_byte_for_byte_what_arrow_writes_alone(table, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(row_groups, "GROUP_ROWS", rows)
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    write_parquet(ours, table.schema, [table], lambda: {"about": "rows"}, threads=2)
    with pq.ParquetWriter(theirs, table.schema, use_dictionary=["text"], store_schema=False) as writer:
        writer.write_table(table, row_group_size=rows)
        writer.add_key_value_metadata({"about": "rows"})
    assert ours.read_bytes() == theirs.read_bytes()


def test_long_text_is_written_in_small_pages(tmp_path):
    table = pa.table({"note": [f"{number:100000}" for number in range(100)]})
    write_parquet(tmp_path / "t.parquet", table.schema, [table], dict)
    with Database("400MB") as database:
        assert database.arrow(f"FROM {open_table(database, tmp_path / 't.parquet', 't').sql}") == table
        assert 10**6 < database.widths.of("t").page < 3 * 10**6


def test_a_table_with_no_rows_keeps_its_columns(table, tmp_path):
    write_parquet(tmp_path / "t.parquet", table.schema, [table[:0]], dict, threads=2)
    empty = pq.read_table(tmp_path / "t.parquet")
    assert (len(empty), empty.column_names) == (0, table.column_names)
