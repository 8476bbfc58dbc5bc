"""The parts of a resolved spec, one class for each kind. Each says what it evaluates, and over which table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from pitjoin.rules.extents import Extent
from pitjoin.rules.made import MadeTable
from pitjoin.rules.timing import ResolvedTable, columns_of, longest, named_column
from pitjoin.specs.aggregates import Aggregate
from pitjoin.specs.base import Place
from pitjoin.specs.durations import Span
from pitjoin.specs.expressions import Expression
from pitjoin.specs.features import Feature, Scalar
from pitjoin.specs.labels import Label, Outcome

DECISION_TIME = "decision_time"
LABEL_KNOWN_AT = "label_known_at"

Purpose = Literal["value", "filter", "key", "time", "order"]


class Use(NamedTuple):
    """An expression that a node evaluates over a table."""

    table: ResolvedTable
    expression: Expression
    purpose: Purpose
    on_row: bool
    """Over the row that the node is computed for, as against a table that it looks up."""


@dataclass(frozen=True)
class Term:
    """One side of a key: an expression over a table's columns, or the name of a feature."""

    expression: Expression
    is_feature: bool = False


@dataclass(frozen=True)
class Key:
    source: Term
    decision: Term


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """A column, or another part of the spec that reads data."""

    name: str
    place: Place
    row: ResolvedTable
    """The table whose rows it is computed for: the decisions', or the made table that it belongs to."""
    value: Expression | None = None
    feature: Feature | None = None
    owner: MadeTable | None = None
    """The made table that it belongs to."""
    own_event: Expression | None = None
    own_lag: Span | None = None
    indicator: bool = False
    """Whether this is the `<name>_known` column of its feature."""

    role: ClassVar[str] = ""
    is_label: ClassVar[bool] = False

    @property
    def declared(self) -> str:
        """The name in the spec, which a `Window` shares among its columns."""
        name = self.feature.name if self.feature else self.name
        return f"{self.owner.name}.{name}" if self.owner else name

    @property
    def title(self) -> str:
        return f"{self.role}`{self.declared}`"

    @property
    def table(self) -> ResolvedTable:
        """The table whose columns `value` names."""
        return self.row

    @property
    def expression(self) -> Expression:
        """`value`, or NULL for a node that has none."""
        return self.value or Expression("NULL", ("NULL",), ())

    @property
    def event(self) -> Expression | None:
        return self.own_event or self.table.event

    @property
    def lag(self) -> Span:
        return self.own_lag or Span()

    @property
    def default(self) -> Scalar | None:
        """What fills its NULLs."""
        return self.feature.default if self.feature and not self.indicator else None

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the features that it builds on."""
        return ()

    def uses(self) -> Iterator[Use]:
        if self.value:
            yield Use(self.row, self.value, "value", on_row=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class TableNode(Node):
    """The declaration of a source or made table, which answers for that table's own clocks."""

    declares: ResolvedTable

    @property
    def table(self) -> ResolvedTable:
        return self.declares

    @property
    def title(self) -> str:
        return f"the {'table' if isinstance(self.declares, MadeTable) else 'source'} `{self.name}`"


class TimeNode(Node):
    """When each decision is made. With no `value`, that is its row's event."""


class WhereNode(Node):
    """Which rows are decisions."""


class KeepNode(Node):
    role = "the kept column "


class ColumnNode(Node):
    """A field of the decision row."""


class ComputedNode(Node):
    """A column of a made table that is an expression over one row."""


class DerivedNode(Node):
    @cached_property
    def needs(self) -> tuple[str, ...]:
        return tuple(name for name in columns_of(self.value) if name != DECISION_TIME)

    def uses(self) -> Iterator[Use]:
        yield from ()


@dataclass(frozen=True, eq=False, kw_only=True)
class KeyedNode(Node):
    """Aggregates the rows that share its keys."""

    keys: tuple[Key, ...] = ()
    extent: Extent = Extent()

    @cached_property
    def needs(self) -> tuple[str, ...]:
        terms = [term for key in self.keys for term in (key.source, key.decision)]
        return columns_of(*(term.expression for term in terms if term.is_feature))

    def uses(self) -> Iterator[Use]:
        for term in (term for key in self.keys for term in (key.source, key.decision) if not term.is_feature):
            yield Use(self.row, term.expression, "key", on_row=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupNode(KeyedNode):
    """Aggregates the rows of `source`."""

    source: ResolvedTable
    where: Expression | None = None
    bucket: tuple[tuple[Expression, Scalar], ...] = ()
    aggregate: Aggregate | None = None
    """None where `value` is the user's own aggregate expression."""
    weight: Expression | None = None
    half_life: Span | None = None
    include_ended: bool = False

    matches_row: ClassVar[bool] = True
    """Whether its keys are matched to those of a row. Otherwise they only sort the source into groups."""

    @property
    def table(self) -> ResolvedTable:
        return self.source

    @property
    def lag(self) -> Span:
        """The longer of its own lag and its source's."""
        return longest([self.own_lag, *(base.lag for base in self.source.bases)])

    @property
    def at_event(self) -> bool:
        """Whether it is looked up as of each row's event, in an `Enrich`, and not as of a decision."""
        return self.matches_row and self.owner is not None and not self.owner.per_decision

    @property
    def has_edges_by_part(self) -> bool:
        """Whether an edge of its window holds the rows of some parts of a `Union`, and not those of others."""
        return not (self.at_event or self.own_event) and self.source.boundary.differs_by_part(self.extent)

    def uses(self) -> Iterator[Use]:
        filters = (self.where, *(column for column, _ in self.bucket))
        own: list[tuple[Expression | None, Purpose]] = [
            *((value, "value") for value in (self.value, self.weight)),
            *((condition, "filter") for condition in filters),
            *((key.source.expression, "key") for key in self.keys),
            (self.own_event, "time"),
        ]
        yield from (Use(self.source, e, purpose, on_row=isinstance(self, GroupNode)) for e, purpose in own if e)
        for term in (key.decision for key in self.keys if self.matches_row and not key.decision.is_feature):
            yield Use(self.row, term.expression, "key", on_row=True)


class LatestNode(LookupNode):
    pass


class WindowNode(LookupNode):
    pass


class EntitiesNode(LookupNode):
    """The entities of a schedule. Its extent is the schedule's `active`."""

    matches_row = False


class GroupNode(LookupNode):
    """An aggregate column of a `Rollup`, or with no `value`, its groups."""

    matches_row = False


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelBase(Node):
    """What the model is to predict."""

    spec: Label | Outcome
    known_at: str
    """The name of the column that holds its clock."""

    role = "the label "
    is_label = True

    @property
    def declared(self) -> str:
        return self.spec.name


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelNode(LabelBase):
    spec: Label
    inputs: tuple[LabelBase, ...] = ()
    """The earlier labels that it reads."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """What it reads of the decision row."""
        return tuple(name for name in columns_of(self.value) if name not in [label.name for label in self.inputs])

    def uses(self) -> Iterator[Use]:
        if self.inputs:
            yield from (Use(self.row, named_column(n), "value", on_row=True) for n in self.columns)
        else:
            yield from super().uses()


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomeNode(LabelBase, LookupNode):
    """Its extent counts forward from the decision."""

    spec: Outcome


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetMeanNode(KeyedNode):
    label: LabelBase
    smoothing: float
