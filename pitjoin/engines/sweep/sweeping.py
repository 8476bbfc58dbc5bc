"""Runs one lookup for the decisions of one timeline: reads its facts, measures the parts, and orders the results."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from pitjoin.engines.columns import StoredColumn
from pitjoin.engines.memory import batch_bytes, list_length
from pitjoin.engines.spill import SpillStore, Stored
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.engines.sweep.arrays import Array, alone, to_arrow
from pitjoin.engines.sweep.buckets import Batch, Buckets
from pitjoin.engines.sweep.gathering import compacted, gather_stored
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.matching import matched
from pitjoin.engines.sweep.payload.choices import Choices
from pitjoin.engines.sweep.payload.column import AnyColumn
from pitjoin.engines.sweep.payload.table import Payload
from pitjoin.engines.sweep.scheduling import Scheduler, Task, lifetimes
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES
from pitjoin.storage.runtime.threads import each

READERS = 4
"""More threads than this would only wait for DuckDB."""
GATHERED_ROWS = 2**18
FEW_ROWS = 2**14
"""A column of so few is put in order sooner than it is handed to another thread."""
REPEATS = 2
"""From this many decisions for each row of the payload, the results are deferred."""
Pieces = dict[str, dict[int, Stored]]
"""Pieces of columns, by their names and their first rows."""


class Sweep:
    """Of its `budget` of bytes, half is for the parts, 30% for the buckets, and 20% for the payload and the results."""

    def __init__(self, database: Database, layout: Layout, timeline: Timeline, budget: int) -> None:
        self._database, self._layout, self._timeline, self._budget = database, layout, timeline, budget
        self._store, self._batch_bytes = SpillStore(database, budget // 5), batch_bytes(database.memory_limit)
        self._payload = Payload(layout, self._store, self._batch_bytes)
        thread_bytes = max(8 * self._batch_bytes, 2 * database.widths.at_once)
        self._threads = max(min(database.threads, budget // thread_bytes), 1)
        self._column_bytes = min(budget // 3 // self._threads, MOST_ARRAY_BYTES)
        """The largest column that a thread may hold in one piece."""

    def run(self, edges: Mapping[str, Array], output: SpillStore) -> dict[str, list[Stored]]:
        """The pieces of a column for each measure, in the order in which the decisions came.

        A measure also gets its `tied` column, if a tie decided any of its values.
        """
        leaders, results = self._layout.leaders, self._measured(edges)
        rows, lengths = len(self._timeline.t), {m.name: list_length(m) for m in self._layout.lookup.measures}
        side_by_side = self._threads if self._timeline.rows > FEW_ROWS else 1
        threads = max(side_by_side // len(results), 1)

        def restored(name: str) -> list[Stored]:
            column = compacted(filled(results.pop(name), rows), self._column_bytes)
            store = self._store if name in leaders and not self._defers else output
            step = max(min(self._batch_bytes // (16 * lengths.get(name, 1)), GATHERED_ROWS), 1)
            places = (self._timeline.places[first : first + step] for first in range(0, self._timeline.rows, step))
            return list(each(lambda some: store.put(alone(gather_stored(column, some))), places, threads))

        columns = dict(zip(list(results), each(restored, list(results), side_by_side), strict=True))
        chosen = {name: StoredColumn(columns.pop(name)) for name in leaders if name in columns}
        return columns | self._values(chosen, output)

    @property
    def _defers(self) -> bool:
        """Whether the payload and the row numbers are kept in place of the results, which would be much larger."""
        return self._timeline.rows >= REPEATS * self._payload.rows

    def _read(self) -> Buckets:
        layout, timeline = self._layout, self._timeline
        facts = matched(self._database, layout, timeline)

        def partitioned(numbered: tuple[pa.Table, int]) -> Batch:
            columns, codes = layout.narrowed(*numbered), facts.likely_codes(numbered[0])
            if timeline.is_sparse and not layout.lookup.static:
                carried = pa.Table.from_arrays(list(columns.values()), list(columns))
                timeline.drop_unseen(codes, *lifetimes(layout.lookup, carried))
            facts.confirm(numbered[0], codes)
            return Batch.of(timeline, {"code": to_arrow(codes)} | columns)

        threads, numbered = min(self._threads, READERS), ((table, self._payload.add(table)) for table in facts.tables)
        with closing(facts.tables):
            batches = each(partitioned, numbered, threads, ahead=2 * threads)
            return Buckets(self._database, batches, len(timeline.buckets) - 1, self._budget * 3 // 10)

    def _measured(self, edges: Mapping[str, Array]) -> Pieces:
        """In the order of the timeline."""

        def part(first: int, end: int, facts: pa.Table) -> Part:
            own_edges = {name: ticks[first:end] for name, ticks in edges.items()}
            return Part(self._layout, self._payload, self._timeline.between(first, end), own_edges, facts)

        def run(task: Task) -> None:
            places: dict[str, int] = defaultdict(lambda: task.first)
            for name, values in task.run():  # a copy, since it may be a view of much larger working memory
                results.setdefault(name, {})[places[name]] = self._store.put(alone(pa.concat_arrays([values])))
                places[name] += len(values)

        results: Pieces = {}
        budget, threads = self._budget // 2, self._database.threads
        tasks = list(Scheduler(self._layout.lookup, self._timeline, self._read(), part, budget).tasks())
        small = [task for task in tasks if task.size <= budget // threads]
        for some in filter(None, (small, [task for task in tasks if task.size > budget // threads])):
            list(each(run, some, min(threads, len(some), budget // max(task.size for task in some) or 1)))
        return results

    def _values(self, chosen: Mapping[str, StoredColumn], output: SpillStore) -> dict[str, list[Stored]]:
        """The measures of the payload's columns, from the row numbers that they or their leaders chose."""
        layout, choices = self._layout, Choices(self._layout.leaders, chosen)
        names: dict[str | None, list[str]] = defaultdict(list)
        for measure in layout.lookup.measures:
            names[measure.value] += [measure.name] if measure.name in layout.leaders else []

        def fetched(column: AnyColumn, name: str, cut: tuple[int, int]) -> list[Stored]:
            return [output.put(alone(values)) for values in column.values(choices.between(name, *cut))]

        def measured(value: str) -> dict[str, list[Stored]]:
            column = self._payload.pop(value, SpillStore(self._database, self._column_bytes // 2))
            column.compact(self._column_bytes)
            if self._defers and column.move(output):
                return {name: choices.deferred(name, column) for name in names[value]}
            threads = self._threads // len(layout.payload)
            pieces = (each(partial(fetched, column, name), choices.cuts(name), threads) for name in names[value])
            return dict(zip(names[value], (list(chain.from_iterable(own)) for own in pieces), strict=True))

        found = {name: pieces for own in each(measured, layout.payload, self._threads) for name, pieces in own.items()}
        choices.forget()
        return found


def filled(pieces: Mapping[int, Stored], rows: int) -> StoredColumn:
    """A column of pieces by their first rows. Between them it is false if BOOLEAN, and otherwise NULL."""
    kind, found, done = StoredColumn(pieces.values()).slice(0, 0).type, [], 0

    def gap(length: int) -> Stored:
        make = partial(_false, length) if kind == pa.bool_() else partial(pa.nulls, length, kind)
        return Stored(length, length, lambda: alone(make()))

    for first, piece in sorted(pieces.items()):
        found += [gap(first - done), piece] if first > done else [piece]
        done = first + piece.rows
    return StoredColumn([*found, gap(rows - done)] if rows > done else found)


def _false(length: int) -> pa.Array:
    return to_arrow(np.zeros(length, bool))
