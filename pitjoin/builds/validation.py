"""`validate`: everything that would stop a build, at once."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pitjoin.findings import Finding, PitjoinError, errors
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.timing import timing_blocks, who_writes
from pitjoin.rules.descriptions import described, described_tables
from pitjoin.rules.faults import Faults
from pitjoin.rules.registry import apply_rules
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.durations import rounded
from pitjoin.specs.feature_set import FeatureSet, checked
lazy from pitjoin.builds.cluster import started_on
lazy from pitjoin.builds.execution import attempt
lazy from pitjoin.builds.job import started
lazy from pitjoin.engines.spark.session import session_for

if TYPE_CHECKING:
    from pitjoin.builds.job import Job
    from pitjoin.checks.evidence import Arrivals


@dataclass(frozen=True, repr=False)
class Validation(Report):
    findings: Sequence[Finding]
    read_data: bool
    arrivals: Sequence[Arrivals]
    """The real lag of each source that records its arrivals."""
    _resolved: Resolved
    _faults: Faults

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    @property
    def title(self) -> str:
        return f"`{self._resolved.spec.name}` is {'valid' if self.ok else 'rejected'}"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        if self.arrivals:
            rows = [[a.source, *map(rounded, (a.declared, a.median, a.p99, a.worst))] for a in self.arrivals]
            yield Grid("Declared and real lag", ["source", "declared", "median", "p99", "worst"], rows)
        faults = len(errors(self.findings))
        counts = {"feature": len(self._resolved.features), "error": faults, "warning": len(self.findings) - faults}
        tally = ", ".join(f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
        yield Paragraph(f"{tally}. {'The spec and the data were' if self.read_data else 'Only the spec was'} checked.")
        yield from timing_blocks(self._resolved, self._faults.rejected())

    def summary(self) -> dict[str, Any]:
        return {
            "name": self._resolved.spec.name,
            "read_data": self.read_data,
            "findings": self.findings,
            "arrivals": self.arrivals,
            "columns": described(self._resolved),
            "tables": described_tables(self._resolved),
            "fields": who_writes(self._resolved),
        }


def validate(spec: FeatureSet, data: bool = True, *, spark: Any = None) -> Validation:
    """Checks the spec and, unless `data=False`, computes its table without writing it, so `build` then passes too.

    With a SparkSession as `spark`, that work is done on its cluster.
    """
    failures: Sequence[Finding] = ()
    if data:
        try:
            with _started(spec, spark) as job:
                job, run = attempt(job)
                return Validation(job.findings, True, run.arrivals if run else (), job.resolved, job.faults)
        except PitjoinError as error:
            failures = error.findings
    resolved = Resolved(checked(spec))
    faults = apply_rules(resolved)
    findings = [*failures, *(finding for finding in faults.findings() if finding not in failures)]
    return Validation(findings, False, (), resolved, faults)


def _started(spec: FeatureSet, spark: Any) -> AbstractContextManager[Job]:
    if spark is None:
        return started(spec)
    session = session_for(spark)
    return started_on(session, spec)
