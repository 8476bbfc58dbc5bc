"""Aggregates that can be put together from those of smaller sets: counts, sums, extremes, moments and decay."""

from collections.abc import Callable
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, floats, to_arrow, view
from pitjoin.engines.sweep.kernels import folding
from pitjoin.engines.sweep.part import Part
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


def moments(part: Part, measure: Measure) -> pa.Array:
    aggregate = measure.aggregate
    if aggregate.gives == "count" or measure.value is None:
        return to_arrow(part.counts(measure.bounds.reach, measure.value))
    values = part.values(measure.value)
    if aggregate.gives == "total":
        return _total(part, measure, values)
    if aggregate.name in FORMULAS:
        return floats(FORMULAS[aggregate.name](_moments(part, measure, values.numbers)))
    return _extreme(part, measure, values, smallest=aggregate.name in ("min", "since_first"))


def decay(part: Part, measure: Measure) -> pa.Array:
    numbers, half_life = part.values(str(measure.value)).numbers, float(measure.half_life or 0)
    key = ("decay", measure.value, measure.bounds.reach, half_life)
    n, total, weight, newest = part.once(key, lambda: _fold(part, measure.bounds.reach, numbers, half_life))[:4]
    if measure.aggregate.name == "decayed_mean":
        return floats(total / weight)
    seen = np.flatnonzero(n)
    decayed = np.zeros(len(n))
    decayed[seen] = total[seen] * np.exp2((part.event[newest[seen].astype(np.int64)] - part.t[seen]) / half_life)
    return floats(decayed)


def _extreme(part: Part, measure: Measure, values: Values, smallest: bool) -> pa.Array:
    direct = pa.types.is_floating(values.type) or values.magnitude < EXACT
    name = ("ranks", measure.value)
    numbers = values.unscaled if direct else part.once(name, lambda: np.where(values.ranks < 0, np.nan, values.ranks))
    folded = _moments(part, measure, numbers)
    extreme, seen = folded.least if smallest else folded.most, folded.n > 0
    if pa.types.is_floating(values.type):
        return to_arrow(extreme, seen).cast(values.type)
    integers = np.where(seen, extreme, -1).astype(np.int64)
    return values.from_integers(integers, seen) if direct else values.from_ranks(integers)


def _total(part: Part, measure: Measure, values: Values) -> pa.Array:
    if pa.types.is_floating(values.type):
        return floats(_moments(part, measure, values.numbers).total)
    if values.magnitude * len(values.array) < EXACT:
        low = _moments(part, measure, values.unscaled).total.astype(np.int64)
        high = low >> 63
    else:
        low, high = _wide_total(part, measure, values)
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


def _wide_total(part: Part, measure: Measure, values: Values) -> tuple[Array, Array]:
    """The low and high words of exact 128-bit sums, by long addition. A sum past that range is held at its end."""
    if values.integers is not None:
        words = values.integers
    else:
        words = view(values.array.cast(pa.decimal128(38, getattr(values.type, "scale", 0))))
    limbs = words.view(np.uint16).reshape(len(values.array), -1) if len(words) else np.empty((0, 1), np.uint16)
    digits = np.empty((len(part.t), 128 // LIMB_BITS), np.uint16)
    carry = np.zeros(len(part.t), np.int64)
    for place in range(digits.shape[1]):
        if place < limbs.shape[1]:
            limb = limbs[:, place].astype(np.int16 if place == limbs.shape[1] - 1 else np.uint16)
            numbers = np.where(True if values.valid is None else values.valid, limb, np.nan)
            carry += Moments(*_fold(part, measure.bounds.reach, numbers)).total.astype(np.int64)
        digits[:, place] = carry
        carry >>= LIMB_BITS
    low, high = digits.view(np.int64).T
    return low, np.where(carry == high >> 63, high, NEVER)


def _moments(part: Part, measure: Measure, numbers: Array) -> Moments:
    """`numbers` must live as long as the part, which remembers the result by their identity."""
    key = ("moments", id(numbers), measure.bounds.reach)
    folded = part.once(key, lambda: Moments(*_fold(part, measure.bounds.reach, numbers)))
    part.counted[measure.bounds.reach, None if part.values(str(measure.value)).valid is None else measure.value] = (
        folded.n
    )
    return folded


def _fold(part: Part, window: int | None, numbers: Array, half_life: float = 0.0) -> Array:
    """One row for each field of the state, one column for each decision."""
    span = NEVER if window is None else min(max(window + 1 - (part.lookup.delay or 0), 1), NEVER)
    decisions = len(part.t)
    block_ends = np.empty(decisions, np.int32)
    folding.cut_blocks(len(part.starts) - 1, part.starts, part.t, span, block_ends)
    states, result = np.empty(4 * decisions * folding.FIELDS), np.empty(decisions * folding.FIELDS)
    facts = (len(numbers), *part.runs(window), numbers, part.event, half_life)
    folding.fold(*facts, decisions, block_ends, states, result)
    return result.reshape(folding.FIELDS, decisions)
