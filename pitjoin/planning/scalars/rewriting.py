"""The changes to an expression that need its types: calendar functions take a zone, and aggregates skip NaN."""

import re
from collections.abc import Callable, Mapping

from pitjoin.findings import Code
from pitjoin.planning.scalars.calendar_functions import ROUND_NANOSECONDS, RULES, Operand, converted
from pitjoin.planning.scalars.errors import TypeCheckError, mixed_zones
from pitjoin.planning.scalars.wall_clock import WallClock, has_offset
from pitjoin.planning.types import Typed
from pitjoin.specs.expressions import ONLY, Expression
from pitjoin.specs.expressions.functions import TIME_OF_DAY_IN_ZONE, is_aggregate
from pitjoin.specs.expressions.model import placeholder
from pitjoin.specs.expressions.syntax import (
    Node,
    arguments,
    children,
    function_name,
    lambda_parameters,
    overwrite,
    parse_node,
    string_constant,
    to_sql,
    verbatim_node,
)
from pitjoin.specs.quoting import literal

_MAY_NEED_A_ZONE = re.compile(
    r"time.?zone|timestamp_?tz|timestamp_ns|to_timestamp|strptime|uuid_extract", re.IGNORECASE
)
"""In the type of a column, or in SQL that can make such a time from something else."""
_STARTS_WITH_DATE = re.compile(r"\s*[0-9]{4}[-/]")
_SAME_TYPE_FROM = {
    **dict.fromkeys(("-", "subtract", "age", "greatest", "least", "nullif", "list_value", "list_pack"), 0),
    **dict.fromkeys(("range", "generate_series"), 0),
    **dict.fromkeys(("if", "date_diff", "datediff", "date_sub", "datesub", "time_bucket"), 1),
}
"""Functions that bring their times to one type, with the place of the first."""
_SAME_TYPE_OPERATORS = ("COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_COALESCE", "ARRAY_CONSTRUCTOR")
_JOIN_AS_TEXT = ("string_agg", "group_concat", "listagg")
_ZONED = Typed("", "TIMESTAMP WITH TIME ZONE")


def may_change(expression: Expression, types: Mapping[str, str]) -> bool:
    return ONLY in expression.gaps or bool(_MAY_NEED_A_ZONE.search(" ".join([*expression.pieces, *types.values()])))


def rewritten(
    expression: Expression, types: Mapping[str, str], zone: str, type_of: Callable[[Expression], str]
) -> Expression:
    """`types` are those of its columns, and `type_of` gives that of any expression over them."""
    root = parse_node(expression.sql(placeholder))
    _Rewriter(expression.text, types, WallClock(zone), type_of).visit(root)
    return Expression.from_sql(expression.text, to_sql([root])[0])


