"""Finds the header of a sheet or text file, under whatever title stands above it."""

import re
from collections.abc import Collection, Sequence

from pitjoin.storage.text.formats import LIKE_A_DATE

Rows = Sequence[Sequence[str]]
TOP_ROWS = 50


def header_row(rows: Rows, expected: Collection[str]) -> int:
    """The row with most of the `expected` names; failing that, the first that is no title."""
    top = rows[:TOP_ROWS]
    filled = [sum(bool(cell.strip()) for cell in row) for row in top]
    best = max(range(len(top)), key=lambda row: (matches(top[row], expected), filled[row]), default=0)
    if top and matches(top[best], expected):
        return best
    written = [row for row, count in enumerate(filled) if count]
    for row in written:
        if any(re.fullmatch(rf"[-+.,\d]+|{LIKE_A_DATE}", cell.strip()) for cell in top[row][:1]):
            break  # this is data, so the header was sparse and not a title
        if filled[row] > max(filled) / 2 and not top[row][0].startswith(("# ", "sep=")):
            return row
    return written[0] if written else 0


def matches(cells: Sequence[str], expected: Collection[str]) -> int:
    return len({name.lower() for name in column_names(cells, expected)} & set(expected))


def column_names(cells: Sequence[str], expected: Collection[str]) -> list[str]:
    """Names without their padding. `Event Time` is `event_time`, if only that is expected, and is not there.

    >>> column_names([" id ", "", "Event Time"], {"event_time"})
    ['id', 'column2', 'event_time']
    """
    names = [cell if cell.lower() in expected else cell.strip() for cell in cells]
    absent = set(expected) - {name.lower() for name in names}
    return [
        joined(name) if joined(name) in absent and name.lower() not in expected else name or f"column{position}"
        for position, name in enumerate(names, 1)
    ]


def joined(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.lower())
