"""Every flight of 2013, with 30-day windows over three very busy keys, on the sweep."""

import json
import os

import pitjoin as pj

job = json.loads(os.environ["JOB"])
flights = pj.Source(
    name="flights",
    data=job["decisions"],
    event_time="listed_at",
    lag="0s",
    with_row=["scheduled_at", "origin"],
    columns={"dep_delay": pj.Written(at="departed_at"), "arr_delay": pj.Written(at="landed_at")},
)
delay = pj.Window(
    name="delay",
    source=flights,
    by="origin",
    event_time="departed_at",
    value="dep_delay",
    aggregate=job["aggregates"],
    window="30d",
)
decisions = pj.Decisions(source=flights, time="scheduled_at - INTERVAL 2 HOUR", horizon="1h", keep=["flight_id"])
spec = pj.FeatureSet(name="flights", decisions=decisions, allowed_sources=["flights"], features=[delay])
pj.build(spec, job["output"], engine="sweep")
