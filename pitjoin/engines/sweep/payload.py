"""Values that stay behind while their row numbers go through the sweep."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.columns import StoredColumn
from pitjoin.engines.spill import SpillStore, Stored
from pitjoin.engines.sweep.arrays import Array, alone, lists, present, to_arrow, view, widths
from pitjoin.engines.sweep.gathering import gather_stored
from pitjoin.engines.sweep.sorting import cut_every
from pitjoin.engines.sweep.values import Values


class Payload:
    """Each column is stored beside the width of each of its values, so that no gather is larger than `most_bytes`."""

    def __init__(self, names: Sequence[str], store: SpillStore, most_bytes: int) -> None:
        self._store, self._most_bytes, self._rows = store, most_bytes, 0
        self._values: dict[str, list[Stored]] = {name: [] for name in names}
        self._widths: dict[str, list[Stored]] = {name: [] for name in names}
        self._widest = dict.fromkeys(names, 1)

    def add(self, facts: pa.Table) -> int:
        """Returns the number of their first row."""
        for name, pieces in self._values.items():
            values = pa.concat_arrays(facts[name].chunks)  # a copy, since DuckDB's columns are freed only all together
            pieces.append(self._store.put(alone(values)))
            if not pa.types.is_primitive(values.type):
                self._widths[name].append(self._store.put(alone(to_arrow(sizes := widths(values)))))
                self._widest[name] = int(sizes.max(initial=self._widest[name]))
        self._rows += len(facts)
        return self._rows - len(facts)

    def column(self, name: str) -> StoredColumn:
        return StoredColumn(self._values[name])

    def pop(self, name: str) -> StoredColumn:
        """The column, which is freed when the caller is done with it."""
        return StoredColumn(self._values.pop(name))

    def ranks(self, name: str, rows: Array, groups: Array) -> Array:
        """As `Values.ranks`, but in order only among the rows of each of the rising `groups`."""
        starts = np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(rows))
        cuts = starts[self._cuts(name, rows, starts)]
        return np.concatenate([Values(gather_stored(self.column(name), rows[a:b])).ranks for a, b in pairwise(cuts)])

    def values(self, name: str, column: StoredColumn, chosen: pa.Array) -> Iterator[pa.Array]:
        """In pieces, the values of `column` for a row number, or a list of them, in each row of `chosen`."""
        listed = pa.types.is_list(chosen.type)
        rows = row_numbers(chosen.flatten() if listed else chosen)
        offsets = view(chosen.offsets, np.int32) - chosen.offsets[0].as_py() if listed else np.arange(len(rows) + 1)
        for first, end in pairwise(self._cuts(name, rows, offsets)):
            values = gather_stored(column, rows[offsets[first] : offsets[end]])
            yield lists(values, offsets[first : end + 1] - offsets[first]) if listed else values

    def _cuts(self, name: str, rows: Array, starts: Array) -> Array:
        """Indices of `starts`, which are places in `rows`, between which there are few enough bytes."""
        if not self._widths[name] or self._widest[name] * len(rows) <= self._most_bytes:
            return np.array([0, len(starts) - 1])
        sizes = np.where(rows >= 0, view(gather_stored(StoredColumn(self._widths[name]), rows)), 0)
        return cut_every(self._most_bytes, np.append(0, sizes.cumsum())[starts])


def row_numbers(rows: pa.Array) -> Array:
    """-1 for NULL."""
    return view(rows) if (valid := present(rows)) is None else np.where(valid, view(rows), -1)
