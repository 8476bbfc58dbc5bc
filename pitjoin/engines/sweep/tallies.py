"""Aggregates that need to know how often each value is in view: distinct counts, quantiles and the mode."""

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, floats, to_arrow
from pitjoin.engines.sweep.kernels import tallying
from pitjoin.engines.sweep.part import Part, Runs
from pitjoin.planning.steps import Measure

Changes = tuple[int, Array, Array, Array, Array]
"""How many decisions; the ranks that come into view, and where each decision's end; the same for those that leave."""


def distinct(part: Part, measure: Measure) -> pa.Array:
    codes = part.values(str(measure.value)).codes
    low, high = part.runs(measure.bounds.reach)
    arrivals = part.once("arrivals", lambda: _by_decision(part, low))
    counts = np.zeros(len(part.t) + 1, np.int64)
    reach = np.zeros(codes.max(initial=0) + 1, np.int32)
    tallying.count_distinct(len(codes), arrivals, low, high, codes, reach, len(part.t), counts)
    return to_arrow(counts[:-1])


def quantile(part: Part, measure: Measure) -> pa.Array:
    values = part.values(str(measure.value))
    ladder = part.once(("ladder", measure.value), lambda: values.numbers[values.examples])
    sizes = [len(ladder) + 1]
    while sizes[-1] > tallying.FAN:
        sizes.append(-(-sizes[-1] // tallying.FAN))
    levels = np.cumsum([0, *(size + tallying.FAN for size in sizes)])
    result = np.empty(len(part.t))
    fraction, counts = float(measure.aggregate.parameter or 0), np.zeros(levels[-1], np.int32)
    tallying.quantile(*_changes(part, measure), ladder, fraction, len(sizes), levels, counts, result)
    return floats(result)


def mode(part: Part, measure: Measure) -> pa.Array:
    values = part.values(str(measure.value))
    result = np.empty(len(part.t), np.int32)
    ranks = len(values.examples) + 1
    tallying.mode(*_changes(part, measure), ranks, np.zeros(2 * ranks, np.int64), result)
    return values.from_ranks(result)


def _changes(part: Part, measure: Measure) -> Changes:
    def compute() -> Changes:
        runs, ranks = part.runs(measure.bounds.reach, measure.value), part.values(str(measure.value)).ranks
        return len(part.t), *_grouped(part, ranks, runs.low, runs), *_grouped(part, ranks, runs.high, runs)

    return part.once(("changes", measure.value, measure.bounds.reach), compute)


def _by_decision(part: Part, low: Array) -> Array:
    """The facts in order of the first decision that sees them."""
    facts = np.arange(len(low), dtype=np.int32)
    return facts if (low[1:] >= low[:-1]).all() else _grouped(part, facts, low, Runs(low, low + 1))[0]


def _grouped(part: Part, items: Array, at: Array, runs: Runs) -> tuple[Array, Array]:
    grouped, ends = np.empty_like(items), np.zeros(len(part.t) + 2, np.int32)
    tallying.group(len(items), at, *runs, items, len(part.t), grouped, ends)
    return grouped, ends
