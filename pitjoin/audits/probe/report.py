"""What a probe found, column by column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pitjoin.findings import Code, Finding, errors, listed
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report


@dataclass(frozen=True)
class Change:
    changed: int = 0
    """On how many decisions the value was seen to change once the future was taken away."""
    unstable: bool = False
    """It differs even between two runs on the same data, so nothing can be said of it."""
    example: Mapping[str, Any] | None = None
    """One such `row`, with its value on the `whole` sources, and `as_of` the time `cut_at`."""
    source: str | None = None
    column: str | None = None
    """What the future came through. Where only the presence of later rows matters, it is their event time."""


@dataclass(frozen=True, repr=False)
class Probe(Report):
    columns: Mapping[str, Change]
    decisions: int
    """How many were compared."""
    findings: Sequence[Finding]
    runs: int
    """How often the code was run."""
    smallest_leak: Mapping[str, float]
    """By what a leak reads: on what share of rows it would have been caught 19 times in 20."""

    @property
    def changed(self) -> list[str]:
        return [name for name, change in self.columns.items() if change.changed]

    @property
    def ok(self) -> bool:
        return not (errors(self.findings) or any(c.changed or c.unstable for c in self.columns.values()))

    @property
    def title(self) -> str:
        if count := len(self.changed):
            return f"{count} column{'s read' if count != 1 else ' reads'} the future"
        if any(finding.code == Code.ROW_NEEDS_FUTURE for finding in self.findings):
            return "The future chooses the rows"
        return "No leak found" if self.ok else "The code could not be tested in full"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        if self.changed:
            header = ["column", "through", "rows seen", "for example", "on whole sources", "without the future"]
            yield Grid("Leaks", header, [_leak(name, self.columns[name]) for name in self.changed], verbatim=True)
        if unstable := [name for name, change in self.columns.items() if change.unstable]:
            yield Paragraph(f"Not tested, since two runs on the same data differ: {listed(unstable)}.")
        same = [name for name, change in self.columns.items() if not (change.changed or change.unstable)]
        compared = f"{self.decisions:,} decisions were compared, in {self.runs} runs of the code."
        yield Paragraph(f"{compared} Unchanged: {listed(same)}." if same else compared)
        if self.ok:
            rows = [[reach.replace("`", ""), _percent(share)] for reach, share in self.smallest_leak.items()]
            yield Grid("The smallest leak that it would catch 19 times in 20", ["one that reads", "on rows"], rows)

    def summary(self) -> dict[str, Any]:
        return {
            "decisions": self.decisions,
            "runs": self.runs,
            "changed": self.changed,
            "columns": self.columns,
            "smallest_leak": self.smallest_leak,
            "findings": self.findings,
        }


def _leak(name: str, change: Change) -> list[object]:
    example = change.example or {}
    through = ".".join(filter(None, (change.source, change.column))) or "not traced"
    row = ", ".join(f"{column}={value}" for column, value in example["row"].items())
    return [name, through, f"{change.changed:,}", row, example["whole"], example["as_of"]]


def _percent(share: float) -> str:
    """Rounded up, so that it claims no more than was tested."""
    return "not tested" if share >= 1 else f"{math.ceil(share * 10_000) / 100:g}%"
