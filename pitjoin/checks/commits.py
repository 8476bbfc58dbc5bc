"""Holds a declared lag against the commit times in a Delta or Iceberg table's log."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from pitjoin.checks.evidence import Inspection
from pitjoin.findings import Code, PitjoinError
from pitjoin.planning.timing.availability import known_after
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.timing import Lag, TimedSource, longest
from pitjoin.specs.durations import DAY, MICROSECOND, ZERO, rounded
from pitjoin.specs.expressions import Expression
from pitjoin.storage.stores.log import Append, Appends

_FURTHEST_BEHIND_UTC = timedelta(hours=12)
_TRUNCATION = timedelta(milliseconds=1)
"""Statistics leave out microseconds."""


def late_commits(inspection: Inspection) -> Found:
    """Without `history` or `arrival_time`, a row is shown once its lag has passed, committed or not."""
    for source, nodes in inspection.histories.items():
        read_appends, time = inspection.tables[source].appends, source.snapshot or source.event
        if source.spec.history or source.arrival or not (read_appends and time and time.column):
            continue
        try:
            oldest = list(_oldest_events(read_appends(), source.spelled(time.column)))
        except PitjoinError:  # the version in use was read, so older ones that cannot be are only missing evidence
            continue
        span = min((longest([node.own_lag, source.lag]) for node in nodes), key=lambda each: each.longest)
        delays = _delays(inspection, source, time, Lag(span, source, source.spec.batch), oldest) if oldest else []
        if late := [(delay, *found) for delay, found in zip(delays, oldest, strict=False) if delay > ZERO]:
            delay, commit, event = max(late, key=lambda each: each[0])
            says = (
                f"declares a lag of {span}, but its log disproves that in {len(late)} of {len(oldest)} recent appends: "
                f"version {commit.version}, committed at {commit.committed_at:%F %T} UTC, added a row of {event:%F %T}"
            )
            help = f'set history=True to use the commit times, or declare lag="{rounded(span.longest + delay)}"'
            yield (
                inspection.binding.resolved.declarations[source],
                Fault(Code.LATE_ARRIVALS, says, help, severity="warning"),
            )


def _oldest_events(appends: Appends, column: str) -> Iterator[tuple[Append, datetime]]:
    """Each commit's oldest event time. In a table's first day, events from before the table are a backfill."""
    for commit in appends.commits:
        is_early = commit.committed_at < appends.log_start + DAY
        since = appends.log_start.replace(tzinfo=None) if is_early else datetime.min
        ranges = filter(None, (file.times.get(column) for file in commit.files))
        if events := [event for times in ranges for event in (times.low, times.high) if event >= since]:
            yield commit, min(events)


def _delays(
    inspection: Inspection, source: TimedSource, time: Expression, lag: Lag, oldest: Sequence[tuple[Append, datetime]]
) -> list[timedelta]:
    """How long after the time rule would show each event it was committed. Naive times get the kindest zone."""
    binding, ticks = inspection.binding, inspection.binding.ticks
    family = binding.raw(source, time).family
    event = Typed("happened", "TIMESTAMP")
    event = event.in_zone("UTC") if family == "zoned" else event.cast("DATE") if family == "date" else event
    known = known_after(binding, ticks.of(event, source), [lag], 0)
    rows = ", ".join(
        f"({number}, TIMESTAMP '{happened}', {ticks.moment(commit.committed_at, source, first=True)})"
        for number, (commit, happened) in enumerate(oldest)
    )
    query = f"SELECT number, try(committed - {known}) FROM (VALUES {rows}) AS commits(number, happened, committed)"
    delays = {number: delay for number, delay in inspection.runner.gather(query, source.relation) if delay}
    allowed = _TRUNCATION + (ZERO if ticks.zoned else _FURTHEST_BEHIND_UTC)
    return [delays.get(number, 0) // ticks.span(MICROSECOND) * MICROSECOND - allowed for number in range(len(oldest))]
