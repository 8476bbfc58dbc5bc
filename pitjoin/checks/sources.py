"""Checks on each source's clocks. Most are answered by Parquet's statistics, or by a glance at the first rows."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil

from pitjoin.checks.evidence import Arrivals, Evidence, Found, Inspection, evidence, sampling
from pitjoin.engines.protocol import LAST_DECISION
from pitjoin.findings import Code
from pitjoin.planning.binding import column
from pitjoin.planning.facts import dated, select_from
from pitjoin.planning.plan import LABEL
from pitjoin.planning.templates import all_of, fill
from pitjoin.planning.ticks import DAY, wall_time
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.durations import MICROSECOND, ZERO, rounded, spell
from pitjoin.specs.expressions import Expression

GLANCE = 10_000
SAMPLE = 100_000
_CUT_SHORT = "if the extract was cut short, later decisions see stale values and counts of zero"


def missing_times(inspection: Inspection) -> Found:
    binding = inspection.plan.binding
    for table in inspection.lookups:
        for time in filter(None, (table.event, table.arrival)):
            clock = binding.raw(table, time)
            stamps = f"({select_from(binding, table, time.columns, {'stamp': clock.sql})})"
            query = f"SELECT count(*) - count(stamp), min(stamp)::VARCHAR = '-infinity' FROM {stamps}"
            answers = inspection.runner.gather(query, table.relation)
            if any(endless for _, endless in answers):
                help = f"give those rows a real time, as in greatest({time.text}, '1900-01-01')"
                yield (
                    inspection.declaration(table),
                    Fault(Code.INVALID_EXPRESSION, f"has -infinity in `{time.text}`", help),
                )
            if any(missing for missing, _ in answers) and (found := _timeless(inspection, table, time)):
                says = f"has no `{time.text}` on {found}, which no decision will see"
                help = "fill it in, or give a fallback, as in coalesce(a, b)"
                yield inspection.declaration(table), found.of(Fault(Code.NULL_TIME, says, help, severity="warning"))


def _timeless(inspection: Inspection, table: TimedSource, time: Expression) -> Evidence:
    binding, shown = inspection.plan.binding, list(inspection.plan.binding.columns[table])[:4]
    stamp = binding.ticks.of(binding.raw(table, time), table.spec)
    read = (*shown, *columns_of(time, table.tombstone, table.arrival))
    rows = f"({select_from(binding, table, read, {'stamp': dated(binding, table, stamp)})}) WHERE stamp IS NULL"
    total = sum(count for (count,) in inspection.runner.gather(f"SELECT count(*) FROM {rows}", table.relation))
    return evidence(total, inspection.runner.gather(sampling({n: column(n) for n in shown}, rows), table.relation))


def ends_early(inspection: Inspection) -> Found:
    binding, ticks = inspection.plan.binding, inspection.plan.binding.ticks
    last_decision = _last(inspection, LAST_DECISION, "t")
    for table in inspection.lookups:
        if table.event is None or last_decision is None:
            continue
        clock = binding.raw(table, table.event)
        stamps = select_from(binding, table, table.event.columns, {"stamp": clock.sql})
        extremes = ", ".join(ticks.of(Typed(name, clock.type), table.spec) for name in ("oldest", "newest"))
        query = f"SELECT {extremes} FROM (SELECT min(stamp) AS oldest, max(stamp) AS newest FROM ({stamps}))"
        times = [time for pair in inspection.runner.gather(query, table.relation) for time in pair if time is not None]
        if not times:
            continue
        span = max(times) - min(times)
        usual = max(span // 10, 2 * span // max(inspection.sizes[table] - 1, 1))
        for needed, what, help in (*_last_outcome(inspection, table), (last_decision, "the last decision", _CUT_SHORT)):
            if (gap := needed - max(times)) > max(usual, ticks.span(max(DAY, binding.resolved.horizon))):
                says = f"ends {spell(gap // ticks.span(DAY) * DAY)} before {what}"
                yield inspection.declaration(table), Fault(Code.SOURCE_ENDS_EARLY, says, help, severity="warning")
                break


def _last_outcome(inspection: Inspection, table: TimedSource) -> Iterator[tuple[int, str, str]]:
    binding = inspection.plan.binding
    label = binding.resolved.label
    if label and label.source is table and label.window and LABEL in inspection.spine.names:
        last = _last(inspection, f"{LAST_DECISION} WHERE {LABEL} IS NOT NULL", "t", LABEL)
        if last is not None:
            help = "outcomes that the data does not reach count as none: set `observed_until` to where it really ends"
            yield last + binding.ticks.span(label.window), "the end of the last outcome that counts as observed", help


def _last(inspection: Inspection, query: str, *columns: str) -> int | None:
    return max((tick for (tick,) in inspection.spine.gather(query, columns) if tick is not None), default=None)


def unmentioned_times(inspection: Inspection) -> Found:
    """A later timestamp often marks when some of the row's columns were really written."""
    binding, rows = inspection.plan.binding, inspection.plan.rows
    for table in dict.fromkeys([*inspection.lookups, *[rows.table] * (rows.table in inspection.sizes)]):
        used = [time for node in inspection.plan.nodes for source, time in node.times() if source is table]
        mentioned = {*table.timings, *columns_of(*used, rows.time if table is rows.table else None)}
        types = binding.columns[table]
        names = [name for name, type in types.items() if Typed("", type).is_time and name not in mentioned]
        if not (names and table.event):
            continue
        event = wall_time(binding.raw(table, table.event), table.spec)
        times = (wall_time(Typed(column(name), types[name]), table.spec) for name in names)
        votes = ", ".join(f"sum(2 * ({time} > {event})::INTEGER - 1)" for time in times)
        glance = select_from(binding, table, (*names, *table.event.columns), {})
        answers = inspection.runner.gather(f"SELECT {votes} FROM ({glance} LIMIT {GLANCE})", table.relation)
        for name, later in zip(names, zip(*answers, strict=True), strict=False):
            if sum(filter(None, later)) > 0:
                says = f"has a time `{name}`, usually later than `{table.event.text}`, that no clock mentions"
                help = (
                    f"give Written(at={name!r}) to any column that is written then; "
                    f"if the row stops being true then, declare valid_to={name!r}; or else list it in `with_row`"
                )
                yield inspection.declaration(table), Fault(Code.UNMENTIONED_TIME, says, help, severity="warning")


