"""For a few decisions, a made table is computed only for their keys, and gives what the whole table would."""

import pytest
import shop

import pitjoin as pj
from pitjoin.engines.local import LocalRunner

ORDERS = shop.orders(300).assign(till=lambda orders: orders.order_id % 4)
SOURCE = pj.Source(name="orders", data=ORDERS, event_time="ordered_at", lag="0s")
DAYS = pj.Rollup(
    name="days", source=SOURCE, by={"buyer": "customer", "day": "ordered_at::DATE"}, columns={"amount": "sum(amount)"}
)
BEFORE = pj.Enrich(
    name="before",
    source=SOURCE,
    features=[pj.Latest(name="last_buyer", source=SOURCE, by="till", value="customer")],
)
SWAPPED = pj.Rollup(name="swapped", source=SOURCE, by={"customer": "till"}, columns={"amount": "sum(amount)"})
EVENTS = pj.Rollup(name="events", source=SOURCE, by=["customer", "order_id"], columns={"amount": "sum(amount)"})
READERS = {
    "a rollup": ({"source": DAYS, "by": {"buyer": "customer"}}, True),
    "what other keys give an enrich": ({"source": BEFORE, "by": "customer", "value": "last_buyer"}, True),
    "a union": ({"source": pj.Union(name="both", sources=[BEFORE, EVENTS]), "by": "customer"}, True),
    "a key that is looked up": ({"source": BEFORE, "by": {"last_buyer": "customer"}}, False),
    "a key with two origins": ({"source": pj.Union(name="both", sources=[EVENTS, SWAPPED]), "by": "customer"}, False),
}


def spec_of(**fields):
    total = pj.Window(name="total", aggregate="sum", window="all", **({"value": "amount"} | fields))
    decisions = pj.Decisions(source=pj.Source(name="asked", data=ORDERS, event_time="ordered_at"), horizon="1d")
    return pj.FeatureSet(name="s", decisions=decisions, allowed_sources=["orders"], features=[total])


@pytest.mark.parametrize(("fields", "is_narrowed"), READERS.values(), ids=READERS)
def test_rows_to_score_get_their_training_values(fields, is_narrowed, monkeypatch):
    spec, sizes, run = spec_of(**fields), [], LocalRunner.run
    trained = pj.build(spec).to_arrow()["total"].to_pylist()[-3:]
    monkeypatch.setattr(LocalRunner, "run", lambda *given: sizes.append((spine := run(*given)).rows) or spine)
    scored = pj.build(spec, decisions=ORDERS[-3:])
    assert min(trained) > 0 and scored.to_arrow()["total"].to_pylist() == pytest.approx(trained)
    assert (max(sizes) < len(ORDERS) / 4) == is_narrowed
    assert not scored.findings


def test_a_float_key_that_may_be_a_rounded_copy_of_a_scored_one_is_still_refused():
    rounded = pj.Source(name="orders", data=ORDERS.assign(customer=2.0**53), event_time="ordered_at", lag="0s")
    totals = pj.Rollup(name="totals", source=rounded, by=["customer"], columns={"amount": "sum(amount)"})
    with pytest.raises(pj.PitjoinError, match="not an exact integer"):
        pj.build(spec_of(source=totals, by="customer"), decisions=ORDERS[-1:].assign(customer=2**53 + 1))


def test_a_record_that_moves_to_another_group_brings_no_part_of_that_group_along():
    """Without the other order in its new group, the total there would be zero."""
    log = ORDERS[:3].assign(order_id=[1, 2, 2], customer=[2, 1, 2], amount=[5, 4, 0])
    clocks = {"event_time": "ordered_at", "arrival_time": "ordered_at", "lag": "0s"}
    orders = pj.Source(name="orders", data=log, record_id="order_id", **clocks)
    shares = pj.Rollup(name="shares", source=orders, by=["customer"], columns={"amount": "20 // sum(amount)"})
    asked = ORDERS[2:3].assign(customer=1)
    assert pj.build(spec_of(source=shares, by="customer"), decisions=asked).to_arrow()["total"].to_pylist() == [5]


def test_explain_follows_the_groups_of_one_key_down_to_their_own_rows():
    explained, last = pj.explain(spec_of(**READERS["a rollup"][0]), "total", len(ORDERS) - 1), ORDERS.iloc[-1]
    (orders,) = explained.tables
    earlier = ORDERS[:-1].query(f"customer == {last.customer}")
    assert sorted(row["ordered_at"] for row in orders.used) == earlier.ordered_at.tolist()
