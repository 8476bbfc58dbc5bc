"""From a user's text to an `Expression`, refusing whatever could reach past the rows that it is given."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from pitjoin.specs.expressions import advice
from pitjoin.specs.expressions.catalog import AGGREGATE_MACROS, ORDERED_AGGREGATES
from pitjoin.specs.expressions.chains import regroup
from pitjoin.specs.expressions.functions import expand_macro, is_aggregate, is_type, objection
from pitjoin.specs.expressions.model import ONLY, ORDER, Expression, placeholder
from pitjoin.specs.expressions.shapes import is_fillable, shape_of
from pitjoin.specs.expressions.syntax import (
    MOST_TERMS,
    Node,
    arguments,
    children,
    function_name,
    gap_node,
    lambda_parameters,
    overwrite,
    parse_select,
    plain_select,
    to_sql,
)
lazy from pitjoin.specs.expressions.splitting import split

LONGEST = 100_000
DEEPEST = 200
MOST_NULLIFS = 10
"""In one another's first argument. DuckDB copies that argument, so each one doubles the work."""

_TOO_DEEP = f"more than {DEEPEST} levels of nesting"
_PLAIN = {"BETWEEN", "CASE", "CAST", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR", "TYPE", "LAMBDA"}
_REFUSED = {
    "STAR": "`*` or COLUMNS",
    # A collated value would lose its collation on the way to some engines and not to others.
    "COLLATE": "COLLATE outside a comparison; use lower() or strip_accents()",
}
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CONSTANTS = {"true", "false", "null"}


def parse(text: str, names: Mapping[str, str], *, aggregate: bool = False) -> Expression:
    """`names` maps known names, in lower case, to their spelling. Text that is one of them means that column."""
    lower = text.lower()
    if not aggregate and (lower in names or (text.isidentifier() and lower not in _CLOCKS | _CONSTANTS)):
        return Expression(text, ("", ""), (names.get(lower, text),))
    parsed = _parse(text, aggregate)
    if clock := next((name for name in parsed.gaps if name.lower() in _CLOCKS and name.lower() not in names), None):
        return _refused(text, f"`{clock}`, which reads the machine's clock")
    respelled = {name: placeholder(known) for name in parsed.gaps if (known := names.get(name.lower(), name)) != name}
    return parsed.filled(text, respelled) if respelled and not parsed.unparsed else parsed


def _refused(text: str, reason: str, instead: str | None = None) -> Expression:
    return Expression(text, ("NULL",), (), unsafe=reason, advice=instead)


class _UnsafeError(Exception):
    """Its arguments are what the expression holds and, if there is any, the advice."""


@lru_cache(maxsize=32_768)
def _parse(text: str, aggregate: bool) -> Expression:
    if len(text) > LONGEST:
        return _refused(text, f"more than {LONGEST:,} characters")
    shape, operands = shape_of(text)
    checked = _check(shape, aggregate)
    if is_fillable(checked) and (checked.split is None or checked.split.is_named):
        return checked.filled(text, operands)
    return _check(text, aggregate)


@lru_cache(maxsize=1024)
def _check(text: str, aggregate: bool) -> Expression:
    try:
        tree = parse_select(text)
        if tree["error"] or _has_alias(tree):
            return _not_an_expression(text, tree)
        root, checker = _only_item(tree), _Checker(aggregate)
        checker.visit(root, {}, 0)
        return checker.expression(text, root)
    except _UnsafeError as reason:
        return _refused(text, *reason.args)
    except RecursionError:
        return _refused(text, _TOO_DEEP)


def _not_an_expression(text: str, tree: Node) -> Expression:
    if tree.get("error") and "position" not in tree and len(text) > MOST_TERMS:  # no one place is at fault
        return _refused(text, f"{_TOO_DEEP}, or more than {MOST_TERMS:,} terms")
    why = tree.get("error_message", "it has words left over")
    return Expression(text, ("", ""), (text,), unparsed=why.splitlines()[0], advice=advice.for_unparsed(text))


def _has_alias(tree: Node) -> bool:
    """`order total` parses as a column with an alias, but is far more likely to be a name."""
    items = [item for statement in tree["statements"] for item in statement["node"].get("select_list", ())]
    return len(items) == 1 and bool(items[0].get("alias"))


def _only_item(tree: Node) -> Node:
    selects = [statement["node"] for statement in tree["statements"]]
    if len(selects) != 1:
        raise _UnsafeError("a clause or statement of its own")
    if {**selects[0], "select_list": []} != plain_select():
        raise _UnsafeError("a clause or statement of its own", advice.for_select(selects[0]))
    if len(items := selects[0]["select_list"]) != 1:
        raise _UnsafeError("more than one value")
    return dict(items[0])


class _Checker:
    """Checks a tree, and puts a gap in place of each column and each aggregate call."""

    def __init__(self, aggregate: bool) -> None:
        self._aggregate = aggregate
        self._in_call = False
        self._calls: dict[str, Node] = {}
        self._bare_column: str | None = None
        self._advice: str | None = None

    def visit(self, node: Node, scope: Mapping[str, str], depth: int, parent: str | None = None) -> None:
        """`scope` gives our own name for each lambda parameter that the node can read."""
        kind = node["class"]
        if depth > DEEPEST:
            raise _UnsafeError(_TOO_DEEP)
        if kind == "COLUMN_REF":
            return self._visit_column(node["column_names"], scope)
        if kind == "FUNCTION":
            _check_call(node)
        elif kind == "TYPE" and not is_type(node["type_name"]):
            raise _UnsafeError(f"a cast to `{node['type_name']}`, which is not one of DuckDB's types")
        elif kind not in _PLAIN and (parent, kind) != ("COMPARISON", "COLLATE"):
            raise _refusal(node)
        regroup(node)
        if is_aggregate(function_name(node)):
            return self._visit_aggregate(node, scope, depth)
        if parameters := lambda_parameters(node):
            scope = {**scope, **{name: f"item_{depth}_{index}" for index, name in enumerate(parameters)}}
        for child in children(node):
            self.visit(child, scope, depth + 1, kind)
        return None

    def _visit_column(self, path: list[str], scope: Mapping[str, str]) -> None:
        name = path[0]
        if name.lower() in scope:
            path[0] = scope[name.lower()]
            return
        if not self._in_call:
            self._bare_column = self._bare_column or name
        if len(path) == 2:
            self._advice = self._advice or advice.for_join(*path)
        path[0] = placeholder(name)

    def _visit_aggregate(self, node: Node, scope: Mapping[str, str], depth: int) -> None:
        name = function_name(node).removesuffix("_star")
        if not self._aggregate:
            raise _UnsafeError(f"the aggregate `{name}()`", advice.for_aggregate(node))
        if self._in_call:
            raise _UnsafeError(f"the aggregate `{name}()` inside another aggregate", advice.for_nested(node))
        if name in AGGREGATE_MACROS:
            overwrite(node, expand_macro(node))
            return self.visit(node, scope, depth)
        self._in_call = True
        for child in children(node):
            self.visit(child, scope, depth + 1)
        self._in_call = False
        self._calls[gap := f"\0call {len(self._calls)}"] = dict(node)
        return overwrite(node, gap_node(gap))

    def expression(self, text: str, root: Node) -> Expression:
        """The tree that was visited, written back out."""
        if self._aggregate and not self._calls:
            raise _UnsafeError("no aggregate function", "write one, as in sum(x), max(x) or count(*)")
        if self._aggregate and self._bare_column:
            instead = f"aggregate it too, as in max({self._bare_column}), or combine features in a pj.Derived"
            raise _UnsafeError(f"the column `{self._bare_column}` outside any aggregate", instead)
        sql, *calls = to_sql([root, *map(_confined, self._calls.values())])
        outer = replace(Expression.from_sql(text, sql), advice=self._advice)
        if not calls:
            return outer
        confined = dict(zip(self._calls, calls, strict=True))
        whole = Expression.from_sql(text, outer.sql(confined.__getitem__))
        return replace(whole, advice=self._advice, split=split(text, outer, self._calls, confined))


def _refusal(node: Node) -> _UnsafeError:
    kind = node["class"]
    if kind == "SUBQUERY":
        return _UnsafeError("a subquery", advice.for_select(node["subquery"]["node"]))
    if kind == "WINDOW":
        return _UnsafeError("a window function", advice.for_window(node))
    return _UnsafeError(_REFUSED.get(kind, f"a {kind.lower().replace('_', ' ')}"))


def _check_call(node: Node) -> None:
    name = function_name(node)
    if node.get("catalog") or node.get("schema") not in (None, "", "main"):
        raise _UnsafeError(f"a dotted call of `{name}`; write it as {name}(...)")
    if reason := objection(node):
        raise _UnsafeError(reason)
    for _ in range(MOST_NULLIFS + 1):
        if function_name(node) != "nullif" or not node["arguments"]:
            return
        node = arguments(node)[0]
    raise _UnsafeError(f"`nullif()` nested more than {MOST_NULLIFS} deep", "write CASE WHEN x NOT IN (...) THEN x END")


def _confined(call: Node) -> Node:
    """An aggregate limited to the facts that count, in an order that owes nothing to the file's."""
    name, counts = function_name(call), gap_node(ONLY)
    if call["filter"]:
        counts = {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "children": [counts, call["filter"]]}
    orders = list(call["order_bys"]["orders"])
    if name in ORDERED_AGGREGATES and call["arguments"]:
        by_value = call["distinct"] or (name in ("any_value", "mode") and not orders)
        key = arguments(call)[0] if by_value else gap_node(ORDER)
        orders.append({"type": "ORDER_DEFAULT", "null_order": "ORDER_DEFAULT", "expression": key})
    return {**call, "filter": counts, "order_bys": {**call["order_bys"], "orders": orders}}
