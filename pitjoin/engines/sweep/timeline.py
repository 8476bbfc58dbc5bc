"""The decisions, sorted by key and then by time."""

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow, view, whole
from pitjoin.engines.sweep.sorting import Sorting, order_by
from pitjoin.engines.sweep.values import Values


class Timeline:
    """Made from a table of `t` and `key_0`...; lookups with the same keys can share one."""

    def __init__(self, decisions: pa.Table) -> None:
        keys = decisions.drop_columns("t")
        ticks = view(decisions["t"])
        codes = _codes(keys, len(ticks))
        sorting = Sorting(codes, ticks)
        order = sorting.rough
        places, rivals = sorting.close()
        order[places] = order[places][order_by([rivals, ticks[order[places]]])]

        self.t: Array = ticks[order]
        sizes = np.bincount(codes)
        self.starts: Array = np.append(0, np.cumsum(sizes[sizes > 0])).astype(np.int32)
        """The decisions of the key numbered `code` are `starts[code]` up to `starts[code + 1]`."""
        count = len(self.starts) - 1
        self.keys = pa.Table.from_arrays(
            [
                *(key.take(to_arrow(order[self.starts[:-1]])) for key in keys.columns),
                to_arrow(np.arange(count, dtype=np.int32)),
            ],
            [*keys.column_names, "code"],
        )
        """Each distinct key, and its `code`."""
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        self._places = to_arrow(places)

    def restore(self, column: pa.ChunkedArray) -> pa.Array:
        """Puts a value for each sorted decision back in the order in which the decisions came."""
        return whole(column).take(self._places)


def _codes(keys: pa.Table, rows: int) -> Array:
    """Small numbers from 0, equal where all the keys are."""
    codes = np.zeros(rows, np.int32)
    for index, key in enumerate(keys.columns):
        own = Values(whole(key)).codes + 1
        codes = Values(to_arrow(codes.astype(np.int64) << 32 | own)).codes if index else own
    return codes
