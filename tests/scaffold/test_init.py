import json
import re
import runpy
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.commands.options import table

DAYS = [datetime(2024, 1, 1, 9) + timedelta(days=day) for day in range(4)]


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = [day + timedelta(days=2) for day in DAYS]
    save("orders", id=[1, 2, 3, 4], customer_id=[7, 8, 7, 7], shipped_at=shipped, placed_at=DAYS, refund=[0.0, 5, 0, 9])
    save("customers", id=[7, 8], age=[30, 40])
    Path("payments.csv").write_text("id,Customer ID,paid_at,amount\n1,7,2024-01-01 10:00,5\n2,7,2024-01-03 10:00,15\n")


def save(name, /, **columns):
    pq.write_table(pa.table(columns), f"{name}.parquet")


def spec(*edits, path="features.py"):
    text = Path(path).read_text(encoding="utf-8")
    for pattern, replacement in edits:
        text = re.sub(pattern, replacement, text)
    Path("edited.py").write_text(text, encoding="utf-8")
    return runpy.run_path("edited.py")["spec"]


LAGS = (r"# lag=\.\.\.", 'lag="0s"')


def test_the_command_writes_a_spec_that_lacks_only_its_lags():
    command = [sys.executable, "-m", "pitjoin", "init", "customers.parquet", "orders.parquet", "payments.csv", "--json"]
    tables = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["tables"]
    assert [(each["name"], each["event_time"], each["key"]) for each in tables] == [
        ("orders", "placed_at", "customer_id"),
        ("payments", "paid_at", "Customer ID"),
        ("customers", None, "id"),
    ]
    assert {finding.code for finding in pj.validate(spec()).findings if finding.severity == "error"} == {"missing-lag"}
    built = pj.build(spec(LAGS)).to_arrow()
    assert built["orders_rows_7d"].to_pylist() == [0, 0, 1, 2]
    assert built["payments_amount_mean"].to_pylist() == [None, None, 5, 10]


def test_no_timing_is_guessed_and_no_value_that_may_be_written_later_is_read():
    pj.init("orders.parquet", "customers.parquet", "payments.csv")
    written = spec()
    assert [(each.lag, each.static, each.with_row, each.columns) for each in written.sources] == [
        (None, None, (), {})
    ] * 2
    assert {feature.lag for feature in written.features} == {None}
    assert "refund" not in written.model_dump_json()


def test_the_commented_lines_work_once_they_are_filled_in():
    pj.init("orders.parquet", "customers.parquet")
    static = (r"(?m)^# (?=customers =|    |\))", ""), (r"static=\.\.\.", 'static="fixed at sign-up"')
    clocks = (r"# (?=columns=|with_row=|pj\.Latest|pj\.Window)", ""), ('{"some_column"', '{"refund"')
    built = pj.build(spec(LAGS, *static, *clocks, (r'\["orders"\]', '["orders", "customers"]'))).to_arrow()
    assert built["customers_age"].to_pylist() == [30, 40, 30, 30]
    assert built["orders_refund_mean"].to_pylist() == [None, None, None, 0]


def test_odd_names_stay_text():
    key, time = 'kund"e\nraise SystemExit # id', "it's \\ time"
    save("class", **{key: [1, 1, 2, 2], time: DAYS})
    save("2024 売上", **{key: [1, 2], "when": DAYS[:2], "金額\r": [5.0, 6.0], "金額": [1.0, 2.0], "%": [0.1, 0.2]})
    save("spec", **{"a\nb": [1.0]})
    pj.init("class.parquet", "2024 売上.parquet", "spec.parquet")
    built = pj.build(spec(LAGS)).to_arrow()
    assert built[key].to_pylist() == [1, 1, 2, 2]
    assert built["table_2024_売上_latest_金額"].to_pylist() == [None, 5, 6, 6]


