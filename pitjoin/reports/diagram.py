"""Draws a `Diagram` in layers, so that every arrow runs from left to right and passes between the boxes."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from pitjoin.reports.blocks import Box, Diagram
from pitjoin.reports.values import shortened

BOX_WIDTH, BOX_HEIGHT, GAP, PITCH = 1.5, 0.46, 0.55, 0.62
"""In inches."""
LONGEST_NAME = 18
GREY = "#5d6878"
SOURCE, MADE, COLUMNS = ("#e8f0fa", "#2f6db5"), ("#fdf5e4", "#d9962b"), ("#e9f5f0", "#3a9278")
Slot = tuple[int, int]
"""A box's place in the diagram, and a layer: its own, or one that its arrows pass through."""


def draw_diagram(figure: Figure, diagram: Diagram, least_width: float) -> None:
    boxes = diagram.boxes
    layers = _layers(boxes)
    rows, step = _rows(boxes, layers), BOX_WIDTH + GAP
    inner = (max(layers) + 1) * step - GAP
    width, height = max(least_width, inner + 0.4), (max(rows.values()) + 1) * PITCH + 0.5
    figure.set_size_inches(width, height)
    left = (inner - width) / 2
    axes = figure.add_axes((0, 0, 1, 1), xlim=(left, left + width), ylim=(height - 0.45, -0.45), frame_on=False)
    axes.set(xticks=[], yticks=[])
    for index, box in enumerate(boxes):
        colours = COLUMNS if layers[index] == max(layers) else MADE if layers[index] else SOURCE
        _box(axes, box, layers[index] * step, rows[index, layers[index]] * PITCH, colours)
        for below in dict.fromkeys((*box.rows_from, *box.looks_up)):
            slots = [*((below, layer) for layer in range(layers[below], layers[index])), (index, layers[index])]
            path = _path([(layer * step, rows[place, layer] * PITCH) for place, layer in slots])
            style = "-" if below in box.rows_from else "--"
            axes.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=10, color=GREY, linestyle=style))
    if any(set(box.looks_up) - set(box.rows_from) for box in boxes):
        figure.text(0.99, 0.06 / height, "dashed: looked up", ha="right", color=GREY, fontsize=8.5)


def _layers(boxes: Sequence[Box]) -> list[int]:
    """Each box comes after all that it is made from. The boxes of columns share the last layer."""
    layers: list[int] = []
    for box in boxes:
        layers.append(1 + max((layers[below] for below in (*box.rows_from, *box.looks_up)), default=-1))
    is_end = [
        bool(layer) and box.kind not in ("Enrich", "Rollup", "Union") for box, layer in zip(boxes, layers, strict=True)
    ]
    last = 1 + max(layer for layer, end in zip(layers, is_end, strict=True) if not end)
    return [last if end else layer for layer, end in zip(layers, is_end, strict=True)]


def _rows(boxes: Sequence[Box], layers: Sequence[int]) -> dict[Slot, float]:
    """Each slot goes level with what leads to it, or as near below that as there is space."""
    rows: dict[Slot, float] = {}
    for layer in range(max(layers) + 1):
        wanted = {
            place: fmean([rows[below, layer - 1] for below in inputs] or [0])
            for place, inputs in _slots(boxes, layers, layer)
        }
        free = 0.0
        for place in sorted(wanted, key=wanted.__getitem__):
            rows[place, layer] = max(wanted[place], free)
            free = rows[place, layer] + 1
    return rows


def _slots(boxes: Sequence[Box], layers: Sequence[int], layer: int) -> Iterator[tuple[int, Sequence[int]]]:
    """The boxes in a layer and those whose arrows cross it, each with what leads to it from the layer before."""
    inputs = [(*box.rows_from, *box.looks_up) for box in boxes]
    yield from ((place, inputs[place]) for place in range(len(boxes)) if layers[place] == layer)
    read_later = {below for place, own in enumerate(inputs) if layers[place] > layer for below in own}
    yield from ((place, [place]) for place in sorted(read_later) if layers[place] < layer)


def _box(axes: Axes, box: Box, x: float, y: float, colours: tuple[str, str]) -> None:
    corner, shape = (x, y - BOX_HEIGHT / 2), "round,pad=0,rounding_size=0.06"
    axes.add_patch(FancyBboxPatch(corner, BOX_WIDTH, BOX_HEIGHT, shape, facecolor=colours[0], edgecolor=colours[1]))
    middle = x + BOX_WIDTH / 2
    axes.text(middle, y - 0.08, shortened(box.name, LONGEST_NAME), ha="center", va="center", fontsize=9)
    axes.text(middle, y + 0.11, box.kind, ha="center", va="center", color=GREY, fontsize=8)


def _path(slots: Sequence[tuple[float, float]]) -> Path:
    """From the right of the first slot to the left of the last: level through each slot, and curved between them."""
    points, codes = [(slots[0][0] + BOX_WIDTH, slots[0][1])], [Path.MOVETO]
    for x, y in slots[1:]:
        points += [(x - GAP / 2, points[-1][1]), (x - GAP / 2, y), (x - 0.1, y), (x + BOX_WIDTH, y)]
        codes += [Path.CURVE4, Path.CURVE4, Path.CURVE4, Path.LINETO]
    return Path([*points[:-1], slots[-1]], codes)
