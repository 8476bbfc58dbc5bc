"""Random sources: their fields and their rows."""

import math
from dataclasses import dataclass, field
from decimal import Decimal

from cases import Table
from oracle.expressions import words

from .timelines import BATCH_SPANS, Timeline, longest

CELLS = {
    "k": ("text", ["a", "a", "a", "a", "b", "b", None]),
    "j": ("int", [1, 1, 1, 2, 2, None]),
    "id": ("int", [1, 1, 2, 2, 3, 4, None]),
    "n": ("int", [0, 1, 2, 3, None]),
    "lsn": ("int", [1, 2, 2, 3, None]),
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
COLUMNS = [*CELLS, "u", "t", *DELAYS, "copied"]
"""`u` is unique, and `copied` is when a snapshot was taken."""
DECIDING = ("d", "e")
"""The sources that can give decisions: each of their rows has its times."""


@dataclass
class Shape:
    """What a spec must know of a table to read it validly. `lag` is at least its longest total lag.

    `fields` are a source's own, or those that a made table passes on. `numbers` and `texts` are its added columns.
    """

    fields: dict
    columns: list
    lag: int
    decides: bool
    numbers: list = field(default_factory=list)
    texts: list = field(default_factory=list)

    @property
    def timed(self):
        return "event_time" in self.fields

    def readable(self, expressions):
        return [text for text in expressions if all(word in self.columns for word in words(text) if word in COLUMNS)]


class Chance:
    def __init__(self, random):
        self.random, self.pick = random, random.choice

    def maybe(self, chance):
        return self.random.random() < chance

    def some(self, chance, **options):
        return {name: self.pick(choices) for name, choices in options.items() if choices and self.maybe(chance)}


class Sources(Chance):
    def __init__(self, random, names, one_calendar):
        super().__init__(random)
        self.timeline, self.one_calendar = Timeline(random), one_calendar
        self.scale, self.zone = self.timeline.scale, self.timeline.zone
        units = [["us"], ["us"], ["ns"], ["us", "date"], ["s", "ms", "us", "date"], ["s", "ms", "us", "ns", "date"]]
        self.units = [unit for unit in self.pick(units) if unit != "date" or self.scale.step != "hours"]
        self.fields = {name: self.source(name) for name in names}
        self.tables = {name: self.table(name, first=100 * number) for number, name in enumerate(names)}

    def shape(self, name):
        fields = self.fields[name]
        lags = [fields.get("lag"), *(clock.get("lag") for clock in fields.get("columns", {}).values())]
        lag = max(map(longest, lags)) + longest(BATCH_SPANS.get(fields.get("batch")))
        return Shape(fields, COLUMNS, lag, name in DECIDING)

    def calendar(self):
        if self.one_calendar:
            return {"holidays": self.timeline.holidays} | ({"timezone": self.zone} if self.zone else {})
        zones = [self.zone] * 5 + ["UTC"] if self.zone else []
        return self.some(0.75, timezone=zones) | self.some(0.5, holidays=[self.timeline.holidays])

    def source(self, name):
        if name == "r" and self.maybe(0.4):
            zone = {"timezone": self.zone} if self.zone else {}
            return {"static": "a fixed list", **zone, **self.some(0.9, tie_break=["u"])}
        fields = {"lag": self.pick(["0s"] * len(self.scale.lags) + self.scale.lags), **self.calendar()}
        fields |= self.some(0.25, inclusive=[True], batch=self.scale.batches)
        fields |= self.some(0.9, tie_break=["u"] * 6 + ["n"])
        fields |= self.some(0.97, grain=["instant"] * 5 + ([] if self.scale.step == "hours" else ["day"]))
        if name not in DECIDING and self.maybe(0.15):
            return fields | {"snapshots": "copied"} | self.some(0.6, event_time=["t"])
        fields |= {"event_time": "t", "overwritten": False}
        fields |= self.some(0.3, **{self.pick(["valid_to", "valid_to", "valid_through"]): ["until"]})
        if self.maybe(0.5):
            fields["arrival_time"] = "seen"
            if self.maybe(0.6):
                fields |= {"record_id": self.pick(["id", "id", ["id", "j"]]), **self.some(0.6, deleted=["gone"])}
                fields |= self.some(0.35, sequence=["lsn"]) | ({"tie_break": "u"} if name in DECIDING else {})
        return fields | self.late_columns(name, fields)

    def late_columns(self, name, fields):
        late = ["i", "x", "m", "s", "b"]
        if name not in DECIDING:
            late += ["k", "gone", "also"] if self.maybe(0.3) else []
            late += ["j", "n"] if "record_id" not in fields and self.maybe(0.3) else []
        columns = {column: self.clock() for column in late if self.maybe(0.4)} if self.maybe(0.5) else {}
        ends = "valid_to" in fields or "valid_through" in fields
        if ends and ("arrival_time" in fields or self.maybe(0.2)):
            columns["until"] = self.some(0.8, at=["until", "done", "paid"]) | self.some(0.3, lag=self.scale.lags)
        if not columns:
            return {}
        if name in DECIDING:
            columns["y"] = {"at": "paid", **self.some(0.3, lag=self.scale.lags)}
        clocked = {*columns, *(clock.get("at") for clock in columns.values()), "t", "until" if ends else None}
        return {"columns": columns, "with_row": [column for column in COLUMNS if column not in clocked]}

    def clock(self):
        lag = self.pick(self.scale.lags)
        return self.pick([{"at": "done"}, {"at": "paid"}, {"at": "done", "lag": lag}, {"lag": lag}])

    def types(self, name):
        fields = self.fields[name]
        suffix = "_utc" if self.zone and ("timezone" not in fields or self.maybe(0.4)) else ""
        units = [unit for unit in self.units if unit != "date" or (not suffix and fields.get("grain") != "instant")]
        types = {column: kind for column, (kind, _) in CELLS.items()} | {"u": "int"}
        types |= {column: self.pick(units) + suffix for column in ["t", *DELAYS, "copied"]}
        if name in DECIDING and "ns" in units:  # Then the whole case counts in nanoseconds, whichever clocks it reads.
            types["t"] = f"ns{suffix}"
        return types | {"j": self.pick(["int", "int", "tiny", "float"])}

    def table(self, name, first):
        fields, types, random, deciding = self.fields[name], self.types(name), self.random, name in DECIDING
        count = self.pick([1, 4, 6, 8, 10] if deciding else [0, 3, 6, 8, 8, 12, 12, 20])
        copies = [self.timeline.time(types["copied"], step) for step in random.sample(range(9), 3)]
        rows = []
        for unique in random.sample(range(first, first + count), count):
            step = random.randrange(2, 10) if deciding else random.randrange(8)
            row = {column: self.pick(cells) for column, (_, cells) in CELLS.items()}
            for column, delays in ({"t": [0]} | DELAYS).items():
                missing = self.maybe(0.25 if column not in ("t", "seen") else 0 if deciding else 0.05)
                row[column] = None if missing else self.timeline.time(types[column], step + self.pick(delays))
            if "y" in fields.get("columns", {}) and row["paid"] is None:
                row["y"] = None
            rows.append(row | {"u": unique, "copied": self.pick(copies)})
        if "record_id" in fields and self.maybe(0.7):
            for row in rows:
                row["t"] = next(other["t"] for other in rows if other["id"] == row["id"] or other is row)
        return Table(types, rows)
