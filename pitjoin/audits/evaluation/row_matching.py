"""Finds the table's row for each row that scikit-learn hands to a splitter.

A splitter gets only `X` and `y`. By then the rows may have been filtered, reordered, or turned into a bare array.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pitjoin.audits.tables.encoding import Floats, Rows, numbers
from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.findings import unusable

SAMPLE_ROWS = 256


@dataclass(frozen=True)
class RowMatcher:
    index: pd.Index
    labels: Mapping[str, pa.ChunkedArray]
    selections: Sequence[Rows]
    """What people pass with no index: all the rows, or those that have a label."""
    sampled: Rows
    sample: Mapping[str, Floats]
    """Each column's values on the `sampled` rows, to recognise `X` by when `y` is no help."""

    @classmethod
    def of(cls, table: FinishedTable, data: Any, labels: Mapping[str, pa.ChunkedArray], labelled: Rows) -> Self:
        count = table.table.rows
        index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(count)
        filled = [np.flatnonzero(~np.isnan(numbers(label))) for label in labels.values()]
        sampled = np.unique(np.linspace(0, count - 1, min(count, SAMPLE_ROWS)).astype(np.intp))
        rows = table.read(table.table.columns, sampled)
        sample = {name: numbers(rows[name]) for name in rows.column_names}
        return cls(index, labels, _distinct([np.arange(count), labelled, *filled]), sampled, sample)

    def match(self, X: Any, y: Any, training_sets: Callable[[int], Iterable[Rows]]) -> Rows:
        """The first candidate that `y` confirms, or else `X`'s values; failing both, the only obvious one.

        `training_sets` gives the sets of so many rows that an outer split may have passed on to a nested estimator.
        """
        count = X.shape[0] if hasattr(X, "shape") else len(X)
        by_index, targets = self._by_index(X), _columns(y)
        obvious = [rows for rows in self.selections if len(rows) == count]
        if by_index and not X.index.equals(pd.RangeIndex(count)):
            obvious = by_index
        elif count == len(self.index):  # an index of 0, 1, 2 may be the rows' own, or may have been reset
            obvious = _distinct(obvious + by_index)
        for confirms in (lambda rows: any(self._labels_in(rows, targets)), partial(self._has_values, X)):
            found = next(filter(confirms, chain(obvious, by_index, training_sets(count))), None)
            if found is not None and (len(obvious) < 2 or sum(map(confirms, obvious)) < 2):
                return found
        if len(obvious) == 1 and not self._has_reordered_label(obvious[0], targets):
            return obvious[0]
        raise unusable(
            f"the {count:,} rows to split cannot be matched with the table's {len(self.index):,}",
            "pass the table's rows in their order, or keep their pandas index when you filter or sort them; an "
            "estimator with its own `cv`, such as LassoCV, drops that index, so search with GridSearchCV instead",
        )

    def labels_in(self, rows: Rows, y: Any) -> list[list[str]]:
        """For each column of `y`, the labels that it equals on these rows."""
        return self._labels_in(rows, _columns(y))

    def _labels_in(self, rows: Rows, targets: Mapping[Any, Floats]) -> list[list[str]]:
        labels = {name: label.take(rows) for name, label in self.labels.items() if targets}
        return [[name for name in labels if _is_label(target, labels[name])] for target in targets.values()]

    def _has_reordered_label(self, rows: Rows, targets: Mapping[Any, Floats]) -> bool:
        labels = [np.sort(numbers(label)[rows]) for label in self.labels.values()]
        return any(_equal(np.sort(target), label) for target in targets.values() for label in labels)

    def _by_index(self, X: Any) -> list[Rows]:
        """One candidate if the table's index holds all of X's, or else none."""
        if not (isinstance(X, pd.DataFrame | pd.Series) and self.index.is_unique):
            return []
        rows = self.index.get_indexer(X.index)
        return [rows] if (rows >= 0).all() else []

    def _has_values(self, X: Any, rows: Rows) -> bool:
        """Whether each column of X is one of the table's, on the sample. A data frame may have others as well."""
        _, in_x, in_sample = np.intersect1d(rows, self.sampled, return_indices=True)
        given = [values for name, values in _columns(X, in_x).items() if isinstance(name, int) or name in self.sample]
        own = [values[in_sample] for values in self.sample.values()]
        varies = any(len(np.unique(values)) > 1 for values in given)
        return varies and all(any(_equal(values, column) for column in own) for values in given)


def _columns(data: Any, rows: Rows | slice = slice(None)) -> dict[Any, Floats]:
    """Each column as numbers, by name or position. None for what is not a table, such as a sparse matrix."""
    with suppress(TypeError, ValueError, pa.ArrowException):
        frame = pd.DataFrame(data).iloc[rows]
        return {name: numbers(pa.chunked_array([pa.array(column)])) for name, column in frame.items()}
    return {}


def _is_label(target: Floats, label: pa.ChunkedArray) -> bool:
    """A classifier numbers the classes in sorted order before it splits."""
    if _equal(target, numbers(label)):
        return True
    if pa.types.is_nested(label.type) or label.null_count:
        return False
    return np.array_equal(target, pd.factorize(label.to_numpy(), sort=True)[0])


def _equal(given: Floats, own: Floats) -> bool:
    """Some estimators narrow their input to 32 bits."""
    with np.errstate(over="ignore"):
        return any(np.array_equal(given, own.astype(kind), equal_nan=True) for kind in (np.float64, np.float32))


def _distinct(selections: Iterable[Rows]) -> list[Rows]:
    return list({rows.tobytes(): rows for rows in selections}.values())
