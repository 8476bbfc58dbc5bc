"""Times and lists that a trip through a text file has left as text."""

import ast
import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

TEXT = (pa.string(), pa.large_string())
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
_CONSTRUCTOR = re.compile(r"^(?:Decimal|np\.\w+)\((.+)\)$")


def is_unparsed(column: pa.ChunkedArray, type: pa.DataType) -> bool:
    return column.type in TEXT and bool(pa.types.is_temporal(type) or pa.types.is_nested(type))


def parsed(column: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    """Text as values that compare with `type`, if all of it can be read so; otherwise `column` as it is.

    Times are ISO, with an offset just where `type` has a zone. Lists are as Python, NumPy or JSON prints them.
    """
    if is_unparsed(column, type):
        with suppress(ValueError, SyntaxError, pa.ArrowNotImplementedError):
            return pa.chunked_array([_values(column.cast(pa.string()).combine_chunks(), type)])
    return column


def _values(texts: pa.Array, type: pa.DataType) -> pa.Array:
    if pa.types.is_list(type):
        lists = pa.array([None if text is None else _items(text) for text in texts.to_pylist()], pa.list_(pa.string()))
        return pa.ListArray.from_arrays(lists.offsets, _values(lists.values, type.value_type), mask=lists.is_null())
    if pa.types.is_time(type):
        return _times(pc.binary_join_element_wise("1970-01-01", texts, " "), None).cast(type)
    if pa.types.is_timestamp(type):
        return _times(texts, type.tz)
    return texts.cast(type)


def _times(texts: pa.Array, zone: str | None) -> pa.Array:
    """Only microseconds reach the year 9999."""
    try:
        return texts.cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid:
        return texts.cast(pa.timestamp("ns", zone))


def _items(text: str) -> list[str]:
    if not (text.startswith("[") and text.endswith("]")):
        raise ValueError(text)
    items = (_CONSTRUCTOR.sub(r"\1", item) for item in _ITEM.findall(text[1:-1]))
    return [ast.literal_eval(item) if item[0] in "'\"" else item for item in items]
