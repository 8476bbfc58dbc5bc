"""An `Enrich` at the decision: each decision is paired with the rows that it sees, and those are then looked up."""

from collections.abc import Sequence
from dataclasses import replace

from pitjoin.planning.facts import Facts, columns_read
from pitjoin.planning.made.enrich import computed, in_layers, project_computed, source_states
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.stage import Stage, sharing_facts
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Input, Program, Publish, Subprogram, View
from pitjoin.planning.templates import all_of, fill
from pitjoin.planning.timing.edges import trailing
from pitjoin.rules.extents import furthest
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import LookupNode, Node
from pitjoin.rules.timing import columns_of
from pitjoin.specs.quoting import identifier


def per_decision_facts(
    relations: Relations, stage: Stage, nodes: Sequence[LookupNode], table: MadeTable, viewpoint: Viewpoint
) -> Facts:
    """Adds to `stage` the steps that make the table for its own decisions."""
    binding, node = stage.binding, nodes[0]
    viewpoint = replace(viewpoint.waiting(node.own_lag), include_ended=node.include_ended)
    wanted = [
        name
        for name in binding.columns[table]
        if any((table, name) in binding.resolved.traced(n).columns for n in nodes)
    ]
    added = [table.providers[name] for name in wanted if name in table.providers]
    rows = source_states(relations, table, viewpoint, wanted)
    lookups = [each for each in added if isinstance(each, LookupNode)]
    if lookups:
        looking = [each for each in binding.resolved.lineage(lookups) if each.owner is table]
        pairs = _pairs(relations, stage, nodes, table, rows, viewpoint)
        rows = _looked_up(relations, stage, table, looking, pairs, viewpoint)
        added = [each for each in added if each not in looking]
    return Facts(nodes, computed(binding, rows, added).only(columns_read(nodes)), binding, viewpoint)


def _pairs(
    relations: Relations,
    stage: Stage,
    nodes: Sequence[LookupNode],
    table: MadeTable,
    rows: States,
    viewpoint: Viewpoint,
) -> States:
    """Keys on added columns cannot narrow the pairs. The final lookup applies those, and each window's own edges."""
    binding, node = stage.binding, nodes[0]
    plain = [i for i, key in enumerate(node.keys) if all(name in rows.values for name in key.source.expression.columns)]
    ours = [stage.keys(node)[index] for index in plain]
    theirs = Facts(
        [replace(node, keys=tuple(node.keys[i] for i in plain), own_event=None)], rows, binding, viewpoint
    ).keys
    stage.steps.append(Publish(decisions := relations.name(table, "decisions"), ("t", *ours)))
    facts = View(relations.name(table, "rows"), rows.query({**theirs, **rows.fields}), (rows.input,))
    longest = furthest((trailing(n.extent, binding.calendar(table), viewpoint.reading).reach for n in nodes), 0)
    reach = None if longest is None or node.own_event or viewpoint.reading.future else longest + 1
    conditions = [
        *(f"decisions.{identifier(name)} = facts.{key}" for name, key in zip(ours, theirs, strict=True)),
        "facts.visible_from <= decisions.t",
        "decisions.t < facts.visible_until" if rows.expires else None,
        # Matching on the period as well keeps a key's rows from meeting all of its decisions.
        f"decisions.t // {reach} = facts.period AND facts.event >= earlier(decisions.t, {reach})" if reach else None,
    ]
    query = fill(
        "visible_rows",
        matched_on=", ".join([*theirs, "period"]),
        ours=", ".join(map(identifier, ("t", *ours))),
        decisions=identifier(decisions),
        facts=f"FROM {identifier(facts.name)}",
        period=f"event // {reach} + unnest([0, 1])" if reach else "0",
        conditions=all_of(conditions),
    )
    inputs = Input(decisions, tuple(map(identifier, ours)) or ("0",)), Input(facts.name, tuple(theirs) or ("0",))
    stage.steps += [facts, pairs := View(relations.name(table, "pairs"), query, inputs, materialized=True)]
    return replace(
        rows.stored_in(pairs.name), visible_from="t", visible_until="later(t, 1)", delay=None, lasts_one_tick=True
    )


def _looked_up(
    relations: Relations, outer: Stage, table: MadeTable, nodes: Sequence[Node], pairs: States, viewpoint: Viewpoint
) -> States:
    """The features are computed once for each distinct decision time and key, and joined back."""
    binding, stage = outer.binding, Stage(outer.binding)
    for layer in in_layers(binding, nodes):
        project_computed(stage, layer)
        for group in sharing_facts(binding, (node for node in layer if isinstance(node, LookupNode))):
            stage.look_back(relations.facts(group, replace(viewpoint, reading=viewpoint.reading.inside_enrich)))
    read = columns_of(*(use.expression for node in nodes for use in node.uses() if use.on_row))
    keys = ("t", *(identifier(f"row.{name}") for name in read if name in pairs.values))
    spine = stage.spine(f"SELECT DISTINCT {', '.join(keys)} FROM {identifier(pairs.relation)}")
    found = Subprogram(
        relations.name(table, "lookups"), Program(pairs.relation, spine, tuple(stage.steps), record=keys)
    )
    relations.stages[found.name] = stage
    added = ", ".join(f"found.{identifier(f'row.{node.name}')}" for node in nodes)
    same = all_of(f"pairs.{key} IS NOT DISTINCT FROM found.{key}" for key in keys)
    tables = f"{identifier(pairs.relation)} AS pairs JOIN {identifier(found.name)} AS found"
    query = f"SELECT pairs.*, {added}\nFROM {tables} ON {same}"
    joined = View(relations.name(table, "enriched"), query, (Input(pairs.relation, keys), Input(found.name, keys)))
    outer.steps += [found, joined]
    values = {**pairs.values, **{node.name: identifier(f"row.{node.name}") for node in nodes}}
    return replace(pairs, relation=joined.name, values=values)
