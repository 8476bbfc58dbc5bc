import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.serving import scorer, sources

pytestmark = pytest.mark.slow
START = datetime(2024, 3, 1)


def hour(number):
    return START + timedelta(hours=number)


def rows(*cells):
    return [{"k": k, "t": hour(t), "x": x} for k, t, x in cells]


def versions(*cells):
    return [{"id": id, "k": k, "t": hour(t), "seen": hour(seen), "x": x, "gone": False} for id, k, t, seen, x in cells]


def events(data=None, **fields):
    data = rows((1, 1, 10), (1, 2, 20), (2, 3, 5)) if data is None else data
    return pj.Source(**{"name": "events", "data": data, "event_time": "t", "lag": "0s"} | fields)


def logged(data, **fields):
    return events(data, arrival_time="seen", record_id="id", deleted="gone", **fields)


def total(source, **fields):
    return pj.Window(
        **{"name": "sum", "source": source, "by": "k", "value": "x", "aggregate": "sum", "window": "1d"} | fields
    )


def spec_of(*features, asked=None, **fields):
    source = pj.Source(name="asked", data=asked or [{"k": 1, "t": hour(5)}], event_time="t")
    decisions = pj.Decisions(source=source, horizon="1d", **fields)
    return pj.FeatureSet(name="s", decisions=decisions, allowed_sources=["asked", "events", "other"], features=features)


def codes(call, *arguments, **options):
    with pytest.raises(pj.PitjoinError) as refusal:
        call(*arguments, **options)
    return [finding.code for finding in refusal.value.findings if finding.severity == "error"]


def held_rows(serving):
    return {source.name: count for source, count in serving._history.held.rows.items() if count}


@pytest.fixture(scope="module")
def plain():
    """No test adds rows to it."""
    with pj.Scorer(spec_of(total(events())), since=START) as serving:
        yield serving


def test_a_request_takes_its_time_from_at_or_from_its_row(plain):
    assert plain.get({"k": 1}, at=hour(2)) == plain.get({"K": 1, "t": hour(2), "note": object()}) == {"sum": 10}
    assert plain.get({"k": 1, "t": "2024-03-01T02:00:01"}) == plain.get({"k": 1}, at=date(2024, 3, 2)) == {"sum": 30}


@pytest.mark.parametrize("count", [0, 1, 3, 40])
def test_a_list_gives_a_list_in_its_order(plain, count):
    keys = [(1, 2, None, 9)[number % 4] for number in range(count)]
    requests = [{"k": key} | ({"t": hour(4)} if number % 3 else {}) for number, key in enumerate(keys)]
    assert plain.get(requests, at=hour(5)) == [{"sum": {1: 30, 2: 5}.get(key, 0)} for key in keys]


@pytest.mark.parametrize("key", [np.int32(1), 1.0, Decimal(1)])
def test_a_key_is_converted_where_nothing_is_lost(plain, key):
    assert plain.get({"k": key}, at=hour(5)) == {"sum": 30}


@pytest.mark.parametrize(
    ("request_", "at"),
    [
        ({"k": "1"}, hour(5)),
        ({"k": 1.5}, hour(5)),
        ({"k": 2**70}, hour(5)),
        ({"k": "\ud800"}, hour(5)),
        ({"key": 1}, hour(5)),
        ({"k": 1}, None),
        ({"k": 1, "t": None}, None),
        ({"k": 1, "t": hour(6)}, hour(5)),
        ({"k": 1, "t": hour(5).replace(tzinfo=UTC)}, None),
        ({"k": 1}, "2024-03-01T05:00:00Z"),
        ({"k": 1}, "soon"),
    ],
)
def test_a_bad_request_gets_the_error_of_a_build(plain, request_, at):
    assert codes(plain.get, request_, at) == codes(pj.build, spec_of(total(events())), decisions=[request_], at=at)
    assert plain.get({"k": 1}, at=hour(5)) == {"sum": 30}


@pytest.mark.parametrize("request_", ["k=1", [1], None, {}, {1: 1}])
def test_what_is_no_request_is_refused(plain, request_):
    assert codes(plain.get, request_, hour(5))


