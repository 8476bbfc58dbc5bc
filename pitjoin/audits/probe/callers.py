"""Runs a user's own feature code, a function or a query, on some tables."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import duckdb
import pyarrow as pa
lazy import pandas as pd
lazy import polars as pl

from pitjoin.audits.probe.outside import Outside, watching
from pitjoin.audits.tables.differences import Places
from pitjoin.findings import PitjoinError, nearest, reason, unusable
from pitjoin.storage.runtime.database import Database

FeatureCode = str | Callable[..., Any]
Frames = Literal["pandas", "polars", "lazy"]
DECISIONS = "decisions"
INDEX = "\0index"
"""The column of a result that holds its pandas index, if that may still be the decision table's."""


@dataclass(frozen=True)
class CodeInput:
    table: pa.Table
    index: Places | None = None
    """The index of its pandas frame; by default 0, 1, 2..."""
    like: Any = None
    """The data as the user gave it. A frame gets back its categories, zones and nullable types."""
    nullable: Collection[str] = ()
    """The columns with a NULL in the whole table. They keep their pandas type when a cut leaves none."""

    def pandas(self) -> pd.DataFrame:
        frame: pd.DataFrame = self.table.to_pandas()
        widened = {"i": "float64", "u": "float64", "b": "object"}
        types: dict[Any, Any] = {name: widened.get(frame[name].dtype.kind) for name in self.nullable}
        if isinstance(self.like, pd.DataFrame):
            types |= {n: t for n, t in self.like.dtypes.items() if isinstance(t, pd.api.extensions.ExtensionDtype)}
        for name, dtype in types.items():
            if name in frame and dtype is not None and frame[name].dtype != dtype:
                with suppress(TypeError, ValueError):
                    frame[name] = frame[name].astype(dtype)
        return frame if self.index is None else frame.set_axis(self.index)

    def polars(self) -> Any:
        frame = pl.DataFrame(self.table)
        for name, dtype in (
            self.like.collect_schema().items() if isinstance(self.like, pl.DataFrame | pl.LazyFrame) else ()
        ):
            if name in frame.columns and frame[name].dtype != dtype:
                with suppress(pl.exceptions.PolarsError):
                    frame = frame.cast({name: dtype})
        return frame


Tables = Mapping[str, CodeInput]


class Query:
    runs = 0

    def __init__(self, text: str, names: Sequence[str], database: Database) -> None:
        self.text, self.names, self.database = text, names, database
        self.reads = [name for name in names if name.replace('"', '""').lower() in text.lower()]
        # A query that opened its own files would see the future in every run, and pass.
        database.run("SET disable_timestamptz_casts = false; SET enable_external_access = false")

    def first_run(self, tables: Tables) -> tuple[pa.Table, Outside]:
        return self.run(tables), {}

    def run(self, tables: Tables) -> pa.Table:
        database = self.database
        self.runs += 1
        for name in self.reads:
            database.register(name, tables[name].table)
        database.run("BEGIN")  # so that the tables which a script makes are gone by the next run
        try:
            result = database.waited(lambda: database.connection.sql(self.text))
            if result is None:
                raise unusable("the query gives no table", "end it with a SELECT")
            return _named_once(database.waited(result.to_arrow_table))
        except duckdb.Error as error:
            help = f"it can read only the tables {', '.join(self.names)}; `sources=` or `--source` adds one"
            raise unusable(f"the query fails: {reason(error)}", help) from None
        finally:
            with suppress(duckdb.TransactionException):
                database.run("ROLLBACK")


