"""Measures facts a portion at a time, for a key that has too many in one window to fit in memory."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.sweep.aggregation import picks
from pitjoin.engines.sweep.aggregation.folds import too_large
from pitjoin.engines.sweep.aggregation.frames import Frame
from pitjoin.engines.sweep.aggregation.measures import KERNELS, Results, framed, measure_all, tie_columns
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.gathering import gather, gather_stored, gathered
from pitjoin.engines.sweep.payload import row_numbers
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import Measure

PartOf = Callable[[pa.Table], Part]
Strategy = Callable[[PartOf, Iterable[pa.Table], Sequence[Measure]], Results]


def strategy(measure: Measure) -> Strategy | None:
    """None if the measure needs all of a window's facts at once."""
    how = KERNELS[measure.aggregate.kernel].portions
    return _pruned if how == "prune" or measure.bounds.rows else _merged if how else None


def _pruned(part_of: PartOf, portions: Iterable[pa.Table], measures: Sequence[Measure]) -> Results:
    """A fact that no decision takes from among some of the facts is not taken from among all of them."""
    kept: list[pa.Table] = []
    for portion in portions:
        part = part_of(pa.concat_tables([*kept, portion]))
        wanted = np.zeros(len(part.event) + 1, bool)
        for frame, measure in framed(part, measures):
            for ranked in frame.both_ways(tie_columns(measure)) or [frame]:
                wanted[_candidates(ranked, measure)] = True
        facts = np.flatnonzero(wanted[:-1])
        kept = [gathered(part.facts, facts if part.sorting.rough is None else part.sorting.rough[facts])]
    return measure_all(part_of(kept[0]), measures)


def _candidates(frame: Frame, measure: Measure) -> Array:
    if measure.bounds.rows or picks.place(measure) > 1:
        runs = frame.newest(measure.bounds.rows or picks.place(measure)).runs()
        return runs.numbers()[runs.low < runs.high]
    return (picks.oldest if measure.aggregate.kernel == "oldest" else picks.newest)(frame, measure).facts


def _merged(part_of: PartOf, portions: Iterable[pa.Table], measures: Sequence[Measure]) -> Results:
    folds: dict[Hashable, Array] = {}
    results: dict[str, pa.Array] = {}
    by_name = {measure.name: measure for measure in measures}
    for portion in portions:
        part = part_of(portion)
        part.earlier_folds = folds
        for name, result in measure_all(part, measures):
            results[name] = _merge(part, by_name[name], results[name], result) if name in results else result
    yield from results.items()


def _merge(part: Part, measure: Measure, a: pa.Array, b: pa.Array) -> pa.Array:
    how = KERNELS[measure.aggregate.kernel].portions
    if how == "fold" or (how == "add" and pa.types.is_floating(a.type)):  # it has taken in the earlier portions already
        return b
    if how == "add":
        return _sum(measure, a, b)
    both = values = pa.concat_arrays([a, b])
    if measure.name in part.layout.leaders:
        values = gather_stored(part.payload.column(str(measure.value)).stored, row_numbers(both))
    ours, theirs = Values(values).ranks.reshape(2, -1)
    better = (theirs > ours) if how == "most" else (theirs >= 0) & ((theirs < ours) | (ours < 0))
    return gather(both, np.arange(len(a)) + np.where(better, len(a), 0))


def _sum(measure: Measure, a: pa.Array, b: pa.Array) -> pa.Array:
    wide = pa.decimal256(40, a.type.scale) if pa.types.is_decimal(a.type) else a.type
    try:
        return pc.add_checked(a.cast(wide), b.cast(wide)).cast(a.type)
    except pa.ArrowInvalid:
        raise too_large(measure) from None
