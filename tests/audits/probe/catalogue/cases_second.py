"""Pipelines written without a look at how `probe` works, or at the other half of the catalogue."""

import numpy as np
import pandas as pd
import polars as pl

from catalogue import Case

VISIT_LAG = pd.Timedelta(hours=6)


def scaled_on_all_rows(orders):
    return orders[["id", "items"]].assign(z=(orders.amount - orders.amount.mean()) / orders.amount.std())


def weight_interpolated(orders):
    orders = orders.sort_values("ordered_at")
    return orders[["id"]].assign(weight=orders.weight.interpolate())


def outliers_clipped_at_a_global_quantile(orders):
    return orders[["id"]].assign(amount=orders.amount.clip(upper=orders.amount.quantile(0.995)))


def amount_deciles(orders):
    return orders[["id"]].assign(decile=np.ceil(orders.amount.rank(pct=True) * 10))


def last_visit(orders, visits, lag):
    visits = visits.assign(readable=visits.visited_at + lag).sort_values("readable")
    joined = pd.merge_asof(
        orders.sort_values("ordered_at"), visits, left_on="ordered_at", right_on="readable", by="customer"
    )
    return joined[["id", "pages"]]


def visit_lag_forgotten(orders, visits):
    return last_visit(orders, visits, 0 * VISIT_LAG)


def visit_lag_too_short(orders, visits):
    return last_visit(orders, visits, pd.Timedelta(hours=2))


def visit_lag_kept(orders, visits):
    return last_visit(orders, visits, VISIT_LAG)


def previous_order_returned(orders):
    orders = orders.sort_values("ordered_at")
    return orders[["id"]].assign(last_returned=orders.returned.astype(float).groupby(orders.customer).shift())


def orders_in_the_same_session(orders):
    orders = orders.sort_values("ordered_at")
    starts = ~(orders.groupby("customer").ordered_at.diff() < pd.Timedelta(hours=3))
    session = starts.groupby(orders.customer).cumsum()
    return orders[["id"]].assign(size=orders.groupby([orders.customer, session]).id.transform("size"))


def heavy_buyers_dropped_as_bots(orders):
    return orders.loc[orders.groupby("customer").id.transform("size") < 28, ["id", "amount"]]


def ranked_within_the_customer(orders: pl.DataFrame):
    return orders.select("id", rank=pl.col("amount").rank("min").over("customer"))


def cancelled_by_a_quick_reorder(orders: pl.DataFrame):
    wait = pl.col("ordered_at").shift(-1).over("customer") - pl.col("ordered_at")
    return orders.sort("ordered_at").select("id", "items", reordered=(wait < pl.duration(hours=2)).fill_null(False))


def weekly_total_labelled_by_its_start(orders: pl.DataFrame):
    orders = orders.sort("ordered_at")
    weeks = orders.group_by_dynamic("ordered_at", every="1w").agg(week=pl.col("amount").sum())
    return orders.join_asof(weeks, on="ordered_at").select("id", "week")


def nearest_balance(orders: pl.DataFrame, balances: pl.DataFrame):
    return balance_of(orders, balances, strategy="nearest")


def balance_before(orders: pl.DataFrame, balances: pl.DataFrame):
    return balance_of(orders, balances, strategy="backward")


def balance_of(orders, balances, strategy):
    times = {"left_on": "at", "right_on": "at", "by": "customer", "check_sortedness": False}
    orders = orders.with_columns(at=pl.col("ordered_at").dt.epoch("ms")).sort("at")
    balances = balances.with_columns(at=pl.col("taken_at").dt.epoch("ms")).sort("at")
    return orders.join_asof(balances, strategy=strategy, **times).select("id", "balance")


def rating_filled_with_the_customers_mean(orders: pl.DataFrame):
    return orders.select("id", rating=pl.col("rating").fill_null(pl.col("rating").mean().over("customer")))


def recency_and_smoothed_spend(orders):
    orders = orders.sort_values("ordered_at")
    own = orders.groupby("customer")
    return orders[["id"]].assign(
        earlier=own.cumcount(),
        days=own.ordered_at.diff().dt.total_seconds() / 86_400,
        smoothed=own.amount.transform(lambda amounts: amounts.shift().ewm(halflife=3).mean()),
    )


def forward_filled_and_one_hot(orders):
    orders = orders.sort_values("ordered_at")
    channels = pd.get_dummies(orders.channel.astype(pd.CategoricalDtype(["app", "phone", "web"])))
    return pd.concat([orders.id, orders.groupby("customer").rating.ffill().fillna(3), channels], axis=1)


def payments_as_they_were(orders, payments):
    pairs = orders[["id", "customer", "ordered_at"]].merge(payments, on="customer")
    known = pairs[pairs.arrived_at < pairs.ordered_at].sort_values("arrived_at")
    paid = known.drop_duplicates(["id", "payment_id"], keep="last").groupby("id").paid.sum()
    return orders[["id"]].assign(paid=orders.id.map(paid).fillna(0))


def scaled_on_earlier_rows(orders: pl.DataFrame):
    amount = pl.col("amount")
    trailing = amount.rolling_mean_by("ordered_at", "30d", closed="left")
    return orders.sort("ordered_at").select("id", ratio=amount / trailing, record=amount >= amount.cum_max())


