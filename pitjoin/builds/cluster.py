"""`build` on Spark: the same job, with its tables spread over a cluster."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, cast

from pyspark.sql import SparkSession

from pitjoin.builds.built import Built, read_built
from pitjoin.builds.job import Job, macros
from pitjoin.builds.manifest import manifest
from pitjoin.checks.evidence import Inspection
from pitjoin.checks.registry import CHECKS
from pitjoin.engines.protocol import Progress, Rows
from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.relations import POSITION
from pitjoin.engines.spark.results import Result
from pitjoin.engines.spark.runner import TO_SCORE, SparkRunner, SparkSpine
from pitjoin.engines.spark.sources import Sources
from pitjoin.engines.spark.tasks import Workshop
from pitjoin.planning.schedules import calendar
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import DECISION_TIME, Node
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.specs.quoting import identifier
from pitjoin.storage.output.folders import replacing_folder, synced
from pitjoin.storage.output.manifest import IN_FOLDER, as_metadata
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.readers.tables import Table
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import thread_count

TASK_MEMORY = "1GB"


class SparkJob(Job):
    runner: SparkRunner
    most_scheduled = 10**11

    def __init__(self, spec: FeatureSet, runner: SparkRunner, decisions: Any, at: date | str | None) -> None:
        self._sources = Sources(runner)
        super().__init__(spec, runner.database, runner, decisions, at, whole=True, opener=self._sources.open)
        self.binding.position = f"source.{identifier(POSITION)}"

    def _open(self, decisions: Any, *, trim: bool) -> tuple[dict[str, Table], Table | None]:
        tables, scored = super()._open(decisions, trim=trim)
        for name, table in tables.items():
            self.runner.relations[name] = self._sources.relation(table).selected(name, f"FROM {table.sql}")
        if scored:
            self.runner.relations[TO_SCORE] = self._sources.relation(scored)
        return tables, scored

    def _inspect(self, inspection: Inspection) -> list[tuple[Node, Fault]]:
        """The checks go side by side, so that their questions share jobs. Each starts afresh after every job."""

        def attempt(number: int) -> tuple[list[tuple[Node, Fault]], Inspection]:
            fresh = replace(inspection, arrivals=[], _numbers=count(number, len(CHECKS)))
            return list(CHECKS[number](fresh)), fresh

        self.runner.progress("checking the data")
        outcomes = self.runner.together([partial(attempt, number) for number in range(len(CHECKS))])
        inspection.arrivals += [arrivals for _, fresh in outcomes for arrivals in fresh.arrivals]
        return [found for findings, _ in outcomes for found in findings]

    def _ask_scored(self, query: str) -> Rows:
        return self.runner.gather(query, TO_SCORE)

    def _schedule(self, relation: str, at: date | None) -> None:
        """Each piece finds its entities; those are brought together, given their periods, and sorted."""
        entities, schedule, runner = self.resolved.decisions[1], self.spec.decisions.schedule, self.runner
        if not schedule:
            return
        source = runner.relation(entities.table.relation, self.binding.together(entities.table, entities.table.record))
        dates = calendar(entities, schedule, self.binding, at)
        known = source.selected("known", dates.known)
        earliest = f"SELECT {', '.join(dates.keys)}, min(first_period) AS first_period FROM known GROUP BY ALL"
        dates = calendar(entities, schedule, self.binding, at, known=earliest)
        merged = known.grouped(runner.cluster, dates.keys, source.pieces)
        size = sum(rows for (rows,) in runner.answer(merged, dates.size))
        self._check_scheduled(size)
        if (pieces := runner.sizes.pieces(size)) > merged.pieces:
            merged = merged.grouped(runner.cluster, dates.keys, pieces)
        order = ", ".join(map(identifier, dict.fromkeys((DECISION_TIME, *(entities.row.schema or ())))))
        rows = replace(merged.selected(relation, dates.rows), rows=size)
        runner.relations[relation] = rows.ordered(runner.cluster, order, pieces)


@contextmanager
def started_on(
    session: SparkSession,
    spec: FeatureSet,
    decisions: Any = None,
    at: date | str | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Iterator[SparkJob]:
    """`memory_limit` and `threads` are for each task."""
    spec, progress = checked(spec), progress or (lambda stage: None)
    with Database(TASK_MEMORY if memory_limit is None else memory_limit) as database:
        progress("opening the sources")
        database.run(macros(spec))
        workshop = Workshop(macros(spec), database.memory_limit, 1 if threads is None else thread_count(threads))
        with Cluster(session, workshop) as cluster:
            yield SparkJob(spec, SparkRunner(cluster, database, progress), decisions, at)


def build_on(job: SparkJob, path: str | os.PathLike[str] | None, began: float) -> Built:
    if path is None:
        result, recorded = _result(job, None)
        result.outlive_the_job()
        return Built(recorded, None, job.findings, time.perf_counter() - began, result.to_arrow, result.to_spark)
    with replacing_folder(path, job.inputs) as folder:
        result, recorded = _result(job, folder)
        write_parquet(folder / IN_FOLDER, result.schema, [], lambda: as_metadata(recorded))
        synced(folder / IN_FOLDER)
    written = Path(path).expanduser().absolute()
    built = Built(recorded, written, job.findings, time.perf_counter() - began, partial(read_built, written, recorded))
    return replace(built, _frame=partial(built.to_spark, job.runner.cluster.session))


def _result(job: SparkJob, folder: Path | None) -> tuple[Result, dict[str, Any]]:
    plan, spine = job.run_checked()
    job.runner.progress("writing" if folder else "counting")
    result = Result(job.runner.cluster, cast(SparkSpine, spine).relation, plan.program, folder)
    job.database.check_unchanged()
    return result, manifest(job, result.schema, result.rows, result.filled)
