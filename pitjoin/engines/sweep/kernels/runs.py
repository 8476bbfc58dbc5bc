"""Finding the run of decisions that sees each fact, and marking decisions by those runs."""

from pitjoin.engines.sweep.kernels.compiling import Ints, Longs, kernel
from pitjoin.planning.steps import ALWAYS, NEVER


@kernel
def seek(starts: Ints, t: Longs, facts: int, codes: Ints, ticks: Longs, offset: int, found: Ints) -> None:
    """For each fact, the first decision of its key at or after `tick + offset`.

    It gallops from the last answer, so it takes constant time on sorted facts and a logarithm on any others.
    """
    floor, ceiling = ALWAYS - min(offset, 0), NEVER - max(offset, 0)
    code, start, end, at = -1, 0, 0, 0
    for fact in range(facts):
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
def cover(facts: int, low: Ints, high: Ints, decisions: int, counts: Longs) -> None:
    """How many runs hold each decision. `counts` starts as zeros, with one to spare."""
    for fact in range(facts):
        seen = low[fact] < high[fact]
        counts[low[fact]] += seen
        counts[high[fact]] -= seen
    for decision in range(1, decisions):
        counts[decision] += counts[decision - 1]


@kernel
def newest(facts: int, order: Ints, low: Ints, high: Ints, decisions: int, slots: Ints) -> None:
    """Each decision's last fact in `order`, where no run starts or ends before that of an earlier fact.

    `slots` starts as -1, with one to spare. Unlike `paint`, this has no branch that the processor could guess wrong.
    """
    for place in range(facts):
        fact = order[place]
        slots[low[fact] if low[fact] < high[fact] else decisions] = place
    place = -1
    for decision in range(decisions if facts else 0):
        place = max(place, slots[decision])
        fact = order[max(place, 0)]
        slots[decision] = fact if (place >= 0) & (decision < high[fact]) else -1


@kernel
def paint(
    facts: int, order: Ints, low: Ints, high: Ints, offsets: Longs, free: Longs, onward: Ints, slots: Ints
) -> None:
    """Gives each fact, in `order`, to the decisions of its run that still have a free slot.

    `onward` points each full decision to a later one, and its paths are halved as they are walked.
    """
    for place in range(facts):
        fact = order[place]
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
