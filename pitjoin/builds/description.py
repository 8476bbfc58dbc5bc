"""`describe`: each column in plain English, from a spec or from a built table's manifest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pitjoin.reports.blocks import Block, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.rules.descriptions import described
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet

if TYPE_CHECKING:
    from pitjoin.builds.built import Built


@dataclass(frozen=True, repr=False)
class Description(Report):
    name: str
    horizon: str
    columns: Sequence[Mapping[str, Any]]

    @property
    def title(self) -> str:
        return f"The columns of `{self.name}`"

    def blocks(self) -> Iterator[Block]:
        rows = [
            [
                column["name"] + " (hidden)" * (column["role"] == "hidden"),
                ". ".join(filter(None, [(column["description"] or "").rstrip(". "), column["definition"]])),
                column["event_time"] or "",
                column["lag"] or "",
                " <- ".join(filter(None, [", ".join(column["builds_on"]), ", ".join(column["sources"])])),
            ]
            for column in self.columns
        ]
        yield Grid("", ["column", "meaning", "event time", "lag", "comes from"], rows)
        yield Paragraph(f"The horizon is {self.horizon}: a feature with a longer lag is rejected.")

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "horizon": self.horizon, "columns": self.columns}


def describe(target: "FeatureSet | Built | str | os.PathLike[str]") -> Description:
    """Needs no source data."""
    if isinstance(target, FeatureSet):
        columns = [asdict(column) for column in described(Resolved(target), hidden=True)]
        return Description(target.name, target.decisions.model_dump(mode="json")["horizon"], columns)
    from pitjoin.builds.built import Built, load

    manifest = (target if isinstance(target, Built) else load(target)).manifest
    return Description(manifest["name"], manifest["spec"]["decisions"]["horizon"], manifest["columns"])
