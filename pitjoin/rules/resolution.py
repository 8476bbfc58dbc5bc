"""From a spec to nodes, in the order in which they can be computed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from pitjoin.rules.declarations import Scope, resolve_tables
from pitjoin.rules.lineage import Lineage, Read, origins, trace
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    DECISION_TIME,
    LABEL_KNOWN_AT,
    ColumnNode,
    DerivedNode,
    EntitiesNode,
    GroupNode,
    KeepNode,
    Key,
    LabelBase,
    LabelNode,
    LookupNode,
    Node,
    TableNode,
    TargetMeanNode,
    Term,
    TimeNode,
    WhereNode,
)
from pitjoin.rules.timing import Path, ResolvedTable, TimedSource, columns_of, longest
from pitjoin.specs.durations import Span, span
from pitjoin.specs.expressions import parse
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.features import AnyFeature, Column, Derived, TargetMean
from pitjoin.specs.labels import Label
from pitjoin.specs.made import TableSpec
from pitjoin.specs.sources import Source

SCHEDULE = "schedule"


class Resolved:
    """A spec with every name and clock settled. `schemas` holds each source's column names, by its `id`, if known."""

    def __init__(self, spec: FeatureSet, schemas: Mapping[int, Sequence[str]] | None = None) -> None:
        self.spec, decisions = spec, spec.decisions
        self.horizon = span(decisions.horizon)
        self._tables = resolve_tables(spec, schemas or {})
        self.tables = list(dict.fromkeys(self._tables.values()))
        """Sources first, and each made table after those that it is made from."""
        self.sources = [table for table in self.tables if isinstance(table, TimedSource)]
        self.made = [table for table in self.tables if isinstance(table, MadeTable)]
        self.decision_source = self.table(decisions.source)
        """The table that the spec takes its decisions from. For a schedule, that holds the entities."""
        self.zone = self.decision_source.zone
        self.row = self._decision_row()
        """The decision table."""
        names = {name.lower(): name for feature in spec.features for name in feature.names}
        self._scope, self._derivable = Scope(self.row, self._tables, names), {DECISION_TIME: DECISION_TIME, **names}
        row, place = self.row, decisions.place
        time = row.optional(decisions.time) or (row.event if isinstance(row, TimedSource) else None)
        self.time = TimeNode(name="Decisions.time", place=place, row=row, value=time)
        self.entities = self._entities()
        where = None if self.entities else row.optional(decisions.where)
        self.where = WhereNode(name="Decisions.where", place=place, row=row, value=where) if where else None
        self.keeps = [KeepNode(name=name, place=place, row=row, value=row.parse(name)) for name in decisions.keep]
        self.choosing: list[Node] = [self.time, *filter(None, (self.entities, self.where))]
        """The nodes that say which decisions there are, and when."""
        self.labels = self._labels()
        self.features = [node for feature in spec.features for node in self._feature_nodes(feature)]
        self.means = [node for node in self.features if isinstance(node, TargetMeanNode)]
        self.declarations = {t: TableNode(name=t.name, place=t.spec.place, row=row, declares=t) for t in self.tables}
        self.by_name = {node.name: node for node in reversed(self.features)}
        self.own_nodes = [*self.choosing, *self.keeps, *self.features, *self.labels]
        """Those that are computed for the decisions, and not for a made table."""
        self.nodes = [*self.declarations.values(), *(n for table in self.made for n in table.nodes), *self.own_nodes]
        self._traced: dict[Node, Lineage] = {}

    def table(self, spec: TableSpec) -> ResolvedTable:
        return self._tables[id(spec)]

    def traced(self, node: Node) -> Lineage:
        if node not in self._traced:
            self._traced[node] = trace(node)
        return self._traced[node]

    def reads(self, node: Node) -> tuple[Read, ...]:
        """The sources' columns that a node depends on, other than through features and labels."""
        return self.traced(node).reads

    def under(self, node: Node) -> list[Node]:
        """The features, labels and made columns that a node builds on."""
        features = [self.by_name[name] for name in node.needs if name in self.by_name]
        return [*features, *(node.inputs if isinstance(node, LabelNode) else ()), *self.traced(node).made]

    def lineage(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes and all that they build on, nearest first."""
        found = dict.fromkeys(nodes)
        queue = list(found)
        for node in queue:
            new = [below for below in self.under(node) if below not in found]
            queue += new
            found.update(dict.fromkeys(new))
        return queue

    @cached_property
    def layers(self) -> list[list[Node]]:
        """Each layer builds only on earlier ones. Nodes in or above a cycle are in none."""
        position = {node: index for index, node in enumerate(self.nodes)}
        sorter = TopologicalSorter({node: self.under(node) for node in self.nodes})
        with suppress(CycleError):
            sorter.prepare()
        layers = []
        while layer := sorter.get_ready():
            layers.append(sorted(layer, key=position.__getitem__))
            sorter.done(*layer)
        return layers

    @cached_property
    def ordered(self) -> list[Node]:
        return [node for layer in self.layers for node in layer]

    @cached_property
    def total_lags(self) -> dict[Node, Span]:
        totals: dict[Node, Span] = {}
        for node in self.ordered:
            own = (lag.total for lag, _ in self.traced(node).lags())
            totals[node] = longest([*own, *(totals[below] for below in self.under(node))])
        return totals

    @cached_property
    def sources_under(self) -> dict[Node, dict[TimedSource, Path]]:
        """The sources that each feature and label is made from, each with the way to it."""
        found: dict[Node, dict[TimedSource, Path]] = {}
        for node in (node for node in self.ordered if not node.owner):
            found[node] = {
                source: (below.name, *path[-10:])
                for below in self.under(node)
                for source, path in found.get(below, {}).items()
            }
            found[node] |= self.sources_read(node)
        return found

    def sources_read(self, node: Node) -> dict[TimedSource, Path]:
        """Those that it reads itself: under its tables, and under any column that an `Enrich` adds to its keys."""
        tables = [(lookup.source, via) for lookup, via in self.traced(node).lookups]
        tables += [(table, ()) for table in self.tables_read(node)]
        return {source: (*via, *path) for table, via in tables for source, path in table.sources.items()}

    @property
    def timing_columns(self) -> list[str]:
        """The columns that are, as they stand, a decision's time or its row's event. Scoring `at` a time needs none."""
        events = [(base, base.event) for base in self.row.bases]
        times = ((self.row, self.time.value), *events)
        return [name for table, time in times for _, name in origins(table, time, same_row=True)]

    def tables_read(self, node: Node) -> list[ResolvedTable]:
        """The tables whose rows a node reads itself."""
        if isinstance(node, TargetMeanNode):
            return [self.row, *(label.table for label in self.label_lineage(node.label))]
        reads_row = isinstance(node, ColumnNode) or (isinstance(node, LabelNode) and (node.columns or not node.inputs))
        return [node.table] if reads_row or isinstance(node, LookupNode) else []

    @property
    def first_label(self) -> LabelBase | None:
        """The label that a report takes, unless it is told which."""
        return next((label for label in self.labels if not label.spec.hidden), None)

    def label_lineage(self, label: LabelBase) -> list[LabelBase]:
        """A label and those that it is made from."""
        return [node for node in self.lineage([label]) if isinstance(node, LabelBase)]

    def has_clock(self, label: LabelBase) -> bool:
        """Whether the spec says when a label is known."""
        if not isinstance(label, LabelNode) or label.spec.known_after is not None:
            return True
        traced = self.traced(label)
        if any(isinstance(node, GroupNode) for node in traced.made):  # another row can always join the group
            return False
        clocked = any(read.timing.clocks and not read.timing.undatable for read in traced.reads if read.on_row)
        return all(map(self.has_clock, label.inputs)) if label.inputs else clocked

    def _decision_row(self) -> ResolvedTable:
        decisions, table = self.spec.decisions, self.decision_source
        if not decisions.schedule:
            return table
        columns = columns_of(*map(table.parse, decisions.keep))
        rows = Source(name=table.name, data=SCHEDULE, event_time=DECISION_TIME, with_row=columns, timezone=table.zone)
        schedule = TimedSource(rows, SCHEDULE, [rows], [*columns, DECISION_TIME])
        schedule.sources, schedule.holidays = table.sources, table.holidays
        return schedule

    def _entities(self) -> EntitiesNode | None:
        decisions = self.spec.decisions
        if not decisions.schedule:
            return None
        table, active = self.decision_source, decisions.schedule.active
        return EntitiesNode(
            name="Decisions.every",
            place=decisions.place,
            row=self.row,
            source=table,
            keys=tuple(Key(Term(key), Term(key)) for key in table.several(decisions.keep)),
            where=table.optional(decisions.where),
            extent=replace(Scope.extent("all" if active is None else str(span(active))), is_max_age=True),
        )

    def _feature_nodes(self, feature: AnyFeature) -> Iterator[Node]:
        common, row = self._scope.common(feature), self.row
        if isinstance(feature, Derived):
            yield DerivedNode(**common, value=parse(feature.value, self._derivable))
        elif isinstance(feature, TargetMean):
            label = next(label for label in self.labels if label.name == self.spec.averaged_by(feature))
            keys, extent = self._scope.keys(feature.name, feature.by, None), self._scope.extent(str(feature.window))
            yield TargetMeanNode(
                **common, keys=keys, extent=replace(extent, is_max_age=True), label=label, smoothing=feature.smoothing
            )
        elif isinstance(feature, Column):
            value, event = row.parse(feature.value or feature.name), row.optional(feature.event_time)
            node = ColumnNode(**common, value=value, own_event=event)
            yield from (replace(node, name=name, indicator=name != feature.name) for name in feature.names)
        else:
            yield from self._scope.lookups(feature)

    def _labels(self) -> list[LabelBase]:
        labels: list[LabelBase] = []
        for label in self.spec.all_labels:
            short = label is self.spec.label and len(label.names) == 1
            known_at = {name: LABEL_KNOWN_AT if short else f"{name}_known_at" for name in label.names}
            if isinstance(label, Label):
                labels.append(self._label(label, known_at[label.name], labels))
            else:
                labels += self._scope.outcomes(label, known_at)
        return labels

    def _label(self, label: Label, known_at: str, earlier: Sequence[LabelBase]) -> LabelNode:
        """The name of an earlier label means that label, even if the decision table has such a column too."""
        named = {other.name.lower(): other for other in earlier}
        self.row.parse(label.value)  # settles the spelling of its columns
        value = parse(label.value, self.row.names | {lower: other.name for lower, other in named.items()})
        inputs = tuple(named[name.lower()] for name in value.columns if name.lower() in named)
        return LabelNode(
            name=label.name, place=label.place, row=self.row, value=value, spec=label, known_at=known_at, inputs=inputs
        )
