"""Binds a resolved spec: settles each node's type in turn, and rejects those whose types or zones do not fit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Protocol

from pitjoin.findings import Code
from pitjoin.planning.binding import Binding, column
from pitjoin.planning.made.union import in_union
from pitjoin.planning.scalars import CONVERT, Describe, Scalars, TypeCheckError
from pitjoin.planning.timing.ticks import Ticks, is_zoned
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Faults
from pitjoin.rules.lineage import origins
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    DECISION_TIME,
    KeyedNode,
    LabelBase,
    LookupNode,
    Node,
    TargetMeanNode,
    TimeNode,
    WhereNode,
)
from pitjoin.rules.timing import ResolvedTable, TimedSource, named_column
from pitjoin.specs.base import moment
from pitjoin.specs.durations import DAY
from pitjoin.specs.expressions import Expression


class Schema(Protocol):
    """What a reader knows of a source's columns."""

    @property
    def types(self) -> Mapping[str, str]: ...

    @property
    def untyped(self) -> Collection[str]:
        """The keys, in lower case, that came from text and only look like numbers."""

    @property
    def blank(self) -> Collection[str]:
        """The columns that have no value to take a type from."""


def bind(
    faults: Faults, schemas: Mapping[TimedSource, Schema], describe: Describe, position: str
) -> tuple[Binding, Faults]:
    """`describe` types a query over constants, so that binding reads no data."""
    checker = _TypeChecker(faults, schemas, describe, position)
    checker.check_all()
    return checker.binding, checker.faults


def moment_faults(ticks: Ticks, when: date | str, table: ResolvedTable, what: str) -> Iterator[Fault]:
    when = moment(when)
    if isinstance(when, datetime) and bool(when.tzinfo or table.zone) != ticks.zoned:
        ours, theirs = ("no UTC offset", "zoned") if ticks.zoned else ("a UTC offset", "naive")
        says = f"has {what} with {ours}, but the decision times are {theirs}"
        yield Fault(Code.MIXED_TIME_ZONES, says, "write it as the data does, or give the source a `timezone`")


