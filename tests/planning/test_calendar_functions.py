"""Calendar functions read a zoned time on the declared zone's wall clock, while the connection stays in UTC."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from cases import ENGINES, run

import pitjoin as pj
from pitjoin.planning.scalars import Scalars, TypeCheckError
from pitjoin.planning.scalars.calendar_functions import RULES
from pitjoin.specs.expressions import ONLY, ORDER, catalog, parse

CHANGES = {
    "America/New_York": ["2024-03-10 07:00", "2024-11-03 06:00"],
    "America/Havana": ["2024-03-10 05:00", "2024-11-03 05:00"],  # at midnight
    "Australia/Lord_Howe": ["2024-04-06 15:00", "2024-10-05 15:30"],  # by half an hour
    "Asia/Kathmandu": ["2023-12-31 18:15"],
    "UTC": ["2024-02-29 00:00"],
}
MINUTES = [-1470, -1440, -1410, -61, -30, -1, 0, 1, 29, 45, 61, 600, 1410, 1440]


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'; SET disable_timestamptz_casts = true")
        connection.execute("CREATE MACRO not_nan(x) AS nullif(x, 'NaN')").fetchall()
        yield connection


def evaluate(connection, text, zone, table, aggregate=False):
    def describe(query):
        return {"x": str(connection.sql(query).types[0])}

    rows = connection.from_arrow(table)
    types = dict(zip(rows.columns, map(str, rows.types), strict=True))
    internal = {ONLY: "true", ORDER: "epoch_ns(t)"}
    typed = Scalars(describe).typed(parse(text, {}, aggregate=aggregate), types, lambda n: internal.get(n, n), zone)
    result = rows.query("given", f"SELECT {typed.sql} FROM given")
    assert str(result.types[0]) == typed.type
    return result.to_arrow_table()[0].to_pylist()


def around_changes(zone):
    changes = [datetime.fromisoformat(change).replace(tzinfo=UTC) for change in CHANGES[zone]]
    return [change + timedelta(minutes=minutes) for change in changes for minutes in MINUTES]


def utc(local):
    return local.astimezone(UTC)


def later(local):
    """The later reading of a repeated wall time, and the forward one of a skipped wall time."""
    return max(utc(local.replace(fold=fold)) for fold in (0, 1))


def midnight(day, zone):
    return utc(datetime.combine(day, time(), zone))


def hour_start(t):
    same_offset = utc(t) - timedelta(minutes=t.minute)
    return same_offset if same_offset.astimezone(t.tzinfo).minute == 0 else utc(t.replace(minute=0, fold=0))


def as_text(t):
    return t.isoformat(" ").removesuffix(":00")


def hours_ago(t, hours):
    return (utc(t) - timedelta(hours=hours)).astimezone(t.tzinfo)


EXPECTED = {
    "hour(t)": lambda t: t.hour,
    "extract(minute FROM t)": lambda t: t.minute,
    "dayofweek(t)": lambda t: t.isoweekday() % 7,
    "dayname(t) || year(t)": lambda t: t.strftime("%A%Y"),
    "date_part('epoch', t)": lambda t: t.timestamp(),
    "date_part(['day', 'timezone'], t)": lambda t: {"day": t.day, "timezone": t.utcoffset().total_seconds()},
    "timezone_hour(t) * 60 + timezone_minute(t)": lambda t: t.utcoffset().total_seconds() / 60,
    "t::DATE": lambda t: t.date(),
    "t::TIME": lambda t: t.time(),
    "t::TIMESTAMP": lambda t: t.replace(tzinfo=None),
    "t::TIMETZ::VARCHAR": lambda t: as_text(t)[11:],
    "t::VARCHAR": as_text,
    "concat('at ', t) || t": lambda t: f"at {as_text(t)}{as_text(t)}",
    "t::VARCHAR::TIMESTAMPTZ": utc,
    "strftime(t, '%d %H:%M')::VARCHAR": lambda t: t.strftime("%d %H:%M"),
    "strftime('%z %%z %Z', t)": lambda t: f"{as_text(t)[19:]} %z {t.tzinfo}",
    "strftime(t, '%Y-%m-%d %H:%M')::TIMESTAMPTZ": later,
    "[t]::DATE[]::VARCHAR[]::TIMESTAMPTZ[]": lambda t: [midnight(t.date(), t.tzinfo)],
    "(json_object('a', t::TIMESTAMP) -> 'a')::TIMESTAMPTZ": later,
    "t::DATE::TIMESTAMPTZ": lambda t: midnight(t.date(), t.tzinfo),
    "date_trunc('day', t)": lambda t: midnight(t.date(), t.tzinfo),
    "date_trunc('month', t)": lambda t: midnight(t.date().replace(day=1), t.tzinfo),
    "date_trunc('hour', t)": hour_start,
    "time_bucket(INTERVAL 1 HOUR, t)": hour_start,
    "time_bucket(INTERVAL 1 DAY, t)": lambda t: midnight(t.date(), t.tzinfo),
    "t + INTERVAL 1 DAY": lambda t: later(t + timedelta(days=1)),
    "t - INTERVAL 1 DAY": lambda t: later(t - timedelta(days=1)),
    "INTERVAL '1 day 2 hours' + t": lambda t: later(t + timedelta(days=1)) + timedelta(hours=2),
    "t + INTERVAL 24 HOUR": lambda t: utc(t) + timedelta(hours=24),
    "date_add(t, to_days(0))": utc,
    "epoch(t - (t - INTERVAL 50 HOUR))": lambda t: 50 * 3600,
    "date_diff('day', t - INTERVAL 3 HOUR, t)": lambda t: (t.date() - hours_ago(t, 3).date()).days,
    "date_diff('minute', t - INTERVAL 3 HOUR, t)": lambda t: 180,
    "date_diff('day', DATE '2023-01-01', t)": lambda t: (t.date() - date(2023, 1, 1)).days,
    "date_sub('day', t - INTERVAL 24 HOUR, t)": lambda t: (t - hours_ago(t, 24)).days,
    "range(t, t + INTERVAL 30 HOUR, INTERVAL 1 DAY)[2]": lambda t: later(t + timedelta(days=1)),
    "t >= DATE '2024-11-03'": lambda t: t.date() >= date(2024, 11, 3),
    "t BETWEEN '2024-03-10' AND DATE '2024-11-01'": lambda t: date(2024, 3, 10) <= t.date() < date(2024, 11, 1),
    "t < '2024-11-03 06:00:00Z'": lambda t: utc(t) < datetime(2024, 11, 3, 6, tzinfo=UTC),
    "t >= t::DATE + INTERVAL 9 HOUR": lambda t: t.hour >= 9,
    "CASE WHEN t IS NULL THEN t ELSE DATE '2024-06-01' END": lambda t: midnight(date(2024, 6, 1), t.tzinfo),
    "make_timestamptz(2024, 6, 1, 0, 0, 0)": lambda t: midnight(date(2024, 6, 1), t.tzinfo),
    "isinf(date_trunc('hour', greatest(t::TIMESTAMPTZ, 'infinity')))": lambda t: True,
    "hour(to_timestamp(epoch(t)))": lambda t: t.hour,
    "list_transform([t], lambda each: hour(each))[1]": lambda t: t.hour,
    "[hour(each.a) FOR each IN [{'a': t}] IF each.a::DATE > DATE '2000-01-01'][1]": lambda t: t.hour,
    "hour(timezone('Europe/Paris', t))": lambda t: t.astimezone(ZoneInfo("Europe/Paris")).hour,
    "time_bucket(INTERVAL 1 DAY, t, 'UTC')": lambda t: midnight(utc(t).date(), UTC),
}


@pytest.mark.slow
@pytest.mark.parametrize("text", EXPECTED)
def test_a_calendar_function_agrees_with_zoneinfo_across_clock_changes(connection, text):
    for zone in CHANGES:
        times = around_changes(zone)
        expected = [EXPECTED[text](t.astimezone(ZoneInfo(zone))) for t in times]
        for unit in ("us", "ns"):
            table = pa.table({"t": pa.array([*times, None], pa.timestamp(unit, "UTC"))})
            found = evaluate(connection, text, None if zone == "UTC" else zone, table)
            assert found[:-1] == expected, (zone, unit)


LAST_NANOSECOND = pd.Timestamp("2024-03-31 23:59:59.999999999", tz="Europe/Paris")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t::DATE", date(2024, 3, 31)),
        ("timezone('Europe/Paris', t)::DATE", date(2024, 3, 31)),
        ("date_trunc('day', timezone('Europe/Paris', t))", datetime(2024, 3, 31)),
        ("date_trunc('month', t)", pd.Timestamp("2024-03-01", tz="Europe/Paris")),
        ("t < DATE '2024-04-01'", True),
        ("t = '2024-03-31 23:59:59.999999999'", True),
        ("nanosecond(t)", 59_999_999_999),
        ("t::VARCHAR", "2024-03-31 23:59:59.999999999+02"),
        ("t - INTERVAL 1 DAY", pd.Timestamp("2024-03-30 23:59:59.999999999", tz="Europe/Paris")),
    ],
)
def test_nanoseconds_are_never_rounded_into_the_next_day(connection, text, expected):
    table = pa.table({"t": pa.array([LAST_NANOSECOND], pa.timestamp("ns", "UTC"))})
    assert evaluate(connection, text, "Europe/Paris", table) == [expected]


NIGHT = pa.table({"t": pd.to_datetime(["2024-06-01 21:00Z", "2024-06-01 23:00Z"]).as_unit("us"), "v": [0.0, 4.0]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("count(DISTINCT t::DATE)", 2),
        ("list(DISTINCT hour(t))", [1, 23]),
        ("len(list(DISTINCT date_trunc('day', t + INTERVAL 1 DAY)))", 2),
        ("day(max(t))", 2),
        ("count(*) FILTER (t >= DATE '2024-06-02')", 1),
        ("string_agg(DISTINCT t, ' ')", "2024-06-01 23:00:00+02 2024-06-02 01:00:00+02"),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY hour(t))", 12),
        ("product(v / v)", 1),
    ],
)
def test_an_aggregate_expression_uses_the_zone_and_skips_nan(connection, text, expected):
    assert evaluate(connection, text, "Europe/Paris", NIGHT, aggregate=True) == [expected]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("t > naive", "mixed-time-zones"),
        ("t::TIMESTAMPTZ_NS > naive", "mixed-time-zones"),
        ("timezone('Asia/Tokyo', t) > date_trunc('day', t)", "mixed-time-zones"),
        ("date_trunc(unit, t)", "invalid-expression"),
        ("timezone('Europe/Paris', coalesce(t::TIMETZ))", "unsafe-expression"),
    ],
)
def test_what_has_no_certain_meaning_is_refused(connection, text, code):
    table = pa.table({"t": NIGHT["t"], "naive": NIGHT["t"].cast("timestamp[us]"), "unit": ["day", "hour"]})
    with pytest.raises(TypeCheckError) as refusal:
        evaluate(connection, text, "Europe/Paris", table)
    assert refusal.value.fault.code == code


def test_every_allowed_function_of_a_zoned_time_has_a_rule_or_needs_none(connection):
    query = (
        "SELECT function_name FROM duckdb_functions() WHERE parameter_types::VARCHAR SIMILAR TO '.*TIMESTAMP( W|TZ).*'"
    )
    taking_zoned = {name for (name,) in connection.sql(query).fetchall()} & catalog.SCALARS
    assert taking_zoned - RULES.keys() == {"epoch", "epoch_ns"}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_source_uses_its_own_zone_and_a_derived_feature_that_of_the_decisions(engine, tmp_path):
    NIGHT.to_pandas().to_parquet(tmp_path / "events.parquet")
    pd.DataFrame({"at": pd.to_datetime(["2024-06-02 03:10Z"])}).to_parquet(tmp_path / "asked.parquet")
    events = pj.Source(
        name="events", data=tmp_path / "events.parquet", event_time="t", lag="0s", timezone="Europe/Paris"
    )
    asked = pj.Source(name="asked", data=tmp_path / "asked.parquet", event_time="at", timezone="America/Chicago")
    features = [
        pj.Latest(name="last_hour", source=events, by=[], value="hour(t)"),
        pj.Window(name="days", source=events, by=[], value="t::DATE", aggregate="count_distinct", window="all"),
        pj.Derived(name="asked_on", value="strftime(decision_time, '%a %H')"),
    ]
    decisions = pj.Decisions(source=asked, horizon="1d")
    table = run(pj.FeatureSet(name="x", decisions=decisions, allowed_sources=["events"], features=features), engine)
    assert table.drop_columns("decision_time").to_pylist() == [{"last_hour": 1, "days": 2, "asked_on": "Sat 22"}]


def test_expressions_that_differ_in_their_constants_are_typed_once(connection):
    asked = []

    def describe(query):
        asked.append(query)
        return {"x": str(connection.sql(query).types[0])}

    scalars, types = Scalars(describe), {"t": "TIMESTAMP WITH TIME ZONE", "kind": "VARCHAR", "price": "DECIMAL(4,1)"}

    def typed(text):
        return scalars.typed(parse(text, {}), types, str, "Asia/Tokyo")

    typed("kind = 'a' AND hour(t) > 17")
    asked.clear()
    assert "(kind = 'b') AND ((hour(timezone('Asia/Tokyo', t))) > 22)" in typed("kind = 'b' AND hour(t) > 22").sql
    assert asked == []
    assert [typed(f"price * {factor}").type for factor in ("0.5", "0.25")] == ["DECIMAL(6,2)", "DECIMAL(7,3)"]
