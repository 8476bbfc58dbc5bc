"""Sweeps the lookups of one spine, within the memory limit."""

import pyarrow as pa

from pitjoin.engines.columns import Columns
from pitjoin.engines.memory import SWEEP_FRACTION, allowance, batch_bytes
from pitjoin.engines.protocol import Progress
from pitjoin.engines.sweep.budget import few_values_each
from pitjoin.engines.sweep.kernels.compiling import ANNOUNCE, compile_all
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.sweeping import Pieces, Sweep, filled
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import Lookup
from pitjoin.planning.templates import aliased
from pitjoin.storage.readers.by_column import ByColumn
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES, SMALL_LIMIT

SORTING_BYTES = 64
"""What making a timeline takes for each decision, beside two copies of the columns that it reads."""
HASHING_BYTES, HASHED_COPIES = 160, 3
"""What each distinct text key adds: Arrow's hash table grows fourfold at a time, and its copy of the text twofold."""
SAMPLED_KEYS = 2**17


class Sweeper:
    def __init__(self, database: Database, spine: Columns, progress: Progress) -> None:
        self.database, self.spine, self.progress = database, spine, progress
        self._timelines: dict[tuple[str, tuple[str, ...], bool], Timeline] = {}
        """Those of the whole spine, by the tick and keys that they sort on, and whether they are static."""

    @property
    def _budget(self) -> int:
        return allowance(self.database.memory_limit, SWEEP_FRACTION)

    def add(self, lookup: Lookup, source: ByColumn | None = None) -> None:
        """Adds the lookup's measures to the spine. `source` is a quicker way to its `copies`."""
        if self.spine.rows == 0:
            nothing = aliased({measure.name: f"NULL::{measure.type}" for measure in lookup.measures})
            self.spine.add([self.database.arrow(f"SELECT {nothing} LIMIT 0")])
            return
        announcing = ANNOUNCE.set(self.progress)
        try:
            if self.database.memory_limit < SMALL_LIMIT:
                compile_all()
            types = self.database.types(lookup.facts)
            for some in few_values_each(lookup, self._budget):
                pieces = self._sweep(Layout(some, types, source))
                self.spine.columns |= {name: filled(own, self.spine.rows) for name, own in pieces.items()}
        finally:
            ANNOUNCE.reset(announcing)

    def _sweep(self, layout: Layout) -> Pieces:
        """If the decisions are too many to sort in memory, each pass takes some, and reads the facts they see."""
        lookup, rows = layout.lookup, self.spine.rows
        most_bytes = min(self._budget * 2 // 5, MOST_ARRAY_BYTES)
        edge_names = {name for measure in lookup.measures for name in measure.bounds.columns}
        edge_names.update(filter(None, [lookup.own_time]))
        pieces: Pieces = {}
        done = 0
        for decisions in self.spine.chunks(lookup.reads, -(-rows // self._passes(lookup)), most_bytes):
            if len(decisions) < rows:
                self.progress(f"sweeping decisions {done + 1:,} to {done + len(decisions):,} of {rows:,}")
            timeline = self._timeline(lookup, decisions)
            edges = {name: timeline.sorted(decisions[name]) for name in edge_names}
            del decisions
            held = sum(each.size for each in {timeline, *self._timelines.values()}) + 8 * timeline.rows * len(edges)
            sweep = Sweep(self.database, layout, timeline, max(self._budget - held, self._budget // 3))
            for name, own in sweep.run(edges, self.spine.store).items():
                first = done
                for piece in own:
                    pieces.setdefault(name, {})[first] = piece
                    first += piece.rows
            done += timeline.rows
            del timeline, edges, sweep
        return pieces

    def _passes(self, lookup: Lookup) -> int:
        """Keys seldom repeat less among all the decisions than among the first, so those give a safe estimate."""
        rows, size, room = self.spine.rows, self.spine.size(lookup.reads), self._budget * 4 // 5
        needed = rows * SORTING_BYTES + 2 * size
        if needed + rows * HASHING_BYTES + HASHED_COPIES * size > room:
            for key in self.spine.head(lookup.keys, SAMPLED_KEYS, batch_bytes(self.database.memory_limit)).columns:
                if key.type in (pa.string(), pa.binary()):
                    distinct = key.unique()
                    needed += (HASHING_BYTES * len(distinct) + HASHED_COPIES * distinct.nbytes) * rows // len(key)
        return needed // room + 1

    def _timeline(self, lookup: Lookup, decisions: pa.Table) -> Timeline:
        changing = any(each.aggregate.scales_with_age or each.bounds.reach is not None for each in lookup.measures)
        key = (lookup.at, lookup.keys, lookup.static and not changing)
        if key in self._timelines and len(decisions) == self.spine.rows:
            return self._timelines[key]
        if sum(each.size for each in self._timelines.values()) > self._budget // 8:
            self._timelines.clear()
        keys = [decisions[name] for name in lookup.keys]
        timeline = Timeline(decisions[lookup.at], keys, self.database.threads, static=key[-1])
        if len(decisions) == self.spine.rows:
            self._timelines[key] = timeline
        return timeline
