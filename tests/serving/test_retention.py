"""As the start moves on, a scorer drops no row that a feature can still see."""

import random
from datetime import datetime, timedelta

import pytest

import pitjoin as pj
from pitjoin.serving import sources

START, DAYS = datetime(2024, 2, 1), 100
"""The clocks change in New York on day 38."""


def simulated(seed):
    """Two rows a day, in order of arrival. Some are late, and some are versions of an earlier one."""
    draw, rows = random.Random(seed), []
    for number in range(2 * DAYS):
        seen = START + timedelta(hours=12 * number + 4, minutes=draw.randrange(1, 400))
        t = seen - timedelta(days=draw.choice([0, 0, 0, 3, 12]), seconds=number)
        ended, x = seen + timedelta(days=draw.randrange(1, 30)), draw.choice([None, *range(5)])
        row = {"id": number - draw.randrange(20), "k": draw.choice([1, 1, 1, 1, 1, 2]), "t": t, "seen": seen}
        rows.append(row | {"x": x, "ended": ended, "n": draw.random(), "gone": draw.random() < 0.1})
    return rows


def feature_set():
    """Each feature has data of its own, so that none keeps rows for another."""
    names = []

    def source(name, **options):
        names.append(name)
        usual = {"event_time": "t", "lag": "1h", "arrival_time": "seen", "timezone": "America/New_York"}
        return pj.Source(name=name, data=simulated(name), **usual | options)

    def window(name, over=None, **options):
        usual = {"by": "k", "value": "x", "aggregate": "sum", "window": "7d"}
        return pj.Window(name=name, source=over or source(name), **usual | options)

    def latest(name, over=None, **options):
        return pj.Latest(name=name, source=over or source(name), by="k", value="x", **options)

    logged = {"record_id": "id", "deleted": "gone"}
    written = {"with_row": ["k"], "columns": {"x": pj.Written(at="ended")}}
    own, holidays = source("own"), ["2024-02-22", "2024-02-23", "2024-03-18", "2024-03-19", "2024-03-20"]
    gap = window("gap", own, value=None, aggregate="since_last", window="all")
    features = [
        window("months", window="1mo", offset="1w", align="month"),
        window("to_date", window="mtd", offset="1w"),
        window("business", source("business", holidays=holidays), window="5bd"),
        window("newest", window="all", rows=4, where="x > 1"),
        window("last_values", source("last_values", **written), window="all", aggregate="last3"),
        latest("third", nth=3, lag="9d"),
        latest("earlier", offset="10d", max_age="9d"),
        window("versions", source("versions", **logged)),
        window("sequenced", source("sequenced", **logged, sequence="n")),
        window("open", source("open", arrival_time=None, valid_to="ended", batch="week"), window="all"),
        window("gaps", pj.Enrich(name="gapped", source=own, features=[gap]), value="gap"),
        window("priced", pj.Enrich(name="sold", source=source("lines"), features=[latest("price")]), value="price"),
    ]
    asked = pj.Source(name="asked", data=[{"k": 1, "t": START}], event_time="t", timezone="America/New_York")
    decisions = pj.Decisions(source=asked, horizon="10d")
    return pj.FeatureSet(name="kept", decisions=decisions, allowed_sources=names, features=features)


@pytest.mark.slow
def test_every_kind_of_edge_keeps_the_rows_that_it_can_reach(monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_TO_TRIM", 0)
    whole, requests, answers = feature_set(), [], []
    with pj.Scorer(whole, since=START + timedelta(days=44)) as scorer:
        for since in (START + timedelta(days=44), START + timedelta(days=85)):
            if requests:
                scorer.advance(since)
            asked = [{"k": k, "t": since + timedelta(hours=hours)} for hours in (0, 7, 50, 200) for k in (1, 2)]
            requests += asked
            answers += scorer.get(asked)
        held = {source.name: rows for source, rows in scorer._history.held.rows.items()}
    built = pj.build(whole, decisions=requests)
    assert answers == built.to_arrow().select(built.names("feature")).to_pylist()
    assert [name for name, rows in held.items() if rows == 2 * DAYS] == []
