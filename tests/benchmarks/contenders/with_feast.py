"""Feast on its DuckDB offline store. Its time includes registering the views, and its lookup includes `t` itself."""

import json
import os
from datetime import timedelta

import pandas as pd
import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.data_format import ParquetFormat
from feast.types import Float64, Int64

job = json.loads(os.environ["JOB"])
key = Entity(name="key", value_type=ValueType.INT64)
views = [
    FeatureView(
        name=f"s{n}",
        entities=[key],
        ttl=timedelta(0),
        online=False,
        schema=[Field(name="key", dtype=Int64), Field(name=f"s{n}", dtype=Float64)],
        source=FileSource(
            name=f"s{n}",
            path=path,
            file_format=ParquetFormat(),
            timestamp_field="at",
            field_mapping={"amount": f"s{n}"},
        ),
    )
    for n, path in enumerate(job["sources"])
]
config = RepoConfig(
    project="benchmark",
    provider="local",
    registry="registry.db",
    offline_store="duckdb",
    entity_key_serialization_version=3,
)
store = FeatureStore(repo_path=".", config=config)
store.apply([key, *views])
requests = pd.read_parquet(job["decisions"]).rename(columns={"at": "event_timestamp"})
found = store.get_historical_features(requests, [f"{view.name}:{view.name}" for view in views])
pq.write_table(found.to_arrow(), job["output"], use_dictionary=False)
