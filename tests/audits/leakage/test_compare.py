"""`compare` tells what was not yet known from what the window left out."""

import json

import numpy as np
import pandas as pd
import pytest
import shop

import pitjoin as pj


def at(*hours):
    return pd.Timestamp("2024-03-01") + pd.to_timedelta(list(hours), "h")


def totals(**clocks):
    """At hours 10 and 20: the sum over five hours, the sum of a prompt source, and a feature built on both."""
    rows = pd.DataFrame(
        {"id": [1, 2, 3, 4], "t": at(1, 7, 9.5, 30), "seen": at(1, 12, 9.5, 30), "v": [1, 10, 100, 500]}
    )
    slow = pj.Source(name="slow", data=rows, event_time="t", **{"lag": "0s"} | clocks)
    prompt = pj.Source(name="prompt", data=rows.head(1), event_time="t", lag="5m")
    decided = pj.Source(name="decided", data=pd.DataFrame({"t": at(10, 20)}), event_time="t")
    return pj.FeatureSet(
        name="totals",
        decisions=pj.Decisions(source=decided, horizon="1d"),
        allowed_sources=["slow", "prompt"],
        features=[
            pj.Window(name="recent", source=slow, by=[], value="v", aggregate="sum", window="5h"),
            pj.Window(name="ever", source=prompt, by=[], value="v", aggregate="sum", window="all", hidden=True),
            pj.Derived(name="both", value="recent + ever"),
        ],
    )


@pytest.mark.parametrize(
    ("clocks", "known", "how"),
    [
        ({"lag": "1h"}, 10, "lag of 1h"),
        ({"arrival_time": "seen"}, 100, "had not arrived"),
        ({"columns": {"v": pj.Written(at="seen")}}, 100, "`v` before it was written"),
    ],
)
def test_a_careful_query_keeps_the_window_and_reads_too_early(clocks, known, how):
    comparison = pj.compare(totals(**clocks))
    tables = (comparison.as_of, comparison.careful, comparison.naive)
    assert [table["recent"].to_pylist() for table in tables] == [[known, 0], [110, 0], [611, 611]]
    for leak in comparison.leaks.values():
        assert (leak.careful.rows, leak.careful.largest, leak.through) == (1, 110 - known, ("slow",))
        assert how in leak.how
    assert "still read the future in 2 of 2 features" in comparison.to_text().split("\n\n")[1]


def test_the_naive_gap_is_split_between_the_future_and_the_window():
    comparison = pj.compare(totals())
    leak = comparison.leaks["recent"]
    assert (leak.careful.rows, leak.through, leak.naive_rows) == (0, (), 2)
    assert leak.naive_part == pytest.approx((500 + 500) / (501 + 611))
    assert "read nothing too early" in comparison.verdict


def test_a_careful_query_joins_snapshots_by_their_date():
    copies = pd.DataFrame({"taken": at(0, 9.5, 15), "v": [1, 2, 3]})
    source = pj.Source(name="slow", data=copies, snapshots="taken", lag="1h")
    comparison = pj.compare(totals().model_copy(update={"features": (pj.Latest(name="v", source=source, by=[]),)}))
    tables = (comparison.as_of, comparison.careful, comparison.naive)
    assert [table["v"].to_pylist() for table in tables] == [[1, 3], [2, 3], [3, 3]]


def test_dropped_rows_are_dropped_from_every_table():
    orders = shop.orders(60)
    labels = orders.returned.astype("boolean").mask(orders.order_id % 3 == 0)
    comparison = pj.compare(shop.spec(orders.assign(returned=labels), drop_unknown=True))
    means = orders.groupby("customer").amount.transform("mean")
    assert comparison.naive["spent"].to_pylist() == pytest.approx(means[labels.notna()].tolist())


def two_labels():
    orders = shop.orders(400).assign(noise=np.random.default_rng(1).random(400) < 0.5)
    labels = [pj.Label(name=name, value=value, known_after="1d") for name, value in NAMED.items()]
    return shop.spec(orders).model_copy(update={"label": None, "labels": tuple(labels)})


NAMED = {"noisy": "noise", "large": "amount > 40"}


@pytest.mark.slow
def test_the_scores_are_for_the_label_that_is_chosen():
    spec = two_labels()
    first, chosen = pj.compare(spec), pj.compare(spec, label="large")
    assert first.scores.as_of.value < 0.7 < 0.95 < chosen.scores.as_of.value
    assert json.loads(chosen.to_json())["label"] == "large"
    assert pj.audit(chosen.naive, spec, label="large").cost.as_submitted > 0.95


def test_an_unknown_label_is_refused():
    spec = two_labels()
    for call in (lambda: pj.compare(spec, label="larg"), lambda: pj.audit(shop.orders(3), spec, label="larg")):
        with pytest.raises(pj.PitjoinError, match="did you mean `large`"):
            call()
