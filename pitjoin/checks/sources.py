"""Checks on each source's clocks. Most are answered by Parquet's statistics, or by a glance at the first rows."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from math import ceil

from pitjoin.checks.evidence import Arrivals, Evidence, Inspection, evidence, sampling
from pitjoin.engines.protocol import LAST_DECISION
from pitjoin.findings import Code
from pitjoin.planning.binding import column, spine_column
from pitjoin.planning.source_rows import select_from
from pitjoin.planning.templates import all_of, fill, tried
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.ticks import wall_time
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.leaks import static_fault
from pitjoin.rules.nodes import OutcomeNode
from pitjoin.rules.timing import TimedSource, columns_of, longest
from pitjoin.specs.durations import DAY, MICROSECOND, ZERO, rounded, spell
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier

GLANCE = 10_000
SAMPLE = 100_000
_CUT_SHORT = "if the extract was cut short, later decisions see stale values and counts of zero"


def missing_times(inspection: Inspection) -> Found:
    binding = inspection.binding
    for table in inspection.histories:
        for time in filter(None, (table.event, table.arrival)):
            clock = binding.raw(table, time)
            stamps = f"({select_from(binding, table, time.columns, {'stamp': clock.sql})})"
            query = f"SELECT count(*) - count(stamp), min(stamp)::VARCHAR = '-infinity' FROM {stamps}"
            answers = inspection.runner.gather(query, table.relation)
            if any(endless for _, endless in answers):
                help = f"give those rows a real time, as in greatest({time.text}, '1900-01-01')"
                fault = Fault(Code.INVALID_EXPRESSION, f"has -infinity in `{time.text}`", help)
                yield binding.resolved.declarations[table], fault
            if any(missing for missing, _ in answers) and (found := _timeless(inspection, table, time)):
                says = f"has no `{time.text}` on {found}, which no decision will see"
                help = "fill it in, or give a fallback, as in coalesce(a, b)"
                fault = found.of(Fault(Code.NULL_TIME, says, help, severity="warning"))
                yield binding.resolved.declarations[table], fault


def _timeless(inspection: Inspection, table: TimedSource, time: Expression) -> Evidence:
    binding, shown = inspection.binding, list(inspection.binding.columns[table])[:4]
    availability = Availability(binding, table)
    stamp = (availability.event(table) if time == table.event else None) or availability.tick(time)
    read = (*shown, *columns_of(time, table.tombstone, table.arrival))
    rows = f"({select_from(binding, table, read, {'stamp': stamp})}) WHERE stamp IS NULL"
    total = sum(count for (count,) in inspection.runner.gather(f"SELECT count(*) FROM {rows}", table.relation))
    return evidence(total, inspection.runner.gather(sampling({n: column(n) for n in shown}, rows), table.relation))


def ends_early(inspection: Inspection) -> Found:
    binding, ticks = inspection.binding, inspection.binding.ticks
    last_decision = _last(inspection, LAST_DECISION, "t")
    for table in inspection.histories:
        if table.event is None or last_decision is None or (table.snapshot and table.snapshot != table.event):
            continue
        clock = binding.raw(table, table.event)
        stamps = select_from(binding, table, table.event.columns, {"stamp": clock.sql})
        extremes = ", ".join(ticks.of(Typed(name, clock.type), table) for name in ("oldest", "newest"))
        query = f"SELECT {extremes} FROM (SELECT min(stamp) AS oldest, max(stamp) AS newest FROM ({stamps}))"
        times = [time for pair in inspection.runner.gather(query, table.relation) for time in pair if time is not None]
        if not times:
            continue
        span = max(times) - min(times)
        usual = max(span // 10, 2 * span // max(inspection.tables[table].rows - 1, 1))
        for needed, what, help in (*_last_outcome(inspection, table), (last_decision, "the last decision", _CUT_SHORT)):
            if (gap := needed - max(times)) > max(usual, ticks.span(max(DAY, binding.resolved.horizon.longest))):
                says = f"ends {spell(gap // ticks.span(DAY) * DAY)} before {what}"
                fault = Fault(Code.SOURCE_ENDS_EARLY, says, help, severity="warning")
                yield binding.resolved.declarations[table], fault
                break


def _last_outcome(inspection: Inspection, table: TimedSource) -> Iterator[tuple[int, str, str]]:
    outcomes = (node for node in inspection.histories[table] if isinstance(node, OutcomeNode))
    for name, reach in ((spine_column(node), node.extent.reach) for node in outcomes):
        last = _last(inspection, f"{LAST_DECISION} WHERE {identifier(name)} IS NOT NULL", "t", name)
        if last is not None and reach:
            help = "outcomes that the data does not reach count as none: set `observed_until` to where it really ends"
            ends = last + inspection.binding.ticks.span(reach.shortest)
            yield ends, "the end of the last outcome that counts as observed", help


def _last(inspection: Inspection, query: str, *columns: str) -> int | None:
    return max((tick for (tick,) in inspection.spine.gather(query, columns) if tick is not None), default=None)


def unmentioned_times(inspection: Inspection) -> Found:
    """A later timestamp often marks when some of the row's columns were really written."""
    binding, rows = inspection.binding, inspection.plan.rows
    times = {pair for node in inspection.plan.nodes for pair in binding.resolved.traced(node).times()}
    for table in dict.fromkeys(
        [*inspection.histories, *(base for base in rows.table.bases if base in inspection.tables)]
    ):
        used = [time for source, time in times if source is table]
        mentioned = {*table.timings, *columns_of(*used, *table.times, rows.time if table in rows.table.bases else None)}
        types = binding.columns[table]
        names = [name for name, type in types.items() if Typed("", type).is_time and name not in mentioned]
        if not (names and table.event):
            continue
        event = wall_time(binding.raw(table, table.event), table)
        walls = (wall_time(Typed(column(name), types[name]), table) for name in names)
        votes = ", ".join(f"sum(2 * ({time} > {event})::INTEGER - 1)" for time in walls)
        glance = select_from(binding, table, (*names, *table.event.columns), {})
        answers = inspection.runner.gather(f"SELECT {votes} FROM ({glance} LIMIT {GLANCE})", table.relation)
        for name, later in zip(names, zip(*answers, strict=True), strict=False):
            if sum(filter(None, later)) > 0:
                says = f"has a time `{name}`, usually later than `{table.event.text}`, that no clock mentions"
                help = (
                    f"give Written(at={name!r}) to any column that is written then; "
                    f"if the row stops being true then, declare valid_to={name!r}; or else list it in `with_row`"
                )
                fault = Fault(Code.UNMENTIONED_TIME, says, help, severity="warning")
                yield binding.resolved.declarations[table], fault


