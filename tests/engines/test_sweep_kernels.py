"""How the sweep's loops are compiled and kept, and that they stay within their arrays."""

import os
import subprocess
import sys

import numpy as np
import pytest
from test_sweep import check, draw, sweep

from pitjoin.engines.sweep import matching
from pitjoin.engines.sweep.index import Index
from pitjoin.engines.sweep.kernels import compiling, dealing, folding, runs, tallying
from pitjoin.storage.runtime.database import Database

SCRIPT = """
import sys, numpy as np
from pitjoin.engines.sweep.kernels import compiling, runs
compiling.ANNOUNCE.set(print)
counts = np.zeros(3, np.int64)
runs.cover(1, np.array([1], np.int32), np.array([2], np.int32), 2, counts)
print(counts[:2], "numba" in sys.modules)
"""


class Bounded:
    """An array as a kernel has it: no length, no slices and no counting from the end."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        assert index >= 0
        return self.array[index].item()

    def __setitem__(self, index, value):
        assert index >= 0
        self.array[index] = value


def interpreted(function):
    return lambda *arguments: function(*(Bounded(a) if isinstance(a, np.ndarray) else a for a in arguments))


def test_no_kernel_reaches_outside_its_arrays(monkeypatch):
    for module in (dealing, folding, runs, tallying):
        for name, value in vars(module).items():
            if hasattr(value, "__wrapped__"):
                monkeypatch.setattr(module, name, interpreted(value.__wrapped__))
    monkeypatch.setattr(matching, "FEW_KEYS", 1)
    with Database(threads=1) as database:
        for seed in range(25):
            lookup, facts, decisions = draw(seed, "DOUBLE")
            database.register("facts", facts)
            check(lookup, facts, decisions, sweep(database, lookup, decisions))


@pytest.mark.parametrize("step", [1, 7, 2**32, 2**50 + 1])
def test_the_index_finds_its_own_keys_and_no_others(step):
    words = np.arange(-2000, 2000) * step
    assert Index(words[::2].copy()).find(words).tolist() == [-1 if i % 2 else i // 2 for i in range(4000)]


def test_a_full_index_still_turns_away_other_keys():
    assert Index(np.arange(8)).find(np.array([7, 8, -1, 2**40])).tolist() == [7, -1, -1, -1]


def run(cache):
    environment = os.environ | {"PITJOIN_CACHE_DIR": str(cache)}
    return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).splitlines()


def test_a_kernel_is_compiled_once_and_again_only_if_its_file_is_damaged(tmp_path):
    announced, result = run(tmp_path)
    assert announced.startswith("compiling") and result == "[0 1] True"
    assert run(tmp_path) == ["[0 1] False"]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert run(tmp_path) == [announced, result]


def test_code_is_kept_in_the_first_folder_that_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    unwritable, home = tmp_path / "file" / "package", tmp_path / "home"
    monkeypatch.setattr(compiling, "cache_folders", lambda: [unwritable])
    compiling._write("kernel.o", b"code")
    assert compiling._read("kernel.o") is None
    monkeypatch.setattr(compiling, "cache_folders", lambda: [unwritable, home])
    compiling._write("kernel.o", b"code")
    assert compiling._read("kernel.o") == b"code"
