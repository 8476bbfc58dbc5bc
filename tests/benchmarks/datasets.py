"""Simulated tables: a year of events at distinct instants, and decisions drawn over the same keys."""

import shutil
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from workloads import Shape

DAY = 86_400_000_000
YEAR = 365 * DAY
START = int(np.datetime64("2024-01-01", "us").astype(np.int64))
ROWS_AT_ONCE = 10_000_000
GROUP_BYTES = 2**27


def generate(shape: Shape, seed: int, folder: Path) -> None:
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(shape.sources):
        path = folder / f"source{number}.parquet"
        if shape.copies and number:
            shutil.copyfile(folder / "source0.parquet", path)
        elif shape.files > 1:
            write_partitions(path, pa.concat_tables(event_parts(shape, rng)), shape.files)
        else:
            write(path, event_parts(shape, rng))
    write(folder / "decisions.parquet", [decisions(shape, rng)])
    if shape.week:
        write(folder / "week.parquet", [decisions(shape, rng, rows=1000, first=300 * DAY, span=7 * DAY)])


def write(path, parts):
    parts = iter(parts)
    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part, min(2**20, max(GROUP_BYTES * len(part) // part.nbytes, 1)))


def write_partitions(folder, table, files):
    rows = -(-len(table) // files)
    for number, first in enumerate(range(0, len(table), rows)):
        (folder / f"load={number:04}").mkdir(parents=True, exist_ok=True)
        pq.write_table(table.slice(first, rows), folder / f"load={number:04}" / "part.parquet")


def keys(shape, rng, rows):
    """Squaring a uniform draw gives the busiest 1% of keys a tenth of the rows."""
    drawn = (rng.random(rows) ** 2 * shape.keys).astype(np.int64)
    if shape.hot:
        drawn[rng.random(rows) < 0.5] = 0
    scattered = pa.array(drawn * 48_271 % 2_147_483_647)
    return pc.binary_join_element_wise("customer-", scattered.cast(pa.string()), "") if shape.text else scattered


def times(micros, where=None):
    return pa.array(START + micros, pa.timestamp("us"), mask=None if where is None else ~where)


def amounts(rng, rows):
    return rng.lognormal(3, 1, rows).round(2)


def event_parts(shape, rng):
    step = YEAR // shape.events
    for first in range(0, shape.events, ROWS_AT_ONCE):
        ids = np.arange(first, min(first + ROWS_AT_ONCE, shape.events))
        if shape.shuffled:
            rng.shuffle(ids)
        at = ids * step + rng.integers(step, size=len(ids))
        columns = {
            "key": keys(shape, rng, len(ids)),
            "at": times(at),
            "amount": amounts(rng, len(ids)),
            "shop": rng.integers(shape.shops, size=len(ids)),
        } | {f"v{number}": amounts(rng, len(ids)) for number in range(shape.columns)}
        if shape.embedding:
            floats = rng.random(len(ids) * shape.embedding, np.float32)
            columns["embedding"] = pa.ListArray.from_arrays(np.arange(len(ids) + 1) * shape.embedding, floats)
        table = pa.table(columns)
        yield with_history(table, ids, at, rng) if shape.history else table


def with_history(table, ids, at, rng):
    """5% of rows arrive up to three days late. 5% get a second version within ten days; a fifth of those delete."""
    rows = len(ids)
    arrived = at + np.where(rng.random(rows) < 0.05, rng.integers(3 * DAY, size=rows), 0)
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {
        "record": ids,
        "arrived_at": times(arrived),
        "removed": np.zeros(rows, bool),
        "settled_at": times(at + rng.integers(2 * DAY, size=rows)),
        "ended_at": times(at + rng.integers(1, 20 * DAY, size=rows), where=rng.random(rows) < 0.5),
    }
    firsts = pa.table(columns)
    again = np.flatnonzero(rng.random(rows) < 0.05)
    seconds = firsts.take(again)
    corrections = dict(zip(seconds.column_names, seconds.columns, strict=True)) | {
        "amount": amounts(rng, len(again)),
        "arrived_at": times(arrived[again] + rng.integers(1, 10 * DAY, size=len(again))),
        "removed": rng.random(len(again)) < 0.2,
    }
    return pa.concat_tables([firsts, pa.table(corrections)]).sort_by("arrived_at")


def decisions(shape, rng, rows=None, first=0, span=YEAR):
    rows = rows or shape.decisions
    at = first + rng.integers(span, size=rows)
    if not shape.shuffled:
        at.sort()
    return pa.table({"id": np.arange(rows), "key": keys(shape, rng, rows), "at": times(at)})
