"""From nodes that share their facts to one lookup, and to the SQL that finishes each column."""

from dataclasses import replace
from datetime import timedelta

from pitjoin.planning.binding import column, feature
from pitjoin.planning.facts import Facts
from pitjoin.planning.steps import Bounds, Lookup, Measure
from pitjoin.planning.templates import all_of
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import Node
from pitjoin.specs.aggregates import AGGREGATES, Aggregate
from pitjoin.specs.expressions import ONLY, ORDER
from pitjoin.specs.quoting import identifier

COUNT = AGGREGATES["count"]


class Measures:
    def __init__(self, facts: Facts, name: str, keys: tuple[str, ...]) -> None:
        self.facts = facts
        self._values: dict[str, str] = {}
        conditions = [facts.conditions(node) for node in facts.nodes]
        self._common = [condition for condition in conditions[0] if all(condition in other for other in conditions)]
        self.finishing: dict[str, str] = {}
        """The spine columns that are not simply a measure, with the SQL that makes them from one."""
        self.of = {node: self._measure(node) for node in facts.nodes}
        self.tied_versions = self._contested(name) if facts.table.record else None
        """Counts the visible versions that neither arrival nor `tie_break` could put in order."""
        stamps = facts.stamps([measure.bounds.reach for measure in self.of.values()])
        stamp = {"stamp": facts.node.event.sql(column)} if stamps and facts.node.event else {}
        self.lookup = Lookup(
            name=name,
            source=facts.table.relation,
            facts=facts.query({name: sql for sql, name in self._values.items()} | stamp, self._common),
            keys=keys,
            measures=(*self.of.values(), *filter(None, [self.tied_versions])),
            order=("event", *facts.order),
            delay=facts.delay,
            record=facts.binding.together(facts.table, facts.table.record),
            expires=facts.expires,
            max_lifetime=self._lasts(),
            pushdown_bounds=stamps,
        )

    def _measure(self, node: Node) -> Measure:
        binding, ticks = self.facts.binding, self.facts.ticks
        aggregate, value = self._aggregate(node)
        name = "label" if node.is_label else feature(node.name)
        windowed = node.window is not None and self.facts.reading.windows and not node.is_label
        measure = Measure(
            name=f"measure.{name}",
            aggregate=aggregate,
            value=value,
            type="BIGINT" if aggregate.takes == "time" else binding.result(node),
            bounds=Bounds(ticks.span(node.window or timedelta()) if windowed else None),
            half_life=ticks.span(node.half_life) if node.half_life else None,
        )
        result = raw = Typed(identifier(measure.name), measure.type)
        if aggregate.takes == "time":
            result = Typed(f"(t - {raw.sql}) / {ticks.span(timedelta(seconds=1))}", "DOUBLE")
        if node.indicator:
            result = Typed(f"coalesce({raw.sql}, false)", raw.type)
        if (result := binding.defaulted(node, result)) == raw and not node.is_label:
            return replace(measure, name=name)
        self.finishing[name] = result.sql
        return measure

    def _aggregate(self, node: Node) -> tuple[Aggregate, str | None]:
        """A node's aggregate, and the column of the facts that it is taken of."""
        facts, aggregate = self.facts, node.aggregate
        conditions = [condition for condition in facts.conditions(node) if condition not in self._common]
        value = facts.binding.measured(node, facts.stood)
        if aggregate is None:
            return self._custom(node), self._value("true", conditions) if conditions else None
        if node.indicator and node.value:
            clocks = (f"{facts.clock_of[name]} <= since" for name in node.value.columns if name in facts.clock_of)
            return aggregate, self._value(all_of(clocks))
        if aggregate.takes == "time":
            return aggregate, self._value(facts.began(), conditions + ([f"{value.sql} IS NOT NULL"] if value else []))
        if value is None:
            return aggregate, self._value("true", conditions) if conditions else None
        if node.half_life and not facts.reading.windows:
            aggregate, value = AGGREGATES[aggregate.name.removeprefix("decayed_")], value.cast("DOUBLE")
        return aggregate, self._value(value.sql, conditions)

    def _custom(self, node: Node) -> Aggregate:
        own = node.expression
        escaped = replace(own, pieces=tuple(piece.replace("$", "$$") for piece in own.pieces))
        values = {name: self._value(self.facts.stood(name)) for name in own.columns}
        order = f"row($sequence, {', '.join(values.values()) or 0})"
        gaps = {ONLY: "$counts", ORDER: order, **values}
        typed = Typed(escaped.sql(gaps.__getitem__), self.facts.binding.raw(node.table, own).type)
        return Aggregate(
            "custom", own.text, typed.in_zone(node.table.spec.timezone).sql, kernel=None, takes="any", gives="value"
        )

    def _lasts(self) -> int | None:
        facts, windows = self.facts, [node.window for node in self.facts.nodes]
        if None in windows or (facts.reading.future and not facts.node.is_label):
            return None
        return facts.ticks.span(max(window or timedelta() for window in windows)) + 1

    def _contested(self, lookup: str) -> Measure:
        windows = [measure.bounds.reach for measure in self.of.values()]
        longest = None if None in windows else max(window or 0 for window in windows)
        return Measure(
            f"tied_versions.{lookup}", COUNT, self._value("true", ["tied_versions"]), "BIGINT", Bounds(longest)
        )

    def _value(self, sql: str, conditions: list[str] | None = None) -> str:
        sql = f"CASE WHEN {all_of(conditions)} THEN {sql} END" if conditions else sql
        return self._values.setdefault(sql, f"value_{len(self._values)}")
