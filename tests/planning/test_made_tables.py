"""Made tables over data that a written case cannot hold: text files, narrow types, and rows to score."""

from datetime import datetime

import pyarrow as pa
import pytest
from cases import CASES, Table, error_codes, feature_set

import pitjoin as pj

ONE = datetime(2024, 3, 1, 1)


def source(name, data, **fields):
    return pj.Source(name=name, data=data, event_time="t", lag="0s", **fields)


def spec_of(asked, *features):
    decisions = pj.Decisions(source=asked, horizon="1d")
    return pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["asked", "a", "b"], features=features)


def latest_in_union(first, second, keys):
    asked = source("asked", {"k": keys, "t": [datetime(2024, 3, 1, 9)] * len(keys)})
    both = pj.Union(name="both", sources=[source("a", first), source("b", second)])
    return spec_of(asked, pj.Latest(name="v", source=both, by="k"))


@pytest.mark.parametrize(
    ("second", "wanted"),
    [("7,2024-03-01 02:00,\n", ["hi", None]), ("", ["hi", None]), ("7,2024-03-01 02:00,ho\n", ["hi", "ho"])],
    ids=["a blank column", "no rows", "ids that look like numbers"],
)
def test_text_files_unite_whatever_types_their_values_suggest(second, wanted, tmp_path):
    (tmp_path / "a.csv").write_text("K,T,V\n007,2024-03-01 01:00,hi\n")
    (tmp_path / "b.csv").write_text(f"k,t,v\n{second}")
    spec = latest_in_union(tmp_path / "a.csv", tmp_path / "b.csv", ["007", "7"])
    assert pj.build(spec).to_arrow()["v"].to_pylist() == wanted


def test_an_integer_keeps_its_digits_beside_a_narrow_float():
    whole = pa.table({"k": ["a"], "t": [ONE], "v": [2**24 + 1]})
    narrow = pa.table({"k": ["b"], "t": [ONE], "v": pa.array([1.5], pa.float32())})
    assert pj.build(latest_in_union(whole, narrow, ["a", "b"])).to_arrow()["v"].to_pylist() == [2**24 + 1, 1.5]


def test_without_data_a_wide_part_does_not_answer_for_another_parts_column():
    parts = [source("a", "a.parquet", with_row=["k"]), source("b", "b.parquet", with_row=["k", "till"])]
    both = pj.Union(name="both", sources=parts)
    listed, unlisted = (spec_of(parts[0], pj.Latest(name=name, source=both, by="k")) for name in ("till", "status"))
    assert pj.validate(listed, data=False).ok
    assert error_codes(pj.validate(unlisted, data=False).findings) == {"missing-lag"}


@pytest.mark.parametrize(("kind", "zone"), [("us", None), ("date", "Asia/Tokyo"), ("us_utc", "Asia/Tokyo")])
def test_rows_that_are_scored_at_a_time_need_no_time_of_their_own(kind, zone):
    asked = source("asked", Table.parse(f"k:text t:{kind}; a 24").to_arrow(), with_row=["k"], timezone=zone)
    prices = pj.Source(name="a", data={"k": ["a", "b"], "price": [1, 2]}, static="prices are fixed")
    priced = pj.Enrich(name="priced", source=asked, features=[pj.Latest(name="price", source=prices, by="k")])
    scored = pj.build(spec_of(priced, pj.Column(name="price")), decisions=[{"k": "b"}], at="2024-03-05T03:00")
    assert scored.to_arrow()["price"].to_pylist() == [2]


def test_a_table_that_doubles_at_each_step_is_refused_before_its_json_is_too_long():
    def nested(depth):
        table = source("a", "a.parquet")
        for step in range(depth):
            table = pj.Enrich(
                name=f"e{step}", source=table, features=[pj.Latest(name=f"v{step}", source=table, by="k")]
            )

    nested(13)
    with pytest.raises(ValueError, match="fewer `Enrich` steps"):
        nested(14)


def test_todays_state_is_noticed_under_a_computed_key():
    state = Table.parse("k:text t:us v:int" + "".join(f"; K{key} {key % 9}.5 1" for key in range(100)))
    asked = Table.parse("k:text t:us" + "".join(f"; k{key} 5" for key in range(100)))
    copy = pj.Derived(name="id", value="k")
    renamed = pj.Enrich(name="renamed", source=source("a", state.to_arrow()), features=[copy])
    people = pj.Rollup(name="people", source=renamed, by={"k": "lower(id)"}, columns={"v": "max(v)"})
    spec = spec_of(source("asked", asked.to_arrow()), pj.Latest(name="v", source=people, by="k"))
    assert error_codes(pj.validate(spec).findings) == {"history-lost"}


def test_explain_leaves_out_the_day_that_a_groups_decision_did_not_see():
    spec = feature_set(CASES["a_group_that_is_decided_later_does_not_see_the_rest_of_that_day"])
    assert "Used: 3 rows" in str(pj.explain(spec, "spend", 0))
