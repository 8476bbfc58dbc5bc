"""The plans that put decisions and facts on one timeline, and run a window function along it."""

from dataclasses import replace

from pitjoin.planning.queries.aggregation import Aggregation, moved, subquery, within
from pitjoin.planning.queries.query import Query
from pitjoin.planning.steps import Measure
from pitjoin.planning.templates import aliased, fill, indented


def newest_so_far(query: Query) -> str:
    """Pairs each decision with only its newest `rows` facts."""
    aggregation = Aggregation(query.lookup, query.measures, query.ties)
    newest = (
        f"arg_max(fact, {rank}, {query.plan.rows}) FILTER (row IS NULL) OVER so_far"
        for rank in aggregation.ranks.names.values()
    )
    pairs = fill(
        "newest",
        facts=aggregation.ranked(query.filtered, numbered=True),
        timeline=query.timeline("numbered"),
        newest=f"list_concat({', '.join(newest)})",
        partition=query.partition,
        but=query.without_keys,
        decisions=query.decisions,
    )
    return aggregation.grouped(pairs)


def window_frames(query: Query) -> str:
    """Each decision's facts are a frame of the timeline."""
    lookup = query.lookup

    def frame(measure: Measure) -> str:
        bounds = measure.bounds
        starts = [bounds.start] if bounds.start else []
        starts += [] if bounds.reach is None else [moved("t", -bounds.reach)]
        if not starts:
            return f"({query.partition} ORDER BY position RANGE UNBOUNDED PRECEDING)"
        # A frame whose start lies after its end is empty: so is every fact's own, which nobody reads.
        length = f"position - greatest({', '.join(starts)})"
        filled = f"row IS NOT NULL AND {length} >= 0"
        first, last = f"if({filled}, {length}, 0)", f"if({filled}, 0, 1)"
        return f"({query.partition} ORDER BY position RANGE BETWEEN {first} PRECEDING AND {last} PRECEDING)"

    edges = {condition for measure in query.measures for condition in within(replace(measure, where=None))}
    aggregation = Aggregation(lookup, query.measures, query.ties, ", ".join(query.keys) or "NULL", edges, frame)
    # The length of a frame can pass BIGINT's range.
    timeline = query.timeline(aggregation.ranked(query.facts), "::HUGEINT" if edges else "")
    columns = indented(aliased(aggregation.columns, "row"), "    ")
    on_every_row = f"SELECT\n    {columns}\nFROM {aggregation.summarized(subquery(timeline))}"
    return f"FROM {subquery(on_every_row)}\nWHERE row IS NOT NULL"
