"""What to write in place of a join, a subquery, a window function or a nested aggregate."""

import json
import re

from pitjoin.specs.expressions.functions import is_aggregate
from pitjoin.specs.expressions.syntax import Node, arguments, descendants, function_name, to_sql

_QUERY = re.compile(r"\bjoin\b.*\b(on|using)\b|\bselect\b.*\bfrom\b", re.IGNORECASE | re.DOTALL)


def _quoted(text: str | list[str]) -> str:
    quoted = json.dumps(text[0] if isinstance(text, list) and len(text) == 1 else text, ensure_ascii=False)
    return quoted.replace("count_star()", "count(*)")


def _enrich(feature: str) -> str:
    return f'pj.Enrich(name="enriched", source=rows, features=[{feature}])'


def _rollup(by: str, value: str) -> str:
    return f'pj.Rollup(name="groups", source=rows, by={by}, columns={{"per_group": {_quoted(value)}}})'


def for_join(table: str = "other", value: str = "its_column") -> str:
    source = table if table.isidentifier() else "other"
    latest = f'pj.Latest(name="joined", source={source}, by="key", value={_quoted(value)})'
    return f"to read another table, add its column to the rows, and read `joined` from {_enrich(latest)}"


def for_unparsed(text: str) -> str | None:
    return for_join() if _QUERY.search(text[:1000]) else None


def for_select(select: Node) -> str:
    """For a subquery, or for an expression that is followed by clauses."""
    items, table = select.get("select_list", ()), select.get("from_table", {})
    if len(items) != 1 or table.get("type") == "JOIN":
        return for_join()
    value, name = to_sql(items)[0], table.get("table_name", "other")
    if groups := select["group_expressions"]:
        return f"group the rows first, and read `per_group` from {_rollup(_quoted(to_sql(groups)), value)}"
    if select["where_clause"] and table["type"] == "EMPTY":
        return f"give the condition as where={_quoted(to_sql([select['where_clause']]))}"
    if not any(is_aggregate(function_name(node)) for node in descendants(items[0])):
        return for_join(name, value)
    source = name if name.isidentifier() else "other"
    window = f'pj.Window(name="joined", source={source}, by="key", aggregate={_quoted(value)}, window="all")'
    return f"to aggregate another table for each row, read `joined` from {_enrich(window)}"


def for_window(node: Node) -> str:
    name, given = function_name(node), [sql for each in arguments(node) for sql in to_sql([each])]
    by = _quoted(to_sql(node["partitions"]) if node["partitions"] else [])
    if name == "lead":
        return "a later row is not known yet; to use it as the label, write a pj.Outcome"
    if name in ("lag", "last_value") and given:
        nth = f", nth={given[1]}" if given[1:] and given[1].isdigit() and given[1] != "1" else ""
        latest = f'pj.Latest(name="previous", source=rows, by={by}, value={_quoted(given[0])}{nth})'
        return f"look up the earlier row in the same table, and read `previous` from {_enrich(latest)}"
    call = f"{name.removesuffix('_value')}({', '.join(given) or '*'})"
    call = call if is_aggregate(name) or name == "first_value" else "count(*)"
    if node["partitions"] and not node["orders"] and is_aggregate(name):
        return f"group the rows, and look up `per_group` in {_rollup(by, call)}"
    window = f'pj.Window(name="so_far", source=rows, by={by}, aggregate={_quoted(call)}, window="all")'
    return f"aggregate the earlier rows of the same table, and read `so_far` from {_enrich(window)}"


def for_nested(inner: Node) -> str:
    rollup = _rollup('["key", "group"]', to_sql([inner])[0])
    return f"aggregate in two steps: make {rollup}, then aggregate its `per_group` with a pj.Window"


def for_aggregate(call: Node) -> str:
    """For an aggregate where one row's value is expected."""
    sql = to_sql([call])[0]
    rollup = _rollup('"key"', sql)
    return f"an expression sees one row at a time; give a pj.Window aggregate={_quoted(sql)}, or group by {rollup}"
