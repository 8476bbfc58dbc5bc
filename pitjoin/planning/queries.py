"""A lookup as one query. This is the definition of each aggregate, which the sweep must agree with."""

from datetime import datetime, timedelta

from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, Measure, PushdownBounds
from pitjoin.planning.templates import aliased, all_of, fill, indented, substitute
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier, literal

_RUNNING = ("moments", "pick")
"""The kernels of the aggregates that DuckDB can keep up as it goes along."""


def lookup_query(lookup: Lookup, decisions: str, facts: str, *, ties: bool) -> str:
    """Gives `row` and the measures, in any order. With `ties`, ordered measures add their `tied` columns."""
    facts = _ranked(lookup, facts, ties)
    matches = [f"decisions.{identifier(key)} = facts.key_{index}" for index, key in enumerate(lookup.keys)]
    if lookup.is_as_of_join:
        return _as_of_join(lookup, decisions, facts, matches, ties)
    windows = [measure.bounds.reach for measure in lookup.measures]
    longest = None if None in windows else max(window or 0 for window in windows)
    if not lookup.expires and all(m.bounds.reach is None and m.aggregate.kernel in _RUNNING for m in lookup.measures):
        return _running(lookup, decisions, facts, ties)
    if max_lifetime := lookup.max_lifetime:
        # Matching on the period as well keeps a busy key's facts from meeting all of its decisions.
        facts = f"(SELECT *, visible_from // {max_lifetime} + unnest([0, 1]) AS period FROM {facts})"
        matches.append(f"decisions.t // {max_lifetime} = facts.period")
    visible = ["facts.visible_from <= decisions.t", "decisions.t < facts.visible_until" if lookup.expires else None]
    newest = {
        _newest(measure): f"max(event) FILTER ({_counts(measure, longest)}) OVER (PARTITION BY row)"
        for measure in lookup.measures
        if "$newest" in measure.aggregate.sql and measure.aggregate.kernel
    }
    return fill(
        "window",
        measures=aliased(_aggregates(lookup, longest, ties), "row"),
        visible=aliased(newest, "decisions.row, decisions.t, facts.*"),
        decisions=decisions,
        facts=facts,
        conditions=all_of(
            [*matches, *visible, None if longest is None else f"facts.event >= earlier(decisions.t, {longest})"]
        ),
    )


def in_view(lookup: Lookup, earliest: int, latest: int) -> str:
    """A filter that keeps every fact that matters to decisions in this span."""
    terms = [f"visible_until > {earliest}"] if lookup.delay is None and lookup.expires else []
    if lookup.pushdown_bounds:
        return all_of([*terms, *_stamped_between(lookup.pushdown_bounds, earliest, latest)])
    if lookup.delay is None:
        terms.append(f"visible_from <= {latest}")
    else:
        terms.append(f"event <= {max(min(latest - lookup.delay, NEVER), ALWAYS)}")
    windows = [measure.bounds.reach for measure in lookup.measures if measure.bounds.reach is not None]
    if len(windows) == len(lookup.measures):
        terms.append(f"event >= {max(earliest - max(windows), ALWAYS)}")
    return all_of(terms)


def _stamped_between(stamps: PushdownBounds, earliest: int, latest: int) -> list[str]:
    """Filters on `stamp` that keep every fact that decisions in this span can see. Text takes the column's own type."""
    low = None if stamps.before is None else (earliest - stamps.before) // stamps.second
    high = None if stamps.after is None else (latest + stamps.after) // stamps.second + 1
    return [
        f"stamp {comparison} '{datetime(1970, 1, 1) + timedelta(seconds=seconds)}'"
        for comparison, seconds in ((">=", low), ("<=", high))
        if seconds is not None and abs(seconds) < NEVER // 10**9  # nanosecond timestamps reach no further
    ]


