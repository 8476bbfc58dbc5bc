"""Tables that were rounded, narrowed to 32 bits or saved as text before they were audited."""

import numpy as np
import pandas as pd
import pytest
import shop
from cards import leaky, payments, spec_of, window

import pitjoin as pj

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def whole_mean(orders):
    return orders.groupby("customer").amount.transform("mean")


def test_a_rounded_leak_is_named_and_rounding_alone_is_not_one(orders):
    spec = shop.spec(orders)
    table = pj.build(spec).to_pandas()
    assert pj.audit(table.assign(spent=whole_mean(orders).round(2)), spec).columns["spent"].reading == "whole table"
    column = pj.audit(table.assign(spent=table.spent.round(2)), spec).columns["spent"]
    assert (column.verdict, "rounding" in column.why) == ("mismatch", True)


def test_text_that_looks_like_numbers_survives_a_csv(orders, tmp_path):
    spec = shop.spec(orders, pj.Column(name="price", value="printf('%.3f', amount)"))
    pj.build(spec).to_pandas().to_csv(tmp_path / "table.csv", index=False)
    assert pj.audit(tmp_path / "table.csv", spec).ok


def times_and_lists(orders, zone=None):
    data = orders.assign(won=1, amount=orders.amount.round(2), note=[f'it\'s, "{n % 3}"' for n in range(len(orders))])
    source = pj.Source(name="orders", data=data, event_time="ordered_at", lag="0s", timezone=zone)
    values = {"at": "ordered_at", "day": "ordered_at::DATE", "hour": "ordered_at::TIME"}
    listed = {"amounts": "amount", "notes": "note", "ids": "order_id", "large": "amount > 50"}
    features = [pj.Latest(name=name, source=source, by="customer", value=value) for name, value in values.items()]
    features += [
        pj.Window(name=name, source=source, by="customer", value=value, aggregate="last3", window="30d")
        for name, value in listed.items()
    ]
    return pj.FeatureSet(
        name="x",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["order_id"]),
        allowed_sources=["orders"],
        features=features,
        label=pj.Label(name="y", value="won", known_after="1d"),
    )


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_and_lists_that_pandas_saved_as_text_are_verified(orders, tmp_path, zone):
    spec, path = times_and_lists(orders, zone), tmp_path / "table.csv"
    pj.build(spec).to_pandas().to_csv(path, index=False)
    for table in (path, pd.read_csv(path)):
        audit = pj.audit(table, spec)
        assert {name: column.why for name, column in audit.columns.items() if column.verdict != "verified"} == {}
        assert pj.skew(table, spec).findings == []
    assert pj.skew(pj.build(spec), spec, train=path).findings == []


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("at", "2020-01-01 00:00:00", "1 value differs"),
        ("amounts", "[1. 2.]", "1 value differs"),
        ("at", "soon", "the types differ"),
        ("at", "2020-01-01 00:00:00+01:00", "the types differ"),
        ("amounts", "[1. ...]", "the types differ"),
        ("notes", "['a]", "the types differ"),
    ],
)
def test_text_that_is_wrong_or_does_not_parse_is_not_verified(orders, tmp_path, name, text, says):
    spec = times_and_lists(orders)
    pj.build(spec).to_pandas().to_csv(tmp_path / "table.csv", index=False)
    table = pd.read_csv(tmp_path / "table.csv")
    table.loc[0, name] = text
    column = pj.audit(table, spec).columns[name]
    assert (column.verdict, column.why[: len(says)]) == ("mismatch", says)


@pytest.mark.parametrize("places", [2, 12])
@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_a_leak_is_named_after_a_trip_through_32_bits(places, stored):
    spec, table, leak = leaky(payments(300))
    column = leak.round(places).astype("float32").astype(stored)
    assert pj.audit(table.assign(mean=column), spec).columns["mean"].verdict == "leak"


def test_lists_of_floats_are_held_to_the_tolerance_of_their_type():
    spec = spec_of(payments(100), window("recent", "last3"))
    table = pj.build(spec).to_pandas()
    narrow = [None if items is None else items.astype("float32") for items in table.recent]
    assert pj.audit(table.assign(recent=narrow), spec).ok
    for wrong in (narrow[50][:2], narrow[50] + np.float32(0.01), None):
        audit = pj.audit(table.assign(recent=[*narrow[:50], wrong, *narrow[51:]]), spec)
        assert audit.columns["recent"].gap.rows == 1