def late_arrivals(inspection: Inspection) -> Found:
    for table, lookups in inspection.lookups.items():
        declared = min(measures.facts.node.lag for measures in lookups)
        if not (table.event and table.arrival):
            continue
        if arrivals := _arrivals(inspection, table, table.event, table.arrival, declared):
            inspection.arrivals.append(arrivals)
        if arrivals and arrivals.worst > declared:
            says = (
                f"declares a lag of {spell(declared)}, but {arrivals.late_share:.1%} of its rows arrived later "
                f"(median {rounded(arrivals.median)}, p99 {rounded(arrivals.p99)}, worst {rounded(arrivals.worst)})"
            )
            help = (
                "each row still waits for its own arrival; for a lag that the horizon can rely on, declare "
                f'lag="{rounded(max(arrivals.p99, declared))}" (99% of rows) or lag="{rounded(arrivals.worst)}" (all)'
            )
            yield inspection.declaration(table), Fault(Code.LATE_ARRIVALS, says, help, severity="warning")


def _arrivals(
    inspection: Inspection, table: TimedSource, event: Expression, arrival: Expression, declared: timedelta
) -> Arrivals | None:
    binding, ticks = inspection.plan.binding, inspection.plan.binding.ticks
    every = ceil(inspection.sizes[table] / SAMPLE) or 1
    arrived, happened = (ticks.of(binding.raw(table, time), table.spec) for time in (arrival, event))
    record = ", ".join(part.sql(column) for part in table.record)
    columns = {
        "waited": f"try({arrived} - {happened})",
        "sampled": f"hash({record or 'waited'}, {0 if record else arrived}) % {every} = 0",
    }
    waits = select_from(binding, table, columns_of(event, arrival, *table.record), columns)
    if record:
        named = all_of(f"{part.sql(column)} IS NOT NULL" for part in table.record)
        waits = fill("first_arrivals", waits=waits, named=named, arrived=arrived, record=record)
    query = fill("arrivals", declared=ticks.span(declared), waits=waits)
    answers = inspection.runner.gather(query, table.relation, binding.together(table, table.record))
    pieces = [piece for piece in answers if piece[0]]
    if not (sample := sorted(wait for piece in pieces for wait in piece[3] or ())):
        return None
    waited = (*(sample[ceil(share * len(sample)) - 1] for share in (0.5, 0.99)), max(piece[2] for piece in pieces))
    median, p99, worst = (max(wait // ticks.span(MICROSECOND) * MICROSECOND, ZERO) for wait in waited)
    late_share = sum(piece[1] for piece in pieces) / sum(piece[0] for piece in pieces)
    return Arrivals(table.name, declared, median, p99, worst, late_share, sampled=every > 1)
