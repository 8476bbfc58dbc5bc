"""Builds on Delta and Iceberg tables: with `history`, and with a declared lag that their logs can disprove."""

import random

import pyarrow as pa
import pytest
from lakes import DeltaLake, IcebergLake, day, rows

import pitjoin as pj

pytestmark = pytest.mark.slow
HOUR = 1 / 24


@pytest.fixture(params=[DeltaLake, IcebergLake])
def lake(request, tmp_path):
    return request.param(tmp_path)


def spec(features, asked, **more):
    asked = pj.Source(name="asked", data=asked, event_time="at", grain="instant")
    decisions = pj.Decisions(source=asked, horizon="9d")
    return pj.FeatureSet(name="case", decisions=decisions, allowed_sources=["events"], features=features, **more)


def history(data, **fields):
    return pj.Source(name="events", data=data, history=True, **fields)


def total(source, window="all"):
    return pj.Window(name="total", source=source, by="k", value="v", aggregate="sum", window=window)


def test_table_that_is_updated_in_place_is_read_as_it_was_committed(lake):
    lake.write(day(1), rows((1, 0, 10), (2, 0, 20)))
    lake.write(day(2), rows((1, 0, 11), (2, 0, 20)), "overwrite")
    lake.delete(day(3), "k = 1")
    asked = rows(*((1, number, 0) for number in (0.5, 1, 1.5, 2, 2.5, 3, 3.5)))
    built = pj.build(spec([pj.Latest(name="v", source=history(lake.data), by="k")], asked))
    assert built.to_arrow()["v"].to_pylist() == [None, None, 10, 10, 11, 11, None]
    assert built.manifest["sources"]["events"]["version"] == lake.version


@pytest.mark.parametrize(("seed", "engine"), [(0, "sweep"), (1, "sql")])
def test_each_decision_gets_what_a_build_on_its_version_gives(lake, seed, engine):
    pick, numbers = random.Random(seed), range(1, 7)
    for number in numbers:
        some = rows(*((pick.randrange(2), pick.uniform(number - 3, number + 1), pick.randrange(99)) for _ in range(4)))
        action = pick.choice(["append", "append", "overwrite", "delete", "compact"]) if number > 1 else "append"
        if action == "delete":
            lake.delete(day(number), f"v < {pick.randrange(99)}")
        elif action == "compact":
            lake.compact(day(number))
        else:
            lake.write(day(number), some, action)

    def build(numbers, **fields):
        source = pj.Source(name="events", data=lake.data, event_time="at", lag="1h", overwritten=False, **fields)
        features = [total(source, "2d"), pj.Latest(name="v", source=source, by="k")]
        asked = rows(*((key, number + 0.4, 0) for number in numbers for key in range(2)))
        return pj.build(spec(features, asked), engine=engine).to_arrow().to_pylist()

    assert build(numbers, history=True) == [row for n in numbers for row in build([n], version=day(n + 0.4))]


def test_compaction_changes_no_feature_or_label(lake):
    for number in range(1, 5):
        lake.write(day(number + 0.3), rows((1, number + 0.1, number), (2, number + 0.2, number)))

    def build():
        source = history(lake.data, event_time="at")
        label = pj.Outcome(name="y", source=source, by="k", aggregate="count", window="1d", observed_until="2024-04-01")
        features = [total(source), pj.Latest(name="v", source=source, by="k")]
        asked = rows(*((1, number + 0.2, 0) for number in range(7)))
        return pj.build(spec(features, asked, label=label)).to_arrow().to_pylist()

    before = build()
    lake.compact(day(5))
    assert build() == before
    assert [row["total"] for row in before] == [0, 0, 1, 3, 6, 10, 10]


def test_feature_cannot_learn_that_a_row_will_be_removed(lake):
    lake.write(day(1), rows((1, 0, 10)))
    lake.delete(day(3), "k = 1")
    removal = pj.Latest(name="removal", source=history(lake.data), by="k", value='"pitjoin.removed_at"')
    assert pj.build(spec([removal], rows((1, 2, 0)))).to_arrow()["removal"].to_pylist() == [None]


