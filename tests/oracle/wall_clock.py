"""Spans and periods on a wall clock. Instants and wall times are both integer nanoseconds since 1970."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

SECOND = 10**9
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
EPOCH = datetime(1970, 1, 1)
FAR_FUTURE = 7_000 * 365 * DAY
"""Past this lie stand-ins for "never", such as 9999-12-31, which `datetime` cannot move."""
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True)
class Span:
    months: int = 0
    days: int = 0
    business_days: int = 0
    elapsed: int = 0

    def __add__(self, other):
        return Span(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __mul__(self, times):
        return Span(*(part * times for part in vars(self).values()))

    @property
    def on_calendar(self):
        return bool(self.months or self.days or self.business_days)


UNITS = {
    "y": Span(months=12),
    "mo": Span(months=1),
    "w": Span(days=7),
    "d": Span(days=1),
    "bd": Span(business_days=1),
    "h": Span(elapsed=HOUR),
    "m": Span(elapsed=60 * SECOND),
    "s": Span(elapsed=SECOND),
}


@cache
def span(text):
    return sum((UNITS[unit] * int(number) for number, unit in re.findall(r"(\d+)([a-z]+)", text or "")), Span())


def day_of(wall):
    return EPOCH.date() + timedelta(days=wall // DAY)


def midnight(day):
    return (day - EPOCH.date()).days * DAY


def plus_months(wall, months):
    day = day_of(wall)
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return midnight(date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))) + wall % DAY


def period_of(wall, period):
    """The wall times at which the period that holds `wall` starts, and at which the next one does."""
    day = day_of(wall)
    if period in MONTHS_IN:
        start = midnight(date(day.year, day.month - (day.month - 1) % MONTHS_IN[period], 1))
        return start, plus_months(start, MONTHS_IN[period])
    length = {"hour": HOUR, "day": DAY, "week": 7 * DAY}[period]
    start = midnight(day) - day.weekday() * DAY if period == "week" else wall - wall % length
    return start, start + length


class Calendar:
    """A zone and its holidays. `tick` is the finest step that the case's times take."""

    def __init__(self, zone, holidays, tick):
        self.zone, self.tick = ZoneInfo(zone or "UTC"), tick
        self.holidays = {date.fromisoformat(str(day)) for day in holidays}

    def wall(self, instant):
        return instant + int(datetime.fromtimestamp(instant // SECOND, self.zone).utcoffset().total_seconds()) * SECOND

    def readings(self, wall):
        """The instants that a wall time could mean: by the offset before a clock change, and by the one after it."""
        when = EPOCH + timedelta(seconds=min(wall, FAR_FUTURE) // SECOND)
        offsets = [when.replace(tzinfo=self.zone, fold=fold).utcoffset() for fold in (0, 1)]
        return [wall - int(offset.total_seconds()) * SECOND for offset in offsets]

    def later(self, wall):
        return max(self.readings(wall))

    def first(self, wall):
        return self.readings(wall)[0]

    def earlier(self, wall):
        """Midnight is its day's first instant, and never a time on the day before."""
        return min(self.readings(wall)) if wall % DAY else self.first(wall)

    def is_business_day(self, wall):
        return day_of(wall).weekday() < 5 and day_of(wall) not in self.holidays

    def on_wall(self, wall, by):
        """A wall time moved by the calendar parts of a span."""
        wall = plus_months(wall, by.months) + by.days * DAY
        left, forward = abs(by.business_days) * DAY, by.business_days > 0
        while left:
            step = DAY - wall % DAY if forward else wall % DAY or DAY
            if self.is_business_day(wall if forward else wall - 1):
                step = min(step, left)
                left -= step
            wall += step if forward else -step
        return wall

    def moved(self, instant, by, reading, wall=None):
        if by.on_calendar:
            instant = reading(self.on_wall(self.wall(instant) if wall is None else wall, by))
        return instant + by.elapsed

    def after_lag(self, instant, lag, batch=None):
        if abs(instant) > FAR_FUTURE:
            return instant
        if batch:
            _, end = period_of(self.wall(instant), batch)
            release = self.on_wall(end, lag) + lag.elapsed
            return (self.later(release) if release % DAY or batch == "hour" else self.first(release)) - self.tick
        return self.moved(instant, lag, self.later)

    def edge(self, instant, *spans, wall=None):
        """A window's edge. The spans move it as one, unless any is in business days."""
        for by in spans if any(by.business_days for by in spans) else [sum(spans, Span())]:
            moved = self.moved(instant, by, self.first, wall)
            if wall is not None:
                wall = self.wall(moved) if by.elapsed else self.on_wall(wall, by)
            instant = moved
        return instant

    def period_start(self, instant, period):
        """As an instant, and as a wall time."""
        wall, _ = period_of(self.wall(instant), period)
        if period == "hour":
            return max(reading for reading in self.readings(wall) if reading <= instant), wall
        return self.first(wall), wall

    def parse(self, text, early=False):
        """The instant that a spec's text means. A date is its last instant, or with `early` its first."""
        when = datetime.fromisoformat(text)
        wall = (when.replace(tzinfo=None) - EPOCH) // timedelta(microseconds=1) * 1_000
        if when.tzinfo:
            return wall - int(when.utcoffset().total_seconds()) * SECOND
        return self.earlier(wall) if "T" in text or early else self.later(wall + DAY - self.tick)

    def schedule(self, start, end, period):
        first, last = self.parse(start, early=True), self.parse(end)
        wall = self.wall(first) if start.endswith("Z") else Calendar("UTC", [], self.tick).parse(start, early=True)
        if period.business_days:
            days = [day for day in range(wall, self.wall(last) + DAY, DAY) if self.is_business_day(day)]
            times = [first if day == wall else self.earlier(day) for day in days[:: period.business_days]]
        else:
            times = [first]
            while times[-1] <= last:
                times.append(self.moved(first, period * len(times), self.earlier, wall))
        return [time for time in times if time <= last]
