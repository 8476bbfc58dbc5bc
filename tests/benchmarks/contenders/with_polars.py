"""Hand-written Polars: rolling windows over events and decisions together, or `join_asof` for each source."""

import json
import os
import sys

import polars as pl

job = json.loads(os.environ["JOB"])
DAY = 86_400_000_000
M = sys.argv[1] if sys.argv[1:] else "line"


def windows():
    values = ["amount", "shop"] if "count_distinct" in job["aggregates"] else ["amount"]
    events = pl.scan_parquet(job["sources"][0]).select("key", "at", *values)
    rows = pl.concat([events, pl.scan_parquet(job["decisions"])], how="diagonal")
    if M.startswith("line"):
        micros = pl.col("at").cast(pl.Int64)
        code = pl.col("key")
        if events.collect_schema()["key"] == pl.String:
            code = code.cast(pl.Categorical).to_physical().cast(pl.Int64)
        else:
            code = (
                code.cast(pl.String).cast(pl.Categorical).to_physical().cast(pl.Int64)
                if 0
                else code.rank("dense").cast(pl.Int64)
            )
        # key * year overflows beyond 270,000 keys
        rows = (
            rows.with_columns(line=code * (400 * DAY) + (micros - micros.min()))
            .drop("key")
            .sort("line")
            .collect()
            .lazy()
        )
    else:
        rows = rows.sort("key", "at").collect().lazy()
    a = pl.col("amount")
    if M in ("line", "over"):

        def col(name, days):
            by = ("line", f"{days * DAY}i") if M == "line" else ("at", f"{days}d")
            if name == "count":
                e = a.is_not_null().cast(pl.Int32).rolling_sum_by(*by, closed="left")
            else:
                e = getattr(a, f"rolling_{name}_by")(*by, closed="left")
            return (e if M == "line" else e.over("key")).alias(f"s0_{name}_{days}d")

        out = rows.select("id", "at", *[col(n, d) for n in job["aggregates"] for d in job["days"]]).filter(
            pl.col("id").is_not_null()
        )
    else:
        parts = []
        keep = rows.select("id", "at").collect()
        mask = keep["id"].is_not_null()
        for days in job["days"]:
            r = (
                rows.rolling("line", period=f"{days * DAY}i", closed="left")
                if M == "line2"
                else rows.rolling("at", period=f"{days}d", closed="left", group_by="key")
            )
            aggs = [
                (pl.col("shop").drop_nulls().n_unique() if n == "count_distinct" else getattr(a, n)()).alias(
                    f"s0_{n}_{days}d"
                )
                for n in job["aggregates"]
            ]
            parts.append(r.agg(aggs).select(pl.col("^s0.*$")).collect().filter(mask))
        out = pl.concat([keep.filter(mask), *parts], how="horizontal").lazy()
    return out.sort("id")


def latest():
    def read(path):
        table = pl.scan_parquet(path)
        return table.set_sorted("at") if job["sorted"] else table.sort("at")

    table = read(job["decisions"])
    for number, path in enumerate(job["sources"]):
        source = read(path).select("key", "at", pl.col("amount").alias(f"s{number}"))
        table = table.join_asof(source, on="at", by="key", allow_exact_matches=False, check_sortedness=False)
    return (table if job["sorted"] else table.sort("id")).drop("key")


(windows() if job["aggregates"] else latest()).collect().write_parquet(job["output"], compression="snappy")
