"""Timestamps that are all midnight may be dates in disguise, and a day's total is not known at its start."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cache, partial
from itertools import pairwise
from typing import Literal

from pitjoin.checks.evidence import Inspection, SourceLookup
from pitjoin.findings import Code, PitjoinError
from pitjoin.planning.binding import column
from pitjoin.planning.decisions.labels import averaged_labels
from pitjoin.planning.source_rows import select_from
from pitjoin.planning.steps import Input
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.ticks import stands_for_a_day, wall_time
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.lineage import clock_reads
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import LookupNode
from pitjoin.rules.timing import TimedSource, named_column
from pitjoin.specs.durations import DAY, MICROSECOND, Span, span
from pitjoin.specs.expressions import Expression
from pitjoin.storage.text.clocks import check_local_days, distinct_instants

GRAIN_HELP = (
    'set grain="day" on the source if a stamp means some time that day, or grain="instant" if it means midnight'
)
MIDNIGHT = "is nearly always midnight and may stand for days"
CLOSEST_COPIES = timedelta(minutes=1)
MOST_STRAYS = 1_000
MIDNIGHTS_FOR_A_STRAY = 20
"""A few rows with a time of day do not show that the others are not dates."""


def all_midnight(inspection: Inspection, table: TimedSource, time: Expression, relation: str) -> bool:
    """Whether a clock of unstated grain falls on several days, and at midnight on all rows but a few."""
    return midnight_verdict(inspection, table, time, relation) == "midnight"


def midnight_verdict(
    inspection: Inspection, table: TimedSource, time: Expression, relation: str
) -> Literal["midnight", "settled", "undecided"]:
    """`settled` means that no further rows could make the clock all midnight."""
    binding = inspection.binding
    clock = binding.raw(table, time, column)
    if table.spec.grain or stands_for_a_day(clock, table):
        return "settled"
    stamps = select_from(binding, table, time.columns, {"stamp": f"epoch_us({wall_time(clock, table)})"}, relation)
    ask, time_of_day = partial(inspection.runner.gather, relation=relation), f"stamp % {DAY // MICROSECOND}"
    timed = f"FROM ({stamps}) WHERE {time_of_day} <> 0 LIMIT {MOST_STRAYS + 1}"
    if (strays := sum(count for (count,) in ask(f"SELECT count(*) FROM ({timed})"))) > MOST_STRAYS:
        return "settled"
    answers = ask(f"SELECT count(*), min(stamp), max(stamp) FROM ({stamps}) WHERE {time_of_day} = 0")
    if sum(count for count, _, _ in answers) < strays * MIDNIGHTS_FOR_A_STRAY:
        return "undecided"
    days = {stamp for _, *ends in answers for stamp in ends if stamp is not None}
    return "midnight" if len(days) > 1 else "undecided"


def scheduled_at_midnight(inspection: Inspection) -> Found:
    """An entity that signed up "at midnight" may get a decision before it really existed."""
    if (scheduled := inspection.plan.scheduled) is None:
        return
    for source in scheduled.entities.source.bases:
        if source.event and not source.spec.batch and all_midnight(inspection, source, source.event, source.relation):
            early = scheduled.rows({"t": "t"}, f"t < later(first_known, {inspection.binding.ticks.span(DAY) - 1})")
            known = scheduled.known
            answers = inspection.runner.gather(f"SELECT count(*) FROM ({early})", known.relation, known.together)
            if count := sum(n for (n,) in answers):
                says = f"starts each entity at `{source.event.text}`, which {MIDNIGHT}"
                yield scheduled.entities, Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP, count=count)


def ambiguous_grain(inspection: Inspection) -> Found:
    """Asks whether any decision falls between what a stamp gives as an instant, and what it would as a day."""
    midnight = cache(lambda source, time: all_midnight(inspection, source, time, source.relation))
    day = inspection.binding.ticks.span(DAY)
    for found, nodes in _by_lag(inspection):
        intervals: dict[tuple[Expression, str], dict[tuple[str, str], None]] = {}
        for time, at, shift in _dependence(found, nodes):
            if midnight(found.source, time):
                intervals.setdefault((time, at), {})[shift("stamp"), shift(f"later(stamp, {day - 1})")] = None
        for (time, at), own in intervals.items():
            rows = found.rows({"stamp": Availability(inspection.binding, found.source).tick(time)}, [time])
            if affected := inspection.reaching(found, rows, list(own), at):
                says = (
                    f"reads `{found.source.name}`, where `{time.text}` {MIDNIGHT}; "
                    f"that would change what {affected} can see"
                )
                yield from ((node, affected.of(Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP))) for node in nodes)
                break


def _by_lag(inspection: Inspection) -> Iterator[tuple[SourceLookup, list[LookupNode]]]:
    """One lookup can serve several lags, and the grain may matter to only some."""
    for found in inspection.source_lookups:
        for lag in dict.fromkeys(node.own_lag or None for node in found.nodes):
            yield found, [node for node in found.nodes if (node.own_lag or None) == lag]


def _dependence(
    found: SourceLookup, nodes: Sequence[LookupNode]
) -> Iterator[tuple[Expression, str, Callable[[str], str]]]:
    """Each clock, with a spine column that is held against it, and how a stamp is moved for that."""
    facts, source, lookup = found.measures.facts, found.source, found.lookup
    own_event = facts.node.own_event if facts.table is source else None
    if event := own_event or source.event:
        for bounds in dict.fromkeys(measure.bounds for node in nodes for measure in found.measures.of[node]):
            yield from ((event, edge, _later(1)) for edge in bounds.columns)
            if bounds.reach is not None and not bounds.start:
                yield event, lookup.at, _later(bounds.reach + 1)
    if facts.node.is_label:
        return
    availability = Availability(facts.binding, source, own_lags=facts.viewpoint.waiting(nodes[0].own_lag).own_lags)
    times = (source.event, own_event, source.snapshot, None if facts.node.include_ended else source.valid_to)
    yield from ((time, lookup.at, availability.after) for time in times if time)
    if source.arrival:
        yield source.arrival, lookup.at, _later(availability.strict)
    reads = (read for node in nodes for read in facts.binding.resolved.reads(node) if not read.on_row)
    for clock in dict.fromkeys(clock for read in reads if read.source is source for clock in read.timing.clocks):
        if time := clock.at or source.event:
            yield time, lookup.at, partial(availability.after, column_lag=clock.lag)


def _later(ticks: int) -> Callable[[str], str]:
    return lambda stamp: f"later({stamp}, {ticks})"


def dates_among_timestamps(inspection: Inspection) -> Found:
    """`coalesce(timestamp, date)` turns a date into its midnight, a day before it is sure to have passed."""
    binding = inspection.binding
    for node in (node for node in inspection.plan.rows.nodes if node.feature):
        for table, time in (pair for pair in binding.resolved.traced(node).times() if not pair[1].column):
            types = [Typed(name, binding.columns[table][name]) for name in time.columns]
            dates = [type.sql for type in types if type.family == "date"]
            mixed = dates and any(type.is_time and type.family != "date" for type in types)
            if mixed and not (table.grain or binding.is_daily(table, time)):
                says = f"waits for `{time.text}`, where the date `{dates[0]}` may count as its first instant"
                help = f'write `{dates[0]} + INTERVAL 1 DAY` for the end of that day, and set grain="instant"'
                yield node, Fault(Code.AMBIGUOUS_GRAIN, says, help)


def days_under_made_clocks(inspection: Inspection) -> Found:
    """A feature's own `event_time` on a made table is read as instants, though it may come from a source's days."""
    binding, resolved = inspection.binding, inspection.binding.resolved
    for node in resolved.lineage(inspection.plan.rows.nodes):
        time = node.own_event
        if not (time and isinstance(node.table, MadeTable)) or binding.is_daily(node.table, time):
            continue
        for read in clock_reads(node):
            source, origin = read.source, named_column(read.column)
            if source.grain == "instant" or not binding.raw(source, origin).is_time:
                continue
            says = f"waits for `{time.text}`, which comes from `{source.name}.{read.column}`, which "
            if binding.is_daily(source, origin):
                help = f'to wait for the end of each day, write event_time="CAST({time.text} AS DATE)"'
                yield node, Fault(Code.AMBIGUOUS_GRAIN, f"{says}holds whole days", help, read.path)
            elif all_midnight(inspection, source, origin, source.relation):
                yield node, Fault(Code.AMBIGUOUS_GRAIN, f"{says}{MIDNIGHT}", GRAIN_HELP, read.path)


def computed_local_days(inspection: Inspection) -> Found:
    """Readers look for local midnights in columns. `to_timestamp(x)` or a struct's field can hold them too."""
    binding = inspection.binding

    def instants(source: TimedSource, time: Expression, rows: int | None, limit: int) -> list[int]:
        relation = f"({select_from(binding, source, time.columns, {})})"
        query = distinct_instants(binding.raw(source, time).sql, relation, rows, limit)
        return list({tick for (tick,) in inspection.runner.gather(query, source.relation)})

    for source, nodes in inspection.histories.items():
        own = (node.own_event for node in nodes if node.source is source)
        for time in dict.fromkeys(filter(None, (*source.times, *own, *source.clock_times(source.timings)))):
            if not time.column and binding.raw(source, time).family == "zoned":
                try:
                    check_local_days(source.spec, f"`{time.text}`", None, partial(instants, source, time))
                except PitjoinError as error:
                    says = error.findings[0].message.replace(f"`{source.name}`:", "has the clock", 1)
                    yield from ((node, Fault(Code.AMBIGUOUS_GRAIN, says, error.findings[0].help)) for node in nodes)


