"""PostgreSQL and S3, each a real server that these tests start on loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from contextlib import ExitStack
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from lakes import History, day, rows
from pyiceberg.catalog.sql import SqlCatalog

import pitjoin as pj
from pitjoin import Data, PitjoinError, Source
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table, read_table

pytestmark = pytest.mark.slow
SECRET = "tops3cret"
FEBRUARY = {"t": (datetime(2024, 2, 1), datetime(2024, 2, 2))}
EVENTS = pa.table({"id": [1, 2, 3], "t": [datetime(2024, 1, 1), datetime(2024, 2, 1), None], "note": ["a", "b", "c"]})
TABLES = """
CREATE TYPE tier AS ENUM ('gold', 'basic');
CREATE TABLE "Pay ""ments"
    (id int, t timestamptz, day date, amount numeric(12, 2), rate numeric, tier tier, code char(4));
INSERT INTO "Pay ""ments" VALUES
    (1, '2024-01-01 12:00+05', '2024-01-01', 0.10, 1.125, 'gold', '007'),
    (2, '2024-02-01 00:00Z', 'infinity', 'NaN', 20, 'basic', NULL),
    (3, NULL, NULL, 9999999999.99, NULL, NULL, 'NA');
CREATE SCHEMA shop;
CREATE VIEW shop.guarded AS SELECT id, t, 1 / (id - id) AS fails FROM "Pay ""ments";
CREATE DOMAIN price AS numeric(8, 2);
CREATE DOMAIN fee AS price;
CREATE DOMAIN stamp AS timestamp(3);
CREATE DOMAIN paid_at AS stamp;
CREATE TABLE kinds (
    cash money, wait interval day to second(0), fee fee, paid paid_at, lsn pg_lsn, opens time(0), fees fee[],
    tags varchar(3)[]
);
INSERT INTO kinds VALUES
    (9, '9 days', 9, '2024-01-09', '0/9', '09:00', '{9}', '{a}'),
    (1000.5, '10 days', 10.5, '2024-01-10', '0/10', '10:00', '{10.5}', '{b,c}');
CREATE TABLE ends (id int, t timestamp, zoned timestamptz, day date);
INSERT INTO ends VALUES
    (1, '-infinity', '-infinity', '-infinity'), (2, 'infinity', 'infinity', 'infinity'),
    (3, '2020-01-01', '2020-01-01Z', '2020-01-01');
