"""Lists the rows behind one value, and follows those of a made table down to the rows of its sources."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.builds.job import Job
from pitjoin.planning.binding import column
from pitjoin.planning.facts import Facts, columns_read
from pitjoin.planning.made.enrich import source_states
from pitjoin.planning.measures import Measures
from pitjoin.planning.plan import Plan
from pitjoin.planning.reasons import TODAY, USED, Reasons, asking, earlier_labels_query, edges
from pitjoin.planning.stage import Stage
from pitjoin.planning.states import States, Viewpoint
from pitjoin.planning.steps import Bounds, Lookup
from pitjoin.planning.templates import aliased, fill
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.rules.descriptions import define, filtering
from pitjoin.rules.made import MadeTable
from pitjoin.rules.nodes import ComputedNode, LatestNode, LookupNode, Node, TargetMeanNode
from pitjoin.rules.timing import ResolvedTable, TimedSource, columns_of
from pitjoin.specs.made import Union
from pitjoin.specs.quoting import identifier

MOST_COLUMNS = 10
MOST_TABLES = 50
MOST_PAIRS = 500_000
"""Each lookup of an `Enrich` meets every row with its key, so on a busy key only the newest few are followed."""
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Withheld:
    reason: str
    row: Row


@dataclass(frozen=True)
class TracedRows:
    """The rows of one table that a value used, and those that were withheld from it."""

    table: str
    behind: str = ""
    """The made table, or its column, that these rows make."""
    definition: str = ""
    used: Sequence[Row] = ()
    withheld: Sequence[Withheld] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    complete: bool = True
    """False if only the nearest of the rows above it were followed."""


@dataclass(frozen=True)
class Used:
    """Some rows of a table, still to be followed down."""

    table: ResolvedTable
    viewpoint: Viewpoint
    states: States
    readers: Sequence[Node]
    """The nodes that read them."""
    relation: str
    """Has each row's `identity`, and the tick `known_at` at which it was read."""
    complete: bool = True


