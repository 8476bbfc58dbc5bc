"""Delta and Iceberg tables are read by their logs, and never as the Parquet files in their folders."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import deltalake
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from lakes import DeltaLake, History, IcebergLake, day, rows
from pyiceberg.manifest import DataFileContent
from pyiceberg.types import StringType
from pyiceberg.utils.config import Config

from pitjoin import Data, PitjoinError
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

pytestmark = pytest.mark.slow
ROWS = rows((1, 0, 10), (2, 40, 20))


def read(data, **options):
    return read_table(Data(data=data, **options), "events")


def refusal(data, **options):
    with pytest.raises(PitjoinError) as error:
        read(data, **options)
    return str(error.value)


@pytest.mark.parametrize("route", ["table/k=1", "table/**/*.parquet", "table/*", "tab*", ".", "file", "link"])
def test_files_of_a_delta_table_are_refused_by_any_other_route(tmp_path, route):
    DeltaLake(tmp_path, partition_by=["k"]).write(day(1), ROWS)
    place = next(tmp_path.rglob("*.parquet")) if route == "file" else tmp_path / route
    if route == "link":
        place.symlink_to(tmp_path / "table/k=1")
    assert f"Delta table in {tmp_path / 'table'}" in refusal(place)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Iceberg", "metadata/00002-a.metadata.json"),
        ("Iceberg", "metadata/v2.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-2"),
        ("Spark streaming", "_spark_metadata/9.compact"),
    ],
)
@pytest.mark.parametrize("route", ["table", "table/data", "table/data/a.parquet", "**/*.parquet"])
def test_folders_of_other_logs_are_refused_by_name(tmp_path, kind, log, route):
    for file in (tmp_path / "table" / log, tmp_path / "table/data/a.parquet"):
        file.parent.mkdir(parents=True)
        pq.write_table(ROWS, file)
    assert f"{kind} table" in refusal(tmp_path / route)


def test_files_of_a_ducklake_table_are_refused_by_name(tmp_path):
    pq.write_table(ROWS, tmp_path / "ducklake-0198a1b2-1111-7222-8333-444455556666.parquet")
    assert "DuckLake table" in refusal(tmp_path)


def test_arrow_dataset_of_a_delta_folder_is_refused_but_that_of_its_log_is_read(tmp_path):
    lake = DeltaLake(tmp_path)
    for number in (1, 2):
        lake.write(day(number), ROWS, "overwrite")
    assert "Delta table in" in refusal(pyarrow.dataset.dataset(lake.data))
    assert read(lake.table.to_pyarrow_dataset()) == ROWS


def test_file_that_a_link_gives_twice_is_refused_but_links_to_a_cache_are_read(tmp_path):
    (tmp_path / "exports/march").mkdir(parents=True)
    pq.write_table(ROWS, file := tmp_path / "exports/march/a.parquet")
    (tmp_path / "exports/latest").symlink_to("march")
    assert "would count twice" in refusal(tmp_path / "exports")
    assert read(tmp_path / "exports/latest") == ROWS
    (tmp_path / "links").mkdir()
    for name in ("a.parquet", "b.parquet"):
        (tmp_path / "links" / name).symlink_to(file)
    assert len(read(tmp_path / "links")) == 2 * len(ROWS)


def test_plain_files_near_a_log_are_read(tmp_path):
    DeltaLake(tmp_path).write(day(1), ROWS)
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/sales.metadata.json").write_text("{}")
    pq.write_table(ROWS, tmp_path / "sales.parquet")
    (tmp_path / "table/notes.csv").write_text("v\n1\n")
    assert read(tmp_path / "table/../sales.parquet") == ROWS
    assert read(tmp_path / "table/notes.csv").to_pylist() == [{"v": 1}]


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
@pytest.mark.parametrize("kind", [Data, History])
def test_delta_values_and_partitions_come_exactly(tmp_path, mapping, kind):
    table = pa.table(
        {
            "n": [1, 2],
            "text": ["a b%2F/c", None],
            "zoned": [datetime(2024, 1, 1, 3, 4, 5, 6, UTC), None],
            "naive": [datetime(9999, 12, 31), None],
            "day": [date(2024, 2, 29), None],
            "flag": [False, None],
            "zero": [0, None],
            "price": [Decimal("1.50"), None],
            "nested": [{"items": [{"x": 1}]}, None],
            "map": pa.array([[("a", {"y": 2})], None], pa.map_(pa.string(), pa.struct([("y", pa.int64())]))),
        }
    )
    lake = DeltaLake(
        tmp_path, partition_by=table.column_names[1:8], configuration={"delta.columnMapping.mode": mapping}
    )
    lake.write(day(0), table.slice(0, 0))
    lake.write(day(1), table)
    source = kind(data=lake.data)
    assert read_table(source, "events").select(table.column_names).sort_by("n").to_pylist() == table.to_pylist()


def test_delta_column_that_older_files_lack_is_null_there(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"n": [1], "s": [{"a": 1}]}))
    newer = pa.table({"n": [2], "s": [{"a": 2, "b": 3}], "more": ["x"]})
    deltalake.write_deltalake(tmp_path, newer, mode="append", schema_mode="merge")
    assert read(tmp_path).sort_by("n").to_pylist() == [
        {"n": 1, "s": {"a": 1, "b": None}, "more": None},
        *newer.to_pylist(),
    ]
    assert read(tmp_path, version=0).column_names == ["n", "s"]


@pytest.mark.parametrize("features", [{}, {"delta.enableDeletionVectors": "true"}])
def test_delta_table_from_spark_can_hold_the_first_and_last_day(tmp_path, features):
    times = pa.table({"at": [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)]})
    deltalake.write_deltalake(tmp_path, times, configuration=features)
    pq.write_table(times, next(tmp_path.glob("*.parquet")), use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path) == times


def test_delta_column_that_a_file_has_under_another_name_is_not_read_as_null(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS)
    pq.write_table(ROWS.rename_columns(["k", "at", "V"]), next(tmp_path.glob("*.parquet")))
    assert "has the column `v` as `V`" in refusal(tmp_path)


def test_shallow_clone_reads_the_files_of_its_original(tmp_path):
    lake = DeltaLake(tmp_path / "a b")
    lake.write(day(1), ROWS)
    shutil.copytree(lake.data / "_delta_log", tmp_path / "clone/_delta_log")
    log = tmp_path / "clone/_delta_log" / lake.log(0).name
    log.write_text(log.read_text().replace('"path": "', f'"path": "{lake.data.as_uri()}/'))
    assert read(tmp_path / "clone") == ROWS


def test_delta_feature_that_is_not_understood_is_refused_by_name(tmp_path):
    lake = DeltaLake(tmp_path)
    lake.write(day(1), ROWS)
    features = {"readerFeatures": ["timeMachine"], "writerFeatures": ["timeMachine"]}
    lake.commit(1, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}], day(2))
    assert "timeMachine" in refusal(lake.data)


@pytest.mark.parametrize("kind", [DeltaLake, IcebergLake])
@pytest.mark.parametrize("harm", ["missing", "cut off"])
def test_damaged_data_file_is_an_error(tmp_path, kind, harm):
    lake = kind(tmp_path)
    for number in range(8):
        lake.write(day(number), ROWS)
    file = sorted(tmp_path.rglob("*.parquet"))[3]
    file.unlink() if harm == "missing" else file.write_bytes(file.read_bytes()[:100])
    assert file.name in refusal(lake.data)


@pytest.mark.parametrize("kind", [DeltaLake, IcebergLake])
def test_files_outside_the_times_needed_are_not_opened(tmp_path, kind):
    lake = kind(tmp_path)
    lake.write(day(1), rows((1, 0, 10)))
    next(tmp_path.rglob("*.parquet")).unlink()
    lake.write(day(2), rows((2, 0, 20), (3, 40, 30)))
    lake.write(day(3), pa.concat_tables([rows((4, 0, 40)), pa.Table.from_pylist([{"v": 50}], ROWS.schema)]))
    with Database() as database:
        table = open_table(database, lake.data, "events", wanted=["at", "v"], between={"at": (day(39), day(41))})
        assert database.rows(f"SELECT v FROM {table.sql} ORDER BY v") == [(30,), (50,)]
    assert (table.columns, list(table.types)) == (("k", "at", "v"), ["at", "v"])


@pytest.fixture
def iceberg(tmp_path):
    lake = IcebergLake(tmp_path)
    lake.write(day(1), rows((3, 0, 30)))
    lake.write(day(2), ROWS, "overwrite")
    return lake


def test_iceberg_table_is_an_object_a_metadata_file_or_a_name_in_a_catalog(iceberg, tmp_path, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/catalog.db")
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    assert read(iceberg.table) == ROWS
    assert read(iceberg.table.metadata_location.removeprefix("file://")) == ROWS
    assert read(iceberg.table.metadata_location) == ROWS
    assert read(iceberg.catalog, table="shop.events") == ROWS
    assert read("iceberg://lake", table="shop.events") == ROWS
    assert 'table="namespace.name"' in refusal("iceberg://lake")
    assert "does not exist: shop.other" in refusal("iceberg://lake", table="shop.other")
    assert "URI missing" in refusal("iceberg://pond", table="shop.events")


def test_iceberg_folder_is_read_only_if_it_says_which_version_is_current(iceberg, tmp_path):
    newest = Path(iceberg.table.metadata_location).name
    assert f"the newest is metadata/{newest}" in refusal(tmp_path / "shop/events")
    (tmp_path / "shop/events/metadata/version-hint.text").write_text(newest)
    assert read(tmp_path / "shop/events") == ROWS


def test_iceberg_columns_follow_renames_and_partitions(iceberg):
    pinned = iceberg.version
    with iceberg.table.update_schema() as change:
        change.rename_column("v", "value")
    iceberg.table.update_schema().add_column("v", StringType()).commit()
    with iceberg.table.update_spec() as change:
        change.add_identity("k")
    iceberg.table.append(rows((3, 0, 30)).rename_columns(["k", "at", "value"]).append_column("v", [["x"]]))
    found = read(iceberg.table).sort_by("k").drop_columns("at").to_pydict()
    assert found == {"k": [1, 2, 3], "value": [10, 20, 30], "v": [None, None, "x"]}
    assert read(iceberg.table, version=pinned) == ROWS


def test_iceberg_values_come_exactly(tmp_path):
    values = {
        "id": pa.array([UUID(int=10).bytes], pa.uuid()),
        "ends": [datetime(9999, 12, 31)],
        "day": [date(1, 1, 1)],
        "price": [Decimal("1.50")],
        "nested": [{"items": [{"x": "a"}]}],
    }
    table = IcebergLake(tmp_path, pa.table(values).schema).table
    table.append(pa.table(values))
    assert read(table).to_pydict() == values | {"id": [str(UUID(int=10))]}


def test_iceberg_table_that_was_never_written_is_empty(tmp_path):
    assert read(IcebergLake(tmp_path).table) == ROWS.slice(0, 0)


def test_iceberg_equality_deletes_are_refused_by_name(iceberg):
    iceberg.mark_deleted(day(3), [0], DataFileContent.EQUALITY_DELETES)
    assert "equality deletes" in refusal(iceberg.table)


def test_broken_log_is_an_error_that_names_the_table(tmp_path):
    (tmp_path / "v1.metadata.json").write_text(json.dumps({"format-version": 2}))
    assert "cannot read the Iceberg table" in refusal(tmp_path / "v1.metadata.json")
    assert "cannot read the Delta table" in refusal(tmp_path, format="delta")
