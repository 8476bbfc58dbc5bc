"""Builds on two executor processes, on loopback. PITJOIN_SPARK=all runs every written case here, not just a sample."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cases import CASES, differences, feature_set, plain
from spark_cases import EVERY, assert_as_on_one_machine, some_cases, tiny_tasks
from strategies import Draw

import pitjoin as pj

sql = pytest.importorskip("pyspark.sql", reason='needs PySpark: pip install ".[spark]"')
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("java"), reason="needs Java 17: apt install default-jre-headless"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
LOOPBACK = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
SPEC = """\
import pitjoin as pj

pay = pj.Source(name="pay", data=DATA, event_time="at", lag="0s")
spec = pj.FeatureSet(
    name="fraud",
    decisions=pj.Decisions(source=pay, horizon="1h", keep=["id"]),
    allowed_sources=["pay"],
    features=[
        pj.Window(name="spent", source=pay, by="card", value=VALUE, aggregate=["sum", "last3"], window="1d"),
        pj.Window(name="everyone", source=pay, by=[], aggregate="count", window="1h"),
        pj.Derived(name="hour", value="hour(decision_time)"),
    ],
)
"""


def spec_text(data, value="amount"):
    return f"DATA, VALUE = {str(data)!r}, {value!r}\n{SPEC}"


def spec_over(data, value="amount"):
    names = {"DATA": data, "VALUE": value}
    exec(SPEC, names)
    return names["spec"]


def payments(rows, time=pa.timestamp("us", "UTC")):  # noqa: B008
    """Simulated: one each minute from the eve of a clock change in the Chatham Islands."""
    rng = np.random.default_rng(0)
    minutes = np.datetime64("2024-04-06T12:00") + rng.permutation(rows).astype("m8[m]")
    at = pa.array(minutes.astype("M8[us]")).cast(time)
    return pa.table({"id": range(rows), "card": rng.integers(7, size=rows), "at": at, "amount": rng.random(rows)})


@pytest.fixture
def paid(tmp_path):
    pq.write_table(payments(300), tmp_path / "pay.parquet")
    return tmp_path / "pay.parquet"


@pytest.fixture(scope="module")
def connect_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def spark(tmp_path_factory, connect_port):
    folder = tmp_path_factory.mktemp("spark")
    settings = LOOPBACK | {
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "FATAL",
        "spark.sql.session.timeZone": "Pacific/Chatham",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        "spark.locality.wait": "0",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.executor.extraJavaOptions": QUICK_JVM,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(connect_port),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = sql.SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def same(got, wanted):
    return got.schema == wanted.schema and not differences(plain(got), plain(wanted))


def cached(spark):
    return len(spark.sparkContext._jsc.getPersistentRDDs())


@pytest.mark.parametrize("name", some_cases(5))
def test_a_case_is_the_same_on_spark(name, spark, tmp_path):
    assert_as_on_one_machine(feature_set(CASES[name], tmp_path), spark)


@pytest.mark.parametrize("seed", range(100, 110 if EVERY else 102))
def test_a_random_case_is_the_same_on_spark(seed, spark, tmp_path):
    assert_as_on_one_machine(feature_set(Draw(random.Random(seed)).case), spark, tmp_path / "train")


@pytest.mark.parametrize("time", [pa.timestamp("us", "UTC"), pa.timestamp("us")], ids=["zoned", "naive"])
def test_a_dataframe_goes_in_and_comes_out_whatever_the_sessions_zone(time, spark, tmp_path):
    pq.write_table(payments(300, time), tmp_path / "pay.parquet")
    spark.read.parquet(str(tmp_path / "pay.parquet")).createOrReplaceTempView("pay")
    data = spark.table("pay") if time.tz else "catalog://pay"
    built, wanted = pj.build(spec_over(data), engine="spark"), pj.build(spec_over(tmp_path / "pay.parquet")).to_arrow()
    assert built.manifest["sources"]["pay"]["rows"] == 300
    assert same(built.to_arrow(), wanted)
    frame = built.to_spark()
    assert dict(frame.dtypes)["decision_time"] == ("timestamp" if time.tz else "timestamp_ntz")
    assert plain(frame.toArrow().sort_by("id")) == plain(built.to_arrow())


def test_a_folder_keeps_nanoseconds_and_outlasts_a_failed_job(spark, tmp_path):
    table, source, output = payments(300, pa.timestamp("ns")), tmp_path / "pay.parquet", tmp_path / "train"
    pq.write_table(table.set_column(2, "at", pa.array(table["at"].to_numpy() + np.timedelta64(1, "ns"))), source)
    before = cached(spark), spark.conf.getAll
    wanted = assert_as_on_one_machine(spec_over(source), spark, output)
    frame = pj.load(output).to_spark()
    assert frame.toArrow().sort_by("id")["decision_time"] == wanted["decision_time"].cast("int64")

    def lose_the_source(stage):
        if stage == "computing the features":
            source.unlink()

    with pytest.raises(pj.PitjoinError, match="changed while it was being read"):
        pj.build(spec_over(source), output, spark=spark, progress=lose_the_source)
    assert pj.load(output).to_arrow() == wanted
    assert list(tmp_path.iterdir()) == [output]
    assert (cached(spark), spark.conf.getAll) == before


def test_tables_made_from_tables_do_not_outgrow_the_drivers_memory(spark, paid):
    spec = spec_over(paid)
    table, value = spec.decisions.source, "amount"
    for depth in range(5):
        mean = pj.Window(name=f"mean_{depth}", source=table, by="card", value=value, aggregate="mean", window="1mo")
        table, value = pj.Enrich(name=f"level_{depth}", source=table, features=[mean]), mean.name
    hours = pj.Rollup(name="hours", source=table, by={"hour": 'hour("at")'}, columns={"top": f"max({value})"})
    feature = pj.Window(name="top", source=hours, by=[], value="top", aggregate="sum", window="today")
    assert any(assert_as_on_one_machine(spec.model_copy(update={"features": (feature,)}), spark)["top"].to_pylist())


def test_an_expression_that_fails_in_a_task_is_named(spark, paid):
    spec = spec_over(paid, "CAST('x' || card AS INTEGER)")
    assert assert_as_on_one_machine(spec.model_copy(update={"features": spec.features[:1]}), spark) is None


def test_sparks_timestamps_are_instants_and_may_be_local_midnights(spark, paid, tmp_path):
    spark.read.parquet(str(paid)).write.parquet(str(tmp_path / "int96"))
    assert same(
        pj.build(spec_over(tmp_path / "int96"), engine="spark").to_arrow(), pj.build(spec_over(paid)).to_arrow()
    )
    daily = spark.read.parquet(str(paid)).withColumn(
        "at", sql.functions.expr("timestamp_seconds(id * 86400 - 9 * 3600)")
    )
    with pytest.raises(pj.PitjoinError, match="always at local midnight"):
        pj.build(spec_over(daily), engine="spark")


def test_a_time_that_spark_holds_as_text_is_refused(spark, paid):
    frame = spark.read.parquet(paid.as_uri())
    with pytest.raises(pj.PitjoinError, match=r"`at` of <DataFrame> is string, not a time"):
        pj.build(spec_over(frame.withColumn("at", frame["at"].cast("string"))), spark=spark)


LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-a.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize(
    ("kind", "reached"),
    [("Delta", "lake/pay"), ("Delta", "lake/*/day=1/*.parquet"), ("Iceberg", "lake/pay"), ("Hudi", "lake")],
)
def test_the_files_of_a_table_with_a_log_are_not_read_as_plain_parquet(kind, reached, spark, tmp_path):
    for file in ("pay/day=1/rows.parquet", "pay/day=2/rows.parquet", "plain/day=1/rows.parquet", f"pay/{LOGS[kind]}"):
        (path := tmp_path / "lake" / file).parent.mkdir(parents=True)
        pq.write_table(payments(5), path) if path.suffix == ".parquet" else path.write_text("{}")
    with pytest.raises(pj.PitjoinError, match=f"{kind} (table|log)"):
        pj.build(spec_over(f"file://{tmp_path}/{reached}"), spark=spark)


def test_a_delta_folder_that_spark_connect_cannot_read_is_explained(spark, connect_port, tmp_path):
    (log := tmp_path / LOGS["Delta"]).parent.mkdir()
    log.write_text("{}")
    remote = import_module("pyspark.sql.connect.session").SparkSession(f"sc://127.0.0.1:{connect_port}")
    with pytest.raises(pj.PitjoinError, match="cannot read here by its Delta log"):
        pj.build(spec_over(tmp_path.as_uri()), spark=remote)


def test_the_command_runs_through_spark_connect_on_a_url(spark, connect_port, paid, tmp_path):
    (tmp_path / "features.py").write_text(spec_text(paid.as_uri()))
    command = ["build", "features.py", "-o", "train", "--engine", "spark", "--master", f"sc://127.0.0.1:{connect_port}"]
    done = subprocess.run([sys.executable, "-m", "pitjoin", *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert same(pj.load(tmp_path / "train").to_arrow(), pj.build(spec_over(paid)).to_arrow())


def executors(spark):
    """The children of the session's own JVM."""

    def read(file):
        try:
            return file.read_bytes()
        except FileNotFoundError, ProcessLookupError:  # its threads and other children come and go
            return b""

    threads = Path(f"/proc/{spark.sparkContext._gateway.proc.pid}/task")
    children = [int(pid) for thread in threads.iterdir() for pid in read(thread / "children").split()]
    return [pid for pid in children if b"CoarseGrainedExecutorBackend" in read(Path(f"/proc/{pid}/cmdline"))]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the executors in /proc")
