"""300 simulated orders, a spec of their weekly mean, and that mean in pandas."""

import numpy as np
import pandas as pd

import pitjoin as pj

START = pd.Timestamp("2024-01-01")


def simulated_orders():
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
