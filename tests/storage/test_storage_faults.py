"""Whatever goes wrong, the output is the old file or a whole new one, and nothing is left lying about."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin import PitjoinError
from pitjoin.storage.output.writing import replacing
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and locks")
WRITER = """
import sys
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.output.writing import replacing

with Database() as database, replacing("out/train") as temporary:
    temporary.write_text("half")
    print(flush=True)
    sys.stdin.readline()
    temporary.write_text("theirs")
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    for folder in ("out", "scratch", "events"):
        (tmp_path / folder).mkdir()
    (tmp_path / "out/train").write_text("old")
    pq.write_table(pa.table({"v": [1]}), tmp_path / "events/a.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)
    return tmp_path


@pytest.fixture
def writer(here):
    """Another process, stopped halfway through writing."""
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def write(path, inputs=()):
    with Database(), replacing(path, inputs) as temporary:
        temporary.write_text("ours")


def leftovers(folder):
    return [path.name for path in folder.glob("*/.*")]


@posix
@pytest.mark.slow
def test_kill_leaves_the_old_file_and_the_next_run_cleans_up(here, writer):
    writer.kill()
    writer.wait()
    assert (here / "out/train").read_text() == "old"
    assert len(leftovers(here)) == 2
    write("out/other")
    assert leftovers(here) == []


@pytest.mark.slow
def test_two_writers_to_one_path_each_leave_a_whole_file(here, writer):
    write("out/train")
    assert (here / "out/train").read_text() == "ours"
    writer.communicate(b"\n")
    assert (writer.returncode, (here / "out/train").read_text(), leftovers(here)) == (0, "theirs", [])


@posix
def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(here):
    with pytest.raises(KeyboardInterrupt), Database() as database, replacing("out/train"):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        database.run("SELECT sum(hash(range)) FROM range(10_000_000_000)")
    assert ((here / "out/train").read_text(), leftovers(here)) == ("old", [])


def test_replacing_keeps_a_link_and_the_old_permissions(here):
    (here / "latest").symlink_to("out/train")
    (here / "out/train").chmod(0o600)
    write("latest")
    assert (here / "latest").is_symlink()
    assert ((here / "out/train").read_text(), (here / "out/train").stat().st_mode & 0o777) == ("ours", 0o600)


@pytest.mark.parametrize(
    ("path", "cause"),
    [("nowhere/train", "no folder nowhere"), ("out", "a folder"), ("new/", "a folder"), ("s3://a/b", "not a URL")],
)
def test_output_that_cannot_be_written_is_refused(here, path, cause):
    with pytest.raises(PitjoinError, match=cause):
        write(path)


@pytest.mark.parametrize(
    ("source", "output", "refused"),
    [
        ("events/a.parquet", "out/../events/a.parquet", True),
        ("events/a.parquet", "link.parquet", True),
        ("events/a.parquet", "events/b.parquet", False),
        ("events", "events/b.parquet", True),
        ("events", "events/report.html", False),
        ("events/*.parquet", "events/b.parquet", True),
        ("events/a*.parquet", "events/b.parquet", False),
        ("**/*.parquet", "out/b.parquet", True),
        ("*/*.parquet", "b.parquet", False),
        ("even*", "events/b.parquet", True),
    ],
)
def test_output_may_not_be_or_become_an_input(here, source, output, refused):
    (here / "link.parquet").hardlink_to(here / "events/a.parquet")
    with Database() as database:
        inputs = open_table(database, source, "events").inputs
    if refused:
        with pytest.raises(PitjoinError, match="input"):
            write(output, inputs)
    else:
        write(output, inputs)
    assert ((here / output).exists() and (here / output).read_bytes() == b"ours") != refused


CHANGES = {
    "rewritten": lambda folder: pq.write_table(pa.table({"v": [2, 3]}), folder / "a.parquet"),
    "added": lambda folder: pq.write_table(pa.table({"v": [2]}), folder / "b.parquet"),
    "removed": lambda folder: (folder / "a.parquet").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_source_that_changes_is_noticed(here, change):
    with Database() as database:
        table = open_table(database, "events", "events")
        table.check_unchanged()
        CHANGES[change](here / "events")
        with pytest.raises(PitjoinError, match="events changed while it was being read"):
            table.check_unchanged()


def test_query_that_fails_on_a_changed_source_blames_the_change(here):
    with pytest.raises(PitjoinError, match="changed while"), Database() as database:
        table = open_table(database, "events", "events")
        (here / "events/a.parquet").write_text("half a file")
        database.rows(f"FROM {table.sql}")


def test_duckdb_error_does_not_leave_the_block_raw():
    with pytest.raises(PitjoinError, match="Could not convert") as refusal, Database() as database:
        database.run("SELECT 'a'::INT AS our_own_sql")
    assert "our_own_sql" not in str(refusal.value)


@pytest.mark.parametrize("limit", ["lots", "2 GiBs", "-1GB", "399MB", "80%", 0, True])
def test_bad_memory_limit_is_refused(limit):
    with pytest.raises(PitjoinError, match="memory limit"):
        Database(limit)


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_bad_thread_count_is_refused(threads):
    with pytest.raises(PitjoinError, match="threads"):
        Database(threads=threads)


def test_defaults_follow_what_duckdb_finds_in_the_container(monkeypatch):
    connect, found = duckdb.connect, {"memory_limit": "800MiB", "threads": 1}
    monkeypatch.setattr(duckdb, "connect", lambda config: connect(config=found | config))
    with Database() as database:
        assert (database.memory_limit, database.threads) == (500 * 2**20, 1)
        assert database.value("SELECT current_setting('memory_limit')") == "154.6 MiB"


@pytest.mark.parametrize("output", ["out/train", "out/new"])
def test_full_temporary_disk_is_not_blamed_on_the_output(here, output):
    with pytest.raises(PitjoinError, match=r"(?s)temporary files in .*scratch.*TMPDIR"), Database(), replacing(output):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert ((here / "out/train").read_text(), leftovers(here)) == ("old", [])


@pytest.mark.slow
def test_csv_larger_than_an_odd_memory_limit_is_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("pitjoin.storage.runtime.limits.LEAST_MEMORY", 0)
    with Database(70_000_321, threads=2) as database:
        database.run(f"COPY (SELECT range AS id, repeat('x', 100) FROM range(300_000)) TO '{tmp_path}/a.csv'")
        table = open_table(database, tmp_path / "a.csv", "a")
    assert table.rows == 300_000
    assert table.standalone, "DuckDB should have read the file as it stands"


@pytest.mark.parametrize("filling", [b"\xff", b"\0"])
def test_damaged_parquet_page_is_an_error_that_names_its_source_and_file(here, filling):
    pq.write_table(pa.table({"v": range(100)}), "events/b.parquet")
    start = pq.read_metadata("events/b.parquet").row_group(0).column(0).data_page_offset
    with Path("events/b.parquet").open("r+b") as file:
        file.seek(start)
        file.write(filling * 20)
    with pytest.raises(PitjoinError, match=r"`payments`: cannot read events.b\.parquet") as refusal:
        read_table("events", "payments")
    assert refusal.value.findings[0].message.isprintable()


@pytest.mark.parametrize("scored", [False, True])
def test_parquet_page_that_cannot_be_unpacked_is_not_blamed_on_a_feature(here, scored):
    pq.write_table(pa.table({"t": pa.array(range(1000), pa.timestamp("s")), "v": range(1000)}), "b.parquet")
    shutil.copy("b.parquet", "whole.parquet")
    with Path("b.parquet").open("r+b") as file:
        file.seek(pq.read_metadata("b.parquet").row_group(0).column(1).data_page_offset - 900)
        file.write(b"\xff" * 40)
    events = pj.Source(name="events", data="whole.parquet" if scored else "b.parquet", event_time="t", lag="0s")
    total = pj.Window(name="total", source=events, by=[], value="v * 2", aggregate="sum", window="1d")
    features = [total, pj.Column(name="twice", value="v * 2")]
    decisions = pj.Decisions(source=events, horizon="1d")
    spec = pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["events"], features=features)
    with pytest.raises(PitjoinError, match=r"unusable-input.*b\.parquet"):
        pj.build(spec, decisions="b.parquet" if scored else None)


def test_a_traceback_spells_out_the_control_characters_of_a_refusal():
    with pytest.raises(PitjoinError, match=r"no file matches \\x1b\[2J"):
        read_table("\x1b[2J.csv", "events")


@posix
def test_duckdb_that_cannot_spill_is_not_blamed_on_the_file_that_it_loads(here):
    resource = pytest.importorskip("resource")
    (here / "a.csv").write_text("v\n" + f"{'x' * 1000}\n" * 30_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(PitjoinError, match=r"(?s)input\]: Could not write.*TMPDIR"), ExitStack() as stack:
        database = stack.enter_context(Database("400MB", threads=1))
        database.run("SET memory_limit = '40MB'")
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        open_table(database, "a.csv", "events")
