"""With its defaults, probe catches every planted leak and accuses no honest pipeline."""

import pkgutil
from importlib import import_module

import catalogue
import pytest

import pitjoin as pj

MODULES = [module.name for module in pkgutil.iter_modules(catalogue.__path__) if module.name.startswith("cases_")]
CASES = [case for module in MODULES for case in import_module(f"catalogue.{module}").CASES]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_probe_gives_the_right_verdict(case):
    spec, sources = case.setup()
    probe = pj.probe(case.code, spec, sources=sources)
    errors = {finding.code for finding in probe.findings if finding.severity == "error"}
    assert (set(probe.changed), errors) == (set(case.leaks), {case.error} - {None})
    assert probe.ok == (not case.leaks and not case.error)
    if case.through:
        change = probe.columns[case.leaks[0]]
        assert case.through in (change.source, f"{change.source}.{change.column}")
