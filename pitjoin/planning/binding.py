"""Turns a node's expressions into typed SQL."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from pitjoin.findings import Code
from pitjoin.planning.scalars import Render, Scalars, TypeCheckError
from pitjoin.planning.timing.calendar import Calendar
from pitjoin.planning.timing.ticks import Ticks, stands_for_a_day
from pitjoin.planning.types import Typed, key_type
from pitjoin.rules.lineage import origins
from pitjoin.rules.nodes import (
    DECISION_TIME,
    ColumnNode,
    DerivedNode,
    KeepNode,
    Key,
    LabelNode,
    LatestNode,
    LookupNode,
    Node,
    Term,
)
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.aggregates import Aggregate
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier


def column(name: str) -> str:
    """A user's column inside our queries. The prefix keeps it from ever meeting one of our own names."""
    return identifier(f"row.{name}")


def feature(name: str) -> str:
    """The spine column of a feature."""
    return name if name == DECISION_TIME else f"feature.{name}"


def spine_column(node: Node) -> str:
    prefix = "row" if node.owner else "label" if node.is_label else "keep" if isinstance(node, KeepNode) else "feature"
    return f"{prefix}.{node.name}"


@dataclass(frozen=True, eq=False)
class Binding:
    """A resolved spec with the type of everything in it. `planning/typecheck.py` makes one."""

    resolved: Resolved
    columns: Mapping[ResolvedTable, Mapping[str, str]]
    types: Mapping[str, str]
    """The type of each feature and label, and of `decision_time`."""
    untyped: Mapping[TimedSource, Collection[str]]
    """The keys, in lower case, that came from text and only look like numbers."""
    scalars: Scalars
    ticks: Ticks
    position: str
    """SQL for a row's place in the table `source`."""

    def calendar(self, table: ResolvedTable) -> Calendar:
        return Calendar(self.ticks, table.zone or self.resolved.zone, tuple(table.holidays))

    def is_daily(self, table: ResolvedTable, time: Expression | None = None) -> bool:
        """Whether a time, by default the table's event, stands for a whole day."""
        if time:
            return stands_for_a_day(self.raw(table, time), table)
        return all(base.event and self.is_daily(base, base.event) for base in table.bases)

    def together(self, table: ResolvedTable, parts: Iterable[Expression]) -> tuple[str, ...]:
        """SQL over a table's own columns, for an engine that must keep the rows that agree on `parts` in one piece."""
        types = self.columns[table]
        return tuple(self.raw(table, p, lambda n: Typed(identifier(n), types[n]).without_nan().sql).sql for p in parts)

    def raw(self, table: ResolvedTable, expression: Expression, render: Render = column) -> Typed:
        return self.scalars.typed(expression, self.columns[table], render, table.zone)

    def value(self, table: ResolvedTable, expression: Expression, render: Render = column) -> Typed:
        """An expression as it is stored in the spine."""
        value = self.raw(table, expression, render).portable().in_zone(table.zone)
        return value if expression.column else value.without_nan()

    def condition(self, table: ResolvedTable, expression: Expression, render: Render = column) -> str:
        return self.raw(table, expression, render).cast("BOOLEAN").sql

    def rank(self, table: ResolvedTable, parts: Iterable[Expression], render: Render = column) -> str | None:
        """One value that sorts as these do in turn, each with NULL lowest."""
        values = [self.value(table, part, render).sql for part in parts]
        pairs = (f"'has_{i}': {value} IS NOT NULL, 'value_{i}': {value}" for i, value in enumerate(values))
        return f"{{{', '.join(pairs)}}}" if len(values) > 1 else next(iter(values), None)

    def term(self, table: ResolvedTable, term: Term, render: Render = column) -> Typed:
        if term.is_feature:
            (name,) = term.expression.columns
            return Typed(identifier(feature(name)), self.types[name])
        return self.value(table, term.expression, render)

    def key_type(self, node: Node, key: Key) -> str:
        theirs, ours = self.term(node.table, key.source), self.term(node.row, key.decision)
        if common := key_type(theirs, ours):
            return common
        sides = ((theirs, node.table, key.source), (ours, node.row, key.decision))
        if all(side.family == "text" or self.was_text(*self._copied_from(table, term)) for side, table, term in sides):
            return "VARCHAR"
        says = (
            f"matches `{node.table.name}.{key.source.expression.text}` ({theirs.type}) "
            f"to `{key.decision.expression.text}` ({ours.type})"
        )
        help = 'give both one type, in the data or in the key, as in by={"id": "CAST(id AS VARCHAR)"}'
        raise TypeCheckError(says, help, Code.KEY_TYPE_MISMATCH)

    def measured(self, node: LookupNode, render: Render = column) -> Typed | None:
        """What a lookup's named aggregate is taken of."""
        if node.value is None or node.aggregate is None:
            return None
        if node.aggregate.takes == "number":
            return self.number(node, node.value, render, f"takes the {node.aggregate.name} of")
        value = self.value(node.source, node.value, render)
        return value if isinstance(node, LatestNode) else value.in_seconds()

    def number(self, node: LookupNode, expression: Expression, render: Render, use: str) -> Typed:
        if not (value := self.value(node.source, expression, render).as_number()).is_number:
            says = f"{use} `{expression.text}`, which is {value.type}, not a number"
            raise TypeCheckError(says, "convert it in `value`, as in CAST(x AS DOUBLE)")
        return value

    def derived(self, node: Node, render: Render | None = None) -> Typed:
        """A `Derived`: over features, or in an `Enrich`, over the row."""
        if node.owner:
            value = self.value(node.row, node.expression, render or column)
        else:
            value = self.scalars.typed(
                node.expression, self.types, lambda name: identifier(feature(name)), self.resolved.zone
            ).portable()
        finite = Typed(f"CASE WHEN isfinite({value.sql}) THEN {value.sql} END", value.type)
        return finite if value.family == "float" else value

    def label(self, node: LabelNode, render: Render = column) -> Typed:
        """`render` reads the decision row. The labels that it is made from are read from the spine."""
        if not node.inputs:
            return self.value(node.row, node.expression, render)
        inputs = {label.name: label for label in node.inputs}
        types = {**self.columns[node.row], **{name: self.types[name] for name in inputs}}
        value = self.scalars.typed(
            node.expression,
            types,
            lambda name: identifier(spine_column(inputs[name])) if name in inputs else render(name),
            node.row.zone,
        )
        return value.portable().in_zone(node.row.zone).without_nan()

    def result(self, node: Node) -> str:
        """A node's type, before its default."""
        if node.indicator:
            return "BOOLEAN"
        if isinstance(node, DerivedNode):
            return self.derived(node).type
        if isinstance(node, LabelNode):
            return self.label(node).type
        if isinstance(node, LookupNode) and node.aggregate:
            return aggregate_type(node.aggregate, self.measured(node))
        if isinstance(node, LookupNode) and node.value and self.raw(node.table, node.value).type == "HUGEINT":
            return "BIGINT"  # The user's own sum of integers, typed as ours is.
        return self.value(node.table, node.value).type if node.value else "DOUBLE"

    def defaulted(self, node: Node, value: Typed) -> Typed:
        if (default := node.default) is None:
            return value
        value = value.in_seconds()
        if (constant := value.constant(default)) is None:
            raise TypeCheckError(f"is {value.type}, but its default is {default!r}", "give a default of the same kind")
        type = self.scalars.type_of(f"coalesce(x, {constant})", {"x": value.type}, repr(default))
        return Typed(f"coalesce({value.sql}, {constant})", type)

    def was_text(self, table: ResolvedTable, key: Expression | None) -> bool:
        """Whether a key is a copy of one that came from text, and so only looks like a number."""
        if table.relation == SCHEDULE:
            table = self.resolved.decision_source
        return any(name.lower() in self.untyped.get(source, ()) for source, name in origins(table, key))

    def _copied_from(self, table: ResolvedTable, term: Term) -> tuple[ResolvedTable, Expression | None]:
        """For a key that is a feature, the value that the feature picks, if it picks one."""
        if not term.is_feature:
            return table, term.expression
        origin = self.resolved.by_name[term.expression.columns[0]]
        picks = isinstance(origin, LookupNode) and origin.aggregate and origin.aggregate.gives == "value"
        return origin.table, origin.value if picks or isinstance(origin, ColumnNode) else None


def aggregate_type(aggregate: Aggregate, value: Typed | None) -> str:
    if aggregate.gives == "count":
        return "BIGINT"
    if aggregate.gives == "float" or value is None:
        return "DOUBLE"
    total = {"integer": "BIGINT", "decimal": f"DECIMAL(38,{value.scale})"}.get(value.family, "DOUBLE")
    return {"total": total, "value": value.type, "list": f"{value.type}[]"}[aggregate.gives]
