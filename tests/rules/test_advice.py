"""Findings that could mislead: each fires where the user has a fault, and stays quiet where they have none."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.engines.local import LocalRunner

HOURS = pd.date_range("2024-05-01 09:30", periods=240, freq="h")
ORDERS = pa.table({"shop": [1, 2] * 120, "placed": HOURS, "total": range(240)})
REVIEWS = pa.table({"shop": [1, 2], "t": HOURS[[100, 101]]})


def orders(data=ORDERS, name="orders", **fields):
    return pj.Source(
        name=name, data=data, **({} if "static" in fields else {"event_time": "placed", "lag": "0s"}) | fields
    )


def total(source, **fields):
    return pj.Window(
        **{"name": "x", "by": "shop", "value": "total", "aggregate": "sum", "window": "all"} | fields, source=source
    )


def findings(*features, rows=REVIEWS, data=True, **more):
    decisions = pj.Decisions(source=pj.Source(name="reviews", data=rows, event_time="t"), horizon="1d")
    allowed = ["orders", "frozen", "reviews"]
    return pj.validate(
        pj.FeatureSet(name="t", decisions=decisions, allowed_sources=allowed, features=features, **more), data
    ).findings


def codes(*features, **more):
    return [finding.code for finding in findings(*features, **more)]


def next_day(source, until="2024-06-01"):
    return pj.Outcome(name="y", source=source, by="shop", aggregate="count", window="1d", observed_until=until)


@pytest.mark.parametrize("through", ["itself", "a rollup", "a lookup"])
def test_a_table_with_a_clock_cannot_also_be_read_whole(through):
    frozen = orders(name="frozen", static="it is an old extract")
    table = {
        "itself": frozen,
        "a rollup": pj.Rollup(name="shops", source=frozen, by="shop", columns={"total": "sum(total)"}),
        "a lookup": pj.Enrich(name="more", source=orders(), features=[total(frozen, name="ever")]),
    }[through]
    feature = total(table, value="ever" if through == "a lookup" else "total")
    assert codes(feature, label=next_day(orders()), data=False) == ["missing-lag"]


def test_the_same_files_by_another_path_are_the_same_table(tmp_path):
    pq.write_table(ORDERS, tmp_path / "part.parquet")
    frozen = orders(tmp_path / "part.parquet", "frozen", static="it is an old extract")
    assert codes(total(frozen), label=next_day(orders(tmp_path))) == ["missing-lag"]


@pytest.mark.parametrize(("hours", "warned"), [([30, 30, 1], ["late-arrivals"]), ([30, 5, 1], [])])
def test_arrivals_are_questioned_only_when_most_pass_the_horizon(hours, warned):
    loaded = ORDERS.append_column("loaded", pa.array(HOURS + pd.to_timedelta(hours * 80, "h")))
    assert codes(total(orders(loaded, arrival_time="loaded"))) == warned


def test_one_row_for_each_time_is_a_series_and_not_a_table_of_todays_state():
    rows = pa.table({"t": HOURS[:-5], "then": HOURS[5:]})
    later = pj.Latest(name="x", source=orders(), by={"placed": "then"}, value="total")
    (finding,) = (finding for finding in findings(later, rows=rows) if finding.feature)
    assert (finding.code, finding.feature) == ("all-blank", "x")
    assert "forecast" in finding.help


def test_a_blank_column_is_reported_once_and_not_for_what_builds_on_it():
    stale = total(orders(), window="1s")
    (finding,) = findings(stale, pj.Derived(name="twice", value="2 * x"))
    assert (finding.code, finding.feature, finding.severity) == ("all-blank", "x", "warning")


def test_a_label_that_is_never_observed_is_questioned():
    (finding,) = findings(label=next_day(orders(), until="2024-05-02"))
    assert (finding.code, finding.feature) == ("all-blank", "y")
    assert "observed_until" in finding.help


@pytest.mark.slow
def test_every_expression_that_fails_on_the_data_is_found_in_few_runs(monkeypatch):
    runs, run = [], LocalRunner.run
    monkeypatch.setattr(LocalRunner, "run", lambda *arguments: runs.append(1) or run(*arguments))
    values = {f"f{n}": f"CAST('no ' || total AS INTEGER) + {n}" if n in (3, 20) else f"total + {n}" for n in range(32)}
    features = [total(orders(), name=name, value=value) for name, value in values.items()]
    found = findings(*features, pj.Derived(name="above", value="f3 + 1"))
    assert {(f.code, f.feature) for f in found} == {("invalid-expression", name) for name in ("f3", "f20", "above")}
    assert len(runs) < 25
