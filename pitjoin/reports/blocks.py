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
    lead: bool = False
    """Whether it states the result, and so stands out on the page."""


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
    verbatim: bool = False
    """Whether the cells are the user's data, in which a backtick does not mark code."""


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
class FeatureTiming:
    """One feature's timing, in seconds."""

    name: str
    window: float | None
    """How far back it reads: None for all of history, 0 for the decision row."""
    lag: float
    rejected: bool


@dataclass(frozen=True)
class TimingChart:
    """A chart of each feature against the decision and the horizon."""

    title: str
    features: Sequence[FeatureTiming]
    horizon: float


@dataclass(frozen=True)
class Box:
    """A table in a `Diagram`, or the columns that read one."""

    name: str
    kind: str
    rows_from: Sequence[int] = ()
    looks_up: Sequence[int] = ()
    """Both hold the places of earlier boxes."""


@dataclass(frozen=True)
class Diagram:
    """A picture of what is made from what, from left to right."""

    title: str
    boxes: Sequence[Box]


Chart = Bars | Scatter | Lines | TimingChart | Diagram
Block = Heading | Paragraph | Findings | Grid | Chart
