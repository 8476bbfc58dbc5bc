"""The Spark engine's own work, with a few rows to a task. A stand-in delivers the blocks, so no Java is started."""

import errno
import random
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from cases import CASES, feature_set
from spark_cases import assert_as_on_one_machine, some_cases, tiny_tasks
from strategies import Draw

import pitjoin as pj
from pitjoin.engines.local import LocalRunner
from pitjoin.planning.steps import Bounds, Input, Lookup, Measure, Program, Projection, Publish, Subprogram, View
from pitjoin.planning.templates import fill
from pitjoin.specs.aggregates import named
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.runtime.database import Database

cloudpickle = pytest.importorskip("pyspark.cloudpickle", reason='needs PySpark: pip install ".[spark]"')

from pitjoin.engines.spark.runner import SparkRunner  # noqa: E402
from pitjoin.engines.spark.tasks import BLOCKS, TaskConfig, TaskError, failure_in  # noqa: E402

pytestmark = pytest.mark.slow
SESSION = SimpleNamespace(version="4.1.0", createDataFrame=None)


class StandIn(nullcontext):
    """A frame is a function that gives its partitions. Like Spark, it pickles the work and jumbles a shuffle."""

    jobs = largest = collected = 0

    def __init__(self, session, config):
        super().__init__(self)
        self.session, self.config, self.kept = session, config, []

    def blank(self, pieces):
        return lambda: [[pa.record_batch([[n], [""], [0], [b""]], schema=BLOCKS)] for n in range(pieces)]

    def sent(self, blocks, pieces):
        return self.shuffled([lambda: [blocks.to_batches()]], pieces)

    def mapped(self, frame, work):
        work = cloudpickle.loads(cloudpickle.dumps(work))
        return lambda: [list(self.config.run(work, partition)) for partition in frame()]

    def shuffled(self, frames, pieces):
        def partitions():
            batches = [batch for frame in frames for partition in frame() for batch in partition]
            blocks = [batch.slice(row, 1) for batch in batches for row in range(len(batch))]
            random.Random(0).shuffle(blocks)
            assert all(block["piece"][0].as_py() < pieces for block in blocks)
            delivered = [[block for block in blocks if block["piece"][0].as_py() == n] for n in range(pieces)]
            StandIn.largest = max(StandIn.largest, *(sum(block.nbytes for block in own) for own in delivered))
            return delivered

        return partitions

    def keep(self, frame):
        return cache(frame)

    def collect(self, frames):
        StandIn.jobs += 1
        try:
            table = pa.Table.from_batches([block for frame in frames for own in frame() for block in own], BLOCKS)
        except TaskError as error:
            raise failure_in(f"TaskError: {error}") from None
        StandIn.collected += table.nbytes
        return table


class TaskDatabase(Database):
    """Starting DuckDB would be most of a tiny task's time. A cursor has temporary views of its own, as tasks need."""

    instance = duckdb.connect()

    def _connect(self, threads):
        return self.instance.cursor()


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr("pitjoin.engines.spark.tasks.Database", TaskDatabase)
    monkeypatch.setattr("pitjoin.builds.cluster.Cluster", StandIn)
    StandIn.jobs = StandIn.largest = StandIn.collected = 0


@pytest.mark.parametrize("name", some_cases(90))
def test_a_case_is_the_same_in_pieces(name, tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=3, memory=2000)
    assert_as_on_one_machine(feature_set(CASES[name], tmp_path), SESSION)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_case_is_the_same_in_pieces(seed, tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=8, memory=4000)
    spec = feature_set(Draw(random.Random(seed)).case, tmp_path if seed % 2 else None)
    assert_as_on_one_machine(spec, SESSION)


def events(rows, keys=5, seed=0):
    """Simulated: one each hour, in no order."""
    rng = np.random.default_rng(seed)
    at = (np.datetime64("2024-01-01T00:30") + 60 * rng.permutation(rows).astype("m8[m]")).astype("M8[us]")
    return pa.table({"id": range(rows), "key": rng.integers(keys, size=rows), "at": at, "v": rng.random(rows)})


