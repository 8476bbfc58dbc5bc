"""How small a leak the cuts would probably have caught."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta

import numpy as np

from pitjoin.audits.probe.arrays import Ticks
from pitjoin.audits.probe.cuts import Padding
from pitjoin.audits.probe.links import Link
from pitjoin.audits.probe.trials import Trial
from pitjoin.audits.tables.differences import Mask

CONFIDENCE = 0.95
_REACHES = {"an hour": timedelta(hours=1), "a day": timedelta(days=1), "30 days": timedelta(days=30)}


def by_next_row(trials: Sequence[Trial], links: Iterable[Link], given: Mask) -> dict[str, float]:
    """For each thing that a leak might read, the share of the rows `given` on which it would probably have shown.

    A decision was tested against a thing if some run compared its row while that thing was hidden. The leaking rows
    are taken to lie at random, so the aimed cuts get no credit for their aim.
    """
    shares = {}
    for link in links:
        name, following, tested = link.history.source.name, link.next_rows, np.zeros_like(given)
        if not (following >= 0).any():
            continue
        for trial in trials:
            tested |= trial.difference.kept & ~trial.tables.rows[name][following]
        reach = f"the next row of `{name}`" + (f" with the same `{link.key}`" if link.key else "")
        shares[reach] = _share(tested, given & (following >= 0), given)
    return shares


def by_distance(
    trials: Sequence[Trial], times: Ticks, given: Mask, span: Callable[[timedelta], int]
) -> dict[str, float]:
    """The same, for a leak that reads what became known at least so long after its decision."""
    shares = {}
    for reach, length in _REACHES.items():
        tested = np.zeros_like(given)
        for trial in (trial for trial in trials if trial.cut.padding is not Padding.LABELS):
            tested |= trial.difference.kept & (times[trial.cut.decision] - times < span(length))
        shares[f"anything {reach} or more ahead"] = _share(tested, given, given)
    return shares


def _share(tested: Mask, able: Mask, given: Mask) -> float:
    """Of the rows `able` to leak, so many must do so for one to be among those `tested`; 1 if all would not do."""
    if not (tested & able).any():
        return 1.0
    missed = 1 - tested[able].mean()
    rows = math.ceil(math.log(1 - CONFIDENCE) / math.log(missed)) if missed else 1
    return min(rows, int((able & ~tested).sum()) + 1) / int(given.sum())
