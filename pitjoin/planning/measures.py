"""From nodes that share their facts to one lookup, and to the SQL that finishes each column."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypedDict, Unpack

from pitjoin.planning.binding import aggregate_type, column, spine_column
from pitjoin.planning.facts import Facts
from pitjoin.planning.states import States
from pitjoin.planning.steps import SOURCE_ROW, Bounds, Lookup, Measure, PushdownBounds
from pitjoin.planning.templates import all_of, tried
from pitjoin.planning.timing.edges import Edges
from pitjoin.planning.timing.ticks import ALWAYS, SECOND, stands_for_a_day
from pitjoin.planning.types import Typed
from pitjoin.rules.extents import furthest
from pitjoin.rules.nodes import LatestNode, LookupNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.aggregates import AGGREGATES, Aggregate
from pitjoin.specs.durations import DAY
from pitjoin.specs.expressions import ONLY, ORDER, Call, Expression
from pitjoin.specs.quoting import identifier

COUNT = AGGREGATES["count"]


@dataclass(frozen=True)
class Anchor:
    """When a lookup reads its table, if that is not at `t`."""

    at: str = "t"
    """A spine column."""
    lead: int = 0
    """The furthest that it can be after `t`, in ticks."""
    ages_from: str = "t"


class Options(TypedDict, total=False):
    """The optional fields of a `Measure`."""

    bounds: Bounds
    half_life: int | None
    where: str | None
    weight: str | None


@dataclass
class Measures:
    """Gathers the measures of one lookup. `tick_column` adds SQL over `t` to the spine, and gives its name."""

    facts: Facts
    name: str
    keys: tuple[str, ...]
    tick_column: Callable[[str], str]
    anchor: Anchor = field(default_factory=Anchor)
    ahead: int | None = None
    """For outcomes as they stand today: how far after `t` their windows can end."""
    waits: Mapping[LookupNode, int] = field(default_factory=dict)
    """For the nodes whose value is not masked in the facts, the ticks from a row's event until it is written."""
    delays: Mapping[LookupNode, int] = field(default_factory=dict)
    """The ticks from a row's event until a node sees it, which a longer lag makes more than those of the facts."""

    def __post_init__(self) -> None:
        self.of: dict[LookupNode, list[Measure]] = {}
        """The measures behind each node."""
        self.finishing: dict[str, str] = {}
        """The spine columns that are not simply a measure, with the SQL that makes them from measures."""
        self.written: dict[LookupNode, tuple[str, tuple[str, ...]]] = {}
        """Where a `Latest` is masked afterwards: the condition that its value is written, and what that reads."""
        self._values: dict[str, str] = {}
        self._measures: dict[Measure, Measure] = {}
        conditions = [self.facts.conditions(node) for node in self.facts.nodes]
        self._common = [condition for condition in conditions[0] if all(condition in other for other in conditions)]
        self._filters = {
            node: [condition for condition in own if condition not in self._common]
            for node, own in zip(self.facts.nodes, conditions, strict=True)
        }
        self.tied_versions: str | None = None
        """Counts the visible versions that neither arrival nor `tie_break` could put in order."""

    def add(self, node: LookupNode, edges: Edges) -> None:
        wait, name = self.waits.get(node), spine_column(node)
        if wait is not None and not isinstance(node, LatestNode):
            edges = edges.at_least_old(wait)
        elif node in self.delays and self.delays[node] != self.facts.states.delay:
            edges = edges.at_least_old(self.delays[node])
        bounds, self.of[node] = self.bounds(edges, node.extent.rows), []
        result = self._named(node, node.aggregate, bounds) if node.aggregate else self._own(node, bounds)
        if wait is not None and isinstance(node, LatestNode):
            result = self._once_written(node, result, bounds, wait)
        if node.indicator:
            result = Typed(f"coalesce({result.sql}, false)", "BOOLEAN")
        result, first = self.facts.binding.defaulted(node, result), self.of[node][0]
        if result.sql == identifier(first.name) == identifier(f"measure.{name}") and not node.is_label:
            self.of[node][0] = self._measures[replace(first, name="")] = replace(first, name=name)
        else:
            self.finishing[name] = result.sql

    def bounds(self, edges: Edges, rows: int | None = None) -> Bounds:
        moved = self.anchor.at != "t"
        start = self.tick_column(edges.start) if edges.start and (moved or not edges.exact) else None
        reach = None if edges.reach is None else edges.reach + self.anchor.lead
        return Bounds(
            reach, start, edges.end and self.tick_column(edges.end), rows if self.facts.reading.windows else None
        )

    def measure(
        self, name: str, aggregate: Aggregate, value: str | None, type: str, **fields: Unpack[Options]
    ) -> Measure:
        """One that is there already is used again."""
        wanted = Measure("", aggregate, value and self._value(value), type, **fields)
        return self._measures.setdefault(wanted, replace(wanted, name=name))

    def where(self, node: LookupNode, *more: str) -> str | None:
        """The facts' column that holds the conditions which not every node shares."""
        conditions = [*self._filters[node], *more]
        return self._value(all_of(conditions)) if conditions else None

    def lookup(self) -> Lookup:
        facts, ticks = self.facts, self.facts.binding.ticks
        states = facts.states if self.ahead is None else facts.as_today(self.ahead)
        if "tied_versions" in states.extras:
            self._count_tied_versions(states)
        measures = tuple(self._measures.values())
        lookup = Lookup(self.name, states.relation, "", self.keys, measures, at=self.anchor.at)
        if facts.node.has_edges_by_part and any(each.aggregate.kernel == "trend" for each in measures):
            lookup = replace(lookup, exact_event=self._value(f"{states.event} + {states.extras.get('inclusive', 0)}"))
        stamp = self._stamp()
        values = self._selected(measures) | ({"stamp": stamp} if stamp else {})
        copies = tuple((self._values[sql], name) for name in states.values if (sql := column(name)) in self._values)
        if copies and states.numbered and isinstance(facts.table, TimedSource):
            numbered = replace(states, steps={**states.steps, "timed": states.numbered})
            query = facts.query(values | {SOURCE_ROW: identifier(SOURCE_ROW)}, self._common, numbered)
            lookup = replace(lookup, copies=copies, copied_from=facts.table.relation, numbered_facts=query)
        unbounded = lookup.reach is None or facts.reading.future
        return replace(
            lookup,
            facts=facts.query(values, self._common, states),
            order=("event", *facts.order),
            delay=states.delay,
            expires=states.expires,
            record=states.record,
            max_lifetime=1
            if states.lasts_one_tick
            else None
            if unbounded
            else (lookup.reach or 0) + (self.ahead or 0) + 1,
            own_time=None if self.anchor.at == "t" else "t",
            pushdown_bounds=self._pushdown_bounds(lookup.reach) if stamp else None,
            static=(states.event, states.delay) == (ALWAYS, 0) and all(m.bounds == Bounds() for m in measures),
            ticks_per_day=ticks.span(DAY),
        )

    @property
    def reads(self) -> list[str]:
        """The spine columns that `finishing` reads."""
        finished = [node for node in self.of if spine_column(node) in self.finishing]
        measures = [measure for node in finished for measure in self.of[node]]
        ends = (measure.bounds.end for measure in measures if measure.bounds.end and measure.half_life)
        events = (name for _, reads in self.written.values() for name in reads)
        return [*(measure.name for measure in measures), self.anchor.ages_from, *ends, *events]

    def _result(
        self, node: LookupNode, aggregate: Aggregate, value: str | None, type: str, **fields: Unpack[Options]
    ) -> Typed:
        number = f".{len(self.of[node])}" if self.of[node] else ""
        self.of[node].append(self.measure(f"measure{number}.{spine_column(node)}", aggregate, value, type, **fields))
        return Typed(identifier(self.of[node][-1].name), type)

    def _selected(self, measures: Iterable[Measure]) -> dict[str, str]:
        """The facts' columns. A computed value may fail on a row that no measure of it takes, and is then NULL."""
        states, selected = self.facts.states, {name: sql for sql, name in self._values.items()}
        safe = {*states.values.values(), states.event, states.began}
        filters: dict[str, dict[str | None, None]] = {}
        for measure in measures:
            for name in filter(None, (measure.value, measure.weight)):
                filters.setdefault(name, {})[measure.where] = None
        guarded = {}
        for name, own in filters.items():
            if None not in own and (sql := selected[name]) not in safe:
                is_taken = " OR ".join(f"({selected[where]})" for where in filter(None, own))
                guarded[name] = f"coalesce({tried(sql, 'NULL')}, CASE WHEN {is_taken} THEN {sql} END)"
        return selected | guarded

    def _named(self, node: LookupNode, aggregate: Aggregate, bounds: Bounds) -> Typed:
        facts, binding, states = self.facts, self.facts.binding, self.facts.states
        value, common = binding.measured(node, states.value_as_of), Options(bounds=bounds, where=self.where(node))
        if node.indicator:
            clocks = (states.clocks[name] for name in columns_of(node.value) if name in states.clocks)
            return self._result(
                node, aggregate, all_of(f"{c} <= {states.visible_from}" for c in clocks), "BOOLEAN", **common
            )
        if aggregate.takes == "time":
            began = f"CASE WHEN {value.sql} IS NOT NULL THEN {states.began} END" if value else states.began
            tick = self._result(node, aggregate, began, "BIGINT", **common).sql
            now = identifier(self.anchor.ages_from)
            if facts.reading.future:  # an `Enrich` may then have rows with no event time, which have no ages
                now = f"nullif({now}, {ALWAYS})"
            age = f"({now} - {tick})"
            if self.anchor.ages_from != "t":  # from date to date is whole days, whatever the clocks did
                return Typed(f"round({age} / {binding.ticks.span(DAY)}) * {DAY // SECOND}", "DOUBLE")
            return Typed(f"{age} / {binding.ticks.span(SECOND)}", "DOUBLE")
        if value and aggregate.undecayed and not facts.reading.windows:
            return self._result(node, AGGREGATES[aggregate.undecayed], value.cast("DOUBLE").sql, "DOUBLE", **common)
        common["half_life"] = half_life = binding.ticks.span(node.half_life.longest) if node.half_life else None
        if node.weight:
            common["weight"] = self._value(binding.number(node, node.weight, states.value_as_of, "weighs by").sql)
        result = self._result(node, aggregate, value.sql if value else None, binding.result(node), **common)
        if aggregate.scales_with_age and bounds.end:
            return Typed(f"{result.sql} * pow(0.5, (t - {identifier(bounds.end)}) / {half_life})", result.type)
        return result

    def _once_written(self, node: LookupNode, result: Typed, bounds: Bounds, wait: int) -> Typed:
        """One lookup then serves many columns, however their lags differ."""
        aggregate = node.aggregate or COUNT
        event = self.measure(
            f"event.{spine_column(node)}",
            aggregate,
            self.facts.states.event,
            "BIGINT",
            bounds=bounds,
            where=self.where(node),
        )
        written = f"later({identifier(event.name)}, {wait}) <= t"
        self.written[node] = written, (event.name, "t")
        return Typed(f"CASE WHEN {written} THEN {result.sql} END", result.type)

    def _own(self, node: LookupNode, bounds: Bounds) -> Typed:
        """The user's aggregate expression: call by call if the sweep has some of them, and otherwise whole."""
        binding, table, own, type = self.facts.binding, node.source, node.expression, self.facts.binding.result(node)
        calls = own.split.calls if own.split and not (bounds.rows and any(c.where for c in own.split.calls)) else ()
        plans = {call: self._call(node, call) for call in calls}
        left = (binding.raw(table, call.original) for call, plan in plans.items() if plan is None)
        if not (own.split and any(plans.values()) and all(each.is_scalar and not bounds.rows for each in left)):
            whole = self._as_aggregate(node, own)
            return self._result(node, whole, None, type, bounds=bounds, where=self.where(node))
        results = {}
        for index, (call, plan) in enumerate(plans.items()):
            where = self.where(node, *([self.facts.holds(call.where)] if call.where else []))
            original = binding.raw(table, call.original)
            aggregate, value = plan or (self._as_aggregate(node, call.original), None)
            gives = aggregate_type(aggregate, value) if plan else original.portable().type
            result = self._result(node, aggregate, value.sql if value else None, gives, bounds=bounds, where=where)
            results[str(index)] = result.cast(original.type)
        types = {name: result.type for name, result in results.items()}
        outer = binding.scalars.typed(own.split.outer, types, lambda name: results[name].sql, table.zone)
        outer = outer.in_zone(table.zone).cast(type)
        return outer if own.split.outer.column and type != "DOUBLE" else outer.without_nan()

    def _call(self, node: LookupNode, call: Call) -> tuple[Aggregate, Typed | None] | None:
        """None where the named aggregate would differ from DuckDB's."""
        aggregate = call.aggregate
        if aggregate is None or call.value is None:
            return (aggregate, None) if aggregate else None
        values = {name: self.facts.states.value_as_of(name) for name in node.expression.columns}
        gaps = {ORDER: self.facts.place(values.values()), **values}
        raw = self.facts.binding.raw(node.source, call.value, gaps.__getitem__)
        value = raw if call.value.column else raw.without_nan()
        if aggregate.takes != "number":
            return (aggregate, value) if value.portable() == value and value.type != "INTERVAL" else None
        truncates = aggregate.parameter is not None and (value.family == "decimal" or value.type == "FLOAT")
        return (aggregate, value.portable().as_number()) if value.is_number and not truncates else None

    def _as_aggregate(self, node: LookupNode, part: Expression) -> Aggregate:
        """`part` is the node's whole expression, or one call in it."""
        own, table = node.expression, node.source
        # DuckDB computes a call's arguments before its FILTER, and they may fail on the rows that it leaves out.
        read = {name: self.facts.states.value_as_of(name) for name in own.columns}
        if filters := self._filters[node]:
            read = {name: f"CASE WHEN {all_of(filters)} THEN {sql} END" for name, sql in read.items()}
        values = {name: self._value(sql) for name, sql in read.items()}
        gaps = {ONLY: "\0counts", ORDER: f"row(\0sequence, {', '.join(values.values()) or 0})", **values}
        result = self.facts.binding.raw(table, part, gaps.__getitem__)
        sql = (result.in_zone(table.zone).without_nan() if part is own else result).sql
        sql, columns = sql.replace("$", "$$").replace("\0", "$"), tuple(values[name] for name in part.columns)
        return Aggregate("custom", own.text, sql, None, takes="any", gives="value", columns=columns)

    def _count_tied_versions(self, states: States) -> None:
        bounds = _hull(measure.bounds for measure in self._measures.values())
        tied = self._value(states.extras["tied_versions"])
        self.tied_versions = self.measure(
            f"tied_versions.{self.name}", COUNT, None, "BIGINT", bounds=bounds, where=tied
        ).name

    def _stamp(self) -> str | None:
        """The source's own column behind `event`, if that is all there is to it."""
        event = self.facts.node.event
        plain = (
            isinstance(self.facts.table, TimedSource) and self.facts.reading.windows and not self.facts.reading.own_row
        )
        return column(event.column) if plain and event and event.column else None

    def _pushdown_bounds(self, reach: int | None) -> PushdownBounds:
        """A zone and a whole day can each move a stamp's tick by a day."""
        facts, ticks = self.facts, self.facts.binding.ticks
        event = facts.binding.raw(facts.table, facts.node.event or facts.node.expression)
        slack = ticks.span(3 * DAY) if facts.table.zone or stands_for_a_day(event, facts.table) else 0
        after = None if facts.reading.future else slack + (self.ahead or 0)
        return PushdownBounds(ticks.span(SECOND), None if reach is None else reach + slack, after)

    def _value(self, sql: str) -> str:
        return self._values.setdefault(sql, f"value_{len(self._values)}")


def _hull(all_bounds: Iterable[Bounds]) -> Bounds:
    """Bounds that hold every fact that any of these does."""
    distinct = {replace(bounds, rows=None) for bounds in all_bounds}
    return distinct.pop() if len(distinct) == 1 else Bounds(furthest((each.reach for each in distinct), 0))
