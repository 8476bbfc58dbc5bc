from importlib.resources import files

import pandas as pd
import pytest

FOLDER = files("pitjoin.fixtures")


@pytest.fixture(scope="module")
def flights():
    return pd.read_parquet(FOLDER / "flights.parquet")


def flight(flights, carrier, number, scheduled_at):
    chosen = (flights.carrier == carrier) & (flights.flight == number) & (flights.scheduled_at == scheduled_at)
    (row,) = flights[chosen].itertuples()
    return row


def test_fixtures_stay_under_three_megabytes():
    assert 0 < sum(path.stat().st_size for path in FOLDER.glob("*.parquet")) < 3_000_000


def test_a_flight_is_listed_then_departs_then_lands(flights):
    flown = flights.dropna(subset="landed_at")
    assert ((flown.listed_at < flown.departed_at) & (flown.departed_at < flown.landed_at)).all()


def test_a_delay_is_there_exactly_when_its_clock_is(flights):
    assert flights.dep_delay.isna().equals(flights.departed_at.isna())
    assert flights.arr_delay.isna().equals(flights.landed_at.isna())


def test_arrival_is_read_on_the_clock_of_the_destination(flights):
    to_houston = flight(flights, "UA", 1545, "2013-01-01 10:15Z")
    assert to_houston.landed_at == pd.Timestamp("2013-01-01 08:30", tz="America/Chicago")


def test_a_flight_that_slips_past_midnight_leaves_the_next_day(flights):
    to_puerto_rico = flight(flights, "B6", 707, "2013-01-03 04:59Z")
    assert to_puerto_rico.departed_at == pd.Timestamp("2013-01-03 00:42", tz="America/New_York")
    assert to_puerto_rico.landed_at == pd.Timestamp("2013-01-03 05:18", tz="America/Puerto_Rico")


def test_weather_is_dated_at_the_end_of_its_hour():
    weather = pd.read_parquet(FOLDER / "weather.parquet")
    assert weather.observed_at.min() == pd.Timestamp("2013-01-01 02:00", tz="America/New_York")
    assert not weather.duplicated(["origin", "observed_at"]).any()
