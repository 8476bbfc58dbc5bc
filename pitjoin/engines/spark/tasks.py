"""What happens in an executor: blocks become tables, some work is done on them, and its tables become blocks."""

import gc
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, pairwise
from operator import itemgetter
from uuid import UUID, uuid4

import duckdb
import numpy as np
import pyarrow as pa

import pitjoin
from pitjoin.engines.sweep.arrays import Array, to_arrow
from pitjoin.findings import PitjoinError, unusable
from pitjoin.storage.runtime.database import Database

BLOCKS = pa.schema({"piece": pa.int64(), "slot": pa.string(), "rank": pa.int64(), "bytes": pa.binary()})
"""A piece's blocks for one slot are one table, in the order of their ranks however Spark delivers them."""
_BLOCK_BYTES = 2**20
BATCH_BYTES = 2**22
ROWS = "rows"
"""The slot of a piece's own rows."""

Sent = Iterator[tuple[int, str, pa.Table]]
"""Tables, each with the piece and the slot that it is for."""

_FAILS_ON_DATA = (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError)
_FAILURE = re.compile(r"^\S*TaskError: (\[.*\])$", re.MULTILINE)


@dataclass(frozen=True)
class Sizes:
    """How much one task takes on."""

    rows: int
    """Of a source."""
    lookup_bytes: int
    """The bytes that one part of a lookup may need."""

    @classmethod
    def within(cls, memory_limit: int) -> Sizes:
        return cls(memory_limit // 500, memory_limit * 3 // 10)

    def pieces(self, rows: int) -> int:
        return -(-rows // self.rows) or 1


@dataclass(frozen=True)
class Piece:
    number: int
    tables: dict[str, pa.Table]
    """By slot."""
    database: Database


Work = Callable[[Piece], Sent]


@dataclass(frozen=True)
class TaskConfig:
    """What every task is set up with."""

    macros: str
    memory_limit: int
    threads: int
    version: str = pitjoin.__version__
    build: UUID = field(default_factory=uuid4)
    """Spark would take the same plan over changed files for one that it has cached."""

    def run(self, work: Work, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Does `work` on each piece among the blocks."""
        _freeze_modules()
        try:
            if self.version != pitjoin.__version__:
                versions = f"an executor has pitjoin {pitjoin.__version__}, and the driver has {self.version}"
                raise unusable(versions, "install the same on both")
            for number, blocks in groupby(opened(batches), key=itemgetter(0)):
                with Database(self.memory_limit, self.threads) as database:
                    database.run(self.macros)
                    try:
                        yield from packed(number, work(Piece(number, unpacked(blocks), database)))
                    except _FAILS_ON_DATA as error:
                        raise TaskError(json.dumps([type(error).__name__, str(error), ""])) from None
        except PitjoinError as error:
            raise TaskError(json.dumps([None, error.findings[0].message, error.findings[0].help])) from None


@cache
def _freeze_modules() -> None:
    """PySpark collects garbage after every task. Walking the imported modules took longer than many a task."""
    if "pyspark.worker" in sys.modules:
        gc.freeze()


class TaskError(Exception):
    """Only the text of an error gets through Spark, so this one spells out what the driver should raise."""


def failure_in(report: str) -> Exception | None:
    """The error that a task met, if Spark's report of a failed job tells of one."""
    if not (found := _FAILURE.search(report)):
        return None
    kind, message, help = json.loads(found[1])
    error: Exception = getattr(duckdb, kind)(message) if kind else unusable(message, help)
    return error


Block = tuple[int, str, int, pa.Buffer]


def opened(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    for batch in batches:
        contents = (content.as_buffer() for content in batch["bytes"])
        yield from zip(*(batch[name].to_pylist() for name in ("piece", "slot", "rank")), contents, strict=True)


def unpacked(blocks: Iterable[Block]) -> dict[str, pa.Table]:
    slots = defaultdict(list)
    for _, slot, _, content in sorted(blocks, key=itemgetter(2)):
        if slot:
            slots[slot].append(pa.ipc.open_stream(content).read_all())
    return {slot: pa.concat_tables(tables) for slot, tables in slots.items()}


def packed(sender: int, sent: Sent) -> Iterator[pa.RecordBatch]:
    """Each batch holds a few megabytes of blocks."""
    sink, labels = pa.BufferOutputStream(), []
    for rank, (piece, slot, table) in enumerate(_sliced(sent), sender << 24):
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        labels.append((piece, slot, rank, sink.tell()))
        if sink.tell() > BATCH_BYTES:
            yield _batch(labels, sink.getvalue())
            sink, labels = pa.BufferOutputStream(), []
    if labels:
        yield _batch(labels, sink.getvalue())


def _sliced(sent: Sent) -> Sent:
    for piece, slot, table in sent:
        rows = max(_BLOCK_BYTES * len(table) // max(table.nbytes, 1), 1)
        yield from ((piece, slot, table.slice(first, rows)) for first in range(0, len(table) or 1, rows))


def _batch(labels: list[tuple[int, str, int, int]], contents: pa.Buffer) -> pa.RecordBatch:
    *columns, ends = zip(*labels, strict=True)
    offsets = pa.py_buffer(np.array([0, *ends], np.int32))
    return pa.record_batch(
        [*columns, pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, contents])], schema=BLOCKS
    )


def split_rows(table: pa.Table, pieces: Array, rows: Array | None = None) -> Iterator[tuple[int, pa.Table]]:
    """Gives each of `rows` (by default, all) to its piece, in order. Piece 0 always gets a table, and so the types."""
    if rows is None and not pieces.any():
        yield 0, table
        return
    order = np.argsort(pieces.astype(np.min_scalar_type(pieces.max(initial=0))), kind="stable")
    table, sizes = table.take(to_arrow(order if rows is None else rows[order])), np.bincount(pieces, minlength=1)
    for piece, (first, end) in enumerate(pairwise([0, *sizes.cumsum()])):
        if first < end or piece == 0:
            yield piece, table.slice(first, end - first)
