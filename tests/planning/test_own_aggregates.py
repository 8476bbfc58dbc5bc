"""A user's aggregate expression, by whichever route it runs, against DuckDB on each decision's own rows."""

from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

import duckdb
import pyarrow as pa
import pytest

import pitjoin as pj
from pitjoin.engines import local
from pitjoin.engines.sweep.aggregation.part import Part
from pitjoin.findings import errors
from pitjoin.planning.queries import plans

START = datetime(2024, 2, 20)
SWEPT = {
    **{call: call for call in ("entropy(s)", "entropy(v * n)", "mad(v)", "mad(n)", "mad(1 / (n - 1))")},
    **{call: call for call in ("quantile_disc(s, 0.3)", "quantile(v, 1)", "quantile_disc(t, 0)")},
    **{call: call for call in ("median(n)", "median(s)", "median(t)", "median(v::FLOAT)", "median(1 / n)")},
    **{call: call for call in ("median((v / 7)::DECIMAL(9, 2))", "median((-v / 7)::DECIMAL(38, 2)) * 2")},
    "first(v)": "first(v ORDER BY t, seen)",
    "last(n + 1 ORDER BY s DESC NULLS FIRST)": "last(n + 1 ORDER BY s DESC NULLS FIRST, t, seen)",
    "arg_max(v * n, n % 3)": "arg_max(v * n, n % 3 ORDER BY t, seen)",
    "min_by(t, v) FILTER (s > 'a')": "min_by(t, v ORDER BY t, seen) FILTER (s > 'a')",
}
"""Each with SQL that spells out the order of the rows."""
IN_BLOCKS = {
    **{call: call for call in ("covar_pop(v, n) / count(DISTINCT s)", "sum(DISTINCT n) + count(*)", "max(n, 2)")},
    **{call: call for call in ("histogram(s)", "histogram(v) FILTER (n > 2)", "histogram(n % 2)[1] / count(*)")},
    "any_value(s ORDER BY n)": "any_value(s ORDER BY n, t, seen)",
    "list(DISTINCT s) FILTER (n > 1)": "list(DISTINCT s ORDER BY s) FILTER (n > 1)",
    "string_agg(s) || mode(s)": "string_agg(s ORDER BY t, seen) || mode(s ORDER BY s)",
    "isnan(corr(n, 1)) OR count(*) = 0": "isnan(corr(n, 1)) OR count(*) = 0",
}
MONTHS = "t >= at - INTERVAL 2 MONTH AND t < at - INTERVAL 1 MONTH"


def log(rows=150):
    """Late rows, some of which correct others. No two arrive together."""
    draw, records = Random(1), range(rows * 2 // 3)
    events = [START + timedelta(hours=draw.randrange(24 * 14)) for _ in records]
    ids = draw.choices(records, k=rows)
    values = {"k": [0, 0, 1], "n": [*range(6), None], "v": [-1.5, 0.25, 2.0, 9.0, None], "s": [*"abcd", None]}
    times = {
        "t": [events[id] for id in ids],
        "seen": [events[id] + timedelta(days=draw.randrange(40), seconds=row) for row, id in enumerate(ids)],
    }
    return pa.table({"id": ids, **times} | {name: draw.choices(some, k=rows) for name, some in values.items()})


def spec_of(data, asked, calls, *, rollup=False, **edges):
    facts = pj.Source(name="facts", data=data, event_time="t", lag="0s", arrival_time="seen", record_id="id")
    columns = {f"f{number}": call for number, call in enumerate(calls)}
    if rollup:
        groups = pj.Rollup(name="groups", source=facts, by="k", columns=columns)
        features = [pj.Latest(name=name, source=groups, by="k") for name in columns]
    else:
        features = [pj.Window(name=name, source=facts, by="k", aggregate=c, **edges) for name, c in columns.items()]
    decisions = pj.Decisions(source=pj.Source(name="asked", data=asked, event_time="when", lag="0s"), horizon="1d")
    return pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["facts"], features=features)


def asked_at(count=60):
    """At all hours of the days whose month before is cut short."""
    return pa.table(
        {"k": [n % 3 % 2 for n in range(count)], "when": [START + timedelta(hours=870 + 3 * n) for n in range(count)]}
    )


def by_hand(rows, asked, calls, where, newest):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("log", rows)
        columns = ", ".join(f"{call} AS f{number}" for number, call in enumerate(calls))
        for decision in asked.to_pylist():
            at = f"TIMESTAMP '{decision['when']}'"
            known = f"FROM log WHERE seen < {at} QUALIFY seen = max(seen) OVER (PARTITION BY id)"
            seen = f"FROM ({known}) WHERE k = {decision['k']} AND {where.replace('at', at)} ORDER BY t DESC, seen DESC"
            yield connection.sql(f"SELECT {columns} FROM ({seen} LIMIT {newest})").to_arrow_table().to_pylist()[0]


def check(calls, edges, where, engine="sweep"):
    rows, asked = log(), asked_at(36)
    built = pj.build(spec_of(rows, asked, calls, **edges), engine=engine).to_arrow()
    wanted = list(by_hand(rows, asked, calls.values(), where, edges.get("rows", 1000)))
    for number, call in enumerate(calls):
        right = [row[f"f{number}"] for row in wanted]
        right = [(None if each != each else pytest.approx(each)) if isinstance(each, float) else each for each in right]
        assert built[f"f{number}"].to_pylist() == right, call


