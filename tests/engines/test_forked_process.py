"""The connections that outlive a build do no harm to a process that is forked after it."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os
import pyarrow as pa
from pitjoin.engines.sweep.values import Values
from pitjoin.specs.expressions import parse

def use_them():
    assert parse(f"x + {os.getpid()}", {}).columns == ("x",)
    assert Values(pa.array([[2], [1], [2]])).ranks.tolist() == [1, 0, 1]

use_them()
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
use_them()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_exits_cleanly():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
