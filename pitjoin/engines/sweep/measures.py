"""Which function computes which aggregate, and where a tie decided it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep import folds, picks, tallies
from pitjoin.engines.sweep.arrays import Array, to_arrow
from pitjoin.engines.sweep.frames import Frame, tie_break
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import Bounds, Measure

KERNELS: dict[str | None, Callable[[Frame, Measure], pa.Array]] = {
    "moments": folds.moments,
    "decay": folds.decay,
    "trend": folds.trend,
    "distinct": tallies.distinct,
    "quantile": tallies.quantile,
    "mode": tallies.mode,
    "top": tallies.top,
    "pick": picks.pick,
}


def measure_all(part: Part) -> dict[str, pa.Array]:
    """Spine columns for the part's decisions."""
    groups: dict[Bounds, dict[str | None, list[Measure]]] = {}
    for measure in part.lookup.measures:
        groups.setdefault(replace(measure.bounds, rows=None), {}).setdefault(measure.where, []).append(measure)
    columns: dict[str, pa.Array] = {}
    with np.errstate(all="ignore"):
        for bounds, filters in groups.items():
            runs = part.runs(bounds)
            for where, measures in filters.items():
                frame = Frame(part, runs.where(part.mask(where)) if where else runs)
                for measure in measures:
                    columns |= _measured(frame, measure)
    return columns


def _measured(frame: Frame, measure: Measure) -> dict[str, pa.Array]:
    part, kernel, rows = frame.part, KERNELS[measure.aggregate.kernel], measure.bounds.rows
    columns = tuple(filter(None, (measure.value, measure.weight))) if measure.aggregate.ordered or rows else ()
    ties = part.once(("ties", columns), lambda: tie_break(part, columns)) if columns else None
    if ties is None:
        return {measure.name: kernel(frame.newest(rows), measure)}
    rising, falling = frame.once(("ties", columns), lambda: (frame.ranked(ties.rising), frame.ranked(ties.falling)))

    def straddles(cut: int | None) -> Array:
        """Whether equal facts with different values lie on both sides of the cut after the newest so many."""
        return np.not_equal(rising.newest(cut).total(ties.values), falling.newest(cut).total(ties.values))

    result = kernel(rising.newest(rows), measure)
    if (place := picks.place(measure)) > 1:  # the middle one of three is the same in both orders
        tied = (straddles(place) | straddles(place - 1)) & (rising.newest(rows).counts() >= place)
    else:
        tied = np.ones(len(result), bool) if measure.aggregate.ordered else straddles(rows)
        if tied.any():
            tied &= _differ(result, kernel(falling.newest(rows), measure))
    return {measure.name: result, measure.tied: to_arrow(tied)}


def _differ(a: pa.Array, b: pa.Array) -> Array:
    codes = Values(pa.concat_arrays([a, b])).codes
    return np.not_equal(codes[: len(a)], codes[len(a) :])
