"""Aggregates that can be put together from those of smaller sets: counts, sums, extremes, moments and decay."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.aggregation.frames import Frame
from pitjoin.engines.sweep.arrays import Array, floats, to_arrow, view
from pitjoin.engines.sweep.kernels import folding
from pitjoin.engines.sweep.values import EXACT, Values
from pitjoin.planning.steps import NEVER, Measure

LIMB_BITS = 16
"""Sums of this many bits stay exact in a float for any number of facts that fits in memory."""
_ABSENT = np.empty(0)
"""Stands for a field that a narrower kind of fold does not have."""


class Moments(NamedTuple):
    """For each decision. `s1` to `s4` sum the powers of each value's distance from `pivot`, which is one of them."""

    n: Array
    total: Array
    lost: Array
    least: Array
    most: Array
    pivot: Array = _ABSENT
    s1: Array = _ABSENT
    s2: Array = _ABSENT
    s3: Array = _ABSENT
    s4: Array = _ABSENT

    def smallest(self) -> Array:
        return self.least

    def largest(self) -> Array:
        return self.most

    def deviation(self) -> Array:
        return np.sqrt(self.variance())

    def variance(self) -> Array:
        finite = np.isfinite(self.least) & np.isfinite(self.most)
        squares = np.where(np.isinf(self.s2), np.inf, np.maximum(self.s2 - self.s1 * (self.s1 / self.n), 0))
        return np.where(finite & (self.n > 1), squares / (self.n - 1), np.nan)

    def skew(self) -> Array:
        n, shift = self.n, self.s1 / self.n
        cubes = self.s3 - shift * (3 * self.s2 - 2 * shift * self.s1)
        return np.where(n > 2, n / ((n - 1) * (n - 2)) * cubes / self.variance() ** 1.5, np.nan)

    def kurtosis(self) -> Array:
        n, shift = self.n, self.s1 / self.n
        fourths = self.s4 - shift * (4 * self.s3 - shift * (6 * self.s2 - 3 * shift * self.s1))
        excess = n * (n + 1) / (n - 1) * fourths / self.variance() ** 2 - 3 * (n - 1) ** 2
        return np.where(n > 3, excess / ((n - 2) * (n - 3)), np.nan)


def count(frame: Frame, measure: Measure) -> pa.Array:
    return to_arrow(frame.counts(measure.value).astype(np.int64, copy=False))


def mean(frame: Frame, measure: Measure) -> pa.Array:
    sums = _so_far(frame, measure, folding.SUMS)
    return floats(_compensated(sums) / sums[0])


def _compensated(sums: Array) -> Array:
    """The totals with what rounding took from them, which is NaN where they are infinite."""
    totals: Array = np.where(np.isfinite(sums[2]), sums[1] + sums[2], sums[1])
    return totals


def moment(formula: Callable[[Moments], Array], kind: int, frame: Frame, measure: Measure) -> pa.Array:
    return floats(formula(Moments(*_so_far(frame, measure, kind))))


def decayed_mean(frame: Frame, measure: Measure) -> pa.Array:
    totals, weights = _so_far(frame, measure, folding.DECAY)[3:]
    return floats(totals / weights)


def decayed_sum(frame: Frame, measure: Measure) -> pa.Array:
    n, high, low, totals, _ = _so_far(frame, measure, folding.DECAY)
    now = frame.part.edges[measure.bounds.end] if measure.bounds.end else frame.part.t
    ages = ((now & ~folding.LOW_BITS) - high) + ((now & folding.LOW_BITS) - low)
    return floats(np.where(n > 0, totals * np.exp2(-ages / (measure.half_life or 0)), 0))


def trend(frame: Frame, measure: Measure) -> pa.Array:
    n, _, _, _, x, y, xx, xy = _so_far(frame, measure, folding.TREND)
    slope = (xy - x * (y / n)) / (xx - x * (x / n)) * frame.part.lookup.ticks_per_day
    return to_arrow(slope, np.isfinite(slope))


def extreme(field: Callable[[Moments], Array], frame: Frame, measure: Measure) -> pa.Array:
    part, name = frame.part, str(measure.value)
    values = part.values(name)
    direct = pa.types.is_floating(values.type) or values.magnitude < EXACT
    ranks = partial(part.once, ("ranks", name), lambda: np.where(values.ranks < 0, np.nan, values.ranks))
    folded = Moments(*_kept(frame, name, values.unscaled if direct else ranks(), folding.EXTREMES))
    found, seen = field(folded), folded.n > 0
    if pa.types.is_floating(values.type):
        return to_arrow(found, seen).cast(values.type)
    integers = np.where(seen, found, -1).astype(np.int64)
    return values.from_integers(integers, seen) if direct else part.output(name, values.rows_with(integers))


