"""What every check works with: a plan, its spine, and ways to count and show the rows at fault."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import count
from typing import Any

from pitjoin.engines.protocol import SPINE, Rows, Runner, Spine
from pitjoin.planning.facts import Facts
from pitjoin.planning.measures import COUNT, Measures
from pitjoin.planning.plan import Plan, spine_column
from pitjoin.planning.readings import NAIVE
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import fill
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import DECISION_TIME, Node
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.quoting import identifier, literal

Found = Iterator[tuple[Node, Fault]]
SAMPLES = 3


@dataclass(frozen=True)
class Evidence:
    count: int = 0
    samples: tuple[Mapping[str, Any], ...] = ()

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return f"{self.count:,} row{'s' * (self.count != 1)}"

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
    sampled: bool
    """Whether the table was large enough for these to come from a sample."""


@dataclass
class Inspection:
    plan: Plan
    runner: Runner
    spine: Spine
    sizes: Mapping[TimedSource, int]
    arrivals: list[Arrivals] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)

    @property
    def lookups(self) -> dict[TimedSource, list[Measures]]:
        by_source: dict[TimedSource, list[Measures]] = {}
        for measures in self.plan.measures:
            by_source.setdefault(measures.facts.table, []).append(measures)
        return by_source

    def declaration(self, table: TimedSource) -> Node:
        return next(node for node in self.plan.binding.resolved.declarations if node.source is table)

    def todays_rows(self, measures: Measures) -> Facts:
        """A lookup's source with its keys, and no clock applied."""
        return Facts([replace(node, kind="Window") for node in measures.facts.nodes], self.plan.binding, NAIVE)

    def any_decision(self, condition: str, columns: Sequence[str]) -> bool:
        return bool(self.spine.gather(f"SELECT 1 FROM {SPINE} WHERE {condition} LIMIT 1", columns))

    def found_any(self, measures: Collection[Measure]) -> bool:
        """Whether one of these is anything but NULL or 0 for some decision."""
        signs = (f"{identifier(m.name)} {'<> 0' if Typed('', m.type).is_number else 'IS NOT NULL'}" for m in measures)
        return self.any_decision(" OR ".join(signs), [measure.name for measure in measures])

    def decisions(self, condition: str, columns: Sequence[str], also: Mapping[str, str] | None = None) -> Evidence:
        """The decisions that meet a condition on `columns` of the spine."""
        rows = f"{SPINE} WHERE {condition}"
        if not (total := sum(n for (n,) in self.spine.gather(f"SELECT count(*) FROM {rows}", columns))):
            return Evidence()
        kept = {node.name: spine_column(node) for node in self.plan.rows.nodes if node.kind == "keep"}
        shown = {**kept, DECISION_TIME: DECISION_TIME, **(also or {})}
        query = sampling({name: identifier(column) for name, column in shown.items()}, rows)
        return evidence(total, self.spine.gather(query, [*columns, *shown.values()]))

    def reaching(
        self, measures: Measures, rows: str, visible_from: str, visible_until: str, offsets: Sequence[int] = (0,)
    ) -> Evidence:
        """The decisions that have the key of one of `rows` and lie in its interval, for any `shift` in `offsets`."""
        lookup, name = measures.lookup, f"check.{next(self._numbers)}"
        keys = "".join(f"key_{index}, " for index in range(len(lookup.keys)))
        facts = fill(
            "reach",
            keys=keys,
            visible_from=visible_from,
            visible_until=visible_until,
            rows=rows,
            offsets=str(list(offsets)),
        )
        counted = (Measure(name, COUNT, None, "BIGINT"),)
        self.spine.apply(Lookup(name, lookup.source, facts, lookup.keys, counted, record=lookup.record))
        return self.decisions(f"{identifier(name)} > 0", [name], dict(self._key_names(measures)))

    def within(self, rows: str) -> Evidence:
        """The decisions with `since <= t < until` for any of `rows`, which come from the decision table."""
        table, name = self.plan.rows, f"check.{next(self._numbers)}"
        facts = fill("reach", keys="", visible_from="since", visible_until="until", rows=rows, offsets="[0]")
        counted = (Measure(name, COUNT, None, "BIGINT"),)
        self.spine.apply(Lookup(name, table.relation, facts, (), counted, record=table.record))
        return self.decisions(f"{identifier(name)} > 0", [name])

    def _key_names(self, measures: Measures) -> Iterator[tuple[str, str]]:
        names = (key.decision.expression.text for key in measures.facts.node.keys)
        return zip(names, measures.lookup.keys, strict=True)
