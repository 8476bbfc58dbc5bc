"""Spark's own DataFrames, as sources and as results."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from pitjoin.engines.spark.cluster import SCHEMA, Cluster
from pitjoin.engines.spark.relations import Relation, ask, size_of, stored_rows
from pitjoin.engines.spark.tasks import ROWS, Piece, Sent, opened, packed, unpacked
from pitjoin.findings import unusable
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.output.folders import table_files
from pitjoin.storage.output.manifest import IN_FOLDER

_ROW_BYTES = 64
"""A piece of wider rows has fewer."""
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.time64("us"): pa.string(),
    pa.time64("ns"): pa.string(),
}


def narrowed(frame: DataFrame, columns: Iterable[str]) -> DataFrame:
    return frame.select(*(f"`{column.replace('`', '``')}`" for column in columns))


def prototype(frame: DataFrame) -> pa.Table:
    """Its columns, with no rows."""
    return _arrow_schema(frame.schema).empty_table()


def from_frame(
    cluster: Cluster, frame: DataFrame, types: Mapping[str, str], name: str, most_rows: int
) -> tuple[Relation, str]:
    """The rows and a digest of them. Spark may give them in another order each time, so two copies are kept."""
    frame = narrowed(frame, types)
    empty = cluster.mapped(cluster.blank(1), partial(_give, prototype(frame)))
    blocks = empty.union(frame.mapInArrow(partial(_pack, most_rows, cluster.config.build), SCHEMA))
    relation = Relation(name, cluster.keep(blocks, StorageLevel.DISK_ONLY_2), 1, 0)
    sizes, digests = ask(cluster, [(relation, size_of), (relation, _digest)])
    relation = replace(relation, read=partial(_unchanged, digests, dict(types))).numbered(sizes)
    return relation, hashlib.sha256(repr(digests).encode()).hexdigest()[:16]


def _give(table: pa.Table, piece: Piece) -> Sent:
    yield piece.number, ROWS, table


def _pack(most_rows: int, build: UUID, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    first = (context.partitionId() << 16) + 1 if context else 1
    return packed(first, _cut(first, most_rows, batches))


def _cut(first: int, most_rows: int, batches: Iterable[pa.RecordBatch]) -> Sent:
    filled, piece = 0, first
    for batch in batches:
        if filled >= most_rows:
            filled, piece = 0, piece + 1
        filled += max(len(batch), batch.nbytes // _ROW_BYTES)
        yield piece, ROWS, pa.Table.from_batches([batch])


def _digest(piece: Piece) -> int:
    rows = f"SELECT hash(row_number() OVER (), hash(*COLUMNS(*))) AS row {stored_rows(piece)}"
    return int(piece.database.value(f"SELECT coalesce(sum(row), 0) FROM ({rows})"))


def _unchanged(digests: Mapping[int, int], types: Mapping[str, str], piece: Piece) -> str:
    if _digest(piece) != digests.get(piece.number):
        changed = "a DataFrame gave other rows, or another order, when Spark computed it again"
        raise unusable(changed, "run again, or save it as a table first")
    columns = {name: f"CAST({identifier(name)} AS {type})" for name, type in types.items()}
    return f"SELECT {aliased(columns)} {stored_rows(piece)}"


def to_frame(blocks: DataFrame, finish: Callable[[pa.Table], pa.Table], schema: pa.Schema) -> DataFrame:
    """The tables that `finish` makes of the pieces."""
    types = spark_schema(schema)
    return blocks.mapInArrow(partial(_unpack, finish, _arrow_schema(types)), types)


def _unpack(
    finish: Callable[[pa.Table], pa.Table], schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for _, blocks in groupby(opened(batches), key=itemgetter(0)):
        yield from finish(unpacked(blocks)[ROWS]).cast(schema).to_batches(max_chunksize=2**16)


def folder_as_frame(session: SparkSession, folder: Path) -> DataFrame:
    """The executors read the files as they wrote them: Spark's own reader refuses some of their types."""
    files = table_files(folder)
    types = spark_schema(pq.read_schema(folder / IN_FOLDER))
    read = partial(_read_files, files, _arrow_schema(types))
    return session.range(0, len(files), 1, len(files)).mapInArrow(read, types)


def _read_files(
    files: Sequence[Path], schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for number in (number for batch in batches for number in batch["id"].to_pylist()):
        yield from (rows.cast(schema) for rows in pq.ParquetFile(files[number]).iter_batches())


def table_as_frame(session: SparkSession, table: pa.Table) -> DataFrame:
    types = spark_schema(table.schema)
    return session.createDataFrame(table.cast(_arrow_schema(types)), types)


def _arrow_schema(types: StructType) -> pa.Schema:
    """With zoned times in UTC, which PySpark 4.1 assumes and later versions must be told."""
    if "timezone" in inspect.signature(to_arrow_schema).parameters:
        return to_arrow_schema(types, timezone="UTC")
    return to_arrow_schema(types)


def spark_schema(schema: pa.Schema) -> StructType:
    fields = [(field.name, _lossless(field.type)) for field in schema]
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


def _lossless(type: pa.DataType) -> pa.DataType:
    """A type that Spark has. Its timestamps stop at microseconds, so nanoseconds become their count since 1970."""
    if pa.types.is_timestamp(type):
        return pa.int64() if type.unit == "ns" else pa.timestamp("us", type.tz)
    if pa.types.is_list(type):
        return pa.list_(_lossless(type.value_type))
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _lossless(field.type)) for field in type])
    return _WIDER.get(type, type)
