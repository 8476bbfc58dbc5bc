"""One spec, with its tables open: what every call that reads data starts from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import duckdb
import pyarrow as pa

from pitjoin.builds.opening import Opener, decision_span, hints, open_sources
from pitjoin.builds.scoring.options import Resembling, text_columns
from pitjoin.builds.scoring.rows import SCORED, Scored, decision_moment
from pitjoin.checks.evidence import Arrivals, Inspection
from pitjoin.checks.registry import CHECKS
from pitjoin.engines.local import Engine, LocalRunner
from pitjoin.engines.protocol import Progress, Rows, Runner, Spine
from pitjoin.findings import Code, Finding, PitjoinError, errors, nearest, unusable
from pitjoin.planning.binding import Binding
from pitjoin.planning.decision_rows import DecisionRows, Request
from pitjoin.planning.plan import Plan
from pitjoin.planning.readings import AS_OF, Reading
from pitjoin.planning.schedules import calendar
from pitjoin.planning.templates import fill
from pitjoin.planning.typecheck import fit, moment_misfits
from pitjoin.rules.faults import LEAKS, Fault
from pitjoin.rules.nodes import Node
from pitjoin.rules.registry import apply_rules
from pitjoin.rules.resolution import SCHEDULE, Resolved
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.tables import Table, open_table
from pitjoin.storage.runtime.database import Database, reason

_FAILS_ON_DATA = (duckdb.DataError, duckdb.InvalidInputException, duckdb.BinderException, duckdb.NotSupportedError)


class Job:
    """Gathers findings as it goes, and carries on with what is still computable, so that all come at once."""

    most_scheduled = 200_000_000

    def __init__(
        self,
        spec: FeatureSet,
        database: Database,
        runner: Runner,
        decisions: Any,
        at: date | str | None,
        whole: bool,
        opener: Opener = open_table,
    ) -> None:
        self.spec, self.database, self.runner, self._opener = spec, database, runner, opener
        self.arrivals: list[Arrivals] = []
        self.definitions: dict[str, str] = {}
        """The query behind each relation that is not simply a source."""
        self.tables, self.scored_table = self._open(decisions, trim=not whole and at is None)
        self.resolved = Resolved(spec, {id(s): self.tables[self._bare.timed(s).relation].columns for s in spec.sources})
        self.faults = apply_rules(self.resolved)
        opened = {source: self.tables[source.relation] for source in self.resolved.sources}
        self.sizes = {source: table.rows for source, table in opened.items()}
        types = {source: table.types for source, table in opened.items()}
        self.binding = Binding(self.resolved, types, {s: table.untyped for s, table in opened.items()}, database.types)
        fit(self.binding, self.faults)
        self.request = Request()
        self._unscored: set[Node] = set()
        if self.runnable:
            self._prepare(at)

    @property
    def findings(self) -> list[Finding]:
        return [*self.faults.findings(), *self.database.warnings]

    @property
    def inputs(self) -> list[Path]:
        return [file for table in (*self.tables.values(), self.scored_table) if table for file in table.inputs]

    @property
    def runnable(self) -> bool:
        broken = self.faults.broken()
        return not any(node in broken for node in self.resolved.decisions if node.kind != "keep")

    @property
    def nodes(self) -> list[Node]:
        """All that can be computed."""
        skipped = self.faults.broken() | self._unscored
        return [node for layer in self.resolved.layers for node in layer if node not in skipped]

    def plan(self, nodes: Iterable[Node] | None = None, reading: Reading = AS_OF) -> Plan:
        return Plan(self.nodes if nodes is None else nodes, self.binding, reading, self.request)

    def run_checked(self, *, leaks: bool = False) -> tuple[Plan, Spine]:
        """Computes every column and runs every check. Raises on any error, or with `leaks`, on any but those."""
        result = self.attempt()
        if result is None or any(not (leaks and finding.code in LEAKS) for finding in errors(self.findings)):
            raise PitjoinError(self.findings)
        return result

    def attempt(self) -> tuple[Plan, Spine] | None:
        """None if the decisions themselves cannot be worked out."""
        while self.runnable:
            plan = self.plan()
            try:
                inspection = Inspection(plan, self.runner, self.runner.run(plan.program), self.sizes)
                self.faults.add(self._inspect(inspection))
            except _FAILS_ON_DATA:
                self.database.check_unchanged()
                if not self._blame():
                    raise
            else:
                self.arrivals = inspection.arrivals
                return plan, inspection.spine
        return None

    def _inspect(self, inspection: Inspection) -> list[tuple[Node, Fault]]:
        return [found for check in CHECKS for found in check(inspection)]

    def _blame(self) -> bool:
        """Finds the first part of the spec that fails on the data, by running each alone."""
        suspects = [list(nodes) for _, nodes in groupby(self.nodes, key=lambda node: (node.kind, node.declared))]
        for nodes in ([], *(nodes for nodes in suspects if nodes[0].kind not in ("source", "time", "where"))):
            try:
                self.runner.run(self.plan(nodes).program)
            except _FAILS_ON_DATA as error:
                help = (
                    "guard the expression with TRY(...) or CASE; for a sum too large for BIGINT, cast to DECIMAL(38,0)"
                )
                fault = Fault(Code.INVALID_EXPRESSION, f"fails on the data: {reason(error)}", help)
                culprits = nodes or [node for node in self.resolved.decisions if node.kind != "keep"][-1:]
                self.faults.add((node, fault) for node in culprits)
                return True
        return False

    def _open(self, decisions: Any, *, trim: bool) -> tuple[dict[str, Table], Table | None]:
        bare = self._bare = Resolved(self.spec)
        own = bare.timed(self.spec.decisions.source)
        try:
            tables, scored = self._open_own(own, decisions)
            others = [source for source in bare.sources if source is not own]
            remote = trim and not self.spec.decisions.schedule and any(source.spec.is_url for source in others)
            span = decision_span(self.database, bare, scored or tables[own]) if remote else None
            tables |= open_sources(self.database, bare, others, span, self._opener)
        except PitjoinError as error:
            raise PitjoinError([*error.findings, *apply_rules(bare).findings()]) from None
        for source, table in tables.items():
            self.database.run(f"CREATE TEMP VIEW {identifier(source.relation)} AS FROM {table.sql}")
        return {source.relation: table for source, table in tables.items()}, scored

    def _open_own(self, own: TimedSource, decisions: Any) -> tuple[dict[TimedSource, Table], Table | None]:
        """Scoring can do without the training rows, unless a feature reads their history."""
        trained = None
        try:
            trained = open_sources(self.database, self._bare, [own], None, self._opener)[own]
        except PitjoinError:
            read = any(
                node.source is own or node.kind == "TargetMean" for node in self._bare.nodes if node.kind != "source"
            )
            if decisions is None or read:
                raise
        if trained and decisions is None:
            return {own: trained}, None
        needs = hints(self._bare, own, scored=True)
        open_rows = partial(needs.open, self.database, name="decisions", opener=self._opener)
        reader = Resembling(self.database, own.spec, trained, needs.wanted, open_rows)
        scored = reader.open(decisions, text_columns(own.spec, trained))
        return {own: trained or scored}, scored

    def _prepare(self, at: date | str | None) -> None:
        """Makes the relations that the decisions are read from."""
        resolved, binding = self.resolved, self.binding
        when = None if at is None else decision_moment(at, zoned=binding.ticks.zoned)
        if when:
            own = resolved.timed(self.spec.decisions.source)
            self.faults.add(
                (resolved.decisions[0], fault) for fault in moment_misfits(binding.ticks, when, own, "an `at`")
            )
        self.request = Request(at=when)
        if self.scored_table:
            zone, deciding = (
                self.spec.decisions.source.timezone,
                columns_of(resolved.decisions[0].value, resolved.row.event),
            )
            self._score(Scored(self.scored_table, binding.columns[resolved.row], zone, deciding))
        looks_back = any(node.kind == "TargetMean" for node in resolved.features)
        if self.spec.decisions.schedule and self.runnable:
            if looks_back or not self.request.scoring:
                self._schedule(SCHEDULE, None)
            if when and not self.scored_table:
                self._schedule(SCORED, when)
                self.request = Request(SCORED, frozenset(binding.columns[resolved.row]), when)
        if when and resolved.label:
            self._unscored.add(resolved.label)

    def _score(self, scored: Scored) -> None:
        self.request = Request(SCORED, frozenset(scored.names), self.request.at)
        rows = DecisionRows(self.nodes, self.binding, AS_OF, self.request)
        for node in rows.nodes:
            faults = list(scored.faults(self._ask_scored, rows, node))
            if node.kind == "time" and not self.request.at and set(columns_of(node.value)) - set(scored.names):
                advice = "add it, or give `at`, one time for every row"
                faults = [
                    replace(f, help=f"{advice}; {f.help}") if f.code == Code.UNKNOWN_COLUMN else f for f in faults
                ]
            if faults and node.kind == "Label":
                self._unscored.add(node)
            else:
                self.faults.add((node, fault) for fault in faults)
        if self.runnable:
            columns = DecisionRows(self.nodes, self.binding, AS_OF, self.request).columns
            self._define(SCORED, scored.query(columns))

    def _ask_scored(self, query: str) -> Rows:
        return self.database.rows(query)

    def _schedule(self, relation: str, at: date | None) -> None:
        entities, schedule = self.resolved.decisions[1], self.spec.decisions.schedule
        if schedule:
            dates = calendar(entities, schedule, self.binding, at)
            self._check_scheduled(self.database.value(dates.size))
            self._define(relation, dates.rows)

    def _check_scheduled(self, size: int) -> None:
        if size > self.most_scheduled:
            help = "lengthen the period, or build it a stretch at a time"
            raise unusable(f"the schedule has {size:,} rows, and the most is {self.most_scheduled:,}", help)

    def _define(self, relation: str, query: str) -> None:
        self.definitions[relation] = query
        self.runner.define(relation, query)


@contextmanager
def started(
    spec: FeatureSet,
    *,
    decisions: Any = None,
    at: date | str | None = None,
    engine: str = "auto",
    memory_limit: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    whole: bool = False,
) -> Iterator[Job]:
    """With `whole`, rows that no decision can see are read too."""
    engines: dict[str, Engine] = {name: name for name in get_args(Engine)}
    if engine not in engines:
        raise unusable(f"there is no engine {engine!r:.60}", nearest(str(engine), engines))
    spec, progress = checked(spec), progress or (lambda stage: None)
    with Database(memory_limit, threads) as database:
        progress("opening the sources")
        database.run(macros(spec))
        yield Job(spec, database, LocalRunner(database, engines[engine], progress), decisions, at, whole)


def macros(spec: FeatureSet) -> str:
    """What the program's queries call."""
    zoned = any(source.timezone for source in spec.sources)
    return "\n".join([fill("macros"), *[fill("clock_changes")] * zoned])


def result_parts(plan: Plan, spine: Spine) -> Iterator[pa.Table]:
    program = plan.program
    names = [name for name, _ in program.outputs]
    columns = [column for _, column in program.outputs]
    for part in spine.parts([*columns, *program.required]):
        for index in range(len(columns), part.num_columns):
            part = part.filter(part.column(index).is_valid())
        yield pa.Table.from_arrays(part.columns[: len(columns)], names)


def result_table(plan: Plan, spine: Spine) -> pa.Table:
    return pa.concat_tables(result_parts(plan, spine))
