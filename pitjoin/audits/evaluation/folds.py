"""Splits on which a model trains only on what was known before its test rows were decided."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.audits.evaluation.row_matching import RowMatcher
from pitjoin.audits.evaluation.split_files import SplitFiles, write_sides
from pitjoin.audits.tables.calendars import TableCalendar, parse_span
from pitjoin.audits.tables.encoding import Rows, numbers
from pitjoin.audits.tables.roles import FinishedTable, entities
from pitjoin.audits.tables.times import RowTimes, Times, day_starts, is_zoned, mixed_zones
from pitjoin.findings import Code, Finding, PitjoinError, unusable
from pitjoin.specs.base import moment
from pitjoin.storage.runtime.database import Database

ENTITY_GROUPS = 5
"""With `group`, each fold holds one of this many groups of entities out of training."""


class _Cut(NamedTuple):
    train_until: Any
    test_from: Any
    test_until: Any
    """None in the last fold."""
    number: int
    """Counts back from -1, the last fold."""


class TimeFolds:
    """All that `TimeSplit` does, apart from scikit-learn, which takes longer to import than most tables do to split."""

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
        timezone: str | None = None,
    ) -> None:
        self.n_splits, self.test_size, self.at, self.gap, self.group = n_splits, test_size, at, gap, group
        if n_splits < 1 or (test_size is not None and not 0 < test_size * n_splits < 1):
            raise unusable("`n_splits` must be 1 or more, and `test_size` a fraction between 0 and 1 / `n_splits`")
        self._table, self._gap = table, parse_span(gap, "gap")
        self._clock_names, self._other_names = (time, known_at), (label, group)
        with Database() as database:
            finished = self._open(database)
            time = finished.named_or_default(time, "decision_time")
            if time is None:
                raise unusable("the table does not say when each row was decided", "name that column with `time`")
            self._time, self._labels = time, finished.columns(label) or finished.with_role("label")
            labels, groups = [*self._labels, *finished.with_role("label")], finished.columns(group)
            columns = finished.read(
                [time, *finished.columns(known_at), *finished.with_role("label_known_at"), *labels, *groups]
            )
            self._calendar = TableCalendar.of(finished, columns[time].type, timezone)
            self._times, self._labelled = self._label_times(finished, columns, known_at, known_after)
            labelled = np.flatnonzero(self._labelled)
            self._matcher = RowMatcher.of(finished, table, {name: columns[name] for name in labels}, labelled)
        self._fingerprint = finished.table.fingerprint
        self._entities = entities(columns.select(groups)) if groups else None
        self._starts = None if at is None else _starts(at, columns[time].type, self._calendar.zone)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Rows, Rows]]:
        """The positions in `X` of each fold's training and test rows, earliest fold first."""
        rows = self._rows(X, y)
        codes = None if self._entities is None else self._entities[rows]
        if groups is not None:
            codes = entities(pa.table({"group": np.asarray(groups)}))
        return iter([self._fold(rows, codes, cut) for cut in self._cuts(rows)])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Fewer than `n_splits` where tied times make cuts fall together, or an early cut has no label known yet."""
        return len(self._cuts(self._rows(X, y)))

    def write(self, train: str | os.PathLike[str], test: str | os.PathLike[str]) -> SplitFiles:
        """Writes the two sides of the last fold as Parquet files, with every column of the table."""
        if self._table is None:
            raise unusable("a copy of a TimeSplit has no table to write", "call `write` on the original")
        everything, labelled = np.arange(len(self._labelled)), np.flatnonzero(self._labelled)
        cut = self._cuts(everything)[-1]
        earlier, later = self._fold(everything, self._entities, cut)
        timely = sum(map(len, self._fold(everything, None, cut)))
        left_out = len(labelled) - timely, timely - len(earlier) - len(later), len(everything) - len(labelled)
        files = SplitFiles(cut.test_from.item(), Path(train), Path(test), len(earlier), len(later), *left_out)
        with Database() as database:
            finished = self._open(database)
            if finished.table.fingerprint != self._fingerprint:
                raise unusable("the table has changed since the split was made", "make the split again")
            labels = finished.with_role("label")
            other_labels = [name for name in labels if name not in self._labels] if len(labels) > 1 else []
            write_sides(finished, files, earlier, later, other_labels, cut.train_until)
        return files

    def __getstate__(self) -> dict[str, Any]:
        """A saved search holds its splitter, which must not bring the whole table along."""
        return self.__dict__ | {"_table": None}

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("n_splits", "test_size", "at", "gap", "group")}
        return f"TimeSplit({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"

    def _open(self, database: Database) -> FinishedTable:
        return FinishedTable.open(database, self._table, "table", self._clock_names, named=self._other_names)

    def _label_times(
        self, table: FinishedTable, columns: pa.Table, known_at: str | None, known_after: timedelta | str | None
    ) -> tuple[RowTimes, Any]:
        """When all of a row's labels are known, and whether all are filled. With no label named, timed rows are."""
        decided = RowTimes.of(columns, self._time, None).decided
        if undated := int(np.isnan(decided).sum()):
            message = f"`{self._time}` is blank on {undated:,} rows, so they are on neither side of a cut"
            raise PitjoinError([Finding(Code.MISSING_DECISION_TIME, message, "fill or drop those rows", count=undated)])
        due = [] if known_after is None else [self._calendar.after(decided, parse_span(known_after, "known_after"))]
        known, labelled = decided, np.ones(len(decided), np.bool_)
        for label in self._labels or [""]:
            names = table.columns(known_at) or table.known_at_columns(label)
            recorded = [RowTimes.of(columns, self._time, name, self._calendar.zone).known for name in names]
            if due and not known_at:  # `known_after` answers for what the manifest leaves blank
                recorded = [np.fmax(times, due[0]) for times in recorded]
            own = np.maximum.reduce([decided, *recorded, *due])
            filled = ~np.isnan(numbers(columns[label]) if label else own)
            is_stated = bool(recorded or due or (table.manifest and not label))
            _check_timed(label, int(np.sum(filled & np.isnan(own) if is_stated else filled)))
            known, labelled = np.maximum(known, own), labelled & filled
        return RowTimes(decided, known), labelled

    def _rows(self, X: Any, y: Any) -> Rows:
        """The table's row for each of X's."""
        if X is None:
            return np.flatnonzero(self._labelled)
        rows = self._matcher.match(X, y, self._training_sets)
        for names in self._matcher.labels_in(rows, y) if len(self._matcher.labels) > len(self._labels) > 0 else ():
            if names and self._labels[0] not in names:
                message = f"`y` holds the label `{names[0]}`, and this split waits only for `{self._labels[0]}`"
                raise unusable(message, "name that label with `label`, or none to wait for them all")
        return rows

    def _training_sets(self, count: int) -> Iterator[Rows]:
        """The sets of `count` rows that an outer TimeSplit may be training on: the earliest, or one of this one's."""
        labelled = np.flatnonzero(self._labelled)
        if count < len(labelled):
            yield np.sort(labelled[np.argsort(self._times.trainable_after[labelled], kind="stable")[:count]])
            with suppress(PitjoinError):
                yield from (labelled[train] for train, _ in self.split() if len(train) == count)

    def _cuts(self, rows: Rows) -> list[_Cut]:
        rows, starts = rows[self._labelled[rows]], self._starts
        if starts is None:
            starts = self._times.cuts(rows, self.n_splits, self.test_size or 1 / (self.n_splits + 1))
        if not len(starts):
            raise unusable(f"the labelled rows do not have two different times in `{self._time}` to cut between")
        ends = self._calendar.before(starts, self._gap)
        cuts = list(map(_Cut, ends, starts, [*starts[1:], None], range(-len(starts), 0), strict=False))
        if self._starts is not None:
            return cuts
        first_trainable = self._times.trainable_after[rows].min()
        return [cut for cut in cuts if cut.train_until > first_trainable] or cuts[-1:]

    def _fold(self, rows: Rows, codes: Rows | None, cut: _Cut) -> tuple[Rows, Rows]:
        times, labelled = self._times.take(rows), np.flatnonzero(self._labelled[rows])
        train, test = times.trainable(labelled, cut.train_until), times.between(labelled, cut.test_from, cut.test_until)
        if codes is not None:
            train, test = _separate_entities(codes, train, test, cut.number)
        if not (len(train) and len(test)):
            raise unusable(
                f"the cut at {cut.test_from.item()} leaves {len(train):,} rows to train on and {len(test):,} to test",
                "training needs labels known before the cut: try a smaller `test_size` or `gap`, or other times",
            )
        return train, test


