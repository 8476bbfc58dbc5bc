"""What the model is to predict. Labels alone read today's data."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pitjoin.specs.base import Moment, Spec, Text
from pitjoin.specs.durations import Duration, Offsets
from pitjoin.specs.features import By, checked_aggregate, suffixed
from pitjoin.specs.made import AnyTable, per_decision, row_sources


class Label(Spec):
    """An expression over the decision row as it stands today, and over the labels before it."""

    kind: Literal["Label"] = "Label"
    name: Text
    value: Text
    known_after: Duration | None = None
    """How long after the decision the label is settled. By default, when the columns that it reads are written."""
    observed_until: Moment | None = None
    """When the data ends. A label that is known only later is NULL."""
    drop_unknown: bool = False
    """Drops the rows whose label is NULL."""
    hidden: bool = False
    """Computed for other labels, and left out of the table."""

    @property
    def names(self) -> list[str]:
        return [self.name]


class Outcome(Spec):
    """An aggregate of the rows in [t + offset, t + offset + window); NULL if known only after `observed_until`."""

    kind: Literal["Outcome"] = "Outcome"
    name: Text
    source: AnyTable
    by: By
    aggregate: Text
    window: Duration
    observed_until: Moment
    value: Text | None = None
    where: Text | None = None
    weight: Text | None = None
    offset: Offsets | None = None
    """How long after the decision the window starts. A list makes a label each."""
    settles: Duration | None = None
    """Reads the source as it stood this long after the outcome was due: a first release, not today's revision."""
    drop_unknown: bool = False
    hidden: bool = False

    @property
    def variants(self) -> list[tuple[str, str | None]]:
        """Each label's name and offset."""
        return [(self.name + suffix, offset) for suffix, offset in suffixed(self.offset, "_ahead")]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.variants]

    @model_validator(mode="after")
    def _looks_forward(self) -> Self:
        aggregate = checked_aggregate(self.aggregate, self.value)
        if aggregate and aggregate.looks_back:
            raise ValueError(f"`{self.aggregate}` looks back from the decision, so it cannot be an outcome")
        if self.weight and not (aggregate and aggregate.takes_weight):
            raise ValueError("only `top3` and its kin take a `weight`")
        if not self.window:
            raise ValueError("an outcome needs a `window` above zero")
        if not any(source.event_time or source.snapshots for source in row_sources(self.source)):
            raise ValueError("an outcome needs a source with an event time")
        if per_decision(self.source):
            raise ValueError('an outcome cannot read a table made with as_of="decision"')
        return self


AnyLabel = Annotated[Label | Outcome, Field(discriminator="kind")]
