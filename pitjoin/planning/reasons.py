"""Asks the time rule why each row is, or is not, visible to one decision."""

from pitjoin.planning.binding import column
from pitjoin.planning.facts import ALWAYS, NEVER, Facts
from pitjoin.planning.readings import NAIVE
from pitjoin.planning.templates import aliased, all_of, chained, combined, fill
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import columns_of
from pitjoin.specs.quoting import literal

USED = "used"


def reasons_query(facts: Facts, node: Node, t: int, shown: tuple[str, ...]) -> str:
    """Gives `reason`, the columns that order the rows, and `shown`, as they stood in a row that is used.

    The relation `decision` holds the keys, as `ours_0`...
    """
    table, steps = facts.table, facts.rows(shown)
    today = Facts(facts.nodes, facts.binding, NAIVE)
    same_key, same_key_today = (
        all_of(f"{key} = ours_{i}" for i, key in enumerate(f.keys.values())) for f in (facts, today)
    )
    deleted = facts.holds(table.deleted) if table.deleted else "false"
    record = ", ".join(f"record_{index}" for index in range(len(table.record)))
    current = "replaced = never()" if node.is_label else "there <= t AND t < replaced"
    passed = (f"CASE WHEN {clock} <= t THEN {clock} END" for clock in facts.clocks.values())
    values = {
        f"row.{name}": f"CASE reason WHEN {literal(USED)} THEN {facts.stood(name)} ELSE {column(name)} END"
        if name in facts.clock_of
        else column(name)
        for name in shown
    }
    query = fill(
        "explain",
        reasons="\n".join(
            f"WHEN {when} THEN {literal(reason)}" for when, reason in _reasons(facts, node, same_key, deleted)
        ),
        columns=aliased({"event": f"coalesce({facts.event}, {today.event})", **facts.order, **values}),
        record_deleted=f"bool_or({deleted} AND {current}) OVER (PARTITION BY {record})" if table.deleted else "false",
        masked=aliased(facts.masks("t")) or "0",
        t=f"{t}::BIGINT",
        since=combined("greatest", ["there", *passed], NEVER),
        rows=list(steps)[-1],
        matches=f"({same_key}) OR ({same_key_today})",
    )
    return chained(steps, query)


def _reasons(facts: Facts, node: Node, same_key: str, deleted: str) -> list[tuple[str, str]]:
    table, (visible_from, visible_until) = facts.table, facts.interval()
    replaced = "replaced < never()" if node.is_label else "replaced <= t"
    value = facts.binding.measured(node, facts.stood)
    unwritten = [f"{facts.clock_of[name]} > t" for name in columns_of(node.value) if name in facts.clock_of]
    skips_null = value and node.kind != "Latest"
    reasons = [
        ("there > t", "not yet known"),
        (table.record and f"{replaced} AND NOT coalesce(record_deleted, false)", "corrected"),
        (table.record and f"{replaced} OR {deleted}", "deleted"),
        (node.is_label and f"NOT ({visible_from} <= t AND t < {visible_until})", "outside the window"),
        (f"{visible_from} > t OR ({same_key}) IS NOT TRUE OR {facts.event} IS NULL", "not yet known"),
        (f"{visible_until} <= t", "ended"),
        (node.window and not node.is_label and f"{facts.event} < t - {facts.ticks.span(node.window)}", "too old"),
        (f"({all_of(facts.conditions(node))}) IS NOT TRUE", "filtered"),
        (value and skips_null and unwritten and f"{value.sql} IS NULL AND ({' OR '.join(unwritten)})", "not yet known"),
        (value and skips_null and f"{value.sql} IS NULL", "no value"),
    ]
    return [(when, reason) for when, reason in reasons if isinstance(when, str)]


def label_reasons_query(facts: str, keys: int, t: int, window: int | None, decision_time: str) -> str:
    """The same for the earlier labels behind a `TargetMean`."""
    oldest = ALWAYS if window is None else t - window
    matches = all_of(f"key_{index} = ours_{index}" for index in range(keys))
    return fill("explain_labels", facts=facts, t=t, oldest=oldest, decision_time=decision_time, matches=matches)
