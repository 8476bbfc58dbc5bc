"""From the user's tables to the text of a spec: the decisions, each table's part in them, and the label."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

from pitjoin.findings import nearest, unusable
from pitjoin.scaffold import names
from pitjoin.scaffold.code import (
    RESERVED,
    PythonCode,
    argument,
    blank,
    block,
    call,
    has_secrets,
    keys,
    listing,
    literal,
    module,
)
from pitjoin.scaffold.features import FeatureDraft, HistoryTable, windows_for
from pitjoin.scaffold.links import basket_key, likely_entity, lists_entities, shared_keys
from pitjoin.scaffold.shapes import Kind
from pitjoin.scaffold.sources import SourceDraft
from pitjoin.specs.durations import Span, span
from pitjoin.specs.quoting import identifier

DOCSTRING = """A first spec. Its keys and time columns are inferred from the data: check them.

Each TODO asks for something that no table can tell. Answer them, then run `pitjoin validate` on this file.
"""
HORIZON = argument("horizon", "1d", "your choice: a feature with a longer lag than this is rejected")


class SpecDraft:
    """Chooses the decisions and features when it is made, and records each table's part in its `SourceDraft`."""

    def __init__(self, sources: Sequence[SourceDraft], entity: Sequence[str], every: str | None, label: str | None):
        self.every, self.label = every, label
        self.main = main = _decision_table(sources, entity, None if every else label)
        self.sources = [main, *(source for source in sources if source is not main)]
        self.time = str(main.shape.time)
        self.label_column = main.table.find(label) if label and not every else None
        others = [other.table for other in self.sources[1:]]
        inferred = () if entity else [likely_entity(main.table, others, self.label_column)]
        self.entity = list(dict.fromkeys(filter(None, (*map(main.table.find, entity), *inferred))))
        if every and not self.entity:
            raise unusable(f"no column of `{main.name}` looks like an entity", "name one with --entity")
        self.basket = None if main.is_state or not self.entity else basket_key(main.table, self.entity, self.time)
        self.is_per_row = not every and (self.basket is None or self.label_column is not None)
        own = [key for key in main.table.identifiers if main.table.is_unique(key)][:1] if self.is_per_row else []
        self.keep = list(dict.fromkeys([*own, *self.entity, *([self.basket] if self.basket and not every else [])]))
        self.keep = [name for name in self.keep if name != self.label_column]
        taken = {*RESERVED, "decision_time", "label", "label_known_at", *(each.name for each in sources)}
        self.draft = FeatureDraft(
            taken | {name.lower() for name in (*main.table.identifiers, *self.keep)}, self.label_column
        )
        self.histories: dict[SourceDraft, HistoryTable] = {}
        self.decided = main.name
        self._add_features()

    @property
    def decision(self) -> str:
        """What there is one decision for, in words."""
        if self.every:
            return f"each `{'`, `'.join(self.entity)}` every {self.every}"
        return f"each row of `{self.main.name}`" if self.is_per_row else f"each `{self.basket}` of `{self.main.name}`"

    def _add_features(self) -> None:
        main, draft = self.main, self.draft
        main.role = "decisions"
        main.keys |= dict.fromkeys(self.keep)
        if self.label_column:
            draft.own_row(main)
        self._read(main, {key: key for key in self.entity})
        if self.basket and main in self.histories:
            baskets = draft.baskets(main, self.histories[main], self.basket)
            self.decided = main.name if self.every or self.is_per_row else baskets
        for source in self._unused():
            by = self._keys_to_decision(source)
            if by or not (source.is_state or source.table.keys):  # a series with no key, such as an interest rate
                main.keys |= dict.fromkeys(by.values())
                self._read(source, by)
        for events, rows in self.histories.items():
            if events.has_one_row_per_key:
                continue
            for child in self._unused():
                if not shared_keys(child.table, main.table, self.entity):
                    draft.through_parent(child, events, rows)
            draft.enrich(events, rows, self._unused())

    def _unused(self) -> list[SourceDraft]:
        return [source for source in self.sources if not source.role and source.shape.kind is not Kind.OVERWRITTEN]

    def _keys_to_decision(self, source: SourceDraft) -> dict[str, str]:
        """The entity if the table has it. A decision that is a row has its other keys to offer too."""
        by_entity = shared_keys(source.table, self.main.table, self.entity)
        offered = [key for key in self.main.table.keys if key != self.label_column] if self.is_per_row else []
        links = shared_keys(source.table, self.main.table, offered)
        if source.shape.kind is Kind.TIMELESS or not by_entity:
            for choice in (by_entity, *({ours: theirs} for ours, theirs in links.items()), links):
                if choice and source.is_lookup_by(*choice):
                    return choice
        if source.shape.kind is Kind.TIMELESS:  # the parts of the decision's own row; other undated rows may be future
            return {ours: theirs for ours, theirs in links.items() if self.main.table.is_unique(theirs)}
        is_child = any(self.main.table.is_unique(theirs) for theirs in links.values()) and self.main in self.histories
        return by_entity or ({} if is_child else dict(list(links.items())[:1]))

    def _read(self, source: SourceDraft, by: dict[str, str]) -> None:
        source.keys |= dict.fromkeys(by)
        is_lookup, before = source.is_lookup_by(*by), len(self.draft.features)
        if is_lookup and source is self.main and not self.every:
            return  # a decision has no earlier row of its own
        rows = HistoryTable(source.name, by, windows_for(source, list(by)))
        if not is_lookup:
            self.draft.aggregates(source, rows)
        elif not source.is_state:
            self.draft.recency(source, rows)
        if is_lookup or _is_series_of_changes(source, by):
            self.draft.lookup(source, by)
        if rows.windows != ["all"] and not (is_lookup and source.is_state):
            self.histories[source] = rows
        if len(self.draft.features) > before:
            source.role = source.role or f"read by {', '.join(by) or 'time alone'}"

    def text(self, folder: Path) -> str:
        label = [argument("label", self._label())] if self.label else []
        used = [source for source in self.sources if source.role]
        fields = [
            argument("name", self.main.name),
            argument("decisions", self._decisions()),
            argument("allowed_sources", [source.name for source in used]),
            argument("features", listing(self.draft.features)),
            *label,
        ]
        zoned = any(source.table.families.get(source.shape.time or "") == "zoned" for source in used)
        statements = [*(source.statement(folder, zoned) for source in used), *self.draft.statements()]
        imports = ["import os"] if any(has_secrets(source.table.data) for source in used) else []
        imports += ["from functools import partial"] if self.draft.shared else []
        return module(DOCSTRING, [*statements, block("spec = pj.FeatureSet(", fields)], imports)

    def _decisions(self) -> str:
        source = argument("source", PythonCode(self.decided))
        if not self.every:
            timed = argument("where", f"{identifier(self.time)} IS NOT NULL", "some rows have no time to decide at")
            where = [timed] if self.is_per_row and self.main.table.sample[self.time].isna().any() else []
            return block("pj.Decisions(", [source, argument("keep", self.keep), *where, HORIZON])
        first, last = self.main.table.days[self.time]
        start = min(_next_start(first, span(self.every)), last)
        dates = [argument("start", str(start)), argument("end", str(last), "for a nightly job, date.today()")]
        active = "# " + argument("active", "90d", "to leave out those with no row in that long")
        lines = [f"{literal(self.every)},", source, argument("by", self.entity), *dates, active, HORIZON]
        return block("pj.Decisions.every(", lines)

    def _label(self) -> str:
        if self.label_column:
            lines = [argument("name", "label"), argument("value", self.label_column)]
            return block("pj.Label(", [*lines, blank("known_after", "how long after the decision it is settled")])
        source, column = self._outcome()
        table, time = source.table, str(source.shape.time)
        source.values |= dict.fromkeys([column] if column and source.shape.later else [])
        is_flag = column in table.of("boolean")
        last_whole_day = table.days[time][1] - timedelta(
            days=0 if time in table.of("date") or "grain" in source.shape.clocks else 1
        )
        return call(
            "pj.Outcome",
            name="label",
            source=PythonCode(source.name),
            by=keys(self.histories[source].by),
            value=None if is_flag else column,
            where=column if is_flag else None,
            aggregate="count" if is_flag or not column else "sum" if column in table.amounts else "mode",
            window=self.every or "30d",
            observed_until=str(last_whole_day),
        )

    def _outcome(self) -> tuple[SourceDraft, str | None]:
        choices = dict(self._outcomes())
        label = str(self.label)
        if found := next((choice for name, choice in choices.items() if name.lower() == label.lower()), None):
            return found
        if any(label.lower() == source.name or source.table.find(label) for source in self.sources):
            raise unusable(
                f"the label `{label}` is not in a table of the entity's events, so nothing says when it happened",
                "name a table of events or one of its columns; without --every, a column of the decisions will do",
            )
        raise unusable(f"no table or column is called `{label}`", nearest(label, [*choices, *self.main.table.families]))

    def _outcomes(self) -> Iterator[tuple[str, tuple[SourceDraft, str | None]]]:
        """Each way to name an outcome. Of two that are spelled alike, the later counts."""
        for source in reversed([each for each in self.histories if not each.has_one_row_per_key]):
            for column in source.table.sample.columns:
                yield from ((name, (source, column)) for name in (column, f"{source.name}.{column}"))
        yield from ((source.name, (source, None)) for source in self.histories)


