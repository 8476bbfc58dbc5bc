"""A *frame* is the facts that each decision takes, for the measures that have the same bounds and `where`."""

from typing import NamedTuple

import numpy as np

from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.aggregation.runs import Runs
from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.memo import Memo
from pitjoin.engines.sweep.sorting import order_by


class TieBreak(NamedTuple):
    """One way to put equal facts in order. Each field has an entry for every fact."""

    ranks: Array
    value_ranks: Array
    """A number that, among equal facts, rises with their values."""
    stand_ins: Array
    """The first of the facts that are equal to it in order and in value. It ends with -1, which stands for no fact."""


class Frame(Memo):
    def __init__(self, part: Part, runs: Runs, tie_break: TieBreak | None = None) -> None:
        super().__init__()
        self.part, self._runs, self.tie_break = part, runs, tie_break
        self.decisions = len(part.t)
        self._folds = Memo()
        self._newest: dict[int, Frame] = {}

    def folds(self, value: str, half_life: float) -> Memo:
        """For results that are kept only until another column or half-life is measured."""
        return self._folds.latest((value, half_life), Memo)

    def skipping(self, value: str | None) -> str | None:
        """`value`, if some of its facts are NULL. Columns with no NULLs can then share their results."""
        return None if value is None or self.part.valid(value) is None else value

    def runs(self, value: str | None = None) -> Runs:
        """With `value`, only those of the facts in which it is not NULL."""
        if value is None:
            return self._runs
        return self.once(("runs", value), lambda: self._runs.where(self.part.valid(value)))

    def ordered(self, value: str | None = None) -> Runs:
        """Those runs, oldest fact first."""
        key = ("ordered", self.skipping(value))
        return self.once(key, lambda: self.runs(value).ordered((self.tie_break or self.part.order).ranks))

    def counts(self, value: str | None = None, found: Array | None = None) -> Array:
        """How many facts each decision takes. A fold that has `found` that on its way passes it in, for later."""
        key = ("counts", self.skipping(value))
        return self.once(key, lambda: self.runs(value).counts(self.decisions) if found is None else found.copy())

    def newest(self, most: int | None) -> Frame:
        """Each decision's newest facts, or all of them. Two such frames are kept, as the nth newest fact needs."""
        if most is None:
            return self
        if most not in self._newest:
            self._newest = dict(sorted(self._newest.items())[-1:])
            self._newest[most] = Frame(self.part, self.ordered().newest(most, self.decisions), self.tie_break)
        return self._newest[most]

    def both_ways(self, columns: tuple[str, ...]) -> tuple[Frame, Frame] | None:
        """With equal facts in rising order of `columns`, and in falling order; None if they never differ in those."""
        if not columns or len(self.part.order.tied) == 0:
            return None
        ties = self.part.latest(columns, lambda: _tie_breaks(self.part, columns))
        if ties is None:
            return None
        return self.latest(
            columns, lambda: (Frame(self.part, self._runs, ties[0]), Frame(self.part, self._runs, ties[1]))
        )

    def value_total(self) -> Array:
        """For each decision, the sum of the `value_ranks` of its facts."""
        runs, steps = self._runs, np.zeros(self.decisions + 1, np.int64)
        ranks = np.where(runs.low < runs.high, runs.of(self.tie_break.value_ranks) if self.tie_break else 0, 0)
        np.add.at(steps, runs.low, ranks)
        np.subtract.at(steps, runs.high, ranks)
        return steps[:-1].cumsum()


def _tie_breaks(part: Part, columns: tuple[str, ...]) -> tuple[TieBreak, TieBreak] | None:
    ranks, tied, groups = part.order
    keys = [groups, *map(part.tied_ranks, columns)]
    order = order_by(keys)
    changes = np.logical_or.reduce([key[order[1:]] != key[order[:-1]] for key in keys])
    if ranks is None or not (changes & (groups[1:] == groups[:-1])).any():
        return None
    rising, falling, values = ranks.copy(), ranks.copy(), np.zeros(len(ranks), np.int64)
    values[tied[order]] = np.append(0, changes.cumsum())
    rising[tied[order]] = falling[tied[order_by([groups, -values[tied]])]] = ranks[tied]
    stand_ins = np.append(np.arange(len(ranks)), -1)
    stand_ins[tied] = tied[order][np.append(True, changes)][values[tied]]
    return TieBreak(rising, values, stand_ins), TieBreak(falling, values, stand_ins)
