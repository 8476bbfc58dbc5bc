"""Checks on the decision table's own rows. One scan answers them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pitjoin.checks.evidence import Evidence, Inspection, evidence, sampling
from pitjoin.checks.grain import GRAIN_HELP, all_midnight
from pitjoin.findings import Code
from pitjoin.planning.binding import column
from pitjoin.planning.decisions.from_source import SourceDecisions
from pitjoin.planning.decisions.rows import DecisionRows
from pitjoin.planning.templates import all_of
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.leaks import READ_EARLIER
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import KeepNode, LabelNode, Node, TimeNode, WhereNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.durations import DAY
from pitjoin.specs.expressions import Expression

_FURTHEST_NANOSECOND = 2**63 // 1000 * 1000


@dataclass(frozen=True)
class _Question:
    node: Node
    condition: str
    fault: Fault
    """Its message is completed with the number of rows."""
    shown: tuple[str, ...]
    """The columns to show of a row that meets the condition."""
    of_all: bool = False
    """A fault only if every decision meets it."""


def decision_rows(inspection: Inspection) -> Found:
    rows = inspection.plan.rows
    questions = [*_about_times(rows), *_about_reads(rows), *_about_midnights(inspection)]
    is_decision = all_of([rows.chosen, "t IS NOT NULL"])
    conditions = dict.fromkeys([is_decision, *(question.condition for question in questions)])
    flags = {f"flag_{index}": condition for index, condition in enumerate(conditions)}
    counting = ", ".join(f"count(*) FILTER ({name})" for name in flags)
    answers = inspection.runner.gather(f"SELECT {counting} FROM ({rows.query(flags, [])})", rows.relation, rows.record)
    totals = dict(zip(flags.values(), map(sum, zip(*answers, strict=True)), strict=False))
    for question in questions:
        total = totals.get(question.condition, 0)
        if total and (not question.of_all or total == totals[is_decision]):
            found = _evidence(inspection, question, total)
            says = question.fault.says + ("" if question.of_all else f" on {found}")
            yield question.node, found.of(replace(question.fault, says=says))


def refusing_conditions(rows: DecisionRows) -> list[str]:
    """SQL over one row to score, for each reason that `decision_rows` can have to refuse it."""
    return [question.condition for question in (*_about_times(rows), *_about_reads(rows))]


def _evidence(inspection: Inspection, question: _Question, total: int) -> Evidence:
    rows = inspection.plan.rows
    kept = columns_of(*(node.value for node in rows.nodes if isinstance(node, KeepNode)))
    names = [name for name in dict.fromkeys((*kept, *columns_of(rows.time), *question.shown)) if name in rows.columns]
    selected = rows.query({"row": '"row"', **{f"row.{name}": column(name) for name in names}}, [question.condition])
    shown = {"position": "row", **{name: column(name) for name in names}}
    return evidence(total, inspection.runner.gather(sampling(shown, f"({selected})"), rows.relation, rows.record))


def _about_times(rows: DecisionRows) -> Iterator[_Question]:
    node, event, time = rows.binding.resolved.time, rows.event, columns_of(rows.time)

    def question(condition: str, code: Code, says: str, help: str, shown: tuple[str, ...]) -> _Question:
        return _Question(node, all_of([rows.chosen, condition]), Fault(code, says, help), shown)

    help = "fill it in, or leave those rows out with `where`"
    yield question("t IS NULL", Code.MISSING_DECISION_TIME, "is NULL or infinite", help, time)
    if rows.ticks.nanoseconds:
        says = "is outside 1678 to 2261, the years that can be compared with nanosecond times,"
        help = "leave those rows out with `where`"
        yield question(f"abs(t) >= {_FURTHEST_NANOSECOND}", Code.MISSING_DECISION_TIME, says, help, time)
    if event and event != rows.time:
        says = f"is before the row's own event time, `{event.text}`,"
        help = "a row cannot be decided before it exists: decide later, or filter with `where`"
        yield question("t IS NOT NULL AND (event <= t) IS NOT TRUE", Code.DECIDED_ON_FUTURE, says, help, event.columns)
    if rows.versioned or not isinstance(rows, SourceDecisions):
        says = "meets versions of one record that arrived together and differ,"
        record = columns_of(*(part for base in rows.table.bases for part in base.record))
        yield question(
            "tied_versions", Code.AMBIGUOUS_TIE, says, "give the source a `tie_break` that puts them in order", record
        )
    if not isinstance(rows, SourceDecisions):
        help = "time each decision by what its row holds from the start, such as a group's earliest time"
        # Whatever `where` says: it is judged at the last of those times, and so could pick the rows that never move.
        moves = Fault(Code.DECIDED_ON_FUTURE, "changes as more of its row becomes known,", help)
        yield _Question(node, "time_moves", moves, time)
        if rows.time:
            unknown = "t IS NOT NULL AND time IS NULL"
            yield question(unknown, Code.DECIDED_ON_FUTURE, "is before the row that gives it is known,", help, time)
        if not rows.selection.at:
            says = "is before its group exists, since what puts a row in that group is written later,"
            help = "group and filter the rows only by what is known when they happen"
            yield question("event <= t AND t < visible_from", Code.DECIDED_ON_FUTURE, says, help, time)
    elif rows.versioned and not rows.selection.scoring:
        says = "takes a record's first version, though that arrived more than a day and the horizon after the decision,"
        help = "if the log began after those records did, they hold later values: leave them out with `where`"
        late = f"arrival > later(t, {rows.ticks.span(max(rows.binding.resolved.horizon.longest, DAY))})"
        fault = Fault(Code.LATE_ARRIVALS, says, help, severity="warning")
        yield _Question(node, all_of([rows.chosen, late]), fault, columns_of(rows.source.arrival))


def _row_reads(rows: DecisionRows) -> Iterator[tuple[Node, str]]:
    """Each column of the row that is read as it stood at the decision."""
    for node in rows.nodes:
        if not (isinstance(node, LabelNode) or (isinstance(node, TimeNode) and not rows.time)):
            yield from ((node, name) for name in columns_of(*(use.expression for use in node.uses() if use.on_row)))


def _about_reads(rows: DecisionRows) -> Iterator[_Question]:
    for node, name in _row_reads(rows):
        reads = [read for read in rows.binding.resolved.reads(node) if read.on_row and read.column == name]
        if any(read.timing.undatable for read in reads) or not (known := rows.known(name, node)):
            continue
        path = reads[0].path if reads else (f"{rows.table.name}.{name}",)
        shown = (name, *(time for read in reads for time in columns_of(*read.source.clock_times([name]))))
        unknown = all_of([None if isinstance(node, WhereNode) else rows.chosen, "t IS NOT NULL", f"NOT ({known})"])
        if isinstance(node, TimeNode | WhereNode):
            says = f"reads `{name}`, which is not yet written at the decision"
            help = "choose and time the decisions only by what is known when they are made"
            yield _Question(node, unknown, Fault(Code.DECIDED_ON_FUTURE, says, help, path), shown)
        elif not rows.selection.scoring:
            says = f"reads `{name}`, which is written after the decision on every row"
            yield _Question(node, unknown, Fault(Code.NEVER_KNOWN, says, READ_EARLIER, path), shown, of_all=True)


def _about_midnights(inspection: Inspection) -> Iterator[_Question]:
    rows, day = inspection.plan.rows, inspection.binding.ticks.span(DAY)
    waits: dict[tuple[TimedSource, Expression | None, str], Node] = {}
    for node, name in reversed(list(_row_reads(rows))):
        if isinstance(rows, SourceDecisions):
            clocks = (clock for clock in rows.clocks(name, node) if clock.at and clock.at != rows.time)
            waits |= {(rows.source, clock.at, rows.own_row(node).clock(clock)): node for clock in clocks}
        else:
            own = [read for read in rows.binding.resolved.reads(node) if read.on_row]
            times = ((read.source, time) for read in own for time in read.source.clock_times([read.column]))
            waits |= {(source, time, rows.written(name, node)): node for source, time in times}
    if isinstance(rows.table, MadeTable) and rows.table.grouped and (rows.time or rows.selection.at):
        grown = "CASE WHEN visible_from > event THEN visible_from END"
        waits |= {(base, base.event, grown): rows.binding.resolved.time for base in rows.table.bases}
    for (source, time, known), node in waits.items():
        if time and all_midnight(inspection, source, time, rows.selection.relation or source.relation):
            says = f"waits for `{time.text}`, which is nearly always midnight and may stand for days; it matters"
            condition = all_of([rows.chosen, f"{known} <= t", f"t < later({known}, {day - 1})"])
            yield _Question(node, condition, Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP), time.columns)
