"""Times `update` after one new day against a full `build`, on a simulated year of daily files.

    python tests/benchmarks/updating.py [--events 20000000] [--decisions 2000000] [--format csv]

Each figure is the median of several runs of the command, start-up included, and of the call in a warm process.
"""

import argparse
import os
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import duckdb

import pitjoin as pj

START, DAYS, KEYS = date(2023, 1, 1), 365, 100_000
SPEC = """
from datetime import date
from pathlib import Path

import pitjoin as pj

newest = date.fromisoformat(max(Path("events").iterdir()).stem)
events = pj.Source(name="events", data="events", event_time="at", lag="1h")
common = {"source": events, "by": "customer"}
spec = pj.FeatureSet(
    name="nightly",
    decisions=pj.Decisions(source=pj.Source(name="asked", data="asked", event_time="at"), horizon="1h", keep="id"),
    allowed_sources=["events"],
    features=[
        pj.Window(name="amount", value="amount", aggregate=["count", "sum", "mean", "max", "std"],
                  window=["1d", "7d", "14d", "30d"], **common),
        pj.Latest(name="channel", max_age="30d", **common),
    ],
    label=pj.Outcome(name="bought", aggregate="count", window="7d", observed_until=newest, **common),
)
"""
ROWS = """
SELECT i AS id, (hash(i, '{table}') % {keys})::BIGINT AS customer,
    TIMESTAMP '{day}' + to_microseconds((hash(i, 1) % 86400000000)::BIGINT) AS "at",
    hash(i, 2) % 100000 / 100 AS amount, ['web', 'shop', 'app'][i % 3 + 1] AS channel
FROM range({first}, {first} + {rows}) AS numbers(i)"""


def add_day(number, options):
    day = START + timedelta(days=number)
    for table, rows in {"events": options.events // DAYS, "asked": options.decisions // DAYS}.items():
        Path(table).mkdir(exist_ok=True)
        query = ROWS.format(table=table, keys=KEYS, day=day, first=number * rows, rows=rows)
        duckdb.execute(f"COPY ({query}) TO '{table}/{day}.{options.format}'")


def seconds(work):
    """On the wall, and of CPU in this process and its children."""

    def cpu():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    began, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - began, cpu() - used


def command(name, output):
    subprocess.run(
        [sys.executable, "-m", "pitjoin", name, "features.py", "-o", output], check=True, capture_output=True
    )


def call(name, output):
    getattr(pj, name)(runpy.run_path("features.py")["spec"], output)


def main(options):
    Path("features.py").write_text(SPEC)
    for number in range(DAYS):
        add_day(number, options)
    print("first fill, command: {:.2f} s, {:.2f} s of CPU".format(*seconds(lambda: command("update", "table"))))
    days = iter(range(DAYS, 2 * DAYS))
    for way in (command, call):
        turns = []
        for _ in range(options.repeats):
            add_day(next(days), options)
            steps = [("build", "built.parquet"), ("update", "table"), ("update", "table")]
            turns.append([seconds(lambda step=step, way=way: way(*step)) for step in steps])
        for index, unit in enumerate(("wall", "CPU")):
            full, day, nothing = (median(turn[step][index] for turn in turns) for step in range(3))
            figures = f"build {full:.2f} s, one new day {day:.2f} s, nothing to do {nothing:.2f} s"
            print(f"{way.__name__}, {unit}: {figures}; build / day = {full / day:.1f}")
    built, updated = "SELECT id, amount_count_30d, channel, bought FROM 'built.parquet'", "'table/*.parquet'"
    other = built.replace("'built.parquet'", updated)
    assert not duckdb.sql(f"({built} EXCEPT ALL {other}) UNION ALL ({other} EXCEPT ALL {built})").fetchall()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--decisions", type=int, default=2_000_000)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the package
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(arguments)
