"""Between the times that a caller writes and a plan's ticks."""

from datetime import UTC, date, datetime, timedelta

from pitjoin.builds.job import Job
from pitjoin.builds.scoring.rows import decision_moment
from pitjoin.planning.typecheck import moment_faults
from pitjoin.serving.plain_values import is_ordinary_time
from pitjoin.specs.durations import MICROSECOND
from pitjoin.storage.runtime.database import Database

_EPOCH = datetime(1970, 1, 1)


class TimeConverter:
    """Converts the `at` of a request, and a scorer's `since`."""

    def __init__(self, job: Job, database: Database) -> None:
        self._ticks, self._faults, self._connection = job.binding.ticks, job.faults, database.connection
        self._source = job.resolved.decision_source

    def moment(self, at: date | str, now: datetime | None = None) -> date:
        """Raises as a build would for an `at` that is not a time, or is naive where the decisions are zoned."""
        if now and isinstance(at, str) and at == "now":
            return now.replace(tzinfo=UTC if self._ticks.zoned else None)
        when = decision_moment(at, zoned=self._ticks.zoned)
        if faults := list(moment_faults(self._ticks, when, self._source, "an `at`")):
            self._faults.refuse((self._faults.resolved.time, fault) for fault in faults)
        return when

    def tick(self, when: date) -> int:
        """Only a date, a wall time in a zone, and what Python cannot hold need the planner's SQL."""
        if is_ordinary_time(when) and (when.tzinfo or not self._source.zone):
            return self._ticks.span(when - _EPOCH.replace(tzinfo=when.tzinfo and UTC))
        query = f"SELECT {self._ticks.moment(when, self._source, first=True)}::BIGINT"
        return int(self._connection.execute(query).fetchall()[0][0])

    def time(self, tick: int) -> datetime:
        """Rounded up to the microsecond."""
        elapsed: timedelta = -(-tick // self._ticks.span(MICROSECOND)) * MICROSECOND
        return _EPOCH.replace(tzinfo=UTC if self._ticks.zoned else None) + elapsed
