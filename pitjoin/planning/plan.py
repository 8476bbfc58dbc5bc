"""Puts the nodes of a spec together into one program."""

from collections.abc import Iterable, Sequence

from pitjoin.planning.binding import Binding, feature, spine_column
from pitjoin.planning.decisions.from_made import MadeDecisions
from pitjoin.planning.decisions.from_source import SourceDecisions
from pitjoin.planning.decisions.labels import Labels, known_column
from pitjoin.planning.decisions.narrowing import Narrowing
from pitjoin.planning.decisions.rows import DecisionRows, Selection
from pitjoin.planning.decisions.schedules import Scheduled
from pitjoin.planning.decisions.target_means import TargetMeans
from pitjoin.planning.made.per_decision import per_decision_facts
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.stage import Stage, sharing_facts, waits_of
from pitjoin.planning.states import Scope, Viewpoint
from pitjoin.planning.steps import Lookup, Program, Subprogram
from pitjoin.planning.timing.readings import AS_OF, Reading
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.planning.types import Typed
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    DECISION_TIME,
    ColumnNode,
    DerivedNode,
    KeepNode,
    LabelBase,
    LabelNode,
    LatestNode,
    LookupNode,
    Node,
    OutcomeNode,
    TargetMeanNode,
    WindowNode,
)
from pitjoin.rules.resolution import SCHEDULE
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.quoting import identifier

SCORED = "scored"
"""The relation that holds the decisions, where they are not the spec's own."""


