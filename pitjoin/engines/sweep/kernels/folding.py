"""Folds each fact into the state of every decision in its run, without ever taking a value back out.

The decisions are cut into blocks as long as the window. A fact that stays in view for the whole window then
covers the tail of one block and the head of the next, so it is noted in two places and spread by two running folds.
Any other run, as of a late or a corrected row, goes into a segment tree.
"""

import math
from typing import TypeAlias

from pitjoin.engines.sweep.kernels.compiling import Floats, Ints, Longs, helper, kernel

State: TypeAlias = tuple[float, float, float, float, float, float, float, float, float]
"""Starts with the number of facts.

For MOMENTS, it has the fields of `Moments`. For DECAY: the weighted total, the weight, and the fact that weighs 1. For
TREND: a fact and its value, and the sums of x, y, x * x and x * y, which are times and values measured from that fact.
"""
Fold: TypeAlias = tuple[int, Longs, float]
"""Which of the three it is, the event time of each fact, and the half-life."""
MOMENTS, DECAY, TREND = range(3)
FIELDS = 9
EMPTY: State = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@kernel
def cut_blocks(facts: int, low: Ints, high: Ints, decisions: int, block_ends: Ints) -> None:
    """For each decision, where its block ends: with the last of the runs that have begun by the block's first.

    `block_ends` starts as zeros, with one to spare.
    """
    for fact in range(facts):
        block_ends[low[fact]] = max(block_ends[low[fact]], high[fact])
    furthest, end = 0, 0
    for decision in range(decisions):
        furthest = max(furthest, block_ends[decision], decision + 1)
        end = furthest if decision == end else end
        block_ends[decision] = end


@helper
def _merge_moments(a: State, b: State) -> State:
    n, total, least, most, pivot, s1, s2, s3, s4 = b
    d = pivot - a[4]
    return (
        a[0] + n,
        a[1] + total,
        min(a[2], least),
        max(a[3], most),
        a[4],
        a[5] + (s1 + d * n),
        a[6] + (s2 + d * (2 * s1 + d * n)),
        a[7] + (s3 + d * (3 * s2 + d * (3 * s1 + d * n))),
        a[8] + (s4 + d * (4 * s3 + d * (6 * s2 + d * (4 * s1 + d * n)))),
    )


@helper
def _merge_trends(a: State, b: State, event: Longs) -> State:
    n, x, y = b[0], float(event[int(b[1])] - event[int(a[1])]), b[2] - a[2]
    xx, xy = b[5] + x * (2 * b[3] + x * n), b[6] + x * b[4] + y * (b[3] + x * n)
    return (a[0] + n, a[1], a[2], a[3] + (b[3] + x * n), a[4] + (b[4] + y * n), a[5] + xx, a[6] + xy, 0.0, 0.0)


@helper
def _merge_decayed(a: State, b: State, event: Longs, half_life: float) -> State:
    gap = event[int(b[3])] - event[int(a[3])]
    old, new = (a, b) if gap >= 0 else (b, a)
    weight = math.exp2(-abs(gap) / half_life)
    return (a[0] + b[0], new[1] + old[1] * weight, new[2] + old[2] * weight, new[3], 0.0, 0.0, 0.0, 0.0, 0.0)


@helper
def _merge(a: State, b: State, how: Fold) -> State:
    if a[0] == 0:
        return b
    if b[0] == 0:
        return a
    if how[0] == MOMENTS:
        return _merge_moments(a, b)
    return _merge_decayed(a, b, how[1], how[2]) if how[0] == DECAY else _merge_trends(a, b, how[1])


@helper
def _with_fact(a: State, x: float, fact: int, how: Fold) -> State:
    if how[0] == DECAY:
        return _merge(a, (1.0, x, 1.0, float(fact), 0.0, 0.0, 0.0, 0.0, 0.0), how)
    if how[0] == TREND:
        return _merge(a, (1.0, float(fact), x, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), how)
    if a[0] == 0:
        return (1.0, x, x, x, x, 0.0, 0.0, 0.0, 0.0)
    d = x - a[4]
    dd = d * d
    return (a[0] + 1, a[1] + x, min(a[2], x), max(a[3], x), a[4], a[5] + d, a[6] + dd, a[7] + dd * d, a[8] + dd * dd)


@helper
def _load(s: Floats, at: int, step: int) -> State:
    if s[at] == 0:
        return EMPTY
    first = (s[at], s[at + step], s[at + 2 * step], s[at + 3 * step], s[at + 4 * step])
    return (*first, s[at + 5 * step], s[at + 6 * step], s[at + 7 * step], s[at + 8 * step])


@helper
def _store(states: Floats, at: int, step: int, state: State) -> None:
    for field in range(FIELDS):
        states[at + field * step] = state[field]


@helper
def _get(states: Floats, i: int) -> State:
    return _load(states, i * FIELDS, 1)


@helper
def _add(states: Floats, i: int, state: State, how: Fold) -> None:
    _store(states, i * FIELDS, 1, _merge(_get(states, i), state, how))


@helper
def _clear(states: Floats, first: int, end: int) -> None:
    for i in range(first, end):
        states[i * FIELDS] = 0


@helper
def _plant(states: Floats, n: int, low: int, high: int, state: State, how: Fold) -> None:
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
            running = _merge(running, _get(states, n + i), how)
            _store(states, (n + i) * FIELDS, 1, running)
        running = EMPTY
        for i in range(first, end):
            running = _merge(running, _get(states, i), how)
            _store(result, i, n, _merge(running, _get(states, n + i), how))
        first = end


@helper
def _spread_tree(states: Floats, n: int, how: Fold, result: Floats) -> None:
    for node in range(2, 2 * n):
        _add(states, 2 * n + node, _get(states, 2 * n + (node >> 1)), how)
    for i in range(n):
        _store(result, i, n, _merge(_load(result, i, n), _get(states, 3 * n + i), how))


@kernel
def fold(
    facts: int,
    low: Ints,
    high: Ints,
    numbers: Floats,
    kind: int,
    event: Longs,
    half_life: float,
    n: int,
    block_ends: Ints,
    states: Floats,
    result: Floats,
) -> None:
    """Fills `result`, field by field, for `n` decisions. It skips NaN.

    `states` is room for `n` tails, each from its decision to the end of its block; `n` heads, each from the start of
    its block to its decision; and a tree of `2 * n` nodes.
    """
    how, planted, fact = (kind, event, half_life), False, 0
    _clear(states, 0, 2 * n)
    while fact < facts:
        first, end, state = low[fact], high[fact], EMPTY
        if end <= first:
            fact += 1
            continue
        while fact < facts and (low[fact] == first) & (high[fact] == end):
            if not math.isnan(numbers[fact]):
                state = _with_fact(state, numbers[fact], fact, how)
            fact += 1
        if block_ends[first] <= end:
            _add(states, first, state, how)
            first = block_ends[first]
        if first < end and (first == 0 or block_ends[first - 1] == first) and end <= block_ends[first]:
            _add(states, n + end - 1, state, how)
        elif first < end:
            if not planted:
                _clear(states, 2 * n, 4 * n)
            planted = True
            _plant(states, n, first, end, state, how)
    _spread_blocks(states, n, block_ends, how, result)
    if planted:
        _spread_tree(states, n, how, result)
