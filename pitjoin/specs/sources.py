"""Tables, and the clocks that say when each row and column became known."""

from collections.abc import Mapping
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import field_validator, model_validator

from pitjoin.specs.base import Names, Spec, Text
from pitjoin.specs.data import Data
from pitjoin.specs.durations import ZERO, Duration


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
    deleted: Text | None = None
    """True on a version that deletes its record."""
    valid_to: Text | None = None
    """When a row stops being true."""
    tie_break: Text | None = None
    """Among rows with the same times, the greatest of this is the newest."""
    inclusive: bool = False
    """Whether a row is known at the very instant `event_time + lag`."""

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
        except (KeyError, OSError, ValueError):
            raise problem from None

    @model_validator(mode="after")
    def _clocked_or_static(self) -> Self:
        if self.static is None and self.event_time is None:
            raise ValueError('give `event_time`, or static="why the table never changes"')
        if self.static and (self.event_time or self.lag or self.arrival_time or self.record_id or self.valid_to):
            raise ValueError("a static source has no `event_time`, `lag`, `arrival_time`, `record_id` or `valid_to`")
        if self.static and any(clock.lag and not clock.at for clock in self.columns.values()):
            raise ValueError("a static source has no event time for a lag to count from: give each `Written` its `at`")
        if self.deleted and not self.record_id:
            raise ValueError("`deleted` needs `record_id` and `arrival_time`; for a deletion time, use `valid_to`")
        return self
