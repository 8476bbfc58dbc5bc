"""The first steps of every call that reads data: resolve the spec, open its tables, and bind the two.

Each step gives a frozen value, and carries on with what is still computable, so that all findings come at once.
`builds/execution.py` has the steps that follow.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, get_args

from pitjoin.builds.opening import Opened, open_tables
from pitjoin.engines.local import Engine, LocalRunner
from pitjoin.engines.protocol import Progress, Runner
from pitjoin.findings import Finding, nearest, unusable
from pitjoin.planning.binding import Binding
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import SCORED, Plan
from pitjoin.planning.timing.calendar import macros
from pitjoin.planning.timing.readings import AS_OF, Reading
from pitjoin.planning.typecheck import bind, moment_faults
from pitjoin.rules.faults import Faults
from pitjoin.rules.nodes import LabelNode, Node
from pitjoin.rules.ordering import misordered
from pitjoin.rules.registry import apply_rules
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import TimedSource
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table
lazy from pitjoin.builds.scoring.rows import ScoredRows, decision_moment

FEW_ROWS = 10_000


@dataclass(frozen=True)
class Job:
    """One spec, bound to its open tables."""

    database: Database
    runner: Runner
    opened: Opened
    binding: Binding
    faults: Faults
    selection: Selection = field(default_factory=Selection)
    skipped: frozenset[Node] = frozenset()
    """The labels that the rows to score cannot give."""

    @property
    def resolved(self) -> Resolved:
        return self.binding.resolved

    @property
    def spec(self) -> FeatureSet:
        return self.resolved.spec

    @property
    def tables(self) -> Mapping[TimedSource, Table]:
        return {source: self.opened.tables[source.relation] for source in self.resolved.sources}

    @property
    def findings(self) -> list[Finding]:
        return [*self.faults.findings(), *self.database.warnings]

    @property
    def runnable(self) -> bool:
        """Whether the decisions themselves can be worked out."""
        return self.faults.broken.isdisjoint(self.resolved.choosing)

    @property
    def nodes(self) -> list[Node]:
        """All that can be computed for the decisions."""
        own = set(self.resolved.own_nodes) - self.faults.broken - self.skipped
        return [node for node in self.resolved.ordered if node in own]

    def plan(self, nodes: Iterable[Node] | None = None, reading: Reading = AS_OF) -> Plan:
        return Plan(self.nodes if nodes is None else nodes, self.binding, reading, self.selection)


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
    """A job on this machine. With `whole`, rows that no decision can see are read too."""
    chosen, spec, progress = local_engine(engine), checked(spec), progress or (lambda stage: None)
    with Database(memory_limit, threads) as database:
        progress("opening the sources")
        database.run(macros_for(spec))
        yield start(spec, database, LocalRunner(database, chosen, progress), decisions, at, whole=whole)


def local_engine(engine: str) -> Engine:
    engines: dict[str, Engine] = {name: name for name in get_args(Engine)}
    if engine not in engines:
        raise unusable(f"there is no engine {engine!r:.60}", nearest(str(engine), engines))
    return engines[engine]


def start(
    spec: FeatureSet, database: Database, runner: Runner, decisions: Any, at: date | str | None, *, whole: bool
) -> Job:
    """Resolves, opens and binds. It resolves again after opening: only the columns tell a name from an expression."""
    opened = open_tables(Resolved(spec), database, runner, decisions, trim=not whole and at is None)
    resolved = Resolved(spec, opened.schemas)
    tables = {source: opened.tables[source.relation] for source in resolved.sources}
    faults = apply_rules(resolved).plus(misordered(resolved, {s: table.ranked for s, table in tables.items()}))
    job = Job(database, runner, opened, *bind(faults, tables, database.types, runner.position))
    job = decided_at(job, at) if at is not None and job.runnable else job
    return _scoring(job, opened.scored) if opened.scored and job.runnable else job


def macros_for(spec: FeatureSet) -> str:
    return macros(source.timezone for source in spec.sources)


def decided_at(job: Job, at: date | str) -> Job:
    """Every decision is made at one time, and has no label."""
    resolved, ticks = job.resolved, job.binding.ticks
    when = decision_moment(at, zoned=ticks.zoned)
    faults = moment_faults(ticks, when, resolved.decision_source, "an `at`")
    faults_found = job.faults.plus((resolved.time, fault) for fault in faults)
    return replace(job, faults=faults_found, selection=Selection(at=when), skipped=frozenset(resolved.labels))


def _scoring(job: Job, table: Table) -> Job:
    """The decisions are other rows, made to look like those that the spec was trained on."""
    rows = ScoredRows.of(table, job.binding)
    selection = Selection(SCORED, frozenset(rows.names), job.selection.at, few=table.rows <= FEW_ROWS)
    job.runner.attach(rows.relation, table)
    found = list(rows.faults(job.runner, job.nodes, selection))
    lacking = {node for node, _ in found if isinstance(node, LabelNode)}
    skipped = {label for label in job.resolved.labels if lacking.intersection(job.resolved.label_lineage(label))}
    faults = job.faults.plus((node, fault) for node, fault in found if node not in lacking)
    job = replace(job, faults=faults, selection=selection, skipped=job.skipped | skipped)
    if job.runnable:
        job.runner.define(SCORED, rows.query(job.nodes, selection))
    return job
