"""Finds clocks that hold whole days in disguise: dates among timestamps, and midnights in another time zone.

A day counts from its last instant. Read as an instant, such a value would be visible a day early.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from pitjoin.findings import Code, Finding, PitjoinError
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier, literal
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.text.formats import TIMES, ZONE
from pitjoin.storage.text.inference import TypeInference
from pitjoin.storage.text.type_errors import located

FEWEST_DAYS = 5
"""Where no zone is known, fewer days than this may share a time of day by chance."""
_MOST_DAYS = 50_000
_MOST_OFFSETS = 5
"""How many UTC offsets one zone may have had. Each is a whole number of quarter hours."""
_FIRST_ROWS = 1000
_DAY, _QUARTER_HOUR = 86_400 * 10**6, 900 * 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UTC = r"(?i)(Etc/)?(UTC|GMT|Z|Zulu|Universal)|[-+]00:?00"
_WITH_OFFSET = r".*:.*[-+](0[1-9]|1\d|00:?[1-9])[\d:]*"
_AT_MIDNIGHT = rf".*[T, ](0?0:00(:00([.,]0+)?)?|12:00(:00)? ?(?i:am)){ZONE}"
Instants = Callable[[int | None, int], Sequence[int]]
"""Given how many rows to read (None for all) and a limit: a column's distinct values, in microseconds since 1970."""


@dataclass(frozen=True)
class ClockCheck:
    """Keeps what a table's types no longer say. Sources that share the table each have their own clocks checked."""

    request: ReadRequest
    raw: RawTable
    inferences: Sequence[TypeInference]
    sql: str
    """The typed rows."""
    types: dict[str, str]

    def __call__(self, source: Source, column: str) -> None:
        inference = next((each for each in self.inferences if each.column.lower() == column.lower()), None)
        if not source.grain and (mixture := self.raw.widened_dates.get(column.lower()) or self._date_in(inference)):
            help = 'set grain="day" on the source if every value means some time that day, '
            help += 'or grain="instant" if a date means its midnight'
            raise _ambiguous(source, f"{mixture}, so a date would count from the start of its day", help)
        zoned = {name.lower() for name, type in self.types.items() if Typed(name, type).family == "zoned"}
        if not _may_lack_zone(source) or column.lower() not in zoned:
            return

        def instants(rows: int | None, limit: int) -> list[int]:
            query = distinct_instants(identifier(column), self.sql, rows, limit)
            return [tick for (tick,) in self.request.database.rows(query)]

        zone = self.raw.zones.get(column.lower())
        if inference and any(":" in value for value in inference.values):
            self._check_offsets(source, inference, instants)
            zone = "UTC"
        check_local_days(source, f"{self.request.options.shown}, column `{column}`", zone, instants)

    def _date_in(self, inference: TypeInference | None) -> str | None:
        """Where a plain date stands among timestamps, if one does."""
        if inference and inference.best and inference.best.type.startswith("TIMESTAMP"):
            for value in inference.values:
                if ":" not in value and any(format.type == "DATE" and format.matches(value) for format in TIMES):
                    return f"{located(self.request, self.raw, inference, value)} is a date among timestamps"
        return None

    def _check_offsets(self, source: Source, inference: TypeInference, instants: Instants) -> None:
        """Text gives each row's own offset, so the rows need not share a zone."""

        def first(condition: str, pattern: str) -> str | None:
            matching = f"{condition} regexp_full_match({inference.trimmed}, {literal(pattern)})"
            query = f"SELECT {inference.trimmed} FROM {self.raw.sql} WHERE {inference.present} AND {matching} LIMIT 1"
            return next((value for (value,) in self.request.database.rows(query)), None)

        midnights = all(re.fullmatch(_AT_MIDNIGHT, value) for value in inference.values)
        days = source.grain == "day" or (midnights and len(instants(None, 2)) > 1 and not first("NOT", _AT_MIDNIGHT))
        if days and (value := first("", _WITH_OFFSET)):
            raise _local_days(source, f"{located(self.request, self.raw, inference, value)} is a local time")


def distinct_instants(time: str, relation: str, rows: int | None, limit: int) -> str:
    """The query behind `Instants`, for the zoned SQL `time`."""
    first = f"SELECT epoch_us(timezone('UTC', {time})) AS tick FROM {relation} LIMIT {rows or 'ALL'}"
    return f"SELECT DISTINCT tick FROM ({first}) WHERE tick IS NOT NULL LIMIT {limit}"


def check_local_days(source: Source, place: str, zone: str | None, instants: Instants) -> None:
    """Refuses a zoned clock whose days may not be those of UTC. `zone` is the one that its type names, if any."""
    own = zone if zone and not re.fullmatch(_UTC, zone) else None
    if not _may_lack_zone(source):
        return
    if own and source.grain == "day":
        raise _local_days(source, f"{place}: it is in {own}", own)
    for rows in (_FIRST_ROWS, None):  # the first rows clear nearly every clock
        ticks = [tick for tick in instants(rows, _MOST_DAYS) if abs(tick) < 80_000 * _DAY]  # 9999-12-31 is no real day
        times_of_day = {tick % _DAY for tick in ticks}
        if len(times_of_day) > _MOST_OFFSETS or any(tick % _QUARTER_HOUR for tick in times_of_day):
            return
    if len(ticks) < (2 if own or source.grain else FEWEST_DAYS):
        return
    if own and _starts_days(ticks, _named(own)):
        raise _local_days(source, f"{place}: it is in {own}", own)
    # Times that were written as UTC are taken at their word, unless they move with some zone's summer time.
    suspect = len(times_of_day) > 1 if zone and not source.grain else times_of_day != {0}
    if suspect and not own:
        for name in sorted(available_timezones()):
            if "/" in name and _starts_days(ticks, ZoneInfo(name)):
                raise _local_days(source, f"{place}: it may be from a zone such as {name}")


def _may_lack_zone(source: Source) -> bool:
    return not source.timezone and source.grain != "instant"


def _starts_days(ticks: Sequence[int], zone: tzinfo) -> bool:
    """Whether each is the first instant of a day in `zone`, which is 01:00 where summer time skips midnight."""
    instants = (_EPOCH + timedelta(microseconds=tick) for tick in ticks)
    return all(at.astimezone(zone).date() != (at - time.resolution).astimezone(zone).date() for at in instants)


def _named(zone: str) -> tzinfo:
    """`zone` is as Arrow has it: a name, or an offset like `-05:00`."""
    return (datetime.strptime(zone, "%z").tzinfo or UTC) if zone.startswith(("+", "-")) else ZoneInfo(zone)


def _local_days(source: Source, evidence: str, zone: str = "") -> PitjoinError:
    option = f'timezone="{zone}"' if "/" in zone and "GMT" not in zone else 'its `timezone` (like "America/New_York")'
    if source.grain == "day":
        help = f'set {option} on the source, or timezone="UTC" if those are the days meant'
        return _ambiguous(source, f'{evidence}, but grain="day" would take its days in UTC', help)
    help = f'set {option} and grain="day" on the source if a stamp means some time that day, '
    help += 'or grain="instant" if it means that very instant'
    return _ambiguous(source, f"{evidence}, where it is always at local midnight, so it may hold whole days", help)


def _ambiguous(source: Source, message: str, help: str) -> PitjoinError:
    return PitjoinError([Finding(Code.AMBIGUOUS_GRAIN, f"`{source.name}`: {message}", help)])