class Tracer:
    """Works on a plan for one decision that has been run, and whose spine is the relation `spine`."""

    def __init__(self, job: Job, plan: Plan, spine: str, limit: int) -> None:
        self.job, self.plan, self.spine, self.limit = job, plan, spine, limit
        self.binding, self.database, self.relations = job.binding, job.database, plan.relations

    def looked_up(self, node: LookupNode, measures: Measures, lookup: Lookup) -> list[TracedRows]:
        """The rows that a feature or outcome looks up, and then those under them."""
        at = identifier(lookup.at) if measures.ahead is None else TODAY
        asked = self._own_lookup(lookup, measures.of[node][0].bounds, at)
        waits = node in measures.waits and not isinstance(node, LatestNode)
        reasons = replace(self._reasons(node, measures.facts), edges_first=node.is_label, end_is_a_wait=waits)
        rows, used = self._list(reasons, asked, [node], TracedRows(node.source.name))
        per_decision = isinstance(node.source, MadeTable) and node.source.per_decision
        return [rows, *self.under(replace(used, states=measures.facts.states) if per_decision else used)]

    def earlier_labels(self, mean: TargetMeanNode, lookup: Lookup) -> TracedRows:
        asked = self._own_lookup(lookup, lookup.measures[0].bounds, "t")
        found = self.database.arrow(earlier_labels_query(self.binding, mean, lookup, asked, self.limit))
        return _sorted_out(found, TracedRows(mean.row.name))

    def under_own_row(self, node: Node) -> list[TracedRows]:
        """What makes the decision's own row, where the decisions are a made table."""
        rows, table = self.plan.rows, node.row
        if not isinstance(table, MadeTable):
            return []
        own = Viewpoint(rows.label_reading, "labels") if node.is_label else Viewpoint(AS_OF.of_own_row, "decisions")
        viewpoint = replace(own, include_ended=True)
        row = rows.query({"identity": "identity", "known_at": TODAY if node.is_label else "t"}, [rows.chosen])
        return self.under(Used(table, viewpoint, self._states(table, viewpoint), [node], self.database.load(row)))

    def under(self, top: Used) -> list[TracedRows]:
        """Nearest tables first."""
        found: list[TracedRows] = []
        pending = deque([top])
        while pending and len(found) < MOST_TABLES:
            used = pending.popleft()
            if isinstance(used.table, MadeTable):
                for rows, below in (*self._inputs(used, used.table), *self._lookups(used, used.table)):
                    found += [rows] if rows.counts else []
                    pending += [below] if rows.used else []
        return found

    def _inputs(self, used: Used, table: MadeTable) -> Iterator[tuple[TracedRows, Used]]:
        """The rows that an `Enrich` or a `Union` passes on."""
        asked = self._asked(f"SELECT {aliased(asking(['identity'], 'known_at', 'known_at'))} FROM {used.relation}")
        for index, below in enumerate(table.passed_on):
            states = self._states(below, used.viewpoint, self._read(used.readers, below))
            part = index if isinstance(table.spec, Union) else None
            reasons = Reasons(self.binding, below, used.viewpoint, states, None, part, self._shown(below, states))
            heading = TracedRows(below.name, table.name, f"The rows that `{table.name}` takes from `{below.name}`.")
            yield self._list(reasons, asked, used.readers, replace(heading, complete=used.complete))

    def _lookups(self, used: Used, table: MadeTable) -> Iterator[tuple[TracedRows, Used]]:
        """The rows in each group of a `Rollup`, and those that each column of an `Enrich` looks up."""
        resolved = self.job.resolved
        needed = [n for n in table.nodes if any(n in resolved.traced(reader).made for reader in used.readers)]
        if groups := table.groups:
            (measures, _), *_ = self.relations.stages[used.states.relation].lookups
            # A decision's own group has its first day, and then only the days that are over.
            by_day = used.viewpoint.reading.own_row and any(map(self.binding.is_daily, table.bases))
            end = {"end": f"later(greatest(used_at, {used.states.event}), 1)"} if by_day else {}
            asked = self._asked_by(used, asking(measures.keys, "used_at", "used_at", **end))
            definition = f"The rows of `{groups.source.name}`{filtering(groups)} in the groups of `{table.name}`."
            heading = TracedRows(groups.source.name, table.name, definition, complete=used.complete)
            yield self._list(self._reasons(groups, measures.facts), asked, [groups, *needed], heading)
            return
        for node in (node for node in needed if isinstance(node, LookupNode)):
            stage, measures, lookup = self._stage(used, node)
            asked = self._asked_by(used, self._added_lookup(node, stage, measures, lookup), node.name)
            reasons = replace(self._reasons(node, measures.facts), edges_first=not table.per_decision)
            most = max(MOST_PAIRS // (self.database.value(reasons.busiest_key(asked)) or 1), 1)
            complete = used.complete and self._count(asked) <= most
            heading = TracedRows(
                node.source.name, f"{table.name}.{node.name}", define(node, resolved), complete=complete
            )
            yield self._list(reasons, f"(FROM {asked} WHERE asker <= {most})", [node], heading)

    def _count(self, relation: str) -> int:
        return int(self.database.value(f"SELECT count(*) FROM {relation}"))

    def _own_lookup(self, lookup: Lookup, bounds: Bounds, at: str) -> str:
        window = edges(bounds, identifier(lookup.at), {name: identifier(name) for name in bounds.columns})
        return self._asked(
            f"SELECT {aliased(asking(map(identifier, lookup.keys), at, 't', *window))} FROM {self.spine}"
        )

    def _added_lookup(self, node: LookupNode, stage: Stage, measures: Measures, lookup: Lookup) -> dict[str, str]:
        """The lookup that a row of an `Enrich` makes. Its `t` is its event, or else the decision."""
        binding, tick = self.binding, {"t": "t", **stage.fields}
        keys = (binding.term(node.row, key.decision, column).as_key(binding.key_type(node, key)) for key in node.keys)
        return asking(keys, tick[lookup.at], "t", *edges(measures.of[node][0].bounds, tick[lookup.at], tick))

    def _stage(self, used: Used, node: LookupNode) -> tuple[Stage, Measures, Lookup]:
        """Where an added column was computed for these rows."""
        own, lags = self.relations.stages.get(used.states.relation), used.viewpoint.waiting(node.own_lag).own_lags
        return next(
            (stage, measures, lookup)
            for stage in ([own] if own else self.relations.stages.values())
            for measures, lookup in stage.lookups
            if node in measures.of and (own or measures.facts.viewpoint.own_lags == lags)
        )

    def _asked_by(self, used: Used, lookup: Mapping[str, str], added: str = "") -> str:
        """The lookups that the used rows made. A row made none for a column `added` that was not yet known."""
        states = used.states.not_before(used.states.clocks[added]) if added in used.states.clocks else used.states
        interval = {"visible_from": states.visible_from, "visible_until": states.visible_until}
        step = fill(
            "explain_states", rows=states.rows, used=used.relation, identity=states.extras["identity"], **interval
        )
        return self._asked(replace(states, steps={**states.steps, "used_states": step}).query(lookup))

    def _asked(self, lookups: str) -> str:
        """Stores the distinct rows of a query, numbered from the newest."""
        numbered = "SELECT row_number() OVER (ORDER BY asked_near DESC) AS asker, *"
        return self.database.load(f"{numbered} FROM (SELECT DISTINCT * FROM ({lookups}))")

    def _reasons(self, node: LookupNode, facts: Facts) -> Reasons:
        table, viewpoint = node.source, facts.viewpoint
        if isinstance(table, MadeTable) and table.per_decision:
            return Reasons(self.binding, table, viewpoint, self._with_unpaired(table, facts), node)
        states = self._states(table, viewpoint, columns_read(facts.nodes if not node.matches_row else [node]))
        return Reasons(self.binding, table, viewpoint, states, node, more_columns=self._shown(table, states))

    def _list(
        self, reasons: Reasons, asked: str, readers: Sequence[Node], heading: TracedRows
    ) -> tuple[TracedRows, Used]:
        found = self.database.arrow(reasons.query(asked, self.limit, several=self._count(asked) > 1))
        used = found.filter(pc.equal(found["reason"], USED)).select(["identity", "known_at"])
        rows, relation = _sorted_out(found, heading), self.database.register(self.database.new_name(), used)
        complete = heading.complete and len(rows.used) == rows.counts.get(USED, 0)
        return rows, Used(reasons.table, reasons.viewpoint, reasons.states, readers, relation, complete)

    def _states(self, table: ResolvedTable, viewpoint: Viewpoint, columns: Sequence[str] = ()) -> States:
        """A made table has been computed already: it comes with what it is grouped by, and all that was wanted."""
        if isinstance(table, MadeTable):
            by = [node.name for node in table.nodes if table.groups and isinstance(node, ComputedNode)]
            columns = list(dict.fromkeys((*by, *self.relations.wanted(table, viewpoint))))
        return self.relations.states(table, viewpoint, columns)

    def _with_unpaired(self, table: MadeTable, facts: Facts) -> States:
        """A table made at the decision holds only the rows in view. This adds the others, with no added columns."""
        paired = facts.states
        rows = source_states(self.relations, table, facts.viewpoint, self.relations.wanted(table, facts.viewpoint))
        if paired.relation == rows.relation:
            return paired
        unpaired = f"{rows.extras['identity']} NOT IN (SELECT identity FROM {identifier(paired.relation)})"
        others = rows.query({**rows.fields, "visible_until": rows.visible_until}, [unpaired])
        name = self.database.new_name()
        both = f"({paired.query(paired.fields)}) UNION ALL BY NAME ({others})"
        self.database.run(f"CREATE TEMP VIEW {identifier(name)} AS {both}")
        return paired.stored_in(name)

    def _read(self, readers: Sequence[Node], table: ResolvedTable) -> list[str]:
        reads = (read for node in readers for read in self.job.resolved.reads(node))
        return [read.column for read in reads if read.source is table]

    def _shown(self, table: ResolvedTable, states: States) -> list[str]:
        """In a source's own order: its ids, its clocks, what is read, and other columns while there is space."""
        if not isinstance(table, TimedSource):
            return []
        own = {*columns_of(*table.record, *table.times, *table.clock_times(states.values)), *states.values}
        others = [name for name in self.binding.columns[table] if name not in own][: max(MOST_COLUMNS - len(own), 0)]
        return [name for name in self.binding.columns[table] if name in own or name in others]


def _sorted_out(found: pa.Table, heading: TracedRows) -> TracedRows:
    """Splits the answer of a reasons query into used and withheld rows."""
    names = [name for name in found.column_names if name.startswith("row.") and name != "row."]
    listed = {
        row["row_id"]: Withheld(row["reason"], {name.removeprefix("row."): row[name] for name in names})
        for row in found.to_pylist()
    }
    return replace(
        heading,
        used=[each.row for each in listed.values() if each.reason == USED],
        withheld=[each for each in listed.values() if each.reason != USED],
        counts=dict(zip(found["reason"].to_pylist(), found["total"].to_pylist(), strict=True)),
    )
