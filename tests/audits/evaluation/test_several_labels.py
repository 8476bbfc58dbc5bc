"""A table with several labels: each tool takes the one that is chosen, and none as a feature."""

import json

import numpy as np
import pytest
import shop
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import pitjoin as pj
from pitjoin.commands.running import application

ORDERS = shop.orders(360).assign(is_gift=lambda rows: rows.order_id % 5 == 0)  # twelve a day, through 30 January
LABELS = (
    pj.Label(name="sent_back", value="returned", known_after="1d"),
    pj.Label(name="gift", value="is_gift", known_after="0s", hidden=True),
    pj.Label(name="refunded", value="CASE WHEN NOT gift THEN NOT returned END", known_after="10d"),
)
SPEC = shop.spec(ORDERS).model_copy(update={"label": None, "labels": LABELS})
BOUGHT = np.flatnonzero(~ORDERS.is_gift)


@pytest.fixture(scope="module")
def built():
    return pj.build(SPEC)


def fold(built, *data, **options):
    return [rows.tolist() for rows in next(pj.TimeSplit(built, at="2024-01-21", **options).split(*data))]


def test_a_split_waits_only_for_the_chosen_label(built):
    assert fold(built, *built.xy("sent_back"), label="Sent_Back") == [list(range(19 * 12)), list(range(20 * 12, 360))]


@pytest.mark.parametrize("options", [{}, {"label": "refunded"}])
def test_a_split_waits_for_the_slowest_label_and_leaves_out_blanks(built, options):
    expected = [BOUGHT[BOUGHT < 10 * 12].tolist(), BOUGHT[BOUGHT >= 20 * 12].tolist()]
    assert fold(built, *built.xy("refunded"), **options) == expected


def test_a_split_refuses_to_train_a_label_that_it_did_not_wait_for(built):
    with pytest.raises(pj.PitjoinError, match="`y` holds the label `refunded`"):
        fold(built, *built.xy("refunded"), label="sent_back")


def test_only_the_label_that_is_waited_for_needs_a_known_time(tmp_path):
    untimed = pj.build(SPEC.model_copy(update={"labels": (LABELS[0], pj.Label(name="kept", value="NOT returned"))}))
    files = pj.TimeSplit(untimed, label="sent_back").write(tmp_path / "a.parquet", tmp_path / "b.parquet")
    assert pj.load(files.train).to_pandas()[["sent_back", "kept"]].count().tolist() == [files.train_rows, 0]
    with pytest.raises(pj.PitjoinError, match="the label `kept` has a value on 360 rows"):
        pj.TimeSplit(untimed)


def test_a_screen_needs_a_choice_and_keeps_the_other_labels_out(built):
    with pytest.raises(pj.PitjoinError, match="several labels: `sent_back`, `refunded`"):
        pj.screen(built)
    assert list(pj.screen(built, "refunded", estimator=LogisticRegression()).columns) == ["amount", "spent"]


@pytest.mark.parametrize("train", [lambda built: None, lambda built: built, lambda built: built.to_pandas()])
def test_skew_expects_no_label_to_be_served(built, train):
    log = built.to_pandas()[["order_id", "customer", "decision_time", "amount", "spent"]]
    report = pj.skew(log, SPEC, train=train(built))
    assert (list(report.columns), report.findings) == (["amount", "spent"], [])


def test_skew_rebuilds_the_rows_that_a_blank_label_would_drop(built):
    dropping = (*LABELS[:2], LABELS[2].model_copy(update={"drop_unknown": True}))
    report = pj.skew(built.to_pandas().drop(columns="refunded"), SPEC.model_copy(update={"labels": dropping}))
    assert (report.training_rows, report.findings) == (360, [])


def test_a_transformer_gives_no_label():
    spec = SPEC.model_copy(update={"features": (*SPEC.features, pj.TargetMean(name="habit", by=[], label="sent_back"))})
    features = pj.FeatureTransformer(spec).fit_transform(ORDERS[["customer", "ordered_at", "amount"]])
    assert list(features) == ["amount", "spent", "habit"]
    assert features.equals(pj.build(spec).xy("sent_back")[0])


@pytest.mark.slow
def test_the_commands_choose_a_label_and_blank_the_others_where_they_were_unknown(tmp_path, monkeypatch):
    def pitjoin(line):
        return json.loads(CliRunner().invoke(application(), [*line.split(), "--json"], catch_exceptions=False).stdout)

    monkeypatch.chdir(tmp_path)
    built = pj.build(SPEC, "table.parquet")
    split = pitjoin(
        "split table.parquet --train a.parquet --test b.parquet --at 2024-01-22 --gap 1bd --label sent_back"
    )
    assert (split["train_rows"], split["test_rows"]) == (17 * 12, 9 * 12)
    assert pj.load("a.parquet").to_arrow().schema == built.to_arrow().schema
    assert pj.load("a.parquet").to_pandas().refunded.dropna().index.tolist() == BOUGHT[BOUGHT < 8 * 12].tolist()
    assert set(pitjoin("screen a.parquet --label sent_back")["columns"]) == {"amount", "spent"}
