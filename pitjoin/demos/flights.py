"""Real flights, end to end: validate, build and compare the spec that is left in the current folder."""

import runpy
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
from sklearn.metrics import roc_auc_score

import pitjoin as pj
from pitjoin.audits.leakage.gaps import percent
from pitjoin.demos.story import Figures, Story
from pitjoin.demos.workspace import build_beside, lay_out
from pitjoin.reports.blocks import Findings, Grid, Heading

TABLES = ("flights.parquet", "weather.parquet", "planes.parquet")


def alone(table: pa.Table, feature: str) -> float:
    """The feature's AUC in its better direction, with blanks lowest."""
    auc = float(roc_auc_score(table["late"].to_numpy(), table[feature].to_pandas().rank(na_option="top")))
    return max(auc, 1 - auc)


def differences(comparison: pj.Comparison) -> list[Grid | Figures]:
    rows = len(comparison.as_of)
    leaking = [
        (name, percent(leak.careful.share), percent(leak.naive_rows / rows)) for name, leak in comparison.leaks.items()
    ]
    header = ("Rows that read the future", "careful-looking query", "whole-table group-by")
    scores = {
        "own_delay": ("the flight's own departure delay (a leak)", alone(comparison.naive, "dep_delay")),
        "origin_delay": ("the airport's last 3 hours, as of the decision", alone(comparison.as_of, "origin_delay_3h")),
        "aircraft_naive": (
            "the aircraft's late rate, whole table (a leak)",
            alone(comparison.naive, "aircraft_late_rate"),
        ),
        "aircraft_as_of": (
            "the aircraft's late rate, as of the decision",
            alone(comparison.as_of, "aircraft_late_rate"),
        ),
    }
    return [Grid("", header, leaking), Figures("One column alone", "AUC", scores)]


def run() -> Story:
    tables = {name: (files("pitjoin.fixtures") / name).read_bytes() for name in TABLES}
    folder = lay_out({"features.py": (files("pitjoin.demos") / "flights_features.py").read_bytes(), **tables})
    with chdir(folder):
        names = runpy.run_path(str(Path("features.py").absolute()))
        spec = names["spec"]
        leaky = spec.model_copy(update={"features": (*spec.features, names["leak"])})
        validation = pj.validate(leaky)
        path, built = build_beside(spec, Path("train.parquet"))
        comparison = pj.compare(leaky)
    moved = "" if folder == Path() else f" This folder has other files of those names, so the demo's are in {folder}."
    return Story(
        "Late arrivals",
        [
            "Two hours before a flight is due to leave New York: will it arrive more than 15 minutes late?",
            f"The spec is features.py, and its data is {', '.join(TABLES)}.{moved}",
            Heading("1. Validate, with the flight's own departure delay planted among the features"),
            Findings(validation.findings),
            Heading("2. Build, without it"),
            Findings(built.findings),
            f"{folder / path} has {built.manifest['rows']:,} flights and {len(built.names('feature'))} features.",
            Heading("3. Compare: the same features, and the leak, as simpler queries would give them"),
            *differences(comparison),
            "The second leak scores below an honest feature, so no threshold would find it. Its timing does.",
            Figures.of_models(comparison),
            Heading("Next, edit the spec and run"),
            Heading(f"  pitjoin build {folder / 'features.py'} -o {folder / path}\n  pitjoin demo --list"),
        ],
        simulated=False,
    )
