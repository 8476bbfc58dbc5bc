"""Turns declared tables and lookups into their resolved forms. An `Enrich` and a feature set declare lookups alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pitjoin.rules.extents import Extent
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import (
    ComputedNode,
    GroupNode,
    Key,
    LatestNode,
    LookupNode,
    Node,
    OutcomeNode,
    Term,
    WindowNode,
)
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.aggregates import named, nth
from pitjoin.specs.durations import TO_DATE, Span, span
from pitjoin.specs.expressions import parse
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.features import By, Derived, Feature, Latest, Window
from pitjoin.specs.labels import Outcome
from pitjoin.specs.made import Enrich, Rollup
from pitjoin.specs.sources import Source


@dataclass(frozen=True)
class Scope:
    """Where a feature is declared: the rows that it is computed for, and the names that its keys can mean."""

    row: ResolvedTable
    tables: Mapping[int, ResolvedTable]
    """By the `id` of their specs."""
    features: Mapping[str, str] = field(default_factory=dict)
    """By lower-case name. In an `Enrich` there are none: what it adds are columns of the row."""
    owner: MadeTable | None = None

    def common(self, feature: Feature) -> dict[str, Any]:
        """The fields that every feature's node has."""
        own = {"name": feature.name, "place": feature.place, "feature": feature, "own_lag": _optional(feature.lag)}
        return {**own, "row": self.row, "owner": self.owner}

    def lookups(self, feature: Latest | Window) -> Iterator[LookupNode]:
        source = self.tables[id(feature.source)]
        common = self.common(feature) | self._matching(feature)
        common["own_event"] = source.optional(feature.event_time)
        if isinstance(feature, Window):
            yield from self._windows(WindowNode(**common, include_ended=feature.include_ended), feature)
            return
        node = LatestNode(**common, aggregate=nth(feature.nth), value=source.parse(feature.value or feature.name))
        age = self.extent("all" if feature.max_age is None else str(span(feature.max_age)))
        for name, offset in feature.variants:
            node = replace(node, name=name, extent=replace(age, offset=span(offset or "0s"), is_max_age=True))
            yield node
            if feature.indicator:
                yield replace(node, name=f"{name}_known", indicator=True)

    def outcomes(self, label: Outcome, known_at: Mapping[str, str]) -> Iterator[OutcomeNode]:
        common = self._matching(label) | _aggregating(self.tables[id(label.source)], label.aggregate, label)
        common |= {"place": label.place, "row": self.row, "spec": label, "include_ended": True}
        for name, offset in label.variants:
            extent = replace(self.extent(str(span(label.window))), offset=span(offset or "0s"))
            yield OutcomeNode(**common, name=name, extent=extent, known_at=known_at[name])

    @staticmethod
    def extent(window: str) -> Extent:
        if window == "all" or window in TO_DATE:
            return Extent(to_date=TO_DATE.get(window))
        return Extent(span(window), in_minutes=window.removesuffix("m").isdigit())

    def keys(self, name: str, by: By, source: ResolvedTable | None) -> tuple[Key, ...]:
        """The keys of the feature `name`. Without a source, both sides are read from decision rows."""

        def term(text: str, *, feature_first: bool) -> Term:
            is_feature = text.lower() in self.features and text.lower() != name.lower()
            if is_feature and (feature_first or not self._is_column(text)):
                return Term(parse(text, self.features), is_feature=True)
            return Term(self.row.parse(text))

        return tuple(
            Key(
                Term(source.parse(theirs)) if source else term(theirs, feature_first=False),
                term(ours, feature_first=isinstance(by, Mapping)),
            )
            for theirs, ours in _pairs(by)
        )

    def _is_column(self, name: str) -> bool:
        """Whether that is certain. Without data, only the columns that the spec declares are."""
        row = self.row
        declared = [
            *(row.own_columns if isinstance(row, MadeTable) else ()),
            *(n for b in row.bases for n in b.timings),
        ]
        return name.lower() in map(str.lower, declared if row.schema is None else row.schema)

    def _matching(self, part: Latest | Window | Outcome) -> dict[str, Any]:
        source = self.tables[id(part.source)]
        return {"source": source, "keys": self.keys(part.name, part.by, source), "where": source.optional(part.where)}

    def _windows(self, node: WindowNode, feature: Window) -> Iterator[WindowNode]:
        for name, aggregate, window, offset, bucket in feature.variants:
            fields = _aggregating(node.source, aggregate, feature)
            extent = replace(self.extent(window), offset=span(offset or "0s"), align=feature.align, rows=feature.rows)
            yield replace(
                node,
                **fields,
                name=name,
                extent=extent,
                bucket=tuple((node.source.parse(column), value) for column, value in bucket),
                half_life=_optional(feature.half_life) if getattr(fields["aggregate"], "undecayed", None) else None,
            )


def resolve_tables(spec: FeatureSet, schemas: Mapping[int, Sequence[str]]) -> dict[int, ResolvedTable]:
    """Each table by the `id` of its spec. Equal declarations, such as the copies in a spec read from JSON, are one."""
    tables: dict[int, ResolvedTable] = {**_timed_sources(spec.sources, schemas)}
    distinct: list[MadeTable] = []
    for made in (table for table in spec.tables if not isinstance(table, Source)):
        table = next((known for known in distinct if known.name == made.name and known.spec == made), None)
        if table is None:
            inputs, looked_up = ([tables[id(below)] for below in part] for part in (made.inputs, made.looked_up))
            distinct.append(table := MadeTable(made, f"made_{len(distinct)}.{made.name}", inputs, looked_up))
            table.nodes += _made_nodes(table, tables)
            table.providers |= {node.name: node for node in reversed(table.nodes) if node is not table.groups}
        tables[id(made)] = table
    return tables


def _timed_sources(sources: Sequence[Source], schemas: Mapping[int, Sequence[str]]) -> dict[int, TimedSource]:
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


def _made_nodes(table: MadeTable, tables: Mapping[int, ResolvedTable]) -> Iterator[Node]:
    spec, source = table.spec, table.inputs[0]
    if isinstance(spec, Enrich):
        scope = Scope(table, tables, owner=table)
        for feature in spec.features:
            if isinstance(feature, Derived):
                yield ComputedNode(**scope.common(feature), value=table.parse(feature.value))
            else:
                yield from scope.lookups(feature)
    elif isinstance(spec, Rollup):
        by = [(name, source.parse(text)) for name, text in _pairs(spec.by)]
        keys = tuple(Key(Term(value), Term(value)) for _, value in by)
        where = source.optional(spec.where)
        table.groups = GroupNode(
            name="by", place=spec.place, row=source, owner=table, source=source, keys=keys, where=where
        )
        yield table.groups
        yield from (
            ComputedNode(name=name, place=spec.place, row=source, owner=table, value=value) for name, value in by
        )
        for name, text in spec.columns.items():
            yield replace(table.groups, name=name, value=source.parse(text, aggregate=True))


def _aggregating(source: ResolvedTable, aggregate: str, part: Window | Outcome) -> dict[str, Any]:
    if known := named(aggregate):
        weight = source.optional(part.weight) if known.takes_weight else None
        return {"aggregate": known, "value": source.optional(part.value), "weight": weight}
    return {"aggregate": None, "value": source.parse(aggregate, aggregate=True)}


def _pairs(by: By) -> list[tuple[str, str]]:
    return list(by.items() if isinstance(by, Mapping) else zip(by, by, strict=True))


def _optional(given: object) -> Span | None:
    return None if given is None else span(given)
