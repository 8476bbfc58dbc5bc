"""The first author's cases."""

import pandas as pd
import polars as pl

from catalogue import Case, store
from catalogue.store import DAY

ORDERS = store.tables()["orders"]


def backward_fill(orders):
    return orders[["id"]].assign(weight=orders.groupby("customer").weight.bfill())


def backward_fill_of_the_next_row(orders: pl.DataFrame):
    return orders.select("id", heavy=pl.col("weight").fill_null(strategy="backward") * pl.col("items"))


def median_fill(orders):
    return orders[["id"]].assign(weight=orders.weight.fillna(orders.weight.median()))


def median_fill_that_hardly_moves(orders):
    return orders[["id"]].assign(rating=orders.rating.fillna(orders.rating.median()))


def last_paid(orders, payments, clock):
    found = pd.merge_asof(orders, payments.sort_values(clock), left_on="ordered_at", right_on=clock, by="customer")
    return found[["id", "paid"]]


def keep_last(orders, payments):
    return last_paid(orders, payments.drop_duplicates("payment_id", keep="last"), "paid_at")


def todays_tier(orders, tiers):
    return orders.merge(tiers[tiers.valid_to.isna()], on="customer", how="left")[["id", "tier"]]


def visits_with_lag(hours):
    def features(orders, visits):
        seen = visits.with_columns(pl.col("visited_at") + pl.duration(hours=hours))
        found = orders.join_asof(
            seen, left_on="ordered_at", right_on="visited_at", by="customer", check_sortedness=False
        )
        return found.select("id", "pages")

    return features


def only_regulars(orders):
    return orders[orders.groupby("customer").id.transform("size") >= 12][["id", "amount"]]


def without_future_gold(orders, tiers):
    return orders[~orders.customer.isin(tiers[tiers.tier == "gold"].customer)][["id", "amount"]]


def mature(orders):
    return orders[orders.ordered_at <= orders.ordered_at.max() - 14 * DAY]


def history(orders):
    amounts = orders.groupby("customer").amount
    return orders[["id", "returned"]].assign(previous=amounts.shift(), total=amounts.cumsum())


def mean_from_a_global(orders):
    return orders[["id"]].assign(usual=orders.customer.map(ORDERS.groupby("customer").amount.mean()))


def rolling_spread(orders):
    spread = orders.groupby("customer").rolling("30D", on="ordered_at", closed="left").amount.std()
    return orders.join(spread.rename("spread"), on=["customer", "ordered_at"])[["id", "spread"]]


def lazy_history(orders: pl.LazyFrame, regions: pl.LazyFrame):
    filled = pl.col("weight").forward_fill().over("customer")
    return orders.with_columns(filled).join(regions, on="customer").select("id", "weight", "region")


def latest_balance(direction):
    def features(orders, balances):
        times = {"left_on": "ordered_at", "right_on": "taken_at"}
        return pd.merge_asof(orders, balances, **times, by="customer", direction=direction)[["id", "balance"]]

    return features


def return_rate(wait):
    return f"""SELECT o.id, avg(b.returned::INT) AS rate FROM orders o LEFT JOIN orders b
               ON b.customer = o.customer AND b.ordered_at + INTERVAL {wait} DAY < o.ordered_at GROUP BY o.id"""


TIER_AT_THE_TIME = """SELECT id, tier FROM orders o LEFT JOIN tiers t ON t.customer = o.customer
    AND valid_from < ordered_at AND (valid_to IS NULL OR ordered_at <= valid_to)"""
PAID_AS_KNOWN = """SELECT id, sum(paid) AS paid FROM (
    SELECT id, arg_max(paid, arrived_at) AS paid FROM orders o LEFT JOIN payments p
    ON p.customer = o.customer AND arrived_at < ordered_at GROUP BY id, payment_id) GROUP BY id"""
NEXT_HOUR = """SELECT id, count(*) OVER (PARTITION BY customer ORDER BY ordered_at
    RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND INTERVAL 1 HOUR FOLLOWING) AS n FROM orders"""
SURVIVORS = {"error": "row-needs-future"}

CASES = [
    Case("backward fill on 0.5% of rows", backward_fill, ("weight",), through="orders.weight"),
    Case("backward fill from the very next row", backward_fill_of_the_next_row, ("heavy",), through="orders.weight"),
    Case("global median fill on 0.5% of rows", median_fill, ("weight",), through="orders.weight"),
    Case("a median that hardly moves", median_fill_that_hardly_moves, ("rating",), through="orders.rating"),
    Case("keep-last deduplication", keep_last, ("paid",), through="payments.paid"),
    Case("today's tier", todays_tier, ("tier",), through="tiers"),
    Case("a lag ignored", visits_with_lag(0), ("pages",), through="visits.pages"),
    Case("the nearest snapshot", latest_balance("nearest"), ("balance",), through="balances.balance"),
    Case("a window that runs an hour over", NEXT_HOUR, ("n",), through="orders"),
    Case("labels used a day before they are known", return_rate(13), ("rate",), through="orders.returned"),
    Case(
        "a late column on phone orders only",
        "SELECT id, CASE WHEN channel = 'phone' THEN shipped_at - ordered_at END AS wait FROM orders",
        ("wait",),
        through="orders.shipped_at",
    ),
    Case(
        "scaled by the whole column",
        lambda orders: orders.select("id", "items", z=pl.col("amount") / pl.col("amount").std()),
        ("z",),
        through="orders.amount",
    ),
    Case("backward fill behind a maturity filter", lambda orders: backward_fill(mature(orders)), ("weight",)),
    Case("only customers who become regulars", only_regulars, **SURVIVORS),
    Case("without customers who later turn gold", without_future_gold, **SURVIVORS),
    Case("only orders that ship", "SELECT id, amount FROM orders WHERE shipped_at IS NOT NULL", **SURVIVORS),
    Case("without orders that come back", "SELECT id, amount FROM orders WHERE NOT returned", **SURVIVORS),
    Case("a global in place of the frame", lambda orders: history(ORDERS), error="input-ignored"),
    Case("a global for one column", mean_from_a_global, error="input-ignored"),
    Case("shifts and running totals", history),
    Case("rows with immature labels dropped", lambda orders: history(mature(orders))),
    Case("a filter on what is known", lambda orders: history(orders[orders.amount > 30])),
    Case("a rolling spread", rolling_spread),
    Case("the newest payment to arrive", lambda orders, payments: last_paid(orders, payments, "arrived_at")),
    Case("the last snapshot", latest_balance("backward")),
    Case("a lag respected", visits_with_lag(6)),
    Case("forward fill and a static join", lazy_history),
    Case("the tier at the time", TIER_AT_THE_TIME),
    Case("payments as they were known", PAID_AS_KNOWN),
    Case("labels used once they are known", return_rate(14)),
]
