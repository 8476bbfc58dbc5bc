"""The plans that join decisions to facts, or to groups of them."""

from dataclasses import replace

from pitjoin.planning.queries.aggregation import Aggregation, moved, within
from pitjoin.planning.queries.query import Query
from pitjoin.planning.steps import Bounds
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.specs.quoting import identifier


def plain_join(query: Query) -> str:
    """Pairs each decision with every fact that it sees, and groups the pairs."""
    lookup, matches = query.lookup, query.matches
    first, *others = (within(measure) for measure in query.measures)
    common = [condition for condition in first if all(condition in other for other in others)]
    if (reach := replace(lookup, measures=tuple(query.measures)).reach) is not None:
        common.append(f"event >= {moved('t', -reach)}")
    aggregation = Aggregation(lookup, query.measures, query.ties, settled=common)
    facts = aggregation.ranked(query.facts)
    if lifetime := lookup.max_lifetime:
        # Matching on the period as well keeps a busy key's facts from meeting all of its decisions.
        facts = f"(SELECT *, visible_from // {lifetime} + unnest([0, 1]) AS period FROM {facts})"
        matches.append(f"t // {lifetime} = period")
    conditions = all_of([*matches, "visible_from <= t", "t < visible_until" if lookup.expires else None, *common])
    pairs = fill("window", but=query.without_keys, decisions=query.decisions, facts=facts, conditions=conditions)
    return aggregation.grouped(pairs)


def static_join(query: Query) -> str:
    """Facts with no time are measured once for each key."""
    group = ", ".join(query.keys) or "t"
    aggregation = Aggregation(query.lookup, query.measures, query.ties, group)
    pairs = fill(
        "window",
        but=query.without_keys,
        decisions=f"(SELECT DISTINCT {group} FROM {query.decisions})" if query.keys else "(SELECT 0 AS t)",
        facts=aggregation.ranked(query.facts),
        conditions=all_of(query.matches),
    )
    return _handed_out(query, aggregation, pairs, query.keys)


def group_by(query: Query) -> str:
    """A row with no fact stands in each decision's group, so that it is measured even if it is empty."""
    moment = (*query.keys, "t")
    aggregation = Aggregation(query.lookup, query.measures, query.ties, ", ".join(moment))
    facts = f"SELECT *, visible_from AS t FROM {aggregation.ranked(query.facts)}"
    rows = f"{facts}\nUNION ALL BY NAME\nSELECT {aggregation.group} FROM {query.decisions}"
    return _handed_out(query, aggregation, rows, moment)


def _handed_out(query: Query, aggregation: Aggregation, rows: str, shared: tuple[str, ...]) -> str:
    same = all_of(f"decisions.{name} IS NOT DISTINCT FROM measured.{name}" for name in shared)
    measured = aggregation.grouped(rows)
    return fill("static", group=aggregation.group, decisions=query.decisions, measured=measured, conditions=same)


def as_of_join(query: Query) -> str:
    """Measures each moment's facts, and gives a decision the last moment that it sees."""
    lookup, values = query.lookup, {}
    moment = ", ".join([*query.keys, "event"])
    plain = [replace(measure, bounds=Bounds(), where=None) for measure in query.measures]
    aggregation = Aggregation(lookup, plain, query.ties)
    for measure in query.measures:
        fresh = all_of(within(replace(measure, bounds=replace(measure.bounds, end=None), where=None)))
        for name in filter(aggregation.columns.__contains__, (measure.name, measure.tied)):
            value = f"facts.{identifier(name)}"
            value = value if fresh == "true" else f"CASE WHEN {fresh} THEN {value} END"
            values[name] = value if name == measure.name else f"coalesce({value}, false)"
    return fill(
        "latest",
        values=aliased(values, "decisions.row"),
        measures=aliased(aggregation.columns, moment),
        moment=moment,
        decisions=f"(SELECT *, {query.cutoff} AS cutoff FROM {query.decisions})",
        facts=aggregation.ranked(query.filtered),
        conditions=all_of([*query.matches, "decisions.cutoff >= facts.event"]),
    )
