"""How well one column predicts the label by itself, and how well noise does."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from pitjoin.audits.evaluation.targets import FOLDS, Target
from pitjoin.audits.tables.encoding import Floats, Rows
from pitjoin.storage.runtime.threads import each

SHUFFLES = 200
SMOOTHING = 5
MAX_BINS = 64
ROWS_IN_BIN = 50


class UnivariateScorer:
    """Scores columns against one label, on the same folds."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.outcomes = [outcome / outcome.max() for outcome in target.outcomes()]
        self.fold = np.empty(len(target.values), np.intp)
        for number, (_, held_out) in enumerate(target.folds()):
            self.fold[held_out] = number

    def score(self, values: Floats, category: bool) -> float:
        """The best of the column's plain order, in either direction, and the label's mean by value or bin."""
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks = _midranks(counts)[codes]
        blank = np.isnan(values)
        orders = [] if category else [ranks]
        if blank.any() and not category:
            orders.append(np.where(blank, ranks - len(ranks), ranks) + blank.sum())
        groupings = [codes] if len(counts) <= len(codes) * 0.9 or category else []
        if not category and len(counts) > (bins := int(np.clip(len(codes) // ROWS_IN_BIN, 3, MAX_BINS))):
            groupings.append(np.where(blank, bins, ranks * bins // len(ranks)).astype(np.intp))
        return float(np.mean([max(self._candidate_scores(orders, groupings, outcome)) for outcome in self.outcomes]))

    def floor(self, rows: Floats, categories: list[bool], threads: int = 1) -> float:
        """The best score among shuffled copies of the columns: at least one copy of each.

        Row numbers count as a column too, since they and the ids are held to the same floor.
        """
        random = np.random.default_rng(0)
        every = [*zip(rows.T, categories, strict=True), (np.arange(len(rows), dtype=float), False)]
        columns = islice(cycle(every), max(SHUFFLES, len(every)))
        shuffled = ((random.permutation(values), category) for values, category in columns)
        return max(each(lambda column: self.score(*column), shuffled, threads, ahead=2 * threads))

    def _candidate_scores(self, orders: list[Floats], groupings: list[Rows], outcome: Floats) -> Iterator[float]:
        chance = self.target.chance
        yield chance
        yield from (chance + abs(self.target.agreement(ranks, outcome) - chance) for ranks in orders)
        yield from (min(1, self.target.agreement(self._out_of_fold(codes, outcome), outcome)) for codes in groupings)

    def _out_of_fold(self, codes: Rows, outcome: Floats) -> Floats:
        """Each row's rank by the outcome's mean in its group, as learnt on the other folds.

        Ranks are taken within a fold: between folds they would run against the label that was left out.
        """
        width = int(codes.max()) + 1
        cells = self.fold * width + codes
        counts, sums = (np.bincount(cells, weights, FOLDS * width).reshape(FOLDS, -1) for weights in (None, outcome))
        other_counts, other_sums = counts.sum(axis=0) - counts, sums.sum(axis=0) - sums
        prior = other_sums.sum(axis=1, keepdims=True) / other_counts.sum(axis=1, keepdims=True)
        means = (other_sums + SMOOTHING * prior) / (other_counts + SMOOTHING)
        _, places = np.unique((means + 2 * np.arange(FOLDS)[:, None]).ravel(), return_inverse=True)
        ranks = _midranks(np.bincount(places, counts.ravel()))[places].reshape(FOLDS, -1)
        sizes = counts.sum(axis=1)
        return np.asarray(((ranks - _midranks(sizes)[:, None]) * (len(codes) / sizes)[:, None]).ravel()[cells])


def _midranks(counts: Floats | Rows) -> Floats:
    """The middle rank of each run of tied rows, from the runs' lengths."""
    return np.asarray(np.cumsum(counts) - counts / 2)
