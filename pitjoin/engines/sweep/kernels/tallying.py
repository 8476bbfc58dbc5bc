"""Walks along the decisions, keeping a tally of the values that are in view."""

import math

from pitjoin.engines.sweep.kernels.compiling import Floats, Ints, Longs, helper, kernel

FAN_BITS = 4
FAN = 1 << FAN_BITS
"""How many counts of one level of a quantile's tally are summed in each count of the next."""
RANK_MASK = 2**32 - 1
WHOLE = 10**8
"""A discrete quantile's fraction is so many parts of this, since a float would not land exactly on a value."""


@kernel
def group(facts: int, at: Ints, low: Ints, high: Ints, items: Ints, decisions: int, grouped: Ints, ends: Ints) -> None:
    """A counting sort by `at` of the items with a run. `ends` starts as zeros, and is left at the end of each group."""
    for fact in range(facts):
        ends[at[fact] + 1] += low[fact] < high[fact]
    for decision in range(1, decisions + 2):
        ends[decision] += ends[decision - 1]
    for fact in range(facts):
        if low[fact] < high[fact]:
            grouped[ends[at[fact]]] = items[fact]
            ends[at[fact]] += 1


@kernel
def count_distinct(
    facts: int, order: Ints, low: Ints, high: Ints, codes: Ints, reach: Ints, decisions: int, counts: Longs
) -> None:
    """Taken in `order` of `low`, each fact counts for the stretch of its run that its value has not reached yet."""
    for place in range(facts):
        fact = order[place]
        code = codes[fact]
        if code >= 0:
            first = max(low[fact], reach[code])
            end = max(high[fact], first)
            counts[first] += 1
            counts[end] -= 1
            reach[code] = end
    for decision in range(1, decisions):
        counts[decision] += counts[decision - 1]


@helper
def _tally(depth: int, levels: Longs, counts: Ints, rank: int, change: int) -> None:
    for level in range(depth):
        counts[levels[level] + (rank >> (FAN_BITS * level))] += change


@helper
def _tally_each(depth: int, levels: Longs, counts: Ints, ranks: Ints, first: int, end: int, change: int) -> None:
    for place in range(first, end):
        _tally(depth, levels, counts, ranks[place], change)


@helper
def _select(depth: int, levels: Longs, counts: Ints, place: int) -> int:
    """The rank of the value that has `place` others before it."""
    node = 0
    for level in range(depth - 1, -1, -1):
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
    decisions: int,
    coming: Ints,
    came: Ints,
    leaving: Ints,
    left: Ints,
    ladder: Floats,
    fraction: float,
    of_distances: int,
    depth: int,
    levels: Longs,
    counts: Ints,
    result: Floats,
) -> None:
    """`ladder` is the value of each rank. `counts` starts as zeros, and `levels` says where each level begins in it."""
    added, removed = 0, 0
    for decision in range(decisions):
        _tally_each(depth, levels, counts, coming, added, came[decision], 1)
        _tally_each(depth, levels, counts, leaving, removed, left[decision], -1)
        added, removed = came[decision], left[decision]
        if added == removed:
            result[decision] = math.nan
            continue
        position = (added - removed - 1) * fraction
        below = int(position)
        value = ladder[_select(depth, levels, counts, below)]
        if position > below:
            above = ladder[_select(depth, levels, counts, below + 1)]
            if above != value:
                value = value * (1 - (position - below)) + above * (position - below)
        if of_distances and math.isfinite(value):
            near = _distance(depth, levels, counts, ladder, added - removed, value, below)
            far = _distance(depth, levels, counts, ladder, added - removed, value, math.ceil(position))
            result[decision] = near / 2 + far / 2
        else:
            result[decision] = math.nan if of_distances else value


@helper
def _distance(depth: int, levels: Longs, counts: Ints, ladder: Floats, size: int, center: float, place: int) -> float:
    """Of the `size` values' distances from `center`, the one with `place` others before it.

    The nearest values are neighbours, so this searches for the first of them.
    """
    low, high, best = 0, size - place, math.inf
    while low < high:
        first = (low + high) // 2
        down = center - ladder[_select(depth, levels, counts, first)]
        up = ladder[_select(depth, levels, counts, first + place)] - center
        best = min(best, max(down, up))
        low, high = (first + 1, high) if down > up else (low, first)
    return best


