"""Versions of Delta and Iceberg tables: one that is pinned, or all of them at once."""

import random
from datetime import date, timedelta

import pyarrow as pa
import pytest
from lakes import DeltaLake, History, IcebergLake, day, rows
from pyiceberg.manifest import ManifestFile

from pitjoin import Data, PitjoinError
from pitjoin.specs.data import COMMITTED_AT, REMOVED_AT
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.stores.delta import DeltaLog
from pitjoin.storage.stores.iceberg import IcebergLog
from pitjoin.storage.tables import open_table, read_table

pytestmark = pytest.mark.slow


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path):
    if request.param == "iceberg":
        return IcebergLake(tmp_path)
    return DeltaLake(tmp_path, configuration={"delta.enableDeletionVectors": "true"})


def values(data, **options):
    return sorted(read_table(Data(data=data, **options), "events")["v"].to_pylist())


def history(data, **options):
    """Each value with the days on which it came and went, and the day on which the history starts."""
    with Database() as database:
        table = open_table(database, History(data=data, **options), "events")
        found = database.arrow(f"FROM {table.sql}").to_pylist()

    def number(moment):
        return None if moment is None else (moment - day(0)) / timedelta(days=1)

    stays = [(row["v"], number(row[COMMITTED_AT]), number(row[REMOVED_AT])) for row in found]
    return sorted(stays, key=lambda stay: stay[:2]), number(table.history_start)


def test_version_is_a_number_or_a_time(lake):
    lake.write(day(1.5), rows((1, 0, 10)))
    first = lake.version
    lake.write(day(2.5), rows((1, 1, 20)), "overwrite")
    assert values(lake.data) == [20]
    for version in (first, str(first), day(1.5), "2024-03-03T11:59:59", "2024-03-03T13:00+02:00", date(2024, 3, 2)):
        assert values(lake.data, version=version) == [10]
    assert values(lake.data, version="2024-03-03") == [20]
    with Database() as database:
        pinned, newest = (open_table(database, Data(data=lake.data, version=v), "events") for v in (day(2), None))
    assert (pinned.fingerprint["version"], newest.fingerprint["version"]) == (first, lake.version)


@pytest.mark.parametrize("version", [7, "2024-02-01"])
def test_version_that_the_log_lacks_is_refused_with_those_it_has(lake, version):
    lake.write(day(1), rows((1, 0, 10)))
    with pytest.raises(PitjoinError, match=rf"(?s)has no version.*{version}.*{lake.version} \(2024-03-02 00:00"):
        values(lake.data, version=version)


@pytest.mark.filterwarnings("error::UserWarning")  # pydantic's, for a value that it cannot write as declared
@pytest.mark.parametrize("version", [3, date(2024, 3, 1), day(1.5)])
def test_version_survives_being_saved(version):
    assert Data.model_validate(Data(data="events", version=version).model_dump()).version == version


@pytest.mark.parametrize("version", [-1, True, 1.5, "last week"])
def test_version_is_checked_when_it_is_declared(version):
    with pytest.raises(ValueError, match="version"):
        Data(data="events", version=version)


@pytest.mark.parametrize("data", [rows((1, 0, 10)), "events.parquet"])
def test_other_tables_have_no_version_or_history(data):
    with pytest.raises(PitjoinError, match="`version` needs a Delta or Iceberg table"):
        values(data, version=0)
    with pytest.raises(PitjoinError, match="`history` needs a Delta or Iceberg table"):
        history(data)


def test_row_that_a_rewrite_only_copied_keeps_its_first_commit(lake):
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20), (2, 0, 20)))
    lake.write(day(2), rows((3, 0, 30), (2, 0, 20)))
    before = history(lake.data)
    lake.compact(day(3))
    assert history(lake.data) == before
    lake.delete(day(4), "k = 1")
    assert history(lake.data) == ([(10, 1, 4), (20, 1, None), (20, 1, None), (20, 2, None), (30, 2, None)], None)
    assert history(lake.data, version=day(3.5)) == before


def test_rows_marked_as_deleted_leave_then_and_each_file_is_read_once(lake, monkeypatch):
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20), (3, 0, 30)))
    lake.mark_deleted(day(2), [1])
    lake.write(day(3), rows((4, 0, 40)))
    lake.mark_deleted(day(4), [0, 1])
    assert (values(lake.data), values(lake.data, version=day(3))) == ([30, 40], [10, 30, 40])
    kind, read = DeltaLog if isinstance(lake, DeltaLake) else IcebergLog, []
    batches = kind.batches
    monkeypatch.setattr(kind, "batches", lambda *given: read.extend(given[-1]) or batches(*given))
    assert history(lake.data) == ([(10, 1, 4), (20, 1, 2), (30, 1, None), (40, 3, None)], None)
    assert len(read) == 2