def spec_over(data, by="key", decisions=None, window="1d", **fields):
    source = pj.Source(name="s", data=data, event_time="at", lag="0s", **fields)
    return pj.FeatureSet(
        name="test",
        decisions=decisions(source) if decisions else pj.Decisions(source=source, horizon="1h", keep=["id"]),
        allowed_sources=["s"],
        features=[pj.Window(name="v", source=source, by=by, value="v", aggregate=["sum", "last"], window=window)],
    )


def layered_program(position):
    """Has every kind of step, and every way to cut the inputs of a view."""

    def total(name, source, **options):
        facts = f"SELECT key AS key_0, t AS event, t + 1 AS visible_from, never() AS visible_until, v FROM {source}"
        measure = Measure(name, named("sum"), "v", "BIGINT", options.pop("bounds", Bounds()))
        return Lookup(name, source, facts, ("key",), (measure,), delay=1, expires=False, **options)

    def split(*names, by=()):
        return tuple(Input(name, by) for name in names)

    joined = "SELECT key, t, v * n AS v FROM a JOIN (SELECT key, count(*) AS n FROM b GROUP BY key) USING (key)"
    scaled = "SELECT key, t, v + (SELECT max(top) FROM tops) AS v FROM stacked"
    repeated = "SELECT key, t + unnest([0, 50, 100]) AS t FROM (SELECT DISTINCT key, t FROM b)"
    inner = Program("scaled", "SELECT t, key FROM scaled", (total("v", "joined"),))
    middle = Program("inner_1", "SELECT t + 5 AS t, key FROM inner_1", (total("v", "inner_1"),))
    prelude = (
        View("joined", joined, split("a", "b", by=("key",)), materialized=True),
        View("stacked", "SELECT key, t, v FROM a UNION ALL SELECT key, t, v FROM b", split("a", "b")),
        View("tops", "SELECT max(v) AS top FROM a", split("a")),
        View("scaled", scaled, (Input("stacked"), Input("tops", whole=True))),
        Subprogram("inner_2", replace(middle, prelude=(Subprogram("inner_1", inner),))),
        View("asked", repeated, split("b", by=("key",)), order=("t", "key")),
    )
    steps = (
        Projection((("due", "t + 9"), ("edge", "t - 20")), ("t",)),
        total("v", "inner_2", at="due", bounds=Bounds(29, "edge", "t")),
        Publish("published", ("key", "t", "v")),
        View("halved", "SELECT key, t, v // 2 AS v FROM published", split("published")),
        total("again", "halved", bounds=Bounds(rows=2)),
    )
    return Program("asked", f"SELECT {position} AS row, t, key FROM asked AS source", steps, prelude=prelude)


@pytest.mark.parametrize("rows", [9, 1000])
def test_views_subprograms_and_published_columns_are_the_same_in_pieces(rows, monkeypatch):
    tiny_tasks(monkeypatch, rows=rows, memory=20_000)
    rng, columns = np.random.default_rng(0), ["key", "t", "v", "again"]
    tables = {
        name: pa.table({column: rng.integers(end, size=20) for column, end in (("key", 4), ("t", 60), ("v", 9))})
        for name in "ab"
    }
    with Database() as driver, Database() as alone:
        runner = SparkRunner(StandIn(SESSION, TaskConfig(fill("macros"), 2**30, 1)), driver, lambda stage: None)
        alone.run(fill("macros"))
        for name, table in tables.items():
            runner.attach(name, runner.open(driver, table, name))
            alone.register(name, table)
        got = runner.run(layered_program(runner.position))
        wanted = LocalRunner(alone, "sql", lambda stage: None).run(layered_program("row_number() OVER ()"))
        assert pa.concat_tables(got.parts(columns)) == pa.concat_tables(wanted.parts(columns))
        assert got.subprograms["inner_2"].subprograms["inner_1"].rows == 40
        assert max(got.gather("SELECT max(again) FROM spine", ["again"])) > (0,)


