"""Other rows, and other times, through the training spec."""

from datetime import UTC, datetime

import pandas as pd
import pytest

import pitjoin as pj
from pitjoin.commands.options import table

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


def trained_on(folder, content, **options):
    (folder / "train.csv").write_bytes(content.encode(options.get("encoding", "utf-8")))
    rows = pj.Source(name="rows", data=folder / "train.csv", event_time="t", with_row=["v"], **options)
    decisions = pj.Decisions(source=rows, horizon="1d")
    return pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["rows"], features=[pj.Column(name="v")])


def saved(folder, text):
    (folder / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "rows.csv"


def values(spec, rows):
    built = pj.build(spec, decisions=rows)
    assert not built.findings
    return built.to_arrow()["v"].to_pylist()


T = "2024-01-14 10:00"
TABS, SEMICOLONS = f"t\tv\n{T}\t1.250,50\n", f"t;v\n{T};1.250,50\n"
COMMA, DAY_FIRST = {"decimal": ","}, {"time_format": {"t": "%d/%m/%Y %H:%M"}}


@pytest.mark.parametrize(
    ("training", "options", "scoring", "value"),
    [
        (TABS, COMMA, f"t\tv\n{T}\t2.000,5\n", 2000.5),
        (TABS, {}, f"t\tv\n{T}\t2,125\n", 2.125),
        (f"t;v\n{T};1.5\n", {"decimal": "."}, f"t;v\n{T};2.125\n", 2.125),
        (TABS, COMMA, f"t\tv\n{T}\t2.5\n", 2.5),
        (SEMICOLONS, COMMA, f"t;v\n{T};2,125\n", 2.125),
        (SEMICOLONS, COMMA | {"delimiter": ";"}, f"t,v\n{T},2.5\n", 2.5),
        (f"t,v\n{T},01067\n", {"text": ["v"]}, f"t,v\n{T},10115\n", "10115"),
        (f"t,v\n{T},A1\n", {}, f"t,v\n{T},1.50\n", "1.50"),
        (f"t,v,w\n{T},1,2\n", {"text": ["w"]}, f"t,v\n{T},3\n", 3),
        (f"t,v\n{T},é\n", {"encoding": "cp1252"}, f"t,v\n{T},é\n", "é"),
        (f"t,v\n\nt,v\n{T},1\n", {"skip": 2}, f"title\n\nt,v\n{T},3\n", 3),
        (f"title\nt,v\n{T},1\n", {"skip": 1}, f"t,v\n{T},3\n", 3),
        (f"t~v\n{T}~1\n", {"delimiter": "~"}, f"t,v\n{T},3\n", 3),
        ("t,v\n03/04/2024 10:00,1\n", DAY_FIRST, "t,v\n05/04/2024 10:00,3\n", 3),
        ("t,v\n03/04/2024 10:00,1\n", DAY_FIRST, f"t,v\n{T},3\n", 3),
    ],
)
def test_a_file_to_score_is_written_like_the_training_file_or_plainly(tmp_path, training, options, scoring, value):
    spec, rows = trained_on(tmp_path, training, **options), saved(tmp_path, scoring)
    assert values(spec, rows) == values(spec, table(rows)) == [value]
    assert pj.skew(rows, spec).columns["v"].served
    assert pj.build(spec, decisions=tmp_path / "train.csv").to_arrow() == pj.build(spec).to_arrow()


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("training", "options", "number", "readings"),
    [
        (SEMICOLONS, COMMA, "2.125", [2.125, 2125]),
        (TABS, {}, "2.125", [2.125, 2125]),
        (f"t,v\n{T},1.5\n", {"decimal": "."}, '"2,125"', [2125, 2.125]),
    ],
)
def test_the_training_mark_never_makes_thousands(tmp_path, delimiter, training, options, number, readings):
    spec, rows = trained_on(tmp_path, training, **options), saved(tmp_path, f"t{delimiter}v\n{T}{delimiter}{number}\n")
    with pytest.raises(pj.PitjoinError, match="decimals or thousands"):
        pj.build(spec, decisions=rows)
    assert [values(spec, pj.Data(data=rows, decimal=mark)) for mark in ".,"] == [[value] for value in readings]


