"""The time rule as plain loops, sharing nothing with the package: rebuild each table as it stood at `t`, then compute.

It is slow, and meant to be checked by eye. A case (see `cases`) holds tables and the fields of a spec.
"""

import statistics
from dataclasses import dataclass, replace

from .expressions import evaluate, listed
from .labels import Labels
from .lookups import Lookups, is_between_edges, keys_match, one_per_column, or_default
from .made import MADE, finite
from .sources import ALWAYS, NEVER, Row, Source, View
from .wall_clock import span


@dataclass(frozen=True)
class Decision:
    """`request` is what its table knows it by, and `row` is what it sees of that at `t`."""

    t: int
    request: object
    row: Row


def first_source(case, name):
    """The name of the source that a table's rows come from; of a Union, the first."""
    while name in case.get("made", {}):
        name = case["made"][name].get("source") or case["made"][name]["sources"][0]
    return name


class Oracle:
    """`.rows` is the table that a case must give. `.tied` says that file order may have decided a value."""

    def __init__(self, case):
        self.case, self.fields, self.lookups = case, case["decisions"], Lookups()
        in_nanoseconds = any(
            kind.startswith("ns") for table in case["tables"].values() for kind in table.types.values()
        )
        zone = case["sources"][first_source(case, self.fields["source"])].get("timezone")
        self.sources = {
            name: Source(table, case["sources"][name], zone, 1 if in_nanoseconds else 1_000)
            for name, table in case["tables"].items()
        }
        self.lookups.tables |= self.sources
        for name, fields in case.get("made", {}).items():
            self.lookups.tables[name] = MADE[fields["kind"]](fields, self.lookups)
        self.table = self.lookups.tables[self.fields["source"]]
        labels = [case["label"]] if "label" in case else case.get("labels", [])
        self.labels = Labels(one_per_column(labels, "ahead"), self.table, self.lookups)
        self.decisions = list(self.scheduled() if "period" in self.fields else self.requested())
        rows = [(self.features(decision), self.answers(decision)) for decision in self.decisions]
        self.rows = [features | answers for features, answers in rows if answers is not None]
        self.tied = self.lookups.tied or any(source.has_tied_versions() for source in self.sources.values())

    def requested(self):
        for request in self.table.requests():
            t = self.table.start(request)
            if "time" in self.fields:
                t = self.table.as_request(request, NEVER).timed_by(self.fields["time"]).start
            if (row := self.table.as_request(request, t)).meets(self.fields):
                yield Decision(t, request, row)

    def scheduled(self):
        table, fields, by = self.table, self.fields, listed(self.fields["by"])
        for t in table.calendar.schedule(fields["start"], fields["end"], span(fields["period"])):
            if "active" in fields:
                oldest = table.calendar.edge(t, span(fields["active"]) * -1)
                rows = [row for row in table.stood(View(t)) if row.event >= oldest]
            else:
                rows = [row for _, moment in table.moments() if moment <= t for row in table.stood(View(moment))]
            entities = {tuple(row.cells[name] for name in by): row for row in rows if row.meets(fields)}
            for entity in sorted(entity for entity in entities if None not in entity):
                yield Decision(t, None, replace(entities[entity], cells=dict(zip(by, entity, strict=True))))

    def features(self, decision):
        cells, values = decision.row.cells, {}
        output = {name: cells[name] for name in listed(self.fields.get("keep", self.fields.get("by")))}
        output["decision_time"] = decision.t
        for feature in one_per_column(self.case["features"]):
            if feature["kind"] == "Column":
                value = self.column(feature, decision)
            elif feature["kind"] == "Derived":
                value = self.derived(feature, values | {"decision_time": decision.t})
            elif feature["kind"] == "TargetMean":
                value = self.target_mean(feature, decision.t, cells | values)
            else:
                value = self.lookups.value(feature, View(decision.t), cells | values)
            values[feature["name"]] = or_default(feature, value)
            if not feature.get("hidden"):
                output[feature["name"]] = values[feature["name"]]
        return output

    def answers(self, decision):
        """The label columns; None if the row is dropped."""
        output = {}
        for name, label in self.labels.labels.items():
            value, known_at, _ = self.labels.answer(name, decision)
            if value is None and label.get("drop_unknown"):
                return None
            if not label.get("hidden"):
                output[name] = value
                if known_at != ALWAYS:
                    short_form = "label" in self.case and len(self.labels.labels) == 1
                    output[f"{'label' if short_form else name}_known_at"] = finite(known_at)
        return output

    def column(self, feature, decision):
        lags = (feature.get("lag"),)
        row = self.table.as_request(decision.request, decision.t, lags)
        event = row.timed_by(feature["event_time"]).event if "event_time" in feature else row.start
        there = row.source.lagged(event, lags, request=True) <= decision.t
        if feature["indicator"]:
            return there and row.is_written(feature["value"])
        return row.value(feature["value"]) if there else None

    def derived(self, feature, values):
        return finite(evaluate(feature["value"], values, lambda name: self.table.calendar.wall(values[name])))

    def target_mean(self, feature, t, values):
        name, everyone, own = feature.get("label", next(iter(self.labels.labels))), [], []
        for earlier in self.decisions:
            if is_between_edges(feature, self.table.calendar, t, earlier.t, inclusive=False):
                label, known_at, _ = self.labels.answer(name, earlier, as_of=t)
                there = earlier.request is None or self.table.revisions(earlier.request, t)[0]
                if label is not None and there and known_at < t:
                    everyone.append(float(label))
                    own += [float(label)] if keys_match(feature, earlier.row.cells, values) else []
        smoothing = feature.get("smoothing", 10)
        if everyone and len(own) + smoothing:
            return (sum(own) + smoothing * statistics.fmean(everyone)) / (len(own) + smoothing)
        return None
