"""`diff` lists the columns that changed, and finds timing that is loosened at any depth."""

import json
import re
from pathlib import Path

import pytest
from warehouse import Warehouse, command

import pitjoin as pj

WIDE = {"with_row": ["item"], "columns": {"price": pj.Written(at="set_at", lag="2h")}}
STATIC = {"event_time": None, "lag": None, "static": "prices never move"}


def spec(prices=None, feature=None, label=None, decisions=None, **options):
    """`prices` is three made tables below the feature `biggest`."""
    stated = {"data": "prices.csv", "event_time": "at", "lag": "1d"}
    prices = pj.Source(name="prices", **stated | (prices or {}))
    lines = pj.Source(name="lines", data="lines.csv", event_time="at", lag="1h")
    price = pj.Latest(**{"name": "price", "source": prices, "by": "item"} | (feature or {}))
    priced = pj.Union(name="all_priced", sources=[pj.Enrich(name="priced", source=lines, features=[price])])
    baskets = pj.Rollup(name="baskets", source=priced, by=["shop", "basket"], columns={"total": "sum(price)"})
    features = [
        pj.Window(name="biggest", source=baskets, by="shop", value="total", aggregate="max", window="7d"),
        pj.Derived(name="double", value="2 * biggest"),
        pj.Window(name="sold", source=lines, by="shop", aggregate="count", window="7d"),
    ]
    usual = {
        "name": "shops",
        "decisions": pj.Decisions(**{"source": lines, "horizon": "40d"} | (decisions or {})),
        "allowed_sources": ["lines", "prices"],
        "features": features,
        "label": pj.Label(**{"name": "won", "value": "won", "known_after": "7d"} | (label or {})),
    }
    return pj.FeatureSet(**usual | options)


def written(**clock):
    return WIDE | {"columns": {"price": pj.Written(**clock)}}


@pytest.mark.parametrize(
    ("strict", "loose", "says"),
    [
        ({}, {"lag": "23h"}, "has a shorter lag: 1d -> 23h"),
        ({}, {"lag": None}, "has a shorter lag: 1d -> none"),
        ({"batch": "day"}, {}, "batch day -> none"),
        ({"batch": "month"}, {"batch": "day"}, "batch month -> day"),
        ({"arrival_time": "seen"}, {}, "has lost its arrival_time"),
        ({"snapshots": "copied"}, {}, "has lost its snapshots"),
        ({"history": True}, {}, "no longer read by its history"),
        ({"lag": "2bd", "holidays": ["2024-12-25"]}, {"lag": "2bd"}, "has lost 1 of its holidays"),
        ({}, STATIC, "is now static"),
        ({"valid_through": "until"}, {"valid_to": "until"}, "lets `until` be known sooner"),
        ({}, {"inclusive": True}, "is now inclusive"),
        ({}, {"overwritten": False}, "now says overwritten=False"),
        ({"overwritten": True}, {}, "no longer says that it is overwritten"),
        ({}, {"grain": "instant"}, 'now says grain="instant"'),
        ({"grain": "day"}, {}, 'no longer says grain="day"'),
        (WIDE, WIDE | {"with_row": ["item", "cost"]}, "`cost` is known with the row"),
        (WIDE, WIDE | {"columns": WIDE["columns"] | {"cost": pj.Written()}}, "`cost` is known with the row"),
        (WIDE, written(at="set_at", lag="1h"), "lets `price` be known sooner: 2h after `set_at` -> 1h after"),
        (WIDE, {}, "lets `price` be known sooner: 2h after `set_at` -> with the row"),
        (written(at="set_at", after_outcome=True), written(at="set_at"), "written after the outcome"),
        (written(at="set_at", overwritten=True), written(at="set_at"), "`price` is overwritten"),
    ],
)
def test_a_looser_source_is_found_under_made_tables_and_a_stricter_one_is_not(strict, loose, says):
    found = [each for each in pj.diff(spec(strict), spec(loose)).loosened if says in each.change]
    assert [(each.subject, each.columns) for each in found] == [("the source `prices`", ("biggest", "double"))]
    assert [each for each in pj.diff(spec(loose), spec(strict)).loosened if "with the row" not in each.change] == []


