"""Runs one lookup for a few decisions, on the facts of their own keys."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pitjoin.engines.spill import SpillStore
from pitjoin.engines.sweep.aggregation.measures import measure_all
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.arrays import to_arrow
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.payload.table import Payload
from pitjoin.engines.sweep.sorting import order_by
from pitjoin.engines.sweep.timeline import SortedDecisions
from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import ALWAYS, NEVER, Bounds, Lookup, Measure
from pitjoin.serving.index import FactIndex, hashable_keys
from pitjoin.serving.spine import Column, RequestSpine, as_column, typed_rows
from pitjoin.storage.runtime.database import Database


class Undecided(Exception):
    """A request needs the checks of a build, which will give its values or say what is wrong."""


class Measurer:
    """For one decision, each window goes to the kernels as a decision of its own, so one call serves them all."""

    def __init__(self, lookup: Lookup, database: Database) -> None:
        self._lookup, self._connection, self._store = lookup, database.connection, SpillStore(database)
        self._types = {measure.name: measure.type for measure in lookup.measures}
        windows = dict.fromkeys(replace(measure.bounds, rows=None) for measure in lookup.measures)
        self._windows = sorted(windows, key=lambda bounds: -(NEVER if bounds.reach is None else bounds.reach))
        """Longest first, so that their starts rise as those of a key's decisions do."""
        self._edges = list(dict.fromkeys(name for window in windows for name in window.columns))
        start = "start" if any(window.start or window.reach is not None for window in windows) else None
        merged: dict[Measure, Measure] = {}
        self._places: list[tuple[str, Measure, int]] = []
        """Each column, with the merged measure and the window that give it."""
        for measure in lookup.measures:
            bounds = measure.bounds
            alike = replace(measure, name="", bounds=Bounds(None, start, bounds.end and "end", bounds.rows))
            shared = merged.setdefault(alike, replace(alike, name=measure.name))
            self._places.append((measure.name, shared, self._windows.index(replace(bounds, rows=None))))
        self._merged = list(merged.values())

    def run(self, index: FactIndex, spine: RequestSpine) -> RequestSpine:
        if not spine.rows:
            return RequestSpine(0, {name: [] for name in self._types}, self._types)
        keys = hashable_keys([spine.columns[name] for name in self._lookup.keys], spine.rows)
        if index.layout is None:
            return self._by_sql(index, spine, keys)
        if spine.rows == 1:
            return RequestSpine(1, self._for_one(index.layout, spine, index.find(keys[0])), self._types)
        return RequestSpine(spine.rows, self._for_many(index.layout, spine, index, keys), self._types)

    def _for_one(self, layout: Layout, spine: RequestSpine, facts: pa.Table) -> dict[str, Column]:
        t, ticks = spine.columns[self._lookup.at][0], {name: spine.columns[name][0] for name in self._edges}
        starts = [ticks[w.start] if w.start else ALWAYS if w.reach is None else t - w.reach for w in self._windows]
        edges = {
            "start": np.array([max(start, ALWAYS) for start in starts], np.int64),
            "end": np.array([ticks[window.end] if window.end else NEVER for window in self._windows], np.int64),
        }
        decisions = SortedDecisions(0, np.array([0, len(starts)], np.int32), np.array([t] * len(starts), np.int64))
        coded = facts.append_column("code", to_arrow(np.zeros(len(facts), np.int32)))
        arrays = dict(measure_all(Part(layout, Payload(layout, self._store, 0), decisions, edges, coded), self._merged))
        if len(arrays) > len(self._merged):
            for _, merged, window in self._places:
                if merged.tied in arrays and arrays[merged.tied][window].as_py():
                    raise Undecided
        columns = {merged.name: as_column(arrays[merged.name], merged.type) for merged in self._merged}
        return {name: columns[merged.name][window : window + 1] for name, merged, window in self._places}

    def _for_many(
        self, layout: Layout, spine: RequestSpine, index: FactIndex, keys: Sequence[Hashable]
    ) -> dict[str, Column]:
        """As a build sweeps them, so that decisions with one key share its facts."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        codes, t = np.array([numbers[key] for key in keys]), np.array(spine.columns[self._lookup.at], np.int64)
        order, facts = order_by([codes, t]), [index.find(key) for key in numbers]
        edges = {name: np.array(spine.columns[name], np.int64)[order] for name in self._edges}
        decisions = SortedDecisions(0, np.append(0, np.bincount(codes).cumsum()).astype(np.int32), t[order])
        owners = np.arange(len(facts), dtype=np.int32).repeat([len(own) for own in facts])
        coded = pa.concat_tables(facts).append_column("code", to_arrow(owners))
        arrays = dict(
            measure_all(Part(layout, Payload(layout, self._store, 0), decisions, edges, coded), self._lookup.measures)
        )
        if any(measure.tied in arrays for measure in self._lookup.measures):
            raise Undecided
        places = to_arrow(order.argsort())
        return {name: as_column(arrays[name].take(places), type) for name, type in self._types.items()}

    def _by_sql(self, index: FactIndex, spine: RequestSpine, keys: Sequence[Hashable]) -> RequestSpine:
        lookup, connection = self._lookup, self._connection
        connection.register("held_facts", pa.concat_tables([index.none, *map(index.find, dict.fromkeys(keys))]))
        connection.register(
            "request", spine.to_arrow(lookup.reads).append_column("row", to_arrow(np.arange(spine.rows)))
        )
        decisions = typed_rows("request", {"row": "BIGINT"} | {name: spine.types[name] for name in lookup.reads})
        facts = f"({typed_rows('held_facts', index.types)})"
        query = lookup_query(lookup, f"({decisions})", facts, ties=True, few=spine.rows <= 100)
        table = connection.sql(f"{query}\nORDER BY row").to_arrow_table()
        if any(any(table[each.tied].to_pylist()) for each in lookup.measures if each.tied in table.column_names):
            raise Undecided
        return RequestSpine.of(table.select(list(self._types)), self._types)
