"""`explain` under window edges, batches, copies, commits and labels that are made from labels."""

import pandas as pd
import pytest

import pitjoin as pj


def days(*numbers):
    """Days of March 2024."""
    return pd.Timestamp("2024-02-29") + pd.to_timedelta(list(numbers), "D")


# Each row's value is its day; the decision is at noon on Thursday the 14th.
ROWS = pd.DataFrame({"t": days(-3.5, 2.25, 6.25, 12.25, 13.25, 14.25, 16.25), "v": [-4, 2, 6, 12, 13, 14, 16]})
EVENTS = {"name": "s", "data": ROWS, "event_time": "t", "lag": "0s"}
SUM = {"name": "x", "by": [], "value": "v", "aggregate": "sum"}


def spec(*features, labels=()):
    decided = pj.Source(name="d", data=pd.DataFrame({"t": days(14.5)}), event_time="t")
    decisions = pj.Decisions(source=decided, horizon="9d")
    return pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["s", "d"], features=features, labels=labels)


def reasons(explained):
    found = {"used": sorted(row["v"] for row in explained.used)}
    for each in explained.withheld:
        found[each.reason] = sorted([*found.get(each.reason, ()), each.row["v"]])
    return found


@pytest.mark.parametrize(
    ("window", "clocks", "wanted"),
    [
        ({"window": "7d", "offset": "7d"}, {}, {"used": [2, 6], "too old": [-4], "too recent": [12, 13, 14]}),
        ({"window": "1mo", "align": "month"}, {}, {"used": [-4], "too recent": [2, 6, 12, 13, 14]}),
        ({"window": "wtd"}, {}, {"used": [12, 13, 14], "too old": [-4, 2, 6]}),
        ({"window": "mtd", "rows": 2}, {}, {"used": [13, 14], "not the newest": [2, 6, 12], "too old": [-4]}),
        ({"window": "wtd"}, {"batch": "day", "lag": "13h"}, {"used": [12], "not yet known": [13, 14, 16]}),
        (
            {"window": "all", "offset": "7d"},
            {"columns": {"v": pj.Written(lag="1d")}},
            {"used": [-4, 2, 6], "too recent": [12, 13], "not yet known": [14, 16]},
        ),
    ],
)
def test_a_window_withholds_rows_on_both_sides(window, clocks, wanted):
    explained = pj.explain(spec(pj.Window(source=pj.Source(**EVENTS | clocks), **SUM, **window)), "x")
    assert wanted.items() <= reasons(explained).items()
    assert explained.value == sum(wanted["used"])


def test_nth_passes_over_the_newer_rows():
    explained = pj.explain(spec(pj.Latest(name="v", source=pj.Source(**EVENTS), by=[], nth=2, offset="1d")), "v")
    assert (explained.value, reasons(explained)) == (
        12,
        {
            "used": [12],
            "newer than the nth": [13],
            "older than the nth": [-4, 2, 6],
            "too recent": [14],
            "not yet known": [16],
        },
    )


def test_only_the_newest_known_copy_is_used():
    copies = pj.Source(name="s", data=ROWS, snapshots="t", lag="1d")
    explained = pj.explain(spec(pj.Window(source=copies, window="all", **SUM)), "x")
    assert reasons(explained) == {"used": [13], "in an older copy": [-4, 2, 6, 12], "not yet known": [14, 16]}


def test_an_outcome_that_settles_leaves_out_what_came_later():
    late = ROWS.assign(t=days(14.75, 15.75, 15.8, 16.0, 16.1, 20, 21), seen=days(15, 16, 16, 17, 30, 20, 21))
    source = pj.Source(**EVENTS | {"data": late, "arrival_time": "seen"})
    fields = {"source": source, "window": "1d", "offset": "1d", "observed_until": "2025-01-01", **SUM}
    first, today = (pj.explain(spec(labels=[pj.Outcome(**fields, settles=wait)]), "x") for wait in ("2d", None))
    assert reasons(first) == {"used": [2, 6, 12], "not yet known": [13], "outside the window": [-4, 14, 16]}
    assert (first.value, first.known_at) == (20, days(18.5)[0])
    assert (today.value, reasons(today)["used"], today.known_at) == (33, [2, 6, 12, 13], days(30)[0])


def test_a_label_explains_the_hidden_labels_that_it_is_made_from():
    largest = SUM | {"aggregate": "max", "source": pj.Source(**EVENTS), "observed_until": "2025-01-01", "hidden": True}
    labels = [pj.Outcome(**largest | {"name": name}, window=window) for name, window in (("a", "1d"), ("b", "3d"))]
    explained = pj.explain(spec(labels=[*labels, pj.Label(name="grew", value="b > a")]), "grew")
    assert [(each.feature, each.value) for each in explained.inputs] == [("b", 16), ("a", None)]
    assert "builds on `a`" in explained.why_null


def test_no_other_column_is_computed():
    source = pj.Source(**EVENTS)
    failing = pj.Latest(name="fails", source=source, by=[], value="CAST('v' || v AS INTEGER)")
    features = spec(pj.Window(source=source, window="wtd", **SUM), failing)
    assert pj.explain(features, "x").value == 39
    with pytest.raises(pj.PitjoinError, match="fails on the data"):
        pj.explain(features, "fails")


def test_a_tie_that_decides_the_value_is_still_refused():
    tied = pj.Source(**EVENTS | {"data": ROWS.assign(t=days(2.25)[0])})
    with pytest.raises(pj.PitjoinError, match="ambiguous-tie"):
        pj.explain(spec(pj.Latest(name="v", source=tied, by=[])), "v")


@pytest.mark.slow
def test_a_table_with_history_is_explained_and_compared_by_its_commits(tmp_path):
    lakes = pytest.importorskip("lakes")
    lake = lakes.DeltaLake(tmp_path)
    for number in (1, 5, 20):
        lake.write(lakes.day(number), lakes.rows((1, 0, number)), mode="overwrite")
    source = pj.Source(name="s", data=lake.data, history=True)
    decided = pj.Source(name="d", data=pd.DataFrame({"t": [lakes.day(10)]}), event_time="t")
    latest = spec(pj.Latest(name="v", source=source, by=[]))
    latest = latest.model_copy(update={"decisions": pj.Decisions(source=decided, horizon="1d")})
    assert reasons(pj.explain(latest, "v")) == {"used": [5], "replaced by a later commit": [1], "not yet known": [20]}
    careful = pj.compare(latest).careful
    assert (careful["v"].to_pylist(), pj.audit(careful, latest).columns["v"].reading) == ([20], "latest version")
