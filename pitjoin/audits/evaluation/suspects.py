"""What a screen found, and which parts of it are worth a question."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pitjoin.audits.evaluation.scores import Score
from pitjoin.findings import Code, Finding
from pitjoin.reports.blocks import Bars, Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report

ROW_ORDER = "(row order)"
SHOWN = 25

# A lift is a score's fraction of the way from chance to perfect.
CLEAR_LIFT = 0.04
STRONG_LIFT = 0.4
VERY_STRONG_LIFT = 0.7
NEAR_PERFECT_LIFT = 0.9
APART = 1.5
MAX_APART = 3
DOMINANT_FRACTION = 0.5

_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index)$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class ColumnScore:
    score: float
    """Of the column alone."""
    blanks: float
    """Of knowing only whether it is blank."""
    importance: float | None = None
    """How far the model's held-out score falls when it is shuffled. None beyond the 200 best columns."""
    suspect: str | None = None
    """Why its timing is worth a question."""
    without: float | None = None
    """The model's score with the column taken away, for the first five suspects."""


@dataclass(frozen=True)
class Scale:
    """What a guess scores (`chance`), and the best that a shuffled column scores (`floor`)."""

    chance: float
    floor: float

    def lift(self, score: float) -> float:
        return (score - self.chance) / (1 - self.chance)

    def clears(self, score: float) -> bool:
        """Whether it is clearly better than noise."""
        return self.lift(score) > self.lift(self.floor) + CLEAR_LIFT

    def is_strong(self, score: float) -> bool:
        """Noise on few rows can be strong by luck, so the floor raises the bar."""
        return self.lift(score) >= max(STRONG_LIFT, min(APART * self.lift(self.floor), NEAR_PERFECT_LIFT))


def importance_fractions(columns: Mapping[str, ColumnScore]) -> dict[str, float]:
    """Each column's fraction of all the importance."""
    gains = {name: max(column.importance or 0, 0) for name, column in columns.items()}
    total = sum(gains.values())
    return {name: gain / total if total else 0 for name, gain in gains.items()}


def reasons(columns: Mapping[str, ColumnScore], scale: Scale) -> dict[str, str]:
    """The suspects among `columns`, which come best first. Being strong beside nothing but noise is no reason."""
    predictive = [name for name, column in columns.items() if scale.clears(column.score)]
    lifts = [scale.lift(columns[name].score) for name in predictive[: MAX_APART + 1]]
    apart = next((place for place in range(1, len(lifts)) if lifts[place - 1] >= APART * lifts[place]), 0)
    fraction, found = importance_fractions(columns), {}
    for place, name in enumerate(predictive):
        column = columns[name]
        if not scale.is_strong(column.score):
            break
        if scale.is_strong(column.blanks):
            found[name] = "whether it is blank predicts the label"
        elif scale.lift(column.score) >= VERY_STRONG_LIFT:
            found[name] = "it comes close to the label by itself"
        elif place < apart:
            found[name] = "it stands far above the other columns"
        elif fraction[name] >= DOMINANT_FRACTION and len(predictive) > 2:
            found[name] = f"it holds {fraction[name]:.0%} of the importance"
    return found


