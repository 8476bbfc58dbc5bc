"""probe on each kind of spec: honest code passes, and a slip in it is caught."""

import numpy as np
import pandas as pd
import pytest
from catalogue import store
from catalogue.store import DAY, START

import pitjoin as pj

pytestmark = pytest.mark.slow
TABLES = store.tables(orders=400)


def source(name, data=None, **clocks):
    return pj.Source(name=name, data=TABLES[name] if data is None else data, **store.CLOCKS.get(name, {}) | clocks)


def spec(table, keep=("id",), **fields):
    decisions = table if isinstance(table, pj.Decisions) else pj.Decisions(source=table, horizon="90d", keep=keep)
    return pj.FeatureSet(name="probed", decisions=decisions, **fields)


def verdict(code, spec, **options):
    probe = pj.probe(code, spec, **{"samples": 12} | options)
    return [*probe.changed, *(finding.code for finding in probe.findings)]


def earlier(seen, table="orders", own="orders", time="ordered_at", ids="o.id"):
    """Counts the customer's rows of `table` for which the time `seen` has passed."""
    return f"""SELECT {ids}, count(b.customer) AS n FROM {own} o LEFT JOIN {table} b
               ON b.customer = o.customer AND {seen} < o.{time} GROUP BY ALL"""


def test_decisions_from_a_rollup_get_the_rows_under_it():
    orders = TABLES["orders"]
    lines = pd.concat([orders, orders.assign(amount=1.0), orders.assign(ordered_at=orders.ordered_at + DAY)])
    baskets = pj.Rollup(name="baskets", source=source("orders", lines, lag="2h"), by=["id"], columns={"n": "count(*)"})
    first = """SELECT id, sum(amount) AS total
               FROM (FROM orders QUALIFY rank() OVER (PARTITION BY id ORDER BY ordered_at) = 1) GROUP BY id"""
    assert verdict(first, spec(baskets)) == []
    assert verdict("SELECT id, sum(amount) AS total FROM orders GROUP BY id", spec(baskets)) == ["total"]


def test_decisions_from_an_enriched_table_still_wait_for_other_rows():
    tier = pj.Latest(name="tier", source=source("tiers"), by="customer")
    enriched = spec(pj.Enrich(name="rich", source=source("orders", lag="2d"), features=[tier]), allowed_sources="tiers")
    assert verdict(earlier("b.ordered_at + INTERVAL 2 DAY"), enriched) == []
    assert verdict(earlier("b.ordered_at"), enriched) == ["n"]
    assert verdict(earlier("b.valid_from - INTERVAL 30 DAY", "tiers"), enriched) == ["n"]


def test_decisions_from_a_union_get_each_source():
    orders = TABLES["orders"]
    both = pj.Union(
        name="both",
        sources=[source("orders", orders[::2]), pj.Source(name="more", data=orders[1::2], **store.CLOCKS["orders"])],
    )
    query = """SELECT id, {}(amount) OVER (PARTITION BY customer ORDER BY ordered_at) AS x
               FROM (FROM orders UNION ALL FROM more)"""
    assert verdict(query.format("lag"), spec(both)) == []
    assert verdict(query.format("lead"), spec(both)) == ["x"]


def test_a_feature_on_a_made_table_opens_the_sources_under_it():
    days = pj.Rollup(name="days", source=source("visits"), by={"customer": "customer", "day": "visited_at::DATE"})
    active = pj.Window(name="active", source=days, by="customer", aggregate="count", window="7d")
    made = spec(source("orders"), features=[active], allowed_sources="visits")
    assert verdict(earlier("b.visited_at + INTERVAL 6 HOUR", "visits"), made) == []
    assert verdict(earlier("b.visited_at", "visits"), made) == ["n"]


def test_a_schedule_is_given_as_decisions():
    weekly = pj.Decisions.every(
        "7d", source=source("orders"), by=["customer"], start="2024-02-01", end="2024-06-01", horizon="1d"
    )
    options = {"own": "decisions", "time": "decision_time", "ids": "o.customer, o.decision_time"}
    assert verdict(earlier("b.ordered_at", **options), spec(weekly)) == []
    assert verdict(earlier("b.ordered_at - INTERVAL 1 DAY", **options), spec(weekly)) == ["n"]
    still_active = (
        "FROM decisions d WHERE EXISTS (FROM orders o WHERE o.customer = d.customer AND ordered_at > decision_time)"
    )
    assert verdict(still_active, spec(weekly)) == ["row-needs-future"]


@pytest.mark.parametrize(
    ("clocks", "honest", "early"),
    [
        ({"batch": "day", "lag": "6h"}, "visited_at::DATE + INTERVAL 30 HOUR", "visited_at + INTERVAL 6 HOUR"),
        ({"lag": "1mo"}, "visited_at + INTERVAL 32 DAY", "visited_at + INTERVAL 29 DAY"),
        ({"lag": "2bd"}, "visited_at + INTERVAL 5 DAY", "visited_at + INTERVAL 2 DAY"),
    ],
)
def test_batches_and_calendar_lags_hold(clocks, honest, early):
    visits = [source("visits", **clocks)]
    assert verdict(earlier(honest, "visits"), spec(source("orders")), sources=visits) == []
    assert verdict(earlier(early, "visits"), spec(source("orders")), sources=visits) == ["n"]


