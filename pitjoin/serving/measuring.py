"""Runs one lookup for a few decisions, on the facts of their own keys."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pitjoin.engines.spill import SpillStore
from pitjoin.engines.sweep.aggregation.measures import measure_all
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.arrays import to_arrow
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.payload import Payload
from pitjoin.engines.sweep.timeline import Decisions
from pitjoin.planning.queries import lookup_query
from pitjoin.planning.steps import ALWAYS, NEVER, Bounds, Lookup, Measure
from pitjoin.serving.index import FactIndex, hashable_keys
from pitjoin.serving.spine import Column, Spine, is_plain, typed_rows
from pitjoin.storage.runtime.database import Database

MOST_FACTS = 2**20
"""How many facts are measured at once, unless one decision has more."""


class Undecided(Exception):
    """A request needs the checks of a build, which will give its values or say what is wrong."""


class Measurer:
    """Gives the kernels each window as a decision of its own, so that one call serves an aggregate in every window."""

    def __init__(self, lookup: Lookup, database: Database) -> None:
        self._lookup, self._connection = lookup, database.connection
        self._payload = Payload((), SpillStore(database), 0)
        self._types = {measure.name: measure.type for measure in lookup.measures}
        windows = dict.fromkeys(replace(measure.bounds, rows=None) for measure in lookup.measures)
        self._windows = sorted(windows, key=lambda bounds: -(NEVER if bounds.reach is None else bounds.reach))
        """Longest first, so that their starts rise as those of a key's decisions do."""
        self._has_ends = any(window.end for window in windows)
        start = "start" if any(window.start or window.reach is not None for window in windows) else None
        merged: dict[Measure, Measure] = {}
        self._places: list[tuple[str, Measure, int]] = []
        """Each column, with the merged measure and the window that give it."""
        for measure in lookup.measures:
            bounds = measure.bounds
            alike = replace(measure, name="", bounds=Bounds(None, start, bounds.end and "end", bounds.rows))
            shared = merged.setdefault(alike, replace(alike, name=measure.name))
            self._places.append((measure.name, shared, self._windows.index(replace(bounds, rows=None))))
        self._measures = list(merged.values())

    def run(self, index: FactIndex, spine: Spine) -> Spine:
        if not spine.rows:
            return Spine(0, {name: [] for name in self._types}, self._types)
        keys = hashable_keys([spine.columns[name] for name in self._lookup.keys], spine.rows)
        if index.layout is None:
            return self._by_sql(index, spine, keys)
        pieces = [self._by_kernels(index.layout, spine, first, facts) for first, facts in _batched(index, keys)]
        columns = pieces[0] if len(pieces) == 1 else {name: _joined([p[name] for p in pieces]) for name in self._types}
        return Spine(spine.rows, columns, self._types)

    def _by_kernels(self, layout: Layout, spine: Spine, first: int, facts: Sequence[pa.Table]) -> dict[str, Column]:
        """`facts` are those of each decision from the row `first` on."""
        rows, width = range(first, first + len(facts)), len(self._windows)
        t = np.array(spine.columns[self._lookup.at][first : rows.stop], np.int64).repeat(width)
        edges = {"start": np.array([self._start(w, spine, row) for row in rows for w in self._windows], np.int64)}
        if self._has_ends:
            edges["end"] = np.array([spine.columns[w.end][r] if w.end else NEVER for r in rows for w in self._windows])
        codes = np.arange(len(facts), dtype=np.int32).repeat([len(own) for own in facts])
        table = (facts[0] if len(facts) == 1 else pa.concat_tables(facts)).append_column("code", to_arrow(codes))
        decisions = Decisions(0, np.arange(0, len(t) + 1, width, dtype=np.int32), t)
        arrays = dict(measure_all(Part(layout, self._payload, decisions, edges, table), self._measures))
        lists = {each.name: arrays[each.name].to_pylist() for each in self._measures if is_plain(each.type)}
        if len(arrays) > len(self._measures):
            self._check_ties(arrays)
        return {
            name: lists.get(shared.name, arrays[shared.name])[window::width] for name, shared, window in self._places
        }

    def _start(self, window: Bounds, spine: Spine, row: int) -> int:
        if window.start:
            return int(spine.columns[window.start][row])
        return ALWAYS if window.reach is None else max(int(spine.columns[self._lookup.at][row]) - window.reach, ALWAYS)

    def _check_ties(self, arrays: dict[str, pa.Array]) -> None:
        for _, shared, window in self._places:
            if shared.tied in arrays and any(arrays[shared.tied].to_pylist()[window :: len(self._windows)]):
                raise Undecided

    def _by_sql(self, index: FactIndex, spine: Spine, keys: Sequence[Hashable]) -> Spine:
        lookup, connection = self._lookup, self._connection
        connection.register("held_facts", pa.concat_tables([index.none, *map(index.find, dict.fromkeys(keys))]))
        connection.register(
            "request", spine.to_arrow(lookup.reads).append_column("row", to_arrow(np.arange(spine.rows)))
        )
        decisions = typed_rows("request", {"row": "BIGINT"} | {name: spine.types[name] for name in lookup.reads})
        query = lookup_query(lookup, f"({decisions})", f"({typed_rows('held_facts', index.types)})", ties=True)
        table = connection.sql(f"{query}\nORDER BY row").to_arrow_table()
        if any(any(table[each.tied].to_pylist()) for each in lookup.measures if each.tied in table.column_names):
            raise Undecided
        return Spine.of(table.select(list(self._types)), self._types)


def _batched(index: FactIndex, keys: Sequence[Hashable]) -> Iterator[tuple[int, list[pa.Table]]]:
    """The facts of each key, in one list or more, each with the place of its first key."""
    first, size, facts = 0, 0, list[pa.Table]()
    for place, key in enumerate(keys):
        if size > MOST_FACTS:
            yield first, facts
            first, size, facts = place, 0, []
        facts.append(index.find(key))
        size += len(facts[-1])
    yield first, facts


def _joined(pieces: Sequence[Column]) -> Column:
    return [value for piece in pieces for value in piece] if isinstance(pieces[0], list) else pa.concat_arrays(pieces)
