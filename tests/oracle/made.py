"""Tables made from tables: each is worked out afresh from its inputs as they stood."""

import math
from dataclasses import replace

from .expressions import evaluate, listed, lowest_if_null, names_in, select, words
from .lookups import columns_read, key_pairs, one_per_column, or_default
from .sources import ALWAYS, NEVER, TODAY, Row, Table, View


def finite(value):
    return None if value in (math.inf, -math.inf) else value


class Enrich(Table):
    def __init__(self, fields, lookups):
        super().__init__(fields)
        self.lookups, self.source = lookups, lookups.tables[fields["source"]]
        self.added = {feature["name"]: feature for feature in one_per_column(fields["features"])}
        self.columns, self.sources = [*self.source.columns, *self.added], self.source.sources
        self.calendar, self.tick = self.source.calendar, self.source.calendar.tick

    def inputs(self, name):
        """The columns of the row, its own or added, that an added column reads."""
        feature = self.added[name]
        return names_in(feature["value"], self.columns) if "source" not in feature else key_pairs(feature).values()

    def lookup_waits(self, name, lags):
        """The lags whose longest is an added column's `L`; none if it comes with its row."""
        feature, inputs = self.added[name], self.inputs(name)
        waits = [wait for other in inputs if other in self.added for wait in self.lookup_waits(other, lags)]
        if "source" in feature:
            waits += self.lookups.tables[feature["source"]].waits(columns_read(feature), (*lags, feature.get("lag")))
            waits += self.source.waits(inputs, lags) if waits else []
        return waits

    def clock(self, name, e, lags):
        return max((source.lagged(e, [lag]) for source, lag in self.lookup_waits(name, lags)), default=ALWAYS)

    def extended(self, row, view):
        for name, feature in self.added.items():
            at_event = self.fields.get("as_of", "event") == "event"
            clock = self.clock(name, row.event, view.lags) if at_event else ALWAYS
            if clock >= view.t:
                row = replace(row, cells=row.cells | {name: None}, unwritten=row.unwritten | {name})
                continue
            if "source" not in feature:
                value = finite(row.value(feature["value"]))
            elif at_event and row.event != NEVER:
                inclusive = self.lookups.tables[feature["source"]] is not self.source
                in_force_at = row.event if inclusive else row.event - self.tick
                then = View(max(clock, row.event) + self.tick, view.lags, in_force_at=in_force_at)
                value = self.lookups.value(feature, then, row.cells, row, inclusive, self.is_daily())
            else:
                value = self.lookups.value(feature, View(view.t, view.lags), row.cells)
            row = replace(row, cells=row.cells | {name: or_default(feature, value)})
        return row

    def rebuild(self, view):
        return [self.extended(row, view) for row in self.source.stood(view)]

    def moments(self, own_row=False):
        moments = self.source.moments(own_row)
        events = {row.event for _, t in moments for row in self.source.stood(View(t, (), True, own_row=own_row))}
        clocks = {self.clock(name, e, ()) for name in self.added for e in events}
        return moments | {(clock + self.tick,) * 2 for clock in clocks if math.isfinite(clock)}

    def waits(self, columns, lags=()):
        waits = self.source.waits(columns, lags)
        for name in (name for name in columns if name in self.added):
            waits += self.lookup_waits(name, lags) + self.waits(self.inputs(name), lags)
        return waits

    def requests(self):
        return self.source.requests()

    def start(self, request):
        return self.source.start(request)

    def as_request(self, request, t, lags=()):
        return self.extended(self.source.as_request(request, t, lags), View(t, lags))

    def revisions(self, request, as_of=None):
        revisions, clocks = self.source.revisions(request, as_of)
        if not revisions:
            return [], {}
        e = (revisions[-1][1] or self.as_request(request, self.start(request))).event
        for name in self.added:
            clocks[name] = max([self.clock(name, e, ()) + self.tick, *(clocks[other] for other in self.inputs(name))])
        return [(arrival, row and self.extended(row, TODAY)) for arrival, row in revisions], clocks


