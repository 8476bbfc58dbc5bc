"""The time rule as plain loops, sharing nothing with the package. It is slow, and meant to be checked by eye.

A case (see `cases`) holds tables and the fields of a spec. Times are integer nanoseconds.
SQLite evaluates the expressions, one row at a time.
"""

import math
import re
import sqlite3
import statistics
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property
from itertools import product
from zoneinfo import ZoneInfo

SECOND = 10**9
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1)
SQLITE = sqlite3.connect(":memory:", check_same_thread=False)


@cache
def span(text):
    if text == "all":
        return math.inf
    seconds = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
    return sum(int(number) * seconds[unit] * SECOND for number, unit in re.findall(r"(\d+)(\w)", text or ""))


def listed(given):
    return [given] if isinstance(given, str) else list(given or [])


def names_in(expression, names):
    return [name for name in dict.fromkeys(re.findall(r"\w+", expression or "")) if name in names]


def select(expression, rows, names):
    """Runs `expression` over literal rows."""
    names = names_in(expression, names) or ["unused"]
    table = " UNION ALL ".join(["SELECT " + ", ".join(f"? AS {name}" for name in names)] * (len(rows) or 1))
    cells = [row.get(name) for row in rows or [{}] for name in names]
    cells = [float(cell) if isinstance(cell, Decimal) else cell for cell in cells]
    return SQLITE.execute(f"SELECT {expression} FROM ({table}) WHERE {bool(rows)}", cells).fetchone()[0]


def evaluate(expression, row):
    return row[expression] if expression in row else select(expression, [row], row)


def without_nan(value):
    return None if value != value else value


def lowest_if_null(value):
    return (False, 0) if value is None else (True, value)


def plus(time, lag):
    return None if time is None else time + lag


def keys_match(by, row, values):
    pairs = by.items() if isinstance(by, dict) else [(name, name) for name in listed(by)]
    return all(row[column] is not None and row[column] == values[name] for column, name in pairs)


def central(values, power):
    mean = sum(map(Fraction, values)) / len(values)
    return sum((Fraction(value) - mean) ** power for value in values) / len(values)


def shape(name, values):
    n = len(values)
    if n < {"std": 2, "var": 2, "skew": 3, "kurtosis": 4}[name] or not all(map(math.isfinite, values)):
        return None
    m2, m3, m4 = (central(values, power) for power in (2, 3, 4))
    if name in ("std", "var"):
        return float(m2 * n / (n - 1)) ** (0.5 if name == "std" else 1)
    if not m2:
        return None
    if name == "skew":
        return math.sqrt(n * (n - 1)) / (n - 2) * float(m3) / float(m2) ** 1.5
    return float(((n + 1) * (m4 / m2**2 - 3) + 6) * (n - 1) / ((n - 2) * (n - 3)))


def percentile(values, fraction):
    ranked = sorted(map(float, values))
    place = fraction * (len(ranked) - 1)
    low, high = ranked[math.floor(place)], ranked[math.ceil(place)]
    return low if low == high else low * float(1 - place % 1) + high * float(place % 1)


def summary(name, values):
    """The aggregates that do not depend on time or order."""
    if name in ("count", "count_distinct", "sum"):
        return sum(values) if name == "sum" else len(values if name == "count" else set(values))
    if not values:
        return None
    if name in ("min", "max"):
        return min(values) if name == "min" else max(values)
    if name == "mean":
        return float(sum(values)) / len(values)
    if name == "mode":
        return min(statistics.multimode(values))
    if name == "median" or name[0] == "p":
        return percentile(values, Fraction(50 if name == "median" else name[1:]) / 100)
    return shape(name, values)


