"""Aggregates that pick facts by their order: latest, first, last, the nth newest and the last few."""

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, lists, take, to_arrow
from pitjoin.engines.sweep.frames import Frame
from pitjoin.engines.sweep.kernels import runs as kernels
from pitjoin.planning.steps import Measure


def place(measure: Measure) -> int:
    """Which fact, counting from the newest, a measure picks."""
    aggregate = measure.aggregate
    return int(aggregate.parameter or 1) if aggregate.ordered and aggregate.gives == "value" else 1


def pick(frame: Frame, measure: Measure) -> pa.Array:
    aggregate, nth = measure.aggregate, place(measure)
    if measure.value is None:
        seen = frame.counts() >= nth
        return to_arrow(seen, seen)
    values = frame.part.values(measure.value)
    skipped = measure.value if aggregate.skips_null and values.valid is not None else None
    if aggregate.gives == "list":
        offsets = np.append(0, np.minimum(frame.counts(skipped), int(aggregate.parameter or 1)).cumsum())
        return lists(take(values.array, _facts(frame, skipped, True, offsets)), offsets)
    if nth > 1:
        facts = frame.once(("nth", nth), lambda: _nth(frame, nth))
    else:
        newest = aggregate.name != "first"
        facts = frame.once(("pick", skipped, newest), lambda: _facts(frame, skipped, newest))
    return take(values.array, facts)


def _nth(frame: Frame, nth: int) -> Array:
    return np.where(frame.counts() >= nth, _facts(frame.newest(nth), None, False), -1)


def _facts(frame: Frame, skipped: str | None, newest: bool, offsets: Array | None = None) -> Array:
    """The fact in each slot, or -1. `offsets` says where each decision's slots start; by default each has one."""
    runs = frame.ordered(skipped)
    slots = np.full((frame.decisions if offsets is None else offsets[-1]) + 1, -1, np.int32)
    if offsets is None and newest and runs.is_queue:
        kernels.newest(len(runs.low), runs.low, runs.high, frame.decisions, slots)
    else:
        offsets = np.arange(frame.decisions + 1) if offsets is None else offsets
        onward = np.arange(len(offsets), dtype=np.int32)
        kernels.paint(len(runs.low), newest, runs.low, runs.high, offsets, offsets.copy(), onward, slots)
    return slots[:-1] if runs.facts is None else np.append(runs.facts, -1)[slots[:-1]]
