"""The sweep against a plain loop over decisions and facts."""

import math
import random
import statistics
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import get_args

import duckdb
import pyarrow as pa
import pytest

from pitjoin.engines import local, memory
from pitjoin.engines.local import LocalRunner
from pitjoin.engines.sweep import layout, matching, scheduling, sweeper, timeline
from pitjoin.engines.sweep.aggregation import portions
from pitjoin.engines.sweep.aggregation.measures import KERNELS
from pitjoin.planning.steps import ALWAYS, NEVER, Bounds, Lookup, Measure, Program
from pitjoin.specs.aggregates import LATEST, KernelName, named, nth
from pitjoin.storage.runtime.database import Database

NUMBERS = {
    "DOUBLE": (pa.float64(), [-2.5, 0.0, -0.0, 1.0, 1.25, 7.0, 1e3]),
    "INTEGER": (pa.int32(), [-3, 0, 1, 2, 50_000]),
    "BIGINT": (pa.int64(), [-(2**55) - 1, 1, 2**54 + 1, 2**56 + 3]),
    "DECIMAL(9,2)": (pa.decimal128(9, 2), [Decimal("-0.01"), Decimal("0.10"), Decimal("19.99")]),
    "DECIMAL(38,3)": (pa.decimal128(38, 3), [Decimal("-1e24"), Decimal("0.001"), Decimal("3e24")]),
}
OTHERS = {
    "VARCHAR": (pa.string(), ["", "a", "B", "é", "ab"]),
    "BOOLEAN": (pa.bool_(), [True, False]),
    "FLOAT": (pa.float32(), [-1.5, 0.25, math.inf]),
    "UBIGINT": (pa.uint64(), [0, 2**63, 2**64 - 1]),
    "UTINYINT": (pa.uint8(), [0, 200, 255]),
    "DATE": (pa.date32(), [date(1960, 1, 1), date(2024, 2, 29)]),
    "TIMESTAMP": (pa.timestamp("us"), [datetime(2024, 1, 1), datetime(2024, 1, 2), datetime(9999, 1, 1, 0, 0, 0, 1)]),
    "INTEGER[]": (pa.list_(pa.int32()), [[], [1], [1, 2], [2]]),
}
ON_ANY = [
    "count",
    "min",
    "max",
    "count_distinct",
    "mode",
    "first",
    "last",
    "last1",
    "last3",
    "latest",
    "nth2",
    "nth3",
    "top1",
    "top3",
]
ON_NUMBERS = [
    "sum",
    "mean",
    "std",
    "var",
    "skew",
    "kurtosis",
    "median",
    "p0",
    "p90",
    "decayed_sum",
    "decayed_mean",
    "trend",
]
HALF_LIFE = 7
DAY = 5


@pytest.fixture(scope="module")
def database():
    with Database(threads=2) as database:
        yield database


def measure(name, kind, window=None, value="v"):
    aggregate = LATEST if name == "latest" else nth(int(name[3:])) if name.startswith("nth") else named(name)
    total = kind if kind == "DOUBLE" else f"DECIMAL(38,{kind[-2]})" if "DECIMAL" in kind else "BIGINT"
    result = {"count": "BIGINT", "float": "DOUBLE", "total": total, "value": kind, "list": f"{kind}[]"}
    return Measure(f"{name}_{window}_{value}", aggregate, value, result[aggregate.gives], Bounds(window), HALF_LIFE)


def quantile(values, fraction):
    position = (len(values) - 1) * fraction
    low, high = sorted(values)[math.floor(position)], sorted(values)[math.ceil(position)]
    return low + (high - low) * (position % 1)


def shape(values, power):
    n, exact = len(values), [Fraction(value) for value in values]
    if n < power or len(set(values)) == 1:
        return None
    mean = sum(exact) / n
    scaled = float(sum((value - mean) ** power for value in exact)) / statistics.stdev(values) ** power
    if power == 3:
        return n / (n - 1) / (n - 2) * scaled
    return (n * (n + 1) / (n - 1) * scaled - 3 * (n - 1) ** 2) / (n - 2) / (n - 3)


def slope(facts):
    xs, ys = [Fraction(fact["event"], DAY) for fact in facts], [Fraction(fact["v"]) for fact in facts]
    mean = sum(xs) / len(xs)
    spread = sum((x - mean) ** 2 for x in xs)
    return float(sum((x - mean) * y for x, y in zip(xs, ys, strict=True)) / spread) if spread else None


