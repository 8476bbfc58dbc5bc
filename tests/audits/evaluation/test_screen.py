import json

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import pitjoin as pj
from pitjoin.audits.evaluation import screening

QUICK = LogisticRegression()


@pytest.fixture
def random():
    return np.random.default_rng(0)


def codes(screened):
    return {(finding.code, finding.feature) for finding in screened.findings}


@pytest.fixture(scope="module")
def credit():
    """Simulated: six honest columns, four of noise, and contacts that are logged after the decision."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(4_000, 10)), columns=[*"abcdef", *(f"noise{n}" for n in range(4))])
    table["bad"] = table[list("abcdef")] @ [0.7, 0.6, 0.5, 0.4, 0.3, 0.3] + random.logistic(size=4_000) > 1.1
    table["contacts"] = (random.random(4_000) < np.where(table.bad, 0.58, 0.11)) * (1 + random.poisson(1, 4_000))
    return table, pj.screen(table, label="bad")


def test_the_field_written_after_the_decision_is_the_one_suspect_and_is_sized(credit):
    _, screened = credit
    contacts = screened.columns["contacts"]
    assert screened.suspects == ["contacts"] == list(screened.columns)[:1]
    assert (contacts.score, screened.model, contacts.without) == pytest.approx((0.748, 0.863, 0.772), abs=0.035)
    assert max(screened.columns[f"noise{n}"].score for n in range(4)) <= screened.floor < 0.55
    assert screened.concentration == pytest.approx(0.5, abs=0.15)


def test_a_suspect_is_a_question_and_never_a_failure(credit):
    _, screened = credit
    (finding,) = screened.findings
    assert screened.ok
    assert finding.severity == "warning"
    assert "what writes `contacts`, and is that before the decision?" in finding.message
    assert f"{screened.model:.3f} with it and {screened.without_suspects:.3f} without" in str(screened)
    assert json.loads(screened.to_json())["columns"]["contacts"]["score"] == screened.columns["contacts"].score


def test_a_numeric_column_scores_at_least_its_plain_auc_in_its_better_direction(credit):
    table, screened = credit
    for name, column in screened.columns.items():
        plain = roc_auc_score(table.bad, table[name])
        assert column.score >= max(plain, 1 - plain) - 1e-9


def test_honest_columns_raise_no_question(credit):
    assert pj.screen(credit[0].drop(columns="contacts"), "bad", estimator=QUICK).findings == []


def test_medicine_ranks_first_and_age_stays(random):
    sick = random.random(600) < 0.4
    clinic = {"age": random.normal(50 + 9.5 * sick, 10), "pressure": random.normal(120, 15, 600), "sick": sick}
    screened = pj.screen(pd.DataFrame(clinic | {"medicine": sick & (random.random(600) < 0.95)}), "sick")
    scores = {name: column.score for name, column in screened.columns.items()}
    assert scores == pytest.approx({"medicine": 0.971, "age": 0.75, "pressure": 0.5}, abs=0.05)
    assert list(scores) == ["medicine", "age", "pressure"]
    assert screened.suspects == ["medicine"]


@pytest.mark.slow
def test_a_many_valued_category_is_noise_until_it_is_encoded_on_all_rows(random):
    table = pd.DataFrame({"postcode": random.integers(0, 1_000, 2_000).astype(str), "y": random.random(2_000) < 0.5})
    honest = pj.screen(table, "y")
    assert (honest.columns["postcode"].score, honest.model) == pytest.approx((0.5, 0.5), abs=0.04)
    table["encoded"] = table.groupby("postcode").y.transform("mean")
    assert pj.screen(table, "y", estimator=QUICK).suspects == ["encoded"]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [None, make_pipeline(SelectKBest(k=25), QUICK)])
def test_selecting_among_noise_scores_as_chance(random, estimator, monkeypatch):
    monkeypatch.setattr(screening, "MAX_COLUMNS", 2)
    table = pd.DataFrame(random.normal(size=(200, 600))).add_prefix("x").assign(y=random.random(200) < 0.5)
    screened = pj.screen(table, "y", estimator=estimator)
    assert screened.model == pytest.approx(0.5, abs=0.1)
    assert screened.suspects == []


def test_blanks_bends_and_codes_count_as_signal(random):
    y, noise = random.random(1_000) < 0.3, random.normal(size=1_000)
    columns = {"blank": np.where(y, np.nan, noise), "bend": np.where(y, noise / 10, np.sign(noise) + noise)}
    columns |= {"code": random.integers(0, 40, 1_000) * 2 + y, "same": 1, "empty": np.nan}
    screened = pj.screen(pd.DataFrame(columns).assign(y=y), "y", estimator=QUICK)
    scores = {name: column.score for name, column in screened.columns.items()}
    assert scores == pytest.approx({"blank": 1, "bend": 1, "code": 1, "same": 0.5, "empty": 0.5}, abs=0.03)
    assert "blank" in screened.columns["blank"].suspect


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "number"])
def test_other_labels_find_their_leak(random, kind):
    amount = random.lognormal(0, 2, 400)
    y = amount if kind == "number" else np.array(["low", "mid", "high"])[np.digitize(amount, [0.4, 3])]
    screened = pj.screen(pd.DataFrame({"leak": -np.log(amount), "noise": random.normal(size=400), "y": y}), "y")
    assert screened.metric == {"number": "rank correlation", "classes": "mean one-against-rest AUC"}[kind]
    assert screened.suspects == ["leak"]
    assert screened.model > 0.95 > screened.floor + 0.2 > screened.without_suspects


def test_rows_sorted_and_numbered_by_outcome_are_questioned(random):
    table = pd.DataFrame({"case_id": range(400), "ref": range(400), "x": random.normal(size=400)})
    screened = pj.screen(table.assign(y=table.ref > 300), "y", ids="ref", estimator=QUICK)
    assert {("id-predicts-label", name) for name in ("case_id", "ref", None)} <= codes(screened)
    assert "ref" not in screened.columns


def test_random_folds_flatter_a_model_that_remembers_entities(random):
    user = random.integers(0, 60, 900)
    table = pd.DataFrame({"user": user, "height": random.normal(size=60)[user], "y": (random.random(60) < 0.5)[user]})
    screened = pj.screen(table, "y", group="user")
    assert screened.model > 0.9 > 0.7 > screened.validation["grouped"].value
    assert ("optimistic-validation", None) in codes(screened)


@pytest.mark.slow
def test_sampling_does_not_hide_a_model_that_remembers_entities(random, monkeypatch):
    monkeypatch.setattr(screening, "affordable_rows", lambda columns: 600)
    user = random.permutation(np.arange(40_000) // 20)
    table = pd.DataFrame({"user": user, "height": random.normal(size=2_000)[user]})
    screened = pj.screen(table.assign(y=(random.random(2_000) < 0.5)[user]), "y", ids="user")
    assert screened.validation["random"].sampled
    assert screened.model > 0.8 and ("optimistic-validation", None) in codes(screened)


def test_other_labels_of_a_table_that_lost_its_manifest_are_not_features(random):
    table = pd.DataFrame({"x": random.normal(size=100), "a": [0, 1] * 50, "b": [0, 1] * 50})
    screened = pj.screen(table.assign(a_known_at=pd.Timestamp(0), b_known_at=pd.Timestamp(0)), "a", estimator=QUICK)
    assert list(screened.columns) == ["x"]
    assert "Left out as labels: `b`." in screened.notes


def test_random_folds_flatter_a_model_that_remembers_periods(random):
    day = np.arange(900) // 15
    table = pd.DataFrame({"t": pd.to_datetime(day, unit="D"), "age": day, "y": (random.random(60) < 0.5)[day]})
    screened = pj.screen(table, "y", time="t")
    assert screened.model > 0.85 > 0.6 > screened.validation["time-ordered"].value
    assert "id-predicts-label" not in dict(codes(screened))
    assert "Nothing says when labels became known" in str(screened)


def test_a_copy_of_the_label_is_a_suspect_even_on_twenty_rows():
    assert pj.screen(pd.DataFrame({"copy": list("ab") * 10, "y": [0, 1] * 10}), "y", estimator=QUICK).suspects == [
        "copy"
    ]


def test_a_large_file_is_sampled_and_says_so(random, tmp_path, monkeypatch):
    monkeypatch.setattr(screening, "affordable_rows", lambda columns: 1_000)
    monkeypatch.setattr("pitjoin.audits.tables.roles.BATCH_CELLS", 1)
    y = random.random(30_000) < 0.002
    pd.DataFrame({"leak": y, "noise": random.normal(size=30_000), "y": y}).to_parquet(tmp_path / "t.parquet")
    screened = pj.screen(tmp_path / "t.parquet", "y", estimator=QUICK)
    assert screened.columns["leak"].score == 1
    assert screened.scored_rows < 6_000 < screened.rows == 30_000
    assert screened.validation["random"].sampled
    assert "Single columns were scored on a sample" in str(screened)


@pytest.mark.parametrize(
    ("label", "words"),
    [(None, "which column is its label"), ("yy", "did you mean `y`"), ("same", "too little"), ("text", "class")],
)
def test_a_label_that_cannot_be_used_is_refused(label, words):
    table = pd.DataFrame({"y": [0, 1] * 20, "same": 1, "text": [str(n) for n in range(40)]})
    with pytest.raises(pj.PitjoinError, match=words):
        pj.screen(table, label)
