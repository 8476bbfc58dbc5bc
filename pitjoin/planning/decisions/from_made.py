"""Decisions from a made table. Each sees its row as it stood at `t`, and its labels see that row as it is today."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from pitjoin.planning.binding import column
from pitjoin.planning.decisions.rows import DecisionRows, Selection, latest
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.scalars import Render
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Input, View
from pitjoin.planning.templates import aliased, combined, fill
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.readings import AS_OF, Reading
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.nodes import ColumnNode, LabelNode, Node
from pitjoin.rules.timing import columns_of
from pitjoin.specs.durations import Span
from pitjoin.specs.quoting import identifier


class MadeDecisions(DecisionRows):
    def __init__(
        self, relations: Relations, nodes: Iterable[Node], reading: Reading, selection: Selection, history: bool = False
    ) -> None:
        super().__init__(nodes, relations.binding, reading, selection, history)
        self._relations = relations
        self.versioned = bool(self.labels or history or reading.today or (selection.at and not selection.relation))
        self.event, self.columns = self.table.event, tuple(self._own.values)
        self.relation = relations.add(self._view())

    def steps(self) -> dict[str, str]:
        rows = f"SELECT {self.binding.position} AS row, source.* FROM {identifier(self.relation)} AS source"
        return {"timed": f"SELECT * REPLACE (began AS event) FROM ({rows})"}

    def written(self, name: str, node: Node) -> str:
        prefix, states = self._read_by(node)
        return identifier(f"{prefix}clock.{name}") if name in states.clocks else ALWAYS

    def stored(self, name: str, node: Node) -> str:
        return identifier(f"{self._read_by(node)[0]}row.{name}")

    def label_clocks(self, label: LabelNode) -> dict[str, str]:
        return {name: identifier(f"latest_clock.{name}") for name in label.columns if name in self._latest.clocks}

    def label_column(self, label: LabelNode) -> Render:
        return latest

    def label_due(self, label: LabelNode) -> list[str]:
        ticks = list(self.label_clocks(label).values())
        if label.spec.known_after is None:
            # A column that is written at its row's event has no tick of its own.
            due = f"coalesce(nullif({combined('greatest', ticks, ALWAYS)}, {ALWAYS}), event)"
            return [due] if self.binding.resolved.has_clock(label) and label.columns else []
        return [] if self.history else [f"nullif({tick}, {NEVER})" for tick in ticks]

    @cached_property
    def _own(self) -> States:
        uses = (use for node in self.nodes if not isinstance(node, LabelNode) for use in node.uses() if use.on_row)
        own_events = (node.own_event for node in self.nodes if isinstance(node, ColumnNode))
        columns = columns_of(*(use.expression for use in uses), *own_events)
        return self._states(Viewpoint(AS_OF.of_own_row, "decisions"), columns)

    @cached_property
    def _lagged(self) -> dict[Span, States]:
        """The row once more for each lag that a `Column` states, since every clock under it waits that long."""
        read: dict[Span, list[str]] = {}
        for node in self.nodes:
            if isinstance(node, ColumnNode) and node.own_lag:
                read.setdefault(node.own_lag, []).extend(columns_of(node.value))
        own = Viewpoint(AS_OF.of_own_row, "decisions")
        return {lag: self._states(own.waiting(lag), names) for lag, names in read.items()}

    def _read_by(self, node: Node) -> tuple[str, States]:
        """The states that a node reads, after the prefix of their fields."""
        if isinstance(node, ColumnNode) and node.own_lag:
            return f"after {node.own_lag}.", self._lagged[node.own_lag]
        return "", self._own

    @cached_property
    def _latest(self) -> States:
        today = (node.value for node in self.nodes if isinstance(node, ColumnNode) and self.reading.today)
        columns = (*(name for label in self.labels for name in label.columns), *columns_of(*today))
        return self._states(Viewpoint(self.label_reading, "labels"), columns)

    def _states(self, viewpoint: Viewpoint, columns: Iterable[str]) -> States:
        scored = self.selection.relation is not None
        viewpoint = replace(viewpoint, include_ended=True, identified=True, scored=scored, at=self.at)
        return self._relations.states(self.table, viewpoint, list(columns))

    def _stored(self, states: States, more: dict[str, str]) -> Input:
        always = {"began": states.began, "tied_versions": "false", "revises": "false"}
        always |= {"replaced": states.visible_until}
        query = states.query({**always, **states.fields, **more})
        return Input(
            self._relations.add(View(self._relations.name(self.table, "states"), query, (states.input,))), ("identity",)
        )

    def _view(self) -> View:
        own = self._own
        availability = Availability(self.binding, self.table, render=own.value_as_of)
        time = self.at or (availability.tick(self.time, first=True) if self.time else None)
        inputs = [self._stored(own, {"time": time or "NULL::BIGINT"})]
        t = "arg_max_null(time, visible_from)" if time else "arg_min_null(began, visible_from)"
        labelled = "FROM decisions"
        if self.versioned:
            inputs.append(self._stored(self._latest, {}))
            labelled = self._labelled(inputs[-1].relation)
        query = fill("made_decisions", states=identifier(inputs[0].relation), labelled=labelled, t=t)
        for lag, states in self._lagged.items():
            inputs.append(self._stored(states, {}))
            fields = (name for name in states.fields if name.startswith(("row.", "clock.")))
            added = aliased({f"after {lag}.{name}": f"lagged.{identifier(name)}" for name in fields}, "decisions.*")
            query = fill("lagged_columns", added=added, decisions=query, states=identifier(inputs[-1].relation))
        name = self._relations.name(self.table, "decisions")
        return View(name, f"FROM (\n{query}\n)", tuple(inputs), materialized=True, order=("position",))

    def _labelled(self, relation: str) -> str:
        changes = {f"changed_{i}": _changed_at(self.label_state(each, column)) for i, each in enumerate(self.labels)}
        relabelled = {f"relabelled_{i}": f"max({name}) OVER whole_row" for i, name in enumerate(changes)}
        labelled = {f"latest.{name}": f"labels.{column(name)}" for name in self._latest.values}
        labelled |= {f"latest_clock.{name}": f"labels.{identifier(f'clock.{name}')}" for name in self._latest.clocks}
        return fill(
            "made_labels",
            states=identifier(relation),
            changes=aliased(changes) or "0",
            relabelled=aliased(relabelled, "*"),
            labelled=aliased(labelled, *(f"labels.{name}" for name in relabelled)) or "0",
            deleted="false" if self.history else f"labels.replaced < {NEVER}",
            labelled_by="true" if self.history else "is_last",
        )


def _changed_at(label: str) -> str:
    """When a label last changed, as a state began or ended. In a gap between states the row is gone, and it is NULL."""
    before = f"CASE WHEN lag(replaced) OVER in_order = visible_from THEN lag({label}) OVER in_order END"
    return f"""CASE
    WHEN ({label}) IS NOT NULL AND replaced < lead(visible_from, 1, {NEVER}) OVER in_order THEN replaced
    WHEN ({label}) IS DISTINCT FROM {before} AND (revises OR row_number() OVER in_order > 1) THEN visible_from
END"""
