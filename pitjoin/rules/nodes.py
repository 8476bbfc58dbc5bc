"""The parts of a resolved spec: each says what it reads, and from where."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Literal

from pitjoin.rules.timing import TimedSource, Timing, columns_of
from pitjoin.specs.aggregates import Aggregate
from pitjoin.specs.base import Place
from pitjoin.specs.durations import ZERO
from pitjoin.specs.expressions import Expression
from pitjoin.specs.features import Feature, Scalar

DECISION_TIME = "decision_time"
LABEL_KNOWN_AT = "label_known_at"

Kind = Literal[
    "Column",
    "Latest",
    "Window",
    "Derived",
    "TargetMean",
    "Label",
    "Outcome",
    "keep",
    "time",
    "where",
    "entities",
    "source",
]
Use = Literal["value", "filter", "key", "time", "order"]


@dataclass(frozen=True)
class Term:
    """One side of a key: an expression over a table's columns, or the name of a feature."""

    expression: Expression
    is_feature: bool = False


@dataclass(frozen=True)
class Key:
    source: Term
    decision: Term


@dataclass(frozen=True)
class Read:
    source: TimedSource
    column: str
    use: Use
    on_row: bool
    """Read from the decision's own row, as against the source's history."""

    @property
    def timing(self) -> Timing:
        return self.source.timing(self.column)

    def __str__(self) -> str:
        writer = self.source.written_by(self.column)
        return f"{self.source.name}.{self.column}" + (f" (written by {writer})" if writer else "")


@dataclass(frozen=True, eq=False)
class Node:
    """One output or hidden column, or another part of the spec that reads data."""

    name: str
    kind: Kind
    place: Place
    row: TimedSource
    """The decision table."""
    feature: Feature | None = None
    source: TimedSource | None = None
    """The table whose history it looks up."""
    value: Expression | None = None
    where: Expression | None = None
    bucket: tuple[tuple[Expression, Scalar], ...] = ()
    keys: tuple[Key, ...] = ()
    own_event: Expression | None = None
    own_lag: timedelta | None = None
    aggregate: Aggregate | None = None
    """None on a `Window` whose `value` is the user's own aggregate."""
    window: timedelta | None = None
    half_life: timedelta | None = None
    include_ended: bool = False
    indicator: bool = False
    """Whether this is the `<name>_known` column of its feature."""

    @property
    def declared(self) -> str:
        """The name in the spec, which a `Window` shares among its columns."""
        return self.feature.name if self.feature else self.name

    @property
    def title(self) -> str:
        roles = {"keep": "the kept column ", "Label": "the label ", "Outcome": "the label ", "source": "the source "}
        return f"{roles.get(self.kind, '')}`{self.declared}`"

    @property
    def is_label(self) -> bool:
        return self.kind in ("Label", "Outcome")

    @property
    def table(self) -> TimedSource:
        """The table whose columns `value` and `where` name."""
        return self.source or self.row

    @property
    def expression(self) -> Expression:
        """`value`, or NULL for a node that has none."""
        return self.value or Expression("NULL", ("NULL",), ())

    @property
    def event(self) -> Expression | None:
        return self.own_event or self.table.event

    @property
    def lag(self) -> timedelta:
        """The larger of its own lag and its source's; the decision row has none."""
        return max(self.own_lag or ZERO, (self.source and self.source.lag) or ZERO)

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The features that it builds on."""
        if self.kind == "Derived":
            return tuple(name for name in columns_of(self.value) if name != DECISION_TIME)
        terms = [term for key in self.keys for term in (key.source, key.decision)]
        return columns_of(*(term.expression for term in terms if term.is_feature))

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(dict.fromkeys(read for _, reads in self.uses() for read in reads))

    def uses(self) -> Iterator[tuple[Expression, list[Read]]]:
        """Each expression over a table, with the columns that it reads."""
        for source, expression, use, on_row in self._expressions():
            if expression:
                yield expression, [Read(source, column, use, on_row) for column in expression.columns]

    def _expressions(self) -> Iterator[tuple[TimedSource, Expression | None, Use, bool]]:
        if self.kind in ("Derived", "source"):
            return
        table, on_row = self.table, self.source is None
        yield table, self.value, "value", on_row
        for expression in (self.where, *(column for column, _ in self.bucket)):
            yield table, expression, "filter", on_row
        for key in self.keys:
            if not key.source.is_feature:
                yield table, key.source.expression, "key", on_row
            if not key.decision.is_feature and self.kind != "entities":
                yield self.row, key.decision.expression, "key", True
        if self.source:
            yield table, self.event, "time", False
            for expression in (table.deleted, table.tie, table.valid_to):
                yield table, expression, "order", False

    def times(self) -> Iterator[tuple[TimedSource, Expression]]:
        """Every clock that it depends on."""
        table = self.table
        own = (table.event, table.arrival, table.valid_to) if self.source else ()
        yield from ((table, time) for time in (*own, self.own_event) if time)
        for read in self.reads:
            yield from ((read.source, time) for time in read.source.clock_times([read.column]))
