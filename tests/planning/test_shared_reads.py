"""Features with different lags, and outcomes that settle at different times, share one read where that is right."""

from datetime import timedelta

import pytest
import shop

import pitjoin as pj

ORDERS = shop.orders(400).assign(
    customer=lambda orders: orders.customer % 3,
    loaded_at=lambda orders: orders.ordered_at + timedelta(days=2) * (orders.order_id % 4),
)
LAGS = ["6h", None, "2h", "1d", "0s"]
"""Orders are two hours apart, so each of these falls exactly on one."""
KINDS = [
    (pj.Window, {"aggregate": "sum", "window": "3d"}),
    (pj.Window, {"aggregate": "decayed_sum", "window": "all", "half_life": "1d"}),
    (pj.Window, {"aggregate": "mean", "window": "all", "rows": 2, "offset": "4h"}),
    (pj.Window, {"aggregate": "since_last", "window": "mtd"}),
    (pj.Latest, {}),
    (pj.Latest, {"nth": 2, "max_age": "2d"}),
]


def orders(**clocks):
    return pj.Source(name="orders", data=ORDERS, event_time="ordered_at", lag="0s", with_row=["customer"], **clocks)


def lagged(source, kinds=KINDS):
    return [
        kind(name=f"f{number}_{lag}", source=source, by="customer", value="amount", lag=lag, **fields)
        for number, (kind, fields) in enumerate(kinds)
        for lag in LAGS
    ]


def settling(source):
    ahead = {"source": source, "by": "customer", "aggregate": "count", "observed_until": "2024-01-30"}
    return [pj.Outcome(name=f"next_{days}", window=f"{days}d", settles="2h", **ahead) for days in (1, 2, 3)]


def built(source, features, labels=(), **options):
    decisions = pj.Decisions(source=source, horizon="1d")
    spec = pj.FeatureSet(name="s", decisions=decisions, allowed_sources=["orders"], features=features, labels=labels)
    return pj.build(spec, **options).to_pandas()


def steps(*arguments):
    seen = []
    built(*arguments, progress=seen.append)
    return sum(stage.startswith("step") for stage in seen)


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "inclusive"), [("sweep", False), ("sweep", True), ("sql", False)])
def test_each_lag_gives_what_it_would_as_the_only_one(engine, inclusive):
    source = orders(inclusive=inclusive, columns={"amount": pj.Written()})
    features = lagged(source)
    together = built(source, features, engine=engine)
    for lag in ("6h", "2h", None):
        alone = built(source, [feature for feature in features if feature.lag == lag], engine="sweep")
        for name in alone.columns[1:]:
            assert together[name].tolist() == pytest.approx(alone[name].tolist(), nan_ok=True)
    assert not together["f4_2h"].equals(together["f4_6h"])


def test_a_plain_source_is_read_once_for_all_its_lags():
    source = orders(columns={"amount": pj.Written()})
    assert steps(source, lagged(source, KINDS[:1])[:4]) == 1


@pytest.mark.parametrize("engine", ["sql", "sweep"])
@pytest.mark.parametrize(
    "fields",
    [
        {"value": "CAST(note AS INTEGER)", "aggregate": "sum"},
        {"value": "CASE WHEN note = 'none' THEN error('no number') ELSE note::INTEGER END", "aggregate": "sum"},
        {"aggregate": "sum(CAST(note AS INTEGER)) + 0"},
        {"aggregate": "bit_xor(CAST(note AS INTEGER))"},
    ],
)
def test_a_value_is_not_computed_on_rows_that_only_another_feature_takes(fields, engine):
    rows = ORDERS[:4].assign(note=["1", "none", "2", "none"])
    source = pj.Source(name="orders", data=rows, event_time="ordered_at", lag="0s")
    everything = {"source": source, "by": [], "window": "all"}
    features = [
        pj.Window(name="noted", where="note <> 'none'", lag="1h", **everything, **fields),
        pj.Window(name="total", value="amount", aggregate="sum", **everything),
        pj.Window(name="bits", aggregate="bit_or(order_id)", **everything),
    ]
    assert built(source, features, engine=engine)["noted"].tolist()[1:] == [1, 1, 3]


def test_a_value_that_fails_on_a_row_that_its_own_bucket_takes_is_still_refused():
    rows = ORDERS[:4].assign(kind=["a", "b", "c", "a"], note=["1", "2", "none", "4"])
    source = pj.Source(name="orders", data=rows, event_time="ordered_at", lag="0s")
    total = {"name": "n", "source": source, "by": [], "value": "note::INTEGER", "aggregate": "sum", "window": "all"}
    assert built(source, [pj.Window(per={"kind": ["a", "b"]}, **total)])["n_b"].tolist() == [0, 0, 2, 2]
    with pytest.raises(pj.PitjoinError, match="fails on the data"):
        built(source, [pj.Window(per={"kind": ["a", "c"]}, **total)])


@pytest.mark.parametrize("whole_days", ["0s", "1d"])
def test_only_the_lag_to_which_a_grain_matters_is_refused(whole_days):
    days = ORDERS.assign(ordered_at=ORDERS.ordered_at.dt.floor("D"))
    source = pj.Source(name="orders", data=days, event_time="ordered_at", lag="0s")
    counted = {"source": source, "by": "customer", "aggregate": "count", "window": "all"}
    features = [pj.Window(name="hours", lag="2h", **counted), pj.Window(name="days", lag=whole_days, **counted)]
    with pytest.raises(pj.PitjoinError, match="`hours` reads") as refusal:
        built(source, features)
    assert [finding.code for finding in refusal.value.findings].count("ambiguous-grain") == 1


def test_outcomes_share_a_read_unless_rows_can_come_after_they_settle():
    plain, late = orders(), orders(arrival_time="loaded_at")
    hour = [pj.Column(name="hour", value="hour(ordered_at)")]
    assert steps(plain, hour, settling(plain)) < steps(late, hour, settling(late))
    counts, seen = (built(source, hour, settling(source))["next_2"][:300] for source in (plain, late))
    assert set(counts) > {8} and (seen <= counts).all() and (seen < counts).any()
