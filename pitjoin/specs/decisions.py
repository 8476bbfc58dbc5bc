"""The moments at which the model is asked: one output row each."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Self

from pydantic import model_validator

from pitjoin.specs.base import Moment, Names, Spec, Text
from pitjoin.specs.durations import Duration
from pitjoin.specs.sources import Source


class Schedule(Spec):
    """The times `start`, `start + period`, ... up to and including `end`."""

    period: Duration
    start: Moment
    end: Moment


class Decisions(Spec):
    """One decision for each row of `source`, made at `time`."""

    source: Source
    horizon: Duration
    """The longest lag that this decision accepts. It rejects features, and never moves the decision time."""
    time: Text | None = None
    """By default, the source's event time."""
    keep: Names = ()
    """Identifiers to copy to the output."""
    where: Text | None = None
    schedule: Schedule | None = None
    """Set by `Decisions.every`."""

    @classmethod
    def every(
        cls,
        period: timedelta | str,
        *,
        source: Source,
        by: Sequence[str],
        start: date | str,
        end: date | str,
        horizon: timedelta | str,
        where: str | None = None,
    ) -> Self:
        """A decision each period for each entity `by`, from when a row of it (that meets `where`) was first known.

        An entity keeps its rows after it leaves: choosing entities by who is still there would read the future.
        """
        schedule = Schedule(period=period, start=start, end=end)
        return cls(source=source, horizon=horizon, keep=by, where=where, schedule=schedule)

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if self.schedule and (self.time or not self.keep or not self.schedule.period):
            raise ValueError("a schedule needs a period above zero and an entity to go `by`, and takes no `time`")
        if not (self.schedule or self.time or self.source.event_time):
            raise ValueError("the source is static, so give the decisions a `time`")
        return self