class _Rewriter:
    """Works from the leaves up, since DuckDB can give a node's type only once those under it are rewritten."""

    def __init__(self, text: str, types: Mapping[str, str], clock: WallClock, type_of: Callable[[Expression], str]):
        self._text, self._clock, self._type_of = text, clock, type_of
        self._types = {placeholder(name): type for name, type in types.items()}
        self._parameters: dict[str, str] = {}
        """The type of each lambda parameter in scope."""
        self._on_other_clocks: set[int] = set()
        """The ids of the nodes that rest on a naive column or on `timezone()`, whose zone need not be ours."""

    def visit(self, node: Node) -> bool:
        """Returns whether the node may be a zoned time or one in nanoseconds, or rest on one."""
        name, clue = function_name(node), self._clue(node)
        is_timed = bool(_MAY_NEED_A_ZONE.search(clue))
        if name == "timezone" or (node["class"] == "COLUMN_REF" and Typed("", clue).family == "naive"):
            self._on_other_clocks.add(id(node))
        for child in children(node):
            outside = self._parameters
            self._parameters = outside | self._bound_by(child, node)
            is_timed |= self.visit(child)
            self._parameters = outside
            if id(child) in self._on_other_clocks:
                self._on_other_clocks.add(id(node))
        if is_aggregate(name):
            self._rewrite_aggregated(node, name)
        elif is_timed and node["class"] == "CAST":
            self._rewrite_cast(node)
        elif is_timed:
            self._bring_to_zoned(_of_one_type(node), is_comparison=node["class"] == "COMPARISON")
            self._rewrite_call(node, name)
        return is_timed

    def _clue(self, node: Node) -> str:
        """What a node says of its type by itself: a column's or parameter's type, or a type's or function's name."""
        if node["class"] == "COLUMN_REF":
            return self._types.get(name := node["column_names"][0]) or self._parameters.get(name, "")
        return node.get("type_name") or function_name(node)

    def _bound_by(self, child: Node, call: Node) -> dict[str, str]:
        """A lambda is given a list's item, and then its place; one that reduces is first given the result so far."""
        if not (parameters := lambda_parameters(child)) or (given := arguments(call))[:1] in ([], [child]):
            return {}
        item = self._type(f"({to_sql(given[:1])[0]})[1]")
        items = [item, item] if function_name(call).endswith("reduce") else [item]
        return dict(zip(parameters, [*items, "BIGINT"], strict=False))

    def _type(self, sql: str) -> str:
        for name, type in self._parameters.items():
            sql = re.sub(rf"\b{name}\b", f"(CAST(NULL AS {type}))".replace("\\", r"\\"), sql)
        return self._type_of(Expression.from_sql(self._text, sql))

    def _operands(self, nodes: list[Node]) -> list[Operand]:
        plain = [node["column_names"][0] for node in nodes if len(node.get("column_names", ())) == 1]
        are_columns = len(plain) == len(nodes) and all(name in self._types for name in plain)
        written = plain if are_columns else [sql if sql.isidentifier() else f"({sql})" for sql in to_sql(nodes)]
        return [
            Operand(sql, self._type_of_node(node, sql), _texts(node)) for node, sql in zip(nodes, written, strict=True)
        ]

    def _type_of_node(self, node: Node, sql: str) -> str:
        if node["class"] == "CONSTANT":
            return "VARCHAR" if string_constant(node) is not None else ""
        return "" if lambda_parameters(node) else self._types.get(sql) or self._type(sql)

    def _replace(self, node: Node, sql: str | None) -> None:
        if sql is not None:
            overwrite(node, verbatim_node(sql))

    def _rewrite_cast(self, node: Node) -> None:
        null = {**node, "child": verbatim_node("NULL")}
        value, target = self._operands([node["child"], null])
        if _MAY_NEED_A_ZONE.search(f"{value.type} {target.type}"):
            self._replace(node, converted(self._clock, value, target, "TRY_CAST" if node["try_cast"] else "CAST"))

    def _bring_to_zoned(self, nodes: list[Node], is_comparison: bool) -> None:
        """Beside a zoned time, a date or a time that is written with no offset is on the zone's wall clock."""
        if len(nodes) < 2:
            return
        operands = self._operands(nodes)
        if not any(operand.is_zoned for operand in operands):
            return
        for node, operand in zip(nodes, operands, strict=True):
            if operand.family == "naive" and id(node) in self._on_other_clocks:
                raise mixed_zones(self._text)
            if operand.family in ("date", "naive") or _is_local_text(operand, is_comparison):
                target = Typed("", "TIMESTAMPTZ_NS") if any(each.in_nanoseconds for each in operands) else _ZONED
                self._replace(node, converted(self._clock, operand, target if operand.family != "date" else _ZONED))

    def _rewrite_call(self, node: Node, name: str) -> None:
        if name == "make_timestamptz" and len(node["arguments"]) == 6:
            node["arguments"].append({"name": "", "expression": verbatim_node(literal(self._clock.zone))})
        if name not in RULES or not node["arguments"]:
            return
        given = self._operands(arguments(node))
        if name == "timezone" and given[-1].type == "TIME WITH TIME ZONE" and given[0].family == "text":
            help = "put it on a day first, as in timezone('Europe/Paris', day + time_of_day)"
            raise TypeCheckError(f"has an expression with {TIME_OF_DAY_IN_ZONE}", help, Code.UNSAFE_EXPRESSION)
        in_nanoseconds = any(each.is_time and each.in_nanoseconds for each in given)
        if any(each.is_zoned for each in given):
            if in_nanoseconds or self._clock.zone != "UTC" or name == "strftime":
                self._replace(node, RULES[name](self._clock, name, given))
        elif in_nanoseconds and name in ROUND_NANOSECONDS:
            self._replace(node, f"{name}({', '.join(each.coarse for each in given)})")

    def _rewrite_aggregated(self, call: Node, name: str) -> None:
        """NaN reads as NULL, also where an argument computes it. A DISTINCT call's ORDER BY repeats an argument."""
        repeats = [order["expression"] for order in call["order_bys"]["orders"]] if call["distinct"] else []
        for node in (*arguments(call), *repeats):
            (value,) = self._operands([node])
            if value.is_zoned and name in _JOIN_AS_TEXT:
                self._replace(node, converted(self._clock, value, Typed("", "VARCHAR")))
            elif value.family == "float" and value.sql not in self._types:
                self._replace(node, value.without_nan().sql)


def _of_one_type(node: Node) -> list[Node]:
    """The operands of a node that DuckDB brings to a common type."""
    if node["class"] == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if node["class"] in ("COMPARISON", "BETWEEN") or node["type"] in _SAME_TYPE_OPERATORS:
        return list(children(node))
    first = _SAME_TYPE_FROM.get(function_name(node))
    return [] if first is None else arguments(node)[first:]


def _is_local_text(operand: Operand, is_comparison: bool) -> bool:
    if operand.family != "text":
        return False
    if not operand.texts:
        return is_comparison
    return bool(_STARTS_WITH_DATE.match(operand.texts[0])) and not has_offset(operand.texts[0])


def _texts(node: Node) -> tuple[str, ...]:
    items = arguments(node) if function_name(node) == "list_value" else [node]
    texts = [string_constant(item) for item in items]
    return tuple(text for text in texts if text is not None) if None not in texts else ()
