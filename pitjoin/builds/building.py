"""`build`: from a spec to its table."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from pitjoin.builds.built import Built, read_built
from pitjoin.builds.execution import execute
from pitjoin.builds.job import started
from pitjoin.builds.manifest import manifest
from pitjoin.engines.protocol import Progress
from pitjoin.engines.spark.session import session_for
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.storage.output.manifest import as_metadata
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.output.writing import check_parquet_name, replacing
lazy from pitjoin.builds.cluster import build_on, started_on


def build(
    spec: FeatureSet,
    path: str | os.PathLike[str] | None = None,
    *,
    decisions: Any = None,
    at: date | str | None = None,
    engine: Literal["auto", "sql", "sweep", "spark"] = "auto",
    memory_limit: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    spark: Any = None,
) -> Built:
    """Validates `spec`, then computes one row for each decision, and writes it to `path` as Parquet if one is given.

    `decisions` are other rows to score, and `at` is one time (or "now") at which to decide them all; history still
    comes from the spec's sources. On any error this raises `PitjoinError` and writes nothing.

    `engine="spark"` runs on the SparkSession `spark`, or else the active one. `path` is then a folder, and
    `memory_limit` and `threads` are for each task.
    """
    began = time.perf_counter()
    if engine == "spark" or spark is not None:
        session = session_for(spark, engine)
        with started_on(session, spec, decisions, at, memory_limit, threads, progress) as spread:
            return build_on(spread, path, began)
    with started(
        spec, decisions=decisions, at=at, engine=engine, memory_limit=memory_limit, threads=threads, progress=progress
    ) as opened:
        job = replace(opened, selection=replace(opened.selection, positions=False))
        if path is None:
            run = execute(job)
            job, tally = run.job, _Tally(run.parts())
            table = pa.concat_tables(tally)
            job.database.check_unchanged()
            recorded = manifest(job, tally.schema, tally.rows, tally.filled)
            return Built(recorded, None, job.findings, time.perf_counter() - began, lambda: table)
        with replacing(path, job.opened.inputs) as temporary:
            check_parquet_name(path)
            run = execute(job)
            job, tally = run.job, _Tally(run.parts())
            if progress:
                progress("writing")
            describe = cache(lambda: manifest(job, tally.schema, tally.rows, tally.filled))
            write_parquet(temporary, tally.schema, tally, lambda: as_metadata(describe()), job.database.threads)
            job.database.check_unchanged()
        recorded, written = describe(), Path(path).expanduser().absolute()
        return Built(
            recorded, written, job.findings, time.perf_counter() - began, partial(read_built, written, recorded)
        )


class _Tally:
    """Counts rows and filled values as the parts go by."""

    def __init__(self, parts: Iterator[pa.Table]) -> None:
        first = next(parts)
        self.schema, self.rows, self._parts = first.schema, 0, chain([first], parts)
        self.filled: Counter[str] = Counter()

    def __iter__(self) -> Iterator[pa.Table]:
        for part in self._parts:
            self.rows += len(part)
            for name, column in zip(part.column_names, part.columns, strict=True):
                self.filled[name] += len(column) - column.null_count
            yield part