def test_a_file_to_score_states_its_own_encoding(tmp_path):
    spec = trained_on(tmp_path, f"t,v\n{T},é\n", encoding="cp1252")
    rows = saved(tmp_path, f"t,v\n{T},é\n".encode("cp1252"))
    with pytest.raises(pj.PitjoinError, match="give its encoding"):
        pj.build(spec, decisions=rows)
    assert values(spec, pj.Data(data=rows, encoding="cp1252")) == ["é"]


def test_epoch_times_are_scored_from_a_file_or_a_frame(tmp_path):
    spec = trained_on(tmp_path, "t,v\n1705226400,1\n", time_format={"t": "epoch_s"})
    for rows in (tmp_path / "train.csv", pd.read_csv(tmp_path / "train.csv")):
        assert pj.build(spec, decisions=rows).to_arrow() == pj.build(spec).to_arrow()


def test_the_options_hold_without_the_training_file(tmp_path):
    spec = trained_on(tmp_path, TABS, **COMMA)
    (tmp_path / "train.csv").unlink()
    assert values(spec, saved(tmp_path, f"t\tv\n{T}\t2,125\n")) == [2.125]


@pytest.mark.parametrize("name", ["log.csv", "log.xlsx"])
def test_a_served_code_that_looks_like_a_number_stays_text(tmp_path, name):
    spec = trained_on(tmp_path, f"t,v\n{T},1.50\n", text=["v"])
    spec = spec.model_copy(update={"features": (*spec.features, pj.Derived(name="longer", value="v || '0'"))})
    log = pd.DataFrame({"t": [T], "v": ["1.50"], "longer": ["1.500"]})
    (log.to_csv if name.endswith("csv") else log.to_excel)(tmp_path / name, index=False)
    assert pj.skew(tmp_path / name, spec).findings == pj.skew(log, spec, train=tmp_path / name).findings == []


def test_a_few_rows_to_score_see_the_corrections_that_moved_a_record_off_their_key():
    hours = [datetime(2024, 3, 1, hour, 30) for hour in range(9)]
    log = {"id": [1, 1, 2, None], "k": [1, 2, 1, 1], "t": hours[:4], "seen": hours[:4], "v": [1, 1, 10, 100]}
    source = pj.Source(name="log", data=log, event_time="t", lag="0s", arrival_time="seen", record_id="id")
    rows = {"k": [1, 1], "t": [hours[1], hours[8]]}
    spec = pj.FeatureSet(
        name="moved",
        decisions=pj.Decisions(source=pj.Source(name="rows", data=rows, event_time="t"), horizon="1h"),
        allowed_sources=["log"],
        features=[pj.Window(name="x", source=source, by="k", value="v", aggregate="sum", window="all")],
    )
    assert pj.build(spec, decisions=rows).to_arrow()["x"].to_pylist() == [1, 110]


def test_a_missing_time_is_refused_as_a_moment():
    with pytest.raises(ValueError, match="NaT is not a time"):
        pj.Label(name="late", value="late", observed_until=pd.NaT)
    with pytest.raises(pj.PitjoinError, match="NaT is not a time"):
        pj.build(spec_over([datetime(2024, 11, 4)]), at=pd.NaT)


@pytest.mark.parametrize("when", ["9999-12-31T23:00:00-05:00", "0001-01-01T01:00:00+05:00"])
def test_a_time_that_overflows_in_utc_is_refused_as_a_moment(when):
    for given in (when, datetime.fromisoformat(when)):
        with pytest.raises(ValueError, match="is not a time"):
            pj.Label(name="late", value="late", observed_until=given)
