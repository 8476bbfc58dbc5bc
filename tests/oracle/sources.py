"""A source, and the rows that it held at any time."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from .expressions import evaluate, listed, lowest_if_null, names_in, without_nan
from .wall_clock import DAY, HOUR, SECOND, Calendar, span

NEVER, ALWAYS = math.inf, -math.inf


@dataclass(frozen=True)
class View:
    """How a table is read: as it stood at `t`, by a reader with lags of its own.

    An Enrich waits for its lags, but wants the periods and the snapshot that were `in_force_at` its row's event.
    A Label reads the decision's `own_row`, which does not wait for its source's lag.
    """

    t: float
    lags: tuple = ()
    include_ended: bool = False
    in_force_at: float = NEVER
    own_row: bool = False

    def waiting(self, lag):
        return replace(self, lags=(*self.lags, lag)) if lag else self


TODAY = View(NEVER, include_ended=True)


@dataclass(frozen=True)
class Row:
    """A row as it is seen. Its event fell in [`start`, `event`], and its age counts from `began`.

    The `unwritten` columns read as NULL.
    """

    cells: dict
    unwritten: frozenset
    start: float
    event: float
    began: float
    rank: tuple
    record: object
    source: Source
    inclusive: bool = False

    def value(self, expression):
        return evaluate(expression, self.cells, lambda column: self.source.wall(column, self.cells))

    def meets(self, fields):
        return "where" not in fields or self.value(fields["where"])

    def is_written(self, expression):
        return not names_in(expression, self.unwritten)

    def timed_by(self, expression):
        return replace(self, **self.source.times(expression, self.cells))


class Table:
    """What sources and made tables have in common. Each also gives:

    - `rebuild(view)`: its rows in that view;
    - `moments(own_row)`: each (time, first decision time that sees it) at which it can change;
    - `waits(columns, lags)`: each (source, lag) on the way to those columns;
    - `requests()`, `start(request)`, `as_request(request, t, lags)`: its rows as decisions, and what each sees at `t`;
    - `revisions(request, as_of)`: what a Label reads, as (arrival, row or None) oldest first; and each column's clock.
    """

    def __init__(self, fields):
        self.fields, self.views = fields, {}

    @property
    def inclusive(self):
        return all(source.fields.get("inclusive") for source in self.sources)

    def is_daily(self, column=None):
        """Whether a clock, by default the event's, stands for whole days."""
        return all(
            source.types.get(column or source.event) == "date" or source.fields.get("grain") == "day"
            for source in self.sources
        )

    def stood(self, view):
        if view not in self.views:
            self.views[view] = self.rebuild(view)
        return self.views[view]


