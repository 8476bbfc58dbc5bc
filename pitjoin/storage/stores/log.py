"""What Delta and Iceberg have in common: a log of versions, each of which is a set of data files."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pitjoin.specs.base import moment
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.pushdown import TimeRange

Positions = NDArray[np.int64]
RECENT_COMMITS = 100
"""How many commits `appends` reads, so that a long log does not slow every validation."""


@dataclass(frozen=True)
class DataFile:
    """A data file as some version lists it."""

    path: str
    times: Mapping[str, TimeRange | None]
    """By column, where the log has statistics."""
    entry: Any
    """What the format's reader needs in order to open it."""
    deleted: Callable[[], Positions] | None = field(default=None, compare=False)
    """Gives the positions of the rows that this version marks as deleted, or raises FileNotFoundError."""


Changes = Mapping[str, DataFile | None]
"""By path: a file that was added or had rows deleted, or None for one that was removed."""


class Log(Protocol):
    """A step is a position in `versions`."""

    kind: str
    table_id: str
    versions: Sequence[int]
    """The version numbers or snapshot ids, oldest first, back to the last gap in the log."""
    is_whole: bool
    """Whether `versions` starts with the table's first."""

    def committed_at(self, step: int) -> datetime: ...

    def schema(self, step: int) -> pa.Schema: ...

    def files(self, step: int) -> Mapping[str, DataFile]: ...

    def changes(self, step: int) -> Changes:
        """Since the step before."""

    def is_compaction(self, step: int) -> bool:
        """Whether its writer says that the commit only moved rows from file to file."""

    def exists(self, path: str) -> bool: ...

    def batches(self, step: int, schema: pa.Schema, files: Sequence[DataFile]) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Every row of `files` in order, deleted or not, beside its file's path.

        `schema` has some of the step's columns, in their order.
        """


def from_millis(millis: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=millis)


def chosen_step(request: ReadRequest, log: Log) -> int:
    """The step that the `version` option means. A date includes its whole day, and a time with no zone is in UTC."""
    asked, steps = request.options.version, range(len(log.versions))
    if asked is None:
        return steps[-1]
    if isinstance(asked, int):
        step = max((step for step in steps if log.versions[step] == asked), default=-1)
    else:
        when = moment(asked)
        last = when if isinstance(when, datetime) else datetime.combine(when, time.max)
        step = bisect_right(steps, last.replace(tzinfo=last.tzinfo or UTC), key=log.committed_at) - 1
    if step < 0:
        which = asked if isinstance(asked, int) else f"at {asked}"
        oldest, newest = (f"{log.versions[end]} ({log.committed_at(steps[end]):%F %T} UTC)" for end in (0, -1))
        raise request.refusal(
            f"the {log.kind} table {request.options.shown} has no version {which}",
            f"its log runs from {oldest} to {newest}",
        )
    return step


@dataclass(frozen=True)
class Append:
    """A commit that only added new files."""

    version: int
    committed_at: datetime
    files: Sequence[DataFile]


@dataclass(frozen=True)
class Appends:
    log_start: datetime
    """The time of the oldest commit in the log."""
    commits: Sequence[Append]
    altered_in: int | None
    """The newest of the recent versions that updated, deleted or overwrote rows."""


def appends(log: Log, last: int) -> Appends:
    """Those among the newest commits up to step `last`, other than the table's first load.

    One that follows a commit that took rows away is left out too, since it may be the second half of a reload.
    """
    first = max(last - RECENT_COMMITS, 0)
    known, commits = set(log.files(first)), []
    may_be_reload = not known or first > 0 or not log.is_whole
    altered_in = None
    for step in range(first + 1, last + 1):
        changes = log.changes(step)
        added = [file for path, file in changes.items() if file and path not in known]
        if added and len(added) == len(changes) and not may_be_reload:
            commits.append(Append(log.versions[step], log.committed_at(step), added))
        may_be_reload = len(added) < len(changes) if changes else may_be_reload
        if len(added) < len(changes) and not log.is_compaction(step):
            altered_in = log.versions[step]
        known.update(changes)
    return Appends(log.committed_at(0), commits, altered_in)
