"""Dates and timestamps of any type and zone, as integers on one line."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from pitjoin.planning.types import Typed
from pitjoin.specs.durations import MICROSECOND
from pitjoin.specs.quoting import literal
from pitjoin.specs.sources import Source

DAY = timedelta(days=1)


def stands_for_a_day(time: Typed, source: Source) -> bool:
    return time.family == "date" or source.grain == "day"


def is_zoned(time: Typed, source: Source) -> bool:
    return time.family == "zoned" or source.timezone is not None


def wall_time(time: Typed, source: Source) -> str:
    """As the source's own clocks showed it, to the microsecond."""
    wall = f"timezone({literal(source.timezone or 'UTC')}, {time.sql})" if time.family == "zoned" else time.sql
    return f"make_timestamp(epoch_us({wall}))"


@dataclass(frozen=True)
class Ticks:
    nanoseconds: bool
    zoned: bool

    def span(self, span: timedelta) -> int:
        return span // MICROSECOND * (1000 if self.nanoseconds else 1)

    def of(self, time: Typed, source: Source, *, first: bool = False) -> str:
        """The last instant that a time could mean; with `first`, the first."""
        if not stands_for_a_day(time, source):
            return self._instant(time, source.timezone, first)
        day = time.sql if time.family == "date" else f"{wall_time(time, source)}::DATE"
        if first:
            return self._instant(Typed(f"{day}::TIMESTAMP", "TIMESTAMP"), source.timezone, first)
        return f"({self._instant(Typed(f'({day} + 1)::TIMESTAMP', 'TIMESTAMP'), source.timezone, first)} - 1)"

    def moment(self, when: date, source: Source, *, first: bool) -> str:
        """A time from the spec, in the zone of `source` unless it has its own."""
        if not isinstance(when, datetime):
            return self.of(Typed(f"DATE '{when}'", "DATE"), source, first=first)
        zone = None if when.tzinfo else source.timezone
        wall = when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when
        return self._instant(Typed(f"TIMESTAMP '{wall}'", "TIMESTAMP"), zone, first)

    def timestamp(self, tick: str, *, nanoseconds: bool = True) -> Typed:
        """`nanoseconds=False` is for ticks that are known to be whole microseconds."""
        if self.nanoseconds and nanoseconds:
            naive = Typed(f"make_timestamp_ns({tick})", "TIMESTAMP_NS")
            return naive.in_zone("UTC") if self.zoned else naive
        micros = f"{tick} // 1000" if self.nanoseconds else tick
        if self.zoned:
            return Typed(f"make_timestamptz({micros})", "TIMESTAMP WITH TIME ZONE")
        return Typed(f"make_timestamp({micros})", "TIMESTAMP")

    def _instant(self, time: Typed, zone: str | None, first: bool) -> str:
        instant = time.in_zone(zone).sql
        tick = f"epoch_ns({instant})" if time.in_nanoseconds else f"epoch_us({instant})"
        if self.nanoseconds and not time.in_nanoseconds:
            tick = f"as_nanoseconds({tick})"
        if first and zone and time.family == "naive":
            return f"({tick} - doubt({literal(zone)}, make_timestamp(epoch_us({time.sql}))) * {self.span(MICROSECOND)})"
        return tick
