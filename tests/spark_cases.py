"""Holds a build on Spark to the same build on one machine."""

import os
import random
from dataclasses import replace

from cases import CASES, differences, plain

import pitjoin as pj

EVERY = os.environ.get("PITJOIN_SPARK") == "all"


def some_cases(count):
    """The names of this many written cases, or with PITJOIN_SPARK=all, of every one."""
    return list(CASES) if EVERY else random.Random(0).sample(sorted(CASES), count)


def outcome(spec, path=None, **options):
    """The table, or None; and the findings, whose sample rows may be any of those at fault."""
    try:
        built = pj.build(spec, path, **options)
        table, findings = built.to_arrow(), built.findings
        assert built.manifest["rows"] == len(table)
        assert [column["filled"] for column in built.manifest["columns"]] == [len(c.drop_null()) for c in table.columns]
    except pj.PitjoinError as refusal:
        table, findings = None, refusal.findings
    return table, [replace(finding, samples=len(finding.samples)) for finding in findings]


def assert_as_on_one_machine(spec, spark, path=None, **options):
    (got, found), (wanted, findings) = outcome(spec, path, spark=spark, **options), outcome(spec, **options)
    assert found == findings, (found, findings)
    if wanted is not None:
        assert got.schema == wanted.schema, (got.schema, wanted.schema)
        assert not (wrong := differences(plain(got), plain(wanted))), wrong
    return got


def tiny_tasks(monkeypatch, rows, memory):
    """A few rows then fill a task, and are split as billions would be."""
    from pitjoin.engines.spark.tasks import Sizes

    monkeypatch.setattr(Sizes, "within", lambda memory_limit: Sizes(rows, memory))