def total(frame: Frame, measure: Measure) -> pa.Array:
    name = str(measure.value)
    values = frame.part.values(name)
    if pa.types.is_floating(values.type):
        return floats(_compensated(_so_far(frame, measure, folding.SUMS)))
    if values.magnitude * len(values.array) < EXACT:
        low = _kept(frame, name, values.unscaled, folding.SUMS)[1].astype(np.int64)
        high = low >> 63
    else:
        low, high = _wide_total(frame, values)
    if measure.type == "BIGINT":
        if not np.array_equal(high, low >> 63):
            raise too_large(measure)
        return to_arrow(low)
    return _decimals(measure, low, high, getattr(values.type, "scale", 0))


def _decimals(measure: Measure, low: Array, high: Array, scale: int) -> pa.Array:
    decimals = to_arrow(np.column_stack([low, high]), kind=pa.decimal128(38, scale))
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        raise too_large(measure) from None
    return decimals


def too_large(measure: Measure) -> duckdb.Error:
    """The error that the SQL engine gives, so that a build reports it in the same way."""
    return duckdb.OutOfRangeException(f"a sum is too large for {measure.type}")


def _wide_total(frame: Frame, values: Values) -> tuple[Array, Array]:
    """The low and high words of exact 128-bit sums, by long addition. A sum past that range is held at its end."""
    if values.integers is not None:
        words = values.integers
    else:
        words = view(values.array.cast(pa.decimal128(38, getattr(values.type, "scale", 0))))
    limbs = words.view(np.uint16).reshape(len(values.array), -1) if len(words) else np.empty((0, 1), np.uint16)
    digits = np.empty((frame.decisions, 128 // LIMB_BITS), np.uint16)
    carry = np.zeros(frame.decisions, np.int64)
    for place in range(digits.shape[1]):
        if place < limbs.shape[1]:
            limb = limbs[:, place].astype(np.int16 if place == limbs.shape[1] - 1 else np.uint16)
            numbers = np.where(True if values.valid is None else values.valid, limb, np.nan)
            carry += _fold(frame, numbers, folding.SUMS)[1].astype(np.int64)
        digits[:, place] = carry
        carry >>= LIMB_BITS
    low, high = digits.view(np.int64).T
    return low, np.where(carry == high >> 63, high, NEVER)


def _so_far(frame: Frame, measure: Measure, kind: int) -> Array:
    """The fold of the measure's values: in these facts, and in any portions of facts that came before them."""
    name, half_life = str(measure.value), float(measure.half_life or 0) if kind == folding.DECAY else 0.0
    folded = _kept(frame, name, frame.part.values(name).numbers, kind, half_life)[: folding.fields(kind)]
    if (earlier := frame.part.earlier_folds) is None:
        return folded
    if measure.name in earlier:
        folding.merge(kind, half_life, frame.decisions, folded.ravel(), earlier[measure.name].ravel())
    return earlier.setdefault(measure.name, folded.copy())


def _kept(frame: Frame, name: str, numbers: Array, kind: int, half_life: float = 0.0) -> Array:
    """`numbers` must live as long as the frame, which remembers the fold by their identity."""
    folds = frame.folds(name, half_life)
    kind = next((wider for wider in range(kind, folding.DECAY) if folds.known((id(numbers), wider, 0.0))), kind)
    folded = folds.once((id(numbers), kind, half_life), lambda: _fold(frame, numbers, kind, half_life))
    frame.counts(name, found=folded[0])
    return folded


def _fold(frame: Frame, numbers: Array, kind: int, half_life: float = 0.0) -> Array:
    """One row for each field of the state, one column for each decision."""
    runs, decisions, fields = frame.runs(), frame.decisions, folding.fields(kind)
    event = frame.part.exact_event if kind == folding.TREND else frame.part.event
    event = runs.of(event) if kind in (folding.DECAY, folding.TREND) else event
    states, result = np.empty(4 * decisions * fields), np.empty(decisions * fields)
    facts = (len(runs.low), runs.low, runs.high, runs.of(numbers), event)
    folding.fold(kind, half_life, *facts, decisions, frame.once("blocks", lambda: _blocks(frame)), states, result)
    return result.reshape(fields, decisions)


def _blocks(frame: Frame) -> Array:
    runs, block_ends = frame.runs(), np.zeros(frame.decisions + 1, np.int32)
    folding.cut_blocks(len(runs.low), runs.low, runs.high, frame.decisions, block_ends)
    return block_ends
