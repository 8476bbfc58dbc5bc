"""A few keys' decisions and facts, both sorted, and the run of decisions that sees each fact."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.aggregation.runs import Edge, Runs, later, seek
from pitjoin.engines.sweep.arrays import Array, view, whole, widened
from pitjoin.engines.sweep.gathering import gather
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.memo import Memo
from pitjoin.engines.sweep.payload.table import Payload
from pitjoin.engines.sweep.sorting import Sorting, equals, looked_up, order_by
from pitjoin.engines.sweep.timeline import SortedDecisions
from pitjoin.engines.sweep.values import Values
from pitjoin.planning.steps import NEVER, Bounds


class Order(NamedTuple):
    ranks: Array | None
    """The place of each fact by key, and then from oldest to newest; None if that is its number."""
    tied: Array
    """The facts that are equal in order to another, by their ranks."""
    groups: Array
    """For each of `tied`, a rising number that it shares with its equals."""


class Part(Memo):
    """Facts are numbered by key and, roughly, by event time. Whatever is worked out is kept for the next measure."""

    def __init__(
        self, layout: Layout, payload: Payload, decisions: SortedDecisions, edges: Mapping[str, Array], facts: pa.Table
    ) -> None:
        super().__init__()
        self.layout, self.lookup, self.payload, self.edges, self.facts = layout, layout.lookup, payload, edges, facts
        self.starts, self.t = decisions.starts, decisions.t
        self.places: Array | None = None
        """Where each of `decisions` is in `t`, if they had to be put in another order."""
        if (own_time := edges.get(self.lookup.own_time or "")) is not None:
            self._put_in_order(own_time)
        self.sorting = Sorting(view(facts["code"], np.int32) - decisions.first_code, view(facts["event"]))
        self.codes, self.event = self.sorting.keys, self.sorting.ticks
        self.earlier_folds: dict[Hashable, Array] | None = None
        """Where the facts are one portion of those that the decisions see: the folds of the portions so far."""

    def values(self, name: str) -> Values:
        return self.once(("values", name), lambda: Values(self._column(name)))

    def mask(self, name: str, *, nulls: bool = False) -> Array:
        """Where a BOOLEAN column is true; or with `nulls`, where a column that is not carried has a value."""
        column, bit = self.layout.bit(name, nulls=nulls)
        return (self.once(column, lambda: view(self._column(column), np.uint8)) & bit).astype(bool)

    def valid(self, name: str) -> Array | None:
        """Where a column is not NULL; None if that is everywhere."""
        if name in self.layout.carried:
            return self.values(name).valid
        return self.once(("valid", name), lambda: None if (valid := self.mask(name, nulls=True)).all() else valid)

    def output(self, name: str, facts: Array) -> pa.Array:
        """A column's values in these facts, or their row numbers if it is in the payload; NULL for a fact of -1."""
        return gather(self.values(self.layout.row_column(name) if name in self.layout.payload else name).array, facts)

    def tied_ranks(self, name: str) -> Array:
        """For each fact of `order.tied`, a number that among its equals rises with a column's value."""
        _, tied, groups = self.order
        if name in self.layout.carried:
            return self.values(name).at(tied).ranks
        return self.payload.column(name).ranks(view(self.values(self.layout.row_column(name)).array)[tied], groups)

    def runs(self, bounds: Bounds) -> Runs:
        """The decisions that see each fact within the edges of `bounds`."""
        runs = self._visible
        if bounds.reach is not None and not bounds.start and self.places is not None:
            runs = self._times.narrow(runs, self.codes, later(self.event, bounds.reach), is_start=True)
        elif bounds.reach is not None and not bounds.start:
            too_old = self._first_from(self.event, min(bounds.reach + 1, NEVER))
            runs = runs._replace(high=np.minimum(too_old, runs.high, out=too_old))
        for name, is_start in ((bounds.start, True), (bounds.end, False)):
            if name:
                runs = Edge(self.starts, self.edges[name]).narrow(runs, self.codes, self.event, is_start=is_start)
        return runs

    @cached_property
    def exact_event(self) -> Array:
        return self.event if self.lookup.exact_event == "event" else view(self._column(self.lookup.exact_event))

    @cached_property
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
        column, order = widened(self.facts[name]), self.sorting.rough
        return whole(column) if order is None else gather(column, order)

    def _put_in_order(self, own_time: Array) -> None:
        """Decisions from the last days of a long month can all be due on one day. In that order, edges would zigzag."""
        if np.isin(np.flatnonzero(own_time[1:] < own_time[:-1]) + 1, self.starts).all():
            return
        order = order_by([np.arange(len(self.starts) - 1).repeat(np.diff(self.starts)), own_time])
        self.t, self.edges = self.t[order], {name: ticks[order] for name, ticks in self.edges.items()}
        self.places = order.argsort()

    @cached_property
    def _times(self) -> Edge:
        return Edge(self.starts, self.t)

    def _visible_at_any_times(self) -> Runs:
        delay, runs = self.lookup.delay, Runs(self.starts.take(self.codes), self._key_ends())
        first = view(self._column("visible_from")) if delay is None else later(self.event, delay)
        runs = self._times.narrow(runs, self.codes, first - 1, is_start=False)
        if delay is None and self.lookup.expires:
            return self._times.narrow(runs, self.codes, view(self._column("visible_until")) - 1, is_start=True)
        return runs

    @cached_property
    def _visible(self) -> Runs:
        if self.places is not None:
            return self._visible_at_any_times()
        if self.lookup.delay is not None:
            return Runs(self._first_from(self.event, self.lookup.delay), self._key_ends())
        low = self._first_from(view(self._column("visible_from")))
        return Runs(
            low, self._first_from(view(self._column("visible_until"))) if self.lookup.expires else self._key_ends()
        )

    def _key_ends(self) -> Array:
        return looked_up(self.starts, self.codes)

    def _first_from(self, ticks: Array, offset: int = 0) -> Array:
        return seek(self.starts, self.t, self.codes, ticks, offset)
