"""When each row was decided and its label known, and the cuts that respect both."""

from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pitjoin.audits.tables.differences import is_time
from pitjoin.audits.tables.encoding import Rows
from pitjoin.findings import Code, Finding, PitjoinError, unusable

Times = NDArray[Any]
"""Instants to the microsecond. A blank is NaT, and so is on neither side of a cut."""

_LAST_ZONE = "Etc/GMT+12"


def instants(table: pa.Table, name: str) -> Times:
    column = table[name]
    if pa.types.is_null(column.type):
        column = column.cast(pa.timestamp("us"))
    if not is_time(column.type):
        raise unusable(f"`{name}` holds {column.type}, not times", "name a column of timestamps or dates")
    return np.asarray(column.to_numpy().astype("datetime64[us]"))


def is_zoned(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "tz", None))


def mixed_zones(one: str, other: str) -> PitjoinError:
    message = f"of {one} and {other}, only one has a time zone"
    return PitjoinError([Finding(Code.MIXED_TIME_ZONES, message, "give both a zone, or neither")])


def day_starts(days: Times, zone: str) -> Times:
    """The first instant of each local date, in UTC."""
    distinct, places = np.unique(days.astype("datetime64[D]"), return_inverse=True)
    offsets = [day and datetime.combine(day, time(), ZoneInfo(zone)).utcoffset() for day in distinct.tolist()]
    return np.asarray((distinct - np.array(offsets, "timedelta64[us]"))[places])


@dataclass(frozen=True)
class RowTimes:
    """For each row, when it was decided and when its label became known."""

    decided: Times
    known: Times

    @classmethod
    def of(cls, table: pa.Table, time: str, known_at: str | None, zone: str | None = None) -> Self:
        """With no `known_at`, each label counts as known at its decision.

        A DATE in `known_at` is the day's last instant. Beside zoned decisions that is in `zone` or, with none given, in
        the zone where the day ends last.
        """
        decided = instants(table, time)
        if known_at is None:
            return cls(decided, decided)
        known, kind, zoned = instants(table, known_at), table[known_at].type, is_zoned(table[time].type)
        if pa.types.is_timestamp(kind) and is_zoned(kind) != zoned:
            raise mixed_zones(f"`{time}`", f"`{known_at}`")
        if pa.types.is_date(kind):
            next_day = np.minimum(known + np.timedelta64(1, "D"), np.datetime64(date.max))
            known = (day_starts(next_day, zone or _LAST_ZONE) if zoned else next_day) - np.timedelta64(1, "us")
        return cls(decided, known)

    def take(self, rows: Rows) -> RowTimes:
        return RowTimes(self.decided[rows], self.known[rows])

    @property
    def trainable_after(self) -> Times:
        """When each row had been decided and its label was known."""
        return np.asarray(np.maximum(self.decided, self.known))

    def cuts(self, rows: Rows, folds: int, fraction: float) -> Times:
        """Where each of the last `folds` stretches of about `fraction` of `rows` starts; fewer if times are tied.

        A cut is a time, never a position, so rows that were decided together stay together.
        """
        times, counts = np.unique(self.decided[rows], return_counts=True)
        times, before = times[~np.isnan(times)][1:], np.cumsum(counts[~np.isnan(times)])
        if not len(times):
            return np.asarray(times)
        wanted = before[-1] * (1 - fraction * np.arange(folds, 0, -1))
        nearest = np.interp(wanted, before[:-1], np.arange(len(times))).round().astype(int)
        return np.asarray(times[np.unique(nearest)])

    def trainable(self, rows: Rows, cut: Any) -> Rows:
        """Those of `rows` that were decided, and whose label was known, before `cut`."""
        return rows[np.flatnonzero(self.trainable_after[rows] < cut)]

    def between(self, rows: Rows, start: Any, end: Any = None) -> Rows:
        """Those of `rows` that were decided in [start, end)."""
        decided = self.decided[rows]
        return rows[np.flatnonzero((decided >= start) & (True if end is None else decided < end))]
