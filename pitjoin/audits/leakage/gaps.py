"""How far one column is from what was known."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.differences import Mask, differs, floats, is_number
from pitjoin.reports.blocks import Block, Grid, Scatter
from pitjoin.storage.runtime.limits import thread_count

WORST = 3
POINTS = 600


@dataclass(frozen=True)
class Gap:
    """How another way of computing a column differs from its as-of values."""

    rows: int
    """How many rows differ."""
    share: float
    mean: float | None
    """The mean distance, over the rows that differ and have both numbers."""
    largest: float | None
    unknown: int
    """How many rows have a value where nothing was known."""
    worst: tuple[Mapping[str, Any], ...]
    """The rows furthest apart: their ids, then the two values."""

    @classmethod
    def between(
        cls, other: pa.ChunkedArray, as_of: pa.ChunkedArray, wrong: Mask, ids: pa.Table, other_name: str
    ) -> Self:
        places = np.flatnonzero(wrong)
        distances = np.full(len(places), np.nan)
        if len(places) and is_number(other.type) and is_number(as_of.type):
            with np.errstate(invalid="ignore"):
                distances = np.abs(floats(other) - floats(as_of))[places]
        measured = distances[~np.isnan(distances)]
        ranks = -np.fmax(distances, -1.0)
        few = np.argpartition(ranks, WORST)[:WORST] if len(places) > WORST else np.arange(len(places))
        worst = places[few[np.lexsort([few, ranks[few]])]]
        shown = zip(
            ids.take(worst).to_pylist(), other.take(worst).to_pylist(), as_of.take(worst).to_pylist(), strict=True
        )
        return cls(
            rows=len(places),
            share=len(places) / max(len(wrong), 1),
            mean=float(measured.mean()) if len(measured) else None,
            largest=float(measured.max()) if len(measured) else None,
            unknown=int((wrong & as_of.is_null().to_numpy(zero_copy_only=False)).sum()),
            worst=tuple({"row": row, other_name: theirs, "as_of": ours} for row, theirs, ours in shown),
        )


def percent(share: float) -> str:
    """A few rows in many never show as none, nor all but a few as all.

    >>> percent(0), percent(0.0001), percent(0.256)
    ('0.0%', '<0.1%', '25.6%')
    """
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def measure_gaps(other: pa.Table, as_of: pa.Table, ids: pa.Table, other_name: str) -> dict[str, tuple[Mask, Gap]]:
    """For each column of `other`, the rows where it is not what was known, and by how much."""

    def measured(name: str) -> tuple[Mask, Gap]:
        wrong = differs(other[name], as_of[name])
        return wrong, Gap.between(other[name], as_of[name], wrong, ids, other_name)

    with ThreadPoolExecutor(thread_count(None)) as pool:
        return dict(zip(other.column_names, pool.map(measured, other.column_names), strict=True))


def worst_rows(gaps: Mapping[str, Gap], other_name: str, most: int = 12) -> list[Block]:
    """The single worst row of each column; a lone column shows all of its own."""
    apart = sorted((pair for pair in gaps.items() if pair[1].rows), key=lambda pair: -pair[1].share)[:most]
    rows = [(name, worst) for name, gap in apart for worst in gap.worst[: WORST if len(apart) <= 2 else 1]]
    cells = [[name, *worst["row"].values(), worst[other_name], worst["as_of"]] for name, worst in rows]
    return (
        [Grid("Worst rows", ["column", *rows[0][1]["row"], other_name, "as-of"], cells, verbatim=True)] if rows else []
    )


def scatters(other: pa.Table, as_of: pa.Table, gaps: Mapping[str, Gap], other_name: str, most: int = 6) -> list[Block]:
    """A plot of the other values against the as-of ones, for the numeric columns that differ most often."""
    charts: list[Block] = []
    some = np.unique(np.linspace(0, len(as_of) - 1, min(POINTS, len(as_of))).astype(np.intp))
    for name in sorted((name for name, gap in gaps.items() if gap.mean), key=lambda name: -gaps[name].share)[:most]:
        x, y = floats(as_of[name].take(some)), floats(other[name].take(some))
        both = np.isfinite(x) & np.isfinite(y)
        charts.append(Scatter(name, x[both].tolist(), y[both].tolist(), ("as-of", other_name)))
    return charts
