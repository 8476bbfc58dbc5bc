"""Each way to write a lookup in SQL, against a plain loop over decisions and facts."""

import math
import random
import statistics
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pyarrow as pa
import pytest

from pitjoin.planning.queries import frames, in_view, lookup_query
from pitjoin.planning.script import as_query
from pitjoin.planning.steps import (
    ALWAYS,
    NEVER,
    Bounds,
    Input,
    Lookup,
    Measure,
    Program,
    Projection,
    Publish,
    Subprogram,
    View,
)
from pitjoin.planning.templates import fill
from pitjoin.specs.aggregates import Aggregate, named, nth
from pitjoin.specs.expressions import ONLY, ORDER, parse
from pitjoin.storage.runtime.database import Database

HALF_LIFE, DAY = 7, 4
OWN = {
    "range": "max(v) FILTER (WHERE ($counts AND true)) - min(v) FILTER (WHERE ($counts AND ')' <> '$$'))",
    "rows": "count_star() FILTER (WHERE ($counts AND true))",
    "closing": '"last"(v ORDER BY row($sequence, v)) FILTER (WHERE ($counts AND v IS NOT NULL))',
    "listed": "list_sum(list(v ORDER BY row($sequence, v)) FILTER (WHERE ($counts AND true)))",
    "once": "sum(DISTINCT v) FILTER (WHERE ($counts AND true))",
}
NAMES = [
    *("count", "sum", "mean", "min", "std", "var", "skew", "kurtosis", "count_distinct", "median", "mode", "trend"),
    *("first", "last", "last2", "top2", "decayed_sum", "decayed_mean", *["nth1"] * 3, "nth2", "nth3", *OWN, *OWN),
]


@pytest.fixture(scope="module")
def database():
    with Database(threads=1) as database:
        database.run(fill("macros"))
        yield database


def measure(name, column=None, **options):
    if name in OWN:
        aggregate = Aggregate(name, name, OWN[name], None, "any", "value", columns=("v",))
        return Measure(column or name, aggregate, None, "DOUBLE", **options)
    aggregate = nth(int(name[3:])) if name.startswith("nth") else named(name)
    return Measure(column or name, aggregate, "v", "DOUBLE", half_life=HALF_LIFE, **options)


def nulls_first(fact, names):
    return [(fact[name] is not None, fact[name]) for name in names]


def shape(values, power):
    n, exact = len(values), [Fraction(value) for value in values]
    if n < power or len(set(values)) == 1:
        return None
    scaled = float(sum((value - sum(exact) / n) ** power for value in exact)) / statistics.stdev(values) ** power
    if power == 3:
        return n / (n - 1) / (n - 2) * scaled
    return (n * (n + 1) / (n - 1) * scaled - 3 * (n - 1) ** 2) / (n - 2) / (n - 3)


def expected(lookup, each, facts, origin):
    """`facts` are those that the measure takes, oldest first."""
    name = each.aggregate.name
    if not each.aggregate.skips_null:
        place = each.aggregate.parameter or 1
        return facts[-place]["v"] if len(facts) >= place else None
    if name == "rows":
        return len(facts)
    facts = [fact for fact in facts if fact["v"] is not None]
    values, days = [fact["v"] for fact in facts], [fact["event"] / DAY for fact in facts]
    if not values:
        return 0 if name in ("count", "count_distinct", "sum", "decayed_sum") else None
    weights, totals = [0.5 ** ((origin - fact["event"]) / HALF_LIFE) for fact in facts], Counter()
    for fact in facts:
        totals[fact["v"]] += (fact["w"] or 0) if each.weight else 1
    return {
        "count": lambda: len(values),
        "sum": lambda: sum(values),
        "listed": lambda: sum(values),
        "once": lambda: sum(set(values)),
        "mean": lambda: statistics.fmean(values),
        "min": lambda: min(values),
        "range": lambda: max(values) - min(values),
        "std": lambda: statistics.stdev(values) if len(values) > 1 else None,
        "var": lambda: statistics.variance(values) if len(values) > 1 else None,
        "skew": lambda: shape(values, 3),
        "kurtosis": lambda: shape(values, 4),
        "count_distinct": lambda: len(set(values)),
        "median": lambda: statistics.median(values),
        "mode": lambda: min(values, key=lambda value: (-values.count(value), value)),
        "trend": lambda: statistics.linear_regression(days, values).slope if len(set(days)) > 1 else None,
        "first": lambda: values[0],
        "last": lambda: values[-1],
        "closing": lambda: max(facts, key=lambda fact: nulls_first(fact, [*lookup.order, "v"]))["v"],
        "last2": lambda: values[::-1][:2],
        "top2": lambda: sorted(totals, key=lambda value: (-totals[value], value))[:2],
        "decayed_sum": lambda: math.fsum(map(float.__mul__, weights, values, strict=False)),
        "decayed_mean": lambda: math.fsum(map(float.__mul__, weights, values, strict=False)) / sum(weights),
    }[name]()


