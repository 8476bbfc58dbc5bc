"""Follows a node through made tables, down to the columns of real sources. Every rule works on what is found there."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import ColumnNode, GroupNode, LookupNode, Node, Purpose, TimeNode
from pitjoin.rules.timing import Lag, Path, ResolvedTable, TimedSource, Timing, columns_of, named_column
from pitjoin.specs.expressions import Expression


@dataclass(frozen=True)
class Read:
    """A column of a source that a node depends on."""

    source: TimedSource
    column: str
    purpose: Purpose
    on_row: bool
    """Read from the decision's own row, as against the source's history."""
    reader: Node
    """The node whose expression names it, or names the made table's column that it passes into."""
    via: Path = field(default=(), compare=False)

    @property
    def timing(self) -> Timing:
        return self.source.timing(self.column)

    @property
    def path(self) -> Path:
        writer = self.source.written_by(self.column)
        return (*self.via, f"{self.source.name}.{self.column}" + (f" (written by {writer})" if writer else ""))


@dataclass(frozen=True)
class Lineage:
    node: Node
    reads: tuple[Read, ...]
    made: Mapping[Node, Path]
    """The nodes of made tables that it depends on, each with the way to it."""
    row_columns: frozenset[tuple[MadeTable, str]]
    """The columns of made tables that it reads on the decision's own row."""
    history_columns: frozenset[tuple[MadeTable, str]]
    """Those that it looks up."""

    @property
    def columns(self) -> frozenset[tuple[MadeTable, str]]:
        return self.row_columns | self.history_columns

    @property
    def nodes(self) -> dict[Node, Path]:
        """The node itself, and those under it."""
        return {self.node: (), **self.made}

    @property
    def lookups(self) -> list[tuple[LookupNode, Path]]:
        """Those that read a table's history."""
        return [(n, via) for n, via in self.nodes.items() if isinstance(n, LookupNode) and not isinstance(n, GroupNode)]

    @property
    def totals(self) -> dict[GroupNode, Path]:
        """The aggregate columns of rollups that it depends on."""
        return {node: via for node, via in self.made.items() if isinstance(node, GroupNode) and node.value}

    def lags(self) -> Iterator[tuple[Lag, Path]]:
        """Each wait between an event and the node's value, with the way to what causes it."""
        reads = [read for read in self.reads if read.purpose != "order"]
        for read in (read for read in reads if read.timing.lag):
            yield Lag(read.timing.lag, read.source, None if read.on_row else read.source.spec.batch), read.path
        for node, via in self.nodes.items():
            if node.own_lag:
                yield Lag(node.own_lag, node.table), via or next((read.path for read in reads), ())
        for lookup, via in self.lookups:
            for base, path in lookup.source.bases.items():
                for wait in dict.fromkeys((base.lag, lookup.own_lag, self.node.own_lag)):
                    if wait is not None:
                        yield Lag(wait, base, base.spec.batch), (*via, *path, base.name)

    def times(self) -> list[tuple[ResolvedTable, Expression]]:
        """Every clock that it depends on."""
        found: list[tuple[ResolvedTable, Expression]] = []
        for lookup, _ in self.lookups:
            found += [(base, time) for base in lookup.source.bases for time in base.times]
        found += [(node.table, node.own_event) for node in self.nodes if node.own_event]
        found += [(read.source, time) for read in self.reads for time in read.source.clock_times([read.column])]
        return list(dict.fromkeys(found))


class _Visit(NamedTuple):
    """A column to follow; with no `column`, the rows of the table."""

    table: ResolvedTable
    column: str | None
    purpose: Purpose
    on_row: bool
    reader: Node


def trace(node: Node) -> Lineage:
    return _follow(node, _visits(node, "value", on_row=True))


def clock_reads(node: Node) -> list[Read]:
    """The sources' columns whose values make up a feature's own `event_time`."""
    visits = (_Visit(node.table, name, "value", False, node) for name in columns_of(node.own_event))
    return [read for read in _follow(node, visits).reads if read.purpose == "value"]


