"""Which function computes which aggregate, and where a tie decided it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.aggregation import folds, picks, tallies
from pitjoin.engines.sweep.aggregation.frames import Frame
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.arrays import Array, to_arrow
from pitjoin.engines.sweep.gathering import gather
from pitjoin.engines.sweep.kernels import folding
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import Bounds, Measure
from pitjoin.specs.aggregates import KernelName

Results = Iterator[tuple[str, pa.Array]]
"""Columns for a part's decisions, by their names in the spine."""


class Kernel(NamedTuple):
    compute: Callable[[Frame, Measure], pa.Array]
    portions: Literal["fold", "add", "least", "most", "prune"] | None
    """How `portions.py` puts it together from portions of the facts; None if it needs them all at once."""
    fact_bytes: int
    """The memory that it takes for each fact of a column."""


KERNELS: dict[KernelName | None, Kernel] = {
    "kurtosis": Kernel(partial(folds.moment, folds.Moments.kurtosis, folding.MOMENTS), "fold", 16),
    "skew": Kernel(partial(folds.moment, folds.Moments.skew, folding.MOMENTS), "fold", 16),
    "std": Kernel(partial(folds.moment, folds.Moments.deviation, folding.SPREAD), "fold", 16),
    "var": Kernel(partial(folds.moment, folds.Moments.variance, folding.SPREAD), "fold", 16),
    "min": Kernel(partial(folds.extreme, folds.Moments.smallest), "least", 16),
    "max": Kernel(partial(folds.extreme, folds.Moments.largest), "most", 16),
    "mean": Kernel(folds.mean, "fold", 16),
    "sum": Kernel(folds.total, "add", 16),
    "count": Kernel(folds.count, "add", 0),
    "decayed_sum": Kernel(folds.decayed_sum, "fold", 16),
    "decayed_mean": Kernel(folds.decayed_mean, "fold", 16),
    "trend": Kernel(folds.trend, "fold", 16),
    "distinct": Kernel(tallies.distinct, None, 32),
    "quantile": Kernel(tallies.quantile, None, 56),
    "quantile_disc": Kernel(tallies.quantile_disc, None, 56),
    "mad": Kernel(tallies.quantile, None, 56),
    "entropy": Kernel(tallies.entropy, None, 72),
    "mode": Kernel(tallies.mode, None, 56),
    "top": Kernel(tallies.top, None, 112),
    "oldest": Kernel(partial(picks.pick, picks.oldest), "prune", 0),
    "newest": Kernel(partial(picks.pick, picks.newest), "prune", 0),
}
"""In the order in which they run on a column: a fold that does more comes before those that can use its result."""
_TURNS = {name: turn for turn, name in enumerate(KERNELS)}


def measure_all(part: Part, measures: Iterable[Measure]) -> Results:
    for frame, measure in framed(part, measures):
        with np.errstate(all="ignore"):
            columns = _measured(frame, measure)
        for name, column in columns.items():
            yield name, column if part.places is None else gather(column, part.places)


def framed(part: Part, measures: Iterable[Measure]) -> Iterator[tuple[Frame, Measure]]:
    """Each measure with the facts that it takes, before any limit on their number. One frame is made at a time."""
    groups: dict[Bounds, dict[str | None, list[Measure]]] = {}
    for measure in sorted(measures, key=_turn):
        edges = replace(measure.bounds, rows=None) if measure.bounds.rows else measure.bounds
        groups.setdefault(edges, {}).setdefault(measure.where, []).append(measure)
    for bounds, filters in groups.items():
        runs = part.runs(bounds)
        for where, own in filters.items():
            frame = Frame(part, runs.where(part.mask(where)) if where else runs)
            yield from ((frame, measure) for measure in own)


def _turn(measure: Measure) -> tuple[int, int, str, int, int]:
    """Measures that can share a result run one after another, since a frame keeps few."""
    newest = measure.bounds.rows or 0, picks.place(measure)
    return *newest, measure.value or "", measure.half_life or 0, _TURNS[measure.aggregate.kernel]


def tie_columns(measure: Measure) -> tuple[str, ...]:
    """The columns in which equal facts must differ for their order to matter."""
    return tuple(filter(None, (measure.value, measure.weight))) if measure.may_tie else ()


def _measured(frame: Frame, measure: Measure) -> dict[str, pa.Array]:
    compute, rows = KERNELS[measure.aggregate.kernel].compute, measure.bounds.rows
    if (both := frame.both_ways(tie_columns(measure))) is None:
        follows = frame.part.layout.leaders.get(measure.name, measure.name) != measure.name
        return {} if follows else {measure.name: compute(frame.newest(rows), measure)}
    rising, falling = both

    def straddles(cut: int | None) -> Array:
        """Whether equal facts with different values lie on both sides of the cut after the newest so many."""
        return np.not_equal(rising.newest(cut).value_total(), falling.newest(cut).value_total())

    result = compute(rising.newest(rows), measure)
    if (place := picks.place(measure)) > 1:  # the middle one of three is the same in both orders
        tied = (straddles(place) | straddles(place - 1)) & (rising.newest(rows).counts() >= place)
    else:
        tied = np.ones(len(result), bool) if measure.aggregate.ordered else straddles(rows)
        if tied.any():
            codes = Values(pa.concat_arrays([result, compute(falling.newest(rows), measure)])).codes
            tied &= codes[: len(result)] != codes[len(result) :]
    return {measure.name: result} | ({measure.tied: to_arrow(tied)} if tied.any() else {})