def heaviest(facts, weighted):
    values = [fact["v"] for fact in facts]
    distinct = [value for place, value in enumerate(values) if value not in values[:place]]

    def total(value):
        return sum((fact["w"] or 0) if weighted else 1 for fact in facts if fact["v"] == value)

    return sorted(distinct, key=lambda value: (-total(value), value))


def expected(each, facts, t):
    """`facts` are those that the measure takes, oldest first."""
    name = each.aggregate.name
    if not each.aggregate.skips_null:
        place = each.aggregate.parameter or 1
        return facts[-place]["v"] if len(facts) >= place else None
    facts = [fact for fact in facts if fact["v"] is not None]
    values = [fact["v"] for fact in facts]
    if not values:
        return 0 if name in ("count", "count_distinct", "sum", "decayed_sum") else None
    numbers = [float(value) for value in values] if name in ON_NUMBERS else []
    weights = [0.5 ** ((t - fact["event"]) / HALF_LIFE) for fact in facts] if "decayed" in name else []
    hashable = [tuple(value) if isinstance(value, list) else value for value in values]
    return {
        "count": lambda: len(values),
        "min": lambda: min(values),
        "max": lambda: max(values),
        "count_distinct": lambda: len(set(hashable)),
        "mode": lambda: min(values, key=lambda value: (-values.count(value), value)),
        "first": lambda: values[0],
        "last": lambda: values[-1],
        "last1": lambda: values[-1:],
        "last3": lambda: values[::-1][:3],
        "top1": lambda: heaviest(facts, each.weight)[:1],
        "top3": lambda: heaviest(facts, each.weight)[:3],
        "trend": lambda: slope(facts),
        "sum": lambda: sum(map(Fraction, values)) if isinstance(values[0], Decimal) else sum(values),
        "mean": lambda: statistics.fmean(numbers),
        "std": lambda: statistics.stdev(numbers) if len(values) > 1 else None,
        "var": lambda: statistics.variance(numbers) if len(values) > 1 else None,
        "skew": lambda: shape(numbers, 3),
        "kurtosis": lambda: shape(numbers, 4),
        "median": lambda: quantile(numbers, 0.5),
        "p0": lambda: min(numbers),
        "p90": lambda: quantile(numbers, 0.9),
        "decayed_sum": lambda: math.fsum(map(float.__mul__, weights, numbers, strict=False)),
        "decayed_mean": lambda: math.fsum(map(float.__mul__, weights, numbers, strict=False)) / sum(weights),
    }[name]()


def draw(seed, kind, sizes=(0, 3, 30, 60)):
    """Few keys and few ticks, so that ties and boundaries are common."""
    rng = random.Random(f"{kind}{seed}")
    arrow_type, pool = (NUMBERS | OTHERS)[kind]
    delay, visible_until = rng.choice([(1, False), (0, False), (-5, False), (None, False), (None, True), (None, True)])
    span, keys = rng.choice([6, 40]), [f"key_{index}" for index in range(rng.choice([0, 1, 1, 2]))]
    static, wobble = rng.random() < 0.15, rng.choice([0, 2, 7])
    delay, visible_until = (-99, False) if static else (delay, visible_until)
    facts = []
    for _ in range(rng.choice(sizes)):
        event = rng.randrange(span)
        visible_from = event + (rng.choice([1, 1, 1, -3, 4, 15]) if delay is None else delay)
        facts.append(
            {
                "key_0": rng.choice([1, 2, 10**12]),
                "key_1": rng.choice("ab"),
                "event": event,
                "visible_from": visible_from,
                "visible_until": rng.choice([NEVER, visible_from + rng.randint(1, span)]) if visible_until else NEVER,
                "arrival": visible_from,
                "tie": rng.choice([None, "x", "y"]),
                "ok": rng.choice([None, False, True, True]),
                "w": rng.choice([None, -1, 1, 2, 5]),
                "v": rng.choice([None, *pool, *pool]),
            }
        )
    if rng.random() < 0.4:
        facts.sort(key=lambda fact: fact["event"])
    decisions = [
        {"t": rng.randrange(-2, span + 9), "key_0": rng.choice([1, 1, 2, 3, 10**12, None]), "key_1": rng.choice("aab")}
        for _ in range(rng.choice([1, 2, 12, 25]))
    ]
    for decision in decisions:  # edges that mostly rise with the tick, and now and then fall back
        decision["edge_0"] = decision["t"] - 9 - rng.choice([0, 0, 0, wobble])
        decision["edge_1"] = decision["t"] - 2 - rng.choice([0, 0, 0, wobble])
    types = {"key_1": pa.string(), "tie": pa.string(), "ok": pa.bool_(), "v": arrow_type}
    names = ["key_0", "key_1", "event", "visible_from", "visible_until", "arrival", "tie", "ok", "w", "v"]
    fact_table = pa.Table.from_pylist(facts, pa.schema({name: types.get(name, pa.int64()) for name in names}))
    wanted = pa.schema({name: types.get(name, pa.int64()) for name in ["t", *keys, "edge_0", "edge_1"]})
    edges = [Bounds(9 + wobble, "edge_0"), Bounds(9 + wobble, "edge_0", "edge_1"), Bounds(end="edge_1")]
    choices = [Bounds()] * 2 if static else [Bounds(), Bounds(0), Bounds(3), Bounds(12), *edges]
    measures = tuple(
        replace(
            measure(name, kind),
            name=f"{name}_{number}",
            bounds=replace(bounds, rows=rng.choice([None, None, 1, 2, 5])),
            where=rng.choice([None, "ok"]),
            weight=rng.choice([None, "w"]) if name.startswith("top") else None,
        )
        for number, bounds in enumerate(rng.sample(choices, 2))
        for name in ON_ANY + (ON_NUMBERS if kind in NUMBERS else [])
        if not (static and name.startswith("decayed") and seed % 2)
    )
    order = rng.choice([("event",), ("event", "arrival"), ("event", "arrival", "tie")])
    lookup = Lookup(
        "lookup", "facts", "SELECT *, v AS again FROM facts", tuple(keys), measures, order, delay, visible_until
    )
    return replace(lookup, static=static, ticks_per_day=DAY), fact_table, pa.Table.from_pylist(decisions, wanted)


