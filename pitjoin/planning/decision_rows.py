"""The decision table's own rows: each one's time, its fields as they stood then, and its label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.facts import ALWAYS, NEVER, dated, loaded
from pitjoin.planning.readings import Reading
from pitjoin.planning.scalars import Render
from pitjoin.planning.templates import aliased, all_of, chained, combined, fill
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import Clock, columns_of
from pitjoin.specs.durations import ZERO
from pitjoin.specs.expressions import Expression
from pitjoin.specs.labels import Label
from pitjoin.specs.quoting import identifier, literal


@dataclass(frozen=True)
class Request:
    """Where the decisions come from, if not simply the spec's own table."""

    relation: str | None = None
    """Other rows to score."""
    columns: frozenset[str] = frozenset()
    """The columns that those rows have."""
    at: date | None = None
    """One time for every decision."""
    only: tuple[int, ...] | None = None
    """The positions of the few rows that are wanted."""

    @property
    def scoring(self) -> bool:
        return self.relation is not None or self.at is not None


class DecisionRows:
    """With `history`, the rows are those that a `TargetMean` looks back on: one for each version of each label."""

    def __init__(
        self, nodes: Iterable[Node], binding: Binding, reading: Reading, request: Request, history: bool = False
    ) -> None:
        resolved = binding.resolved
        self.binding, self.ticks, self.reading, self.request, self.history = (
            binding,
            binding.ticks,
            reading,
            request,
            history,
        )
        self.nodes, self.table = list(nodes), resolved.row
        self.relation = request.relation or self.table.relation
        self.time = None if request.at else resolved.decisions[0].value
        self.where = next((node.value for node in resolved.decisions if node.kind == "where"), None)
        self.label = next((node for node in self.nodes if node.kind == "Label"), None)
        self.event = self.table.event if self._has(self.table.event) else None
        versions = (self.table.arrival, self.table.tie, self.table.deleted, *self.table.record)
        self.versioned = bool(self.table.record) and self._has(*versions)
        self.record = binding.together(self.table, self.table.record) if self.versioned else ()
        own = columns_of(self.event, *(versions if self.versioned else [self.table.arrival] * history))
        self.columns = tuple(dict.fromkeys((*own, *(name for node in self.nodes for name in self.needs(node)))))

    def needs(self, node: Node) -> tuple[str, ...]:
        """The columns of the decision table that a node cannot do without."""
        if node.kind == "time" and self.request.at:
            return ()
        read = [r.column for r in node.reads if r.on_row]
        clocks = [clock for name in read for clock in self.clocks(name, node)]
        times = (clock.at or (self.table.event if clock.lag and not self.request.at else None) for clock in clocks)
        return (*read, *columns_of(*times))

    def known(self, name: str, node: Node) -> str | None:
        """A condition: the column had been written at `t`. None if it always has."""
        timing = self.table.timing(name)
        if self.reading.today:
            return None
        if timing.undatable:
            return "false"
        own = [self._passed(clock) for clock in self._own_clocks(node)]
        stated = [self._passed(clock) for clock in self._stated_clocks(name, node)]
        if timing.earliest:
            stated = [] if None in stated else [f"({' OR '.join(map(str, stated))})"]
        return all_of([*own, *stated]) if any([*own, *stated]) else None

    def stood(self, node: Node) -> Render:
        def render(name: str) -> str:
            if self.versioned and self.reading.today and node.kind in ("Column", "Label"):
                return identifier(f"today.{name}")
            known = self.known(name, node)
            return f"CASE WHEN {known} THEN {column(name)} END" if known else column(name)

        return render

    def field(self, node: Node) -> Typed:
        """A `Column` or a kept column."""
        if node.indicator:
            return Typed(all_of(self.known(name, node) for name in columns_of(node.value)), "BOOLEAN")
        value = self.binding.value(self.table, node.expression, self.stood(node))
        return self.binding.defaulted(node, value)

    @property
    def chosen(self) -> str:
        """A condition: the row is a decision."""
        where = self.binding.raw(self.table, self.where).cast("BOOLEAN").sql if self.where else None
        exists = (
            ["event <= t", *["NOT erased"] * self.versioned] if self.request.at and not self.request.relation else []
        )
        only = self.request.only
        return all_of(
            [where, *exists, None if only is None else f"row IN (SELECT unnest({literal(str(list(only)))}::BIGINT[]))"]
        )

    def query(self, columns: Mapping[str, str], conditions: Iterable[str]) -> str:
        """Reads `row`, `t`, `event`, the table's columns and, with a label, `label` and `label_clock`."""
        numbered = {"row": self.binding.position, **loaded(self.binding, self.table, self.columns)}
        clocks = aliased(self._times() | self._label() | self._versions(), "*")
        steps = {
            "timed": fill(
                "rows", clocks=clocks, columns=aliased(numbered), source=f"{identifier(self.relation)} AS source"
            )
        }
        if self.versioned:
            steps["first_versions"] = self._first_versions()
        if self.label_has_states:
            steps["label_states"] = fill("label_states", rows=list(steps)[-1])
        query = fill("decisions", columns=aliased(columns), rows=list(steps)[-1], conditions=all_of(conditions))
        return chained(steps, query + "\nORDER BY row" * self.versioned)

    def _has(self, *expressions: Expression | None) -> bool:
        return not self.request.relation or self.request.columns.issuperset(columns_of(*expressions))

    def tick(self, time: Expression, *, first: bool = False) -> str:
        return self.ticks.of(self.binding.raw(self.table, time), self.table.spec, first=first)

    def _own_clocks(self, node: Node) -> list[Clock]:
        own = node.kind == "Column" and (node.own_event or node.own_lag)
        return [Clock(None if node.own_event == self.table.event else node.own_event, node.lag)] if own else []

    def _stated_clocks(self, name: str, node: Node) -> list[Clock]:
        floor = node.lag if node.kind == "Column" else ZERO
        clocks = self.table.timing(name).clocks
        if node.kind == "Column" and not clocks and self._is_arrival(name):
            clocks = (Clock(self.table.arrival),)
        return [Clock(clock.at, max(clock.lag, floor)) for clock in clocks]

    def _is_arrival(self, name: str) -> bool:
        """A decision can be made before its row reaches the table, and cannot know when that will be."""
        listed = (*columns_of(self.table.event), *self.table.spec.with_row)
        return name in columns_of(self.table.arrival) and name.lower() not in map(str.lower, listed)

    def clocks(self, name: str, node: Node) -> list[Clock]:
        return [*self._own_clocks(node), *self._stated_clocks(name, node)]

    def _passed(self, clock: Clock) -> str | None:
        lag = self.ticks.span(clock.lag) if self.reading.lags else 0
        if clock.at is None:
            return f"later(event, {lag}) <= t" if lag else None
        return f"later({'t' if clock.at == self.time else self.tick(clock.at)}, {lag}) <= t"

    def _times(self) -> dict[str, str]:
        source = self.binding.resolved.spec.decisions.source
        at = self.request.at and self.ticks.moment(self.request.at, source, first=True)
        t = self.tick(self.time, first=True) if self.time else f"{at}::BIGINT"
        return {"t": t, "event": self.tick(self.event, first=True) if self.event and self.event != self.time else "t"}

    def _label(self) -> dict[str, str]:
        """`label_clock` is when the label's columns are written; a `known_after` answers for those that never are."""
        spec = self.binding.resolved.spec.label
        if not (self.label and self.label.value and isinstance(spec, Label)):
            return {"label": "NULL", "label_clock": "NULL"} if self.versioned else {}
        ticks = list(dict.fromkeys(self.label_clocks.values()))
        if spec.known_after is not None:
            ticks = [f"nullif({tick}, {NEVER})" for tick in ticks]
        value = self._label_states(self.label.value, ticks) if self.label_has_states else self._value(self.label.value)
        if self.versioned and self.table.deleted:
            value = f"CASE WHEN {self.table.deleted.sql(column)}::BOOLEAN IS NOT TRUE THEN {value} END"
        return {"label": value, "label_clock": combined("greatest", ticks, ALWAYS)}

    @property
    def label_clocks(self) -> dict[str, str]:
        """When each of the label's columns is written, for those that have a clock."""
        names = columns_of(self.label.value if self.label else None)
        return {name: tick for name in names if (tick := self._written(name)) != ALWAYS}

    @property
    def label_has_states(self) -> bool:
        """A `TargetMean` must not wait past `known_after`: the wait itself would show that something comes later."""
        spec = self.binding.resolved.spec.label
        due = isinstance(spec, Label) and spec.known_after is not None
        return self.history and due and not self.reading.today and bool(self.label_clocks)

    def _value(self, label: Expression, render: Render = column) -> str:
        return self.binding.value(self.table, label, render).sql

    def _label_states(self, label: Expression, ticks: list[str]) -> str:
        def stood(name: str) -> str:
            tick = self.label_clocks.get(name)
            unwritten = f"nullif({tick}, {NEVER}) > since"
            return f"CASE WHEN {unwritten} THEN NULL ELSE {column(name)} END" if tick else column(name)

        until = ", ".join([*(f"CASE WHEN {tick} > since THEN {tick} END" for tick in ticks), NEVER])
        state = f"{{'since': since, 'until': least({until}), 'label': {self._value(label, stood)}}}"
        return f"[{state} FOR since IN list_distinct([{', '.join([ALWAYS, *ticks])}])]"

    def _written(self, name: str) -> str:
        timing = self.table.timing(name)
        ticks = [self._after(clock.at or self.event, clock.lag) for clock in timing.clocks]
        if timing.undatable and self.binding.resolved.label_has_clock:
            return NEVER
        return combined("least", ticks, NEVER) if timing.earliest else combined("greatest", ticks, ALWAYS)

    def _after(self, time: Expression | None, lag: timedelta) -> str:
        return f"later({self.tick(time) if time else 'event'}, {self._wait(lag)})"

    def _wait(self, lag: timedelta = ZERO) -> int:
        """Another decision reads this row as history, and so waits for the source's lag as well."""
        return self.ticks.span(max(lag, (self.history and self.table.lag) or ZERO))

    def _versions(self) -> dict[str, str]:
        if not (self.versioned or self.history):
            return {}
        strict = int(not self.table.spec.inclusive)
        event = self.tick(self.event) if self.event else "event"
        there = [
            f"later({dated(self.binding, self.table, event) if self.versioned else event}, {self._wait() + strict})"
        ]
        arrival = {"arrival": self.tick(self.table.arrival)} if self.table.arrival else {}
        there += [f"later(arrival, {strict})"] * bool(arrival)
        return {
            **arrival,
            "there": combined("greatest", there, ALWAYS),
            **({} if self.versioned else {"replaced": NEVER}),
        }

    def _first_versions(self) -> str:
        record = [part.sql(column) for part in self.table.record]
        tie = [self.table.tie.sql(column)] if self.table.tie else []
        whole_record = "OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        today = {f"today.{name}": f"last_value({column(name)}) {whole_record}" for name in self.columns}
        return fill(
            "first_versions",
            columns=aliased(today if self.reading.today else {}, "*"),
            record=", ".join(record),
            deletes=f"({self.table.tombstone.sql(column)})::BOOLEAN IS TRUE" if self.table.tombstone else "false",
            identified=all_of(f"{part} IS NOT NULL" for part in record),
            contents=", ".join(map(column, self.columns)),
            order=", ".join(["arrival", *tie]),
            oldest_first=", ".join(f"{part} NULLS FIRST" for part in ("arrival", *tie)),
            labelled_by="true" if self.history else "labels.is_last",
        )
