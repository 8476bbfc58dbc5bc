"""Aggregates that pick facts by their order: latest, first, last, the nth newest and the last few."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.aggregation.frames import Frame
from pitjoin.engines.sweep.aggregation.runs import Runs
from pitjoin.engines.sweep.arrays import Array, lists, to_arrow
from pitjoin.engines.sweep.kernels import runs as kernels
from pitjoin.planning.steps import Measure


class Picked(NamedTuple):
    facts: Array
    """One for each decision, or -1."""
    offsets: Array | None = None
    """If set, decision `i` has instead the facts from `offsets[i]` up to `offsets[i + 1]`."""


def place(measure: Measure) -> int:
    """Which fact, counting from the newest, a measure picks."""
    aggregate = measure.aggregate
    return int(aggregate.parameter or 1) if aggregate.ordered and aggregate.gives == "value" else 1


def skipped(measure: Measure) -> str | None:
    """The column whose NULLs it passes over."""
    return measure.value if measure.aggregate.skips_null else None


def pick(choose: Callable[[Frame, Measure], Picked], frame: Frame, measure: Measure) -> pa.Array:
    if measure.value is None:
        seen = frame.counts() >= place(measure)
        return to_arrow(seen, seen)
    key = (measure.aggregate, frame.skipping(skipped(measure)))
    facts, offsets = frame.once(key, lambda: choose(frame, measure))
    values = frame.part.output(measure.value, frame.tie_break.stand_ins[facts] if frame.tie_break else facts)
    return values if offsets is None else lists(values, offsets)


def oldest(frame: Frame, measure: Measure) -> Picked:
    return Picked(_painted(frame.ordered(skipped(measure)), False, np.arange(frame.decisions + 1)))


def newest(frame: Frame, measure: Measure) -> Picked:
    runs = frame.ordered(skipped(measure))
    if measure.aggregate.gives == "list":
        lengths = np.minimum(frame.counts(skipped(measure)), int(measure.aggregate.parameter or 1))
        offsets = np.append(0, lengths.astype(np.int64).cumsum())
        return Picked(_painted(runs, True, offsets), offsets)
    if (nth := place(measure)) > 1:
        return Picked(np.where(frame.counts() >= nth, oldest(frame.newest(nth), measure).facts, -1))
    if not runs.is_queue:
        return Picked(_painted(runs, True, np.arange(frame.decisions + 1)))
    slots = np.full(frame.decisions + 1, -1, np.int32)
    kernels.newest(len(runs.low), runs.low, runs.high, frame.decisions, slots)
    return Picked(_facts(runs, slots[:-1]))


def _painted(runs: Runs, backward: bool, offsets: Array) -> Array:
    slots, onward = np.full(offsets[-1], -1, np.int32), np.arange(len(offsets), dtype=np.int32)
    kernels.paint(len(runs.low), backward, runs.low, runs.high, offsets, offsets.copy(), onward, slots)
    return _facts(runs, slots)


def _facts(runs: Runs, slots: Array) -> Array:
    return slots if runs.facts is None else np.append(runs.facts, -1).take(slots)
