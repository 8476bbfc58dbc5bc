"""`build` on Spark: the same job, with its tables spread over a cluster."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, cast

from pyspark.sql import SparkSession

from pitjoin.builds.built import Built, read_built
from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, macros_for, start
from pitjoin.builds.manifest import manifest
from pitjoin.engines.protocol import Progress
from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.results import Result
from pitjoin.engines.spark.runner import SparkRunner
from pitjoin.engines.spark.spines import SparkSpine
from pitjoin.engines.spark.tasks import TaskConfig
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.output.folders import replacing_folder, synced
from pitjoin.storage.output.manifest import IN_FOLDER, as_metadata
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import thread_count

TASK_MEMORY = "1GB"


@contextmanager
def started_on(
    session: SparkSession,
    spec: FeatureSet,
    decisions: Any = None,
    at: date | str | None = None,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Iterator[Job]:
    """`memory_limit` and `threads` are for each task."""
    spec, progress = checked(spec), progress or (lambda stage: None)
    with Database(TASK_MEMORY if memory_limit is None else memory_limit) as database:
        progress("opening the sources")
        database.run(macros_for(spec))
        config = TaskConfig(macros_for(spec), database.memory_limit, 1 if threads is None else thread_count(threads))
        with Cluster(session, config) as cluster:
            yield start(spec, database, SparkRunner(cluster, database, progress), decisions, at, whole=True)


def build_on(job: Job, path: str | os.PathLike[str] | None, began: float) -> Built:
    if path is None:
        job, result, recorded = _result(job, None)
        result.outlive_the_job()
        return Built(recorded, None, job.findings, time.perf_counter() - began, result.to_arrow, result.to_spark)
    with replacing_folder(path, job.opened.inputs) as folder:
        job, result, recorded = _result(job, folder)
        write_parquet(folder / IN_FOLDER, result.schema, [], lambda: as_metadata(recorded))
        synced(folder / IN_FOLDER)
    written = Path(path).expanduser().absolute()
    built = Built(recorded, written, job.findings, time.perf_counter() - began, partial(read_built, written, recorded))
    return replace(built, _frame=partial(built.to_spark, cast(SparkRunner, job.runner).cluster.session))


def _result(job: Job, folder: Path | None) -> tuple[Job, Result, dict[str, Any]]:
    run, runner = execute(job), cast(SparkRunner, job.runner)
    runner.progress("writing" if folder else "counting")
    result = Result(runner.cluster, cast(SparkSpine, run.spine).relation, run.plan.program, folder)
    job.database.check_unchanged()
    return run.job, result, manifest(run.job, result.schema, result.rows, result.filled)
