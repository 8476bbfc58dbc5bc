"""A lookup's facts, partitioned by key."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.memory import batch_bytes
from pitjoin.engines.spill import SpillStore, Stored
from pitjoin.engines.sweep.arrays import Array, view
from pitjoin.engines.sweep.gathering import Indices, gather, gathered
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES
from pitjoin.storage.runtime.measuring import widths
from pitjoin.storage.runtime.threads import each

SHRED_ROWS, MANY_COLUMNS = 16, 32
"""A bucket's share of a batch is a *shred* if it has fewer rows than the one, and as many columns as the other."""


class Batch(NamedTuple):
    """Facts in order of their buckets."""

    first_event: list[int]
    """Empty if there are no facts."""
    facts: pa.Table
    starts: list[int]
    bytes_before: list[int]
    """Both have an entry for each bucket, and one for the end."""

    @staticmethod
    def of(timeline: Timeline, columns: dict[str, pa.Array]) -> Batch:
        """Leaves out the facts whose `code` is -1."""
        order, starts = timeline.by_bucket(view(columns["code"], np.int32))
        indices = Indices(order)
        arrays = [gather(column, indices) for column in columns.values()]
        before = sum(_bytes_before(array, starts) for array in arrays)
        facts = pa.Table.from_arrays(arrays, list(columns))
        return Batch(view(columns["event"])[:1].tolist(), facts, starts.tolist(), np.asarray(before).tolist())


class Buckets:
    """Holds `capacity` bytes in memory. Whenever that is full, it all goes to disk, bucket by bucket."""

    def __init__(self, database: Database, batches: Iterable[Batch], buckets: int, capacity: int) -> None:
        self._store, self._threads = SpillStore(database), min(database.threads, 2)
        self._piece_bytes = batch_bytes(database.memory_limit)
        self._held: list[Batch] = []
        self._spilled: list[list[Stored]] = [[] for _ in range(buckets)]
        self.facts_before, self.bytes_before = np.zeros((2, buckets + 1), np.int64)
        free = capacity
        for batch in batches:
            self._held.append(batch)
            self.facts_before += batch.starts
            self.bytes_before += batch.bytes_before
            self._schema = batch.facts.schema
            if (free := free - batch.bytes_before[-1]) < 0:
                self._join_shreds()
                list(each(self._spill, range(buckets), self._threads))
                self._held, free = [], capacity
        # A join, or a list of files, can mix up batches that are each in time order.
        self._held.sort(key=attrgetter("first_event"))
        self._join_shreds()

    def pieces(self, first: int, end: int) -> list[Stored]:
        """The facts of these buckets."""
        return [*(piece for bucket in self._spilled[first:end] for piece in bucket), *self._slices(first, end)]

    def table(self, tables: Iterable[pa.Table]) -> pa.Table:
        """Some of the facts, or none, as one table."""
        nothing = pa.Table.from_batches([], self._schema)
        return pa.concat_tables([nothing, *tables])

    def _join_shreds(self) -> None:
        """Wide rows come in short batches. Slicing every column of each for each bucket costs more than one copy."""
        held, buckets = self._held, len(self._spilled)
        starts = np.array([batch.starts for batch in held])
        if len(held) < 2 or starts[:, -1].mean() > SHRED_ROWS * buckets or held[0].facts.num_columns < MANY_COLUMNS:
            return
        if (before := np.sum([batch.bytes_before for batch in held], axis=0))[-1] <= MOST_ARRAY_BYTES:
            order = np.tile(np.arange(buckets), len(held)).repeat(np.diff(starts).ravel()).argsort(kind="stable")
            facts = gathered(self.table(batch.facts for batch in held), order)
            self._held = [Batch(held[0].first_event, facts, starts.sum(axis=0).tolist(), before.tolist())]

    def _slices(self, first: int, end: int) -> Iterator[Stored]:
        for _, facts, starts, before in self._held:
            if rows := starts[end] - starts[first]:
                yield Stored(rows, before[end] - before[first], partial(facts.slice, starts[first], rows))

    def _spill(self, bucket: int) -> None:
        sized = ((piece.size, piece) for piece in self._slices(bucket, bucket + 1))
        for pieces in groups_within(self._piece_bytes, sized):
            self._spilled[bucket].append(self._store.put(self.table(piece.read() for piece in pieces).combine_chunks()))


def groups_within(most: int, sized: Iterable[tuple[int, Stored]]) -> Iterator[list[Stored]]:
    """The pieces in order, in groups whose sizes add up to no more than `most`. A larger piece is a group by itself."""
    group: list[Stored] = []
    filled = 0
    for size, piece in sized:
        if group and filled + size > most:
            yield group
            group, filled = [], 0
        group.append(piece)
        filled += size
    if group:
        yield group


def _bytes_before(array: pa.Array, rows: Array) -> Array:
    if pa.types.is_primitive(array.type):
        return rows * -(-int(array.type.bit_width) // 8)
    return np.append(0, widths(array).cumsum())[rows]