@pytest.mark.parametrize("by", ["key", []], ids=["one key", "no key"])
def test_a_busy_key_is_split_by_decision_time(by, monkeypatch):
    table = events(20_000, keys=1)
    tiny_tasks(monkeypatch, rows=2_000, memory=1_500_000)
    assert_as_on_one_machine(spec_over(table, by), SESSION)
    assert StandIn.largest < table.nbytes / 3


def test_a_busy_key_that_never_forgets_is_still_right(monkeypatch):
    tiny_tasks(monkeypatch, rows=500, memory=100_000)
    assert_as_on_one_machine(spec_over(events(2_000, keys=2), window="all"), SESSION)


def test_the_driver_gets_a_small_share_of_a_large_table(tmp_path, monkeypatch):
    pq.write_table(table := events(300_000, keys=1000), tmp_path / "s.parquet")
    tiny_tasks(monkeypatch, rows=100_000, memory=10**8)
    assert pj.build(spec_over(tmp_path / "s.parquet"), tmp_path / "train", spark=SESSION).manifest["rows"] == len(table)
    assert StandIn.collected < table.nbytes / 100
    assert StandIn.jobs <= 6


@pytest.mark.parametrize("record_id", ["record", "lower(spelled)"])
def test_versions_meet_though_their_key_and_their_piece_differ(record_id, monkeypatch):
    table = events(60)
    records = [None if n % 11 == 0 else f"r{n % 20}" for n in range(60)]
    spelled = [name and (name.upper() if n < 30 else name) for n, name in enumerate(records)]
    table = table.append_column("record", [records]).append_column("spelled", [spelled])
    tiny_tasks(monkeypatch, rows=15, memory=10_000)
    spec = spec_over(table, window="30d", record_id=record_id, arrival_time="at")
    assert len(assert_as_on_one_machine(spec, SESSION)) == 26


@pytest.mark.parametrize("at", [None, "2024-01-03"])
def test_a_schedule_keeps_its_order_across_pieces(at, monkeypatch):
    def daily(source):
        return pj.Decisions.every("1d", source=source, by="key", start="2024-01-01", end="2024-01-06", horizon="1h")

    tiny_tasks(monkeypatch, rows=25, memory=20_000)
    assert len(assert_as_on_one_machine(spec_over(events(100, keys=40), decisions=daily), SESSION, at=at)) > 25


@pytest.mark.parametrize(("key", "fits"), [(3.0, True), (3.5, False)])
def test_rows_to_score_are_checked_and_converted_in_every_piece(key, fits, monkeypatch):
    rows = events(30, seed=1).set_column(1, "key", [[1.0] * 29 + [key]])
    tiny_tasks(monkeypatch, rows=12, memory=20_000)
    assert (assert_as_on_one_machine(spec_over(events(30)), SESSION, decisions=rows) is not None) == fits


@pytest.mark.parametrize("extra", ["note", "file_row_number"])
def test_a_folder_is_read_in_slices_with_its_partitions_and_missing_columns(extra, tmp_path, monkeypatch):
    table = events(90).append_column(extra, [[7] * 90]).drop_columns("key")
    for key, rows in enumerate([table[:50], table[:0], table[50:55].drop_columns("v"), table[55:]]):
        (tmp_path / f"key={key}").mkdir()
        pq.write_table(rows, tmp_path / f"key={key}" / "rows.parquet", row_group_size=8)
    tiny_tasks(monkeypatch, rows=20, memory=20_000)
    spec = spec_over(tmp_path, decisions=lambda source: pj.Decisions(source=source, horizon="1h", keep=["id", extra]))
    assert assert_as_on_one_machine(spec, SESSION)["id"].to_pylist() == list(range(90))


def test_text_is_handed_out_by_the_driver_up_to_a_limit(tmp_path, monkeypatch):
    pyarrow.csv.write_csv(events(50), tmp_path / "s.csv")
    tiny_tasks(monkeypatch, rows=20, memory=20_000)
    assert len(assert_as_on_one_machine(spec_over(tmp_path / "s.csv"), SESSION)) == 50
    monkeypatch.setattr("pitjoin.engines.spark.sources.MOST_SENT", 1000)
    for data in (tmp_path / "s.csv", events(50)):
        with pytest.raises(pj.PitjoinError, match="would be read on the driver"):
            pj.build(spec_over(data), spark=SESSION)


