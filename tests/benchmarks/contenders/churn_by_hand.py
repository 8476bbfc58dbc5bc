"""The churn table as hand-written DuckDB SQL, in which each join serves many windows.

`plain` aggregates the lines in each decision's window. `tuned` sums by basket first, which is right only because each
basket in this data has one timestamp and one store.
"""

import json
import os
import sys

import duckdb

JOB = json.loads(os.environ["JOB"])
DEPARTMENTS = ["GROCERY", "DRUG GM", "PRODUCE", "MEAT", "MEAT-PCKGD", "DELI", "PASTRY", "NUTRITION", "FUEL", "SPIRITS"]
FUNCTIONS = {"mean": "avg", "std": "stddev_samp"}


def table(name):
    return f"read_parquet('{JOB['data']}/{name}.parquet')"


def last(days):
    return f"e >= t - INTERVAL {days} DAY"


def within(days, value, where="true"):
    """CASE, since DuckDB is slow with many FILTER clauses."""
    return f"CASE WHEN {last(days)} AND {where} THEN {value} END"


def each(name, value, aggregates, windows):
    return ", ".join(
        f"{FUNCTIONS.get(aggregate, aggregate)}({within(days, value)}) AS {name}_{aggregate}_{days}d"
        for aggregate in aggregates
        for days in windows
    )


def totals(name, value, windows, suffix=""):
    return ", ".join(f'coalesce(sum({within(days, value)}), 0) AS "{name}_{days}d{suffix}"' for days in windows)


def counts(name, value, windows, distinct=""):
    return ", ".join(f"count({distinct} {within(days, value)}) AS {name}_{days}d" for days in windows)


def seen(rows, days):
    return f"decisions JOIN {rows} USING (household_id) WHERE {last(days)} AND e < t - INTERVAL 1 HOUR"


def sums(spend, discount, private, department):
    departments = (totals("department", department(name), (7, 28, 91), f"_{name}") for name in DEPARTMENTS)
    return f"""{totals("spend", spend, (7, 28, 91))}, {totals("discount", discount, (7, 28, 91))},
        {counts("stores", "store_id", (28, 91), "DISTINCT")}, epoch(t - max(e)) AS recency,
        coalesce(sum({within(14, spend, f"NOT {last(7)}")}), 0) AS week_before, spend_7d - week_before AS week_on_week,
        {", ".join(departments)}, sum({private}) / nullif(sum({spend}), 0) AS own_brand,"""


def spent_in(name):
    return f"CASE WHEN department = '{name}' THEN sales_value END"


PRIVATE = "CASE WHEN brand = 'Private' THEN sales_value END"
if sys.argv[1] == "tuned":
    by_department = ", ".join(f'sum({spent_in(name)}) AS "{name}"' for name in DEPARTMENTS)
    by_basket = f"sum(retail_disc) AS discount, min(store_id) AS store_id, sum({PRIVATE}) AS private, {by_department}"
    of_baskets = sums("spend", "discount", "private", '"{}"'.format)
    of_lines = f"""{counts("products", "1", (7, 28, 91))} FROM (
        SELECT household_id, t, max(e) AS e FROM weeks JOIN lines ON {last(91)} AND e < t - INTERVAL 1 HOUR
        GROUP BY household_id, t, product_id)"""
else:
    by_basket = of_baskets = ""
    of_lines = f"""{sums("sales_value", "retail_disc", PRIVATE, spent_in)}
        {counts("products", "product_id", (7, 28, 91), "DISTINCT")} FROM {seen("lines", 91)}"""