@pytest.mark.parametrize(
    ("strict", "loose", "says"),
    [
        ({}, {"decisions": {"horizon": "2mo"}}, "the decisions have a longer horizon: 40d -> 2mo"),
        ({}, {"allowed_sources": ["lines", "prices", "calls"]}, "the source `calls` is newly allowed"),
        ({}, {"label": {"known_after": "6d"}}, "the label `won` has a shorter known_after: 7d -> 6d"),
        ({}, {"label": {"known_after": None}}, "the label `won` has a shorter known_after: 7d -> none"),
        ({"feature": {"lag": "3d"}}, {}, "`priced.price` has a shorter lag: 3d -> 1d"),
        ({"feature": {"allowed_sources": ["prices"]}}, {}, "`priced.price` may read more sources"),
    ],
)
def test_other_loosenings_are_found_in_one_direction(strict, loose, says):
    assert [f"{each.subject} {each.change}" for each in pj.diff(spec(**strict), spec(**loose)).loosened] == [says]
    assert pj.diff(spec(**loose), spec(**strict)).loosened == []


@pytest.mark.parametrize(
    ("old", "new", "is_looser"),
    [
        ({"lag": "1d"}, {"lag": "24h"}, False),
        ({"lag": "30d"}, {"lag": "1mo"}, True),
        ({"lag": "1mo"}, {"lag": "30d"}, True),
        ({"batch": "day", "lag": "6h"}, {"lag": "30h"}, False),
        ({"batch": "week"}, {"batch": "month"}, True),
        ({}, {"event_time": "ordered_at"}, True),
        ({}, {"timezone": "Asia/Tokyo"}, True),
        (WIDE, written(at="other_time", lag="2h"), True),
        ({"time_format": {"at": "%d/%m/%Y"}}, {"time_format": {"at": "%m/%d/%Y"}}, True),
        (STATIC | {"version": "2023-01-01"}, STATIC, True),
        (STATIC, STATIC | {"version": "2023-01-01"}, False),
        ({}, {"data": "moved/prices.csv"}, False),
    ],
)
def test_a_change_counts_if_any_row_could_be_known_sooner(old, new, is_looser):
    assert bool(pj.diff(spec(old), spec(new)).loosened) == is_looser


def test_moving_a_feature_to_a_looser_declaration_of_the_same_data_is_found():
    slow = pj.Source(name="slow", data="lines.csv", event_time="at", lag="1h", arrival_time="seen")
    fast = pj.Source(name="fast", data="lines.csv", event_time="at", lag="1h")

    def reading(*sources):
        return spec(features=[pj.Latest(name=f"x{i}", source=source, by="shop") for i, source in enumerate(sources)])

    (found,) = pj.diff(reading(slow, fast, slow), reading(fast, fast, slow)).loosened
    assert (found.subject, found.change) == ("the source `fast`", "has lost its arrival_time: `seen` -> none")
    assert pj.diff(reading(slow, fast), reading(slow, fast)).loosened == []


def test_a_renamed_feature_cannot_hide_a_shorter_lag():
    old, new = spec({"lag": None}, {"lag": "2d"}), spec({"lag": None}, {"name": "cost", "lag": "1h"})
    assert "shorter lag than any feature did: 2d -> 1h" in pj.diff(old, new).loosened[0].change


def test_a_renamed_label_cannot_hide_a_shorter_wait():
    (found,) = pj.diff(spec(), spec(label={"name": "win", "known_after": "1d"})).loosened
    assert (found.subject, found.change) == ("the label `win`", "has a shorter known_after: 7d -> 1d")


def test_other_windows_cannot_hide_a_shorter_lag():
    def counting(windows, lag):
        sold = spec().features[-1]
        return spec(features=[sold, pj.Window(**dict(sold) | {"name": "slow", "window": windows, "lag": lag})])

    (found,) = pj.diff(counting(["7d"], "2d"), counting(["14d"], "1d")).loosened
    assert (found.subject, found.change) == ("`slow`", "has a shorter lag: 2d -> 1d")


@pytest.mark.parametrize(
    ("edit", "says"),
    [({"name": "approvals", "data": "approvals.csv"}, "are now rows of `approvals`"), ({"record_id": ()}, "record_id")],
)
def test_decisions_that_may_be_later_rows_are_found(edit, says):
    stated = {"name": "asked", "data": "asked.csv", "event_time": "at", "arrival_time": "seen", "record_id": "id"}
    old, new = (spec(decisions={"source": pj.Source(**stated | own)}) for own in ({}, edit))
    (found,) = pj.diff(old, new).loosened
    assert (found.subject, says in found.change) == ("the decisions", True)


