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

pytestmark = pytest.mark.slow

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
STATIC = (r"# static=\.\.\.", 'static="never changes"')
KEPT = (r"# overwritten=\.\.\.", "overwritten=False")
WITH_ROW = (r"with_row=(\[.*\]),  # TODO: add those of (\[.*\])", r"with_row=\1 + \2,  #")


def built(*edits):
    """The table, once each question has the simplest answer."""
    return pj.build(spec(LAGS, STATIC, KEPT, WITH_ROW, *edits)).to_arrow().to_pydict()


def csv(name, text):
    Path(f"{name}.csv").write_text("\n".join(text.split()) + "\n")
    return f"{name}.csv"


def source(name):
    return next(each for each in spec(LAGS, STATIC).sources if each.name == name)


def test_the_command_writes_a_spec_and_lists_its_questions():
    command = [sys.executable, "-m", "pitjoin", "init", "customers.parquet", "orders.parquet", "payments.csv", "--json"]
    options = ["--entity", "customer_id", "--every", "1d", "--label", "amount"]
    report = json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
    assert [(each["name"], each["event_time"], each["key"]) for each in report["tables"]] == [
        ("orders", "placed_at", "customer_id"),
        ("customers", None, "id"),
        ("payments", "paid_at", "Customer ID"),
    ]
    lines = Path("features.py").read_text().splitlines()
    assert [each["line"] for each in report["questions"]] == [n for n, line in enumerate(lines, 1) if "# TODO" in line]
    table = built()
    assert table["customer_id"] == [7, 7, 8, 7, 8]
    assert table["payments_amount_7d"] == [5, 5, 0, 20, 0]
    assert table["customers_age"] == [30, 30, 40, 30, 40]


def test_no_lag_is_guessed():
    pj.init("orders.parquet", "payments.csv")
    assert {finding.code for finding in pj.validate(spec()).findings if finding.severity == "error"} == {"missing-lag"}
    assert built()["orders_rows_7d"] == [0, 0, 1, 2]


def test_a_table_with_no_time_is_static_only_once_the_user_says_so():
    pj.init("orders.parquet", "customers.parquet")
    with pytest.raises(ValueError, match="why the table never changes"):
        spec(LAGS)


def test_a_value_that_may_be_written_later_is_refused_until_the_user_says_when():
    save("loans", user_id=[7] * 4, asked_at=DAYS, ended_at=[day + timedelta(days=2) for day in DAYS], fee=[2, 3, 4, 5])
    pj.init("loans.parquet")
    [finding] = pj.validate(spec(LAGS), data=False).findings
    assert (finding.code, finding.feature) == ("missing-lag", "loans_fee")
    assert pj.build(spec(LAGS, ('# "fee"', '"fee"'))).to_arrow()["loans_fee_7d"].to_pylist() == [0, 0, 0, 2]


def test_identifiers_calendar_parts_and_likely_outcomes_are_never_averaged():
    numbers = ["coupon_upc", "StoreNo", "zip", "productid", "id_till", "week", "refund", "weight"]
    columns = {name: [2 + n % 7 for n in range(20)] for name in numbers}
    columns |= {"barcode": [51380041013 + 17 * n for n in range(20)], "row": list(range(20)), "late": [0, 1] * 10}
    save("sales", user_id=[1, 2] * 10, at=[DAYS[0] + timedelta(hours=n) for n in range(20)], **columns)
    pj.init("sales.parquet")
    assert {feature.value for feature in spec().features} == {None, "weight"}


LINES = """basket_id,household_id,product_id,sold_at,amount
    1,7,10,2024-01-01T09:00,2 1,7,11,2024-01-01T09:00,4 2,8,10,2024-01-02T09:00,8
    3,7,11,2024-01-10T09:00,16 3,7,12,2024-01-10T09:00,32 4,8,12,2024-01-17T09:00,64"""


def test_the_lines_of_a_basket_are_one_decision_and_a_dimension_is_joined_to_them():
    pj.init(csv("lines", LINES), csv("products", "id,aisle 10,food 11,food 12,toys"))
    table = built()
    rows = sorted(zip(table["basket_id"], table["aisle_30d_food"], table["amount_per_basket_30d"], strict=True))
    assert rows == [(1, 0, None), (2, 0, None), (3, 2, 6), (4, 1, 8)]


