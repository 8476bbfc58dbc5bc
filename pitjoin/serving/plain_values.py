"""Takes dicts without a reader, where each value is plainly of its column's type, as nearly all requests are."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, TypeGuard

import numpy as np

from pitjoin.planning.types import Typed
from pitjoin.serving.spine import RequestSpine, arrow_type
from pitjoin.specs.base import moment

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)?)?", re.ASCII)
_NUMPY = frozenset(np.dtype(code).type for code in "?bhilqBHILQfdU")


class NeedsReader(Exception):
    """The rows are left to the readers of a build, which will convert them or say why not."""


def spellings(given: Sequence[Any], columns: Collection[str]) -> dict[str, Any]:
    """The name in `given` of each of these columns that has one."""
    theirs = {name.lower(): name for name in given if isinstance(name, str)}
    if len(theirs) < len(given):
        raise NeedsReader
    return {name: theirs[name.lower()] for name in columns if name.lower() in theirs}


def plain_rows(
    rows: Sequence[Mapping[Any, Any]], names: Mapping[str, Any], types: Mapping[str, str], clocks: Collection[str]
) -> RequestSpine:
    """The columns `types`, which go by `names` or else are NULL. The lower-case `clocks` may be written as ISO text."""
    columns = {}
    for name, type in types.items():
        accepts, may_be_text = _accepts(type), name.lower() in clocks and type != "VARCHAR"
        values = (row[names[name]] if name in names else None for row in rows)
        columns[name] = [_plain(value, accepts, may_be_text) for value in values]
    return RequestSpine(len(rows), columns, types)


def is_ordinary_time(value: object) -> TypeGuard[datetime]:
    """Whole microseconds, in the years that nanoseconds reach too."""
    return isinstance(value, datetime) and 1678 <= value.year <= 2261 and not getattr(value, "nanosecond", 0)


def _plain(value: Any, accepts: Callable[[Any], bool], may_be_text: bool) -> Any:
    value = value.item() if type(value) in _NUMPY else value
    if value is None or (type(value) is float and value != value):
        return None
    if may_be_text and type(value) is str and _ISO.fullmatch(value):
        with suppress(ValueError):
            value = moment(value)
    if not accepts(value):
        raise NeedsReader
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


@cache
def _accepts(kind: str) -> Callable[[Any], bool]:
    """A test for the Python values that a reader would give unchanged."""
    typed = Typed("", kind)
    if typed.family == "integer":
        limits = np.iinfo(str(arrow_type(kind)))
        whole = range(limits.min, limits.max + 1)
        return lambda value: type(value) is int and value in whole
    if typed.family == "decimal":
        scale, limit = typed.scale, 10 ** (arrow_type(kind).precision - typed.scale)
        return lambda v: type(v) is Decimal and v.is_finite() and -scale <= v.as_tuple()[2] <= 0 and -limit < v < limit  # type: ignore[operator]
    tests: dict[str, Callable[[Any], bool]] = {
        "DOUBLE": lambda value: type(value) in (float, int) and abs(value) < 2**53,
        "FLOAT": lambda value: type(value) is float and abs(value) < 2**53 and np.float32(value).item() == value,
        "text": lambda value: type(value) is str and value.isprintable(),
        "boolean": lambda value: type(value) is bool,
        "date": lambda value: type(value) is date,
        "naive": lambda value: is_ordinary_time(value) and value.tzinfo is None,
        "zoned": lambda value: is_ordinary_time(value) and value.tzinfo is not None,
    }
    return tests.get(kind) or tests.get(typed.family, lambda value: False)
