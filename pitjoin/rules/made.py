"""Made tables, with the tables under them resolved."""

from collections.abc import Iterable, Mapping, Sequence

from pitjoin.rules.timing import Path, ResolvedTable, TimedSource
from pitjoin.specs.expressions import Expression
from pitjoin.specs.made import Enrich, Rollup, Union, per_decision
lazy from pitjoin.rules.nodes import GroupNode, Node


class MadeTable(ResolvedTable):
    """Its columns are those that `nodes` compute, and, unless it is a `Rollup`, those of its inputs."""

    spec: Enrich | Rollup | Union

    def __init__(
        self,
        spec: Enrich | Rollup | Union,
        relation: str,
        inputs: Sequence[ResolvedTable],
        looked_up: Sequence[ResolvedTable],
    ) -> None:
        self.spec, self.inputs, self.looked_up = spec, tuple(inputs), tuple(looked_up)
        self.passed_on = () if isinstance(spec, Rollup) else self.inputs
        """The inputs whose columns it has too."""
        self.own_columns = _own_columns(spec)
        schemas = [self.own_columns, *(table.schema for table in self.passed_on)]
        names = [name for table in self.passed_on for name in table.names.values()]
        super().__init__(spec.name, relation, None, [*reversed(names), *self.own_columns])
        if None not in schemas:
            self.schema = list(dict.fromkeys(self.spelled(name) for schema in schemas for name in schema or ()))
        self.nodes: list[Node] = []
        self.providers: dict[str, Node] = {}
        """The node behind each column that it adds."""
        self.groups: GroupNode | None = None
        """For a `Rollup`, what it groups by and leaves out."""
        self.grouped: bool = isinstance(spec, Rollup) or any(isinstance(t, MadeTable) and t.grouped for t in inputs)
        """Whether some of its rows are groups."""
        self.per_decision = per_decision(spec)
        self.depth: int = 1 + max(table.depth if isinstance(table, MadeTable) else 0 for table in (*inputs, *looked_up))
        self.bases = _through(self.name, (table.bases for table in inputs))
        self.sources = _through(self.name, (table.sources for table in (*inputs, *looked_up)))
        event = next(filter(None, (table.event for table in inputs)), None)
        self.event = event and Expression(event.text, ("its rows' event",), ())
        self.ties = self.several(spec.tie_break) if isinstance(spec, Rollup) else ()
        self.zone = _shared(base.zone for base in self.bases if base.zone)
        self.grain = _shared(table.grain for table in inputs)
        self.holidays = _shared(base.holidays for base in self.bases if base.holidays) or ()

    def holders(self, column: str) -> list[tuple[ResolvedTable, str]]:
        """The inputs that a column is passed on from, each with its own spelling. Without data, that may be any."""
        having = [table for table in self.passed_on if column.lower() in map(str.lower, table.schema or ())]
        unsure = [table for table in self.passed_on if table.schema is None]
        return [(table, table.spelled(column)) for table in (*having, *unsure)]


def _own_columns(spec: Enrich | Rollup | Union) -> list[str]:
    if isinstance(spec, Enrich):
        return [name for feature in spec.features for name in feature.names]
    return [*spec.by, *spec.columns] if isinstance(spec, Rollup) else [spec.tag] if spec.tag else []


def _through(name: str, ways: Iterable[Mapping[TimedSource, Path]]) -> dict[TimedSource, Path]:
    found: dict[TimedSource, Path] = {}
    for source, path in (way for each in ways for way in each.items()):
        found.setdefault(source, (name, *path))
    return found


def _shared[T](values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
