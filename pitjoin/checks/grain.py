"""Timestamps that are all midnight may be dates in disguise, and a day's total is not known at its start."""

from collections.abc import Iterator
from functools import partial

from pitjoin.checks.evidence import Found, Inspection
from pitjoin.findings import Code
from pitjoin.planning.binding import column
from pitjoin.planning.facts import Facts, select_from
from pitjoin.planning.schedules import calendar
from pitjoin.planning.ticks import DAY, stands_for_a_day, wall_time
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.durations import MICROSECOND, ZERO, duration
from pitjoin.specs.expressions import Expression
from pitjoin.specs.labels import Label

GRAIN_HELP = (
    'set grain="day" on the source if a stamp means some time that day, or grain="instant" if it means midnight'
)
MOST_STRAYS = 1_000
MIDNIGHTS_FOR_A_STRAY = 20
"""A few rows with a time of day do not show that the others are not dates."""


def all_midnight(inspection: Inspection, table: TimedSource, time: Expression, relation: str) -> bool:
    """Whether a clock of unstated grain falls on several days, and at midnight on all rows but a few."""
    binding = inspection.plan.binding
    clock = binding.raw(table, time, column)
    if table.spec.grain or stands_for_a_day(clock, table.spec):
        return False
    stamps = select_from(binding, table, time.columns, {"stamp": f"epoch_us({wall_time(clock, table.spec)})"}, relation)
    ask, time_of_day = partial(inspection.runner.gather, relation=relation), f"stamp % {DAY // MICROSECOND}"
    timed = f"FROM ({stamps}) WHERE {time_of_day} <> 0 LIMIT {MOST_STRAYS + 1}"
    if (strays := sum(count for (count,) in ask(f"SELECT count(*) FROM ({timed})"))) > MOST_STRAYS:
        return False
    answers = ask(f"SELECT count(*), min(stamp), max(stamp) FROM ({stamps}) WHERE {time_of_day} = 0")
    if sum(count for count, _, _ in answers) < strays * MIDNIGHTS_FOR_A_STRAY:
        return False
    return len({stamp for _, *ends in answers for stamp in ends if stamp is not None}) > 1


def scheduled_at_midnight(inspection: Inspection) -> Found:
    """An entity that signed up "at midnight" may get a decision before it really existed."""
    binding, request = inspection.plan.binding, inspection.plan.rows.request
    schedule = binding.resolved.spec.decisions.schedule
    if not schedule or (request.relation and not request.at):
        return
    entities = binding.resolved.decisions[1]
    table = entities.table
    if table.event and all_midnight(inspection, table, table.event, table.relation):
        together = columns_of(*(table.record or (key.source.expression for key in entities.keys)))
        sizes = (
            calendar(entities, schedule, binding, request.at, wait=wait).size
            for wait in (0, binding.ticks.span(DAY) - 1)
        )
        as_instants, as_days = (
            sum(n for (n,) in inspection.runner.gather(size, table.relation, together)) for size in sizes
        )
        if as_instants != as_days:
            says = f"starts each entity at `{table.event.text}`, which is nearly always midnight and may stand for days"
            yield entities, Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP, count=as_instants - as_days)


def ambiguous_grain(inspection: Inspection) -> Found:
    day = inspection.plan.binding.ticks.span(DAY)
    for table, lookups in inspection.lookups.items():
        midnight: dict[Expression, bool] = {}
        for measures in lookups:
            edges: dict[Expression, set[int]] = {}
            for time, offset in _edges(measures.facts):
                edges.setdefault(time, set()).add(offset)
            for time, offsets in edges.items():
                if time not in midnight:
                    midnight[time] = all_midnight(inspection, table, time, table.relation)
                if not midnight[time]:
                    continue
                today = inspection.todays_rows(measures)
                rows = today.query({"stamp": today.tick(time)})
                visible_from = (
                    "CASE WHEN shift < 0 THEN stamp + shift WHEN stamp IS NOT NULL THEN later(stamp, shift) END"
                )
                if found := inspection.reaching(
                    measures, rows, visible_from, f"later({visible_from}, {day - 1})", sorted(offsets)
                ):
                    says = (
                        f"reads `{table.name}`, where `{time.text}` is nearly always midnight and may stand for days; "
                        f"that would change what {found} can see"
                    )
                    yield from (
                        (n, found.of(Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP))) for n in measures.facts.nodes
                    )


def dates_among_timestamps(inspection: Inspection) -> Found:
    """`coalesce(timestamp, date)` turns a date into its midnight, a day before it is sure to have passed."""
    binding = inspection.plan.binding
    for node in (node for node in inspection.plan.rows.nodes if node.feature):
        for table, time in dict.fromkeys(node.times()):
            types = [Typed(name, binding.columns[table][name]) for name in time.columns]
            dates = [type.sql for type in types if type.family == "date"]
            mixed = dates and any(type.is_time and type.family != "date" for type in types)
            if mixed and not (table.spec.grain or stands_for_a_day(binding.raw(table, time), table.spec)):
                says = f"waits for `{time.text}`, where the date `{dates[0]}` may count as its first instant"
                help = f'write `{dates[0]} + INTERVAL 1 DAY` for the end of that day, and set grain="instant"'
                yield node, Fault(Code.AMBIGUOUS_GRAIN, says, help)


def ambiguous_label_grain(inspection: Inspection) -> Found:
    """A `TargetMean` would count a label in the morning that was settled only that evening."""
    rows, label = inspection.plan.rows, inspection.plan.binding.resolved.spec.label
    means = [node for node in rows.nodes if node.kind == "TargetMean"]
    if not (means and isinstance(label, Label)):
        return
    ticks, table = rows.ticks, rows.table
    due = f"later(t, {ticks.span(duration(label.known_after or ZERO))})"
    for clock in dict.fromkeys(clock for name in rows.label_clocks for clock in table.timing(name).clocks):
        if clock.at and all_midnight(inspection, table, clock.at, rows.relation):
            known = f"later({rows.tick(clock.at)}, {ticks.span(max(clock.lag, table.lag or ZERO))})"
            doubt = {"since": f"later(greatest({known}, {due}), 1)", "until": f"later({known}, {ticks.span(DAY)})"}
            if found := inspection.within(rows.query(doubt, [rows.chosen])):
                says = (
                    f"waits for labels until `{clock.at.text}`, which is nearly always midnight "
                    f"and may stand for days; that would change what {found} can see"
                )
                yield from ((node, found.of(Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP))) for node in means)


def _edges(facts: Facts) -> Iterator[tuple[Expression, int]]:
    """Each clock, with the ticks after it at which a fact appears or goes."""
    table, node, ticks = facts.table, facts.node, facts.ticks
    strict = int(not table.spec.inclusive)
    if node.is_label and node.event:
        yield from ((node.event, strict), (node.event, strict - ticks.span(node.window or ZERO)))
        return
    yield from ((time, facts.wait()) for time in (table.event, node.event, facts.ends and table.valid_to) if time)
    if table.arrival:
        yield table.arrival, strict
    for name in facts.clock_of:
        clocks = table.timing(name).clocks
        yield from ((time, facts.wait(clock.lag)) for clock in clocks if (time := clock.at or table.event))
    windows = {other.window for other in facts.nodes if other.window is not None}
    yield from ((node.event, ticks.span(window) + 1) for window in windows if node.event)
