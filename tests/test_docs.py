"""The manual's examples run, and it leaves nothing public out."""

import re
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

import pitjoin as pj
from pitjoin.findings import Code
from pitjoin.specs.aggregates import AGGREGATES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = [
    "docs/running.md",
    "README.md",
    "docs/tutorial.md",
    "docs/time-rule.md",
    "docs/made-tables.md",
    "docs/auditing.md",
    "docs/probe.md",
    "docs/coming-from.md",
]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def is_mentioned(name):
    return re.search(rf"(`|pj\.){re.escape(name)}\b", MANUAL) is not None


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table in (ROOT / "fixtures").glob("*.parquet"):
        shutil.copy(table, tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec(compile("\n".join(examples), page, "exec"), names)
    assert isinstance(names["spec"], pj.FeatureSet)


def test_every_public_name_field_and_aggregate_is_documented():
    public = [getattr(pj, name) for name in pj.__all__]
    specs = [each for each in public if isinstance(each, type) and issubclass(each, BaseModel)]
    names = {*pj.__all__, *(field for spec in specs for field in spec.model_fields), *AGGREGATES}
    assert sorted(name for name in names if not is_mentioned(name)) == []


def test_every_finding_code_is_documented():
    assert [code for code in Code if f"| `{code}`" not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
