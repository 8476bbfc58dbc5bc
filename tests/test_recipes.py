"""Each recipe in the manual, on a few simulated rows whose right values can be worked out by eye."""

import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
pytestmark = pytest.mark.slow


def at(text):
    return datetime.fromisoformat(text) if " " in text else date.fromisoformat(text)


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), names)

    def built(recipe, **tables):
        for name, (header, *rows) in tables.items():
            pq.write_table(pa.table(dict(zip(header.split(), zip(*rows, strict=True), strict=True))), f"{name}.parquet")
        spec = pj.FeatureSet.model_validate_json(names[recipe].model_dump_json())
        assert spec == names[recipe]
        return pj.build(spec).to_arrow().to_pylist()

    return built


def holds(row, **wanted):
    assert {name: row[name] for name in wanted} == wanted


def test_churn(build):
    rows = build(
        "churn",
        lines=[
            "household basket product price sold_at",
            (1, 1, 10, 4, at("2024-01-24 10:00")),
            (1, 1, 20, 30, at("2024-01-24 10:00")),
            (1, 2, 10, 6, at("2024-01-31 10:00")),
            (2, 3, 10, 5, at("2024-02-04 23:30")),
            (1, 4, 20, 50, at("2024-02-06 10:00")),
        ],
        products=["product department", (10, "meat"), (20, "wine")],
    )
    holds(rows[0], household=1, spend_meat=10, spend_wine=30, favourites=["wine", "meat"], basket_mean=20)
    holds(rows[0], basket_trend=pytest.approx(-4), gap=7 * 86_400, popularity=pytest.approx(5 / 3), week_on_week=-28)
    holds(rows[0], churned=False, next_spend=50)
    holds(rows[1], household=1, decision_time=at("2024-02-12 00:00"), churned=True)
    holds(rows[-1], household=1, decision_time=at("2024-05-06 00:00"))


def test_fraud(build):
    rows = build(
        "fraud",
        online=[
            "payment card merchant amount currency paid_at disputed_at",
            (1, 7, "m", 100, "USD", at("2024-01-10 09:00"), at("2024-02-01 09:00")),
            (2, 7, "m", 10, "USD", at("2024-04-02 12:00"), None),
        ],
        in_store=[
            "card amount currency paid_at",
            (7, 40, "USD", at("2024-04-02 11:00")),
            (7, 999, "USD", at("2024-04-02 11:50")),
        ],
        rates=["currency rate quoted_at", ("USD", 0.75, at("2024-01-01 08:00")), ("USD", 0.5, at("2024-04-01 08:00"))],
    )
    holds(rows[0], spent_30d=0, merchant_risk=None, disputed=True)
    holds(rows[1], spent_today=20, usual=47.5, channel="in_store", merchant_risk=1, disputed=False)


def test_credit(build):
    months = [date(2022 + month // 12, month % 12 + 1, 15) for month in range(9, 18)]
    rows = build(
        "credit",
        statements=[
            "account issued_on arrears",
            *((account, day, number) for account in (1, 2, 3) for number, day in enumerate(months)),
        ],
        spending=[
            "account spent_at amount",
            *(
                (1, at(when), n)
                for when, n in {"2023-04-30 23:30": 1, "2023-05-01 00:30": 2, "2023-05-30 09:00": 4}.items()
            ),
        ],
        events=["account happened_on what", (1, at("2024-05-30"), "default"), (2, at("2023-09-01"), "closed")],
        bureau=["account month_end score", (1, at("2023-04-30"), 610), (1, at("2023-05-31"), 500)],
    )
    may = [row for row in rows if row["decision_time"] == datetime(2023, 5, 30, 23, tzinfo=UTC)]
    holds(may[0], worst_arrears_4_to_6=3, spend_this_month=2, score=610)
    assert [row["bad"] for row in may] == [1, None, 0]


def test_forecasting(build):
    days = [date(2023, 1, 1) + timedelta(days=n) for n in range(520)]
    released = [
        (1, day, n, datetime.fromordinal(day.toordinal() + 1) + timedelta(hours=5)) for n, day in enumerate(days)
    ]
    friday = days.index(date(2024, 3, 1))
    rows = build(
        "forecast",
        daily=["store day units published_at", *released, (1, days[friday + 1], -1, at("2024-04-01 05:00"))],
        forecasts=[
            "store for_day issued_at temperature",
            (1, at("2024-03-02"), at("2024-03-01 06:00"), 9),
            (1, at("2024-03-02"), at("2024-03-01 18:00"), 12),
        ],
    )
    holds(
        rows[0], yesterday=friday - 1, same_day_5d_ago=friday + 1 - 7, same_day_362d_ago=friday + 1 - 364, temperature=9
    )
    holds(rows[0], slope=pytest.approx(1), units_0d_ahead=friday, units_1d_ahead=friday + 1, units_7d_ahead=friday + 7)


def test_change_logs(build):
    rows = build(
        "plans",
        changes=[
            "customer lsn op plan changed_at loaded_at",
            (1, 2, "U", "pro", at("2024-03-05 09:00"), at("2024-03-05 09:05")),
            (1, 1, "I", "free", at("2024-03-01 09:00"), at("2024-03-01 09:05")),
            (1, 1, "I", "free", at("2024-03-01 09:00"), at("2024-03-06 09:05")),
        ],
        periods=[
            "customer plan first_day last_day",
            (1, "free", at("2024-03-01"), at("2024-03-04")),
            (1, "pro", at("2024-03-05"), None),
        ],
        copies=["customer plan dumped_on", (1, "free", at("2024-03-04")), (1, "pro", at("2024-03-05"))],
        tickets=["customer opened_at", (1, at("2024-03-05 08:00")), (1, at("2024-03-07 08:00"))],
    )
    holds(rows[0], by_changes="free", by_periods="free", by_copies="free")
    holds(rows[1], by_changes="pro", by_periods="pro", by_copies="pro")
