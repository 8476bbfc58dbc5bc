"""The finished table: counted where it lies, and written by the executors as one Parquet file for each piece."""

from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.frames import to_frame
from pitjoin.engines.spark.relations import Relation, ask
from pitjoin.engines.spark.tasks import ROWS, Piece, opened, unpacked
from pitjoin.findings import unusable
from pitjoin.planning.steps import Program
from pitjoin.storage.output.folders import part_name, synced
from pitjoin.storage.output.row_groups import write_parquet


class Result:
    def __init__(self, cluster: Cluster, spine: Relation, program: Program, folder: Path | None) -> None:
        self._cluster, self._spine, self._finish = cluster, spine, partial(_finished, program)
        (summaries,) = ask(cluster, [(spine, partial(_write, program, folder))])
        self.schema = summaries[0].schema
        self.rows = sum(each.rows for each in summaries.values())
        self.filled = {name: sum(each.filled[name] for each in summaries.values()) for name in self.schema.names}
        if folder and not all((folder / part_name(piece)).is_file() for piece in summaries):
            raise unusable("the driver cannot see what the executors wrote", _SHARED)

    def outlive_the_job(self) -> None:
        """It then stays on the executors until the session ends, or its cache is cleared."""
        self._cluster.kept = [frame for frame in self._cluster.kept if frame is not self._spine.frame]

    def to_arrow(self) -> pa.Table:
        spine = unpacked(opened(self._cluster.collect([self._spine.frame]).to_batches()))[ROWS]
        return self._finish(spine)

    def to_spark(self) -> DataFrame:
        return to_frame(self._spine.frame, self._finish, self.schema)


_SHARED = "write to a folder that every executor has under the same path, or use to_spark().write"


@dataclass(frozen=True)
class _PieceSummary:
    schema: pa.Schema
    rows: int
    filled: dict[str, int]


def _finished(program: Program, spine: pa.Table) -> pa.Table:
    table = pa.table({name: spine[column] for name, column in program.outputs})
    known = [spine[name].is_valid() for name in program.required]
    return table.filter(reduce(pc.and_, known)) if known else table


def _write(program: Program, folder: Path | None, piece: Piece) -> _PieceSummary:
    table = _finished(program, piece.tables[ROWS])
    if folder:
        attempt = folder.with_name(uuid4().hex)  # a task that dies leaves its half outside the folder
        try:
            write_parquet(attempt, table.schema, [table], dict)
            synced(attempt).replace(folder / part_name(piece.number))
        except OSError as error:
            raise unusable(f"an executor cannot write the output: {error.strerror or error}", _SHARED) from None
    return _PieceSummary(
        table.schema, len(table), {name: len(table) - table[name].null_count for name in table.column_names}
    )
