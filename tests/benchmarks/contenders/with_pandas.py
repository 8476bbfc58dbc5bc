"""Hand-written pandas: `merge_asof` for each source, sorting only what is not sorted already."""

import json
import os

import pandas as pd

job = json.loads(os.environ["JOB"])


def read(path, columns):
    table = pd.read_parquet(path, columns=columns)
    return table if job["sorted"] else table.sort_values("at")


table = read(job["decisions"], ["id", "key", "at"])
requests = table[["key", "at"]]
for number, path in enumerate(job["sources"]):
    found = pd.merge_asof(requests, read(path, ["key", "at", "amount"]), on="at", by="key", allow_exact_matches=False)
    table[f"s{number}"] = found["amount"].to_numpy()
table.drop(columns="key").sort_index().to_parquet(job["output"], index=False, use_dictionary=False)
