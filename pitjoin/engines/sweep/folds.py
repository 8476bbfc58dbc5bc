"""Aggregates that can be put together from those of smaller sets: counts, sums, extremes, moments and decay."""

from collections.abc import Callable
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, floats, to_arrow, view
from pitjoin.engines.sweep.frames import Frame
from pitjoin.engines.sweep.kernels import folding
from pitjoin.engines.sweep.values import EXACT, Values
from pitjoin.planning.steps import NEVER, Measure

LIMB_BITS = 16
"""Sums of this many bits stay exact in a float for any number of facts that fits in memory."""


class Moments(NamedTuple):
    """For each decision. `s1` to `s4` sum the powers of each value's distance from `pivot`, which is one of them."""

    n: Array
    total: Array
    least: Array
    most: Array
    pivot: Array
    s1: Array
    s2: Array
    s3: Array
    s4: Array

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


FORMULAS: dict[str, Callable[[Moments], Array]] = {
    "mean": lambda moments: moments.total / moments.n,
    "std": lambda moments: np.sqrt(moments.variance()),
    "var": Moments.variance,
    "skew": Moments.skew,
    "kurtosis": Moments.kurtosis,
}


def moments(frame: Frame, measure: Measure) -> pa.Array:
    aggregate = measure.aggregate
    if aggregate.gives == "count" or measure.value is None:
        return to_arrow(frame.counts(measure.value))
    values = frame.part.values(measure.value)
    if aggregate.gives == "total":
        return _total(frame, measure, values)
    if aggregate.name in FORMULAS:
        return floats(FORMULAS[aggregate.name](_moments(frame, values.numbers)))
    return _extreme(frame, measure, values, smallest=aggregate.name in ("min", "since_first"))


def decay(frame: Frame, measure: Measure) -> pa.Array:
    part, half_life = frame.part, float(measure.half_life or 0)
    numbers, key = part.values(str(measure.value)).numbers, ("decay", measure.value, half_life)
    n, total, weight, newest = frame.once(key, lambda: _fold(frame, numbers, folding.DECAY, half_life))[:4]
    if not measure.aggregate.scales_with_age:
        return floats(total / weight)
    seen, now = np.flatnonzero(n), part.edges[measure.bounds.end] if measure.bounds.end else part.t
    event = frame.runs().of(part.event)[newest[seen].astype(np.int64)]
    decayed = np.zeros(len(n))
    decayed[seen] = total[seen] * np.exp2((event - now[seen]) / half_life)
    return floats(decayed)


def trend(frame: Frame, measure: Measure) -> pa.Array:
    n, _, _, x, y, xx, xy = _fold(frame, frame.part.values(str(measure.value)).numbers, folding.TREND)[:7]
    slope = (xy - x * (y / n)) / (xx - x * (x / n)) * frame.part.lookup.ticks_per_day
    return to_arrow(slope, np.isfinite(slope))


def _extreme(frame: Frame, measure: Measure, values: Values, smallest: bool) -> pa.Array:
    direct = pa.types.is_floating(values.type) or values.magnitude < EXACT
    name = ("ranks", measure.value)
    numbers = values.unscaled if direct else frame.once(name, lambda: np.where(values.ranks < 0, np.nan, values.ranks))
    folded = _moments(frame, numbers)
    extreme, seen = folded.least if smallest else folded.most, folded.n > 0
    if pa.types.is_floating(values.type):
        return to_arrow(extreme, seen).cast(values.type)
    integers = np.where(seen, extreme, -1).astype(np.int64)
    return values.from_integers(integers, seen) if direct else values.from_ranks(integers)


def _total(frame: Frame, measure: Measure, values: Values) -> pa.Array:
    if pa.types.is_floating(values.type):
        return floats(_moments(frame, values.numbers).total)
    if values.magnitude * len(values.array) < EXACT:
        low = _moments(frame, values.unscaled).total.astype(np.int64)
        high = low >> 63
    else:
        low, high = _wide_total(frame, values)
    if measure.type == "BIGINT":
        if not np.array_equal(high, low >> 63):
            raise _too_large(measure)
        return to_arrow(low)
    return _decimals(measure, low, high, getattr(values.type, "scale", 0))


def _decimals(measure: Measure, low: Array, high: Array, scale: int) -> pa.Array:
    decimals = to_arrow(np.column_stack([low, high]), kind=pa.decimal128(38, scale))
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        raise _too_large(measure) from None
    return decimals


def _too_large(measure: Measure) -> duckdb.Error:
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
            carry += Moments(*_fold(frame, numbers)).total.astype(np.int64)
        digits[:, place] = carry
        carry >>= LIMB_BITS
    low, high = digits.view(np.int64).T
    return low, np.where(carry == high >> 63, high, NEVER)


def _moments(frame: Frame, numbers: Array) -> Moments:
    """`numbers` must live as long as the frame, which remembers the result by their identity."""
    return frame.once(("moments", id(numbers)), lambda: Moments(*_fold(frame, numbers)))


def _fold(frame: Frame, numbers: Array, kind: int = folding.MOMENTS, half_life: float = 0.0) -> Array:
    """One row for each field of the state, one column for each decision."""
    runs, decisions = frame.runs(), frame.decisions
    event = frame.part.event if kind == folding.MOMENTS else runs.of(frame.part.event)
    states, result = np.empty(4 * decisions * folding.FIELDS), np.empty(decisions * folding.FIELDS)
    facts = (len(runs.low), runs.low, runs.high, runs.of(numbers), kind, event, half_life)
    folding.fold(*facts, decisions, frame.once("blocks", lambda: _blocks(frame)), states, result)
    return result.reshape(folding.FIELDS, decisions)


def _blocks(frame: Frame) -> Array:
    runs, block_ends = frame.runs(), np.zeros(frame.decisions + 1, np.int32)
    folding.cut_blocks(len(runs.low), runs.low, runs.high, frame.decisions, block_ends)
    return block_ends
