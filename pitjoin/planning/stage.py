"""One spine and the steps that add to it. The decisions have one, and so does each made table that needs lookups."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pitjoin.planning.binding import Binding, feature
from pitjoin.planning.facts import Facts
from pitjoin.planning.measures import Anchor, Measures
from pitjoin.planning.scalars import Render
from pitjoin.planning.states import Viewpoint
from pitjoin.planning.steps import Lookup, Projection, Step
from pitjoin.planning.templates import aliased, fill
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.edges import trailing
from pitjoin.rules.extents import Boundary
from pitjoin.rules.nodes import KeyedNode, LatestNode, LookupNode, Node, Term
from pitjoin.rules.timing import TimedSource

type NodeTicks = Mapping[LookupNode, int]


@dataclass
class Stage:
    binding: Binding
    row: Callable[[Node], Render] | None = None
    """How a node reads the row in the spine's first query. With None, the row's columns are in the spine itself."""
    fields: dict[str, str] = field(default_factory=dict)
    """Columns for the spine's first query."""
    steps: list[Step] = field(default_factory=list)
    lookups: list[tuple[Measures, Lookup]] = field(default_factory=list)
    unfit_keys: dict[str, tuple[Node, Term]] = field(default_factory=dict)
    """Spine columns that hold each float key which cannot stand for an integer."""
    _named: dict[str, str] = field(default_factory=dict)

    def spine(self, rows: str) -> str:
        """The first query of a subprogram. Each of these rows is a decision, made at its `t`."""
        return fill("inner_spine", fields=aliased(self.fields, "*"), rows=rows)

    def project(self, columns: Mapping[str, str], reads: Iterable[str]) -> None:
        if columns:
            self.steps.append(Projection(tuple(columns.items()), tuple(dict.fromkeys(("t", *reads)))))

    def tick_column(self, sql: str) -> str:
        """The spine column that holds this SQL over `t`."""
        if sql != "t" and sql not in self._named:
            self._named[sql] = f"tick.{len(self._named)}"
            self.fields[self._named[sql]] = sql
        return self._named.get(sql, "t")

    def key(self, node: Node, term: Term, type: str) -> str:
        """The spine column that holds the rows' side of a key."""
        value = self.binding.term(node.row, term, *([self.row(node)] if self.row else []))
        if (sql := value.as_key(type)) not in self._named:
            name = self._named[sql] = f"key.{len(self._named)}"
            columns = {name: sql}
            if unfit := value.unfit_as_key(type):
                columns[f"unfit.{name}"] = unfit
                self.unfit_keys[f"unfit.{name}"] = node, term
            if self.row and not term.is_feature:
                self.fields |= columns
            else:
                self.project(columns, (feature(n) if term.is_feature else f"row.{n}" for n in term.expression.columns))
        return self._named[sql]

    def keys(self, node: KeyedNode) -> tuple[str, ...]:
        return tuple(self.key(node, key.decision, self.binding.key_type(node, key)) for key in node.keys)

    def measures(
        self, facts: Facts, keys: tuple[str, ...] | None = None, *, anchor: Anchor = Anchor(), ahead: int | None = None
    ) -> Measures:
        """A lookup to add measures to, and then to pass to `run`."""
        keys = self.keys(facts.node) if keys is None else keys
        return Measures(facts, f"lookup_{len(self.steps)}", keys, self.tick_column, anchor, ahead)

    def run(self, measures: Measures, also_reads: Iterable[str] = ()) -> None:
        self.lookups.append((measures, lookup := measures.lookup()))
        self.steps.append(lookup)
        self.project(measures.finishing, (*measures.reads, *also_reads))

    def look_back(self, facts: Facts, waits: NodeTicks = frozendict(), delays: NodeTicks = frozendict()) -> None:
        """Adds features as of `t`. `waits` and `delays` are those of `Measures`."""
        measures, calendar = self.measures(facts), self.binding.calendar(facts.table)
        measures.waits, measures.delays = waits, delays
        for node in facts.nodes:
            measures.add(node, trailing(node.extent, calendar, facts.reading, facts.table.boundary))
        self.run(measures)

    def look_back_later(self, facts: Facts, anchor: Anchor, boundary: Boundary) -> None:
        """Adds features for `t`, from the table as it stood at the anchor."""
        measures, calendar = self.measures(facts, anchor=anchor), self.binding.calendar(facts.table)
        for node in facts.nodes:
            edges = trailing(node.extent, calendar, facts.reading, boundary, closed=facts.event_is_timed)
            measures.add(node, edges)
        self.run(measures)


def sharing_facts[N: LookupNode](
    binding: Binding,
    nodes: Iterable[N],
    also: Callable[[N], Hashable] = lambda node: None,
    waits: NodeTicks = frozendict(),
    delays: NodeTicks = frozendict(),
) -> list[list[N]]:
    """Groups the nodes that one lookup can serve, and that agree on `also`.

    Columns with other clocks would split each other's rows, unless they have `waits`. Nodes with `delays` share
    whatever their lags, and the one with the shortest comes first.
    """
    groups: dict[Hashable, list[N]] = {}
    for node in nodes:
        reads = (read for read in binding.resolved.reads(node) if not read.on_row and read.timing.masked)
        clocks = frozenset(read.timing.clocks for read in reads if isinstance(node.source, TimedSource))
        custom = node.aggregate is None and not (node.value and node.value.split and node.value.split.is_named)
        own = (
            node.source,
            node.keys,
            node.event,
            "any lag" if node in delays else node.own_lag or None,
            "any clock" if node in waits else clocks,
            node.include_ended,
            custom,
            node.has_edges_by_part,
            isinstance(node, LatestNode),
            also(node),
        )
        groups.setdefault(own, []).append(node)
    return [sorted(group, key=lambda node: delays.get(node, 0)) for group in groups.values()]


def fixed_column_wait(binding: Binding, node: LookupNode, viewpoint: Viewpoint) -> int | None:
    """The ticks from a row's event until a node's value is written, where the facts need not be split for that.

    The value must be one column with a plain lag, and the only one with a clock that the node reads.
    """
    source, aggregate = node.source, node.aggregate
    clocked = [read for read in binding.resolved.reads(node) if not read.on_row and read.timing.masked]
    if not (isinstance(source, TimedSource) and aggregate and node.value and node.value.column and len(clocked) == 1):
        return None
    (read,) = clocked
    plain = read.purpose == "value" and read.column == node.value.column and not (node.weight or node.extent.rows)
    lagged = not read.timing.undatable and all(clock.at is None for clock in read.timing.clocks)
    right = not (viewpoint.reading.today or node.own_event) and source.event
    availability = Availability(binding, source, viewpoint.reading, viewpoint.own_lags)
    return availability.wait(read.timing.lag) if plain and lagged and right and len(read.timing.clocks) == 1 else None


def waits_of(binding: Binding, nodes: Sequence[LookupNode], viewpoint: Viewpoint) -> dict[LookupNode, int]:
    waits = {node: fixed_column_wait(binding, node, viewpoint.waiting(node.own_lag)) for node in nodes}
    return {node: wait for node, wait in waits.items() if wait is not None}
