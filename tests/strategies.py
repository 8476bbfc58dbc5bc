"""Random cases with few keys and few times, so that ties, NULLs and boundaries are common.

Set PITJOIN_EXAMPLES to multiply the number of cases that each property draws.
"""

import copy
import math
import os
from decimal import Decimal

from cases import HOUR, NANOSECONDS, Table, nanoseconds
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

STEP = 12 * HOUR
CELLS = {
    "k": ("text", ["a", "a", "a", "a", "b", "b", None]),
    "j": ("int", [1, 1, 1, 2, 2, None]),
    "id": ("int", [1, 1, 2, 2, 3, 4, None]),
    "n": ("int", [0, 1, 2, 3, None]),
    "gone": ("bool", [False, False, False, None, True]),
    "i": ("int", [-3, 0, 1, 1, 2, 7, 40, None]),
    "x": ("float", [-2.5, 0.0, 0.1, 0.1, 0.7, 3.0, 1000.25, math.nan, None]),
    "m": ("money", [*map(Decimal, ["-1.10", "0.01", "0.02", "0.02", "19.99"]), None]),
    "s": ("text", ["a", "a", "b", "B", "", "é", None]),
    "b": ("bool", [True, True, False, None]),
    "y": ("int", [0, 1, 1, None]),
}
DELAYS = {
    "seen": [-1, 0, 0, 1, 2, 4],
    "done": [-1, 0, 0, 1, 3],
    "paid": [0, 1, 2],
    "until": [0, 1, 2, 5],
    "also": [-2, 0, 1],
}
"""The other times of a row, in steps after its event."""
NUMBERS = ["i", "i", "x", "x", "m", "b", "i + n", "coalesce(i, 5)"]
ANY_VALUES = [*NUMBERS, "s", "s", "k", "done IS NULL"]
FILTERS = ["b", "i > 0", "s = 'a' OR i < 2", "done IS NULL", "paid IS NOT NULL", "until IS NULL", "x IS NULL", "x > 0"]
OF_NUMBERS = ["sum", "mean", "std", "var", "skew", "kurtosis", "median", "p0", "p25", "p90", "p100"]
OF_ANYTHING = ["count", "min", "max", "count_distinct", "mode", "first", "last", "last1", "last3"]
OF_AGES = ["since_first", "since_last"]
DECAYED = ["decayed_sum", "decayed_mean"]
CUSTOM = ["sum(i * n)", "max(i) - min(n)", "count(*) FILTER (WHERE b)", "count(DISTINCT s)", "count(*)", "count(done)"]


