"""The time rule: the first tick at which a row, a column or an ending can be known. It is written only here.

A lookup, the decision's own row and a label all ask this module. They differ only in the `Reading` that they pass.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.scalars import Render
from pitjoin.planning.templates import combined
from pitjoin.planning.timing.readings import AS_OF, Reading
from pitjoin.planning.timing.ticks import ALWAYS, NEVER, since_1970, stands_for_a_day
from pitjoin.rules.timing import Clock, Lag, ResolvedTable, TimedSource, Timing
from pitjoin.specs.data import COMMITTED_AT, REMOVED_AT
from pitjoin.specs.durations import Span
from pitjoin.specs.expressions import Expression


def binding_lags(lags: Iterable[Lag]) -> list[Lag]:
    """Without those that another is sure to outlast; of equal ones, the first stays.

    A month and 30 days both stay: either can be the longer.
    """
    distinct: dict[object, Lag] = {}
    for lag in lags:
        distinct.setdefault((lag.span, lag.batch, lag.table.zone, tuple(lag.table.holidays)), lag)

    def outlasts(ours: Lag, theirs: Lag) -> bool:
        same_calendar = (ours.table.zone, ours.table.holidays) == (theirs.table.zone, theirs.table.holidays)
        comparable = same_calendar or not (theirs.span.days or theirs.span.months or theirs.span.business_days)
        # From a later start, a span can end sooner: over a weekend, at a month's end, or as the clocks change.
        same_start = theirs.batch == ours.batch or not (theirs.batch or theirs.span)
        return comparable and same_start and ours.span.covers(theirs.span)

    kept: list[Lag] = []
    for lag in distinct.values():
        if not any(outlasts(other, lag) for other in kept):
            kept = [*(other for other in kept if not outlasts(lag, other)), lag]
    return kept


def known_after(binding: Binding, tick: str, lags: Iterable[Lag], more: int) -> str:
    """The tick at which all these lags, and `more` ticks, have passed since `tick`. NULL gives never."""
    waits = [
        calendar.published(tick, lag.batch, lag.span, more) if lag.batch else calendar.after(tick, lag.span, more)
        for lag in binding_lags(lags)
        if (calendar := binding.calendar(lag.table))
    ]
    return combined("greatest", waits, ALWAYS) if waits else f"later({tick}, {more})"


def fixed_wait(binding: Binding, lags: Iterable[Lag]) -> int | None:
    """The same wait in ticks, if it is the same after every event."""
    waits = [None if lag.batch else binding.calendar(lag.table).fixed(lag.span) for lag in binding_lags(lags)]
    return None if None in waits else max((wait for wait in waits if wait), default=0)


def longest_wait(binding: Binding, lags: Iterable[Lag]) -> int:
    """At least as many ticks as that wait can take. Engines drop facts by it, so it must never fall short."""
    waits = (
        calendar.longest_on_wall(lag.total) if lag.batch else calendar.longest(lag.span)
        for lag in lags
        if (calendar := binding.calendar(lag.table))
    )
    return max(waits, default=0)


@dataclass(frozen=True)
class Availability:
    """Each method gives SQL over one row of `table`. A time that is NULL never comes."""

    binding: Binding
    table: ResolvedTable
    reading: Reading = AS_OF
    own_lags: tuple[Span, ...] = ()
    """The reader's own, each of which holds wherever it is the longest."""
    render: Render = column
    settled: Mapping[Expression | None, str] = field(default_factory=dict)
    """Ticks that are worked out already, by their time; None is the event."""

    @property
    def strict(self) -> int:
        """1 where what is known at a tick can be used only after it."""
        return 0 if self.reading.own_instant else self.table.boundary.wait

    def lags(self, column_lag: Span | None = None) -> list[Lag]:
        """All that a time in this table must wait for."""
        if not self.reading.lags:
            return []
        if not self.reading.source_lag:
            return [Lag(span, self.table) for span in (*self.own_lags, column_lag) if span]
        stated = [span for span in (*self.own_lags, column_lag) if span is not None]
        return [Lag(span, base, base.spec.batch) for base in self.table.bases for span in (base.lag or Span(), *stated)]

    def wait(self, column_lag: Span | None = None) -> int | None:
        """The ticks from a time until a decision can use it, if that is always the same."""
        wait = fixed_wait(self.binding, self.lags(column_lag))
        return None if wait is None else wait + self.strict

    def tick(self, time: Expression, *, first: bool = False) -> str:
        """The last instant that a time could mean; with `first`, the first."""
        clock = self.binding.raw(self.table, time, self.render)
        if time.column in (COMMITTED_AT, REMOVED_AT):  # an instant, whatever the table's grain
            return self.binding.ticks.from_micros(since_1970(clock))
        first = first or (self.reading.own_day and stands_for_a_day(clock, self.table))
        return self.binding.ticks.of(clock, self.table, first=first)

    def is_set(self, time: Expression) -> str:
        """A condition: the time has a tick. It leaves out the zone, which is slow to apply."""
        return f"{since_1970(self.binding.raw(self.table, time, self.render))} IS NOT NULL"

    def began(self, time: Expression) -> str:
        """Ages count from the start of a day, though it is known only at its end. So does a decision on its own row."""
        return self.tick(time, first=self.reading.own_row or self.binding.is_daily(self.table, time))

    def after(self, tick: str, column_lag: Span | None = None) -> str:
        return known_after(self.binding, tick, self.lags(column_lag), self.strict)

    def time_of(self, clock: Clock) -> str | None:
        """The tick that a clock counts from; None if the table has no event."""
        if clock.at in self.settled:
            return self.settled[clock.at]
        if (time := clock.at or self.table.event) is None:
            return None
        if clock.through:
            return self.binding.ticks.following(self.binding.raw(self.table, time, self.render), self.table)
        return self.tick(time)

    def clock(self, clock: Clock) -> str:
        time = self.time_of(clock)
        return ALWAYS if time is None else self.after(time, clock.lag)

    def column(self, timing: Timing) -> str:
        if timing.undatable:
            return NEVER
        ticks = [self.clock(clock) for clock in timing.clocks]
        return combined("least", ticks, NEVER) if timing.earliest else combined("greatest", ticks, ALWAYS)

    def recorded(self, time: Expression) -> str:
        """An arrival or a commit says itself when it could be read, so no lag is added."""
        return f"later({self.tick(time)}, {self.strict})"

    def event(self, source: TimedSource) -> str | None:
        """The row's event, or for a deletion that has none, its arrival."""
        event = self.time_of(Clock(None))
        if not (event and source.tombstone and source.arrival):
            return event
        deletes = self.binding.condition(source, source.tombstone, self.render)
        return f"coalesce({event}, CASE WHEN {deletes} THEN {self.tick(source.arrival)} END)"

    def row(self, source: TimedSource) -> str:
        if self.reading.today:
            return ALWAYS
        if self.reading.own_row:
            return f"coalesce({self.tick(source.event, first=True)}, {ALWAYS})" if source.event else ALWAYS
        event = self.event(source)
        arrivals = [self.recorded(time) for time in (source.arrival, *source.commits[:1]) if time]
        copied = [self.clock(Clock(source.snapshot))] if source.snapshot and source.snapshot != source.event else []
        return combined("greatest", [self.after(event) if event else ALWAYS, *map(self.due, arrivals), *copied], ALWAYS)

    def due(self, tick: str) -> str:
        """For a label, a time that never comes holds nothing up."""
        if not self.reading.for_label or tick == ALWAYS:
            return tick
        return ALWAYS if tick == NEVER else f"coalesce(nullif({tick}, {NEVER}), {ALWAYS})"

    def over(self, render: Render) -> Availability:
        return replace(self, render=render)