def draw_measure(rng, number, static):
    name = rng.choice([name for name in NAMES if not static or "decayed" not in name])
    edges = {"reach": rng.choice([0, 3, 12]), "start": "from", "end": "to"}
    edges = {} if static or rng.random() < 0.3 else dict(rng.sample(sorted(edges.items()), rng.choice([1, 1, 2, 3])))
    bounds = Bounds(**edges, rows=rng.choice([None, None, None, 1, 4]))
    weight = rng.choice([None, "w"]) if name == "top2" else None
    return measure(name, f"{name}.{number}", bounds=bounds, where=rng.choice([None, "kept"]), weight=weight)


def draw(seed):
    """Few keys and few ticks, so that ties and boundaries are common."""
    rng = random.Random(seed)
    timing = ["static", "arrives", "expires", "one tick", 0, 1, -5][seed % 7]
    delay, span, facts = timing if isinstance(timing, int) else None, rng.choice([5, 30]), []
    for _ in range(rng.choice([0, 4, 30, 30, 60])):
        event = rng.randrange(span)
        arrival = event + (rng.choice([1, 1, -3, 4, 15]) if delay is None else delay)
        until = rng.choice([NEVER, arrival + rng.randint(1, span)]) if timing == "expires" else NEVER
        until = arrival + 1 if timing == "one tick" else until
        facts.append(
            {"key_0": rng.choice([1, 2]), "key_1": rng.choice([1, 1, 2]), "event": event, "arrival": arrival}
            | {"visible_from": ALWAYS if timing == "static" else arrival, "visible_until": until}
            | {"tie": rng.choice([None, 1, 2]), "kept": rng.choice([True, True, False, None])}
            | {"v": rng.choice([None, -2.5, 0.0, 1.0, 1.25, 7.0]), "w": rng.choice([None, -1, 1, 3])}
        )
    decisions = [
        {"row": row, "due": due, "t": due - 9, "a": rng.choice([1, 1, 2, 3, None]), "b": rng.choice([1, 1, 2])}
        | {"from": rng.choice([ALWAYS, due - 9, due - 4, due + 1]), "to": due - rng.choice([-2, 0, 1, 5])}
        for row, due in enumerate(rng.randrange(-2, span + 9) for _ in range(12))
    ]
    measures = tuple(draw_measure(rng, number, timing == "static") for number in range(5))
    order = ("event", "arrival", "tie")[: rng.randint(1, 3)]
    lookup = Lookup("lookup", "facts", "FROM facts", ("a", "b")[: rng.choice([0, 1, 1, 2])], measures, order, delay)
    traits = {"expires": timing == "expires", "static": timing == "static", "at": "due", "ticks_per_day": DAY}
    traits |= {"expires": True, "max_lifetime": 1} if timing == "one tick" else {}
    return replace(lookup, **traits), facts, decisions


def taken(lookup, each, facts, decision, descending):
    bounds, t = each.bounds, decision[lookup.at]
    facts = [
        fact
        for fact in facts
        if all(fact[f"key_{index}"] == decision[key] for index, key in enumerate(lookup.keys))
        and fact["visible_from"] <= t < fact["visible_until"]
        and (each.where is None or fact[each.where])
        and (bounds.reach is None or fact["event"] >= t - bounds.reach)
        and decision.get(bounds.start, ALWAYS) <= fact["event"] < decision.get(bounds.end, NEVER)
    ]
    for names, reverse in ((["v", "w"] if each.weight else ["v"], descending), (lookup.order, False)):
        facts.sort(key=lambda fact: nulls_first(fact, names), reverse=reverse)
    return facts


def is_nth_tied(lookup, each, facts):
    place = each.aggregate.parameter or 1
    if place > min(len(facts), each.bounds.rows or place):
        return False
    equals = [fact for fact in facts if all(fact[name] == facts[-place][name] for name in lookup.order)]
    return len({fact["v"] for fact in equals}) > 1


def check(lookup, each, facts, decision, row):
    origin = decision[each.bounds.end or lookup.at]
    up, down = (taken(lookup, each, facts, decision, descending) for descending in (False, True))
    right, rival = (expected(lookup, each, facts[-(each.bounds.rows or 0) :], origin) for facts in (up, down))
    assert row[each.name] == (right if right is None else pytest.approx(right, abs=1e-9)), each
    if not each.aggregate.skips_null:
        assert row[each.tied] == is_nth_tied(lookup, each, up), each
    elif each.may_tie:
        could_round = each.aggregate.gives == "float" and None not in (right, rival) and abs(right - rival) < 1e-9
        assert (could_round and up != down) or row[each.tied] == (right != rival), each