class _TypeChecker:
    def __init__(
        self, faults: Faults, schemas: Mapping[TimedSource, Schema], describe: Describe, position: str
    ) -> None:
        self.faults, self.resolved, self._failed = faults, faults.resolved, set(faults.broken)
        self._schemas, untyped = schemas, {source: schema.untyped for source, schema in schemas.items()}
        self._columns: dict[ResolvedTable, dict[str, str]] = {table: dict(s.types) for table, s in schemas.items()}
        self._types: dict[str, str] = {}
        self._clashes: dict[tuple[ResolvedTable, str], TypeCheckError] = {}
        """The columns of unions whose parts have no type in common."""
        naive = Ticks(nanoseconds=False, zoned=False)
        self.binding = Binding(self.resolved, self._columns, self._types, untyped, Scalars(describe), naive, position)

    def check_all(self) -> None:
        resolved = self.resolved
        for source in resolved.sources:
            self._attempt([resolved.declarations[source]], partial(self._check_source, source))
        for table in resolved.made:
            self._pass_on(table)
            self._attempt((node for node in resolved.ordered if node.owner is table), self._check_node)
            self._attempt([resolved.declarations[table]], partial(self._check_ties, table))
        first = resolved.entities or resolved.time
        self._attempt([first], self._settle_decision_time)
        if not self._failed.intersection([first]):
            self._attempt((node for node in resolved.ordered if node in set(resolved.choosing)), self._check_node)
        if not self._failed.intersection([first, resolved.time]):
            own = set(resolved.own_nodes).difference(resolved.choosing)
            self._attempt((node for node in resolved.ordered if node in own), self._check_node)
            self._attempt(resolved.means, self._check_mean)

    def _attempt[N: Node](self, nodes: Iterable[N], check: Callable[[N], Iterable[Fault] | None]) -> None:
        """A check raises where a node cannot be computed, and gives any other faults."""
        found: list[tuple[Node, Fault]] = []
        for node in nodes:
            if node in self._failed or self._failed.intersection(self.resolved.under(node)):
                self._failed.add(node)
                continue
            try:
                found += [(node, fault) for fault in check(node) or ()]
            except TypeCheckError as error:
                found.append((node, error.fault))
                self._failed.add(node)
        self.faults = self.faults.plus(found)
        self._failed |= self.faults.broken

    def _check_source(self, source: TimedSource, _: Node) -> None:
        for time in (*source.times, *source.clock_times(source.timings)):
            self._clock(source, time)
        for expression in (*source.ties, *source.sequence, *source.record):
            self.binding.raw(source, expression)
        self._check_condition(source, source.deleted)

    def _check_ties(self, table: MadeTable, _: Node) -> None:
        for tie in (tie for tie in table.ties if all(name in self._columns[table] for name in tie.columns)):
            self.binding.raw(table, tie)

    def _pass_on(self, table: MadeTable) -> None:
        """The types of the columns that a made table takes from its inputs."""
        types = self._columns[table] = {} if table.nodes else dict.fromkeys(table.own_columns, "VARCHAR")
        for name in (name for name in table.schema or () if name not in table.own_columns):
            holders = [(part, own) for part, own in table.holders(name) if own in self._columns[part]]
            if holders and table.nodes:
                types[name] = self._columns[holders[0][0]][holders[0][1]]
            elif holders:
                types[name] = self._common_type(table, name, holders)

    def _common_type(self, table: MadeTable, name: str, holders: Sequence[tuple[ResolvedTable, str]]) -> str:
        """The type of a union's column, which holds the values of each part exactly."""
        parts = {holder: in_union(self.binding, table, *holder, "") for holder in holders}
        kinds = list(dict.fromkeys(part.type for part in parts.values()))
        families = {"number" if part.is_number else part.family for part in parts.values()}
        if len(kinds) == 1:
            return kinds[0]
        if families == {"number"} and any(part.family == "float" for part in parts.values()):
            return "DOUBLE"
        if len(families) == 1 or families == {"date", "naive"}:
            named = {f"c{index}": kind for index, kind in enumerate(kinds)}
            return self.binding.scalars.type_of(f"coalesce({', '.join(named)})", named, name)
        if 0 < len(filled := [holder for holder in holders if not self._is_blank(*holder)]) < len(holders):
            return self._common_type(table, name, filled)
        keys = (part for (below, own), part in parts.items() if not self.binding.was_text(below, named_column(own)))
        if "text" in families and all(part.family == "text" for part in keys):
            return "VARCHAR"
        says = f"reads `{name}`, which is {' and '.join(kinds)} in the parts of `{table.name}`"
        help = "store it alike, list it in a text file's `text`, or convert it in an Enrich of one part"
        self._clashes[table, name] = TypeCheckError(says, help)
        return kinds[0]

    def _is_blank(self, table: ResolvedTable, name: str) -> bool:
        copied = origins(table, named_column(name))
        return bool(copied) and all(own in self._schemas[source].blank for source, own in copied)

    def _settle_decision_time(self, node: Node) -> None:
        """The decisions' clock says whether the whole build is zoned. Over a static table, a schedule's start does."""
        table = node.table
        self._check_clashes(node)
        of_rows = [(base, time) for base in table.bases for time in (base.event, *base.commits) if time]
        times = [(table, node.value)] if node.value else of_rows
        schedule = self.resolved.spec.decisions.schedule
        stated = "TIMESTAMPTZ" if schedule and getattr(moment(schedule.start), "tzinfo", None) else "TIMESTAMP"
        clocks = [(self._clock(source, time), source) for source, time in times] or [(Typed("", stated), table)]
        nanoseconds = isinstance(node, TimeNode) and any(clock.in_nanoseconds for clock, _ in clocks)
        self.binding = replace(self.binding, ticks=Ticks(nanoseconds, is_zoned(*clocks[0])))
        self._types[DECISION_TIME] = self.binding.ticks.timestamp("t").type
        if isinstance(node, KeyedNode):
            keys = {key.source.expression.columns[0]: self.binding.term(table, key.source).type for key in node.keys}
            self._columns[node.row] = {**keys, DECISION_TIME: self._types[DECISION_TIME]}

    def _check_node(self, node: Node) -> list[Fault]:
        self._check_clashes(node)
        self._check_wall_clock(node)
        if not node.owner:
            self._check_zones(node)
        binding = self.binding
        if isinstance(node, WhereNode):
            self._check_condition(node.row, node.value)
        if isinstance(node, KeyedNode):
            self._check_keys(node)
        if isinstance(node, LookupNode):
            self._check_filters(node)
        type = binding.defaulted(node, Typed("", binding.result(node))).type
        if node.owner and node is not node.owner.groups:
            self._columns[node.owner][node.name] = type
        elif node.feature or node.is_label:
            self._types[node.name] = type
        return [*self._moment_faults(node), *self._minutes_for_months(node)]

    def _check_clashes(self, node: Node) -> None:
        for pair, clash in self._clashes.items():
            if pair in self.resolved.traced(node).columns:
                raise clash

    def _check_wall_clock(self, node: Node) -> None:
        """An expression that would differ between the zones of a union's parts has no one meaning."""
        for table, expression, _, _ in node.uses():
            if len(zones := sorted({base.zone for base in table.bases if base.zone})) < 2:
                continue
            if len({self.binding.scalars.typed(expression, self._columns[table], column, z) for z in zones}) > 1:
                says = f"has `{expression.text}`, but the parts of `{table.name}` are in {' and '.join(zones)}"
                help = f"compute it in an Enrich of each part, or name one zone, as in timezone('{zones[0]}', x)"
                raise TypeCheckError(says, help, Code.MIXED_TIME_ZONES)

    def _check_keys(self, node: KeyedNode) -> None:
        for key in node.keys:
            if isinstance(node, LookupNode) and not node.matches_row:
                self.binding.term(node.source, key.source)
            else:
                self.binding.key_type(node, key)

    def _check_filters(self, node: LookupNode) -> None:
        self._check_condition(node.source, node.where)
        if node.own_event:
            self._clock(node.source, node.own_event)
        if node.weight:
            self.binding.number(node, node.weight, str, "weighs by")
        for expression, value in node.bucket:
            if (bucket := self.binding.value(node.source, expression)).constant(value) is None:
                raise TypeCheckError(f"lists {value!r} for `{expression.text}`, which is {bucket.type}", CONVERT)

    def _check_mean(self, node: TargetMeanNode) -> None:
        if not Typed("", type := self._types[node.label.name]).as_number().is_number:
            says = f"averages the label `{node.label.name}`, which is {type}"
            raise TypeCheckError(says, "encode with a yes/no or numeric label")

    def _moment_faults(self, node: Node) -> Iterator[Fault]:
        schedule, moments = self.resolved.spec.decisions.schedule, {}
        if node is self.resolved.entities and schedule:
            moments = {"a `start`": schedule.start, "an `end`": schedule.end}
        elif isinstance(node, LabelBase) and node.spec.observed_until:
            moments = {"an `observed_until`": node.spec.observed_until}
        for what, when in moments.items():
            yield from moment_faults(self.binding.ticks, when, node.table, what)

    def _minutes_for_months(self, node: Node) -> Iterator[Fault]:
        length = node.extent.length if isinstance(node, KeyedNode) and node.extent.in_minutes else None
        if length and length.longest < DAY and node.event and self.binding.is_daily(node.table, node.own_event):
            minutes = round(length.longest.total_seconds() / 60)
            says = f"has a window of {minutes} minutes, but the rows of `{node.table.name}` are whole days"
            yield Fault(Code.EMPTY_WINDOW, says, f'"m" is minutes: for months, write "{minutes}mo"')

    def _check_zones(self, node: Node) -> None:
        times = self.resolved.traced(node).times()
        if isinstance(node, TimeNode):
            times += [(base, base.event) for base in node.row.bases if base.event]
        for table, time in times:
            clock, ticks = self._clock(table, time), self.binding.ticks
            if clock.in_nanoseconds and not ticks.nanoseconds:
                self.binding = replace(self.binding, ticks=replace(ticks, nanoseconds=True))
            if is_zoned(clock, table) != ticks.zoned:
                theirs, ours = ("naive", "zoned") if ticks.zoned else ("zoned", "naive")
                naive = table.name if ticks.zoned else next(iter(self.resolved.row.bases)).name
                says = f"compares `{table.name}.{time.text}`, which is {theirs}, with decision times that are {ours}"
                raise TypeCheckError(
                    says, f'give `{naive}` the zone of its times, as in timezone="UTC"', Code.MIXED_TIME_ZONES
                )

    def _clock(self, table: ResolvedTable, time: Expression) -> Typed:
        if not (clock := self.binding.raw(table, time)).is_time:
            help = "convert it, as in strptime(x, '%d/%m/%Y %H:%M') for text or to_timestamp(x) for epoch seconds"
            raise TypeCheckError(f"uses `{time.text}` as a time, but it is {clock.type}", help)
        return clock

    def _check_condition(self, table: ResolvedTable, condition: Expression | None) -> None:
        if condition and (typed := self.binding.raw(table, condition)).family not in ("boolean", "integer"):
            says = f"uses `{condition.text}` as a condition, but it is {typed.type}"
            raise TypeCheckError(says, "compare it with something, as in status = 'open'")
