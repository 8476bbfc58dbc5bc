"""Whatever stops an update, the folder is the old table or the new one, and nothing else in it is lost."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pandas as pd
import pyarrow.parquet as pq
import pytest
from warehouse import Warehouse, contents, day, reasons

import pitjoin as pj

pytestmark = pytest.mark.slow
KILLED_AT_THE_THIRD_BATCH = """
import os, signal, sys
import pitjoin as pj
from pitjoin.updating import computing

def progress(stage, batches=[]):
    batches += [stage] if stage.startswith("computing") else []
    if len(batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

computing.FEWEST_ROWS_AT_ONCE, computing._SECONDS_WORTH_SAVING = 1, float("inf")
pj.update(pj.FeatureSet.model_validate_json(sys.argv[1]), sys.argv[2], progress=progress)
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    shop = Warehouse(tmp_path_factory.mktemp("filled"), days=16)
    shop.fill(shop.spec())
    return shop.table


@pytest.fixture
def shop(tmp_path, filled):
    """A table that is one day behind, and has an old month to correct."""
    shop = Warehouse(tmp_path, days=16)
    shutil.copytree(filled, shop.table)
    shop.add_day()
    shop.remove("sales", day(2))
    return shop


def before_each_call(monkeypatch, names, action):
    def preceded(call):
        return lambda *arguments, **options: (action(), call(*arguments, **options))[1]

    for name in names:
        monkeypatch.setattr(os, name, preceded(getattr(os, name)))


def test_at_every_step_the_folder_is_the_old_table_or_the_new_one(shop, monkeypatch):
    old, seen = contents(shop.table), []
    with monkeypatch.context() as patch:
        steps = ["link", "unlink", "mkdir", "rmdir", "rename", "replace", "fsync", "chmod"]
        before_each_call(patch, steps, lambda: seen.append(contents(shop.table)))
        pj.update(shop.spec(), shop.table)
    new = contents(shop.table)
    assert new != old
    assert seen == [old] * seen.count(old) + [new] * seen.count(new)
    assert min(seen.count(old), seen.count(new)) > 1


@pytest.mark.parametrize("failing", range(4))
def test_a_full_disk_leaves_the_old_table_and_nothing_else(shop, monkeypatch, failing):
    old, calls = contents(shop.table), count()

    def fill_up():
        if next(calls) >= failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    before_each_call(monkeypatch, ["fsync"], fill_up)
    with pytest.raises(pj.PitjoinError, match="table: there is no space left"):
        pj.update(shop.spec(), shop.table)
    assert contents(shop.table) == old
    assert sorted(os.listdir(shop.folder)) == ["sales", "table", "visits"]  # noqa: PTH208


def test_a_second_update_waits_and_then_has_nothing_to_do(shop):
    started, waiting = threading.Event(), threading.Event()

    def hold(stage):
        started.set()
        assert waiting.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(pj.update, shop.spec(), shop.table, progress=hold)
        assert started.wait(60)
        second = pj.update(shop.spec(), shop.table, progress=lambda stage: "waiting" in stage and waiting.set())
    assert (first.result().changed, second.changed) == (True, False)
    assert not shop.update(shop.spec()).changed


def test_a_first_fill_that_is_killed_goes_on_where_it_stopped(tmp_path):
    shop = Warehouse(tmp_path, days=24)
    spec = shop.spec(label=shop.outcome())
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_BATCH, spec.model_dump_json(), shop.table])
    assert (killed.returncode, shop.table.exists()) == (-signal.SIGKILL, False)
    shop.add_day()
    resumed = shop.update(shop.spec(label=shop.outcome()))
    assert ("an earlier update stopped before these days", 0, 14, None) in reasons(resumed)
    assert resumed.rows_computed < resumed.rows
    assert sorted(os.listdir(tmp_path)) == ["sales", "table", "visits"]  # noqa: PTH208


def test_a_table_that_was_loaded_before_an_update_says_that_it_is_replaced(shop):
    loaded = pj.load(shop.table)
    pj.update(shop.spec(), shop.table)
    with pytest.raises(pj.PitjoinError, match="has been replaced"):
        loaded.to_arrow()


def test_a_link_stays_a_link_and_the_folder_keeps_its_mode(shop):
    shop.table.chmod(0o750)
    (link := shop.folder / "link").symlink_to(shop.table)
    pj.update(shop.spec(), link)
    assert (link.is_symlink(), shop.table.stat().st_mode & 0o777, len(pd.read_parquet(link))) == (True, 0o750, 51)


@pytest.mark.parametrize("name", ["notes.txt", "2023-12.parquet"])
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_folder_that_holds_anything_else_is_refused(shop, name, when):
    def put(stage=""):
        (shop.table / name).write_text("mine")

    old = contents(shop.table)
    if when == "before":
        put()
    with pytest.raises(pj.PitjoinError, match=f"it holds {name}, which `update` did not write"):
        pj.update(shop.spec(), shop.table, progress=put if when == "during" else None)
    assert contents(shop.table) == old | {name: b"mine"}


@pytest.mark.parametrize(
    ("output", "name", "refusal"),
    [
        ("table", "other", "it holds `shops`, not `other`"),
        ("sales", "shops", "which `update` did not write"),
        ("sales/table", "shops", "would be read as part of the input"),
        ("sales/2024-01-20.parquet", "shops", "it is a file"),
        ("absent/table", "shops", "there is no folder"),
    ],
)
def test_an_output_that_is_not_this_table_is_refused(shop, output, name, refusal):
    held = sorted(shop.folder.rglob("*"))
    with pytest.raises(pj.PitjoinError, match=refusal):
        pj.update(shop.spec(name=name), shop.folder / output)
    assert sorted(shop.folder.rglob("*")) == held


@pytest.mark.parametrize(("edit", "refusal"), [({"layout": 2}, "has layout 2"), ({"parts": 3}, "is damaged")])
def test_a_newer_or_damaged_layout_is_refused(shop, edit, refusal):
    path = shop.table / "_manifest.parquet"
    metadata = pq.read_metadata(path).metadata
    metadata[b"pitjoin.update"] = json.dumps(json.loads(metadata[b"pitjoin.update"]) | edit)
    pq.write_table(pq.read_table(path).replace_schema_metadata(metadata), path)
    with pytest.raises(pj.PitjoinError, match=refusal):
        pj.update(shop.spec(), shop.table)
