"""Hand-written DuckDB: a range join grouped by decision, or one narrow ASOF JOIN for each source."""

import json
import os
from pathlib import Path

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
    "last": 'arg_max({amount}, CASE WHEN {amount} IS NOT NULL THEN e."at" END)',
}
LAGS = {name: clock["lag"] for name, clock in job["clocks"].get("columns", {}).items()}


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


def days_of(feature):
    """How far back its window starts and ends."""
    offset = int(feature.get("offset", "0d")[:-1])
    return offset + int(feature["window"][:-1]), offset


def aggregated(feature, where):
    far, near = days_of(feature)
    recent = f'e."at" < d."at" - INTERVAL {near} DAY' if near else "true"
    value = f"""CASE WHEN e."at" >= d."at" - INTERVAL {far} DAY AND {recent} AND {where} THEN {feature["value"]} END"""
    if "rows" not in feature:
        return SQL[feature["aggregate"]].format(amount=value, shop=value)
    newest = f'arg_max({value}, CASE WHEN {value} IS NOT NULL THEN e."at" END, {feature["rows"]})'
    name = feature["aggregate"]
    functions = {"last": "list_first", "std": "list_stddev_samp", "mean": "list_avg", "count_distinct": "list_unique"}
    result = f"{functions.get(name, f'list_{name}')}({newest})"
    return f"coalesce({result}, 0)" if name in ("count", "sum", "count_distinct") else result


def listed():
    """One range join for all the windows, and one ASOF JOIN for each filter of the latest values."""
    aggregates, picks, queries = [], {}, []
    for each in job["listed"]:
        name, value, where = each["name"], each["value"], each.get("where") or "true"
        if "per" in each:
            aggregates += [f"{aggregated(each, f'shop = {shop}')} AS {name}_{shop}" for shop in each["per"]["shop"]]
        elif "aggregate" in each:
            aggregates.append(f"{aggregated(each, where)} AS {name}")
        else:
            known = f"""d."at" > e."at" + INTERVAL '{LAGS[value]}' """ if value in LAGS else "true"
            picks.setdefault(where, []).append(f"CASE WHEN {known} THEN {value} END AS {name}")
    join = 'e.key = d.key AND e."at" < d."at"'
    if aggregates:
        longest = max(days_of(each)[0] for each in job["listed"] if "aggregate" in each)
        queries.append(f"""
            SELECT {", ".join(aggregates)} FROM decisions d LEFT JOIN source0 e
            ON {join} AND e."at" >= d."at" - INTERVAL {longest} DAY GROUP BY id ORDER BY id""")
    for where, columns in picks.items():
        source = f"(FROM source0 WHERE {where})"
        queries.append(f"SELECT {', '.join(columns)} FROM decisions d ASOF LEFT JOIN {source} e ON {join} ORDER BY id")
    for number, query in enumerate(queries):
        duckdb.execute(f"CREATE TABLE found{number} AS {query}")
    joins = " ".join(f"POSITIONAL JOIN found{number}" for number in range(len(queries)))
    return f"SELECT * EXCLUDE (key) FROM decisions {joins}"


duckdb.read_parquet(job["decisions"]).create("decisions")
for number, path in enumerate(job["sources"]):
    duckdb.read_parquet(f"{path}/*/*.parquet" if Path(path).is_dir() else path).create_view(f"source{number}")
duckdb.sql(listed() if job["listed"] else windows() if job["aggregates"] else latest()).write_parquet(job["output"])
