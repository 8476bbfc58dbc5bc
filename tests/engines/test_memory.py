"""A build that has to split and spill gives the same table as one that does not."""

import json
import os
import shutil
import subprocess
import sys
import time
import weakref
from contextlib import nullcontext
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pitjoin as pj
from pitjoin.engines import local, memory
from pitjoin.engines.columns import Columns
from pitjoin.engines.spill import SpillStore
from pitjoin.engines.streams import stream
from pitjoin.engines.sweep import buckets, budget, matching, scheduling, sweeper
from pitjoin.engines.sweep.aggregation import folds
from pitjoin.engines.sweep.kernels import compiling
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.database import Database

HOUR = 3_600_000_000
AGGREGATES = ["count", "sum", "mean", "min", "std", "skew", "count_distinct", "median", "mode", "first", "last3"]


def stamps(micros):
    return pa.array(micros + 17, pa.timestamp("us"))


def shop(features, events=3000, decisions=400, **clocks):
    """Half of the rows have one key, and a few decisions have none."""
    rng = np.random.default_rng(5)

    def users(rows):
        return np.where(rng.random(rows) < 0.5, 0, rng.integers(40, size=rows))

    at = rng.permutation(events) * HOUR
    table = {
        "user": users(events),
        "at": stamps(at),
        "arrived": stamps(at + rng.permutation(events) * 60_000_000),
        "record": rng.integers(events, size=events),
        "amount": pa.array(rng.integers(100, size=events) / 4, mask=rng.random(events) < 0.1),
        "cents": rng.integers(2**50, size=events),
        "item": rng.choice(["tea", "jam", "oil"], events),
    }
    visits = {
        "user": pa.array(users(decisions), mask=rng.random(decisions) < 0.05),
        "at": stamps(rng.integers(events, size=decisions) * HOUR),
        "bought": rng.random(decisions) < 0.3,
    }
    orders = pj.Source(name="orders", data=pa.table(table), event_time="at", lag="1h", **clocks)
    source = pj.Source(name="visits", data=pa.table(visits), event_time="at", lag="0s")
    return pj.FeatureSet(
        name="shop",
        decisions=pj.Decisions(source=source, horizon="1d", keep=["user"]),
        allowed_sources=["orders", "visits"],
        features=features(orders),
        label=pj.Label(name="label", value="bought", known_after="1d"),
    )


def mixed(orders):
    return [
        pj.Window(name="spent", source=orders, by="user", value="amount", aggregate=AGGREGATES, window=["5d", "all"]),
        pj.Window(name="cents", source=orders, by=[], value="cents", aggregate=["sum", "since_last"], window="9d"),
        pj.Latest(name="item", source=orders, by="user"),
        pj.Window(name="liked", source=orders, by="item", value="amount", aggregate="mean", window="3d"),
        pj.Derived(name="share", value="spent_sum_5d / spent_sum_all"),
        pj.TargetMean(name="rate", by="user"),
    ]