class Rollup(Table):
    def __init__(self, fields, lookups):
        super().__init__(fields)
        self.source, self.by = lookups.tables[fields["source"]], key_pairs(fields)
        self.columns = [*self.by, *fields["columns"]]
        self.sources, self.calendar = self.source.sources, self.source.calendar

    def key(self, row):
        """None for a row that is in no group."""
        key = tuple(row.value(expression) for expression in self.by.values())
        return key if None not in key and row.meets(self.fields) and row.event != NEVER else None

    def group(self, key, rows):
        cells = dict(zip(self.by, key, strict=True))
        for name, expression in self.fields["columns"].items():
            cells[name] = select(expression, [row.cells for row in rows], self.source.columns)
        rank = (ALWAYS, lowest_if_null(evaluate(self.fields.get("tie_break", "NULL"), cells)))
        times = {name: min(getattr(row, name) for row in rows) for name in ("start", "event", "began")}
        return Row(cells, frozenset(), **times, rank=rank, record=key, source=rows[0].source, inclusive=self.inclusive)

    def rebuild(self, view):
        groups = {}
        rows_end = any(source.end or "snapshots" in source.fields for source in self.sources)
        for row in self.source.stood(view):
            if row.event <= view.in_force_at or not rows_end:
                groups.setdefault(self.key(row), []).append(row)
        return [self.group(key, rows) for key, rows in groups.items() if key is not None]

    def moments(self, own_row=False):
        return self.source.moments(own_row)

    def waits(self, columns, lags=()):
        read = [expression for name, expression in self.fields["columns"].items() if name in columns]
        return self.source.waits(words(" ".join([*read, *self.by.values(), self.fields.get("where", "")])), lags)

    def requests(self):
        """The groups' keys, in order of their first rows."""
        starts = [(self.source.start(request), request) for request in self.source.requests()]
        firsts = [(start, self.key(self.source.as_request(request, start))) for start, request in starts]
        return list(dict.fromkeys(key for _, key in sorted(first for first in firsts if first[1] is not None)))

    def as_request(self, request, t, lags=()):
        rows = [
            self.source.as_request(member, t, lags)
            for member in self.source.requests()
            if self.source.start(member) <= t
        ]
        rows = [row for row in rows if self.key(row) == request]
        first = min(row.start for row in rows)  # Any later day counts only once it is over.
        return self.group(request, [r for r in rows if r.start == first or r.event <= t or not r.source.is_daily()])

    def start(self, request):
        starts = [(self.source.start(member), member) for member in self.source.requests()]
        return min(start for start, member in starts if self.key(self.source.as_request(member, start)) == request)

    def revisions(self, request, as_of=None):
        def group_in(view):
            return next((row for row in self.stood(view) if row.record == request), None)

        if as_of is not None:
            group = group_in(View(as_of, include_ended=True))
            return [(ALWAYS, group)] if group else [], dict.fromkeys(self.columns, ALWAYS)
        moments = sorted(self.moments(own_row=True))
        revisions = [(time, group_in(View(t, include_ended=True, own_row=True))) for time, t in moments]
        return [(ALWAYS, None), *revisions, (ALWAYS, group_in(TODAY))], dict.fromkeys(self.columns, ALWAYS)


class Union(Table):
    def __init__(self, fields, lookups):
        super().__init__(fields)
        self.parts = {name: lookups.tables[name] for name in fields["sources"]}
        self.sources = [source for part in self.parts.values() for source in part.sources]
        columns = [column for part in self.parts.values() for column in part.columns]
        self.columns = [*dict.fromkeys(columns), *listed(fields.get("tag"))]
        self.calendar = self.sources[0].calendar

    def widened(self, name, row):
        cells = dict.fromkeys(self.columns) | row.cells | dict.fromkeys(listed(self.fields.get("tag")), name)
        return replace(row, cells=cells, record=(name, row.record))

    def rebuild(self, view):
        return [self.widened(name, row) for name, part in self.parts.items() for row in part.stood(view)]

    def moments(self, own_row=False):
        return {moment for part in self.parts.values() for moment in part.moments(own_row)}

    def waits(self, columns, lags=()):
        return [wait for part in self.parts.values() for wait in part.waits(columns, lags)]

    def requests(self):
        return [(name, request) for name, part in self.parts.items() for request in part.requests()]

    def start(self, request):
        return self.parts[request[0]].start(request[1])

    def as_request(self, request, t, lags=()):
        name, request = request
        return self.widened(name, self.parts[name].as_request(request, t, lags))

    def revisions(self, request, as_of=None):
        name, request = request
        revisions, clocks = self.parts[name].revisions(request, as_of)
        widened = [(arrival, row and self.widened(name, row)) for arrival, row in revisions]
        return widened, dict.fromkeys(self.columns, ALWAYS) | clocks


MADE = {"Enrich": Enrich, "Rollup": Rollup, "Union": Union}
