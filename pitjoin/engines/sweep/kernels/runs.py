"""Finding the run of decisions that sees each fact, and marking decisions by those runs."""

from pitjoin.engines.sweep.arrays import Array
from pitjoin.engines.sweep.kernels.compiling import kernel
from pitjoin.planning.steps import ALWAYS, NEVER


@kernel
def seek(starts: Array, t: Array, codes: Array, ticks: Array, offset: int, found: Array) -> None:
    """For each fact, the first decision of its key at or after `tick + offset`.

    It gallops from the last answer, so it takes constant time on sorted facts and a logarithm on any others.
    """
    floor, ceiling = ALWAYS - min(offset, 0), NEVER - max(offset, 0)
    code, start, end, at = -1, 0, 0, 0
    for fact in range(len(ticks)):
        tick = min(max(ticks[fact], floor), ceiling) + offset
        if codes[fact] != code:
            code = codes[fact]
            start, end = starts[code], starts[code + 1]
            at = start
        elif at > start and t[at - 1] >= tick:
            at = start
        if at < end and t[at] < tick:
            step = 1
            while at + step < end and t[at + step] < tick:
                at += step
                step *= 2
            at, limit = at + 1, min(at + step, end)
            while at < limit:
                middle = (at + limit) >> 1
                at, limit = (middle + 1, limit) if t[middle] < tick else (at, middle)
        found[fact] = at


@kernel
def cover(low: Array, high: Array, counts: Array) -> None:
    """How many runs hold each decision. `counts` starts as zeros, with one to spare."""
    for fact in range(len(low)):
        seen = low[fact] < high[fact]
        counts[low[fact]] += seen
        counts[high[fact]] -= seen
    for decision in range(1, len(counts)):
        counts[decision] += counts[decision - 1]


@kernel
def paint(facts: Array, low: Array, high: Array, offsets: Array, free: Array, onward: Array, slots: Array) -> None:
    """Gives each of `facts` in turn to the decisions of its run that still have a free slot.

    `onward` points each full decision to a later one, and its paths are halved as they are walked.
    """
    for fact in facts:
        decision = low[fact]
        while decision < high[fact]:
            if onward[decision] != decision:
                onward[decision] = onward[onward[decision]]
                decision = onward[decision]
                continue
            slots[free[decision]] = fact
            free[decision] += 1
            if free[decision] == offsets[decision + 1]:
                onward[decision] = decision + 1
            decision += 1
