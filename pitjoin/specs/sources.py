"""Tables, and the clocks that say when each row and column became known."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, field_validator, model_validator

from pitjoin.specs.base import Names, Ranking, Spec, Text
from pitjoin.specs.data import Data
from pitjoin.specs.durations import ZERO, Duration, Period, span

MOST_HOLIDAYS = 5_000


def _dates(days: Sequence[date | str]) -> tuple[date, ...]:
    return tuple(sorted({date.fromisoformat(str(day)[:10]) for day in days}))


class Written(Spec):
    """The clock of a column that is written once, and is NULL until `at + lag`."""

    at: Text | None = None
    """When it is written. By default, the source's event time."""
    lag: Duration = ZERO
    written_by: str | None = None
    after_outcome: bool = False
    """The outcome itself causes this field to be written."""
    overwritten: bool = False
    """It is updated in place, so its past is lost."""


class Source(Data):
    """A table of events. A row is known once `event_time + lag` has passed."""

    name: Text
    event_time: Text | None = None
    lag: Duration | None = None
    """How long after its event a row can be read. State it here or on each feature."""
    batch: Period | None = None
    """Rows are published a period at a time, and `lag` counts on the wall clock from the end of that period."""
    holidays: Annotated[Sequence[date | str], Field(max_length=MOST_HOLIDAYS), AfterValidator(_dates)] = ()
    """The weekdays that are not business days."""
    static: Text | None = None
    """Why the table never changes; for a table with no clock."""
    columns: Mapping[Text, Written] = {}
    """The columns that are filled in after the row is created."""
    with_row: Names = ()
    """The columns that are known as soon as the row is."""
    written_by: str | None = None
    timezone: str | None = None
    """The zone of the table's naive timestamps and dates, such as `America/New_York`."""
    grain: Literal["day", "instant"] | None = None
    """`day`: each timestamp stands for its whole day. `instant`: midnight means midnight."""
    overwritten: bool | None = None
    """Whether rows are updated in place."""
    arrival_time: Text | None = None
    """When each row really arrived."""
    record_id: Names = ()
    """Rows that share this are versions of one record; the last to arrive counts."""
    sequence: Ranking | None = None
    """Among a record's versions, the greatest of this counts, whenever it arrived."""
    deleted: Text | None = None
    """True on a version that deletes its record."""
    valid_to: Text | None = None
    """When a row stops being true."""
    valid_through: Text | None = None
    """The last day, or second, in which a row is true."""
    tie_break: Ranking | None = None
    """Among rows with the same times, the greatest of this is the newest."""
    inclusive: bool = False
    """Whether a row is known at the very instant `event_time + lag`."""
    snapshots: Text | None = None
    """The table is a series of full copies, and this is the time of each."""
    history: bool = False
    """Reads a Delta or Iceberg table as it had been committed at each decision."""

    @field_validator("timezone")
    @classmethod
    def _area_and_city(cls, zone: str | None) -> str | None:
        if zone is None or zone == "UTC":
            return zone
        problem = ValueError(f"{zone!r:.60} is not a time zone: use UTC, or a name like America/New_York")
        if "/" not in zone or zone.startswith("Etc/GMT"):
            raise problem
        try:
            return ZoneInfo(zone).key
        except KeyError, OSError, ValueError:
            raise problem from None

    @model_validator(mode="after")
    def _clocked_or_static(self) -> Self:
        recorded = self.snapshots or self.history
        if not (self.static or self.event_time or recorded):
            raise ValueError('give `event_time`, or static="why the table never changes"')
        clocks = ("event_time", "lag", "batch", "arrival_time", "record_id", "valid_to", "valid_through", "snapshots")
        if self.static and (stated := next((name for name in (*clocks, "history") if getattr(self, name)), None)):
            raise ValueError(f"a static source has no `{stated}`")
        if self.valid_to and self.valid_through:
            raise ValueError("give `valid_to` or `valid_through`, not both")
        if self.sequence and not self.record_id:
            raise ValueError("`sequence` orders the versions of a record, so it needs `record_id`")
        if recorded and (self.record_id or self.arrival_time or (self.snapshots and self.history)):
            raise ValueError(
                "`snapshots` and `history` each say when a row was in the table, "
                "so they take no `record_id` or `arrival_time`, and not each other"
            )
        if not (self.event_time or self.snapshots):
            if any(clock.lag and not clock.at for clock in self.columns.values()):
                raise ValueError("the source has no event time for a lag to count from: give each `Written` its `at`")
            if self.batch or (self.lag and span(self.lag)):
                raise ValueError("`history` shows each row from its commit; a `lag` or `batch` needs an `event_time`")
        if self.deleted and not self.record_id:
            raise ValueError("`deleted` needs `record_id` and `arrival_time`; for a deletion time, use `valid_to`")
        return self
