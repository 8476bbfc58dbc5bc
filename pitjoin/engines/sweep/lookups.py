"""Runs one lookup in memory: deals its facts, measures the parts side by side, and puts the results in order."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import gather, to_arrow
from pitjoin.engines.sweep.matching import matched
from pitjoin.engines.sweep.measures import measure_all
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.room import Room
from pitjoin.engines.sweep.shares import Share, deal
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import Lookup
from pitjoin.storage.database import Database
from pitjoin.storage.threads import each


def sweep(database: Database, lookup: Lookup, decisions: pa.Table | Timeline, *, bounded: bool = False) -> pa.Table:
    """A column for each measure and a row for each of `decisions`, which has the columns `t` and `key_0`...

    An ordered measure also gets its `tied` column, if a tie may have decided any of its values. With `bounded`, it
    raises `NoRoom` sooner than pass its share of the memory limit.
    """
    timeline = decisions if isinstance(decisions, Timeline) else Timeline(decisions, database.threads)
    names = [measure.name for measure in lookup.measures]
    if len(timeline.t) == 0:
        nothing = ", ".join(f"NULL::{measure.type}" for measure in lookup.measures)
        return database.arrow(f"SELECT {nothing} LIMIT 0").rename_columns(names)
    facts, threads = matched(database, lookup, timeline), database.threads
    with closing(facts.batches):
        shares, at_once = deal(facts, timeline, Room.of(database, lookup), threads, bounded)

    def measured(share: Share) -> dict[str, pa.Array]:
        """Copies, since a result may be a view of much larger working memory."""
        return {name: pa.concat_arrays([values]) for name, values in measure_all(Part(lookup, timeline, share)).items()}

    parts = list(each(measured, shares, min(threads, at_once, len(shares))))
    del shares
    sizes = [len(part[names[0]]) for part in parts]
    names += sorted({name for part in parts for name in part}.difference(names))

    def restored(name: str) -> pa.Array:
        pieces = [part.pop(name) if name in part else _untied(size) for part, size in zip(parts, sizes, strict=True)]
        return gather(pa.chunked_array(pieces), timeline.places)

    return pa.Table.from_arrays(list(each(restored, names, min(threads, len(names)))), names)


def _untied(decisions: int) -> pa.Array:
    return to_arrow(np.zeros(decisions, bool))
