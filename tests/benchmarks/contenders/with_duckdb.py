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


TABLES = {
    "raw": "FROM source0",
    "both": "FROM source0 UNION ALL FROM source1",
    "enriched": """
        SELECT e.*, lag(e.amount) OVER (PARTITION BY e.key ORDER BY e."at") AS earlier, p.amount AS price
        FROM (SELECT key, "at", amount, shop FROM source0) e
        ASOF LEFT JOIN source1 p ON p.shop = e.shop AND p."at" <= e."at" """,
    "daily": """
        SELECT key, min("at") OVER w AS "at", round(sum(amount) OVER w, 2) AS amount,
            "at" AS since, lead("at", 1, 'infinity') OVER w AS until
        FROM source0 e WINDOW w AS (PARTITION BY key, e."at"::DATE ORDER BY e."at")""",
}
"""A row of `daily` is a day's total as it stood from `since` to `until`."""


def days_of(feature):
    """At most how far back its window starts, and how far back it ends."""
    offset, window = int(feature.get("offset", "0d")[:-1]), feature["window"]
    return offset + (31 if "m" in window else int(window[:-1])), offset


def aggregated(feature, where):
    far, near = days_of(feature)
    starts = {"1mo": 'd."at" - INTERVAL 1 MONTH', "mtd": """date_trunc('month', d."at")"""}
    start = starts.get(feature["window"], f'd."at" - INTERVAL {far} DAY')
    recent = f'e."at" < d."at" - INTERVAL {near} DAY' if near else "true"
    known = f"""e."at" < d."at" - INTERVAL '{feature["lag"]}' """ if "lag" in feature else "true"
    taken = f'e."at" >= {start} AND {recent} AND {known} AND {where}'
    value = f"CASE WHEN {taken} THEN {feature['value']} END"
    if "rows" not in feature:
        return SQL[feature["aggregate"]].format(amount=value, shop=value)
    pick = "arg_max_nulls_last" if feature["value"] in ("earlier", "price") else "arg_max"
    newest = f'{pick}({value}, CASE WHEN {taken} THEN e."at" END, {feature["rows"]})'
    name = feature["aggregate"]
    functions = {
        "last": "list_any_value",
        "std": "list_stddev_samp",
        "mean": "list_avg",
        "count_distinct": "list_unique",
    }
    result = f"{functions.get(name, f'list_{name}')}({newest})"
    return f"coalesce({result}, 0)" if name in ("count", "sum", "count_distinct") else result


def lookups(table, features):
    """One range join for all the windows, and one ASOF JOIN for each filter of the latest values."""
    aggregates, picks = [], {}
    for each in features:
        name, value, where = each["name"], each["value"], each.get("where") or "true"
        if "per" in each:
            aggregates += [f"{aggregated(each, f'shop = {shop}')} AS {name}_{shop}" for shop in each["per"]["shop"]]
        elif "aggregate" in each:
            aggregates.append(f"{aggregated(each, where)} AS {name}")
        else:
            known = f"""d."at" > e."at" + INTERVAL '{LAGS[value]}' """ if value in LAGS else "true"
            picks.setdefault(where, []).append(f"CASE WHEN {known} THEN {value} END AS {name}")
    join = f'e.key = d.key AND e."{"since" if table == "daily" else "at"}" < d."at"'
    if aggregates:
        longest = max(days_of(each)[0] for each in features if "aggregate" in each)
        stands = 'AND d."at" <= until' if table == "daily" else ""
        yield f"""
            SELECT {", ".join(aggregates)} FROM decisions d LEFT JOIN "{table}" e
            ON {join} {stands} AND e."at" >= d."at" - INTERVAL {longest} DAY GROUP BY id ORDER BY id"""
    for where, columns in picks.items():
        source = f'(FROM "{table}" WHERE {where})'
        yield f"SELECT {', '.join(columns)} FROM decisions d ASOF LEFT JOIN {source} e ON {join} ORDER BY id"


def outcome(label):
    days = f"INTERVAL {label['days']} DAY"
    return f"""
        SELECT {SQL[label["outcome"]].format(amount="amount")} AS {label["name"]},
            any_value(d."at") + {days} AS {label["name"]}_known_at
        FROM decisions d LEFT JOIN source0 e ON e.key = d.key AND e."at" >= d."at" AND e."at" < d."at" + {days}
        GROUP BY id ORDER BY id"""


def target_mean(feature, label, found):
    """Running totals of the labels as they become known, for each key and for all."""
    y, weight = label["name"], feature["smoothing"]
    return f"""
        WITH known AS (
            SELECT key, {y}_known_at AS known_at, sum({y}) OVER own AS total, count({y}) OVER own AS n,
                avg({y}) OVER (ORDER BY {y}_known_at) AS prior
            FROM decisions POSITIONAL JOIN {found} WINDOW own AS (PARTITION BY key ORDER BY {y}_known_at)
        )
        SELECT (coalesce(k.total, 0) + {weight} * p.prior) / (coalesce(k.n, 0) + {weight}) AS {feature["name"]}
        FROM decisions d ASOF LEFT JOIN known k ON k.key = d.key AND k.known_at < d."at"
        ASOF LEFT JOIN known p ON p.known_at < d."at" ORDER BY id"""


def listed():
    by_table, derived, queries, label = {}, [], [], None
    for each in job["listed"]:
        if formula := each.get("derived") or each.get("column"):
            derived.append(f", {formula} AS {each['name']}")
        elif "outcome" in each:
            queries.append(outcome(label := each))
        elif "smoothing" in each:
            queries.append(target_mean(each, label, "found0"))
        else:
            by_table.setdefault(each.get("table", "raw"), []).append(each)
    for table, features in by_table.items():
        duckdb.execute(f'CREATE {"TABLE" if table in ("daily", "enriched") else "VIEW"} "{table}" AS {TABLES[table]}')
        queries += lookups(table, features)
    for number, query in enumerate(queries):
        duckdb.execute(f"CREATE TABLE found{number} AS {query}")
    joins = " ".join(f"POSITIONAL JOIN found{number}" for number in range(len(queries)))
    return f"SELECT * EXCLUDE (key){''.join(derived)} FROM decisions {joins}"


duckdb.read_parquet(job["decisions"]).create("decisions")
for number, path in enumerate(job["sources"]):
    duckdb.read_parquet(f"{path}/*/*.parquet" if Path(path).is_dir() else path).create_view(f"source{number}")
duckdb.sql(listed() if job["listed"] else windows() if job["aggregates"] else latest()).write_parquet(job["output"])
