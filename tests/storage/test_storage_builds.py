"""Reading and faults, end to end: through `build` and the command."""

import os
import signal
import subprocess
import sys
from datetime import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
FEATURES = """
import pitjoin as pj

events = pj.Source(name="events", data="events.parquet", event_time="t", lag="0s")
spec = pj.FeatureSet(
    name="spend",
    decisions=pj.Decisions(source=events, horizon="1h"),
    allowed_sources=["events"],
    features=[pj.Window(name="spend", source=events, by="id", value="v", aggregate="sum", window="30d")],
)
"""


def spec(decisions, events):
    decisions = pj.Source(name="decisions", data=decisions, event_time="t", lag="0s", grain="instant")
    events = pj.Source(name="events", data=events, event_time="t", lag="0s", grain="instant")
    return pj.FeatureSet(
        name="spend",
        decisions=pj.Decisions(source=decisions, horizon="1h"),
        allowed_sources=["decisions", "events"],
        features=[pj.Window(name="spend", source=events, by="id", value="v", aggregate="sum", window="all")],
    )


def spend(*tables):
    return pj.build(spec(*tables)).to_arrow()["spend"].to_pylist()


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text("Spend\n\nID;T;V\n7;13.01.2024 09:00;1,5\n8;14.01.2024 09:00;2\n")
    (tmp_path / "decisions.csv").write_text("id,t\n7,2024-02-01 12:00\n8,2024-02-01 12:00\n")
    (tmp_path / "features.py").write_text(FEATURES)
    (tmp_path / "scratch").mkdir()
    (tmp_path / "train.parquet").write_text("old")
    return tmp_path


def write_events(rows):
    columns = "0 AS id, TIMESTAMP '2024-01-01' + to_seconds(range) AS t, hash(range) / 7 AS v"
    duckdb.connect().execute(f"COPY (SELECT {columns} FROM range({rows})) TO 'events.parquet'")


def start(*arguments, limit=None):
    def prepare():
        if limit:
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    return subprocess.Popen(
        [sys.executable, "-B", "-m", "pitjoin", "build", "features.py", "--engine", "sql", *arguments],
        env={**os.environ, "TMPDIR": os.path.realpath("scratch")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=prepare,
    )


def wait_for_its_temporary_folder(folder, process):
    while not any(folder.glob(".pitjoin-*")):
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.02)


def leftovers(folder):
    return list(folder.rglob(".pitjoin-*"))


@pytest.mark.parametrize("ids", [[7, 8], [7.0, 8.0], ["7", "8"]])
def test_csv_key_matches_a_number_or_text_key(here, ids):
    assert spend(pa.table({"id": ids, "t": [datetime(2024, 2, 1)] * 2}), "events.csv") == [1.5, 2]


def test_keys_of_two_csv_files_match_though_only_one_has_a_code(here):
    (here / "codes.csv").write_text("id,t\n007,2024-02-01\n7,2024-02-01\nA7,2024-02-01\nNA,2024-02-01\n")
    assert spend("codes.csv", "events.csv") == [0, 1.5, 0, 0]


def test_printed_sql_reads_a_csv_as_the_build_does(here, monkeypatch):
    script = pj.to_sql(spec("decisions.csv", "events.csv"))
    monkeypatch.chdir("scratch")
    assert [row[-1] for row in duckdb.connect().execute(script).fetchall()] == [1.5, 2]


def test_stream_survives_validate_and_then_build(here):
    streamed = spec(pa.table({"id": [8], "t": [datetime(2024, 2, 1)]}).to_reader(), "events.csv")
    assert pj.validate(streamed).ok
    assert pj.build(streamed).to_arrow()["spend"].to_pylist() == [2]


def test_build_refuses_to_write_over_its_source(here):
    before = (here / "events.csv").read_bytes()
    with pytest.raises(pj.PitjoinError, match="one of the inputs"):
        pj.build(spec("decisions.csv", "events.csv"), "./events.csv")
    assert (here / "events.csv").read_bytes() == before


def test_build_does_not_write_parquet_under_another_formats_name(here):
    (here / "notes.csv").write_text("mine")
    with pytest.raises(pj.PitjoinError, match="written as Parquet"):
        pj.build(spec("decisions.csv", "events.csv"), "notes.csv")
    assert (here / "notes.csv").read_text() == "mine"


def test_source_that_changes_during_a_build_leaves_the_old_output(here):
    def append(stage):
        with (here / "events.csv").open("a") as file:
            file.write("7;15.01.2024 09:00;1\n" if stage == "writing" else "")

    with pytest.raises(pj.PitjoinError, match=r"events\.csv changed"):
        pj.build(spec("decisions.csv", "events.csv"), "train.parquet", progress=append)
    assert ((here / "train.parquet").read_text(), leftovers(here)) == ("old", [])


@posix
@pytest.mark.slow
def test_ctrl_c_ends_the_command_quietly_and_leaves_the_old_output(here):
    write_events(100_000)  # the SQL engine joins each decision to every row before it, which would take minutes
    with start("-o", "train.parquet") as process:
        wait_for_its_temporary_folder(here, process)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, (here / "train.parquet").read_text(), leftovers(here)) == (130, "old", [])


@posix
@pytest.mark.slow
def test_after_a_kill_two_builds_at_once_leave_one_whole_file_and_nothing_else(here):
    write_events(100_000)
    with start("-o", "train.parquet") as process:
        wait_for_its_temporary_folder(here, process)
        process.kill()
    assert ((here / "train.parquet").read_text(), len(leftovers(here))) == ("old", 2)
    write_events(100)
    with start("-o", "train.parquet") as first, start("-o", "train.parquet") as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert (pq.read_table("train.parquet").num_rows, leftovers(here)) == (100, [])


@posix
@pytest.mark.slow
def test_full_disk_is_a_plain_error_and_leaves_the_old_output(here):
    write_events(500)
    with start("-o", "train.parquet", limit=2000) as process:
        errors = process.communicate()[1]
    assert "train.parquet: there is no space left" in errors and "Traceback" not in errors
    assert (process.returncode, (here / "train.parquet").read_text(), leftovers(here)) == (2, "old", [])


@pytest.mark.parametrize("engine", ["sql", "sweep"])
def test_a_collation_in_a_duckdb_file_changes_no_value(tmp_path, engine):
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.execute("""
            CREATE TABLE t (k VARCHAR COLLATE NOCASE, v VARCHAR COLLATE NOCASE, t TIMESTAMP);
            INSERT INTO t VALUES ('a', 'x', '2024-01-01 01:00'), ('a', 'X', '2024-01-01 02:00'),
                ('A', 'y', '2024-01-01 03:00'), ('a', 'z', '2024-01-01 04:00')""")
    source = pj.Source(name="t", data=tmp_path / "shop.duckdb", event_time="t", lag="0s")
    seen = pj.Window(name="seen", source=source, by="k", value="v", aggregate="count_distinct", window="1d")
    decisions = pj.Decisions(source=source, horizon="1h")
    spec = pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["t"], features=[seen])
    assert pj.build(spec, engine=engine).to_arrow()["seen"].to_pylist() == [0, 1, 0, 2]