@dataclass(frozen=True, repr=False)
class Screen(Report):
    """Where to look for a leak. Its findings are questions, so it is always `ok`."""

    label: str
    time: str | None
    metric: str
    scale: Scale
    columns: dict[str, ColumnScore]
    """The features, best first."""
    ids: dict[str, float]
    """The score of each identifier, of the time, and of the row order, alone."""
    validation: dict[str, Score | None]
    """The full model's score under `random` folds and, where they apply, `time-ordered` and `grouped` ones."""
    without_suspects: float | None
    rows: int
    scored_rows: int
    notes: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"Screen of {len(self.columns):,} columns against `{self.label}`"

    @property
    def floor(self) -> float:
        """The best score that a shuffled column reached."""
        return self.scale.floor

    @property
    def model(self) -> float | None:
        """The score of all the columns together, on random folds."""
        score = self.validation["random"]
        return None if score is None else score.value

    @property
    def concentration(self) -> float:
        """The most important column's fraction of all the importance."""
        return max(importance_fractions(self.columns).values())

    @property
    def suspects(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.suspect]

    @property
    def findings(self) -> list[Finding]:
        return [*map(self._column_question, self.suspects), *self._id_questions(), *self._validation_questions()]

    def _column_question(self, name: str) -> Finding:
        column = self.columns[name]
        message = f"what writes `{name}`, and is that before the decision? It scores {column.score:.3f} alone"
        message += f", and {column.suspect}"
        if column.without is not None:
            message += f". The model's {self.metric} is {self.model:.3f} with it and {column.without:.3f} without"
        help = "a score cannot settle this: find out when the field is written, declare it, and run `pitjoin audit`"
        return Finding(Code.SUSPECT_COLUMN, message, help, "warning", name)

    def _id_questions(self) -> Iterator[Finding]:
        """An id that does no better than the time may only show drift, which time-ordered validation measures."""
        drift = self.scale.lift(self.ids[self.time] if self.time else self.scale.chance)
        named = {name: column.score for name, column in self.columns.items() if _ID.search(name)}
        for name, score in (self.ids | named).items():
            if self.scale.clears(score) and self.scale.lift(score) > drift + CLEAR_LIFT:
                subject, feature = ("the order of the rows", None) if name == ROW_ORDER else (f"`{name}`", name)
                message = f"why does {subject} predict the label? It scores {score:.3f}, and noise {self.floor:.3f}"
                help = "check whether rows were numbered or sorted after the outcome; if not, split by time or entity"
                yield Finding(Code.ID_PREDICTS_LABEL, message, help, "warning", feature)

    def _validation_questions(self) -> Iterator[Finding]:
        for name, score in self.validation.items():
            if score is None or self.model is None:
                continue
            if self.scale.lift(self.model) - self.scale.lift(score.value) > CLEAR_LIFT + 3 / score.rows**0.5:
                common = "entities" if name == "grouped" else "periods"
                message = (
                    f"do random folds flatter the model? They give {self.model:.3f}, {name} ones {score.value:.3f}"
                )
                help = f"random folds have the same {common} on both sides: validate with `pj.TimeSplit`"
                yield Finding(Code.OPTIMISTIC_VALIDATION, message, help, "warning")

    def blocks(self) -> Iterator[Block]:
        yield Paragraph(
            f"Scores are {self.metric}, on {self.scored_rows:,} of {self.rows:,} rows. "
            f"The best shuffled column scores {self.floor:.3f}. "
            f"The most important column holds {self.concentration:.0%} of the importance."
        )
        yield from map(Paragraph, self.notes)
        yield Findings(self.findings)
        models = [(f"{name} folds", score and score.value) for name, score in self.validation.items()]
        models += [("random folds, without the suspects", self.without_suspects)] if self.suspects else []
        yield Grid("All columns together", ("validation", self.metric), models)
        best = list(self.columns)[:SHOWN]
        series: Any = {"alone": [self.columns[name].score for name in best]}
        yield Bars("Each column alone", best, series, self.metric, ("best shuffled column", self.floor))
        header = ("column", "alone", "importance", "model without it", "suspect because")
        rows = [
            (
                name,
                column.score,
                *("" if part is None else part for part in (column.importance, column.without, column.suspect)),
            )
            for name, column in self.columns.items()
        ]
        yield Grid("Columns" if len(rows) <= SHOWN else f"The best {SHOWN} columns", header, rows[:SHOWN])
        if rows[SHOWN:]:
            yield Grid("The other columns", header, rows[SHOWN:], page_only=True)
        yield Grid("Identifiers and order", ("column", "alone"), list(self.ids.items()))

    def summary(self) -> dict[str, Any]:
        names = "label metric rows scored_rows notes floor model without_suspects validation concentration"
        return {name: getattr(self, name) for name in (*names.split(), "suspects", "columns", "ids", "findings")}
