"""Feast's SQLite online store, given finished features. It prints the milliseconds that each read took."""

import json
import os
import time

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.types import Float64, Int64

job = json.loads(os.environ["JOB"])
table = pd.read_parquet(job["table"])
names = [name for name in table.columns if name not in ("key", "at")]
key = Entity(name="key", value_type=ValueType.INT64)
view = FeatureView(
    name="spend",
    entities=[key],
    schema=[Field(name="key", dtype=Int64), *(Field(name=name, dtype=Float64) for name in names)],
    source=FileSource(path=job["table"], timestamp_field="at"),
)
config = RepoConfig(project="benchmark", provider="local", registry="registry.db", entity_key_serialization_version=3)
store = FeatureStore(repo_path=".", config=config)
store.apply([key, view])
store.write_to_online_store("spend", table.astype(dict.fromkeys(names, float)))
features = [f"spend:{name}" for name in names]


def read(keys):
    began = time.perf_counter()
    found = store.get_online_features(features, [{"key": key} for key in keys]).to_dict()
    assert None not in found[names[0]]
    return 1000 * (time.perf_counter() - began)


print(json.dumps({"one": [read([key]) for key in job["asked"]], "100": [read(job["asked"][:100]) for _ in range(30)]}))
