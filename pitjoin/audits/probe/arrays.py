"""Small operations on columns and ticks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pitjoin.audits.tables.differences import Mask, Places, decoded

Ticks = NDArray[np.int64]
EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
FEW_VALUES = 50
"""A column with no more distinct values than this is taken for a category."""


def ticks(column: pa.ChunkedArray) -> Ticks:
    """A NULL time never comes."""
    return np.array(column.cast(pa.int64()).fill_null(LATEST).to_numpy(), np.int64)


def blanks(column: pa.ChunkedArray) -> Mask:
    return np.asarray(decoded(column).is_null(nan_is_null=True).to_numpy(), np.bool_)


def ranks(column: pa.ChunkedArray) -> Places:
    """0 for the smallest value, 1 for the next, and -1 for a blank. Values with no order count as all different."""
    try:
        dense = np.asarray(pc.rank(decoded(column), tiebreaker="dense").to_numpy(), np.intp) - 1
    except pa.ArrowNotImplementedError, pa.ArrowTypeError:
        dense = np.arange(len(column))
    return np.where(blanks(column), -1, dense)


def first_after(keys: Places, times: Ticks, wanted_keys: Places, wanted_times: Ticks) -> Places:
    """For each wanted key and time, the position of the earliest item with that key and a later time, or -1."""
    in_time = np.argsort(np.concatenate([times, wanted_times]), kind="stable")
    count, places = len(in_time), np.empty_like(in_time)
    places[in_time] = np.arange(count)
    items, wanted = np.split(np.concatenate([keys, wanted_keys]) * count + places, [len(keys)])
    items.sort()
    found = np.append(in_time[items % count], -1)[np.searchsorted(items, wanted)]
    return np.where((np.append(keys, -1)[found] == wanted_keys) & (wanted_keys >= 0), found, -1)


def last_before(keys: Places, times: Ticks, wanted_keys: Places, wanted_times: Ticks) -> Places:
    return first_after(keys, ~times, wanted_keys, ~wanted_times)  # ~ reverses the order, and cannot overflow


def is_unique(table: pa.Table) -> bool:
    return len(table.group_by(table.column_names).aggregate([])) == len(table)
