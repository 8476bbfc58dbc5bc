"""A plan, compiled once for the requests that have certain columns, and then run for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial

from pitjoin.builds.scoring.rows import ScoredRows
from pitjoin.checks.decisions import refusing_conditions
from pitjoin.engines.protocol import SPINE
from pitjoin.engines.sweep.arrays import view
from pitjoin.planning.binding import column
from pitjoin.planning.decisions.from_source import SourceDecisions
from pitjoin.planning.decisions.rows import DecisionRows, Selection
from pitjoin.planning.plan import SCORED, Plan
from pitjoin.planning.stage import Stage
from pitjoin.planning.steps import Lookup, Projection, Publish, Relation, Step, Subprogram, View, reads
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import DECISION_TIME
from pitjoin.serving.dependencies import Dependencies
from pitjoin.serving.history import History
from pitjoin.serving.index import FactIndex, hashable_keys
from pitjoin.serving.measuring import Measurer, Undecided
from pitjoin.serving.spine import AT, AT_RELATION, RequestSpine, Statement, is_plain, typed_rows
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database

REFUSED = "refused"
_NARROW = ("TINYINT", "SMALLINT", "INTEGER")
Action = Callable[[RequestSpine], None]


class RequestPlan:
    """It runs its expressions on `scratch`, a database with no tables, where no statement is ever planned again."""

    def __init__(self, history: History, scratch: Database, columns: frozenset[str], at: date | None) -> None:
        self._history, self._scratch, job = history, scratch, history.held.job
        selection = Selection(SCORED, columns, at, at_tick=AT if at else None)
        self._plan = plan = Plan(job.nodes, job.binding, selection=selection)
        rows = ScoredRows.of(next(iter(job.tables.values())), job.binding)
        self.types = {name: rows.trained[name] for names in rows.needs(job.nodes, selection).values() for name in names}
        """The columns that a request must have."""
        self.outputs = {name: own for name, (node, own) in plan.written.items() if node.feature}
        self._dependencies = dependencies = Dependencies(plan.program)
        self._prelude = [step for step in plan.program.prelude if not dependencies.is_shared(step)]
        steps = [step for step in plan.program.steps if not dependencies.is_shared(step)]
        unindexed = [s for s in (*self._prelude, *steps) if not isinstance(s, Projection) and s not in history.numbers]
        self._relations = {name for step in unindexed for name in reads(step)}
        self.needs_database = bool(unindexed)
        """Whether it makes relations from the held rows, and so must wait for a push to end."""
        self.is_row_for_row = isinstance(plan.rows, SourceDecisions) and not plan.rows.versioned
        """Whether one request's values are the same beside any others."""
        self._actions = list(self._compiled(steps, plan.stage))
        self._inner: dict[str, list[Action]] = {}
        self._decisions: Statement | None = None
        fields = {name: sql for name, sql in plan.stage.fields.items() if name not in ("row", DECISION_TIME)}
        refused = " OR ".join(f"({each}) IS TRUE" for each in refusing_conditions(plan.rows))
        self._query = plan.rows.query({**fields, REFUSED: f"{refused} OR ({plan.rows.chosen}) IS NOT TRUE"}, [])
        self._copies = _copies(plan.rows, fields) if at else None
        if not self._prelude and self._copies is None:
            self._decisions = Statement(scratch.connection, self._query, SCORED, self.types)

    def decide(self, requests: RequestSpine, at: int | None) -> RequestSpine:
        """The first columns of the spine: each decision's tick, keys and own fields."""
        if self.needs_database:
            self._history.make(self._relations)
        if self._copies is not None:
            columns = {name: requests.columns[own] for name, (own, _) in self._copies.items()}
            types = {name: type for name, (_, type) in self._copies.items()}
            return RequestSpine(requests.rows, {"t": [at] * requests.rows, **columns}, {"t": "BIGINT", **types})
        if self._decisions:
            spine = self._decisions.run(requests, at)
        else:
            self._history.held.database.run(f"CREATE OR REPLACE TEMP VIEW {AT_RELATION} AS SELECT {at or 0}::BIGINT")
            self._publish(SCORED, list(self.types), requests)
            for step in self._prelude:
                self._make(step, requests)
            spine = self._read(self._query)
        if not spine.rows or any(spine.columns[REFUSED]):
            raise Undecided
        return spine

    def finish(self, spine: RequestSpine) -> RequestSpine:
        for action in self._actions:
            action(spine)
        return spine

    def _compiled(self, steps: Sequence[Step], stage: Stage) -> Iterator[Action]:
        """Projections wait until something reads them, so that one statement serves many."""
        waiting: list[Projection] = []
        for step in steps:
            if isinstance(step, Projection):
                waiting.append(step)
                continue
            projected = {name for each in waiting for name, _ in each.columns}
            if projected.intersection(step.reads if isinstance(step, Lookup) else projected):
                yield self._projecting(waiting)
                waiting = []
            if isinstance(step, Lookup):
                number, measurer = self._history.numbers.get(step), Measurer(step, self._scratch)
                yield partial(self._look_up, step, number, measurer)
            elif isinstance(step, Publish):
                yield partial(self._publish, step.name, step.columns)
            else:
                yield partial(self._make, step)
        if waiting:
            yield self._projecting(waiting)
        for measures, lookup in stage.lookups:
            if not self._history.held.one_row_each.isdisjoint(measures.facts.table.bases):
                yield partial(self._check_dated_before, lookup)
        tied = [measures.tied_versions for measures, _ in stage.lookups if measures.tied_versions]
        if tied or stage.unfit_keys:
            yield partial(_check, tied, list(stage.unfit_keys))

    def _projecting(self, projections: Sequence[Projection]) -> Action:
        made = [name for each in projections for name, _ in each.columns]
        read = dict.fromkeys(name for each in projections for name in each.reads if name not in made)
        rows = SPINE
        if DECISION_TIME in read:
            rows = f"(SELECT *, {self._plan.stage.fields[DECISION_TIME]} AS {DECISION_TIME} FROM {rows})"
        for projection in projections:
            rows = f"(SELECT {aliased(projection.columns, '*')} FROM {rows})"
        query = f"SELECT {', '.join(map(identifier, made))} FROM {rows}"
        statements: list[Statement] = []

        def project(spine: RequestSpine) -> None:
            if not statements:
                types = {name: spine.types[name] for name in read if name != DECISION_TIME}
                statements.append(Statement(self._scratch.connection, query, SPINE, types))
            spine.add(statements[0].run(spine))

        return project

    def _look_up(self, lookup: Lookup, number: int | None, measurer: Measurer, spine: RequestSpine) -> None:
        history = self._history
        index = FactIndex(history.held.database, lookup, None) if number is None else history.indexes[number]
        spine.add(measurer.run(index, spine))

    def _check_dated_before(self, lookup: Lookup, spine: RequestSpine) -> None:
        if (number := self._history.numbers.get(lookup)) is not None:
            keys = hashable_keys([spine.columns[name] for name in lookup.keys], spine.rows)
            for key, at in zip(keys, spine.columns[lookup.at], strict=True):
                if (view(self._history.indexes[number].find(key)["event"]) > at).any():
                    raise Undecided

    def _make(self, step: Relation, spine: RequestSpine) -> None:
        if isinstance(step, View):
            self._history.held.runner.create(step)
        elif isinstance(step, Subprogram):
            if step.name not in self._inner:
                stage = self._plan.relations.stages[step.name]
                self._inner[step.name] = list(self._compiled(step.program.steps, stage))
            inner = self._read(step.program.decisions)
            for action in self._inner[step.name]:
                action(inner)
            self._publish(step.name, list(inner.columns), inner)

    def _read(self, query: str) -> RequestSpine:
        database = self._history.held.database
        return RequestSpine.of(database.arrow(query), database.types(query))

    def _publish(self, relation: str, columns: Sequence[str], spine: RequestSpine) -> None:
        held = self._history.held
        given = held.database.register("published", spine.to_arrow(columns))
        held.runner.define(relation, typed_rows(given, {name: spine.types[name] for name in columns}))


def _copies(rows: DecisionRows, fields: Mapping[str, str]) -> dict[str, tuple[str, str]] | None:
    """The column and type of each field, if at a given time every request is a decision and they are all copies."""
    if not isinstance(rows, SourceDecisions) or rows.versioned or rows.event or rows.binding.resolved.where:
        return None
    own = {name: Typed(column(name), type) for name, type in rows.binding.columns[rows.source].items()}
    copies = {value.sql: (name, value.type) for name, value in own.items() if is_plain(value.type)}
    copies |= {value.cast("BIGINT").sql: (name, "BIGINT") for name, value in own.items() if value.type in _NARROW}
    wanted = {name: sql for name, sql in fields.items() if name != "t"}
    return {name: copies[sql] for name, sql in wanted.items()} if copies.keys() >= set(wanted.values()) else None


def _check(tied_versions: Sequence[str], unfit_keys: Sequence[str], spine: RequestSpine) -> None:
    if any(any(spine.columns[name]) for name in tied_versions):
        raise Undecided
    if any(value is not None for name in unfit_keys for value in spine.columns[name]):
        raise Undecided