@kernel
def quantile_disc(
    decisions: int,
    coming: Ints,
    came: Ints,
    leaving: Ints,
    left: Ints,
    parts: int,
    depth: int,
    levels: Longs,
    counts: Ints,
    result: Ints,
) -> None:
    """The least rank with `parts / WHOLE` of the values at or below it, counting down if negative; -1 for none."""
    added, removed = 0, 0
    for decision in range(decisions):
        _tally_each(depth, levels, counts, coming, added, came[decision], 1)
        _tally_each(depth, levels, counts, leaving, removed, left[decision], -1)
        added, removed = came[decision], left[decision]
        passed = max((added - removed) * abs(parts) - 1, 0) // WHOLE
        before = passed if parts >= 0 else added - removed - 1 - passed
        result[decision] = _select(depth, levels, counts, before) if added > removed else -1


@helper
def _recount(terms: Floats, ranks: int, counts: Ints, sums: Floats, rank: int, change: int) -> None:
    counts[rank] += change
    node = ranks + rank
    sums[node] = terms[counts[rank]]
    while node > 1:
        sums[node >> 1] = sums[node] + sums[node ^ 1]
        node >>= 1


@kernel
def entropy(
    decisions: int,
    coming: Ints,
    came: Ints,
    leaving: Ints,
    left: Ints,
    terms: Floats,
    ranks: int,
    counts: Ints,
    sums: Floats,
    result: Floats,
) -> None:
    """`terms[n]` is n log2(n). `sums` is a tree that adds up each rank's term, so that nothing is subtracted."""
    added, removed = 0, 0
    for decision in range(decisions):
        for place in range(removed, left[decision]):
            _recount(terms, ranks, counts, sums, leaving[place], -1)
        for place in range(added, came[decision]):
            _recount(terms, ranks, counts, sums, coming[place], 1)
        added, removed = came[decision], left[decision]
        result[decision] = (terms[added - removed] - sums[1]) / max(added - removed, 1)


@helper
def _vote(ranks: int, tournament: Longs, rank: int, change: int) -> None:
    node = ranks + rank
    count = (tournament[node] >> 32) + change
    best = (count << 32 | (RANK_MASK - rank)) if count else 0
    while node and tournament[node] != best:
        tournament[node] = best
        best = max(best, tournament[node ^ 1])
        node >>= 1


@kernel
def mode(
    decisions: int, coming: Ints, came: Ints, leaving: Ints, left: Ints, ranks: int, tournament: Longs, result: Ints
) -> None:
    """The commonest rank, then the smallest; -1 for none. Each node of `tournament` packs the best count and rank."""
    added, removed = 0, 0
    for decision in range(decisions):
        for place in range(removed, left[decision]):
            _vote(ranks, tournament, leaving[place], -1)
        for place in range(added, came[decision]):
            _vote(ranks, tournament, coming[place], 1)
        added, removed = came[decision], left[decision]
        result[decision] = RANK_MASK - (tournament[1] & RANK_MASK) if tournament[1] else -1


@helper
def _nearest(levels: Longs, counts: Ints, rank: int, step: int) -> int:
    """The first rank in the tally, going from `rank` by a `step` of 1 or -1. There must be one."""
    level, first_child = 0, 0 if step > 0 else FAN - 1
    while counts[levels[level] + rank] == 0:
        rank += step
        if rank & (FAN - 1) == first_child:
            level, rank = level + 1, rank >> FAN_BITS
    while level:
        level, rank = level - 1, rank << FAN_BITS | first_child
        while counts[levels[level] + rank] == 0:
            rank += step
    return rank


@kernel
def keep_newest(
    decisions: int,
    coming: Ints,
    came: Ints,
    leaving: Ints,
    left: Ints,
    most: int,
    depth: int,
    levels: Longs,
    counts: Ints,
    since: Ints,
    runs: Ints,
) -> int:
    """Lists in `runs` a rank, a low and a high for each run in which that rank is among the `most` highest in view.

    Those are the ranks from `cut` up. Each coming and each leaving starts one run at most. Returns how many there are.
    """
    added, removed, cut, found = 0, 0, 0, 0
    for decision in range(decisions + 1):
        while removed < left[decision]:
            rank = leaving[removed]
            _tally(depth, levels, counts, rank, -1)
            removed += 1
            if rank >= cut:
                found = _end_run(runs, found, rank, since[rank], decision)
                if added - removed >= most:
                    cut = _nearest(levels, counts, cut - 1, -1)
                    since[cut] = decision
        while added < came[decision]:
            rank = coming[added]
            _tally(depth, levels, counts, rank, 1)
            since[rank] = decision
            added += 1
            if added - removed <= most:
                cut = min(cut, rank)
            elif rank >= cut:
                oldest = _nearest(levels, counts, cut, 1)
                found, cut = _end_run(runs, found, oldest, since[oldest], decision), oldest + 1
    return found


@helper
def _end_run(runs: Ints, found: int, rank: int, low: int, high: int) -> int:
    if low == high:
        return found
    runs[3 * found], runs[3 * found + 1], runs[3 * found + 2] = rank, low, high
    return found + 1
