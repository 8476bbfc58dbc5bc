"""Starter features: what to compute from each table, and the made tables that bring the others to the entity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from pitjoin.scaffold import names
from pitjoin.scaffold.code import PythonCode, call, keys, listing, literal
from pitjoin.scaffold.links import shared_keys
from pitjoin.scaffold.shapes import DAY, Kind
from pitjoin.scaffold.sources import SourceDraft
from pitjoin.specs.quoting import identifier

MOST_AMOUNTS = 3
MOST_ATTRIBUTES = 4
MOST_BUCKETS = 3


@dataclass(frozen=True)
class HistoryTable:
    """Rows that features aggregate: a source or made table, by its variable, with its keys to the decision."""

    name: str
    by: dict[str, str]
    windows: list[str]


@dataclass
class FeatureDraft:
    taken: set[str]
    """The names of variables and columns so far."""
    label: str | None
    """A column that no feature may read."""
    made: list[str] = field(default_factory=list)
    """The statements that declare made tables."""
    features: list[str] = field(default_factory=list)
    shared: dict[str, object] = field(default_factory=dict)
    """The arguments that most windows have in common."""

    def amounts(self, source: SourceDraft) -> list[str]:
        """Of events, a flag is left out too: it is often an outcome that was written later."""
        table = source.table
        numbers = (name for name in self._usable(source, table.amounts) if not table.sample[name].isin((0, 1)).all())
        return list(islice(numbers, MOST_AMOUNTS))

    def attributes(self, source: SourceDraft) -> list[str]:
        table = source.table
        return self._usable(source, [*table.amounts[:2], *table.categories, *table.amounts[2:]])[:MOST_ATTRIBUTES]

    def _usable(self, source: SourceDraft, columns: Sequence[str]) -> list[str]:
        barred = {*source.keys, *source.shape.bookkeeping, source.table.find(self.label or "")}
        is_dated = source.shape.kind not in (Kind.EVENTS, Kind.TIMELESS)
        return [name for name in columns if name not in barred and (is_dated or not names.has(name, names.OUTCOMES))]

    def make(self, function: str, name: str, source: str, **fields: object) -> str:
        """Declares a made table, and gives its variable."""
        name = names.fresh(name, self.taken)
        self.made.append(f"{name} = {call(function, name=name, source=PythonCode(source), **fields)}")
        return name

    def _window(
        self, rows: HistoryTable, name: str, aggregate: str, window: str | None = None, **fields: object
    ) -> None:
        """The first one's key and windows become those of `recent`, and the others say only where they differ."""
        shared = {"by": keys(rows.by), "window": rows.windows[0] if len(rows.windows) == 1 else rows.windows}
        self.shared = self.shared or shared
        own = shared | ({"window": window} if window else {})
        fields |= {"aggregate": aggregate} | {key: value for key, value in own.items() if value != self.shared[key]}
        self.features.append(call("recent", name=names.fresh(name, self.taken), source=PythonCode(rows.name), **fields))

    def statements(self) -> list[str]:
        shared = ", ".join(f"{name}={literal(value)}" for name, value in self.shared.items())
        return [*self.made, *([f"recent = partial(pj.Window, {shared})"] if shared else [])]

    def own_row(self, source: SourceDraft) -> None:
        """The fields of the decision row itself."""
        source.may_be_filled_later = True
        for column in self.attributes(source):
            source.values[column] = None
            name = names.fresh(column, self.taken)
            self.features.append(call("pj.Column", name=name, value=None if name == column else column))

    def lookup(self, source: SourceDraft, by: dict[str, str]) -> None:
        """The attributes of a table that has one row at a time for each key."""
        source.has_one_row_per_key = not source.is_state and source.is_lookup_by(*by)
        for column in self.attributes(source):
            source.values[column] = None
            name = names.fresh(f"{source.name} {column}", self.taken)
            self.features.append(
                call("pj.Latest", name=name, source=PythonCode(source.name), by=keys(by), value=column)
            )

    def recency(self, source: SourceDraft, rows: HistoryTable) -> None:
        self._window(rows, f"{source.name} recency", "since_last", "all")

    def aggregates(self, source: SourceDraft, rows: HistoryTable) -> None:
        """How many rows, how recent, and how much. Rows with no event time count for as long as they are there."""
        self._window(rows, f"{source.name} rows", "count")
        if rows.windows != ["all"]:
            self.recency(source, rows)
        for column in self.amounts(source):
            source.values[column] = None
            self._window(rows, f"{source.name} {column}", _aggregate_of(column), value=column)

    def baskets(self, source: SourceDraft, rows: HistoryTable, key: str) -> str:
        """Groups lines into their baskets, and gives the variable of that table."""
        source.keys[key] = None
        taken = {name.lower() for name in (*rows.by, key)}
        sums = {name: f"sum({identifier(name)})" for name in self.amounts(source)[:1] if _aggregate_of(name) == "sum"}
        columns = {names.fresh(name, taken): total for name, total in [("lines", "count(*)"), *sums.items()]}
        noun = " ".join(word for word in names.words(key) if word not in names.ID_ENDINGS)
        name = self.make("pj.Rollup", f"per {noun}", source.name, by=[*rows.by, key], columns=columns)
        grouped = HistoryTable(name, rows.by, rows.windows)
        self._window(grouped, f"{noun} count", "count")
        for column in columns:
            self._window(grouped, f"{column} per {noun}", "mean", value=column)
        return name

    def enrich(self, events: SourceDraft, rows: HistoryTable, others: Sequence[SourceDraft]) -> None:
        """Joins to `events` those of `others` that describe its rows or list their parts, and aggregates the result."""
        joined: list[tuple[SourceDraft, str, str, PythonCode]] = []
        counts: dict[PythonCode, list[str]] = {}
        taken = {name.lower() for name in events.table.families}
        for other in others:
            for ours, theirs in shared_keys(other.table, events.table, events.table.keys).items():
                added = list(self._added_columns(events, other, {ours: theirs}, taken))
                kinds = self._parts_by_kind(events, other, {ours: theirs}, others, taken)
                if added or kinds:
                    counts |= kinds
                    events.keys[theirs] = None
                    other.role = f"joined to {events.name} by {ours}"
                    joined += [(other, *each) for each in added]
                    break
        if not (joined or counts):
            return
        features = listing([*(feature for *_, feature in joined), *counts])
        name = self.make("pj.Enrich", f"{events.name} joined", events.name, features=features)
        enriched = HistoryTable(name, rows.by, rows.windows)
        for other, column, added_name, _ in joined:
            if column in other.table.categories:
                self._window(enriched, added_name, "count", per={added_name: _commonest(other, column)})
            else:
                self._window(enriched, f"{added_name} mean", "mean", value=added_name)
        for count in (column for columns in counts.values() for column in columns):
            self._window(enriched, count, "sum", value=count)

    def _parts_by_kind(
        self,
        events: SourceDraft,
        parts: SourceDraft,
        by: dict[str, str],
        others: Sequence[SourceDraft],
        taken: set[str],
    ) -> dict[PythonCode, list[str]]:
        """Where an order's lines name a product: the feature that counts them by its category, with its columns."""
        [(ours, theirs)] = by.items()
        if parts.shape.kind is not Kind.TIMELESS or parts.is_lookup_by(ours) or not events.table.is_unique(theirs):
            return {}
        for things in (other for other in others if other.shape.kind is Kind.TIMELESS and other is not parts):
            links = shared_keys(things.table, parts.table, [key for key in parts.table.identifiers if key != ours])
            key = next((key for key in links if things.is_lookup_by(key)), None)
            if key is None or not (categories := self._usable(things, things.table.categories)):
                continue
            things.role = things.role or f"joined to {parts.name} by {key}"
            things.keys[key] = parts.keys[ours] = None
            column, kind = categories[0], names.fresh(categories[0], {name.lower() for name in parts.table.families})
            lookup = call(
                "pj.Latest", name=kind, source=PythonCode(things.name), by=keys({key: links[key]}), value=column
            )
            described = self.make("pj.Enrich", f"{parts.name} joined", parts.name, features=listing([lookup]))
            name, values = names.fresh(kind, taken), _commonest(things, column)
            fields = {"by": keys(by), "aggregate": "count", "window": "all", "per": {kind: values}}
            count = call("pj.Window", name=name, source=PythonCode(described), **fields)
            return {count: [f"{name}_{value}" for value in values]}
        return {}

    def _added_columns(
        self, events: SourceDraft, other: SourceDraft, by: dict[str, str], taken: set[str]
    ) -> Iterator[tuple[str, str, PythonCode]]:
        """For each column of `other` that is worth joining: its name, its name once joined, and the feature."""
        [(ours, theirs)] = by.items()
        is_lookup = other.is_lookup_by(ours)
        if not (is_lookup or (other.shape.kind is Kind.TIMELESS and events.table.is_unique(theirs))):
            return
        other.keys[ours] = None
        other.has_one_row_per_key = not other.is_state
        categories = self._usable(other, other.table.categories)[:2] if is_lookup else []
        for column in (*categories, *self.amounts(other)[:2]):
            other.values[column] = None
            name = names.fresh(f"{other.name} {column}" if column.lower() in taken else column, taken)
            fields = {} if is_lookup else {"aggregate": _aggregate_of(column), "window": "all"}
            common = {"name": name, "source": PythonCode(other.name), "by": keys(by), "value": column}
            yield column, name, call("pj.Latest" if is_lookup else "pj.Window", **common, **fields)

    def through_parent(self, child: SourceDraft, parent: SourceDraft, rows: HistoryTable) -> None:
        """Events that name an order but not its customer take the customer from the order."""
        links = shared_keys(child.table, parent.table, parent.table.identifiers)
        by = next(({ours: theirs} for ours, theirs in links.items() if parent.is_lookup_by(theirs)), None)
        if by is None or child.is_state or not rows.by:
            return
        [(ours, theirs)] = by.items()
        child.keys[ours] = parent.keys[theirs] = None
        child.role = f"joined to {parent.name} by {ours}"
        taken = {name.lower() for name in child.table.families}
        added = {names.fresh(key, taken): key for key in rows.by}
        source, by_child = PythonCode(parent.name), keys({theirs: ours})
        features = listing(
            call("pj.Latest", name=name, source=source, by=by_child, value=key) for name, key in added.items()
        )
        name = self.make("pj.Enrich", f"{child.name} joined", child.name, features=features)
        self.aggregates(child, HistoryTable(name, {name: rows.by[key] for name, key in added.items()}, rows.windows))


def windows_for(source: SourceDraft, by: Sequence[str]) -> list[str]:
    """Longer windows where an entity's rows are weeks apart."""
    time = source.shape.time
    if time is None or source.shape.kind in (Kind.COPIES, Kind.VERSIONS):
        return ["all"]
    rows = source.table.sample.drop_duplicates([*by, time]).sort_values(time)
    gaps = rows.groupby(list(by))[time].diff() if by else rows[time].diff()
    if gaps.median() > 200 * DAY:
        return ["1y", "3y"]
    return ["90d", "1y"] if gaps.median() > 20 * DAY else ["7d", "30d"]


def _aggregate_of(column: str) -> str:
    return "sum" if names.has(column, names.ADDITIVE) else "mean"


def _commonest(source: SourceDraft, column: str) -> list[object]:
    """Each becomes part of a column's name, so no two may differ only in letter case."""
    values = source.table.sample[column].value_counts().index.tolist()
    return list({str(value).lower(): value for value in reversed(values[:MOST_BUCKETS])}.values())[::-1]
