"""Opens a table for the cluster. The driver keeps its types, its size and its fingerprint, and none of its rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import DataFrame

from pitjoin.engines.spark.cluster import Cluster, explained
from pitjoin.engines.spark.files import from_files, is_read_in_place
from pitjoin.engines.spark.frames import from_frame, narrowed, prototype
from pitjoin.engines.spark.relations import Relation
from pitjoin.engines.spark.tasks import BLOCKS, ROWS, packed
from pitjoin.engines.spark.urls import frame_for
from pitjoin.engines.streams import stream
from pitjoin.findings import PitjoinError
from pitjoin.planning.types import Typed
from pitjoin.specs.data import Data, as_data
from pitjoin.specs.quoting import identifier
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.files import Files, format_by_name
from pitjoin.storage.readers.request import Range, ReadRequest
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table, open_table
from pitjoin.storage.text.clocks import check_local_days

MOST_SENT = 2**30
"""The most bytes of one table that the driver will read and hand out itself."""
_SHOWN = 4
"""A finding shows this many of a row's first columns."""


class Sources:
    def __init__(self, cluster: Cluster, piece_rows: int) -> None:
        self.cluster, self.piece_rows = cluster, piece_rows
        self._opened: dict[object, Table] = {}
        self._relations: dict[str, Relation] = {}

    def relation(self, table: Table) -> Relation:
        """Queries can read each piece of it from `table.sql`."""
        return self._relations[table.sql]

    def open(
        self,
        database: Database,
        data: Any,
        name: str,
        *,
        wanted: Collection[str] | None = None,
        keys: Collection[str] = (),
        clocks: Collection[str] = (),
        between: Mapping[str, Range] | None = None,
    ) -> Table:
        """As `open_table`."""
        hints = None if wanted is None else frozenset(wanted), frozenset(keys), frozenset(clocks)
        request = ReadRequest(database, as_data(data), name, *hints, {})
        if (same := request.key) not in self._opened:
            database.reads_in_place, name = True, database.new_name()
            with explained():
                frame = frame_for(self.cluster.session, request)
                table, relation = self._read(request, name) if frame is None else self._adopt(request, frame, name)
            database.run(f"CREATE TEMP VIEW {identifier(name)} AS FROM {table.sql} LIMIT 0")
            self._opened[same] = replace(table, sql=identifier(name), standalone=None)
            self._relations[identifier(name)] = relation
        return self._opened[same]

    def _adopt(self, request: ReadRequest, frame: DataFrame, name: str) -> tuple[Table, Relation]:
        times = [field.name for field in frame.schema if field.dataType.typeName().startswith(("date", "timestamp"))]
        empty = prototype(narrowed(frame, dict.fromkeys((*request.choose(frame.columns), *times))))
        for field in empty.schema:
            if field.name.lower() in request.clocks and not (pa.types.is_temporal(field.type) or field.type == "null"):
                says = f"the column `{field.name}` of {request.options.shown} is {field.type}, not a time"
                raise request.refusal(says, "convert it in Spark first, as with to_timestamp_ntz")
        table = _opened(request, Data(data=empty))
        relation, digest = from_frame(self.cluster, frame, table.types, name, self.piece_rows)
        places = map(urlsplit, frame.inputFiles())
        files = [Path(unquote(place.path)) for place in places if place.scheme == "file"]
        described = {"data": request.options.shown, "rows": relation.rows, "stamp": digest}
        columns, table = tuple(frame.columns), replace(table, check_clock=partial(_check_clock, request, frame))
        return replace(table, columns=columns, rows=relation.rows, fingerprint=described, inputs=tuple(files)), relation

    def _read(self, request: ReadRequest, name: str) -> tuple[Table, Relation]:
        _check_size(request)
        table = _opened(request, request.options)
        if not is_read_in_place(table):
            return table, self._sent(request, table, name)
        types = {
            column: type
            for number, (column, type) in enumerate(table.types.items())
            if number < _SHOWN or request.wants(column) or Typed("", type).is_time
        }
        table = replace(table, types=types)
        return table, from_files(self.cluster, request, table, name, self.piece_rows)

    def _sent(self, request: ReadRequest, table: Table, name: str) -> Relation:
        """Text, workbooks and databases are typed from all their values, which only one reader can do."""
        blocks: list[pa.RecordBatch] = []
        sizes, size = {}, 0
        for piece, batch in enumerate(stream(request.database, f"FROM {table.sql}", self.piece_rows)):
            if (size := size + batch.nbytes) > MOST_SENT:
                raise _too_large(request)
            blocks += packed(piece, iter([(piece, ROWS, batch)]))
            sizes[piece] = len(batch)
        frame = self.cluster.sent(pa.Table.from_batches(blocks, BLOCKS), len(sizes))
        return Relation(name, frame, len(sizes), table.rows).numbered(sizes)


def _check_clock(request: ReadRequest, frame: DataFrame, source: Source, column: str) -> None:
    """Spark keeps no time zone, so its timestamps may be the midnights of any."""

    def instants(rows: int | None, limit: int) -> list[int]:
        stamps = narrowed(frame, [column]).toDF("stamp")
        ticks = (stamps.limit(rows) if rows else stamps).dropna().selectExpr("unix_micros(stamp)")
        with explained():
            return [tick for (tick,) in ticks.distinct().limit(limit).collect()]

    if any(field.name.lower() == column.lower() and field.dataType.typeName() == "timestamp" for field in frame.schema):
        check_local_days(source, f"{request.options.shown}, column `{column}`", None, instants)


def _check_size(request: ReadRequest) -> None:
    """Spares the driver from reading files that it would then refuse."""
    options = request.options
    if isinstance(options.data, str) and not options.is_url:
        files = Files.find(options.data, any_extension=bool(options.format)).paths
        text = [file for file in files if (options.format or format_by_name(file)) in ("csv", "json")]
        if sum(file.stat().st_size for file in text) > MOST_SENT:
            raise _too_large(request)


def _too_large(request: ReadRequest) -> PitjoinError:
    says = f"{request.options.shown} would be read on the driver, and holds more than {MOST_SENT // 2**20:,} MiB"
    return request.refusal(says, "give it as a Spark DataFrame, or as Parquet with real timestamps")


def _opened(request: ReadRequest, data: Data) -> Table:
    return open_table(
        request.database, data, request.name, wanted=request.wanted, keys=request.keys, clocks=request.clocks
    )
