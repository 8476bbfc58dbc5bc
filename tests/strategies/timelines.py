"""The few times that a random case uses, and the spans that suit their distance apart."""

from dataclasses import dataclass
from datetime import timedelta

from cases import NANOSECONDS, nanoseconds
from oracle.wall_clock import DAY, EPOCH, HOUR, Calendar, day_of, period_of, plus_months, span

CLOCK_CHANGES = [
    ("America/New_York", "2024-03-10T02:00"),
    ("America/New_York", "2024-11-03T02:00"),
    ("Africa/Cairo", "2024-04-26T00:00"),
    ("Africa/Cairo", "2024-11-01T00:00"),
    ("America/Havana", "2024-03-10T00:00"),
    ("America/Havana", "2024-11-03T01:00"),
    ("America/Asuncion", "2023-10-01T00:00"),
    ("Australia/Lord_Howe", "2024-04-07T02:00"),
    ("Australia/Lord_Howe", "2024-10-06T02:00"),
]
"""Each as the wall time at which the clocks are moved."""
NAIVE_MIDDLES = ["2024-03-01", "2024-03-03", "2024-04-01", "2024-01-01", "1970-01-01"]
STEPS = range(-2, 15)
MIDDLE = 4


@dataclass(frozen=True)
class Scale:
    """The choices that a spec has when one step is half an hour, half a day, or about a week."""

    step: str
    lags: list
    batches: list
    windows: list
    offsets: list
    aligns: list
    to_date: list
    periods: list


HOURS = Scale(
    step="hours",
    lags=["30m", "30m", "1h"],
    batches=["hour"],
    windows=["30m", "1h", "90m", "2h", "3h", "1d"],
    offsets=["30m", "1h"],
    aligns=["hour", "hour", "day"],
    to_date=["today"],
    periods=["30m", "1h"],
)
DAYS = Scale(
    step="days",
    lags=["12h", "12h", "1d", "1d", "24h", "1bd", "2h"],
    batches=["day", "day", "day", "hour", "week"],
    windows=["12h", "1d", "36h", "2d", "48h", "3d", "2d12h", "1bd", "2bd", "4bd", "1w", "2w"],
    offsets=["12h", "1d", "1d", "24h", "1d12h", "1bd"],
    aligns=["day", "day", "day", "week", "hour", "month"],
    to_date=["today", "wtd", "mtd"],
    periods=["12h", "1d", "1d", "24h", "1bd", "2bd", "1d12h"],
)
MONTHS = Scale(
    step="months",
    lags=["1d", "1w", "1mo", "5bd", "6h"],
    batches=["month", "month", "week", "day", "quarter"],
    windows=["1mo", "1mo", "2mo", "3mo", "1mo1d", "2mo12h", "30d", "22bd", "5mo", "1y"],
    offsets=["1mo", "1mo", "1d", "1w", "1mo1d", "5bd"],
    aligns=["month", "month", "week", "quarter", "year", "day"],
    to_date=["mtd", "mtd", "qtd", "ytd", "wtd"],
    periods=["1mo", "1mo", "2w", "10bd", "1mo1d"],
)
BATCH_SPANS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "3mo"}


def longest(text):
    parts = span(text)
    weekends = -(-parts.business_days // 5) * 2
    return (parts.months * 31 + parts.days + parts.business_days + weekends) * DAY + parts.elapsed


def shortest(text):
    parts = span(text)
    return (parts.months * 28 + parts.days + parts.business_days) * DAY + parts.elapsed


class Timeline:
    """Numbered times around a clock change or the end of a month."""

    def __init__(self, random):
        self.pick, self.scale = random.choice, random.choice([HOURS, DAYS, DAYS, DAYS, MONTHS, MONTHS])
        self.zone, middle = self.pick(CLOCK_CHANGES) if random.random() < 0.4 else (None, self.pick(NAIVE_MIDDLES))
        self.calendar, middle = Calendar(self.zone, [], 1), nanoseconds(middle)
        self.nudges = self.pick([[0], [0], [0, 0, 0, 0, -1, 1]])
        near_change = [middle % DAY + minutes * HOUR // 60 for minutes in (-30, -15, 0, 15, 30)]
        self.shifts = [0, *random.sample(near_change if self.zone else [0, 0, 2 * HOUR, 6 * HOUR, 18 * HOUR], 2)]
        day = middle - middle % DAY
        if self.scale is HOURS:
            self.walls, self.shifts = [middle + (step - MIDDLE) * HOUR // 2 for step in STEPS], [0]
        elif self.scale is DAYS:
            self.walls = [day + (step - MIDDLE) * DAY // 2 for step in STEPS]
        else:
            firsts = [plus_months(period_of(day, "month")[0], months) for months in range(-2, 4)]
            days = sorted({first + back * DAY for first in firsts for back in (-3, -2, -1, 0)} - {day})
            self.walls = sorted([day, *random.sample(days, len(STEPS) - 1)])
        self.holidays = sorted(
            {day_of(wall + self.pick([0, DAY])).isoformat() for wall in random.sample(self.walls, 2)}
        )

    def time(self, kind, step):
        wall = self.walls[STEPS.index(step)]
        if kind == "date":
            return wall - wall % DAY
        wall += self.pick(self.shifts)
        nudge = self.pick(self.nudges) * NANOSECONDS[kind.removesuffix("_utc")]
        # Against the last instant of an hour, the microsecond before the next could rightly go either way.
        wall += abs(nudge) if nudge > -2_000 and wall % HOUR == 0 else nudge
        return self.pick(self.calendar.readings(wall)) if kind.endswith("_utc") else wall

    def text(self, steps, on_wall):
        """A time as a spec would give it: on the wall clock, where it may be just a date, or else in UTC."""
        wall = self.walls[STEPS.index(self.pick(steps))] + self.pick(self.shifts)
        text = (EPOCH + timedelta(microseconds=(wall if on_wall else self.calendar.first(wall)) // 1_000)).isoformat()
        return self.pick([text, text if self.scale is HOURS else text[:10]]) if on_wall else f"{text}Z"
