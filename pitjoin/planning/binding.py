"""Turns a node's expressions into typed SQL."""

from collections.abc import Collection, Iterable, Mapping

from pitjoin.findings import Code
from pitjoin.planning.scalars import Describe, Render, Scalars, TypeCheckError
from pitjoin.planning.ticks import Ticks
from pitjoin.planning.types import Typed, key_type
from pitjoin.rules.nodes import DECISION_TIME, Key, Node, Term
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier


def column(name: str) -> str:
    """A user's column inside our queries. The prefix keeps it from ever meeting one of our own names."""
    return identifier(f"row.{name}")


def feature(name: str) -> str:
    """The spine column of a feature."""
    return name if name == DECISION_TIME else f"feature.{name}"


class Binding:
    """`describe` gives the column types of a query over constants, so that binding reads no data."""

    def __init__(
        self,
        resolved: Resolved,
        columns: Mapping[TimedSource, Mapping[str, str]],
        untyped: Mapping[TimedSource, Collection[str]],
        describe: Describe,
    ) -> None:
        """`untyped` holds the keys, in lower case, that came from text and only look like numbers."""
        self.resolved, self.columns, self._untyped, self.scalars = resolved, dict(columns), untyped, Scalars(describe)
        self.types: dict[str, str] = {}
        """The type of each feature, and of `decision_time`."""
        self.position = "row_number() OVER () - 1"
        """A row's place in the table `source`. An engine that reads tables in pieces has its own."""
        self.ticks = Ticks(nanoseconds=False, zoned=False)

    def together(self, table: TimedSource, parts: Iterable[Expression]) -> tuple[str, ...]:
        """SQL over a table's own columns, for an engine that must keep the rows that agree on `parts` in one piece."""
        types = self.columns[table]
        return tuple(part.sql(lambda name: Typed(identifier(name), types[name]).without_nan().sql) for part in parts)

    def raw(self, table: TimedSource, expression: Expression, render: Render = column) -> Typed:
        return self.scalars.typed(expression, self.columns[table], render, table.spec.timezone)

    def value(self, table: TimedSource, expression: Expression, render: Render = column) -> Typed:
        """An expression as it is stored in the spine."""
        value = self.raw(table, expression, render).portable().in_zone(table.spec.timezone)
        return value if expression.column else value.without_nan()

    def term(self, table: TimedSource, term: Term, render: Render = column) -> Typed:
        if term.is_feature:
            (name,) = term.expression.columns
            return Typed(identifier(feature(name)), self.types[name])
        return self.value(table, term.expression, render)

    def key_type(self, node: Node, key: Key) -> str:
        theirs, ours = self.term(node.table, key.source), self.term(node.row, key.decision)
        if common := key_type(theirs, ours):
            return common
        sides = ((theirs, node.table, key.source), (ours, node.row, key.decision))
        if all(side.family == "text" or self._was_text(table, term) for side, table, term in sides):
            return "VARCHAR"
        says = (
            f"matches `{node.table.name}.{key.source.expression.text}` ({theirs.type}) "
            f"to `{key.decision.expression.text}` ({ours.type})"
        )
        help = 'give both one type, in the data or in the key, as in by={"id": "CAST(id AS VARCHAR)"}'
        raise TypeCheckError(says, help, Code.KEY_TYPE_MISMATCH)

    def measured(self, node: Node, render: Render = column) -> Typed | None:
        """What a lookup's aggregate is taken of."""
        if node.value is None or node.aggregate is None:
            return None
        value = self.value(node.table, node.value, render)
        if node.aggregate.takes != "number":
            return value if node.kind == "Latest" else value.in_seconds()
        if not (value := value.as_number()).is_number:
            says = f"takes the {node.aggregate.name} of `{node.value.text}`, which is {value.type}, not a number"
            raise TypeCheckError(says, "convert it in `value`, as in CAST(x AS DOUBLE)")
        return value

    def derived(self, node: Node) -> Typed:
        value = self.scalars.typed(
            node.expression,
            self.types,
            lambda name: identifier(feature(name)),
            self.resolved.spec.decisions.source.timezone,
        ).portable()
        finite = Typed(f"CASE WHEN isfinite({value.sql}) THEN {value.sql} END", value.type)
        return finite if value.family == "float" else value

    def result(self, node: Node) -> str:
        """A node's type, before its default."""
        value = self.measured(node)
        if node.indicator:
            return "BOOLEAN"
        if node.kind == "Derived":
            return self.derived(node).type
        if node.aggregate is None:
            if node.source and node.value and self.raw(node.table, node.value).type == "HUGEINT":
                return "BIGINT"  # The user's own sum of integers, typed as ours is.
            return self.value(node.table, node.value).type if node.value else "DOUBLE"
        if node.aggregate.gives == "count":
            return "BIGINT"
        if node.aggregate.gives == "float" or value is None:
            return "DOUBLE"
        total = {"integer": "BIGINT", "decimal": f"DECIMAL(38,{value.scale})"}.get(value.family, "DOUBLE")
        return {"total": total, "value": value.type, "list": f"{value.type}[]"}[node.aggregate.gives]

    def defaulted(self, node: Node, value: Typed) -> Typed:
        default = node.feature.default if node.feature and not node.indicator else None
        if default is None:
            return value
        value = value.in_seconds()
        if (constant := value.constant(default)) is None:
            raise TypeCheckError(f"is {value.type}, but its default is {default!r}", "give a default of the same kind")
        type = self.scalars.type_of(f"coalesce(x, {constant})", {"x": value.type}, repr(default))
        return Typed(f"coalesce({value.sql}, {constant})", type)

    def _was_text(self, table: TimedSource, term: Term) -> bool:
        expression: Expression | None = term.expression
        if term.is_feature:
            origin = self.resolved.by_name[term.expression.columns[0]]
            copied = origin.kind in ("Column", "Latest") or (origin.aggregate and origin.aggregate.gives == "value")
            table, expression = origin.table, origin.value if copied else None
        if table.relation == SCHEDULE:
            table = self.resolved.timed(self.resolved.spec.decisions.source)
        return bool(expression and expression.column and expression.column.lower() in self._untyped.get(table, ()))
