"""Sweeps a lookup that does not fit in memory: a few keys at a time, and a busy key by stretches of decision time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.protocol import Progress
from pitjoin.engines.shelf import Shelf, Shelved, stacked
from pitjoin.engines.streams import facts_in_view, stream
from pitjoin.engines.sweep.arrays import Array, gathered, to_arrow, view
from pitjoin.engines.sweep.lookups import Sweep
from pitjoin.engines.sweep.matching import columns_read, key_types, typed
from pitjoin.engines.sweep.merging import can_merge, merged, with_helpers
from pitjoin.engines.sweep.room import Room
from pitjoin.engines.sweep.sorting import by_group
from pitjoin.engines.sweep.stretches import busiest, needed, portions, reach, stretches
from pitjoin.engines.sweep.timeline import Timeline, is_static
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.threads import Behind, each

PILES = 64
MOST_BATCH_ROWS = 2**20
Finish = Callable[[], pa.Table]


class Pile(list[Shelved]):
    """Tables in a file of their own, so that the disk is freed as the work goes on."""

    def __init__(self, database: Database) -> None:
        self._shelf = Shelf(database)

    def put(self, table: pa.Table) -> None:
        self.append(self._shelf.put(table))


class Split:
    """Puts decisions and facts on disk in piles, by the hash of their key."""

    def __init__(self, database: Database, lookup: Lookup, progress: Progress) -> None:
        self.database, self.lookup, self.progress = database, lookup, progress
        self.room = Room.of(database, lookup)
        types = key_types(database, lookup)
        self._keys = list(types)
        self._pile = f"(hash({typed(types)}) % {PILES})::INTEGER"
        self._decisions = {number: Pile(database) for number in range(PILES)}
        self._facts = {number: Pile(database) for number in range(PILES)}

    def sweep(self, chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """As a `Sweep` would give for each of `chunks`, none of which may be empty."""
        bounds, span = self._pile_decisions(chunks)
        self._pile_facts(span)
        results = [Pile(self.database) for _ in bounds[1:]]
        rounds = list(self._rounds())

        def shelve(finish: Finish, positions: pa.ChunkedArray) -> None:
            result = finish().append_column("position", positions)
            for pile, (first, end) in zip(results, pairwise(np.searchsorted(view(positions), bounds)), strict=True):
                pile.put(result[first:end])

        with Behind(self.database.threads) as behind:
            for number, piles in enumerate(rounds, 1):
                self.progress(f"sweeping part {number} of {len(rounds)}")
                decisions = [shelved for pile in piles for shelved in self._decisions.pop(pile)]
                facts = [shelved for pile in piles for shelved in self._facts.pop(pile)]
                for finish, positions in self._by_time(decisions, facts):
                    behind.start(partial(shelve, finish, positions))
        chunks_done = ((start, results.pop(0)) for start in bounds[:-1])
        yield from each(lambda done: _in_order(*done), chunks_done, min(self.database.threads, 2), ahead=2)

    def _pile_decisions(self, chunks: Iterable[pa.Table]) -> tuple[list[int], tuple[int, int]]:
        """Returns the position at which each chunk starts, with the end of the last; and the span of their ticks."""
        bounds, earliest, latest = [0], NEVER, ALWAYS
        for chunk in chunks:
            bounds.append(bounds[-1] + chunk.num_rows)
            ticks = view(chunk["t"])
            earliest, latest = min(earliest, int(ticks.min())), max(latest, int(ticks.max()))
            piles = self.database.arrow(f"SELECT {self._pile} FROM {self.database.register('sweep.chunk', chunk)}")
            numbered = chunk.append_column("position", to_arrow(np.arange(*bounds[-2:])))
            self._deal(numbered, view(piles.column(0), np.int32), self._decisions)
        return bounds, (earliest, latest)

    def _pile_facts(self, span: tuple[int, int]) -> None:
        columns = ", ".join(map(identifier, (*self._keys, *columns_read(self.lookup))))
        query = f"SELECT {columns}, {self._pile} AS pile FROM {facts_in_view(self.lookup, *span)}"
        for batch in stream(self.database, query, min(MOST_BATCH_ROWS, max(self.room.size // 1024, 1))):
            facts = pa.Table.from_batches([batch]).drop_columns("pile")
            self._deal(facts, view(batch["pile"], np.int32), self._facts)
            self._schema = facts.schema

    def _deal(self, table: pa.Table, numbers: Array, piles: dict[int, Pile]) -> None:
        order, starts = by_group(numbers, PILES)
        dealt = gathered(table, order)
        for pile, (first, end) in zip(piles.values(), pairwise(starts), strict=True):
            if first < end:
                pile.put(dealt[first:end])

    def _rounds(self) -> Iterator[list[int]]:
        """Groups of piles that fit together."""
        piles: list[int] = []
        filled = 0
        for pile, (decisions, facts) in enumerate(zip(self._decisions.values(), self._facts.values(), strict=True)):
            size = needed(self.room, decisions, facts)
            if piles and filled + size > self.room.size:
                yield piles
                piles, filled = [], 0
            if decisions:
                piles, filled = [*piles, pile], filled + size
        if piles:
            yield piles

    def _by_time(
        self, decisions: Sequence[Shelved], facts: Sequence[Shelved]
    ) -> Iterator[tuple[Finish, pa.ChunkedArray]]:
        """For each stretch, what will give its results, and the rising positions of its decisions."""
        lookup, room = self.lookup, self.room
        fits = needed(room, decisions, facts) <= room.size
        crowded = not fits and can_merge(lookup) and busiest(lookup, room, facts) > room.size * 2 // 3
        if crowded:  # half for a stretch of decisions, and half for a portion of their facts
            room = replace(Room.of(self.database, with_helpers(lookup)), size=room.size // 2)
        reaches = [(ALWAYS, NEVER) if fits else reach(lookup, piece.read()) for piece in facts]
        for earliest, latest in stretches(lookup, room, decisions, [] if crowded else facts):
            rows = _by_position(stacked(_between(piece.read(), earliest, latest) for piece in decisions))
            timeline = Timeline(rows, self.database.threads, static=is_static(lookup))
            seen = [piece for piece, (a, b) in zip(facts, reaches, strict=True) if a <= latest and earliest <= b]
            if crowded:
                results = (
                    self._sweep(with_helpers(lookup), some, timeline, rows).finish() for some in portions(room, seen)
                )
                yield _finished(merged(self.database, lookup, results)), rows["position"]
            else:
                yield self._sweep(lookup, seen, timeline, rows).finish, rows["position"]

    def _sweep(self, lookup: Lookup, facts: Sequence[Shelved], timeline: Timeline, decisions: pa.Table) -> Sweep:
        batches = (batch for piece in facts for batch in piece.read().to_batches())
        relation = self.database.register("sweep.facts", pa.RecordBatchReader.from_batches(self._schema, batches))
        return Sweep(
            self.database,
            replace(lookup, facts=f"FROM {relation}", pushdown_bounds=None),
            timeline,
            decisions,
            piled=True,
        )


def _finished(result: pa.Table) -> Finish:
    return lambda: result


def _between(decisions: pa.Table, earliest: int, latest: int) -> pa.Table:
    ticks = view(decisions["t"])
    return decisions.filter(to_arrow((earliest <= ticks) & (ticks <= latest)))


def _in_order(start: int, results: Pile) -> pa.Table:
    """The results of one chunk, which have every position from `start` on."""
    chunk = stacked(piece.read() for piece in results)
    results.clear()
    places = np.empty(len(chunk), np.intp)
    places[view(chunk["position"]) - start] = np.arange(len(chunk))
    return gathered(chunk.drop_columns("position"), places)


def _by_position(table: pa.Table) -> pa.Table:
    return gathered(table, view(table["position"]).argsort(kind="stable"))
