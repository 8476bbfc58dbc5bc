"""What an update computed, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pitjoin.findings import Finding
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.values import nearby

_MOST_NAMED = 4


@dataclass(frozen=True)
class Recomputed:
    """One reason for which part of a table was computed."""

    why: str
    first_day: str
    last_day: str
    rows: int
    columns: Sequence[str] | None
    """None for whole rows."""


@dataclass(frozen=True, repr=False)
class Update(Report):
    name: str
    path: Path
    rows: int
    """In the whole table."""
    findings: Sequence[Finding]
    """The warnings. An error would have stopped the update."""
    seconds: float
    reasons: Sequence[Recomputed] = ()
    rows_computed: int = 0
    files_written: Sequence[str] = ()
    changed: bool = False
    """Whether any file of the table was written or removed."""

    @property
    def title(self) -> str:
        return f"Updated `{self.name}`" if self.changed else f"`{self.name}` is up to date"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        rows = [
            [
                " to ".join(dict.fromkeys((each.first_day, each.last_day))),
                f"{each.rows:,}",
                "all" if each.columns is None else some_of(each.columns),
                each.why,
            ]
            for each in self.reasons
        ]
        yield Grid("Computed", ["days", "rows", "columns", "why"], rows)
        yield Paragraph(
            f"Computed {self.rows_computed:,} of {self.rows:,} rows in {self.seconds:.2f} s, in {nearby(self.path)}"
        )

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}


def some_of(names: Sequence[str], quote: str = "") -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(quote + name + quote for name in names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
