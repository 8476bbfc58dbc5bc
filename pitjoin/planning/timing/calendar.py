"""Moves ticks by spans. This is the one place that knows what a month, a local day or a business day is."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

from pitjoin.planning.templates import fill
from pitjoin.planning.timing.ticks import Ticks, in_zone, let
from pitjoin.specs.durations import DAY, MICROSECOND, PERIODS, ZERO, Period, Span
from pitjoin.specs.quoting import identifier, literal

_DAY = DAY // MICROSECOND
_MONDAY = (date(1, 1, 1) - date(1970, 1, 1)).days * _DAY
"""A Monday before every real time, from which weekdays are counted."""
_REAL = 2**60
"""Microseconds further from 1970 than this stand for never or always, and do not move."""
_EVEN = {"hour": _DAY // 24, "day": _DAY, "week": 7 * _DAY}
"""The periods that always have one length on a wall clock."""
_CLOCK_CHANGES = timedelta(hours=26)
"""The most by which a zone's offsets differ."""


@dataclass(frozen=True)
class Calendar:
    """Each method takes and gives SQL for a tick. Between the two, a *wall time* is in microseconds."""

    ticks: Ticks
    zone: str | None = None
    holidays: tuple[date | str, ...] = ()

    def fixed(self, span: Span) -> int | None:
        """The span in ticks, if it has one length on this calendar."""
        varies = span.months or span.business_days or (span.days and self._changes)
        return None if varies else self.ticks.span(span.longest)

    def longest(self, span: Span) -> int:
        """At least as many ticks as the span can take."""
        if (fixed := self.fixed(span)) is not None:
            return fixed
        days, closed = 0, self._closed_days
        while span.business_days and (needed := span.longest.days + 3 + 3 * _most_within(closed, days)) > days:
            days = needed
        return self.ticks.span(max(span.longest, days * DAY) + _CLOCK_CHANGES)

    def longest_on_wall(self, span: Span) -> int:
        """The same where hours count on the wall clock too, as in `published`."""
        is_stretched = self._changes and self.fixed(span) is not None
        return self.longest(span) + (self.ticks.span(_CLOCK_CHANGES) if is_stretched else 0)

    def after(self, tick: str, span: Span, more: int = 0) -> str:
        """When something is known, `span` and `more` ticks after `tick`. NULL gives never."""
        if (fixed := self.fixed(span)) is not None:
            return f"later({tick}, {fixed + more})"
        on_wall, pauses = replace(span, elapsed=ZERO), int(bool(span.business_days))
        rest = self.ticks.span(span.elapsed) + more
        return self._on_wall(tick, lambda wall: self._moved(wall, on_wall), "later_reading", pauses=pauses, then=rest)

    def published(self, tick: str, batch: Period, lag: Span, more: int = 0) -> str:
        """The same, counted wholly on the wall clock from the last instant of the period that holds `tick`."""

        def release(wall: str) -> str:
            return self._moved(self._moved(_start_of(batch, wall), PERIODS[batch]), lag)

        midnight = batch != "hour" and not lag.elapsed % DAY
        return self._on_wall(tick, release, "first_reading" if midnight else "later_reading", whole=True, then=more - 1)

    def edge(self, tick: str, span: Span, *, back: bool, align: Period | None = None) -> str:
        """A window's edge, `span` from `tick` or from the start of its period."""
        sign, rest = "earlier" if back else "later", self.ticks.span(span.elapsed)
        if align == "hour":
            tick, align = self._start_of_hour(tick), None
        if not align and (fixed := self.fixed(span)) is not None:
            return f"{sign}({tick}, {fixed})" if fixed else tick

        def move(wall: str) -> str:
            return self._moved(
                _start_of(align, wall) if align else wall, replace(span, elapsed=ZERO), -1 if back else 1
            )

        pauses = 0 if not span.business_days else -1 if back else 1
        moved = self._on_wall(tick, move, "first_reading", whole=bool(align), pauses=pauses)
        return f"{sign}({moved}, {rest})" if rest else moved

    def scheduled(self, start: str, wall: str | None, period: Span, number: str) -> str:
        """Decision `number` of a schedule. `wall` is its start as a wall time, if it was given as one."""
        if (fixed := self.fixed(period)) is not None:
            return f"({start} + {number} * {fixed})"
        wall = wall or in_zone("wall_time", self.zone, f"({start} // {self.ticks.span(MICROSECOND)})")
        if period.business_days:  # the time of day is set aside, as a start on a closed day would lose it
            day = _start_of("day", wall)
            moved = self._from_business(f"{self._to_business(day)} + {number} * {period.business_days * _DAY}")
            wall = f"{moved} + ({wall} - {day})"
        else:
            wall = f"{_plus_months(wall, f'{number} * {period.months}')} + {number} * {period.days * _DAY}"
        first, earlier = (in_zone(reading, self.zone, "x") for reading in ("first_reading", "earlier_reading"))
        micros = f"invoke(lambda x: CASE WHEN x % {_DAY} = 0 THEN {first} ELSE {earlier} END, {wall})"
        tick = f"{self.ticks.from_micros(micros)} + {number} * {self.ticks.span(period.elapsed)}"
        return tick if period.business_days else f"CASE WHEN {number} = 0 THEN {start} ELSE {tick} END"

    @property
    def _changes(self) -> bool:
        return self.zone not in (None, "UTC")

    def _on_wall(
        self,
        tick: str,
        move: Callable[[str], str],
        reading: str,
        *,
        whole: bool = False,
        pauses: int = 0,
        then: int | None = None,
    ) -> str:
        """With `then`, that many ticks later, and never for NULL. It is -1 at the least."""
        inside = None if self.ticks.nanoseconds else then  # where a real time cannot overflow, which is quicker

        def later(time: str, ticks: int | None) -> str:
            return time if ticks is None else f"later({time} - 1, 0)" if ticks < 0 else f"later({time}, {ticks})"

        def moved(micros: str) -> str:
            instant = in_zone(reading, self.zone, move(in_zone("wall_time", self.zone, micros)))
            real = f"{instant} + {inside}" if inside else instant
            return f"CASE WHEN {micros} BETWEEN {-_REAL} AND {_REAL} THEN {real} ELSE {later(micros, inside)} END"

        result = self.ticks.through_micros(tick, lambda micros: let(micros, moved), whole=whole, pauses=pauses)
        return later(result, then) if self.ticks.nanoseconds else result

    def _start_of_hour(self, tick: str) -> str:
        """An hour that the clocks repeat is two hours."""
        first, later = (
            self._on_wall(tick, lambda wall: _start_of("hour", wall), reading, whole=True)
            for reading in ("first_reading", "later_reading")
        )
        return f"CASE WHEN {later} <= {tick} THEN {later} ELSE {first} END" if self._changes else first

    def _moved(self, wall: str, span: Span, sign: int = 1) -> str:
        if span.months:
            wall = _plus_months(wall, str(sign * span.months))
        if span.business_days:  # forward, a span ends as soon as its last business day does
            forward = int(sign > 0)
            wall = f"({self._plus_business(wall, sign * span.business_days * _DAY - forward)} + {forward})"
        rest = sign * (span.days * _DAY + span.elapsed // MICROSECOND)
        return f"({wall} + {rest})" if rest else wall

    @cached_property
    def _closed_days(self) -> list[int]:
        """The holidays that fall on weekdays, in days since `_MONDAY`."""
        days = (date.fromisoformat(str(day)).toordinal() - 1 for day in self.holidays)
        return sorted(day for day in days if day % 7 < 5)

    @cached_property
    def _closures(self) -> list[int]:
        """When each of those starts, on a clock that runs only on weekdays."""
        return [(day // 7 * 5 + day % 7) * _DAY for day in self._closed_days]

    def _plus_business(self, wall: str, micros: int) -> str:
        """With no holidays, that is whole weeks, the rest, and perhaps a weekend, which is quicker to work out."""
        if self._closures:
            return self._from_business(f"{self._to_business(wall)} + {micros}")
        weeks, rest = divmod(micros, 5 * _DAY)

        def moved(x: str) -> str:
            left = f"({5 * _DAY} - ({x} + {-_MONDAY}) % {7 * _DAY})"
            weekend = f"CASE WHEN {left} > {rest} THEN 0 ELSE {2 * _DAY} + least({left}, 0) END"
            return f"({x} + {weeks * 7 * _DAY + rest} + {weekend})"

        return let(wall, moved)

    def _to_business(self, wall: str) -> str:
        """The time on a clock that runs only on business days."""
        week = 7 * _DAY
        weekday = let(
            f"{wall} + {-_MONDAY}", lambda x: f"({x} // {week} * {5 * _DAY} + least({x} % {week}, {5 * _DAY}))"
        )
        starts = [*self._closures, _REAL]
        ends = [start + _DAY for start in self._closures]
        return _by_place(weekday, ends, lambda x, passed: f"least({x}, {starts[passed]}) - {passed * _DAY}")

    def _from_business(self, business: str) -> str:
        """The last wall time at which that clock shows `business`."""
        pauses = [start - index * _DAY for index, start in enumerate(self._closures)]
        weekday = _by_place(business, pauses, lambda x, passed: f"{x} + {passed * _DAY}")
        return let(weekday, lambda x: f"({x} // {5 * _DAY} * {7 * _DAY} + {x} % {5 * _DAY} - {-_MONDAY})")


def macros(zones: Iterable[str | None]) -> str:
    """What the planner's SQL calls, for a build in these zones."""
    named = [zone for zone in dict.fromkeys(zones) if zone not in (None, "UTC")]
    offsets = [f"SET VARIABLE {identifier(f'offsets in {z}')} = usual_offsets({literal(str(z))});" for z in named]
    return "\n".join([fill("macros"), fill("clock_changes"), *offsets] if named else [fill("macros")])


def _start_of(period: Period, wall: str) -> str:
    if length := _EVEN.get(period):  # several times quicker than `date_trunc`
        origin = _MONDAY - (_REAL // (7 * _DAY) + 1) * 7 * _DAY
        return f"(({wall} + {-origin}) // {length} * {length} - {-origin})"
    return f"epoch_us(date_trunc('{period}', make_timestamp({wall})))"


def _plus_months(wall: str, months: str) -> str:
    return f"epoch_us(make_timestamp({wall}) + to_months(({months})::INTEGER))"


def _by_place(value: str, cuts: Sequence[int], result: Callable[[str, int], str]) -> str:
    """A binary search in SQL: `result` is given the value, and how many of the sorted `cuts` it has reached."""

    def search(x: str, low: int, high: int) -> str:
        if low == high:
            return result(x, low)
        middle = (low + high) // 2
        return f"CASE WHEN {x} < {cuts[middle]} THEN {search(x, low, middle)} ELSE {search(x, middle + 1, high)} END"

    return let(value, lambda x: search(x, 0, len(cuts))) if cuts else f"({value})"


def _most_within(days: Sequence[int], length: int) -> int:
    return max((bisect_right(days, day + length) - index for index, day in enumerate(days)), default=0)
