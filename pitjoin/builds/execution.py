"""The last steps of a job: compile a plan, run it, and check what it gave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import duckdb
import pyarrow as pa

from pitjoin.builds.job import Job
from pitjoin.builds.opening import hints
from pitjoin.checks.evidence import Arrivals
from pitjoin.checks.registry import apply_checks
from pitjoin.engines.protocol import Spine
from pitjoin.findings import Code, PitjoinError, errors, reason, unusable
from pitjoin.planning.decisions.schedules import Scheduled
from pitjoin.planning.made.relations import Relations
from pitjoin.planning.plan import Plan
from pitjoin.rules.faults import LEAKS, Fault
from pitjoin.rules.nodes import Node
from pitjoin.specs.quoting import identifier
lazy from pitjoin.builds.scoring.rows import ScoredRows
lazy from pitjoin.planning.queries.blocks import FEWER_PAIRS

_FAILS_ON_DATA = (duckdb.DataError, duckdb.InvalidInputException, duckdb.BinderException, duckdb.NotSupportedError)
_GUARD = "guard the expression with TRY(...) or CASE; for a sum too large for BIGINT, cast to DECIMAL(38,0)"


@dataclass(frozen=True)
class Run:
    job: Job
    """With the findings of the run."""
    plan: Plan
    spine: Spine
    arrivals: Sequence[Arrivals] = ()

    def parts(self, columns: Sequence[tuple[str, str]] | None = None) -> Iterator[pa.Table]:
        """The result, in order. `columns` are other names and spine columns to give for the same rows."""
        program = self.plan.program
        names, held = zip(*(columns or program.outputs), strict=True)
        for part in self.spine.parts([*held, *program.required]):
            for index in range(len(held), part.num_columns):
                part = part.filter(part.column(index).is_valid())
            yield pa.Table.from_arrays(part.columns[: len(held)], list(names))

    def table(self, columns: Sequence[tuple[str, str]] | None = None) -> pa.Table:
        return pa.concat_tables(self.parts(columns))


def execute(job: Job, *, leaks: bool = False) -> Run:
    """Computes every column and runs every check. Raises on any error, or with `leaks`, on any but those."""
    job, run = attempt(job)
    if run is None or any(not (leaks and finding.code in LEAKS) for finding in errors(job.findings)):
        raise PitjoinError(job.findings)
    return run


def attempt(job: Job) -> tuple[Job, Run | None]:
    """Runs all that can be run. There is no run if the decisions themselves cannot be worked out."""
    while job.runnable:
        plan = job.plan()
        try:
            _check_schedule_size(job)
            spine = job.runner.run(plan.program)
            found, arrivals = apply_checks(plan, job.runner, spine, job.tables, job.faults.rejected())
        except _FAILS_ON_DATA:
            job.database.check_unchanged()
            _check_readable(job)
            if (blamed := _blame(job)).faults is job.faults:
                raise
            job = blamed
        else:
            job = replace(job, faults=job.faults.plus(found))
            return job, Run(job, plan, spine, arrivals)
    return job, None


def _check_schedule_size(job: Job) -> None:
    entities, schedule, most = job.resolved.entities, job.spec.decisions.schedule, job.runner.most_scheduled
    if not (entities and schedule) or job.selection.scoring:
        return
    scheduled = Scheduled(Relations(job.binding, {"features": [entities]}, prefix="sizing."), entities, schedule)
    size = job.database.value(f"SELECT {scheduled.periods}")
    if size <= most < size * sum(job.tables[source].rows for source in entities.source.bases):
        query, known = scheduled.size, scheduled.known
        job.runner.prepare(scheduled.relations.steps)
        size = sum(rows for (rows,) in job.runner.gather(query, known.relation, known.together))
    if size > most:
        help = "lengthen the period, give it `active`, or build it a stretch at a time"
        raise unusable(f"the schedule has about {size:,} rows, and the most is {most:,}", help)


def _check_readable(job: Job) -> None:
    """Reads the tables with no expression. If that fails, as on a damaged page, no part of the spec is to blame."""
    reads = [(source.relation, table, hints(job.resolved, source)) for source, table in job.tables.items()]
    if scored := job.opened.scored:
        own, *_ = job.resolved.decision_source.bases
        reads.append((ScoredRows.relation, scored, hints(job.resolved, own, scored=True)))
    for relation, table, used in reads:
        if columns := [identifier(name) for name in table.types if name.lower() in used.wanted]:
            job.runner.gather(f"SELECT max(hash({', '.join(columns)})) FROM {identifier(relation)}", relation)


def _blame(job: Job) -> Job:
    """Finds every part of the spec that fails on the data, by halves, and those that others build on first."""
    if error := _failure(job, []):
        return _blamed(job, job.resolved.choosing[-1:], error)
    for layer in job.resolved.layers:
        nodes = set(job.nodes).difference(job.resolved.choosing)
        groups = [list(own) for _, own in groupby((n for n in layer if n in nodes), key=lambda node: node.declared)]
        for culprits, error in _failing(job, groups):
            job = _blamed(job, culprits, error)
    return job


def _failing(job: Job, groups: Sequence[list[Node]], *, known: bool = False) -> list[tuple[list[Node], str]]:
    """With `known`, one of the groups is sure to fail."""
    if not groups:
        return []
    if not known or len(groups) == 1:
        if not (error := _failure(job, [node for group in groups for node in group])):
            return []
        if len(groups) == 1:
            return [(groups[0], error)]
    half = len(groups) // 2
    first = _failing(job, groups[:half])
    return [*first, *_failing(job, groups[half:], known=not first)]


def _failure(job: Job, nodes: Sequence[Node]) -> str | None:
    try:
        job.runner.run(job.plan(nodes).program)
    except _FAILS_ON_DATA as error:
        return reason(error)
    return None


def _blamed(job: Job, nodes: Sequence[Node], error: str) -> Job:
    problem = error.removesuffix(f"; {FEWER_PAIRS}")
    fault = Fault(Code.INVALID_EXPRESSION, f"fails on the data: {problem}", _GUARD if problem == error else FEWER_PAIRS)
    return replace(job, faults=job.faults.plus((node, fault) for node in nodes))
