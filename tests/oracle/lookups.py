"""Latest and Window, over a table's rows as they stood."""

import re
from dataclasses import replace
from fractions import Fraction
from itertools import product

from .aggregates import heaviest, slope, summary
from .expressions import listed, select, words
from .sources import ALWAYS, NEVER
from .wall_clock import DAY, SECOND, span

TO_DATE = {"today": "day", "wtd": "week", "mtd": "month", "qtd": "quarter", "ytd": "year"}


def one_per_column(features, offset_suffix="ago"):
    """The features again, with each list of aggregates, windows, offsets or `per` values spelt out."""
    for feature in features:
        lists = {field: feature[field] for field in ("aggregate", "window", "offset") if field in feature}
        lists = {field: choices for field, choices in lists.items() if isinstance(choices, list)}
        per = feature.get("per", {})
        for choices, values in product(product(*lists.values()), product(*per.values())):
            chosen = dict(zip(lists, choices, strict=True))
            suffixes = [f"{text}_{offset_suffix}" if field == "offset" else text for field, text in chosen.items()]
            name = "_".join([feature["name"], *suffixes, *(str(value).lower() for value in values)])
            named = {"value": feature["name"]} if feature["kind"] in ("Latest", "Column") else {}
            single = named | feature | chosen | {"name": name, "per": dict(zip(per, values, strict=True))}
            yield single | {"indicator": False}
            if feature.get("indicator"):
                yield single | {"name": f"{name}_known"}


def key_pairs(feature):
    by = feature.get("by", [])
    return by if isinstance(by, dict) else {name: name for name in listed(by)}


def keys_match(feature, cells, values):
    return all(
        cells[column] is not None and cells[column] == values[name] for column, name in key_pairs(feature).items()
    )


def columns_read(feature):
    expressions = [feature.get(field, "") for field in ("value", "where", "weight", "aggregate", "event_time")]
    return words(" ".join([*expressions, *key_pairs(feature), *feature.get("per", {})]))


def order(row):
    return row.event, not row.inclusive, row.rank


def or_default(feature, value):
    return feature.get("default") if value is None or value != value else value


def is_between_edges(feature, calendar, t, e, inclusive):
    offset, window = span(feature.get("offset")) * -1, feature.get("window", feature.get("max_age", "all"))
    if "align" in feature:
        start, wall = calendar.period_start(t, feature["align"])
        far = ALWAYS if window == "all" else calendar.edge(start, offset, span(window) * -1, wall=wall)
        return far <= e < calendar.edge(start, offset, wall=wall)
    near = calendar.edge(t, offset)
    if e > near or (e == near and not inclusive):
        return False
    if window == "all":
        return True
    if window in TO_DATE:
        return e >= calendar.period_start(near, TO_DATE[window])[0]
    if "max_age" in feature:
        return e >= calendar.edge(near, span(window) * -1)
    far = calendar.edge(t, offset, span(window) * -1)
    return e > far if inclusive else e >= far


class Lookups:
    """Holds a case's tables by name. `tied` says that file order may have decided a value."""

    def __init__(self):
        self.tables, self.tied = {}, False

    def value(self, feature, view, values, at=None, inclusive=None, dated=False):
        """For a decision at `view.t`; or in an Enrich, at the event of the row `at`, which may be `dated`."""
        table, t = self.tables[feature["source"]], at.event if at else view.t
        view = replace(view.waiting(feature.get("lag")), include_ended=feature.get("include_ended", False))
        if inclusive is None and "event_time" in feature:
            inclusive = table.inclusive
        rows = []
        for row in table.stood(view):
            if "event_time" in feature:
                row = row.timed_by(feature["event_time"])
                if not row.source.has_passed(row.event, view):
                    continue
            edges = feature, table.calendar, t, row.event, row.inclusive if inclusive is None else inclusive
            if keys_match(feature, row.cells, values) and is_between_edges(*edges):
                rows.append(row)
        rows = [row for row in rows if row.meets(feature) and all(row.cells[c] == v for c, v in feature["per"].items())]
        rows.sort(key=order)
        if feature["kind"] == "Latest":
            return self.latest(feature, rows[::-1])
        if len(rows) > feature.get("rows", NEVER):
            self.tied |= order(rows[-feature["rows"]]) == order(rows[-feature["rows"] - 1])
            rows = rows[-feature["rows"] :]
        in_days = dated and table.is_daily(feature.get("event_time"))
        return self.aggregate(feature, rows, t, at.began if in_days else None)

    def pick(self, rows, values, places):
        """The values at those places, as far as there are rows."""
        places = [place for place in places if place < len(rows)]
        pairs = product(places, range(len(rows)))
        self.tied |= any(order(rows[a]) == order(rows[b]) and values[a] != values[b] for a, b in pairs)
        return [values[place] for place in places]

    def latest(self, feature, rows):
        answer = [(row.is_written if feature["indicator"] else row.value)(feature["value"]) for row in rows]
        picked = self.pick(rows, answer, [feature.get("nth", 1) - 1])
        return picked[0] if picked else False if feature["indicator"] else None

    def aggregate(self, feature, rows, t, day=None):
        """`rows` are oldest first. Given the start of a `day`, ages are whole days before it."""
        name, value = feature["aggregate"], feature.get("value", "1")
        if "(" in name:
            return select(name, [row.cells for row in rows], self.tables[feature["source"]].columns)
        rows = [row for row in rows if row.value(value) is not None]
        values = [row.value(value) for row in rows]
        if name.startswith("since_"):
            ages = [(t - row.began if day is None else round((day - row.began) / DAY) * DAY) / SECOND for row in rows]
            return (max if name == "since_first" else min)(ages, default=None)
        if name.startswith("decayed_"):
            half_life = span(feature["half_life"])
            weights = [0.5 ** ((t - row.event) / (half_life.days * DAY + half_life.elapsed)) for row in rows]
            total = sum(weight * float(value) for weight, value in zip(weights, values, strict=True))
            return total if name == "decayed_sum" else total / sum(weights) if rows else None
        if name == "trend":
            return slope([Fraction(row.event, DAY) for row in rows], values)
        if top := re.fullmatch(r"top(\d+)", name):
            return heaviest(int(top[1]), values, [row.value(feature.get("weight", "1")) for row in rows])
        if last := re.fullmatch(r"last(\d+)", name):
            return self.pick(rows[::-1], values[::-1], range(int(last[1]))) or None
        if name in ("first", "last"):
            return self.pick(rows, values, [0 if name == "first" else len(rows) - 1])[0] if rows else None
        return summary(name, values)
