"""What a probe found, column by column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pitjoin.findings import Finding, errors
from pitjoin.reports.blocks import Block, Findings, Grid
from pitjoin.reports.report import Report


@dataclass
class Change:
    changed: int = 0
    """On how many of the probed decisions the value changes once the future is taken away."""
    unstable: bool = False
    """It differs even between two runs on the same data, so nothing can be said of it."""
    example: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Probe(Report):
    columns: Mapping[str, Change]
    decisions: int
    """How many were probed."""
    findings: Sequence[Finding]

    @property
    def changed(self) -> list[str]:
        return [name for name, change in self.columns.items() if change.changed]

    @property
    def ok(self) -> bool:
        return not (errors(self.findings) or any(c.changed or c.unstable for c in self.columns.values()))

    @property
    def title(self) -> str:
        count = len(self.changed)
        return f"{count} column{'s read' if count != 1 else ' reads'} the future" if count else "No column changed"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        rows = [
            [
                name,
                "differs on every run" if c.unstable else c.changed,
                *(map(c.example.get, ("whole", "as_of")) if c.example else ("", "")),
            ]
            for name, c in self.columns.items()
        ]
        header = ["column", "decisions changed", "e.g. on whole sources", "as they stood"]
        yield Grid(f"{self.decisions:,} decisions, each on the sources as they stood", header, rows)

    def summary(self) -> dict[str, Any]:
        return {
            "decisions": self.decisions,
            "changed": self.changed,
            "columns": self.columns,
            "findings": self.findings,
        }
