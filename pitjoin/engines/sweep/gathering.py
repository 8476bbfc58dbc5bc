"""Taking rows from a column, in memory or stored in pieces. A row of -1 gives NULL."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.columns import StoredColumn
from pitjoin.engines.spill import Stored
from pitjoin.engines.sweep.arrays import Array, alone, bitmap, present, to_arrow, view, whole
from pitjoin.engines.sweep.kernels import partitioning
from pitjoin.engines.sweep.sorting import by_group


class Indices:
    """Rows to take. What is worked out from them serves every column that they are taken from."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self.valid = rows >= 0 if rows.min(initial=0) < 0 else None
        self.clipped = rows if self.valid is None else np.maximum(rows, 0)
        self.bitmap = None if self.valid is None else bitmap(self.valid)


def gather(column: pa.Array | pa.ChunkedArray, rows: Array | Indices) -> pa.Array:
    array, indices = whole(column), rows if isinstance(rows, Indices) else Indices(rows)
    if array.null_count == len(array):
        return pa.nulls(len(indices.rows), array.type)
    if (indices.valid is not None or array.null_count) and pa.types.is_primitive(array.type):
        return _apart_from_nulls(array, indices)
    taken = to_arrow(indices.rows, indices.valid)
    if pa.types.is_list(array.type) and _is_plain(array.values):
        return _lists_of_numbers(array, taken)
    return pc.take(array, taken, boundscheck=False)


def gathered(table: pa.Table, rows: Array) -> pa.Table:
    indices = Indices(rows)
    return pa.Table.from_arrays([gather(column, indices) for column in table.columns], schema=table.schema)


def gather_stored(column: StoredColumn, rows: Array | Indices) -> pa.Array:
    """Reads one piece at a time."""
    if len(column.pieces) == 1:
        return gather(column.pieces[0].read()[0], rows)
    rows = rows.rows if isinstance(rows, Indices) else rows
    order, ends = by_group(np.searchsorted(column.starts, rows, side="right").astype(np.int32), len(column.starts))
    found = [pa.nulls(ends[1], column.pieces[0].read()[0].type)]
    for piece, start, (first, end) in zip(column.pieces, column.starts, pairwise(ends[1:]), strict=False):
        if first < end:
            found.append(gather(piece.read()[0], rows[order[first:end]] - start))
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return gather(pa.concat_arrays(found), places)


def compacted(column: StoredColumn, most_bytes: int) -> StoredColumn:
    """In one piece, which is quicker to gather from, if it is small enough."""
    if column.size > most_bytes or (len(column.pieces) == 1 and not column.pieces[0].mapped):
        return column
    table = alone(whole(column.slice(0, column.rows)))
    return StoredColumn([Stored(column.rows, column.size, lambda: table)])


def _apart_from_nulls(array: pa.Array, indices: Indices) -> pa.Array:
    """Scattered NULLs make Arrow's `take` several times slower, so values of fixed width are taken without them."""
    (bits, values), rows, valid = array.buffers(), indices.clipped, indices.bitmap
    if array.null_count:
        found = np.empty(len(rows), np.uint8)
        source = np.frombuffer(bits, np.uint8), array.offset
        partitioning.gather_bits(len(rows), rows.astype(np.int64, copy=False), *source, found)
        valid = bitmap(found.view(bool) if indices.valid is None else found.view(bool) & indices.valid)
    bare = pa.Array.from_buffers(array.type, len(array), [None, values], offset=array.offset)
    taken = pc.take(bare, to_arrow(rows), boundscheck=False).buffers()[1]
    return pa.Array.from_buffers(array.type, len(rows), [valid, taken])


def _is_plain(items: pa.Array) -> bool:
    is_number = pa.types.is_floating(items.type) or pa.types.is_integer(items.type)
    return bool(is_number and len(items) and items.null_count == 0)


def _lists_of_numbers(array: pa.ListArray, indices: pa.Array) -> pa.Array:
    """Arrow takes lists item by item, and strings of bytes whole. So these are taken as their bytes."""
    kind, valid = array.type.value_type, present(array)
    offsets = pa.py_buffer(view(array.offsets, np.int32) * np.int64(kind.byte_width))
    buffers = [None if valid is None else bitmap(valid), offsets, pa.py_buffer(view(array.values, np.uint8))]
    strings = pa.Array.from_buffers(pa.large_binary(), len(array), buffers)
    bits, offsets, items = pc.take(strings, indices, boundscheck=False).buffers()
    ends = (np.frombuffer(offsets, np.int64, len(indices) + 1) // kind.byte_width).astype(np.int32)
    numbers = pa.Array.from_buffers(kind, int(ends[-1]), [None, items])
    return pa.Array.from_buffers(array.type, len(indices), [bits, pa.py_buffer(ends)], children=[numbers])
