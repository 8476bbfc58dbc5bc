"""The job as a pitjoin spec."""

import json
import os

import pitjoin as pj

job = json.loads(os.environ["JOB"])


def listed(source, other=None):
    tables = {"raw": source}
    if other:
        added = [
            pj.Latest(name="earlier", source=source, by="key", value="amount"),
            pj.Latest(name="price", source=other, by="shop", value="amount"),
        ]
        days = {"key": "key", "day": '"at"::DATE'}
        tables |= {
            "enriched": pj.Enrich(name="enriched", source=source, features=added),
            "daily": pj.Rollup(name="daily", source=source, by=days, columns={"amount": "round(sum(amount), 2)"}),
            "both": pj.Union(name="both", sources=[source, other]),
        }
    for fields in map(dict, job["listed"]):
        table = tables[fields.pop("table", "raw")]
        if "derived" in fields:
            yield pj.Derived(name=fields["name"], value=fields["derived"])
        elif "column" in fields:
            yield pj.Column(name=fields["name"], value=fields["column"])
        elif "smoothing" in fields:
            yield pj.TargetMean(by="key", **fields)
        elif "outcome" not in fields:
            yield (pj.Window if "aggregate" in fields else pj.Latest)(source=table, by="key", **fields)


def labels(source):
    for each in job["listed"]:
        if "outcome" in each:
            ahead = {"aggregate": each["outcome"], "window": f"{each['days']}d", "observed_until": "2025-02-01"}
            yield pj.Outcome(name=each["name"], source=source, by="key", value="amount", **ahead)


def features(source):
    name = source.name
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
    timing = {"event_time": "at", "lag": "0s"} | job["clocks"]
    sources = [pj.Source(name=f"s{number}", data=read(path), **timing) for number, path in enumerate(job["sources"])]
    return pj.FeatureSet(
        name="benchmark",
        decisions=pj.Decisions(source=requests, horizon="1w", keep=["id"]),
        allowed_sources=["decisions", *(source.name for source in sources)],
        features=list(listed(*sources)) if job["listed"] else [each for source in sources for each in features(source)],
        labels=list(labels(sources[0])),
    )


spec = feature_set(str)
