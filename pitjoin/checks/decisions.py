"""Checks on the decision table's own rows. One scan answers them all."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pitjoin.checks.evidence import Evidence, Found, Inspection, evidence, sampling
from pitjoin.checks.grain import GRAIN_HELP, all_midnight
from pitjoin.findings import Code
from pitjoin.planning.binding import column
from pitjoin.planning.decision_rows import DecisionRows
from pitjoin.planning.templates import all_of
from pitjoin.planning.ticks import DAY
from pitjoin.rules.faults import Fault
from pitjoin.rules.leaks import READ_EARLIER
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import columns_of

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
    flags = {
        f"flag_{index}": condition for index, condition in enumerate(dict.fromkeys(q.condition for q in questions))
    }
    counting = ", ".join(f"count(*) FILTER ({name})" for name in flags)
    answers = inspection.runner.gather(f"SELECT {counting} FROM ({rows.query(flags, [])})", rows.relation, rows.record)
    totals = dict(zip(flags.values(), map(sum, zip(*answers, strict=True)), strict=False))
    for question in questions:
        total = totals.get(question.condition, 0)
        if total and (not question.of_all or total == inspection.spine.rows):
            found = _evidence(inspection, question, total)
            says = question.fault.says + ("" if question.of_all else f" on {found}")
            yield question.node, found.of(replace(question.fault, says=says))


def _evidence(inspection: Inspection, question: _Question, total: int) -> Evidence:
    rows = inspection.plan.rows
    kept = columns_of(*(node.value for node in rows.nodes if node.kind == "keep"))
    names = [name for name in dict.fromkeys((*kept, *columns_of(rows.time), *question.shown)) if name in rows.columns]
    selected = rows.query({"row": '"row"', **{f"row.{name}": column(name) for name in names}}, [question.condition])
    shown = {"position": "row", **{name: column(name) for name in names}}
    return evidence(total, inspection.runner.gather(sampling(shown, f"({selected})"), rows.relation, rows.record))


def _about_times(rows: DecisionRows) -> Iterator[_Question]:
    node, event = rows.binding.resolved.decisions[0], columns_of(rows.event)
    fault = Fault(Code.MISSING_DECISION_TIME, "is NULL or infinite", "fill it in, or leave those rows out with `where`")
    yield _Question(node, all_of([rows.chosen, "t IS NULL"]), fault, columns_of(rows.time))
    if rows.ticks.nanoseconds:
        says = "is outside 1678 to 2261, the years that can be compared with nanosecond times,"
        fault = Fault(Code.MISSING_DECISION_TIME, says, "leave those rows out with `where`")
        yield _Question(node, all_of([rows.chosen, f"abs(t) >= {_FURTHEST_NANOSECOND}"]), fault, columns_of(rows.time))
    if rows.event and rows.event != rows.time:
        says = f"is before the row's own event time, `{rows.event.text}`,"
        fault = Fault(
            Code.DECIDED_ON_FUTURE,
            says,
            "a row cannot be decided before it exists: decide later, or filter with `where`",
        )
        yield _Question(node, all_of([rows.chosen, "t IS NOT NULL", "(event <= t) IS NOT TRUE"]), fault, event)
    if rows.versioned:
        says = "meets versions of one record that arrived together and differ,"
        fault = Fault(Code.AMBIGUOUS_TIE, says, "give the source a `tie_break` that puts them in order")
        yield _Question(node, all_of([rows.chosen, "tied_versions"]), fault, columns_of(*rows.table.record))
    if rows.versioned and not rows.request.scoring:
        says = "takes a record's first version, though that arrived more than a day and the horizon after the decision,"
        help = "if the log began after those records did, they hold later values: leave them out with `where`"
        late = f"arrival > later(t, {rows.ticks.span(max(rows.binding.resolved.horizon, DAY))})"
        fault = Fault(Code.LATE_ARRIVALS, says, help, severity="warning")
        yield _Question(node, all_of([rows.chosen, late]), fault, columns_of(rows.table.arrival))


def _about_reads(rows: DecisionRows) -> Iterator[_Question]:
    for node in rows.nodes:
        if node.kind == "Label" or (node.kind == "time" and not rows.time):
            continue
        for read in node.reads:
            if not read.on_row or read.timing.undatable or not (known := rows.known(read.column, node)):
                continue
            shown = (read.column, *columns_of(*rows.table.clock_times([read.column])))
            unknown = all_of([None if node.kind == "where" else rows.chosen, "t IS NOT NULL", f"NOT ({known})"])
            if node.kind in ("time", "where"):
                says = f"reads `{read.column}`, which is not yet written at the decision"
                help = "choose and time the decisions only by what is known when they are made"
                yield _Question(node, unknown, Fault(Code.DECIDED_ON_FUTURE, says, help, (str(read),)), shown)
            elif not rows.request.scoring:
                says = f"reads `{read.column}`, which is written after the decision on every row"
                yield _Question(
                    node, unknown, Fault(Code.NEVER_KNOWN, says, READ_EARLIER, (str(read),)), shown, of_all=True
                )


def _about_midnights(inspection: Inspection) -> Iterator[_Question]:
    rows, day = inspection.plan.rows, inspection.plan.binding.ticks.span(DAY)
    readers = {
        clock: node
        for node in reversed(rows.nodes)
        if node.kind != "Label"
        for read in node.reads
        if read.on_row
        for clock in rows.clocks(read.column, node)
    }
    for clock, node in readers.items():
        if clock.at and clock.at != rows.time and all_midnight(inspection, rows.table, clock.at, rows.relation):
            known = f"later({rows.tick(clock.at)}, {rows.ticks.span(clock.lag)})"
            says = f"waits for `{clock.at.text}`, which is nearly always midnight and may stand for days; it matters"
            condition = all_of([rows.chosen, f"{known} <= t", f"t < later({known}, {day - 1})"])
            yield _Question(node, condition, Fault(Code.AMBIGUOUS_GRAIN, says, GRAIN_HELP), clock.at.columns)
