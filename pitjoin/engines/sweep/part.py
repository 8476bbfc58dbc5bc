"""A few keys' decisions and facts, both sorted, and the run of decisions that sees each fact."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, gather, view, whole
from pitjoin.engines.sweep.keeping import Memo, kept
from pitjoin.engines.sweep.runs import Edge, Runs, seek
from pitjoin.engines.sweep.shares import Share
from pitjoin.engines.sweep.sorting import Sorting, equals, order_by
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import NEVER, Bounds, Lookup


class Order(NamedTuple):
    ranks: Array | None
    """The place of each fact by key, and then from oldest to newest; None if that is its number."""
    tied: Array
    """The facts that are equal in order to another, by their ranks."""
    groups: Array
    """For each of `tied`, a rising number that it shares with its equals."""


class Part(Memo):
    """Facts are numbered by key and, roughly, by event time. Whatever is worked out is kept for the next measure."""

    def __init__(self, lookup: Lookup, timeline: Timeline, edges: dict[str, Array], share: Share) -> None:
        super().__init__()
        self.lookup = lookup
        starts = timeline.starts[share.first : share.last + 1]
        self.starts: Array = starts - starts[0]
        self.t: Array = timeline.t[starts[0] : starts[-1]]
        self.edges = {name: ticks[starts[0] : starts[-1]] for name, ticks in edges.items()}
        self._facts = share.facts.combine_chunks()
        codes, event = view(self._facts["code"], np.int32) - share.first, view(self._facts["event"])
        self.sorting = Sorting(codes, event)
        self.codes, self.event = self.sorting.keys, self.sorting.ticks

    def values(self, name: str) -> Values:
        return self.once(("values", name), lambda: Values(self._column(name)))

    def mask(self, name: str) -> Array:
        """Where a BOOLEAN column is true."""
        return self.values(name).truths

    def runs(self, bounds: Bounds) -> Runs:
        """The decisions that see each fact within the edges of `bounds`."""
        runs = self._visible
        if bounds.reach is not None and not bounds.start:
            too_old = self._first_from(self.event, min(bounds.reach + 1, NEVER))
            runs = runs._replace(high=np.minimum(too_old, runs.high, out=too_old))
        for name, is_start in ((bounds.start, True), (bounds.end, False)):
            if name:
                runs = Edge(self.starts, self.edges[name]).narrow(runs, self.codes, self.event, is_start=is_start)
        return runs

    @kept
    def order(self) -> Order:
        places, rivals = self.sorting.close()
        if len(places) == 0:
            return Order(None, places, places)
        columns = [rivals, self.event[places], *(self.values(name).at(places).ranks for name in self.lookup.order[1:])]
        order = order_by(columns)
        ranks = np.arange(len(self.event))
        ranks[places[order]] = places
        tied, groups = equals(np.logical_and.reduce([column[order[1:]] == column[order[:-1]] for column in columns]))
        return Order(ranks, places[order[tied]], groups)

    def _column(self, name: str) -> pa.Array:
        column, order = self._facts[name], self.sorting.rough
        return whole(column) if order is None else gather(column, order)

    @kept
    def _visible(self) -> Runs:
        if self.lookup.delay is not None:
            return Runs(self._first_from(self.event, self.lookup.delay), self.starts[1:].take(self.codes))
        low = self._first_from(view(self._column("visible_from")))
        if self.lookup.expires:
            return Runs(low, self._first_from(view(self._column("visible_until"))))
        return Runs(low, self.starts[1:].take(self.codes))

    def _first_from(self, ticks: Array, offset: int = 0) -> Array:
        return seek(self.starts, self.t, self.codes, ticks, offset)
