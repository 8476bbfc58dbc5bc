"""Decisions from a source: one for each row, or with versions, for each record."""

from collections.abc import Iterable
from dataclasses import replace

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.decisions.rows import DecisionRows, Selection, latest
from pitjoin.planning.scalars import Render
from pitjoin.planning.source_rows import select_from, version_order
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.readings import Reading
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.nodes import ColumnNode, LabelNode, Node, TimeNode
from pitjoin.rules.timing import Clock, TimedSource, Timing, columns_of
from pitjoin.specs.expressions import Expression


class SourceDecisions(DecisionRows):
    def __init__(
        self,
        source: TimedSource,
        nodes: Iterable[Node],
        binding: Binding,
        reading: Reading,
        selection: Selection,
        history: bool = False,
    ) -> None:
        super().__init__(nodes, binding, reading, selection, history)
        self.source, self.relation = source, selection.relation or source.relation
        self.event = source.event if self._has(source.event) else None
        versions = (source.arrival, source.deleted, *source.ties, *source.sequence, *source.record)
        self.versioned = bool(source.record) and self._has(*versions)
        self.record = binding.together(source, source.record) if self.versioned else ()
        own = columns_of(self.event, *(versions if self.versioned else [source.arrival] if history else []))
        self.columns = tuple(dict.fromkeys((*own, *(name for node in self.nodes for name in self.needs(node)))))

    def needs(self, node: Node) -> tuple[str, ...]:
        """The columns of the decision table that a node cannot do without."""
        if isinstance(node, TimeNode) and self.selection.at:
            return ()
        read = [read.column for read in self.binding.resolved.reads(node) if read.on_row]
        clocks = [clock for name in read for clock in self.clocks(name, node)]
        times = (clock.at or (self.source.event if clock.lag and not self.selection.at else None) for clock in clocks)
        return (*read, *columns_of(*times))

    def clocks(self, name: str, node: Node) -> list[Clock]:
        own = self.own_clock(node) if self.table is self.source else None  # otherwise it names a made table's columns
        return [*filter(None, [own]), *self._timing(name, node).clocks]

    def written(self, name: str, node: Node) -> str:
        timing = self._timing(name, node)
        if timing.earliest and Clock(None) in timing.clocks:
            return ALWAYS
        return self.own_row(node).column(timing)

    def label_clocks(self, label: LabelNode) -> dict[str, str]:
        reading = replace(self.label_reading, own_instant=True)  # a `TargetMean` adds the tick that makes it history
        availability = Availability(self.binding, self.source, reading, render=self._latest, settled=self._settled)
        dated = self.binding.resolved.has_clock(label)
        timings = {name: self.source.timing(name) for name in label.columns}
        ticks = {name: availability.column(timing) for name, timing in timings.items() if dated or not timing.undatable}
        return {name: tick for name, tick in ticks.items() if tick != ALWAYS}

    def label_column(self, label: LabelNode) -> Render:
        clocks = self.label_clocks(label) if label in self._stateful else {}

        def render(name: str) -> str:
            unwritten = name in clocks and f"nullif({clocks[name]}, {NEVER}) > since"
            return f"CASE WHEN {unwritten} THEN NULL ELSE {self._latest(name)} END" if unwritten else self._latest(name)

        return render

    def label_due(self, label: LabelNode) -> list[str]:
        """A `known_after` answers for the columns that are never written."""
        ticks = list(self.label_clocks(label).values())
        if label in self._stateful:
            return ["since"]
        return ticks if label.spec.known_after is None else [f"nullif({tick}, {NEVER})" for tick in ticks]

    @property
    def label_until(self) -> str | None:
        following = [f"CASE WHEN {tick} > since THEN {tick} END" for tick in self._changes]
        return f"least({', '.join([*following, NEVER])})" if following else None

    def steps(self) -> dict[str, str]:
        times = self._times() | self._versions()
        numbered = {"row": self.binding.position} | ({"at": self.at} if self.at else {})
        steps = {"timed": select_from(self.binding, self.source, self.columns, times, self.relation, numbered)}
        if self.versioned:
            steps["first_versions"] = self._first_versions()
        if self._changes:
            steps["label_states"] = fill("label_states", rows=list(steps)[-1], changes=", ".join(self._changes))
        return steps

    @property
    def _stateful(self) -> list[LabelNode]:
        """A `TargetMean` must not wait past `known_after`: the wait itself would show that something comes later."""
        due = [label for label in self.labels if label.spec.known_after is not None]
        return [label for label in due if self.label_clocks(label)] if self.history and not self.reading.today else []

    @property
    def _changes(self) -> list[str]:
        return list(dict.fromkeys(tick for label in self._stateful for tick in self.label_clocks(label).values()))

    @property
    def _settled(self) -> dict[Expression | None, str]:
        """Where the rows have no event time, the decision's stands in."""
        return {} if self.event else {None: "event"}

    def _latest(self, name: str) -> str:
        return latest(name) if self.versioned else column(name)

    def _has(self, *expressions: Expression | None) -> bool:
        return not self.selection.relation or self.selection.columns.issuperset(columns_of(*expressions))

    def _timing(self, name: str, node: Node) -> Timing:
        """A decision can be made before its row reaches the table, and cannot know when that will be."""
        source, timing = self.source, self.source.timing(name)
        listed = map(str.lower, (*columns_of(source.event), *source.spec.with_row))
        is_arrival = name in columns_of(source.arrival) and name.lower() not in listed
        if is_arrival and isinstance(node, ColumnNode) and not timing.clocks:
            return Timing((Clock(source.arrival),))
        return timing

    def _times(self) -> dict[str, str]:
        availability = Availability(self.binding, self.source)
        t = availability.tick(self.time, first=True) if self.time else '"at"'
        event = availability.tick(self.event, first=True) if self.event and self.event != self.time else "t"
        return {"t": t, "event": event}

    def _versions(self) -> dict[str, str]:
        if not (self.versioned or self.history):
            return {}
        reading = replace(self.label_reading, own_instant=False, for_label=False)
        availability = Availability(self.binding, self.source, reading, settled=self._settled)
        arrival = {"arrival": availability.tick(self.source.arrival)} if self.source.arrival else {}
        return {
            **arrival,
            "available_at": availability.row(self.source),
            **({} if self.versioned else {"replaced": NEVER}),
        }

    def _first_versions(self) -> str:
        source, binding = self.source, self.binding
        record, order = [binding.raw(source, part).sql for part in source.record], version_order(binding, source)
        deleted = f"{binding.condition(source, source.deleted)} IS TRUE" if source.deleted else "false"
        states = [f"CASE WHEN NOT ({deleted}) THEN {self.label_state(label, column)} END" for label in self.labels]
        changes = {
            f"changes_{i}": f"{state} IS DISTINCT FROM lag({state}, 1, {state}) OVER in_order"
            for i, state in enumerate(states)
        }
        relabelled = {
            f"relabelled_{i}": f"max(arrival) FILTER (changes_{i} AND NOT outranked) OVER whole_record"
            for i in range(len(states))
        }
        labelled = {f"latest.{name}": f"labels.{column(name)}" for name in self.columns}
        return fill(
            "first_versions",
            changes=aliased({**changes, "label_deleted": deleted}),
            relabelled=aliased(relabelled, "*"),
            labelled=aliased(labelled, *(f"labels.{name}" for name in relabelled)) or "0",
            record=", ".join(record),
            deletes=f"{binding.condition(source, source.tombstone)} IS TRUE" if source.tombstone else "false",
            identified=all_of(f"{part} IS NOT NULL" for part in record),
            contents=", ".join(map(column, self.columns)),
            order=", ".join(order),
            oldest_first=", ".join(f"{part} NULLS FIRST" for part in order),
            labelled_by="true" if self.history else "labels.is_last",
        )
