"""A Delta or Iceberg table's data files are read a few rows at a time, as the columns that the table has now."""

import gc
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakes import IcebergLake, day
from pyarrow import orc
from pyiceberg.types import DecimalType, DoubleType, ListType, LongType, NestedField, StructType, UUIDType

from pitjoin import PitjoinError
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.stores import history
from pitjoin.storage.tables import open_table, read_table

pytestmark = pytest.mark.slow


def mapped(folder, schema):
    """An Iceberg table that knows its columns by name in files that have no field ids."""
    lake = IcebergLake(folder, schema)
    names = lake.table.schema().name_mapping.model_dump_json()
    lake.table.transaction().set_properties({"schema.name-mapping.default": names}).commit_transaction()
    return lake


def as_table(kind, path):
    """A table whose one data file is this."""
    if kind == "delta":
        deltalake.convert_to_deltalake(path.parent)
        return path.parent
    lake = mapped(path.parent, pq.read_schema(path))
    lake.add(path, pq.read_metadata(path).num_rows)
    return lake.table


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize("values", ["distinct", "repeated", "repeated in a list"])
def test_a_file_is_read_no_further_ahead_than_its_rows_are_taken(tmp_path, monkeypatch, kind, values):
    def taken_one_by_one(request, schema, batches):
        """DuckDB's own threads would hold a few, as many as chance has it."""
        gc.collect()  # or what earlier tests left would be freed meanwhile, and hide what is held
        before = pa.total_allocated_bytes()  # here, since a build with a small limit has another allocator
        held.extend((len(batch), pa.total_allocated_bytes() - before) for batch in batches)
        return real(request, schema, [])

    if values == "distinct":
        notes = pa.array([f"{number:2000}" for number in range(50_000)])
    else:
        notes = pa.DictionaryArray.from_arrays(np.repeat(np.int32([0, 1]), 2500), ["short", "x" * 40_000])
    if values == "repeated in a list":
        notes = pa.ListArray.from_arrays(np.arange(len(notes) + 1, dtype=np.int32), notes)
    pq.write_table(pa.table({"note": notes}), tmp_path / "e.parquet", store_schema=False)
    data = as_table(kind, tmp_path / "e.parquet")
    held, real = [], history._load
    monkeypatch.setattr(history, "_load", taken_one_by_one)
    with Database("400MB") as database:
        open_table(database, data, "e")
    rows, sizes = zip(*held, strict=True)
    assert sum(rows) == len(notes)
    assert max(sizes) < 60e6  # of 100 MB


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_wide_rows_are_refused_when_the_read_comes_to_them(tmp_path, kind):
    notes = pa.DictionaryArray.from_arrays(np.zeros(4200, np.int32), ["x" * 22_000])
    pq.write_table(pa.table({"note": notes}), path := tmp_path / "e.parquet", store_schema=False, row_group_size=4000)
    data, last = as_table(kind, path), pq.read_metadata(path).row_group(1).column(0)
    with path.open("r+b") as file:  # so that reading on would be another error
        file.seek(last.dictionary_page_offset)
        file.write(b"\xff" * last.total_compressed_size)
    with Database("400MB") as database, pytest.raises(PitjoinError, match="about 45 MB are read at once"):
        open_table(database, data, "e")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_there_must_be_room_for_a_page_of_each_column_that_is_read(tmp_path, kind):
    table = pa.table({f"c{number}": np.arange(140_000) for number in range(45)})
    pq.write_table(table, tmp_path / "e.parquet", use_dictionary=False, compression="none")
    data = as_table(kind, tmp_path / "e.parquet")
    with Database("400MB") as database:
        assert open_table(database, data, "e", wanted=["c1", "c2"]).rows == len(table)
        with pytest.raises(PitjoinError, match=r'(?s)about 47 MB are read at once.*"800MB"'):
            open_table(database, data, "e")
    with Database("800MB") as database:
        assert open_table(database, data, "e").rows == len(table)


def test_iceberg_deletes_count_positions_across_batches_and_row_groups(tmp_path):
    table = pa.table({"n": np.arange(300_000)})
    pq.write_table(table, tmp_path / "e.parquet", row_group_size=140_000)
    lake, deleted = mapped(tmp_path, table.schema), [0, 2**17 - 1, 2**17, 140_000, 299_999]
    lake.add(tmp_path / "e.parquet", len(table))
    lake.mark_deleted(day(1), deleted)
    assert np.array_equal(read_table(lake.table, "e")["n"], np.delete(np.arange(300_000), deleted))


