"""Walks along the decisions, keeping a tally of the values that are in view."""

import math

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels.compiling import helper, kernel

FAN_BITS = 4
FAN = 1 << FAN_BITS
"""How many counts of one level of a quantile's tally are summed in each count of the next."""
RANK_MASK = 2**32 - 1


@kernel
def group(at: Array, low: Array, high: Array, items: Array, grouped: Array, ends: Array) -> None:
    """A counting sort by `at` of the items with a run. `ends` starts as zeros, and is left at the end of each group."""
    for fact in range(len(at)):
        ends[at[fact] + 1] += low[fact] < high[fact]
    for decision in range(1, len(ends)):
        ends[decision] += ends[decision - 1]
    for fact in range(len(at)):
        if low[fact] < high[fact]:
            grouped[ends[at[fact]]] = items[fact]
            ends[at[fact]] += 1


@kernel
def count_distinct(facts: Array, low: Array, high: Array, codes: Array, reach: Array, counts: Array) -> None:
    """With `facts` in order of `low`, each counts for the stretch of its run that its value has not reached yet."""
    for fact in facts:
        code = codes[fact]
        if code >= 0:
            first = max(low[fact], reach[code])
            end = max(high[fact], first)
            counts[first] += 1
            counts[end] -= 1
            reach[code] = end
    for decision in range(1, len(counts)):
        counts[decision] += counts[decision - 1]


@helper
def _tally(levels: Array, counts: Array, ranks: Array, change: int) -> None:
    for level in range(len(levels)):
        for rank in ranks:
            counts[levels[level] + (rank >> (FAN_BITS * level))] += change


@helper
def _select(levels: Array, counts: Array, place: int) -> int:
    """The rank of the value that has `place` others before it."""
    node = 0
    for level in range(len(levels) - 1, -1, -1):
        node <<= FAN_BITS
        first, running, passed = levels[level] + node, 0, 0
        for child in range(FAN):
            running += counts[first + child]
            node += running <= place
            passed = running if running <= place else passed
        place -= passed
    return node


@kernel
def quantile(
    coming: Array,
    came: Array,
    leaving: Array,
    left: Array,
    ladder: Array,
    fraction: float,
    levels: Array,
    counts: Array,
    result: Array,
) -> None:
    """`ladder` is the value of each rank. `counts` starts as zeros, and `levels` says where each level begins in it."""
    added, removed = 0, 0
    for decision in range(len(result)):
        _tally(levels, counts, coming[added : came[decision]], 1)
        _tally(levels, counts, leaving[removed : left[decision]], -1)
        added, removed = came[decision], left[decision]
        if added == removed:
            result[decision] = math.nan
            continue
        position = (added - removed - 1) * fraction
        below = int(position)
        value = ladder[_select(levels, counts, below)]
        if position > below:
            above = ladder[_select(levels, counts, below + 1)]
            if above != value:
                value = value * (1 - (position - below)) + above * (position - below)
        result[decision] = value


@helper
def _vote(tournament: Array, ranks: Array, change: int) -> None:
    for rank in ranks:
        node = len(tournament) // 2 + rank
        count = (tournament[node] >> 32) + change
        best = (count << 32 | (RANK_MASK - rank)) if count else 0
        while node and tournament[node] != best:
            tournament[node] = best
            best = max(best, tournament[node ^ 1])
            node >>= 1


@kernel
def mode(coming: Array, came: Array, leaving: Array, left: Array, tournament: Array, result: Array) -> None:
    """The commonest rank, then the smallest; -1 for none. Each node of `tournament` packs the best count and rank."""
    added, removed = 0, 0
    for decision in range(len(result)):
        _vote(tournament, leaving[removed : left[decision]], -1)
        _vote(tournament, coming[added : came[decision]], 1)
        added, removed = came[decision], left[decision]
        result[decision] = RANK_MASK - (tournament[1] & RANK_MASK) if tournament[1] else -1
