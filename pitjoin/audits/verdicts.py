"""What an audit found, column by column."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from pitjoin.audits.gaps import Gap, scatters, worst_rows
from pitjoin.findings import Finding, errors
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.timing import timing_blocks, who_writes
from pitjoin.rules.english import when_written
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, Node
from pitjoin.rules.resolution import Resolved

MOST_SIZED = 5
"""How many leaks get a model fitted without them."""


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["verified", "leak", "mismatch", "unverified"]
    why: str
    feature: str | None = None
    """The spec's name for the column."""
    reading: str | None = None
    """For a leak, the mistake that gives its values."""
    gap: Gap | None = None


@dataclass(frozen=True)
class Cost:
    """Forward-in-time scores of the audited table."""

    metric: str
    as_submitted: float
    without_leaks: float | None
    without: Mapping[str, float | None]
    """The score with each leak alone left out."""


@dataclass(frozen=True, repr=False)
class Audit(Report):
    columns: Mapping[str, Verdict]
    """By the table's own names."""
    findings: Sequence[Finding]
    rows: int
    """How many of the table's rows were paired with a decision."""
    _found: pa.Table
    _as_of: pa.Table
    _resolved: Resolved
    _rejected: Collection[Node]

    @property
    def ok(self) -> bool:
        return not errors(self.findings) and all(column.verdict == "verified" for column in self.columns.values())

    @property
    def title(self) -> str:
        return f"Audit against `{self._resolved.spec.name}`: {'every column is verified' if self.ok else 'not clean'}"

    @cached_property
    def cost(self) -> Cost | None:
        """What the leaks were worth, fitted on first use. None without a leak or a label that can be scored."""
        leaks, label = (
            [column.feature for column in self.columns.values() if column.verdict == "leak"],
            self._resolved.label,
        )
        if not (leaks and label):
            return None
        from pitjoin.audits.scores import forward_score

        clocks = [name for name in (DECISION_TIME, LABEL_KNOWN_AT, label.name) if name in self._as_of.column_names]
        features = [name for name in self._found.column_names if name in self._resolved.by_name]
        table = pa.table(
            {name: (self._as_of if name in clocks else self._found)[name] for name in (*features, *clocks)}
        )
        known_at = LABEL_KNOWN_AT if LABEL_KNOWN_AT in clocks else None

        def score(*without: str | None) -> Any:
            kept = [name for name in features if name not in without]
            return forward_score(table, None, kept, label=label.name, time=DECISION_TIME, known_at=known_at)

        if (whole := score()) is None:
            return None
        clean = score(*leaks)
        each = {str(leak): score(leak) if len(leaks) > 1 else clean for leak in leaks[:MOST_SIZED]}
        return Cost(whole.metric, whole.value, clean and clean.value, {name: s and s.value for name, s in each.items()})

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        rows = [[name, c.verdict, f"{c.gap.share:.1%}" if c.gap else "", c.why] for name, c in self.columns.items()]
        yield Grid(f"Over {self.rows:,} paired rows", ["column", "verdict", "wrong", "why"], rows)
        yield from map(Paragraph, self._statements())
        gaps = {column.feature: column.gap for column in self.columns.values() if column.feature and column.gap}
        yield from worst_rows(gaps, "table")
        yield from scatters(self._found, self._as_of, gaps, "table")
        yield from timing_blocks(self._resolved, self._rejected)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self._resolved.spec.name,
            "rows": self.rows,
            "columns": self.columns,
            "cost": self.cost,
            "statements": list(self._statements()),
            "findings": self.findings,
            "fields": who_writes(self._resolved),
        }

    def _statements(self) -> Iterator[str]:
        """Each leak as a statement about process: which field, what writes it and when; then what it was worth."""
        leaks = [(name, column) for name, column in self.columns.items() if column.verdict == "leak"]
        for name, column in leaks[:MOST_SIZED]:
            nodes = self._resolved.lineage([self._resolved.by_name[str(column.feature)]])
            reads = [(node, read) for node in nodes for read in node.reads]
            origin = ""
            if reads:
                node, read = max(
                    reads, key=lambda pair: (pair[1].timing.after_row, not pair[1].on_row, pair[1].use == "value")
                )
                writer = read.source.written_by(read.column) or "unknown"
                when = when_written(read.source, read.column, None if read.on_row else node.lag)
                origin = f" It comes from `{read.source.name}.{read.column}` (written by: {writer}; when: {when})."
            wrong = f"on {column.gap.share:.1%} of rows" if column.gap else ""
            worth = self._worth(str(column.feature))
            yield f"`{name}` holds what was not known at the decision, {wrong}.{origin}{worth}"
        if leaks:
            cost = self.cost
            several = cost and len(leaks) > 1 and cost.without_leaks is not None
            together = (
                f"Without all {len(leaks)} leaks, {cost.metric} is {cost.without_leaks:.3f}. "
                if cost and several
                else ""
            )
            yield f"{together}This is a defect of data selection, not of performance: no split would show it."

    def _worth(self, feature: str) -> str:
        if not self.cost or (without := self.cost.without.get(feature)) is None:
            return ""
        return f" {self.cost.metric} is {self.cost.as_submitted:.3f} with it and {without:.3f} without."