def _separate_entities(codes: Rows, train: Rows, test: Rows, number: int) -> tuple[Rows, Rows]:
    """Holds some of the entities out of training, and tests on those and on newcomers.

    Dropping from training whoever comes back later would choose its rows by the future.
    """
    if np.isin(codes[test], codes[train]).any():
        seen, places = np.unique(codes[train], return_inverse=True)
        train = train[(places - number) % min(ENTITY_GROUPS, len(seen)) != 0]
    return train, test[~np.isin(codes[test], codes[train])]


def _check_timed(label: str, untimed: int) -> None:
    if untimed:
        subject = f"the label `{label}`" if label else "the label"
        message = f"{subject} has a value on {untimed:,} rows, and no time at which it became known"
        help = 'give `known_after` on the Label or on the split ("0s" if it is known at once), or name `known_at`'
        raise PitjoinError([Finding(Code.MISSING_LAG, message, help, feature=label or None, count=untimed)])


def _starts(at: Any, kind: pa.DataType, zone: str | None) -> Times:
    """The cuts that the user lists. A date is the start of that day in `zone`."""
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
        elif zone and not isinstance(start, datetime):
            moments[place] = day_starts(np.array([start], "datetime64[D]"), zone)[0].item()
    return np.unique(np.array(moments, "datetime64[us]"))
