"""A small simulated shop: 30 customers place an order every 2 hours for 100 days, and some are returned."""

import numpy as np
import pandas as pd

import pitjoin as pj


def orders(rows=1_200):
    random = np.random.default_rng(0)
    amount = random.gamma(4, 10, rows).round(2)
    return pd.DataFrame(
        {
            "order_id": np.arange(rows),
            "customer": random.integers(0, 30, rows),
            "ordered_at": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 2, unit="h"),
            "amount": amount,
            "returned": amount + random.normal(0, 15, rows) > 50,
        }
    )


def spec(data, *extra, where=None, timezone=None, **label):
    fields = ["customer", "amount"]
    source = pj.Source(name="orders", data=data, event_time="ordered_at", lag="0s", with_row=fields, timezone=timezone)
    return pj.FeatureSet(
        name="returns",
        decisions=pj.Decisions(source=source, horizon="1h", keep=["order_id", "customer"], where=where),
        allowed_sources=["orders"],
        features=[
            pj.Column(name="amount"),
            pj.Window(name="spent", source=source, by="customer", value="amount", aggregate="mean", window="7d"),
            *extra,
        ],
        label=pj.Label(name="returned", value="returned", **({"known_after": "5d"} | label)),
    )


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
