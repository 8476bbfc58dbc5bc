"""Users' expressions. DuckDB parses each one, and only the checked tree, written back out, ever reaches a query."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import uuid4

from pitjoin.specs.functions import ask, is_aggregate, objection

LONGEST = 100_000
DEEPEST = 200

_PLAIN = {"BETWEEN", "CASE", "CAST", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR", "TYPE", "LAMBDA"}
_REFUSED = {"SUBQUERY": "a subquery", "WINDOW": "a window function", "STAR": "`*` or COLUMNS"}
# A collated value would lose its collation on the way to some engines and not to others.
_REFUSED["COLLATE"] = "COLLATE outside a comparison; use lower() or strip_accents()"
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CONSTANTS = {"true", "false", "null"}
_ORDER_MATTERS = re.compile(r"first|last|any_value|arbitrary|list|.*agg|group_concat|mode|arg_?m.*|m.._by|approx_.*")
_GAP = f"gap_{uuid4().hex}_"

ONLY, ORDER = "\0only", "\0order"
"""What an aggregate expression reads besides columns: whether a fact counts, and its place among the facts."""


@dataclass(frozen=True)
class Expression:
    """SQL with a gap for each column that it reads."""

    text: str = field(compare=False)
    pieces: tuple[str, ...]
    gaps: tuple[str, ...]
    unsafe: str | None = None
    """What it holds that is not allowed."""
    unparsed: str | None = field(default=None, compare=False)
    """Why the text had to be taken for a column's name."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.gaps) if name not in (ONLY, ORDER))

    @property
    def column(self) -> str | None:
        """The column that it is, if it is no more than that."""
        return self.gaps[0] if self.pieces == ("", "") else None

    def sql(self, render: Callable[[str], str]) -> str:
        """
        >>> parse("a + b.c", {}).sql(str.upper)
        '((A + (B).c))'
        """
        if self.column:
            return render(self.column)
        filled = (
            (f"({render(name)})" if piece.startswith(".") else render(name)) + piece
            for name, piece in zip(self.gaps, self.pieces[1:], strict=True)
        )
        return f"({self.pieces[0]}{''.join(filled)})"


def parse(text: str, names: Mapping[str, str], *, aggregate: bool = False) -> Expression:
    """`names` maps known names, in lower case, to their spelling. Text that is one of them means that column."""
    lower = text.lower()
    if not aggregate and (lower in names or (text.isidentifier() and lower not in _CLOCKS | _CONSTANTS)):
        return Expression(text, ("", ""), (names.get(lower, text),))
    parsed = _parse(text, aggregate)
    if clock := next((name for name in parsed.gaps if name.lower() in _CLOCKS and name.lower() not in names), None):
        return _refused(text, f"`{clock}`, which reads the machine's clock")
    return replace(parsed, gaps=tuple(names.get(name.lower(), name) for name in parsed.gaps))


def _refused(text: str, reason: str) -> Expression:
    return Expression(text, ("NULL",), (), unsafe=reason)


class _UnsafeError(Exception):
    pass


@lru_cache(maxsize=4096)
def _parse(text: str, aggregate: bool) -> Expression:
    if len(text) > LONGEST:
        return _refused(text, f"more than {LONGEST:,} characters")
    try:
        tree = _tree(text)
        if tree["error"] or _alias(tree):
            return _not_an_expression(text, tree.get("error_message", "it has words left over"))
        walk = _Walk(aggregate)
        walk.visit(_only_item(tree), {}, 0)
    except _UnsafeError as reason:
        return _refused(text, str(reason))
    except RecursionError:
        return _refused(text, f"more than {DEEPEST} levels of nesting")
    if aggregate and ONLY not in walk.gaps:
        return _refused(text, "no aggregate function")
    written = ask("SELECT json_deserialize_sql(?)", json.dumps(tree))[0][0].removeprefix("SELECT ")
    parts = re.split(f"{_GAP}([0-9]+)", written)
    return Expression(text, tuple(parts[::2]), tuple(walk.gaps[int(index)] for index in parts[1::2]))


