"""Checks on how a source's keys meet the decisions'."""

from pitjoin.checks.evidence import Evidence, Found, Inspection, evidence, sampling
from pitjoin.findings import Code
from pitjoin.planning.facts import ALWAYS, NEVER, select_from
from pitjoin.planning.measures import Measures
from pitjoin.rules.faults import Fault
from pitjoin.specs.quoting import identifier

FEWEST_KEYS = 100
"""With fewer, one row for each may be chance."""
_GLANCES = (4_096, 400_000)
_FLOAT_HELP = (
    "store the key as an integer; a float this large has already lost digits, and a fraction matches no integer"
)


def unfit_float_keys(inspection: Inspection) -> Found:
    binding = inspection.plan.binding
    for name, (node, term) in inspection.plan.unfit_keys.items():
        if found := inspection.decisions(f"{identifier(name)} IS NOT NULL", [name], {term.expression.text: name}):
            says = _unfit(term.expression.text, found)
            yield node, found.of(Fault(Code.KEY_TYPE_MISMATCH, says, _FLOAT_HELP))
    for measures in inspection.plan.measures:
        node, table = measures.facts.node, measures.facts.table
        for key in node.keys:
            if unfit := binding.term(table, key.source).unfit_as_key(binding.key_type(node, key)):
                expression = key.source.expression
                rows = f"({select_from(binding, table, expression.columns, {'unfit': unfit})}) WHERE unfit IS NOT NULL"
                if total := sum(n for (n,) in inspection.runner.gather(f"SELECT count(*) FROM {rows}", table.relation)):
                    found = evidence(
                        total, inspection.runner.gather(sampling({expression.text: "unfit"}, rows), table.relation)
                    )
                    says = _unfit(f"{table.name}.{expression.text}", found)
                    yield from (
                        (n, found.of(Fault(Code.KEY_TYPE_MISMATCH, says, _FLOAT_HELP))) for n in measures.facts.nodes
                    )


def _unfit(key: str, found: Evidence) -> str:
    return f"matches the float `{key}` to integers, but on {found} it is not an exact integer"


def no_key_matches(inspection: Inspection) -> Found:
    for measures in inspection.plan.measures:
        if not (measures.lookup.keys and inspection.spine.rows) or inspection.found_any(measures.of.values()):
            continue
        if not inspection.reaching(measures, inspection.todays_rows(measures).query({}), ALWAYS, NEVER):
            keys = ", ".join(f"`{key.source.expression.text}`" for key in measures.facts.node.keys)
            says = f"finds no row of `{measures.facts.table.name}` with any decision's {keys}"
            help = "look for a difference in letter case, spaces or leading zeros, or for the wrong column"
            yield from (
                (node, Fault(Code.NO_KEY_MATCHES, says, help, severity="warning")) for node in measures.facts.nodes
            )


def todays_state(inspection: Inspection) -> Found:
    """One row for each key, some dated after their decision, is what a table that is updated in place looks like."""
    for measures in inspection.plan.measures:
        table, node = measures.facts.table, measures.facts.node
        if table.spec.overwritten is not None or table.record or node.is_label or not (table.event and node.keys):
            continue
        if inspection.sizes[table] < FEWEST_KEYS or not _one_row_each(inspection, measures):
            continue
        today = inspection.todays_rows(measures)
        dated = today.ticks.of(today.binding.raw(table, table.event), table.spec, first=True)
        if found := inspection.reaching(measures, today.query({"dated": dated}), ALWAYS, "dated"):
            says = (
                f"reads `{table.name}`, which looks like today's state: "
                f"one row for each key, dated after the decision on {found}"
            )
            help = "if rows are updated in place, read a log of the changes; if they are not, set overwritten=False"
            yield from (
                (n, found.of(Fault(Code.HISTORY_LOST, says, help, (table.name,)))) for n in measures.facts.nodes
            )


def _one_row_each(inspection: Inspection, measures: Measures) -> bool:
    """In a log, a repeated key turns up within the first rows."""
    today, table = inspection.todays_rows(measures), measures.facts.table
    together = today.binding.together(table, (key.source.expression for key in today.node.keys))
    query = f"SELECT count(*), count(DISTINCT ({', '.join(today.keys)})) FROM ({today.query({})}"
    for limit in (limit for limit in _GLANCES if limit < inspection.sizes[table]):
        if any(rows > keys for rows, keys in inspection.runner.gather(f"{query} LIMIT {limit})", table.relation)):
            return False
    counts = inspection.runner.gather(f"{query})", table.relation, together)
    return all(rows == keys for rows, keys in counts) and sum(keys for _, keys in counts) >= FEWEST_KEYS
