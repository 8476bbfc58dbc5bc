"""probe, on a small simulated shop."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler
from small_shop import rolling, shop, simulated_orders

import pitjoin as pj


@pytest.fixture(scope="module")
def orders():
    return simulated_orders()


@pytest.mark.slow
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


@pytest.mark.slow
def test_probe_does_not_pass_what_it_could_not_test(orders):
    assert pj.probe(lambda orders: orders[["id"]].assign(x=np.random.default_rng().random()), shop(orders)).ok is False
    survivors = "SELECT id, amount FROM orders QUALIFY lead(t) OVER (PARTITION BY customer ORDER BY t) IS NOT NULL"
    assert [finding.code for finding in pj.probe(survivors, shop(orders)).findings] == ["row-needs-future"]
