"""How much memory a sweep needs."""

from collections import Counter
from dataclasses import dataclass, replace

from pitjoin.engines.memory import list_length
from pitjoin.engines.sweep.aggregation.measures import KERNELS
from pitjoin.engines.sweep.arrays import Array
from pitjoin.planning.steps import Lookup

VALUE_BYTES, FEW_VALUES = 2**24, 4
"""A sweep computes with one column for each so many bytes of its budget, or with that few."""


def few_values_each(lookup: Lookup, budget: int) -> list[Lookup]:
    """The lookup as several, if its facts would otherwise be so wide that a part held few of them.

    Each measure has a fixed cost in each part, so that the time would grow with the square of the number of columns.
    """
    computed = dict.fromkeys(each.value for each in lookup.measures if not each.aggregate.ordered)
    turns = {value: number // max(budget // VALUE_BYTES, FEW_VALUES) for number, value in enumerate(computed)}
    return [
        replace(lookup, measures=tuple(each for each in lookup.measures if turns.get(each.value, 0) == turn))
        for turn in range(max(turns.values(), default=0) + 1)
    ]


@dataclass(frozen=True)
class Costs:
    """The bytes that a part needs while it is measured, beyond copies of its facts."""

    fact: int
    decision: int

    @staticmethod
    def of(lookup: Lookup) -> Costs:
        """A part keeps the forms of each column to its end, but works on one frame, and folds one column, at a time."""
        measures = lookup.measures
        forms = {(each.value, KERNELS[each.aggregate.kernel].fact_bytes) for each in measures if each.aggregate.kernel}
        narrowed = any(each.where or each.bounds.columns for each in measures)
        ranked = 100 if any(each.bounds.rows for each in measures) else 50 if any(m.may_tie for m in measures) else 0
        values = {(each.bounds, each.where, each.value) for each in measures if not each.aggregate.ordered}
        folds = max(Counter((bounds, where) for bounds, where, _ in values).values(), default=0)
        return Costs(
            fact=36 + (24 if narrowed else 0) + ranked + sum(size for _, size in forms),
            decision=(420 if folds else 60) + 8 * folds + 32 * max(map(list_length, measures)),
        )

    def part[N: (int, Array)](self, decisions: N, facts: N, fact_bytes: N) -> N:
        return decisions * self.decision + facts * self.fact + fact_bytes * 2  # type: ignore[no-any-return, unused-ignore]