@pytest.mark.slow
@pytest.mark.parametrize("start", range(0, 120, 30))
def test_every_plan_matches_a_plain_loop(database, start):
    types = dict.fromkeys(["key_0", "key_1", "event", "arrival", "visible_from", "visible_until", "tie", "w"], "int64")
    for seed in range(start, start + 30):
        lookup, facts, decisions = draw(seed)
        database.register("facts", pa.Table.from_pylist(facts, pa.schema(types | {"kept": "bool", "v": "double"})))
        database.register("decisions", pa.Table.from_pylist(decisions))
        ticks = [decision["due"] for decision in decisions]
        near = f"(FROM facts WHERE {in_view(lookup, min(ticks), max(ticks))})"
        rows = database.arrow(f"{lookup_query(lookup, 'decisions', near, ties=True)}\nORDER BY row").to_pylist()
        for decision, row in zip(decisions, rows, strict=True):
            for each in lookup.measures:
                check(lookup, each, facts, decision, row)


def over(database, values, *measures, reach=None):
    """Measures of facts a day apart, for one decision after them all."""
    database.register("numbers", pa.table({"event": range(len(values)), "v": values}))
    facts = f"(SELECT *, event AS visible_from, {NEVER} AS visible_until FROM numbers)"
    measures = tuple(measure(name, bounds=Bounds(reach)) for name in measures)
    lookup = Lookup("lookup", "numbers", facts, (), measures, delay=0, expires=False, ticks_per_day=1)
    (row,) = database.arrow(lookup_query(lookup, "(SELECT 0 AS row, 100 AS t)", facts, ties=False)).to_pylist()
    return [row[each.name] for each in measures]


@pytest.mark.parametrize("reach", [None, 1000])
@pytest.mark.parametrize(("base", "scale"), [(1e12, 1), (-1e15, 1000), (0, 1e-12), (0, 1e60)])
def test_a_small_spread_keeps_its_digits(database, base, scale, reach):
    values = [base + scale * step for step in (0.0, 0.011, 0.02, 0.004, 0.037)]
    slope = statistics.linear_regression(range(5), [value - base for value in values]).slope
    right = [statistics.stdev(values), statistics.variance(values), shape(values, 3), shape(values, 4), slope]
    got = over(database, values, "std", "var", "skew", "kurtosis", "trend", reach=reach)
    assert got == pytest.approx(right, rel=1e-12, abs=0)


@pytest.mark.parametrize("reach", [None, 1000])
@pytest.mark.parametrize("values", [[1e200, -1e200, 3.0, 4.0], [3.0, 1e200, 4.0, -1e200]])
def test_small_floats_survive_large_ones_that_cancel(database, values, reach):
    assert over(database, values, "sum", "mean", reach=reach) == [7, 1.75]


@pytest.mark.parametrize("reach", [None, 1000])
def test_an_undefined_spread_or_shape_is_null(database, reach):
    names = ["std", "skew", "kurtosis", "trend"]
    assert over(database, [0.1] * 7, *names, reach=reach) == [0.0, None, None, 0.0]
    assert over(database, [1.0, math.inf, 2.0, 4.0], *names, reach=reach) == [None] * 4
    assert over(database, [-math.inf, 1.0, 2.0, 4.0], *names, reach=reach) == [None] * 4
    assert over(database, [1e200, -1e200, 3.0, 4.0], *names[:3], reach=reach) == [math.inf, None, None]


@pytest.mark.parametrize(
    ("kind", "weights", "top"),
    [
        ("DOUBLE", [0.3, 0.1, 0.2], [1, 2]),
        ("DOUBLE", [1e6, 1e6, 0.01], [2, 1]),
        ("BIGINT", [2**60, 2**60, 1], [2, 1]),
    ],
)
def test_weights_tie_only_where_rounding_made_the_difference(database, kind, weights, top):
    facts = f"(SELECT 0 AS event, unnest([1, 2, 2]) AS v, unnest({weights}::{kind}[]) AS w)"
    lookup = Lookup("lookup", "facts", facts, (), (measure("top2", weight="w"),), static=True)
    assert database.rows(lookup_query(lookup, "(SELECT 0 AS row, 0 AS t)", facts, ties=False)) == [(0, top)]


