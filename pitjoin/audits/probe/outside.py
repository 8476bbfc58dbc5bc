"""Watches one run of a function for tables that it was not given: a global, a closure, a default or a file.

No cut can reach such a table, and a column that is made from one would look honest.
"""

import dis
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

_LIBRARIES = ("pandas", "polars", "pyarrow")
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]), "<frozen")
_QUERY = re.compile(r"\bselect\b.*\bfrom\b", re.IGNORECASE | re.DOTALL)
_TABLE_IN_QUERY = re.compile(r"\b(?:from|join)\s+(\w+)", re.IGNORECASE)
_FILE_IN_QUERY = re.compile(r"\b(?:(?:from|join)\s+|read_\w+\(\s*)'([^']+\.\w+)'", re.IGNORECASE)
MANY_VALUES = 100
"""A collection or column with this many values is taken to be data, and one with fewer to be a list of categories."""

Outside = dict[str, Any]
"""Tables, long collections and the paths of files, by how the code got each."""


def column_names(value: Any) -> set[str] | None:
    """In lower case, with the names of any index. None if `value` is no table."""
    library = type(value).__module__.partition(".")[0]
    kind = type(value).__name__
    if library not in _LIBRARIES or kind not in ("DataFrame", "LazyFrame", "Series", "Table"):
        return None
    if kind == "Series":
        names = [value.name]
    else:
        names = list(value.collect_schema() if library == "polars" else getattr(value, "column_names", value))
    return {str(name).lower() for name in (*names, *(value.index.names if library == "pandas" else ())) if name}


def has_times(table: Any) -> bool:
    """Whether a table has a column, or an index, of dates or times."""
    if type(table).__module__.startswith("pandas"):
        types = [*(table.dtypes if table.ndim > 1 else [table.dtype]), table.index.dtype]
    elif hasattr(type(table), "collect_schema"):
        types = table.collect_schema().dtypes()
    else:
        types = table.schema.types if hasattr(table, "schema") else [table.dtype]
    return any(str(each).lower().startswith(("date", "timestamp")) for each in types)


def is_collection(value: Any) -> bool:
    """Whether it is a long dict, set, list or array, such as a table's column becomes."""
    is_array = isinstance(value, np.ndarray) and value.ndim == 1
    return (is_array or isinstance(value, dict | set | frozenset | list | tuple)) and len(value) >= MANY_VALUES


@contextmanager
def watching(function: Callable[..., Any], given: Sequence[Any]) -> Iterator[Outside]:
    """`given` are the arguments that the function is about to be called with."""
    found: Outside = {}
    seen: set[CodeType] = set()
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    frames = [frame for value in given for frame in (value.values() if isinstance(value, dict) else [value])]

    def note(frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if event == "call" and code not in seen:
            seen.add(code)
            if _is_users(frame, package):
                for name, held in _reachable(frame):
                    if (column_names(held) is not None or is_collection(held)) and all(held is not f for f in frames):
                        found[f"`{name}`"] = held
                found.update({f"`{path}`": Path(path) for path in _in_queries(code, _FILE_IN_QUERY)})
        elif event == "return" and _is_reader(frame) and column_names(value) is not None:
            found[f"the table from `{code.co_name}`"] = value

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(previous if callable(previous) else None)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_reader(frame: FrameType) -> bool:
    """Whether a call is to a library's `read_csv` or its like, and is not part of another such call."""

    def reads(call: FrameType) -> bool:
        return call.f_code.co_name.startswith(("read_", "scan_")) and _package(call) in _LIBRARIES

    return reads(frame) and not any(reads(caller) for caller, _ in traceback.walk_stack(frame.f_back))


def _is_users(frame: FrameType, package: str) -> bool:
    file = frame.f_code.co_filename
    installed = "site-packages" in file or "dist-packages" in file or file.startswith(_NOT_THE_USERS)
    return not installed or _package(frame) == package


def _in_queries(code: CodeType, pattern: re.Pattern[str]) -> set[str]:
    """DuckDB and Polars open the files and variables that a query names, with no call that could be watched."""
    queries = (text for text in code.co_consts if isinstance(text, str) and _QUERY.search(text))
    return {name for query in queries for name in pattern.findall(query)}


def _reachable(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """The globals that a function names as it starts; for the probed one, also its closure, defaults and `self`."""
    code, caller = frame.f_code, frame.f_back
    loaded = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    loaded |= _in_queries(code, _TABLE_IN_QUERY) - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    held = {name: frame.f_globals[name] for name in sorted(loaded) if name in frame.f_globals}
    if caller and Path(caller.f_code.co_filename).parent == Path(__file__).parent:
        held |= frame.f_locals
    keys = [constant for constant in code.co_consts if isinstance(constant, str)]
    for name, value in held.items():
        yield name, value
        if isinstance(value, dict):
            yield from ((f"{name}[{key!r}]", value[key]) for key in keys if key in value)
        elif column_names(value) is None:
            fields = getattr(value, "__dict__", {})
            yield from ((f"{name}.{field}", fields[field]) for field in code.co_names if field in fields)
