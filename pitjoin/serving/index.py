"""A lookup's facts in memory, by key."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.queries import in_view
from pitjoin.planning.steps import NEVER, Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database

Changes = dict[Hashable, pa.Table]
"""All the facts of each key that a push touched."""


class CarriedLayout(Layout):
    """A request reads so few facts that every value goes through the kernels, and none waits in a payload."""

    def __init__(self, lookup: Lookup, types: Mapping[str, str]) -> None:
        super().__init__(lookup, types)
        self.carried = list(dict.fromkeys([*self.carried, *self.payload]))
        self.payload, self.streamed, self.leaders = [], [], {}


class FactIndex:
    """Facts sorted by key and event time. A key that a push has touched has a copy of its own, until the next index."""

    def __init__(self, database: Database, lookup: Lookup, since: int | None) -> None:
        """Holds the facts that a decision at `since` or later can see; with None, all."""
        self.lookup, self.types = lookup, database.types(lookup.facts)
        self.layout = CarriedLayout(lookup, self.types) if all(m.aggregate.kernel for m in lookup.measures) else None
        """The form in which the kernels take the facts; None if only SQL can aggregate them."""
        self._keys = [f"key_{index}" for index in range(len(lookup.keys))]
        columns = ", ".join([*self._keys, *self.layout.columns]) if self.layout else "*"
        visible, order = "true" if since is None else in_view(lookup, since, NEVER), ", ".join([*self._keys, "event"])
        self.query = f"SELECT {columns} FROM (\n{lookup.facts}\n) AS facts WHERE {visible} ORDER BY {order}"
        self._facts, self._numbers, self._starts = self._grouped(database.arrow(self.query))
        self.none = self._facts.slice(0, 0)
        self.changed: Changes = {}

    def find(self, key: Hashable) -> pa.Table:
        if key in self.changed:
            return self.changed[key]
        if (number := self._numbers.get(key)) is None:
            return self.none
        start, end = self._starts[number : number + 2].tolist()
        return self._facts.slice(start, end - start)

    def adding(self, added: pa.Table, removed: pa.Table | None, database: Database) -> Changes:
        """What to put in `changed`, given two results of `query`. The index itself stays as it is."""
        new, old = self._by_key(added), self._by_key(removed)
        changes = {key: pa.concat_tables([self.find(key), new.get(key, self.none)]) for key in new | old}
        if old:
            changes |= zip(old, _without(database, [changes[key] for key in old], list(old.values())), strict=True)
        return {key: _copied(facts) for key, facts in changes.items()}

    def replacing(self, new: pa.Table, old: pa.Table | None) -> Changes:
        """The same, where each result holds all the facts of its keys."""
        changes = dict.fromkeys(self._by_key(old), self.none) | self._by_key(new)
        return {key: _copied(facts) for key, facts in changes.items()}

    def _by_key(self, rows: pa.Table | None) -> Changes:
        if not rows:
            return {}
        facts, numbers, starts = self._grouped(rows)
        return {key: facts.slice(a, b - a) for key, (a, b) in zip(numbers, pairwise(starts.tolist()), strict=True)}

    def _grouped(self, rows: pa.Table) -> tuple[pa.Table, dict[Hashable, int], Array]:
        """The facts of a result of `query`; the number of each key; and where each starts, with the end of the last."""
        pieces, starts, done = [], [], 0
        numbers: dict[Hashable, int] = {}
        for batch in rows.to_batches() or [pa.RecordBatch.from_pylist([], rows.schema)]:
            first = np.arange(len(batch)) == 0
            for codes in (Values(batch[name]).codes for name in self._keys):
                first[1:] |= codes[1:] != codes[:-1]
            firsts = np.flatnonzero(first)
            keys = hashable_keys([batch[name].take(to_arrow(firsts)) for name in self._keys], len(firsts))
            carried_over = int(bool(keys) and keys[0] in numbers)
            numbers.update(zip(keys[carried_over:], range(len(numbers), len(numbers) + len(keys)), strict=False))
            starts.append(firsts[carried_over:] + done)
            piece = pa.Table.from_batches([batch])
            pieces.append(pa.table(self.layout.narrowed(piece, 0)) if self.layout else piece)
            done += len(batch)
        return pa.concat_tables(pieces), numbers, np.concatenate([*starts, [done]])


def hashable_keys(columns: Sequence[list[object] | pa.Array], rows: int) -> list[Hashable]:
    """One value for each row, equal where all the columns are."""
    parts = [column if isinstance(column, list) else _hashable(column) for column in columns]
    return parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)) if parts else [()] * rows


def _hashable(column: pa.Array) -> list[object]:
    if pa.types.is_temporal(column.type) and not pa.types.is_interval(column.type):
        column = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    values: list[object] = column.to_pylist()
    return [None if value is None else repr(value) for value in values] if pa.types.is_nested(column.type) else values


def _copied(facts: pa.Table) -> pa.Table:
    """In memory of its own, since a slice keeps the whole of its table alive."""
    return pa.Table.from_batches([pa.concat_batches(facts.to_batches())]) if facts else facts


def _without(database: Database, facts: Sequence[pa.Table], removed: Sequence[pa.Table]) -> Iterator[pa.Table]:
    """Each of `facts`, less one row for every equal row in its entry of `removed`."""
    both, count = pa.concat_tables([*facts, *removed]), len(facts)
    sizes = [len(table) for table in (*facts, *removed)]
    owners = np.repeat(np.arange(2 * count), sizes)
    numbered = both.append_column("owner", to_arrow(owners)).append_column("place", to_arrow(np.arange(len(both))))
    equal = ", ".join([f"owner % {count}", *map(identifier, both.column_names)])
    kept = database.arrow(
        f"SELECT place FROM {database.register('facts.both', numbered)} "
        f"QUALIFY owner < {count} AND row_number() OVER (PARTITION BY {equal}, owner ORDER BY place) "
        f"> count(*) FILTER (owner >= {count}) OVER (PARTITION BY {equal}) ORDER BY place"
    )["place"]
    left, ends = both.take(kept), np.searchsorted(kept.to_numpy(), np.cumsum([0, *sizes[:count]]))
    return (left.slice(first, end - first) for first, end in pairwise(ends.tolist()))
