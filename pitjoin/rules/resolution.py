"""From a spec to nodes, in the order in which they can be computed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from pitjoin.rules.nodes import DECISION_TIME, Key, Node, Term
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.aggregates import LATEST, named
from pitjoin.specs.durations import ZERO, duration
from pitjoin.specs.expressions import parse
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.features import AnyFeature, By, Column, Derived, Latest, TargetMean, Window
from pitjoin.specs.labels import Label, Outcome
from pitjoin.specs.sources import Source

SCHEDULE = "schedule"


class Resolved:
    """A spec with every name and clock settled. `schemas` holds each source's column names, by its `id`, if known."""

    def __init__(self, spec: FeatureSet, schemas: Mapping[int, Sequence[str]] | None = None) -> None:
        self.spec = spec
        self.horizon = duration(spec.decisions.horizon)
        self._timed = _timed_sources(spec.sources, schemas or {})
        self.sources = list(dict.fromkeys(self._timed.values()))
        self.row = self._decision_row()
        self._names = {name.lower(): name for feature in spec.features for name in _column_names(feature)}
        self._derivable = {DECISION_TIME: DECISION_TIME, **self._names}
        self.decisions = list(self._decision_nodes())
        self.features = [node for feature in spec.features for node in self._feature_nodes(feature)]
        self.label = self._label_node(spec.label) if spec.label else None
        self.declarations = [Node(s.name, "source", s.spec.place, self.row, source=s) for s in self.sources]
        self.by_name = {node.name: node for node in reversed(self.features)}
        self.nodes = [*self.declarations, *self.decisions, *self.features, *filter(None, [self.label])]

    def timed(self, source: Source) -> TimedSource:
        return self._timed[id(source)]

    def under(self, node: Node) -> list[Node]:
        """The features that a node builds on directly."""
        return [self.by_name[name] for name in node.needs if name in self.by_name]

    def lineage(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes and all that they build on, nearest first."""
        found = dict.fromkeys(nodes)
        queue = list(found)
        for node in queue:
            queue += [below for below in self.under(node) if below not in found]
            found.update(dict.fromkeys(self.under(node)))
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
    def total_lags(self) -> dict[Node, timedelta]:
        totals: dict[Node, timedelta] = {}
        for node in (node for layer in self.layers for node in layer):
            columns = (read.timing.lag for read in node.reads if read.use != "order")
            totals[node] = max([node.lag, *columns, *(totals[below] for below in self.under(node))])
        return totals

    @cached_property
    def tables_under(self) -> dict[Node, dict[TimedSource, Node]]:
        """The tables that each node reads, each with the next node on the way to it."""
        tables: dict[Node, dict[TimedSource, Node]] = {}
        for node in (node for layer in self.layers for node in layer):
            own = [node.source] if node.source else [self.row] if node.kind in ("Column", "TargetMean") else []
            if node.kind == "TargetMean" and self.label and self.label.source:
                own.append(self.label.source)
            tables[node] = {table: below for below in self.under(node) for table in tables[below]}
            tables[node].update(dict.fromkeys(own, node))
        return tables

    @property
    def label_has_clock(self) -> bool:
        label = self.spec.label
        if isinstance(label, Label) and self.label and label.known_after is None:
            return any(read.timing.clocks and not read.timing.undatable for read in self.label.reads)
        return label is not None

    def _decision_row(self) -> TimedSource:
        decisions = self.spec.decisions
        table = self.timed(decisions.source)
        if not decisions.schedule:
            return table
        columns = columns_of(*map(table.parse, decisions.keep))
        rows = Source(name=table.name, data=SCHEDULE, event_time=DECISION_TIME, with_row=columns)
        return TimedSource(rows, SCHEDULE, [rows], [*columns, DECISION_TIME])

    def _decision_nodes(self) -> Iterator[Node]:
        decisions, row = self.spec.decisions, self.row
        yield Node("Decisions.time", "time", decisions.place, row, value=row.optional(decisions.time) or row.event)
        if decisions.schedule:
            table = self.timed(decisions.source)
            keys = tuple(Key(term, term) for term in (Term(table.parse(name)) for name in decisions.keep))
            where = table.optional(decisions.where)
            yield Node("Decisions.every", "entities", decisions.place, row, source=table, keys=keys, where=where)
        elif decisions.where:
            yield Node("Decisions.where", "where", decisions.place, row, value=row.parse(decisions.where))
        for name in decisions.keep:
            yield Node(name, "keep", decisions.place, row, value=row.parse(name))

    def _feature_nodes(self, feature: AnyFeature) -> Iterator[Node]:
        lag = None if feature.lag is None else duration(feature.lag)
        node = Node(feature.name, feature.kind, feature.place, self.row, feature, own_lag=lag)
        if isinstance(feature, Derived):
            yield replace(node, value=parse(feature.value, self._derivable))
        elif isinstance(feature, TargetMean):
            yield replace(node, keys=self._keys(feature.name, feature.by, None), window=_window(feature.window))
        elif isinstance(feature, Window):
            yield from _window_nodes(self._looking_up(node, feature), feature)
        else:
            if isinstance(feature, Latest):
                age = None if feature.max_age is None else duration(feature.max_age)
                node = replace(self._looking_up(node, feature), aggregate=LATEST, window=age)
            event, value = node.table.optional(feature.event_time), node.table.parse(feature.value or feature.name)
            yield (node := replace(node, value=value, own_event=event))
            if feature.indicator:
                yield replace(node, name=f"{feature.name}_known", indicator=True)

    def _label_node(self, label: Label | Outcome) -> Node:
        node = Node(label.name, label.kind, label.place, self.row)
        if isinstance(label, Label):
            return replace(node, value=self.row.parse(label.value))
        node = replace(self._looking_up(node, label), window=duration(label.window), include_ended=True)
        return _aggregating(node, label.aggregate, label.value)

    def _looking_up(self, node: Node, part: Latest | Window | Outcome) -> Node:
        source = self.timed(part.source)
        keys = self._keys(part.name, part.by, source)
        return replace(node, source=source, keys=keys, where=source.optional(part.where))

    def _keys(self, owner: str, by: By, source: TimedSource | None) -> tuple[Key, ...]:
        """Without a source, both sides are read from decision rows."""

        def term(name: str, *, feature_first: bool) -> Term:
            is_feature = name.lower() in self._names and name.lower() != owner.lower()
            if is_feature and (feature_first or not self.row.has(name)):
                return Term(parse(name, self._names), is_feature=True)
            return Term(self.row.parse(name))

        pairs = by.items() if isinstance(by, Mapping) else zip(by, by, strict=True)
        return tuple(
            Key(
                Term(source.parse(theirs)) if source else term(theirs, feature_first=False),
                term(ours, feature_first=isinstance(by, Mapping)),
            )
            for theirs, ours in pairs
        )


def _timed_sources(sources: Sequence[Source], schemas: Mapping[int, Sequence[str]]) -> dict[int, TimedSource]:
    """Equal declarations, such as the copies in a spec read from JSON, become one source."""
    over: dict[object, dict[str, Source]] = {}
    declarations = {id(source): (source.identity, source.model_dump_json(exclude={"data"})) for source in sources}
    for source in sources:
        identity, fields = declarations[id(source)]
        over.setdefault(identity, {}).setdefault(fields, source)
    timed: dict[tuple[object, str], TimedSource] = {}
    for identity, siblings in over.items():
        for fields, source in siblings.items():
            relation = f"source_{len(timed)}.{source.name}"
            timed[identity, fields] = TimedSource(source, relation, list(siblings.values()), schemas.get(id(source)))
    return {key: timed[declaration] for key, declaration in declarations.items()}


def _column_names(feature: AnyFeature) -> list[str]:
    if isinstance(feature, Window):
        return [variant.name for variant in feature.variants]
    indicated = isinstance(feature, Column | Latest) and feature.indicator
    return [feature.name, f"{feature.name}_known"] if indicated else [feature.name]


def _window_nodes(node: Node, feature: Window) -> Iterator[Node]:
    node = replace(node, own_event=node.table.optional(feature.event_time), include_ended=feature.include_ended)
    for name, aggregate, window, bucket in feature.variants:
        yield replace(
            _aggregating(node, aggregate, feature.value),
            name=name,
            window=_window(window),
            bucket=tuple((node.table.parse(column), value) for column, value in bucket),
            half_life=duration(feature.half_life or ZERO) if aggregate.startswith("decayed_") else None,
        )


def _aggregating(node: Node, aggregate: str, value: str | None) -> Node:
    if known := named(aggregate):
        return replace(node, aggregate=known, value=node.table.optional(value))
    return replace(node, value=node.table.parse(aggregate, aggregate=True))


def _window(span: timedelta | str) -> timedelta | None:
    return None if span == "all" else duration(span)
