"""Which columns an expression may return unchanged, and which it compares by order."""

from collections.abc import Iterable

from pitjoin.specs.expressions.model import Expression, placeholder
from pitjoin.specs.expressions.syntax import Node, arguments, children, descendants, function_name, parse_node

_ALL, _FIRST, _SECOND, _REST = slice(None), slice(1), slice(1, 2), slice(1, None)
_BY_SECOND = ("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "arg_min_null", "arg_max_null")
_SORTING = dict.fromkeys(("min", "max", "median", "quantile", "quantile_disc"), _FIRST)
_SORTING |= dict.fromkeys(("list_min", "list_max", "list_median", "list_sort", "list_reverse_sort"), _FIRST)
_SORTING |= dict.fromkeys(("array_sort", "array_reverse_sort", "list_grade_up"), _FIRST)
_COMPARED = {**_SORTING, **dict.fromkeys(_BY_SECOND, _SECOND), "least": _ALL, "greatest": _ALL}
"""By function: the arguments whose order it uses."""
_RETURNED = {
    **dict.fromkeys((*_BY_SECOND, "first", "last", "any_value", "mode", "nullif", "lower", "upper", "trim"), _FIRST),
    **dict.fromkeys(("list", "array_agg", "list_value", "list_distinct"), _ALL),
    "if": _REST,
}
"""By function: the arguments that its result is one of or a list of, letter case and padding aside."""


def returned_columns(expression: Expression) -> list[str]:
    """The columns whose value the expression may give.

    >>> from pitjoin.specs.expressions import parse
    >>> returned_columns(parse("CASE WHEN a = 1 THEN b ELSE coalesce(c, d || 'x') END", {}))
    ['b', 'c']
    """
    return _columns(expression, [parse_node(expression.sql(placeholder))])


def compared_columns(expression: Expression) -> list[str]:
    """The columns whose values it compares with `<` and the like, or sorts by.

    >>> from pitjoin.specs.expressions import parse
    >>> compared_columns(parse("arg_max(a, b) FILTER (c >= 'x' AND d = 'y')", {}, aggregate=True))
    ['b', 'c']
    """
    operands: list[Node] = []
    for node in descendants(parse_node(expression.sql(placeholder))):
        if "THAN" in node["type"] or node["class"] == "BETWEEN":
            operands += children(node)
        operands += arguments(node)[_COMPARED.get(function_name(node), slice(0))]
        operands += [order["expression"] for order in node.get("order_bys", {}).get("orders", ())]
    return _columns(expression, operands)


def _columns(expression: Expression, nodes: Iterable[Node]) -> list[str]:
    pending, found = list(nodes), set()
    for node in pending:
        if node["class"] == "COLUMN_REF":
            found.add(".".join(node["column_names"]))
        elif node["class"] == "CASE":
            pending += [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        elif node["type"] == "OPERATOR_COALESCE":
            pending += children(node)
        else:
            pending += arguments(node)[_RETURNED.get(function_name(node), slice(0))]
    return [name for name in expression.columns if placeholder(name) in found]
