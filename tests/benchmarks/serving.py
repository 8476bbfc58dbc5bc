"""Times a `Scorer` of 40 window features on simulated events, beside a hand-written query and Feast's online store.

python tests/benchmarks/serving.py --events 20_000_000 --feast
"""

import argparse
import json
import math
import os
import resource
import subprocess
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import DAY, event_parts, keys, write
from processes import NO_TELEMETRY, SCRIPTS, python_of
from workloads import Shape

import pitjoin as pj

START = datetime(2025, 1, 1)
DAYS = (1, 7, 30, 90, 365)
CLOCK = time.perf_counter
BY_HAND = {
    "count": "count(amount) {}",
    "sum": "coalesce(sum(amount) {}, 0)",
    "mean": "avg(amount) {}",
    "min": "min(amount) {}",
    "max": "max(amount) {}",
    "std": "stddev_samp(amount) {}",
    "last": 'arg_max(amount, "at") {}',
    "count_distinct": "count(DISTINCT amount) {}",
}


def feature_set(path):
    events = pj.Source(name="events", data=path, event_time="at", lag="0s")
    windows = [f"{days}d" for days in DAYS]
    spend = pj.Window(name="x", source=events, by="key", value="amount", aggregate=list(BY_HAND), window=windows)
    decisions = pj.Decisions(source=events, horizon="0s")
    return pj.FeatureSet(name="serving", decisions=decisions, allowed_sources=["events"], features=[spend])


def by_hand(connection, key, at):
    """With its values written in, which DuckDB runs sooner than the same query with parameters."""
    since = {days: f"""FILTER ("at" >= TIMESTAMP '{at - timedelta(days)}')""" for days in DAYS}
    columns = {f"x_{name}_{days}d": sql.format(since[days]) for name, sql in BY_HAND.items() for days in DAYS}
    query = f"""SELECT {", ".join(columns.values())} FROM events WHERE key = {key} AND "at" < TIMESTAMP '{at}'"""
    return dict(zip(columns, connection.execute(query).fetchone(), strict=True))


def timed(call, arguments):
    """Milliseconds for each call."""
    times = []
    for argument in arguments:
        began = CLOCK()
        call(argument)
        times.append(1000 * (CLOCK() - began))
    return times


def show(name, times):
    print(f"{name:<42} median {np.median(times):8.2f} ms   p99 {np.quantile(times, 0.99):8.2f} ms", flush=True)


def resident():
    """Megabytes now, on Linux; elsewhere, the peak."""
    if (statm := Path("/proc/self/statm")).exists():
        return int(statm.read_text().split()[1]) * resource.getpagesize() / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def with_feast(python, scorer, asked, folder):
    """Feast computes nothing when asked: it returns the values that it was last given."""
    distinct = sorted(set(asked))
    rows = scorer.get([{"key": key} for key in distinct], START)
    table = pa.Table.from_pylist([row | {"key": key, "at": START} for key, row in zip(distinct, rows, strict=True)])
    pq.write_table(table, folder / "online.parquet")
    environment = os.environ | NO_TELEMETRY | {"JOB": json.dumps({"table": "online.parquet", "asked": asked})}
    output = subprocess.check_output([python, SCRIPTS / "with_feast_online.py"], cwd=folder, env=environment, text=True)
    for name, times in json.loads(output.splitlines()[-1]).items():
        show(f"Feast on SQLite, stored values: {name}", times)


def compare(scorer, path, asked):
    """The two take turns, so that other work on the machine slows both alike."""
    with duckdb.connect() as connection:
        connection.execute('CREATE TABLE events AS FROM read_parquet(?) ORDER BY key, "at"', [str(path)])
        requests = [(key, START + timedelta(seconds=number)) for number, key in enumerate(asked)]
        ours, theirs = [], []
        for some in (requests[first : first + 50] for first in range(0, len(requests), 50)):
            ours += timed(lambda request: scorer.get({"key": request[0]}, request[1]), some)
            theirs += timed(lambda request: by_hand(connection, *request), some)
        for key, at in requests[:50]:
            got, wanted = scorer.get({"key": key}, at), by_hand(connection, key, at)
            assert all(got[n] == v or math.isclose(got[n], v) for n, v in wanted.items()), (got, wanted)
    show("Scorer: one request", ours)
    show("DuckDB by hand: one request", theirs)
    print(f"the Scorer is {np.median(theirs) / np.median(ours):.1f} times as fast")


def long_run(scorer, shape, rng, months):
    """Each simulated month brings a month's rows, and moves the start on."""
    rows, sizes = shape.events // 12, []
    for month in range(1, months + 1):
        for day in range(30 * month - 30, 30 * month, 10):
            at = np.datetime64(START + timedelta(day), "us") + np.arange(rows // 3) * (10 * DAY // (rows // 3))
            scorer.push("events", pa.table({"key": keys(shape, rng, len(at)), "at": at, "amount": rng.random(len(at))}))
        scorer.advance(START + timedelta(30 * month))
        sizes.append(f"{resident():.0f}")
    print(f"resident MB after each month of {rows:,} rows:", *sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a machine that is busy")
    parser.add_argument("--months", type=int, default=0, help="then push for so long, and show the memory in use")
    parser.add_argument("--feast", action="store_true", help="install Feast in an environment of its own, and time it")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "pitjoin-benchmarks")
    options = parser.parse_args()
    global CLOCK
    CLOCK = time.process_time if options.cpu else time.perf_counter
    shape, rng = Shape(events=options.events, keys=options.events // 200, decisions=0), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "events.parquet"), event_parts(shape, rng))
        pa.default_memory_pool().release_unused()
        asked, before, began = keys(shape, rng, options.requests).to_pylist(), resident(), CLOCK()
        with pj.Scorer(feature_set(path), since=START) as scorer:
            scorer.get({"key": 0}, START)
            print(f"{options.events:,} events: start-up {CLOCK() - began:.1f} s, {resident() - before:.0f} MB")
            compare(scorer, path, asked)
            batches = [[{"key": key} for key in rng.choice(asked, 100)] for _ in range(30)]
            show("Scorer: a batch of 100", timed(lambda batch: scorer.get(batch, START), batches))
            if options.feast:
                with_feast(python_of("feast", options.cache), scorer, asked, Path(folder))
            times = (START + timedelta(seconds=second) for second in range(10**6))
            for size, count in ((1, 100), (1000, 10)):
                chosen = (keys(shape, rng, size).to_pylist() for _ in range(count))
                pushes = [[{"key": key, "at": next(times), "amount": 1.5} for key in some] for some in chosen]
                show(f"Scorer: a push of {size}", timed(lambda rows: scorer.push("events", rows), pushes))
            if options.months:
                long_run(scorer, shape, rng, options.months)


if __name__ == "__main__":
    main()