def scattered_copies(inspection: Inspection) -> Found:
    """An export that stamps each row as it goes would count as many copies, each of which replaces the rest."""
    binding = inspection.binding
    for source, nodes in inspection.histories.items():
        if source.snapshot and not source.grain:
            stamp = {"stamp": Availability(binding, source).tick(source.snapshot)}
            query = f"SELECT DISTINCT stamp FROM ({select_from(binding, source, source.snapshot.columns, stamp)})"
            found = inspection.runner.gather(f"{query} WHERE stamp IS NOT NULL ORDER BY 1 LIMIT 1000", source.relation)
            gaps = (later - earlier for (earlier,), (later,) in pairwise(sorted(set(found))))
            if any(gap < binding.ticks.span(CLOSEST_COPIES) for gap in gaps):
                says = f"reads `{source.name}`, whose copies by `{source.snapshot.text}` are under a minute apart"
                help = 'set grain="day" if all of a day\'s rows are one copy, or grain="instant" if each stamp is one'
                yield from ((node, Fault(Code.AMBIGUOUS_GRAIN, says, help)) for node in nodes)


def ambiguous_label_grain(inspection: Inspection) -> Found:
    """A `TargetMean` would count a label in the morning that was settled only that evening."""
    rows, binding = inspection.plan.rows, inspection.binding
    for label, means in averaged_labels(rows).items():
        calendar = binding.calendar(rows.table)
        due = calendar.after("t", span(label.spec.known_after or Span()))
        reads = [read for read in binding.resolved.reads(label) if read.on_row]
        for source, time in dict.fromkeys((r.source, time) for r in reads for time in r.source.clock_times([r.column])):
            if not all_midnight(inspection, source, time, rows.selection.relation or source.relation):
                continue
            known = [calendar.after(tick, source.lag or Span()) for tick in rows.label_clocks(label).values()]
            columns = {f"known_{i}": tick for i, tick in enumerate(known)} | {"due": due}
            day = binding.ticks.span(DAY)
            intervals = [(f"later(greatest(known_{i}, due), 1)", f"later(known_{i}, {day})") for i in range(len(known))]
            labels = rows.query(columns, [rows.chosen])
            if known and (found := inspection.within(Input(rows.relation, rows.record), labels, intervals)):
                says = (
                    f"waits for labels until `{time.text}`, which is nearly always midnight "
                    f"and may stand for days; that would change what {found} can see"
                )
                yield from ((node, found.of(Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP))) for node in means)
