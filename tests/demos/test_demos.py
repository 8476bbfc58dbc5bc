import json
from contextlib import chdir
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.running import application
from pitjoin.demos import DEMOS, credit, flights, fraud
from pitjoin.demos.workspace import build_beside, lay_out
from pitjoin.reports.values import shown

FILES = {"features.py": b"ours", "data.parquet": b"rows"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def told(folder):
    @cache
    def story(name):
        with chdir(folder):
            return import_module(f"pitjoin.demos.{name}").run()

    return story


def rejected(story):
    return {(finding.feature, finding.code) for finding in story.findings if finding.severity == "error"}


def command(*arguments):
    return application()(["demo", *arguments], standalone_mode=False)


def test_fraud_is_in_the_naive_mean_alone(told):
    assert told("fraud").figures == pytest.approx({"naive": (40 * 35 + 4000) / 41, "as_of": 35})


@pytest.mark.slow
def test_credit_rejects_the_field_and_the_ratio_built_on_it(told):
    assert {feature for feature, _ in rejected(told("credit"))} == {"collections", "contact_rate"}
    assert ("contact_rate", "lag-exceeds-horizon") in rejected(told("credit"))


@pytest.mark.slow
def test_credit_leak_is_worth_much_and_no_split_shows_it(told):
    figures = told("credit").figures
    assert figures["train"] == pytest.approx(figures["holdout"], abs=0.04)
    assert figures["submitted"] - 0.05 > figures["without"] > 0.7
    assert figures["alone"] == pytest.approx(0.5 + (0.58 - 0.11) / 2, abs=0.03)
    assert figures["noise"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_credit_finding_says_who_writes_the_field_and_when(told):
    text = " ".join(str(told("credit")).split())
    assert "written by: the collections team; when: 90d after" in text
    assert "defect of data selection" in text


def test_credit_is_drawn_at_the_stated_rates():
    table = credit.simulate(100_000)
    assert table.defaulted.mean() == pytest.approx(0.292, abs=0.01)
    assert list((table.collections > 0).groupby(table.defaulted).mean()) == pytest.approx([0.11, 0.58], abs=0.01)


def test_churn_refuses_the_overwritten_table_and_falls_when_live(told):
    story = told("churn")
    assert ("days_since_contact", "history-lost") in rejected(story)
    assert story.figures["naive"] > 0.9
    assert max(story.figures["as_of"], story.figures["live"]) < 0.7


def test_checkout_model_trained_on_the_leak_is_no_better_live(told):
    story = told("checkout")
    assert rejected(story) == {("receipt_sent", "never-known")}
    assert story.figures["naive"] > 0.93
    assert 0.7 < story.figures["live"] < story.figures["as_of"] + 0.01 < 0.87


def test_clinic_ranks_medicine_first_and_keeps_age(told):
    story = told("clinic")
    assert list(story.figures) == ["medicine", "age", "blood_pressure"]
    assert story.figures["medicine"] > 0.95
    assert story.figures["age"] > 0.7
    assert rejected(story) == {("medicine", "after-outcome")}
    assert {finding.feature for finding in story.findings} == {"medicine"}


def test_postcode_scores_as_noise_except_in_the_naive_training_rows(told):
    figures = told("postcode").figures
    assert figures.pop("naive_train") > 0.8
    assert list(figures.values()) == pytest.approx([0.5] * 3, abs=0.04)


@pytest.mark.slow
def test_selection_finds_signal_in_noise_only_before_the_split(told):
    figures = told("selection").figures
    assert figures["before"] > 0.7
    assert [figures["inside"], figures["own"]] == pytest.approx([0.5, 0.5], abs=0.15)


@pytest.mark.slow
def test_flights_has_one_leak_that_scores_high_and_one_that_scores_low(told):
    story = told("flights")
    assert rejected(story) == {("dep_delay", "never-known")}
    assert story.figures["own_delay"] == pytest.approx(0.89, abs=0.02)
    assert story.figures["aircraft_as_of"] < story.figures["aircraft_naive"] < story.figures["origin_delay"]
    assert story.figures["live"] < story.figures["as_of"] < story.figures["naive"]


@pytest.mark.slow
def test_flights_training_set_holds_what_pandas_finds_row_by_row(told, folder):
    told("flights")
    rows, table = pd.read_parquet(folder / "flights.parquet"), pd.read_parquet(folder / "train.parquet")
    assert list(table.flight_id) == list(rows.dropna(subset="arr_delay").flight_id)
    for row in table.merge(rows[["flight_id", "origin", "tailnum"]]).sample(25, random_state=0).itertuples():
        age = row.decision_time - rows.departed_at
        recent = rows[(rows.origin == row.origin) & (age > pd.Timedelta(0)) & (age <= pd.Timedelta(hours=3))]
        assert row.origin_delay_3h == pytest.approx(recent.dep_delay.astype(float).mean(), nan_ok=True)
        late = rows.arr_delay[rows.landed_at + pd.Timedelta(minutes=5) < row.decision_time] > 15
        own = late[rows.tailnum == row.tailnum]
        assert row.aircraft_late_rate == pytest.approx((own.sum() + 10 * late.mean()) / (len(own) + 10))


@pytest.mark.slow
def test_audit_finds_the_whole_table_aircraft_rate(told, folder):
    told("flights")
    table = pd.read_parquet(folder / "train.parquet").merge(
        pd.read_parquet(folder / "flights.parquet", columns=["flight_id", "tailnum"])
    )
    late = table.groupby(table.pop("tailnum")).late
    table["aircraft_late_rate"] = (late.transform("sum") + 10 * table.late.mean()) / (late.transform("count") + 10)
    with opened(str(folder / "features.py")) as spec:
        verdicts = {name: column.verdict for name, column in pj.audit(table, spec).columns.items()}
    assert verdicts.pop("aircraft_late_rate") == "leak"
    assert set(verdicts.values()) == {"verified"}


@pytest.mark.slow
def test_flights_runs_again_in_the_same_folder(told, folder):
    first = told("flights")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    with chdir(folder):
        assert flights.run().figures == pytest.approx(first.figures, abs=0.002)
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before
    assert {path.name for path in before} == {"features.py", "train.parquet", *flights.TABLES}


def test_an_edited_file_sends_the_demo_to_a_folder_of_its_own():
    assert lay_out(FILES) == Path()
    Path("features.py").write_text("mine")
    assert lay_out(FILES) == lay_out(FILES) == Path("pitjoin-demo")
    Path("pitjoin-demo/features.py").write_text("also")
    assert lay_out(FILES) == Path("pitjoin-demo-2")
    assert [Path(place, "features.py").read_text() for place in (".", "pitjoin-demo", "pitjoin-demo-2")] == [
        "mine",
        "also",
        "ours",
    ]


def test_a_folder_or_a_file_in_the_way_is_left_alone():
    Path("data.parquet").mkdir()
    Path("pitjoin-demo").write_text("mine")
    assert lay_out(FILES) == Path("pitjoin-demo-2")
    assert not Path("features.py").exists()


def test_another_training_table_is_never_replaced():
    payments = pj.Source(name="payments", data=fraud.simulate(), event_time="paid_at", lag="0s", with_row=["amount"])
    spec = pj.FeatureSet(
        name="paid",
        decisions=pj.Decisions(source=payments, horizon="0s"),
        allowed_sources=["payments"],
        features=[pj.Column(name="amount")],
    )
    Path("train.parquet").write_text("mine")
    pj.build(spec, "train-2.parquet", decisions=fraud.simulate().head(2))
    assert [build_beside(spec, Path("train.parquet"))[0].name for _ in range(2)] == ["train-3.parquet"] * 2
    assert Path("train.parquet").read_text() == "mine"
    assert np.array_equal(pd.read_parquet("train-2.parquet").amount, [20, 50])


@pytest.mark.slow
@pytest.mark.parametrize("name", DEMOS)
def test_every_demo_shows_its_figures_and_says_if_its_data_is_simulated(told, name):
    story = told(name)
    assert ("simulated" in story.title) == json.loads(story.to_json())["simulated"] == (name != "flights")
    assert story.figures
    assert all(shown(value) in str(story) for value in story.figures.values())


def test_the_command_prints_a_demo_as_json(capsys):
    assert command("fraud", "--json") == 0
    assert json.loads(capsys.readouterr().out)["figures"]["as_of"] == 35


def test_the_command_lists_the_demos(capsys):
    command("--list")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(DEMOS)


def test_an_unknown_demo_gets_the_nearest_name():
    with pytest.raises(pj.PitjoinError, match="did you mean `credit`"):
        command("credits")