def examples(count):
    """Settings for a property: the same cases each time. Shrinking is left to `smallest`, which needs fewer builds."""
    return settings(
        max_examples=round(count * float(os.environ.get("PITJOIN_EXAMPLES", 1))),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


class Draw:
    """One random case. It is valid by the rules, though the data may still hold a tie."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.zoned = self.maybe(0.2)
        # Zoned cases span a clock change, with times inside the skipped or repeated hour.
        self.first_day = self.pick(["2024-03-08", "2024-11-01"] if self.zoned else ["2024-03-01"] * 4 + ["1969-12-30"])
        self.units = self.pick([["us"], ["us"], ["ns"], ["us", "date"], [*NANOSECONDS, "date"]])
        self.nudges = self.pick([[0], [0], [0, 0, 0, 0, -1, 1]])
        self.tables, self.sources, self.features, self.numbers, self.texts = {}, {}, [], [], []
        for name in ["d", "s", "r"][: self.pick([2, 2, 3])]:
            self.sources[name] = self.source(name)
            self.tables[name] = self.table(name)
        self.decisions = self.schedule() if self.maybe(0.12) else self.requests()
        self.label = self.pick([dict, self.outcome, dict if "period" in self.decisions else self.plain_label])()
        kinds = [self.latest] * 3 + [self.window] * 5 + [self.derived] + [self.target_mean] * 3 * bool(self.label)
        for number in range(self.pick([2, 3, 4, 5])):
            make = self.pick(kinds + [self.column] * 2 * ("period" not in self.decisions))
            self.features.append(self.finished({"name": f"f{number}"} | make(), first=not number))

    @property
    def case(self):
        parts = ("tables", "sources", "decisions", "features", "label")
        return {part: getattr(self, part) for part in parts if getattr(self, part)}

    def maybe(self, chance):
        return self.random.random() < chance

    def some(self, chance, **options):
        return {name: self.pick(choices) for name, choices in options.items() if self.maybe(chance)}

    def source(self, name):
        zone = {"timezone": self.pick(["America/New_York", "UTC"])} if self.zoned and self.maybe(0.6) else {}
        if name == "r" and self.maybe(0.4):
            return {"static": "a fixed list", **zone, **self.some(0.8, tie_break=["u"])}
        fields = {"event_time": "t", "lag": self.pick(["0s", "0s", "12h", "1d"]), "overwritten": False, **zone}
        fields |= self.some(0.3, inclusive=[True], valid_to=["until"]) | self.some(0.8, tie_break=["u", "u", "u", "n"])
        fields |= self.some(0.9, grain=["instant"] * 7 + ["day"])
        if self.maybe(0.5):
            fields["arrival_time"] = "seen"
            if self.maybe(0.6):
                fields |= {"record_id": self.pick(["id", "id", ["id", "j"]]), **self.some(0.6, deleted=["gone"])}
                fields |= {"tie_break": "u"} if name == "d" else {}
        late = ["i", "x", "m", "s", "b"] + ["k", "gone", "also"] * (name != "d" and self.maybe(0.3))
        late += ["j", "n"] * (name != "d" and "record_id" not in fields and self.maybe(0.3))
        columns = {column: self.clock() for column in late if self.maybe(0.4)} if self.maybe(0.6) else {}
        if "valid_to" in fields and ("arrival_time" in fields or self.maybe(0.2)):
            columns["until"] = self.some(0.8, at=["until", "done", "paid"]) | self.some(0.3, lag=["12h"])
        if name == "d" and columns:
            columns["y"] = {"at": "paid", **self.some(0.3, lag=["12h", "2d"])}
        if columns:
            clocked = {*columns, *(clock.get("at") for clock in columns.values()), fields.get("valid_to")}
            fields |= {"columns": columns, "with_row": [c for c in [*CELLS, *DELAYS, "u"] if c not in clocked]}
        return fields

    def clock(self):
        return self.pick([{"at": "done"}, {"at": "paid"}, {"at": "done", "lag": "12h"}, {"lag": "12h"}, {"lag": "1d"}])

    def table(self, name):
        fields, random = self.sources[name], self.random
        suffix = "_utc" * (self.zoned and ("timezone" not in fields or self.maybe(0.3)))
        units = [unit for unit in self.units if unit != "date" or (not suffix and fields.get("grain") != "instant")]
        types = {column: kind for column, (kind, _) in CELLS.items()} | {"u": "int"}
        types |= {column: self.pick(units) + suffix for column in ["t", *DELAYS]}
        types["j"] = self.pick(["int", "int", "tiny", "float"])
        count = self.pick([1, 4, 6, 8, 10] if name == "d" else [0, 3, 6, 8, 12, 12, 20])
        rows = []
        for unique in random.sample(range(count), count):
            step = random.randrange(2, 10) if name == "d" else random.randrange(8)
            row = {column: self.pick(cells) for column, (_, cells) in CELLS.items()} | {"u": unique}
            for column, delays in ({"t": [0]} | DELAYS).items():
                needed = column in ("t", "seen")
                missing = self.maybe(0.25 if not needed else 0 if name == "d" else 0.05)
                row[column] = None if missing else self.time(types[column], step + self.pick(delays))
            if "y" in fields.get("columns", {}) and row["paid"] is None:
                row["y"] = None
            rows.append(row)
        if "record_id" in fields and self.maybe(0.7):
            for row in rows:
                row["t"] = next(other["t"] for other in rows if other["id"] == row["id"] or other is row)
        return Table(types, rows)

    def time(self, kind, step):
        time = nanoseconds(self.first_day) + step * STEP
        if kind == "date":
            return time - time % (24 * HOUR)
        shift = self.pick([0, 0, 3, 5]) * HOUR // 2 if self.zoned else 0
        nudge = self.pick(self.nudges) * NANOSECONDS[kind.removesuffix("_utc")]
        # Against the last instant of a day, the microsecond before midnight could rightly go either way.
        return time + shift + (abs(nudge) if nudge > -2_000 and (time + shift) % (24 * HOUR) == 0 else nudge)

    def moment(self, days):
        day = nanoseconds(self.first_day) + self.pick(days) * 24 * HOUR
        text = Table({"day": "date"}, [{"day": day}]).to_arrow()["day"][0].as_py().isoformat()
        return text + ("T12:00:00Z" if self.zoned else self.pick(["", "T00:00:00", "T12:00:00"]))

    def requests(self):
        later = self.tables["d"].types["t"] != "date" and self.sources["d"].get("grain") != "day"
        fields = self.some(0.4 * later, time=["t + INTERVAL 12 HOUR", "t + INTERVAL 36 HOUR"])
        return {"source": "d", "horizon": "9d", **fields, **self.some(0.25, keep=[["u"], ["k", "id"]], where=["n < 3"])}

    def schedule(self):
        fields = {"period": self.pick(["12h", "1d"]), "start": self.moment([0, 2]), "end": self.moment([3, 5])}
        return {"source": "d", "horizon": "9d", "by": ["k", "j"], **fields, **self.some(0.3, where=["n < 3"])}

    def plain_label(self):
        timed = "y" in self.sources["d"].get("columns", {})
        label = {"kind": "Label", "name": "label", "value": self.pick(["y", "y > 0"])}
        if timed and self.maybe(0.4):
            label |= {"value": self.pick(["paid IS NOT NULL", "y > 0 OR done IS NULL"]), "known_after": "12h"}
        label |= self.some(0.4 if timed else 1, known_after=["0s", "12h", "1d"]) | self.some(0.2, drop_unknown=[True])
        return label | self.some(0.5, observed_until=[self.moment([3, 4, 9])])

    def outcome(self):
        label = {"kind": "Outcome", "name": "label", "source": self.pick(["s", "s", "d"]), "by": self.by(chained=False)}
        label |= {"aggregate": self.pick(["count", "sum", "max", "mean", "last"]), "value": self.pick(["i", "x", "m"])}
        label |= {"window": self.pick(["12h", "1d", "2d"]), "observed_until": self.moment([3, 4, 9, 9])}
        return label | self.some(0.2, where=FILTERS, drop_unknown=[True])

    def by(self, chained=True):
        chains = [{"k": name} for name in self.texts] * 3 * chained
        return self.pick(["k", "k", "k", "j", ["k", "j"], [], [], {"s": "k"}, {"n": "j", "k": "k"}, *chains])

    def reader(self):
        """The fields that Latest and Window share, and the spans that leave room after the lags."""
        name = self.pick([*self.sources, "s"])
        source = self.sources[name]
        fields = {"source": name, "by": self.by(), **self.some(0.3, where=FILTERS)}
        fields |= self.some(0.15, event_time=["also", "done"])
        if "static" in source and "event_time" not in fields:
            return fields, []
        fields |= self.some(1 if "static" in source else 0.2, lag=["0s", "12h", "1d"])
        prompt = not source.get("columns") and {source.get("lag", "0s"), fields.get("lag", "0s")} == {"0s"}
        return fields, ["12h", "1d"] * prompt + ["36h", "2d", "3d"]

    def latest(self):
        fields, spans = self.reader()
        fields |= self.some(0.4 * bool(spans), max_age=spans) | self.some(0.3, indicator=[True])
        return {"kind": "Latest", "value": self.pick(ANY_VALUES + ["done"] * (not self.zoned)), **fields}

    def window(self):
        fields, spans = self.reader()
        windows = [*spans, "all"]
        fields["window"] = self.pick([self.pick(windows), self.random.sample(windows, min(2, len(windows)))])
        fields |= self.some(0.15, per=[{"s": ["a", "b"]}, {"b": [True, False]}, {"s": ["a"], "n": [1, 2]}])
        fields |= self.some(0.3 * ("valid_to" in self.sources[fields["source"]]), include_ended=[True])
        if self.maybe(0.2):
            return {"kind": "Window", "aggregate": self.pick(["count", *OF_AGES * bool(spans), *CUSTOM]), **fields}
        value = self.pick(ANY_VALUES)
        names = OF_ANYTHING + OF_AGES * bool(spans) + (OF_NUMBERS + DECAYED * bool(spans)) * (value in NUMBERS)
        names = self.random.sample(names, self.pick([1, 3, 6]))
        fields |= {"half_life": self.pick(["12h", "3d"])} if set(names) & set(DECAYED) else {}
        return {"kind": "Window", "value": value, "aggregate": names if names[1:] else names[0], **fields}

    def column(self):
        fields = {"kind": "Column", "value": self.pick(ANY_VALUES), **self.some(0.4, indicator=[True])}
        lags = ["0s", "12h"] if "time" in self.decisions else ["0s"]
        return fields | self.some(0.3 if "columns" in self.sources["d"] else 1, lag=lags)

    def derived(self):
        if not self.numbers:
            return self.latest()
        value = self.pick(["{} + {}", "{} / ({} * 1.0)", "coalesce({}, {})", "{} > {}"])
        return {"kind": "Derived", "value": value.format(self.pick(self.numbers), self.pick(self.numbers))}

    def target_mean(self):
        by = self.pick(["k", "k", "j", ["k", "j"], [], *({"k": name} for name in self.texts)])
        return {"kind": "TargetMean", "by": by, **self.some(0.5, smoothing=[0, 1, 2.5], window=["3d", "4d"])}

    def finished(self, feature, first):
        """A feature with one plain output may get a default, be hidden, and be read by those after it."""
        if feature["kind"] == "Window" and (
            feature["aggregate"] not in ("sum", "count", "max")
            or isinstance(feature["window"], list)
            or "per" in feature
        ):
            return feature
        if feature.get("value") in ("i", "i + n", "coalesce(i, 5)"):
            self.numbers.append(feature["name"])
            return feature | self.some(0.3, default=[0, -1]) | self.some(0.2 * (not first), hidden=[True])
        if feature.get("value") in ("k", "s") and feature.get("aggregate") != "count":
            self.texts.append(feature["name"])
            return feature | self.some(0.3, default=["a"]) | self.some(0.2 * (not first), hidden=[True])
        return feature


cases = st.randoms(use_true_random=True).map(lambda random: Draw(random).case)


def _without_one_part(part, path=()):
    keys = part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else []
    for key in reversed(keys):
        if isinstance(part[key], Table):
            yield from ((*path, key, row) for row in reversed(range(len(part[key].rows))))
        else:
            yield (*path, key)
            yield from _without_one_part(part[key], (*path, key)) if key != "with_row" else []


def smallest(case, fails):
    """The case less every feature, option and row that `fails` does not need."""
    for *parents, last in list(_without_one_part(case)) * 2:
        smaller = part = copy.deepcopy(case)
        try:
            for key in parents:
                part = part[key]
            del (part.rows if isinstance(part, Table) else part)[last]
            case = smaller if fails(smaller) else case
        except (LookupError, TypeError, ValueError):
            continue
    return case
