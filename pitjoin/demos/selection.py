"""Selection on noise: columns that were chosen on all rows have already seen the test labels."""

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import pitjoin as pj
from pitjoin.audits.evaluation.scores import forward_score
from pitjoin.demos.story import SEED, Figures, Story, spread_over


def simulate(rows: int = 200) -> tuple[pd.DataFrame, pd.DataFrame]:
    random = np.random.default_rng(SEED)
    columns = pd.DataFrame(random.normal(size=(rows, 10_000))).add_prefix("x")
    return columns, pd.DataFrame({"decided_at": spread_over(rows, rows), "label": random.random(rows) < 0.5})


def run() -> Story:
    columns, labels = simulate()
    folds = pj.TimeSplit(labels, test_size=0.1, time="decided_at", label="label", known_after="0s")
    best = SelectKBest(k=25).fit_transform(columns, labels.label)
    choose_then_fit = make_pipeline(SelectKBest(k=25), LogisticRegression())
    before = cross_val_score(LogisticRegression(), best, labels.label, cv=folds).mean()
    inside = cross_val_score(choose_then_fit, columns.to_numpy(), labels.label, cv=folds).mean()
    own = forward_score(pa.table(columns.join(labels)), None, list(columns.columns), label="label", time="decided_at")
    return Story(
        "Selection on noise",
        [
            "200 rows have 10,000 random columns and a random label. A model is fitted on the best 25.",
            Figures(
                "Columns chosen",
                "accuracy",
                {"before": ("before the split", before), "inside": ("inside each fold of a TimeSplit", inside)},
            ),
            "pitjoin's own model encodes, selects and fits inside the fold, and finds nothing either:",
            Figures("Given all the columns", "AUC", {"own": ("tested on later rows", own.value if own else None)}),
        ],
    )