@pytest.mark.parametrize(("request_", "at"), [({"k": 1}, hour(-1)), ({"k": 1, "t": hour(-1)}, None)])
def test_a_time_before_the_start_is_refused(plain, request_, at):
    with pytest.raises(pj.PitjoinError, match="before this scorer's start, 2024-03-01 00:00:00"):
        plain.get(request_, at)


@pytest.mark.parametrize(
    ("name", "pushed", "says"),
    [
        ("evnts", rows((1, 4, 1)), "did you mean `events`"),
        ("events", [{"k": 1, "t": hour(4)}], "have no `x`"),
        ("events", [{"k": 1, "t": hour(4), "xx": 1}], "did you mean `xx`"),
        ("events", rows((1, 4, 1), (1, 4, 1.5)), "has `x` as BIGINT, but the pushed rows have DOUBLE"),
        ("events", rows(("1", 4, 1)), "has `k` as BIGINT"),
        ("events", [*rows((1, 4, 1)), {"k": 1, "t": None, "x": 1}], "has no `t`"),
        ("events", [{"k": 1, "t": hour(4).replace(tzinfo=UTC), "x": 1}], "mixed-time-zones"),
        ("events", "nowhere.csv", "there is no file"),
        ("events", 7, "not a table"),
    ],
)
def test_a_bad_push_says_why_and_changes_nothing(plain, name, pushed, says):
    with pytest.raises(pj.PitjoinError, match=says):
        plain.push(name, pushed)
    assert (plain.get({"k": 1}, at=hour(5)), held_rows(plain)) == ({"sum": 30}, {"events": 3})


def test_a_push_on_which_an_expression_fails_changes_no_feature():
    source = events([{"k": 1, "t": hour(1), "x": "5"}])
    counted = total(source, name="n", aggregate="count", by=[])
    serving = pj.Scorer(spec_of(counted, total(source, value="x::INT")), since=START)
    assert codes(serving.push, "events", rows((1, 2, "6"), (1, 3, "many"))) == ["invalid-expression"]
    serving.push("events", rows((1, 2, "7")))
    assert serving.get({"k": 1}, at=hour(5)) == {"n": 2, "sum": 12}


def test_any_table_can_be_pushed_and_the_files_may_then_change(tmp_path):
    pq.write_table(pa.Table.from_pylist(rows((1, 1, 1))), path := tmp_path / "events.parquet")
    serving = pj.Scorer(spec_of(total(events(path))), since=START)
    path.unlink()
    for x in (10, 20):
        (tmp_path / "new.csv").write_text(f"k,t,x\n1,2024-03-01 02:00:00,{x}\n")
        serving.push("events", tmp_path / "new.csv")
    for pushed in (pd.DataFrame(rows((1, 2, 100))), {"k": [1], "t": [hour(2)], "x": [1000]}, rows((1, 2, 1))[0], []):
        serving.push("events", pushed)
    assert serving.get({"k": 1}, at=hour(5)) == {"sum": 1132}


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (pa.timestamp("us"), ["2024-03-01T01:00:00.25", "2024-03-01", "2024-03-01 01:00", "2024-02-30T00:00:00"]),
        (pa.timestamp("ns", "UTC"), ["2024-03-01T03:00:00+02:00", "2024-03-01T01:00:00.123456789Z", hour(1)]),
        (pa.date32(), ["2024-03-01", "2024-03-01T00:00:00", "2024-03-01T01:00:00"]),
    ],
)
def test_times_as_text_are_read_as_a_build_reads_them(kind, given):
    asked = pj.Source(name="asked", data=pa.table({"t": pa.array([], kind)}), event_time="t")
    when = pj.Derived(name="when", value="decision_time")
    spec = pj.FeatureSet(
        name="s", decisions=pj.Decisions(source=asked, horizon="0s"), allowed_sources=["asked"], features=[when]
    )
    serving = pj.Scorer(spec, since=date(2024, 1, 1))
    for time in given:
        try:
            wanted = pj.build(spec, decisions=[{"t": time}]).to_arrow().select(["when"]).to_pylist()
        except pj.PitjoinError:
            assert codes(serving.get, {"t": time}) == codes(pj.build, spec, decisions=[{"t": time}])
        else:
            assert serving.get([{"t": time}]) == wanted


