"""Checks on what a run computed."""

from pitjoin.checks.evidence import Evidence, Inspection, is_filled
from pitjoin.engines.protocol import GLANCE, SPINE
from pitjoin.findings import Code
from pitjoin.planning.binding import spine_column
from pitjoin.planning.decisions.labels import averaged_labels, known_column
from pitjoin.planning.facts import Facts, columns_read
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.states import Viewpoint
from pitjoin.planning.templates import all_of, tried
from pitjoin.planning.timing.readings import NAIVE
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.rules.descriptions import filtering
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.nodes import LabelBase, LookupNode, Node, OutcomeNode, TargetMeanNode
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.durations import span
from pitjoin.specs.quoting import identifier

LONG_SPINE = 16 * GLANCE
"""DuckDB takes about as long to plan a question about a column as to read so many of its rows."""


def ambiguous_tie(inspection: Inspection) -> Found:
    names = set(inspection.spine.names)
    for measures, lookup in inspection.stage.lookups:
        facts, path = measures.facts, (measures.facts.table.name,)
        keys = {key.decision.expression.text: name for key, name in zip(facts.node.keys, lookup.keys, strict=True)}
        help = f"give `{facts.table.name}` a `tie_break` that puts them in order"
        for node, measure in ((node, m) for node, own in measures.of.items() for m in own if m.tied in names):
            written, reads = measures.written.get(node, ("true", ()))
            if found := inspection.decisions(all_of([identifier(measure.tied), written]), [measure.tied, *reads], keys):
                says = f"meets rows of `{facts.table.name}` with the same key and time but different values, on {found}"
                fault = Fault(Code.AMBIGUOUS_TIE, says, f"{help}, or add a key or `where` that tells them apart", path)
                yield node, found.of(fault)
        name = measures.tied_versions
        if name and (found := inspection.decisions(f"{identifier(name)} > 0", [name], keys)):
            says = f"meets versions of one record of `{facts.table.name}` that arrived together and differ, on {found}"
            yield from ((node, found.of(Fault(Code.AMBIGUOUS_TIE, says, help, path))) for node in facts.nodes)


def no_row_matches(inspection: Inspection) -> Found:
    """A misspelt value in `where` or `per` gives a column of zeros, which looks like a result."""
    for measures, _ in inspection.stage.lookups if inspection.spine.rows else ():
        asking = [node for node in measures.of if node.where or node.bucket]
        types = {own[0].name: own[0].type for node in asking if (own := measures.of[node])}
        blank, facts = _never_filled(inspection, types), _todays(measures.facts)
        filtered: dict[str, list[LookupNode]] = {}
        for node in asking if blank else ():
            filtered.setdefault(all_of(facts.conditions(node)), []).append(node)
        suspects = {c: nodes for c, nodes in filtered.items() if all(measures.of[n][0].name in blank for n in nodes)}
        is_whole = not facts.viewpoint.narrowed
        if not (suspects and is_whole and any(inspection.tables[base].rows for base in facts.table.bases)):
            continue
        rows = facts.states.query({f"meets_{i}": tried(condition) for i, condition in enumerate(suspects)})
        query = f"SELECT bool_or(COLUMNS(*)) FROM ({rows})"
        answers = inspection.runner.gather(query, facts.states.relation, facts.states.record)
        for index, nodes in enumerate(suspects.values()):
            if not any(answer[index] for answer in answers):
                says = f"finds no row of `{facts.table.name}`{filtering(nodes[0])}"
                help = "look for a difference in spelling, letter case or spaces"
                yield from ((node, Fault(Code.NO_ROW_MATCHES, says, help, severity="warning")) for node in nodes)


def _todays(facts: Facts) -> Facts:
    """The same lookup with no clocks, where its table is a source."""
    if not isinstance(facts.table, TimedSource):
        return facts
    viewpoint = Viewpoint(NAIVE, include_ended=True)
    rows = SourceRows(facts.binding, facts.table, viewpoint, columns_read(facts.nodes))
    return Facts(facts.nodes, rows.states(), facts.binding, viewpoint)


