"""Checkout: a flag that is set after the sale is always empty when the model is asked."""

import numpy as np
import pandas as pd

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story, days, spread_over
from pitjoin.reports.blocks import Findings

HONEST = ["pages", "dwell", "basket", "visits"]


def simulate(rows: int = 40_000) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    bought, started_at = random.random(rows) < 0.032, spread_over(180, rows)
    flagged = bought & (random.random(rows) < 0.8)
    return pd.DataFrame(
        {
            "started_at": started_at,
            **{name: random.normal(0.6 * bought) for name in HONEST},
            "receipt_sent": np.where(flagged, 1, np.nan),
            "sent_at": (started_at + days(random.uniform(0.01, 0.1, rows))).where(flagged),
            "bought": bought,
        }
    )


def run() -> Story:
    visits = pj.Source(
        name="visits",
        data=simulate(),
        event_time="started_at",
        lag="0s",
        with_row=HONEST,
        columns={"receipt_sent": pj.Written(at="sent_at", written_by="the mailer")},
    )
    spec = pj.FeatureSet(
        name="checkout",
        decisions=pj.Decisions(source=visits, horizon="1m"),
        allowed_sources=["visits"],
        features=[*(pj.Column(name=name) for name in HONEST), pj.Column(name="receipt_sent", default=0)],
        label=pj.Label(name="bought", value="bought", known_after="1d"),
    )
    comparison = pj.compare(spec)
    return Story(
        "Checkout",
        [
            "3.2% of visits end in a sale. One column is a flag that the mailer sets afterwards.",
            Findings(comparison.findings),
            Figures.of_models(comparison),
            "The last figure is the one that production would see. It can be below the honest model's, "
            "because a model that has the flag learns less from everything else.",
        ],
    )