class History:
    """One source, and what it looked like at any time."""

    def __init__(self, table, fields):
        self.types, self.fields = table.types, fields
        self.rows = [{name: without_nan(cell) for name, cell in row.items()} for row in table.rows]
        self.event, self.lag = fields.get("event_time"), span(fields.get("lag"))
        self.zone = ZoneInfo(fields.get("timezone", "UTC"))

    def instant(self, expression, row, early=False):
        """A time in UTC: the last instant that it could mean, or with `early` the first."""
        column, hours = re.fullmatch(r"(\w+)(?: \+ INTERVAL (\d+) HOUR)?", expression).groups()
        time, kind = plus(row[column], int(hours or 0) * 3_600 * SECOND), self.types[column]
        if time is None:
            return None
        whole_day = (kind == "date" and not hours) or self.fields.get("grain") == "day"
        if kind.endswith("utc"):
            if not whole_day:
                return time
            time += int(datetime.fromtimestamp(time // SECOND, self.zone).utcoffset().total_seconds()) * SECOND
        if whole_day:
            time = time // DAY * DAY + (0 if early else DAY - 1)
        wall = EPOCH + timedelta(seconds=time // SECOND)
        offsets = [wall.replace(tzinfo=self.zone, fold=fold).utcoffset().total_seconds() for fold in (0, 1)]
        return time - int(max(offsets) if early else min(offsets)) * SECOND

    @cached_property
    def clocks(self):
        """The (at, lag) pairs of each column; the earliest makes it readable."""
        written = {
            name: (clock.get("at", self.event), span(clock.get("lag")))
            for name, clock in self.fields.get("columns", {}).items()
        }
        clocks = {name: [(at, lag) for at, lag in written.values() if names_in(at, [name])] for name in self.types}
        clocks |= {name: [] for name in (self.event, *self.fields.get("with_row", []))}
        return clocks | {name: [clock] for name, clock in written.items()}

    def written_at(self, column, row, lag, request=False):
        """When a column can be read: minus infinity if it comes with its row, infinity if never."""
        clocks = self.clocks[column] or [(column, 0)] * (column == self.fields.get("valid_to"))
        times = [plus(self.instant(at, row, request and at == self.event), max(lag, own)) for at, own in clocks]
        return min((math.inf if time is None else time for time in times), default=-math.inf)

    def before(self, time, t):
        return time is not None and (time <= t if self.fields.get("inclusive") else time < t)

    def arrival(self, row):
        return self.instant(self.fields["arrival_time"], row) if "arrival_time" in self.fields else -math.inf

    def is_tombstone(self, row):
        with_row = not any(map(self.clocks.get, names_in(self.fields.get("deleted"), self.types)))
        return with_row and self.field("deleted", row)

    def happened(self, row):
        """A deletion with no event time of its own happens when it arrives."""
        time = self.instant(self.event, row)
        return self.arrival(row) if time is None and self.is_tombstone(row) else time

    def is_there(self, row, t, lag):
        happened = not self.event or self.before(plus(self.happened(row), lag), t)
        return happened and self.before(self.arrival(row), t)

    def masked(self, row, t, lag):
        return {name: row[name] if self.before(self.written_at(name, row, lag), t) else None for name in row}

    def as_request(self, row, t, lag=0):
        return {name: row[name] if self.written_at(name, row, lag, True) <= t else None for name in row}

    def field(self, name, row):
        return evaluate(self.fields[name], row) if name in self.fields else None

    def rank(self, row, seen):
        return lowest_if_null(self.arrival(row)), lowest_if_null(self.field("tie_break", seen))

    def record(self, row):
        record = tuple(row[name] for name in listed(self.fields.get("record_id")))
        return record if record and None not in record else id(row)

    def versions(self, row):
        return [other for other in self.rows if self.record(other) == self.record(row)]

    def current(self, versions):
        """Of (row, row as seen) pairs, the last version of each record that it does not delete."""
        last = {self.record(pair[0]): pair for pair in sorted(versions, key=lambda pair: self.rank(*pair))}
        return [(row, seen) for row, seen in versions if last[self.record(row)][0] is row and self.kept(seen)]

    def kept(self, seen):
        return not self.field("deleted", seen)

    def stood(self, t, lag, include_ended=False):
        rows = self.current([(row, self.masked(row, t, lag)) for row in self.rows if self.is_there(row, t, lag)])
        if include_ended or "valid_to" not in self.fields:
            return rows
        return [pair for pair in rows if not self.before(plus(self.instant(self.fields["valid_to"], pair[1]), lag), t)]

    def today(self):
        return self.current([(row, row) for row in self.rows])

    def changes(self):
        """The moments at which a row can first be seen."""
        times = [(plus(self.happened(row), self.lag), self.arrival(row)) for row in self.rows]
        return {max(pair) + (not self.fields.get("inclusive")) for pair in times if None not in pair}

    def has_tied_versions(self):
        """Whether two unequal versions of a record arrive together, with no tie_break that always parts them."""
        early = not any(map(self.clocks.get, names_in(self.fields.get("tie_break"), self.types)))
        return any(
            a != b
            and self.record(a) == self.record(b)
            and self.arrival(a) == self.arrival(b)
            and (not early or self.rank(a, a) == self.rank(b, b))
            for a, b in product(self.rows, repeat=2)
        )


class Oracle:
    """`.rows` is the table that a case must give. `.tied` says that file order may have decided a value."""

    def __init__(self, case):
        self.sources = {name: History(table, case["sources"][name]) for name, table in case["tables"].items()}
        self.decisions, self.label = case["decisions"], case.get("label")
        self.table = self.sources[self.decisions["source"]]
        self.tied = any(source.has_tied_versions() for source in self.sources.values())
        self.asked = list(self.scheduled() if "period" in self.decisions else self.requests())
        self.rows = [self.output(case["features"], row, t) for row, t in self.asked]
        if self.label and self.label.get("drop_unknown"):
            self.rows = [row for row in self.rows if row[self.label["name"]] is not None]

    def requests(self):
        table = self.table
        for row in table.rows:
            t = table.instant(self.decisions.get("time", table.event), row, early=True)
            versions = [version for version in table.versions(row) if not table.is_tombstone(version)]
            first = row is min(versions, key=lambda version: table.rank(version, version), default=None)
            if first and evaluate(self.decisions.get("where", "true"), table.as_request(row, t)):
                yield row, t

    def scheduled(self):
        table, by, entities = self.table, listed(self.decisions["by"]), set()
        first, last = self.moment(self.decisions["start"], early=True), self.moment(self.decisions["end"])
        for t in range(first, last + 1, span(self.decisions["period"])):
            for moment in (moment for moment in table.changes() if moment <= t):
                for _, row in table.stood(moment, table.lag):
                    if evaluate(self.decisions.get("where", "true"), row):
                        entities.add(tuple(row[name] for name in by))
            for entity in sorted(entity for entity in entities if None not in entity):
                yield dict(zip(by, entity, strict=True)), t

    def moment(self, text, early=False):
        when = datetime.fromisoformat(text)
        time = int(when.replace(tzinfo=when.tzinfo or UTC).timestamp()) * SECOND
        return time + (DAY - 1 if "T" not in text and not early else 0)

    def request(self, row, t):
        return row if "period" in self.decisions else self.table.as_request(row, t)

    def output(self, features, row, t):
        request, values = self.request(row, t), {}
        output = {name: request[name] for name in listed(self.decisions.get("keep", self.decisions.get("by")))}
        output["decision_time"] = t
        for feature in features:
            compute = getattr(self, feature["kind"].lower())
            for name, value in compute(feature, row, t, values if feature["kind"] == "Derived" else request | values):
                values[name] = feature.get("default") if without_nan(value) is None else value
                if not feature.get("hidden"):
                    output[name] = values[name]
        if self.label:
            value, known_at = self.answer(row, t)
            output[self.label["name"]] = value
            if known_at != -math.inf:
                output["label_known_at"] = None if known_at == math.inf else known_at
        return output

    def column(self, feature, row, t, values):
        table, value, lag = self.table, feature.get("value", feature["name"]), span(feature.get("lag"))
        request = table.as_request(row, t, lag)
        event = feature.get("event_time", table.event)
        when = plus(table.instant(event, request, early=event == table.event), lag)
        there = when is not None and when <= t
        yield feature["name"], evaluate(value, request) if there else None
        if feature.get("indicator"):
            clocks = [table.written_at(name, row, lag, True) for name in names_in(value, row)]
            yield feature["name"] + "_known", there and all(clock <= t for clock in clocks)

    def derived(self, feature, row, t, values):
        value = evaluate(feature["value"], values)
        yield feature["name"], None if value in (math.inf, -math.inf) else value

    def facts(self, feature, t, values, window):
        """(order, row, row as seen) for each row that the feature takes, oldest first."""
        source = self.sources[feature["source"]]
        lag, event = max(source.lag, span(feature.get("lag"))), feature.get("event_time", source.event)
        facts = []
        for row, seen in source.stood(t, lag, feature.get("include_ended")):
            e = source.instant(event, seen) if event else -math.inf
            in_time = source.before(plus(e, lag), t) and e >= t - span(window)
            if in_time and keys_match(feature["by"], seen, values) and evaluate(feature.get("where", "true"), seen):
                facts.append(((e, source.rank(row, seen)), row, seen))
        return sorted(facts, key=lambda fact: fact[0])

    def pick(self, ordered, count):
        """The first `count` values of (order, value) pairs."""
        self.tied |= any(a[0] == b[0] and a[1] != b[1] for a, b in product(ordered[:count], ordered))
        return [value for _, value in ordered[:count]]

    def latest(self, feature, row, t, values):
        source, value = self.sources[feature["source"]], feature.get("value", feature["name"])
        lag, answers = max(source.lag, span(feature.get("lag"))), []
        for order, row, seen in reversed(self.facts(feature, t, values, feature.get("max_age", "all"))):
            known = all(source.before(source.written_at(name, row, lag), t) for name in names_in(value, row))
            answers.append((order, (without_nan(evaluate(value, seen)), known and feature.get("indicator", False))))
        [(newest, known)] = self.pick(answers, 1) or [(None, False)]
        yield feature["name"], newest
        if feature.get("indicator"):
            yield feature["name"] + "_known", known

    def window(self, feature, row, t, values):
        per = feature.get("per", {})
        for name, window, *bucket in product(listed(feature["aggregate"]), listed(feature["window"]), *per.values()):
            facts = [fact for fact in self.facts(feature, t, values, window) if [fact[2][c] for c in per] == bucket]
            suffixes = [name] * isinstance(feature["aggregate"], list) + [window] * isinstance(feature["window"], list)
            column = "_".join([feature["name"], *suffixes, *(str(value).lower() for value in bucket)])
            yield column, self.aggregate(name, feature, facts, t)

    def aggregate(self, name, feature, facts, t):
        source = self.sources[feature["source"]]
        if "(" in name:
            return select(name, [seen for _, _, seen in facts], source.types)
        facts = [(order, without_nan(evaluate(feature.get("value", "1"), seen)), seen) for order, _, seen in facts]
        facts = [fact for fact in facts if fact[1] is not None]
        if name.startswith("since_"):
            ages = [t - source.instant(feature.get("event_time", source.event), seen, True) for _, _, seen in facts]
            return (max if name == "since_first" else min)(ages) / SECOND if ages else None
        if name.startswith("decayed_"):
            weights = [0.5 ** ((t - order[0]) / span(feature["half_life"])) for order, _, _ in facts]
            total = sum(weight * float(fact[1]) for weight, fact in zip(weights, facts, strict=True))
            return total if name == "decayed_sum" else total / sum(weights) if facts else None
        if name == "first" or name.startswith("last"):
            count = int(name[4:]) if name[4:].isdigit() else None
            picked = self.pick([fact[:2] for fact in (facts if name == "first" else facts[::-1])], count or 1)
            return None if not picked else picked if count else picked[0]
        return summary(name, [value for _, value, _ in facts])

    def answer(self, row, t, as_of=None):
        """A decision's label and when it is known: from today's data, or else as a TargetMean at `as_of` reads it."""
        label = self.label
        value, known_at = (self.outcome if label["kind"] == "Outcome" else self.settled)(row, t, as_of)
        until = self.moment(label["observed_until"]) if "observed_until" in label else math.inf
        if label["kind"] == "Outcome" and "T" not in label["observed_until"]:
            until += not self.sources[label["source"]].fields.get("inclusive")  # [t, midnight) ends within the day.
        return without_nan(value) if known_at <= until else None, known_at

    def settled(self, row, t, as_of):
        table, label = self.table, self.label
        versions = [other for other in table.versions(row) if as_of is None or table.is_there(other, as_of, table.lag)]
        *earlier, last = sorted(versions or [row], key=lambda version: table.rank(version, version))
        lag = 0 if as_of is None else table.lag
        clocks = {name: table.written_at(name, last, lag, True) for name in names_in(label["value"], row)}
        times = list(clocks.values())
        if "known_after" in label:
            unwritten = [name for name, clock in clocks.items() if as_of is not None and as_of <= clock < math.inf]
            last = last | dict.fromkeys(unwritten)
            times = [clock for name, clock in clocks.items() if clock != math.inf and name not in unwritten]
            times.append(t + span(label["known_after"]))
        values = [evaluate(label["value"], other) if table.kept(other) else None for other in (*earlier, last)]
        if as_of is None:  # A corrected label is known when the correction arrives.
            times += [table.arrival(new) for i, new in enumerate([*earlier, last]) if i and values[i] != values[i - 1]]
        return values[-1], max(times)

    def outcome(self, row, t, as_of):
        label, source = self.label, self.sources[self.label["source"]]
        end = t + span(label["window"])
        read = names_in(" ".join([label.get("value", ""), label.get("where", ""), *label["by"]]), source.types)
        known_at = end + max([source.lag, *(min(lag for _, lag in source.clocks[c] or [(c, 0)]) for c in read)])
        facts = []
        for other, seen in source.today() if as_of is None else source.stood(known_at, source.lag, include_ended=True):
            e = source.instant(source.event, seen)
            inside = source.before(e, end) and not source.before(e, t)
            matches = keys_match(label["by"], seen, self.request(row, t))
            if inside and matches and evaluate(label.get("where", "true"), seen):
                facts.append(((e, source.rank(other, seen)), other, seen))
        return self.aggregate(label["aggregate"], label, sorted(facts, key=lambda fact: fact[0]), t), known_at

    def targetmean(self, feature, row, t, values):
        table, everyone, own = self.table, [], []
        for earlier, decided in self.asked:
            label, known_at = self.answer(earlier, decided, as_of=t)
            there = "period" in self.decisions or any(table.is_there(v, t, table.lag) for v in table.versions(earlier))
            if label is not None and there and known_at < t and t - span(feature.get("window", "all")) <= decided < t:
                everyone.append(float(label))
                own += [float(label)] * keys_match(feature["by"], self.request(earlier, decided), values)
        smoothing = feature.get("smoothing", 10)
        if everyone and len(own) + smoothing:
            yield feature["name"], (sum(own) + smoothing * statistics.fmean(everyone)) / (len(own) + smoothing)
        else:
            yield feature["name"], None