def _as_of_join(lookup: Lookup, decisions: str, facts: str, matches: list[str], ties: bool) -> str:
    moment = ", ".join([*(f"key_{index}" for index in range(len(lookup.keys))), "event", "visible_from"])
    measures, values = {}, {}
    for measure in lookup.measures:
        for name, sql in _columns(measure, "true", lookup, ties).items():
            measures[name], value = sql, f"facts.{identifier(name)}"
            fresh = f"CASE WHEN facts.event >= earlier(decisions.t, {measure.bounds.reach}) THEN {value} END"
            values[name] = value if measure.bounds.reach is None else fresh
    return fill(
        "latest",
        values=aliased(values, "decisions.row"),
        measures=aliased(measures, moment),
        moment=moment,
        decisions=decisions,
        facts=facts,
        conditions=all_of([*matches, "decisions.t >= facts.visible_from"]),
    )


def _running(lookup: Lookup, decisions: str, facts: str, ties: bool) -> str:
    keys = {f"key_{index}": identifier(key) for index, key in enumerate(lookup.keys)}
    return fill(
        "running",
        measures=aliased(_aggregates(lookup, None, ties, over=" OVER so_far"), "row"),
        ours=aliased(keys, "row, t"),
        decisions=decisions,
        facts=facts,
        partition=f"PARTITION BY {', '.join(keys)}" if keys else "",
    )


def _ranked(lookup: Lookup, facts: str, ties: bool) -> str:
    """Ranks equal facts by value, up and down. If the two rankings give different answers, a tie decided."""
    order = ", ".join(f"{name} NULLS FIRST" for name in lookup.order)
    ranks = {
        f"{rank}_{measure.value}": f"row_number() OVER (ORDER BY {order}, {measure.value} {direction})"
        for measure in lookup.measures
        if measure.aggregate.ordered
        for rank, direction in (("rank", "ASC NULLS FIRST"), ("rival", "DESC NULLS LAST"))[: 1 + ties]
    }
    return f"(\n    SELECT {indented(aliased(ranks, '*'), '        ')}\n    FROM {facts}\n)" if ranks else facts


def _aggregates(lookup: Lookup, longest: int | None, ties: bool, over: str = "") -> dict[str, str]:
    columns: dict[str, str] = {}
    for measure in lookup.measures:
        columns |= _columns(measure, _counts(measure, longest), lookup, ties, over)
    return columns


def _counts(measure: Measure, longest: int | None) -> str:
    """A condition: this fact counts toward the measure."""
    present = "event" if measure.value is None or measure.aggregate.name == "latest" else measure.value
    return all_of(
        [
            f"{present} IS NOT NULL",
            None if measure.bounds.reach == longest else f"event >= earlier(t, {measure.bounds.reach})",
        ]
    )


def _newest(measure: Measure) -> str:
    return f"newest_{measure.value}_{measure.bounds.reach}"


def _columns(measure: Measure, counts: str, lookup: Lookup, ties: bool, over: str = "") -> dict[str, str]:
    def aggregate(rank: str) -> str:
        holes: dict[str, str | int] = {
            "value": str(measure.value),
            "number": f"{measure.value}::DOUBLE",
            "counts": counts,
            "only": "" if counts == "true" else f"FILTER ({counts}){over}",
            "order": f"{rank}_{measure.value}",
            "sequence": ", ".join(lookup.order),
            "parameter": literal(measure.aggregate.parameter or 0),
            "half_life": measure.half_life or 0,
            "newest": _newest(measure),
        }
        return substitute(measure.aggregate.sql, holes).strip()

    exact = measure.aggregate.gives in ("count", "list") or (
        measure.aggregate.gives == "value" and measure.aggregate.kernel
    )
    result = (
        aggregate("rank")
        if exact
        else Typed(f"CAST({aggregate('rank')} AS {measure.type})", measure.type).without_nan().sql
    )
    tied = {measure.tied: f"{aggregate('rank')} IS DISTINCT FROM {aggregate('rival')}"}
    return {measure.name: result, **(tied if ties and measure.aggregate.ordered else {})}
