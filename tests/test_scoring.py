"""Other rows, and other times, through the training spec."""

from datetime import UTC, datetime

import pandas as pd
import pytest

import pitjoin as pj

ZONE = "America/New_York"


def spec_over(times):
    """In New York, 01:30 on 2024-11-03 is both 05:30 and 06:30 in UTC. The only event lies between."""
    events = pd.DataFrame({"k": [1], "t": [pd.Timestamp("2024-11-03 06:00Z")]})
    rows = pj.Source(name="rows", data=pd.DataFrame({"k": 1, "t": times}), event_time="t", timezone=ZONE)
    source = pj.Source(name="events", data=events, event_time="t", lag="0s")
    return pj.FeatureSet(
        name="x",
        decisions=pj.Decisions(source=rows, horizon="1d"),
        allowed_sources=["events"],
        features=[pj.Window(name="n", source=source, by="k", aggregate="count", window="1d")],
    )


def score(spec, time):
    return pj.build(spec, decisions=pd.DataFrame({"k": [1], "t": [pd.Timestamp(time)]})).to_arrow().to_pylist()[0]


def test_a_wall_time_in_the_repeated_hour_takes_the_earlier_reading():
    spec = spec_over([pd.Timestamp("2024-01-01 12:00Z")])
    assert score(spec, "2024-11-03 01:30") == {"decision_time": datetime(2024, 11, 3, 5, 30, tzinfo=UTC), "n": 0}


def test_an_instant_that_wall_time_cannot_hold_is_refused():
    spec = spec_over([pd.Timestamp("2024-01-01 12:00")])
    assert [score(spec, time)["n"] for time in ("2024-11-03 05:30Z", "2024-11-03 07:30Z")] == [0, 1]
    with pytest.raises(pj.PitjoinError, match="mixed-time-zones"):
        score(spec, "2024-11-03 06:30Z")


def test_a_kept_column_that_is_also_a_value_stays_a_number(tmp_path):
    (tmp_path / "rows.csv").write_text("t,amount\n2024-01-01 09:00,12.50\n2024-01-02 10:00,NA\n")
    rows = pj.Source(name="rows", data=tmp_path / "rows.csv", event_time="t", with_row=["amount"])
    decisions = pj.Decisions(source=rows, horizon="1d", keep=["amount"])
    features = [pj.Column(name="double", value="amount * 2")]
    built = pj.build(pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["rows"], features=features))
    assert built.to_arrow()["double"].to_pylist() == [25, None]


@pytest.mark.parametrize(("start", "codes"), [("2024-03-01T09:00", ["ambiguous-grain"]), ("2024-03-01", [])])
def test_a_schedule_does_not_guess_when_in_the_day_an_entity_came(start, codes):
    signups = pd.DataFrame({"k": [1, 2], "t": pd.to_datetime(["2024-03-01", "2024-03-02"])})
    source = pj.Source(name="signups", data=signups, event_time="t", lag="0s")
    decisions = pj.Decisions.every("1d", source=source, by="k", start=start, end="2024-03-04", horizon="1d")
    spec = pj.FeatureSet(name="x", decisions=decisions, allowed_sources=[], features=[])
    assert [finding.code for finding in pj.validate(spec).findings] == codes
