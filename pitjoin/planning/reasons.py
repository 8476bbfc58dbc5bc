"""Asks the time rule why each row is, or is not, visible to one decision."""

from collections.abc import Mapping
from dataclasses import replace

from pitjoin.planning.facts import Facts, columns_read
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.states import States
from pitjoin.planning.templates import aliased, all_of, chained, fill
from pitjoin.planning.ticks import NEVER
from pitjoin.rules.nodes import LookupNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.quoting import literal

USED = "used"


def reasons_query(facts: Facts, node: LookupNode, t: int, edges: tuple[int, int], shown: tuple[str, ...]) -> str:
    """Gives `reason`, the columns that order the rows, and `shown`, as they stood in a row that is used.

    The table is read as it stood at `t`, and the window is `edges[0] <= event < edges[1]`. The relation `decision`
    holds the keys, as `ours_0`...
    """
    whole, then, written = _states(facts, shown)
    today, facts = (Facts(facts.nodes, states, facts.binding, facts.viewpoint) for states in (whole, then))
    same_key, same_key_today = (
        all_of(f"{key} = ours_{i}" for i, key in enumerate(f.keys.values())) for f in (facts, today)
    )
    source = facts.table if isinstance(facts.table, TimedSource) else None
    deleted = facts.holds(source.deleted) if source and source.deleted else "false"
    record = ", ".join(f"record_{index}" for index in range(len(source.record if source else ())))
    current = f"bool_or({deleted} AND available_at <= t AND t < replaced) OVER (PARTITION BY {record})"
    states, value = facts.states, facts.binding.measured(node, facts.states.value_as_of)
    skipped = value and node.aggregate and node.aggregate.skips_null and f"{value.sql} IS NULL"
    unwritten = " OR ".join(f"{written[name]} > t" for name in columns_of(node.value) if name in written)
    outside = "outside the window" if node.is_label else None
    reasons = [
        (f"{whole.visible_from} > t", "not yet known"),
        (record and "replaced <= t AND NOT coalesce(record_deleted, false)", "corrected"),
        (record and f"replaced <= t OR {deleted}", "deleted"),
        (f"{states.visible_from} > t OR ({same_key}) IS NOT TRUE OR {states.event} IS NULL", "not yet known"),
        (f"{states.visible_until} <= t", "ended" if source else "replaced"),
        (f"{states.event} < {edges[0]}", outside or "too old"),
        (f"{states.event} >= {edges[1]}", outside or "too recent"),
        (f"({all_of(facts.conditions(node))}) IS NOT TRUE", "filtered"),
        (skipped and unwritten and f"{skipped} AND ({unwritten})", "not yet known"),
        (skipped, "no value"),
    ]
    values = {
        f"row.{name}": f"CASE reason WHEN {literal(USED)} THEN {then.values[name]} ELSE {whole.values[name]} END"
        for name in shown
        if name in whole.values
    }
    query = fill(
        "explain",
        reasons="\n".join(
            f"WHEN {when} THEN {literal(reason)}" for when, reason in reasons if when and isinstance(when, str)
        ),
        columns=aliased({"event": f"coalesce({states.event}, {today.states.event})", **facts.order, **values}),
        record_deleted=current if source and source.deleted else "false",
        t=f"least({t}::BIGINT, {NEVER} - 1)",
        rows=whole.rows,
        matches=f"({same_key}) OR ({same_key_today})",
    )
    return chained(whole.steps, query) if whole.steps else query


def _states(facts: Facts, shown: tuple[str, ...]) -> tuple[States, States, Mapping[str, str]]:
    """Each version of each row with all its columns, the same as it stood at `t`, and when its columns are written."""
    if not isinstance(facts.table, TimedSource):
        return facts.states, facts.states, facts.states.clocks
    read = columns_read(facts.nodes)
    rows = SourceRows(
        facts.binding, facts.table, facts.viewpoint, tuple(dict.fromkeys((*read, *shown))), set(shown) - set(read)
    )
    whole, written = rows.unsplit(), {name: rows.availability.due(clock) for name, clock in rows.clocks.items()}
    masked = {name: f"CASE WHEN {clock} <= t THEN {whole.values[name]} END" for name, clock in written.items()}
    then = replace(whole, values={**whole.values, **masked})
    return whole, replace(then, extras=rows.extras(then)), written


def label_reasons_query(facts: str, keys: int, t: int, oldest: int, decision_time: str) -> str:
    """The same for the earlier labels behind a `TargetMean`."""
    matches = all_of(f"key_{index} = ours_{index}" for index in range(keys))
    return fill("explain_labels", facts=facts, t=t, oldest=oldest, decision_time=decision_time, matches=matches)
