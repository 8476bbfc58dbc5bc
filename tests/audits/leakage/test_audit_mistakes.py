"""`audit` names the mistake that gives a table its wrong values."""

import numpy as np
import pandas as pd
import pytest
import shop

import pitjoin as pj

pytestmark = pytest.mark.slow

DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def whole_mean(orders):
    return orders.groupby("customer").amount.transform("mean")


def with_scores(orders):
    """Each customer's score is stamped half an hour before one order, and takes an hour to arrive."""
    scores = orders.iloc[[7, 101]][["customer"]].assign(seen=orders.ordered_at - DAY / 48, score=[600, 700])
    source = pj.Source(name="scores", data=scores, event_time="seen", lag="1h")
    spec = shop.spec(orders, pj.Latest(name="score", source=source, by="customer"))
    return spec.model_copy(update={"allowed_sources": ("orders", "scores")}), scores


def ignoring_lag(orders, scores):
    return pd.merge_asof(orders, scores, left_on="ordered_at", right_on="seen", by="customer")[["order_id", "score"]]


def test_filled_blanks_do_not_hide_a_leak(orders):
    spec, scores = with_scores(orders)
    table = pj.build(spec).to_pandas()
    leaky = table.assign(score=ignoring_lag(orders, scores).score.fillna(0))
    assert pj.audit(leaky, spec).columns["score"].reading == "lag ignored"
    assert pj.audit(table.fillna({"score": 0}), spec).columns["score"].verdict == "mismatch"


def test_a_ratio_of_a_leak_and_an_honest_column_is_a_leak(orders):
    source = shop.spec(orders).decisions.source
    count = pj.Window(name="n", source=source, by="customer", aggregate="count", window="7d")
    spec = shop.spec(orders, count, pj.Derived(name="ratio", value="spent / (n + 1)"))
    table = pj.build(spec).to_pandas().assign(spent=whole_mean(orders))
    audit = pj.audit(table.assign(ratio=table.spent / (table.n + 1)), spec)
    assert [audit.columns[name].verdict for name in ("spent", "n", "ratio")] == ["leak", "verified", "leak"]
    assert audit.cost.without == dict.fromkeys(("spent", "ratio"), audit.cost.without_leaks)
    assert pj.audit(table.assign(ratio=table.spent * 7), spec).columns["ratio"].verdict == "mismatch"


def test_a_leaky_target_mean_is_traced_to_the_label(orders):
    spec = shop.spec(orders, pj.TargetMean(name="rate", by="customer"))
    table = pj.build(spec).to_pandas().assign(rate=pj.compare(spec).naive["rate"].to_numpy())
    assert "`orders.returned`" in pj.audit(table, spec).summary()["statements"][0]


def test_a_daily_total_joined_on_its_own_date_is_a_leak(orders):
    days = orders.assign(day=orders.ordered_at.dt.date)
    daily = pj.Source(name="orders by day", data=days.groupby("day", as_index=False).amount.sum(), event_time="day")
    spec = shop.spec(orders, pj.Latest(name="sales", source=daily, by=[], value="amount", lag="0s"))
    spec = spec.model_copy(update={"allowed_sources": ("orders", daily.name)})
    table = pj.build(spec).to_pandas().assign(sales=days.groupby("day").amount.transform("sum"))
    assert pj.audit(table, spec).columns["sales"].reading == "own instant included"


def test_a_decision_row_read_at_its_last_version_is_a_leak(orders):
    first = orders.assign(arrived=orders.ordered_at, returned=False)
    rows = pd.concat([first, first[::3].assign(arrived=first.arrived + DAY, amount=-1.0, returned=True)])
    source = pj.Source(
        name="orders",
        data=rows,
        event_time="ordered_at",
        arrival_time="arrived",
        record_id="order_id",
        with_row="amount",
    )
    spec = pj.FeatureSet(
        name="versions",
        decisions=pj.Decisions(source=source, horizon="1d", keep="order_id"),
        allowed_sources=["orders"],
        features=[pj.Column(name="amount")],
        label=pj.Label(name="y", value="returned"),
    )
    comparison = pj.compare(spec)
    assert comparison.as_of["amount"].to_pylist() == orders.amount.tolist()
    assert comparison.naive["amount"].to_pylist() == rows.groupby("order_id").amount.last().tolist()
    assert pj.audit(comparison.naive, spec).columns["amount"].reading == "latest version"
    assert pj.explain(spec, "y", 0).used == [{"returned": True}]


