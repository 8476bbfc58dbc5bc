"""What each column means, as plain values. A column whose definition and inputs are the same has the same values."""

from dataclasses import astuple
from typing import Any

from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import KeyedNode, LabelBase, LookupNode, Node, TargetMeanNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.expressions import Expression
from pitjoin.specs.sources import Source
from pitjoin.updating.state import hashed

ROWS = "the decisions"
_NOT_OF_ROWS = {"data", "version", "columns", "with_row", "written_by"}
"""Where a source is does not change what it means, and a column's clock matters only to what reads that column."""


def node_key(node: Node) -> str:
    """Names a node from one run to the next."""
    return f"{node.title} {node.name}"


def source_key(source: Source) -> str:
    """Likewise for a source. Two over the same data may share a name."""
    return f"{source.name} {hashed(_declared(source))}"


def definition(resolved: Resolved, node: Node) -> str:
    """A hash of a node, the made columns under it, and the clocks of all that they read; not of other features."""
    lineage = resolved.traced(node)
    clocks = [
        [read.source.name, read.column, read.timing.earliest, read.timing.undatable, _sql(clock.at), clock.lag]
        for read in lineage.reads
        for clock in read.timing.clocks
    ]
    dated = isinstance(node, LabelBase) and (resolved.has_clock(node), node.known_at)
    return hashed([[_fields(each) for each in (node, *lineage.made)], clocks, dated])


def rows_definition(resolved: Resolved) -> list[Any]:
    """What settles which decisions there are. The times of a schedule are left out: they count as its data."""
    dropping = [label.name for label in resolved.labels if label.spec.drop_unknown]
    return [_table(resolved.decision_source), [definition(resolved, node) for node in resolved.choosing], dropping]


def _fields(node: Node) -> list[Any]:
    fields: list[Any] = [type(node).__name__, node.name, _sql(node.value), _sql(node.own_event), node.own_lag]
    fields += [node.indicator, repr(node.feature.default) if node.feature else None]
    if isinstance(node, KeyedNode):
        terms = [(_sql(term.expression), term.is_feature) for key in node.keys for term in (key.source, key.decision)]
        fields += [terms, astuple(node.extent)]
    if isinstance(node, LookupNode):
        fields += [_table(node.source), _sql(node.where), [(_sql(column), value) for column, value in node.bucket]]
        fields += [node.aggregate and node.aggregate.name, _sql(node.weight), node.half_life, node.include_ended]
    if isinstance(node, TargetMeanNode):
        fields += [node.label.name, node.smoothing]
    if isinstance(node, LabelBase):
        waits = node.spec.model_dump(mode="json", include={"known_after", "settles"})
        fields += [waits, node.spec.observed_until is None]
    return fields


def _table(table: ResolvedTable) -> list[Any]:
    """What settles a table's rows. The columns that a made table adds are nodes of their own."""
    if isinstance(table, MadeTable):
        options = table.spec.model_dump(mode="json", include={"kind", "name", "as_of", "tag", "tie_break"})
        return [options, *map(_table, table.inputs)]
    return [_declared(table.spec), table.end_is_dated] if isinstance(table, TimedSource) else []


def _declared(source: Source) -> dict[str, Any]:
    return source.model_dump(mode="json", exclude=_NOT_OF_ROWS, exclude_defaults=True) | {"static": bool(source.static)}


def _sql(expression: Expression | None) -> object:
    """The same for two spellings of one expression."""
    return expression and (expression.pieces, expression.gaps)
