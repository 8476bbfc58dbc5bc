"""A column of any type, in the forms that kernels can work on."""

import os
from functools import cache, cached_property

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.sweep.arrays import Array, present, to_arrow, view, whole
from pitjoin.engines.sweep.gathering import gather
from pitjoin.engines.sweep.index import Index
from pitjoin.specs.expressions.syntax import NO_THREADS

EXACT = 2**53
"""Floats hold every integer below this."""


class Values:
    def __init__(self, array: pa.Array) -> None:
        self.array = array
        self.type = array.type

    @cached_property
    def valid(self) -> Array | None:
        return present(self.array)

    @cached_property
    def integers(self) -> Array | None:
        """The values as int64 in the same order, 0 for NULL, if they have such a form. A decimal loses its point."""
        kind = self.type
        if pa.types.is_decimal128(kind):
            low, high = self._filled(view(self.array).reshape(-1, 2).T, 0)
            return np.ascontiguousarray(low) if np.array_equal(high, low >> 63) else None
        if pa.types.is_signed_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
            return self._filled(view(self.array, f"i{kind.byte_width}").astype(np.int64, copy=False), 0)
        if pa.types.is_boolean(kind) or (pa.types.is_unsigned_integer(kind) and kind.bit_width < 64):
            return self._filled(view(self.array.cast(pa.int64())), 0)
        return None

    @cached_property
    def magnitude(self) -> float:
        """The size of the largest of `integers`; infinite if there are none."""
        if self.integers is None:
            return np.inf
        return max(int(self.integers.max(initial=0)), -int(self.integers.min(initial=0)))

    @cached_property
    def unscaled(self) -> Array:
        """`integers` as floats, or else the nearest floats to the values; NaN for NULL."""
        if self.integers is not None:
            return self._filled(self.integers.astype(np.float64), np.nan)
        return self._filled(view(self.array.cast(pa.float64(), safe=False), np.float64), np.nan)

    @cached_property
    def numbers(self) -> Array:
        """The values as floats, NaN for NULL."""
        if pa.types.is_decimal(self.type) and self.integers is not None:
            return self.unscaled / 10.0**self.type.scale  # type: ignore[no-any-return]
        return self.unscaled

    def from_integers(self, integers: Array, valid: Array | None) -> pa.Array:
        """The reverse of `integers`."""
        if pa.types.is_decimal128(self.type):
            return to_arrow(np.column_stack([integers, integers >> 63]), valid, self.type)
        stored = bool if pa.types.is_boolean(self.type) else f"i{self.type.byte_width}"
        return to_arrow(integers.astype(stored, copy=False), valid, self.type)

    @cached_property
    def codes(self) -> Array:
        """Small numbers, equal where the values are; -1 for NULL."""
        if self.integers is not None:
            return self._filled(Index(self.integers).codes, -1)
        if self._is_text:
            return self._filled(view(self._encoded.indices, np.int32), -1)
        return self.ranks

    @cached_property
    def ranks(self) -> Array:
        """How many distinct values are smaller, in DuckDB's order; -1 for NULL."""
        if self._is_text:
            distinct = self._encoded.dictionary
            ranks = np.full(len(distinct) + 1, -1, np.int32)
            ranks[view(pc.sort_indices(distinct))] = np.arange(len(distinct))
            return ranks[self.codes]
        if pa.types.is_struct(self.type) and self.type.num_fields:  # the first may settle it, as a sort key does
            first = Values(self.array.flatten()[0])
            if gather(self.array, first.rows_with(first.ranks)).equals(self.array):
                return first.ranks
        if self.integers is None and not pa.types.is_floating(self.type):
            return self._filled(_ranked_by_duckdb(self.array), -1)
        sortable = self.numbers if self.integers is None else self.integers
        ranks = np.full(len(sortable), -1, np.int32)
        rows = slice(None) if self.valid is None else self.valid
        ranks[rows] = np.unique(sortable[rows], return_inverse=True)[1]
        return ranks

    @cached_property
    def examples(self) -> Array:
        """For each rank, a row that has it."""
        rows = np.empty(self.ranks.max(initial=-1) + 2, np.int64)
        rows[self.ranks] = np.arange(len(self.ranks))
        return rows[:-1]

    def rows_with(self, ranks: Array) -> Array:
        """A row that has each of these ranks; -1 for a rank of -1."""
        return np.append(self.examples, -1).take(ranks)

    def at(self, rows: Array) -> Values:
        return Values(self.array.take(to_arrow(rows)))

    @property
    def _is_text(self) -> bool:
        return self.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.array.dictionary_encode()

    def _filled(self, values: Array, fill: float) -> Array:
        return values if self.valid is None else np.where(self.valid, values, fill)


@cache
def _instance(process: int) -> duckdb.DuckDBPyConnection:
    """Starting DuckDB takes longer than ranking a small part. A forked `process` needs one of its own."""
    return duckdb.connect(config={**NO_THREADS})


def _ranked_by_duckdb(array: pa.Array) -> Array:
    table = pa.Table.from_arrays([array, to_arrow(np.arange(len(array)))], ["value", "position"])
    with _instance(os.getpid()).cursor() as connection:
        ranked = connection.from_arrow(table).select("(dense_rank() OVER (ORDER BY value) - 1)::INTEGER, position")
        return view(whole(ranked.order("position").to_arrow_table().column(0)), np.int32)