CREATE TABLE others (
    address inet, span int4range, document jsonb, id uuid, name varchar(9), code char(2), change xid, days date[]
);
INSERT INTO others (change, days) VALUES ('10', '{-infinity,infinity}');
CREATE TABLE pending (id int);
CREATE TABLE settled (id int);
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not (initdb and importlib.util.find_spec("adbc_driver_postgresql")):
        pytest.skip("needs PostgreSQL's server programs and the `postgres` extra")
    user = "nobody" if os.geteuid() == 0 else None  # the server will not run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(SECRET)
        port = free_port()
        url = f"postgresql://ada:{SECRET}@127.0.0.1:{port}/postgres"
        run("initdb", "--no-sync", "--no-locale", "-EUTF8", "-Uada", "--auth=password", "--pwfile=password", "data")
        run("pg_ctl", "start", "-Ddata", "-llog", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            run("psql", "-X", "-vON_ERROR_STOP=1", "-c", TABLES, url)
            yield url
        finally:
            run("pg_ctl", "stop", "-Ddata", "-mimmediate")


@pytest.fixture(scope="module")
def bucket():
    """Gives a function from a path to its URL."""
    moto = pytest.importorskip("moto.server", reason="needs the `test-services` extra")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"
        system, _ = pyarrow.fs.FileSystem.from_uri(f"s3://key:{SECRET}@lake?{options}&allow_bucket_creation=true")
        with tempfile.TemporaryDirectory() as folder:
            write_lake(Path(folder))
            system.create_dir("lake")
            pyarrow.fs.copy_files(folder, "lake", destination_filesystem=system)
        yield lambda path: f"s3://key:{SECRET}@lake/{path}?{options}"
        server.stop()


def write_lake(folder):
    for shop in (1, 2):
        (folder / f"events/shop={shop}").mkdir(parents=True)
        pq.write_table(EVENTS, folder / f"events/shop={shop}/part.parquet", row_group_size=1)
        (folder / f"events/shop={shop}_$folder$").touch()
    (folder / "events/_SUCCESS").touch()
    (folder / "a b.csv").write_text("id;v\n007;1,5\n")
    (folder / "ragged.csv").write_text("id,v\n1,2\n3\n")
    (folder / "cut.parquet").write_bytes(b"PAR1" * 2 + b"x" * 20)
    deltalake.write_deltalake(folder / "delta", EVENTS)
    deltalake.write_deltalake(folder / "delta", EVENTS.slice(1), mode="overwrite")
    deltalake.write_deltalake(folder / "tables/split", EVENTS, partition_by="id")
    (folder / "tables/hudi/.hoodie").mkdir(parents=True)
    (folder / "tables/hudi/.hoodie/hoodie.properties").write_text("hoodie.table.name=events")
    pq.write_table(EVENTS, folder / "tables/hudi/part.parquet")
    write_types(folder)


def write_types(folder):
    duckdb.sql(
        """SELECT {'a': [1, NULL], 'b': {'c': 'x'}} AS nested, 1 AS id, '0-1'::VARCHAR AS code, INTERVAL 9 DAY AS wait,
        '00000000-0000-0000-0000-00000000000a'::UUID AS uuid, '[1]'::JSON AS json, MAP {'k': 1.5} AS map,
        'infinity'::TIMESTAMP AS t FROM range(3)"""
    ).write_parquet(str(folder / "duckdb.parquet"))
    ends = EVENTS.set_column(1, "t", [[datetime(9999, 12, 31)] * 3])
    pq.write_table(ends, folder / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    pq.write_table(EVENTS, folder / "indexed.parquet", write_page_index=True, sorting_columns=[pq.SortingColumn(0)])


def refusal(data):
    """All that a user could see of an error."""
    with pytest.raises(PitjoinError) as error:
        read_table(data, "events")
    return "".join(traceback.format_exception(error.value))


def test_postgres_values_come_exactly(postgres):
    assert read_table(Data(data=postgres, table='pay "ments'), "events").to_pydict() == {
        "id": [1, 2, 3],
        "t": [datetime(2024, 1, 1, 7, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC), None],
        "day": [date(2024, 1, 1), date(9999, 12, 31), None],
        "amount": [Decimal("0.10"), None, Decimal("9999999999.99")],
        "rate": [Decimal("1.125"), Decimal(20), None],
        "tier": ["gold", "basic", None],
        "code": ["007", None, "NA"],
    }


def test_postgres_enum_is_known_to_have_its_own_order(postgres):
    with Database() as database:
        assert open_table(database, Data(data=postgres, table='Pay "ments'), "events").ranked == {"tier"}


def test_postgres_types_that_come_as_text_are_not_compared_as_text(postgres):
    others = Data(data=postgres, table="others")
    with Database() as database:
        assert open_table(database, others, "others").ranked == {"address", "span", "document"}
    [row] = read_table(others, "others").to_pylist()
    assert (row["change"], row["days"]) == (10, [date.min, date.max])


def test_servers_have_no_history(postgres, bucket):
    for data in (postgres, bucket("events")):
        assert "`history` needs a Delta or Iceberg table" in refusal(History(data=data))


def test_s3_folder_that_is_marked_by_an_empty_object_is_a_folder(bucket):
    import boto3

    login = {"aws_access_key_id": "key", "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
    client = boto3.client("s3", endpoint_url=f"http://{bucket('').rpartition('=')[2]}", **login)
    for key, body in {"marked": b"", "marked/day=1": b"", "marked/day=1/a.csv": b"v\n5\n"}.items():
        client.put_object(Bucket="lake", Key=key, Body=body)
    assert read_table(bucket("marked"), "events").to_pylist() == [{"v": 5, "day": 1}]
    assert "s3://pond/marked" in refusal(bucket("marked").replace("@lake", "@pond"))


def test_postgres_sends_only_the_columns_and_times_needed(postgres):
    guarded = Data(data=postgres, table="shop.guarded")
    assert "division by zero" in refusal(guarded)
    with Database() as database:
        table = open_table(database, guarded, "events", wanted=["id", "t"], between=FEBRUARY)
        assert database.rows(f"SELECT id FROM {table.sql}") == [(2,), (3,)]
    assert table.columns == ("id", "t", "fails")
    assert SECRET not in repr(table)


def test_postgres_values_keep_their_order_under_any_type_or_domain(postgres):
    with Database() as database:
        table = open_table(database, Data(data=postgres, table="kinds"), "kinds")
        [greatest] = database.rows(f"SELECT max(COLUMNS(*)) FROM {table.sql}")
    ten_days = day(10) - day(0)
    assert greatest == (
        Decimal("1000.5"),
        ten_days,
        Decimal("10.5"),
        datetime(2024, 1, 10),
        16,
        time(10),
        [10.5],
        ["b", "c"],
    )


@pytest.mark.parametrize("clock", ["t", "zoned", "day"])
def test_postgres_infinities_are_neither_garbled_nor_left_behind(postgres, clock):
    def texts(**hints):
        with Database() as database:
            table = open_table(database, Data(data=postgres, table="ends"), "ends", **hints)
            return [text for (text,) in database.rows(f"SELECT left({clock}::VARCHAR, 10) FROM {table.sql}")]

    assert texts(clocks=[clock], between={clock: FEBRUARY["t"]}) == ["-infinity", None]
    assert texts() == ["0001-01-01", "9999-12-31", "2020-01-01"]


@pytest.fixture
def connect(postgres):
    from adbc_driver_postgresql import dbapi

    with ExitStack() as cleanup:
        yield lambda **options: cleanup.enter_context(dbapi.connect(postgres, **options))


def run(connection, script):
    with connection.cursor() as cursor:
        cursor.executescript(script)


@pytest.mark.parametrize("through", ["url", "connection", "autocommit"])
def test_row_that_moves_between_postgres_tables_is_counted_once(postgres, connect, through):
    writer = connect(autocommit=True)
    run(writer, "SET lock_timeout = '2s'; TRUNCATE pending, settled; INSERT INTO pending VALUES (1)")
    data = postgres if through == "url" else connect(autocommit=through == "autocommit")
    with Database() as database:
        pending = open_table(database, Data(data=data, table="pending"), "pending")
        run(writer, "LOCK pending; DELETE FROM pending; INSERT INTO settled VALUES (1)")
        with pytest.raises(PitjoinError, match="division by zero"):
            open_table(database, Data(data=data, table="guarded"), "guarded")
        assert (pending.rows, open_table(database, Data(data=data, table="settled"), "settled").rows) == (1, 0)
    assert len(read_table(Data(data=data, table="settled"), "settled")) == 1
    if through != "url":
        run(data, "INSERT INTO pending VALUES (2)")
        assert len(read_table(Data(data=writer, table="pending"), "pending")) == (1 if through == "autocommit" else 0)


def test_postgres_connection_keeps_its_own_transaction(connect):
    connection = connect()
    run(connection, "CREATE TEMP TABLE draft AS SELECT 1 AS id")
    draft, kinds = (Data(data=connection, table=table) for table in ("draft", "kinds"))
    with Database() as database:
        assert open_table(database, draft, "draft").rows == 1
        with pytest.raises(PitjoinError, match="READ COMMITTED"):
            open_table(database, kinds, "kinds")
    assert len(read_table(draft, "draft")) == 1
    connection.rollback()
    assert "no table called `draft`" in refusal(draft)


def test_postgres_connection_sends_only_the_columns_and_times_needed(connect):
    with Database() as database:
        table = open_table(database, Data(data=connect(), table="guarded"), "e", wanted=["id", "t"], between=FEBRUARY)
        assert database.rows(f"SELECT id FROM {table.sql}") == [(2,), (3,)]


def test_postgres_table_must_be_named(postgres):
    assert "`shop.guarded`" in refusal(Data(data=postgres, table='x"; DROP TABLE y; --'))


@pytest.mark.parametrize("password", ["wr0ng", "wr0ng%zz", "wr0ng wr1ng", "wr0ng%2Fwr1ng"])
def test_postgres_refusal_does_not_show_the_password(postgres, password):
    shown = refusal(postgres.replace(SECRET, password))
    assert "cannot read postgresql://127.0.0.1" in shown
    assert "wr0ng" not in shown and "wr1ng" not in shown


def test_s3_folder_and_glob_are_read_with_their_partitions(bucket):
    assert read_table(bucket("events"), "events")["shop"].to_pylist() == [1, 1, 1, 2, 2, 2]
    assert read_table(bucket("events/*=2/*.parquet"), "events").drop_columns("shop") == EVENTS


def test_s3_gives_only_the_columns_and_times_needed(bucket):
    with Database() as database:
        table = open_table(database, bucket("events/shop=1/part.parquet"), "e", wanted=["id", "t"], between=FEBRUARY)
        assert database.rows(f"SELECT id FROM {table.sql}") == [(2,), (3,)]
    assert (table.columns, list(table.types)) == (("id", "t", "note"), ["id", "t"])
    assert SECRET not in repr(table)


def test_s3_folder_and_a_glob_of_its_files_are_one_table(bucket):
    with Database() as database:
        folder, glob, part = (open_table(database, bucket(path), "e") for path in ("events", "events/*/*", "a b.csv"))
    assert (folder.overlaps(glob), folder.overlaps(part)) == (True, False)


@pytest.mark.parametrize("glob", ["events/shop=?/part.parquet", "event?", "events/*/par??parquet"])
def test_question_mark_in_s3_is_a_wildcard(bucket, glob):
    assert len(read_table(bucket(glob), "events")) == 6
    assert Data(data=bucket(glob)).shown == f"s3://lake/{glob}"


@pytest.mark.parametrize("file", ["duckdb.parquet", "spark.parquet", "indexed.parquet"])
@pytest.mark.parametrize("wanted", [None, ["t", "uuid", "wait", "map", "note"]])
def test_s3_parquet_has_the_types_and_values_that_it_has_locally(bucket, tmp_path, file, wanted):
    write_types(tmp_path)
    with Database() as database:
        far, near = (open_table(database, data, "e", wanted=wanted) for data in (bucket(file), tmp_path / file))
        assert (far.columns, far.types) == (near.columns, {name: near.types[name] for name in far.types})
        columns = ", ".join(far.types)
        assert database.rows(f"SELECT {columns} FROM {far.sql}") == database.rows(f"SELECT {columns} FROM {near.sql}")


def test_s3_keeps_the_rows_with_no_finite_time(bucket):
    with Database() as database:
        between = {"t": (datetime(2030, 1, 1), None)}
        assert open_table(database, bucket("events"), "e", between=between).rows == 2
        assert open_table(database, bucket("duckdb.parquet"), "e", between=between).rows == 3


@pytest.mark.parametrize(
    ("path", "kind"),
    [("tables/split/id=1", "Delta"), ("tables/split/*/*.parquet", "Delta"), ("tables/s*", "Delta"), ("tables", "Hudi")],
)
def test_s3_files_of_a_table_with_a_log_are_refused(bucket, path, kind):
    assert f"files of the {kind} table" in refusal(bucket(path))


def test_s3_delta_and_iceberg_have_versions_and_history(bucket, tmp_path):
    assert read_table(Data(data=bucket("delta"), version=0), "events") == EVENTS
    assert len(read_table(History(data=bucket("delta")), "events")) == 3
    server = {"s3.endpoint": f"http://{bucket('').rpartition('=')[2]}", "s3.region": "us-east-1"}
    login = {"s3.access-key-id": "key", "s3.secret-access-key": SECRET}
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db", warehouse="s3://lake/iceberg", **server, **login)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.events", rows().schema)
    table.append(rows((1, 0, 10)))
    table.overwrite(rows((2, 0, 20)))
    metadata = bucket(table.metadata_location.removeprefix("s3://lake/"))
    assert read_table(metadata, "events") == rows((2, 0, 20))
    assert read_table(History(data=metadata), "events")["v"].to_pylist() == [10, 20]
    assert "is an Iceberg table" in refusal(bucket("iceberg/shop/events"))
    assert "files of the Iceberg table" in refusal(bucket("iceberg/shop/events/data"))


def test_s3_text_and_delta_are_read_as_they_are_locally(bucket):
    assert read_table(bucket("a b.csv"), "events").to_pylist() == [{"id": "007", "v": 1.5}]
    assert read_table(bucket("delta"), "events") == EVENTS.slice(1)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("nothing", "no data file at s3://lake/nothing"),
        ("ragged.csv", "s3://lake/ragged.csv, line 3"),
        ("cut.parquet", "cut.parquet"),
    ],
)
def test_s3_error_names_the_object_and_no_secret(bucket, path, cause):
    shown = refusal(bucket(path))
    assert cause in shown and SECRET not in shown


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:{}@db/shop",
        "postgresql://ada:a@{}@db/shop",
        "postgresql://ada:a/{}@db/shop",
        "postgresql://ada:{0}?{0}@db/shop",
        "postgresql://db:5432/shop?password=a@{}",
        "postgresql+psycopg://db/shop?sslmode=require&sslpassword={}",
        "host=db password='a {}'",
        "s3://key:{}@lake/a",
        "s3://lake/a-?.csv?secret_key={}",
        "https://{}@host/a.csv",
        "https://host/a.csv?X-Amz-Signature={}",
    ],
)
def test_spec_never_shows_a_secret(url):
    source = Source(name="events", data=url.format(SECRET), static="it is a list of countries")
    assert SECRET not in f"{source} {source!r} {source.model_dump_json()}"
    assert SECRET not in source.without_secrets(f"could not open {source.data}")


