"""A spec's expressions, evaluated by SQLite over literal rows."""

import re
import sqlite3
from decimal import Decimal
from functools import cache

from .wall_clock import DAY, HOUR

SQLITE = sqlite3.connect(":memory:", check_same_thread=False)
CALENDAR_FUNCTIONS = {
    r"hour\((\w+)\)": lambda wall: wall % DAY // HOUR,
    r"CAST\((\w+) AS DATE\)": lambda wall: wall - wall % DAY,
}


def listed(given):
    return list(given) if isinstance(given, list | tuple | dict) else [] if given is None else [given]


@cache
def words(expression):
    return tuple(dict.fromkeys(re.findall(r"\w+", expression or "")))


def names_in(expression, names):
    return [name for name in words(expression) if name in names]


def without_nan(value):
    return None if value != value else value


def lowest_if_null(value):
    return (False, 0) if value is None else (True, value)


def select(expression, rows, names):
    """Runs `expression` over literal rows."""
    names = names_in(expression, names) or ["unused"]
    table = " UNION ALL ".join(["SELECT " + ", ".join(f"? AS {name}" for name in names)] * (len(rows) or 1))
    cells = [row.get(name) for row in rows or [{}] for name in names]
    decimals = {float(cell): cell for cell in cells if isinstance(cell, Decimal)}
    cells = [float(cell) if isinstance(cell, Decimal) else cell for cell in cells]
    (result,) = SQLITE.execute(f"SELECT {expression} FROM ({table}) WHERE {bool(rows)}", cells).fetchone()
    return decimals.get(result, result) if isinstance(result, float) else result


def evaluate(expression, cells, wall=None):
    """`wall` gives a column's wall time, for an expression that is one calendar function."""
    if expression in cells:
        return cells[expression]
    for pattern, function in CALENDAR_FUNCTIONS.items():
        if call := re.fullmatch(pattern, expression):
            return None if cells[call[1]] is None else function(wall(call[1]))
    return without_nan(select(expression, [cells], cells))
