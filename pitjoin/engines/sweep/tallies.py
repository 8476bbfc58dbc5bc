"""Aggregates that need to know how often each value is in view: distinct counts, quantiles and the mode."""

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, floats, to_arrow
from pitjoin.engines.sweep.kernels import tallying
from pitjoin.engines.sweep.part import Part
from pitjoin.planning.steps import Measure


def distinct(part: Part, measure: Measure) -> pa.Array:
    codes = part.values(str(measure.value)).codes
    low, high = part.runs(measure.window)
    arrivals = part.once("arrivals", lambda: _by_decision(part, low))
    counts = np.zeros(len(part.t) + 1, np.int64)
    tallying.count_distinct(arrivals, low, high, codes, np.zeros(codes.max(initial=0) + 1, np.int32), counts)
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
    tallying.quantile(*_changes(part, measure), ladder, fraction, levels[:-1], counts, result)
    return floats(result)


def mode(part: Part, measure: Measure) -> pa.Array:
    values = part.values(str(measure.value))
    result = np.empty(len(part.t), np.int32)
    tallying.mode(*_changes(part, measure), np.zeros(2 * len(values.examples) + 2, np.int64), result)
    return values.from_ranks(result)


def _changes(part: Part, measure: Measure) -> tuple[Array, ...]:
    """The ranks that come into view and where each decision's end among them; then the same for those that leave."""

    def compute() -> tuple[Array, ...]:
        low, high = part.runs(measure.window, measure.value)
        ranks = part.values(str(measure.value)).ranks
        changes: list[Array] = []
        for at in (low, high):
            changes += [np.empty(len(ranks), np.int32), np.zeros(len(part.t) + 2, np.int32)]
            tallying.group(at, low, high, ranks, *changes[-2:])
        return tuple(changes)

    return part.once(("changes", measure.value, measure.window), compute)


def _by_decision(part: Part, low: Array) -> Array:
    """The facts in order of the first decision that sees them."""
    facts = np.arange(len(low), dtype=np.int32)
    if (low[1:] >= low[:-1]).all():
        return facts
    ordered = np.empty_like(facts)
    tallying.group(low, low, low + 1, facts, ordered, np.zeros(len(part.t) + 2, np.int32))
    return ordered
