"""Blocks as HTML. The template escapes every value; only the charts' SVG goes in as it is."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from pitjoin import __version__
from pitjoin.findings import printable
from pitjoin.reports.blocks import Block, Chart, Grid
from pitjoin.reports.values import is_figure, located, shown
lazy from pitjoin.reports.charts import as_svg

MOST_SCATTERS = 12


def as_html(title: str, ok: bool, blocks: Iterable[Block], *, whole: bool) -> str:
    """A `whole` document, or a fragment whose styles reach nothing outside it."""
    runs = [(kind.__name__, list(run)) for kind, run in groupby(blocks, type)]
    return _template().render(
        title=title, ok=ok, runs=runs, whole=whole, most_scatters=MOST_SCATTERS, version=__version__
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("pitjoin.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, printable=printable, located=located, figures=_figures, drawn=_drawn)
    return environment.get_template("page.html")


def _figures(grid: Grid) -> list[bool]:
    return [all(map(is_figure, cells)) for cells in zip(*grid.rows, strict=True)]


def _drawn(chart: Chart) -> str:
    return as_svg(chart)
