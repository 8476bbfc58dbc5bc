"""A built table, its manifest, and the files that earlier releases wrote."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import pitjoin as pj

BIG = 2**53 + 1
HOURS = pd.date_range("2024-03-01", periods=24, freq="h").as_unit("us")


def small_spec(lag="1h"):
    rows = pd.DataFrame({"id": [1, 2, 3], "k": "a", "t": HOURS[[1, 5, 9]], "v": [BIG, 2, 3], "y": [True, False, None]})
    source = pj.Source(name="rows", data=rows, event_time="t", lag=lag)
    return pj.FeatureSet(
        name="small",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["id"]),
        allowed_sources=["rows"],
        features=[pj.Latest(name="before", source=source, by="k", value="v")],
        label=pj.Label(name="y", value="y", known_after="2h"),
    )


def test_the_manifest_says_what_each_column_is(tmp_path):
    built = pj.build(small_spec(), tmp_path / "train.parquet")
    manifest = json.loads(pq.read_metadata(tmp_path / "train.parquet").metadata[b"pitjoin"])
    assert manifest == built.manifest == pj.load(tmp_path / "train.parquet").manifest
    assert [(c["name"], c["role"], c["lag"], c["filled"]) for c in manifest["columns"]] == [
        ("id", "keep", None, 3),
        ("decision_time", "decision_time", None, 3),
        ("before", "feature", "1h", 2),
        ("y", "label", None, 2),
        ("label_known_at", "label_known_at", None, 3),
    ]
    assert (manifest["sources"]["rows"]["rows"], manifest["versions"]["duckdb"]) == (3, duckdb.__version__)


def test_the_hash_follows_the_meaning_of_the_spec():
    hour, minutes, other = (pj.build(small_spec(lag)).manifest["spec_hash"] for lag in ("1h", "60m", "2h"))
    assert hour == minutes != other


def test_other_libraries_get_every_digit():
    built = pj.build(small_spec())
    assert built.to_pandas()["before"][1] == pl.DataFrame(built)["before"][1] == BIG
    assert duckdb.sql("SELECT max(before) FROM built").fetchall() == [(BIG,)]
    features, label = built.xy()
    assert (list(features), label.name) == (["before"], "y")


def test_a_replaced_file_is_not_taken_for_the_one_that_was_built(tmp_path):
    first = pj.build(small_spec(), tmp_path / "train.parquet")
    pj.build(small_spec("5h"), tmp_path / "train.parquet")
    with pytest.raises(pj.PitjoinError, match="replaced"):
        first.to_arrow()


def test_a_later_format_is_refused(tmp_path):
    table = pj.build(small_spec()).to_arrow().replace_schema_metadata({"pitjoin": '{"format": 99}'})
    pq.write_table(table, tmp_path / "later.parquet")
    with pytest.raises(pj.PitjoinError, match="format 99"):
        pj.load(tmp_path / "later.parquet")


def test_a_file_of_format_1_opens_whole():
    """The file is never rewritten: it stands for those that users keep."""
    stored = pj.load(Path(__file__).parents[1] / "stored" / "format_1.parquet")
    assert stored.to_arrow().equals(pj.build(small_spec()).to_arrow())
    assert (stored.manifest["format"], stored.names("feature"), list(stored.xy()[0])) == (1, ["before"], ["before"])
    assert "The latest `v`" in pj.describe(stored).to_text()


def test_a_table_in_memory_is_fingerprinted_by_its_values():
    spec = small_spec()
    before = pj.build(spec).manifest["sources"]
    assert before == pj.build(small_spec()).manifest["sources"]
    spec.decisions.source.data.loc[1, "v"] = 9
    assert pj.build(spec).manifest["sources"] != before


def test_specs_can_be_compared_and_hashed_and_take_numpy_values():
    spec, source = small_spec(), small_spec().decisions.source
    assert len({spec, spec.model_copy(), small_spec()}) == 2
    window = pj.Window(name="n", source=source, by="k", aggregate="count", window="1d", per={"v": [source.data.v[0]]})
    assert [variant.name for variant in window.variants] == [f"n_{BIG}"]
