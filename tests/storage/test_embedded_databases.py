"""DuckDB and SQLite, as files and through ADBC connections."""

import sqlite3
from contextlib import closing
from datetime import date, datetime

import adbc_driver_duckdb.dbapi
import adbc_driver_sqlite.dbapi
import duckdb
import pytest

from pitjoin import Data, PitjoinError, Source
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

FEBRUARY = {"t": (datetime(2024, 2, 1), datetime(2024, 2, 2))}
SHOP = """
CREATE TABLE "Pay ""ments" (id integer, t timestamp, note text);
INSERT INTO "Pay ""ments" VALUES
    (1, '2024-01-01 09:00:00', 'a'), (2, '2024-02-01 09:00:00', 'b'), (3, NULL, 'c'), (4, '2024-03-01 09:00:00', 'd');
CREATE TABLE refunds (id integer);
"""
ZONED = """
CREATE TABLE raw AS SELECT TIMESTAMPTZ '2024-01-02 20:00+00' AS ts, 2::HUGEINT << 60 AS big;
CREATE VIEW daily AS SELECT ts::DATE AS day, big FROM raw WHERE ts >= DATE '2023-01-01';
"""


@pytest.fixture(params=[adbc_driver_sqlite.dbapi, adbc_driver_duckdb.dbapi], ids=["sqlite", "duckdb"])
def connection(request):
    with request.param.connect() as connection:
        with connection.cursor() as cursor:
            for statement in SHOP.split(";")[:-1]:
                cursor.execute(statement)
        yield connection


def test_connection_gives_only_the_columns_and_times_needed(connection):
    payments, refunds = Data(data=connection, table='pay "ments'), Data(data=connection, table="refunds")
    with Database() as database:
        table = open_table(database, payments, "payments", wanted=["id", "t"], clocks=["t"], between=FEBRUARY)
        assert database.rows(f"FROM {table.sql}") == [(2, datetime(2024, 2, 1, 9)), (3, None)]
        assert table.columns == ("id", "t", "note")
        assert open_table(database, refunds, "refunds").rows == 0
    assert payments.identity != refunds.identity


@pytest.mark.parametrize(
    "table", [None, "SELECT * FROM refunds", "(SELECT 1) AS a", 'refunds"; DROP TABLE refunds; --']
)
def test_connection_takes_a_table_and_no_query(connection, table):
    with pytest.raises(PitjoinError, match=r"give `table=` one of .*refunds"):
        read_table(Data(data=connection, table=table), "payments")


def test_stream_from_a_cursor_is_a_table_in_memory(connection):
    with connection.cursor() as cursor:
        assert read_table(cursor.execute("SELECT 1 AS id").fetch_record_batch(), "ids").to_pylist() == [{"id": 1}]


def test_closed_connection_is_an_error_that_says_so(connection):
    connection.close()
    with pytest.raises(PitjoinError, match="cannot read from the ADBC connection"):
        read_table(Data(data=connection, table="refunds"), "refunds")


def test_sqlite_reads_alike_as_a_file_and_through_a_connection(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.sqlite")) as writer, writer:
        writer.execute("CREATE TABLE a (late, mixed, flag boolean, blank, t)")
        writer.executemany("INSERT INTO a VALUES (NULL, 1, 0, NULL, ?)", [("14.02.2024",)] * 2000)
        writer.execute("INSERT INTO a VALUES ('x', '2.5', 1, NULL, '01.02.2024')")
    with adbc_driver_sqlite.dbapi.connect(str(path)) as connection, Database() as database:
        tables = (open_table(database, data, "a", between=FEBRUARY) for data in (path, connection))
        as_file, connected = (database.arrow(f"FROM {table.sql}") for table in tables)
    assert as_file == connected
    assert as_file.to_pylist()[2000] == {"late": "x", "mixed": 2.5, "flag": True, "blank": None, "t": date(2024, 2, 1)}


def test_sqlite_never_rounds_an_integer_that_stands_among_floats(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.sqlite")) as writer, writer:
        writer.execute("CREATE TABLE exact (id)")
        writer.execute("CREATE TABLE long (id)")
        writer.executemany("INSERT INTO exact VALUES (?)", [(1.5,), (None,), (-(2**53),), (1e300,)])
        writer.executemany("INSERT INTO long VALUES (?)", [(1.5,), (None,), (-(2**53) - 1,)])
    with Database() as database:
        exact = open_table(database, Data(data=path, table="exact"), "a")
        assert database.rows(f"FROM {exact.sql}") == [(1.5,), (None,), (-(2**53),), (1e300,)]
        with pytest.raises(PitjoinError, match="`id` mixes floats with the integer -9007199254740993"):
            open_table(database, Data(data=path, table="long"), "a")


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_row_that_moves_between_tables_of_an_open_file_is_counted_once(tmp_path, kind):
    path = tmp_path / f"shop.{kind}"
    with closing(sqlite3.connect(path, isolation_level=None) if kind == "sqlite" else duckdb.connect(path)) as writer:
        if kind == "sqlite":
            writer.execute("PRAGMA journal_mode = wal")
        writer.execute("CREATE TABLE pending AS SELECT 1 AS id")
        writer.execute("CREATE TABLE settled (id integer)")
        with Database() as database:
            pending = open_table(database, Data(data=path, table="pending"), "pending")
            writer.execute("INSERT INTO settled VALUES (1)")
            assert (pending.rows, open_table(database, Data(data=path, table="settled"), "settled").rows) == (1, 0)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("zone", "day"), [(None, date(2024, 1, 2)), ("Asia/Tokyo", date(2024, 1, 3))])
def test_duckdb_view_takes_its_days_in_the_zone_of_the_source(tmp_path, is_open, zone, day):
    with duckdb.connect(tmp_path / "shop.duckdb") as notebook:
        notebook.execute(f"SET TimeZone = 'Pacific/Auckland'; {ZONED}")
        if not is_open:
            notebook.close()
        source = Source(name="daily", data=tmp_path / "shop.duckdb", table="daily", event_time="day", timezone=zone)
        assert read_table(source, "daily").to_pylist() == [{"day": day, "big": 2**61}]
        if is_open:
            assert notebook.execute("SELECT current_setting('TimeZone')").fetchall() == [("Pacific/Auckland",)]


def test_duckdb_view_keeps_the_order_of_an_enum(tmp_path):
    with duckdb.connect(tmp_path / "main.duckdb") as writer:
        writer.execute("CREATE VIEW risks AS SELECT 'low'::ENUM('low', 'high') AS risk")
    with Database() as database:
        assert open_table(database, tmp_path / "main.duckdb", "risks").ranked == {"risk"}


def test_duckdb_file_that_cannot_be_shared_says_what_to_do(tmp_path):
    with duckdb.connect(tmp_path / "shop.duckdb", config={"threads": 1}) as notebook:
        notebook.execute(ZONED)
        with pytest.raises(PitjoinError, match=r"(?s)open for writing.*connection\.table"):
            read_table(Data(data=tmp_path / "shop.duckdb", table="raw"), "raw")
