"""Ordered categories are read as text, so comparing them by order would put `low` above `high`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from pitjoin.findings import Code
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import DerivedNode, LookupNode, Node, TableNode
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.expressions import Expression
from pitjoin.specs.expressions.operands import compared_columns, returned_columns


def misordered(resolved: Resolved, ranked: Mapping[TimedSource, Collection[str]]) -> Found:
    """`ranked` names each source's columns whose order is not that of their text. Features pass that on."""
    gives: set[Node] = set()

    def holds(table: ResolvedTable, name: str) -> bool:
        if isinstance(table, MadeTable):
            provider = table.providers.get(name)
            return provider in gives if provider else any(holds(*holder) for holder in table.holders(name))
        if table.relation == SCHEDULE:
            return holds(resolved.decision_source, name)
        return isinstance(table, TimedSource) and name.lower() in map(str.lower, ranked.get(table, ()))

    def is_read(node: Node, name: str) -> bool:
        if isinstance(node, DerivedNode):
            return any(below.name == name and below in gives for below in resolved.under(node))
        return holds(node.table, name)

    for node in resolved.ordered if any(ranked.values()) else ():
        aggregate = node.aggregate if isinstance(node, LookupNode) else None
        passed = _among(returned_columns, node.value, partial(is_read, node))
        if passed and (not aggregate or aggregate.gives == "value"):
            gives.add(node)
        compared = [
            *(passed if aggregate and aggregate.compares_values else ()),
            *_among(compared_columns, node.value, partial(is_read, node)),
            *(
                name
                for use in node.uses()
                for name in _among(compared_columns, use.expression, partial(holds, use.table))
            ),
            *(name for tie in _ties(node) for name in _among(returned_columns, tie, partial(holds, node.table))),
        ]
        for name in compared[:1]:
            says = f"compares `{name}` by order, but it is read as text, which sorts unlike its categories or numbers"
            help = "compare its rank, as in list_position(['low', 'high'], x), or its number; or x::VARCHAR, as text"
            yield node, Fault(Code.INVALID_EXPRESSION, says, help)


def _among(
    find: Callable[[Expression], list[str]], expression: Expression | None, is_ranked: Callable[[str], bool]
) -> list[str]:
    """The ranked columns that `find` gives. Only an expression that reads one is parsed again."""
    if expression and any(map(is_ranked, expression.columns)):
        return list(filter(is_ranked, find(expression)))
    return []


def _ties(node: Node) -> Iterator[Expression]:
    if isinstance(node, TableNode):
        yield from node.table.ties
        yield from node.table.sequence if isinstance(node.table, TimedSource) else ()