def test_an_open_end_written_as_a_far_date_stays_one():
    far = TABLES["tiers"].fillna({"valid_to": pd.Timestamp("2200-01-01")})
    query = "SELECT id, tier FROM orders o LEFT JOIN tiers t ON t.customer = o.customer AND "
    tiers, orders = [source("tiers", far)], spec(source("orders"))
    assert verdict(query + "ordered_at BETWEEN valid_from AND valid_to", orders, sources=tiers) == []
    assert verdict(query + "year(valid_to) = 2200", orders, sources=tiers) == ["tier"]


def test_each_label_has_its_own_clock():
    data = TABLES["orders"].assign(late=lambda df: df.id % 3 == 0)
    labels = [
        pj.Label(name="soon", value="returned", known_after="2d"),
        pj.Label(name="slow", value="late", known_after="20d"),
    ]
    rates = """SELECT o.id, o.returned AS soon, o.late AS slow, sum(b.returned::INT) AS a, sum(b.late::INT) AS b
               FROM orders o LEFT JOIN orders b ON b.ordered_at + INTERVAL 2 DAY < o.ordered_at GROUP BY ALL"""
    assert verdict(rates, spec(source("orders", data, columns={}, with_row=()), labels=labels)) == ["b"]


def outcome_spec():
    orders = TABLES["orders"]
    reviews = orders[["id"]].assign(at=orders.ordered_at + (orders.id % 19 + 1) * DAY, stars=orders.id % 5)
    table = pj.Source(name="reviews", data=reviews, event_time="at", lag="0s")
    stars = pj.Outcome(
        name="stars", source=table, by="id", value="stars", aggregate="max", window="20d", observed_until="2025-01-01"
    )
    return spec(source("orders"), label=stars, allowed_sources="reviews")


def test_rows_may_wait_for_an_outcome_and_a_leak_is_still_seen():
    def features(orders, reviews):
        rows = orders.assign(filled=orders.groupby("customer").rating.bfill())
        return rows.merge(reviews, on="id")[["id", "amount", "filled", "stars"]].assign(good=lambda df: df.stars > 3)

    assert verdict(features, outcome_spec()) == ["filled", "good"]


def test_rows_may_wait_for_a_label_that_is_blank_until_then():
    orders = TABLES["orders"]
    settled = orders.ordered_at + (orders.id % 19 + 1) * DAY
    data = orders.assign(settled=settled, loss=orders.amount.where(settled < START + 200 * DAY))
    waiting = spec(
        source("orders", data, columns={"loss": pj.Written(at="settled")}), label=pj.Label(name="loss", value="loss")
    )
    query = "SELECT id, amount, loss {} FROM orders WHERE loss IS NOT NULL"
    assert verdict(query.format(""), waiting) == []
    assert verdict(query.format(", loss > 100 AS large"), waiting) == ["large"]


def test_a_decision_with_versions_is_its_first():
    payments = spec(source("payments"), keep=["payment_id"])
    query = "SELECT payment_id, {}(paid, arrived_at) AS paid FROM payments GROUP BY ALL"
    assert verdict(query.format("arg_min"), payments) == []
    assert verdict(query.format("arg_max"), payments) == ["paid"]


def test_a_daily_panel_may_drop_the_rows_with_no_next_day():
    days = pd.MultiIndex.from_product([pd.date_range(START, periods=60).date, range(8)], names=["day", "shop"])
    data = days.to_frame(index=False).assign(sold=np.random.default_rng(0).gamma(9, 9, len(days)))
    sales = pj.Source(name="sales", data=data, event_time="day", lag="0s")
    label = pj.Outcome(
        name="y",
        source=sales,
        by="shop",
        value="sold",
        aggregate="sum",
        window="1d",
        offset="1d",
        observed_until="2025-01-01",
    )

    def features(sales):
        sold = sales.groupby("shop").sold
        today = sales.groupby("day").sold.transform("mean")
        return sales.assign(before=sold.shift(), today=today, y=sold.shift(-1)).dropna(subset="y")

    panel = spec(sales, keep=["shop"], label=label, allowed_sources="sales")
    assert verdict(lambda sales: features(sales).drop(columns="today"), panel) == []
    assert verdict(features, panel) == ["today"]
    assert verdict(lambda sales: features(sales).assign(today=lambda df: df.y * 2), panel) == ["today"]


def test_code_may_order_rows_by_a_column_that_follows_their_time():
    months = TABLES["orders"].ordered_at.dt.month
    data = TABLES["orders"].assign(month=months.mask(lambda month: month.index % 50 == 7))
    query = """SELECT id, (SELECT sum(amount) FROM orders b WHERE b.month = o.month - 1) AS last_month FROM orders o"""
    assert verdict(query, spec(source("orders", data)), samples=2) == []


def test_a_table_that_is_updated_in_place_cannot_pass():
    assert "history-lost" in verdict(
        "SELECT id, amount FROM orders", spec(source("orders", overwritten=True)), samples=1
    )


def test_what_pitjoin_builds_is_never_accused():
    def built(tables):
        sources = {name: source(name, data, overwritten=False) for name, data in tables.items() if name != "decisions"}
        values = {"payments": "paid", "tiers": "tier", "visits": "pages", "balances": "balance", "orders": "returned"}
        features = [pj.Latest(name=f"last_{v}", source=sources[n], by="customer", value=v) for n, v in values.items()]
        return spec(sources["orders"], features=features, allowed_sources=list(values))

    probe = pj.probe(lambda tables: pj.build(built(tables)).to_pandas(), built(TABLES), samples=6)
    assert (probe.ok, probe.decisions) == (True, 400)
