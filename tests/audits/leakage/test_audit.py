"""compare and audit, on a small simulated shop."""

import pandas as pd
import pytest
from cards import leaky, payments
from small_shop import START, rolling, shop, simulated_orders

import pitjoin as pj


@pytest.fixture(scope="module")
def orders():
    return simulated_orders()


def test_compare_gives_the_group_by_and_sizes_the_gap(orders):
    comparison = pj.compare(shop(orders))
    naive, as_of = orders.groupby("customer").amount.transform("mean"), rolling(orders, "left").spent
    assert comparison.naive["spent"].to_pylist() == pytest.approx(naive.tolist())
    gap = comparison.features["spent"]
    assert (gap.share, gap.unknown) == (1, as_of.isna().sum())
    assert gap.mean == pytest.approx((naive - as_of).abs().mean())
    assert gap.worst[0]["row"]["id"] == (naive - as_of).abs().idxmax()


def test_compare_runs_a_leaky_spec_but_not_a_malformed_one(orders):
    comparison = pj.compare(shop(orders, lag="3d"))
    assert [finding.code for finding in comparison.findings] == ["lag-exceeds-horizon"]
    assert not comparison.ok
    with pytest.raises(pj.PitjoinError, match="unknown-column"):
        pj.compare(shop(orders, pj.Derived(name="x", value="spend")))


def test_an_honest_table_is_verified_in_any_order(orders):
    audit = pj.audit(rolling(orders, "left").sample(frac=1, random_state=0), shop(orders))
    assert audit.ok
    assert {name: column.verdict for name, column in audit.columns.items()} == {"spent": "verified", "bad": "verified"}


@pytest.mark.slow
def test_each_leak_is_named(orders):
    def reading(table, **source):
        column = pj.audit(table, shop(orders, **source)).columns["spent"]
        return column.verdict, column.reading

    honest = rolling(orders, "left")
    whole = honest.assign(spent=orders.groupby("customer").amount.transform("mean"))
    assert reading(whole) == ("leak", "whole table")
    assert reading(rolling(orders, "both")) == ("leak", "own instant included")
    assert reading(honest, lag="1d") == ("leak", "lag ignored")
    assert reading(honest.assign(spent=honest.spent + 1)) == ("mismatch", None)
    assert reading(pd.concat([honest[:200], whole[200:]])) == ("leak", "whole table")


def test_a_correction_read_too_early_is_a_leak():
    hours = [START + pd.Timedelta(hours=hour) for hour in range(10)]
    scores = pd.DataFrame({"id": 1, "k": "a", "t": hours[1], "seen": [hours[1], hours[8]], "v": [10, 99]})
    source = pj.Source(name="s", data=scores, event_time="t", lag="0s", arrival_time="seen", record_id="id")
    rows = pj.Source(name="d", data=pd.DataFrame({"k": "a", "t": [hours[0], hours[4], hours[9]]}), event_time="t")
    spec = pj.FeatureSet(
        name="x",
        decisions=pj.Decisions(source=rows, horizon="1d"),
        allowed_sources=["s"],
        features=[pj.Latest(name="v", source=source, by="k")],
    )
    assert pj.audit(rows.data[["t"]].assign(v=[None, 99, 99]), spec).columns["v"].reading == "latest version"


@pytest.mark.slow
def test_audit_fails_closed(orders):
    honest, spec = rolling(orders, "left"), shop(orders)
    assert pj.audit(honest.fillna({"spent": 0}), spec).columns["spent"].verdict == "mismatch"
    assert pj.audit(honest.assign(extra=1), spec).columns["extra"].verdict == "unverified"
    assert pj.audit(honest.assign(extra=1), spec, ignore=["extra"]).ok
    assert pj.audit(honest.drop(columns="spent"), spec).columns["spent"].verdict == "unverified"
    for unpaired in (honest[1:], pd.concat([honest, honest[:1]]), honest[:0]):
        audit = pj.audit(unpaired, spec)
        assert (audit.ok, [finding.code for finding in audit.findings]) == (False, ["unpaired-rows"])


def test_a_rejected_feature_is_never_verified(orders):
    spec = shop(orders, lag="3d")
    assert pj.audit(pj.compare(spec).as_of, spec).columns["spent"].verdict == "unverified"


def test_columns_can_have_other_names(orders):
    table = rolling(orders, "left").rename(columns={"spent": "Avg 7d", "t": "when"})
    assert pj.audit(table, shop(orders), columns={"spent": "avg 7d", "decision_time": "when"}).ok
    with pytest.raises(pj.PitjoinError, match="has no column"):
        pj.audit(table, shop(orders))


def test_rows_with_the_same_time_and_no_id_still_pair(orders):
    spec = shop(orders.assign(t=orders.t.dt.floor("3D") + pd.Timedelta(hours=1)), keep=())
    assert pj.audit(pj.build(spec).to_pandas().sample(frac=1, random_state=0), spec).ok


@pytest.mark.slow
def test_ignoring_a_column_does_not_hide_the_feature_of_that_name():
    spec, table, leak = leaky(payments(300))
    audit = pj.audit(table.assign(avg=leak, mean="unrelated"), spec, columns={"mean": "avg"}, ignore=["mean"])
    assert {name: column.verdict for name, column in audit.columns.items()} == {"amount": "verified", "avg": "leak"}
