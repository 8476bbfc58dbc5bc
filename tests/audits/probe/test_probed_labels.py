"""probe on rare labels."""

import pytest
from cards import payments, spec_of

import pitjoin as pj


@pytest.mark.parametrize("seed", range(3))
def test_probe_catches_a_copy_of_a_rare_label(seed):
    spec = spec_of(payments(1000, seed), label="loss > 200")
    assert pj.probe("SELECT id, loss > 200 AS flag FROM p", spec).changed == ["flag"]


def test_probe_passes_an_honest_interval():
    assert pj.probe("SELECT id, t - lag(t) OVER (ORDER BY t) AS gap FROM p", spec_of(payments(30))).ok