def events_spec(events, decided, **fields):
    """Decisions at the times `decided`, and the sum of `v` over the week before each."""
    source = pj.Source(name="events", data=events, event_time="t", **{"lag": "0s"} | fields)
    rows = pj.Source(name="rows", data=pd.DataFrame({"t": decided}), event_time="t")
    return pj.FeatureSet(
        name="week",
        decisions=pj.Decisions(source=rows, horizon="9d"),
        allowed_sources=["events"],
        features=[pj.Window(name="total", source=source, by=[], value="v", aggregate="sum", window="7d")],
    )


@pytest.fixture(scope="module")
def events():
    times = pd.date_range("2024-01-01 01:00", periods=200, freq="5h")
    return pd.DataFrame({"id": range(200), "t": times, "seen": times + DAY, "v": np.arange(200) ** 2})


def summed(events, within):
    """A table of totals. `within` takes the events' times and a decision's."""
    decided = pd.date_range("2024-01-10 10:30", periods=20, freq="27h")
    return pd.DataFrame({"t": decided, "total": [events.v[within(events.t, t)].sum() for t in decided]})


@pytest.mark.parametrize(
    ("clocks", "reading"),
    [
        ({"arrival_time": "seen"}, "arrival ignored"),
        ({"arrival_time": "seen", "record_id": "id"}, "arrival ignored"),
        ({"columns": {"v": pj.Written(at="seen")}}, "written later"),
        ({"batch": "day", "lag": "6h"}, "lag ignored"),
    ],
)
def test_a_source_with_no_versions_is_blamed_for_what_it_has(events, clocks, reading):
    table = summed(events, lambda e, t: (e >= t - 7 * DAY) & (e < t))
    assert pj.audit(table, events_spec(events, table.t, **clocks)).columns["total"].reading == reading


@pytest.mark.parametrize(
    ("within", "reading"),
    [
        (lambda e, t: (e >= t - 7 * DAY) & (e < t + DAY), "edge a day late"),
        (lambda e, t: (e >= t - 6 * DAY) & (e < t + DAY), "edge a day late"),
        (lambda e, t: e.dt.normalize().between(t.normalize() - 7 * DAY, t.normalize()), "edge a day late"),
        (lambda e, t: e.dt.normalize().between(t.normalize() - 6 * DAY, t.normalize()), "edge a day late"),
        (lambda e, t: e.between(t - 3.5 * DAY, t + 3.5 * DAY), "centred window"),
        (lambda e, t: (e >= t - 8 * DAY) & (e < t - DAY), None),
        (lambda e, t: (e >= t.normalize() - 7 * DAY) & (e < t), None),
    ],
)
def test_a_misplaced_window_is_a_leak_only_if_it_passes_the_decision(events, within, reading):
    table = summed(events, within)
    column = pj.audit(table, events_spec(events, table.t)).columns["total"]
    assert (column.verdict, column.reading) == ("leak" if reading else "mismatch", reading)


def test_pandas_centred_rolling_over_daily_rows_is_named():
    days = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=40), "v": np.arange(40) ** 2})
    table = days[["t"]].assign(total=days.rolling("7D", on="t", center=True).v.sum())
    assert pj.audit(table, events_spec(days, days.t, grain="day")).columns["total"].reading == "centred window"


@pytest.mark.parametrize("smoothing", [0, 10, 3.5])
@pytest.mark.parametrize("reading", ["whole table", "leave-one-out"])
def test_a_target_mean_of_the_whole_table_is_named_under_any_smoothing(orders, reading, smoothing):
    spec, labels = shop.spec(orders, pj.TargetMean(name="rate", by="customer")), orders.returned.astype(float)
    total, count = (labels.groupby(orders.customer).transform(how) for how in ("sum", "size"))
    if reading == "leave-one-out":
        total, count = total - labels, count - 1
    table = orders[["order_id", "customer", "ordered_at"]].assign(
        rate=(total + smoothing * labels.mean()) / (count + smoothing)
    )
    assert pj.audit(table, spec).columns["rate"].reading == reading


def test_an_honest_target_mean_with_another_smoothing_is_no_leak(orders):
    spec, other = (shop.spec(orders, pj.TargetMean(name="rate", by="customer", smoothing=m)) for m in (10, 2))
    assert pj.audit(pj.build(other), spec).columns["rate"].verdict == "mismatch"


@pytest.mark.parametrize("shift", [0, 1])
def test_an_expanding_mean_of_labels_is_named(orders, shift):
    labels = orders.returned.astype(float).groupby(orders.customer)
    table = orders[["order_id", "customer", "ordered_at"]].assign(
        rate=labels.transform(lambda own: own.shift(shift).expanding().mean())
    )
    spec = shop.spec(orders, pj.TargetMean(name="rate", by="customer"))
    assert pj.audit(table, spec).columns["rate"].reading == "label not yet known"
