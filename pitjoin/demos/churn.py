"""Churn: a table that is updated in place has lost its past, and the contact log has not."""

import numpy as np
import pandas as pd

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story, days, spread_over
from pitjoin.reports.blocks import Findings


def simulate(rows: int = 5000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each customer's review, and the log of support contacts."""
    random = np.random.default_rng(SEED)
    left, reviewed_at = random.random(rows) < 0.2, spread_over(365, rows)
    earlier = np.repeat(range(rows), random.poisson(np.where(left, 3, 2)))
    leaving = np.flatnonzero(left & (random.random(rows) < 0.9))
    offsets = np.r_[random.uniform(-365, 0, len(earlier)), random.uniform(0, 30, len(leaving))]
    customer = np.r_[earlier, leaving]
    return (
        pd.DataFrame({"customer": range(rows), "reviewed_at": reviewed_at, "left": left}),
        pd.DataFrame({"customer": customer, "contacted_at": reviewed_at[customer] + days(offsets)}),
    )


def feature_set(table: pd.DataFrame, contacts: pj.Source) -> pj.FeatureSet:
    reviews = pj.Source(name="reviews", data=table, event_time="reviewed_at", lag="0s")
    return pj.FeatureSet(
        name="churn",
        decisions=pj.Decisions(source=reviews, horizon="1d", keep=["customer"]),
        allowed_sources=["reviews", contacts.name],
        features=[
            pj.Window(name="quiet", source=contacts, by="customer", aggregate="since_last", window="all", hidden=True),
            pj.Derived(name="days_since_contact", value="quiet / 86400"),
        ],
        label=pj.Label(name="left", value="left", known_after="30d"),
    )


def run() -> Story:
    reviews, contacts = simulate()
    todays_state = contacts.groupby("customer", as_index=False).max()
    accounts = pj.Source(name="accounts", data=todays_state, event_time="contacted_at", lag="0s")
    log = pj.Source(name="contacts", data=contacts, event_time="contacted_at", lag="0s")
    return Story(
        "Churn",
        [
            "Will a customer leave within 30 days? The accounts table holds each one's last support contact, and most "
            "leavers call to cancel. Nobody has declared that the table is overwritten, but `validate` sees it:",
            Findings(pj.validate(feature_set(reviews, accounts)).findings),
            "The contact log keeps the past. From it, `compare` shows how much of the score was the call to cancel:",
            Figures.of_models(pj.compare(feature_set(reviews, log))),
        ],
    )
