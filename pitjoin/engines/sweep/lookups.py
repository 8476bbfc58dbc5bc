"""Runs one lookup in memory, for one decision or more: deals its facts, measures the parts, and orders the results."""

from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import gather, to_arrow, whole
from pitjoin.engines.sweep.matching import matched
from pitjoin.engines.sweep.measures import measure_all
from pitjoin.engines.sweep.part import Part
from pitjoin.engines.sweep.room import Room
from pitjoin.engines.sweep.shares import Share, deal
from pitjoin.engines.sweep.timeline import Timeline, edge_names
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.threads import each


class Sweep:
    """Making one reads the facts. `finish` does the rest, and has no need of DuckDB.

    `piled` facts were set aside for these decisions: they are known to fit, and a join would skip few of them. With any
    others, it raises `NoRoom` sooner than pass its share of the memory limit.
    """

    def __init__(
        self, database: Database, lookup: Lookup, timeline: Timeline, decisions: pa.Table, *, piled: bool = False
    ) -> None:
        self._edges = {name: timeline.sorted(decisions[column]) for name, column in edge_names(lookup).items()}
        self._lookup, self._timeline, self._threads = lookup, timeline, database.threads
        facts, room = matched(database, lookup, timeline, piled), Room.of(database, lookup)
        with closing(facts.batches):
            self._shares, self._at_once = deal(facts, timeline, room, database.threads, bounded=not piled)

    def finish(self) -> pa.Table:
        """A column for each measure and a row for each decision.

        An ordered measure also gets its `tied` column, if a tie may have decided any of its values.
        """
        parts = list(each(self._measured, self._shares, min(self._threads, self._at_once, len(self._shares))))
        self._shares.clear()
        names = [measure.name for measure in self._lookup.measures]
        sizes = [len(part[names[0]]) for part in parts]
        names += sorted({name for part in parts for name in part}.difference(names))

        stretches = np.array_split(self._timeline.places, max(min(self._threads // len(names), len(parts)), 1))

        def restored(name: str) -> pa.ChunkedArray:
            pieces = [part.pop(name) if name in part else _untied(n) for part, n in zip(parts, sizes, strict=True)]
            column = whole(pa.chunked_array(pieces))
            return pa.chunked_array(each(partial(gather, column), stretches, len(stretches)))

        return pa.Table.from_arrays(list(each(restored, names, min(self._threads, len(names)))), names)

    def _measured(self, share: Share) -> dict[str, pa.Array]:
        """Copies, since a result may be a view of much larger working memory."""
        results = measure_all(Part(self._lookup, self._timeline, self._edges, share))
        return {name: pa.concat_arrays([values]) for name, values in results.items()}


def _untied(decisions: int) -> pa.Array:
    return to_arrow(np.zeros(decisions, bool))
