"""A `Rollup`: a lookup whose decisions are the moments at which a group changes."""

from dataclasses import replace

from pitjoin.planning.binding import column
from pitjoin.planning.facts import Facts
from pitjoin.planning.source_rows import sort_key
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Input, Program, View
from pitjoin.planning.templates import all_of, fill
from pitjoin.planning.timing.edges import Edges
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import ComputedNode, GroupNode
from pitjoin.rules.timing import columns_of
from pitjoin.specs.aggregates import AGGREGATES
from pitjoin.specs.quoting import identifier
lazy from pitjoin.planning.made.relations import Relations


def rolled_up(relations: Relations, table: MadeTable, viewpoint: Viewpoint) -> States:
    binding, stage, groups = relations.binding, Stage(relations.binding), table.groups
    wanted = relations.wanted(table, viewpoint)
    totals = [node for name in wanted if isinstance(node := table.providers[name], GroupNode)]
    facts = relations.facts([*filter(None, [groups]), *totals], replace(viewpoint, identified=False))
    if viewpoint.reading.own_row and any(binding.is_daily(base) for base in table.bases):
        facts = _with_later_days_over(relations, facts)
    rows, keys = facts.states, tuple(facts.keys)
    moments = f"unnest([{rows.visible_from}, {rows.visible_until}])" if rows.expires else rows.visible_from
    conditions = [*facts.conditions(facts.node), *(f"{key} IS NOT NULL" for key in facts.keys.values())]
    query = rows.query({**facts.keys, "t": moments}, conditions)
    changes = relations.add(View(relations.name(table, "changes"), query, (rows.input,)))
    measures = stage.measures(facts, keys)
    for node in totals:
        measures.add(node, Edges())
    times = {"event": rows.event, "began": rows.began}
    event, began = (measures.measure(name, AGGREGATES["min"], tick, "BIGINT").name for name, tick in times.items())
    stage.run(measures)
    same_group = all_of(f"{key} IS NOT DISTINCT FROM lead({key}) OVER ()" for key in keys)
    spine = fill("group_changes", changes=identifier(changes), same_group=same_group, order=", ".join([*keys, "t"]))
    name = relations.run(table, stage, Program(changes, spine, tuple(stage.steps), record=keys or ("0",)))
    by = dict(zip((node.name for node in table.nodes if isinstance(node, ComputedNode)), keys, strict=True))
    values = {**by, **{node.name: column(node.name) for node in totals}}
    states = States(name, values=values, event=event, began=began, visible_from="t", visible_until="until")
    has_tie = table.ties and all(name in values for name in columns_of(*table.ties))
    extras = {"tie": str(binding.rank(table, table.ties, states.value_as_of))} if has_tie else {}
    if viewpoint.identified:
        extras |= {"identity": sort_key(keys or ["0"]), "position": sort_key([began, *keys]), "revises": "true"}
    states = replace(states, conditions=(f"{event} IS NOT NULL",), extras=extras)
    return _whole_groups(states, facts) if viewpoint.reading.today and not viewpoint.reading.future else states


def _with_later_days_over(relations: Relations, facts: Facts) -> Facts:
    """A decision's group starts with all the rows of its first day. A later day's rows count once that day is over."""
    rows, keys, table = facts.states, tuple(facts.keys) or ("0",), facts.table
    query = rows.query({**facts.keys, "began": rows.began, **rows.fields}, facts.conditions(facts.node))
    members = relations.add(View(relations.name(table, "members"), query, (rows.input,)))
    is_later = f"began > min(began) OVER (PARTITION BY {', '.join(keys)})"
    since = f"greatest(visible_from, CASE WHEN {is_later} THEN event END)"
    query = f"SELECT * REPLACE ({since} AS visible_from) FROM {identifier(members)}"
    days = relations.add(View(relations.name(table, "days"), query, (Input(members, keys),)))
    return Facts(facts.nodes, rows.stored_in(days), facts.binding, facts.viewpoint)


def _whole_groups(states: States, facts: Facts) -> States:
    """A `GROUP BY` of today's table: each group is complete from its first row on. Rows that end still leave it."""
    if any(base.ending or base.snapshot for base in facts.table.bases) or facts.table.event is None:
        return states
    last = (*states.conditions, f"{states.visible_until} = {NEVER}")
    return replace(states, visible_from=facts.availability.after(states.event), visible_until=NEVER, conditions=last)