def spend_in_the_month_before(orders: pl.DataFrame):
    orders = orders.with_columns(month=pl.col("ordered_at").dt.truncate("1mo"))
    months = orders.group_by("customer", "month").agg(spend=pl.col("amount").sum())
    following = months.with_columns(pl.col("month").dt.offset_by("1mo"))
    return orders.join(following, on=["customer", "month"], how="left").select("id", "spend")


EARLIER = "FROM orders o LEFT JOIN orders p ON p.customer = o.customer AND p.ordered_at < o.ordered_at GROUP BY o.id"
TIER = """FROM orders o LEFT JOIN tiers t
    ON t.customer = o.customer AND t.valid_from < o.ordered_at AND (t.valid_to IS NULL OR t.valid_to >= o.ordered_at)"""

CASES = [
    Case("a scaler fitted on all rows", scaled_on_all_rows, leaks=("z",), through="orders"),
    Case("a blank weight interpolated", weight_interpolated, leaks=("weight",), through="orders"),
    Case("outliers clipped at a global quantile", outliers_clipped_at_a_global_quantile, leaks=("amount",)),
    Case("deciles of the whole table", amount_deciles, leaks=("decile",)),
    Case("the lag of visits forgotten", visit_lag_forgotten, leaks=("pages",), through="visits"),
    Case("a lag of two hours where it is six", visit_lag_too_short, leaks=("pages",), through="visits"),
    Case("the previous order's label", previous_order_returned, leaks=("last_returned",), through="orders.returned"),
    Case("the size of a session that is not over", orders_in_the_same_session, leaks=("size",)),
    Case("heavy buyers dropped as bots", heavy_buyers_dropped_as_bots, error="row-needs-future"),
    Case("a rank among all of a customer's orders", ranked_within_the_customer, leaks=("rank",)),
    Case("a flag for a quick reorder", cancelled_by_a_quick_reorder, leaks=("reordered",)),
    Case("a weekly total labelled by its start", weekly_total_labelled_by_its_start, leaks=("week",)),
    Case("the nearest balance", nearest_balance, leaks=("balance",), through="balances"),
    Case("a rating filled with the customer's mean", rating_filled_with_the_customers_mean, leaks=("rating",)),
    Case(
        "the total of the order's own day",
        "SELECT id, sum(amount) OVER (PARTITION BY customer, ordered_at::DATE) AS today FROM orders",
        leaks=("today",),
    ),
    Case(
        "the shipping time of earlier orders, shipped or not",
        f"SELECT o.id, avg(epoch(p.shipped_at - p.ordered_at)) AS wait {EARLIER}",
        leaks=("wait",),
        through="orders.shipped_at",
    ),
    Case(
        "a tier that ends within a month",
        f"SELECT o.id, t.tier, coalesce(t.valid_to < o.ordered_at + INTERVAL 30 DAY, false) AS ending {TIER}",
        leaks=("ending",),
        through="tiers",
    ),
    Case(
        "corrections counted from the payment's own date",
        """SELECT o.id, count(p.paid) AS entries FROM orders o LEFT JOIN payments p
        ON p.customer = o.customer AND p.paid_at < o.ordered_at - INTERVAL 1 HOUR GROUP BY o.id""",
        leaks=("entries",),
        through="payments",
    ),
    Case(
        "a window with no frame's end",
        """SELECT id, last_value(channel) OVER (PARTITION BY customer ORDER BY ordered_at
        ROWS BETWEEN 3 PRECEDING AND UNBOUNDED FOLLOWING) = 'phone' AS by_phone FROM orders""",
        leaks=("by_phone",),
    ),
    Case(
        "orders that never shipped left out",
        "SELECT id, amount FROM orders WHERE shipped_at IS NOT NULL",
        error="row-needs-future",
    ),
    Case("the lag of visits kept", visit_lag_kept),
    Case("the last balance before the order", balance_before),
    Case("recency and smoothed spend", recency_and_smoothed_spend),
    Case("a forward fill and fixed categories", forward_filled_and_one_hot),
    Case("payments in the version that had arrived", payments_as_they_were),
    Case("scaled on the rows before", scaled_on_earlier_rows),
    Case("spend in the month before", spend_in_the_month_before),
    Case(
        "earlier orders that were still open",
        f"SELECT o.id, count(p.id) FILTER (p.shipped_at IS NULL OR p.shipped_at >= o.ordered_at) AS open {EARLIER}",
    ),
    Case(
        "the return rate of matured orders",
        f"SELECT o.id, avg(p.returned::INT) FILTER (p.ordered_at + INTERVAL 14 DAY < o.ordered_at) AS rate {EARLIER}",
    ),
    Case("the tier in force", f"SELECT o.id, t.tier {TIER}"),
    Case(
        "the region's trailing week",
        """SELECT id, avg(amount) OVER (PARTITION BY region ORDER BY ordered_at
        RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND CURRENT ROW) AS usual FROM orders JOIN regions USING (customer)""",
    ),
    Case(
        "new customers left out",
        "SELECT id, amount FROM orders QUALIFY count(*) OVER (PARTITION BY customer ORDER BY ordered_at) > 2",
    ),
]
