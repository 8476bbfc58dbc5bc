"""Deals a lookup's facts into parts of whole keys."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.sweep.arrays import Array, to_arrow, view
from pitjoin.engines.sweep.kernels import dealing
from pitjoin.engines.sweep.room import NoRoom, Room
from pitjoin.engines.sweep.timeline import Timeline

PART_ROWS = 2**17
"""Facts plus decisions. A part is larger only if its keys are too busy to be told apart by `BUCKETS`."""
BUCKETS = 256


@dataclass(frozen=True)
class Share:
    """The facts of the keys numbered from `first` up to `last`, in no order."""

    first: int
    last: int
    facts: pa.Table


def deal(facts: Iterable[pa.RecordBatch], timeline: Timeline, room: Room, bounded: bool) -> tuple[list[Share], int]:
    """Shares that cover every key, in order; and how many of them there is room to measure at once."""
    firsts = _bucket_starts(timeline.starts)
    bucket_of = np.repeat(np.arange(len(firsts) - 1, dtype=np.uint8), np.diff(firsts))
    decisions_before, facts_before = timeline.starts[firsts], np.zeros(len(firsts), np.int64)
    dealt, size = [], 0
    for batch in facts:
        order, starts = by_bucket(view(batch["code"], np.int32), bucket_of, len(firsts) - 1)
        dealt.append((pc.take(batch, order, boundscheck=False), starts.tolist()))
        facts_before += starts
        size += dealt[-1][0].get_total_buffer_size()
        if bounded and _at_once(room, decisions_before, facts_before, size) < 1:
            raise NoRoom
    cuts = np.flatnonzero(np.diff((facts_before + decisions_before)[:-1] // PART_ROWS, prepend=-1))
    cuts = np.append(cuts, len(firsts) - 1)
    shares = [
        Share(int(firsts[a]), int(firsts[b]), pa.Table.from_batches([batch[at[a] : at[b]] for batch, at in dealt]))
        for a, b in pairwise(cuts.tolist())
    ]
    return shares, max(_at_once(room, decisions_before[cuts], facts_before[cuts], size), 1)


def _at_once(room: Room, decisions_before: Array, facts_before: Array, size: int) -> int:
    """How many parts fit beside all that is held, if each were as large as the largest."""
    decisions, facts = int(np.diff(decisions_before).max()), int(np.diff(facts_before).max())
    largest = room.working(decisions, facts, size * facts // max(int(facts_before[-1]), 1))
    return (room.size - room.held(int(decisions_before[-1]), size)) // largest


def by_bucket(codes: Array, bucket_of: Array, buckets: int) -> tuple[pa.Array, Array]:
    """The rows in order of their code's bucket, and where each bucket starts among them."""
    order, starts = np.empty(len(codes), np.int32), np.zeros(buckets + 2, np.int64)
    dealing.deal(len(codes), codes, bucket_of, buckets, starts, order)
    return to_arrow(order[: starts[-1]]), starts[:-1]


def _bucket_starts(starts: Array) -> Array:
    """Key numbers that cut the decisions into even buckets, with the number of keys at the end."""
    even = np.arange(BUCKETS) * int(starts[-1]) // BUCKETS
    return np.array([*sorted(set(np.searchsorted(starts, even, side="right") - 1)), len(starts) - 1])
