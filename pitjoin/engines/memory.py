"""How the memory limit is divided. DuckDB keeps to a third of it."""

import re
import sys

from pitjoin.planning.steps import Lookup, Measure, Program, Projection
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES

LIBRARIES = 230 * 10**6
"""About what Python and its libraries take."""
LATE_LIBRARIES = {"pandas": 70 * 10**6, "numba": 150 * 10**6, "deltalake": 60 * 10**6, "pyiceberg": 60 * 10**6}
"""What each adds once it is loaded. Arrow loads pandas to convert Python's own values; Numba compiles the kernels."""
SPINE_FRACTION = 0.12
SWEEP_FRACTION = 0.66
MOST_CHUNK_ROWS = 2**20
MOST_BATCH_BYTES = 2**24
_NARROW = re.compile(r"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DATE|TIME[A-Z_ ]*")
_WIDE = re.compile(r"DECIMAL\([0-9, ]*\)|U?HUGEINT|INTERVAL")


def allowance(memory_limit: int, fraction: float) -> int:
    """That fraction of the bytes that are left for data."""
    libraries = LIBRARIES + sum(size for name, size in LATE_LIBRARIES.items() if name in sys.modules)
    return max(int(max(memory_limit - libraries, memory_limit // 8) * fraction), 1)


def fixed_width(kind: str) -> int | None:
    """The most bytes that a value of a DuckDB type takes; None for text, lists and whatever else has no bound."""
    return 8 if _NARROW.fullmatch(kind) else 16 if _WIDE.fullmatch(kind) else None


def list_length(measure: Measure) -> int:
    """The most values in one of its results."""
    return int(measure.aggregate.parameter or 1) if measure.aggregate.gives == "list" else 1


def chunk_rows(program: Program, memory_limit: int) -> int:
    """The most rows of the spine that are worked on at once. `chunk_bytes` allows fewer where values are wide."""
    measured = sum(list_length(each) for step in program.steps if isinstance(step, Lookup) for each in step.measures)
    projected = sum(len(step.columns) for step in program.steps if isinstance(step, Projection))
    row = 64 + 8 * max(measured + projected, len(program.outputs))
    return min(max(memory_limit // 12 // row, 1), MOST_CHUNK_ROWS)


def chunk_bytes(memory_limit: int) -> int:
    return min(allowance(memory_limit, 0.08), MOST_ARRAY_BYTES)


def batch_bytes(memory_limit: int) -> int:
    """The size of the tables that are streamed, gathered and spilled. Several are on their way at any time."""
    return min(allowance(memory_limit, 0.015), MOST_BATCH_BYTES)
