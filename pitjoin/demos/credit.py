"""Credit scorecard: one field is written by the collections team, long after the loan was granted."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story, spread_over
from pitjoin.reports.blocks import Findings

HONEST = ["debt_ratio", "utilisation", "enquiries", "arrears", "loan_size", "job_changes"]
NOISE = ["noise_1", "noise_2", "noise_3", "noise_4"]
LEAKY = ["collections", "contact_rate"]


def simulate(rows: int = 4000) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    defaulted = random.random(rows) < 0.292
    contacted = random.random(rows) < np.where(defaulted, 0.58, 0.11)
    return pd.DataFrame(
        {
            "application": range(rows),
            "applied_at": spread_over(3 * 365, rows),
            **{name: random.normal(5 + 0.4 * defaulted) for name in HONEST},
            **{name: random.normal(size=rows) for name in NOISE},
            "collections": contacted * (1 + random.poisson(1, rows)),
            "defaulted": defaulted,
        }
    )


def feature_set(table: pd.DataFrame) -> pj.FeatureSet:
    applications = pj.Source(
        name="applications",
        data=table,
        event_time="applied_at",
        lag="0s",
        with_row=[*HONEST, *NOISE],
        columns={"collections": pj.Written(lag="90d", written_by="the collections team")},
    )
    return pj.FeatureSet(
        name="scorecard",
        decisions=pj.Decisions(source=applications, horizon="1d", keep=["application"]),
        allowed_sources=["applications"],
        features=[
            *(pj.Column(name=name) for name in (*HONEST, *NOISE, "collections")),
            pj.Derived(name="contact_rate", value="collections / loan_size"),
        ],
        label=pj.Label(name="defaulted", value="defaulted", known_after="180d"),
    )


def train_and_holdout(table: pd.DataFrame) -> list[float]:
    sides = train_test_split(table, test_size=0.3, random_state=SEED)
    columns = [*HONEST, *NOISE, *LEAKY]
    model = LogisticRegression().fit(sides[0][columns], sides[0].defaulted)
    return [roc_auc_score(side.defaulted, model.decision_function(side[columns])) for side in sides]


def run() -> Story:
    table = simulate()
    spec = feature_set(table)
    submitted = table.assign(contact_rate=table.collections / table.loan_size)
    train, holdout = train_and_holdout(submitted)
    whole, honest, noise = (
        pj.screen(submitted[[*columns, "defaulted"]], "defaulted", estimator=LogisticRegression())
        for columns in (HONEST + NOISE + LEAKY, HONEST + NOISE, NOISE)
    )
    audit = pj.audit(submitted, spec, columns={"decision_time": "applied_at"})
    split = {"train": ("training rows", train), "holdout": ("holdout", holdout)}
    sizes = {
        "submitted": ("as submitted", whole.model),
        "without": ("without the field and its ratio", honest.model),
        "alone": ("the field alone", whole.columns["collections"].score),
        "noise": ("the noise alone", noise.model),
    }
    return Story(
        "Credit scorecard",
        [
            "4,000 applications have six honest fields, four of noise, and a count of collections contacts. "
            "The scorecard does as well on a holdout as in training, so no split shows a fault.",
            Figures("As submitted", "AUC", split),
            "`screen` says where to look, and how much is at stake:",
            Figures("Cross-validated", "AUC", sizes),
            "`validate` needs only the timing of each field:",
            Findings(pj.validate(spec, data=False).findings),
            "`audit` holds the submitted table against what was known:",
            *(block for block in audit.blocks() if not isinstance(block, Findings)),
        ],
    )
