"""Walks along the decisions, keeping the values that are in view ranked by their total weight."""

import math

from pitjoin.engines.sweep.kernels.compiling import Floats, Ints, Longs, helper, kernel

type Tournament = tuple[int, Floats, Ints]
"""How many ranks; the score of each; and a binary tree in which each node names the best rank below it, or -1."""


@helper
def _enter(tournament: Tournament, rank: int, present: bool) -> None:
    ranks, scores, winners = tournament
    node, best = ranks + rank, rank if present else -1
    while node and (winners[node] != best or best == rank):
        winners[node] = best
        rival = winners[node ^ 1]
        if best < 0 or (rival >= 0 and (scores[rival], best) > (scores[best], rival)):
            best = rival
        node >>= 1


@helper
def _total(sums: Floats, first: int, end: int, fact: int, weight: float) -> float:
    """Sets one weight in the tree of sums over the facts from `first` up to `end`, so that none is ever subtracted."""
    node = end - first + fact - first
    while node > 1:
        sums[2 * first + node] = weight
        weight += sums[2 * first + (node ^ 1)]
        node >>= 1
    return weight


@helper
def _rounded(total: float) -> float:
    """To 36 bits, so that the order in which it was added up does not break a tie."""
    scaled = total * 131073.0
    rounded = scaled - (scaled - total)
    return total if math.isnan(rounded) else rounded


@kernel
def top(
    decisions: int,
    coming: Ints,
    came: Ints,
    leaving: Ints,
    left: Ints,
    rank_of: Ints,
    weights: Floats,
    starts: Longs,
    sums: Floats,
    rounded: int,
    ranks: int,
    counts: Ints,
    scores: Floats,
    winners: Ints,
    offsets: Longs,
    slots: Ints,
) -> None:
    """Fills each decision's slots with the heaviest ranks, and of equals the smallest.

    The facts of rank `r` are numbered from `starts[r]`. `sums` has two zeros for each fact, and `winners` two -1s for
    each rank. `rounded` is for weights that are not whole numbers.
    """
    tournament, added, removed = (ranks, scores, winners), 0, 0
    for decision in range(decisions):
        while removed < left[decision] or added < came[decision]:
            leaves = removed < left[decision]
            fact = leaving[removed] if leaves else coming[added]
            added, removed, rank = added + (not leaves), removed + leaves, rank_of[fact]
            counts[rank] += -1 if leaves else 1
            total = _total(sums, starts[rank], starts[rank + 1], fact, 0.0 if leaves else weights[fact])
            scores[rank] = -math.inf if math.isnan(total) else _rounded(total) if rounded else total
            _enter(tournament, rank, counts[rank] > 0)
        for slot in range(offsets[decision], offsets[decision + 1]):
            slots[slot] = winners[1]
            _enter(tournament, slots[slot], False)
        for slot in range(offsets[decision], offsets[decision + 1]):
            _enter(tournament, slots[slot], True)
