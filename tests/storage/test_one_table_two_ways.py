"""A table with a clock cannot be read whole as `static`, by whichever route each source reaches it."""

import sqlite3
from contextlib import closing
from datetime import datetime

import adbc_driver_sqlite.dbapi
import pandas as pd
import pyarrow as pa
import pytest
from lakes import IcebergLake

import pitjoin as pj

SALES = pd.DataFrame({"k": [1], "t": [datetime(2024, 1, 12, 9)], "v": [5]})
ASKED = pj.Source(name="asked", data={"k": [1], "t": [datetime(2024, 1, 10, 12)]}, event_time="t")


def errors(timed, frozen):
    sales = pj.Source(name="sales", event_time="t", lag="0s", **timed)
    whole = pj.Source(name="whole", static="it is an old extract", **frozen)
    spec = pj.FeatureSet(
        name="case",
        decisions=pj.Decisions(source=ASKED, horizon="1d"),
        allowed_sources=["whole"],
        features=[pj.Latest(name="v", source=whole, by="k")],
        label=pj.Outcome(name="y", source=sales, by="k", aggregate="count", window="9d", observed_until="2024-03-01"),
    )
    return [finding.code for finding in pj.validate(spec).findings if finding.severity == "error"]


def test_only_table_of_a_database_is_the_same_by_name_or_connection(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.sqlite")) as database:
        SALES.to_sql("sales", database)
        assert errors({"data": path, "table": "sales"}, {"data": path}) == ["missing-lag"]
        SALES.to_sql("old_sales", database)
    with adbc_driver_sqlite.dbapi.connect(str(path)) as connection:
        assert errors({"data": path, "table": "sales"}, {"data": connection, "table": "sales"}) == ["missing-lag"]
        assert errors({"data": path, "table": "sales"}, {"data": connection, "table": "old_sales"}) == []


def test_only_sheet_of_a_workbook_is_the_same_by_name(tmp_path):
    SALES.to_excel(path := tmp_path / "shop.xlsx", sheet_name="sales", index=False)
    assert errors({"data": path, "table": "sales"}, {"data": path}) == ["missing-lag"]


@pytest.mark.slow
def test_iceberg_table_is_the_same_as_an_object_and_in_its_catalog(tmp_path):
    lake = IcebergLake(tmp_path, pa.table(SALES).schema)
    lake.table.append(pa.table(SALES))
    assert errors({"data": lake.table}, {"data": lake.catalog, "table": "shop.events"}) == ["missing-lag"]
