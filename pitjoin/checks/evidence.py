"""What every check works with: a plan, its spine, and ways to count and show the rows at fault."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from itertools import count
from typing import Any

from pitjoin.engines.protocol import SPINE, Rows, Runner, Spine
from pitjoin.planning.binding import Binding, spine_column
from pitjoin.planning.facts import Facts
from pitjoin.planning.measures import COUNT, Measures
from pitjoin.planning.plan import Plan
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Input, Lookup, Measure
from pitjoin.planning.templates import fill
from pitjoin.planning.timing.readings import NAIVE
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import DECISION_TIME, ComputedNode, GroupNode, KeepNode, LookupNode
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of, named_column
from pitjoin.specs.expressions import Expression
from pitjoin.specs.expressions.model import placeholder
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.tables import Table

SAMPLES = 3


@dataclass(frozen=True)
class Evidence:
    count: int = 0
    samples: tuple[Mapping[str, Any], ...] = ()

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return f"{self.count:,} row{'' if self.count == 1 else 's'}"

    def of(self, fault: Fault) -> Fault:
        return replace(fault, count=self.count, samples=self.samples)


def sampling(shown: Mapping[str, str], rows: str) -> str:
    """A query for a few of `rows`, each as JSON text."""
    pairs = ", ".join(f"{literal(name)}, CAST({sql} AS VARCHAR)" for name, sql in shown.items())
    return f"SELECT json_object({pairs}) FROM {rows} LIMIT {SAMPLES}"


def evidence(total: int, samples: Rows) -> Evidence:
    return Evidence(total, tuple(json.loads(text) for (text,) in samples[:SAMPLES]))


@dataclass(frozen=True)
class Arrivals:
    """How long after their events a source's rows really arrived. A record counts once, by its first version."""

    source: str
    declared: timedelta
    median: timedelta
    p99: timedelta
    worst: timedelta
    late_share: float
    """The fraction that arrived later than declared."""
    sampled: bool
    """Whether the table was large enough for these to come from a sample."""


@dataclass(frozen=True)
class SourceLookup:
    """A lookup as it bears on one of the sources that its rows come from."""

    measures: Measures
    lookup: Lookup
    source: TimedSource
    keys: Mapping[int, Expression]
    """By its number, each key that is an expression over the source's own columns."""

    @property
    def nodes(self) -> Sequence[LookupNode]:
        return self.measures.facts.nodes

    @property
    def has_all_keys(self) -> bool:
        return len(self.keys) == len(self.lookup.keys)

    def today(self, times: Sequence[Expression] = ()) -> tuple[States, dict[str, str]]:
        """The source's rows with no clock applied, and their keys."""
        binding, node = self.measures.facts.binding, self.nodes[0]
        rows = SourceRows(
            binding, self.source, Viewpoint(NAIVE, include_ended=True), columns_of(*self.keys.values(), *times)
        )
        keys = (
            binding.value(self.source, key).as_key(binding.key_type(node, node.keys[i])) for i, key in self.keys.items()
        )
        return rows.states(), {f"key_{index}": key for index, key in enumerate(keys)}

    def rows(self, columns: Mapping[str, str], times: Sequence[Expression] = ()) -> str:
        """A query for today's keys and `columns`, which may read the columns of `times`."""
        states, keys = self.today(times)
        return states.query({**keys, **columns} or {"one": "1"}, (f"{key} IS NOT NULL" for key in keys.values()))


