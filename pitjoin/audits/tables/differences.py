"""Pairs the rows of two tables, in any order, and finds the values that differ by more than rounding."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pitjoin.audits.tables.parsing import TEXT, parsed

TOLERANCE = 1e-9
SINGLE_TOLERANCE = 1e-6
"""For a column that was stored as 32-bit floats."""

Mask = NDArray[np.bool_]
Places = NDArray[np.intp]


def is_number(type: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(kind(type) for kind in kinds)


def is_time(type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(type) or pa.types.is_date(type))


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With its categories, if it has any, as plain values."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As text: Python's, where Arrow has none."""
    type = column.type
    if pa.types.is_nested(type) or pa.types.is_interval(type) or isinstance(type, pa.BaseExtensionType):
        return pa.chunked_array([[None if value is None else str(value) for value in column.to_pylist()]], pa.string())
    return column.cast(pa.string())


def floats(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """With NaN for NULL."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.float64)


def rounding(column: pa.ChunkedArray) -> float:
    """How far its values may have moved, if they all look rounded to two or more places or to 32 bits; otherwise 0."""
    values = floats(column) if is_number(column.type) else np.empty(0)
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        error = 1e-7 if np.array_equal(values, values.astype(np.float32)) and (values % 1).any() else 1e-15
    passes = (values[:100], values)  # a few values rule most roundings out
    places = next((n for n in range(11) if all(np.allclose(v, v.round(n), error, 0) for v in passes)), 0)
    slack = 0.5 * 10.0**-places if places >= 2 else 0.0
    return slack + error * float(np.abs(values).max()) if error > TOLERANCE else slack


def differs(a: pa.ChunkedArray, b: pa.ChunkedArray, slack: float = 0.0, *, single: bool = False) -> Mask:
    """For each row, whether the values disagree. NULL and NaN agree with each other, and with nothing else.

    `slack` is a further absolute tolerance. `single` says that they were computed from 32-bit floats.
    """
    floor_tolerance = SINGLE_TOLERANCE if single else TOLERANCE
    tolerance = SINGLE_TOLERANCE if pa.float32() in (a.type, b.type) else floor_tolerance
    a, b = _alike(a, b)
    if pa.types.is_floating(a.type):
        x, y = floats(a), floats(b)
        sizes = np.abs(y[:: len(y) // 10_000 + 1])
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        # A sum that cancels to about zero is off by a fraction of its terms, not of itself.
        floor = floor_tolerance * float(np.median(sizes)) if len(sizes) else TOLERANCE**2
        unequal: Mask = (x != y) & ~(np.isnan(x) & np.isnan(y))
        if not unequal.any():
            return unequal
        with np.errstate(invalid="ignore", over="ignore"):
            close = np.abs(x - y) - tolerance * np.abs(y) <= floor + slack
        return unequal & ~close
    if all(pa.types.is_list(side.type) and pa.types.is_floating(side.type.value_type) for side in (a, b)):
        return _float_lists_differ(a, b, slack, single)
    if pa.types.is_nested(a.type) or pa.types.is_interval(a.type):
        return np.array([x != y for x, y in zip(a.to_pylist(), b.to_pylist(), strict=True)], np.bool_)
    unlike = pc.coalesce(pc.not_equal(a, b), pc.not_equal(a.is_null(), b.is_null()))
    return np.asarray(unlike.to_numpy(zero_copy_only=False), np.bool_)


def _float_lists_differ(a: pa.ChunkedArray, b: pa.ChunkedArray, slack: float, single: bool) -> Mask:
    wrong = differs(pc.list_value_length(a), pc.list_value_length(b))
    rows = np.flatnonzero(~wrong)
    a, b = (pa.chunked_array([side.take(rows).combine_chunks()]) for side in (a, b))
    x, y = pc.list_flatten(a), pc.list_flatten(b)
    items = differs(x, y, slack, single=single) & ~_is_printed(x, y) & ~_is_printed(y, x)
    return wrong | np.isin(np.arange(len(wrong)), rows[pc.list_parent_indices(a).to_numpy()[items]])


def _is_printed(short: pa.ChunkedArray, full: pa.ChunkedArray) -> Mask:
    """Whether `short` is `full` as NumPy prints an array, which is how pandas writes a list to CSV.

    That keeps eight decimals: of the number itself, or of its mantissa in an array with values under 0.0001.
    """
    x, y = floats(short), floats(full)
    with np.errstate(all="ignore"):
        to_eight_decimals = (np.abs(y) >= 1e-4) & (x == x.round(8))
        return np.asarray(np.abs(x - y) / np.maximum(np.abs(y), np.where(to_eight_decimals, 1, 0)) <= 5.1e-9)


def pair(left: pa.Table, right: pa.Table, on: Sequence[str], then: Sequence[str] = ()) -> Places:
    """For each row of `left`, its row of `right`, or -1. No row is used twice.

    Rows that agree on `on` are lined up by the columns `then`, starting with those on which the tables agree best.
    """
    ours, theirs = group_numbers(left, right, on)
    places = _matched(ours, theirs, [], [])
    repeated = np.bincount(np.concatenate([ours, theirs]), minlength=1) > 2
    if not (then and repeated.any()):
        return places
    mine, others = np.flatnonzero(repeated[ours]), np.flatnonzero(repeated[theirs])
    ranked = []
    for name in then:
        a, b = left[name].take(mine), right[name].take(others)
        if not pa.types.is_nested(a.type) and not pa.types.is_nested(b.type):
            x, y = np.split(_ranks(a, b), [len(mine)])
            found = _matched(ours[mine], theirs[others], [x], [y])
            ranked.append((int(differs(a.filter(found >= 0), b.take(found[found >= 0])).sum()), x, y))
    ranked.sort(key=lambda entry: entry[0])
    found = _matched(ours[mine], theirs[others], [x for _, x, _ in ranked], [y for _, _, y in ranked])
    places[mine] = np.append(others, -1)[found]
    return places


def _alike(a: pa.ChunkedArray, b: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Both in one type, which loses nothing of either unless one is a float."""
    a, b = decoded(a), decoded(b)
    a, b = parsed(a, b.type), parsed(b, a.type)
    types = (a.type, b.type)
    if a.type == b.type:
        return a, b
    if all(map(is_number, types)) and any(map(pa.types.is_floating, types)):
        common = pa.float64()
    elif all(map(is_number, types)):
        a, b = (side.cast(pa.int8()) if pa.types.is_boolean(side.type) else side for side in (a, b))
        common = pa.decimal256(76, max(getattr(type, "scale", 0) for type in types))
        common = pa.int64() if all(map(pa.types.is_signed_integer, (a.type, b.type))) else common
    elif all(map(is_time, types)):
        common = pa.timestamp("ns" if "ns" in (getattr(type, "unit", None) for type in types) else "us")
    elif all(map(pa.types.is_nested, types)):
        return a, b
    else:
        with suppress(pa.ArrowInvalid):
            if a.type in TEXT and (pa.types.is_floating(b.type) or pa.types.is_boolean(b.type)):
                return a.cast(b.type), b
        return texts(a), texts(b)
    return a.cast(common, safe=False), b.cast(common, safe=False)


def _joined(a: pa.ChunkedArray, b: pa.ChunkedArray) -> pa.Array:
    a, b = _alike(a, b)
    return pa.chunked_array([*a.chunks, *b.chunks], a.type).combine_chunks()


def _ranks(a: pa.ChunkedArray, b: pa.ChunkedArray) -> Places:
    both = _joined(a, b)
    if pa.types.is_floating(both.type):
        both = pa.array(floats(both).astype(np.float32), from_pandas=True)  # so that rounding does not reorder
    return np.asarray(pc.rank(both, tiebreaker="dense").to_numpy(), np.intp)


def group_numbers(left: pa.Table, right: pa.Table, on: Sequence[str]) -> list[Places]:
    """A number for each row of each table, equal where the columns `on` are. They count up as they first appear."""
    groups, examples = np.zeros(len(left) + len(right), np.intp), np.zeros(len(left) + len(right), np.intp)
    for name in on:
        column = _joined(left[name], right[name])
        examples[groups] = np.arange(len(groups))
        if column.equals(column.take(examples[groups])):  # it divides no group, as is usual after an id
            continue
        own = column.dictionary_encode(null_encoding="encode")
        if groups.any():
            own = pa.array(groups * len(own.dictionary) + own.indices.to_numpy()).dictionary_encode()
        groups = own.indices.to_numpy().astype(np.intp)
    return np.split(groups, [len(left)])


def _matched(ours: Places, theirs: Places, our_ranks: Sequence[Places], their_ranks: Sequence[Places]) -> Places:
    """Pairs the nth row of each group with the nth of the other table's."""
    our_order, their_order = np.lexsort([*our_ranks[::-1], ours]), np.lexsort([*their_ranks[::-1], theirs])
    groups = max(ours.max(initial=0), theirs.max(initial=0)) + 1
    our_sizes, their_sizes = np.bincount(ours, minlength=groups), np.bincount(theirs, minlength=groups)
    group = ours[our_order]
    nth = np.arange(len(ours)) - (np.cumsum(our_sizes) - our_sizes)[group]
    has_partner = nth < their_sizes[group]
    places = np.full(len(ours), -1, np.intp)
    places[our_order[has_partner]] = their_order[((np.cumsum(their_sizes) - their_sizes)[group] + nth)[has_partner]]
    return places
