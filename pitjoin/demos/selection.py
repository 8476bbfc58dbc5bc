"""Selection on noise: columns that were chosen on all rows have already seen the test labels."""

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story


def simulate() -> tuple[pd.DataFrame, pd.Series]:
    random = np.random.default_rng(SEED)
    return pd.DataFrame(random.normal(size=(200, 10_000))).add_prefix("x"), pd.Series(random.random(200) < 0.5)


def run() -> Story:
    columns, label = simulate()
    best = SelectKBest(k=25).fit(columns, label).get_feature_names_out()
    before = pj.screen(columns[best].assign(label=label), "label", estimator=LogisticRegression())
    choose_then_fit = make_pipeline(SelectKBest(k=25), LogisticRegression())
    inside = pj.screen(columns.assign(label=label), "label", estimator=choose_then_fit)
    scores = {"before": ("before the split", before.model), "inside": ("inside each fold", inside.model)}
    return Story(
        "Selection on noise",
        [
            "200 rows have 10,000 random columns and a random label. A model is fitted on the best 25.",
            Figures("Columns chosen", "cross-validated AUC", scores),
            "pitjoin fits every step inside the fold: its own encoding, filling and scaling, and your estimator.",
        ],
    )
