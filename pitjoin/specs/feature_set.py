"""A whole training table."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pitjoin.findings import nearest, unusable
from pitjoin.specs.base import Names, Spec, Text
from pitjoin.specs.decisions import Decisions
from pitjoin.specs.features import MOST_FEATURES, AnyFeature, Latest, TargetMean, Window
from pitjoin.specs.labels import AnyLabel, Label, Outcome
from pitjoin.specs.made import TableSpec, tables_under
from pitjoin.specs.sources import Source


class FeatureSet(Spec):
    """The decisions, the features to compute as of each, and the sources that they may read."""

    name: Text
    decisions: Decisions
    allowed_sources: Names = ()
    features: Annotated[Sequence[AnyFeature], Field(max_length=MOST_FEATURES), AfterValidator(tuple)] = ()
    label: AnyLabel | None = None
    """The short form for one label. Its clock is written as `label_known_at`."""
    labels: Annotated[Sequence[AnyLabel], Field(max_length=MOST_FEATURES), AfterValidator(tuple)] = ()
    """Each writes `<name>` and `<name>_known_at`."""

    @property
    def all_labels(self) -> Sequence[Label | Outcome]:
        return [self.label] if self.label else self.labels

    @property
    def tables(self) -> list[TableSpec]:
        """Each source and made table once, after those that it is made from, and the decisions' first."""
        readers = [part for part in (*self.features, *self.all_labels) if isinstance(part, Latest | Window | Outcome)]
        return tables_under(part.source for part in (self.decisions, *readers))

    @property
    def sources(self) -> list[Source]:
        return [table for table in self.tables if isinstance(table, Source)]

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.label and self.labels:
            raise ValueError("give `label` or `labels`, not both")
        columns = 0
        for part in (*self.features, *self.all_labels):
            columns += len(part.variants) if isinstance(part, Latest | Window | Outcome) else 1
            if columns > MOST_FEATURES and part is not self.label:
                raise ValueError(f"a feature set can have at most {MOST_FEATURES:,} columns")
            if isinstance(part, TargetMean):
                self.averaged_by(part)
        return self

    def averaged_by(self, mean: TargetMean) -> str:
        """The name of the label that a `TargetMean` averages."""
        names = {name.lower(): name for label in self.all_labels for name in label.names}
        shown = [name for label in self.all_labels if not label.hidden for name in label.names] or [*names.values()]
        if not names:
            raise ValueError(f"`{mean.name}` is a mean of the label, but the set has no `label`")
        if mean.label is None and len(shown) > 1:
            raise ValueError(f"`{mean.name}` must say which `label` it averages: {nearest('', shown)}")
        if mean.label and mean.label.lower() not in names:
            raise ValueError(f"`{mean.name}` averages `{mean.label}`, which is no label: {nearest(mean.label, shown)}")
        return names[mean.label.lower()] if mean.label else shown[0]


def checked(spec: object) -> FeatureSet:
    if not isinstance(spec, FeatureSet):
        raise unusable(
            f"the spec must be a FeatureSet, not {type(spec).__name__}", "pass the result of pj.FeatureSet(...)"
        )
    return spec
