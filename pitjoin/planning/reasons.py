"""Asks the time rule why each row of a table is, or is not, behind one value. `explain` runs these queries.

The lookups to explain are the rows of a relation, which `asking` gives the columns of. One decision makes one
lookup; the rows that it used may make many more in the tables under a made table.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pitjoin.planning.binding import Binding
from pitjoin.planning.facts import Facts
from pitjoin.planning.source_rows import SourceRows, sort_key
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Bounds, Lookup
from pitjoin.planning.templates import aliased, all_of, fill
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.nodes import GroupNode, LatestNode, LookupNode, TargetMeanNode
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of
from pitjoin.specs.quoting import identifier, literal

USED, NOT_YET_KNOWN = "used", "not yet known"
TODAY = f"({NEVER} - 1)"
"""The tick at which all that will ever be known is."""
Rule = tuple[str | None, str]
"""A condition, if it can arise, and the reason that it gives."""


def asking(keys: Iterable[str], at: str, near: str, start: str = ALWAYS, end: str = NEVER) -> dict[str, str]:
    """The columns of one lookup, which reads its table as of `at` and takes `start <= event < end`.

    The rows whose event is closest to the tick `near` are listed first.
    """
    ticks = {"asked_at": at, "asked_near": near, "asked_start": start, "asked_end": end}
    return {**ticks, **{f"asked_key_{index}": key for index, key in enumerate(keys)}}


def edges(bounds: Bounds, at: str, tick: Mapping[str, str]) -> tuple[str, str]:
    """SQL for the start and end of a window. `tick` has the SQL for the spine columns that `bounds` names."""
    start = tick[bounds.start] if bounds.start else ALWAYS if bounds.reach is None else f"earlier({at}, {bounds.reach})"
    return start, tick[bounds.end] if bounds.end else NEVER


@dataclass(frozen=True)
class Reasons:
    """The rows of `table` that the lookups in the relation `asked` meet, each with its reason."""

    binding: Binding
    table: ResolvedTable
    viewpoint: Viewpoint
    states: States
    """With the columns that are read."""
    node: LookupNode | None = None
    """None where the rows are asked for by their identity, which is then the one key."""
    part: int | None = None
    """The table's place in the `Union` that those identities come from."""
    more_columns: Sequence[str] = ()
    """Other columns of a source to show."""
    edges_first: bool = False
    """Whether a row beyond the window is said to be that, even if it is not yet known either."""
    end_is_a_wait: bool = False
    """Whether the window's end also stands for the wait until a value is written."""

    def busiest_key(self, asked: str) -> str:
        """A query for the most rows that any one of the lookups meets."""
        keys = ", ".join(
            ["NULL::INTEGER", *(f"asked_key_{i}" for i in range(len(self.node.keys if self.node else ())))]
        )
        one_for_each = f"(FROM {asked} QUALIFY row_number() OVER (PARTITION BY {keys}) = 1)"
        pairs = self._paired(one_for_each).query({"asker": "asker"})
        return f"SELECT max(rows) FROM (SELECT count(*) AS rows FROM ({pairs}) GROUP BY asker)"

    def query(self, asked: str, limit: int, *, several: bool) -> str:
        """Gives `reason`, its `total`, `row_id`, `identity`, `known_at` and the columns, for `limit` rows a reason.

        `several` says whether there is more than one lookup.
        """
        today, then = self._today, self._as_of(self._then)
        is_made, order = not isinstance(self.table, TimedSource), self._order
        columns = {
            "reason": _first_of(self._rules()),
            "skipped": _first_of(self._skip_rules()),
            "asker": "asker",
            "known_at": "asked_at",
            "near": "asked_near",
            "identity": today.extras["identity"],
            "row_id": today.extras["identity" if is_made else "position"],
            "since": today.visible_from,
            "visible": f"{today.visible_from} <= asked_at AND asked_at < {today.visible_until}",
            "event": f"coalesce({then.event}, {self._as_of(today).event})",
            **order,
        }
        shown = {f"row.{name}": self._shown(name, columns["reason"]) for name in today.values}
        if is_made and self.table.event and self.table.event.text not in today.values:
            began = self.binding.ticks.timestamp(f"nullif({today.began}, {ALWAYS})").sql
            shown = {f"row.{self.table.event.text}": began, **shown}
        judged = self._paired(asked).query({**columns, **(shown or {"row.": "NULL"})})
        flags = {"is_made": is_made, "has_versions": not is_made and "versions" in today.steps, "may_overlap": several}
        return _listing(judged, ["event", *order], limit, self._not_chosen, flags)

    def _paired(self, asked: str) -> States:
        """Each row beside each lookup of its key, as that key was then or is today."""
        today = self._today
        matches = " OR ".join(dict.fromkeys(map(self._same_key, (today, self._then))))
        paired = f"FROM (SELECT *, {self._deletions} AS deletions FROM {today.rows}) JOIN {asked} ON {matches}"
        # With a delay, `States.query` keeps even a version that was never visible.
        return replace(today, steps={**today.steps, "paired": paired}, delay=0 if self._source_rows else today.delay)

    @cached_property
    def _source_rows(self) -> SourceRows | None:
        """The columns that are only shown are not masked: their clocks have not been checked."""
        if not isinstance(self.table, TimedSource):
            return None
        rows = SourceRows(self.binding, self.table, replace(self.viewpoint, identified=True), tuple(self.states.values))
        more = [name for name in self.more_columns if name not in rows.read]
        return replace(rows, columns=tuple(dict.fromkeys((*self.more_columns, *rows.columns))), unmasked=more)

    @cached_property
    def _today(self) -> States:
        """For a source, each version with all its columns. For a made table, its states."""
        if (rows := self._source_rows) is None:
            return self.states
        states = rows.unsplit()
        return replace(states, extras=rows.extras(states), conditions=())

    @cached_property
    def _written(self) -> Mapping[str, str]:
        """When each column that has a clock is written."""
        rows = self._source_rows
        return {name: rows.availability.due(tick) for name, tick in rows.clocks.items()} if rows else self.states.clocks

    @cached_property
    def _then(self) -> States:
        """The same rows, with the columns that they had at `asked_at`."""
        if (rows := self._source_rows) is None:
            return self.states
        today = self._today
        masked = {n: f"CASE WHEN {tick} <= asked_at THEN {today.values[n]} END" for n, tick in self._written.items()}
        then = replace(today, values={**today.values, **masked})
        return replace(then, extras=rows.extras(then))

    def _facts(self, states: States) -> Facts | None:
        return Facts([self.node], states, self.binding, self.viewpoint) if self.node else None

    def _as_of(self, states: States) -> States:
        """With the feature's own event time, if it has one."""
        return facts.states if (facts := self._facts(states)) else states

    def _shown(self, name: str, reason: str) -> str:
        then, today = self._then.values[name], self._today.values[name]
        return then if then == today else f"CASE WHEN ({reason}) IS NULL THEN {then} ELSE {today} END"

    @property
    def _order(self) -> dict[str, str]:
        return {name: self._then.extras[name] for name in ("arrival", "tie") if name in self._then.extras}

    def _same_key(self, states: States) -> str:
        identity = states.extras["identity"]
        own = [identity if self.part is None else sort_key([str(self.part), identity])]
        keys = facts.keys.values() if (facts := self._facts(states)) else own
        return f"({all_of(f'{key} = asked_key_{index}' for index, key in enumerate(keys))})"

    def _is_deletion(self, states: States) -> str | None:
        source = self.table if isinstance(self.table, TimedSource) else None
        if not (source and source.deleted and "versions" in states.steps):
            return None
        return self.binding.condition(source, source.deleted, states.value_as_of)

    @property
    def _deletions(self) -> str:
        """The intervals in which a row's record is deleted."""
        if not (isinstance(self.table, TimedSource) and (deletes := self._is_deletion(self._today))):
            return "[]::BIGINT[][]"
        record = ", ".join(f"record_{index}" for index in range(len(self.table.record)))
        return f"list([available_at, replaced]) FILTER ({deletes}) OVER (PARTITION BY {record})"

    def _rules(self) -> list[Rule]:
        """The reasons that a row has whatever the other rows are. The first that holds counts."""
        node, then = self.node, self._as_of(self._then)
        outside = "outside the window" if node and node.is_label else None
        window: list[Rule] = [
            (f"{then.event} < asked_start", outside or "too old"),
            (self._unwritten if self.end_is_a_wait else None, NOT_YET_KNOWN),
            (f"{then.event} >= asked_end", outside or "too recent"),
        ]
        hidden = f"{then.visible_from} > asked_at OR {self._same_key(self._then)} IS NOT TRUE OR {then.event} IS NULL"
        facts = self._facts(self._then)
        return [
            *(window if self.edges_first else ()),
            (f"{self._today.visible_from} > asked_at", NOT_YET_KNOWN),
            *self._version_rules(),
            (hidden, NOT_YET_KNOWN),
            (f"{then.visible_until} <= asked_at", "ended" if self._source_rows else "ended or deleted"),
            *window,
            (f"({all_of(facts.conditions(facts.node))}) IS NOT TRUE" if facts else None, "filtered"),
        ]

    def _version_rules(self) -> list[Rule]:
        rows, versioned = self._source_rows, "versions" in self._today.steps
        if rows is None:
            return []
        deleted = "list_bool_or([span[1] <= asked_at AND asked_at < span[2] FOR span IN deletions])"
        removed = "removed_at <= asked_at"
        return [
            (f"replaced <= asked_at AND {deleted} IS NOT TRUE" if versioned else None, "corrected"),
            (f"replaced <= asked_at OR {self._is_deletion(self._then) or 'false'}" if versioned else None, "deleted"),
            (removed if rows.views else None, "in an older copy"),
            (removed if rows.source.commits else None, "replaced by a later commit"),
        ]

    @property
    def _has_no_value(self) -> str | None:
        node = self.node
        value = node and node.aggregate and node.aggregate.skips_null and self.binding.measured(node, self._value)
        return f"{value.sql} IS NULL" if value else None

    def _value(self, name: str) -> str:
        return self._then.values[name]

    @property
    def _unwritten(self) -> str | None:
        names = columns_of(self.node.value) if self.node else ()
        waits = " OR ".join(f"{self._written[name]} > asked_at" for name in names if name in self._written)
        return f"{self._has_no_value} AND ({waits})" if self._has_no_value and waits else None

    def _skip_rules(self) -> list[Rule]:
        """Why the aggregate passes over a row that is among those chosen."""
        return [(self._unwritten, NOT_YET_KNOWN), (self._has_no_value, "no value")]

    @property
    def _not_chosen(self) -> list[Rule]:
        """The reasons that follow from `rank`, a row's place among those that are left, newest first."""
        node = self.node
        if node is None or isinstance(node, GroupNode):
            return []
        if isinstance(node, LatestNode) and node.aggregate and (nth := node.aggregate.parameter):
            return [(f"rank < {nth}", "newer than the nth"), (f"rank > {nth}", "older than the nth")]
        most = 1 if isinstance(node, LatestNode) else node.extent.rows
        return [(f"rank > {most}", "not the newest")] if most else []


