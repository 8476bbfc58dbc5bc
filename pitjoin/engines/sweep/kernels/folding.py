"""Folds each fact into the state of every decision in its run, without ever taking a value back out.

The decisions are cut into blocks as long as the window. A fact that stays in view for the whole window then
covers the tail of one block and the head of the next, so it is noted in two places and spread by two running folds.
Any other run, as of a late or a corrected row, goes into a segment tree.
"""

import math

from pitjoin.engines.sweep.kernels.compiling import Floats, Ints, Longs, helper, kernel

type State = tuple[float, float, float, float, float, float, float, float, float, float]
"""The number of facts, and then, by the kind of fold:

- SUMS: their total, and what rounding has taken from it.
- EXTREMES, SPREAD and MOMENTS: the same, and ever more of the other fields of `Moments`.
- DECAY: the time of the newest; and the weighted total and the weight, with the newest weighing 1.
- TREND: the time and value of one; and the sums of x, y, x * x and x * y, which are times and values less those.

A time is two fields, its high bits and its low bits, so that it is exact.
"""
type Facts = tuple[int, Ints, Ints, Floats, Longs]
"""How many; and the low, high, number and event time of each."""
type Fold = tuple[int, float]
"""The kind, and the half-life."""
SUMS, EXTREMES, SPREAD, MOMENTS, DECAY, TREND = range(6)
LOW_BITS = 2**32 - 1
EMPTY: State = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@helper
def fields(kind: int) -> int:
    """How many fields of a state it uses."""
    return 3 if kind == SUMS else 10 if kind == MOMENTS else 5 if (kind == EXTREMES) | (kind == DECAY) else 8


@kernel
def cut_blocks(facts: int, low: Ints, high: Ints, decisions: int, block_ends: Ints) -> None:
    """For each decision, where its block ends: with the last of the runs that have begun by the block's first.

    `block_ends` starts as zeros, with one to spare.
    """
    for fact in range(facts):
        if fact + 1 == facts or (low[fact + 1] != low[fact]) | (high[fact + 1] < high[fact]):
            block_ends[low[fact]] = max(block_ends[low[fact]], high[fact])
    furthest, end = 0, 0
    for decision in range(decisions):
        furthest = max(furthest, block_ends[decision], decision + 1)
        end = furthest if decision == end else end
        block_ends[decision] = end


@helper
def _summed(a: State, n: float, total: float, lost: float) -> tuple[float, float, float]:
    """Knuth's two-sum finds the rounding error of each addition, so that the order of the facts does not show."""
    both = a[1] + total
    taken = both - a[1]
    return a[0] + n, both, a[2] + (lost + ((a[1] - (both - taken)) + (total - taken)))


@helper
def _merge_moments(a: State, b: State) -> State:
    n, total, lost, least, most, pivot, s1, s2, s3, s4 = b
    d = pivot - a[5]
    return (
        *_summed(a, n, total, lost),
        min(a[3], least),
        max(a[4], most),
        a[5],
        a[6] + (s1 + d * n),
        a[7] + (s2 + d * (2 * s1 + d * n)),
        a[8] + (s3 + d * (3 * s2 + d * (3 * s1 + d * n))),
        a[9] + (s4 + d * (4 * s3 + d * (6 * s2 + d * (4 * s1 + d * n)))),
    )


@helper
def _merge_trends(a: State, b: State) -> State:
    n, x, y = b[0], (b[1] - a[1]) + (b[2] - a[2]), b[3] - a[3]
    xx, xy = b[6] + x * (2 * b[4] + x * n), b[7] + x * b[5] + y * (b[4] + x * n)
    return (a[0] + n, a[1], a[2], a[3], a[4] + (b[4] + x * n), a[5] + (b[5] + y * n), a[6] + xx, a[7] + xy, 0.0, 0.0)


@helper
def _merge_decayed(a: State, b: State, half_life: float) -> State:
    gap = (b[1] - a[1]) + (b[2] - a[2])
    old, new = (a, b) if gap >= 0 else (b, a)
    weight = math.exp2(-abs(gap) / half_life)
    return (a[0] + b[0], new[1], new[2], new[3] + old[3] * weight, new[4] + old[4] * weight, 0.0, 0.0, 0.0, 0.0, 0.0)


