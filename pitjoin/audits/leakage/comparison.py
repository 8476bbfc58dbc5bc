"""`compare`: each feature as of its decision, beside the plain group-by that it might have been."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pitjoin.audits.leakage.gaps import Gap, measure_gaps, scatters, worst_rows
from pitjoin.builds.execution import Run, execute
from pitjoin.builds.job import started
from pitjoin.findings import Finding, errors
from pitjoin.planning.readings import NAIVE
from pitjoin.reports.blocks import Bars, Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.timing import timing_blocks, who_writes
from pitjoin.rules.nodes import DECISION_TIME, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet

if TYPE_CHECKING:
    from pitjoin.audits.evaluation.scores import ThreeScores


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    naive: pa.Table
    as_of: pa.Table
    features: Mapping[str, Gap]
    findings: Sequence[Finding]
    _resolved: Resolved
    _rejected: Collection[Node]
    _estimator: Any

    @cached_property
    def scores(self) -> "ThreeScores | None":
        """Forward-in-time scores, fitted on first use. None without a label, or with too few rows to score it."""
        if (label := self._resolved.first_label) is None:
            return None
        from pitjoin.audits.evaluation.scores import three_scores

        return three_scores(
            self.naive,
            self.as_of,
            list(self.features),
            label=label.name,
            time=DECISION_TIME,
            known_at=label.known_at if self._resolved.has_clock(label) else None,
            estimator=self._estimator,
        )

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    @property
    def title(self) -> str:
        return f"`{self._resolved.spec.name}`: naive against as-of"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        rows = [
            [name, f"{gap.share:.1%}", gap.mean or "", gap.largest or "", f"{gap.unknown:,}"]
            for name, gap in self.features.items()
        ]
        header = ["feature", "rows that differ", "mean gap", "largest gap", "not yet known"]
        yield Grid(f"Over {len(self.as_of):,} decisions", header, rows)
        yield from worst_rows(self.features, "naive")
        if scores := self.scores:
            labels = ["naive (what it promises)", "as-of (an honest model)", "trained naive, scored as-of (production)"]
            metric, values = scores.naive.metric, [score.value for score in scores]
            title = f"Scored on {'a sample of ' * scores.naive.sampled}{scores.naive.rows:,} later decisions"
            yield Grid(title, ["table", metric], list(zip(labels, values, strict=True)))
            yield Bars("What the future was worth", labels, {metric: values}, metric)
        elif self._resolved.first_label:
            yield Paragraph("No model was scored: there are too few labelled rows on each side of a cut in time.")
        yield from scatters(self.naive, self.as_of, self.features, "naive")
        yield from timing_blocks(self._resolved, self._rejected)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self._resolved.spec.name,
            "rows": len(self.as_of),
            "features": self.features,
            "scores": self.scores and self.scores._asdict(),
            "findings": self.findings,
            "fields": who_writes(self._resolved),
        }


def compare(spec: FeatureSet, *, estimator: Any = None) -> Comparison:
    """Builds the table twice: as of each decision, and from today's data with no clocks or windows.

    A spec that is rejected as leaky is still compared, and its findings are listed.
    `estimator` is a scikit-learn model to take the scores with.
    """
    with started(spec, whole=True) as job:
        run = execute(job, leaks=True)
        job, plan, as_of = run.job, run.plan, run.table()
        naive_plan = job.plan(reading=NAIVE)
        naive = Run(job, naive_plan, job.runner.run(naive_plan.program)).table()
        job.database.check_unchanged()
    ids = as_of.select(list(plan.ids))
    features = naive.select([name for name, (node, _) in plan.written.items() if node.feature])
    gaps = {name: gap for name, (_, gap) in measure_gaps(features, as_of, ids, "naive").items()}
    return Comparison(naive, as_of, gaps, job.findings, job.resolved, job.faults.rejected(), estimator)