def test_decision_from_before_the_oldest_version_is_history_lost(lake):
    lake.write(day(1), rows((1, 0, 10)))
    lake.write(day(2), rows((1, 0, 11)), "overwrite")
    lake.forget()
    features = [total(history(lake.data))]
    [finding] = pj.validate(spec(features, rows((1, 1.5, 0), (1, 2, 0), (1, 2.5, 0)))).findings
    assert (finding.code, finding.count) == ("history-lost", 2)
    assert pj.build(spec(features, rows((1, 2.5, 0)))).to_arrow()["total"].to_pylist() == [11]


def every_day(source, start, *features):
    decisions = pj.Decisions.every("1d", source=source, by=["k"], start=start, end=day(3.5), horizon="1d")
    return pj.FeatureSet(name="case", decisions=decisions, allowed_sources=["events", "shops"], features=features)


@pytest.fixture
def updated(tmp_path):
    """Key 1 has the value 10 from day 1, and 11 from day 3."""
    lake = DeltaLake(tmp_path)
    lake.write(day(1), rows((1, 0.5, 10)))
    lake.write(day(3), rows((1, 0.5, 11)), "overwrite")
    return lake


def test_schedule_with_a_zoned_start_needs_no_timezone(updated):
    events, shops = history(updated.data), pj.Source(name="shops", data={"k": [1]}, static="none opens or closes")
    for entities in (events, shops):
        built = pj.build(every_day(entities, day(1.5), total(events))).to_arrow()
        assert built["decision_time"].to_pylist() == [day(1.5), day(2.5), day(3.5)]
        assert built["total"].to_pylist() == [10, 10, 11]


def test_commit_is_an_instant_on_a_table_of_days(updated):
    source = history(updated.data, event_time="at", grain="day")
    assert pj.build(spec([total(source)], rows((1, 1.5, 0), (1, 3.5, 0)))).to_arrow()["total"].to_pylist() == [10, 11]


def test_lag_with_no_event_to_count_from_is_refused(updated):
    for fields in ({"lag": "1d"}, {"batch": "day"}, {"columns": {"v": pj.Written(lag="1d")}}):
        with pytest.raises(ValueError, match=r"event.time"):
            history(updated.data, **fields)
    late = pj.Latest(name="v", source=history(updated.data), by="k", lag="1d")
    assert [finding.code for finding in pj.validate(spec([late], rows((1, 3.5, 0))), data=False).findings] == [
        "missing-lag"
    ]


def test_enrich_takes_the_version_at_its_event_however_long_its_row_waits(updated):
    def price(sold):
        sales = pj.Source(name="sales", data=rows((1, sold, 0)), event_time="at", lag="1d")
        price = pj.Latest(name="price", value="v", source=history(updated.data), by="k")
        feature = pj.Latest(name="price", source=pj.Enrich(name="priced", source=sales, features=[price]), by="k")
        case = spec([feature], rows((1, 5, 0))).model_copy(update={"allowed_sources": ["events", "sales"]})
        return pj.build(case).to_arrow()["price"][0].as_py()

    assert [price(sold) for sold in (0.5, 2.5, 3.5)] == [None, 10, 11]
    updated.forget()
    with pytest.raises(pj.PitjoinError, match="history-lost"):
        price(2.5)
    assert price(3.5) == 11


def test_schedule_or_target_mean_from_before_the_oldest_version_is_history_lost(updated):
    updated.forget()
    events, other = history(updated.data, event_time="at"), pj.Source(name="shops", data=rows((1, 0, 1)), static="so")
    label = pj.Outcome(name="y", source=events, by="k", aggregate="count", window="1d", observed_until="2024-04-01")
    mean = spec([pj.TargetMean(name="mean", by="k")], rows((1, 0.2, 0), (1, 2, 0)), label=label)
    for case in (
        every_day(events, day(1.5), total(other)),
        mean.model_copy(update={"allowed_sources": ["events", "asked"]}),
    ):
        assert [f.code for f in pj.validate(case).findings if f.severity == "error"] == ["history-lost"]
    assert pj.validate(every_day(events, day(3.5), total(other))).ok


