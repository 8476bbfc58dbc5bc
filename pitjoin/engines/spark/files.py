"""Parquet files that every executor can reach. Tasks read their own rows with DuckDB, so no type goes through Spark."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.relations import POSITION, Relation
from pitjoin.engines.spark.tasks import Piece
from pitjoin.findings import unusable
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import Files, sql_paths
from pitjoin.storage.readers.parquet.reading import conversions
from pitjoin.storage.readers.partitions import partition_values, scan, typed_list
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.tables import Table

_ROW = "file_row_number"


@dataclass(frozen=True)
class _Slice:
    path: Path
    rows: range
    start: int
    """The position of its first row in the whole table."""
    folders: Mapping[str, str | None]
    """The columns that the names of its folders give."""


def is_read_in_place(table: Table) -> bool:
    return bool(table.files) and "read_parquet(" in table.sql


def from_files(cluster: Cluster, request: ReadRequest, table: Table, name: str, most_rows: int) -> Relation:
    """The driver reads only the footers."""
    database, files = request.database, Files.find(request.options.data, any_extension=bool(request.options.format))
    sizes = dict(database.rows(f"SELECT file_name, num_rows FROM parquet_file_metadata({sql_paths(files.paths)})"))
    folders = {
        column: _typed(request, column, [*texts.values()]) for column, texts in partition_values(files, ()).items()
    }
    count = -(-table.rows // most_rows) or 1
    each = -(-table.rows // count) or 1
    pieces: list[list[_Slice]] = [[] for _ in range(count)]
    start = 0
    for number, path in enumerate(files.paths):
        values = {column: texts[number] for column, texts in folders.items()}
        for rows in _cut(start, sizes[str(path)], each):
            pieces[(start + rows.start) // each].append(_Slice(path, rows, start + rows.start, values))
        start += sizes[str(path)]
    table.check_unchanged()
    return Relation(name, cluster.blank(count), count, table.rows, partial(_read, pieces, dict(table.types)))


def _typed(request: ReadRequest, column: str, texts: Sequence[str | None]) -> list[str | None]:
    """In a spelling that a cast understands."""
    return [text for (text,) in request.database.rows(f"SELECT unnest({typed_list(request, column, texts)})::VARCHAR")]


def _cut(start: int, size: int, each: int) -> Iterator[range]:
    """A file's rows, cut wherever their position in the whole table is a multiple of `each`."""
    for first in range(-(start % each), size, each) if size else ():
        yield range(max(first, 0), min(first + each, size))


def _read(pieces: Sequence[Sequence[_Slice]], types: Mapping[str, str], piece: Piece) -> str:
    nothing = {name: f"NULL::{type}" for name, type in {**types, POSITION: "BIGINT"}.items()}
    slices = [_select(each, types, piece) for each in pieces[piece.number]]
    return _united(slices) if slices else f"SELECT {aliased(nothing)} LIMIT 0"


def _united(queries: Sequence[str]) -> str:
    """Balanced, since DuckDB bounds the depth of a query."""
    half = len(queries) // 2
    return f"({_united(queries[:half])}) UNION ALL ({_united(queries[half:])})" if half else queries[0]


def _select(own: _Slice, types: Mapping[str, str], piece: Piece) -> str:
    if not own.path.is_file():
        raise unusable(f"an executor cannot see {own.path}", "put it where every executor has it, under that path")
    rows = scan("read_parquet", [own.path], ", can_have_nan = true", {})
    stored = {name.lower() for name in piece.database.types(f"FROM {rows}")}
    converted = {name.lower(): sql for name, sql in conversions(pq.read_metadata(own.path)).items()}
    if _ROW in stored:  # it hides DuckDB's own
        rows, number = f'(SELECT *, row_number() OVER () - 1 AS "pitjoin.row" FROM {rows})', '"pitjoin.row"'
    else:
        number = _ROW

    def value(name: str) -> str:
        if name.lower() in converted:
            return converted[name.lower()]
        text = own.folders.get(name)
        return f"file.{identifier(name)}" if name.lower() in stored else "NULL" if text is None else literal(text)

    columns = {name: f"CAST({value(name)} AS {type})" for name, type in types.items()}
    columns[POSITION] = f"file.{number} + {own.start - own.rows.start}"
    wanted = f"file.{number} >= {own.rows.start} AND file.{number} < {own.rows.stop}"
    return f"SELECT {aliased(columns)} FROM {rows} AS file WHERE {wanted}"
