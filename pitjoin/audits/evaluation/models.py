"""The model behind every score. All that it learns, it learns in one Pipeline from the rows it is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from threadpoolctl import ThreadpoolController

from pitjoin.audits.evaluation.targets import FOLDS, Target
from pitjoin.audits.tables.encoding import Floats
from pitjoin.findings import unusable

MAX_COLUMNS = 200


@dataclass(frozen=True)
class Model:
    pipeline: Pipeline | None
    """None if no column had a value to learn from."""

    @classmethod
    def fit(cls, rows: Floats, categories: Sequence[bool], target: Target, estimator: Any = None) -> Self:
        """Boosted trees, or `estimator`, after categories are encoded by the label's mean out of fold."""
        filled, named = ~np.isnan(rows).all(axis=0), np.array(categories, dtype=bool)
        if not filled.any():
            return cls(None)
        encode = make_column_transformer(("passthrough", filled & ~named), (_target_encoder(target), filled & named))
        # The metric reads only ranks, and a long tail would pull the trees away from them.
        labels = rankdata(target.values) if estimator is None and not target.classes else target.values
        try:
            steps = _trees(target, int(filled.sum())) if estimator is None else _prepared(estimator)
            with _one_thread():
                return cls(make_pipeline(encode, *steps).fit(rows, labels))
        except (TypeError, ValueError) as error:
            raise unusable(f"the estimator cannot be fitted: {error}", "pass a scikit-learn estimator") from error

    def score(self, rows: Floats, target: Target) -> float:
        if self.pipeline is None:
            return target.chance
        with _one_thread():
            return target.score(_predictions(self.pipeline, rows, target))


def _target_encoder(target: Target) -> TargetEncoder:
    several_classes = target.classes and len(np.unique(target.values)) > 2
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    return TargetEncoder(target_type="multiclass" if several_classes else "continuous", cv=folds)


def _trees(target: Target, columns: int) -> list[Any]:
    rarest = np.unique(target.values, return_counts=True)[1].min() if target.classes else len(target.values)
    trees = (HistGradientBoostingClassifier if target.classes else HistGradientBoostingRegressor)(
        max_iter=50,
        max_leaf_nodes=12,
        max_bins=127,
        min_samples_leaf=int(np.clip(min(len(target.values) // 10, rarest // 2), 2, 40)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=0,
    )
    if columns <= MAX_COLUMNS:
        return [trees]
    return [SelectKBest(partial(_rank_correlations, target=target), k=MAX_COLUMNS), trees]


def _rank_correlations(rows: Floats, _: Floats, target: Target) -> Floats:
    """For each column, a figure in proportion to its rank correlation with the label."""
    ranks = rankdata(np.nan_to_num(rows, nan=-np.inf), axis=0) - (len(rows) + 1) / 2
    return np.asarray(np.abs(target.outcomes() @ ranks).sum(axis=0) / (ranks.std(axis=0) + 1e-9))


def _prepared(estimator: Any) -> list[Any]:
    """The estimator, after steps that fill and flag blanks and scale each column, since many estimators need both."""
    return [SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), clone(estimator)]


def _predictions(pipeline: Pipeline, rows: Floats, target: Target) -> Floats:
    """Shaped like the target's outcomes. A class that the model never met is predicted alike for every row."""
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(pipeline, name))
    answers = getattr(pipeline, method)(rows)
    if not hasattr(pipeline, "classes_"):
        return np.atleast_2d(np.asarray(answers, np.float64))
    if method == "predict":
        answers = np.equal.outer(answers, pipeline.classes_)
    by_class = np.zeros((target.classes, len(rows)))
    by_class[pipeline.classes_.astype(int)] = answers.T if answers.ndim == 2 else [-answers, answers]
    return by_class[1:] if target.classes == 2 else by_class


def _one_thread() -> Any:
    """The fits are small, and OpenMP threads that wait on a busy core make them many times slower."""
    return _pools().limit(limits=1, user_api="openmp")


_pools = cache(ThreadpoolController)
