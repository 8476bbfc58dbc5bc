"""audit and explain on the tables and code that people really write."""

import numpy as np
import pandas as pd
import pytest
import shop

import pitjoin as pj

DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def whole_mean(orders):
    return orders.groupby("customer").amount.transform("mean")


def wide(data, columns, label, *features):
    source = pj.Source(
        name="orders", data=data, event_time="ordered_at", lag="0s", with_row=["customer", "amount"], columns=columns
    )
    return pj.FeatureSet(
        name="wide",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["order_id"]),
        allowed_sources=["orders"],
        features=[pj.Column(name="amount"), *(make(source) for make in features)],
        label=label and pj.Label(name="y", value=label),
    )


def with_scores(orders):
    """Each customer's score is stamped half an hour before one order, and takes an hour to arrive."""
    scores = orders.iloc[[7, 101]][["customer"]].assign(seen=orders.ordered_at - DAY / 48, score=[600, 700])
    source = pj.Source(name="scores", data=scores, event_time="seen", lag="1h")
    spec = shop.spec(orders, pj.Latest(name="score", source=source, by="customer"))
    return spec.model_copy(update={"allowed_sources": ("orders", "scores")}), scores


def ignoring_lag(orders, scores):
    return pd.merge_asof(orders, scores, left_on="ordered_at", right_on="seen", by="customer")[["order_id", "score"]]


def test_a_rounded_leak_is_named_and_rounding_alone_is_not_one(orders):
    spec = shop.spec(orders)
    table = pj.build(spec).to_pandas()
    assert pj.audit(table.assign(spent=whole_mean(orders).round(2)), spec).columns["spent"].reading == "whole table"
    column = pj.audit(table.assign(spent=table.spent.round(2)), spec).columns["spent"]
    assert (column.verdict, "rounding" in column.why) == ("mismatch", True)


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


def test_text_that_looks_like_numbers_survives_a_csv(orders, tmp_path):
    spec = shop.spec(orders, pj.Column(name="price", value="printf('%.3f', amount)"))
    pj.build(spec).to_pandas().to_csv(tmp_path / "table.csv", index=False)
    assert pj.audit(tmp_path / "table.csv", spec).ok


def test_a_leaky_target_mean_is_traced_to_the_label(orders):
    spec = shop.spec(orders, pj.TargetMean(name="rate", by="customer"))
    table = pj.build(spec).to_pandas().assign(rate=pj.compare(spec).naive["rate"].to_numpy())
    assert "`orders.returned`" in pj.audit(table, spec).summary()["statements"][0]


def test_explain_shows_used_rows_as_they_stood(orders):
    def total(source):
        return pj.Window(name="total", source=source, by=[], aggregate="sum(amount * fee)", window="2d")

    explained = pj.explain(wide(orders.assign(fee=2), {"fee": pj.Written(lag="12h")}, None, total), "total", 100)
    assert sum(row["amount"] * (row["fee"] or 0) for row in explained.used) == pytest.approx(explained.value)


def test_explain_gives_all_that_a_target_mean_is_made_of(orders):
    explained = pj.explain(shop.spec(orders, pj.TargetMean(name="rate", by="customer")), "rate", 250)
    labels = [row["label"] for row in explained.used]
    assert (sum(labels) + 10 * explained.prior) / (len(labels) + 10) == pytest.approx(explained.value)


@pytest.mark.parametrize("row", ["3", None, 1.5, {}, {"order_id": "x"}, np.array([1, 2])])
def test_explain_refuses_what_chooses_no_row(orders, row):
    with pytest.raises(pj.PitjoinError):
        pj.explain(shop.spec(orders), "spent", row)


def test_a_target_mean_window_shorter_than_the_labels_clock_is_empty(orders):
    def codes(window):
        spec = wide(
            orders,
            {"returned": pj.Written(lag="9d")},
            "returned",
            lambda _: pj.TargetMean(name="rate", by="customer", window=window),
        )
        return [finding.code for finding in pj.validate(spec, data=False).findings]

    assert (codes("9d"), codes("10d")) == (["empty-window"], [])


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


def times_and_lists(orders, zone=None):
    data = orders.assign(won=1, amount=orders.amount.round(2), note=[f'it\'s, "{n % 3}"' for n in range(len(orders))])
    source = pj.Source(name="orders", data=data, event_time="ordered_at", lag="0s", timezone=zone)
    values = {"at": "ordered_at", "day": "ordered_at::DATE", "hour": "ordered_at::TIME"}
    listed = {"amounts": "amount", "notes": "note", "ids": "order_id", "large": "amount > 50"}
    features = [pj.Latest(name=name, source=source, by="customer", value=value) for name, value in values.items()]
    features += [
        pj.Window(name=name, source=source, by="customer", value=value, aggregate="last3", window="30d")
        for name, value in listed.items()
    ]
    return pj.FeatureSet(
        name="x",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["order_id"]),
        allowed_sources=["orders"],
        features=features,
        label=pj.Label(name="y", value="won", known_after="1d"),
    )


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_and_lists_that_pandas_saved_as_text_are_verified(orders, tmp_path, zone):
    spec, path = times_and_lists(orders, zone), tmp_path / "table.csv"
    pj.build(spec).to_pandas().to_csv(path, index=False)
    for table in (path, pd.read_csv(path)):
        audit = pj.audit(table, spec)
        assert {name: column.why for name, column in audit.columns.items() if column.verdict != "verified"} == {}
        assert pj.skew(table, spec).findings == []
    assert pj.skew(pj.build(spec), spec, train=path).findings == []


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("at", "2020-01-01 00:00:00", "1 value differs"),
        ("amounts", "[1. 2.]", "1 value differs"),
        ("at", "soon", "the types differ"),
        ("at", "2020-01-01 00:00:00+01:00", "the types differ"),
        ("amounts", "[1. ...]", "the types differ"),
        ("notes", "['a]", "the types differ"),
    ],
)
def test_text_that_is_wrong_or_does_not_parse_is_not_verified(orders, tmp_path, name, text, says):
    spec = times_and_lists(orders)
    pj.build(spec).to_pandas().to_csv(tmp_path / "table.csv", index=False)
    table = pd.read_csv(tmp_path / "table.csv")
    table.loc[0, name] = text
    column = pj.audit(table, spec).columns[name]
    assert (column.verdict, column.why[: len(says)]) == ("mismatch", says)
