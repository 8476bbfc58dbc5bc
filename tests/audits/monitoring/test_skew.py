import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import shop
from typer.testing import CliRunner

import pitjoin as pj
from pitjoin.commands.running import application

ORDERS = shop.orders(2_400)
SPEC = shop.spec(ORDERS, pj.Derived(name="weekday", value="dayname(decision_time)"))
LIVE, BROKEN = datetime(2024, 5, 1), datetime(2024, 6, 12)


@pytest.fixture(scope="module")
def table():
    return pj.build(SPEC).to_pandas()


@pytest.fixture
def log(table):
    served = table[table.decision_time >= LIVE].drop(columns=["returned", "label_known_at"])
    return served.sample(frac=1, random_state=0)


def errors(report):
    return {(finding.code, finding.feature) for finding in report.findings if finding.severity == "error"}


def by_keys(log):
    return log.drop(columns="order_id").rename(columns={"decision_time": "ordered_at"})


@pytest.mark.parametrize("period", [None, "1d"])
def test_a_faithful_log_is_clean_even_with_weekly_cycles_and_small_periods(log, period):
    report = pj.skew(log, SPEC, period=period)
    assert report.findings == []
    assert (report.rows, report.training_rows) == (948, 1_452)
    assert [column.mismatch.overall for column in report.columns.values()] == [0, 0, 0]


@pytest.mark.parametrize("shape", [by_keys, lambda log: log])
def test_a_fault_that_starts_later_shows_when(log, shape):
    log.loc[log.decision_time >= BROKEN, "spent"] += 0.01
    report = pj.skew(shape(log), SPEC)
    assert errors(report) == {("served-mismatch", "spent")}
    assert report.columns["spent"].since == BROKEN
    assert report.findings[0].count == log.spent[log.decision_time >= BROKEN].count()
    assert report.findings[0].samples[0]["decision_time"] == BROKEN
    assert not report.ok


@pytest.mark.slow
def test_a_log_with_no_keys_is_found_by_its_kept_columns(log):
    spec = SPEC.model_copy(update={"decisions": SPEC.decisions.model_copy(update={"keep": ("order_id",)})})
    log = log.drop(columns="customer")
    assert pj.skew(log, spec).findings == []
    log.loc[log.decision_time >= BROKEN, "spent"] += 0.01
    assert pj.skew(log, spec).columns["spent"].since == BROKEN


def test_requests_that_the_decision_table_lacks_are_rebuilt_from_their_keys():
    requests = ORDERS.tail(300).assign(order_id=-1, ordered_at=lambda rows: rows.ordered_at + pd.Timedelta("1min"))
    log = pj.build(SPEC, decisions=requests).to_pandas().rename(columns={"decision_time": "served_at"})
    report = pj.skew(log, SPEC, time="served_at")
    assert report.ok
    assert report.columns["spent"].mismatch.overall == 0
    assert report.columns["amount"].mismatch is None


def test_a_time_that_is_an_expression_needs_only_the_kept_columns_in_the_log():
    decisions = SPEC.decisions.model_copy(update={"time": "ordered_at + INTERVAL 5 MINUTE"})
    spec = SPEC.model_copy(update={"decisions": decisions})
    report = pj.skew(pj.build(spec).to_pandas().tail(500).assign(weekday="Sunday"), spec)
    assert {feature for _, feature in errors(report)} == {"weekday"}
    assert report.columns["spent"].mismatch.overall == 0


def test_a_served_value_is_never_taken_for_the_field_it_was_computed_from():
    spec = SPEC.model_copy(update={"features": (pj.Column(name="amount", value="amount / 100"),)})
    assert pj.skew(pj.build(spec), spec).findings == []


def test_rows_that_cannot_be_rebuilt_are_never_clean(log):
    assert errors(pj.skew(log.drop(columns=["order_id", "customer"]), SPEC)) == {("not-compared", "spent")}


@pytest.mark.slow
def test_columns_absent_or_empty_at_serving_are_named(log, table):
    report = pj.skew(log.drop(columns="spent").assign(weekday=None), SPEC, train=table.assign(refund=table.returned))
    assert errors(report) == {("not-served", name) for name in ("spent", "weekday", "refund")}
    assert pj.skew(log, SPEC, train=table.assign(refund=1), ignore=["refund"]).ok


def test_a_field_that_stops_being_written_in_time_shows_as_blanks(log):
    log.loc[log.decision_time >= BROKEN, "amount"] = np.nan
    report = pj.skew(log, SPEC)
    assert errors(report) == {("served-blanks", "amount"), ("served-mismatch", "amount")}
    assert report.columns["amount"].blanks.periods_past[0] == BROKEN
    assert "`amount` is blank on 100% of rows starting 2024-06-12" in str(report)


