"""Every kind of source, clock and value survives being stored, compared and spliced."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from warehouse import SCHEMAS, Warehouse, day, reasons

import pitjoin as pj
from pitjoin.updating import reading, updating

pytestmark = pytest.mark.slow


def to_hive(folder, name, rows):
    (part := folder / "hive" / f"day={name}").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), part / "part-0.parquet")
    return {"data": folder / "hive"}


def to_json(folder, name, rows):
    (folder / f"{name}.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in rows))
    return {"data": folder / "*.jsonl"}


def to_one_file(folder, name, rows):
    held = pq.read_table(folder / "all.parquet").to_pylist() if (folder / "all.parquet").exists() else []
    pq.write_table(pa.Table.from_pylist(held + rows), folder / "all.parquet")
    return {"data": folder / "all.parquet"}


def to_sqlite(folder, name, rows):
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS sales (shop INTEGER, at TEXT, paid REAL)")
        database.executemany("INSERT INTO sales VALUES (?, ?, ?)", [(r["shop"], str(r["at"]), r["paid"]) for r in rows])
    return {"data": folder / "shop.sqlite"}


def to_delta(folder, name, rows):
    pytest.importorskip("deltalake").write_deltalake(folder / "delta", pa.Table.from_pylist(rows), mode="append")
    return {"data": folder / "delta"}


@pytest.mark.parametrize("append", [to_hive, to_json, to_one_file, to_sqlite, to_delta])
def test_a_day_that_is_added_to_any_store_reaches_only_later_decisions(tmp_path, append):
    shop = Warehouse(tmp_path, days=6)
    *earlier, last = shop.rows["sales"].items()
    for name, rows in earlier:
        spec = shop.spec(shop.window(source=shop.source("sales", **append(tmp_path, name, rows))))
    shop.fill(spec)
    assert not shop.update(spec).changed
    append(tmp_path, *last)
    assert [reason[1:] for reason in reasons(shop.update(spec))] == [(5, 5, ["spend"])]


def test_a_delta_table_that_has_not_changed_is_not_opened(tmp_path, monkeypatch):
    shop = Warehouse(tmp_path, days=2)
    spec = shop.spec(shop.window(source=shop.source("sales", **to_delta(tmp_path, "", shop.rows["sales"][day(0)]))))
    pj.update(spec, shop.table)
    monkeypatch.setattr(updating, "refresh", None)
    assert not pj.update(spec, shop.table).changed


def test_a_backfill_on_a_server_is_seen_though_only_new_decisions_have_come(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "FEWEST_ROWS", 1)
    shop, catalogs = Warehouse(tmp_path, days=20), pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("shop")
    lake = catalog.create_table("shop.sales", schema := pa.schema(SCHEMAS["sales"]))
    spec = shop.spec(shop.window(source=shop.source("sales", data=lake)))
    for number in (18, 1):
        lake.append(pa.Table.from_pylist(shop.rows["sales"][day(number)], schema))
        updated = shop.update(spec)
    assert [finding.code for finding in updated.findings] == ["past-changed"]


@pytest.mark.parametrize("clock", [pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.date32()])
def test_any_clock_and_value_can_be_stored_before_and_after_1970(tmp_path, clock):
    shop = Warehouse(tmp_path, days=8)

    def spec(sales):
        def source(name, rows, **columns):
            times = pa.array([row["at"] - timedelta(days=19_745) for row in rows]).cast(clock, safe=False)
            table = pa.table({"shop": [row["shop"] for row in rows], "n": range(len(rows)), "at": times, **columns})
            return pj.Source(name=name, data=table, event_time="at", lag="0s", tie_break="n")

        values = {
            "money": [Decimal(row["paid"]).quantize(Decimal("0.01")) for row in sales],
            "nested": [{"items": [row["item"]], "text": "é"} for row in sales],
            "hour": [row["at"].time() for row in sales],
            "kind": pa.array([str(row["item"]) for row in sales]).dictionary_encode(),
        }
        sold, visits = source("sales", sales, **values), [r for rows in shop.rows["visits"].values() for r in rows]
        features = [pj.Latest(name=name, source=sold, by="shop", max_age="1d") for name in (*values, "at")]
        features.append(shop.window("recent", source=sold, value="money", aggregate="last3", window="1d"))
        return shop.spec(*features, decisions=pj.Decisions(source=source("visits", visits), horizon="1d", keep="n"))

    sales = [row for rows in shop.rows["sales"].values() for row in rows]
    assert shop.update(spec(sales)).files_written == ["1969-12.parquet", "1970-01.parquet"]
    corrected = [row | {"paid": 0.5, "item": 9} if 12 <= n < 18 else row for n, row in enumerate(sales)]
    updated = shop.update(spec(corrected))
    assert 0 < updated.rows_computed < updated.rows
    assert updated.findings[0].code == "past-changed"
