"""Spans of time, written like `90m`, `1d12h`, `3mo` or `5bd`."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator

LONGEST = timedelta(days=36_600)
MICROSECOND = timedelta(microseconds=1)
ZERO = timedelta(0)
DAY = timedelta(days=1)

Period = Literal["hour", "day", "week", "month", "quarter", "year"]
TO_DATE: dict[str, Period] = {"today": "day", "wtd": "week", "mtd": "month", "qtd": "quarter", "ytd": "year"}

_UNITS = {
    "y": ("months", 12),
    "mo": ("months", 1),
    "bd": ("business_days", 1),
    "w": ("days", 7),
    "d": ("days", 1),
    "h": ("seconds", 3_600),
    "m": ("seconds", 60),
    "s": ("seconds", 1),
}
_PART = re.compile(rf"([0-9]{{1,15}}(?:\.[0-9]{{1,6}})?) ?({'|'.join(_UNITS)}) ?")
_WHOLE = re.compile(f"(?:{_PART.pattern}){{1,7}}")
_MONTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


@dataclass(frozen=True)
class Span:
    """Months, days and business days move on the wall clock, in that order. The rest is elapsed time."""

    months: int = 0
    days: int = 0
    business_days: int = 0
    elapsed: timedelta = ZERO

    def __bool__(self) -> bool:
        return any(self._parts)

    def __add__(self, other: Span) -> Span:
        return Span(*(ours + theirs for ours, theirs in zip(self._parts, other._parts, strict=True)))

    def __str__(self) -> str:
        """
        >>> str(span("1y36h")), str(span("2w")), str(span("0s"))
        ('1y36h', '14d', '0s')
        """
        years, months = divmod(self.months, 12) if self.months % 12 == 0 else (0, self.months)
        hours, rest = divmod(self.elapsed, timedelta(hours=1))
        minutes, seconds = divmod(rest.seconds, 60)
        fraction = f".{rest.microseconds:06}".rstrip("0") if rest.microseconds else ""
        numbers = (years, months, self.business_days, self.days, hours, minutes, f"{seconds}{fraction}")
        parts = zip(map(str, numbers), ("y", "mo", "bd", "d", "h", "m", "s"), strict=True)
        return "".join(number + unit for number, unit in parts if number != "0") or "0s"

    @cached_property
    def longest(self) -> timedelta:
        """With each day as 24 hours, and no holidays."""
        weekends = -(-self.business_days // 5)
        leap_days = (self.months + 47) // 48 if self.months >= 12 else 0
        return self._length(max(self._month_runs()) + leap_days + 2 * weekends)

    def longest_with(self, holidays: int) -> timedelta:
        """The same, where each of so many holidays can stretch business days by a long weekend."""
        return self.longest + (3 * holidays * DAY if self.business_days else ZERO)

    @cached_property
    def shortest(self) -> timedelta:
        weekends = max(self.business_days - 1, 0) // 5
        return self._length(min(self._month_runs()) + 2 * weekends)

    def may_exceed(self, other: Span) -> bool:
        """Like units compare as they are. The rest of this counts at its longest, and of `other` at its shortest.

        >>> span("1mo").may_exceed(span("1mo")), span("1mo").may_exceed(span("30d"))
        (False, True)
        """
        alike = (self.months and other.months) or (self.business_days and other.business_days)
        ours, theirs = (self._less_common(other), other._less_common(self)) if alike else (self, other)
        return ours.longest > theirs.shortest

    def _less_common(self, other: Span) -> Span:
        """Without the months and business days that both have."""
        months, business_days = max(self.months - other.months, 0), max(self.business_days - other.business_days, 0)
        return Span(months, self.days, business_days, self.elapsed)

    def covers(self, other: Span) -> bool:
        """Whether it is at least as long from every moment, in every zone."""
        in_each_unit = all(ours >= theirs for ours, theirs in zip(self._parts, other._parts, strict=True))
        return in_each_unit or (not other.business_days and self.shortest >= other.longest + timedelta(hours=3))

    @property
    def _parts(self) -> tuple[Any, ...]:
        return self.months, self.days, self.business_days, self.elapsed

    def _month_runs(self) -> list[int]:
        years, months = divmod(self.months, 12)
        return [365 * years + sum((_MONTHS * 2)[first : first + months]) for first in range(12 if months else 1)]

    def _length(self, more_days: int) -> timedelta:
        return (more_days + self.days + self.business_days) * DAY + self.elapsed


PERIODS: dict[Period, Span] = {
    "hour": Span(elapsed=timedelta(hours=1)),
    "day": Span(days=1),
    "week": Span(days=7),
    "month": Span(months=1),
    "quarter": Span(months=3),
    "year": Span(months=12),
}


def span(given: object) -> Span:
    """Raises ValueError for what is not a span. A `timedelta` is its whole days and the rest.

    >>> span("1d12h") == span(timedelta(hours=36)) != span("36h")
    True
    """
    if isinstance(given, Span):
        return given
    if isinstance(given, timedelta):
        if given < ZERO:
            raise ValueError("a duration cannot be negative")
        days, microseconds = divmod(-(-given // MICROSECOND), DAY // MICROSECOND)
        parsed = Span(days=days, elapsed=microseconds * MICROSECOND)
    elif isinstance(given, str) and _WHOLE.fullmatch(given.strip()):
        parsed = _parsed(given)
    else:
        raise ValueError(f"{given!r:.60} is not a duration: {_advice(str(given))}")
    if parsed.shortest > LONGEST - 75 * DAY or parsed.months > 1200:
        raise ValueError("a duration can be at most 100 years")
    return parsed


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Span:
    amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
    for number, unit in _PART.findall(text):
        field, size = _UNITS[unit]
        amounts[field] += Decimal(number) * size
    if "business_days" in amounts and len(amounts) > 1:
        raise ValueError(f"{text!r:.60} mixes business days with other units: `bd` stands alone")
    if amounts["months"] % 1 or amounts["business_days"] % 1:
        raise ValueError(f"{text!r:.60} is not a whole number of months or business days")
    seconds = amounts["seconds"] + amounts["days"] % 1 * 86_400
    if max(amounts["months"], amounts["days"], amounts["business_days"], seconds // 86_400) > LONGEST.days:
        raise ValueError("a duration can be at most 100 years")
    months, days, business_days = (int(amounts[field]) for field in ("months", "days", "business_days"))
    return Span(months, days, business_days, int(seconds * 10**6) * MICROSECOND)


def _advice(text: str) -> str:
    if text.lstrip().startswith("-"):
        return "it cannot be negative"
    if re.search(r"[0-9] ?(M\b|(?i:mo|y))", text):
        return 'write months as "3mo" and years as "1y"; "3m" is minutes'
    return 'write a number and a unit (s, m, h, d, w, mo, y or bd), as in "90m" or "1d12h"'


def duration(given: object) -> timedelta:
    """A span that has one length, with a day as 24 hours."""
    parsed = span(given)
    if parsed.months or parsed.business_days:
        raise ValueError(f'{str(parsed)!r} varies in length: here, write days, as in "30d"')
    return parsed.longest


def spell(length: timedelta) -> str:
    """
    >>> spell(timedelta(hours=36))
    '1d12h'
    """
    return str(Span(days=length.days, elapsed=length % DAY))


def rounded(length: timedelta) -> str:
    """Spelled to about two figures, rounding up.

    >>> rounded(timedelta(hours=26, minutes=5))
    '1d3h'
    """
    units = [DAY, timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1)]
    unit = next((unit for unit in units if length >= 5 * unit), min(units[-1], length or MICROSECOND))
    return spell(-(-length // unit) * unit)


def _stored(given: object) -> timedelta | str:
    """A `timedelta` where that means the same, and otherwise text."""
    parsed = span(given)
    return parsed.longest if span(min(parsed.longest, 36_500 * DAY)) == parsed else str(parsed)


def _spelled(given: object) -> str:
    """Keeps the user's spelling, since it ends up in column names."""
    parsed = span(given)
    return given.replace(" ", "").strip() if isinstance(given, str) else str(parsed)


def _window(given: object) -> str:
    return given if isinstance(given, str) and given in ("all", *TO_DATE) else _spelled(given)


def _one_or_several(check: Callable[[object], str]) -> PlainValidator:
    def checked(given: object) -> str | tuple[str, ...]:
        return tuple(map(check, given)) if isinstance(given, list | tuple) and given else check(given)

    return PlainValidator(checked, json_schema_input_type=str | list[str])


_AS_TEXT = PlainSerializer(lambda given: str(span(given)), return_type=str, when_used="json")
Duration = Annotated[timedelta | str, PlainValidator(_stored, json_schema_input_type=str), _AS_TEXT]
FixedDuration = Annotated[timedelta | str, PlainValidator(duration, json_schema_input_type=str), _AS_TEXT]
WindowLength = Annotated[timedelta | str, PlainValidator(_window, json_schema_input_type=str)]
Windows = Annotated[timedelta | str | Sequence[timedelta | str], _one_or_several(_window)]
Offsets = Annotated[timedelta | str | Sequence[timedelta | str], _one_or_several(_spelled)]
