"""Timefence: one feature for each source."""

import json
import os

import timefence

job = json.loads(os.environ["JOB"])
features = [
    timefence.Feature(timefence.Source(path, keys="key", timestamp="at"), columns={"amount": f"s{n}"}, name=f"s{n}")
    for n, path in enumerate(job["sources"])
]
labels = timefence.Labels(path=job["decisions"], keys="key", label_time="at", target="id")
timefence.build(labels, features, job["output"], max_lookback="400d", flatten_columns=True)
