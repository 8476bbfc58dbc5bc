"""Deals a lookup's facts into parts of whole keys."""

from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, gathered, view
from pitjoin.engines.sweep.matching import Matched
from pitjoin.engines.sweep.room import NoRoom, Room
from pitjoin.engines.sweep.sorting import cut_every
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.storage.runtime.threads import each

PART_ROWS = 2**17
"""Facts plus decisions. A part is larger only if one bucket is."""
DEALERS = 4
"""More threads than this would only wait for DuckDB."""


@dataclass(frozen=True)
class Share:
    """The facts of the keys numbered from `first` up to `last`, in no order."""

    first: int
    last: int
    facts: pa.Table


def deal(facts: Matched, timeline: Timeline, room: Room, threads: int, bounded: bool) -> tuple[list[Share], int]:
    """Shares that cover every key, in order; and how many of them there is room to measure at once."""
    firsts = timeline.buckets

    def sort(batch: pa.RecordBatch) -> tuple[list[int], pa.RecordBatch, Array]:
        """Its first event, if it has one; its rows by bucket; and where each bucket starts."""
        batch = facts.coded(batch)
        order, starts = timeline.by_bucket(view(batch["code"], np.int32))
        return view(batch["event"])[:1].tolist(), gathered(batch, order), starts

    decisions_before, facts_before = timeline.starts[firsts], np.zeros(len(firsts), np.int64)
    dealt, size, threads = [], 0, min(threads, DEALERS)
    for first, batch, starts in each(sort, facts.batches, threads, ahead=2 * threads):
        dealt.append((first, batch, starts.tolist()))
        facts_before += starts
        size += batch.get_total_buffer_size()
        if bounded and _at_once(room, decisions_before, facts_before, size) < 1:
            raise NoRoom
    dealt.sort(key=itemgetter(0))  # a join, or a list of files, can mix up batches that are each in time order
    cuts = cut_every(PART_ROWS, facts_before + decisions_before)
    shares = [
        Share(int(firsts[a]), int(firsts[b]), pa.Table.from_batches([batch[at[a] : at[b]] for _, batch, at in dealt]))
        for a, b in pairwise(cuts.tolist())
    ]
    return shares, max(_at_once(room, decisions_before[cuts], facts_before[cuts], size), 1)


def _at_once(room: Room, decisions_before: Array, facts_before: Array, size: int) -> int:
    """How many parts fit beside all that is held, if each were as large as the largest."""
    decisions, facts = int(np.diff(decisions_before).max()), int(np.diff(facts_before).max())
    largest = room.working(decisions, facts, size * facts // max(int(facts_before[-1]), 1))
    return (room.size - room.held(int(decisions_before[-1]), size)) // largest
