"""Which task of a lookup each decision and fact goes to.

Decisions are laid on one line, by the hash of their key and then by time, and the line is cut into parts that fit a
task. Most cuts fall between keys. A busy key is also cut by time, and its facts go to every part that can see them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pitjoin.engines.memory import list_length
from pitjoin.engines.spark.tasks import split_rows
from pitjoin.engines.sweep.arrays import Array, to_arrow, view
from pitjoin.engines.sweep.budget import Costs
from pitjoin.engines.sweep.scheduling import lifetimes
from pitjoin.planning.queries import key_names, moved
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup
from pitjoin.storage.runtime.database import Database


def hashes(database: Database, lookup: Lookup, table: pa.Table) -> Array:
    keys = ", ".join(["0", *key_names(lookup)])
    return view(database.arrow(f"SELECT (hash({keys}) >> 1)::BIGINT FROM {database.register('hashed', table)}")[0])


@dataclass(frozen=True)
class Routes:
    cuts: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """In order, the hash and the tick at which each part but the first begins."""
    span: tuple[int, int] = ALWAYS, NEVER
    """Holds every decision."""

    @property
    def parts(self) -> int:
        return len(self.cuts) + 1

    @classmethod
    def planned(
        cls,
        database: Database,
        lookup: Lookup,
        budget: int,
        decisions: pa.Table,
        facts: pa.Table,
        span: tuple[int, int],
    ) -> Routes:
        """From a sample of both sides, and the same fraction of a task's bytes."""
        ours, theirs = hashes(database, lookup, decisions), hashes(database, lookup, facts)
        keys, codes = np.unique(np.concatenate([ours, theirs]), return_inverse=True)
        costs, results = Costs.of(lookup), 80 + 8 * sum(map(list_length, lookup.measures))
        each = costs.decision + results, costs.part(0, 1, 0) + 2.5 * facts.nbytes / (len(facts) or 1)
        weights = np.repeat(each, [len(ours), len(theirs)])
        loads = np.bincount(codes, weights)
        even = loads.sum() / max(np.ceil(loads.sum() / budget), 1)
        middles = (loads.cumsum() - loads / 2) // even
        cuts = [(key, ALWAYS) for key in keys[1:][np.diff(middles) > 0]]
        for key in np.intersect1d(keys[loads > budget], ours):
            ticks, own = view(decisions["t"])[ours == key], facts.filter(to_arrow(theirs == key))
            cuts += [(key, tick) for tick in _time_cuts(ticks, lifetimes(lookup, own), each, budget)]
        return cls(np.array(sorted(cuts), np.int64).reshape(-1, 2), span)

    def decisions(self, database: Database, lookup: Lookup, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return split_rows(table, self._part(hashes(database, lookup, table), view(table["t"])))

    def facts(self, database: Database, lookup: Lookup, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        keys = hashes(database, lookup, table)
        if (self.cuts[:, 1] == ALWAYS).all():
            return split_rows(table, np.searchsorted(self.cuts[:, 0], keys, side="right"))
        seen = database.arrow(f"SELECT {_seen(lookup)} FROM {database.register('routed', table)}")
        first, last = (self._part(keys, view(ticks)) for ticks in seen.columns)
        copies = np.maximum(last - first + 1, 0)
        parts = np.arange(copies.sum()) + np.repeat(first - (copies.cumsum() - copies), copies)
        return split_rows(table, parts, np.repeat(np.arange(len(table)), copies))

    def _part(self, keys: Array, ticks: Array) -> Array:
        """Ranks among the cuts' own hashes and ticks are small enough to be searched as one number."""
        cut_keys, cut_ticks = np.unique(self.cuts[:, 0]), np.unique(self.cuts[:, 1])

        def on_line(keys: Array, ticks: Array) -> Array:
            rank = np.searchsorted(cut_keys, keys, side="left") + np.searchsorted(cut_keys, keys, side="right")
            return rank * (len(cut_ticks) + 1) + np.searchsorted(cut_ticks, ticks, side="right")

        return np.searchsorted(on_line(*self.cuts.T), on_line(keys, ticks), side="right")


def interval(lookup: Lookup) -> dict[str, str]:
    """A fact's `visible_from` and `visible_until`, which are not sent where they go without saying."""
    if lookup.delay is None:
        return {"visible_from": "visible_from", "visible_until": "visible_until" if lookup.expires else "never()"}
    return {"visible_from": moved("event", lookup.delay), "visible_until": "never()"}


def _seen(lookup: Lookup) -> str:
    """The first and last tick at which a fact counts toward some measure."""
    visible_from, visible_until = interval(lookup).values()
    too_old = NEVER if lookup.reach is None else moved("event", lookup.reach)
    return f"{visible_from}, least({visible_until} - 1, {too_old})"


def _time_cuts(ticks: Array, seen: tuple[Array, Array], each: tuple[float, float], budget: int) -> Iterator[int]:
    """The tick at which each of a busy key's parts begins, but the first. `each` is the bytes of a decision and a fact.

    Where one instant alone sees too many facts, a part takes half as many again, so the work stays linear.
    """
    cuts, repeats = np.unique(ticks, return_counts=True)
    for_decisions = np.cumsum(repeats) * each[0]
    opened = for_decisions + each[1] * np.sort(seen[0]).searchsorted(cuts, side="right")
    closed = np.append(0, for_decisions[:-1]) + each[1] * np.sort(np.maximum(*seen)).searchsorted(cuts)
    first = 0
    while True:
        allowed = max(budget, 1.5 * (opened[first] - closed[first]))
        first = max(first + 1, int(opened.searchsorted(closed[first] + allowed, side="right")))
        if first == len(cuts):
            return
        yield int(cuts[first])