class Source(Table):
    def __init__(self, table, fields, default_zone, tick):
        super().__init__(fields)
        self.types, self.columns, self.sources = table.types, list(table.types), [self]
        self.rows = [{name: without_nan(cell) for name, cell in row.items()} for row in table.rows]
        self.event, self.tick = fields.get("event_time"), tick
        self.end = fields.get("valid_to", fields.get("valid_through"))
        self.zone = Calendar(fields.get("timezone"), [], tick)
        self.calendar = Calendar(fields.get("timezone", default_zone), fields.get("holidays", []), tick)

    def wall(self, column, row):
        return self.zone.wall(row[column]) if self.types[column].endswith("utc") else row[column]

    def instant(self, expression, row, early=False, following=False):
        """The last instant that a clock could mean, or the first; or that of the `following` day or second."""
        column, hours = re.fullmatch(r"(\w+)(?: \+ INTERVAL (\d+) HOUR)?", expression).groups()
        if row[column] is None:
            return NEVER
        time, kind = row[column] + int(hours or 0) * HOUR, self.types[column]
        if (kind == "date" and not hours) or self.fields.get("grain") == "day":
            day = self.wall(column, {column: time}) // DAY * DAY + (DAY if following else 0)
            return self.zone.first(day) if early else self.zone.later(day + DAY - self.tick)
        if following:
            time += SECOND - time % SECOND
        return time if kind.endswith("utc") else (min if early else max)(self.zone.readings(time))

    def times(self, expression, row):
        start, event = (self.instant(expression, row, early) if expression else ALWAYS for early in (True, False))
        return {"start": start, "event": event, "began": start if self.is_daily(expression) else event}

    def ended(self, row):
        return self.instant(self.end, row, following="valid_through" in self.fields)

    def before(self, time, t):
        return time != NEVER and (time <= t if self.inclusive else time < t)

    def lagged(self, time, lags=(), request=False):
        """A time plus every lag. The source's own lag and batch do not hold for a decision's own row."""
        own, batch = (None, None) if request else (self.fields.get("lag"), self.fields.get("batch"))
        return max(self.calendar.after_lag(time, span(lag), batch) for lag in (own, *lags))

    def has_passed(self, time, view, lag=None):
        return self.before(self.lagged(time, (*view.lags, lag), view.own_row), view.t)

    def has_taken_effect(self, time, view):
        return time <= view.in_force_at and self.has_passed(time, view)

    @cached_property
    def clocks(self):
        """The (at, lag) pairs of each column; the earliest makes it readable."""
        written = {
            name: (clock.get("at", self.event), clock.get("lag"))
            for name, clock in self.fields.get("columns", {}).items()
        }
        clocks = {name: [(at, lag) for at, lag in written.values() if names_in(at, [name])] for name in self.types}
        clocks |= {name: [] for name in (self.event, *self.fields.get("with_row", []))}
        return clocks | {name: [clock] for name, clock in written.items()}

    def writes(self, column, row, request=False):
        """The (time, lag) pairs that make a column readable; none if it comes with its row."""
        writes = [(self.instant(at, row, request and at == self.event), lag) for at, lag in self.clocks[column]]
        return writes or ([(self.ended(row), None)] if column == self.end else [])

    def is_readable(self, column, row, view):
        writes = self.writes(column, row)
        return not writes or any(self.has_passed(time, view, lag) for time, lag in writes)

    def written_at(self, column, row, lags=(), request=True):
        times = [self.lagged(time, (*lags, lag), request) for time, lag in self.writes(column, row, True)]
        return min(times, default=ALWAYS)

    def field(self, name, row):
        return evaluate(self.fields[name], row) if name in self.fields else None

    def comes_with_row(self, name):
        return not any(map(self.clocks.get, names_in(self.fields.get(name), self.types)))

    def arrival(self, row):
        return self.instant(self.fields["arrival_time"], row) if "arrival_time" in self.fields else ALWAYS

    def is_tombstone(self, row):
        return self.comes_with_row("deleted") and self.field("deleted", row)

    def happened(self, row):
        """A deletion with no event time of its own happens when it arrives."""
        time = self.instant(self.event, row) if self.event else ALWAYS
        return self.arrival(row) if time == NEVER and self.is_tombstone(row) else time

    def copy_time(self, row):
        return self.instant(self.fields["snapshots"], row) if "snapshots" in self.fields else ALWAYS

    def is_there(self, row, view):
        passed = self.has_passed(self.happened(row), view) and self.has_passed(self.copy_time(row), view)
        return passed and self.before(self.arrival(row), view.t)

    def record(self, row):
        record = tuple(row[name] for name in listed(self.fields.get("record_id")))
        return record if record and None not in record else id(row)

    def seen(self, row, unwritten=()):
        cells, arrival = row | dict.fromkeys(unwritten), self.arrival(row)
        rank = (ALWAYS if arrival == NEVER else arrival, lowest_if_null(self.field("tie_break", cells)))
        record = None if "snapshots" in self.fields else self.record(row)
        times = self.times(self.event, row)
        return Row(
            cells, frozenset(unwritten), **times, rank=rank, record=record, source=self, inclusive=self.inclusive
        )

    def precedence(self, seen):
        return lowest_if_null(self.field("sequence", seen.cells)), seen.rank

    def versions(self, row):
        versions = [other for other in self.rows if self.record(other) == self.record(row)]
        return sorted(versions, key=lambda version: self.precedence(self.seen(version)))

    def rebuild(self, view):
        today = view.t == NEVER
        copies = [time for time in map(self.copy_time, self.rows) if self.has_taken_effect(time, view)]
        current = {}
        for row in self.rows:
            if (today or self.is_there(row, view)) and self.copy_time(row) == max(copies, default=None):
                seen = self.seen(row, [c for c in row if not today and not self.is_readable(c, row, view)])
                rival = current.get(self.record(row), seen)
                current[self.record(row)] = max(seen, rival, key=self.precedence)
        rows = [seen for seen in current.values() if not self.field("deleted", seen.cells)]
        if view.include_ended or not self.end:
            return rows
        return [seen for seen in rows if not self.has_taken_effect(self.ended(seen.cells), view)]

    def moments(self, own_row=False):
        times = {self.arrival(row) for row in self.rows}
        for row in self.rows:
            clocks = [self.happened(row), self.copy_time(row), self.ended(row) if self.end else NEVER]
            writes = [*product(clocks, [None]), *(write for column in row for write in self.writes(column, row))]
            times |= {self.lagged(time, [lag], own_row) for time, lag in writes}
        return {(time, time if self.inclusive else time + self.tick) for time in times if math.isfinite(time)}

    def waits(self, columns, lags=()):
        if "static" in self.fields:
            return []
        clocks = [[lag for _, lag in self.clocks[column]] for column in columns if self.clocks.get(column)]
        soonest = [min(own, key=lambda lag: self.lagged(0, [lag])) for own in clocks]
        return [(self, lag) for lag in (None, *lags, *soonest)]

    def requests(self):
        firsts = [next((v for v in self.versions(row) if not self.is_tombstone(v)), None) for row in self.rows]
        return [row for row, first in zip(self.rows, firsts, strict=True) if row is first]

    def start(self, request):
        return self.seen(request).start

    def as_request(self, request, t, lags=()):
        return self.seen(request, [column for column in request if self.written_at(column, request, lags) > t])

    def revisions(self, request, as_of=None):
        versions = [row for row in self.versions(request) if as_of is None or self.is_there(row, View(as_of))]
        if not versions:
            return [], {}
        revisions = []
        for arrival in sorted({self.arrival(row) for row in versions}):
            last = [row for row in versions if self.arrival(row) <= arrival][-1]
            revisions.append((arrival, None if self.field("deleted", last) else self.seen(last)))
        return revisions, {name: self.written_at(name, versions[-1], request=as_of is None) for name in self.columns}

    def has_tied_versions(self):
        """Whether two unequal versions of a record arrive together, with nothing that always parts them."""
        return any(
            a != b
            and self.record(a) == self.record(b)
            and self.arrival(a) == self.arrival(b)
            and (not self.comes_with_row("tie_break") or self.precedence(self.seen(a)) == self.precedence(self.seen(b)))
            for a, b in product(self.rows, repeat=2)
        )