def test_a_push_reaches_every_source_over_the_same_data_and_waits_for_each_lag():
    data = rows((1, 1, 10))
    slow = total(events(data, name="other", lag="2h"), name="slow")
    serving = pj.Scorer(spec_of(total(events(data)), slow), since=START)
    serving.push("events", rows((1, 4, 1)))
    assert [serving.get({"k": 1}, hour(t)) for t in (6, 7)] == [{"sum": 11, "slow": 10}, {"sum": 11, "slow": 11}]


def test_a_correction_can_move_a_record_and_a_deletion_needs_no_values():
    serving = pj.Scorer(spec_of(total(logged(versions((7, 1, 1, 1, 10), (8, 1, 1, 1, 10))))), since=START)
    serving.push("events", versions((7, 2, 1, 3, 15)))
    serving.push("events", {"id": 7, "seen": hour(5), "gone": True})
    seen = [[row["sum"] for row in serving.get([{"k": 1}, {"k": 2}], hour(t))] for t in (2, 4, 6)]
    assert seen == [[20, 0], [10, 15], [10, 0]]
    assert codes(serving.push, "events", {"seen": hour(5), "gone": True}) == ["unknown-column"]


def test_a_tie_stops_only_the_requests_that_it_decides():
    serving = pj.Scorer(spec_of(pj.Latest(name="x", source=events(), by="k")), since=START)
    serving.push("events", rows((1, 2, 21)))
    for request in ({"k": 1}, [{"k": 2}, {"k": 1}]):
        assert codes(serving.get, request, hour(5)) == ["ambiguous-tie"]
    assert (serving.get({"k": 1}, hour(2)), serving.get({"k": 2}, hour(5))) == ({"x": 10}, {"x": 5})


def test_requests_in_a_list_are_each_decided_at_their_own_time():
    latest = pj.Latest(name="x", source=(source := events()), by="k")
    serving = pj.Scorer(spec_of(latest, total(source, offset="1h")), since=START)
    requests = [{"k": k, "t": hour(t)} for t in (27, 2, 4, 1) for k in (1, 2)]
    assert [tuple(row.values()) for row in serving.get(requests)][::2] == [(20, 20), (10, 0), (20, 30), (None, 0)]
    assert serving.get(requests * 2) == [serving.get(request) for request in requests] * 2


def test_midnights_with_no_grain_stop_only_the_requests_that_they_decide():
    serving = pj.Scorer(spec_of(total(events(rows((1, 0, 10))), window="9d")), since=START)
    serving.push("events", rows((1, 24, 20)))
    assert codes(serving.get, {"k": 1}, hour(30)) == ["ambiguous-grain"]
    assert serving.get({"k": 1}, hour(60)) == {"sum": 30}
    assert [finding.code for finding in serving.findings] == ["ambiguous-grain"]


def test_a_table_of_todays_state_stops_only_the_requests_before_their_row():
    source = events(rows(*((key, 1.5 + key, key) for key in range(100))))
    serving = pj.Scorer(spec_of(pj.Latest(name="x", source=source, by="k")), since=START)
    assert (serving.get({"k": 3}, hour(5)), codes(serving.get, {"k": 4}, hour(5))) == ({"x": 3}, ["history-lost"])


def test_a_request_that_fails_where_is_an_error_and_needs_no_kept_column():
    asked = [{"k": 1, "t": hour(5), "id": 1}]
    serving = pj.Scorer(spec_of(total(events()), asked=asked, where="k < 2", keep="id"), since=START)
    assert serving.get({"k": 1}, hour(5)) == {"sum": 30}
    with pytest.raises(pj.PitjoinError, match=r"fails `Decisions\.where`"):
        serving.get({"k": 2}, hour(5))


def test_a_rejected_spec_makes_no_scorer():
    assert codes(pj.Scorer, spec_of(total(events(lag="2d"), window="9d"))) == ["lag-exceeds-horizon"]


def test_a_plain_request_runs_no_query(plain, monkeypatch):
    plain.get({"k": 1}, hour(5))
    monkeypatch.setattr(type(plain._scratch.connection), "execute", None)
    monkeypatch.setattr(type(plain._scratch.connection), "sql", None)
    assert plain.get({"k": 2}, hour(6)) == {"sum": 5}


