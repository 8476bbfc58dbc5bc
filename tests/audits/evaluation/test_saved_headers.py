"""Every call that takes a table matches a header such as `Label Known At` as a source's is matched."""

import pandas as pd
import pytest

import pitjoin as pj


def save(frame, path):
    frame.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(path, index=False)
    return path


@pytest.fixture
def spec(tmp_path):
    days = range(200)
    orders = pd.DataFrame({"order_id": days, "paid_at": pd.date_range("2024-01-01 09:00", periods=len(days))})
    orders = orders.assign(order_total=[day % 7 for day in days], gift_wrap=1, sent_back=[day % 3 for day in days])
    source = pj.Source(name="orders", data=save(orders, tmp_path / "orders.csv"), event_time="paid_at", lag="0s")
    return pj.FeatureSet(
        name="returns",
        decisions=pj.Decisions(source=source, horizon="1h", keep=["order_id"]),
        allowed_sources=["orders"],
        features=[
            pj.Window(name="week_total", source=source, by=[], value="order_total", aggregate="sum", window="7d")
        ],
        label=pj.Label(name="is_returned", value="sent_back = 0", known_after="1d"),
    )


@pytest.fixture
def table(spec, tmp_path):
    return save(pj.build(spec).to_pandas(), tmp_path / "table.csv")


def test_audit_verifies_columns_whose_headers_have_spaces(spec, table):
    audit = pj.audit(table, spec)
    assert audit.ok
    assert list(audit.columns) == ["week_total", "is_returned", "label_known_at"]


def test_audit_still_takes_the_headers_as_they_are_written(spec, table):
    audit = pj.audit(table, spec, columns={"week_total": "Week Total"}, ignore=["Label Known At"])
    assert audit.ok
    assert list(audit.columns) == ["Week Total", "is_returned"]


@pytest.mark.parametrize("time", [None, "Decision Time"])
def test_skew_finds_served_and_trained_columns_whose_headers_have_spaces(spec, table, time):
    skew = pj.skew(table, spec, train=table, time=time, max_shift=100)
    assert skew.findings == []
    assert skew.columns["week_total"].mismatch.overall == 0


def test_a_split_and_a_screen_find_a_label_whose_header_has_spaces(table, tmp_path):
    roles = {"label": "is_returned", "time": "decision_time", "known_at": "label_known_at"}
    assert pj.TimeSplit(table, at="2024-07-01", **roles).write(tmp_path / "a.pq", tmp_path / "b.pq").test_rows == 18
    assert list(pj.screen(table, ids="order_id", **roles).columns) == ["Week Total"]


def test_probed_code_gets_each_column_by_the_name_that_the_spec_uses(spec):
    def features(orders):
        return orders[["order_id"]].assign(usual=orders["order_total"].mean(), wrapped=orders["Gift Wrap"])

    assert pj.probe(features, spec, samples=2).changed == ["usual"]
