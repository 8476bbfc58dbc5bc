"""Simulated card payments, with a `loss` that is written days after each, and small specs over them."""

import numpy as np
import pandas as pd

import pitjoin as pj


def payments(rows, seed=0):
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01 09:13", periods=rows, freq="7h")
    columns = {"id": range(rows), "card": rng.choice(list("abcdefgh"), rows), "t": times}
    return pd.DataFrame(columns | {"amount": rng.gamma(2, 30, rows).round(2), "loss": rng.gamma(2, 30, rows)})


def spec_of(data, *features, label=None):
    """Features are given as functions of the source. `loss` is written five days after its row."""
    clocks = {"with_row": ["card", "amount"], "columns": {"loss": pj.Written(lag="5d")}}
    source = pj.Source(name="p", data=data, event_time="t", lag="0s", **clocks)
    return pj.FeatureSet(
        name="payments",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["id"]),
        allowed_sources=["p"],
        features=[pj.Column(name="amount"), *(make(source) for make in features)],
        label=label and pj.Label(name="y", value=label),
    )


def window(name, aggregate, value="amount", **fields):
    return lambda source: pj.Window(
        name=name, source=source, by="card", value=value, aggregate=aggregate, window="30d", **fields
    )


def leaky(data):
    spec = spec_of(data, window("mean", "mean"))
    return spec, pj.build(spec).to_pandas(), data.groupby("card").amount.transform("mean")
