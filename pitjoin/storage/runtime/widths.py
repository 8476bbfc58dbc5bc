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
PARSER = "pitjoin.parser"
"""Stands for one where the room is needed only while a text file is parsed."""
COLUMN_BYTES, TEXT_COLUMN_BYTES = 110_000, 180_000
"""What each column counts for, however narrow, in a table that DuckDB fills; and in a text file that it parses."""
_THREAD_BYTES = 100 * 10**6
"""With less for each of its threads, DuckDB can fail to sort, or to read JSON."""
_LEAST_COPIES, _COPIES, _SORTING_COPIES = 2.5, 5, 20
"""How many times over a thread holds what it has read: at least, at most, and at most if it sorts the rows."""
_OTHER_CAUSES = (
    "raise `memory_limit`, or lower `threads`: an expression needs about 30 MB on each thread for each kB of a value "
    "that it makes, and an aggregate that runs as SQL holds all the rows of a key"
)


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
        widest = max(self.columns, key=lambda table: max(self.of(table)), default="")
        width = self.of(widest)
        enough = _enough(memory_limit, width._replace(vector=max(width.vector, width.most)))
        return f"`{widest}` has wide rows: {enough}" if enough else _OTHER_CAUSES


def threads_with_room(memory_limit: int, at_once: int) -> int:
    """How many of DuckDB's can each read so many bytes at a time. It is none only if even one would surely fail."""
    share = max(duckdb_memory(memory_limit), _THREAD_BYTES)
    return 0 if _LEAST_COPIES * at_once > share else max(share // max(_COPIES * at_once, _THREAD_BYTES), 1)


class TooWideError(PitjoinError):
    """DuckDB has no room for one vector of a table."""

    def __init__(self, table: str, width: Width, memory_limit: int) -> None:
        problem = f"`{table}` has wide rows, of which about {width.at_once / 1e6:,.0f} MB are read at once"
        help = f"{_enough(memory_limit, width)}; or save it as Parquet in smaller row groups"
        super().__init__(unusable(f"{problem}: too much for the memory limit", help).findings)


def _enough(memory_limit: int, width: Width) -> str:
    """The limits that would do; nothing if this is one already."""
    shares = _COPIES * width.at_once, _SORTING_COPIES * width.vector
    reading, sorting = (math.ceil(limit_for_duckdb(share) / 1e8) * 10**8 for share in shares)
    if reading <= memory_limit:
        return f'set `memory_limit` to "{sorting // 10**6}MB"' if sorting > memory_limit else ""
    where_sorted = f' ("{sorting // 10**6}MB" for versions or the SQL engine)' if sorting > reading else ""
    return f'set `memory_limit` to "{reading // 10**6}MB"{where_sorted}'
