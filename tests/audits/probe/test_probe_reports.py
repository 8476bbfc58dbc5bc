"""What probe says: the evidence for a leak, the reach of a clean result, and tables read from elsewhere."""

import json
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import store

import pitjoin as pj

ORDERS = store.tables(orders=200)["orders"]
USUAL = ORDERS.groupby("customer").amount.mean()
FEES = pd.DataFrame({"channel": ["web", "app", "phone"], "fee": [1, 2, 3]})
RANKS = ORDERS.set_index("id").amount.rank()
DISPUTES = pd.DataFrame({"order": [3, 4], "opened_at": pd.Timestamp("2025-01-01")})
NAMES = {f"code {n}": n for n in range(500)}


def spec_of(data=ORDERS, **clocks):
    source = pj.Source(name="orders", data=data, event_time="ordered_at", **clocks)
    return pj.FeatureSet(name="short", decisions=pj.Decisions(source=source, horizon="1h", keep=["id"]))


def findings(code, spec=None):
    return [(finding.code, finding.severity) for finding in pj.probe(code, spec or spec_of(), samples=2).findings]


def test_a_leak_comes_with_its_source_column_and_a_row():
    def features(orders):
        customers = orders.groupby("customer")
        return orders[["id"]].assign(ahead=customers.amount.shift(-1), size=customers.id.transform("size"))

    probe = pj.probe(features, spec_of(), samples=3)
    assert [(change.source, change.column) for change in probe.columns.values()] == [
        ("orders", "amount"),
        ("orders", "ordered_at"),
    ]
    example = probe.columns["ahead"].example
    row, past = example["row"]["id"], ORDERS[ORDERS.ordered_at <= example["cut_at"]]
    assert (example["whole"], example["as_of"]) == (features(ORDERS).ahead[row], None)
    assert np.isnan(features(past).ahead[row])
    assert "orders.amount" in probe.to_text()
    assert json.loads(probe.to_json())["columns"]["ahead"]["column"] == "amount"


def test_survivorship_names_a_row_that_the_future_removed():
    def features(orders):
        return orders[orders.groupby("customer").amount.transform("max") < 150][["id"]]

    [finding] = pj.probe(features, spec_of(), samples=8).findings
    assert (finding.code, finding.path) == ("row-needs-future", ("orders.amount",))
    assert "only when the future is hidden" in finding.message
    assert finding.samples[0]["id"] not in set(features(ORDERS).id)


def test_more_cuts_reach_a_smaller_leak_and_runs_are_counted():
    calls = []
    few, many = (pj.probe(lambda orders: calls.append(1) or orders, spec_of(), samples=n) for n in (1, 8))
    reach = "the next row of `orders` with the same `customer`"
    assert many.smallest_leak[reach] < few.smallest_leak[reach] < few.smallest_leak["anything an hour or more ahead"]
    assert few.runs + many.runs == len(calls)
    assert "19 times in 20" in many.to_text()


@pytest.mark.slow
def test_a_leak_of_the_stated_size_is_caught():
    spec = spec_of()
    share = next(iter(pj.probe(lambda orders: orders[["id"]], spec, samples=4).smallest_leak.values()))
    able = ORDERS.id[ORDERS.duplicated("customer", keep="last")]
    planted = {f"x{seed}": able.sample(round(share * len(ORDERS)), random_state=seed) for seed in range(100)}

    def features(orders):
        following = orders.groupby("customer").amount.shift(-1).fillna(0)
        leaks = {name: orders.amount * np.pi + following * orders.id.isin(ids) for name, ids in planted.items()}
        return pd.DataFrame({"id": orders.id, **leaks})

    assert share < 0.1
    assert len(pj.probe(features, spec, samples=4).changed) >= 90


class Pipeline:
    def __init__(self):
        self.usual, self.unused = USUAL, ORDERS

    def leaky(self, orders):
        return orders[["id"]].assign(x=orders.customer.map(self.usual))

    def honest(self, orders):
        return orders[["id", "amount"]]


def with_usual(orders, usual):
    return orders[["id"]].assign(x=orders.customer.map(usual))


def through_a_helper(orders):
    return with_usual(orders, USUAL)


@pytest.mark.parametrize(
    "code",
    [
        lambda: ORDERS[["id", "amount"]],
        lambda orders: through_a_helper(orders),
        lambda orders, usual=USUAL: with_usual(orders, usual),
        partial(with_usual, usual=USUAL),
        Pipeline().leaky,
        lambda orders, ids=tuple(ORDERS.id): pd.DataFrame({"id": ids, "x": 1}),
        lambda orders: orders[["id"]].assign(x=orders.id.isin(DISPUTES.order)),
        lambda orders, ranks=RANKS.rename("rank"): orders[["id"]].assign(x=orders.id.map(ranks)),  # noqa: B008
        lambda orders, ranks=RANKS[50:].to_dict(): orders[["id"]].assign(x=orders.id.map(ranks)),  # noqa: B008
        lambda orders, ranks=RANKS.to_numpy(): orders[["id"]].assign(x=ranks[orders.id]),  # noqa: B008
    ],
    ids=[
        *("no parameter", "a helper's global", "a default", "a partial", "an attribute", "no table at all"),
        *("a dated table that is no source", "a series by id", "a dict", "an array"),
    ],
)
def test_data_that_the_function_was_not_given_is_an_error(code):
    assert findings(code) == [("input-ignored", "error")]


@pytest.mark.parametrize("read", [pd.read_parquet, lambda path: pl.scan_parquet(path).collect().to_pandas()])
def test_a_file_that_the_function_opens_is_an_error(read, tmp_path):
    ORDERS.to_parquet(path := tmp_path / "orders.parquet")

    def features(orders):
        return with_usual(orders, read(path).groupby("customer").amount.mean())

    assert findings(features, spec_of(path)) == [("input-ignored", "error")]


@pytest.mark.slow
def test_a_global_or_file_that_a_functions_own_query_names_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ORDERS.to_parquet("all.parquet")

    def from_global(orders):
        return duckdb.connect().sql("SELECT id, (SELECT max(opened_at) FROM DISPUTES) AS x FROM orders").df()

    def from_file(orders):
        return duckdb.connect().sql("SELECT id, (SELECT avg(amount) FROM 'all.parquet') AS x FROM orders").df()

    assert findings(from_global) == findings(from_file) == [("input-ignored", "error")]


def test_a_lookup_table_is_only_a_warning_and_an_unused_table_is_nothing():
    assert findings(lambda orders: orders.merge(FEES)[["id", "fee"]]) == [("input-ignored", "warning")]
    assert findings(Pipeline().honest) == []
    assert findings(lambda orders: orders[["id"]].assign(x=orders.channel.map(NAMES))) == []


def test_polars_code_gets_the_types_that_the_user_gave():
    data = pl.from_pandas(ORDERS).with_columns(
        pl.col("ordered_at").dt.replace_time_zone("Asia/Tokyo"), pl.col("channel").cast(pl.Enum(list(FEES.channel)))
    )

    def features(orders):
        assert orders.schema == data.schema
        return orders.select("id", "channel", mean=pl.col("amount").mean().over("customer"))

    assert pj.probe(features, spec_of(data), samples=2).changed == ["mean"]


def test_a_script_may_make_tables_of_its_own():
    script = "CREATE TABLE t AS SELECT id, avg(amount) OVER () AS mean FROM orders; FROM t"
    probe = pj.probe(script, spec_of(), samples=2)
    assert (probe.changed, probe.findings) == (["mean"], [])
