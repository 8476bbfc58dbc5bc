"""Cuts the decisions of a busy key into stretches of time, each of which sees few enough facts to fit in memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pitjoin.engines.shelf import Shelved
from pitjoin.engines.sweep.arrays import Array, view
from pitjoin.engines.sweep.room import Room
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup

SAMPLE = 2**14
"""About how many facts and decisions the cuts are planned on."""


def needed(room: Room, decisions: Sequence[Shelved], facts: Sequence[Shelved]) -> int:
    """The memory to sweep these at once, if they all have one key."""
    rows, size = sum(each.rows for each in decisions), sum(each.size for each in facts)
    return room.held(rows, size) + room.working(rows, sum(each.rows for each in facts), size)


def stretches(
    lookup: Lookup, room: Room, decisions: Sequence[Shelved], facts: Sequence[Shelved]
) -> Iterator[tuple[int, int]]:
    """The first and last tick of each. Together they cover all time, and each holds a decision.

    Where one instant alone sees too many facts, a stretch takes half as many again, so the work stays linear.
    """
    if needed(room, decisions, facts) <= room.size:
        yield ALWAYS, NEVER
        return
    (ticks,) = _sample(decisions, ["t"])
    cuts, repeats = np.unique(ticks, return_counts=True)
    for_decisions = np.cumsum(repeats) * (needed(room, decisions, []) / len(ticks))
    visible_from, visible_until = _intervals(lookup, facts)
    each_fact = needed(room, [], facts) / max(len(visible_from), 1)
    opened = for_decisions + each_fact * np.searchsorted(np.sort(visible_from), cuts, side="right")
    closed = np.append(0, for_decisions[:-1]) + each_fact * np.searchsorted(np.sort(visible_until), cuts, side="right")
    first, earliest = 0, ALWAYS
    while first < len(cuts):
        allowed = max(room.size, 1.5 * (opened[first] - closed[first]))
        first = max(first + 1, int(np.searchsorted(opened, closed[first] + allowed, side="right")))
        latest = int(cuts[first]) - 1 if first < len(cuts) else NEVER
        yield earliest, latest
        earliest = latest + 1


def busiest(lookup: Lookup, room: Room, facts: Sequence[Shelved]) -> float:
    """About the memory for the most facts that are in view at any one instant."""
    visible_from, visible_until = map(np.sort, _intervals(lookup, facts))
    in_view = np.arange(1, len(visible_from) + 1) - np.searchsorted(visible_until, visible_from)
    return needed(room, [], facts) * int(in_view.max(initial=0)) / max(len(visible_from), 1)


def portions(room: Room, facts: Sequence[Shelved]) -> Iterator[list[Shelved]]:
    """At least one group of the facts, each of which fits."""
    portion: list[Shelved] = []
    filled = 0
    for each in facts:
        size = needed(room, [], [each])
        if portion and filled + size > room.size:
            yield portion
            portion, filled = [], 0
        portion.append(each)
        filled += size
    yield portion


def reach(lookup: Lookup, facts: pa.Table) -> tuple[int, int]:
    """No decision outside these two ticks sees any of the facts."""
    event, windows = view(facts["event"]), [measure.bounds.reach for measure in lookup.measures]
    first = int(view(facts["visible_from"]).min()) if lookup.delay is None else int(event.min()) + lookup.delay
    return first, NEVER if None in windows else int(event.max()) + max(window or 0 for window in windows)


def _intervals(lookup: Lookup, facts: Sequence[Shelved]) -> tuple[Array, Array]:
    """Roughly when each of a sample of the facts comes into the longest window, and when it leaves."""
    names = ["event"] if lookup.delay is not None else ["event", "visible_from", "visible_until"][: 2 + lookup.expires]
    columns = dict(zip(names, (ticks.astype(float) for ticks in _sample(facts, names)), strict=True))
    longest = max(
        np.inf if measure.bounds.reach is None else float(measure.bounds.reach) for measure in lookup.measures
    )
    visible_from = columns.get("visible_from", columns["event"] + float(lookup.delay or 0))
    return visible_from, np.maximum(
        visible_from, np.minimum(columns["event"] + longest, columns.get("visible_until", np.inf))
    )


def _sample(tables: Sequence[Shelved], names: Sequence[str]) -> list[Array]:
    step, seen = sum(each.rows for each in tables) // SAMPLE + 1, 0
    samples: list[list[Array]] = [[np.empty(0, np.int64)] for _ in names]
    for each in tables:
        table = each.read()
        for sample, name in zip(samples, names, strict=True):
            sample.append(view(table[name])[-seen % step :: step].copy())
        seen += each.rows
    return [np.concatenate(sample) for sample in samples]
