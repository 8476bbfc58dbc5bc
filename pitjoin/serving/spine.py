"""The spine of a few requests, and the statements that add columns to it.

Arrow takes microseconds for each column and DuckDB milliseconds for each Arrow table, so plain values stay in lists.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import duckdb
import pyarrow as pa

from pitjoin.engines.sweep.arrays import whole
from pitjoin.planning.templates import chained
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier, literal

type Column = list[Any] | pa.Array
AT_RELATION = identifier("request.at")
AT = f"(FROM {AT_RELATION})"
"""SQL for the tick of `at`. A parameter in its place would be copied by macros, and the statement planned again."""
FEW_ROWS = 12
"""Up to here, running a prepared statement for each row is quicker than one query over them all."""
_numbers = count()


class RequestSpine:
    def __init__(self, rows: int, columns: Mapping[str, Column], types: Mapping[str, str]) -> None:
        self.rows, self.columns, self.types = rows, dict(columns), dict(types)

    @classmethod
    def of(cls, table: pa.Table, types: Mapping[str, str]) -> RequestSpine:
        columns = {name: as_column(whole(table[name]), types[name]) for name in table.column_names}
        return cls(len(table), columns, types)

    def add(self, other: RequestSpine) -> None:
        self.columns |= other.columns
        self.types |= other.types

    def values(self, name: str) -> list[Any]:
        column = self.columns[name]
        return column if isinstance(column, list) else column.to_pylist()

    def to_arrow(self, names: Iterable[str]) -> pa.Table:
        """With a column to spare if there is no other, since DuckDB reads no table without one."""
        arrays = {
            name: pa.array(column, arrow_type(self.types[name])) if isinstance(column, list) else column
            for name in names
            for column in [self.columns[name]]
        }
        return pa.table(arrays or {"nothing": pa.nulls(self.rows, pa.int8())})


@cache
def is_plain(type: str) -> bool:
    """Whether the values of a DuckDB type are the same after a trip through Python, or through text."""
    return Typed("", type).family in ("integer", "float", "decimal", "text", "boolean")


@cache
def arrow_type(type: str) -> pa.DataType:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        return connection.sql(f"SELECT NULL::{type}").to_arrow_table().schema.types[0]


def as_column(array: pa.Array, type: str) -> Column:
    return array.to_pylist() if is_plain(type) else array


def typed_rows(relation: str, types: Mapping[str, str], values: Sequence[str] | None = None) -> str:
    """A query for one row of `values`, or else for the rows of `relation`, whose types Arrow may have changed."""
    cast = zip(values or map(identifier, types), types.items(), strict=True)
    columns = ", ".join(f"CAST({value} AS {type}) AS {identifier(name)}" for value, (name, type) in cast) or "0"
    return f"SELECT {columns}" + (f" FROM {relation}" if values is None else "")


class Statement:
    """A query over one relation, which holds the columns `reads` of a spine. It may name `AT`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, query: str, relation: str, reads: Mapping[str, str]):
        self._connection, self._reads, self._name = connection, reads, f"statement_{next(_numbers)}"
        self._query, self._relation, self._takes_at = query, identifier(relation), AT in query
        described = connection.sql(self._over(typed_rows("", reads, ["NULL"] * len(reads)), "NULL"))
        self.types = dict(zip(described.columns, map(str, described.types), strict=True))
        self._is_prepared = all(map(is_plain, self.types.values()))
        if self._is_prepared:
            *row, at = (f"${number}::VARCHAR" for number in range(1, len(reads) + 2))
            connection.execute(f"PREPARE {self._name} AS {self._over(typed_rows('', reads, row), at)}")

    def run(self, spine: RequestSpine, at: int | None = None) -> RequestSpine:
        columns = [spine.columns[name] for name in self._reads] + ([[at] * spine.rows] if self._takes_at else [])
        if self._is_prepared and 0 < spine.rows <= FEW_ROWS and all(isinstance(column, list) for column in columns):
            rows = [row for i in range(spine.rows) for row in self._execute([column[i] for column in columns])]
            return RequestSpine(
                len(rows), {name: [row[i] for row in rows] for i, name in enumerate(self.types)}, self.types
            )
        self._connection.register("request", spine.to_arrow(self._reads))
        query = self._over(typed_rows("request", self._reads), str(at))
        return RequestSpine.of(self._connection.sql(query).to_arrow_table(), self.types)

    def _over(self, rows: str, at: str) -> str:
        given = {self._relation: rows} | ({AT_RELATION: f"SELECT CAST({at} AS BIGINT)"} if self._takes_at else {})
        steps = {f"{name} AS NOT MATERIALIZED": query for name, query in given.items()}
        return chained(steps, f"FROM (\n{self._query}\n)")

    def _execute(self, values: Sequence[object]) -> list[tuple[Any, ...]]:
        """Python's own parameters would have DuckDB plan the statement again, and so would any type but text."""
        texts = ", ".join("NULL::VARCHAR" if value is None else literal(str(value)) for value in values)
        return self._connection.execute(
            f"EXECUTE {self._name}({texts})" if texts else f"EXECUTE {self._name}"
        ).fetchall()
