"""Which calls an expression may make: those whose result depends on their arguments alone."""

import json
from copy import deepcopy
from functools import cache

from pitjoin.specs.expressions.catalog import (
    AGGREGATE_MACROS,
    ORDER_FREE_AGGREGATES,
    ORDERED_AGGREGATES,
    SCALAR_MACROS,
    SCALARS,
)
from pitjoin.specs.expressions.syntax import (
    Node,
    arguments,
    ask,
    descendants,
    function_name,
    overwrite,
    parse_node,
    string_constant,
)
from pitjoin.specs.quoting import identifier, literal

_AGGREGATES = ORDER_FREE_AGGREGATES | ORDERED_AGGREGATES | AGGREGATE_MACROS
_CALL_BY_NAME = ("aggregate", "array_aggr", "array_aggregate", "list_aggr", "list_aggregate")
"""Their second argument names an aggregate."""
TIME_OF_DAY_IN_ZONE = "`timezone()` of a time of day, which takes the zone's offset from the machine's clock"


def is_aggregate(name: str) -> bool:
    return name in _AGGREGATES


def objection(call: Node) -> str | None:
    """Why a call is not allowed; None if it is. Whether an aggregate may stand there is the caller's to judge."""
    name, given = function_name(call), arguments(call)
    if name not in SCALARS and name not in _AGGREGATES:
        if name in _definitions():
            return f"`{name}()`, which is not known to depend on its arguments alone"
        return f"`{name}()`, which is not one of DuckDB's functions"
    if call["export_state"]:
        return "EXPORT_STATE"
    if (name, len(given)) == ("age", 1):
        return "`age()` of one time, which reads the machine's clock"
    if (name, len(given)) == ("bitstring_agg", 1):
        return "`bitstring_agg()` with no bounds, which takes them from the whole column, later rows included"
    if name == "timezone" and len(given) == 2 and _is_cast_to_timetz(given[1]):
        return TIME_OF_DAY_IN_ZONE
    if name in _CALL_BY_NAME and len(given) > 1:
        inner = (string_constant(given[1]) or "").lower()
        if not is_aggregate(inner) or inner == "bitstring_agg":
            return f"`{name}()` whose second argument is not the name of an allowed aggregate"
    if name in AGGREGATE_MACROS:
        return _macro_objection(call)
    if name[0].isalpha() and not any(each["name"] for each in call["arguments"]) and not _takes(name, len(given)):
        ordered = len(call["order_bys"]["orders"])  # WITHIN GROUP gives an argument of its own.
        if not (ordered and _takes(name, len(given) + 1)):
            return f"a call of `{name}()` with the wrong number of arguments ({len(given)})"
    return None


@cache
def _takes(name: str, count: int) -> bool:
    """False only if it is certain that no form of the function takes so many arguments. NULLs can also be ambiguous."""
    query = f"SELECT {identifier(name)}({', '.join(['NULL'] * count)})"
    ((plan,),) = ask(f"SELECT json_serialize_plan({literal(query)})")
    outcome = json.loads(plan)
    if name in SCALAR_MACROS:
        return not outcome["error"]
    return bool(outcome.get("error_subtype") != "NO_MATCHING_FUNCTION")


@cache
def is_type(name: str) -> bool:
    return bool(ask(f"SELECT 1 FROM duckdb_types() WHERE lower(type_name) = {literal(name.lower())} LIMIT 1"))


def _is_cast_to_timetz(node: Node) -> bool:
    return node.get("type_expr", {}).get("type_name", "").lower() in ("timetz", "time with time zone")


def _macro_objection(call: Node) -> str | None:
    name = function_name(call)
    parameters, _ = _definitions()[name]
    if call["distinct"] or len(call["arguments"]) != len(parameters) or any(each["name"] for each in call["arguments"]):
        return f"a call of `{name}()` that is not of the form {name}({', '.join(parameters)})"
    return None


@cache
def _definitions() -> dict[str, tuple[list[str], str]]:
    """Each of DuckDB's functions, with its parameters and, for a macro, its SQL. Slow, so most specs never ask."""
    rows = ask("SELECT lower(function_name), parameters, macro_definition FROM duckdb_functions()")
    return {name: (parameters, definition) for name, parameters, definition in rows}


def expand_macro(call: Node) -> Node:
    """What a call of an aggregate macro stands for. Its FILTER and ORDER BY pass to each aggregate inside."""
    parameters, definition = _definitions()[function_name(call)]
    given, body = dict(zip(parameters, arguments(call), strict=True)), parse_node(definition)
    for node in list(descendants(body)):
        if node["class"] == "COLUMN_REF":
            overwrite(node, deepcopy(given[node["column_names"][0]]))
        elif is_aggregate(function_name(node)):
            node.update(deepcopy({"filter": call["filter"], "order_bys": call["order_bys"]}))
    return body
