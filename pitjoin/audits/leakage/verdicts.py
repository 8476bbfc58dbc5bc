"""What an audit found, column by column."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import pyarrow as pa

from pitjoin.audits.leakage.gaps import Gap, percent, scatters, worst_rows
from pitjoin.audits.leakage.mistakes import is_timed_join
from pitjoin.findings import Finding, errors
from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.timing import timing_blocks, who_writes
from pitjoin.rules.descriptions import when_written
from pitjoin.rules.lineage import Read
from pitjoin.rules.nodes import DECISION_TIME, ColumnNode, LabelBase, Node, TargetMeanNode
from pitjoin.rules.resolution import Resolved
lazy from pitjoin.audits.evaluation.scores import forward_score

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
    """The score without each leak, and without the leaks that it builds on or that build on it."""


@dataclass(frozen=True, repr=False)
class Audit(Report):
    columns: Mapping[str, Verdict]
    """By the table's own names."""
    findings: Sequence[Finding]
    rows: int
    """How many of the table's rows were paired with a decision."""
    _found: pa.Table
    _as_of: pa.Table
    _label: LabelBase | None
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
        leaks, label = list(self._leaks), self._label
        if not (leaks and label):
            return None
        clocks = [name for name in (DECISION_TIME, label.known_at, label.name) if name in self._as_of.column_names]
        features = [name for name in self._found.column_names if name in self._resolved.by_name]
        table = pa.table(
            {name: (self._as_of if name in clocks else self._found)[name] for name in (*features, *clocks)}
        )
        known_at = label.known_at if label.known_at in clocks else None

        @cache
        def score(*without: str) -> Any:
            kept = [name for name in features if name not in without]
            return forward_score(table, None, kept, label=label.name, time=DECISION_TIME, known_at=known_at)

        if (whole := score()) is None:
            return None
        clean = score(*leaks)
        each = {leak: score(*self._related_leaks(leak)) for leak in leaks[:MOST_SIZED]}
        return Cost(whole.metric, whole.value, clean and clean.value, {name: s and s.value for name, s in each.items()})

    @property
    def _leaks(self) -> dict[str, str]:
        """From the spec's name for each leak to the table's."""
        return {str(column.feature): name for name, column in self.columns.items() if column.verdict == "leak"}

    def _lineage(self, feature: str) -> list[Node]:
        return self._resolved.lineage([self._resolved.by_name[feature]])

    def _related_leaks(self, leak: str) -> list[str]:
        """The leaks that would still carry this one, itself included."""
        nodes = self._resolved.by_name
        return [
            other for other in self._leaks if nodes[other] in self._lineage(leak) or nodes[leak] in self._lineage(other)
        ]

    def blocks(self) -> Iterator[Block]:
        yield Paragraph(self._tally(), lead=True)
        yield Findings(self.findings)
        faults_first = sorted(self.columns.items(), key=lambda entry: entry[1].verdict == "verified")
        rows = [[name, c.verdict, percent(c.gap.share) if c.gap else "", c.why] for name, c in faults_first]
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
            "label": self._label and self._label.name,
            "cost": self.cost,
            "statements": list(self._statements()),
            "findings": self.findings,
            "fields": who_writes(self._resolved),
        }

    def _tally(self) -> str:
        counts = Counter[str](column.verdict for column in self.columns.values())
        words = {"leak": "read the future", "mismatch": "wrong in another way", "unverified": "could not be checked"}
        parts = [f"{counts[verdict]:,} {says}" for verdict, says in words.items() if counts[verdict]]
        return f"{counts['verified']:,} of {len(self.columns):,} columns verified{''.join(f'; {p}' for p in parts)}."

    def _statements(self) -> Iterator[str]:
        """Each leak as a statement about process: which field, what writes it and when; then what it was worth."""
        leaks = self._leaks
        for feature, name in list(leaks.items())[:MOST_SIZED]:
            gap = self.columns[name].gap
            wrong = f", on {percent(gap.share)} of rows" if gap else ""
            more = self._origin(feature) + self._worth(feature)
            yield f"`{name}` holds what was not known at the decision{wrong}.{more}"
        if leaks:
            together = ""
            if len(leaks) > 1 and self.cost and self.cost.without_leaks is not None:
                which = "both" if len(leaks) == 2 else f"all {len(leaks)}"
                together = f"Without {which} leaks, {self.cost.metric} is {self.cost.without_leaks:.3f}. "
            yield f"{together}This is a defect of data selection, not of performance: no split would show it."

    def _origin(self, feature: str) -> str:
        """The field that a leak most likely came through. It is not under a column that was verified."""
        verified = {column.feature for column in self.columns.values() if column.verdict == "verified"}
        nodes = [node for node in self._lineage(feature) if not node.owner and node.name not in verified]
        nodes += [node.label for node in nodes if isinstance(node, TargetMeanNode)]
        if not (reads := [(node, read) for node in nodes for read in self._resolved.reads(node)]):
            return ""
        joined = self.columns[self._leaks[feature]].reading == "today's join"
        node, read = max(reads, key=lambda pair: (joined and is_timed_join(pair[1].reader), _suspicion(*pair)))
        writer = read.source.written_by(read.column) or "unknown"
        when = when_written(read.source, read.column, node.own_lag if read.on_row else read.reader.lag)
        if node.is_label and not read.timing.after_row:
            when = "once the label is known"
        return f" It comes from `{read.source.name}.{read.column}` (written by: {writer}; when: {when})."

    def _worth(self, feature: str) -> str:
        if not self.cost or (without := self.cost.without.get(feature)) is None:
            return ""
        related = ", ".join(f"`{self._leaks[other]}`" for other in self._related_leaks(feature) if other != feature)
        also = f" it and {related}" if related else ""
        return f" {self.cost.metric} is {self.cost.as_submitted:.3f} with it and {without:.3f} without{also}."


def _suspicion(node: Node, read: Read) -> tuple[bool, ...]:
    """Ranks the fields under a leak: what is written late first, then labels, then history."""
    late = read.timing.after_row or read.timing.after_outcome or (isinstance(node, ColumnNode) and bool(node.own_lag))
    return late, node.is_label, not read.on_row, read.purpose == "value"
