"""Long sums and products, regrouped. As written, each term is nested a level deeper than the next."""

from collections.abc import Sequence
from functools import reduce

from pitjoin.specs.expressions.syntax import Node, arguments, function_name, overwrite

LONGEST_AS_WRITTEN = 100
_GROUP = 50
_JOINED_BY = {"+": ("+", "-"), "-": ("+", "-"), "*": ("*",), "||": ("||",)}
_OPPOSITE = {"+": "-", "-": "+"}

_Term = tuple[str, Node]
"""An operand, after the operator that joins it to what comes before."""


def regroup(node: Node) -> None:
    """Turns a long `a + b + c - d - e + f` into `a + (b + c) - (d + e) + (f)`, in place. Leaves other nodes alone."""
    operators, first = _JOINED_BY.get(function_name(node), ()), node
    terms: list[_Term] = []
    while function_name(first) in operators and len(first["arguments"]) == 2:
        terms.append((function_name(first), arguments(first)[1]))
        first = arguments(first)[0]
    if len(terms) < LONGEST_AS_WRITTEN:
        return
    terms.reverse()
    groups = [_group(node, terms[start : start + _GROUP]) for start in range(0, len(terms), _GROUP)]
    overwrite(node, _join(node, first, groups))


def _group(model: Node, terms: Sequence[_Term]) -> _Term:
    (operator, first), *rest = terms
    if operator == "-":
        rest = [(_OPPOSITE[sign], operand) for sign, operand in rest]
    return operator, _join(model, first, rest)


def _join(model: Node, first: Node, terms: Sequence[_Term]) -> Node:
    def call(left: Node, term: _Term) -> Node:
        operator, right = term
        operands = [{"name": "", "expression": operand} for operand in (left, right)]
        name = {"function_name": operator, "qualified_name": {"path": [operator]}}
        return {**model, **name, "alias": "", "arguments": operands}

    return reduce(call, terms, first)
