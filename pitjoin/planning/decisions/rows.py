"""The decision table's own rows: each one's time, its fields as they stood then, and what its labels read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date

from pitjoin.planning.binding import Binding, column
from pitjoin.planning.scalars import Render
from pitjoin.planning.templates import aliased, all_of, chained, fill
from pitjoin.planning.timing.availability import Availability
from pitjoin.planning.timing.readings import EARLIER_LABEL, LABEL, Reading
from pitjoin.planning.timing.ticks import ALWAYS
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import ColumnNode, LabelNode, Node
from pitjoin.rules.timing import Clock, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.specs.quoting import identifier, literal


@dataclass(frozen=True)
class Selection:
    """Which decisions are wanted, if not simply those of the spec's own table."""

    relation: str | None = None
    """Other rows to score."""
    columns: frozenset[str] = frozenset()
    """The columns that those rows have."""
    at: date | None = None
    """One time for every decision."""
    only: tuple[int, ...] | None = None
    """The positions of the few rows that are wanted."""
    few: bool = False
    """Whether there are so few decisions that it pays to cut the sources down to their keys first."""
    at_tick: str | None = None
    """SQL that stands in for the tick of `at`, in a plan that is compiled once and run at many times."""
    identified: bool = False
    """Whether the rows of made tables keep their identity, so that `explain` can follow them down."""
    positions: bool = True
    """Whether the spine has `row`. To count its rows, DuckDB reads the decision table on one thread."""
    between: tuple[tuple[int, int], ...] | None = None
    """The decisions whose tick is in one of these half-open intervals. Checks of the rows still see them all."""

    @property
    def is_narrow(self) -> bool:
        """Whether sources are cut down to the decisions' keys, so that a made table may have only some of its rows."""
        return self.few or self.only is not None

    @property
    def in_time(self) -> str:
        """A condition on the tick `t`."""
        if self.between is None:
            return "true"
        return f"({' OR '.join(f't >= {start} AND t < {end}' for start, end in self.between) or 'false'})"

    @property
    def scoring(self) -> bool:
        return self.relation is not None or self.at is not None


def latest(name: str) -> str:
    """A column in the version of the row that its labels read."""
    return identifier(f"latest.{name}")


class DecisionRows(ABC):
    """With `history`, these are the rows that a `TargetMean` looks back on: one for each state of each row's labels."""

    relation: str
    record: tuple[str, ...] = ()
    columns: tuple[str, ...]
    """Those of the table that are read."""
    event: Expression | None
    versioned: bool
    """Whether a row can change. Its query then has `tied_versions`, `erased`, and `relabelled_0`... for the labels."""

    def __init__(
        self, nodes: Iterable[Node], binding: Binding, reading: Reading, selection: Selection, history: bool
    ) -> None:
        resolved = binding.resolved
        self.binding, self.ticks, self.table = binding, binding.ticks, resolved.row
        self.nodes, self.reading, self.selection, self.history = list(nodes), reading, selection, history
        self.time = None if selection.at else resolved.time.value
        self.labels = [node for node in self.nodes if isinstance(node, LabelNode)]
        self.label_reading = EARLIER_LABEL if history else LABEL

    @abstractmethod
    def steps(self) -> dict[str, str]:
        """The last has `row`, `t`, `event`, each column, and with `history`, `available_at` and `replaced`."""

    @abstractmethod
    def written(self, name: str, node: Node) -> str:
        """The tick at which the decision can read a column of its row."""

    @abstractmethod
    def label_clocks(self, label: LabelNode) -> dict[str, str]:
        """When each of a label's columns is written, for those that have a clock."""

    @abstractmethod
    def label_column(self, label: LabelNode) -> Render:
        """How a label reads the row."""

    @abstractmethod
    def label_due(self, label: LabelNode) -> list[str]:
        """The ticks that a label's columns make it wait for."""

    def stored(self, name: str, node: Node) -> str:
        """Where a node finds a column of its row."""
        return column(name)

    def own_row(self, node: Node) -> Availability:
        own_lags = (node.own_lag,) if isinstance(node, ColumnNode) and node.own_lag else ()
        settled = {self.time: "t", None: "event"}
        return Availability(self.binding, self.table, self.reading.of_own_row, own_lags, settled=settled)

    def own_clock(self, node: Node) -> Clock | None:
        """The timing that a `Column` states for itself."""
        if not (isinstance(node, ColumnNode) and (node.own_event or node.own_lag)):
            return None
        return Clock(None if node.own_event == self.table.event else node.own_event, node.lag)

    def known(self, name: str, node: Node) -> str | None:
        """A condition: the column had been written at `t`. None if it always has."""
        own = self.own_clock(node)
        ticks = [self.written(name, node), self.own_row(node).clock(own) if own else ALWAYS]
        waits = [f"{tick} <= t" for tick in ticks if tick not in (ALWAYS, "later(event, 0)")]
        return all_of(waits) if waits and not self.reading.today else None

    def value_as_of(self, node: Node) -> Render:
        def render(name: str) -> str:
            if self.reading.today and isinstance(node, ColumnNode) and self.versioned:
                return latest(name)
            known, value = self.known(name, node), self.stored(name, node)
            return f"CASE WHEN {known} THEN {value} END" if known else value

        return render

    def field(self, node: Node) -> Typed:
        """A `Column` or a kept column."""
        if node.indicator:
            return Typed(all_of(self.known(name, node) for name in columns_of(node.value)), "BOOLEAN")
        return self.binding.defaulted(node, self.binding.value(self.table, node.expression, self.value_as_of(node)))

    def label_state(self, label: LabelNode, render: Render) -> str:
        """What must differ between two versions of a row for the label to count as changed."""
        if label.inputs:
            return f"row({', '.join(['0', *map(render, label.columns)])})"
        return self.binding.label(label, render).sql

    @property
    def label_exists(self) -> str:
        """A condition: the row that the labels read has not been deleted."""
        return "NOT label_deleted" if self.versioned else "true"

    @property
    def label_until(self) -> str | None:
        """With `history`, the tick at which a state of the labels gives way to the next within one version."""
        return None

    @property
    def at(self) -> str | None:
        if self.selection.at_tick:
            return self.selection.at_tick
        source = self.binding.resolved.decision_source
        return f"{self.ticks.moment(self.selection.at, source, first=True)}::BIGINT" if self.selection.at else None

    @property
    def chosen(self) -> str:
        """A condition: the row is a decision."""
        where, selection = self.binding.resolved.where, self.selection
        conditions = [self.binding.condition(self.table, where.expression)] if where else []
        if selection.at and not selection.relation:
            conditions += ["event <= t", "NOT erased"] if self.versioned else ["event <= t"]
        if selection.only is not None:
            conditions.append(f"row IN (SELECT unnest({literal(str(list(selection.only)))}::BIGINT[]))")
        return all_of(conditions)

    def query(self, columns: Mapping[str, str], conditions: Iterable[str]) -> str:
        steps = self.steps()
        query = fill("decisions", columns=aliased(columns), rows=list(steps)[-1], conditions=all_of(conditions))
        is_joined = self.record or self.selection.only  # and so in any order
        return chained(steps, f"{query}\nORDER BY row" if is_joined else query)
