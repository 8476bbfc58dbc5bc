"""What the model is to predict. Labels alone read today's data."""

from typing import Literal, Self

from pydantic import model_validator

from pitjoin.specs.base import Moment, Spec, Text
from pitjoin.specs.durations import Duration
from pitjoin.specs.features import By, check_aggregate
from pitjoin.specs.sources import Source


class Label(Spec):
    """An expression over the decision row as it stands today."""

    kind: Literal["Label"] = "Label"
    name: Text
    value: Text
    known_after: Duration | None = None
    """How long after the decision the label is settled. By default, when the columns that it reads are written."""
    observed_until: Moment | None = None
    """When the data ends. A label that is known only later is NULL."""
    drop_unknown: bool = False
    """Drops the rows whose label is NULL."""


class Outcome(Spec):
    """An aggregate of the rows in [t, t + window); NULL if that is known only after `observed_until`."""

    kind: Literal["Outcome"] = "Outcome"
    name: Text
    source: Source
    by: By
    aggregate: Text
    window: Duration
    observed_until: Moment
    value: Text | None = None
    where: Text | None = None
    drop_unknown: bool = False

    @model_validator(mode="after")
    def _looks_forward(self) -> Self:
        check_aggregate(self.aggregate, self.value)
        if self.aggregate.startswith(("since_", "decayed_")):
            raise ValueError(f"`{self.aggregate}` looks back from the decision, so it cannot be an outcome")
        if not self.window:
            raise ValueError("an outcome needs a `window` above zero")
        if self.source.static:
            raise ValueError("an outcome needs a source with an event time")
        return self