@pytest.mark.parametrize(("label", "values"), [("lines", [2, 0]), ("amount", [48, 0]), ("lines.AMOUNT", [48, 0])])
def test_a_schedule_is_labelled_with_the_next_period_where_that_was_observed(label, values):
    pj.init(csv("lines", LINES), entity="Household_ID", every="1w", label=label)
    table = built()
    assert [str(time)[:10] for time in table["decision_time"]] == ["2024-01-08"] * 2 + ["2024-01-15"] * 2
    assert table["label"] == [*values, None, None]


def test_an_entity_may_have_several_columns():
    pj.init(csv("lines", LINES), entity=["household_id", "product_id"], every=timedelta(weeks=1))
    assert built()["lines_amount_30d"][:3] == [2, 4, 8]


def test_a_label_column_is_read_by_no_feature():
    save("loans", user_id=[7] * 4, asked_at=DAYS, amount=[2, 3, 4, 5], loss=[0.0, 9, 0, 4])
    pj.init("payments.csv", "loans.parquet", label="loss")
    table = built((r"# known_after=\.\.\.", 'known_after="1d"'))
    assert (table["label"], table["amount"]) == ([0, 9, 0, 4], [2, 3, 4, 5])
    assert "loss" not in {feature.value for feature in spec().features}


def test_the_parts_and_the_events_of_an_order_reach_its_customer():
    parts = csv("parts", "order_id,quantity 1,2 1,3 2,7 3,11")
    calls = csv("calls", "order_id,called_at 1,2024-01-01T12:00 1,2024-01-02T12:00 2,2024-01-02T12:00")
    pj.init("orders.parquet", parts, calls, every="1d")
    table = built()
    assert table["customer_id"] == [7, 7, 8, 7, 8]
    assert table["quantity_mean_7d"] == [5, 5, 7, 8, 7]
    assert table["calls_rows_7d"] == [1, 2, 1, 2, 1]


@pytest.mark.parametrize(
    ("columns", "event", "arrival"),
    [
        ("seen_at,created", "seen_at", "created"),
        ("created_at,_loaded_at", "created_at", "_loaded_at"),
        ("created_at,shipped_at", "created_at", None),
    ],
)
def test_a_time_of_creation_or_loading_after_the_event_is_its_arrival(columns, event, arrival):
    rows = "7,2024-01-01T10:00,2024-01-03T10:00 7,2024-01-01T11:00,2024-01-01T12:00"
    pj.init("orders.parquet", csv("visits", f"customer_id,{columns} {rows}"))
    assert (source("visits").event_time, source("visits").arrival_time) == (event, arrival)
    assert built()["visits_rows_7d"][2] == (1 if arrival else 2)


@pytest.mark.parametrize(
    ("header", "ends"),
    [("op,lsn", ["c,1", "u,2", "d,3"]), ("Operation", ["INSERT", "UPDATE", "DELETE"]), ("is_deleted", [0, 0, 1])],
)
def test_a_change_log_gives_each_record_as_it_stood(header, ends):
    rows = [f"7,{n},2024-01-0{n}T08:00,{end}" for n, end in zip((1, 3, 4), ends, strict=True)]
    pj.init("orders.parquet", csv("customers", " ".join([f"id,tier,updated_at,{header}", *rows])))
    assert built()["customers_tier"] == [1, None, 3, None]


def test_the_versions_of_an_event_count_once():
    rows = "1,7,2024-01-01T08:00,2024-01-01T08:00,5 1,7,2024-01-01T08:00,2024-01-03T12:00,6"
    rows += " 2,7,2024-01-02T08:00,2024-01-02T08:00,10"
    pj.init("orders.parquet", csv("claims", f"claim_id,customer_id,created_at,updated_at,amount {rows}"))
    assert built()["claims_amount_7d"] == [5, 0, 15, 16]


@pytest.mark.parametrize(
    ("names", "end", "start"),
    [
        ("start_date,end_date", "2024-01-02", "2024-01-03"),
        ("valid_from,valid_to", "2024-01-02T23:59:59", "2024-01-03T00:00"),
    ],
)
def test_rows_that_resume_a_day_or_second_later_end_with_valid_through(names, end, start):
    first = "2023-01-01" + start[10:]
    pj.init("orders.parquet", csv("tiers", f"customer_id,tier,{names} 7,1,{first},{end} 7,2,{start},"))
    assert source("tiers").valid_through == names.split(",")[1]
    assert None not in built()["tiers_tier"][2:]


