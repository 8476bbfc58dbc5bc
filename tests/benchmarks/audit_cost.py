"""What `audit` and `compare` cost beside a build: python tests/benchmarks/audit_cost.py [EVENTS]

The data is simulated: a tenth as many decisions as events, and 6 aggregates over 3 windows. Each time is the median of
three calls in one warm process. No label is declared, so no model is fitted.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pitjoin as pj


def simulate(path, rows, keys, random):
    times = pa.array(np.sort(random.integers(0, 365 * 86_400 * 10**6, rows)), pa.timestamp("us"))
    columns = {"id": np.arange(rows), "key": random.integers(0, keys, rows), "t": times, "amount": random.random(rows)}
    pq.write_table(pa.table(columns), path)
    return pj.Source(name=path.stem, data=path, event_time="t", lag="0s")


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main(events, folder):
    random = np.random.default_rng(1)
    source = simulate(folder / "events.parquet", events, events // 50, random)
    rows = simulate(folder / "rows.parquet", events // 10, events // 50, random)
    aggregates, windows = ["count", "sum", "mean", "min", "max", "std"], ["1d", "7d", "30d"]
    spec = pj.FeatureSet(
        name="cost",
        decisions=pj.Decisions(source=rows, horizon="1d", keep=["id"]),
        allowed_sources=["events"],
        features=[pj.Window(name="x", source=source, by="key", value="amount", aggregate=aggregates, window=windows)],
    )
    comparison, shuffled = pj.compare(spec), random.permutation(events // 10)
    for name, table in {"naive": comparison.naive, "shuffled": comparison.as_of.take(shuffled)}.items():
        pq.write_table(table, folder / f"{name}.parquet", use_dictionary=False)
    calls = {
        "build": lambda: pj.build(spec, folder / "built.parquet"),
        "compare": lambda: pj.compare(spec),
        "audit, clean": lambda: pj.audit(folder / "built.parquet", spec),
        "audit, clean and shuffled": lambda: pj.audit(folder / "shuffled.parquet", spec),
        "audit, every column leaks": lambda: pj.audit(folder / "naive.parquet", spec),
    }
    times = {name: statistics.median(seconds(call) for _ in range(3)) for name, call in calls.items()}
    for name, took in times.items():
        print(f"{name:28}{took:6.2f} s{took / times['build']:6.1f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000, Path(scratch))
