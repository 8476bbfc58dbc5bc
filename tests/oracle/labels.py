"""Labels, as they are today or as a TargetMean could read them at some time."""

from collections import Counter
from itertools import pairwise

from .expressions import evaluate, names_in, words
from .lookups import columns_read, keys_match, order
from .sources import ALWAYS, NEVER, TODAY, View
from .wall_clock import span


def ends_open(table):
    return not any(source.inclusive for source in table.sources)


class Labels:
    def __init__(self, labels, table, lookups):
        self.labels, self.table, self.lookups = {label["name"]: label for label in labels}, table, lookups

    def answer(self, name, decision, as_of=None):
        """A label's value, when it is known, and whether that is within what was observed."""
        label = self.labels[name]
        earlier = list(self.labels)[: list(self.labels).index(name)]
        until = self.table.calendar.parse(label["observed_until"]) if "observed_until" in label else NEVER
        if label["kind"] == "Outcome":
            value, known_at = self.outcome(label, decision, as_of)
            if "T" not in label["observed_until"] and ends_open(self.lookups.tables[label["source"]]):
                until += self.table.calendar.tick  # [t, midnight) ends within the day.
            inputs = {}
        else:
            inputs = {other: self.answer(other, decision, as_of) for other in names_in(label["value"], earlier)}
            value, known_at = self.from_row(label, decision, as_of, {n: answer[0] for n, answer in inputs.items()})
        known_at = max([known_at, *(answer[1] for answer in inputs.values())])
        observed = known_at <= until and all(answer[2] for answer in inputs.values())
        return value if observed and value == value else None, known_at, observed

    def from_row(self, label, decision, as_of, inputs):
        due = (
            self.table.calendar.after_lag(decision.t, span(label["known_after"])) if "known_after" in label else ALWAYS
        )
        read = [name for name in words(label["value"]) if name in self.table.columns and name not in inputs]
        if inputs and not read:
            return evaluate(label["value"], inputs), due
        revisions, clocks = self.table.revisions(decision.request, as_of)
        if not revisions:
            return None, NEVER
        clocks, unwritten = {name: clocks[name] for name in read}, []
        if "known_after" in label:
            unwritten = [name for name, clock in clocks.items() if as_of is not None and as_of <= clock < NEVER]
            clocks = {name: clock for name, clock in clocks.items() if clock != NEVER and name not in unwritten}
        values = [
            row and evaluate(label["value"], row.cells | dict.fromkeys(unwritten) | inputs) for _, row in revisions
        ]
        changes = [time for (time, _), (old, new) in zip(revisions[1:], pairwise(values), strict=True) if old != new]
        return values[-1], max([due, *clocks.values(), *(changes if as_of is None else [])])

    def outcome(self, label, decision, as_of):
        table, t = self.lookups.tables[label["source"]], decision.t
        offset = span(label.get("offset"))
        start, end = table.calendar.edge(t, offset), table.calendar.edge(t, offset, span(label["window"]))

        def counted(view):
            rows = [row for row in table.stood(view) if keys_match(label, row.cells, decision.row.cells)]
            rows = [row for row in rows if (start < row.event <= end if row.inclusive else start <= row.event < end)]
            return sorted((row for row in rows if row.meets(label)), key=order)

        def contributions(view):
            values = [(row.event, row.value(label.get("value", "1"))) for row in counted(view)]
            return Counter((e, label["aggregate"] == "count" or value) for e, value in values if value is not None)

        due = end
        for source, lag in table.waits(columns_read(label)):
            short = source.tick if "batch" in source.fields and ends_open(table) else 0  # The batch of its last row.
            due = max(due, source.lagged(end - short, [lag]) + short)
        if "settles" in label:
            due = table.calendar.after_lag(due, span(label["settles"]))
        if "settles" in label or as_of is not None:
            return self.lookups.aggregate(label, counted(View(due, include_ended=True)), t), due
        known_at, before = due, Counter()
        for time, first_seen in sorted(table.moments(), key=lambda moment: moment[::-1]):
            now = contributions(View(first_seen, include_ended=True))
            known_at, before = known_at if now == before else max(known_at, time), now
        return self.lookups.aggregate(label, counted(TODAY), t), known_at
