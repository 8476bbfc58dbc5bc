"""An ordered category is read as text, and never compared as text."""

from datetime import datetime

import adbc_driver_duckdb.dbapi
import duckdb
import pandas as pd
import polars as pl
import pytest

import pitjoin as pj

RISK = pd.Categorical(["high", "low"], ["low", "high"], ordered=True)
ROWS = pd.DataFrame({"k": 1, "t": [datetime(2024, 1, 1, 9), datetime(2024, 1, 2, 10)], "risk": RISK, "v": [1, 2]})
CHECKS = pj.Source(name="checks", data=ROWS, event_time="t", lag="0s")
ASKED = pj.Source(name="asked", data={"k": [1], "t": [datetime(2024, 1, 5, 12)]}, event_time="t")
NEWEST = pj.Latest(name="newest", source=CHECKS, by="k", value="risk")
RENAMED = pj.Enrich(name="renamed", source=CHECKS, features=[pj.Derived(name="level", value="risk")])


def window(aggregate, value=None, source=CHECKS, **options):
    return pj.Window(name="x", source=source, by="k", value=value, aggregate=aggregate, window="all", **options)


def built(*features):
    decisions = pj.Decisions(source=ASKED, horizon="1d")
    spec = pj.FeatureSet(name="risks", decisions=decisions, allowed_sources=["checks"], features=features)
    return pj.build(spec).to_arrow()["x"][0].as_py()


@pytest.mark.parametrize(
    "features",
    [
        [window("max", "risk")],
        [window("min", "coalesce(RISK, 'low')")],
        [window("arg_max(v, risk)")],
        [window("list_max(list(risk))")],
        [window("list_sort(list(risk))[-1]")],
        [window("first(v ORDER BY risk)")],
        [window("count", where="risk >= 'high'")],
        [window("max", "level", RENAMED)],
        [window("max", "risk", RENAMED)],
        [
            window(
                "count",
                source=pj.Rollup(name="worst", source=CHECKS, by="k", columns={"r": "max(risk)"}),
                where="r = 'a'",
            )
        ],
        [window("last", "v", CHECKS.model_copy(update={"tie_break": "risk"}))],
        [NEWEST, pj.Derived(name="x", value="newest BETWEEN 'low' AND 'high'")],
    ],
)
def test_comparing_a_category_by_order_is_refused(features):
    with pytest.raises(pj.PitjoinError, match=r"compares `\w+` by order"):
        built(*features)


@pytest.mark.parametrize(
    ("features", "value"),
    [
        ([window("max", "list_position(['low', 'high'], risk)")], 2),
        ([window("max", "risk::VARCHAR")], "low"),
        ([window("max", "CASE WHEN risk = 'high' THEN v END")], 1),
        ([window("arg_max(risk, v)")], "low"),
        ([NEWEST, pj.Derived(name="x", value="newest = 'low'")], True),
    ],
)
def test_other_uses_of_a_category_work(features, value):
    assert built(*features) == value


def test_order_is_noticed_wherever_the_category_is_kept(tmp_path):
    create = "CREATE TABLE checks AS SELECT 1 AS k, DATE '2024-01-01' AS t, 'low'::ENUM('low', 'high') AS risk"
    pl.from_pandas(ROWS).cast({"risk": pl.Enum(["low", "high"])}).write_ipc(tmp_path / "checks.arrow")
    ROWS[:0].to_parquet(tmp_path / "a.parquet")
    ROWS.to_parquet(tmp_path / "b.parquet")
    with duckdb.connect() as notebook, adbc_driver_duckdb.dbapi.connect() as server, server.cursor() as cursor:
        notebook.execute(create)
        cursor.execute(create)
        for data in (notebook.table("checks"), server, tmp_path / "checks.arrow", tmp_path / "*.parquet"):
            table = "checks" if data is server else None
            source = pj.Source(name="checks", data=data, table=table, event_time="t", lag="0s")
            assert built(window("last", "risk", source)) == "low"
            with pytest.raises(pj.PitjoinError, match="compares `risk` by order"):
                built(window("max", "risk", source))


def test_numbers_with_a_stray_word_are_not_compared_as_text(tmp_path):
    (tmp_path / "a.csv").write_text("k,t,v\n1,2024-01-01 09:00,9\n1,2024-01-02 10:00,10\n1,2024-01-03 11:00,?\n")
    source = pj.Source(name="checks", data=tmp_path / "a.csv", event_time="t", lag="0s")
    with pytest.raises(pj.PitjoinError, match=r"(?s)compares `v` by order.*data row 3"):
        built(window("max", "v", source))
    assert built(window("max", "TRY_CAST(v AS INTEGER)", source)) == 10
