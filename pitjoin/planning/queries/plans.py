"""Chooses a plan for each measure of a lookup, and writes the query.

Joining each decision to its visible facts computes any measure. The other plans here give the same result for some
measures, without work that grows as decisions times facts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from pitjoin.planning.queries.aggregation import Aggregation, Layer, moved, subquery, within
from pitjoin.planning.queries.frames import calls_in, is_mergeable, is_of_sets, merged, without_sorting
from pitjoin.planning.steps import Bounds, Lookup, Measure
from pitjoin.planning.templates import aliased, all_of, chained, fill, indented
from pitjoin.specs.quoting import identifier, literal

MOST_PAIRS, MOST_PER_DECISION = 100_000_000, 1_000
"""An aggregate that must go through each decision's facts afresh is refused where it would pass both."""
_NEEDS_GROUP = re.compile(r"\$(newest|total|origin)|ORDER BY|\b(entropy|histogram|mad)\(")
"""What a window frame cannot give, or gives only by going through each frame afresh."""
_INSTEAD = (
    "narrow it with `rows`, `where` or a shorter window; or use `last10` for a list, `top10` or `per` for the "
    "commonest values, and for a quantile or `mad`, `quantile_cont` or `mad` of a cast to DOUBLE"
)


def lookup_query(lookup: Lookup, decisions: str, facts: str, *, ties: bool, few: bool = False) -> str:
    """Gives `row` and the measures, in any order. With `ties`, measures that may tie add their `tied` columns.

    The relation `decisions` holds a distinct `row`, and the columns `lookup.reads`. If they are `few`, a plain
    join is done before blocks would be planned.
    """
    lookup, columns = standardized(lookup)
    decisions = f"(SELECT row, {', '.join(aliased([column]) for column in columns.items())} FROM {decisions})"
    plans: dict[_Plan, list[Measure]] = {}
    for measure in lookup.measures:
        plan = _plan(lookup, measure) or (_Plan(_join) if few else _any_history(lookup, measure))
        plans.setdefault(plan, []).append(measure)
    queries = [plan.write(_Query(plan, lookup, own, decisions, facts, ties)) for plan, own in plans.items()]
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


@dataclass(frozen=True)
class _Plan:
    """A way to compute measures, and what they must have in common to share one query."""

    write: Callable[[_Query], str]
    end: str | None = None
    where: str | None = None
    rows: int | None = None
    reach: int | None = None
    start: str | None = None
    reads: tuple[str, ...] = ()


def _plan(lookup: Lookup, measure: Measure) -> _Plan | None:
    """None unless the facts that a decision takes are a stretch of one timeline, and that is of use."""
    aggregate, bounds = measure.aggregate, measure.bounds
    has_edge = bounds.reach is not None or bool(bounds.columns)
    in_order = lookup.delay is not None
    if lookup.static and not has_edge and not aggregate.scales_with_age:
        return _Plan(_static)
    if lookup.is_grouping:
        return _Plan(_grouping)
    if not in_order and (lookup.expires or bounds.end):
        return None
    if in_order and not aggregate.skips_null and aggregate.parameter is None:
        return _Plan(_as_of_join, bounds.end, measure.where)
    if rows := bounds.rows or (has_edge and not aggregate.skips_null and int(aggregate.parameter or 1)):
        return _Plan(_newest, bounds.end, measure.where, rows)
    unsorted = without_sorting(aggregate.sql)
    # A built-in aggregate with an edge keeps the plain join, since large inputs go to its kernel.
    if (not has_edge or (in_order and aggregate.kernel is None)) and not _NEEDS_GROUP.search(unsorted):
        return _Plan(_running, bounds.end)
    return None


def _any_history(lookup: Lookup, measure: Measure) -> _Plan:
    """Blocks are for a user's own aggregate, which has no kernel to take over when the input is large."""
    aggregate, bounds = measure.aggregate, measure.bounds
    if aggregate.kernel or lookup.max_lifetime == 1:
        return _Plan(_join)
    plan = _Plan(_all_in_blocks, bounds.end, measure.where, bounds.rows, bounds.reach, bounds.start)
    if bounds.rows:
        return replace(plan, write=_newest_in_blocks)
    if is_mergeable(without_sorting(aggregate.sql)):
        return replace(plan, write=_merged_from_blocks, where=None)
    return replace(plan, write=_distinct_in_blocks, reads=aggregate.columns) if is_of_sets(aggregate.sql) else plan


