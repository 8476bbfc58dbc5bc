"""When each row was decided and its label known, and the cuts that respect both."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pitjoin.audits.tables.encoding import Rows
from pitjoin.findings import Code, Finding, PitjoinError, unusable

Times = NDArray[Any]
"""Instants to the microsecond. A blank is NaT, and so is on neither side of a cut."""

_REST_OF_DAY = np.timedelta64(timedelta(days=1, microseconds=-1))


def instants(table: pa.Table, name: str) -> Times:
    column = table[name]
    if pa.types.is_null(column.type):
        column = column.cast(pa.timestamp("us"))
    if not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
        raise unusable(f"`{name}` holds {column.type}, not times", "name a column of timestamps or dates")
    return np.asarray(column.to_numpy().astype("datetime64[us]"))


def is_zoned(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "tz", None))


def mixed_zones(one: str, other: str) -> PitjoinError:
    message = f"of {one} and {other}, only one has a time zone"
    return PitjoinError([Finding(Code.MIXED_TIME_ZONES, message, "give both a zone, or neither")])


@dataclass(frozen=True)
class Clocks:
    decided: Times
    known: Times

    @classmethod
    def of(cls, table: pa.Table, time: str, known_at: str | None) -> Self:
        """With no `known_at`, each label counts as known at its decision. A DATE there is the day's last instant."""
        decided = instants(table, time)
        if known_at is None:
            return cls(decided, decided)
        known, kind = instants(table, known_at), table[known_at].type
        if pa.types.is_timestamp(kind) and is_zoned(kind) != is_zoned(table[time].type):
            raise mixed_zones(f"`{time}`", f"`{known_at}`")
        return cls(decided, known + _REST_OF_DAY if pa.types.is_date(kind) else known)

    def take(self, rows: Rows) -> "Clocks":
        return Clocks(self.decided[rows], self.known[rows])

    def cuts(self, rows: Rows, folds: int, share: float) -> Times:
        """Where each of the last `folds` stretches of about `share` of `rows` starts; fewer if times are tied.

        A cut is a time, never a position, so rows that were decided together stay together.
        """
        times, counts = np.unique(self.decided[rows], return_counts=True)
        times, before = times[~np.isnan(times)][1:], np.cumsum(counts[~np.isnan(times)])
        if not len(times):
            return np.asarray(times)
        wanted = before[-1] * (1 - share * np.arange(folds, 0, -1))
        nearest = np.interp(wanted, before[:-1], np.arange(len(times))).round().astype(int)
        return np.asarray(times[np.unique(nearest)])

    def settled(self, rows: Rows, cut: Any) -> Rows:
        """Those of `rows` that were decided, and whose label was known, before `cut`."""
        return rows[np.flatnonzero((self.decided[rows] < cut) & (self.known[rows] < cut))]

    def between(self, rows: Rows, start: Any, end: Any = None) -> Rows:
        """Those of `rows` that were decided in [start, end)."""
        decided = self.decided[rows]
        return rows[np.flatnonzero((decided >= start) & (True if end is None else decided < end))]
