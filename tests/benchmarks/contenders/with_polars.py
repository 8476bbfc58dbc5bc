"""Hand-written Polars: `rolling` over events and decisions together, or `join_asof` for each source.

`packed` folds key and time into one integer, so that one sort and an ungrouped `rolling` serve every key.
"""

import json
import os
import sys

import polars as pl

job = json.loads(os.environ["JOB"])
packed = "packed" in sys.argv
DAY = 86_400_000_000
SPAN = 400 * DAY


def aggregate(name):
    return pl.col("shop").drop_nulls().n_unique() if name == "count_distinct" else getattr(pl.col("amount"), name)()


def sorted_rows():
    values = ["amount", "shop"] if "count_distinct" in job["aggregates"] else ["amount"]
    events = pl.scan_parquet(job["sources"][0]).select("key", "at", *values)
    decisions = pl.scan_parquet(job["decisions"])
    rows = pl.concat([events, decisions], how="diagonal")
    if packed:
        codes = decisions.select("key").unique().with_row_index("code").collect()
        if len(codes) * SPAN >= 2**63:
            sys.exit("too many keys to pack beside the time")
        line = pl.col("code").cast(pl.Int64) * SPAN + pl.col("at").cast(pl.Int64)
        return rows.join(codes.lazy(), on="key").select("id", *values, line=line).sort("line")
    if events.collect_schema()["key"] == pl.String:
        rows = rows.with_columns(pl.col("key").cast(pl.Categorical).to_physical())
    return rows.sort("key", "at")


def windows():
    rows = sorted_rows().collect()
    asked = rows["id"].is_not_null()
    parts = [rows.select("id").filter(asked)]
    for days in job["days"]:
        if packed:
            rolling = rows.lazy().rolling("line", period=f"{days * DAY}i", closed="left")
        else:
            rolling = rows.lazy().rolling("at", period=f"{days}d", closed="left", group_by="key")
        columns = {f"s0_{name}_{days}d": aggregate(name) for name in job["aggregates"]}
        parts.append(rolling.agg(**columns).select(*columns).collect().filter(asked))
    times = pl.read_parquet(job["decisions"], columns=["at"])
    return pl.concat([pl.concat(parts, how="horizontal").sort("id"), times], how="horizontal")


def latest():
    def read(path):
        table = pl.scan_parquet(path)
        return table.set_sorted("at") if job["sorted"] else table.sort("at")

    table = read(job["decisions"])
    for number, path in enumerate(job["sources"]):
        source = read(path).select("key", "at", pl.col("amount").alias(f"s{number}"))
        table = table.join_asof(source, on="at", by="key", allow_exact_matches=False, check_sortedness=False)
    return (table if job["sorted"] else table.sort("id")).drop("key").collect()


def listed():
    """One `join_asof` for each filter of the latest values."""
    source, groups = pl.read_parquet(job["sources"][0]).lazy().set_sorted("at"), {}
    lags = {name: clock["lag"] for name, clock in job["clocks"].get("columns", {}).items()}
    for each in job["listed"]:
        groups.setdefault(each.get("where"), {})[each["name"]] = each["value"]
    decisions = pl.read_parquet(job["decisions"]).lazy().set_sorted("at")
    parts = [decisions.drop("key")]
    for where, values in groups.items():
        rows = (source.filter(pl.sql_expr(where)) if where else source).with_columns(event="at")
        joined = decisions.join_asof(rows, on="at", by="key", allow_exact_matches=False, check_sortedness=False)
        known = {name: pl.col("event").dt.offset_by(lag) < pl.col("at") for name, lag in lags.items()}
        columns = {
            name: pl.when(known[value]).then(value) if value in known else value for name, value in values.items()
        }
        parts.append(joined.select(**columns))
    return pl.concat(pl.collect_all(parts), how="horizontal")


(listed() if job["listed"] else windows() if job["aggregates"] else latest()).write_parquet(
    job["output"], compression="snappy"
)