@dataclass(frozen=True)
class Inspection:
    """One stage of a plan that has run: the decisions' own, or that of a made table."""

    plan: Plan
    stage: Stage
    runner: Runner
    spine: Spine
    tables: Mapping[TimedSource, Table]
    names: Iterator[int] = field(default_factory=count)
    """Numbers the columns that checks add to the spine."""
    blank: dict[str, bool] = field(default_factory=dict)
    """Whether each spine column that a check has asked about is NULL, zero or false on every row."""

    @property
    def binding(self) -> Binding:
        return self.plan.binding

    @cached_property
    def source_lookups(self) -> list[SourceLookup]:
        return [found for found in self.keyed_lookups if found.nodes[0].matches_row]

    @cached_property
    def keyed_lookups(self) -> list[SourceLookup]:
        """The same, and that with which a schedule finds its `active` entities."""
        return [
            SourceLookup(measures, lookup, source, dict(_keys_in(measures.facts, source)))
            for measures, lookup in self.stage.lookups
            if not isinstance(measures.facts.node, GroupNode)
            for source in measures.facts.table.bases
        ]

    @cached_property
    def histories(self) -> dict[TimedSource, list[LookupNode]]:
        """Each source whose rows are looked up, at any depth, and the nodes that do so."""
        found: dict[TimedSource, list[LookupNode]] = {}
        resolved = self.binding.resolved
        for node in (node for node in resolved.own_nodes if node in self.plan.nodes and node is not resolved.entities):
            for lookup, _ in resolved.traced(node).lookups:
                for source in lookup.source.bases:
                    found.setdefault(source, []).append(lookup)
        return found

    def any_decision(self, condition: str, columns: Sequence[str]) -> bool:
        query = f"SELECT 1 FROM {SPINE} WHERE {condition} LIMIT 1"
        return bool(self.spine.gather(query, columns, glance=True) or self.spine.gather(query, columns))

    def found_any(self, measures: Collection[Measure]) -> bool:
        """Whether one of these is anything but NULL or 0 for some decision. The first few usually settle that."""
        return any(
            self.any_decision(" OR ".join(is_filled(m.name, m.type) for m in some), [m.name for m in some])
            for some in filter(None, (list(measures)[:4], list(measures)[4:]))
        )

    def decisions(self, condition: str, columns: Sequence[str], also: Mapping[str, str] | None = None) -> Evidence:
        """The decisions that meet a condition on `columns` of the spine."""
        rows = f"{SPINE} WHERE {condition}"
        if not (total := sum(n for (n,) in self.spine.gather(f"SELECT count(*) FROM {rows}", columns))):
            return Evidence()
        kept = {node.name: spine_column(node) for node in self.plan.rows.nodes if isinstance(node, KeepNode)}
        own = self.stage is self.plan.stage
        shown = {**kept, DECISION_TIME: DECISION_TIME, **(also or {})} if own else dict(also or {})
        time = {} if own else {"time": f"try({self.binding.ticks.timestamp('t').sql})"}
        query = sampling(time | {name: identifier(column) for name, column in shown.items()}, rows)
        return evidence(total, self.spine.gather(query, ["t", *columns, *shown.values()]))

    def reaching(
        self, found: SourceLookup, rows: str, intervals: Sequence[tuple[str, str]], at: str | None = None
    ) -> Evidence:
        """The decisions with the key of one of `rows`, whose tick, or column `at`, is in one of its intervals."""
        keys = {found.nodes[0].keys[index].decision.expression.text: found.lookup.keys[index] for index in found.keys}
        spine_keys = tuple(found.lookup.keys[index] for index in found.keys)
        return self.within(found.today()[0].input, rows, intervals, spine_keys, at or found.lookup.at, keys)

    def within(
        self,
        table: Input,
        rows: str,
        intervals: Sequence[tuple[str, str]],
        keys: tuple[str, ...] = (),
        at: str = "t",
        shown: Mapping[str, str] | None = None,
    ) -> Evidence:
        name = f"check.{next(self.names)}"
        starts, ends = (", ".join(part) for part in zip(*intervals, strict=True))
        facts = fill("reach", keys="".join(f"key_{i}, " for i in range(len(keys))), starts=starts, ends=ends, rows=rows)
        counted = (Measure(name, COUNT, None, "BIGINT"),)
        self.spine.apply(Lookup(name, table.relation, facts, keys, counted, record=table.together, at=at))
        return self.decisions(f"{identifier(name)} > 0", [name], shown)


def is_filled(column: str, type: str) -> str:
    """A condition: the spine column is not NULL, zero or false."""
    test = "<> 0" if Typed("", type).is_number else "IS TRUE" if type == "BOOLEAN" else "IS NOT NULL"
    return f"{identifier(column)} {test}"


def _keys_in(facts: Facts, source: TimedSource) -> Iterator[tuple[int, Expression]]:
    for index, key in enumerate(facts.node.keys):
        if own := _over_source(facts.binding, facts.table, key.source.expression, source):
            yield index, own


def _over_source(binding: Binding, table: ResolvedTable, key: Expression, source: TimedSource) -> Expression | None:
    """An expression over a made table, as one over the source of its rows. None if it needs a lookup or a total."""
    if not isinstance(table, MadeTable):
        return key if table is source else None
    operands = {}
    for name in key.columns:
        ways = [(below, named_column(own)) for below, own in table.holders(name)]
        if provider := table.providers.get(name):
            is_plain = isinstance(provider, ComputedNode) and provider.default is None
            ways = [(provider.table, provider.expression)] if is_plain else []
        own = next(filter(None, (_over_source(binding, *way, source) for way in ways)), None)
        if own is None or not (key.column or binding.raw(source, own).type == binding.columns[table][name]):
            return None
        operands[name] = own.sql(placeholder)
    return key.filled(key.text, operands)
