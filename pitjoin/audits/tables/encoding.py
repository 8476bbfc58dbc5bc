"""Columns of any type as numbers. Nothing here is fitted, so a value has the same number in every table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_array

from pitjoin.audits.tables.differences import decoded, floats, is_number, texts

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_category(kind: pa.DataType) -> bool:
    """Whether the numbers for this type only name its values, with no order."""
    if _is_list(kind) or pa.types.is_dictionary(kind):
        return is_category(kind.value_type)
    ordered = is_number(kind) or pa.types.is_null(kind) or pa.types.is_temporal(kind)
    return not ordered or bool(pa.types.is_interval(kind))


def numbers(column: pa.ChunkedArray) -> Floats:
    """NaN for a blank or infinite value, seconds for a time, a hash for text. A list counts as its first item."""
    column = decoded(column)
    kind = column.type
    if _is_list(kind):
        filled = pc.if_else(pc.greater(pc.list_value_length(column), 0), column, None)
        return numbers(pc.list_element(filled, 0))
    if is_category(kind):
        return hashes(column)
    if pa.types.is_time(kind):
        return numbers(column.cast(pa.time64("ns")).cast(pa.int64())) / 1e9
    if pa.types.is_temporal(kind):
        times = column.to_numpy()
        spans = times if pa.types.is_duration(kind) else times - np.datetime64(0, "s")
        return np.asarray(spans / np.timedelta64(1, "s"))
    values = floats(column)
    return np.where(np.isfinite(values), values, np.nan)


def hashes(column: pa.ChunkedArray) -> Floats:
    """A whole number for each distinct value, and NaN for NULL."""
    is_opaque = pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)
    column = texts(column) if is_opaque else decoded(column)
    levels = pc.unique(column).drop_null()
    codes = np.append((hash_array(levels.to_numpy(zero_copy_only=False)) >> np.uint64(11)).astype(float), np.nan)
    return np.asarray(codes[pc.index_in(column, levels).fill_null(len(levels)).to_numpy()])


def matrix(table: pa.Table, names: Sequence[str]) -> Floats:
    """One row for each of the table's, and one column for each name. An infinity is put just past the rest."""
    columns = np.empty((len(names), table.num_rows))
    for place, name in enumerate(names):
        values = floats(table[name]) if pa.types.is_floating(table[name].type) else numbers(table[name])
        beyond = np.abs(values[np.isfinite(values)]).max(initial=0) + 1 if np.isinf(values).any() else np.inf
        np.clip(values, -beyond, beyond, out=columns[place])
    return columns.T
