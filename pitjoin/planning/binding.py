"""Gives each node a type, and rejects those whose types do not fit together."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime

import duckdb

from pitjoin.planning.templates import aliased
from pitjoin.planning.ticks import Ticks, is_zoned
from pitjoin.planning.types import Typed, key_type
from pitjoin.rules.faults import Fault, Faults
from pitjoin.rules.nodes import DECISION_TIME, Key, Node, Term
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.base import moment
from pitjoin.specs.expressions import ONLY, ORDER, Expression
from pitjoin.specs.quoting import identifier

Render = Callable[[str], str]
Describe = Callable[[str], Mapping[str, str]]
_FIRST = ("source", "entities", "time")
"""The kinds of node that all others rest on, in order."""
_CAST = "convert one of them in the expression, as in CAST(x AS DOUBLE)"
_LOCAL = "say whose calendar is meant: timezone('Europe/Paris', x) turns the zoned time x into a local one"


def column(name: str) -> str:
    """A user's column inside our queries. The prefix keeps it from ever meeting one of our own names."""
    return identifier(f"row.{name}")


def feature(name: str) -> str:
    """The ledger column of a feature."""
    return name if name == DECISION_TIME else f"feature.{name}"


class _MisfitError(Exception):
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
        self._zoned = self._nanoseconds = False

    @property
    def ticks(self) -> Ticks:
        return Ticks(self._nanoseconds, self._zoned)

    def together(self, table: TimedSource, parts: Iterable[Expression]) -> tuple[str, ...]:
        """SQL over a table's own columns, for an engine that must keep the rows that agree on `parts` in one piece."""
        types = self.columns[table]
        return tuple(part.sql(lambda name: Typed(identifier(name), types[name]).without_nan().sql) for part in parts)

    def check(self, faults: Faults) -> None:
        resolved, broken = self.resolved, faults.broken()
        first = [node for kind in _FIRST for node in resolved.nodes if node.kind == kind]
        for node in (*first, *(node for layer in resolved.layers for node in layer if node.kind not in _FIRST)):
            if node in broken or broken.intersection(resolved.under(node)):
                broken.add(node)
            elif misfits := list(self._misfits(node)):
                faults.add(misfits)
                broken = faults.broken() if node.kind == "source" else broken | {node}
            if node.kind in ("entities", "time") and node in broken:
                return
        broken = faults.broken()
        means = (node for node in self.resolved.features if node.kind == "TargetMean" and node not in broken)
        faults.add((node, fault) for node in means for fault in self._label_misfits())

    def raw(self, table: TimedSource, expression: Expression, render: Render = column) -> Typed:
        return Typed(expression.sql(render), self._type(expression, self.columns[table]))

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
        raise _MisfitError(says, help, "key-type-mismatch")

    def measured(self, node: Node, render: Render = column) -> Typed | None:
        """What a lookup's aggregate is taken of."""
        if node.value is None or node.aggregate is None:
            return None
        value = self.value(node.table, node.value, render)
        if node.aggregate.takes != "number":
            return value if node.kind == "Latest" else value.in_seconds()
        if not (value := value.as_number()).is_number:
            says = f"takes the {node.aggregate.name} of `{node.value.text}`, which is {value.type}, not a number"
            raise _MisfitError(says, "convert it in `value`, as in CAST(x AS DOUBLE)")
        return value

    def derived(self, node: Node) -> Typed:
        expression = node.value or Expression("", ("NULL",), ())
        sql = expression.sql(lambda name: identifier(feature(name)))
        value = Typed(sql, self._type(expression, self.types)).portable()
        return (
            Typed(f"CASE WHEN isfinite({value.sql}) THEN {value.sql} END", value.type)
            if value.family == "float"
            else value
        )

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
            raise _MisfitError(f"is {value.type}, but its default is {default!r}", "give a default of the same kind")
        type = self._bind(f"coalesce(x, {constant})", {"x": value.type}, repr(default))
        return Typed(f"coalesce({value.sql}, {constant})", type)

    def check_moment(self, when: date | str, table: TimedSource, what: str) -> Iterator[Fault]:
        when = moment(when)
        if isinstance(when, datetime) and bool(when.tzinfo or table.spec.timezone) != self._zoned:
            ours, theirs = ("no UTC offset", "zoned") if self._zoned else ("a UTC offset", "naive")
            says = f"has {what} with {ours}, but the decision times are {theirs}"
            yield Fault("mixed-time-zones", says, "write it as the data does, or give the source a `timezone`")

    def _was_text(self, table: TimedSource, term: Term) -> bool:
        expression: Expression | None = term.expression
        if term.is_feature:
            origin = self.resolved.by_name[term.expression.columns[0]]
            copied = origin.kind in ("Column", "Latest") or (origin.aggregate and origin.aggregate.gives == "value")
            table, expression = origin.table, origin.value if copied else None
        if table.relation == SCHEDULE:
            table = self.resolved.timed(self.resolved.spec.decisions.source)
        return bool(expression and expression.column and expression.column.lower() in self._untyped.get(table, ()))

    def _misfits(self, node: Node) -> Iterable[tuple[Node, Fault]]:
        try:
            if node.kind == "source":
                self._check_source(node.table)
                return []
            if node.kind in ("time", "entities") and DECISION_TIME not in self.types:
                self._settle_decision_time(node)
            self._check_node(node)
            return [
                (node, fault)
                for when, what in self._moments(node)
                for fault in self.check_moment(when, node.table, what)
            ]
        except _MisfitError as misfit:
            return [(node, misfit.fault)]

    def _moments(self, node: Node) -> list[tuple[date | str, str]]:
        schedule, label = self.resolved.spec.decisions.schedule, self.resolved.spec.label
        if node.kind == "entities" and schedule:
            return [(schedule.start, "a `start`"), (schedule.end, "an `end`")]
        return (
            [(label.observed_until, "an `observed_until`")] if node.is_label and label and label.observed_until else []
        )

    def _check_source(self, table: TimedSource) -> None:
        for time in filter(None, (table.event, table.arrival, table.valid_to, *table.clock_times(table.timings))):
            self._time(table, time)
        for expression in filter(None, (table.tie, *table.record)):
            self.raw(table, expression)
        self._condition(table, table.deleted)

    def _settle_decision_time(self, node: Node) -> None:
        """The decisions' clock says whether the whole build is zoned."""
        time = node.value or node.table.event
        clock = self._time(node.table, time) if time else Typed("", "TIMESTAMP")
        self._zoned = is_zoned(clock, node.table.spec)
        nanoseconds = clock.in_nanoseconds and node.kind == "time"
        self._nanoseconds |= nanoseconds
        self.types[DECISION_TIME] = Ticks(nanoseconds, self._zoned).timestamp("t").type
        if node.kind == "entities":
            keys = {key.source.expression.columns[0]: self.term(node.table, key.source).type for key in node.keys}
            self.columns[node.row] = {**keys, DECISION_TIME: self.types[DECISION_TIME]}

    def _check_node(self, node: Node) -> None:
        for table, time in (*node.times(), *[(node.row, node.row.event)] * (node.kind == "time")):
            if time:
                self._check_zone(table, time)
        for key in node.keys if node.kind != "entities" else ():
            self.key_type(node, key)
        self._condition(node.table, node.value if node.kind == "where" else node.where)
        for expression, value in node.bucket:
            if (bucket := self.value(node.table, expression)).constant(value) is None:
                raise _MisfitError(f"lists {value!r} for `{expression.text}`, which is {bucket.type}", _CAST)
        type = self.defaulted(node, Typed("", self.result(node))).type
        if node.feature:
            self.types[node.name] = type

    def _label_misfits(self) -> Iterator[Fault]:
        label = self.resolved.label
        if label and not Typed("", type := self.result(label)).as_number().is_number:
            help = "encode with a yes/no or numeric label"
            yield Fault("invalid-expression", f"averages the label `{label.name}`, which is {type}", help)

    def _check_zone(self, table: TimedSource, time: Expression) -> None:
        clock = self._time(table, time)
        self._nanoseconds |= clock.in_nanoseconds
        if is_zoned(clock, table.spec) != self._zoned:
            theirs, ours = ("naive", "zoned") if self._zoned else ("zoned", "naive")
            naive = table.name if self._zoned else self.resolved.row.name
            says = f"compares `{table.name}.{time.text}`, which is {theirs}, with decision times that are {ours}"
            raise _MisfitError(says, f'give `{naive}` the zone of its times, as in timezone="UTC"', "mixed-time-zones")

    def _time(self, table: TimedSource, time: Expression) -> Typed:
        if not (clock := self.raw(table, time)).is_time:
            help = "convert it, as in strptime(x, '%d/%m/%Y %H:%M') for text or to_timestamp(x) for epoch seconds"
            raise _MisfitError(f"uses `{time.text}` as a time, but it is {clock.type}", help)
        return clock

    def _condition(self, table: TimedSource, condition: Expression | None) -> None:
        if condition and (typed := self.raw(table, condition)).family not in ("boolean", "integer"):
            says = f"uses `{condition.text}` as a condition, but it is {typed.type}"
            raise _MisfitError(says, "compare it with something, as in status = 'open'")

    def _type(self, expression: Expression, types: Mapping[str, str]) -> str:
        if expression.column:
            return types[expression.column]
        gaps = {ONLY: "BOOLEAN", ORDER: "BIGINT", **{name: types[name] for name in expression.columns}}
        aliases = {name: f"c{index}" for index, name in enumerate(gaps)}
        return self._bind(
            expression.sql(aliases.__getitem__),
            dict(zip(aliases.values(), gaps.values(), strict=True)),
            expression.text,
        )

    def _bind(self, sql: str, types: Mapping[str, str], text: str) -> str:
        query = f"SELECT {sql} AS x FROM (SELECT {aliased({name: f'NULL::{type}' for name, type in types.items()})})"
        if query not in self._bound:
            try:
                self._bound[query] = self._describe(query)["x"]
            except duckdb.Error as error:
                why = str(error).splitlines()[0].split("Error: ", 1)[-1]
                if "without an explicit time zone" in why:
                    says = f"mixes a zoned time with a date or a naive time, in `{text}`"
                    raise _MisfitError(says, _LOCAL, "mixed-time-zones") from None
                raise _MisfitError(f"cannot compute `{text}`: {why}", _CAST) from None
        return self._bound[query]
