"""Which function computes which aggregate."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep import folds, picks, tallies
from pitjoin.engines.sweep.part import Part
from pitjoin.planning.steps import Measure

KERNELS: dict[str | None, Callable[[Part, Measure], pa.Array]] = {
    "moments": folds.moments,
    "decay": folds.decay,
    "distinct": tallies.distinct,
    "quantile": tallies.quantile,
    "mode": tallies.mode,
}


def measure_all(part: Part) -> dict[str, pa.Array]:
    """Spine columns for the part's decisions. Counts go last, since a fold may find them on its way."""
    columns: dict[str, pa.Array] = {}
    with np.errstate(all="ignore"):
        for measure in sorted(part.lookup.measures, key=lambda measure: measure.aggregate.gives == "count"):
            if measure.aggregate.ordered:
                columns |= picks.pick(part, measure)
            else:
                columns[measure.name] = KERNELS[measure.aggregate.kernel](part, measure)
    return columns
