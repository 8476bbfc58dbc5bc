"""How wide the values of the open tables are.

DuckDB takes a *vector* of 2,048 rows at a time however wide they are, and a whole page of each Parquet column. So
these set how many threads it has room for, and the least memory that it can do with.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pitjoin.findings import PitjoinError, unusable
from pitjoin.storage.runtime.limits import duckdb_memory, limit_for_duckdb

VECTOR_ROWS = 2048
ALL_COLUMNS = ""
"""Stands for a column's name where they were measured together."""
COLUMN_BYTES, TEXT_COLUMN_BYTES = 110_000, 180_000
"""What each column counts for, however narrow, in a table that DuckDB fills; and in a text file that it parses."""
_THREAD_BYTES = 100 * 10**6
"""With less for each of its threads, DuckDB can fail to sort, or to read JSON."""
_COPIES = 2.5
"""How many times over a thread holds what it has read."""
_MARGIN = 1.2
"""On a limit that is advised, since the rows that have not been read may be a little wider."""


def harmless_bytes(memory_limit: int) -> int:
    """A vector that surely takes no more than this need not be measured."""
    return memory_limit // 64


class Width(NamedTuple):
    """Of one column or several, in bytes."""

    row: int = 0
    """What to allow for a row, in choosing how many to take at a time."""
    vector: int = 0
    """The largest, in the order in which the rows are stored."""
    page: int = 0
    """What is read at once whatever the rows: a page of a Parquet file, or the buffers for each column of a table."""
    most: int = 0
    """What a vector could take, were a join to fill it with the longest value."""

    @staticmethod
    def of(rows: int, vector: int, longest: int) -> Width:
        """Of a vector of so many rows. Its long values may lie together, so a row is allowed more than the mean."""
        return Width(math.isqrt(longest * vector // max(min(rows, VECTOR_ROWS), 1)), vector, 0, longest * VECTOR_ROWS)

    @property
    def at_once(self) -> int:
        """What one thread reads at a time."""
        return max(self.vector, self.page)

    def __or__(self, other: Width) -> Width:
        return Width(*map(max, self, other, strict=True))


def together(columns: Iterable[Width]) -> Width:
    return Width(*map(sum, zip(*columns, strict=True)))


def widen(known: dict[str, Width], found: Mapping[str, Width]) -> None:
    """Each column keeps the most that has been found in any of its rows."""
    known |= {name: width | known.get(name, width) for name, width in found.items()}


class Widths:
    """Only the columns that are read count."""

    def __init__(self) -> None:
        self.columns: dict[str, dict[str, Width]] = {}
        """By the names of a table and of its column."""
        self.relations: dict[str, str] = {}
        """The table that each of these views shows."""

    def of(self, table: str) -> Width:
        return together(self.columns.get(table, {}).values())

    def row(self, relation: str | None) -> int:
        """A relation that is not one of the tables may be made from any of them."""
        tables = [self.relations[relation]] if relation in self.relations else self.columns
        return max((self.of(table).row for table in tables), default=0)

    @property
    def at_once(self) -> int:
        return max((self.of(table).at_once for table in self.columns), default=0)

    def advice(self, memory_limit: int) -> str:
        """For a build that has run out of memory."""
        needs = {table: max(self.of(table).at_once, self.of(table).most) for table in self.columns}
        if threads_with_room(memory_limit, most := max(needs.values(), default=0)):
            return "raise `memory_limit`, or lower `threads`"
        return f"`{max(needs, key=needs.__getitem__)}` has wide rows: {_enough(most)}"


def threads_with_room(memory_limit: int, at_once: int) -> int:
    """How many of DuckDB's can each read so many bytes at a time, which may be none."""
    return int(duckdb_memory(memory_limit) // max(_COPIES * at_once, _THREAD_BYTES))


class TooWideError(PitjoinError):
    """DuckDB has no room for one vector of a table."""

    def __init__(self, table: str, at_once: int) -> None:
        problem = f"`{table}` has wide rows: about {at_once / 1e6:,.0f} MB are read at once, too much for the limit"
        super().__init__(unusable(problem, f"{_enough(at_once)}, or save it as Parquet in smaller row groups").findings)


def _enough(at_once: int) -> str:
    return f'set `memory_limit` to "{math.ceil(limit_for_duckdb(_MARGIN * _COPIES * at_once) / 1e8) * 100}MB"'
