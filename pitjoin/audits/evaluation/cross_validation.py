"""The full model under different validations, and with columns shuffled or taken away."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from pitjoin.audits.evaluation.models import Model
from pitjoin.audits.evaluation.scores import Score
from pitjoin.audits.evaluation.targets import FOLDS, MIN_ROWS, Target
from pitjoin.audits.tables.encoding import Floats, Rows
from pitjoin.audits.tables.times import RowTimes

ENOUGH_HELD_OUT = 9_000
FORWARD_FOLDS = 3
FORWARD_FRACTION = 0.15

Fold = tuple[Rows, Rows]
Fitted = list[tuple[Model, Rows]]


@dataclass(frozen=True)
class CrossValidation:
    """Each score is a mean over folds, and None if no fold has rows that can be scored."""

    rows: Floats
    categories: Sequence[bool]
    target: Target
    estimator: Any
    sampled: bool

    def at_random(self) -> Score | None:
        return self._score(self._random, self.rows)

    def without(self, columns: Collection[int]) -> Score | None:
        """On the same folds as `at_random`."""
        rows = self.rows.copy()
        rows[:, list(columns)] = np.nan
        return self._score(self._fit(self.target.folds(), rows), rows)

    def forward(self, times: RowTimes) -> Score | None:
        everything = np.arange(len(self.rows))
        cuts = [*times.cuts(everything, FORWARD_FOLDS, FORWARD_FRACTION), None]
        folds = [
            (times.trainable(everything, start), times.between(everything, start, end)) for start, end in pairwise(cuts)
        ]
        return self._score(self._fit(reversed(folds), self.rows), self.rows)

    def grouped(self, entities: Rows) -> Score | None:
        count = min(FOLDS, len(np.unique(entities)))
        folds = GroupKFold(count, shuffle=True, random_state=0).split(self.rows, groups=entities) if count > 1 else []
        return self._score(self._fit(folds, self.rows), self.rows)

    def importances(self, columns: Sequence[int]) -> dict[int, float]:
        """How far the held-out score falls when each column is shuffled."""
        falls = [list(self._falls(model, held_out, columns)) for model, held_out in self._random]
        return dict(zip(columns, map(float, np.mean(falls, axis=0)), strict=True)) if falls else {}

    @cached_property
    def _random(self) -> Fitted:
        return self._fit(self.target.folds(), self.rows)

    def _falls(self, model: Model, held_out: Rows, columns: Sequence[int]) -> Iterator[float]:
        rows, target = np.asfortranarray(self.rows[held_out]), self.target.take(held_out)
        whole, random = model.score(rows, target), np.random.default_rng(0)
        for column in columns:
            values = rows[:, column].copy()
            rows[:, column] = random.permutation(values)
            yield whole - model.score(rows, target)
            rows[:, column] = values

    def _fit(self, folds: Iterable[Fold], rows: Floats) -> Fitted:
        """Stops once more folds would hardly move the mean."""
        fitted: Fitted = []
        for train, test in folds:
            if len(train) >= MIN_ROWS // 2 and self.target.varies(train) and self.target.varies(test):
                fitted.append((Model.fit(rows[train], self.categories, self.target.take(train), self.estimator), test))
            if sum(len(held_out) for _, held_out in fitted) >= ENOUGH_HELD_OUT:
                break
        return fitted

    def _score(self, fitted: Fitted, rows: Floats) -> Score | None:
        if not fitted:
            return None
        value = np.mean([model.score(rows[held_out], self.target.take(held_out)) for model, held_out in fitted])
        return Score(float(value), self.target.metric, sum(len(held_out) for _, held_out in fitted), self.sampled)
