"""Builds features for given decision rows, exactly one row for each."""

from typing import Any

import pyarrow as pa

from pitjoin.builds.building import build
from pitjoin.findings import unusable
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.features import TargetMean


def feature_names(spec: FeatureSet) -> list[str]:
    return [node.name for node in Resolved(spec).features if node.feature and not node.feature.hidden]


def for_any_rows(spec: FeatureSet) -> FeatureSet:
    """With no `keep` columns. `Decisions.where` is dropped too, unless a `TargetMean` needs it for history."""
    decisions = spec.decisions
    if not decisions.schedule:
        has_means = any(isinstance(feature, TargetMean) for feature in spec.features)
        decisions = decisions.model_copy(update={"keep": (), "where": decisions.where if has_means else None})
    return spec.model_copy(update={"decisions": decisions})


def row_for_row(spec: FeatureSet, rows: Any, count: int, limits: dict[str, Any] | None = None) -> pa.Table:
    table = build(for_any_rows(spec), decisions=rows, **limits or {}).to_arrow()
    if table.num_rows != count:
        raise unusable(
            f"only {table.num_rows:,} of the {count:,} rows are decisions of `{spec.name}`",
            "leave out the rows that fail `Decisions.where`, and all but the first version of each record",
        )
    return table