@pytest.mark.parametrize("day", ["snapshot_date", "dt"])
def test_daily_copies_are_snapshots(day):
    rows = [f"{key},{plan},2024-01-0{n}" for n in (1, 2) for key, plan in ((7, "free"), (8, "pro"))]
    pj.init("orders.parquet", csv("plans", " ".join([f"customer_id,plan,{day}", *rows, "8,pro,2024-01-03"])))
    assert built()["plans_plan"] == [None, "pro", "free", None]


def test_daily_totals_are_not_copies():
    rows = [f"{key},{key * n},2024-01-0{n}" for n in (1, 2, 3) for key in (7, 8)]
    pj.init("orders.parquet", csv("usage", " ".join(["customer_id,units,day", *rows])))
    assert built()["usage_units_7d"] == [0, 8, 21, 42]


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        ("id,tier,updated_at 7,1,2024-01-01T08:00 8,2,2024-01-03T08:00", "past is lost"),
        ("customer_id,offer 7,a 7,b", "no time"),
        ("city,at Rome,2024-01-01T08:00", "no key"),
    ],
)
def test_a_table_that_cannot_be_read_as_it_stood_is_left_out_with_the_reason(rows, why):
    [(name, reason)] = pj.init("orders.parquet", csv("customers", rows)).left_out
    assert (name, why in reason, spec().allowed_sources) == ("customers", True, ("orders",))


def test_a_naive_table_beside_a_zoned_one_is_asked_for_its_zone():
    pj.init("orders.parquet", csv("calls", "customer_id,at 7,2024-01-01T10:00Z 7,2024-01-03T08:30Z"))
    assert built((r"# timezone=\.\.\.", 'timezone="Europe/Paris"'))["calls_rows_7d"] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"entity": "custmer_id"}, "did you mean `customer_id`"),
        ({"every": "weekly"}, "not a duration"),
        ({"every": "0d"}, "above zero"),
        ({"label": "refnd"}, "did you mean `refund`"),
        ({"label": "age", "every": "1d"}, "nothing says when"),
    ],
)
def test_a_wrong_option_is_refused_and_leaves_no_file(options, says):
    with pytest.raises(pj.PitjoinError, match=says):
        pj.init("orders.parquet", "customers.parquet", **options)
    assert not Path("features.py").exists()


def test_odd_names_stay_text():
    key, time = 'kund"e\nraise SystemExit # id', "it's \\ time"
    save("class", **{key: [1, 1, 2, 2], time: DAYS, 'x"""\n id': [5, 6, 5, 6]})
    amounts = {"金額\r": [5.0, 6.0, 7], "金額": [1.0, 2.0, 3], "%": [0.1, 0.2, 0.3]}
    save("2024 売上", **{key: [1, 2, 2], "when": DAYS[:3], "then\u2028'": DAYS[1:], **amounts})
    save("recent", **{'x"""\n id': [5, 6], "a\nb": ["it's\n", '"); raise SystemExit #']})
    pj.init("class.parquet", "2024 売上.parquet", "recent.parquet", entity=key, every="1d", label="金額\r")
    table = built()
    assert table[key] == [1, 1, 1, 2]
    assert table["table_2024_売上_金額_7d"] == [5, 5, 5, 6.5]
    assert table["a_b_7d_it's\n"] == [1, 1, 1, 1]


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
    assert (source("tiers").event_time, source("tiers").valid_to) == (start, end)
    assert built()["tiers_tier"] == [1, None, 1, 2]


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


def test_keys_are_found_behind_a_tables_prefix_or_a_role():
    sales = csv("sales", "s_custkey,s_home_shop_id,s_at 7,1,2024-01-01T09:00 7,2,2024-01-02T09:00")
    pj.init(sales, csv("buyers", "b_custkey,b_age,b_linenumber 7,30,4"), csv("shops", "id,area 1,50 2,80"))
    table = built()
    assert (table["buyers_b_age"], table["shops_area"]) == ([30, 30], [50, 80])
    assert "buyers_b_linenumber" not in table


