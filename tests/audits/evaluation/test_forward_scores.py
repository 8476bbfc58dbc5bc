from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score

from pitjoin.audits.evaluation.scores import forward_score, three_scores
from pitjoin.audits.evaluation.targets import Target

ROWS = 600
TIMES = np.datetime64("2024-01-01", "us") + np.arange(ROWS) * np.timedelta64(1, "h")
YES = np.random.default_rng(0).random(ROWS) < 0.4


def score(columns, label=YES, **options):
    table = pa.table({"t": TIMES, "y": label, **columns})
    return forward_score(table, None, [name for name in columns if name != "known"], label="y", time="t", **options)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("a", "b"),
        (True, False),
        (Decimal("1.5"), Decimal("2.5")),
        (datetime(2020, 1, 1), datetime(9999, 1, 1)),
        (date(2020, 1, 1), None),
        (time(1), time(2)),
        (timedelta(1), timedelta(2)),
        ([1.0, 2.0], []),
        (["a"], None),
        ({"a": 1}, {"a": 2}),
        (b"\xff", b"\x00"),
        (float("inf"), 1.0),
        (2**62, 1),
    ],
)
def test_a_column_of_any_type_can_carry_the_label(yes, no):
    assert score({"x": [yes if y else no for y in YES], "blank": pa.nulls(ROWS)}).value == 1


def test_blank_columns_score_as_chance():
    assert score({"x": pa.nulls(ROWS, pa.float64()), "text": pa.nulls(ROWS, pa.string())}).value == 0.5


def test_a_relation_that_reverses_after_the_cut_scores_below_chance():
    result = score({"x": YES ^ (np.arange(ROWS) >= 420)})
    assert (result.value, result.rows, result.metric, result.sampled) == (0, 180, "AUC", False)


def test_labels_not_known_at_the_cut_are_not_trained_on():
    slow = np.arange(ROWS) >= 100
    columns = {"x": YES & slow, "known": TIMES + slow * np.timedelta64(999, "D")}
    assert score(columns).value == 1
    assert score(columns, known_at="known").value == 0.5


@pytest.mark.parametrize("label", [np.ones(ROWS), pa.nulls(ROWS), np.arange(ROWS) > 500, np.arange(ROWS).astype(str)])
def test_a_label_that_cannot_be_scored_gives_none(label):
    assert score({"x": YES}, label) is None


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier(), LinearRegression()])
def test_any_estimator_copes_with_text_and_blanks_and_is_left_unfitted(estimator):
    columns = {"x": [1.0 if y else None for y in YES], "text": ["a", "b", None] * (ROWS // 3)}
    assert score(columns, estimator=estimator).value == 1
    assert not hasattr(estimator, "coef_")


def test_a_model_trained_on_a_leak_falls_below_the_honest_one_when_live():
    honest = YES + np.random.default_rng(1).normal(size=ROWS) / 2
    naive = pa.table({"t": TIMES, "y": YES, "honest": honest, "flag": YES})
    as_of = naive.set_column(3, "flag", pa.nulls(ROWS, pa.bool_()))
    scores = three_scores(naive, as_of, ["honest", "flag"], label="y", time="t")
    assert scores.naive.value == 1 > scores.as_of.value > 0.85 > scores.live.value


def test_metrics_agree_with_the_libraries():
    random = np.random.default_rng(2)
    guesses, classes = random.integers(1, 5, (3, 200)).astype(float), random.integers(0, 3, 200).astype(float)
    each = [roc_auc_score(classes == c, guesses[c]) for c in range(3)]
    assert Target(classes, 3).score(guesses) == pytest.approx(np.mean(each))
    assert Target(classes, 0).score(guesses[:1]) == pytest.approx(spearmanr(classes, guesses[0]).statistic)


def test_a_sample_keeps_every_row_of_a_rare_class():
    target = Target((np.arange(100_000) % 1_000 == 0).astype(float), 2)
    rows = target.sample(np.arange(100_000), 5_000)
    assert target.values[rows].sum() == 100
    assert 4_500 < len(rows) < 5_500
