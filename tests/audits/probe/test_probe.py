"""probe, on a small simulated shop."""

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import pitjoin as pj

START = pd.Timestamp("2024-01-01")


@pytest.fixture(scope="module")
def orders():
    random = np.random.default_rng(0)
    hours = np.sort(random.choice(24 * 60, 300, replace=False))
    return pd.DataFrame(
        {
            "id": range(300),
            "customer": random.choice(list("abcdef"), 300),
            "t": START + pd.to_timedelta(hours, "h"),
            "amount": random.gamma(2, 20, 300).round(2),
            "bad": random.random(300) < 0.3,
        }
    )


def shop(orders, *features, keep=("id",), **source):
    table = pj.Source(name="orders", data=orders, event_time="t", **{"lag": "0s"} | source)
    spent = pj.Window(name="spent", source=table, by="customer", value="amount", aggregate="mean", window="7d")
    return pj.FeatureSet(
        name="shop",
        decisions=pj.Decisions(source=table, horizon="2d", keep=keep),
        allowed_sources=["orders"],
        features=[spent, *features],
        label=pj.Label(name="bad", value="bad", known_after="3d"),
    )


def rolling(orders, closed):
    means = orders.groupby("customer").rolling("7D", on="t", closed=closed)["amount"].mean()
    return orders.join(means.rename("spent"), on=["customer", "t"])[["id", "t", "spent", "bad"]]


def test_probe_catches_leaks_and_passes_honest_code(orders):
    def features(orders):
        by_customer = orders.groupby("customer")
        return orders[["id", "amount"]].assign(
            honest=rolling(orders, "left").spent,
            whole=by_customer.amount.transform("mean"),
            lead=by_customer.amount.shift(-1),
            scaled=StandardScaler().fit_transform(orders[["amount"]])[:, 0],
            own_label=orders.bad * 2,
            early_label=by_customer.bad.shift(1).astype(float),
            bad=orders.bad.astype(int),
        )

    assert pj.probe(features, shop(orders)).changed == ["whole", "lead", "scaled", "own_label", "early_label"]
    assert pj.probe(lambda orders: rolling(orders, "left"), shop(orders)).ok
    assert pj.probe(lambda orders: rolling(orders, "left"), shop(orders, lag="1d")).changed == ["spent"]


def test_probe_follows_the_index_when_there_is_no_id(orders):
    spec = shop(orders, keep=())
    assert pj.probe(lambda df: df.groupby("customer").amount.cumsum(), spec).ok
    assert not pj.probe(lambda df: df.groupby("customer").amount.transform("sum"), spec).ok


def test_probe_runs_a_query(orders):
    query = """SELECT id, lag(amount) OVER w AS before, lead(amount) OVER w AS after
               FROM orders WINDOW w AS (PARTITION BY customer ORDER BY t)"""
    assert pj.probe(query, shop(orders)).changed == ["after"]
    with pytest.raises(pj.PitjoinError, match="can read only the tables"):
        pj.probe("FROM 'orders.parquet'", shop(orders))


def test_probe_does_not_pass_what_it_could_not_test(orders):
    assert pj.probe(lambda orders: orders[["id"]].assign(x=np.random.default_rng().random()), shop(orders)).ok is False
    survivors = "SELECT id, amount FROM orders QUALIFY lead(t) OVER (PARTITION BY customer ORDER BY t) IS NOT NULL"
    assert [finding.code for finding in pj.probe(survivors, shop(orders)).findings] == ["row-needs-future"]
