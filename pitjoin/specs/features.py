"""The kinds of feature. Below, `t` is the decision time."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from pitjoin.findings import nearest
from pitjoin.specs.aggregates import AGGREGATES, named
from pitjoin.specs.base import Names, Spec, Text
from pitjoin.specs.durations import Duration, WindowLength, Windows
from pitjoin.specs.sources import Source

MOST_FEATURES = 10_000

Scalar = Annotated[
    StrictBool | StrictInt | StrictFloat | StrictStr,
    BeforeValidator(lambda value: value.item() if hasattr(value, "item") else value),  # NumPy's integers stay integers
]
By = Mapping[Text, Text] | Names
"""Column names that both sides share, or `{source column: feature name or decision column}`."""


class Feature(Spec):
    """The fields of every feature. Where it and its source or set disagree on timing or sources, the stricter holds."""

    name: Text
    description: str | None = None
    default: Scalar | None = None
    """Fills NULL, before other features read it."""
    hidden: bool = False
    """Computed for other features, and left out of the table."""
    event_time: Text | None = None
    lag: Duration | None = None
    allowed_sources: Names | None = None


class Column(Feature):
    """A field of the decision row, as it stood at `t`; NULL if it had not been written yet."""

    kind: Literal["Column"] = "Column"
    value: Text | None = None
    indicator: bool = False
    """Adds `<name>_known`."""


class Latest(Feature):
    """The value in the newest row of [t - max_age, t) that was known at `t`; NULL if there is none."""

    kind: Literal["Latest"] = "Latest"
    source: Source
    by: By
    value: Text | None = None
    where: Text | None = None
    max_age: Duration | None = None
    indicator: bool = False
    """Adds `<name>_known`."""


class Variant(NamedTuple):
    """One output column of a `Window`."""

    name: str
    aggregate: str
    window: str
    bucket: tuple[tuple[str, Scalar], ...]


class Window(Feature):
    """An aggregate of the rows in [t - window, t) known at `t`. With none, counts and sums are 0, the rest NULL."""

    kind: Literal["Window"] = "Window"
    source: Source
    by: By
    aggregate: Text | Annotated[Sequence[Text], Field(min_length=1), AfterValidator(tuple)]
    """A name such as `mean` or `p90`, a list of names, or one DuckDB aggregate expression."""
    window: Windows
    value: Text | None = None
    where: Text | None = None
    per: Mapping[Text, Annotated[Sequence[Scalar], Field(min_length=1), AfterValidator(tuple)]] = {}
    """One more column for each listed value."""
    half_life: Duration | None = None
    """For `decayed_sum` and `decayed_mean`."""
    include_ended: bool = False
    """Keeps the rows whose `valid_to` has passed."""

    @property
    def variants(self) -> list[Variant]:
        buckets = [[(column, value) for value in values] for column, values in self.per.items()]
        return [
            Variant(self._name(aggregate, window, bucket), aggregate, window, bucket)
            for aggregate, window, bucket in product(_each(self.aggregate), _each(self.window), product(*buckets))
        ]

    def _name(self, aggregate: str, window: str, bucket: Sequence[tuple[str, Scalar]]) -> str:
        suffixes = [aggregate] * isinstance(self.aggregate, tuple) + [window] * isinstance(self.window, tuple)
        values = [str(value).lower() if isinstance(value, bool) else str(value) for _, value in bucket]
        return "_".join([self.name, *suffixes, *values])

    @model_validator(mode="after")
    def _aggregates_fit(self) -> Self:
        aggregates = _each(self.aggregate)
        if len(aggregates) * len(_each(self.window)) * prod(map(len, self.per.values())) > MOST_FEATURES:
            raise ValueError(f"a window can make at most {MOST_FEATURES:,} columns")
        if isinstance(self.aggregate, tuple) and any("(" in aggregate for aggregate in aggregates):
            raise ValueError("an aggregate expression cannot go in a list: give it a Window of its own")
        for aggregate in aggregates:
            check_aggregate(aggregate, self.value)
        if any(aggregate.startswith("decayed_") for aggregate in aggregates) != bool(self.half_life):
            raise ValueError(
                "`decayed_sum` and `decayed_mean` need a `half_life` above zero, and nothing else takes one"
            )
        return self


class Derived(Feature):
    """An expression over other features and `decision_time`. Infinite and NaN results are NULL."""

    kind: Literal["Derived"] = "Derived"
    value: Text
    event_time: None = None


class TargetMean(Feature):
    """`(sum + smoothing * prior) / (n + smoothing)` over the labels known before `t`; NULL if there are none at all."""

    kind: Literal["TargetMean"] = "TargetMean"
    by: By
    window: WindowLength = "all"
    """Counts back from `t` to the decision time of each earlier row."""
    smoothing: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 10.0
    event_time: None = None


AnyFeature = Annotated[Column | Latest | Window | Derived | TargetMean, Field(discriminator="kind")]


def check_aggregate(name: str, value: str | None) -> None:
    aggregate = named(name)
    if aggregate is None and "(" not in name:
        meant = {"avg": "mean", "average": "mean", "any": "max", "nunique": "count_distinct"}.get(name.lower(), name)
        raise ValueError(f"{name!r:.60} is not an aggregate: {nearest(meant, [*AGGREGATES, 'p90', 'last3'])}")
    if aggregate is None and value:
        raise ValueError("an aggregate expression names its own columns, so it takes no `value`")
    if aggregate and aggregate.needs_value and not value:
        raise ValueError(f"`{name}` needs a `value` to aggregate")


def _each(given: object) -> tuple[str, ...]:
    return given if isinstance(given, tuple) else (str(given),)