def earlier_labels_query(binding: Binding, mean: TargetMeanNode, lookup: Lookup, asked: str, limit: int) -> str:
    """Like `Reasons.query`, for the labels behind a `TargetMean`."""
    rules: list[Rule] = [
        ("visible_from > asked_at", NOT_YET_KNOWN),
        ("visible_until <= asked_at", "corrected"),
        ("event < asked_start", "too old"),
    ]
    columns = {
        "reason": _first_of(rules),
        "skipped": _first_of([]),
        "known_at": "asked_at",
        "near": "asked_near",
        "identity": "row_id",
        "since": "visible_from",
        "visible": "true",
        "row.decision_time": binding.ticks.timestamp("event").sql,
        "row.label": "value_0",
    }
    matches = all_of(f"key_{index} = asked_key_{index}" for index in range(len(mean.keys)))
    labels = f"(SELECT *, row_number() OVER () AS row_id FROM ({lookup.facts}))"
    judged = f"SELECT {aliased(columns, 'asker, event, row_id')} FROM {labels} JOIN {asked} ON {matches}"
    return _listing(judged, ["event"], limit, [], dict.fromkeys(("is_made", "has_versions", "may_overlap"), False))


def _listing(
    judged: str, order: Sequence[str], limit: int, not_chosen: Sequence[Rule], flags: Mapping[str, bool]
) -> str:
    newest_first = ", ".join(f"{identifier(name)} DESC NULLS LAST" for name in order)
    holes = {"newest_first": newest_first, "not_chosen": _first_of(not_chosen)}
    holes |= {name: literal(flag) for name, flag in flags.items()}
    return fill("explain", judged=judged, limit=limit, **holes)


def _first_of(rules: Iterable[Rule]) -> str:
    """The reason of the first rule that holds; NULL if none does."""
    branches = [f"WHEN {condition} THEN {literal(reason)}" for condition, reason in rules if condition]
    return f"CASE {' '.join(branches)} END" if branches else "NULL::VARCHAR"
