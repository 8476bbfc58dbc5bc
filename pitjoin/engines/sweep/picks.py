"""Aggregates that pick facts by their order: latest, first, last and the last few."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, take, to_arrow
from pitjoin.engines.sweep.kernels import runs
from pitjoin.engines.sweep.part import Part, Runs
from pitjoin.engines.sweep.sorting import equals, order_by
from pitjoin.planning.steps import Measure


@dataclass(frozen=True)
class Order:
    facts: Array
    """By key, then oldest to newest."""
    tied: Array
    """The places in `facts` of those that are equal in order to a neighbour."""
    groups: Array
    """For each of `tied`, a rising number that it shares with its equals."""


def pick(part: Part, measure: Measure) -> dict[str, pa.Array]:
    if measure.value is None:
        seen = part.counts(measure.bounds.reach, None) > 0
        return {measure.name: to_arrow(seen, seen)}
    values, order = part.values(measure.value), part.once("order", lambda: _exact_order(part))
    skipped = None if measure.aggregate.name == "latest" or values.valid is None else measure.value
    key = ("slots", measure.aggregate, measure.bounds.reach, skipped)
    offsets = part.once(key, lambda: _offsets(part, measure, skipped))
    paint = partial(_slots, part, measure, part.runs(measure.bounds.reach, skipped), offsets)
    columns = {}
    ranks = values.at(order.facts[order.tied]).ranks if len(order.tied) else order.tied
    if ((ranks[1:] != ranks[:-1]) & (order.groups[1:] == order.groups[:-1])).any():
        # The two extreme ways to settle the ties give the same values only if every way does.
        slots, rivals = paint(_settled(order, ranks)), paint(_settled(order, -ranks))
        rank_of = np.zeros(len(order.facts), np.int32)
        rank_of[order.facts[order.tied]] = ranks
        differences = np.append(0, np.cumsum(rank_of[slots] != rank_of[rivals]))
        columns[measure.tied] = to_arrow(np.diff(differences[offsets]) > 0)
    else:
        slots = part.once((*key, "painted"), lambda: paint(order.facts))
    picked = take(values.array, slots)
    if measure.aggregate.gives == "list":
        kind, empty = pa.list_(pa.field("l", picked.type)), to_arrow(np.diff(offsets) == 0)
        picked = pa.ListArray.from_arrays(to_arrow(offsets).cast(pa.int32()), picked, kind, mask=empty)
    return {measure.name: picked, **columns}


def _slots(part: Part, measure: Measure, visible: Runs, offsets: Array, facts: Array) -> Array:
    """The fact in each slot, or -1."""
    slots = np.full(offsets[-1] + 1, -1, np.int32)
    if part.lookup.delay is not None and measure.aggregate.name in ("latest", "last"):
        runs.newest(len(facts), facts, *visible, len(part.t), slots)
    else:
        preferred = facts if measure.aggregate.name == "first" else facts[::-1].copy()
        onward = np.arange(len(offsets), dtype=np.int32)
        runs.paint(len(facts), preferred, *visible, offsets, offsets.copy(), onward, slots)
    return slots[:-1]


def _offsets(part: Part, measure: Measure, skipped: str | None) -> Array:
    """Decision `i` has the slots from `offsets[i]` up to `offsets[i + 1]`."""
    if measure.aggregate.gives != "list":
        return np.arange(len(part.t) + 1)
    lengths = np.minimum(part.counts(measure.bounds.reach, skipped), int(measure.aggregate.parameter or 1))
    return np.append(0, np.cumsum(lengths))


def _exact_order(part: Part) -> Order:
    facts = np.arange(len(part.event), dtype=np.int32)
    places, rivals = part.sorting.close()
    if len(places) == 0:
        return Order(facts, places, places)
    columns = [rivals, part.event[places], *(part.values(name).at(places).ranks for name in part.lookup.order[1:])]
    order = order_by(columns)
    facts[places] = places[order]
    same = np.logical_and.reduce([column[order[1:]] == column[order[:-1]] for column in columns])
    tied, groups = equals(same)
    return Order(facts, places[tied], groups)


def _settled(order: Order, ranks: Array) -> Array:
    facts = order.facts.copy()
    facts[order.tied] = facts[order.tied[order_by([order.groups, ranks])]]
    return facts
