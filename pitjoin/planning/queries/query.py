"""What every plan is given to write its query from."""

from collections.abc import Callable
from dataclasses import dataclass

from pitjoin.planning.queries.aggregation import moved
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import fill


@dataclass(frozen=True)
class QueryPlan:
    """A way to compute measures, and what they must have in common to share one query."""

    write: Callable[[Query], str]
    end: str | None = None
    where: str | None = None
    rows: int | None = None
    reach: int | None = None
    start: str | None = None
    reads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Query:
    """The measures that share a plan, and the relations that they read."""

    plan: QueryPlan
    lookup: Lookup
    measures: list[Measure]
    decisions: str
    facts: str
    ties: bool

    @property
    def keys(self) -> tuple[str, ...]:
        return self.lookup.keys

    @property
    def matches(self) -> list[str]:
        return [f"decisions.{key} = facts.{key}" for key in self.keys]

    @property
    def partition(self) -> str:
        return f"PARTITION BY {', '.join(self.keys)}" if self.keys else ""

    @property
    def without_keys(self) -> str:
        return f"EXCLUDE ({', '.join(self.keys)})" if self.keys else ""

    @property
    def filtered(self) -> str:
        return f"(FROM {self.facts} WHERE {self.plan.where})" if self.plan.where else self.facts

    @property
    def position(self) -> str:
        """The column in whose order facts become visible."""
        return "visible_from" if self.lookup.delay is None else "event"

    @property
    def cutoff(self) -> str:
        """The last `position` of a fact that a decision takes."""
        seen = moved("t", -(self.lookup.delay or 0))
        return f"least({seen}, {self.plan.end} - 1)" if self.plan.end else seen

    def timeline(self, facts: str, cast: str = "") -> str:
        positions = {"decision_position": self.cutoff + cast, "fact_position": self.position + cast}
        return fill("running", decisions=self.decisions, facts=facts, **positions)
