"""What an update computes, and that the folder then equals a fresh build."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from warehouse import SCHEMAS, START, Warehouse, assert_same, command, contents, day, messages, reasons

import pitjoin as pj
from pitjoin.storage.readers.files import Files
from pitjoin.updating import parts, reading, state

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "stored" / "layout_1"


@pytest.fixture
def shop(tmp_path):
    return Warehouse(tmp_path, days=20)


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that updates open, by folder. Even a small source may be read in part."""
    names, only = {}, Files.only

    def noting(files, chosen):
        names.setdefault(files.root.name, set()).update(chosen)
        return only(files, chosen)

    monkeypatch.setattr(reading, "FEWEST_ROWS", 1)
    monkeypatch.setattr(Files, "only", noting)
    return names


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_new_day_computes_its_rows_and_the_labels_that_matured_from_recent_files(tmp_path, ending, opened):
    shop = Warehouse(tmp_path, days=20, ending=ending)
    shop.fill(shop.spec(label=shop.outcome()))
    shop.add_day()
    opened.clear()
    updated = shop.update(shop.spec(label=shop.outcome()))
    assert ("new decisions", 20, 20, None) in reasons(updated)
    assert {(last, *columns) for _, _, last, columns in reasons(updated) if columns} == {
        (19, "bought", "label_known_at")
    }
    assert (updated.rows, updated.files_written, updated.findings) == (63, ["2024-02.parquet"], [])
    assert min(opened["sales"] | opened["visits"]) >= str(day(12))
    assert pj.load(shop.table).manifest["sources"] == pj.build(shop.spec()).manifest["sources"]


def test_with_nothing_to_do_no_source_is_opened_and_no_file_written(shop, opened):
    shop.fill(shop.spec())
    opened.clear()
    written = (shop.table / "_manifest.parquet").stat().st_ctime_ns
    updated = pj.update(shop.spec(), shop.table)
    assert (updated.changed, updated.rows, opened) == (False, 60, {})
    assert (shop.table / "_manifest.parquet").stat().st_ctime_ns == written


def test_files_that_are_only_compacted_change_nothing(shop):
    shop.fill(shop.spec())
    rows = [row for name in (day(3), day(4)) for row in shop.rows["sales"][name]]
    shop.remove("sales", day(4))
    shop.write("sales", day(3), rows)
    assert not shop.update(shop.spec()).changed


def test_a_file_replaced_with_the_same_size_and_time_is_noticed(tmp_path):
    shop = Warehouse(tmp_path, days=5, ending="csv")
    shop.fill(shop.spec())
    path = shop.path("sales", day(1))
    before = path.stat()
    shop.write("sales", day(1), [row | {"shop": (row["shop"] + 1) % 3} for row in shop.rows["sales"][day(1)]])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert shop.update(shop.spec()).changed


def test_a_backfill_is_reported_with_its_file_and_reaches_only_the_columns_that_read_it(shop, opened):
    spec = shop.spec(shop.window(), pj.Column(name="size"), pj.Derived(name="double", value="2 * spend"))
    shop.fill(spec)
    before = pj.load(shop.table).to_pandas()
    shop.remove("sales", day(4))
    updated = shop.update(spec)
    assert reasons(updated) == [("in `sales`, 2024-01-24.parquet is gone", 4, 8, ["spend", "double"])]
    (finding,) = updated.findings
    assert finding.code == "past-changed"
    assert finding.count == (before.spend != pj.load(shop.table).to_pandas().spend).sum() > 0
    assert finding.message.endswith("because in `sales`, 2024-01-24.parquet is gone")


def test_a_late_row_with_an_honest_arrival_changes_no_past_row(tmp_path):
    shop, schema = Warehouse(tmp_path, days=8), SCHEMAS["sales"] | {"seen": pa.timestamp("us")}
    for name, rows in shop.rows["sales"].items():
        shop.write("sales", name, [row | {"seen": row["at"]} for row in rows], schema)
    spec = shop.spec(shop.window(source=shop.source("sales", arrival_time="seen")))
    shop.fill(spec)
    shop.write("sales", "late", [shop.sale(2) | {"seen": shop.moment(9)}], schema)
    assert not shop.update(spec).changed


def test_a_decision_that_was_still_to_come_at_the_last_update_is_not_in_the_past(tmp_path, monkeypatch):
    shop, noon = Warehouse(tmp_path, days=2), datetime(2024, 1, 22, 12)
    times = {"start": noon - timedelta(hours=6), "end": noon + timedelta(hours=6), "horizon": "1h"}
    spec = shop.spec(decisions=pj.Decisions.every("12h", source=shop.source("sales"), by="shop", **times))
    with monkeypatch.context() as patch:
        patch.setattr(state.time, "time", noon.replace(tzinfo=UTC).timestamp)
        pj.update(spec, shop.table)
    shop.write("sales", "afternoon", [shop.sale(2) | {"at": noon + timedelta(hours=1)}])
    updated = shop.update(spec)
    assert (updated.changed, updated.findings) == (True, [])