def _decision_table(sources: Sequence[SourceDraft], entity: Sequence[str], label: str | None) -> SourceDraft:
    """Of those with a time and the entity: the first that has the label, or else that is not a list of customers."""
    timed = [source for source in sources if source.shape.time and source.shape.kind is not Kind.OVERWRITTEN]
    if not timed:
        raise unusable(
            "none of the tables has a column of dates or times, other than of its last update",
            "give a table with one row for each decision",
        )
    found = [source for source in timed if all(source.table.find(key) in source.table.sample.columns for key in entity)]
    if not found:
        columns = [column for source in timed for column in source.table.sample.columns]
        missing = next((key for key in entity if key.lower() not in map(str.lower, columns)), entity[0])
        raise unusable(f"no table with a time has the entity `{'`, `'.join(entity)}`", nearest(missing, columns))
    return min(found, key=lambda each: (not (label and each.table.find(label)), lists_entities(each.table, entity)))


def _is_series_of_changes(source: SourceDraft, by: dict[str, str]) -> bool:
    """Whether each row gives a key's new values, as rows dated `changed_at` or `effective_date` do."""
    time = source.shape.time
    if source.is_state or source.shape.later or time is None:
        return False
    return names.has(time, names.UPDATES | names.VALIDITY | names.STARTS) and source.table.is_unique(*by, time)


def _next_start(day: date, period: Span) -> date:
    """The next day; or for a period of months or weeks, the next first of a month or Monday."""
    if period.months:
        return (day.replace(day=1) + timedelta(days=32)).replace(day=1)
    return day + timedelta(days=7 - day.weekday() if period.days and period.days % 7 == 0 else 1)
