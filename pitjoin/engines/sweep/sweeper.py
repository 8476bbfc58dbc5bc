"""Sweeps the lookups of one spine, within the memory limit."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from pitjoin.engines.columns import Columns
from pitjoin.engines.protocol import Progress
from pitjoin.engines.sweep.kernels.compiling import ANNOUNCE
from pitjoin.engines.sweep.lookups import Sweep
from pitjoin.engines.sweep.room import NoRoom, Room
from pitjoin.engines.sweep.splitting import Split
from pitjoin.engines.sweep.timeline import Timeline, edge_names, is_static
from pitjoin.planning.steps import Lookup
from pitjoin.planning.templates import aliased
from pitjoin.storage.runtime.database import Database

TIMELINE_BYTES = 40
"""For each decision, at most."""


class Sweeper:
    def __init__(self, database: Database, spine: Columns, progress: Progress) -> None:
        self.database, self.spine, self.progress = database, spine, progress
        self._timelines: dict[tuple[str, tuple[str, ...], bool], Timeline] = {}

    def add(self, lookup: Lookup) -> None:
        """Adds the lookup's measures to the spine."""
        announcing = ANNOUNCE.set(self.progress)
        try:
            if not any(self.spine.sizes):
                nothing = aliased({measure.name: f"NULL::{measure.type}" for measure in lookup.measures})
                self.spine.add(self.database.arrow(f"SELECT {nothing} LIMIT 0"))
            elif sweep := self._in_memory(lookup):
                self.spine.add(sweep.finish())
            else:
                self._timelines.clear()
                self.spine.add_chunks(Split(self.database, lookup, self.progress).sweep(self._decisions(lookup)))
        finally:
            ANNOUNCE.reset(announcing)

    def _in_memory(self, lookup: Lookup) -> Sweep | None:
        room, rows = Room.of(self.database, lookup), sum(self.spine.sizes)
        if room.held(rows, 0) > room.size:
            return None
        decisions, key = pa.concat_tables(self._decisions(lookup)), (lookup.at, lookup.keys, is_static(lookup))
        if key not in self._timelines:
            if len(self._timelines) * rows * TIMELINE_BYTES > room.size // 8:
                self._timelines.clear()
            self._timelines[key] = Timeline(decisions, self.database.threads, static=is_static(lookup))
        with suppress(NoRoom):
            return Sweep(self.database, lookup, self._timelines[key], decisions)
        return None

    def _decisions(self, lookup: Lookup) -> Iterator[pa.Table]:
        edges = edge_names(lookup)
        names = ["t", *(f"key_{index}" for index in range(len(lookup.keys))), *edges.values()]
        return (chunk.rename_columns(names) for chunk in self.spine.chunks([lookup.at, *lookup.keys, *edges]))
