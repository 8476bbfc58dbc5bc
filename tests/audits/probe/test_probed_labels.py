"""probe on rare labels."""

import numpy as np
import pandas as pd
import pytest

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


@pytest.mark.parametrize("seed", range(3))
def test_probe_catches_a_copy_of_a_rare_label(seed):
    spec = spec_of(payments(1000, seed), label="loss > 200")
    assert pj.probe("SELECT id, loss > 200 AS flag FROM p", spec).changed == ["flag"]


def test_probe_passes_an_honest_interval():
    assert pj.probe("SELECT id, t - lag(t) OVER (ORDER BY t) AS gap FROM p", spec_of(payments(30))).ok
