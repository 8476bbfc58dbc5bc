"""Computes what is stale, a batch at a time, and publishes the next version of the table."""

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from pitjoin.builds.execution import Run, execute
from pitjoin.builds.job import Job
from pitjoin.builds.manifest import manifest
from pitjoin.engines.protocol import SPINE, Progress
from pitjoin.planning.decisions.labels import known_column, observed
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.rules.nodes import Node
from pitjoin.specs.quoting import identifier
from pitjoin.updating.batches import WorkBatch, batches_for, take_days
from pitjoin.updating.changes import ChangeCause, Changes
from pitjoin.updating.definitions import node_key, source_key
from pitjoin.updating.evidence import PastRows, Warnings
from pitjoin.updating.folder import Workspace
from pitjoin.updating.parts import Parts, day_name
from pitjoin.updating.reading import NeedsAllFiles
from pitjoin.updating.report import Recomputed, Update
from pitjoin.updating.state import NodeWarning, PeriodFile, State, software
from pitjoin.updating.survey import day_of, on_days

FEWEST_ROWS_AT_ONCE = 100_000
_FIRST_FRACTION = 8
_SECONDS_WORTH_SAVING = 10
"""Each run reads its sources again, so a fill that is quick takes ever more days at once."""
_BYTES_PER_VALUE = 64
"""Of the memory limit: a batch is held as computed, sorted and stored, beside DuckDB and the sweep."""