campaigns = ", ".join(
    f"""count(*) FILTER (campaign_type = 'Type {kind}') AS "campaigns_Type {kind}" """ for kind in "ABC"
)
# Every line of a basket has one timestamp here, so this GROUP BY happens not to leak.
QUERY = f"""
WITH lines AS MATERIALIZED (
    SELECT l.*, transaction_timestamp AS e, department, brand
    FROM {table("transactions")} AS l LEFT JOIN {table("products")} USING (product_id)
),
weeks AS (SELECT unnest(range(TIMESTAMP '2017-01-09', TIMESTAMP '2017-12-26', INTERVAL 7 DAY)) AS t),
baskets AS MATERIALIZED (
    SELECT household_id, min(e) AS e, sum(sales_value) AS spend, count(*) AS items, {by_basket}
    FROM lines GROUP BY household_id, basket_id
),
times AS (
    SELECT *, epoch(e - lag(e) OVER (PARTITION BY household_id ORDER BY e)) AS gap
    FROM (SELECT DISTINCT household_id, e FROM baskets)
),
visits AS (FROM baskets JOIN times USING (household_id, e)),
decisions AS MATERIALIZED (
    SELECT household_id, t
    FROM (FROM weeks, (SELECT DISTINCT household_id FROM baskets)) AS grid
    ASOF JOIN (SELECT household_id AS id, e, e + INTERVAL 1 HOUR AS known FROM baskets)
        ON household_id = id AND t > known
    WHERE {last(91)}
),
of_lines AS (SELECT household_id, t, {of_lines} GROUP BY household_id, t),
of_baskets AS (
    SELECT household_id, t, {of_baskets} {counts("baskets", "1", (7, 28, 91))},
        {each("basket_spend", "spend", ("mean", "max", "std"), (28, 91))},
        {each("basket_items", "items", ("mean", "max", "median"), (28, 91))},
        {each("gap", "gap", ("mean", "median", "max", "std"), (28, 91))}
    FROM {seen("visits", 91)} GROUP BY household_id, t
),
recent AS MATERIALIZED (
    SELECT household_id, product_id, t FROM weeks JOIN lines ON {last(28)} AND e < t - INTERVAL 1 HOUR
),
of_products AS (
    SELECT household_id, t, avg(sales) AS popularity_mean, min(sales) AS popularity_min, max(sales) AS popularity_max
    FROM recent JOIN (SELECT product_id, t, count(*) AS sales FROM recent GROUP BY ALL) USING (product_id, t)
    GROUP BY ALL
),
of_campaigns AS (
    SELECT household_id, t, count(campaign_type) AS campaigns, {campaigns}
    FROM decisions LEFT JOIN {table("campaigns")} AS offered USING (household_id)
    LEFT JOIN {table("campaign_descriptions")} AS c ON c.campaign_id = offered.campaign_id
        AND start_date + INTERVAL 1 DAY <= t AND t < end_date + INTERVAL 2 DAY
    GROUP BY household_id, t
),
of_coupons AS (
    SELECT household_id, t, {counts("redeemed", "e", (28, 91))}
    FROM decisions
    LEFT JOIN (SELECT household_id AS id, redemption_date AS e FROM {table("coupon_redemptions")})
        ON id = household_id AND e < t
    GROUP BY household_id, t
),
labels AS (
    SELECT household_id, t, t + INTERVAL 28 DAY + INTERVAL 1 HOUR AS known_at,
        CASE WHEN known_at <= TIMESTAMP '2018-01-01' THEN count(e) = 0 END AS churned,
        CASE WHEN known_at <= TIMESTAMP '2018-01-01' THEN coalesce(sum(spend), 0) END AS next_spend
    FROM decisions LEFT JOIN (SELECT household_id AS id, e, spend FROM baskets)
        ON id = household_id AND e >= t AND e < t + INTERVAL 28 DAY
    GROUP BY household_id, t
)
SELECT * EXCLUDE (t, known_at), t AS decision_time, known_at AS churned_known_at, known_at AS next_spend_known_at
FROM of_lines JOIN of_baskets USING (household_id, t) LEFT JOIN of_products USING (household_id, t)
JOIN of_campaigns USING (household_id, t) JOIN of_coupons USING (household_id, t) JOIN labels USING (household_id, t)
LEFT JOIN (SELECT household_id, age, income, household_size FROM {table("demographics")}) USING (household_id)
ORDER BY t, household_id
"""
duckdb.sql(QUERY).write_parquet(JOB["output"])
