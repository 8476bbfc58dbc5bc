"""Runs one lookup in memory: deals its facts, measures the parts side by side, and puts the results in order."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import to_arrow
from pitjoin.engines.sweep.matching import matched
from pitjoin.engines.sweep.measures import measure_all
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.room import Room
from pitjoin.engines.sweep.shares import deal
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import Lookup
from pitjoin.storage.database import Database

T = TypeVar("T")
R = TypeVar("R")


def sweep(database: Database, lookup: Lookup, decisions: pa.Table | Timeline, *, bounded: bool = False) -> pa.Table:
    """A column for each measure and a row for each of `decisions`, which has the columns `t` and `key_0`...

    An ordered measure also gets its `tied` column, if a tie may have decided any of its values. With `bounded`, it
    raises `NoRoom` sooner than pass its share of the memory limit.
    """
    timeline = decisions if isinstance(decisions, Timeline) else Timeline(decisions)
    names = [measure.name for measure in lookup.measures]
    if len(timeline.t) == 0:
        nothing = ", ".join(f"NULL::{measure.type}" for measure in lookup.measures)
        return database.arrow(f"SELECT {nothing} LIMIT 0").rename_columns(names)
    room = Room.of(database, lookup)
    shares, at_once = deal(matched(database, lookup, timeline), timeline, room, bounded)
    parts = _each(lambda share: measure_all(Part(lookup, timeline, share)), shares, min(database.threads, at_once))
    del shares
    sizes = [len(part[names[0]]) for part in parts]
    names += sorted({name for part in parts for name in part}.difference(names))

    def restored(name: str) -> pa.Array:
        pieces = [part.pop(name) if name in part else _untied(size) for part, size in zip(parts, sizes, strict=True)]
        return timeline.restore(pa.chunked_array(pieces))

    return pa.Table.from_arrays(_each(restored, names, database.threads), names)


def _untied(decisions: int) -> pa.Array:
    return to_arrow(np.zeros(decisions, bool))


def _each(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    if min(threads, len(items)) == 1:
        return list(map(work, items))
    context = copy_context()
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda item: context.copy().run(work, item), items))