EDGES = [
    pytest.param({"rollup": True}, "true", id="a rollup"),
    pytest.param({"window": "1mo", "offset": "1mo"}, MONTHS, id="months"),
    pytest.param({"window": "1mo", "offset": "1mo", "rows": 4}, MONTHS, id="rows"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("edges", "where"), EDGES[:2])
def test_picks_entropy_and_order_statistics_run_on_the_sweep_alone(edges, where, monkeypatch):
    monkeypatch.delattr(local, "lookup_query")
    check(SWEPT, edges, where)


@pytest.mark.slow
@pytest.mark.parametrize(("edges", "where"), EDGES)
def test_other_calls_need_no_join_on_keys_under_any_edges(edges, where, monkeypatch):
    monkeypatch.delattr(plans, "plain_join")
    check(IN_BLOCKS, edges, where)


@pytest.mark.slow
def test_where_keys_are_quiet_those_calls_take_a_plain_join(monkeypatch):
    monkeypatch.delattr(plans, "_any_history")
    check(IN_BLOCKS, {"window": "1mo", "offset": "1mo"}, MONTHS, "auto")


def test_a_discrete_quantile_is_not_moved_by_rounding():
    """As floats, 0.07 * 100 is more than 7."""
    rows = pa.table({"id": range(100), "k": [0] * 100, "t": [START] * 100, "seen": [START] * 100, "n": range(1, 101)})
    spec = spec_of(rows, asked_at(1), ["quantile_disc(n, 0.07)", "quantile_disc(n, 0.071)"], window="all")
    assert pj.build(spec, engine="sweep").to_arrow().select(["f0", "f1"]).to_pylist() == [{"f0": 7, "f1": 8}]


def test_the_median_of_decimals_is_duckdbs_own_and_stays_a_decimal():
    prices = pa.array([Decimal(price) for price in ("0.01", "0.02", "0.05", "9.99")])
    rows = pa.table({"id": range(4), "k": [0] * 4, "t": [START] * 4, "seen": [START] * 4, "n": prices})
    built = pj.build(spec_of(rows, asked_at(1), ["median(n)"], window="all"), engine="sweep")
    assert built.to_arrow()["f0"].to_pylist() == [Decimal("0.03")]


@pytest.mark.parametrize(("batch", "inclusive"), [(None, True), ("month", False)])
def test_decisions_that_fall_due_out_of_order_cut_each_fact_into_few_runs(batch, inclusive, monkeypatch):
    """A month after any of the last four days of January is 28 February."""
    draw, made, runs = Random(1), [], Part.runs
    monkeypatch.setattr(Part, "runs", lambda *given: made.append(runs(*given)) or made[-1])
    times = [datetime(2023, 1, 28) + timedelta(seconds=second) for second in draw.sample(range(4 * 86_400), 400)]
    clocks = {"event_time": "t", "arrival_time": "t", "lag": "0s", "inclusive": inclusive, "batch": batch}
    rows = pj.Source(name="rows", data={"t": times}, **clocks)
    later = pj.Outcome(
        name="later", source=rows, by=[], aggregate="count", window="1mo", settles="2d", observed_until="2024-01-01"
    )
    decisions = pj.Decisions(source=rows, horizon="60d")
    spec = pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["rows"], features=[], label=later)
    counts = pj.build(spec, engine="sweep").to_arrow()["later"].to_pylist()
    assert counts == [sum(other > t if inclusive else other >= t for other in times) for t in times]
    assert 0 < sum(len(each.low) for each in made) <= 8 * len(times)


def test_a_tie_at_the_last_of_so_many_rows_is_not_left_to_the_files_order():
    rows = pa.table({"id": [1, 2], "k": [0, 0], "t": [START] * 2, "seen": [START] * 2, "n": [3, 4]})
    (finding,) = errors(pj.validate(spec_of(rows, asked_at(1), ["product(n)"], window="all", rows=1)).findings)
    assert finding.code == "ambiguous-tie"


@pytest.mark.slow
def test_only_an_aggregate_that_needs_too_many_rows_is_refused():
    count = 20_000
    times = [START + timedelta(minutes=minute) for minute in range(count)]
    rows = pa.table({"id": range(count), "k": [0] * count, "t": times, "seen": times, "n": [1, 2] * (count // 2)})
    spec = spec_of(rows, asked_at(1), ["string_agg(n::TEXT)", "list(DISTINCT n)"], rollup=True)
    with pytest.raises(pj.PitjoinError) as refusal:
        pj.build(spec)
    (finding,) = errors(refusal.value.findings)
    assert f"`string_agg` would go through {count * (count + 1) // 2:,} rows" in finding.message
    assert "`f0`" in finding.message
    histograms = pj.build(spec_of(rows, asked_at(1), ["histogram(n)"], rollup=True)).to_arrow()["f0"]
    assert histograms.to_pylist() == [[(1, count // 2), (2, count // 2)]]
    assert "`last10`" in finding.help
    assert finding.help.endswith("a cast to DOUBLE")