def _not_an_expression(text: str, why: str) -> Expression:
    if "depth limit" in why:
        return _refused(text, f"more than {DEEPEST} levels of nesting")
    return Expression(text, ("", ""), (text,), unparsed=why.splitlines()[0])


def _tree(text: str) -> Any:
    return json.loads(ask("SELECT json_serialize_sql(?, skip_empty := false)", f"SELECT {text}\n")[0][0])


def _alias(tree: Any) -> bool:
    """`order total` parses as a column with an alias, but is far more likely to be a name."""
    items = [item for statement in tree["statements"] for item in statement["node"].get("select_list", ())]
    return len(items) == 1 and bool(items[0].get("alias"))


def _only_item(tree: Any) -> Any:
    def clauses(statement: Any) -> Any:
        return {key: value for key, value in statement["node"].items() if key != "select_list"}

    statements = tree["statements"]
    if len(statements) != 1 or clauses(statements[0]) != clauses(_tree("1")["statements"][0]):
        raise _UnsafeError("a clause or statement of its own")
    if len(items := statements[0]["node"]["select_list"]) != 1:
        raise _UnsafeError("more than one value")
    return items[0]


class _Walk:
    """Checks a tree, and puts a gap in place of each column."""

    def __init__(self, aggregate: bool) -> None:
        self.aggregate = aggregate
        self.gaps: list[str] = []

    def visit(self, node: Any, scope: Mapping[str, str], depth: int, parent: str | None = None) -> None:
        if depth > DEEPEST:
            raise _UnsafeError(f"more than {DEEPEST} levels of nesting")
        kind = node.get("class") if isinstance(node, dict) else None
        if kind == "COLUMN_REF":
            name = node["column_names"][0]
            node["column_names"][0] = scope.get(name.lower()) or self._gap(name)
            return
        if kind == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            scope = {**scope, **{name: f"item_{depth}_{i}" for i, name in enumerate(_parameters(node["lhs"]))}}
        elif kind == "FUNCTION":
            self._check_call(node)
        elif kind and kind not in _PLAIN and (parent, kind) != ("COMPARISON", "COLLATE"):
            raise _UnsafeError(_REFUSED.get(kind, f"a {kind.lower().replace('_', ' ')}"))
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                self.visit(child, scope, depth + bool(kind), kind)
        if kind == "FUNCTION" and self.aggregate and is_aggregate(node["function_name"].lower()):
            self._confine(node)

    def _gap(self, name: str) -> str:
        self.gaps.append(name)
        return f"{_GAP}{len(self.gaps) - 1}"

    def _check_call(self, node: Any) -> None:
        name = node["function_name"].lower()
        if node.get("catalog") or node.get("schema") not in (None, "", "main"):
            raise _UnsafeError(f"a dotted call of `{name}`; write it as {name}(...)")
        if node.get("is_operator") and not name[0].isalpha():
            return
        if reason := objection(name, len(node.get("arguments", ()))):
            raise _UnsafeError(reason)
        if is_aggregate(name) and not self.aggregate:
            raise _UnsafeError(f"the aggregate `{name.removesuffix('_star')}()`")

    def _confine(self, node: Any) -> None:
        """Limits an aggregate to the facts that count, in an order that owes nothing to the file's."""
        model = _only_item(_tree(f"f(x ORDER BY {self._gap(ORDER)}) FILTER ({self._gap(ONLY)} AND true)"))
        if node.get("filter"):
            model["filter"]["children"][1] = node["filter"]
        node["filter"] = model["filter"]
        if _ORDER_MATTERS.fullmatch(node["function_name"].lower()):
            (order,) = model["order_bys"]["orders"]
            if node.get("distinct") and node["arguments"]:
                order["expression"] = node["arguments"][0]["expression"]
            node["order_bys"]["orders"].append(order)


def _parameters(node: Any) -> list[str]:
    if node["class"] == "COLUMN_REF":
        return [node["column_names"][0].lower()]
    return [name for argument in node.get("arguments", ()) for name in _parameters(argument["expression"])]
