"""Aggregates that need to know how often each value is in view: distinct counts, quantiles, the commonest..."""

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.aggregation.frames import Frame
from pitjoin.engines.sweep.aggregation.runs import Changes, is_rising, tally
from pitjoin.engines.sweep.arrays import Array, floats, lists, to_arrow
from pitjoin.engines.sweep.kernels import ranking, tallying
from pitjoin.engines.sweep.sorting import by_group
from pitjoin.planning.steps import Measure


def distinct(frame: Frame, measure: Measure) -> pa.Array:
    return to_arrow(_distinct(frame, str(measure.value)))


def quantile(frame: Frame, measure: Measure) -> pa.Array:
    """Of the values, or for `mad`, of their distances from their median."""
    values, of_distances = frame.part.values(str(measure.value)), measure.aggregate.kernel == "mad"
    ladder = frame.part.once(("ladder", measure.value), lambda: values.numbers[values.examples])
    result, fraction = np.empty(frame.decisions), float(measure.aggregate.parameter or 0)
    tallying.quantile(*_changes(frame, measure), ladder, fraction, of_distances, *tally(len(ladder)), result)
    return floats(result)


def quantile_disc(frame: Frame, measure: Measure) -> pa.Array:
    values, result = frame.part.values(str(measure.value)), np.empty(frame.decisions, np.int32)
    parts = round((measure.aggregate.parameter or 0) * tallying.WHOLE)
    tallying.quantile_disc(*_changes(frame, measure), parts, *tally(len(values.examples)), result)
    return frame.part.output(str(measure.value), values.rows_with(result))


def entropy(frame: Frame, measure: Measure) -> pa.Array:
    ranks, result = len(frame.part.values(str(measure.value)).examples) + 1, np.empty(frame.decisions)
    changes = _changes(frame, measure)
    counts = np.arange(len(changes[1]) + 1)
    terms = counts * np.log2(counts.clip(1))
    tallying.entropy(*changes, terms, ranks, np.zeros(ranks, np.int32), np.zeros(2 * ranks), result)
    return floats(result)


def mode(frame: Frame, measure: Measure) -> pa.Array:
    values = frame.part.values(str(measure.value))
    result = np.empty(frame.decisions, np.int32)
    ranks = len(values.examples) + 1
    tallying.mode(*_changes(frame, measure), ranks, np.zeros(2 * ranks, np.int64), result)
    return frame.part.output(str(measure.value), values.rows_with(result))


def top(frame: Frame, measure: Measure) -> pa.Array:
    values, runs = frame.part.values(str(measure.value)), frame.runs(measure.value)
    ranks, count = len(values.examples) + 1, len(runs.low)
    order, starts = by_group(runs.of(values.ranks), ranks)
    runs = runs.take(order)
    weights, rounded = np.ones(count), False
    if measure.weight:
        column = frame.part.values(measure.weight)
        weights, rounded = (
            runs.of(np.where(np.isnan(column.unscaled), 0, column.unscaled)),
            pa.types.is_floating(column.type),
        )
    lengths = np.minimum(_distinct(frame, str(measure.value)), int(measure.aggregate.parameter or 1))
    offsets = np.append(0, lengths.cumsum())
    slots = np.empty(offsets[-1], np.int32)
    changes = runs.changes(np.arange(count, dtype=np.int32), frame.decisions)
    totals = runs.of(values.ranks), weights, starts, np.zeros(2 * count), rounded
    tournament = ranks, np.zeros(ranks, np.int32), np.zeros(ranks), np.full(2 * ranks, -1, np.int32)
    ranking.top(*changes, *totals, *tournament, offsets, slots)
    return lists(frame.part.output(str(measure.value), values.rows_with(slots)), offsets)


def _distinct(frame: Frame, value: str) -> Array:
    runs = frame.runs()
    codes, order = runs.of(frame.part.values(value).codes), np.arange(len(runs.low), dtype=np.int32)
    if not is_rising(runs.low):
        order, ends = runs.grouped(order, runs.low, frame.decisions)
        order = order[: ends[-1]]
    counts, reach = np.zeros(frame.decisions + 1, np.int64), np.zeros(codes.max(initial=0) + 1, np.int32)
    tallying.count_distinct(len(order), order, runs.low, runs.high, codes, reach, frame.decisions, counts)
    return counts[:-1]


def _changes(frame: Frame, measure: Measure) -> Changes:
    runs, ranks = frame.runs(measure.value), frame.part.values(str(measure.value)).ranks
    return frame.once(("changes", measure.value), lambda: runs.changes(runs.of(ranks), frame.decisions))
