"""Checks on what a run computed."""

from pitjoin.checks.evidence import Evidence, Found, Inspection
from pitjoin.findings import Code
from pitjoin.planning.binding import column
from pitjoin.planning.facts import NEVER, select_from
from pitjoin.planning.plan import LABEL, LABEL_TICK
from pitjoin.planning.templates import all_of
from pitjoin.rules.descriptions import filtering
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import Node
from pitjoin.specs.durations import duration
from pitjoin.specs.labels import Label
from pitjoin.specs.quoting import identifier


def ambiguous_tie(inspection: Inspection) -> Found:
    names = set(inspection.spine.names)
    for measures in inspection.plan.measures:
        table = measures.facts.table
        keys = {
            key.decision.expression.text: name
            for key, name in zip(measures.facts.node.keys, measures.lookup.keys, strict=True)
        }
        help = (
            f"give `{table.name}` a `tie_break` that puts them in order, or add a key or `where` that tells them apart"
        )
        for node, measure in measures.of.items():
            if measure.tied in names and (
                found := inspection.decisions(identifier(measure.tied), [measure.tied], keys)
            ):
                says = f"meets rows of `{table.name}` with the same key and time but different values, on {found}"
                yield node, found.of(Fault(Code.AMBIGUOUS_TIE, says, help, (table.name,)))
        name = measures.tied_versions.name if measures.tied_versions else None
        if name and (found := inspection.decisions(f"{identifier(name)} > 0", [name], keys)):
            says = f"meets versions of one record of `{table.name}` that arrived together and differ, on {found}"
            help = f"give `{table.name}` a `tie_break` that puts them in order"
            yield from ((node, found.of(Fault(Code.AMBIGUOUS_TIE, says, help, (table.name,)))) for node in measures.of)


def no_row_matches(inspection: Inspection) -> Found:
    """A misspelt value in `where` or `per` gives a column of zeros, which looks like a result."""
    for measures in inspection.plan.measures:
        table, asking = measures.facts.table, [node for node in measures.of if node.where or node.bucket]
        if not (asking and inspection.spine.rows and inspection.sizes[table]):
            continue
        today = inspection.todays_rows(measures)
        filtered: dict[str, list[Node]] = {}
        for node in asking:
            filtered.setdefault(all_of(today.conditions(node)), []).append(node)
        for condition, nodes in filtered.items():
            if inspection.found_any([measures.of[node] for node in nodes]):
                continue
            rows = select_from(today.binding, table, today.read, {})
            if not inspection.runner.gather(f"SELECT 1 FROM ({rows}) WHERE try({condition}) LIMIT 1", table.relation):
                says = f"finds no row of `{table.name}`{filtering(nodes[0])}"
                help = "look for a difference in spelling, letter case or spaces"
                yield from ((node, Fault(Code.NO_ROW_MATCHES, says, help, severity="warning")) for node in nodes)


def undated_labels(inspection: Inspection) -> Found:
    means = [node for node in inspection.plan.rows.nodes if node.kind == "TargetMean"]
    if means and LABEL_TICK in inspection.spine.names and inspection.plan.binding.resolved.label_has_clock:
        condition = f"{LABEL} IS NOT NULL AND {identifier(LABEL_TICK)} = {NEVER}"
        if found := inspection.decisions(condition, [LABEL, LABEL_TICK]):
            says = f"averages earlier labels, but on {found} the label has a value and no time at which it was known"
            help = "give the label `known_after`: leaving those rows out would tell the model which outcome they had"
            yield from ((node, found.of(Fault(Code.MISSING_LAG, says, help))) for node in means)


def overdue_labels(inspection: Inspection) -> Found:
    """If undated values count once `known_after` has passed and dated ones come later, a gap gives the outcome away."""
    rows, label = inspection.plan.rows, inspection.plan.binding.resolved.spec.label
    means = [node for node in rows.nodes if node.kind == "TargetMean"]
    if not (means and isinstance(label, Label) and label.known_after is not None):
        return
    due = f"later(t, {rows.ticks.span(duration(label.known_after))})"
    for name, written in rows.label_clocks.items():
        filled = rows.query({"written": written, "due": due}, [rows.chosen, f"{column(name)} IS NOT NULL"])
        counts = f"count(*) FILTER (written = {NEVER}), count(*) FILTER (due < written AND written < {NEVER})"
        answers = inspection.runner.gather(f"SELECT {counts} FROM ({filled})", rows.relation, rows.record)
        undated, overdue = (sum(answer[index] for answer in answers) for index in (0, 1))
        if undated and overdue:
            says = (
                f"averages earlier labels, but `{name}` is written later than `known_after` on {Evidence(overdue)} "
                f"and has a value with no time on {Evidence(undated)}, so a missing label would give its value away"
            )
            help = "lengthen `known_after` to cover them, or make the label from the time at which the outcome happens"
            yield from ((node, Fault(Code.MISSING_LAG, says, help, count=overdue)) for node in means)
