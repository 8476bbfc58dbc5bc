"""Labels: each one's value, and the tick at which it became known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from pitjoin.planning.binding import Binding, spine_column
from pitjoin.planning.decisions.rows import DecisionRows
from pitjoin.planning.facts import Facts
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.measures import Anchor, Measures
from pitjoin.planning.stage import Stage, sharing_facts
from pitjoin.planning.states import Viewpoint
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import all_of, combined, fill
from pitjoin.planning.timing.availability import Availability, binding_lags, known_after, longest_wait
from pitjoin.planning.timing.edges import Edges, leading
from pitjoin.planning.timing.readings import AS_OF, OUTCOME
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.rules.nodes import LabelBase, LabelNode, LookupNode, OutcomeNode, TargetMeanNode
from pitjoin.rules.timing import Lag
from pitjoin.specs.aggregates import AGGREGATES
from pitjoin.specs.base import moment
from pitjoin.specs.durations import Span, span
from pitjoin.specs.quoting import identifier


def known_column(label: LabelBase) -> str:
    """The spine column with the tick at which a label became known."""
    return f"known.{label.name}"


def averaged_labels(rows: DecisionRows) -> dict[LabelNode, list[TargetMeanNode]]:
    """Each `Label` that is computed for these rows, with the means that rest on it, if there are any."""
    means = [node for node in rows.nodes if isinstance(node, TargetMeanNode)]
    lineages = {mean: rows.binding.resolved.label_lineage(mean.label) for mean in means}
    return {label: own for label in rows.labels if (own := [mean for mean in means if label in lineages[mean]])}


def observed(binding: Binding, label: LabelBase, known: str) -> str:
    """A condition: a label that is known at this tick was known before the data ended."""
    if label.spec.observed_until is None:
        return "true"
    until, table = moment(label.spec.observed_until), label.table
    # A window that is open at its end is complete at the midnight after the last day.
    ends_open = isinstance(label, OutcomeNode) and not table.boundary.outcome_holds_end
    complete = ends_open and not isinstance(until, datetime)
    return f"{known} <= later({binding.ticks.moment(until, table, first=False)}, {int(complete)})"


@dataclass(frozen=True)
class Labels:
    """Adds labels to a stage. For a `TargetMean`, an outcome is what it was when it was first due."""

    stage: Stage
    rows: DecisionRows
    relations: Relations

    def add(self, layer: Sequence[LabelBase]) -> None:
        binding = self.stage.binding
        for label in (label for label in layer if isinstance(label, LabelNode)):
            self._add_label(label)
        outcomes = [node for node in layer if isinstance(node, OutcomeNode)]
        read_at = self._read_at(outcomes)
        for group in sharing_facts(binding, outcomes, read_at.get):
            (self._as_of_due if group[0] in read_at else self._as_today)(group)

    def _read_at(self, nodes: Sequence[OutcomeNode]) -> dict[OutcomeNode, str]:
        """The spine column with the tick at which an outcome reads its table, where today's rows could differ."""
        settling = [node for node in nodes if node.spec.settles is not None or self.rows.history]
        final = self.relations.delays(settling, Viewpoint(AS_OF))
        return {node: self._due(node) for node in settling if node not in final}

    def _add_label(self, label: LabelNode) -> None:
        binding, rows, resolved = self.stage.binding, self.rows, self.stage.binding.resolved
        known = rows.label_due(label) if resolved.has_clock(label) else ["t"]
        if label.spec.known_after is not None:
            known.append(binding.calendar(label.row).after("t", span(label.spec.known_after)))
        if rows.versioned and not rows.history:
            known.append(f"relabelled_{rows.labels.index(label)}")
        render = rows.label_column(label)
        if not label.inputs:
            value = binding.label(label, render).sql
            self.stage.fields |= self._censored(label, value, combined("greatest", known, NEVER), rows.label_exists)
            return
        names = {name: f"{label.name} reads.{name}" for name in label.columns}
        own = {
            f"{label.name} waits": combined("greatest", ["t", *known], NEVER),
            f"{label.name} exists": rows.label_exists,
        }
        self.stage.fields |= own | {field: render(name) for name, field in names.items()}
        waits, exists = map(identifier, own)
        below = {other: identifier(known_column(other)) for other in resolved.label_lineage(label)[1:]}
        settled = [f"{tick} < {NEVER} AND {observed(binding, other, tick)}" for other, tick in below.items()]
        value = binding.label(label, lambda name: identifier(names[name])).sql
        columns = self._censored(label, value, f"greatest({', '.join([waits, *below.values()])})", exists, *settled)
        self.stage.project(
            columns, [*own, *names.values(), *map(known_column, below), *map(spine_column, label.inputs)]
        )

    def _censored(self, label: LabelBase, value: str, known: str, *conditions: str) -> dict[str, str]:
        shown = all_of([*conditions, observed(self.stage.binding, label, known)])
        return {
            spine_column(label): value if shown == "true" else f"CASE WHEN {shown} THEN {value} END",
            known_column(label): known,
        }

    def _window(self, node: OutcomeNode) -> tuple[Edges, str, int]:
        return leading(node.extent, self.stage.binding.calendar(node.source), node.source.boundary)

    def _lags(self, node: OutcomeNode) -> list[Lag]:
        binding = self.stage.binding
        return binding_lags(
            [*Availability(binding, node.source).lags(), *(lag for lag, _ in binding.resolved.traced(node).lags())]
        )

    def _due(self, node: OutcomeNode) -> str:
        """The spine column with the window's end, plus the lag, plus any time to settle."""
        binding, (_, closes, _) = self.stage.binding, self._window(node)
        strict = int(not node.source.boundary.outcome_holds_end)
        waits = [
            known_after(binding, f"earlier({closes}, {strict})", [lag], strict)
            if lag.batch
            else known_after(binding, closes, [lag], 0)
            for lag in self._lags(node)
        ]
        due = combined("greatest", waits, closes)
        settles = node.spec.settles
        return self.stage.tick_column(
            due if settles is None else binding.calendar(node.source).after(due, span(settles))
        )

    def _as_of_due(self, nodes: Sequence[OutcomeNode]) -> None:
        binding, due = self.stage.binding, self._due(nodes[0])
        settling = (binding.calendar(n.source).longest(span(n.spec.settles or Span())) for n in nodes)
        lead = max(self._window(n)[2] + longest_wait(binding, self._lags(n)) for n in nodes) + max(settling)
        measures = self.stage.measures(
            self.relations.facts(nodes, Viewpoint(AS_OF, "outcomes")), anchor=Anchor(due, lead)
        )
        for node in nodes:
            measures.add(node, self._window(node)[0])
        self._finish(measures, dict.fromkeys(nodes, (due,)))

    def _as_today(self, nodes: Sequence[OutcomeNode]) -> None:
        facts = self.relations.facts(nodes, Viewpoint(OUTCOME, "outcomes"))
        ahead = max(self._window(node)[2] for node in nodes)
        measures = self.stage.measures(facts, ahead=ahead)
        known = {}
        for node in nodes:
            measures.add(node, self._window(node)[0])
            changed = [] if facts.states.delay is not None else [self._last_change(measures, node, ahead)]
            known[node] = (self._due(node), *changed)
        self._finish(measures, known)

    def _finish(self, measures: Measures, known: dict[OutcomeNode, tuple[str, ...]]) -> None:
        for node, ticks in known.items():
            tick = combined("greatest", map(identifier, ticks), NEVER)
            measures.finishing |= self._censored(node, measures.finishing[spine_column(node)], tick)
        self.stage.run(measures, [name for ticks in known.values() for name in ticks])

    def _last_change(self, measures: Measures, node: OutcomeNode, ahead: int) -> str:
        """The spine column with the last tick at which a row that counts came, went or changed."""
        facts, name, bounds = measures.facts, f"changed.{node.name}", measures.bounds(self._window(node)[0])
        states, (value, counts) = facts.states, _contribution(facts, node)
        if not states.expires:
            where = measures.where(node, *counts)
            return measures.measure(
                name, AGGREGATES["max"], states.visible_from, "BIGINT", bounds=bounds, where=where
            ).name
        rows = facts.query({"value": value}, [*facts.conditions(node), *counts])
        query = fill("changes", keys="".join(f"{key}, " for key in facts.keys), facts=rows, ahead=ahead)
        last = Measure(name, AGGREGATES["max"], "changed_at", "BIGINT", bounds)
        lookup = Lookup(name, states.relation, query, measures.keys, (last,), delay=-ahead, expires=False)
        self.stage.steps.append(replace(lookup, record=states.record, max_lifetime=ahead + 1))
        return name


def _contribution(facts: Facts, node: LookupNode) -> tuple[str, list[str]]:
    """What a row gives an outcome, and the condition on which it gives anything."""
    render, binding = facts.states.value_as_of, facts.binding
    if node.value is None or node.aggregate is None:
        return f"row({', '.join(['0', *map(render, node.expression.columns)])})", []
    value = binding.value(node.source, node.value, render).sql
    weight = binding.value(node.source, node.weight, render).sql if node.weight else "0"
    return f"row({value}, {weight})" if node.aggregate.needs_value else "0", [f"{value} IS NOT NULL"]