def test_log_that_shows_rows_were_changed_is_pointed_out(lake):
    def codes(**fields):
        source = pj.Source(name="events", data=lake.data, **fields)
        return [finding.code for finding in pj.validate(spec([total(source)], rows((1, 1.7, 0)))).findings]

    timed = {"event_time": "at", "lag": "1h"}
    lake.write(day(1), rows((1, 0.99, 10), (2, 0.99, 20)))
    lake.write(day(1.5), rows((1, 1.49, 30)))
    if isinstance(lake, DeltaLake):  # pyiceberg can only overwrite
        lake.compact(day(2))
    assert codes(**timed) == []
    lake.delete(day(3), "k = 2")
    assert codes(**timed) == codes(static="it never changes") == ["history-lost"]
    assert codes(**timed, overwritten=False) == codes(**timed, history=True) == []


def disproof(data, naive=False, **fields):
    source = pj.Source(name="events", data=data, event_time="at", **fields)
    asked = rows((1, 3.4, 0))
    findings = pj.validate(spec([total(source)], without_zone(asked) if naive else asked)).findings
    assert all(finding.severity == "warning" for finding in findings)
    return next((f"{f.message} {f.help}" for f in findings if f.code == "late-arrivals"), None)


def without_zone(table):
    return table.set_column(1, "at", table["at"].cast(pa.timestamp("us")))


def test_log_of_nightly_loads_disproves_a_short_lag(lake):
    for number in range(4):
        lake.write(day(number + 1 + 6 * HOUR), rows((1, number + 3 * HOUR, 1), (1, number + 23 * HOUR, 1)))
    said = disproof(lake.data, lag="1h")
    assert "3 of 3 recent appends" in said and 'lag="1d3h"' in said
    assert disproof(lake.data, lag="5h", batch="day")
    for honest in ({"lag": "1d3h"}, {"lag": "6h", "batch": "day"}, {"lag": "6h", "grain": "day"}, {"history": True}):
        assert disproof(lake.data, **honest) is None


def test_backfill_compaction_rewrite_and_reload_disprove_nothing(lake):
    lake.write(day(1), rows((1, -300.1, 1)))
    lake.write(day(1.1), rows((1, -200.1, 2), (2, -100.1, 3)))
    lake.write(day(3), rows((1, 3 - HOUR / 2, 4)))
    lake.compact(day(4))
    lake.delete(day(5), "k = 2")
    lake.write(day(5.1), rows((2, -100.1, 5)))
    lake.write(day(6), lake.read(), "overwrite")
    lake.write(day(6.5), rows((1, 6.5 - HOUR / 2, 6)))
    assert disproof(lake.data, lag="1h") is None
    lake.write(day(7), rows((1, 6.1, 7)))
    assert f"version {lake.version}," in disproof(lake.data, lag="1h")


def test_naive_times_disprove_a_lag_only_if_they_would_in_every_zone(tmp_path):
    lake = DeltaLake(tmp_path)
    lake.write(day(0), without_zone(rows((1, -0.1, 1))))
    lake.write(day(2), without_zone(rows((1, 2 - 9.5 * HOUR, 1))))
    assert disproof(lake.data, naive=True, lag="1h") is None
    assert disproof(lake.data, lag="1h", timezone="America/Anchorage") is None
    assert disproof(lake.data, lag="1h", timezone="Europe/Paris")
    lake.write(day(3), without_zone(rows((1, 3 - 14 * HOUR, 1))))
    assert disproof(lake.data, naive=True, lag="1h")
