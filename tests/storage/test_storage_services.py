"""PostgreSQL and S3, each a real server that these tests start on loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin import Data, PitjoinError, Source
from pitjoin.storage.readers.tables import open_table, read_table
from pitjoin.storage.runtime.database import Database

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
        pq.write_table(EVENTS, folder / f"events/shop={shop}/part.parquet")
    (folder / "events/_SUCCESS").touch()
    (folder / "a b.csv").write_text("id;v\n007;1,5\n")
    (folder / "ragged.csv").write_text("id,v\n1,2\n3\n")
    (folder / "cut.parquet").write_bytes(b"PAR1" * 2 + b"x" * 20)
    deltalake.write_deltalake(folder / "delta", EVENTS)
    deltalake.write_deltalake(folder / "delta", EVENTS.slice(1), mode="overwrite")


def refusal(data):
    """All that a user could see of an error."""
    with pytest.raises(PitjoinError) as error:
        read_table(data, "events")
    return "".join(traceback.format_exception(error.value))


def test_postgres_values_come_exactly(postgres):
    assert read_table(Data(data=postgres, table='pay "ments'), "events").to_pydict() == {
        "id": [1, 2, 3],
        "t": [datetime(2024, 1, 1, 7, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC), None],
        "day": [date(2024, 1, 1), None, None],
        "amount": [Decimal("0.10"), None, Decimal("9999999999.99")],
        "rate": [Decimal("1.125"), Decimal(20), None],
        "tier": ["gold", "basic", None],
        "code": ["007", None, "NA"],
    }


def test_postgres_sends_only_the_columns_and_times_needed(postgres):
    guarded = Data(data=postgres, table="shop.guarded")
    assert "division by zero" in refusal(guarded)
    with Database() as database:
        table = open_table(database, guarded, "events", wanted=["id", "t"], between=FEBRUARY)
        assert database.rows(f"SELECT id FROM {table.sql}") == [(2,), (3,)]
    assert table.columns == ("id", "t", "fails")
    assert SECRET not in repr(table)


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
        "https://{}@host/a.csv",
        "https://host/a.csv?X-Amz-Signature={}",
    ],
)
def test_spec_never_shows_a_secret(url):
    source = Source(name="events", data=url.format(SECRET), static="it is a list of countries")
    assert SECRET not in f"{source} {source!r} {source.model_dump_json()}"
    assert SECRET not in source.without_secrets(f"could not open {source.data}")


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
