"""Which of DuckDB's functions an expression may call: those that depend on their arguments alone."""

import re
from functools import cache

from pitjoin.specs.expressions.syntax import ask

# DuckDB marks these as consistent, but they read the clock, the session or the catalog.
_IMPURE = re.compile(
    r"(get_)?current_.*|now|today|transaction_timestamp|txid_current|version|getenv|getvariable|in_search_path|alias"
    r"|json_serialize_.*|json_execute_.*|index_key|get_block_size|__internal.*|.*_setting|reservoir_quantile"
)
# Macros carry no stability, so they are listed.
_PURE_MACRO = re.compile(r"nullif|if|split_part|date_add|days_in_month|fdiv|fmod|json|(list|array|map_contains|md5)_.*")


@cache
def _catalog() -> dict[str, set[tuple[str, str | None]]]:
    overloads: dict[str, set[tuple[str, str | None]]] = {}
    for name, kind, stability in ask("SELECT DISTINCT function_name, function_type, stability FROM duckdb_functions()"):
        overloads.setdefault(name, set()).add((kind, stability))
    return overloads


def is_aggregate(name: str) -> bool:
    return any(kind == "aggregate" for kind, _ in _catalog().get(name, ()))


def objection(name: str, arguments: int) -> str | None:
    """Why a function may not be called; None if it may. Aggregates pass, and are the caller's to judge."""
    overloads = _catalog().get(name, set())
    if _IMPURE.fullmatch(name) or ("scalar", "VOLATILE") in overloads or (name, arguments) == ("age", 1):
        return f"`{name}()`, whose result depends on when or where it runs"
    pure_macro = ("macro", None) in overloads and _PURE_MACRO.fullmatch(name)
    if ("scalar", "CONSISTENT") in overloads or pure_macro or is_aggregate(name) or name == "date":
        return None
    if not overloads:
        return f"`{name}()`, which is not one of DuckDB's functions"
    return f"`{name}()`, which is not a function of one row's values"
