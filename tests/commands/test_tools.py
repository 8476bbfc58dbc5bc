import json
import re
import shlex
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import jsonschema
import pytest

import pitjoin as pj

ROOT = Path(__file__).parents[2]
CARDS = pj.Source(name="cards", data="cards.csv", static="issued once", delimiter=";", text=["card"])
PAY = pj.Source(
    name="pay",
    data=Path("pay.parquet"),
    event_time="paid_at",
    lag="1.5s",
    timezone="Europe/Paris",
    arrival_time="loaded_at",
    record_id="id",
    with_row=["card", "amount", "channel"],
    columns={"fraud": pj.Written(at="reported_at", lag="1d12h", after_outcome=True)},
)
FEATURES = [
    pj.Column(name="amount", default=0.0, indicator=True),
    pj.Latest(name="country", source=CARDS, by={"number": "card"}, default="1"),
    pj.Window(
        name="n", source=PAY, by="card", aggregate=["count"], window=["24h", "all"], per={"channel": ["1", 2, True]}
    ),
    pj.Window(name="hot", source=PAY, by=[], value="amount", aggregate="decayed_sum", window="7d", half_life="1h"),
    pj.Derived(name="share", value="amount / hot", hidden=True, default=1),
    pj.TargetMean(name="rate", by="card", smoothing=2),
]
EACH = pj.Decisions(source=PAY, horizon="2d", keep="id")
WEEKLY = pj.Decisions.every("7d", source=PAY, by="card", start="2024-01-01", end=date(2024, 6, 1), horizon="2d")
LABEL = pj.Label(name="bad", value="fraud", observed_until=datetime(2024, 6, 1, tzinfo=UTC))
OUTCOME = pj.Outcome(name="next", source=PAY, by="card", aggregate="count", window="7d", observed_until="2024-06-01")


def feature_set(decisions=EACH, label=LABEL, features=FEATURES):
    return pj.FeatureSet(
        name="s", decisions=decisions, allowed_sources=["pay", "cards"], features=features, label=label
    )


@pytest.fixture(scope="module")
def schema():
    return json.loads(subprocess.run([sys.executable, "-m", "pitjoin", "schema"], capture_output=True).stdout)


@pytest.mark.parametrize("spec", [feature_set(), feature_set(WEEKLY, OUTCOME)])
def test_a_spec_comes_back_from_json_the_same_and_fits_the_schema(spec, schema):
    text = spec.model_dump_json()
    again = pj.FeatureSet.model_validate_json(text)
    assert (again, again.model_dump_json()) == (spec, text)
    assert pj.validate(again, data=False).ok == pj.validate(spec, data=False).ok
    jsonschema.validate(json.loads(text), schema)


def test_the_schema_refuses_a_misspelt_field(schema):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(feature_set().model_dump_json().replace('"max_age"', '"maxage"')), schema)


def test_assert_valid_fails_with_the_findings():
    pj.assert_valid(feature_set(features=FEATURES[:1]), data=False)
    with pytest.raises(AssertionError, match=r"(?s)lag-exceeds-horizon.*test_tools\.py"):
        pj.assert_valid(feature_set(features=[pj.Column(name="amount", lag="3d")]), data=False)
    with pytest.raises((AssertionError, pj.PitjoinError), match=r"pay\.parquet"):
        pj.assert_valid(feature_set(features=FEATURES[:1]))


def test_the_pre_commit_hook_rejects_a_leak_without_any_data(tmp_path):
    hook = dict(re.findall(r"(\w+): (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    path = tmp_path / "features.json"
    assert re.search(hook["files"], path.as_posix())
    for lag, status in {"0s": 0, "3d": 1}.items():
        path.write_text(feature_set(features=[pj.Column(name="amount", lag=lag)]).model_dump_json())
        done = subprocess.run([sys.executable, "-m", *shlex.split(hook["entry"]), path], capture_output=True)
        assert done.returncode == status
