"""Random Latest, Window and Derived features, for a set or for an Enrich."""

from .tables import Chance
from .timelines import longest, shortest

WHOLE_NUMBERS = ["i", "i", "i + n", "coalesce(i, 5)"]
NUMBERS = [*WHOLE_NUMBERS, "x", "x", "m", "b"]
OTHER_VALUES = ["s", "s", "k", "done IS NULL", "hour(t)"]
FILTERS = ["b", "i > 0", "s = 'a' OR i < 2", "done IS NULL", "paid IS NOT NULL", "until IS NULL", "x IS NULL", "x > 0"]
OF_NUMBERS = ["sum", "sum", "mean", "std", "var", "skew", "kurtosis", "median", "p0", "p25", "p90", "p100"]
OF_ANYTHING = ["count", "min", "max", "count_distinct", "mode", "first", "last", "last1", "last3", "top1", "top2"]
OF_AGES = ["since_first", "since_last"]
OF_TIMED_NUMBERS = ["decayed_sum", "decayed_mean", "trend"]
EXPRESSIONS = [
    *["sum(i * n)", "max(i) - min(n)", "count(*) FILTER (WHERE b)", "count(DISTINCT s)", "count(*)", "count(done)"],
    *["sum(x) / nullif(sum(n), 0)", "count(*) = 0", "avg(i) - count(s)", "coalesce(sum(i) FILTER (WHERE n > 0), -1)"],
]


class Features(Chance):
    """Draws one list of features. `numbers` and `texts` name those that the later ones may read.

    The `favourites` are the tables that it reads most, and `times` says whether a value may be a time.
    """

    def __init__(self, random, scale, shapes, favourites=(), times=False):
        super().__init__(random)
        self.scale, self.shapes, self.favourites = scale, shapes, list(favourites)
        self.numbers, self.texts, self.times = [], [], times

    def table(self):
        return self.pick([*self.shapes, "s", *self.favourites * 4])

    def by(self):
        chains = [{"k": name} for name in self.texts] * 3
        return self.pick(["k", "k", "k", "j", ["k", "j"], [], [], [], {"s": "k"}, {"n": "j", "k": "k"}, *chains])

    def value(self, shape):
        return self.pick(shape.readable(NUMBERS + OTHER_VALUES) + (shape.numbers + shape.texts) * 8)

    def where(self, shape, chance):
        added = [test.format(name) for name in shape.numbers for test in ("{} > 0", "{} IS NULL")]
        return self.some(chance, where=shape.readable(FILTERS) + added * 2)

    def reader(self):
        """The fields that Latest and Window share, the table's shape, and the spans that leave room after the lags."""
        name = self.table()
        shape = self.shapes[name]
        fields = {"source": name, "by": self.by(), **self.where(shape, 0.25)}
        if "snapshots" not in shape.fields and "made" not in shape.fields:
            fields |= self.some(0.12, event_time=["also", "done"])
        if not shape.timed and "event_time" not in fields:
            return fields, shape, []
        fields |= self.some(0.15 if shape.timed else 1, lag=["0s", *self.scale.lags])
        lag = shape.lag + longest(fields.get("lag"))
        return fields, shape, [*(window for window in self.scale.windows if shortest(window) > lag), "2y"]

    def latest(self):
        fields, shape, spans = self.reader()
        fields |= self.some(0.35, max_age=spans) | self.some(0.25, indicator=[True], nth=[2, 2, 3])
        fields |= self.some(0.25, offset=self.scale.offsets if spans else [])
        times = ["done"] if self.times and "made" not in shape.fields else []
        return {"kind": "Latest", "value": self.pick([self.value(shape)] * 12 + times), **fields}

    def edges(self, shape, spans):
        if not spans:
            return {"window": "all"}
        fields = self.some(0.25, align=self.scale.aligns)
        offsets = ["0s", *self.scale.offsets]
        fields |= self.some(0.35, offset=[self.pick(offsets), self.random.sample(sorted(set(offsets)), 2)])
        to_date = [name for name in self.scale.to_date if "align" not in fields and not shape.lag]
        windows = sorted({*spans, "all", *to_date})
        return fields | {"window": self.pick([self.pick(windows), self.pick(windows), self.random.sample(windows, 2)])}

    def window(self):
        fields, shape, spans = self.reader()
        fields |= {"kind": "Window"} | self.edges(shape, spans) | self.some(0.2, rows=[1, 2, 3])
        fields |= self.some(0.12, per=[{"s": ["a", "b"]}, {"b": [True, False]}, {"s": ["a"], "n": [1, 2]}])
        if "valid_to" in shape.fields or "valid_through" in shape.fields:
            fields |= self.some(0.3, include_ended=[True])
        ages = OF_AGES if spans else []
        if self.maybe(0.25):
            return fields | {"aggregate": self.pick(["count", "count", *ages * 2, *shape.readable(EXPRESSIONS)])}
        value, names = self.value(shape), OF_ANYTHING + ages
        if value in NUMBERS + shape.numbers:
            names += OF_NUMBERS + (OF_TIMED_NUMBERS if spans else [])
        names = list(dict.fromkeys(self.random.sample(names, self.pick([1, 1, 3, 5]))))
        if any(name.startswith("decayed") for name in names):
            fields["half_life"] = "30d" if self.scale.step == "months" else self.pick(["12h", "3d"])
        if any(name.startswith("top") for name in names):
            fields |= self.some(0.5, weight=["n", "i", "m"])
        return fields | {"value": value, "aggregate": names if names[1:] else names[0]}

    def total(self):
        """A Window with one whole number, which other features and tables can build on."""
        fields, shape, spans = self.reader()
        edges = {
            name: given[0] if isinstance(given, list) else given for name, given in self.edges(shape, spans).items()
        }
        fields |= {"kind": "Window", "value": self.pick(WHOLE_NUMBERS + shape.numbers * 3), **edges}
        aggregate = self.pick(["sum", "sum", "count", "max", *(["since_last"] if spans else [])])
        return fields | {"aggregate": aggregate, **self.some(0.15, rows=[1, 2])}

    def lookup(self):
        """A Latest that other features and tables can build on."""
        fields = self.latest()
        shape = self.shapes[fields["source"]]
        return fields | {"value": self.pick(["i", "i", "k", "s", *shape.numbers * 2, *shape.texts])}

    def derived(self):
        if not self.numbers:
            return self.lookup()
        value = self.pick(["{} + {}", "{} - {}", "{} / ({} * 1.0)", "coalesce({}, {})", "{} > {}"])
        return {"kind": "Derived", "value": value.format(self.pick(self.numbers), self.pick(self.numbers))}

    def finished(self, feature, may_hide):
        """A feature with one plain output may get a default, be hidden, and be read by those after it."""
        aggregate, value = feature.get("aggregate", "max"), feature.get("value", "")
        several = "per" in feature or any(isinstance(feature.get(field), list) for field in ("window", "offset"))
        if several or aggregate not in ("sum", "count", "max", "since_last"):
            return feature
        shape = self.shapes.get(feature.get("source"), self.shapes["d"])
        if value in WHOLE_NUMBERS + shape.numbers or (feature["kind"] == "Derived" and not set(value) & set("/>")):
            self.numbers.append(feature["name"])
            feature |= self.some(0.25, default=[0, -1])
        elif value in ["k", "s", *shape.texts] and aggregate == "max":
            self.texts.append(feature["name"])
            feature |= self.some(0.25, default=["a"])
        else:
            return feature
        return feature | self.some(0.2 if may_hide else 0, hidden=[True])
