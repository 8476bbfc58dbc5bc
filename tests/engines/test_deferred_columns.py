"""Where few rows serve many decisions, their values are copied only as the table is handed out."""

from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_columns_left_in_files import ROWS, START, check_against_sql, events, latest_of_each, saved, spec_over

import pitjoin as pj
from pitjoin.builds.execution import execute
from pitjoin.builds.job import started
from pitjoin.engines import local, memory
from pitjoin.engines.spill import SpillStore
from pitjoin.engines.sweep import sweeper, sweeping
from pitjoin.engines.sweep.payload import column
from pitjoin.engines.sweep.payload.choices import Choices

OFTEN = [(step * 37 % (3 * ROWS)) // 3 for step in range(3 * ROWS)]


def picks(source):
    windows = {"source": source, "by": "user", "window": "2d", "aggregate": ["first", "last3"]}
    return [
        *latest_of_each(source),
        *(pj.Window(name=name, value=name, where="small > 0", **windows) for name in ("double", "text")),
        pj.Derived(name="both", value="f5 || text_first"),
        pj.Window(name="alike", source=source, by={"text": "f5"}, aggregate="count", window="1d"),
    ]


@pytest.mark.parametrize("is_cramped", [False, True])
def test_every_type_is_what_sql_gives(tmp_path, monkeypatch, is_cramped):
    monkeypatch.setattr(sweeping, "GATHERED_ROWS", 250)
    monkeypatch.setattr(local, "FETCHED_BYTES", 20_000)
    if is_cramped:
        monkeypatch.setattr(local, "SPINE_FRACTION", 1e-9)
        monkeypatch.setattr(column, "WIDE_BYTES", 0)
        monkeypatch.setattr(memory, "MOST_BATCH_BYTES", 3000)
        monkeypatch.setattr(sweeper, "allowance", lambda limit, fraction: 10**6)
    check_against_sql(spec_over(saved(events(), tmp_path), picks, OFTEN))


def test_a_made_table_reads_them():
    def features(source):
        notes = pa.table({"user": [1, 2, 2], "note": ["a", "b", None], "at": [START] * 2 + [START + timedelta(4)]})
        noted = pj.Source(name="notes", data=notes, event_time="at", lag="0s", grain="instant")
        joined = pj.Enrich(name="joined", source=source, features=[pj.Latest(name="note", source=noted, by="user")])
        return [pj.Window(name="noted", source=joined, by="user", value="note", aggregate="count", window="3d")]

    check_against_sql(spec_over(events(), features, allowed=["notes"]))


def long_notes(source):
    return [pj.Latest(name="note", source=source, by="user")]


def test_the_results_are_never_stored(tmp_path, monkeypatch):
    stored, put = [], SpillStore.put
    monkeypatch.setattr(SpillStore, "put", lambda store, table: stored.append(table.nbytes) or put(store, table))
    notes = pa.table({"user": range(5), "at": [START - timedelta(1)] * 5, "note": [c * 10_000 for c in "abcde"]})
    pj.build(spec_over(notes, long_notes, OFTEN), tmp_path / "table.parquet", engine="sweep")
    assert pq.read_table(tmp_path / "table.parquet")["note"].to_pylist() == ["abcde"[h % 5] * 10_000 for h in OFTEN]
    assert sum(stored) < len(OFTEN) * 10_000 / 20


def test_narrow_values_that_were_spilled_are_copied_at_once(monkeypatch):
    monkeypatch.setattr(local, "SPINE_FRACTION", 1e-9)
    monkeypatch.setattr(Choices, "deferred", None)
    notes = pa.table({"user": range(5), "at": [START - timedelta(1)] * 5, "note": list("abcde")})
    built = pj.build(spec_over(notes, long_notes, OFTEN), engine="sweep")
    assert built.to_arrow()["note"].to_pylist() == ["abcde"[hour % 5] for hour in OFTEN]


def test_parts_are_short_where_the_long_values_lie(monkeypatch):
    monkeypatch.setattr(memory, "MOST_BATCH_BYTES", 20_000)
    monkeypatch.setattr(local, "FETCHED_BYTES", 100_000)
    notes = pa.table({"user": [0, 1], "at": [START - timedelta(1)] * 2, "note": ["a" * 10_000, "b"]})
    with started(spec_over(notes, long_notes, [0] * 50 + [1] * 2000), engine="sweep", threads=1) as job:
        sizes = [part.nbytes for part in execute(job).parts()]
    assert sum(sizes) > 500_000
    assert max(sizes) < 130_000
