"""Hand-written DuckDB: a range join grouped by decision, or one narrow ASOF JOIN for each source."""

import json
import os

import duckdb

job = json.loads(os.environ["JOB"])
SQL = {
    "count": "count({amount})",
    "sum": "coalesce(sum({amount}), 0)",
    "mean": "avg({amount})",
    "min": "min({amount})",
    "max": "max({amount})",
    "std": "stddev_samp({amount})",
    "median": "median({amount})",
    "count_distinct": "len(list_distinct(list({shop})))",
}


def windows():
    def within(days, column):
        return f'CASE WHEN e."at" >= d."at" - INTERVAL {days} DAY THEN {column} END'

    columns = ", ".join(
        f"{SQL[name].format(amount=within(days, 'amount'), shop=within(days, 'shop'))} AS s0_{name}_{days}d"
        for name in job["aggregates"]
        for days in job["days"]
    )
    return f"""
        SELECT id, any_value(d."at") AS decision_time, {columns}
        FROM decisions d LEFT JOIN source0 e
            ON e.key = d.key AND e."at" < d."at" AND e."at" >= d."at" - INTERVAL {max(job["days"])} DAY
        GROUP BY id ORDER BY id"""


def latest():
    numbers = range(len(job["sources"]))
    for n in numbers:
        duckdb.execute(f"""
            CREATE TABLE found{n} AS SELECT amount AS s{n}
            FROM decisions d ASOF LEFT JOIN source{n} e ON e.key = d.key AND e."at" < d."at" ORDER BY id""")
    joins = " ".join(f"POSITIONAL JOIN found{n}" for n in numbers)
    return f"SELECT * EXCLUDE (key) FROM decisions {joins}"


duckdb.read_parquet(job["decisions"]).create("decisions")
for number, path in enumerate(job["sources"]):
    duckdb.read_parquet(path).create_view(f"source{number}")
duckdb.sql(windows() if job["aggregates"] else latest()).write_parquet(job["output"])
