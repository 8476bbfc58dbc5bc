"""Chooses a plan for each measure of a lookup, and writes the query.

Joining each decision to its visible facts computes any measure. The other plans give the same result for some
measures, without work that grows as decisions times facts.
"""

import re
from dataclasses import replace

from pitjoin.planning.queries.blocks import all_in_blocks, distinct_in_blocks, merged_from_blocks, newest_in_blocks
from pitjoin.planning.queries.frames import is_mergeable, is_of_sets, without_sorting
from pitjoin.planning.queries.joins import as_of_join, group_by, plain_join, static_join
from pitjoin.planning.queries.query import Query, QueryPlan
from pitjoin.planning.queries.running import newest_so_far, window_frames
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import aliased, chained
from pitjoin.specs.quoting import identifier

_NEEDS_GROUP = re.compile(r"\$(newest|total|origin)|ORDER BY|\b(entropy|histogram|mad)\(")
"""What a window frame cannot give, or gives only by going through each frame afresh."""


def lookup_query(lookup: Lookup, decisions: str, facts: str, *, ties: bool, few: bool = False) -> str:
    """Gives `row` and the measures, in any order. With `ties`, measures that may tie add their `tied` columns.

    The relation `decisions` holds a distinct `row`, and the columns `lookup.reads`. Where they meet `few`
    facts, a plain join is quicker than blocks, or than frames with an edge.
    """
    lookup, columns = standardized(lookup)
    decisions = f"(SELECT row, {', '.join(aliased([column]) for column in columns.items())} FROM {decisions})"
    plans: dict[QueryPlan, list[Measure]] = {}
    for measure in lookup.measures:
        plan = _plan(lookup, measure, few=few) or (QueryPlan(plain_join) if few else _any_history(lookup, measure))
        plans.setdefault(plan, []).append(measure)
    queries = [plan.write(Query(plan, lookup, own, decisions, facts, ties)) for plan, own in plans.items()]
    if len(queries) == 1:
        return queries[0]
    parts = {f"measures_{number}": query for number, query in enumerate(queries)}
    first, *others = parts
    return chained(parts, " ".join([f"FROM {first}", *(f"JOIN {name} USING (row)" for name in others)]))


def key_names(lookup: Lookup) -> list[str]:
    return [f"key_{index}" for index in range(len(lookup.keys))]


def standardized(lookup: Lookup) -> tuple[Lookup, dict[str, str]]:
    """The same lookup over decisions with the columns `t`, `key_0`... and `edge_0`..., and the SQL for each."""
    names = dict.fromkeys(name for measure in lookup.measures for name in measure.bounds.columns)
    names |= dict.fromkeys(filter(None, [lookup.own_time]))
    edges: dict[str | None, str] = {name: f"edge_{number}" for number, name in enumerate(names)}
    measures = tuple(
        replace(each, bounds=replace(each.bounds, start=edges.get(each.bounds.start), end=edges.get(each.bounds.end)))
        for each in lookup.measures
    )
    keys = key_names(lookup)
    columns = zip(("t", *keys, *edges.values()), (lookup.at, *lookup.keys, *names), strict=True)
    standard = replace(lookup, at="t", own_time=edges.get(lookup.own_time), keys=tuple(keys), measures=measures)
    return standard, {new: identifier(old) for new, old in columns}


def _plan(lookup: Lookup, measure: Measure, *, few: bool) -> QueryPlan | None:
    """None unless the facts that a decision takes are a stretch of one timeline, and that is of use."""
    aggregate, bounds = measure.aggregate, measure.bounds
    has_edge = bounds.reach is not None or bool(bounds.columns)
    in_order = lookup.delay is not None
    if lookup.static and not has_edge and not aggregate.scales_with_age:
        return QueryPlan(static_join)
    if lookup.is_grouping:
        return QueryPlan(group_by)
    if not in_order and (lookup.expires or bounds.end):
        return None
    if in_order and not aggregate.skips_null and aggregate.parameter is None:
        return QueryPlan(as_of_join, bounds.end, measure.where)
    if rows := bounds.rows or (has_edge and not aggregate.skips_null and int(aggregate.parameter or 1)):
        return QueryPlan(newest_so_far, bounds.end, measure.where, rows)
    unsorted = without_sorting(aggregate.sql)
    # A built-in aggregate with an edge keeps the plain join, since large inputs go to its kernel.
    if (not has_edge or (in_order and aggregate.kernel is None and not few)) and not _NEEDS_GROUP.search(unsorted):
        return QueryPlan(window_frames, bounds.end)
    return None


def _any_history(lookup: Lookup, measure: Measure) -> QueryPlan:
    """Blocks are for a user's own aggregate, which has no kernel to take over when the input is large."""
    aggregate, bounds = measure.aggregate, measure.bounds
    if aggregate.kernel or lookup.max_lifetime == 1:
        return QueryPlan(plain_join)
    plan = QueryPlan(all_in_blocks, bounds.end, measure.where, bounds.rows, bounds.reach, bounds.start)
    if bounds.rows:
        return replace(plan, write=newest_in_blocks)
    if is_mergeable(without_sorting(aggregate.sql)):
        return replace(plan, write=merged_from_blocks, where=None)
    return replace(plan, write=distinct_in_blocks, reads=aggregate.columns) if is_of_sets(aggregate.sql) else plan
