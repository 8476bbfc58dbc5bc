"""Between Arrow and NumPy by way of buffers: pyarrow's own conversions import pandas, and most of them copy."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES

type Array = npt.NDArray[Any]


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def widened(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that holds all of it in one array, which text of over 2 GiB needs."""
    larger = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(column.type)
    return column.cast(larger) if larger and column.nbytes > MOST_ARRAY_BYTES else column


def alone(array: pa.Array | pa.ChunkedArray) -> pa.Table:
    return pa.Table.from_arrays([array], ["value"])


def view(column: pa.Array | pa.ChunkedArray, dtype: npt.DTypeLike = np.int64) -> Array:
    """The memory of a column of fixed width. What lies under a NULL is arbitrary."""
    array = whole(column)
    if len(array) == 0:
        return np.empty(0, dtype)
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1].slice(array.offset * width, len(array) * width), dtype)


def present(array: pa.Array) -> Array | None:
    """True where the value is not NULL; None if that is everywhere."""
    if array.null_count == 0:
        return None
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    return _bits(array, 0)


def truths(array: pa.Array) -> Array:
    """Where a BOOLEAN is true."""
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def _bits(array: pa.Array, buffer: int) -> Array:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[array.offset // 8 :]
    return np.unpackbits(packed, count=array.offset % 8 + len(array), bitorder="little")[array.offset % 8 :].view(bool)


def to_arrow(values: Array, valid: Array | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """One value for each row of `values`, NULL where `valid` is false."""
    kind = kind or pa.from_numpy_dtype(values.dtype)
    data = bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [None if valid is None or valid.all() else bitmap(valid), data])


def floats(values: Array) -> pa.Array:
    """NaN becomes NULL."""
    return to_arrow(values, values == values)


def without_nan(array: pa.Array) -> pa.Array:
    """NaN becomes NULL, in a column of any type."""
    if not pa.types.is_floating(array.type):
        return array
    values, valid = view(array, f"f{array.type.byte_width}"), present(array)
    numbers = values == values
    return array if numbers.all() else to_arrow(values, numbers if valid is None else numbers & valid)


def lists(items: pa.Array, offsets: Array) -> pa.Array:
    """The items between each offset and the next; NULL where there are none."""
    kind, empty = pa.list_(pa.field("l", items.type)), to_arrow(np.diff(offsets) == 0)
    return pa.ListArray.from_arrays(to_arrow(offsets).cast(pa.int32()), items, kind, mask=empty)


def bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
