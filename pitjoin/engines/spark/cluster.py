"""The few things that are asked of Spark. All are DataFrame calls, so they work through Spark Connect too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Self

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pitjoin.engines.spark.tasks import BATCH_BYTES, BLOCKS, TaskConfig, Work, failure_in
from pitjoin.findings import unusable

SCHEMA = "piece long, slot string, rank long, bytes binary"
_BATCH_SETTING = "spark.sql.execution.arrow.maxBytesPerBatch"
LARGEST_PLAN = 400
"""In steps. Spark writes out a plan as a tree, so each step that reads a table twice doubles it."""
_INSTALL = "install pitjoin on every executor, and set PYSPARK_PYTHON to that Python before the session starts"


@dataclass
class Cluster:
    """Its DataFrames hold blocks, and those of one piece lie side by side in one partition."""

    session: SparkSession
    config: TaskConfig
    kept: list[DataFrame] = field(default_factory=list)
    _plan_sizes: dict[DataFrame, int] = field(default_factory=dict)

    def __enter__(self) -> Self:
        """Spark's usual batches of 64 MB double what the JVM spends on passing blocks to Python."""
        self._batch_bytes = self.session.conf.get(_BATCH_SETTING, None)
        self.session.conf.set(_BATCH_SETTING, BATCH_BYTES)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._batch_bytes is None:
            self.session.conf.unset(_BATCH_SETTING)
        else:
            self.session.conf.set(_BATCH_SETTING, self._batch_bytes)
        for frame in reversed(self.kept):
            frame.unpersist()

    def blank(self, pieces: int) -> DataFrame:
        """Pieces that hold nothing, for work that reads its own files."""
        columns = "id AS piece", "'' AS slot", "0L AS rank", "X'' AS bytes"
        return self.session.range(0, pieces, 1, pieces).selectExpr(*columns)

    def sent(self, blocks: pa.Table, pieces: int) -> DataFrame:
        return self.shuffled([self.session.createDataFrame(blocks)], pieces)

    def mapped(self, frame: DataFrame, work: Work) -> DataFrame:
        return self._built_on([frame], frame.mapInArrow(partial(self.config.run, work), SCHEMA))

    def shuffled(self, frames: Sequence[DataFrame], pieces: int) -> DataFrame:
        """Brings each block to its piece."""
        return self._built_on(frames, _united(frames).repartitionById(pieces, F.col("piece").cast("int")))

    def keep(self, frame: DataFrame, level: StorageLevel = StorageLevel.MEMORY_AND_DISK_DESER) -> DataFrame:
        """Stays on the executors once it is computed. What a lost executor held is computed again.

        A plan that has grown too large for the driver is cut here, and a second copy of the rows takes its place.
        """
        if self._plan_sizes.get(frame, 1) > LARGEST_PLAN:
            with explained():
                return frame.localCheckpoint(eager=True, storageLevel=StorageLevel.MEMORY_AND_DISK_2)
        self.kept.append(frame.persist(level))
        return self._built_on([frame, frame], frame)  # Spark holds its first plan beside its final one

    def collect(self, frames: Sequence[DataFrame]) -> pa.Table:
        """One job."""
        with explained():
            return _united(frames).toArrow().cast(BLOCKS)

    def _built_on(self, inputs: Sequence[DataFrame], frame: DataFrame) -> DataFrame:
        self._plan_sizes[frame] = 1 + sum(self._plan_sizes.get(each, 1) for each in inputs)
        return frame


@contextmanager
def explained() -> Iterator[None]:
    """Raises what a task raised, or else Spark's own reason without its stack."""

    try:
        yield
    except (PySparkException, Py4JError) as error:
        report = str(error)
        if failure := failure_in(report):
            raise failure from None
        lines = [line.strip() for line in report.splitlines() if line.strip()]
        for sign in ("ModuleNotFoundError", "PYTHON_VERSION_MISMATCH", "Cannot run program"):
            if cause := next((line for line in lines if sign in line), None):
                raise unusable(f"an executor cannot run pitjoin: {cause[-200:]}", _INSTALL) from error
        raised = [line for line in lines if line.partition(": ")[0].endswith("Error")]
        reason = (raised or [line for line in lines if "An error occurred while calling" not in line] or [report])[0]
        raise unusable(f"Spark failed: {reason[:400]}", "Spark's log has the rest") from error


def _united(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.union(right), frames)
