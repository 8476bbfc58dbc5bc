"""How the sweep's loops are compiled and kept, and that they stay within their arrays."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest
from test_sweep import check, draw, sweep

from pitjoin.engines.sweep import matching
from pitjoin.engines.sweep.index import Index
from pitjoin.engines.sweep.kernels import compiling
from pitjoin.storage.runtime.database import Database

KERNEL = """
import math, sys, numpy as np
import borrowed
from borrowed import STEP, shifted
from pitjoin.engines.sweep.kernels.compiling import ANNOUNCE, Floats, kernel

@kernel
def total(count: int, values: Floats) -> float:
    found = 0.0
    for row in range(count):
        found += shifted(values[row]) * STEP + borrowed.EXTRA + math.exp2(values[row]) / values[0]
    return found

ANNOUNCE.set(lambda stage: print("compiled"))
print(total(2, np.array([1.0, 2.0])), "numba" in sys.modules)
"""
BORROWED = """
from pitjoin.engines.sweep.kernels.compiling import helper
STEP, EXTRA, SHIFT = 10, 100, 1

@helper
def shifted(value: float) -> float:
    return value + SHIFT
"""
COMPILED, LOADED = ["compiled", "256.0 True"], ["256.0 False"]


def kernels():
    """Each kernel, with its module and its name there."""
    package = sys.modules[compiling.__package__]
    modules = [import_module(f"{package.__name__}.{each.name}") for each in iter_modules(package.__path__)]
    return [
        (module, name, value)
        for module in modules
        for name, value in vars(module).items()
        if module is not compiling and hasattr(value, "__wrapped__")
    ]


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


@pytest.mark.slow
def test_no_kernel_reaches_outside_its_arrays(monkeypatch):
    for module, name, kernel in kernels():
        monkeypatch.setattr(module, name, interpreted(kernel.__wrapped__))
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


@pytest.fixture
def run(tmp_path):
    """Runs KERNEL in a new process whose home is `tmp_path`, and gives the lines that it prints."""
    (tmp_path / "borrowed.py").write_text(BORROWED)
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "PITJOIN_", "XDG_"))}

    def run(**settings):
        environment = plain | {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)} | settings
        return subprocess.check_output([sys.executable, "-Bc", KERNEL], env=environment, text=True).splitlines()

    return run


@pytest.mark.slow
def test_a_kernel_is_kept_in_the_users_cache_and_compiled_again_only_if_its_file_is_damaged(run, tmp_path):
    assert run() == COMPILED and run() == LOADED
    (file,) = (tmp_path / ".cache" / "pitjoin").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert run() == COMPILED


@pytest.mark.slow
def test_processes_can_share_an_empty_cache(run):
    with ThreadPoolExecutor() as pool:
        assert all(lines in (COMPILED, LOADED) for lines in pool.map(lambda _: run(), range(3)))
    assert run() == LOADED


@pytest.mark.slow
def test_a_kernel_runs_when_the_cache_cannot_be_written(run, tmp_path):
    assert run(PITJOIN_CACHE_DIR=str(tmp_path / "borrowed.py" / "cache")) == COMPILED


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{"NUMBA_DISABLE_JIT": "1"}, {"NUMBA_OPT": "0"}])
def test_numbas_debugging_settings_leave_results_as_they_are(run, setting):
    assert run(**setting) == COMPILED


@pytest.mark.slow
def test_every_kernel_is_stored_as_code_that_needs_nothing_of_numba():
    """A kernel that raises or allocates fails here, and so does a release of Numba that adds calls of its own."""
    for _, name, kernel in kernels():
        assert type(compiling._load(kernel.__wrapped__).owner).__name__ == "ExecutionEngine", name


@pytest.mark.slow
def test_code_that_still_needs_numba_runs_and_is_not_stored(tmp_path, monkeypatch):
    def total(count: int) -> float:
        return np.ones(count).sum()

    monkeypatch.setenv("PITJOIN_CACHE_DIR", str(tmp_path))
    assert compiling.kernel(total)(7) == 7
    assert not list(tmp_path.iterdir())


def cache_key(monkeypatch, borrowed=BORROWED, kernel=KERNEL):
    monkeypatch.setattr(compiling, "_helpers", [])
    monkeypatch.setitem(sys.modules, "borrowed", type(sys)("borrowed"))
    exec(borrowed, vars(sys.modules["borrowed"]))
    exec(kernel.partition("ANNOUNCE.set")[0], names := {})
    return compiling._cache_key(names["total"].__wrapped__)


@pytest.mark.parametrize(
    "edit",
    [("10,", "11,"), ("100", "101"), (" 1\n", " 2\n"), ("+ SHIFT", "- SHIFT"), ("0.0", "0.5"), ("Floats", "Longs")],
)
def test_the_cache_key_follows_the_kernel_and_all_that_it_imports(monkeypatch, edit):
    edited = cache_key(monkeypatch, BORROWED.replace(*edit), KERNEL.replace(*edit))
    assert cache_key(monkeypatch) == cache_key(monkeypatch) != edited


def test_the_cache_key_follows_the_compiler_its_settings_and_the_processor(monkeypatch):
    monkeypatch.setattr(compiling, "_toolchain", compiling._toolchain.__wrapped__)
    keys = {cache_key(monkeypatch)}
    monkeypatch.setenv("NUMBA_LOOP_VECTORIZE", "0")
    keys.add(cache_key(monkeypatch))
    monkeypatch.setattr(compiling, "version", lambda package: "99")
    keys.add(cache_key(monkeypatch))
    monkeypatch.setattr(compiling, "_processor", lambda: ("generic", ""))
    assert len(keys | {cache_key(monkeypatch)}) == 4
