"""Times loading a simulated 10M-row CSV source against DuckDB's own read of it."""

import tempfile
import time
from statistics import median

import duckdb

from pitjoin.specs.quoting import literal
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table

EVENTS = """
SELECT hash(i) % 200_000 AS id, TIMESTAMP '2024-01-01' + to_seconds(i) AS t, hash(i, 1) % 100_000 / 100 AS amount,
    ['web', 'shop', 'app'][i % 3 + 1] AS channel
FROM range(10_000_000) AS numbers(i)"""
LOADS = {
    "DuckDB": lambda database, path: database.load(f"FROM read_csv({literal(path)})"),
    "pitjoin": lambda database, path: open_table(database, path, "events", keys=["id"], clocks=["t"]),
}


def cpu_seconds(load, path):
    with Database() as database:
        began = time.process_time()
        load(database, path)
        return time.process_time() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/events.csv"
        duckdb.connect().execute(f"SET enable_progress_bar = false; COPY ({EVENTS}) TO {literal(path)}")
        turns = [[cpu_seconds(load, path) for load in LOADS.values()] for _ in range(5)]
    theirs, ours = map(median, zip(*turns, strict=True))
    print(f"CPU seconds, median of 5: DuckDB {theirs:.2f}, pitjoin {ours:.2f}, ratio {ours / theirs:.2f}")
