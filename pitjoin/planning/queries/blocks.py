"""The plans that give each fact to a few blocks of consecutive decisions, and not to every decision that sees it."""

from dataclasses import replace

from pitjoin.planning.queries.aggregation import Aggregation, Layer, moved, subquery, within
from pitjoin.planning.queries.frames import calls_in, merged, without_sorting
from pitjoin.planning.queries.query import Query
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.specs.quoting import literal

MOST_PAIRS, MOST_PER_DECISION = 100_000_000, 1_000
"""An aggregate that must go through each decision's facts afresh is refused where it would pass both."""
FEWER_PAIRS = (
    "narrow it with `rows`, `where` or a shorter window; or use `last10` for a list, `top10` or `per` for the "
    "commonest values, and for a quantile or `mad`, `quantile_cont` or `mad` of a cast to DOUBLE"
)
"""The advice that ends that refusal. SQL can raise nothing but text, and the printed SQL needs it too."""


def _blocks(query: Query, facts: str, contents: str, affordable: str = "true") -> str:
    """Each decision, beside what the query `contents` makes of each of the `blocks` that hold it."""
    plan, bounds = query.plan, [("t", ">=", "visible_from")]
    last_ticks = ["visible_until - 1"] if query.lookup.expires else []
    last_ticks += [] if plan.reach is None else [moved("event", plan.reach)]
    bounds += [("t", "<=", f"least({', '.join(last_ticks)})")] if last_ticks else []
    bounds += [(edge, sign, "event") for edge, sign in ((plan.start, "<="), (plan.end, ">")) if edge]
    extents, overlaps, searches = ["segment", *query.keys], query.matches, []
    names = {f"bound_{number}": bound for number, bound in enumerate(bounds)}
    for name, (column, sign, tick) in names.items():
        furthest, place = ("min", "max(place) + 1") if sign == "<=" else ("max", "min(place)")
        extents.append(f"{furthest}({column}) AS {name}")
        overlaps.append(f"{name} {sign} {tick}")
        ticks = f"(SELECT segment, {column} AS tick, {place} AS place FROM placed GROUP BY ALL) AS {name}"
        searches.append(f"ASOF JOIN {ticks}\n    ON {name}.segment = facts.segment AND {name}.tick {sign} {tick}")
    rising = list(dict.fromkeys(column for column, _, _ in bounds))
    begins = [f"{key} IS DISTINCT FROM lag({key}) OVER in_order" for key in query.keys]
    begins += [f"{column} < lag({column}) OVER in_order" for column in rising]
    return fill(
        "blocks",
        decisions=query.decisions,
        order=", ".join(dict.fromkeys([*query.keys, query.lookup.own_time or "t", *rising])),
        begins=" OR ".join(begins),
        extents=", ".join(extents),
        facts=facts,
        overlaps=all_of(overlaps),
        searches="\n".join(searches),
        lows=", ".join(f"{name}.place" for name, (_, sign, _) in names.items() if sign != "<="),
        highs="".join(f", {name}.place" for name, (_, sign, _) in names.items() if sign == "<="),
        contents=contents,
        affordable=affordable,
    )


def _in_blocks(query: Query) -> Aggregation:
    settled = within(replace(query.measures[0], where=query.plan.where))
    return Aggregation(query.lookup, query.measures, query.ties, settled=settled)


def merged_from_blocks(query: Query) -> str:
    """Aggregates each block once, and merges the states of a decision's blocks."""
    of_blocks, of_rows, histograms, sizes = Layer(), Layer(), Layer(), []

    def state_of(call: str) -> str:
        return of_rows.add("merged", f"combine_aggr({of_blocks.add('state', call)})")

    def histogram_of(call: str) -> str:
        part = of_blocks.add("part", call)
        sizes.append(f"cardinality({part})::BIGINT")
        entries = of_rows.add("entries", f"flatten(list(map_entries({part})))")
        return histograms.add("histogram", fill("histogram", entries=entries))

    columns = _in_blocks(query).columns
    measures = {name: merged(without_sorting(sql), state_of, histogram_of) for name, sql in columns.items()}
    pairs = sizes and f"sum(greatest({', '.join(sizes)}) << level) FROM contents"
    contents = of_blocks.grouped("blocks", "level, block")
    parts = _blocks(query, query.facts, contents, _affordable(query, pairs) if pairs else "true")
    rows = histograms.over(subquery(of_rows.grouped(subquery(parts), "row")))
    return f"SELECT {aliased(measures, 'row')}\nFROM {rows}"


def newest_in_blocks(query: Query) -> str:
    """Each block passes on only its newest `rows` facts."""
    aggregation = _in_blocks(query)
    newest = " OR ".join(
        f"row_number() OVER (PARTITION BY level, block ORDER BY {rank} DESC) <= {query.plan.rows}"
        for rank in aggregation.ranks.names.values()
    )
    return aggregation.grouped(_blocks(query, aggregation.ranked(query.filtered), f"FROM blocks QUALIFY {newest}"))


def distinct_in_blocks(query: Query) -> str:
    """Each block passes on each of its values once."""
    values = ", ".join(["level, block", *query.plan.reads])
    contents = f"SELECT {values}, min(event) AS event FROM blocks GROUP BY ALL"
    affordable = _affordable(query, "sum(1::BIGINT << level) FROM contents")
    return _in_blocks(query).grouped(_blocks(query, query.filtered, contents, affordable))


def all_in_blocks(query: Query) -> str:
    """Each block passes on all of its facts."""
    affordable = _affordable(query, "sum(high - low) FROM runs")
    return _in_blocks(query).grouped(_blocks(query, query.filtered, "FROM blocks", affordable))


def _affordable(query: Query, pairs: str) -> str:
    """A condition that raises an error if there are too many `pairs`, before any of them is made."""
    calls = (call for measure in query.measures for call in calls_in(without_sorting(measure.aggregate.sql)))
    names = ", ".join(dict.fromkeys(f"`{call.function}`" for call in calls if not call.is_mergeable))
    limit = f"the most is {MOST_PAIRS:,}, or {MOST_PER_DECISION:,} a decision if that is more"
    message = f"{names} would go through {{:,}} rows, as it starts afresh for each decision; {limit}; {FEWER_PAIRS}"
    return fill("affordable", pairs=pairs, most=MOST_PAIRS, each=MOST_PER_DECISION, message=literal(message))
