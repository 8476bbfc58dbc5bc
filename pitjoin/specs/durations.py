"""Spans of time, written like `90m` or `1d12h`. A day is 24 hours."""

import re
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

LONGEST = timedelta(days=36_525)
MICROSECOND = timedelta(microseconds=1)
ZERO = timedelta(0)

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?) ?([wdhms]) ?")
_WHOLE = re.compile(f"(?:{_PART.pattern}){{1,5}}")


def duration(span: object) -> timedelta:
    """
    >>> duration("1d12h")
    datetime.timedelta(days=1, seconds=43200)
    """
    if isinstance(span, timedelta):
        microseconds = -(-span // MICROSECOND)
    elif isinstance(span, str) and _WHOLE.fullmatch(span.strip()):
        microseconds = int(sum(Decimal(number) * _SECONDS[unit] for number, unit in _PART.findall(span)) * 10**6)
    else:
        raise ValueError(f"{span!r:.60} is not a duration: {_advice(str(span))}")
    if microseconds < 0:
        raise ValueError("a duration cannot be negative")
    if microseconds > LONGEST // MICROSECOND:
        raise ValueError("a duration can be at most 100 years")
    return microseconds * MICROSECOND


def _advice(text: str) -> str:
    if text.lstrip().startswith("-"):
        return "it cannot be negative"
    if re.search(r"[0-9] ?(M\b|(?i:mo|y))", text):
        return 'months and years vary in length, so write days, as in "30d"'
    return 'write a number and a unit (s, m, h, d or w), as in "90m" or "1d12h"'


def spell(span: timedelta) -> str:
    """
    >>> spell(timedelta(hours=36))
    '1d12h'
    """
    minutes, seconds = divmod(span.seconds, 60)
    fraction = f".{span.microseconds:06}".rstrip("0") if span.microseconds else ""
    parts = [f"{span.days}d", f"{minutes // 60}h", f"{minutes % 60}m", f"{seconds}{fraction}s"]
    return "".join(part for part in parts if part[:-1] != "0") or "0s"


def rounded(span: timedelta) -> str:
    """Spelled to about two figures, rounding up.

    >>> rounded(timedelta(hours=26, minutes=5))
    '1d3h'
    """
    units = [timedelta(seconds=seconds) for seconds in _SECONDS.values()][1:]
    unit = next((unit for unit in units if span >= 5 * unit), min(units[-1], span or MICROSECOND))
    return spell(-(-span // unit) * unit)


def _window(span: object) -> str:
    """Windows keep the user's spelling, since it ends up in column names."""
    if span == "all":
        return "all"
    length = duration(span)
    return span.replace(" ", "").strip() if isinstance(span, str) else spell(length)


Duration = Annotated[
    timedelta | str,
    PlainValidator(duration, json_schema_input_type=str),
    PlainSerializer(spell, return_type=str, when_used="json"),
]
WindowLength = Annotated[timedelta | str, PlainValidator(_window, json_schema_input_type=str)]
Windows = Annotated[
    timedelta | str | Sequence[timedelta | str],
    PlainValidator(
        lambda spans: tuple(map(_window, spans)) if isinstance(spans, list | tuple) and spans else _window(spans),
        json_schema_input_type=str | list[str],
    ),
]
