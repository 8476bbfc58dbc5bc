"""Dates and timestamps of any type and zone, as integers on one line."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from pitjoin.planning.types import Typed
from pitjoin.rules.timing import ResolvedTable
from pitjoin.specs.durations import MICROSECOND
from pitjoin.specs.quoting import literal

NEVER, ALWAYS = "never()", "always()"
"""SQL for the ticks after and before every real time."""
SECOND = timedelta(seconds=1)
_CHEAP = re.compile(r'\(?(epoch_us\()?(\w+|"[^"]*")\)*( \+ \d+)?')
"""A column, or its tick, plus a constant: quicker to work out again than to name."""


def stands_for_a_day(time: Typed, table: ResolvedTable) -> bool:
    return time.family == "date" or table.grain == "day"


def is_zoned(time: Typed, table: ResolvedTable) -> bool:
    return time.family == "zoned" or table.zone is not None


def wall_time(time: Typed, table: ResolvedTable) -> str:
    """As the table's own clocks showed it, to the microsecond."""
    wall = f"timezone({literal(table.zone or 'UTC')}, {time.sql})" if time.family == "zoned" else time.sql
    return f"make_timestamp(epoch_us({wall}))"


def since_1970(time: Typed) -> str:
    """In the time's own unit, and with no regard to its zone."""
    return f"epoch_ns({time.sql})" if time.in_nanoseconds else f"epoch_us({time.sql})"


def in_zone(macro: str, zone: str | None, micros: str) -> str:
    """One of the conversions in `sql/clock_changes.sql`, where the zone has any need of it."""
    return micros if zone in (None, "UTC") else let(micros, lambda x: f"{macro}({literal(str(zone))}, {x})")


def let(value: str, body: Callable[[str], str]) -> str:
    """SQL that works `value` out once, however often the body reads it."""
    if value.isidentifier():
        return body(value)
    return body(f"({value})") if _CHEAP.fullmatch(value) else f"invoke(lambda x: {body('x')}, {value})"


@dataclass(frozen=True)
class Ticks:
    """The unit of one build's times, and whether they are instants or wall times."""

    nanoseconds: bool
    zoned: bool

    def span(self, length: timedelta) -> int:
        return length // MICROSECOND * (1000 if self.nanoseconds else 1)

    def of(self, time: Typed, table: ResolvedTable, *, first: bool = False) -> str:
        """The last instant that a time could mean; with `first`, the first."""
        if not stands_for_a_day(time, table):
            return self._instant(time, table.zone, first)
        day = time.sql if time.family == "date" else f"{wall_time(time, table)}::DATE"
        start = self.from_micros(in_zone("first_reading", table.zone, f"epoch_us({day}{'' if first else ' + 1'})"))
        return start if first else f"({start} - 1)"

    def following(self, time: Typed, table: ResolvedTable) -> str:
        """The tick of the day, or the whole second, after a time."""
        if stands_for_a_day(time, table):
            day = time.sql if time.family == "date" else f"{wall_time(time, table)}::DATE"
            return self.of(Typed(f"({day} + 1)", "DATE"), table)
        tick, second = self.of(time, table), self.span(SECOND)
        return let(tick, lambda x: f"later({x}, {second} - coalesce(remainder({x}, {second}), 0))")

    def moment(self, when: date, table: ResolvedTable, *, first: bool) -> str:
        """A time from the spec, in the zone of `table` unless it has its own."""
        if not isinstance(when, datetime):
            return self.of(Typed(f"DATE '{when}'", "DATE"), table, first=first)
        wall = when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when
        return self._instant(Typed(f"TIMESTAMP '{wall}'", "TIMESTAMP"), None if when.tzinfo else table.zone, first)

    def timestamp(self, tick: str, *, nanoseconds: bool = True) -> Typed:
        """`nanoseconds=False` is for ticks that are known to be whole microseconds."""
        if self.nanoseconds and nanoseconds:
            naive = Typed(f"make_timestamp_ns({tick})", "TIMESTAMP_NS")
            return naive.in_zone("UTC") if self.zoned else naive
        micros = f"{tick} // 1000" if self.nanoseconds else tick
        if self.zoned:
            return Typed(f"make_timestamptz({micros})", "TIMESTAMP WITH TIME ZONE")
        return Typed(f"make_timestamp({micros})", "TIMESTAMP")

    def from_micros(self, micros: str) -> str:
        return let(micros, lambda x: f"as_nanoseconds({x})") if self.nanoseconds else micros

    def through_micros(self, tick: str, move: Callable[[str], str], *, whole: bool = False, pauses: int = 0) -> str:
        """Applies a function of microseconds. Unless its result is `whole`, any nanoseconds are carried along.

        Business days make a function that pauses and jumps: `pauses` is then 1 if it moves forward, and -1 if back.
        """
        if not self.nanoseconds:
            return move(tick)

        def moved(x: str) -> str:
            micros, rest = f"({x} // 1000 - ({x} % 1000 < 0)::BIGINT)", f"remainder({x}, 1000)"
            result = self.from_micros(move(micros))
            if whole or not pauses:
                return result if whole else f"later({result}, {rest})"
            following = self.from_micros(move(f"({micros} + 1)"))
            carried = f"later({following} - 1000, {rest})" if pauses > 0 else f"later({result}, {rest})"
            return f"CASE WHEN {rest} = 0 OR {following} = {result} THEN {result} ELSE {carried} END"

        return let(tick, moved)

    def _instant(self, time: Typed, zone: str | None, first: bool) -> str:
        tick = since_1970(time)
        zone, reading = zone if time.family == "naive" else None, "earlier_reading" if first else "later_reading"
        if not time.in_nanoseconds:
            return self.from_micros(in_zone(reading, zone, tick))
        return self.through_micros(tick, lambda x: in_zone(reading, zone, x)) if zone not in (None, "UTC") else tick