def test_iceberg_manifests_are_read_once_and_a_rollback_restores_deleted_rows(tmp_path, monkeypatch):
    lake, read, fetch = IcebergLake(tmp_path), [], ManifestFile.fetch_manifest_entry
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20)))
    lake.mark_deleted(day(2), [0])
    earlier = lake.version
    lake.mark_deleted(day(3), [1])
    lake.restore(day(4), earlier)
    monkeypatch.setattr(ManifestFile, "fetch_manifest_entry", lambda own, io: read.append(own) or fetch(own, io))
    assert history(lake.data) == ([(10, 1, 2), (20, 1, 3), (20, 4, None)], None)
    assert len(read) == 3


def test_rows_marked_as_deleted_are_found_past_the_first_batch(lake):
    size = 300_000
    lake.write(day(1), pa.table({"k": range(size), "at": pa.repeat(day(0), size), "v": range(size)}))
    lake.mark_deleted(day(2), [0, 140_000, size - 1])
    assert set(range(size)).difference(values(lake.data)) == {0, 140_000, size - 1}


def test_restored_row_is_absent_in_between(lake):
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20)))
    first = lake.version
    lake.mark_deleted(day(2), [0])
    lake.write(day(3), rows((3, 0, 30)), "overwrite")
    lake.restore(day(4), first)
    assert history(lake.data)[0] == [(10, 1, 2), (10, 4, None), (20, 1, 3), (20, 4, None), (30, 3, 4)]


def test_history_starts_where_older_versions_were_removed(lake):
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20)))
    lake.delete(day(2), "k = 1")
    lake.forget()
    lake.write(day(3), rows((3, 0, 30)))
    assert history(lake.data) == ([(20, 2, None), (30, 3, None)], 2)
    with pytest.raises(PitjoinError, match=r"missing|has no version"):
        values(lake.data, version=day(1))


@pytest.mark.parametrize("last_removed", [0, 1, 2])
def test_history_starts_where_a_delta_log_was_cleaned(tmp_path, last_removed):
    lake = DeltaLake(tmp_path, partition_by=["at"])
    for number in range(5):
        lake.write(day(number), rows((1, number, number)))
        if number == 2:
            lake.table.create_checkpoint()
    for version in range(last_removed + 1):
        lake.log(version).unlink()
    start = 3 if last_removed == 2 else 2
    assert history(lake.data) == ([(number, max(number, start), None) for number in range(5)], start)


@pytest.mark.parametrize("folder", [None, "", "ab"])
def test_history_starts_after_a_vacuumed_deletion_vector_but_not_a_damaged_one(tmp_path, folder):
    lake = DeltaLake(tmp_path, configuration={"delta.enableDeletionVectors": "true"})
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20), (3, 0, 30)))
    older = lake.mark_deleted(day(2), [0], folder)
    lake.mark_deleted(day(3), [0, 1], folder)
    older.write_bytes(b"not found")
    with pytest.raises(PitjoinError, match="cannot read the Delta table"):
        history(lake.data)
    older.unlink()
    assert history(lake.data) == ([(30, 3, None)], 3)


@pytest.mark.parametrize("format", ["1", "2"])
@pytest.mark.parametrize("expired", [0, 1])
def test_history_starts_after_the_last_expired_snapshot(tmp_path, format, expired):
    lake = IcebergLake(tmp_path, **{"format-version": format})
    for number in range(4):
        lake.write(day(number), rows((1, 0, number)))
    assert history(lake.data)[1] is None
    lake.table.maintenance.expire_snapshots().by_id(lake.table.history()[expired].snapshot_id).commit()
    assert history(lake.data) == ([(number, max(number, expired + 1), None) for number in range(4)], expired + 1)


def test_iceberg_overwrite_is_one_change_and_a_branch_is_none(tmp_path):
    table = IcebergLake(tmp_path).table
    table.append(rows((1, 0, 10)))
    table.overwrite(rows((1, 0, 10), (2, 0, 20)))
    table.manage_snapshots().create_branch(table.metadata.current_snapshot_id, "trial").commit()
    table.append(rows((3, 0, 30)), branch="trial")
    assert [(value, removed) for value, _, removed in history(table)[0]] == [(10, None), (20, None)]
    assert values(table, version=table.refs()["trial"].snapshot_id) == [10, 20, 30]


def test_commit_is_never_earlier_than_the_one_before(tmp_path):
    lake = DeltaLake(tmp_path)
    lake.write(day(2), rows((1, 0, 10)))
    lake.write(day(1), rows((1, 0, 20)))
    assert history(lake.data)[0] == [(10, 2, None), (20, 2, None)]


@pytest.mark.parametrize("seed", range(3))
def test_history_holds_what_the_library_read_after_each_commit(lake, seed):
    pick, held = random.Random(seed), {}
    for number in range(10):
        some = rows(*((pick.randrange(3), 0, pick.randrange(4)) for _ in range(3)))
        action = pick.choice(["append", "append", "overwrite", "delete", "compact"]) if number else "append"
        if action == "delete":
            lake.delete(day(number), f"k = {pick.randrange(3)}")
        elif action == "compact":
            lake.compact(day(number))
        else:
            lake.write(day(number), some, action)
        held[number] = sorted(lake.read()["v"].to_pylist())
    stays, _ = history(lake.data)
    assert held == {n: [v for v, came, went in stays if came <= n and (went is None or n < went)] for n in held}