def test_made_tables_follow_what_is_pushed_to_their_sources():
    prices = events([{"x": 10, "t": hour(0.5), "price": 2}], name="other")
    priced = pj.Enrich(name="priced", source=events(), features=[pj.Latest(name="price", source=prices, by="x")])
    groups = pj.Rollup(name="groups", source=priced, by=["k", "x"], columns={"paid": "sum(price)"})
    features = total(priced, value="price"), total(groups, name="most", value="paid", aggregate="max")
    serving = pj.Scorer(spec_of(*features), since=START)
    serving.push("events", rows((1, 4, 10), (2, 4, 10)))
    assert serving.get({"k": 1}, hour(5)) == {"sum": 4, "most": 4}
    serving.push("other", {"x": 20, "t": hour(1.5), "price": 7})
    assert serving.get([{"k": 1}, {"k": 2}], hour(5)) == [{"sum": 11, "most": 7}, {"sum": 2, "most": 2}]


def test_a_request_sees_all_of_a_push_or_none():
    source, done = events(rows((1, 1, 0))), threading.Event()
    serving = pj.Scorer(spec_of(total(source), total(source, name="all", by=[])), since=START)

    def ask():
        answers = [serving.get({"k": 1}, hour(5))]
        while not done.wait(0.001):
            answers.append(serving.get({"k": 1}, hour(5)))
        return [*answers, serving.get({"k": 1}, hour(5))]

    with ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            list(pool.map(lambda _: serving.push("events", rows((1, 2, 1), (2, 2, 2))), range(12)))
        finally:
            done.set()
    for answers in (asker.result() for asker in askers):
        assert all(answer["all"] == 3 * answer["sum"] for answer in answers)
        assert answers[-1]["sum"] == 12


@pytest.mark.parametrize(
    ("source", "feature", "most", "last"),
    [
        (events, total, 24, sum(range(177, 200))),
        (logged, total, 24, sum(range(177, 200))),
        (events, lambda source: pj.Latest(name="sum", source=source, value="x", by="k"), 1, 199),
        (events, lambda source: total(source, window="all", rows=3), 3, 594),
    ],
)
def test_the_rows_held_stay_level_as_the_start_moves_on(source, feature, most, last, monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_TO_TRIM", 0)
    serving = pj.Scorer(spec_of(feature(source(versions((-1, 1, -1, -1, 0))))), since=START)
    for first in range(0, 200, 50):
        serving.push("events", versions(*((t, 1, t, t, t) for t in range(first, first + 50))))
        serving.advance(hour(first + 50))
        assert held_rows(serving) == {"events": most}
    assert serving.get({"k": 1}, hour(200.5)) == {"sum": last}


def test_replaced_versions_are_dropped_but_a_deletion_still_hides_a_late_one(monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_TO_TRIM", 0)
    data = [*versions(*((7, 1, 1, t, t) for t in range(1, 9))), {"id": 7, "seen": hour(9), "gone": True}]
    serving = pj.Scorer(spec_of(pj.Latest(name="x", source=logged(data), by="k")), since=hour(10))
    assert held_rows(serving) == {"events": 1}
    serving.push("events", versions((7, 1, 1, 8.5, 99)))
    assert serving.get({"k": 1}, hour(11)) == {"x": None}


def test_by_default_the_start_follows_the_clock_but_not_past_requests(monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_TO_TRIM", 0)
    monkeypatch.setattr(scorer, "GRACE", timedelta())
    serving = pj.Scorer(spec_of(total(events())))
    began = serving.since
    assert (serving.get({"k": 1}, at="now"), serving.get({"k": 1}, at=began)) == ({"sum": 0}, {"sum": 0})
    for _ in range(2):
        serving.push("events", rows((1, 1, 1)))
    assert serving.since == began
    serving.push("events", rows((1, 1, 1)))
    assert began < serving.since <= datetime.now(UTC).replace(tzinfo=None)
    assert held_rows(serving) == {"events": 1}


def test_a_closed_or_forked_scorer_says_so(plain, monkeypatch):
    with pj.Scorer(spec_of(total(events())), since=START) as serving:
        folder = serving._scratch.folder
    assert not folder.exists()
    with pytest.raises(pj.PitjoinError, match="closed"):
        serving.get({"k": 1}, hour(5))
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(pj.PitjoinError, match="make one in each worker"):
        plain.get({"k": 1}, hour(5))
