"""A whole training table."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pitjoin.findings import unusable
from pitjoin.specs.base import Names, Spec, Text
from pitjoin.specs.decisions import Decisions
from pitjoin.specs.features import MOST_FEATURES, AnyFeature, Latest, TargetMean, Window
from pitjoin.specs.labels import Label, Outcome
from pitjoin.specs.sources import Source


class FeatureSet(Spec):
    """The decisions, the features to compute as of each, and the sources that they may read."""

    name: Text
    decisions: Decisions
    allowed_sources: Names
    features: Annotated[Sequence[AnyFeature], Field(max_length=MOST_FEATURES), AfterValidator(tuple)]
    label: Annotated[Label | Outcome, Field(discriminator="kind")] | None = None

    @property
    def sources(self) -> list[Source]:
        """Each source object once, the decisions' first."""
        readers = [part for part in (*self.features, self.label) if isinstance(part, Latest | Window | Outcome)]
        return list({id(part.source): part.source for part in (self.decisions, *readers)}.values())

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        columns = 0
        for feature in self.features:
            columns += len(feature.variants) if isinstance(feature, Window) else 1
            if columns > MOST_FEATURES:
                raise ValueError(f"a feature set can have at most {MOST_FEATURES:,} columns")
            if isinstance(feature, TargetMean) and self.label is None:
                raise ValueError(f"`{feature.name}` is a mean of the label, but the set has no `label`")
        return self


def checked(spec: object) -> FeatureSet:
    if not isinstance(spec, FeatureSet):
        raise unusable(
            f"the spec must be a FeatureSet, not {type(spec).__name__}", "pass the result of pj.FeatureSet(...)"
        )
    return spec
