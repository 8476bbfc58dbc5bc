"""Runs a user's own feature code, a function or a query, on some tables."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from pitjoin.audits.tables.differences import Places
from pitjoin.findings import nearest, unusable
from pitjoin.storage.runtime.database import Database, reason

if TYPE_CHECKING:
    import pandas as pd

FeatureCode = str | Callable[..., Any]
INDEX = "\0index"


@dataclass(frozen=True)
class Input:
    table: pa.Table
    index: Places | None = None
    """The index of its frame; by default 0, 1, 2..."""
    like: Any = None
    """The data as the user gave it. A frame gets back its categories, zones and nullable types."""

    def frame(self) -> Any:
        import pandas as pd

        frame = self.table.to_pandas()
        for name, dtype in self.like.dtypes.items() if isinstance(self.like, pd.DataFrame) else ():
            if name in frame and isinstance(dtype, pd.api.extensions.ExtensionDtype):
                with suppress(TypeError, ValueError):
                    frame[name] = frame[name].astype(dtype)
        return frame if self.index is None else frame.set_axis(self.index)


Tables = Mapping[str, Input]


def run_code(code: FeatureCode, tables: Tables, main: str) -> pa.Table:
    """A function's result gets a column `INDEX`, if its index may still be that of the table `main`."""
    if not (isinstance(code, str) or callable(code)):
        raise unusable(f"cannot run a {type(code).__name__}", "give the function that makes the table, or a SQL query")
    result = _run_query(code, tables) if isinstance(code, str) else _run_function(code, tables, main)
    for name, count in Counter(result.column_names).items():
        if count > 1:
            raise unusable(f"the result has {count} columns named `{name}`", "give each column a name of its own")
    return result


def _run_query(query: str, tables: Tables) -> pa.Table:
    with Database() as database:
        for name, given in tables.items():
            database.register(name, given.table)
        # A query that opened its own files would see the future in both runs, and pass.
        database.run("SET disable_timestamptz_casts = false; SET enable_external_access = false")
        try:
            result = database.connection.sql(query)
            if result is None:
                raise unusable("the query gives no table", "end it with a SELECT")
            return result.to_arrow_table()
        except duckdb.Error as error:
            raise unusable(
                f"the query fails: {reason(error)}", f"it can read only the tables {', '.join(tables)}"
            ) from None


def _run_function(function: Callable[..., Any], tables: Tables, main: str) -> pa.Table:
    parameters = inspect.signature(function).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    sources = [name for name in tables if name != "decisions" or name == main]
    if len(needed) == 1 and needed[0] not in tables:
        result = function(tables[main].frame() if len(sources) == 1 else {n: t.frame() for n, t in tables.items()})
    elif unknown := [name for name in needed if name not in tables]:
        raise unusable(
            f"the function takes `{unknown[0]}`, which is not a source of the spec", nearest(unknown[0], tables)
        )
    else:
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        result = function(
            **{name: tables[name].frame() for name in tables if takes_all or any(p.name == name for p in parameters)}
        )
    return _as_table(result)


def _as_table(result: Any) -> pa.Table:
    import pandas as pd

    if isinstance(result, pd.Series):
        result = result.to_frame(result.name or "value")
    if not isinstance(result, pd.DataFrame):
        if not hasattr(result, "__arrow_c_stream__"):
            raise unusable(
                f"the function returns {type(result).__name__}", "return a DataFrame with a row for each decision"
            )
        return pa.table(result)
    named = [name for name in result.index.names if name is not None and name not in result.columns]
    plain = {INDEX: result.index} if not named and pd.api.types.is_integer_dtype(result.index) else {}
    result = (result.reset_index(named) if named else result).assign(**plain)
    return pa.table([_as_array(column) for _, column in result.items()], list(map(str, result.columns)))


def _as_array(column: "pd.Series[Any]") -> pa.Array:
    """Bins, periods and mixed objects are compared as text."""
    with suppress(pa.ArrowException):
        array = pa.array(column, from_pandas=True)
        plain = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not isinstance(plain, pa.BaseExtensionType):
            return array.cast(plain)
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
