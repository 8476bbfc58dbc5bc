"""The results of several specs, as one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pitjoin.findings import Finding
from pitjoin.reports.blocks import Block, Findings, Heading
from pitjoin.reports.report import Report


@dataclass(frozen=True, repr=False)
class Refused(Report):
    """Stands in for the result that a spec could not give."""

    name: str
    findings: Sequence[Finding]

    @property
    def title(self) -> str:
        return f"{self.name} could not be checked"

    @property
    def ok(self) -> bool:
        return False

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)

    def summary(self) -> dict[str, Any]:
        return {"name": self.name, "findings": self.findings}


@dataclass(frozen=True, repr=False)
class Combined(Report):
    reports: Sequence[Report]
    findings: Sequence[Finding]

    @property
    def title(self) -> str:
        return f"{sum(report.ok for report in self.reports)} of {len(self.reports)} specs pass"

    @property
    def ok(self) -> bool:
        return all(report.ok for report in self.reports)

    def blocks(self) -> Iterator[Block]:
        for report in self.reports:
            yield Heading(report.title)
            yield from report.blocks()

    def summary(self) -> dict[str, Any]:
        return {"findings": self.findings, "specs": [{"ok": report.ok, **report.summary()} for report in self.reports]}
