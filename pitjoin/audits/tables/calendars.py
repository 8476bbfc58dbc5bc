"""Moves a table's times by a span, on the calendar of its decisions."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self
from zoneinfo import available_timezones

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.audits.tables.times import Times, is_zoned
from pitjoin.findings import unusable
from pitjoin.specs.durations import duration


@dataclass(frozen=True)
class Calendar:
    zone: str | None
    """None for naive times, and for zoned times whose zone nobody has named."""

    @classmethod
    def of(cls, table: FinishedTable, time_type: pa.DataType, timezone: str | None) -> Self:
        if timezone is not None and timezone not in available_timezones():
            raise unusable(f"{timezone!r:.60} is not a time zone", "use UTC, or a name like America/New_York")
        zone = timezone or table.decision_source.get("timezone")
        return cls(zone if is_zoned(time_type) else None)

    def after(self, times: Times, span: timedelta) -> Times:
        return times + np.timedelta64(span)

    def before(self, times: Times, span: timedelta) -> Times:
        return times - np.timedelta64(span)


def parse_span(given: timedelta | str, argument: str) -> timedelta:
    try:
        return duration(given)
    except ValueError as error:
        raise unusable(f"`{argument}`: {error}") from None