def test_columns_are_added_removed_and_redefined_through_what_they_build_on():
    old, edited = spec(), spec(feature={"max_age": "9d"})
    new = edited.model_copy(update={"features": (*edited.features[:2], pj.Derived(name="half", value="biggest / 2"))})
    changes = {each.name: each.change for each in pj.diff(old, new).columns}
    assert changes == {"biggest": "redefined", "double": "redefined", "half": "added", "sold": "removed"}
    same = pj.diff(old, pj.FeatureSet.model_validate_json(old.model_dump_json()))
    assert (same.columns, same.options, same.loosened, same.values) == ([], [], [], None)


def test_a_table_of_the_first_release_can_be_compared():
    stored = Path(__file__).parents[1] / "stored" / "format_1.parquet"
    recorded = json.dumps(pj.load(stored).manifest["spec"]).replace('{"in_memory": "DataFrame"}', '"rows.csv"')
    found = pj.diff(stored, pj.FeatureSet.model_validate_json(recorded.replace('"1h"', '"5m"')))
    assert [each.change for each in found.loosened] == ["has a shorter lag: 1h -> 5m"]
    assert pj.diff(stored, stored).values.changed["before"] == 0


def test_a_file_that_is_no_spec_says_so(tmp_path):
    (tmp_path / "spec.json").write_text("{}", encoding="utf-16")
    with pytest.raises(pj.PitjoinError, match=r"cannot read the spec in .*spec\.json: Invalid JSON"):
        pj.diff(tmp_path / "spec.json", spec())


def test_a_users_text_stays_text_in_markdown():
    name = "a`<img src=x> [b](c) @team #1\n# d"
    markdown = pj.diff(spec(), spec(features=[*spec().features, pj.Derived(name=name, value="1")])).to_markdown()
    (line,) = (line for line in markdown.splitlines() if line.startswith("- "))
    assert line.startswith(r"- `a`\<img src=x> \[b\](c) @&#8288;team \#&#8288;1\\n\#&#8288; d")


@pytest.mark.parametrize("name", ["a`https:``//example.com", "a`www``.example.com", "`> quoted", "a` `` `<b>"])
def test_backticks_cannot_piece_markup_together(name):
    markdown = pj.diff(spec(), spec(features=[*spec().features, pj.Derived(name=name, value="1")])).to_markdown()
    outside_code = re.sub("`[^`]+`", "code", markdown)
    assert not re.search(r"`|://|www\.|- >|(?<!\\)<", outside_code)


@pytest.mark.slow
def test_with_data_it_gives_the_fraction_of_each_column_that_changed(tmp_path):
    shop = Warehouse(tmp_path, days=10)
    old, new = (shop.spec(shop.window(window=window), pj.Column(name="size")) for window in ("3d", "2d"))
    fewer = new.decisions.model_copy(update={"where": "id >= 5"})
    before, after = (pj.build(each).to_pandas().query("id >= 5").spend for each in (old, new))
    pj.update(old, shop.table)
    values = pj.diff(shop.table, new.model_copy(update={"decisions": fewer}), data=True).values
    assert values.changed == {"spend": pytest.approx((before != after).mean()), "size": 0}
    assert (values.paired_rows, values.removed_rows, values.added_rows) == (25, 5, 0)
    assert 0 < values.changed["spend"] < 1


def test_the_command_fails_on_loosening_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lag in {"old": "1d", "new": "1h"}.items():
        (tmp_path / f"{name}.json").write_text(spec({"lag": lag}).model_dump_json())
    passed = command("diff", "old.json", "new.json", "--json")
    failed = command("diff", "old.json", "new.json", "--markdown", "--fail-on-loosening")
    assert (passed.exit_code, json.loads(passed.stdout)["loosened"][0]["columns"]) == (0, ["biggest", "double"])
    assert failed.exit_code == 1
    assert "- the source `prices` has a shorter lag: 1d -> 1h (in `biggest`, `double`)" in failed.stdout
