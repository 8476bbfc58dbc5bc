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
def newest(facts: int, low: Ints, high: Ints, decisions: int, slots: Ints) -> None:
    """The last run that holds each decision, where no run starts or ends before an earlier one.

    `slots` starts as -1, with one to spare. Unlike `paint`, this has no branch that the processor could guess wrong.
    """
    for fact in range(facts):
        slots[low[fact] if low[fact] < high[fact] else decisions] = fact
    fact = -1
    for decision in range(decisions if facts else 0):
        fact = max(fact, slots[decision])
        slots[decision] = fact if decision < high[max(fact, 0)] else -1


@kernel
def paint(
    facts: int, backward: int, low: Ints, high: Ints, offsets: Longs, free: Longs, onward: Ints, slots: Ints
) -> None:
    """Gives each fact, first to last or `backward`, to the decisions of its run that still have a free slot.

    `onward` points each full decision to a later one, and its paths are halved as they are walked.
    """
    for place in range(facts):
        fact = facts - 1 - place if backward else place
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


@kernel
def envelopes(keys: int, starts: Ints, ticks: Longs, highest: Longs, lowest: Longs) -> None:
    """For each decision, the highest of its key's ticks up to it, and the lowest from it on."""
    for code in range(keys):
        high, low = ALWAYS, NEVER
        for step in range(starts[code + 1] - starts[code]):
            forward, backward = starts[code] + step, starts[code + 1] - 1 - step
            high, low = max(high, ticks[forward]), min(low, ticks[backward])
            highest[forward], lowest[backward] = high, low
