"""A label as something to predict: its kind, its metric, and a fair sample of its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold

from pitjoin.audits.tables.encoding import Floats, Rows, is_category, numbers
from pitjoin.findings import unusable

FOLDS = 5
MIN_ROWS = 20
MAX_CLASSES = 50
MAX_NUMBERED_CLASSES = 10
RARE_CLASS = 2_000


@dataclass(frozen=True)
class Target:
    """One value for each row: a class numbered from 0, or a number. NaN where the row cannot be scored."""

    values: Floats
    classes: int
    """0 for a numeric label."""

    @classmethod
    def of(cls, column: pa.ChunkedArray, name: str, estimator: Any = None) -> Self:
        """Text, and up to ten whole numbers, are classes; an `estimator` settles it for numbers."""
        values = numbers(column)
        known = ~np.isnan(values)
        levels, counts = np.unique(values[known], return_counts=True)
        if known.sum() < MIN_ROWS or len(levels) < 2:
            raise unusable(
                f"`{name}` has {len(levels)} distinct value(s) on {known.sum():,} rows, too little to score",
                f"a label needs {MIN_ROWS} rows and two values",
            )
        if not (is_category(column.type) or _are_classes(levels, counts, estimator)):
            return cls(values, 0)
        common = levels[counts >= FOLDS]
        if not 2 <= len(common) <= MAX_CLASSES:
            raise unusable(
                f"`{name}` has {len(common):,} class(es) of {FOLDS} rows or more",
                f"a label needs from 2 to {MAX_CLASSES} such classes, or must be a number",
            )
        return cls(np.where(np.isin(values, common), np.searchsorted(common, values), np.nan), len(common))

    @property
    def metric(self) -> str:
        return {0: "rank correlation", 2: "AUC"}.get(self.classes, "mean one-against-rest AUC")

    @property
    def chance(self) -> float:
        return 0.5 if self.classes else 0.0

    @property
    def known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    def take(self, rows: Rows) -> Self:
        return replace(self, values=self.values[rows])

    def varies(self, rows: Rows) -> bool:
        return len(rows) > 1 and bool(np.ptp(self.values[rows]))

    def sample(self, rows: Rows, most: int, clusters: Rows | None = None) -> Rows:
        """About `most` of `rows`, in order. A rare class is thinned less, which leaves AUC as it was.

        Rows with the same number in `clusters` are drawn together.
        """
        if len(rows) <= most:
            return rows
        rate: Any = most / len(rows)
        if self.classes:
            codes = self.values[rows].astype(np.intp)
            rate = np.maximum(rate, min(RARE_CLASS, most / self.classes) / np.bincount(codes)[codes])
        draws = np.random.default_rng(0).random(len(self.values) if clusters is not None else len(rows))
        return np.compress((draws if clusters is None else draws[clusters[rows]]) < rate, rows)

    def folds(self) -> list[tuple[Rows, Rows]]:
        """Training and test rows, drawn at random."""
        splitter = (StratifiedKFold if self.classes else KFold)(FOLDS, shuffle=True, random_state=0)
        return list(splitter.split(self.values, self.values))

    def outcomes(self) -> Floats:
        """What predictions are compared with: a row of 0/1 flags for each class, or one row of the label's ranks."""
        if not self.classes:
            return np.atleast_2d(np.asarray(rankdata(self.values), np.float64))
        flags = np.equal.outer(np.arange(self.classes), self.values).astype(float)
        return np.atleast_2d(flags[1] if self.classes == 2 else flags)

    def score(self, predictions: Floats) -> float:
        """The metric, for predictions shaped like `outcomes`. Classes that these rows lack are passed over."""
        pairs = zip(rankdata(predictions, axis=1), self.outcomes(), strict=True)
        return float(np.mean([self.agreement(ranks, outcome) for ranks, outcome in pairs if np.ptp(outcome)]))

    def agreement(self, ranks: Floats, outcome: Floats) -> float:
        """The metric for one outcome, from the ranks of what predicts it."""
        ranks, centred = ranks - ranks.mean(), outcome - outcome.mean()
        together, spread = np.sum(ranks * centred), np.sum(centred**2)
        scale = len(ranks) * spread if self.classes else np.sqrt(np.sum(ranks**2) * spread)
        return round(self.chance + float(together / scale if scale else 0), 12)


def _are_classes(levels: Floats, counts: Rows, estimator: Any) -> bool:
    if len(levels) == 2:
        return True
    if hasattr(estimator, "__sklearn_tags__") and (is_classifier(estimator) or is_regressor(estimator)):
        return bool(is_classifier(estimator))
    common = counts[counts >= FOLDS]
    mostly_common = len(common) >= 2 and bool(common.sum() >= 0.99 * counts.sum())
    return len(levels) <= MAX_NUMBERED_CLASSES and not np.any(levels % 1) and mostly_common