class Plan:
    """Computes `nodes` and all that they build on. With `history_of`, it is what those means look back on."""

    def __init__(
        self,
        nodes: Iterable[Node],
        binding: Binding,
        reading: Reading = AS_OF,
        selection: Selection = Selection(),
        history_of: tuple[Sequence[TargetMeanNode], Relations] | None = None,
    ) -> None:
        resolved = binding.resolved
        self.binding, self.reading = binding, reading
        self.nodes = {node for node in resolved.lineage([*nodes, *resolved.choosing]) if not node.owner}
        in_order = [node for node in resolved.own_nodes if node in self.nodes]
        means, self.relations = history_of or ((), _relations(binding, in_order, selection))
        self.scheduled = None if means else self._schedule(selection)
        if self.scheduled and selection.at and not selection.relation:
            selection = Selection(SCORED, frozenset(binding.columns[resolved.row]), selection.at, selection.only)
        self.rows = self._rows([*in_order, *means], selection, history=bool(means))
        position = {"row": '"row"'} if selection.positions else {}
        self.stage = Stage(binding, self.rows.value_as_of, {**position, "t": '"t"', DECISION_TIME: self._time()})
        self._narrowing = Narrowing(self.relations, self.stage)
        self.label_lookups: dict[Node, Lookup] = {}
        """For each `TargetMean`, the lookup of the labels with its own key."""
        for layer in resolved.layers:
            self._add([node for node in layer if node in self.nodes])
        self.history_keys = {mean: self._history_fields(mean) for mean in means}
        self.written = {} if means else self._outputs(in_order)
        """The node behind each column of the result, and its spine column."""
        dropping = (node for node in in_order if isinstance(node, LabelBase) and node.spec.drop_unknown)
        self.program = Program(
            source=self.rows.relation,
            decisions=self.rows.query(self.stage.fields, ["t IS NOT NULL", self.rows.chosen, selection.in_time]),
            steps=tuple(self.stage.steps),
            outputs=tuple((name, column) for name, (_, column) in self.written.items()),
            record=self.rows.record,
            required=() if selection.scoring or means else tuple(map(spine_column, dropping)),
            prelude=() if means else tuple(self.relations.steps),
        )

    @property
    def ids(self) -> dict[str, str]:
        """The columns of the result that say which decision a row is, each with its spine column."""
        return {name: column for name, (node, column) in self.written.items() if not (node.feature or node.is_label)}

    def _schedule(self, selection: Selection) -> Scheduled | None:
        """Makes the schedule's rows, and gives those that this plan decides on."""
        entities, schedule = self.binding.resolved.entities, self.binding.resolved.spec.decisions.schedule
        if not (entities and schedule):
            return None
        whole, once = (Scheduled(self.relations, entities, schedule, at) for at in (None, selection.at))
        if any(isinstance(node, TargetMeanNode) for node in self.nodes):
            whole.add(SCHEDULE)
        elif not selection.scoring:
            whole.add(SCHEDULE, selection.in_time)
        if selection.at and not selection.relation:
            once.add(SCORED)
        return None if selection.relation else once if selection.at else whole

    def _rows(self, nodes: Sequence[Node], selection: Selection, *, history: bool) -> DecisionRows:
        if isinstance(table := self.binding.resolved.row, TimedSource):
            return SourceDecisions(table, nodes, self.binding, self.reading, selection, history)
        return MadeDecisions(self.relations, nodes, self.reading, selection, history)

    def _time(self) -> str:
        nanoseconds = Typed("", self.binding.types[DECISION_TIME]).in_nanoseconds
        return self.binding.ticks.timestamp("t", nanoseconds=nanoseconds).sql

    def _add(self, layer: Sequence[Node]) -> None:
        binding, stage = self.binding, self.stage
        stage.fields |= {spine_column(n): self.rows.field(n).sql for n in layer if isinstance(n, ColumnNode | KeepNode)}
        derived = [node for node in layer if isinstance(node, DerivedNode)]
        values = {feature(node.name): binding.defaulted(node, binding.derived(node)).sql for node in derived}
        stage.project(values, map(feature, columns_of(*(node.value for node in derived))))
        self._add_lookups([node for node in layer if isinstance(node, LatestNode | WindowNode)])
        Labels(stage, self.rows, self.relations).add([node for node in layer if isinstance(node, LabelBase)])
        means = [node for node in layer if isinstance(node, TargetMeanNode)]
        for label in dict.fromkeys(mean.label for mean in means):
            self._add_target_means([mean for mean in means if mean.label is label])

    def _add_lookups(self, nodes: Sequence[LookupNode]) -> None:
        viewpoint = Viewpoint(self.reading)
        waits, delays = waits_of(self.binding, nodes, viewpoint), self.relations.delays(nodes, viewpoint)
        for group in sharing_facts(self.binding, nodes, waits=waits, delays=delays):
            table, own = group[0].source, {node: waits[node] for node in group if node in waits}
            unmasked = columns_of(*(node.value for node in own))
            if isinstance(table, MadeTable) and table.per_decision:
                facts = per_decision_facts(self.relations, self.stage, group, table, viewpoint)
            elif self.rows.selection.is_narrow:
                facts = self._narrowing.facts(group, viewpoint, unmasked)
            else:
                facts = self.relations.facts(group, viewpoint, unmasked)
            self.stage.look_back(facts, own, delays)

    def _history_fields(self, mean: TargetMeanNode) -> list[str]:
        """Adds what a `TargetMean` reads besides the label, and gives the columns of its keys."""
        self.stage.fields |= {"available_at": "available_at", "replaced": "replaced"}
        self.stage.fields["label_until"] = self.rows.label_until or NEVER
        return [self.stage.key(mean, key.source, self.binding.key_type(mean, key)) for key in mean.keys]

    def _add_target_means(self, means: Sequence[TargetMeanNode]) -> None:
        """They all average one label, whose history is worked out once."""
        keys = (key.source for mean in means for key in mean.keys)
        features = [self.binding.resolved.by_name[key.expression.columns[0]] for key in keys if key.is_feature]
        nodes, every_row = [*features, means[0].label], Selection(positions=False)
        history = Plan(nodes, self.binding, self.reading, every_row, (means, self.relations))
        self.stage.steps.append(Subprogram(relation := self.relations.name(means[0].row, "labels"), history.program))
        expires = history.rows.versioned or history.rows.label_until is not None
        self.label_lookups |= TargetMeans(self.stage, self.reading, relation, expires).add(history.history_keys)

    def _outputs(self, nodes: Sequence[Node]) -> dict[str, tuple[Node, str]]:
        binding, resolved = self.binding, self.binding.resolved
        written: dict[str, tuple[Node, str]] = {
            node.name: self._output(node) for node in nodes if isinstance(node, KeepNode)
        }
        written[DECISION_TIME] = resolved.time, DECISION_TIME
        written |= {node.name: self._output(node) for node in nodes if node.feature and not node.feature.hidden}
        for label in (node for node in nodes if isinstance(node, LabelBase) and not node.spec.hidden):
            written[label.name] = self._output(label)
            if resolved.has_clock(label):
                known_at = binding.ticks.timestamp(f"nullif({identifier(known_column(label))}, {NEVER})").sql
                self.stage.project({f"known_at.{label.name}": known_at}, [known_column(label)])
                written[label.known_at] = label, f"known_at.{label.name}"
        return written

    def _output(self, node: Node) -> tuple[Node, str]:
        name, binding = spine_column(node), self.binding
        value = Typed(
            identifier(name), binding.result(node) if isinstance(node, KeepNode) else binding.types[node.name]
        )
        if value.in_seconds() == value:
            return node, name
        self.stage.project({f"seconds.{node.name}": value.in_seconds().sql}, [name])
        return node, f"seconds.{node.name}"


def _relations(binding: Binding, nodes: Sequence[Node], selection: Selection) -> Relations:
    resolved = binding.resolved
    nodes = resolved.lineage([*nodes, *(node.label for node in nodes if isinstance(node, TargetMeanNode))])
    own = [node for node in nodes if not node.owner]
    readers: dict[Scope, Iterable[Node]] = {
        "features": [node for node in own if isinstance(node, LookupNode) and not node.is_label],
        "outcomes": [node for node in own if isinstance(node, OutcomeNode)],
        "decisions": [node for node in own if not isinstance(node, LabelNode)],
        "labels": [node for node in own if isinstance(node, LabelNode | ColumnNode)],
    }
    scored = (selection.relation, selection.columns) if selection.relation else None
    return Relations(binding, readers, scored, identified=selection.identified)
