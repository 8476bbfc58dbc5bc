"""The facts that measures with the same bounds and `where` take, as a window function's frame is the rows it takes."""

from typing import NamedTuple

import numpy as np

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.keeping import Memo
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.runs import Runs
from pitjoin.engines.sweep.sorting import order_by


class TieBreak(NamedTuple):
    """The two extreme ways to put equal facts in order: by rising values, which gives the answer, and by falling."""

    rising: Array
    falling: Array
    """Each gives a rank to every fact."""
    values: Array
    """For each fact, a number that among its equals rises with its values."""


class Frame(Memo):
    def __init__(self, part: Part, runs: Runs, ranks: Array | None = None) -> None:
        """`ranks` orders the facts, in place of the part's own order."""
        super().__init__()
        self.part, self._runs, self._ranks = part, runs, ranks
        self.decisions = len(part.t)

    def runs(self, value: str | None = None) -> Runs:
        """With `value`, only those of the facts in which it is not NULL."""
        if value is None or (valid := self.part.values(value).valid) is None:
            return self._runs
        return self.once(("runs", value), lambda: self._runs.where(valid))

    def ordered(self, value: str | None = None) -> Runs:
        """Those runs, oldest fact first."""
        ranks, runs = self.part.order.ranks if self._ranks is None else self._ranks, self.runs(value)
        return self.once(("ordered", id(runs)), lambda: runs.ordered(ranks))

    def counts(self, value: str | None = None) -> Array:
        """How many facts each decision takes."""
        runs = self.runs(value)
        return self.once(("counts", id(runs)), lambda: runs.counts(self.decisions))

    def ranked(self, ranks: Array) -> "Frame":
        return Frame(self.part, self._runs, ranks)

    def newest(self, most: int | None) -> "Frame":
        """Each decision's newest facts, or all of them."""
        if most is None:
            return self
        return self.once(
            ("newest", most), lambda: Frame(self.part, self.ordered().newest(most, self.decisions), self._ranks)
        )

    def total(self, integers: Array) -> Array:
        """For each decision, the sum over its facts."""
        runs, steps = self._runs, np.zeros(self.decisions + 1, np.int64)
        integers = np.where(runs.low < runs.high, runs.of(integers), 0)
        np.add.at(steps, runs.low, integers)
        np.subtract.at(steps, runs.high, integers)
        return steps[:-1].cumsum()


def tie_break(part: Part, columns: tuple[str, ...]) -> TieBreak | None:
    """None if equal facts are also equal in `columns`, so that their order cannot matter."""
    ranks, tied, groups = part.order
    if ranks is None or len(tied) == 0 or not columns:
        return None
    keys = [groups, *(part.values(name).at(tied).ranks for name in columns)]
    order = order_by(keys)
    changes = np.logical_or.reduce([key[order[1:]] != key[order[:-1]] for key in keys])
    if not (changes & (groups[1:] == groups[:-1])).any():
        return None
    rising, falling, values = ranks.copy(), ranks.copy(), np.zeros(len(ranks), np.int64)
    values[tied[order]] = np.append(0, changes.cumsum())
    rising[tied[order]] = falling[tied[order_by([groups, -values[tied]])]] = ranks[tied]
    return TieBreak(rising, falling, values)
