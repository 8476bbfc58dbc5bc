import subprocess
import sys

import pytest

SCRIPT = """
import pitjoin as pj

def count(made, AnyTable):
    rows = pj.Source(name="rows", data="rows.csv", event_time="t", lag="0s")
    return pj.Window(name="n", source=rows, by=[], aggregate="count", window="1d")

print(count([], int).source.name)
"""


@pytest.mark.slow
def test_the_first_spec_of_a_process_ignores_its_callers_local_variables():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.stdout.strip() == "rows", result.stderr
