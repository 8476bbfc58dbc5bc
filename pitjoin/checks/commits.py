"""Holds a spec against what a Delta or Iceberg table's log records."""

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
            fault = Fault(Code.LATE_ARRIVALS, says, help, severity="warning")
            yield inspection.binding.resolved.declarations[source], fault


def altered_rows(inspection: Inspection) -> Found:
    """Read at one version, a table whose rows were updated or deleted shows those changes to earlier decisions."""
    resolved = inspection.binding.resolved
    looked_up = (lookup for node in resolved.features for lookup, _ in resolved.traced(node).lookups)
    for source in dict.fromkeys(base for lookup in looked_up for base in lookup.source.bases):
        spec, read_appends = source.spec, inspection.tables[source].appends
        is_explained = spec.history or spec.snapshots or spec.columns or source.valid_to or spec.overwritten is not None
        try:
            version = read_appends().altered_in if read_appends and not is_explained else None
        except PitjoinError:
            continue
        if version is not None:
            says = (
                f"had rows updated, deleted or overwritten in version {version}, and earlier decisions see the result"
            )
            help = "set history=True to read each decision's own version, or overwritten=False if no value changed"
            yield resolved.declarations[source], Fault(Code.HISTORY_LOST, says, help, severity="warning")


def lost_entities_and_labels(inspection: Inspection) -> Found:
    """Besides lookups, a schedule and a `TargetMean` read a table as it stood at each decision."""
    binding, scheduled, resolved = inspection.binding, inspection.plan.scheduled, inspection.binding.resolved
    means = [node for node in resolved.means if node in inspection.plan.nodes]
    for source, start in ((s, start) for s, table in inspection.tables.items() if (start := table.history_start)):
        early = f"t <= {binding.ticks.moment(start, source, first=True)}"
        says = f"reads `{source.name}`, whose history starts at {start}, after its first decision"
        fault = Fault(
            Code.HISTORY_LOST, says, "start the decisions later, and keep the table's old versions for longer"
        )
        if scheduled and source in scheduled.entities.source.bases:
            query = f"SELECT 1 FROM ({scheduled.times}) WHERE {early} AND {inspection.plan.rows.selection.in_time}"
            if inspection.runner.gather(f"{query} LIMIT 1", source.relation):
                yield scheduled.entities, fault
        readers = [mean for mean in means if source in resolved.sources_under[mean]]
        if readers and inspection.any_decision(early, ["t"]):
            yield from ((mean, fault) for mean in readers)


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
