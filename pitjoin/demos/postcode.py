"""Postcode: a mean of the label over rare values mostly hands each row its own label back."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story, spread_over


def simulate(rows: int = 6000) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    postcode, returned = random.integers(2000, size=rows), random.random(rows) < 0.5
    return pd.DataFrame({"ordered_at": spread_over(365, rows), "postcode": postcode, "returned": returned})


def run() -> Story:
    table = simulate()
    orders = pj.Source(name="orders", data=table, event_time="ordered_at", lag="0s", with_row=["postcode"])
    spec = pj.FeatureSet(
        name="returns",
        decisions=pj.Decisions(source=orders, horizon="1h"),
        allowed_sources=["orders"],
        features=[pj.TargetMean(name="postcode_rate", by="postcode", default=0.5)],
        label=pj.Label(name="returned", value="returned", known_after="14d"),
    )
    built = pj.build(spec)
    ((train, held_out),) = pj.TimeSplit(built, n_splits=1, test_size=0.3).split()
    as_of = built.to_pandas().postcode_rate
    naive = table.postcode.map(table.iloc[train].groupby("postcode").returned.mean()).fillna(0.5)
    scores = {
        "naive_train": ("group-by, in training", roc_auc_score(table.returned[train], naive[train])),
        "naive_held_out": ("group-by, held out", roc_auc_score(table.returned[held_out], naive[held_out])),
        "as_of_train": ("TargetMean, in training", roc_auc_score(table.returned[train], as_of[train])),
        "as_of_held_out": ("TargetMean, held out", roc_auc_score(table.returned[held_out], as_of[held_out])),
    }
    return Story(
        "Postcode",
        [
            "6,000 orders go to 2,000 postcodes, and whether each is returned is a coin toss. "
            "The feature is the return rate of the order's postcode.",
            Figures("The rate alone", "AUC", scores),
            "`TargetMean` averages only the labels that were known before each order, so noise scores as noise.",
        ],
    )
