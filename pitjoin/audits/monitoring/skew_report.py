"""How served features differ from rebuilt and from trained ones, and since when."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pitjoin.findings import Finding, errors
from pitjoin.reports.blocks import Block, Findings, Grid, Lines, Paragraph
from pitjoin.reports.report import Report
from pitjoin.specs.durations import spell

MAX_LINES = 6


@dataclass(frozen=True)
class Metric:
    """One figure for one column: over the whole log, and in each period."""

    overall: float
    by_period: Sequence[float | None]
    past: bool
    """Whether it passes its threshold, in a period or over the whole log."""
    periods_past: Sequence[datetime]
    """The start of each period in which it does."""


@dataclass(frozen=True)
class ColumnSkew:
    """A metric is None where there was nothing to compare the column with."""

    served: bool
    mismatch: Metric | None = None
    """The fraction of values that differ from the rebuilt ones."""
    shift: Metric | None = None
    """The population stability index against training."""
    blanks: Metric | None = None
    """The fraction of blank values."""
    training_blanks: float | None = None

    @property
    def since(self) -> datetime | None:
        """The start of the first period that is past a threshold."""
        metrics = filter(None, (self.mismatch, self.shift, self.blanks))
        return min((start for metric in metrics for start in metric.periods_past), default=None)


@dataclass(frozen=True)
class Limits:
    mismatch: float
    shift: float
    blanks: float


@dataclass(frozen=True, repr=False)
class Skew(Report):
    """A served log against the same rows rebuilt, and against training."""

    name: str
    rows: int
    training_rows: int
    period: timedelta
    periods: list[datetime]
    """The start of each period that has served rows; in UTC for zoned times."""
    limits: Limits
    columns: dict[str, ColumnSkew]
    findings: list[Finding]

    @property
    def title(self) -> str:
        return f"Serving skew of `{self.name}`"

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    def blocks(self) -> Iterator[Block]:
        periods = "1 period" if len(self.periods) == 1 else f"{len(self.periods):,} periods"
        yield Paragraph(
            f"{self.rows:,} served rows in {periods} of {spell(self.period)}, against the same "
            f"rows rebuilt and {self.training_rows:,} training rows. "
            + ("Nothing is past a threshold." if self.ok else "Serving does not match training.")
        )
        yield Findings(self.findings)
        header = ("column", "fraction that differs", "shift", "blank", "blank in training", "since")
        yield Grid("Columns", header, [(name, *_cells(column)) for name, column in self.columns.items()])
        if any(c.shift and not c.shift.past and c.shift.overall > self.limits.shift for c in self.columns.values()):
            yield Paragraph("A shift with no finding is within what sampling, or training's own periods, can explain.")
        yield from self._chart("mismatch", "Served values that differ from rebuilt ones", "fraction of rows")
        yield from self._chart("shift", "Shift from training", "population stability index")
        yield from self._chart("blanks", "Blank served values", "fraction of rows")

    def _chart(self, field: str, title: str, axis: str) -> Iterator[Block]:
        """The columns that are furthest out; the limit on blanks is on their change, so it has no line."""
        metrics = {name: metric for name, column in self.columns.items() if (metric := getattr(column, field))}
        worst = sorted(metrics, key=lambda name: (metrics[name].past, metrics[name].overall), reverse=True)
        series = {name: metrics[name].by_period for name in worst[:MAX_LINES] if metrics[name].overall}
        if series and len(self.periods) > 1:
            reference = None if field == "blanks" else ("threshold", getattr(self.limits, field))
            yield Lines(title, list(map(day_or_time, self.periods)), series, axis, reference)

    def summary(self) -> dict[str, Any]:
        columns = {name: vars(column) | {"since": column.since} for name, column in self.columns.items()}
        return vars(self) | {"columns": columns}


def day_or_time(start: datetime) -> str:
    return start.isoformat(" ").removesuffix(" 00:00:00")


def _cells(column: ColumnSkew) -> list[object]:
    figures = [metric.overall if metric else "" for metric in (column.mismatch, column.shift, column.blanks)]
    since = day_or_time(column.since) if column.since else "" if column.served else "not served"
    return [*figures, "" if column.training_blanks is None else column.training_blanks, since]
