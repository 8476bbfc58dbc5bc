"""Reading one column of a table through Arrow, which is several times quicker than DuckDB can hand it over."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import pyarrow as pa

from pitjoin.planning.steps import SOURCE_ROW
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.batches import pieces
lazy from pitjoin.storage.readers.request import ReadRequest

ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "VARCHAR": pa.string(),
}
"""The types whose values are the same whether Arrow or DuckDB reads them, each as DuckDB would hand it over."""
PLAIN_TYPES = (*ARROW_TYPES.values(), pa.large_string(), pa.string_view())
"""As an Arrow schema gives them. Arrow rounds a wide decimal otherwise, and can overflow a category's codes."""
CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
GROUP_ROWS = 2**16
"""Of a table in memory."""

type Reader = Callable[[Sequence[int], str, pa.DataType, int], Iterator[pa.RecordBatch]]
"""Of a column in some neighbouring groups, as a type, in batches of at most about so many bytes."""


@dataclass(frozen=True)
class ByColumn(ABC):
    """The table's rows lie in *groups*, each of which is read or skipped whole."""

    request: ReadRequest
    sql: str
    """What goes after FROM to read the table with one more column, `SOURCE_ROW`, which numbers its rows from 0."""
    names: Mapping[str, str]
    """The columns that can be read, by their names in lower case."""

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]:
        """The rows in each group."""

    @abstractmethod
    def reader(self) -> Reader:
        """Several threads may use it at once."""

    def is_coded(self, name: str, groups: Iterable[int], most_bytes: int) -> bool:
        """Whether a column of text is better read as `CODED_TEXT`."""
        return False

    @cached_property
    def starts(self) -> Sequence[int]:
        """The first row of each group, and then the number of rows."""
        return list(accumulate(self.sizes, initial=0))

    def selecting(self, columns: Mapping[str, str]) -> Self:
        """For the table that has this SQL for each column. One that it changes can no longer be read."""
        names = {low: name for low, name in self.names.items() if columns.get(name) == identifier(name)}
        return replace(self, sql=f"(SELECT {aliased(columns, identifier(SOURCE_ROW))} FROM {self.sql})", names=names)


@dataclass(frozen=True)
class ArrowColumns(ByColumn):
    table: pa.Table

    @staticmethod
    def of(request: ReadRequest, table: pa.Table, sql: str) -> ArrowColumns | None:
        """`sql` reads `table`. None if it has no rows, or a column with the name that numbering them needs."""
        if not len(table) or SOURCE_ROW in map(str.lower, table.column_names):
            return None
        names = {field.name.lower(): field.name for field in table.schema if field.type in PLAIN_TYPES}
        numbered = f"(SELECT *, row_number() OVER () - 1 AS {identifier(SOURCE_ROW)} FROM {sql})"
        return ArrowColumns(request, numbered, names, table)

    @cached_property
    def sizes(self) -> Sequence[int]:
        return [min(len(self.table) - first, GROUP_ROWS) for first in range(0, len(self.table), GROUP_ROWS)]

    def reader(self) -> Reader:
        return self._read

    def _read(self, groups: Sequence[int], name: str, kind: pa.DataType, most_bytes: int) -> Iterator[pa.RecordBatch]:
        column = self.table.select([self.names[name.lower()]])[self.starts[groups[0]] : self.starts[groups[-1] + 1]]
        for batch in column.to_batches(max(most_bytes // 8, 1)):
            for piece in [batch] if pa.types.is_primitive(kind) else (piece for piece, _ in pieces(batch)):
                # A copy, whose offsets fit in `kind` however much text comes before it.
                yield pa.record_batch([pa.concat_arrays(piece.columns).cast(kind)], ["value"])