def _follow(node: Node, visits: Iterable[_Visit]) -> Lineage:
    reads: list[Read] = []
    made: dict[Node, Path] = {}
    seen: set[_Visit] = set()
    pending: list[tuple[_Visit, Path]] = [(visit, ()) for visit in visits]
    for visit, via in pending:
        table = visit.table
        if visit in seen:
            continue
        seen.add(visit)
        if isinstance(table, TimedSource):
            reads += [replace(read, via=via) for read in _reads(table, visit)]
        elif isinstance(table, MadeTable):
            if provider := _provider(table, visit):
                made.setdefault(provider, way := (*via, provider.declared))
                pending += [(below, way) for below in _visits(provider, visit.purpose, on_row=visit.on_row)]
            pending += [(below, (*via, table.name)) for below in _passed_on(table, visit)]

    def columns(*, on_row: bool) -> frozenset[tuple[MadeTable, str]]:
        visits = (visit for visit in seen if visit.on_row == on_row)
        return frozenset((v.table, v.column) for v in visits if isinstance(v.table, MadeTable) and v.column is not None)

    return Lineage(node, tuple(dict.fromkeys(reads)), made, columns(on_row=True), columns(on_row=False))


def _visits(node: Node, purpose: Purpose, *, on_row: bool) -> Iterator[_Visit]:
    """What a node reads directly, when its own value is wanted for `purpose`."""
    for use in node.uses():
        own = purpose if use.purpose == "value" else use.purpose
        yield from (_Visit(use.table, name, own, on_row and use.on_row, node) for name in use.expression.columns)
    if isinstance(node, LookupNode):
        yield _Visit(node.source, None, "order", on_row and isinstance(node, GroupNode), node)
    elif isinstance(node, ColumnNode) and isinstance(node.row, MadeTable):  # its clock has to be made too
        yield from (_Visit(node.row, name, "time", True, node) for name in columns_of(node.own_event))
    elif isinstance(node, TimeNode):
        yield _Visit(node.row, None, "order", True, node)


def _provider(table: MadeTable, visit: _Visit) -> Node | None:
    """The node that makes what is visited. A column that is named after one that it reads means its input's."""
    if visit.column is None:
        return table.groups
    provider = table.providers.get(visit.column)
    return None if provider is visit.reader and table.holders(visit.column) else provider


def _passed_on(table: MadeTable, visit: _Visit) -> Iterator[_Visit]:
    if visit.column is None:
        yield from (visit._replace(table=below) for below in table.passed_on)
        ties = columns_of(*table.ties) if not visit.on_row else ()
        yield from (visit._replace(column=name, purpose="filter") for name in ties)  # no source vouches for these
    elif visit.column not in table.own_columns or table.providers.get(visit.column) is visit.reader:
        yield from (visit._replace(table=below, column=name) for below, name in table.holders(visit.column))


def _reads(source: TimedSource, visit: _Visit) -> Iterator[Read]:
    if visit.column is not None:
        yield Read(source, visit.column, visit.purpose, visit.on_row, visit.reader)
    elif not visit.on_row:
        for name in columns_of(None if visit.reader.own_event else source.event):
            yield Read(source, name, "time", False, visit.reader)
        for name in columns_of(source.deleted, *source.ties, *source.sequence, source.valid_to):
            yield Read(source, name, "order", False, visit.reader)


def origins(
    table: ResolvedTable, expression: Expression | None, *, same_row: bool = False
) -> list[tuple[TimedSource, str]]:
    """The sources' columns that an expression is simply a copy of. With `same_row`, not through a lookup."""
    if not (expression and (name := expression.column)):
        return []
    if isinstance(table, TimedSource):
        return [(table, name)]
    if not isinstance(table, MadeTable):
        return []
    if (provider := table.providers.get(name)) is None:
        return [
            pair for below, own in table.holders(name) for pair in origins(below, named_column(own), same_row=same_row)
        ]
    picks = isinstance(provider, LookupNode) and provider.aggregate and provider.aggregate.gives == "value"
    grouped_by = table.groups and not isinstance(provider, LookupNode)
    return origins(provider.table, provider.value, same_row=same_row) if grouped_by or (picks and not same_row) else []
