"""The job as a pitjoin spec."""

import json
import os

import pitjoin as pj

job = json.loads(os.environ["JOB"])


def features(number, data):
    name = f"s{number}"
    source = pj.Source(name=name, data=data, event_time="at", **{"lag": "0s"} | job["clocks"])
    if job["listed"]:
        for fields in job["listed"]:
            yield (pj.Window if "aggregate" in fields else pj.Latest)(source=source, by="key", **fields)
        return
    if not job["aggregates"]:
        yield pj.Latest(name=name, source=source, by="key", value="amount")
    shop = [aggregate for aggregate in job["aggregates"] if aggregate in ("count_distinct", "mode", "top3")]
    amount = [aggregate for aggregate in job["aggregates"] if aggregate not in shop]
    for value, aggregates in (("shop", shop), ("amount", amount)):
        if aggregates:
            yield pj.Window(
                name=name,
                source=source,
                by="key",
                value=value,
                aggregate=aggregates,
                window=[f"{days}d" for days in job["days"]],
                half_life="7d" if aggregates[0].startswith("decayed_") else None,
            )


def feature_set(read):
    zone = job["clocks"].get("timezone")
    requests = pj.Source(name="decisions", data=read(job["decisions"]), event_time="at", lag="0s", timezone=zone)
    return pj.FeatureSet(
        name="benchmark",
        decisions=pj.Decisions(source=requests, horizon="1w", keep=["id"]),
        allowed_sources=["decisions", *(f"s{number}" for number in range(len(job["sources"])))],
        features=[feature for number, path in enumerate(job["sources"]) for feature in features(number, read(path))],
    )


spec = feature_set(str)
