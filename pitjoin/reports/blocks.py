"""What a report is made of. Blocks hold plain values; escaping is the renderers' job."""

from collections.abc import Sequence
from dataclasses import dataclass

from pitjoin.findings import Finding


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Findings:
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    """Floats are rounded for display, and None shows as NULL."""
    page_only: bool = False
    """Left out of the terminal."""


@dataclass(frozen=True)
class Bars:
    """A chart with one group of bars for each label."""

    title: str
    labels: Sequence[str]
    series: dict[str, Sequence[float | None]]
    axis: str
    reference: tuple[str, float] | None = None
    """A named line, such as the floor that noise reaches."""


@dataclass(frozen=True)
class Scatter:
    """A chart of two readings of the same rows, against the line where they agree."""

    title: str
    x: Sequence[float]
    y: Sequence[float]
    axes: tuple[str, str]


@dataclass(frozen=True)
class Lines:
    """A chart of figures by period."""

    title: str
    periods: Sequence[str]
    series: dict[str, Sequence[float | None]]
    axis: str
    reference: tuple[str, float] | None = None


@dataclass(frozen=True)
class Span:
    """One feature's timing, in seconds."""

    name: str
    window: float | None
    """How far back it reads: None for all of history, 0 for the decision row."""
    lag: float
    rejected: bool


@dataclass(frozen=True)
class Timeline:
    """A chart of each feature against the decision and the horizon."""

    title: str
    spans: Sequence[Span]
    horizon: float


Chart = Bars | Scatter | Lines | Timeline
Block = Heading | Paragraph | Findings | Grid | Chart