@dataclass(frozen=True)
class _Query:
    """The measures that share a plan, and the relations that they read."""

    plan: _Plan
    lookup: Lookup
    measures: list[Measure]
    decisions: str
    facts: str
    ties: bool

    @property
    def keys(self) -> tuple[str, ...]:
        return self.lookup.keys

    @property
    def matches(self) -> list[str]:
        return [f"decisions.{key} = facts.{key}" for key in self.keys]

    @property
    def partition(self) -> str:
        return f"PARTITION BY {', '.join(self.keys)}" if self.keys else ""

    @property
    def without_keys(self) -> str:
        return f"EXCLUDE ({', '.join(self.keys)})" if self.keys else ""

    @property
    def filtered(self) -> str:
        return f"(FROM {self.facts} WHERE {self.plan.where})" if self.plan.where else self.facts

    @property
    def position(self) -> str:
        """The column in whose order facts become visible."""
        return "visible_from" if self.lookup.delay is None else "event"

    @property
    def cutoff(self) -> str:
        """The last `position` of a fact that a decision takes."""
        seen = moved("t", -(self.lookup.delay or 0))
        return f"least({seen}, {self.plan.end} - 1)" if self.plan.end else seen

    def timeline(self, facts: str, cast: str = "") -> str:
        positions = {"decision_position": self.cutoff + cast, "fact_position": self.position + cast}
        return fill("running", decisions=self.decisions, facts=facts, **positions)


def _join(query: _Query) -> str:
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


def _blocks(query: _Query, facts: str, contents: str, affordable: str = "true") -> str:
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


def _in_blocks(query: _Query) -> Aggregation:
    settled = within(replace(query.measures[0], where=query.plan.where))
    return Aggregation(query.lookup, query.measures, query.ties, settled=settled)


def _merged_from_blocks(query: _Query) -> str:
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


def _newest_in_blocks(query: _Query) -> str:
    aggregation = _in_blocks(query)
    newest = " OR ".join(
        f"row_number() OVER (PARTITION BY level, block ORDER BY {rank} DESC) <= {query.plan.rows}"
        for rank in aggregation.ranks.names.values()
    )
    return aggregation.grouped(_blocks(query, aggregation.ranked(query.filtered), f"FROM blocks QUALIFY {newest}"))


def _distinct_in_blocks(query: _Query) -> str:
    values = ", ".join(["level, block", *query.plan.reads])
    contents = f"SELECT {values}, min(event) AS event FROM blocks GROUP BY ALL"
    affordable = _affordable(query, "sum(1::BIGINT << level) FROM contents")
    return _in_blocks(query).grouped(_blocks(query, query.filtered, contents, affordable))


def _all_in_blocks(query: _Query) -> str:
    affordable = _affordable(query, "sum(high - low) FROM runs")
    return _in_blocks(query).grouped(_blocks(query, query.filtered, "FROM blocks", affordable))


def _affordable(query: _Query, pairs: str) -> str:
    """A condition that raises an error if there are too many `pairs`, before any of them is made."""
    calls = (call for measure in query.measures for call in calls_in(without_sorting(measure.aggregate.sql)))
    names = ", ".join(dict.fromkeys(f"`{call.function}`" for call in calls if not call.is_mergeable))
    limit = f"the most is {MOST_PAIRS:,}, or {MOST_PER_DECISION:,} a decision if that is more"
    message = f"{names} would go through {{:,}} rows, as it starts afresh for each decision; {limit}; help: {_INSTEAD}"
    return fill("affordable", pairs=pairs, most=MOST_PAIRS, each=MOST_PER_DECISION, message=literal(message))


def _static(query: _Query) -> str:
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


def _grouping(query: _Query) -> str:
    """A row with no fact stands in each decision's group, so that it is measured even if it is empty."""
    moment = (*query.keys, "t")
    aggregation = Aggregation(query.lookup, query.measures, query.ties, ", ".join(moment))
    facts = f"SELECT *, visible_from AS t FROM {aggregation.ranked(query.facts)}"
    rows = f"{facts}\nUNION ALL BY NAME\nSELECT {aggregation.group} FROM {query.decisions}"
    return _handed_out(query, aggregation, rows, moment)


def _handed_out(query: _Query, aggregation: Aggregation, rows: str, shared: tuple[str, ...]) -> str:
    same = all_of(f"decisions.{name} IS NOT DISTINCT FROM measured.{name}" for name in shared)
    measured = aggregation.grouped(rows)
    return fill("static", group=aggregation.group, decisions=query.decisions, measured=measured, conditions=same)


def _as_of_join(query: _Query) -> str:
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


def _newest(query: _Query) -> str:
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


def _running(query: _Query) -> str:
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
