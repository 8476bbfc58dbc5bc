"""Runs a user's own feature code, a function or a query, on some tables."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from pitjoin.audits.differences import Places
from pitjoin.findings import nearest, unusable
from pitjoin.storage.database import Database, reason

if TYPE_CHECKING:
    import pandas as pd

Code = str | Callable[..., Any]
Tables = Mapping[str, tuple[pa.Table, Places]]
"""By name, each table with the positions that its rows have in the whole."""
INDEX = "\0index"


def run_code(code: Code, tables: Tables, main: str) -> pa.Table:
    """A function's result gets a column `INDEX`, if its index may still be that of the table `main`."""
    return _run_query(code, tables) if isinstance(code, str) else _run_function(code, tables, main)


def _run_query(query: str, tables: Tables) -> pa.Table:
    with Database() as database:
        for name, (table, _) in tables.items():
            database.register(name, table)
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
    import pandas as pd

    def frame(name: str) -> "pd.DataFrame":
        table, positions = tables[name]
        return pd.DataFrame(table.to_pandas()).set_axis(positions)

    parameters = inspect.signature(function).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    sources = [name for name in tables if name != "decisions" or name == main]
    if len(needed) == 1 and needed[0] not in tables:
        result = function(frame(main) if len(sources) == 1 else {name: frame(name) for name in tables})
    elif unknown := [name for name in needed if name not in tables]:
        raise unusable(
            f"the function takes `{unknown[0]}`, which is not a source of the spec", nearest(unknown[0], tables)
        )
    else:
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        result = function(
            **{name: frame(name) for name in tables if takes_all or any(p.name == name for p in parameters)}
        )
    if isinstance(result, pd.Series):
        result = result.to_frame(result.name or "value")
    if not isinstance(result, pd.DataFrame):
        if not hasattr(result, "__arrow_c_stream__"):
            raise unusable(
                f"the function returns {type(result).__name__}", "return a DataFrame with a row for each decision"
            )
        return pa.table(result)
    if result.columns.has_duplicates:
        raise unusable("the function returns two columns of one name", "give each column its own")
    named = [name for name in result.index.names if name is not None and name not in result.columns]
    plain = {INDEX: result.index} if not named and pd.api.types.is_integer_dtype(result.index) else {}
    result = (result.reset_index(named) if named else result).rename(columns=str).assign(**plain)
    return pa.Table.from_pandas(result, preserve_index=False)
