"""What `screen` costs beside one fit of a full model: python tests/benchmarks/screen_cost.py

The table is simulated: 1,000,000 rows of 100 columns, five of which bear on the label.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import pitjoin as pj

ROWS = 1_000_000


def main(path):
    random = np.random.default_rng(1)
    features = pd.DataFrame(random.normal(size=(ROWS, 100))).add_prefix("x")
    label = features.iloc[:, :5].sum(axis=1) + random.normal(0, 3, ROWS) > 0
    times = pd.date_range("2024-01-01", periods=ROWS, freq="30s")
    features.assign(y=label, t=times, customer=random.integers(0, 50_000, ROWS)).to_parquet(path)
    calls = {
        "screen": lambda: pj.screen(path, "y", time="t", group="customer"),
        "one fit": lambda: HistGradientBoostingClassifier().fit(features, label),
    }
    for name, call in calls.items():
        began = time.perf_counter()
        call()
        print(f"{name:10}{time.perf_counter() - began:6.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch) / "table.parquet")
