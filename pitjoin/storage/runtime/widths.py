"""How wide the values of the open tables are.

DuckDB takes a *vector* of 2,048 rows at a time however wide they are, and a whole page of each Parquet column. So
these set how many threads it has room for, and the least memory that it can do with.
"""

import math
from dataclasses import dataclass

from pitjoin.storage.runtime.limits import duckdb_memory, limit_for_duckdb

VECTOR_ROWS = 2048
_THREAD_BYTES = 100 * 10**6
"""With less for each of its threads, DuckDB can fail to sort, or to read JSON."""
_COPIES = 2.5
"""How many times over a thread holds what it has read."""


@dataclass
class Widths:
    """Estimates in bytes, each for the table in which it is largest. Only the columns that are read count."""

    row: int = 1
    vector: int = 0
    at_once: int = 1
    """What one thread reads at a time."""
    source: str = ""
    """The table with the largest `at_once`."""

    def note(self, source: str, rows: int, row_bytes: float, page_bytes: int) -> None:
        """`source` has a run of so many rows of about that width."""
        vector = int(min(rows, VECTOR_ROWS) * row_bytes)
        self.row, self.vector = max(self.row, int(row_bytes)), max(self.vector, vector)
        if (at_once := max(vector, page_bytes)) > self.at_once:
            self.at_once, self.source = at_once, source

    def threads(self, memory_limit: int) -> int:
        """How many of DuckDB's surely have room, which may be none."""
        return int(duckdb_memory(memory_limit) // max(_COPIES * self.at_once, _THREAD_BYTES))

    def advice(self, memory_limit: int) -> str:
        """For a build that has run out of memory."""
        if self.threads(memory_limit):
            return "raise `memory_limit`, or lower `threads`"
        enough = math.ceil(limit_for_duckdb(_COPIES * self.at_once) / 1e6)
        return (
            f"`{self.source}` has wide values, of which about {self.at_once / 1e6:,.0f} MB are read at once: "
            f'set `memory_limit` to "{enough}MB", or save it as Parquet in smaller row groups'
        )