def test_paths_count_from_the_new_file_and_reader_options_go_with_them():
    Path("specs").mkdir()
    Path("visits.csv").write_bytes("café_id;day\n1;03/04/2024\n".encode("cp1252"))
    pj.init(table("visits.csv", ["encoding=cp1252", "time_format.day=%d/%m/%Y"]), path="specs/visits.py")
    [source] = spec(path="specs/visits.py").sources
    assert (source.data, source.encoding, source.time_format) == ("../visits.csv", "cp1252", {"day": "%d/%m/%Y"})


def test_a_file_is_never_overwritten():
    Path("features.py").write_text("mine")
    with pytest.raises(pj.PitjoinError, match="is there already"):
        pj.init("orders.parquet")
    assert Path("features.py").read_text() == "mine"


@pytest.mark.parametrize(("name", "says"), [("customers.parquet", "dates or times"), ("absent.csv", "absent.csv")])
def test_tables_that_cannot_start_a_spec_leave_no_file(name, says):
    with pytest.raises(pj.PitjoinError, match=says):
        pj.init(name)
    assert not Path("features.py").exists()


@pytest.mark.parametrize(
    ("start", "end", "days"),
    [
        ("valid_from", "valid_to", ("2023-01-01", "2024-01-03", "9999-12-31")),
        ("EffectiveStartDate", "EffectiveEndDate", ("2023-01-01", "2024-01-03", "")),
        ("effective_from", "effective_to", ("20230101", "20240103", "99991231")),
        ("effective_date", "expiry_date", ("2023-01-01", "2024-01-03", "")),
        ("changed_at", "valid_until", ("2023-01-01", "2024-01-03", "")),
        ("start", "end", ("2023-01-01", "2024-01-03", "")),
    ],
)
def test_the_end_of_a_version_is_its_valid_to(start, end, days):
    rows = f"7,1,{days[0]},{days[1]}\n7,2,{days[1]},{days[2]}\n"
    Path("tiers.csv").write_text(f"customer_id,tier,{start},{end}\n{rows}")
    pj.init("orders.parquet", "tiers.csv")
    assert f'Written(at="{end}")' not in Path("features.py").read_text()
    edits = [(r"# (?=pj\.Latest)", ""), *[("# valid_to", "valid_to")] * (end == "end")]
    written = spec(LAGS, *edits)
    assert (written.sources[-1].event_time, written.sources[-1].valid_to) == (start, end)
    assert pj.build(written).to_arrow()["tiers_latest_tier"].to_pylist() == [1, None, 1, 2]


def test_a_version_starts_at_its_valid_from_even_if_none_has_ended():
    Path("tiers.csv").write_text("customer_id,tier,created_at,valid_from,valid_to\n7,1,2020-01-01,2023-01-01,\n")
    pj.init("orders.parquet", "tiers.csv")
    tiers = spec().sources[-1]
    assert (tiers.event_time, tiers.valid_to) == ("valid_from", "valid_to")


@pytest.mark.parametrize(
    ("number", "format"), [(19970101, "%Y%m%d"), (852076800, "epoch_s"), (852076800000, "epoch_ms")]
)
def test_a_time_that_is_a_number_gets_its_format(number, format):
    Path("sales.csv").write_text(f"customer_id,date,wait_time\n{number},{number},12\n")
    pj.init("sales.csv")
    written = spec(LAGS, ("lag=", 'grain="instant", lag='))
    assert written.sources[0].time_format == {"date": format}
    assert str(pj.build(written).to_arrow()["decision_time"][0]).startswith("1997-01-01")


@pytest.mark.parametrize("other", [["2020-01-05", "2021-06-07"] * 2, ["2024-03-01"] * 4])
def test_the_event_time_is_not_a_date_of_the_customer_or_of_the_partition(other):
    rows = [f"{n % 2},{day},2024-03-01 1{n}:00\n" for n, day in enumerate(other)]
    Path("sales.csv").write_text("".join(["customer_id,some_date,sold\n", *rows]))
    assert pj.init("sales.csv").tables[0].event_time == "sold"
