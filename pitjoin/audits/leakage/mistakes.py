"""Which known mistake, if any, gives the wrong values of a column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.differences import Mask, Places, differs, rounding
from pitjoin.builds.job import Job
from pitjoin.planning.binding import feature
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import Plan
from pitjoin.planning.readings import LEAKY, Reading
from pitjoin.planning.templates import aliased
from pitjoin.rules.nodes import DerivedNode, KeyedNode, LookupNode, Node, TargetMeanNode
from pitjoin.rules.timing import columns_of
from pitjoin.specs.quoting import identifier

SAMPLE = 1_000
"""How many of a column's wrong rows, and how many other rows, each mistaken reading is tried on."""
EXPLAINED = 0.9
"""The share of the wrong values that a reading must give."""


def read_as(job: Job, nodes: Sequence[Node], reading: Reading, selection: Selection) -> pa.Table:
    """A column for each feature, and a row for each decision of the selection."""
    plan = Plan(nodes, job.binding, reading, selection)
    columns = [plan.written[node.name][1] if node.name in plan.written else feature(node.name) for node in nodes]
    values = pa.concat_tables(job.runner.run(plan.program).parts(columns))
    return values.rename_columns([node.name for node in nodes])


def can_matter(job: Job, reading: Reading, nodes: Sequence[Node]) -> bool:
    """Whether each of a reading's mistakes has something to bite on, so that no simpler reading is the same."""
    traced = [job.resolved.traced(node) for node in nodes]
    if reading.future:
        return not reading.windows or any(isinstance(node, KeyedNode) and node.extent.reach for node in nodes)
    times = (pair for lineage in traced if lineage.lookups for pair in lineage.times())
    if reading.own_day and not any(job.binding.is_daily(table, time) for table, time in times):
        return False
    timings = [read.timing for lineage in traced for read in lineage.reads]
    means = any(isinstance(node, TargetMeanNode) for node in nodes)
    looks_up = means or any(isinstance(node, LookupNode) for node in nodes)
    lagged = any(lag.total for lineage in traced for lag, _ in lineage.lags())
    changes = any(base.arrival or base.snapshot or base.commits for node in nodes for base in node.table.bases)
    revised = means or changes or any(n.own_event or n.own_lag for n in nodes) or any(t.masked for t in timings)
    return (reading.lags or lagged) and (not reading.today or revised) and (not reading.own_instant or looks_up)


def mistakes(
    job: Job, suspects: Mapping[Node, Mask], found: pa.Table, rebuilt: pa.Table, positions: Places
) -> dict[str, Reading]:
    """The mistake behind each suspect: one that gives its wrong values, and of those, the most of the others."""
    samples = (_spread(np.flatnonzero(mask)) for mask in suspects.values())
    rows = np.unique(np.concatenate([_spread(np.arange(len(found))), *samples]))
    rows = rows[np.argsort(positions[rows])]
    selection = replace(job.selection, only=tuple(positions[rows].tolist()))
    found, fits, readings = found.take(rows), dict.fromkeys(suspects, 0.0), {}
    for reading in LEAKY:
        nodes = [node for node in suspects if fits[node] < 1 and can_matter(job, reading, job.resolved.lineage([node]))]
        values = read_as(job, nodes, reading, selection) if nodes else {}
        for node in nodes:
            if (fit := _fit(found[node.name], values[node.name], suspects[node][rows])) > fits[node]:
                fits[node], readings[node.name] = fit, reading
    for node in job.nodes:
        if isinstance(node, DerivedNode) and node in suspects and node.name not in readings:
            inherited = next((readings[name] for name in node.needs if name in readings), None)
            if inherited and _follows_from(job, node, found, rebuilt.take(rows), suspects[node][rows]):
                readings[node.name] = inherited
    return readings


def _fit(theirs: pa.ChunkedArray, mistaken: pa.ChunkedArray, wrong: Mask) -> float:
    """The share of rows that agree, or 0 if the wrong ones do not. Their blanks may have been filled in."""
    agrees = ~differs(theirs, mistaken, rounding(theirs))
    blank = mistaken.is_null().to_numpy(zero_copy_only=False)
    explained = agrees[wrong].mean() >= EXPLAINED or ((agrees | blank).all() and (agrees & wrong & ~blank).any())
    return float(agrees.mean()) if explained else 0.0


def _follows_from(job: Job, node: Node, found: pa.Table, rebuilt: pa.Table, wrong: Mask) -> bool:
    """Whether a `Derived` follows from the table's own columns, of which some may leak and some not."""
    binding, names = job.binding, columns_of(node.value)
    inputs = pa.table({name: (found if name in found.column_names else rebuilt)[name] for name in names})
    typed = {feature(name): f"TRY_CAST({identifier(name)} AS {binding.types[name]})" for name in names}
    value = binding.defaulted(node, binding.derived(node)).sql
    query = f"SELECT {value} FROM (SELECT {aliased(typed)} FROM {job.database.register('inputs', inputs)})"
    try:
        return _fit(found[node.name], job.database.arrow(query).column(0), wrong) > 0
    except (duckdb.DataError, duckdb.BinderException, duckdb.InvalidInputException):
        return False


def _spread(rows: Places) -> Places:
    return rows[:: len(rows) // SAMPLE + 1]