def test_an_executor_that_is_killed_mid_job_changes_nothing(spark, paid, tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=150, memory=100_000)
    tracker, (victim, _), killed = spark.sparkContext.statusTracker(), executors(spark), []

    def kill_once_a_stage_is_under_way():
        while not killed and not built:
            stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            if any(stage.numCompletedTasks and stage.numActiveTasks > 1 for stage in stages):
                os.kill(victim, signal.SIGKILL)
                killed.append(not built)
            time.sleep(0.02)

    killer, built = threading.Thread(target=kill_once_a_stage_is_under_way, daemon=True), None
    built = pj.build(
        spec_over(paid), tmp_path / "train", spark=spark, progress=lambda at: "computing" in at and killer.start()
    )
    killer.join()
    assert killed == [True]
    assert victim not in executors(spark)
    assert same(built.to_arrow(), pj.build(spec_over(paid)).to_arrow())


def test_a_script_runs_under_spark_submit(paid, tmp_path):
    (tmp_path / "job.py").write_text(spec_text(paid) + 'pj.build(spec, "train", engine="spark")\n')
    settings = [f"--conf={name}={value}" for name, value in LOOPBACK.items()]
    submit = Path(sql.__file__).parents[1] / "bin" / "spark-submit"
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    command = [submit, "--master=local[1]", f"--driver-java-options={QUICK_JVM}", *settings, "job.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert same(pj.load(tmp_path / "train").to_arrow(), pj.build(spec_over(paid)).to_arrow())
