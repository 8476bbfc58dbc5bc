"""A spec as the first step of a scikit-learn Pipeline."""

from functools import partial
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin, clone

from pitjoin.audits.evaluation.scoring_rows import feature_names, row_for_row
from pitjoin.audits.evaluation.small_calls import MOST_ROWS, SmallCalls
from pitjoin.builds.validation import validate
from pitjoin.findings import PitjoinError, unusable
from pitjoin.specs.feature_set import FeatureSet

_SMALL_CALLS: WeakKeyDictionary[FeatureTransformer, SmallCalls] = WeakKeyDictionary()
"""Apart from the transformers, so that none of it is pickled or cloned."""


class FeatureTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns decision rows into their features, each as of its own decision time.

    It learns nothing from the rows it is fitted on: every call sees the spec's sources as they are then.
    """

    def __init__(
        self,
        spec: FeatureSet,
        *,
        engine: Literal["auto", "sql", "sweep", "spark"] = "auto",
        memory_limit: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        self.spec, self.engine, self.memory_limit, self.threads = spec, engine, memory_limit, threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Raises `PitjoinError` if the spec is rejected."""
        if not (validation := validate(self.spec, data=False)).ok:
            raise PitjoinError(validation.findings)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """One row for each of X's, with its index. Booleans and decimals are floats, so that NULL is always NaN."""
        if not (hasattr(X, "columns") and hasattr(X, "shape")):
            raise unusable(f"decision rows need named columns, unlike a {type(X).__name__}", "pass a data frame")
        limits = {"engine": self.engine, "memory_limit": self.memory_limit, "threads": self.threads}
        build = partial(row_for_row, self.spec, X, X.shape[0], limits)
        if isinstance(X, pd.DataFrame) and 0 < len(X) <= MOST_ROWS and self.engine == "auto" and not self.memory_limit:
            if self not in _SMALL_CALLS or _SMALL_CALLS[self].spec is not self.spec:
                _SMALL_CALLS[self] = SmallCalls(self.spec)
            table = _SMALL_CALLS[self].features(X, build)
        else:
            table = build().select(feature_names(self.spec))
        kinds = [pa.float64() if pa.types.is_boolean(t) or pa.types.is_decimal(t) else t for t in table.schema.types]
        frame: pd.DataFrame = table.cast(pa.schema(zip(table.column_names, kinds, strict=True))).to_pandas()
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return np.array(feature_names(self.spec), dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def __sklearn_clone__(self) -> Self:
        """Shares the spec, which is frozen: a deep copy would take every table in memory with it."""
        twin = type(self)(**self.get_params(deep=False))
        twin.__dict__.update({name: clone(value, safe=False) for name, value in vars(self).items() if name[0] == "_"})
        return twin