@pytest.mark.slow
def test_values_that_are_right_but_unlike_training_show_as_a_shift():
    dearer = ORDERS.assign(amount=ORDERS.amount * np.where(ORDERS.ordered_at >= BROKEN, 3, 1))
    spec = shop.spec(dearer)
    log = pj.build(spec, decisions=dearer[dearer.ordered_at >= LIVE])
    report = pj.skew(log, spec)
    assert errors(report) == {("served-shift", "amount"), ("served-shift", "spent")}
    assert report.columns["amount"].since == BROKEN
    assert pj.skew(log, spec, max_shift=100).ok


def test_a_few_differences_are_a_warning_until_they_pass_the_threshold(log):
    log.loc[log.spent.idxmax(), "spent"] = 0
    lenient = pj.skew(log, SPEC, period="100d")
    assert lenient.ok
    assert [finding.count for finding in lenient.findings] == [1]
    assert not pj.skew(log, SPEC, period="100d", max_mismatch=0).ok


@pytest.mark.slow
def test_logs_in_text_and_in_short_floats_are_clean(log, tmp_path):
    log.to_csv(tmp_path / "log.csv", index=False)
    assert pj.skew(tmp_path / "log.csv", SPEC).findings == []
    assert pj.skew(log.astype({"spent": "float32", "amount": "float32"}), SPEC).findings == []


@pytest.mark.slow
def test_a_short_float_loosens_only_the_features_that_read_it():
    spec = shop.spec(ORDERS, pj.Derived(name="excess", value="amount - spent"))
    log = pj.build(spec).to_pandas().tail(500).astype({"amount": "float32", "customer": "float32"})
    assert pj.skew(log, spec).findings == []
    assert errors(pj.skew(log.assign(spent=log.spent * (1 + 1e-7)), spec)) == {("served-mismatch", "spent")}


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1 / 7, 1e-3 / 7, 1e-9 / 7, 1e9 / 7])
def test_lists_of_long_floats_match_after_pandas_saves_them_as_csv(scale, tmp_path):
    source = shop.spec(ORDERS.head(200).assign(amount=ORDERS.amount * scale))
    last = pj.Window(
        name="last", source=source.decisions.source, by="customer", value="amount", aggregate="last9", window="all"
    )
    spec = source.model_copy(update={"features": (last,)})
    log = pj.build(spec).to_pandas()
    log.to_csv(tmp_path / "log.csv", index=False)
    assert pj.skew(tmp_path / "log.csv", spec).findings == []
    log.assign(last=log["last"].dropna() * 1.0001).to_csv(tmp_path / "log.csv", index=False)
    assert ("served-mismatch", "last") in errors(pj.skew(tmp_path / "log.csv", spec))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda log: log.head(0), {}, "no rows"),
        (lambda log: log.drop(columns="decision_time"), {}, "decision time"),
        (lambda log: log, {"period": "1s"}, "more than 2,000"),
        (lambda log: log, {"ignore": ["spnt"]}, "did you mean `spent`"),
        (lambda log: log, {"max_shift": float("nan")}, "threshold"),
    ],
)
def test_a_log_that_cannot_be_used_says_why(log, change, options, words):
    with pytest.raises(pj.PitjoinError, match=words):
        pj.skew(change(log), SPEC, **options)


@pytest.mark.slow
def test_the_commands_split_screen_and_then_catch_skew(tmp_path, monkeypatch):
    def pitjoin(line):
        result = CliRunner().invoke(application(), [*line.split(), "--json"], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    monkeypatch.chdir(tmp_path)
    ORDERS.to_parquet("orders.parquet")
    (tmp_path / "spec.json").write_text(shop.spec("orders.parquet").model_dump_json())
    pj.build(shop.spec("orders.parquet"), "table.parquet")
    status, split = pitjoin("split table.parquet --train a.parquet --test b.parquet")
    assert (status, split["test_rows"], split["purged"]) == (0, 480, 60)
    status, screened = pitjoin("screen a.parquet")
    assert (status, screened["label"], screened["rows"]) == (0, "returned", split["train_rows"])
    assert pitjoin("skew b.parquet spec.json --train a.parquet")[0] == 0
    pd.read_parquet("b.parquet").assign(spent=1.0).to_parquet("log.parquet")
    status, skewed = pitjoin("skew log.parquet spec.json --html skew.html")
    assert (status, skewed["columns"]["spent"]["mismatch"]["overall"]) == (1, 1)
    assert "<svg" in (tmp_path / "skew.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_training_table_does_not_stray_from_itself_while_windows_fill():
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.uniform(0, 360, 20_000)), "D").round("s")
    rows = pd.DataFrame({"id": range(20_000), "k": random.integers(0, 100, 20_000), "t": times})
    source = pj.Source(name="rows", data=rows, event_time="t", lag="0s")
    spec = pj.FeatureSet(
        name="filling",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["id"]),
        allowed_sources=["rows"],
        features=[pj.Window(name="n", source=source, by="k", aggregate="count", window="14d")],
    )
    assert pj.skew(pj.build(spec), spec).findings == []