def test_iceberg_fields_are_followed_through_changes_at_any_depth(tmp_path):
    point = pa.struct([("x", pa.int32()), ("y", pa.float32())])
    schema = pa.schema(
        {"price": pa.decimal128(3, 2), "one": point, "many": pa.list_(point), "named": pa.map_(pa.string(), point)}
    )

    def rows(value):
        full = {"price": Decimal("1.50"), "one": value, "many": [value, None], "named": [("a", value), ("b", None)]}
        return [dict.fromkeys(full), full, full | {"many": [], "named": []}]

    table = (lake := IcebergLake(tmp_path, schema)).table
    pq.write_table(pa.Table.from_pylist(rows({"x": 1, "y": 0.5}), table.schema().as_arrow()), tmp_path / "e.parquet")
    lake.add(tmp_path / "e.parquet", 3)
    table.update_schema().update_column("price", DecimalType(20, 2)).move_first("named").commit()
    for parent in ("one", "many.element", "named.value"):
        table.update_schema().update_column(f"{parent}.y", DoubleType()).delete_column(f"{parent}.x").commit()
        table.update_schema().rename_column(f"{parent}.y", "x").commit()
        table.update_schema().add_column((parent.partition(".")[0], "y"), LongType()).commit()
    found = read_table(table, "e")
    assert found.column_names == ["named", "price", "one", "many"]
    assert found.to_pylist() == rows({"x": 0.5, "y": None})
    assert found["price"].type == pa.decimal128(20, 2)


@pytest.mark.parametrize("write", [pq.write_table, orc.write_table], ids=["parquet", "orc"])
def test_iceberg_file_with_no_ids_takes_its_partitions_values_and_the_tables_types(tmp_path, write):
    stored = {"at": pa.array([1_000_000_999, None] * 1500, pa.timestamp("ns", "UTC")), "n": np.int8([1, 2] * 1500)}
    partition = {"day": date(2024, 2, 29), "zero": 0, "place": "a b"}
    expected = [
        {"at": at, "n": n, **partition} for at, n in [(datetime(1970, 1, 1, 0, 0, 1, 0, UTC), 1), (None, 2)] * 1500
    ]
    lake = mapped(tmp_path, pa.Table.from_pylist(expected).schema)
    with lake.table.update_spec() as change:
        for name in partition:
            change.add_identity(name)
    write(pa.table(stored), path := tmp_path / ("e.orc" if write is orc.write_table else "e.parquet"))
    lake.add(path, 3000, [19782, 0, "a b"])
    assert read_table(lake.table, "e").to_pylist() == expected
    with Database() as database:
        assert database.rows(
            f"SELECT count(zero) FROM {open_table(database, lake.table, 'e', wanted=['zero']).sql}"
        ) == [(3000,)]


def test_iceberg_field_that_a_file_lacks_has_its_initial_default_or_must_be_optional(tmp_path):
    table = pa.table({"s": [{"a": 1}, None]})
    lake = IcebergLake(tmp_path, table.schema)
    lake.write(day(1), table)
    metadata = json.loads((path := lake.data).read_text())
    fields = metadata["schemas"][0]["fields"]
    fields[0]["type"]["fields"].append(
        {"id": 3, "name": "b", "type": "string", "required": False, "initial-default": "x"}
    )
    fields.append({"id": 4, "name": "d", "type": "date", "required": True, "initial-default": "2024-02-29"})
    path.write_text(json.dumps(metadata))
    assert read_table(path, "e").to_pydict() == {"s": [{"a": 1, "b": "x"}, None], "d": [date(2024, 2, 29)] * 2}
    del fields[1]["initial-default"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(PitjoinError, match="lacks the required field `d`"):
        read_table(path, "e")


def test_iceberg_nested_columns_that_were_added_later_are_null_in_older_files(tmp_path):
    table = pa.table({"n": [1]})
    lake = IcebergLake(tmp_path, table.schema)
    lake.write(day(1), table)
    with lake.table.update_schema() as change:
        change.add_column("ids", ListType(2, UUIDType()))
        change.add_column("point", StructType(NestedField(3, "x", LongType(), required=True)))
    assert read_table(lake.table, "e").to_pylist() == [{"n": 1, "ids": None, "point": None}]
