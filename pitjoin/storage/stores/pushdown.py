"""Leaves out the rows, row groups and files whose times no decision can see."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Self

import pyarrow as pa

from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import ReadRequest

_NANOSECOND_YEARS = range(1678, 2262)


@dataclass(frozen=True)
class TimeRange:
    """A file's statistics for one column of times. Zoned times are in UTC, and a date is its midnight."""

    low: datetime
    high: datetime
    has_nulls: bool

    @classmethod
    def of(cls, low: object, high: object, nulls: int | None) -> Self | None:
        """From dates, datetimes or ISO text. None if either is missing or beyond what Python can hold."""
        try:
            return cls(_naive(low), _naive(high), nulls != 0)
        except ValueError, OverflowError:
            return None


def _naive(value: object) -> datetime:
    value = value if isinstance(value, date) else datetime.fromisoformat(str(value))
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def time_columns(schema: Iterable[pa.Field]) -> list[str]:
    return [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]


def is_needed(request: ReadRequest, column: str, times: TimeRange | None) -> bool:
    """Whether a file with these times may hold a row that was asked for. Rows with no time are kept, to be counted."""
    if times is None or times.has_nulls:
        return True
    bounds = request.bounds(column)
    return times.high >= bounds.get(">=", datetime.min) and times.low <= bounds.get("<=", datetime.max)


def time_filter(
    request: ReadRequest,
    columns: Iterable[str],
    also: str = "{0} IS NULL",
    quote: Callable[[str], str] = identifier,
) -> str:
    """A WHERE clause, or nothing. It keeps the rows in range, and those where `also` is true of the column.

    The bounds are quoted dates, which SQL dialects compare with both dates and timestamps.
    """
    conditions = []
    for column in columns:
        limits = [
            f"{quote(column)} {sign} '{bound.date() + timedelta(days=1 if sign == '<=' else 0)}'"
            for sign, bound in request.bounds(column).items()
            if bound.year in _NANOSECOND_YEARS
        ]
        if limits:
            conditions.append(f"({' AND '.join(limits)} OR {also.format(quote(column))})")
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