def picks_and_counts(lookup):
    """Each is repeated on a second column, which shares the facts that the first picks."""
    own = [each for each in lookup.measures if each.aggregate.ordered or each.aggregate.name == "count"]
    return (*own, *(replace(each, name=f"{each.name}_again", value="again") for each in own))


def in_view(lookup, facts, decision, each):
    t, bounds = decision["t"], each.bounds
    return [
        fact
        for fact in facts
        if all(fact[key] == decision[key] for key in lookup.keys)
        and fact["visible_from"] <= t < fact["visible_until"]
        and (bounds.reach is None or fact["event"] >= t - bounds.reach)
        and (bounds.start is None or fact["event"] >= decision[bounds.start])
        and (bounds.end is None or fact["event"] < decision[bounds.end])
        and (each.where is None or fact[each.where])
    ][-(bounds.rows or 0) :]


def sweep(database, lookup, decisions):
    """The lookup is made at another tick than `t`, which may do no more than put the decisions in order."""
    database.register("decisions", decisions)
    query = "SELECT (hash(t) % 5)::BIGINT AS t, t AS due, * EXCLUDE (t) FROM decisions"
    program = Program("decisions", query, (replace(lookup, at="due"),))
    spine = LocalRunner(database, "sweep", lambda stage: None).run(program)
    names = [name for each in lookup.measures for name in (each.name, each.tied) if name in spine.names]
    return pa.concat_tables(spine.parts(names))


def check(lookup, fact_table, decisions, result):
    facts = fact_table.to_pylist()
    size = max(
        (abs(float(fact["v"] or 0)) for fact in facts if isinstance(fact["v"], int | float | Decimal)), default=1
    )

    def oldest_first(facts):
        return sorted(facts, key=lambda fact: [(fact[name] is not None, fact[name]) for name in lookup.order])

    def close(each, value):
        if each.type != "DOUBLE" or value is None:
            return value
        scale = {"var": size**2, "skew": 1e3, "kurtosis": 1e3}.get(each.aggregate.name, size)
        return pytest.approx(value, rel=1e-9, abs=1e-12 * scale)

    by_value = sorted(facts, key=lambda fact: [(fact[name] is not None, fact[name]) for name in "vw"])
    one_way, other_way = oldest_first(by_value), oldest_first(by_value[::-1])
    for decision, row in zip(decisions.to_pylist(), result.to_pylist(), strict=True):
        for each in lookup.measures:
            now, seen = decision[each.bounds.end or "t"], in_view(lookup, one_way, decision, each)
            right, rival = expected(each, seen, now), expected(each, in_view(lookup, other_way, decision, each), now)
            assert row[each.name] == close(each, right), each.name
            if each.aggregate.name.startswith("nth") and len(seen) >= (place := each.aggregate.parameter):
                every = in_view(lookup, one_way, decision, replace(each, bounds=replace(each.bounds, rows=None)))
                equal = [fact for fact in every if all(fact[name] == seen[-place][name] for name in lookup.order)]
                assert row.get(each.tied, False) == any(fact["v"] != right for fact in equal), each.name
            elif rival != close(each, right):
                assert row[each.tied], each.name
            elif each.type != "DOUBLE" or not each.bounds.rows:
                assert not row.get(each.tied), each.name


