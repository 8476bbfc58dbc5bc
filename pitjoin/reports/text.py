"""Blocks as plain text. Charts are for the page alone."""

from collections.abc import Iterable, Iterator
from io import StringIO

lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from pitjoin.findings import Code, Finding, printable
from pitjoin.reports.blocks import Block, Findings, Grid, Heading, Paragraph
from pitjoin.reports.values import is_figure, located, shown

UNBOUNDED = 1_000_000


def as_text(blocks: Iterable[Block], width: int = UNBOUNDED) -> str:
    """Grids fold their cells to fit `width`; nothing is ever cut short."""
    return "\n\n".join(_sections(blocks, width))


def _sections(blocks: Iterable[Block], width: int) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading(text) | Paragraph(text):
                yield printable(text)
            case Findings(findings):
                yield from map(printable, _paragraphs(map(located, findings)))
            case Grid(page_only=False) if block.rows:
                yield f"{shown(block.title)}\n{_grid(block, width)}".lstrip("\n")


def _paragraphs(findings: Iterable[Finding]) -> Iterator[str]:
    """One missing lag rejects every feature that reads its source, so those findings share a paragraph."""
    groups: dict[object, list[Finding]] = {}
    for index, finding in enumerate(findings):
        is_grouped = finding.code == Code.MISSING_LAG and finding.line and not finding.samples
        groups.setdefault((finding.file, finding.help) if is_grouped else index, []).append(finding)
    for first, *others in groups.values():
        also = [f"  also, at line {other.line}: {other.message}" for other in others]
        yield "\n".join([str(first), *also])


def _grid(grid: Grid, width: int) -> str:
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, *cells in zip(grid.header, *grid.rows, strict=True):
        table.add_column(Text(shown(name)), justify="right" if all(map(is_figure, cells)) else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(shown(cell)) for cell in row))
    out = StringIO()
    # Rich drops columns that it has no room for, so a very narrow terminal wraps lines instead.
    Console(file=out, width=max(width, 10 * len(grid.header)), color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
