"""The quick run, DuckDB's reuse, and the rule that a test which skips in CI has failed, as all is installed there."""

import os
import signal
from contextlib import nullcontext
from unittest.mock import patch

import pytest
from duckdb_pool import pooled

from pitjoin.engines import memory
from pitjoin.storage.runtime.database import Database

TEST_STRIDE, CASE_STRIDE = 5, 13
"""The second is prime, so that the cases of a quick run take turns on the engines."""


def pytest_addoption(parser):
    help = f"a cross-section: one in {TEST_STRIDE} of each file's tests that are not slow, on one case in {CASE_STRIDE}"
    parser.addoption("--quick", action="store_true", help=help)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    files = {}
    for item in items:
        if not item.get_closest_marker("slow"):
            files.setdefault(item.path, {}).setdefault(item.originalname, []).append(item)
    chosen = (cases for tests in files.values() for cases in list(tests.values())[::TEST_STRIDE])
    kept = {item for cases in chosen for item in cases[::CASE_STRIDE]}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_configure():
    """A background job starts with Ctrl-C ignored, and would pass that on to every process that a test starts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def reuse_duckdb(request):
    """But not in the tests of storage, which are also about how DuckDB is started and stopped."""
    with nullcontext() if request.path.parent.name == "storage" else patch.object(Database, "_connect", pooled):
        yield


@pytest.fixture(autouse=True)
def same_room_in_any_order():
    """A build has less memory for each library that is loaded, which would depend on the tests that ran before it."""
    with patch.dict(memory.LATE_LIBRARIES, clear=True):
        yield


def fail_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"a skip fails in CI: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