@pytest.fixture
def cramp(monkeypatch):
    """Leaves the sweep about `budget` bytes and the spine 20 kB, in chunks of 150 rows."""

    def cramped(spec, budget=2_000_000, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sweeper, "SWEEP_FRACTION", budget / 9e8)
            patch.setattr(sweeper, "SORTING_BYTES", budget // 200)
            patch.setattr(local, "SPINE_FRACTION", 2e-5)
            patch.setattr(memory, "MOST_CHUNK_ROWS", 150)
            patch.setattr(memory, "MOST_BATCH_BYTES", 4000)
            patch.setattr(matching, "BATCH_ROWS", 200)
            return pj.build(spec, memory_limit="1GB", **options).to_arrow()

    return cramped


def assert_same(table, expected):
    assert table.schema == expected.schema
    for name in expected.column_names:
        wanted = expected[name].to_pylist()
        close = pa.types.is_floating(expected[name].type)
        assert table[name].to_pylist() == (pytest.approx(wanted, abs=1e-9) if close else wanted), name


@pytest.mark.slow
@pytest.mark.parametrize("clocks", [{}, {"arrival_time": "arrived", "record_id": "record"}], ids=["plain", "versions"])
def test_the_limit_and_the_threads_change_no_value(cramp, clocks):
    spec, stages = shop(mixed, **clocks), []
    expected = pj.build(spec, engine="sql").to_arrow()
    assert_same(cramp(spec, engine="sweep", threads=3, progress=stages.append), expected)
    assert any(stage.startswith("sweeping decisions 1 to") for stage in stages)
    assert_same(pj.build(spec, engine="sweep", threads=1).to_arrow(), expected)


def lifetime(orders):
    odd = "CASE amount WHEN 0 THEN 'inf'::DOUBLE WHEN 1 THEN '-inf'::DOUBLE ELSE amount END"
    simple = [
        "count",
        "sum",
        "mean",
        "min",
        "max",
        "std",
        "var",
        "skew",
        "trend",
        "first",
        "last3",
        "since_first",
        "since_last",
    ]
    shared = {"source": orders, "by": "user", "window": ["20h", "all"]}
    return [
        *(pj.Window(name=f"v{n}", value=v, aggregate=simple, **shared) for n, v in enumerate(["amount", odd])),
        pj.Window(name="money", value="cents::DECIMAL(20,2)", aggregate=["sum", "max"], **shared),
        pj.Window(name="rows", aggregate="count", **shared),
        pj.Window(name="worn", value="amount", aggregate="decayed_sum", half_life="2d", **shared),
        pj.Latest(name="item", source=orders, by="user", indicator=True),
        pj.Latest(name="amount", source=orders, by="user", max_age="3h"),
    ]


@pytest.mark.slow
def test_a_window_too_large_for_memory_is_swept_in_portions(cramp, monkeypatch):
    spec, held, real = shop(lifetime, events=6000, decisions=40), [], scheduling.Part.__init__

    def watched(part, *arguments):
        real(part, *arguments)
        held.append(len(part.event))

    monkeypatch.setattr(scheduling.Part, "__init__", watched)
    assert_same(cramp(spec, 400_000, engine="sweep"), pj.build(spec, engine="sql").to_arrow())
    assert max(held) < 2000


@pytest.mark.slow
@pytest.mark.parametrize("clocks", [{}, {"arrival_time": "arrived"}], ids=["plain", "late"])
def test_totals_over_all_history_measure_each_fact_once(cramp, monkeypatch, clocks):
    def features(orders):
        shared = {"source": orders, "by": [], "window": "all"}
        numbers = ["count", "sum", "mean", "min", "std", "trend"]
        return [
            pj.Window(name="spent", value="amount", aggregate=numbers, **shared),
            pj.Window(name="cents", value="cents", aggregate="sum", **shared),
            pj.Window(name="code", value="item || cents", aggregate="max", **shared),
            pj.Window(name="worn", value="amount", aggregate="decayed_sum", half_life="2d", **shared),
        ]

    def watched(part, *arguments):
        real(part, *arguments)
        held.append((int(part.t[0]), len(part.event)))

    spec, held, real = shop(features, events=6000, decisions=190, **clocks), [], scheduling.Part.__init__
    monkeypatch.setattr(scheduling.Part, "__init__", watched)
    assert_same(cramp(spec, 400_000, engine="sweep"), pj.build(spec, engine="sql").to_arrow())
    passes = 2
    assert len(dict(held)) > passes and sum(facts for _, facts in held) <= 6000 * passes


def test_columns_that_are_computed_in_several_queries_keep_their_rows(cramp, monkeypatch):
    def features(orders):
        values = ["epoch(decision_time)", "decision_time::VARCHAR", "f0 + 1", "f1 || f2", "hour(decision_time)"]
        return [pj.Derived(name=f"f{n}", value=value) for n, value in enumerate(values)]

    expected = pj.build(spec := shop(features)).to_arrow()
    monkeypatch.setattr(local, "FEW_EXPRESSIONS", 1)
    assert_same(cramp(spec), expected)


@pytest.mark.slow
def test_short_batches_of_many_columns_are_joined_with_no_change_of_value(cramp, monkeypatch):
    def features(orders):
        shared = {"source": orders, "by": "user", "aggregate": "sum", "window": "5d"}
        return [pj.Window(name=f"f{n}", value=f"amount + {n}", **shared) for n in range(buckets.MANY_COLUMNS)]

    spec = shop(features, events=1000, decisions=20)
    monkeypatch.setattr(budget, "FEW_VALUES", buckets.MANY_COLUMNS)
    assert_same(cramp(spec, 600_000, engine="sweep"), pj.build(spec, engine="sql").to_arrow())


def test_a_small_limit_sweeps_a_few_columns_at_a_time(monkeypatch):
    def features(orders):
        shared = {"source": orders, "by": "user", "aggregate": ["sum", "last"], "window": "5d"}
        return [pj.Window(name=f"f{n}", value=f"amount + {n}", **shared) for n in range(5)]

    spec, layouts, real = shop(features, events=300), [], sweeper.Layout
    expected = pj.build(spec, engine="sql").to_arrow()
    monkeypatch.setattr(budget, "VALUE_BYTES", 2**60)
    monkeypatch.setattr(sweeper, "Layout", lambda lookup, *rest: layouts.append(lookup) or real(lookup, *rest))
    assert_same(pj.build(spec, engine="sweep").to_arrow(), expected)
    assert [len(lookup.measures) for lookup in layouts] == [8, 2]


def test_computed_text_is_kept_in_small_pieces(monkeypatch):
    def features(orders):
        return [pj.Derived(name="long", value="repeat(decision_time::VARCHAR, 150)")]

    sizes, real = [], SpillStore.put
    monkeypatch.setattr(SpillStore, "put", lambda store, table: sizes.append(table.nbytes) or real(store, table))
    pj.build(shop(features, decisions=5000), memory_limit="400MB")
    assert sum(sizes) > 15e6 and max(sizes) < 5e6


@pytest.mark.parametrize(("aggregate", "option"), [("decayed_mean", "half_life"), ("std", "rows")])
def test_few_folds_are_held_however_many_half_lives_or_row_limits_there_are(monkeypatch, aggregate, option):
    def features(orders):
        shared = {"source": orders, "by": "user", "aggregate": aggregate, "window": "all"}
        return [
            pj.Window(name=f"f{n}", value="amount", **shared, **{option: n if option == "rows" else f"{n}d"})
            for n in range(2, 12)
        ]

    def watched(*arguments):
        made.append(weakref.ref((folded := real(*arguments)).base))
        held.append(sum(each() is not None for each in made))
        return folded

    spec, made, held, real = shop(features, events=300), [], [], folds._fold
    monkeypatch.setattr(folds, "_fold", watched)
    assert_same(pj.build(spec, engine="sweep", threads=1).to_arrow(), pj.build(spec, engine="sql").to_arrow())
    assert len(made) == 10 and max(held) <= 2


def test_a_window_that_must_be_held_whole_is_refused_if_it_cannot_be(cramp):
    def features(orders):
        return [pj.Window(name="usual", source=orders, by="user", value="amount", aggregate="median", window="all")]

    with pytest.raises(pj.PitjoinError, match=r"(?s)too many rows in a single window for `median`.*times as large"):
        cramp(shop(features), 100_000, engine="sweep")


@pytest.mark.parametrize(("item", "tied"), [("soap", True), ("tea", False)])
def test_a_tie_is_found_across_portions(cramp, item, tied):
    def features(orders):
        rows = pa.table({"at": stamps(np.array([0, *range(-9000, 0), 0]) - 9 * HOUR), "item": ["tea"] * 9001 + [item]})
        return [pj.Latest(name="item", source=orders.model_copy(update={"data": rows}), by=[])]

    with pytest.raises(pj.PitjoinError, match="ambiguous-tie") if tied else nullcontext():
        assert set(cramp(shop(features), 200_000, engine="sweep")["item"].to_pylist()) == {"tea"}


@pytest.mark.slow
def test_the_sql_engine_works_chunk_by_chunk(cramp):
    spec = shop(mixed, events=300)
    assert_same(cramp(spec, engine="sql"), pj.build(spec, engine="sweep").to_arrow())


@pytest.mark.slow
def test_a_tie_is_found_in_whichever_part_holds_it(cramp):
    def features(orders):
        twin = orders.data.slice(0, 1).set_column(6, "item", pa.array(["soap"]))
        doubled = orders.model_copy(update={"data": pa.concat_tables([orders.data, twin])})
        return [pj.Window(name="items", source=doubled, by="user", value="item", aggregate="last100", window="all")]

    counts = []
    for build in (cramp, pj.build):
        with pytest.raises(pj.PitjoinError, match="ambiguous-tie") as raised:
            build(shop(features), engine="sweep")
        counts.append([finding.count for finding in raised.value.findings if finding.code == "ambiguous-tie"])
    assert counts[0] == counts[1]


@pytest.mark.parametrize("engine", ["sql", "sweep"])
@pytest.mark.parametrize("value", ["item::INTEGER", "cents * 4096"])
def test_a_value_that_fails_on_the_data_names_its_feature(cramp, engine, value):
    def features(orders):
        return [pj.Window(name="bad", source=orders, by="user", value=value, aggregate="sum", window="all")]

    with pytest.raises(pj.PitjoinError, match=r"invalid-expression.*`bad`"):
        cramp(shop(features), engine=engine)


@pytest.mark.parametrize("rows", [0, 10])
def test_a_full_store_holds_no_memory_and_leaves_no_file(rows):
    with Database() as database:
        before = pa.total_allocated_bytes()
        stored = SpillStore(database).put(pa.table({"n": pa.repeat(7, 1_000_000)}).slice(0, rows))
        assert pa.total_allocated_bytes() - before < 1_000_000
        assert stored.read()["n"].to_pylist() == [7] * rows
        del stored
        deadline = time.monotonic() + 30
        while list(database.folder.glob("loaded.*")) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not list(database.folder.glob("loaded.*"))


@pytest.mark.parametrize("engine", ["sql", "sweep"])
@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ms", "UTC"), pa.date32()])
def test_row_groups_that_no_decision_can_see_are_not_read(tmp_path, engine, kind):
    """Their values are overwritten with noise, so reading one would fail."""
    path, noon = tmp_path / "orders.parquet", datetime(2024, 1, 1, 12)
    days = pa.array([noon + timedelta(days=day) for day in range(100)]).cast(kind, safe=False)
    pq.write_table(pa.table({"at": days, "amount": range(100)}), path, row_group_size=20)
    with path.open("r+b") as file:
        for group in (0, 4):
            chunk = pq.read_metadata(path).row_group(group).column(1)
            file.seek(chunk.dictionary_page_offset)
            file.write(b"\xff" * chunk.total_compressed_size)
    at = pa.array([noon + timedelta(days=50)], pa.timestamp("us", getattr(kind, "tz", None)))
    visits = pj.Source(name="visits", data=pa.table({"at": at}), event_time="at", lag="0s")
    orders = pj.Source(name="orders", data=path, event_time="at", lag="0s")
    spent = pj.Window(name="spent", source=orders, by=[], value="amount", aggregate="sum", window="2d")
    decisions = pj.Decisions(source=visits, horizon="1d")
    spec = pj.FeatureSet(name="shop", decisions=decisions, allowed_sources=["orders"], features=[spent])
    assert pj.build(spec, engine=engine).to_arrow()["spent"].to_pylist() == [48 + 49]


def test_small_row_groups_are_streamed_together_and_in_order(tmp_path):
    pq.write_table(pa.table({"n": np.arange(1000)}), tmp_path / "t.parquet", row_group_size=30)
    with Database(threads=2) as database:
        batches = list(stream(database, f"FROM '{tmp_path}/t.parquet'", 100))
    assert all(50 <= len(batch) <= 100 for batch in batches[:-1])
    assert pa.concat_tables(batches)["n"].to_pylist() == list(range(1000))


def test_a_query_that_fails_while_it_is_streamed_raises_its_own_error():
    query = "SELECT (CASE WHEN range > 300000 THEN 'x' ELSE '1' END)::INTEGER FROM range(400000)"
    with Database(threads=1) as database, pytest.raises(duckdb.ConversionException, match="'x'"):
        list(stream(database, query, 1000))


def test_chunks_hold_fewer_rows_where_values_are_wide():
    with Database() as database:
        columns = Columns(SpillStore(database))
        columns.add(pa.table({"text": ["x" * width] * 100}) for width in (1, 1000, 1))
        columns.add([pa.table({"n": range(300)})])
        chunks = list(columns.chunks(["n", "text"], 1000, 20_000))
        assert max(chunk.nbytes for chunk in chunks) < 22_000 and len(chunks) == 6
        assert [len(text) for text in pa.concat_tables(chunks)["text"].to_pylist()[99:101]] == [1, 1000]


def test_an_aggregate_with_no_kernel_leaves_its_siblings_to_the_sweep(monkeypatch):
    def features(orders):
        shared = {"source": orders, "by": "user", "window": "5d"}
        own = pj.Window(name="own", aggregate="approx_count_distinct(item)", **shared)
        return [own, pj.Window(name="total", value="amount", aggregate="sum", **shared)]

    spec, joined, real = shop(features, events=300), [], local.lookup_query
    expected = pj.build(spec, engine="sql").to_arrow()
    monkeypatch.setattr(local, "lookup_query", lambda step, *a, **k: joined.append(step) or real(step, *a, **k))
    assert_same(pj.build(spec, engine="sweep").to_arrow(), expected)
    assert [each.aggregate.kernel for step in joined for each in step.measures] == [None]


PEAK = """
import json, sys
import pitjoin as pj
folder, limit, fields = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
clocks = {"event_time": "at", "lag": "0s"}
events, asked = (pj.Source(name=name, data=f"{folder}/{name}.parquet", **clocks) for name in ("events", "asked"))
feature = (pj.Window if "aggregate" in fields else pj.Latest)(name="f", source=events, **{"by": "key"} | fields)
decisions = pj.Decisions(source=asked, horizon="1d")
spec = pj.FeatureSet(name="wide", decisions=decisions, allowed_sources=["events"], features=[feature])
pj.build(spec, f"{folder}/out.parquet", memory_limit=limit, threads=2)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("fields", "width"),
    [
        ({"value": "repeat('x', 12000) || n"}, 12_000),
        ({"value": "repeat('x', 12000) || n", "aggregate": "max", "window": "100s"}, 12_000),
        ({"value": "repeat([n / 2], 384)"}, 384),
        ({"value": "n", "aggregate": "last500", "window": "all"}, 500),
    ],
    ids=["over 2 GiB of text", "largest text", "embedding", "long lists"],
)
def test_wide_values_keep_within_the_limit(tmp_path, fields, width):
    for name, first, rows in (("events", 0, 40_000), ("asked", 39_000, 200_000)):
        at = stamps(first * 10**6 + np.arange(rows) * (10**6 if name == "events" else 1000))
        table = pa.table({"key": np.arange(rows) % 50, "at": at, "n": np.arange(rows)})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    command = [sys.executable, "-c", PEAK, str(tmp_path), "500MB", json.dumps(fields)]
    assert int(subprocess.check_output(command)) * 1024 < 1.25 * 500e6
    written = pq.ParquetFile(tmp_path / "out.parquet")
    assert written.metadata.num_rows == 200_000
    assert len(written.read_row_group(written.num_row_groups - 1)["f"][-1].as_py()) in (width, width + 5)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_build_that_has_to_compile_keeps_within_the_least_limit(tmp_path):
    for name, rows in (("events", 3_000_000), ("asked", 600_000)):
        at = stamps(np.arange(rows) * (10**13 // rows))
        table = pa.table({"key": np.arange(rows) % 40_000, "at": at, "n": np.arange(rows)})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    stored = compiling._cache_folder()
    compiling.compile_all()
    shutil.copytree(stored, tmp_path / "cache", ignore=shutil.ignore_patterns("paint-*"))
    fields = {"value": "n", "aggregate": ["sum", "std", "median", "mode", "last3"], "window": ["1d", "30d"]}
    command = [sys.executable, "-c", PEAK, str(tmp_path), "400MB", json.dumps(fields)]
    peak = subprocess.check_output(command, env=os.environ | {"PITJOIN_CACHE_DIR": str(tmp_path / "cache")})
    assert list(tmp_path.glob("cache/paint-*")) and int(peak) * 1024 < 1.25 * 400e6


def test_few_rows_that_are_too_wide_for_sql_go_to_the_sweep(monkeypatch):
    def overflowing(spine, lookup, tries=None):
        raise duckdb.OutOfMemoryException("failed to allocate")

    spec = shop(lambda orders: [pj.Latest(name="item", source=orders, by="user")], events=300)
    expected = pj.build(spec).to_arrow()
    monkeypatch.setattr(local.LocalSpine, "_join", overflowing)
    assert_same(pj.build(spec).to_arrow(), expected)
    with pytest.raises(pj.PitjoinError, match="ran out of memory"):
        pj.build(spec, engine="sql")


def test_a_setting_lasts_for_its_block_and_gives_way_to_the_outer_one():
    asked = "SELECT current_setting('threads')"
    with Database("2GB", threads=5) as database:
        with database.setting("threads", 3):
            with database.setting("threads", 1):
                database.note_widths("e", {})
                assert database.value(asked) == 1
            assert database.value(asked) == 3
        assert database.value(asked) == 5


@pytest.mark.parametrize("most", [17, 2])
def test_a_join_that_runs_out_of_memory_goes_on_with_fewer_decisions(monkeypatch, most):
    def overflowing(database, query, rows, width):
        """Fails once it has given some rows."""
        fits = "ORDER BY row" not in query or database.value("SELECT count(*) FROM spine") <= most
        for table in stream(database, query, rows, width):
            yield table if fits else table.slice(0, 3)
            if not fits:
                raise duckdb.OutOfMemoryException("failed to allocate")

    spec = shop(lambda orders: [pj.Latest(name="item", source=orders, by=["user", "user % 3"])], 300, 130)
    expected = pj.build(spec, engine="sql").to_arrow()
    monkeypatch.setattr(local, "stream", overflowing)
    with pytest.raises(pj.PitjoinError, match="ran out of memory") if most == 2 else nullcontext():
        assert_same(pj.build(spec, engine="sql").to_arrow(), expected)


@pytest.mark.slow
def test_derived_text_that_is_too_long_for_a_vector_is_made_a_few_rows_at_a_time():
    def features(orders):
        long = pj.Derived(name="long", value="repeat(repeat('x', 100), 700) || decision_time", hidden=True)
        return [long, pj.Derived(name="same", value="strlen(long) > 70000 AND suffix(long, decision_time::VARCHAR)")]

    built = pj.build(shop(features, decisions=2100), memory_limit="400MB")
    assert built.to_arrow()["same"].to_pylist() == [True] * 2100


@pytest.mark.parametrize(("keys", "passes"), [(10, 1), (1000, 2)])
def test_decisions_take_more_passes_if_their_text_keys_seldom_repeat(monkeypatch, keys, passes):
    monkeypatch.setattr(sweeper.Sweeper, "_budget", 250_000)
    with Database() as database:
        spine = Columns(SpillStore(database, 10**6))
        spine.add([pa.table({"t": range(1000), "key": [f"{number % keys:10}" for number in range(1000)]})])
        lookup = Lookup("f", "orders", "", ("key",), ())
        assert sweeper.Sweeper(database, spine, print)._passes(lookup) == passes