@pytest.mark.slow
@pytest.mark.parametrize("kind", NUMBERS | OTHERS)
def test_every_aggregate_matches_a_plain_loop(database, monkeypatch, kind):
    for seed in range(16):
        monkeypatch.setattr(timeline, "SORTED_AT_ONCE", 4 if seed % 5 else 1000)
        monkeypatch.setattr(scheduling, "PART_ROWS", 16 if seed % 2 else 1000)
        monkeypatch.setattr(matching, "BATCH_ROWS", 16 if seed % 3 else 1000)
        monkeypatch.setattr(matching, "FEW_KEYS", 1 if seed % 4 < 2 else 1000)
        monkeypatch.setattr(layout, "MOST_PICKED_BYTES", 0 if seed % 4 == 1 else 16)
        lookup, facts, decisions = draw(seed, kind)
        if seed % 4 == 1:  # with nothing computed on them, values of any type are left in the payload
            lookup = replace(lookup, measures=picks_and_counts(lookup))
        database.register("facts", facts)
        lookup = replace(lookup, own_time=None if seed % 3 else "t")
        result = sweep(database, lookup, decisions)
        check(lookup, facts, decisions, result)
        nulls = ", ".join(f"NULL::{each.type}" for each in lookup.measures)
        types = [result.schema.field(each.name).type for each in lookup.measures]
        assert types == database.arrow(f"SELECT {nulls}").schema.types


def test_a_fact_must_equal_a_key_and_not_only_share_its_hash(database, monkeypatch):
    monkeypatch.setattr(matching, "FEW_KEYS", 0)
    monkeypatch.setattr(matching, "typed", lambda types: "length(key_0)")
    database.register("facts", pa.table({"key_0": ["a", "b", "cc", "dd", "a"], "event": range(5), "v": range(5)}))
    lookup = Lookup("lookup", "facts", "FROM facts", ("key_0",), (measure("count", "BIGINT"),), delay=1, expires=False)
    for keys, counts in ((["a", "ee"], [2, 0]), (["a", "b", "e"], [2, 1, 0])):
        assert sweep(database, lookup, pa.table({"t": [9] * len(keys), "key_0": keys}))[0].to_pylist() == counts