@pytest.mark.parametrize(
    ("parts", "rows", "known"),
    [
        ("yearID", ("2023", "2024"), [2, 0, 2, 2]),
        ("year,month", ("2023,12", "2024,1"), [2, 0, 2, 2]),
        ("year,month,day", ("2023,12,31", "2024,1,3"), [2, 0, 2, 5]),
    ],
)
def test_a_row_dated_by_its_year_or_month_happens_at_the_end_of_that(parts, rows, known):
    pj.init("orders.parquet", csv("totals", f"customer_id,units,{parts} 7,2,{rows[0]} 7,3,{rows[1]}"))
    table = built()
    assert table.get("totals_units_1y", table.get("totals_units_30d")) == known


def test_a_dated_list_of_customers_is_read_only_once_the_user_vouches_for_it():
    joined = [DAYS[0] + timedelta(hours=n) for n in range(100)]
    save("customers", id=list(range(100)), joined_at=joined, age=[20 + n % 30 for n in range(100)])
    pj.init("orders.parquet", "customers.parquet")
    assert not pj.validate(spec(LAGS, KEPT)).ok
    assert built()["customers_age"] == [None, 28, 27, 27]


def test_events_that_happen_once_to_an_entity_can_be_the_label():
    pj.init(
        "orders.parquet",
        csv("quits", "customer_id,at 7,2024-01-02T12:00 8,2024-01-09T12:00"),
        every="1d",
        label="quits",
    )
    table = built()
    assert (table["label"], table["quits_recency"][1]) == ([1, 0, 0, 0, 0], 12 * 3600)


def test_a_coarse_time_is_still_the_event_if_a_finer_one_follows_hours_later():
    times = [("08:00", "10:07"), ("08:00", "10:31"), ("09:30", "11:52"), ("11:15", "14:03")]
    rows = [f"7,2024-01-01T{left},2024-01-01T{came}" for left, came in times]
    assert pj.init(csv("trips", " ".join(["user_id,planned,landed", *rows]))).tables[0].event_time == "planned"


def test_a_series_with_no_key_is_read_by_time_alone():
    pj.init("orders.parquet", csv("rates", "day,rate 2024-01-01,2.5 2024-01-02,3.5"))
    assert built()["rates_rate_7d"] == [None, 2.5, 3, 3]


@pytest.mark.parametrize("options", [{}, {"entity": "customer_id", "every": "1d"}])
def test_a_dated_list_of_customers_does_not_hold_the_decisions(options):
    customers = csv("customers", "customer_id,joined 7,2020-01-01 8,2020-02-01")
    assert pj.init(customers, "orders.parquet", **options).tables[0].name == "orders"


def test_an_orders_lines_reach_their_products_through_keys_that_are_named_after_tables():
    lines = csv("raw_lines", "order,track,quantity 1,1,1 1,2,1 1,2,1 2,1,1 3,2,1")
    pj.init("orders.parquet", lines, csv("raw_tracks", "id,genre 1,rock 2,it's"), every="1d")
    table = built()
    assert (table["genre_rock_7d"], table["genre_it_s_7d"]) == ([1, 1, 1, 1, 1], [2, 2, 0, 3, 0])
    assert not [name for name in table if "track" in name]


def test_text_keys_are_matched_by_their_values():
    ids, times = [f"c{n % 12}" for n in range(24)], [DAYS[0] + timedelta(hours=n) for n in range(24)]
    save("sales", customer=ids, at=times, phone=[f"+1 {n}" for n in range(24)])
    save("posts", user_id=ids, at=times)
    save("staff", phone=["+44 1", "+44 2"], age=[30, 40])
    assert [name for name, _ in pj.init("sales.parquet", "posts.parquet", "staff.parquet").left_out] == ["staff"]
    assert built()["posts_rows_7d"] == [0] * 12 + [1] * 12


def test_zoned_nanoseconds_are_read_as_pandas_2_saves_them():
    save("visits", user_id=[7] * 4, at=pa.array(DAYS, pa.timestamp("ns", "UTC")))
    pj.init("visits.parquet", every="1d")
    assert built()["visits_rows_7d"] == [1, 2, 3]


def test_rows_with_no_time_are_no_decisions():
    pj.init(csv("visits", "user_id,at 7,2024-01-01T08:00 7, 7,2024-01-02T08:00"))
    assert built()["visits_rows_7d"] == [0, 1]
