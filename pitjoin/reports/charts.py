"""Charts, drawn by Matplotlib as SVG. Text stays text, so the browser's fonts show every script."""

import re
import warnings
from collections.abc import Sequence
from datetime import timedelta
from io import StringIO
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pitjoin.reports.blocks import Bars, Chart, Diagram, Lines, Scatter, TimingChart
from pitjoin.reports.diagram import draw_diagram
from pitjoin.reports.values import shortened, shown
from pitjoin.specs.durations import duration

MOST_ROWS, MOST_LINES, MOST_POINTS, LONGEST_LABEL = 400, 8, 1000, 44
WIDTH = 10.0
BLUE, AMBER, RED, GREY, INK = "#2f6db5", "#d9962b", "#b9362c", "#5d6878", "#1c2430"
COLOURS = (BLUE, AMBER, "#3a9278", "#8460b0", RED, GREY, "#58b0d6", "#c76d9e")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pitjoin",
    "text.parse_math": False,
    "font.size": 9.5,
    "text.color": INK,
    "axes.axisbelow": True,
    "axes.edgecolor": "#c3cad4",
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e9edf2",
    "legend.frameon": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_MARKS = ("10m", "1h", "6h", "1d", "7d", "30d", "365d")


def as_svg(chart: Chart) -> str:
    """An `<svg>` element; empty if there is nothing to draw."""
    out = StringIO()
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure()
        match chart:
            case Bars() if len(chart.labels) and chart.series:
                _bars(figure, chart)
            case Lines() if len(chart.periods) and chart.series:
                _lines(figure, chart)
            case TimingChart() if chart.features:
                _timing(figure, chart)
            case Diagram() if chart.boxes:
                draw_diagram(figure, chart, WIDTH)
            case Scatter():
                _scatter(figure, chart)
            case _:
                return ""
        figure.savefig(out, format="svg")
    # Matplotlib's one style rule is for `*`, which would reach the whole page.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>", "", out.getvalue(), flags=re.DOTALL)
    return svg[svg.index("<svg") :]


def _label(name: object) -> str:
    return shortened(name, LONGEST_LABEL)


def _finite(values: Sequence[float | None]) -> NDArray[np.float64]:
    numbers = np.array(values, dtype=float)
    return np.where(np.abs(numbers) < 1e300, numbers, np.nan)


def _rows(figure: Figure, names: Sequence[str], colours: Sequence[str], pitch: float, total: int) -> Axes:
    """Axes with one named row for each of `names`, from the top down, `pitch` inches apart."""
    height = len(names) * pitch + 1.05
    figure.set_size_inches(WIDTH, height)
    labels = [
        figure.text(0, 0, _label(name), ha="right", va="center", color=colour)
        for name, colour in zip(names, colours, strict=True)
    ]
    longest = sorted(labels, key=lambda label: len(label.get_text().encode()))[-8:]
    left = min(0.55, max(label.get_window_extent().width for label in longest) / figure.bbox.width + 0.03)
    axes = figure.add_axes((left, 0.25 / height, 0.96 - left, len(names) * pitch / height))
    for row, label in enumerate(labels):
        label.set(position=(-0.012, row), transform=axes.get_yaxis_transform())
    axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.grid(axis="x")
    if total > len(names):
        figure.text(0.01, 1 - 0.6 / height, f"{len(names)} of {total:,} shown", color=GREY)
    return axes


def _legend(figure: Figure, names: Sequence[str], handles: Sequence[Any]) -> None:
    figure.legend(handles, [_label(name) for name in names], loc="upper right", ncols=5, fontsize=9)


def _bars(figure: Figure, chart: Bars) -> None:
    names, count = list(chart.labels)[:MOST_ROWS], len(chart.series)
    axes = _rows(figure, names, [INK] * len(names), 0.1 + 0.16 * count, len(chart.labels))
    thickness, legend = 0.72 / count, list(chart.series)
    handles: list[Any] = []
    for index, values in enumerate(chart.series.values()):
        lengths = _finite(values)[:MOST_ROWS]
        rows = np.arange(len(names)) + (index - (count - 1) / 2) * thickness
        handles.append(axes.barh(rows, np.nan_to_num(lengths), thickness * 0.92, color=COLOURS[index % len(COLOURS)]))
        for row, length in zip(rows, lengths, strict=True):
            text = shown(None if np.isnan(length) else float(length))
            axes.text(np.fmax(length, 0), row, f"\xa0{text}", va="center", color=GREY, fontsize=8.5)
    if chart.reference:
        handles.append(axes.axvline(chart.reference[1], color=INK, linestyle="--", linewidth=1))
        legend.append(chart.reference[0])
    axes.margins(x=0.08)
    axes.set_xlabel(shown(chart.axis))
    if len(legend) > 1:
        _legend(figure, legend, handles)