def test_minus_infinity_in_an_event_time_stops_a_build_whose_windows_are_far_from_it(postgres):
    ends = Source(name="ends", data=postgres, table="ends", event_time="zoned", lag="0s")
    spec = pj.FeatureSet(
        name="ends",
        decisions=pj.Decisions(source=Source(name="asked", data=rows((1, 0.5, 0)), event_time="at"), horizon="1h"),
        allowed_sources=["ends"],
        features=[pj.Window(name="rows", source=ends, by=[], aggregate="count", window="7d")],
    )
    with pytest.raises(PitjoinError, match="has -infinity in `zoned`"):
        pj.build(spec)


def test_build_from_servers_is_right_and_shows_no_secret(postgres, bucket, tmp_path):
    decisions = Source(name="decisions", data=bucket("events/shop=1"), event_time="t", lag="0s", timezone="UTC")
    payments = Source(name="payments", data=postgres, table='Pay "ments', event_time="t", lag="0s")
    spec = pj.FeatureSet(
        name="paid",
        decisions=pj.Decisions(source=decisions, horizon="1h", where="t IS NOT NULL"),
        allowed_sources=["decisions", "payments"],
        features=[pj.Window(name="paid", source=payments, by=[], value="amount", aggregate="sum", window="40d")],
    )
    built = pj.build(spec, tmp_path / "train.parquet")
    assert built.to_arrow()["paid"].to_pylist() == [0, Decimal("0.10")]
    assert SECRET.encode() not in (tmp_path / "train.parquet").read_bytes()
    assert SECRET not in f"{built} {built.manifest} {pj.validate(spec)} {pj.to_sql(spec)}"
