"""One whole random case."""

from .features import NUMBERS, Features
from .made import Made
from .tables import Chance, Sources


class Draw(Chance):
    """It is valid by the rules, though the data may still hold a tie. `made` says whether it has made tables."""

    def __init__(self, random, made=None):
        super().__init__(random)
        made = self.maybe(0.5) if made is None else made
        deciding = made and self.maybe(0.3)
        names = ["d", *(["e"] if deciding else []), "s", *self.pick([[], ["r"]])]
        self.sources = Sources(random, names, one_calendar=made)
        self.timeline, self.scale, self.zoned = self.sources.timeline, self.sources.scale, bool(self.sources.zone)
        self.shapes = {name: self.sources.shape(name) for name in names}
        self.made = Made(random, self.scale, self.shapes, self.pick([1, 2, 2, 3]), deciding).tables if made else {}
        self.rollups = sum(deciding and table["kind"] == "Rollup" for table in self.made.values())
        self.newest = list(self.made)[-1:]
        self.draw = Features(random, self.scale, self.shapes, self.newest * 2, times=not self.zoned)
        self.decisions = self.schedule() if self.maybe(0.15) else self.requests(self.newest[0] if deciding else "d")
        self.shape = self.shapes[self.decisions["source"]]
        self.labels = self.some_labels()
        self.case = {"tables": self.sources.tables, "sources": self.sources.fields, "decisions": self.decisions}
        self.case |= {"features": self.features(), **self.labels, **({"made": self.made} if made else {})}

    def settled_table(self):
        """A table whose rows do not depend on the decision that reads them."""
        names = [*self.shapes, "s", *self.newest * 6]
        return self.pick(
            [name for name in names if self.shapes[name].timed and "as_of" not in self.shapes[name].fields]
        )

    def requests(self, source):
        deciding = [name for name in self.sources.fields if self.shapes[name].decides]
        fields = {"source": source, "horizon": "2y", **self.some(0.25, keep=[["u"], ["k", "j"]])}
        if self.rollups:
            return fields
        kinds = {self.sources.tables[name].types["t"] for name in deciding}
        dated = "date" in kinds or any(self.shapes[name].fields.get("grain") == "day" for name in deciding)
        if not dated and len({kind.endswith("utc") for kind in kinds}) == 1:
            hours = [1, 2] if self.scale.step == "hours" else [12, 36]
            fields |= self.some(0.4, time=[f"t + INTERVAL {count} HOUR" for count in hours])
        return fields | self.some(0.25, where=["n < 3"])

    def schedule(self):
        source = self.settled_table() if self.made else "d"
        on_wall = not self.zoned or ("timezone" in self.sources.fields["d"] and self.maybe(0.7))
        start, end = self.timeline.text([0, 1, 2, 3], on_wall), self.timeline.text([7, 8, 10], on_wall)
        fields = {"period": self.pick(self.scale.periods), "start": start, "end": end, "by": ["k", "j"]}
        fields |= self.some(0.3, where=["n < 3"]) | self.some(0.5, active=self.scale.windows)
        return {"source": source, "horizon": "2y", **fields}

    def observed_until(self):
        return self.timeline.text([7, 9, 14, 14, 14], on_wall=not self.zoned)

    def plain_label(self):
        timed, waits = "y" in self.shape.fields.get("columns", {}), ["0s", *self.scale.lags]
        label = {"kind": "Label", "value": self.pick(["y", "y > 0"])}
        if timed and self.maybe(0.4):
            label |= {"value": self.pick(["paid IS NOT NULL", "y > 0 OR done IS NULL"]), "known_after": waits[1]}
        label |= self.some(0.4 if timed else 1, known_after=waits)
        return label | self.some(0.5, observed_until=[self.observed_until()])

    def outcome(self):
        source = self.settled_table()
        shape = self.shapes[source]
        label = {"kind": "Outcome", "source": source, "by": self.draw.by(), "observed_until": self.observed_until()}
        label |= {"aggregate": self.pick(["count", "sum", "sum", "max", "mean", "last"])}
        label |= {"value": self.pick(["i", "x", "m", *shape.numbers * 3]), "window": self.pick(self.scale.windows[:-2])}
        label |= self.some(0.3, offset=self.scale.offsets, settles=["0s", *self.scale.lags])
        return label | self.draw.where(shape, 0.2)

    def some_labels(self):
        # A label on groups of groups can depend on a total that a feature reads, and that is refused.
        outcomes_only = "period" in self.decisions or self.rollups > 1
        kinds = [self.outcome] if outcomes_only else [self.outcome, self.outcome, self.plain_label]
        count = self.pick([0, 0, 1, 1, 2])
        labels = [self.pick(kinds)() | {"name": f"label{number}"} for number in range(count)]
        if count < 2:
            return {"label": labels[0] | self.some(0.2, drop_unknown=[True])} if labels else {}
        if self.maybe(0.6):
            labels = [label | self.some(0.4, hidden=[True]) for label in labels]
            value = self.pick(
                ["CASE WHEN label0 > 0 THEN 1 WHEN label1 = 0 THEN 0 END", "label0 IS NULL OR label1 > 0"]
            )
            labels.append({"kind": "Label", "name": "label2", "value": value, **self.some(0.2, drop_unknown=[True])})
        if self.maybe(0.4):
            labels.append(self.outcome() | {"name": "label3", "offset": ["0s", self.pick(self.scale.offsets)]})
        return {"labels": labels}

    def column(self):
        later = "time" in self.decisions
        added = self.shape.numbers + self.shape.texts if later else []
        fields = {
            "kind": "Column",
            "value": self.pick(self.shape.readable([*NUMBERS, "s", "done IS NULL"]) + added * 8),
        }
        stated = all(
            "columns" in self.sources.fields[name] for name in self.sources.fields if self.shapes[name].decides
        )
        lags = ["0s", "30m" if self.scale.step == "hours" else "12h"] if later else ["0s"]
        return fields | self.some(0.4, indicator=[True]) | self.some(0.3 if stated else 1, lag=lags)

    def target_mean(self):
        by = self.pick(["k", "k", "j", ["k", "j"], [], *({"k": name} for name in self.draw.texts)])
        names = [label["name"] for label in self.labels.get("labels", []) if label["name"] != "label3"]
        fields = self.some(0.5, smoothing=[0, 1, 2.5], window=self.scale.windows[-3:]) | self.some(1, label=names)
        return {"kind": "TargetMean", "by": by, **fields}

    def decision_hour(self):
        return {"kind": "Derived", "value": "hour(decision_time)"}

    def features(self):
        draw = self.draw
        kinds = [draw.latest] * 4 + [draw.window] * 10 + [draw.lookup, draw.total, draw.derived] * 2
        kinds += [self.decision_hour, *([self.target_mean] * 5 if self.labels else [])]
        kinds += [] if "period" in self.decisions else [self.column] * (3 if self.decisions["source"] == "d" else 10)
        drawn = ({"name": f"f{number}"} | self.pick(kinds)() for number in range(self.pick([2, 3, 4])))
        return [draw.finished(feature, may_hide=feature["name"] != "f0") for feature in drawn]