@dataclass
class Computation:
    changes: Changes
    workspace: Workspace
    progress: Progress
    why: str
    """For when there is nothing stored to go on from."""
    unobserved: dict[str, set[int]] = field(default_factory=dict)

    def into(self, target: Path) -> Update:
        job, before = self.changes.job, self.changes.before
        self.workspace.start_from(self.changes.stored)
        self.unobserved = {name: set(before.unobserved.get(name, ()) if before else ()) for name in self._observed}
        computed, parts = self._run_all()
        warnings = self._warnings.merged(self._recomputed, self._unchanged)
        if self._is_partial and self._warnings.about_sources_differ(warnings):
            raise NeedsAllFiles
        files = parts.finish()
        job.database.check_unchanged()
        state = self._publish(target, parts.schema, files, [])
        shutil.rmtree(self.workspace.checkpoint, ignore_errors=True)
        rows, findings = state.rows, replace(job, faults=job.faults.plus(warnings)).findings
        return Update(
            job.spec.name,
            target,
            sum(rows.values()),
            [*self._past.findings(), *findings],
            seconds=0.0,
            reasons=[reason for cause in self._causes for reason in self._reasons(cause, rows)],
            rows_computed=computed,
            files_written=[name for name in files if name in parts.written],
            changed=bool(parts.written or not before or before.unfinished or before.parts.keys() - files.keys()),
        )

    def _run_all(self) -> tuple[int, Parts]:
        job, stored = self.changes.job, self.changes.stored
        batches = batches_for(job.resolved, self._causes, self.changes.decisions.days)
        pending = {day for batch in batches if batch.is_stored for day in batch.days}
        total, computed, parts = len(pending), 0, None
        for batch in self._in_pieces(batches):
            if batch.is_stored:
                days = " to ".join(dict.fromkeys(map(day_name, (batch.days[-1], batch.days[0]))))
                self.progress(f"computing {days} ({total - len(pending):,} of {total:,} days done)")
            run = self._run(batch)
            table = run.table()
            parts = parts or self._parts(table.schema)
            if not batch.is_stored:
                continue
            for day, old, new in parts.put(batch.days, table, rows=batch.nodes is None):
                self._past.compare(day, old, new)
            self._note_unobserved(run, batch)
            computed, pending = computed + len(table), pending.difference(batch.days)
            is_fill = stored is None or (bool(stored.state.unfinished) and not parts.outdated)
            if pending and is_fill:
                job.database.check_unchanged()
                self._publish(self.workspace.checkpoint, parts.schema, parts.in_order, sorted(pending))
        assert parts
        return computed, parts

    def _in_pieces(self, batches: Sequence[WorkBatch]) -> Iterator[WorkBatch]:
        """Cuts batches to fit in memory, and a fill so that little is lost if it is stopped."""
        job, stored = self.changes.job, self.changes.stored
        most = job.database.memory_limit // _BYTES_PER_VALUE // len(job.resolved.own_nodes)
        is_fill = stored is None or stored.state.unfinished
        rows = max(sum(self._sizes.values()) // _FIRST_FRACTION, FEWEST_ROWS_AT_ONCE) if is_fill else most
        for batch in batches:
            days = batch.days
            while True:
                began, taken = time.perf_counter(), take_days(days, self._sizes, min(rows, most))
                yield replace(batch, days=taken)
                rows *= 2 if time.perf_counter() - began < _SECONDS_WORTH_SAVING else 1
                if not (days := days[len(taken) :]):
                    break

    def _run(self, batch: WorkBatch) -> Run:
        job, chosen = self.changes.job, set(batch.days)
        runs = [list(days) for is_chosen, days in groupby(self.changes.days, chosen.__contains__) if is_chosen]
        wanted = set(job.nodes if batch.nodes is None else job.resolved.lineage(batch.nodes))
        selection = on_days(job, ((days[0], days[-1]) for days in runs))
        run = execute(replace(job, selection=selection, skipped=frozenset(job.nodes) - wanted))
        if self._is_partial and batch.nodes is None and not run.spine.rows:
            raise NeedsAllFiles  # a check that is about every decision needs one to go by
        self._warnings.add(run)
        return run

    def _parts(self, schema: pa.Schema) -> Parts:
        stored, threads = self.changes.stored, self.changes.job.database.threads
        if stored is None:
            return Parts(self.workspace.parts, schema, self._ids, {}, set(), (), threads)
        files = {name: part for name, part in stored.state.parts.items() if name not in stored.damaged}
        replaced = {name for name, node in self._columns.items() if node in self.changes.redefined}
        is_same = not replaced and [column["name"] for column in stored.manifest["columns"]] == schema.names
        return Parts(
            self.workspace.parts, schema, self._ids, files, set() if is_same else set(files), replaced, threads
        )

    def _note_unobserved(self, run: Run, batch: WorkBatch) -> None:
        job = run.job
        for label in (
            label for label in job.resolved.labels if label in run.plan.nodes and label.name in self._observed
        ):
            known = identifier(known_column(label))
            waiting = f"{known} < {NEVER} AND NOT ({observed(job.binding, label, known)})"
            query = f"SELECT DISTINCT {day_of(job, 't')} FROM {SPINE} WHERE {waiting}"
            self.unobserved[label.name].difference_update(batch.days)
            self.unobserved[label.name].update(day for (day,) in run.spine.gather(query, ["t", known_column(label)]))

    def _publish(self, target: Path, schema: pa.Schema, files: dict[str, PeriodFile], unfinished: list[int]) -> State:
        changes, job = self.changes, self.changes.job
        warnings = self._warnings.merged(self._recomputed, self._unchanged)
        records = {source: survey.record for source, survey in changes.surveys.items()}
        state = State(
            inputs_hash=None if unfinished else changes.inputs.hash,
            software=software(),
            updated_on=changes.inputs.listed_on,
            parts=files,
            unfinished=unfinished,
            definitions=changes.definitions,
            observed_until=changes.observed_until,
            unobserved={name: sorted(days) for name, days in self.unobserved.items()},
            inputs={source_key(source.spec): record for source, record in records.items()},
            decisions=changes.decisions,
            midnight_clocks=changes.midnight_clocks,
            warnings=[NodeWarning(node=node_key(n), code=f.code, says=f.says, help=f.help) for n, f in warnings],
            text_warnings=bool(job.database.warnings),
        )
        filled = {name: sum(part.filled[i] for part in files.values()) for i, name in enumerate(schema.names)}
        recorded = manifest(replace(job, faults=job.faults.plus(warnings)), schema, sum(state.rows.values()), filled)
        recorded["sources"] = {source.name: record.fingerprint for source, record in records.items()}
        self.workspace.publish(target, schema, recorded, state)
        return state

    def _reasons(self, cause: ChangeCause, rows: dict[int, int]) -> Iterator[Recomputed]:
        """Whole rows, features and labels each reach over days of their own."""
        whole = cause.stale.get(self.changes.job.resolved.time, frozenset())
        stale = {name: days for name, node in self._columns.items() if (days := cause.stale.get(node, whole) - whole)}
        kinds = ([n for n in stale if self._columns[n].is_label == is_label] for is_label in (False, True))
        groups = [(None, whole), *((names, frozenset().union(*map(stale.__getitem__, names))) for names in kinds)]
        covered = frozenset().union(*(c.stale.get(self.changes.job.resolved.time, ()) for c in self._causes))
        for names, days in groups:
            if days := days if names is None else days - covered:
                total = sum(rows.get(day, 0) for day in days)
                yield Recomputed(cause.says, day_name(min(days)), day_name(max(days)), total, names)

    @cached_property
    def _causes(self) -> list[ChangeCause]:
        if self.changes.stored:
            return self.changes.causes
        return [ChangeCause(self.why, dict.fromkeys(self.changes.job.resolved.own_nodes, frozenset(self.changes.days)))]

    @cached_property
    def _sizes(self) -> dict[int, int]:
        """About how many decisions each day has."""
        job, before = self.changes.job, self.changes.before
        counts = {day: count for day, (count, _) in self.changes.decisions.days.items()}
        each = max(before.rows.values(), default=0) if before and job.resolved.entities else 0
        each = each or _entities(job)
        return {day: count * each for day, count in counts.items()}

    @cached_property
    def _columns(self) -> dict[str, Node]:
        return {name: node for name, (node, _) in self.changes.plan.written.items()}

    @cached_property
    def _ids(self) -> list[str]:
        return [name for name in self.changes.plan.ids if self._columns[name] not in self.changes.redefined]

    @cached_property
    def _past(self) -> PastRows:
        stored, redefined = self.changes.stored, self.changes.redefined
        held = {column["name"] for column in stored.manifest["columns"]} if stored else set()
        features = [n for name, n in self._columns.items() if n.feature and name in held and n not in redefined]
        return PastRows(self._ids, features, self._causes, stored.state.updated_on if stored else 0)

    @cached_property
    def _warnings(self) -> Warnings:
        return Warnings(self.changes.job, self.changes.before.warnings if self.changes.before else ())

    @cached_property
    def _recomputed(self) -> set[Node]:
        """The nodes that are stale on every day."""
        every = set(self.changes.days)
        nodes = {node for cause in self._causes for node in cause.stale}
        return {n for n in nodes if every <= frozenset().union(*(cause.stale.get(n, ()) for cause in self._causes))}

    @cached_property
    def _unchanged(self) -> set[Node]:
        """The nodes that nothing makes stale, and the sources that neither changed nor have such a node over them."""
        resolved, stale = self.changes.job.resolved, {node for cause in self._causes for node in cause.stale}
        read = {source for node in stale for source in resolved.sources_under.get(node, ())}
        same = [s for s, survey in self.changes.surveys.items() if not survey.touched and s not in read]
        return {*resolved.own_nodes, *(resolved.declarations[source] for source in same)} - stale

    @property
    def _observed(self) -> list[str]:
        return list(self.changes.observed_until)

    @property
    def _is_partial(self) -> bool:
        return any(survey.is_partial for survey in self.changes.surveys.values())


def _entities(job: Job) -> int:
    """How many decisions there are at one time of a schedule, at most; 1 where each is a row of a table."""
    plan = job.plan([])
    if plan.scheduled is None:
        return 1
    known = plan.scheduled.known.relation
    steps = plan.relations.steps
    job.runner.prepare(steps[: [step.name for step in steps].index(known) + 1])
    return int(job.database.value(f"SELECT count(*) FROM {identifier(known)}"))
