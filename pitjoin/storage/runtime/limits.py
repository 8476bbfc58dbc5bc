"""How much of the machine a build may use. DuckDB's own defaults say what the machine, or its container, has."""

import os
import re

import duckdb
from pydantic import ByteSize, TypeAdapter, ValidationError

from pitjoin.findings import unusable

LEAST_MEMORY = 400 * 10**6
"""Python and its libraries take half of this."""
SMALL_LIMIT = 10**9
"""Under this, the few hundred megabytes that libraries take or keep as they please would be too much."""
MOST_THREADS = 1024
MOST_ARRAY_BYTES = 2**30
"""Well within the 2 GiB of text that one Arrow array can hold."""
_DUCKDB_FRACTION = 0.8
"""How much of the memory DuckDB allows itself by default."""


def memory_bytes(limit: int | str) -> int:
    """A size, as a number of bytes or with a unit.

    >>> memory_bytes("2GB"), memory_bytes("0.5 GiB"), memory_bytes("2g")
    (2000000000, 536870912, 2000000000)
    """
    try:
        count = TypeAdapter(ByteSize).validate_python(re.sub("(?i)(?<=[kmgti])$", "B", str(limit)[:60]))
    except ValidationError:
        raise unusable(f"{limit!r:.60} is not a memory limit", 'write one like "2GB" or "512MiB"') from None
    if count < LEAST_MEMORY:
        raise unusable(f"a memory limit of {limit} is too little to work in", "allow at least 400MB")
    return min(int(count), 2**60)


def default_memory(connection: duckdb.DuckDBPyConnection) -> int:
    """Half of what there is, going by a connection whose limit has not been set."""
    [(limit,)] = connection.execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()
    return max(int(limit / _DUCKDB_FRACTION / 2), LEAST_MEMORY)


def duckdb_memory(memory_limit: int) -> int:
    """DuckDB's share of the limit."""
    return min(memory_limit // 3, (memory_limit - LEAST_MEMORY // 2) // 2)


def limit_for_duckdb(share: float) -> float:
    """The reverse of `duckdb_memory`."""
    return max(3 * share, 2 * share + LEAST_MEMORY // 2)


def thread_count(threads: int | None, connection: duckdb.DuckDBPyConnection | None = None) -> int:
    """By default, one for each core that this process may use, going by a connection whose threads are not set."""
    if threads is None:
        [(cores,)] = (connection or duckdb.connect()).execute("SELECT current_setting('threads')").fetchall()
        return int(min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores)
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise unusable(f"{threads!r:.60} is not a number of threads", f"give a whole number from 1 to {MOST_THREADS}")
    return threads
