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
from pitjoin.specs.aggregates import AGGREGATES, LONGEST_LIST, Aggregate, named
from pitjoin.specs.base import Names, Spec, Text
from pitjoin.specs.durations import TO_DATE, Duration, FixedDuration, Offsets, Period, WindowLength, Windows

MOST_FEATURES = 10_000
MOST_ROWS = 1_000_000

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

    @property
    def names(self) -> list[str]:
        """The columns that it makes."""
        return [self.name]


class Column(Feature):
    """A field of the decision row, as it stood at `t`; NULL if it had not been written yet."""

    kind: Literal["Column"] = "Column"
    value: Text | None = None
    indicator: bool = False
    """Adds `<name>_known`."""

    @property
    def names(self) -> list[str]:
        return [self.name, f"{self.name}_known"] if self.indicator else [self.name]


class Latest(Feature):
    """The value in the newest row of [t - max_age, t) that was known at `t`; NULL if there is none."""

    kind: Literal["Latest"] = "Latest"
    source: made.AnyTable
    by: By
    value: Text | None = None
    where: Text | None = None
    max_age: Duration | None = None
    offset: Offsets | None = None
    """Reads the newest row before `t - offset`, and `max_age` counts back from there. A list makes a column each."""
    nth: Annotated[StrictInt, Field(ge=1, le=LONGEST_LIST)] = 1
    """2 is the row before the newest."""
    indicator: bool = False
    """Adds `<name>_known`."""

    @property
    def variants(self) -> list[tuple[str, str | None]]:
        """Each column's name and offset."""
        return [(self.name + suffix, offset) for suffix, offset in suffixed(self.offset, "_ago")]

    @property
    def names(self) -> list[str]:
        endings = ("", "_known") if self.indicator else ("",)
        return [name + ending for name, _ in self.variants for ending in endings]


class Variant(NamedTuple):
    """One output column of a `Window`."""

    name: str
    aggregate: str
    window: str
    offset: str | None
    bucket: tuple[tuple[str, Scalar], ...]


class Window(Feature):
    """An aggregate of the rows in [t - window, t) known at `t`. With none, counts and sums are 0, the rest NULL."""

    kind: Literal["Window"] = "Window"
    source: made.AnyTable
    by: By
    aggregate: Text | Annotated[Sequence[Text], Field(min_length=1), AfterValidator(tuple)]
    """A name such as `mean` or `p90`, a list of names, or one DuckDB aggregate expression."""
    window: Windows
    """A span, `"all"`, or a period to date: `"today"`, `"wtd"`, `"mtd"`, `"qtd"` or `"ytd"`."""
    offset: Offsets | None = None
    """Moves both edges back by this much. A list makes a column each."""
    align: Period | None = None
    """Counts the edges from the start of the period that holds `t`."""
    rows: Annotated[StrictInt, Field(ge=1, le=MOST_ROWS)] | None = None
    """Takes only the newest this many of the rows that are left."""
    value: Text | None = None
    where: Text | None = None
    per: Mapping[Text, Annotated[Sequence[Scalar], Field(min_length=1), AfterValidator(tuple)]] = {}
    """One more column for each listed value."""
    half_life: FixedDuration | None = None
    """For `decayed_sum` and `decayed_mean`."""
    weight: Text | None = None
    """For `top3` and its kin: ranks values by the sum of this, not by how often they occur."""
    include_ended: bool = False
    """Keeps the rows whose `valid_to` has passed."""

    @property
    def variants(self) -> list[Variant]:
        buckets = [[(column, value) for value in values] for column, values in self.per.items()]
        choices = (suffixed(self.aggregate), suffixed(self.window), suffixed(self.offset, "_ago"), product(*buckets))
        return [
            Variant(self.name + a + w + o + _bucket_suffix(bucket), str(aggregate), str(window), offset, bucket)
            for (a, aggregate), (w, window), (o, offset), bucket in product(*choices)
        ]

    @property
    def names(self) -> list[str]:
        return [variant.name for variant in self.variants]

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        aggregates, windows = ([str(each) for _, each in suffixed(given)] for given in (self.aggregate, self.window))
        buckets = prod(len(values) for values in self.per.values())
        if len(aggregates) * len(windows) * len(suffixed(self.offset)) * buckets > MOST_FEATURES:
            raise ValueError(f"a window can make at most {MOST_FEATURES:,} columns")
        if isinstance(self.aggregate, tuple) and any("(" in aggregate for aggregate in aggregates):
            raise ValueError("an aggregate expression cannot go in a list: give it a Window of its own")
        known = [aggregate for name in aggregates if (aggregate := checked_aggregate(name, self.value))]
        if any(aggregate.undecayed for aggregate in known) != bool(self.half_life):
            raise ValueError(
                "`decayed_sum` and `decayed_mean` need a `half_life` above zero, and nothing else takes one"
            )
        if self.weight and not any(aggregate.takes_weight for aggregate in known):
            raise ValueError("only `top3` and its kin take a `weight`")
        if self.align and not TO_DATE.keys().isdisjoint(windows):
            raise ValueError("a window to date already starts with its period, so it takes no `align`")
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
    label: Text | None = None
    """Which label to average, where the set has several."""
    event_time: None = None


AnyFeature = Annotated[Column | Latest | Window | Derived | TargetMean, Field(discriminator="kind")]


def checked_aggregate(name: str, value: str | None) -> Aggregate | None:
    """None for an aggregate expression."""
    aggregate = named(name)
    if aggregate is None and "(" not in name:
        meant = {"avg": "mean", "average": "mean", "any": "max", "nunique": "count_distinct"}.get(name.lower(), name)
        raise ValueError(f"{name!r:.60} is not an aggregate: {nearest(meant, [*AGGREGATES, 'p90', 'last3', 'top3'])}")
    if aggregate is None and value:
        raise ValueError("an aggregate expression names its own columns, so it takes no `value`")
    if aggregate and aggregate.needs_value and not value:
        raise ValueError(f"`{name}` needs a `value` to aggregate")
    return aggregate


def suffixed(given: object, ending: str = "") -> list[tuple[str, str | None]]:
    """Each value of an option, after the suffix that it gives a column. Only the members of a list give one."""
    if isinstance(given, tuple):
        return [(f"_{each}{ending}", each) for each in given]
    return [("", None if given is None else str(given))]


def _bucket_suffix(bucket: Sequence[tuple[str, Scalar]]) -> str:
    return "".join(f"_{str(value).lower() if isinstance(value, bool) else value}" for _, value in bucket)


from pitjoin.specs import made  # noqa: E402  (features read made tables, which are made of features)
