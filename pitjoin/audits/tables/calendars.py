"""Moves a built table's times by a span, with the same months, local days and business days as the build."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Self
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.audits.tables.times import Times, is_zoned
from pitjoin.findings import unusable
from pitjoin.planning.timing.calendar import Calendar, macros
from pitjoin.planning.timing.ticks import Ticks
from pitjoin.specs.durations import Span, span
from pitjoin.storage.runtime.database import Database


@dataclass(frozen=True)
class TableCalendar:
    """The planner's `Calendar`, for arrays of times that have no blanks."""

    calendar: Calendar

    @classmethod
    def of(cls, table: FinishedTable, time_type: pa.DataType, timezone: str | None) -> Self:
        if timezone is not None and timezone not in available_timezones():
            raise unusable(f"{timezone!r:.60} is not a time zone", "use UTC, or a name like America/New_York")
        source, zoned = table.decision_source, is_zoned(time_type)
        zone = (timezone or source.get("timezone")) if zoned else None
        return cls(Calendar(Ticks(nanoseconds=False, zoned=zoned), zone, tuple(source.get("holidays", ()))))

    @property
    def zone(self) -> str | None:
        """None for naive times, and for zoned times whose zone nobody has named."""
        return self.calendar.zone

    def after(self, times: Times, span: Span) -> Times:
        if (fixed := self.calendar.fixed(span)) is not None:
            return np.asarray(times + np.timedelta64(fixed, "us"))
        return self._moved(times, lambda tick: self.calendar.after(tick, span))

    def before(self, times: Times, span: Span) -> Times:
        if (fixed := self.calendar.fixed(span)) is not None:
            return np.asarray(times - np.timedelta64(fixed, "us"))
        return self._moved(times, lambda tick: self.calendar.edge(tick, span, back=True))

    def _moved(self, times: Times, sql: Callable[[str], str]) -> Times:
        with Database() as database:
            database.run(macros([self.zone]))
            table = database.register("times", pa.table({"tick": times.astype(np.int64), "row": np.arange(len(times))}))
            moved = database.arrow(f"SELECT ({sql('tick')})::BIGINT FROM {table} ORDER BY row")
        return np.asarray(moved[0].to_numpy().astype("datetime64[us]"))


def parse_span(given: timedelta | str, argument: str) -> Span:
    try:
        return span(given)
    except ValueError as error:
        raise unusable(f"`{argument}`: {error}") from None
