"""Featuretools: aggregation primitives at each decision's cutoff time, over a training window."""

import json
import os

import featuretools as ft
import pandas as pd

job = json.loads(os.environ["JOB"])
(days,) = job["days"]
events = pd.read_parquet(job["sources"][0], columns=["key", "at", "amount"])
decisions = pd.read_parquet(job["decisions"])

tables = ft.EntitySet()
tables.add_dataframe(pd.DataFrame({"key": pd.concat([events.key, decisions.key]).unique()}), "keys", index="key")
tables.add_dataframe(events, "events", index="event", make_index=True, time_index="at")
tables.add_relationship("keys", "key", "events", "key")
features = [
    ft.Feature(
        tables["events"].ww["event" if name == "count" else "amount"],
        parent_dataframe_name="keys",
        primitive=ft.primitives.get_aggregation_primitives()[name],
    ).rename(f"s0_{name}_{days}d")
    for name in job["aggregates"]
]
cutoffs = decisions.rename(columns={"at": "time"})[["key", "time", "id"]]
table = ft.calculate_feature_matrix(
    features, tables, cutoff_time=cutoffs, training_window=f"{days} days", include_cutoff_time=False
)
table.to_parquet(job["output"], index=False)