def _never_filled(inspection: Inspection, types: dict[str, str]) -> set[str]:
    """Those of these spine columns that are NULL, zero or false on every row. The first rows clear most of them."""
    spine, known = inspection.spine, inspection.blank
    asked = {name: type for name, type in types.items() if name not in known}
    blank = asked
    for rows in (f"(FROM {SPINE} LIMIT {GLANCE})", SPINE) if spine.rows > LONG_SPINE else (SPINE,):
        if blank:
            tests = ", ".join(f"bool_or({is_filled(name, type)})" for name, type in blank.items())
            answers = spine.gather(f"SELECT {tests} FROM {rows}", list(blank), glance=rows != SPINE)
            blank = {name: type for i, (name, type) in enumerate(blank.items()) if not any(row[i] for row in answers)}
    known.update({name: name in blank for name in asked})
    return {name for name in types if known[name]}


def all_blank(inspection: Inspection) -> Found:
    """A column that says nothing about any row is more often a slip than a fact. When scoring, it is ordinary."""
    plan = inspection.plan
    if plan.rows.selection.scoring or not inspection.spine.rows:
        return
    nodes = {spine_column(node): node for node in plan.rows.nodes if node.feature or node.is_label}
    blank = _never_filled(inspection, {name: inspection.binding.types[node.name] for name, node in nodes.items()})
    declared: dict[str, list[Node]] = {}
    for node in (node for node in nodes.values() if not node.indicator):
        declared.setdefault(node.declared, []).append(node)
    for node in (node for name, node in nodes.items() if name in blank and not node.indicator):
        whole = all(spine_column(other) in blank for other in declared[node.declared])
        says = "is NULL, zero or false on every row"
        says = says if whole else f"makes `{node.name}`, which {says}"
        yield node, Fault(Code.ALL_BLANK, says, _likely_cause(node), severity="warning")


def _likely_cause(node: Node) -> str:
    if isinstance(node, LabelBase):
        window = ", that the source has rows after the decisions" if isinstance(node, OutcomeNode) else ""
        return f"check that `observed_until` leaves it time to be known{window}, and how its values are spelled"
    if isinstance(node, LookupNode) and node.event:
        return (
            f"its rows may all be too old, or not known yet: check the window, the lag, and that `{node.event.text}` "
            "is when a row was written. For a forecast, that is when it was issued; the time that it is for is a key"
        )
    return "check the columns that it reads, and when they are written"


def undated_labels(inspection: Inspection) -> Found:
    resolved, nodes = inspection.binding.resolved, inspection.plan.rows.nodes
    for mean in (node for node in nodes if isinstance(node, TargetMeanNode) and node.label in nodes):
        value, known = spine_column(mean.label), known_column(mean.label)
        condition = f"{identifier(value)} IS NOT NULL AND {identifier(known)} = {NEVER}"
        if resolved.has_clock(mean.label) and (found := inspection.decisions(condition, [value, known])):
            says = f"averages earlier labels, but on {found} the label has a value and no time at which it was known"
            help = "give the label `known_after`: leaving those rows out would tell the model which outcome they had"
            yield mean, found.of(Fault(Code.MISSING_LAG, says, help))


def overdue_labels(inspection: Inspection) -> Found:
    """If undated values count once `known_after` has passed and dated ones come later, a gap gives the outcome away."""
    rows = inspection.plan.rows
    for label, means in averaged_labels(rows).items():
        for name, written in rows.label_clocks(label).items() if label.spec.known_after is not None else ():
            due = inspection.binding.calendar(rows.table).after("t", span(label.spec.known_after))
            filled = rows.query(
                {"written": written, "due": due}, [rows.chosen, f"{rows.label_column(label)(name)} IS NOT NULL"]
            )
            counts = f"count(*) FILTER (written = {NEVER}), count(*) FILTER (due < written AND written < {NEVER})"
            answers = inspection.runner.gather(f"SELECT {counts} FROM ({filled})", rows.relation, rows.record)
            undated, overdue = (sum(answer[index] for answer in answers) for index in (0, 1))
            if undated and overdue:
                says = (
                    f"averages earlier labels, but `{name}` is written later than `known_after` on {Evidence(overdue)} "
                    f"and has a value with no time on {Evidence(undated)}, so a missing label would give its value away"
                )
                help = (
                    "lengthen `known_after` to cover them, or make the label from the time at which the outcome happens"
                )
                yield from ((node, Fault(Code.MISSING_LAG, says, help, count=overdue)) for node in means)
