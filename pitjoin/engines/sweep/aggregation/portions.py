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
from pitjoin.engines.sweep.gathering import gather, gathered
from pitjoin.engines.sweep.payload.column import row_numbers
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import Bounds, Measure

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
    return Totals().add(part_of, portions, measures)


def is_cumulative(measure: Measure) -> bool:
    """Whether it takes every visible fact, and can be carried on from one decision's `Totals` to later ones."""
    return measure.bounds == Bounds() and strategy(measure) is _merged


class Totals:
    """For each of some decisions, the measures of the portions so far."""

    def __init__(self) -> None:
        self._folds: dict[Hashable, Array] = {}
        self._results: dict[str, pa.Array] = {}

    def add(self, part_of: PartOf, portions: Iterable[pa.Table], measures: Sequence[Measure]) -> Results:
        by_name, results = {measure.name: measure for measure in measures}, self._results
        for portion in portions:
            part = part_of(portion)
            part.earlier_folds = self._folds
            for name, result in measure_all(part, measures):
                results[name] = _merge(part, by_name[name], results[name], result) if name in results else result
        yield from results.items()

    def carry_on(self, decisions: int) -> None:
        """They are now for so many later decisions, which each begin with what the last one had."""
        for key, fold in self._folds.items():
            self._folds[key] = fold[:, -1:].repeat(decisions, axis=1)
        for name, result in self._results.items():
            self._results[name] = gather(result, np.full(decisions, len(result) - 1))


def _merge(part: Part, measure: Measure, a: pa.Array, b: pa.Array) -> pa.Array:
    how = KERNELS[measure.aggregate.kernel].portions
    if how == "fold" or (how == "add" and pa.types.is_floating(a.type)):  # it has taken in the earlier portions already
        return b
    if how == "add":
        return _sum(measure, a, b)
    both = pa.concat_arrays([a, b])
    if measure.name in part.layout.leaders:
        ranks = part.payload.column(str(measure.value)).ranks(row_numbers(both), np.zeros(len(both), int))
    else:
        ranks = Values(both).ranks
    ours, theirs = ranks.reshape(2, -1)
    better = (theirs > ours) if how == "most" else (theirs >= 0) & ((theirs < ours) | (ours < 0))
    return gather(both, np.arange(len(a)) + np.where(better, len(a), 0))


def _sum(measure: Measure, a: pa.Array, b: pa.Array) -> pa.Array:
    wide = pa.decimal256(40, a.type.scale) if pa.types.is_decimal(a.type) else a.type
    try:
        return pc.add_checked(a.cast(wide), b.cast(wide)).cast(a.type)
    except pa.ArrowInvalid:
        raise too_large(measure) from None
