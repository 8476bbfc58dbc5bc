"""The moments at which the model is asked: one output row each."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Self

from pydantic import model_validator

from pitjoin.specs.base import Moment, Names, Spec, Text, moment
from pitjoin.specs.durations import Duration
from pitjoin.specs.made import AnyTable, Enrich, Rollup, Union, per_decision, row_sources
from pitjoin.specs.sources import Source


class Schedule(Spec):
    """The times `start`, `start + period`, ... up to and including `end`."""

    period: Duration
    start: Moment
    end: Moment
    active: Duration | None = None
    """An entity has a row only while one of its rows is known and no older than this."""

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        start, end = moment(self.start), moment(self.end)
        if isinstance(start, datetime) and isinstance(end, datetime) and bool(start.tzinfo) == bool(end.tzinfo):
            backward = start > end
        else:
            backward = start.toordinal() > end.toordinal() + any(getattr(when, "tzinfo", None) for when in (start, end))
        if backward:
            raise ValueError("the schedule's `end` is before its `start`")
        return self


class Decisions(Spec):
    """One decision for each row of `source`, made at `time`."""

    source: AnyTable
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
        source: Source | Enrich | Rollup | Union,
        by: Sequence[str],
        start: date | str,
        end: date | str,
        horizon: timedelta | str,
        where: str | None = None,
        active: timedelta | str | None = None,
    ) -> Self:
        """A decision each period for each entity `by`, from when a row of it (that meets `where`) was first known.

        An entity keeps its rows after it leaves, or with `active`, until its newest known row is older than that.
        """
        schedule = Schedule(period=period, start=start, end=end, active=active)
        return cls(source=source, horizon=horizon, keep=by, where=where, schedule=schedule)

    @model_validator(mode="after")
    def _has_a_time(self) -> Self:
        if self.schedule and (self.time or not self.keep or not self.schedule.period):
            raise ValueError("a schedule needs a period above zero and an entity to go `by`, and takes no `time`")
        if per_decision(self.source):
            raise ValueError('a table made with as_of="decision" cannot be the source of the decisions')
        for source in () if self.schedule else row_sources(self.source):
            if source.history:
                raise ValueError("a table read by its `history` has no one row for a decision: use Decisions.every")
            if source.snapshots and source.event_time:
                raise ValueError(
                    "each copy of a row would be a decision at its event, with later values: use Decisions.every"
                )
            if source.static and not self.time:
                raise ValueError("the source is static, so give the decisions a `time`")
        return self
