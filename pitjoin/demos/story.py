"""What a demo returns, and what the simulated ones share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Self

import numpy as np
import pandas as pd

from pitjoin.audits.leakage.comparison import Comparison
from pitjoin.findings import Finding
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report

SEED = 0


@dataclass(frozen=True)
class Figures:
    """Computed figures, as `{name: (what it is, value)}`."""

    title: str
    unit: str
    entries: Mapping[str, tuple[str, float | None]]

    @classmethod
    def of_models(cls, comparison: Comparison) -> Self:
        meanings = {
            "naive": "trained and scored on the naive table",
            "as_of": "trained and scored as of each decision",
            "live": "trained on the naive table, scored on what was known",
        }
        scores = comparison.scores._asdict() if comparison.scores else {}
        entries = {name: (meanings[name], score.value) for name, score in scores.items()}
        return cls("A model, tested on later decisions", "AUC", entries)


@dataclass(frozen=True, repr=False)
class Story(Report):
    """Prose, figures and blocks, in the order told. The leaks in it are planted, so it is always `ok`."""

    headline: str
    parts: Sequence[str | Figures | Block]
    simulated: bool = True

    @property
    def title(self) -> str:
        return f"{self.headline} ({'simulated' if self.simulated else 'real'} data)"

    @property
    def figures(self) -> dict[str, float | None]:
        tables = (part.entries for part in self.parts if isinstance(part, Figures))
        return {name: value for entries in tables for name, (_, value) in entries.items()}

    @property
    def findings(self) -> list[Finding]:
        return [finding for block in self.blocks() if isinstance(block, Findings) for finding in block.findings]

    def blocks(self) -> Iterator[Block]:
        for part in self.parts:
            match part:
                case str(text) | Paragraph(text):
                    yield Paragraph(fill(text, 100, break_on_hyphens=False))
                case Figures(title, unit, entries):
                    yield Grid("", (title, unit), list(entries.values()))
                case _:
                    yield part

    def summary(self) -> dict[str, Any]:
        return {"title": self.headline, "simulated": self.simulated, "figures": self.figures, "findings": self.findings}


def days(counts: Any) -> Any:
    return pd.to_timedelta(np.round(counts * 86_400), unit="s")


def spread_over(span: int, rows: int) -> Any:
    """Evenly spaced times in the `span` days from the start of 2022."""
    return pd.Timestamp("2022-01-01 09:00") + days(np.arange(rows) * span / rows)