def test_a_mean_of_labels_that_have_matured_is_no_backfill(tmp_path):
    shop, mean = Warehouse(tmp_path, days=10), pj.TargetMean(name="mean", by="shop")
    pj.update(shop.spec(mean, label=shop.outcome(observed_until=day(5))), shop.table)
    shop.write("sales", "other shop", [shop.sale(6) | {"shop": 9}])
    assert shop.update(shop.spec(mean, label=shop.outcome(observed_until=day(9)))).findings == []


def test_an_edit_computes_only_its_columns_and_those_built_on_them(shop):
    ratio, size = pj.Derived(name="ratio", value="spend / size"), pj.Column(name="size")
    shop.fill(shop.spec(shop.window(), size, ratio))
    shop.add_day()
    edited = shop.update(shop.spec(size, shop.window(window="1d"), shop.window("items", value="item"), ratio))
    assert set(map(str, reasons(edited))) == {
        str(("new in the spec", 0, 19, ["items"])),
        str(("redefined in the spec", 0, 19, ["spend", "ratio"])),
        str(("new decisions", 20, 20, None)),
    }
    assert edited.findings == []
    assert shop.update(shop.spec(size, shop.window(window="1d"))).rows_computed == 0


def test_a_frame_is_followed_by_day_and_the_order_of_equal_times_is_kept(shop):
    def spec(rows):
        source = pj.Source(name="visits", data=pa.Table.from_pylist(rows), event_time="at")
        return shop.spec(decisions=pj.Decisions(source=source, horizon="1h", keep="id"))

    rows = [{"id": n, "shop": 1, "at": START + timedelta(days=9 - n // 2, hours=1)} for n in range(8)]
    shop.fill(spec(rows))
    assert not shop.update(spec(rows)).changed
    assert reasons(shop.update(spec([rows[1], rows[0], *rows[2:]]))) == [("the rows of `visits` changed", 9, 9, None)]
    assert shop.update(spec(rows[2:])).rows == 6


def test_a_longer_schedule_computes_only_its_new_times(shop):
    def spec(end):
        times = {"start": day(2), "end": day(end), "horizon": "1h"}
        return shop.spec(decisions=pj.Decisions.every("1d", source=shop.source("sales"), by="shop", **times))

    shop.fill(spec(15))
    assert reasons(shop.update(spec(17))) == [("new decisions", 16, 17, None)]


def test_a_column_that_changes_type_rebuilds_and_says_so(tmp_path, opened):
    shop = Warehouse(tmp_path, days=15, ending="csv")
    spec = shop.spec(shop.window(value="item"))
    shop.fill(spec)
    shop.write("sales", day(15), [shop.sale(15) | {"item": 0.5}], SCHEMAS["sales"] | {"item": pa.float64()})
    assert reasons(shop.update(spec)) == [("rebuilt, because the type of `sales.item` changed", 0, 14, None)]


def test_a_tie_in_a_new_file_is_refused_as_a_build_refuses_it(shop, opened):
    spec = shop.spec(pj.Latest(name="paid", source=shop.source("sales"), by="shop", max_age="2d"))
    shop.fill(spec)
    shop.write("sales", "again", [row | {"paid": 0.1} for row in shop.rows["sales"][day(18)]])
    assert codes(shop.update(spec)) == ["ambiguous-tie"]


def test_a_source_that_comes_to_look_like_todays_state_is_refused_for_old_decisions(shop):
    def customers(keys, number):
        return [shop.sale(number) | {"shop": key} for key in keys]

    for name in list(shop.rows["sales"]):
        shop.remove("sales", name)
    shop.write("sales", "first", customers(range(1, 150), -1))
    assert isinstance(shop.update(shop.spec()), pj.Update)
    shop.write("sales", "second", customers([0], 25))
    assert codes(shop.update(shop.spec()))[0] == "history-lost"


def test_a_clock_that_comes_to_be_all_midnight_is_refused_for_old_decisions(shop):
    for name, rows in shop.rows["sales"].items():
        shop.write("sales", name, [row | {"at": row["at"].replace(hour=0, minute=0, second=0)} for row in rows])
    shop.write("sales", "timed", [shop.sale(40) for _ in range(20)])
    spec = shop.spec(shop.window(source=shop.source("sales", grain=None)))
    assert isinstance(shop.update(spec), pj.Update)
    shop.remove("sales", "timed")
    assert codes(shop.update(spec))[0] == "ambiguous-grain"


def test_warnings_are_those_of_the_whole_table_and_not_of_the_new_day(shop, opened):
    shop.write("sales", day(1), [shop.sale(1) | {"item": 7, "shop": key} for key in range(3)])
    spec = shop.spec(shop.window("rare", where="item = 7"), shop.window("never", where="item = 8"))
    for _ in range(2):
        assert messages(shop.update(spec).findings) == messages(pj.build(spec).findings) != []
        shop.add_day()
    assert [finding.feature for finding in pj.load(shop.table).findings] == ["never"]


def test_every_reader_sees_each_row_once_as_months_split_into_days(shop, monkeypatch):
    monkeypatch.setattr(parts, "MOST_IN_A_MONTH", 26)
    shop.fill(shop.spec())
    assert "2024-02.parquet" in contents(shop.table)
    shop.add_day()
    shop.update(shop.spec())
    assert sorted(contents(shop.table)) == [*(f"{day(n)}.parquet" for n in range(21)), "_manifest.parquet"]
    ids = pj.load(shop.table).to_arrow()["id"].to_pylist()
    assert pd.read_parquet(shop.table).id.tolist() == pl.read_parquet(shop.table)["id"].to_list() == ids
    for glob in ("*.parquet", "**/*.parquet"):
        assert [id for (id,) in duckdb.sql(f"SELECT id FROM '{shop.table}/{glob}'").fetchall()] == ids
    assert sorted(path.name for path in shop.folder.iterdir()) == ["sales", "table", "visits"]


def test_a_table_with_no_rows_still_has_its_columns(shop):
    shop.fill(shop.spec())
    for name in list(shop.rows["visits"]):
        shop.write("visits", name, [])
    assert shop.update(shop.spec()).rows == 0
    assert list(pd.read_parquet(shop.table)) == ["id", "decision_time", "spend"]
    shop.add_day()
    assert shop.update(shop.spec()).files_written == ["2024-02.parquet"]
    assert len(contents(shop.table)) == 2


def test_a_part_that_is_lost_is_computed_again(shop):
    shop.fill(shop.spec())
    (shop.table / "2024-01.parquet").unlink()
    with pytest.raises(pj.PitjoinError, match=r"has lost 2024-01\.parquet"):
        pj.load(shop.table).to_arrow()
    assert reasons(shop.update(shop.spec())) == [("2024-01.parquet is missing or damaged", 0, 11, None)]


def test_a_part_that_is_damaged_in_place_rebuilds_the_table(tmp_path):
    shop = Warehouse(tmp_path, days=2)
    shop.fill(shop.spec())
    (part := shop.table / "2024-01.parquet").write_bytes(bytes(part.stat().st_size))
    shop.add_day()
    assert reasons(shop.update(shop.spec())) == [("rebuilt, because 2024-01.parquet cannot be read", 0, 2, None)]


def test_a_stored_folder_of_layout_1_opens_and_can_be_updated(shop):
    assert_same(pj.load(STORED).to_arrow(), pj.build(shop.spec(label=shop.outcome())).to_arrow())
    shutil.copytree(STORED, shop.table)
    shop.add_day()
    assert shop.update(shop.spec(label=shop.outcome())).rows == 63


def test_the_command_updates_a_folder_and_with_nothing_to_do_imports_no_planner(shop, monkeypatch):
    (shop.folder / "spec.json").write_text(shop.spec().model_dump_json())
    monkeypatch.chdir(shop.folder)
    first = command(*(arguments := ["update", "spec.json", "-o", "table", "--json"]))
    second = subprocess.run([sys.executable, "-v", "-m", "pitjoin", *arguments], capture_output=True, text=True)
    assert [json.loads(run.stdout)["rows_computed"] for run in (first, second)] == [60, 0]
    assert "import 'pitjoin.updating.state'" in second.stderr
    assert "import 'pitjoin.planning.plan'" not in second.stderr


def test_the_tools_find_the_roles_of_a_folders_columns(shop, monkeypatch):
    shop.fill(shop.spec(label=shop.outcome()))
    monkeypatch.chdir(shop.folder)
    for arguments in (["describe", "table"], ["split", "table", "--train", "a.parquet", "--test", "b.parquet"]):
        assert command(*arguments).exit_code == 0
    train, test = (pd.read_parquet(shop.folder / name) for name in ("a.parquet", "b.parquet"))
    assert train.label_known_at.max() <= test.decision_time.min()
