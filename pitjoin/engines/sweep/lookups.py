"""Runs one lookup: scans its facts, measures the parts side by side, and puts the results in order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import to_arrow
from pitjoin.engines.sweep.matching import matched
from pitjoin.engines.sweep.measures import measure_all
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.shares import Share, deal
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import Lookup
from pitjoin.storage.database import Database


def sweep(database: Database, lookup: Lookup, decisions: pa.Table | Timeline) -> pa.Table:
    """A column for each measure and a row for each of `decisions`, which has the columns `t` and `key_0`...

    An ordered measure also gets its `tied` column, if a tie may have decided any of its values.
    """
    timeline = decisions if isinstance(decisions, Timeline) else Timeline(decisions)
    if len(timeline.t) == 0:
        nothing = ", ".join(f"NULL::{measure.type}" for measure in lookup.measures)
        return database.arrow(f"SELECT {nothing} LIMIT 0").rename_columns([each.name for each in lookup.measures])
    shares = deal(matched(database, lookup, timeline), timeline)

    def measured(share: Share) -> dict[str, pa.Array]:
        return measure_all(Part(lookup, timeline, share))

    def restored(name: str) -> pa.Array:
        pieces = [part.pop(name) if name in part else to_arrow(np.zeros(size, bool)) for part, size in sized]
        return timeline.restore(pa.chunked_array(pieces))

    with ThreadPoolExecutor(database.threads) as pool:
        parts = list(pool.map(measured, shares))
        sized = [(part, len(part[lookup.measures[0].name])) for part in parts]
        del shares
        names = list(dict.fromkeys(name for part in ([each.name for each in lookup.measures], *parts) for name in part))
        return pa.Table.from_arrays(list(pool.map(restored, names)), names)
