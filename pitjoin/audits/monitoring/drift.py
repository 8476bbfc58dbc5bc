"""How far one column's values have moved from those it was trained on, beyond what chance explains."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri, ndtri

from pitjoin.audits.tables.encoding import Floats, Rows

BINS = 10
MAX_CATEGORIES = 20
CHANCE = 1e-4
"""How often sampling alone may pass for a shift, for one column in one period."""

MIN_PERIODS = 5
ROUTINE_QUANTILE = 0.95
ROUTINE_MARGIN = 1.5


@dataclass(frozen=True)
class Bins:
    """Training's deciles, or its commonest values and one bin for all others. Bin 0 holds the blanks."""

    edges: Floats
    category: bool

    @classmethod
    def of(cls, values: Floats, category: bool) -> Self:
        values = values[~np.isnan(values)]
        if category:
            levels, counts = np.unique(values, return_counts=True)
            common = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
            return cls(np.sort(levels[common[counts[common] >= len(values) / 100]]), category)
        quantiles = np.linspace(0, 1, BINS + 1)[1:-1]
        return cls(np.unique(np.quantile(values, quantiles, method="nearest")) if len(values) else values, category)

    def numbers(self, values: Floats) -> Rows:
        """Each value's bin. A value on an edge has that edge's bin to itself."""
        below, through = np.zeros((2, len(values)), np.int8)
        for edge in self.edges:  # for so few, this is several times as fast as a binary search
            below += values > edge
            through += values >= edge
        places = np.where(through > below, through, 0) if self.category else below + through
        return np.where(np.isnan(values), 0, places + 1).astype(np.intp)

    def counts(self, bins: Rows, periods: Rows) -> Floats:
        """One row for each period, one column for each bin."""
        width = 2 * len(self.edges) + 2
        cells = np.bincount(periods * width + bins, minlength=(periods.max(initial=0) + 1) * width)
        return cells.reshape(-1, width).astype(float)


@dataclass(frozen=True)
class Distance:
    """For each period: a distance from training, and how much of it sampling could account for."""

    value: Floats
    noise: Floats

    def beyond(self, limit: float | Floats) -> Rows:
        return np.flatnonzero(self.value > limit + self.noise)

    @property
    def routine(self) -> float:
        """The distance that is usual among these periods of training, as when one weekday differs from the rest."""
        if len(self.value) < MIN_PERIODS:
            return 0
        # Never the worst period, which is often the first, before any window has filled.
        excess = np.maximum(self.value - self.noise, 0)
        return ROUTINE_MARGIN * float(np.quantile(excess, ROUTINE_QUANTILE, method="lower"))


def stability(counts: Floats, training: Floats) -> Distance:
    """The population stability index of the filled values. It is 0 where either side has none."""
    counts, training = counts[:, 1:], training[1:]
    sizes, size = counts.sum(axis=1), training.sum()
    pooled = (counts + training) / np.maximum(sizes + size, 1)[:, None]
    used = np.maximum(np.count_nonzero(pooled, axis=1), 1)
    # Half a row for each bin in use, spread as both sides are, keeps an empty bin from counting as infinitely far.
    half = used[:, None] / 2
    ours, theirs = ((side + half * pooled) / (side.sum(axis=-1, keepdims=True) + half) for side in (counts, training))
    ratio = np.divide(ours, theirs, out=np.ones_like(ours), where=pooled > 0)
    index = np.where(sizes * size > 0, ((ours - theirs) * np.log(ratio)).sum(axis=1), 0)
    return Distance(index, chdtri(np.maximum(used - 1, 1), CHANCE) * _variance(sizes, size))


def blank_rates(counts: Floats) -> Floats:
    return np.asarray(counts[..., 0] / np.maximum(counts.sum(axis=-1), 1))


def blank_change(counts: Floats, training: Floats) -> Distance:
    """The change in the fraction of blanks, up or down."""
    sizes, size, pooled = counts.sum(axis=1), training.sum(), blank_rates(counts + training)
    spread = np.sqrt(pooled * (1 - pooled) * _variance(sizes, size))
    change = np.where(sizes * size > 0, abs(blank_rates(counts) - blank_rates(training)), 0)
    return Distance(change, -ndtri(CHANCE / 2) * spread)


def _variance(sizes: Floats, size: float) -> Floats:
    return 1 / np.maximum(sizes, 1) + 1 / max(size, 1)