def test_an_empty_table_gives_an_empty_folder_with_its_types(tmp_path):
    pq.write_table(events(0), tmp_path / "s.parquet")
    assert len(assert_as_on_one_machine(spec_over(tmp_path / "s.parquet"), SESSION, tmp_path / "train")) == 0


def test_a_folder_is_replaced_whole_and_read_like_any_table(tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=20, memory=20_000)
    pj.build(spec_over(events(70)), tmp_path / "train", spark=SESSION)
    spec = spec_over(events(30))
    built = pj.build(spec, tmp_path / "train", spark=SESSION)
    assert [path.name for path in tmp_path.iterdir()] == ["train"]
    assert pj.load(tmp_path / "train").manifest == built.manifest
    assert pq.read_table(tmp_path / "train")["id"].to_pylist() == list(range(30))
    assert pj.audit(tmp_path / "train", spec).ok
    max((tmp_path / "train").glob("part-*")).unlink()
    with pytest.raises(pj.PitjoinError, match="was built with 30"):
        built.to_arrow()


def test_a_failure_while_writing_leaves_the_previous_folder(tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=20, memory=20_000)
    before = pj.build(spec_over(events(30)), tmp_path / "train", spark=SESSION).to_arrow()

    def fill_the_disk(path, *arguments):
        if list(path.parent.rglob("part-*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_parquet(path, *arguments)

    monkeypatch.setattr("pitjoin.engines.spark.results.write_parquet", fill_the_disk)
    with pytest.raises(pj.PitjoinError, match="No space left"):
        pj.build(spec_over(events(70)), tmp_path / "train", spark=SESSION)
    assert pj.load(tmp_path / "train").to_arrow() == before
    assert [path.name for path in tmp_path.iterdir()] == ["train"]


@pytest.mark.parametrize(
    ("output", "says"),
    [
        ("data", "one of the inputs"),
        (".", "one of the inputs"),
        ("data/train", "would be read as part of the input"),
        ("notes", "holds mine.txt, which pitjoin did not write"),
        ("absent/train", "there is no folder"),
    ],
)
def test_an_output_never_costs_the_user_a_file(output, says, tmp_path):
    for folder in ("data", "notes"):
        (tmp_path / folder).mkdir()
    pq.write_table(events(5), tmp_path / "data" / "s.parquet")
    (tmp_path / "notes" / "mine.txt").write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(pj.PitjoinError, match=says):
        pj.build(spec_over(tmp_path / "data"), tmp_path / output, spark=SESSION)
    assert set(tmp_path.rglob("*")) == before


def test_validate_checks_the_data_on_the_cluster():
    table = events(4)
    validation = pj.validate(
        spec_over(pa.concat_tables([table, table.set_column(3, "v", [[9.0] * 4])]), []), spark=SESSION
    )
    assert {finding.code for finding in validation.findings} == {"ambiguous-tie"}
    assert StandIn.jobs


def test_without_java_or_pyspark_the_fix_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT", raising=False)
    with pytest.raises(pj.PitjoinError, match=r"needs Java 17.*\n  help: run: apt install"):
        pj.build(spec_over(events(1)), engine="spark")
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(pj.PitjoinError, match=r'needs PySpark\n  help: .*pip install "\.\[spark\]"'):
        pj.build(spec_over(events(1)), engine="spark")


def test_int96_times_and_durations_are_read_in_tasks_as_on_the_driver(tmp_path):
    table = events(20).drop_columns("v").append_column("v", pa.array(range(20), pa.duration("ms")))
    zoned = [
        field.with_type(pa.timestamp("us", "UTC")) if field.type == "timestamp[us]" else field for field in table.schema
    ]
    pq.write_table(table.cast(pa.schema(zoned)), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert assert_as_on_one_machine(spec_over(tmp_path), SESSION)["decision_time"].type.tz == "UTC"
