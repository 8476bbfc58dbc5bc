"""Clinic: a high score says where to look, and timing says which column is the leak."""

import numpy as np
import pandas as pd

import pitjoin as pj
from pitjoin.demos.story import SEED, Figures, Story, spread_over
from pitjoin.reports.blocks import Findings

COLUMNS = ["age", "blood_pressure", "medicine"]


def simulate(rows: int = 600) -> pd.DataFrame:
    random = np.random.default_rng(SEED)
    sick = random.random(rows) < 0.3
    return pd.DataFrame(
        {
            "seen_at": spread_over(365, rows),
            "age": random.normal(50 + 12 * sick, 12).round(),
            "blood_pressure": random.normal(125, 15, rows).round(),
            "medicine": sick & (random.random(rows) < 0.95),
            "sick": sick,
        }
    )


def run() -> Story:
    table = simulate()
    screen = pj.screen(table[[*COLUMNS, "sick"]], "sick")
    patients = pj.Source(
        name="patients",
        data=table,
        event_time="seen_at",
        lag="0s",
        with_row=["age", "blood_pressure"],
        columns={"medicine": pj.Written(after_outcome=True, written_by="the doctor, after diagnosis")},
    )
    spec = pj.FeatureSet(
        name="diagnosis",
        decisions=pj.Decisions(source=patients, horizon="1h"),
        allowed_sources=["patients"],
        features=[pj.Column(name=name) for name in COLUMNS],
        label=pj.Label(name="sick", value="sick", known_after="7d"),
    )
    return Story(
        "Clinic",
        [
            "Which of 600 patients are sick? `screen` needs no spec, and ranks the columns:",
            Figures("Alone", "AUC", {name: (name, column.score) for name, column in screen.columns.items()}),
            Findings(screen.findings),
            "Medicine is prescribed after the diagnosis. Age is strong too, but it is known at the door, so it stays:",
            Findings(pj.validate(spec).findings),
        ],
    )