@pytest.mark.parametrize(
    "text",
    [
        "first(v)",
        "last(v ORDER BY w DESC, v) - any_value(v ORDER BY w NULLS FIRST)",
        "arg_max(v, w) + min_by(v, -w) FILTER (v > 0)",
        "arg_max_null(v, [w, 1][1])",
        "{'a': first(concat(v, ') FILTER (', ', $x'))}['a']",
        "count(DISTINCT v) + median(v) + corr(v, w) + quantile_disc(v, 0.3)",
        "geomean(v + 3) + wavg(v, abs(w))",
    ],
)
def test_a_users_aggregate_gives_the_same_over_a_frame_as_over_a_join(database, text):
    own = parse(text, {}, aggregate=True)
    own = replace(own, pieces=tuple(piece.replace("$", "$$") for piece in own.pieces))
    sql = own.sql(lambda name: {ONLY: "$counts", ORDER: "row($sequence, v, w)"}.get(name, name))
    kind = "VARCHAR" if "concat" in text else "DOUBLE"
    each = Measure("own", Aggregate("custom", text, sql, None, "any", "value"), None, kind, Bounds(12))
    drawn, facts, decisions = draw(5)
    assert drawn.delay == 1, "a frame needs facts that come in order"
    database.register("facts", pa.Table.from_pylist(facts))
    database.register("decisions", pa.Table.from_pylist(decisions))
    lookups = (Lookup("lookup", "facts", "", ("b",), (each,), delay=delay, at="due") for delay in (1, None))
    framed, joined = (lookup_query(lookup, "decisions", "facts", ties=False) for lookup in lookups)
    assert "JOIN" in joined
    assert "JOIN" not in framed
    got, wanted = ([value for _, value in sorted(database.rows(query))] for query in (framed, joined))
    assert len(set(wanted)) > 1
    assert got == pytest.approx(wanted)


def test_a_script_makes_views_subprograms_and_published_columns(database):
    def total(name, source):
        facts = f'SELECT t AS event, t AS visible_from, {NEVER} AS visible_until, v FROM "{source}"'
        return Lookup(name, source, facts, (), (measure("sum", name),), delay=0)

    doubled = View("view.doubled", "SELECT t, 2 * v AS v FROM numbers", (Input("numbers"),))
    inner = Program("view.doubled", 'SELECT t FROM "view.doubled"', (total("v", "view.doubled"),))
    steps = (
        total("v", "made.running"),
        Publish("so far", ("t", "v")),
        total("again", "so far"),
        Projection((("large", "nullif(again, 2)"),), ("again",)),
    )
    program = Program(
        "numbers",
        "SELECT t AS row, t FROM numbers",
        steps,
        outputs=(("t", "t"), ("total", "again")),
        required=("large",),
        prelude=(doubled, Subprogram("made.running", inner)),
    )
    query = as_query(program, {"numbers": "SELECT range AS t, 1 AS v FROM range(3)"})
    assert database.rows(query) == [(1, 2 + 6), (2, 2 + 6 + 12)]


PAIRED = ["corr", "covar_pop", "covar_samp", *(f"regr_{name}" for name in ("slope", "r2", "count", "sxy", "avgx"))]
OF_INTEGERS = ("bit_and", "bit_or", "bit_xor", "count", "approx_count_distinct", "sum", "avg")


@pytest.mark.parametrize("reach", [None, 25])
def test_own_aggregates_of_changing_rows_are_merged_from_blocks_and_equal_the_join(database, reach):
    calls = [
        *(f"{name}(v, w)" for name in PAIRED),
        *(f"{name}(w)" for name in OF_INTEGERS),
        *(f"{name}(w > 1)" for name in ("bool_and", "bool_or", "count_if", "countif")),
        *(f"{name}(v, event)" for name in ("arg_min", "arg_max_null", "max_by")),
        "decimal_average(w::DECIMAL(9, 2))",
        *(
            f"{name}(v)"
            for name in frames._MERGEABLE
            if not name.startswith(("bit", "bool", "count", "regr", "decimal"))
        ),
    ]
    own = {call: f"{call} FILTER (WHERE ($counts AND true))" for call in calls}
    measures = tuple(
        Measure(
            call, Aggregate(call, call, sql, None, "any", "value", columns=("v", "w")), None, "DOUBLE", Bounds(reach)
        )
        for call, sql in own.items()
    )
    facts = """(SELECT i % 3 AS key_0, i AS event, i + i % 7 AS visible_from, i + 8 + i * 37 % 90 AS visible_until,
        nullif(i * 13 % 11, 4) / 4 + 0.25 AS v, i * 7 % 5 AS w FROM range(150) AS numbers(i))"""
    decisions = "(SELECT i AS row, i * 5 % 270 - 9 AS t, i % 4 AS a FROM range(120) AS numbers(i))"
    lookup = Lookup("lookup", "facts", "FROM facts", ("a",), measures)
    merged = lookup_query(lookup, decisions, facts, ties=False)
    joined = lookup_query(lookup, decisions, facts, ties=False, few=True)
    assert (merged.count("combine_aggr") >= len(measures), "combine_aggr" in joined) == (True, False)
    ours, theirs = (database.arrow(f"{query}\nORDER BY row").to_pydict() for query in (merged, joined))
    for name, values in theirs.items():
        assert ours[name] == [
            value if value is None else pytest.approx(value, rel=1e-9, abs=1e-9, nan_ok=True) for value in values
        ], name
