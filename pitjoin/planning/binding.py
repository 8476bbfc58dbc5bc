"""Turns a node's expressions into typed SQL."""

from collections.abc import Callable, Collection, Iterable, Mapping

import duckdb

from pitjoin.planning.templates import aliased
from pitjoin.planning.ticks import Ticks
from pitjoin.planning.types import Typed, key_type
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import DECISION_TIME, Key, Node, Term
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.expressions import ONLY, ORDER, Expression
from pitjoin.specs.quoting import identifier

Render = Callable[[str], str]
Describe = Callable[[str], Mapping[str, str]]
CONVERT = "convert one of them in the expression, as in CAST(x AS DOUBLE)"
_LOCAL = "say whose calendar is meant: timezone('Europe/Paris', x) turns the zoned time x into a local one"


def column(name: str) -> str:
    """A user's column inside our queries. The prefix keeps it from ever meeting one of our own names."""
    return identifier(f"row.{name}")


def feature(name: str) -> str:
    """The ledger column of a feature."""
    return name if name == DECISION_TIME else f"feature.{name}"


class MisfitError(Exception):
    def __init__(self, says: str, help: str, code: str = "invalid-expression") -> None:
        self.fault = Fault(code, says, help)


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
        self.resolved, self.columns, self._untyped, self._describe = resolved, dict(columns), untyped, describe
        self.types: dict[str, str] = {}
        """The type of each feature, and of `decision_time`."""
        self.position = "row_number() OVER () - 1"
        """A row's place in the table `source`. An engine that reads tables in pieces has its own."""
        self._bound: dict[str, str] = {}
        self.ticks = Ticks(nanoseconds=False, zoned=False)

    def together(self, table: TimedSource, parts: Iterable[Expression]) -> tuple[str, ...]:
        """SQL over a table's own columns, for an engine that must keep the rows that agree on `parts` in one piece."""
        types = self.columns[table]
        return tuple(part.sql(lambda name: Typed(identifier(name), types[name]).without_nan().sql) for part in parts)

    def raw(self, table: TimedSource, expression: Expression, render: Render = column) -> Typed:
        return self._typed(expression, self.columns[table], render)

    def value(self, table: TimedSource, expression: Expression, render: Render = column) -> Typed:
        """An expression as it is stored in the ledger."""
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
        raise MisfitError(says, help, "key-type-mismatch")

    def measured(self, node: Node, render: Render = column) -> Typed | None:
        """What a lookup's aggregate is taken of."""
        if node.value is None or node.aggregate is None:
            return None
        value = self.value(node.table, node.value, render)
        if node.aggregate.takes != "number":
            return value if node.kind == "Latest" else value.in_seconds()
        if not (value := value.as_number()).is_number:
            says = f"takes the {node.aggregate.name} of `{node.value.text}`, which is {value.type}, not a number"
            raise MisfitError(says, "convert it in `value`, as in CAST(x AS DOUBLE)")
        return value

    def derived(self, node: Node) -> Typed:
        value = self._typed(node.expression, self.types, lambda name: identifier(feature(name))).portable()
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
            raise MisfitError(f"is {value.type}, but its default is {default!r}", "give a default of the same kind")
        type = self._bind(f"coalesce(x, {constant})", {"x": value.type}, repr(default))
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

    def _typed(self, expression: Expression, types: Mapping[str, str], render: Render) -> Typed:
        if expression.column:
            return Typed(render(expression.column), types[expression.column])
        gaps = {ONLY: "BOOLEAN", ORDER: "BIGINT", **{name: types[name] for name in expression.columns}}
        aliases = {name: f"c{index}" for index, name in enumerate(gaps)}

        def widened(spell: Render) -> str:
            return expression.sql(lambda name: Typed(spell(name), gaps[name]).roomy().sql)

        constants = dict(zip(aliases.values(), gaps.values(), strict=True))
        return Typed(widened(render), self._bind(widened(aliases.__getitem__), constants, expression.text))

    def _bind(self, sql: str, types: Mapping[str, str], text: str) -> str:
        query = f"SELECT {sql} AS x FROM (SELECT {aliased({name: f'NULL::{type}' for name, type in types.items()})})"
        if query not in self._bound:
            try:
                self._bound[query] = self._describe(query)["x"]
            except duckdb.Error as error:
                why = str(error).splitlines()[0].split("Error: ", 1)[-1]
                if "without an explicit time zone" in why:
                    says = f"mixes a zoned time with a date or a naive time, in `{text}`"
                    raise MisfitError(says, _LOCAL, "mixed-time-zones") from None
                raise MisfitError(f"cannot compute `{text}`: {why}", CONVERT) from None
        return self._bound[query]
