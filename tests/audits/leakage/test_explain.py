"""`explain` gives each row behind a value its reason."""

import numpy as np
import pandas as pd
import pytest
import shop
from cards import payments, spec_of

import pitjoin as pj


def at(*hours):
    return pd.Timestamp("2024-03-01") + pd.to_timedelta(list(hours), "h")


EVENTS = pd.DataFrame(
    {
        "id": [1, 2, 2, 3, 3, 4, 5, 6, 7],
        "k": "a",
        "t": at(1, 6, 6, 7, 7, 8, 8.5, 9, 12),
        "seen": at(1, 6, 8, 7, 9, 8, 8.5, 11, 12),
        "v": [1, 2, 3, 4, 4, -5, None, 7, 8],
        "gone": [False, False, False, False, True, False, False, False, False],
    }
)
ROWS = pd.DataFrame({"name": ["x", "y", "z", "w"], "k": ["a", "b", None, "a"], "t": at(10, 10, 10, 0.5)})
ROWS = ROWS.assign(score=700, scored=at(11, 9, 9, 9), y=[1, 0, 1, 0])
events = pj.Source(
    name="events", data=EVENTS, event_time="t", lag="0s", arrival_time="seen", record_id="id", deleted="gone"
)
rows = pj.Source(name="rows", data=ROWS, event_time="t", with_row=["k"], columns={"score": pj.Written(at="scored")})
SPEC = pj.FeatureSet(
    name="shop",
    decisions=pj.Decisions(source=rows, horizon="1d", keep=["name"]),
    allowed_sources=["events", "rows"],
    features=[
        pj.Window(name="mean", source=events, by="k", value="v", where="id <> 4", aggregate="mean", window="6h"),
        pj.Latest(name="v", source=events, by="k"),
        pj.Column(name="score"),
        pj.Derived(name="ratio", value="mean / score"),
        pj.TargetMean(name="rate", by="k", smoothing=0),
    ],
    label=pj.Outcome(name="y", source=events, by="k", aggregate="count", window="3h", observed_until=at(12)[0]),
)


def test_every_row_is_used_or_withheld_for_a_reason():
    explained = pj.explain(SPEC, "mean", {"name": "x"})
    assert (explained.value, [row["v"] for row in explained.used]) == (3, [3])
    assert sorted((each.row["id"], each.reason) for each in explained.withheld) == [
        (1, "too old"),
        (2, "corrected"),
        (3, "deleted"),
        (3, "deleted"),
        (4, "filtered"),
        (5, "no value"),
        (6, "not yet known"),
        (7, "not yet known"),
    ]
    assert "mean of `v` in `events` with the same `k`" in explained.definition


@pytest.mark.parametrize(
    ("feature", "row", "why"),
    [
        ("mean", 1, "no row of `events` has this key"),
        ("mean", 2, "`k` is NULL"),
        ("mean", 3, "9 not yet known"),
        ("v", 0, "the newest row held none"),
        ("score", 0, "written at `scored`"),
        ("ratio", 0, "builds on `score`"),
        ("rate", 3, "not yet known"),
        ("y", 0, "after the data ends"),
    ],
)
def test_a_null_says_why(feature, row, why):
    explained = pj.explain(SPEC, feature, row)
    assert explained.value is None
    assert why in explained.why_null
    assert why in explained.to_text()


def test_a_derived_feature_explains_its_inputs():
    assert [(each.feature, each.value) for each in pj.explain(SPEC, "ratio", 0).inputs] == [
        ("mean", 3),
        ("score", None),
    ]


def test_a_target_mean_lists_the_labels_that_it_used():
    explained = pj.explain(SPEC, "rate", 0)
    assert (explained.value, [row["label"] for row in explained.used]) == (1, [1])


@pytest.mark.parametrize(
    ("feature", "row", "says"),
    [
        ("meen", 0, "did you mean `mean`"),
        ("mean", 4, "there is no row 4"),
        ("mean", {"name": "q"}, "no rows have name q"),
        ("mean", {"decision_time": "2024-03-01 10:00"}, "3 rows have"),
        (0, "amount", "give the name first"),
    ],
)
def test_a_bad_choice_is_explained(feature, row, says):
    with pytest.raises(pj.PitjoinError, match=says):
        pj.explain(SPEC, feature, row)


@pytest.fixture(scope="module")
def orders():
    return shop.orders(300)


def test_explain_shows_used_rows_as_they_stood(orders):
    def total(source):
        return pj.Window(name="total", source=source, by=[], aggregate="sum(amount * fee)", window="2d")

    explained = pj.explain(shop.wide(orders.assign(fee=2), {"fee": pj.Written(lag="12h")}, None, total), "total", 100)
    assert sum(row["amount"] * (row["fee"] or 0) for row in explained.used) == pytest.approx(explained.value)


def test_explain_gives_all_that_a_target_mean_is_made_of(orders):
    explained = pj.explain(shop.spec(orders, pj.TargetMean(name="rate", by="customer")), "rate", 250)
    labels = [row["label"] for row in explained.used]
    assert (sum(labels) + 10 * explained.prior) / (len(labels) + 10) == pytest.approx(explained.value)


@pytest.mark.parametrize("row", ["3", None, 1.5, {}, {"order_id": "x"}, np.array([1, 2])])
def test_explain_refuses_what_chooses_no_row(orders, row):
    with pytest.raises(pj.PitjoinError):
        pj.explain(shop.spec(orders), "spent", row)


def test_explain_does_not_round_an_id():
    spec = spec_of(payments(9))
    assert pj.explain(spec, "amount", row={"id": 3.0}).value == payments(9).amount[3]
    with pytest.raises(pj.PitjoinError, match="no rows have"):
        pj.explain(spec, "amount", row={"id": 3.5})