@pytest.mark.parametrize("start", [0, 2**62])
def test_facts_far_from_every_decision_of_their_key_are_not_sorted(database, monkeypatch, start):
    """Near 2**62, a float cannot tell 1,000 ticks apart."""
    held, real = [], scheduling.Part.__init__
    monkeypatch.setattr(
        scheduling.Part, "__init__", lambda part, *given: held.append(len(given[-1])) or real(part, *given)
    )
    events = [start + 100 * (row // 40) for row in range(40_000)]
    database.register("facts", pa.table({"key_0": list(range(40)) * 1000, "event": events, "v": events}))
    measures = (measure("count", "BIGINT", 500),)
    lookup = Lookup("lookup", "facts", "FROM facts", ("key_0",), measures, delay=100, expires=False)
    decisions = pa.table({"t": [start + 2500 * key + 500 for key in range(40)], "key_0": range(40)})
    assert sweep(database, lookup, decisions)[0].to_pylist() == [5] * 40
    assert sum(held) < 2000


def over(database, values, kind, names, window=None, ticks=(100,)):
    """Aggregates of facts at ticks 0, 1, 2..., as a list of values for each name."""
    database.register("facts", pa.table({"event": range(len(values)), "v": values}))
    measures = tuple(measure(name, kind, window) for name in names)
    lookup = Lookup("lookup", "facts", f"SELECT event, v::{kind} AS v FROM facts", (), measures, delay=1, expires=False)
    return list(sweep(database, lookup, pa.table({"t": ticks})).to_pydict().values())


def test_a_huge_value_leaves_no_trace_once_out_of_the_window(database):
    sums, spreads = over(database, [1e300, math.inf, 1.0, 2.0, 3.0], "DOUBLE", ["sum", "var"], 3, [5])
    assert (sums, spreads) == ([6.0], [1.0])


def test_spread_is_exact_far_from_zero_and_for_constants(database):
    assert over(database, [1e9 + 1, 1e9 + 2, 1e9 + 3], "DOUBLE", ["var"]) == [[1.0]]
    assert over(database, [0.1] * 7, "DOUBLE", ["std", "skew", "kurtosis"]) == [[0.0], [None], [None]]


def test_infinities_give_null_where_the_result_is_undefined(database):
    names = ["sum", "mean", "std", "max", "median"]
    assert over(database, [1.0, math.inf, 2.0], "DOUBLE", names) == [[math.inf], [math.inf], [None], [math.inf], [2.0]]
    assert over(database, [-math.inf, math.inf], "DOUBLE", ["sum", "mean"]) == [[None], [None]]


@pytest.mark.parametrize("names", [["sum", "mean"], ["sum", "mean", "max"]])
def test_small_floats_survive_large_ones_that_cancel(database, names):
    assert over(database, [3.0, 1e200, 4.0, -1e200], "DOUBLE", names)[:2] == [[7.0], [1.75]]
    assert over(database, [0.1] * 10, "DOUBLE", names)[:2] == [[1.0], [0.1]]


def test_a_sum_may_pass_the_limit_on_its_way(database):
    assert over(database, [2**63 - 1, 2**63 - 1, -(2**63), -5], "BIGINT", ["sum"]) == [[2**63 - 7]]


@pytest.mark.parametrize(
    ("values", "kind"),
    [([2**62, 2**62], "BIGINT"), (["9" * 38, "1"], "DECIMAL(38,0)"), (["9" * 38] * 4, "DECIMAL(38,0)")],
)
def test_a_sum_that_overflows_is_refused(database, values, kind):
    with pytest.raises(duckdb.OutOfRangeException, match="too large"):
        over(database, values, kind, ["sum"])


def test_intervals_are_compared_as_duckdb_compares_them(database):
    spans = [timedelta(hours=25), timedelta(days=1), timedelta(hours=24)]
    assert over(database, spans, "INTERVAL", ["count_distinct"]) == [[2]]


def test_facts_with_no_clock_are_always_in_view(database):
    facts = f"SELECT {ALWAYS} AS event, {ALWAYS} AS visible_from, {NEVER} AS visible_until, 5 AS v"
    measures = (measure("latest", "INTEGER"), measure("latest", "BOOLEAN", value=None), measure("count", "INTEGER", 9))
    for delay in (None, 0):
        lookup = Lookup("lookup", "facts", facts, (), measures, delay=delay)
        result = sweep(database, lookup, pa.table({"t": [-(2**62), 2**62]}))
        assert list(result.to_pydict().values()) == [[5, 5], [True, True], [0, 0]]


def test_one_tick_decides_the_order_in_a_span_of_centuries(database):
    ticks = [-(2**62), *random.Random(0).sample(range(2**62, 2**62 + 50), 50)]
    database.register("facts", pa.table({"event": ticks, "v": ticks}))
    measures = (measure("latest", "BIGINT"), measure("since_last", "BIGINT"))
    lookup = Lookup("lookup", "facts", "FROM facts", (), measures, delay=0, expires=False)
    assert list(sweep(database, lookup, pa.table({"t": ticks})).to_pydict().values()) == [ticks, ticks]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["INTEGER", "DECIMAL(38,3)", "VARCHAR"])
def test_a_sweep_with_almost_no_memory_matches_a_plain_loop(database, monkeypatch, kind):
    """It takes several passes, spills everything, cuts keys by time, and measures their facts in portions."""
    monkeypatch.setattr(local, "SPINE_FRACTION", 0)
    monkeypatch.setattr(matching, "BATCH_ROWS", 4)
    monkeypatch.setattr(sweeper, "SORTING_BYTES", 400)
    monkeypatch.setattr(memory, "MOST_BATCH_BYTES", 64)
    used = set()
    for name in ("_merged", "_pruned"):
        real = getattr(portions, name)
        monkeypatch.setattr(portions, name, lambda *given, name=name, real=real: used.add(name) or real(*given))
    for seed in range(14):
        lookup, facts, decisions = draw(seed, kind, [40])
        monkeypatch.setattr(sweeper, "SWEEP_FRACTION", (5000 if seed % 2 else 80_000) / database.memory_limit)
        if seed % 2:
            lookup = replace(lookup, measures=tuple(filter(portions.strategy, lookup.measures)))
        database.register("facts", facts)
        lookup = replace(lookup, own_time=None if seed % 3 else "t")
        check(lookup, facts, decisions, sweep(database, lookup, decisions))
    assert used == {"_merged", "_pruned"}


def test_every_kernel_that_an_aggregate_can_name_exists():
    assert {name for names in get_args(KernelName) for name in get_args(names)} == set(KERNELS)