class Function:
    runs = 0

    def __init__(self, function: Callable[..., Any], names: Sequence[str], sources: Sequence[str]) -> None:
        self.function, self.frames = function, _likely_frames(function)[0]
        parameters = list(inspect.signature(function).parameters.values())
        open_ended = [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        needed = [p.name for p in parameters if p.default is p.empty and p not in open_ended]
        self.positional = len(needed) == 1 and needed[0] not in names
        """Whether its lone parameter gets the only source, or a dict of all tables."""
        if self.positional:
            self.reads = list(sources if len(sources) == 1 else names)
        elif unknown := [name for name in needed if name not in names]:
            problem = f"the function takes `{unknown[0]}`, which is not a source of the spec"
            raise unusable(problem, f"{nearest(unknown[0], names)} (`sources=` adds a table, as does `--source`)")
        else:
            takes_all = any(p.kind is p.VAR_KEYWORD for p in open_ended)
            self.reads = [name for name in names if takes_all or any(p.name == name for p in parameters)]

    def first_run(self, tables: Tables) -> tuple[pa.Table, Outside]:
        """Settles which kind of frame it takes. If it runs on none, the error is that of the likeliest."""
        failures = []
        for frames in _likely_frames(self.function):
            self.frames = frames
            arguments, named = self._arguments(tables)
            try:
                with watching(self.function, [*arguments, *named.values()]) as outside:
                    result = self.function(*arguments, **named)
            except PitjoinError:
                raise
            except Exception as error:  # noqa: BLE001 - the user's code may fail in any way on the wrong kind
                failures.append(error)
            else:
                return _named_once(_as_table(result)), outside
        raise failures[0]

    def run(self, tables: Tables) -> pa.Table:
        arguments, named = self._arguments(tables)
        return _named_once(_as_table(self.function(*arguments, **named)))

    def _arguments(self, tables: Tables) -> tuple[list[Any], dict[str, Any]]:
        self.runs += 1
        frames = {name: self._frame(tables[name]) for name in self.reads}
        if not self.positional:
            return [], frames
        return [*frames.values()] if len(frames) == 1 else [frames], {}

    def _frame(self, given: CodeInput) -> Any:
        if self.frames == "pandas":
            return given.pandas()
        return given.polars().lazy() if self.frames == "lazy" else given.polars()


@contextmanager
def caller(code: FeatureCode, sources: Sequence[str]) -> Iterator[Query | Function]:
    names = list(dict.fromkeys([DECISIONS, *sources]))
    if isinstance(code, str):
        with Database() as database:
            yield Query(code, names, database)
    elif callable(code):
        yield Function(code, names, sources)
    else:
        raise unusable(f"cannot run a {type(code).__name__}", "give the function that makes the table, or a SQL query")


def _likely_frames(function: Callable[..., Any]) -> list[Frames]:
    """An annotation settles it. Otherwise Polars is tried too if it is imported, and first if the function names it."""
    annotations = " ".join(str(p.annotation) for p in inspect.signature(function).parameters.values())
    if "LazyFrame" in annotations:
        return ["lazy"]
    if re.search(r"\b(pl|polars)\.[\w.]*DataFrame", annotations):
        return ["polars"]
    if re.search(r"\b(pd|pandas)\.", annotations) or "polars" not in sys.modules:
        return ["pandas"]
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return ["polars", "lazy", "pandas"] if {"pl", "polars"}.intersection(names) else ["pandas", "polars", "lazy"]


def _named_once(result: pa.Table) -> pa.Table:
    for name, count in Counter(result.column_names).items():
        if count > 1:
            raise unusable(f"the result has {count} columns named `{name}`", "give each column a name of its own")
    return result


def _as_table(result: Any) -> pa.Table:
    if isinstance(result, pd.Series):
        result = result.to_frame(result.name or "value")
    if hasattr(type(result), "collect_schema"):
        result = result.lazy().collect().to_arrow()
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


def _as_array(column: pd.Series[Any]) -> pa.Array:
    """Bins, periods and mixed objects are compared as text."""
    with suppress(pa.ArrowException):
        array = pa.array(column, from_pandas=True)
        plain = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not isinstance(plain, pa.BaseExtensionType):
            return array.cast(plain)
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
