"""Whatever the spec, the reports agree with the table that it builds."""

import pytest
from cases import feature_set
from explained_rows import check_explanations
from hypothesis import given, reject
from strategies import cases, examples

import pitjoin as pj

pytestmark = pytest.mark.slow


def built(case):
    spec = feature_set(case)
    try:
        return spec, pj.build(spec).to_arrow()
    except pj.PitjoinError:
        reject()


@examples(5)
@given(cases())
def test_a_value_follows_from_the_rows_that_explain_lists(case):
    spec, table = built(case)
    check_explanations(spec, [len(table) * 2 // 3])


@examples(4)
@given(cases())
def test_audit_finds_a_leak_wherever_compare_does(case):
    spec, table = built(case)
    comparison = pj.compare(spec)
    assert comparison.as_of.schema == table.schema
    assert all(bool(leak.through) == bool(leak.careful.rows) for leak in comparison.leaks.values())
    verdicts = {name: column.verdict for name, column in pj.audit(comparison.careful, spec).columns.items()}
    wanted = {name: "leak" if leak.careful.rows else "verified" for name, leak in comparison.leaks.items()}
    assert wanted.items() <= verdicts.items() or not len(table)
