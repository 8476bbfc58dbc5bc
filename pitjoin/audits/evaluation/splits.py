"""Splits on which a model trains only on what was known before its test rows were decided."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import BaseCrossValidator

from pitjoin.audits.evaluation.split_files import SplitFiles, write_sides
from pitjoin.audits.tables.encoding import Floats, Rows, numbers
from pitjoin.audits.tables.roles import Finished, entities
from pitjoin.audits.tables.times import Clocks, Times, is_zoned, mixed_zones
from pitjoin.findings import Code, Finding, PitjoinError, unusable
from pitjoin.specs.base import moment
from pitjoin.specs.durations import duration
from pitjoin.storage.runtime.database import Database

ENTITY_SHARES = 5


class TimeSplit(BaseCrossValidator):  # type: ignore[misc]
    """A scikit-learn splitter that tests on later decisions, and trains on those whose label was known by then.

    `table` is a `Built`, or anything that a source's `data` takes. Without a manifest, name its `time`, its `label`
    if some are blank, and either the column `known_at` or the span `known_after`.

    The test folds are the last `n_splits` stretches of `test_size` of the rows each, or start at the times `at`.
    Training ends `gap` before each. With `group`, no entity is on both sides of a fold.
    """

    def __init__(
        self,
        table: Any,
        n_splits: int = 5,
        *,
        test_size: float | None = None,
        at: date | str | Sequence[date | str] | None = None,
        gap: timedelta | str = "0s",
        group: str | Sequence[str] | None = None,
        label: str | None = None,
        time: str | None = None,
        known_at: str | None = None,
        known_after: timedelta | str | None = None,
    ) -> None:
        self.n_splits, self.test_size, self.at, self.gap, self.group = n_splits, test_size, at, gap, group
        if n_splits < 1 or (test_size is not None and not 0 < test_size * n_splits < 1):
            raise unusable("`n_splits` must be 1 or more, and `test_size` a share between 0 and 1 / `n_splits`")
        self._clock_names, self._other_names = (time, known_at), (label, group)
        with Database() as database:
            finished = Finished.open(database, table, "table", self._clock_names, named=self._other_names)
            time = finished.chosen(time, "decision_time")
            if time is None:
                raise unusable("the table does not say when each row was decided", "name that column with `time`")
            label = finished.chosen(label, "label")
            latest = np.maximum if known_at else np.fmax  # `known_after` answers for what the manifest leaves blank
            known_at = finished.chosen(known_at, "label_known_at")
            columns = finished.read([time, known_at, label, *finished.columns(group)])
            self._entities = entities(columns.select(finished.columns(group))) if group else None
        self._table, self._fingerprint, self._time = table, finished.table.fingerprint, time
        self._index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(columns.num_rows)
        self._labels = numbers(columns[label]) if label else None
        self._clocks = clocks = Clocks.of(columns, time, known_at)
        if known_after is not None:
            self._clocks = replace(clocks, known=latest(clocks.known, clocks.decided + _span(known_after)))
        self._gap = _span(gap)
        self._starts = None if at is None else _starts(at, columns[time].type)
        self._check_clocks(label, stated=bool(known_at or known_after is not None or (finished.manifest and not label)))

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Rows, Rows]]:
        """The positions in `X` of each fold's training and test rows, earliest fold first."""
        rows = self._rows(X, y)
        codes = None if self._entities is None else self._entities[rows]
        if groups is not None:
            codes = entities(pa.table({"group": np.asarray(groups)}))
        cuts = self._cuts(rows)
        return iter([self._fold(rows, codes, cuts, number) for number in range(-len(cuts), 0)])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Fewer than `n_splits` where tied times make cuts fall together, or an early cut has no label known yet."""
        return len(self._cuts(self._rows(X, y)))

    def write(self, train: str | os.PathLike[str], test: str | os.PathLike[str]) -> SplitFiles:
        """Writes the two sides of the last fold as Parquet files, with every column of the table."""
        if self._table is None:
            raise unusable("a copy of a TimeSplit has no table to write", "call `write` on the original")
        everything, labelled = np.arange(len(self._index)), np.flatnonzero(self._labelled)
        cuts = self._cuts(everything)
        earlier, later = self._fold(everything, self._entities, cuts, -1)
        timely = sum(map(len, self._fold(everything, None, cuts, -1)))
        left_out = len(labelled) - timely, timely - len(earlier) - len(later), len(everything) - len(labelled)
        files = SplitFiles(cuts[-1].item(), Path(train), Path(test), len(earlier), len(later), *left_out)
        with Database() as database:
            finished = Finished.open(database, self._table, "table", self._clock_names, named=self._other_names)
            if finished.table.fingerprint != self._fingerprint:
                raise unusable("the table has changed since the split was made", "make the split again")
            write_sides(finished, files, earlier, later)
        return files

    def __getstate__(self) -> dict[str, Any]:
        """A saved search holds its splitter, which must not bring the whole table along."""
        return self.__dict__ | {"_table": None}

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("n_splits", "test_size", "at", "gap", "group")}
        return f"TimeSplit({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"

    @property
    def _labelled(self) -> Any:
        """With no label named, a row has one unless its known time is blank."""
        return ~np.isnan(self._clocks.known if self._labels is None else self._labels)

    def _check_clocks(self, label: str | None, stated: bool) -> None:
        if undated := int(np.isnan(self._clocks.decided).sum()):
            message = f"`{self._time}` is blank on {undated:,} rows, so they are on neither side of a cut"
            raise PitjoinError([Finding(Code.MISSING_DECISION_TIME, message, "fill or drop those rows", count=undated)])
        untimed = int(np.sum(self._labelled & (np.isnan(self._clocks.known) | (not stated))))
        if untimed:
            subject = f"the label `{label}`" if label else "the label"
            message = f"{subject} has a value on {untimed:,} rows, and no time at which it became known"
            help = 'give `known_after` on the Label or on the split ("0s" if it is known at once), or name `known_at`'
            raise PitjoinError([Finding(Code.MISSING_LAG, message, help, feature=label, count=untimed)])

    def _rows(self, X: Any, y: Any) -> Rows:
        """The table's row for each of X's: by a pandas index that says so, or else by position."""
        everything, labelled = np.arange(len(self._index)), np.flatnonzero(self._labelled)
        if X is None:
            return labelled
        count = X.shape[0] if hasattr(X, "shape") else len(X)
        rows = {len(labelled): labelled, len(everything): everything}.get(count)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) and self._index.is_unique else None
        found = self._index.get_indexer(index) if index is not None else np.array([-1])
        given = (
            None if y is None or self._labels is None or np.ndim(y) != 1 else numbers(pa.chunked_array([pa.array(y)]))
        )
        renumbered = index is not None and index.equals(pd.RangeIndex(count))
        if found.min(initial=0) >= 0:
            if not renumbered or (rows is None and self._has_labels(found, given)):
                rows = found
            elif rows is not None and count == len(everything) and not np.array_equal(rows, found):
                # X's index may be its own, or a reset one: only the labels can say.
                fitting = [each for each in (rows, found) if self._has_labels(each, given)]
                rows = fitting[0] if len(fitting) == 1 else None
        if rows is None or (not self._has_labels(rows, given) and self._has_labels(rows, given, np.sort)):
            raise unusable(
                f"the {count:,} rows to split cannot be matched with the table's {len(everything):,}",
                "pass the table's rows in their order, or keep their pandas index when you filter or sort them",
            )
        return rows

    def _has_labels(self, rows: Rows, given: Floats | None, arranged: Any = np.asarray) -> bool:
        if given is None or self._labels is None:
            return False
        return np.array_equal(arranged(self._labels[rows]), arranged(given), equal_nan=True)

    def _cuts(self, rows: Rows) -> Times:
        if self._starts is not None:
            return self._starts
        rows = rows[self._labelled[rows]]
        cuts = self._clocks.cuts(rows, self.n_splits, self.test_size or 1 / (self.n_splits + 1))
        if not len(cuts):
            raise unusable(f"the labelled rows do not have two different times in `{self._time}` to cut between")
        first_settled = np.maximum(self._clocks.decided[rows], self._clocks.known[rows]).min()
        return np.union1d(cuts[cuts - self._gap > first_settled], cuts[-1:])

    def _fold(self, rows: Rows, codes: Rows | None, cuts: Times, number: int) -> tuple[Rows, Rows]:
        """`number` counts back from -1, the last fold."""
        clocks, labelled, cut = self._clocks.take(rows), np.flatnonzero(self._labelled[rows]), cuts[number]
        train = clocks.settled(labelled, cut - self._gap)
        test = clocks.between(labelled, cut, cuts[number + 1] if number < -1 else None)
        if codes is not None:
            train, test = _apart(codes, train, test, number)
        if not (len(train) and len(test)):
            raise unusable(
                f"the cut at {cut.item()} leaves {len(train):,} rows to train on and {len(test):,} to test",
                "training needs labels known before the cut: try a smaller `test_size` or `gap`, or other times",
            )
        return train, test


def _apart(codes: Rows, train: Rows, test: Rows, number: int) -> tuple[Rows, Rows]:
    """Holds a share of the entities out of training, and tests on those and on newcomers.

    Dropping from training whoever comes back later would choose its rows by the future.
    """
    if np.isin(codes[test], codes[train]).any():
        seen, places = np.unique(codes[train], return_inverse=True)
        train = train[(places - number) % min(ENTITY_SHARES, len(seen)) != 0]
    return train, test[~np.isin(codes[test], codes[train])]


def _span(span: timedelta | str) -> np.timedelta64:
    try:
        return np.timedelta64(duration(span))
    except ValueError as error:
        raise unusable(str(error)) from None


def _starts(at: Any, kind: pa.DataType) -> Times:
    """On a zoned table, a date is midnight in UTC."""
    given = [at] if isinstance(at, str) or not np.iterable(at) else list(at)
    if not given:
        raise unusable("`at` lists no time to cut at")
    try:
        moments = [moment(start) for start in given]
    except ValueError as error:
        raise unusable(f"`at`: {error}") from None
    for place, start in enumerate(moments):
        if isinstance(start, datetime) and bool(start.tzinfo) != is_zoned(kind):
            raise mixed_zones("`at`", "the decision time")
        if isinstance(start, datetime) and start.tzinfo:
            moments[place] = start.astimezone(UTC).replace(tzinfo=None)
    return np.unique(np.array(moments, "datetime64[us]"))
