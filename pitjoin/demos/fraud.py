"""Card fraud: the whole-table mean of a customer's payments includes the fraud itself."""

import numpy as np
import pandas as pd

import pitjoin as pj
from pitjoin.demos.story import Figures, Story, spread_over


def simulate() -> pd.DataFrame:
    amounts = [*np.tile([20.0, 50.0, 30.0, 40.0], 10), 4000.0]
    return pd.DataFrame({"customer": "c1", "paid_at": spread_over(29, rows=41), "amount": amounts})


def run() -> Story:
    payments = pj.Source(name="payments", data=simulate(), event_time="paid_at", lag="0s")
    spec = pj.FeatureSet(
        name="fraud",
        decisions=pj.Decisions(source=payments, horizon="0s"),
        allowed_sources=["payments"],
        features=[
            pj.Window(name="mean_30d", source=payments, by="customer", value="amount", aggregate="mean", window="30d")
        ],
    )
    comparison = pj.compare(spec)
    means = {
        "naive": ("whole-table group-by", comparison.naive["mean_30d"][-1].as_py()),
        "as_of": ("as of that payment", comparison.as_of["mean_30d"][-1].as_py()),
    }
    return Story(
        "Card fraud",
        [
            "A customer makes 40 payments that average 35, then a fraudulent one of 4,000, all within 30 days.",
            Figures("On the row of the fraud", "30-day mean", means),
            "The group-by puts the fraud into its own baseline, and into that of every payment before it.",
        ],
    )