def static_table_with_a_clock(inspection: Inspection) -> Found:
    """One table can be reached by a folder, a glob, a catalog or a connection, which the spec alone cannot tell."""
    timed = [source for source in inspection.tables if not source.spec.static]
    for source, nodes in inspection.histories.items():
        for twin in timed if source.spec.static and not source.timed_twin else ():
            if inspection.tables[source].overlaps(inspection.tables[twin]):
                yield from ((node, static_fault(source, twin.name)) for node in nodes if not node.own_event)


def real_arrivals(inspection: Inspection) -> list[Arrivals]:
    found = (
        _arrivals(
            inspection, table, table.event, table.arrival, min(longest([n.own_lag, table.lag]).longest for n in nodes)
        )
        for table, nodes in inspection.histories.items()
        if table.event and table.arrival
    )
    return list(filter(None, found))


def late_arrivals(inspection: Inspection, measured: Iterable[Arrivals]) -> Found:
    """Each row waits for its own arrival, so lateness is no leak. It matters when most rows come too late to help."""
    resolved = inspection.binding.resolved
    for arrivals in (each for each in measured if each.median > max(resolved.horizon.longest, each.declared)):
        says = (
            f"declares a lag of {spell(arrivals.declared)}, but most of its rows arrive later than the horizon, "
            f"{resolved.horizon} (median {rounded(arrivals.median)}, "
            f"p99 {rounded(arrivals.p99)}, worst {rounded(arrivals.worst)})"
        )
        help = "each row waits for its arrival, so features are staler than that: load it sooner, or widen the horizon"
        table = next(table for table in inspection.histories if table.name == arrivals.source)
        yield resolved.declarations[table], Fault(Code.LATE_ARRIVALS, says, help, severity="warning")


def _arrivals(
    inspection: Inspection, table: TimedSource, event: Expression, arrival: Expression, declared: timedelta
) -> Arrivals | None:
    binding, ticks = inspection.binding, inspection.binding.ticks
    every = ceil(inspection.tables[table].rows / SAMPLE) or 1
    arrived, happened = (ticks.of(binding.raw(table, time), table) for time in (arrival, event))
    record = ", ".join(binding.raw(table, part).sql for part in table.record)
    columns = {
        "waited": tried(f"{arrived} - {happened}"),
        "sampled": f"hash({record or 'waited'}, {0 if record else arrived}) % {every} = 0",
    }
    waits = select_from(binding, table, columns_of(event, arrival, *table.record), columns)
    if record:
        named = all_of(f"{binding.raw(table, part).sql} IS NOT NULL" for part in table.record)
        waits = fill("first_arrivals", waits=waits, named=named, arrived=arrived, record=record)
    query = fill("arrivals", declared=ticks.span(declared), waits=waits)
    answers = inspection.runner.gather(query, table.relation, binding.together(table, table.record))
    pieces = [piece for piece in answers if piece[0]]
    if not (sample := sorted(wait for piece in pieces for wait in piece[3] or ())):
        return None
    waited = (
        *(sample[ceil(fraction * len(sample)) - 1] for fraction in (0.5, 0.99)),
        max(piece[2] for piece in pieces),
    )
    median, p99, worst = (max(wait // ticks.span(MICROSECOND) * MICROSECOND, ZERO) for wait in waited)
    late_share = sum(piece[1] for piece in pieces) / sum(piece[0] for piece in pieces)
    return Arrivals(table.name, declared, median, p99, worst, late_share, sampled=every > 1)