@helper
def _merge(a: State, b: State, how: Fold) -> State:
    if how[0] == SUMS:
        return (*_summed(a, b[0], b[1], b[2]), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if a[0] == 0:
        return b
    if b[0] == 0:
        return a
    if how[0] <= MOMENTS:
        return _merge_moments(a, b)
    return _merge_decayed(a, b, how[1]) if how[0] == DECAY else _merge_trends(a, b)


@helper
def _with_fact(a: State, x: float, event: Longs, fact: int, how: Fold) -> State:
    if how[0] == SUMS:
        return (*_summed(a, 1.0, x, 0.0), 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if how[0] > MOMENTS:
        high, low = float(event[fact] & ~LOW_BITS), float(event[fact] & LOW_BITS)
        return _merge(a, (1.0, high, low, x, 1.0 if how[0] == DECAY else 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), how)
    if a[0] == 0:
        return (1.0, x, 0.0, x, x, x, 0.0, 0.0, 0.0, 0.0)
    d = x - a[5]
    dd = d * d
    powers = (a[6] + d, a[7] + dd, a[8] + dd * d, a[9] + dd * dd)
    return (*_summed(a, 1.0, x, 0.0), min(a[3], x), max(a[4], x), a[5], *powers)


@helper
def _load(s: Floats, at: int, step: int, how: Fold) -> State:
    if how[0] == SUMS:
        return (s[at], s[at + step], s[at + 2 * step], 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if s[at] == 0:
        return EMPTY
    first = (s[at], s[at + step], s[at + 2 * step], s[at + 3 * step], s[at + 4 * step])
    if fields(how[0]) == len(first):
        return (*first, 0.0, 0.0, 0.0, 0.0, 0.0)
    last = (s[at + 8 * step], s[at + 9 * step]) if how[0] == MOMENTS else (0.0, 0.0)
    return (*first, s[at + 5 * step], s[at + 6 * step], s[at + 7 * step], *last)


@helper
def _store(states: Floats, at: int, step: int, state: State, how: Fold) -> None:
    for field in range(len(state)):
        if field < fields(how[0]):
            states[at + field * step] = state[field]


@helper
def _get(states: Floats, i: int, how: Fold) -> State:
    return _load(states, i * fields(how[0]), 1, how)


@helper
def _add(states: Floats, i: int, state: State, how: Fold) -> None:
    _store(states, i * fields(how[0]), 1, _merge(_get(states, i, how), state, how), how)


@helper
def _clear(states: Floats, first: int, end: int, how: Fold) -> None:
    for i in range(first, end):
        at = i * fields(how[0])
        states[at] = states[at + 1] = states[at + 2] = 0


@helper
def _add_to_tree(states: Floats, n: int, low: int, high: int, state: State, how: Fold) -> None:
    low, high = low + n, high + n
    while low < high:
        if low & 1:
            _add(states, 2 * n + low, state, how)
        if high & 1:
            _add(states, 2 * n + high - 1, state, how)
        low, high = (low + 1) >> 1, high >> 1


@helper
def _spread_blocks(states: Floats, n: int, block_ends: Ints, how: Fold, result: Floats) -> None:
    first = 0
    while first < n:
        end, running = block_ends[first], EMPTY
        for i in range(end - 1, first - 1, -1):
            running = _merge(running, _get(states, n + i, how), how)
            _store(states, (n + i) * fields(how[0]), 1, running, how)
        running = EMPTY
        for i in range(first, end):
            running = _merge(running, _get(states, i, how), how)
            _store(result, i, n, _merge(running, _get(states, n + i, how), how), how)
        first = end


@helper
def _spread_tree(states: Floats, n: int, how: Fold, result: Floats) -> None:
    for node in range(2, 2 * n):
        _add(states, 2 * n + node, _get(states, 2 * n + (node >> 1), how), how)
    for i in range(n):
        _store(result, i, n, _merge(_load(result, i, n, how), _get(states, 3 * n + i, how), how), how)


@helper
def _fold(how: Fold, runs: Facts, n: int, block_ends: Ints, states: Floats, result: Floats) -> None:
    facts, low, high, numbers, event = runs
    has_tree, fact = False, 0
    _clear(states, 0, 2 * n, how)
    while fact < facts:
        first, end, state = low[fact], high[fact], EMPTY
        if end <= first:
            fact += 1
            continue
        while fact < facts and (low[fact] == first) & (high[fact] == end):
            if not math.isnan(numbers[fact]):
                state = _with_fact(state, numbers[fact], event, fact, how)
            fact += 1
        if block_ends[first] <= end:
            _add(states, first, state, how)
            first = block_ends[first]
        if first < end and (first == 0 or block_ends[first - 1] == first) and end <= block_ends[first]:
            _add(states, n + end - 1, state, how)
        elif first < end:
            if not has_tree:
                _clear(states, 2 * n, 4 * n, how)
            has_tree = True
            _add_to_tree(states, n, first, end, state, how)
    _spread_blocks(states, n, block_ends, how, result)
    if has_tree:
        _spread_tree(states, n, how, result)


@kernel
def fold(
    kind: int,
    half_life: float,
    facts: int,
    low: Ints,
    high: Ints,
    numbers: Floats,
    event: Longs,
    n: int,
    block_ends: Ints,
    states: Floats,
    result: Floats,
) -> None:
    """Fills `result`, field by field, for `n` decisions. It skips NaN.

    `states` is space for `n` tails, each from its decision to the end of its block; `n` heads, each from the start of
    its block to its decision; and a tree of `2 * n` nodes. The commonest kinds are compiled apart, as constants.
    """
    runs = (facts, low, high, numbers, event)
    if kind == SUMS:
        _fold((SUMS, 0.0), runs, n, block_ends, states, result)
    elif kind == EXTREMES:
        _fold((EXTREMES, 0.0), runs, n, block_ends, states, result)
    elif kind == SPREAD:
        _fold((SPREAD, 0.0), runs, n, block_ends, states, result)
    else:
        _fold((max(kind, MOMENTS), half_life), runs, n, block_ends, states, result)


@kernel
def merge(kind: int, half_life: float, n: int, more: Floats, result: Floats) -> None:
    """Takes the result of a fold of other facts into `result`."""
    how = (kind, half_life)
    for i in range(n):
        _store(result, i, n, _merge(_load(result, i, n, how), _load(more, i, n, how), how), how)
