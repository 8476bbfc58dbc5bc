"""How the memory limit is shared out. DuckDB keeps to a third of it."""

from pitjoin.planning.steps import Lookup, Measure, Program, Projection

SPINE_SHARE = 0.2
SWEEP_SHARE = 0.4
MOST_CHUNK_ROWS = 2**20


def width(measure: Measure) -> int:
    """A fair guess at the bytes of one result."""
    item = 16 if measure.type.startswith("DECIMAL") else 32 if measure.type.startswith(("VARCHAR", "BLOB")) else 8
    return item * int(measure.aggregate.parameter or 1) if measure.aggregate.gives == "list" else item


def chunk_rows(program: Program, memory_limit: int) -> int:
    """How many rows of the spine are worked on, and written, at once."""
    measured = sum(width(measure) for step in program.steps if isinstance(step, Lookup) for measure in step.measures)
    projected = sum(8 * len(step.columns) for step in program.steps if isinstance(step, Projection))
    row = 64 + max(measured + projected, 8 * len(program.outputs))
    return min(max(memory_limit // 12 // row, 1), MOST_CHUNK_ROWS)
