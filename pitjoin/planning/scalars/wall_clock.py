"""The SQL that reads a zoned time on one zone's wall clock, from a connection that stays in UTC.

Each method takes SQL and gives SQL. `wall` is a naive time, and `time` a zoned one in microseconds.
"""

import re
from collections.abc import Callable, Sequence
from itertools import count

from pitjoin.specs.quoting import literal

_HAS_OFFSET = r"[0-9]:[0-9][0-9.:]*\s*[-+A-Za-z]"


def has_offset(text: str) -> bool:
    return bool(re.search(_HAS_OFFSET, text))


def in_utc(time: str) -> str:
    return f"timezone('UTC', {time})"


def floor_to_microseconds(wall: str) -> str:
    """DuckDB's own cast rounds, which moves a day's last nanoseconds into the next."""
    return f"make_timestamp(epoch_us({wall}))"


class WallClock:
    def __init__(self, zone: str) -> None:
        self.zone = zone
        self._numbers = count()

    def let(self, values: Sequence[str], body: Callable[..., str]) -> str:
        """`body` of a name for each value, so that nested calls do not double in length at each level."""
        if all(sql.isidentifier() for sql in values):
            return f"({body(*values)})"
        names = [f"part_{next(self._numbers)}" for _ in values]
        return f"invoke(lambda {', '.join(names)}: {body(*names)}, {', '.join(values)})"

    def wall(self, time: str) -> str:
        return f"timezone({literal(self.zone)}, {time})"

    def instant(self, wall: str) -> str:
        """Of a wall time that the clocks repeat, the later reading."""
        return self.wall(wall)  # DuckDB's timezone() converts in both directions.

    def first_instant(self, wall: str) -> str:
        """Of a wall time that the clocks repeat, the earlier reading, which has the offset of the day before."""

        def choose(wall: str) -> str:
            earlier = f"{self.instant(f'{wall} - INTERVAL 1 DAY')} + INTERVAL 24 HOUR"
            return f"CASE WHEN {self.wall(earlier)} = {wall} THEN {earlier} ELSE {self.instant(wall)} END"

        wall = f"CAST({wall} AS TIMESTAMP)"
        return self.instant(wall) if self.zone == "UTC" else self.let([wall], choose)

    def offset(self, time: str) -> str:
        """Seconds east of UTC."""
        return self.let([time], lambda time: f"date_diff('second', {in_utc(time)}, {self.wall(time)})")

    def offset_text(self, time: str) -> str:
        """As DuckDB writes it: `-04` or `+05:30`."""

        def written(east: str) -> str:
            minutes = f"if(abs({east}) % 3600 < 60, '', printf(':%02d', abs({east}) % 3600 // 60))"
            return f"printf('%s%02d', if({east} < 0, '-', '+'), abs({east}) // 3600) || {minutes}"

        return self.let([self.offset(time)], written)

    def text(self, time: str) -> str:
        def written(time: str) -> str:
            return f"CAST({self.wall(time)} AS VARCHAR) || coalesce({self.offset_text(time)}, '')"

        return self.let([time], written)

    def formatted(self, time: str, format: str) -> str:
        """`strftime`, whose `%z` and `%Z` a wall time cannot fill."""
        parts = [""]
        for token in re.findall("%.|.", format, re.DOTALL):
            if token == "%z":
                parts.append("")
            else:
                parts[-1] += self.zone if token == "%Z" else token

        def join(time: str) -> str:
            written = (f"strftime({self.wall(time)}, {literal(part)})" if part else "''" for part in parts)
            return f" || {self.offset_text(time)} || ".join(written)

        return self.let([time], join)

    def parsed(self, text: str, cast: str, in_nanoseconds: bool) -> str:
        """Text as a zoned time, on the wall clock unless it has an offset. `cast` is CAST or TRY_CAST."""
        zoned, naive = ("TIMESTAMPTZ_NS", "TIMESTAMP_NS") if in_nanoseconds else ("TIMESTAMPTZ", "TIMESTAMP")

        def parse(text: str) -> str:
            wall = f"{cast}({text} AS {naive})"
            return (
                f"CASE WHEN regexp_matches({text}, {literal(_HAS_OFFSET)}) THEN {cast}({text} AS {zoned})"
                f" WHEN contains({text}, ':') THEN {self.instant(wall)} ELSE {self.first_instant(wall)} END"
            )

        return self.let([text], parse)

    def _by_span(self, span: str, elapsed: str, on_calendar: Callable[[str], str]) -> str:
        """`elapsed` if the span has no months or days, and otherwise `on_calendar` of those."""
        days = f"date_trunc('day', {span})"
        return f"CASE WHEN {days} = INTERVAL 0 DAY AND day({span}) = 0 THEN {elapsed} ELSE {on_calendar(days)} END"

    def shifted(self, time: str, span: str) -> str:
        """Months and days move on the wall clock, and then the rest elapses."""

        def shift(time: str, span: str) -> str:
            def on_calendar(days: str) -> str:
                return f"{self.instant(f'{self.wall(time)} + {days}')} + ({span} - {days})"

            return self._by_span(span, f"{time} + {span}", on_calendar)

        return self.let([time, span], shift)

    def series(self, function: str, start: str, end: str, step: str) -> str:
        """`range` or `generate_series`."""

        def times(start: str, end: str, step: str) -> str:
            walls = f"{function}({self.wall(start)}, {self.wall(end)}, {step})"
            on_calendar = f"list_transform({walls}, lambda part: {self.instant('part')})"
            return self._by_span(step, f"{function}({start}, {end}, {step})", lambda _: on_calendar)

        return self.let([start, end, step], times)

    def period_start(self, time: str, floor: Callable[[str], str], is_under_a_day: str) -> str:
        """`floor` gives the period's start on the wall. An hour that the clocks repeat is two periods, not one."""

        def start(time: str, wall: str) -> str:
            same_offset = f"({time} - ({self.wall(time)} - {wall}))"
            return (
                f"CASE WHEN isinf({time}) THEN {time}"
                f" WHEN {is_under_a_day} AND {self.wall(same_offset)} = {wall} THEN {same_offset}"
                f" ELSE {self.first_instant(wall)} END"
            )

        if is_under_a_day == "false":
            return self.first_instant(floor(self.wall(time)))
        return self.let([time], lambda time: self.let([floor(self.wall(time))], lambda wall: start(time, wall)))
