"""Times pitjoin against Spark SQL's window frames in one session of two executor processes. Linux only."""

import argparse
import compileall
import os
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import median

import duckdb
from checking import differences
from datasets import DAY, generate
from pyspark.sql import SparkSession
from workloads import FEW, MANY, SIX

import pitjoin as pj

DAYS = (1, 7, 30)
SETTINGS = {
    "spark.executor.memory": "2g",
    "spark.sql.shuffle.partitions": "8",
    "spark.sql.session.timeZone": "UTC",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}


def spec(data):
    events = pj.Source(name="events", data=data / "source0.parquet", event_time="at", lag="0s")
    requests = pj.Source(name="decisions", data=data / "decisions.parquet", event_time="at", lag="0s")
    windows = [f"{days}d" for days in DAYS]
    return pj.FeatureSet(
        name="benchmark",
        decisions=pj.Decisions(source=requests, horizon="1h", keep=["id"]),
        allowed_sources=["decisions", "events"],
        features=[pj.Window(name="s0", source=events, by="key", value="amount", aggregate=SIX, window=windows)],
    )


def with_pitjoin(spark, data, output):
    pj.build(spec(data), output, spark=spark)


def with_frames(spark, data, output):
    """Decisions and events in one table, a frame over each key's rows, and then only the decisions."""
    columns = ", ".join(
        (f"coalesce({call}, 0)" if name == "sum" else call) + f" AS s0_{name}_{days}d"
        for name in SIX
        for days in DAYS
        for call in [f"{name}(amount) OVER last_{days}"]
    )
    frames = ", ".join(
        f"last_{days} AS (PARTITION BY key ORDER BY tick RANGE BETWEEN {days * DAY} PRECEDING AND 1 PRECEDING)"
        for days in DAYS
    )
    rows = "SELECT NULL AS id, key, at, amount FROM {events} UNION ALL SELECT id, key, at, NULL FROM {decisions}"
    ticked = f"SELECT *, unix_micros(at::TIMESTAMP) AS tick FROM ({rows})"
    spark.sql(
        f"SELECT * FROM (SELECT id, at, {columns} FROM ({ticked}) WINDOW {frames}) WHERE id IS NOT NULL",
        events=spark.read.parquet(str(data / "source0.parquet")),
        decisions=spark.read.parquet(str(data / "decisions.parquet")),
    ).write.parquet(str(output))


def descendants(pid):
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in file.read_text().split():
            yield Path(f"/proc/{child}")
            yield from descendants(child)


def counters(spark):
    """CPU ticks of this process and of each below it, bytes written to shuffles, and the largest Python worker."""
    time.sleep(0.3)  # for Spark's listener to hear of the last task
    processes = [Path("/proc/self"), *descendants("self")]
    ticks = {each: sum(map(int, (each / "stat").read_text().rpartition(")")[2].split()[11:13])) for each in processes}
    executors = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    shuffled = sum(executors.apply(n).totalShuffleWrite() for n in range(executors.size()))
    workers = [each for each in processes if b"pyspark.daemon" in (each / "cmdline").read_bytes()]
    peaks = [int((each / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024 for each in workers]
    return ticks, shuffled, max(peaks, default=0)


def timed(spark, contender, data, output):
    (before, shuffled_before, _), began = counters(spark), time.perf_counter()
    contender(spark, data, output)
    seconds, (ticks, shuffled, peak) = time.perf_counter() - began, counters(spark)
    cpu = sum(used - before.get(process, 0) for process, used in ticks.items()) / os.sysconf("SC_CLK_TCK")
    return seconds, cpu, shuffled - shuffled_before, peak


def check(data, output):
    """Every value against a build on one machine."""
    wanted, got = output.with_suffix(".wanted"), output.with_suffix(".got")
    pj.build(spec(data), wanted, memory_limit="4GB")
    duckdb.read_parquet(f"{output}/part-*.parquet").write_parquet(str(got))
    if wrong := differences(str(wanted), str(got)):
        sys.exit(f"{output.name} differs from one machine: {wrong}")


def prepared(shape, cache):
    data = cache / f"spark-{shape.events}-{shape.keys}"
    if not (data / "decisions.parquet").exists():
        generate(shape, 1, data)
    return data


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="for the two contenders on 10M events; gives the median")
    parser.add_argument("--ten-times", action="store_true", help="also run 100M events, which takes minutes more")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "pitjoin-benchmarks")
    return parser.parse_args()


def report(results):
    print("| Run | Events | Decisions | Keys | Seconds | CPU seconds | Shuffled | Largest Python worker |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for (contender, shape), turns in results.items():
        seconds, cpu, shuffled, peak = map(median, zip(*turns, strict=True))
        name, worker = ("pitjoin", f"{peak / 1e6:,.0f} MB") if contender is with_pitjoin else ("window frames", "")
        sizes = f"{shape.events:,} | {shape.decisions:,} | {shape.keys:,}"
        print(f"| {name} | {sizes} | {seconds:.1f} | {cpu:.1f} | {shuffled / 1e6:,.0f} MB | {worker} |")
    turns = zip(results[with_frames, MANY], results[with_pitjoin, MANY], strict=True)
    ratios = ", ".join(f"{theirs[0] / ours[0]:.2f}" for theirs, ours in turns)
    print(f"\nIn each turn, window frames took this many times as long: {ratios}.", flush=True)


def main():
    options, small = parse_options(), MANY.scaled(0.1)
    runs = [(with_pitjoin, small), *[(with_pitjoin, MANY), (with_frames, MANY)] * options.turns, (with_pitjoin, FEW)]
    runs += [(with_pitjoin, MANY.scaled(10))] * options.ten_times
    data = {shape: prepared(shape, options.cache) for _, shape in runs}
    compileall.compile_dir(Path(pj.__file__).parent, quiet=1)
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local-cluster[2,1,2048]").config(map=SETTINGS)
    with builder.getOrCreate() as spark, tempfile.TemporaryDirectory() as scratch:
        print(f"Spark {spark.version}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
        for contender in (with_pitjoin, with_frames):
            contender(spark, data[small], Path(scratch, f"warm-up-{contender.__name__}"))
        results, outputs = defaultdict(list), {}
        for number, (contender, shape) in enumerate(runs):
            outputs[contender, shape] = Path(scratch, f"{number}-{contender.__name__}")
            results[contender, shape].append(timed(spark, contender, data[shape], outputs[contender, shape]))
        report(results)
        for (_, shape), output in outputs.items():
            check(data[shape], output)
        print("The outputs agree with builds on one machine.")


if __name__ == "__main__":
    main()
