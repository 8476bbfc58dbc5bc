"""`describe`: each column in plain English, from a spec or from a built table's manifest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pitjoin.reports.blocks import Block, Grid, Heading, Paragraph
from pitjoin.reports.lineage import lineage
from pitjoin.reports.report import Report
from pitjoin.rules.descriptions import described, described_tables
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet
lazy from pitjoin.builds.built import Built, load


@dataclass(frozen=True, repr=False)
class Description(Report):
    name: str
    horizon: str
    columns: Sequence[Mapping[str, Any]]
    tables: Sequence[Mapping[str, Any]] = ()
    """The made tables, each after those that it is made from."""

    @property
    def title(self) -> str:
        return f"The columns of `{self.name}`"

    def blocks(self) -> Iterator[Block]:
        rows = [
            [
                f"{column['name']} (hidden)" if column["role"] == "hidden" else column["name"],
                ". ".join(filter(None, [(column["description"] or "").rstrip(". "), column["definition"]])),
                column["event_time"] or "",
                column["lag"] or "",
                " <- ".join(filter(None, [", ".join(column["builds_on"]), ", ".join(column["sources"])])),
            ]
            for column in self.columns
        ]
        yield Grid("", ["column", "meaning", "event time", "lag", "comes from"], rows)
        if self.tables:
            yield lineage(self.columns, self.tables)
        for table in self.tables:
            looks_up = ", ".join(f"`{name}`" for name in table["looks_up"])
            yield Heading(f"`{table['name']}` ({table['kind']})")
            yield Paragraph(f"{table['definition']} It looks up {looks_up}." if looks_up else table["definition"])
            if table["columns"]:
                yield Grid("", ["column", "meaning"], list(table["columns"].items()))
        yield Paragraph(f"The horizon is {self.horizon}: a feature with a longer lag is rejected.")

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "horizon": self.horizon, "columns": self.columns, "tables": self.tables}


def describe(target: FeatureSet | Built | str | os.PathLike[str]) -> Description:
    """Needs no source data."""
    if isinstance(target, FeatureSet):
        resolved = Resolved(target)
        columns = [asdict(column) for column in described(resolved, hidden=True)]
        tables = [asdict(table) for table in described_tables(resolved)]
        return Description(target.name, target.decisions.model_dump(mode="json")["horizon"], columns, tables)
    manifest = (target if isinstance(target, Built) else load(target)).manifest
    return Description(
        manifest["name"], manifest["spec"]["decisions"]["horizon"], manifest["columns"], manifest.get("tables", ())
    )
