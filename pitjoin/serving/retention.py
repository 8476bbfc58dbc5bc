"""Which rows of a source can still matter to a decision at `since` or later, whatever is pushed afterwards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.facts import Facts
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import ALWAYS, NEVER, View
from pitjoin.planning.templates import aliased, all_of, chained
from pitjoin.planning.timing.edges import trailing
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import LookupNode, Node, TargetMeanNode
from pitjoin.rules.timing import ResolvedTable, TimedSource


@dataclass
class Need:
    """What all its readers together ask of a source."""

    asked: int = NEVER
    """The earliest tick as of which it is read."""
    oldest: int = NEVER
    """The earliest event that is taken, other than by `newest`."""
    newest: list[LookupNode] = field(default_factory=list)
    """The readers that take only a key's newest few rows, however old they are."""


class Retention:
    def __init__(self, binding: Binding, nodes: Iterable[Node], since: int) -> None:
        resolved = binding.resolved
        self._binding, self._nodes = binding, set(resolved.lineage(nodes))
        self.needs: dict[TimedSource, Need] = {}
        """A source that is not here is read by no feature."""
        means = [node for node in self._nodes if isinstance(node, TargetMeanNode)]
        for node in (node for node in self._nodes if isinstance(node, LookupNode) and not node.owner):
            if node is not resolved.entities:
                self._look_up(node, since)
        # A `TargetMean` goes through every earlier decision, and a request's own row is looked up at its event.
        past = resolved.lineage([*means, *(mean.label for mean in means)])
        tables = [node.source for node in past if isinstance(node, LookupNode)]
        tables += [resolved.decision_source] if means else looked_up(resolved.row)
        for source in (source for table in tables for source in table.sources):
            self.needs[source] = Need(ALWAYS, ALWAYS)

    def rows(self, source: TimedSource, columns: Sequence[str]) -> tuple[str, tuple[View, ...]]:
        """A query for the rows to keep, and the views that it reads."""
        need, rows = self.needs[source], SourceRows(self._binding, source, Viewpoint(), tuple(columns))
        lags = (node.own_lag for node in self._nodes if node.own_lag)
        settled = max(need.asked - max(map(self._binding.calendar(source).longest, lags), default=0), ALWAYS)
        states = rows.unsplit()
        conditions = all_of([self._not_gone(source, states, settled), self._recent(source, states, settled)])
        clause = "QUALIFY" if " OVER (" in conditions else "WHERE"
        query = f"SELECT {aliased({name: column(name) for name in columns})} FROM {states.rows} {clause} {conditions}"
        return chained({f"{name} AS NOT MATERIALIZED": step for name, step in states.steps.items()}, query), rows.views

    def forgets_before(self, source: TimedSource) -> int | None:
        """Records whose versions all happened and arrived before this tick are dropped whole."""
        oldest = self.needs[source].oldest
        return oldest if source.record and source.arrival and not source.sequence and oldest > ALWAYS else None

    def _look_up(self, node: LookupNode, asked: int) -> None:
        reach = trailing(node.extent, self._binding.calendar(node.source), AS_OF).reach
        if isinstance(node.source, TimedSource) and reach is None and _newest_count(node, node.source):
            self._read(node.source, asked, asked)
            self.needs[node.source].newest.append(node)
        else:
            self._read(node.source, asked, ALWAYS if reach is None or node.own_event else max(asked - reach, ALWAYS))

    def _read(self, table: ResolvedTable, asked: int, oldest: int) -> None:
        if isinstance(table, TimedSource):
            need = self.needs.setdefault(table, Need())
            need.asked, need.oldest = min(need.asked, asked), min(need.oldest, oldest)
        elif isinstance(table, MadeTable):
            oldest = ALWAYS if table.groups else oldest  # a group's event is that of its first row
            for below in table.inputs:
                self._read(below, asked, oldest)
            for node in (node for node in table.nodes if isinstance(node, LookupNode) and node.matches_row):
                if node in self._nodes:
                    self._look_up(node, asked if table.per_decision else min(asked, oldest))

    def _not_gone(self, source: TimedSource, states: States, settled: int) -> str | None:
        """A version that has ended still hides those before it, and a copy's rows say that the last copy is over."""
        if source.record:
            return f"replaced > {settled}"
        if any(isinstance(node, LookupNode) and node.include_ended for node in self._nodes):
            return None
        return f"{'removed_at' if source.snapshot else states.visible_until} > {settled}"

    def _recent(self, source: TimedSource, states: States, settled: int) -> str | None:
        need = self.needs[source]
        if need.oldest == ALWAYS or not source.event or (source.snapshot and source.snapshot != source.event):
            return None
        if not source.record:
            newest = (self._among_newest(node, states, settled) for node in need.newest)
            return f"({' OR '.join(dict.fromkeys([f'{states.event} >= {need.oldest}', *newest]))})"
        if self.forgets_before(source) is None:
            return None
        record = ", ".join(f"record_{index}" for index in range(len(source.record)))
        return f"max(greatest({states.event}, arrival)) OVER (PARTITION BY {record}) >= {need.oldest}"

    def _among_newest(self, node: LookupNode, states: States, settled: int) -> str:
        """A condition: the row has yet to reach its last state, or too few newer rows have reached theirs."""
        clocks = (f"({clock} <= {settled} OR {clock} = {NEVER})" for clock in states.clocks.values())
        final = all_of([f"{states.visible_from} <= {settled}", *clocks])
        masked = {name: f"CASE WHEN {at} <= {settled} THEN {column(name)} END" for name, at in states.clocks.items()}
        facts = Facts([node], replace(states, values={**states.values, **masked}), self._binding, Viewpoint())
        skips_null = node.aggregate and node.aggregate.skips_null and not node.extent.rows
        value = self._binding.measured(node, facts.states.value_as_of) if skips_null else None
        filled = f"{value.sql} IS NOT NULL" if value else "true"
        counts = f"CASE WHEN {all_of([final, *facts.conditions(node)])} THEN {filled} ELSE false END"
        keys = ", ".join([counts, *(f"CASE WHEN {counts} THEN {key} END" for key in facts.keys.values())])
        rank = f"rank() OVER (PARTITION BY {keys} ORDER BY {states.event} DESC)"
        return (
            f"(NOT ({final}) AND available_at < {NEVER}) OR ({counts} AND {rank} <= {_newest_count(node, facts.table)})"
        )


def _newest_count(node: LookupNode, source: ResolvedTable) -> int | None:
    """How many of a key's newest rows a lookup takes, where no later row can bring an older one back."""
    if not isinstance(source, TimedSource) or source.record or source.ending or source.snapshot or source.commits:
        return None
    aggregate = node.aggregate
    if node.own_event or node.extent.has_edges:
        return None
    if node.extent.rows or not aggregate:
        return node.extent.rows
    return int(aggregate.parameter or 1) if aggregate.takes_newest else None


def looked_up(table: ResolvedTable) -> list[ResolvedTable]:
    """The tables that a made table reads besides those that its rows come from."""
    if not isinstance(table, MadeTable):
        return []
    return [*table.looked_up, *(each for below in table.inputs for each in looked_up(below))]