def _scatter(figure: Figure, chart: Scatter) -> None:
    figure.set(size_inches=(3.4, 3.1), layout_engine="constrained")
    axes = figure.add_subplot(xlabel=_label(chart.axes[0]), ylabel=_label(chart.axes[1]))
    x, y = _finite(chart.x), _finite(chart.y)
    drawn = np.flatnonzero(~np.isnan(x + y))
    drawn = drawn[:: 1 + len(drawn) // (MOST_POINTS + 1)]
    axes.plot(x[drawn], y[drawn], "o", color=BLUE, markersize=3.5, markeredgewidth=0, alpha=max(0.3, 1 - len(x) / 200))
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(ends, ends, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=ends, ylim=ends)
    axes.locator_params(nbins=4)
    axes.grid()


def _lines(figure: Figure, chart: Lines) -> None:
    figure.set(size_inches=(WIDTH, 3.4), layout_engine="constrained")
    axes = figure.add_subplot(ylabel=_label(chart.axis))
    series = {name: _finite(values) for name, values in chart.series.items()}
    names = sorted(series, key=lambda name: -np.nan_to_num(series[name]).max())[:MOST_LINES]
    handles = [axes.plot(series[name], ".-", color=colour)[0] for name, colour in zip(names, COLOURS, strict=False)]
    if chart.reference:
        handles.append(axes.axhline(chart.reference[1], color=INK, linestyle="--", linewidth=1))
        names.append(chart.reference[0])
    marks = range(0, len(chart.periods), 1 + len(chart.periods) // 7)
    axes.set_xticks(marks, [_label(chart.periods[mark]) for mark in marks])
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="y")
    title = f"highest {MOST_LINES} of {len(series)}" if len(series) > MOST_LINES else None
    figure.legend(handles, [_label(name) for name in names], loc="outside right upper", title=title)


def _position(seconds: float) -> float:
    """Distance from the decision, on a scale where minutes and years both show."""
    return float(np.log1p(seconds / 60))


def _timing(figure: Figure, chart: TimingChart) -> None:
    """To the left of the decision, the events that a feature reads; to the right, its lag against the horizon."""
    features = sorted(chart.features, key=lambda feature: not feature.rejected)[:MOST_ROWS]
    colours = [RED if feature.rejected else INK for feature in features]
    axes = _rows(figure, [feature.name for feature in features], colours, 0.235, len(chart.features))
    left = _position(max(86_400, *(feature.window or 0 for feature in features))) + 1.5
    right = _position(max(3600, chart.horizon, *(feature.lag for feature in features))) + 2.5
    rows = np.arange(len(features))
    starts = np.array([-left if feature.window is None else -_position(feature.window) for feature in features])
    lags = np.array([_position(feature.lag) for feature in features])
    own = rows[starts == 0]
    handles = {
        "events read": axes.hlines(rows, starts, np.maximum(starts, -lags), BLUE, linewidth=8),
        "decision row": axes.plot(np.zeros(len(own)), own, "o", color=BLUE, markersize=6, zorder=3)[0],
        "lag": axes.hlines(rows, 0, lags, AMBER, linewidth=8),
        f"horizon, {_duration(chart.horizon)}": axes.axvline(
            _position(chart.horizon), color=INK, linestyle="--", linewidth=1
        ),
    }
    if rejected := sum(feature.rejected for feature in features):
        handles["rejected"] = axes.hlines(rows[:rejected], 0, lags[:rejected], RED, linewidth=8)
        axes.plot(np.zeros(rejected), rows[:rejected], "o", color=RED, markersize=6, zorder=4)
    for row, feature in enumerate(features):
        words = (_duration(feature.lag) if feature.lag else None, "rejected" if feature.rejected else None)
        if note := "".join(f"\xa0\xa0{word}" for word in words if word):
            axes.text(lags[row], row, note, va="center", color=RED if feature.rejected else GREY, fontsize=8.5)
    axes.axvline(0, color=INK, linewidth=1.2)
    reaches = {name: _position(duration(name).total_seconds()) for name in _MARKS}
    marks = {-at: f"-{name}" for name, at in reaches.items() if at < left - 1}
    marks |= {at: f"+{name}" for name, at in reaches.items() if at < right}
    axes.set_xticks([-left, 0, *marks], ["all", "decision", *marks.values()])
    axes.set_xlim(-left, right)
    _legend(figure, list(handles), list(handles.values()))


def _duration(seconds: float) -> str:
    return shown(timedelta(seconds=seconds))
