"""Gives the states of any table, and gathers the steps that make those of made tables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from pitjoin.planning.binding import Binding
from pitjoin.planning.facts import Facts, columns_read
from pitjoin.planning.made.enrich import enriched
from pitjoin.planning.made.rollup import rolled_up
from pitjoin.planning.made.union import united
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import Scope, States, Viewpoint
from pitjoin.planning.steps import Program, Relation, Subprogram, View
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import LookupNode, Node
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.specs.durations import Span
from pitjoin.specs.made import Enrich, Rollup, Union

_MAKERS = {Enrich: enriched, Rollup: rolled_up, Union: united}


class Relations:
    """`readers` are the nodes in each scope: a made table is computed once, for all the columns that they read.

    `scored` names the relation that stands in for the decisions' source, and the columns that it has.
    With `identified`, every state says which row it is a state of.
    """

    def __init__(
        self,
        binding: Binding,
        readers: Mapping[Scope, Iterable[Node]],
        scored: tuple[str, Collection[str]] | None = None,
        prefix: str = "",
        *,
        identified: bool = False,
    ) -> None:
        self.binding, self._scored, self._prefix, self.identified = binding, scored, prefix, identified
        self.steps: list[Relation] = []
        self.stages: dict[str, Stage] = {}
        """By the name of the subprogram that runs each."""
        self._wanted = {
            scope: {pair for node in nodes for pair in binding.resolved.traced(node).columns}
            for scope, nodes in readers.items()
        }
        # Rows to score have only the columns that are read from them. What those look up is history, like a feature's.
        on_row = [binding.resolved.traced(node) for node in readers.get("decisions", ())]
        self._wanted["decisions"] = {pair for lineage in on_row for pair in lineage.row_columns}
        self._wanted.setdefault("features", set()).update(
            pair for lineage in on_row if lineage.row_columns for pair in lineage.history_columns
        )
        # A label may read no column, but its row is still made from some.
        self._wanted.setdefault("labels", set()).update(binding.resolved.traced(binding.resolved.time).columns)
        self._made: dict[tuple[ResolvedTable, Viewpoint], States] = {}
        self._names = 0

    def states(
        self, table: ResolvedTable, viewpoint: Viewpoint, columns: Sequence[str], unmasked: Collection[str] = ()
    ) -> States:
        """For a source, the reader masks `unmasked` itself."""
        viewpoint = replace(viewpoint, identified=True) if self.identified else viewpoint
        if isinstance(table, TimedSource):
            relation, given = self._scored if viewpoint.scored and self._scored else (None, None)
            rows = SourceRows(self.binding, table, viewpoint, tuple(dict.fromkeys(columns)), unmasked, relation, given)
            self.steps += [view for view in rows.views if view not in self.steps]
            return rows.states()
        if isinstance(table, MadeTable) and (table, viewpoint := _simplest(table, viewpoint)) not in self._made:
            self._made[table, viewpoint] = _MAKERS[type(table.spec)](self, table, viewpoint)
        return self._made[table, viewpoint].only(columns)

    def facts(self, nodes: Sequence[LookupNode], viewpoint: Viewpoint, unmasked: Collection[str] = ()) -> Facts:
        """`viewpoint` is that of the rows that the nodes are computed for."""
        node = nodes[0]
        viewpoint = viewpoint.waiting(node.own_lag)
        viewpoint = viewpoint if not node.matches_row else replace(viewpoint, include_ended=node.include_ended)
        return Facts(nodes, self.states(node.source, viewpoint, columns_read(nodes), unmasked), self.binding, viewpoint)

    def delays(self, nodes: Iterable[LookupNode], viewpoint: Viewpoint) -> dict[LookupNode, int]:
        """The ticks from an event until a node sees its row, whole and for ever, where that is always the same.

        A longer lag is then just an edge. There are none for `explain`, which must tell a lag from an edge.
        """

        @cache
        def delay(source: TimedSource, lag: Span | None) -> int | None:
            return SourceRows(self.binding, source, viewpoint.waiting(lag), ()).states().delay

        def of(node: LookupNode) -> int | None:
            if not (isinstance(node.source, TimedSource) and node.source.event) or node.own_event:
                return None
            is_masked = any(read.timing.masked for read in self.binding.resolved.reads(node) if not read.on_row)
            return None if is_masked else delay(node.source, node.own_lag)

        return {} if self.identified else {node: ticks for node in nodes if (ticks := of(node)) is not None}

    def wanted(self, table: MadeTable, viewpoint: Viewpoint) -> list[str]:
        wanted = self._wanted.get(viewpoint.scope, set())
        return [name for name in self.binding.columns[table] if (table, name) in wanted]

    def name(self, table: ResolvedTable, part: str) -> str:
        self._names += 1
        return f"{self._prefix}{table.name}.{part}_{self._names}"

    def add(self, view: View) -> str:
        self.steps.append(view)
        return view.name

    def run(self, table: ResolvedTable, stage: Stage, program: Program) -> str:
        self.steps.append(Subprogram(name := self.name(table, "lookups"), program))
        self.stages[name] = stage
        return name


def _simplest(table: MadeTable, viewpoint: Viewpoint) -> Viewpoint:
    """Without what can make no difference to this table, so that more readers share it."""
    if not any(base.ending or base.snapshot or base.commits for base in table.bases):
        viewpoint = replace(viewpoint, include_ended=False, event_lags=(), event_ticks=0)
    clocked = [source for source in table.sources if source.event or source.timings]
    lags = [source.lag if viewpoint.reading.source_lag else None for source in clocked]
    longer = (own for own in viewpoint.own_lags if not (lags and all(lag and lag.covers(own) for lag in lags)))
    return replace(viewpoint, own_lags=tuple(longer))
