"""Whether outputs agree: with each other on every row, and with the definition on a sample of rows."""

import json
import os
from importlib import import_module

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

TOLERANCE = {"rtol": 1e-6, "atol": 1e-4, "equal_nan": True}
"""Loose enough for the peers that slide a window by subtracting."""


def differences(ours: str, theirs: str) -> str | None:
    """Names the first column that differs. A peer may write its rows in any order."""
    left, right = pq.ParquetFile(ours), pq.ParquetFile(theirs)
    if left.metadata.num_rows != right.metadata.num_rows:
        return f"{right.metadata.num_rows:,} rows, not {left.metadata.num_rows:,}"
    order = np.argsort(right.read(["id"])[0].to_numpy())
    for name in left.schema_arrow.names:
        if name in ("decision_time", "at"):
            continue
        if name not in right.schema_arrow.names:
            return f"no `{name}`"
        if wrong := unequal(left.read([name])[0], right.read([name])[0], order):
            return f"`{name}` differs on {wrong:,} rows"
    return None


def unequal(ours, theirs, order=slice(None)) -> int:
    """Lists are compared by their first items."""
    columns = (pc.list_element(each, 0) if hasattr(each.type, "value_type") else each for each in (ours, theirs))
    a, b = (column.to_numpy().astype(float) for column in columns)
    return np.count_nonzero(~np.isclose(a, b[order], **TOLERANCE))


def engines_differ(job: dict) -> str | None:
    """Names the first column in which pitjoin's SQL engine gives other values, for some decisions near 31 March."""
    os.environ["JOB"] = json.dumps(job)
    features = import_module("contenders.features")
    decisions = pq.read_table(job["decisions"])
    late_march = (len(decisions) * day // 365 for day in (88, 92))
    ids = np.unique(np.random.default_rng(0).integers(*late_march, size=job["sample"]))
    wanted = features.pj.build(features.spec, decisions=decisions.take(ids), engine="sql").to_arrow()
    batches = pq.ParquetFile(job["output"]).iter_batches()
    got = pa.Table.from_batches(batch.filter(pc.is_in(batch["id"], pa.array(ids))) for batch in batches)
    return next((f"`{name}` differs" for name in wanted.column_names if unequal(got[name], wanted[name])), None)


def weights(rows):
    return 0.5 ** (rows.age / (7 * 86_400))


def only(values):
    return values.iloc[0] if len(values) else None


DEFINITIONS = {
    "count": lambda rows: len(rows),
    "sum": lambda rows: rows.amount.sum(),
    "mean": lambda rows: rows.amount.mean(),
    "min": lambda rows: rows.amount.min(),
    "max": lambda rows: rows.amount.max(),
    "std": lambda rows: rows.amount.std(),
    "var": lambda rows: rows.amount.var(),
    "skew": lambda rows: rows.amount.skew(),
    "kurtosis": lambda rows: rows.amount.kurt(),
    "count_distinct": lambda rows: rows.shop.nunique(),
    "median": lambda rows: rows.amount.median(),
    "p90": lambda rows: rows.amount.quantile(0.9),
    "mode": lambda rows: only(rows.shop.mode()),
    "first": lambda rows: only(rows.nlargest(1, "age").amount),
    "last": lambda rows: only(rows.nsmallest(1, "age").amount),
    "last3": lambda rows: list(rows.nsmallest(3, "age").amount) or None,
    "since_first": lambda rows: rows.age.max(),
    "since_last": lambda rows: rows.age.min(),
    "trend": lambda rows: np.polyfit(-rows.age / 86_400, rows.amount, 1)[0] if len(rows) > 1 else None,
    "top3": lambda rows: list(rows.groupby("shop").size().nlargest(3).index) or None,
    "decayed_sum": lambda rows: (rows.amount * weights(rows)).sum(),
    "decayed_mean": lambda rows: np.average(rows.amount, weights=weights(rows)) if len(rows) else None,
}


def known_rows(job: dict, source: str, sample: pd.DataFrame) -> pd.DataFrame:
    """The rows with a value that each sampled decision could see."""
    clocks = job["clocks"]
    oldest = f'e."at" >= d."at" - INTERVAL {max(job["days"])} DAY' if job["aggregates"] else "true"
    arrived = 'arrived_at < d."at"' if "arrival_time" in clocks else "true"
    newest = "row_number() OVER (PARTITION BY id, record ORDER BY arrived_at DESC) = 1"
    tests = {
        "deleted": "NOT removed",
        "valid_to": 'coalesce(ended_at >= d."at", true)',
        "columns": 'settled_at < d."at"',
    }
    stands = " AND ".join(["true", *(test for name, test in tests.items() if name in clocks)])
    query = f"""
        SELECT id, amount, shop, (epoch_us(d."at") - epoch_us(e."at")) / 1e6 AS age
        FROM read_parquet($source) e JOIN sample d ON e.key = d.key AND e."at" < d."at" AND {oldest} AND {arrived}
        {f"QUALIFY {newest} AND" if "record_id" in clocks else "WHERE"} {stands}"""
    with duckdb.connect() as connection:
        connection.register("sample", sample)
        return connection.sql(query, params={"source": source}).df()


def expected(job: dict, number: int, rows: pd.DataFrame) -> dict:
    if not job["aggregates"]:
        return {f"s{number}": DEFINITIONS["last"](rows)}
    windows = {days: rows[rows.age <= days * 86_400] for days in job["days"]}
    return {
        f"s{number}_{name}_{days}d": DEFINITIONS[name](window)
        for name in job["aggregates"]
        for days, window in windows.items()
    }


def mistakes(job: dict) -> str | None:
    """Names the first sampled value, of the last source's features, that pandas computes differently."""
    decisions = pq.read_table(job["decisions"])
    ids = np.unique(np.random.default_rng(0).integers(len(decisions), size=job["sample"]))
    number = len(job["sources"]) - 1
    rows = known_rows(job, job["sources"][number], decisions.take(ids).to_pandas())
    wanted = [{"id": id} | expected(job, number, rows[rows.id == id]) for id in ids]
    output = pq.ParquetFile(job["output"])
    if output.metadata.num_rows != len(decisions):
        return f"{output.metadata.num_rows:,} rows, not {len(decisions):,}"
    for want, got in zip(wanted, output.read(list(wanted[0])).take(ids).to_pylist(), strict=True):
        for name, value in want.items():
            a, b = np.array(got[name], float), np.array(value, float)
            if a.shape != b.shape or not np.allclose(a, b, **TOLERANCE):
                return f"`{name}` of row {want['id']} is {got[name]}, not {value}"
    return None
