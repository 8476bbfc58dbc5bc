"""Folds each fact into the state of every decision in its run, without ever taking a value back out.

Each key's decisions are cut into blocks as long as the window. A fact that stays in view for the whole window then
covers the tail of one block and the head of the next, so it is noted in two places and spread by two running folds.
Any other run, as of a late or a corrected row, goes into a segment tree.
"""

import math
from typing import TypeAlias

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels.compiling import helper, kernel

State: TypeAlias = tuple[float, float, float, float, float, float, float, float, float]
"""The fields of `Moments`; or with a half-life: count, weighted total, weight, and the fact that weighs 1."""
FIELDS = 9
EMPTY: State = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@kernel
def cut_blocks(starts: Array, t: Array, span: int, block_ends: Array) -> None:
    """For each decision, where its block ends. A block holds one key's decisions for `span` ticks."""
    for code in range(len(starts) - 1):
        first = starts[code]
        while first < starts[code + 1]:
            end = first + 1
            while end < starts[code + 1] and t[end] - t[first] < span:
                end += 1
            for decision in range(first, end):
                block_ends[decision] = end
            first = end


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
def _merge_decayed(a: State, b: State, event: Array, half_life: float) -> State:
    gap = event[int(b[3])] - event[int(a[3])]
    old, new = (a, b) if gap >= 0 else (b, a)
    weight = math.exp2(-abs(gap) / half_life)
    return (a[0] + b[0], new[1] + old[1] * weight, new[2] + old[2] * weight, new[3], 0.0, 0.0, 0.0, 0.0, 0.0)


@helper
def _merge(a: State, b: State, event: Array, half_life: float | None) -> State:
    if a[0] == 0:
        return b
    if b[0] == 0:
        return a
    if half_life is None:
        return _merge_moments(a, b)
    return _merge_decayed(a, b, event, half_life)


@helper
def _with_fact(a: State, x: float, fact: int, event: Array, half_life: float | None) -> State:
    if half_life is not None:
        return _merge(a, (1.0, x, 1.0, float(fact), 0.0, 0.0, 0.0, 0.0, 0.0), event, half_life)
    if a[0] == 0:
        return (1.0, x, x, x, x, 0.0, 0.0, 0.0, 0.0)
    d = x - a[4]
    dd = d * d
    return (a[0] + 1, a[1] + x, min(a[2], x), max(a[3], x), a[4], a[5] + d, a[6] + dd, a[7] + dd * d, a[8] + dd * dd)


@helper
def _load(states: Array, i: int) -> State:
    s = states[i]
    return (s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8]) if s[0] else EMPTY


@helper
def _add(states: Array, i: int, state: State, event: Array, half_life: float | None) -> None:
    merged = _merge(_load(states, i), state, event, half_life)
    for field in range(FIELDS):
        states[i, field] = merged[field]


@helper
def _add_to_tree(tree: Array, low: int, high: int, state: State, event: Array, half_life: float | None) -> None:
    low, high = low + len(tree) // 2, high + len(tree) // 2
    while low < high:
        if low & 1:
            _add(tree, low, state, event, half_life)
        if high & 1:
            _add(tree, high - 1, state, event, half_life)
        low, high = (low + 1) >> 1, high >> 1


@helper
def _spread(
    block_ends: Array, tails: Array, heads: Array, event: Array, half_life: float | None, result: Array
) -> None:
    """`tails[i]` reaches from `i` to the end of its block, and `heads[i]` from the start of its block to `i`."""
    first = 0
    while first < len(block_ends):
        end = block_ends[first]
        for i in range(end - 1, first, -1):
            _add(heads, i - 1, _load(heads, i), event, half_life)
        running = EMPTY
        for i in range(first, end):
            running = _merge(running, _load(tails, i), event, half_life)
            state = _merge(running, _load(heads, i), event, half_life)
            for field in range(FIELDS):
                result[field, i] = state[field]
        first = end


@kernel
def fold(
    low: Array,
    high: Array,
    numbers: Array,
    event: Array,
    half_life: float | None,
    block_ends: Array,
    states: Array,
    result: Array,
) -> None:
    """Fills a column of `result` for each decision, skipping NaN. `states` is room for four states a decision."""
    n = len(block_ends)
    tails, heads, tree = states[:n], states[n : 2 * n], states[2 * n :]
    for i in range(2 * n):
        states[i, 0] = 0
    planted, fact = False, 0
    while fact < len(low):
        first, end, state = low[fact], high[fact], EMPTY
        while fact < len(low) and low[fact] == first and high[fact] == end:
            if not math.isnan(numbers[fact]):
                state = _with_fact(state, numbers[fact], fact, event, half_life)
            fact += 1
        if first < end and block_ends[first] <= end:
            _add(tails, first, state, event, half_life)
            first = block_ends[first]
        if first < end and (first == 0 or block_ends[first - 1] == first) and end <= block_ends[first]:
            _add(heads, end - 1, state, event, half_life)
        elif first < end:
            for i in range(0 if planted else 2 * n):
                tree[i, 0] = 0
            planted = True
            _add_to_tree(tree, first, end, state, event, half_life)
    _spread(block_ends, tails, heads, event, half_life, result)
    if planted:
        for i in range(2, 2 * n):
            _add(tree, i, _load(tree, i >> 1), event, half_life)
        for i in range(n):
            state = _merge(_load(result.T, i), _load(tree, n + i), event, half_life)
            for field in range(FIELDS):
                result[field, i] = state[field]
