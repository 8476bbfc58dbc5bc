"""What a model fitted on the earlier rows scores on the later ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.audits.evaluation.models import Model
from pitjoin.audits.evaluation.targets import MIN_ROWS, Target
from pitjoin.audits.tables.encoding import Rows, is_category, matrix
from pitjoin.audits.tables.times import RowTimes
from pitjoin.findings import PitjoinError

TEST_FRACTION = 0.3
MAX_ROWS = 50_000
MAX_CELLS = 4_000_000


@dataclass(frozen=True)
class Score:
    value: float
    metric: str
    rows: int
    """How many rows it was scored on."""
    sampled: bool = False
    """Whether rows were left out to save time."""


class ThreeScores(NamedTuple):
    naive: Score
    """Trained and scored on the naive table, leaks included."""
    as_of: Score
    """Trained and scored on the point-in-time table."""
    live: Score
    """Trained on naive and scored on as-of: what production would see."""


def affordable_rows(columns: int) -> int:
    """How many rows one fit may take."""
    return int(np.clip(MAX_CELLS // max(columns, 1), 2_000, MAX_ROWS))


def forward_score(
    train: pa.Table,
    test: pa.Table | None,
    features: Sequence[str],
    *,
    label: str,
    time: str,
    known_at: str | None = None,
    estimator: Any = None,
) -> Score | None:
    """Fits on the earlier rows of `train` whose label was known by then, and scores on the later rows of `test`.

    `test` holds the same rows built another way, and is `train` by default. None if the label cannot be scored.
    """
    cut = _Cut.of(train, features, label, time, known_at, estimator)
    return None if cut is None else cut.score(cut.fit(train), train if test is None else test)


def three_scores(
    naive: pa.Table,
    as_of: pa.Table,
    features: Sequence[str],
    *,
    label: str,
    time: str,
    known_at: str | None = None,
    estimator: Any = None,
) -> ThreeScores | None:
    """Forward scores for two builds of the same rows, with the label and times of `as_of`."""
    cut = _Cut.of(as_of, features, label, time, known_at, estimator)
    if cut is None:
        return None
    leaky = cut.fit(naive)
    return ThreeScores(cut.score(leaky, naive), cut.score(cut.fit(as_of), as_of), cut.score(leaky, as_of))


@dataclass(frozen=True)
class _Cut:
    """The earlier rows to fit on and the later ones to score on, which every build of the table has in common."""

    features: list[str]
    target: Target
    earlier: Rows
    later: Rows
    sampled: bool
    estimator: Any

    @staticmethod
    def of(
        table: pa.Table, features: Sequence[str], label: str, time: str, known_at: str | None, estimator: Any
    ) -> _Cut | None:
        try:
            target = Target.of(table[label], label, estimator)
        except PitjoinError:
            return None
        times, labelled = RowTimes.of(table, time, known_at), np.flatnonzero(target.known)
        for cut in times.cuts(labelled, 1, TEST_FRACTION):
            sides = times.trainable(labelled, cut), times.between(labelled, cut)
            earlier, later = (target.sample(rows, affordable_rows(len(features))) for rows in sides)
            if features and all(len(rows) >= MIN_ROWS and target.varies(rows) for rows in (earlier, later)):
                sampled = len(earlier) + len(later) < sum(map(len, sides))
                return _Cut(list(features), target, earlier, later, sampled, estimator)
        return None

    def fit(self, table: pa.Table) -> Model:
        categories = [is_category(table[name].type) for name in self.features]
        rows = matrix(table.select(self.features).take(self.earlier), self.features)
        return Model.fit(rows, categories, self.target.take(self.earlier), self.estimator)

    def score(self, model: Model, table: pa.Table) -> Score:
        rows = matrix(table.select(self.features).take(self.later), self.features)
        value = model.score(rows, self.target.take(self.later))
        return Score(value, self.target.metric, len(self.later), self.sampled)
