"""Reading a query's rows as they come, so that they are never all in memory."""

import json
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from pitjoin.engines.memory import batch_bytes, chunk_bytes, fixed_width
from pitjoin.planning.queries import in_view
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.widths import threads_with_room, together

MOST_ROWS = 2**14
"""How many rows DuckDB is asked for at a time. Each batch costs as much as a few thousand narrow rows do."""
UNBOUNDED_ROWS = 2**10
"""The same for text and lists, whose width is only estimated; or one for each 2 MB of the limit, if that is more."""


def facts_in_view(lookup: Lookup, earliest: int, latest: int) -> str:
    """What goes after FROM to read no more facts than decisions in this span need."""
    return f"(FROM (\n{lookup.facts}\n) WHERE {in_view(lookup, earliest, latest)})"


def stream(database: Database, query: str, rows: int, row_bytes: int | None = None) -> Generator[pa.Table]:
    """One table or more, in order, of at most `rows` and about `batch_bytes`.

    `row_bytes` is the width of what it reads; by default, that of the widest table.
    Nothing else may use `database` meanwhile.
    """
    most_bytes = batch_bytes(database.memory_limit)

    def start() -> pa.RecordBatchReader:
        relation = database.connection.sql(query)
        if all(fixed_width(str(kind)) for kind in relation.types):
            at_once = most_bytes // (16 * len(relation.types))
        else:
            width = database.widths.row(None) if row_bytes is None else row_bytes
            fitting = chunk_bytes(database.memory_limit) // 5 // max(width, 1)
            at_once = min(fitting, max(UNBOUNDED_ROWS, database.memory_limit // 2**21))
        return relation.to_arrow_reader(max(min(rows, at_once, MOST_ROWS), 1))

    _check_room(database, query)
    try:
        with database.waited(start) as reader:
            following = partial(next, grouped(reader, rows, most_bytes), None)
            if (table := database.waited(following)) is None:
                nothing = [pa.nulls(0, field.type) for field in reader.schema]
                yield pa.Table.from_batches([pa.record_batch(nothing, schema=reader.schema)])
            while table is not None:
                yield table
                table = database.waited(following)
    except OSError as error:
        if str(error).startswith("Out of Memory Error"):  # which need not happen again
            raise duckdb.OutOfMemoryException(str(error)) from None
        # Arrow passes on only the text of DuckDB's errors. Run with no reader, the query raises the error itself.
        database.run(f"EXPLAIN ANALYZE {query}")
        raise duckdb.Error(str(error)) from None


def _check_room(database: Database, query: str) -> None:
    """Refuses a query that has DuckDB read columns of Parquet files that are too wide for it, before it reads any."""
    if threads_with_room(database.memory_limit, database.widths.at_once):
        return
    [(_, plan)] = database.rows(f"EXPLAIN (FORMAT json) {query}")
    read = set(_scanned(json.loads(plan)))
    for table, columns in database.widths.columns.items():
        database.check_room(table, together(width for name, width in columns.items() if name in read))


def _scanned(operators: list[Any]) -> Iterator[str]:
    """The columns that a plan takes from its tables."""
    for operator in operators:
        yield from _scanned(operator["children"])
        if not operator["children"]:
            columns = operator["extra_info"].get("Projections", [])
            yield from [columns] if isinstance(columns, str) else columns


def grouped(reader: Iterable[pa.RecordBatch], rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """The batches as tables of at most so many rows and bytes, unless one batch has more."""
    batches: list[pa.RecordBatch] = []
    held_rows, held_bytes = 0, 0
    for batch in reader:
        size = batch.get_total_buffer_size()
        if batches and (held_rows + len(batch) > rows or held_bytes + size > most_bytes):
            yield pa.Table.from_batches(batches)
            batches, held_rows, held_bytes = [], 0, 0
        batches.append(batch)
        held_rows, held_bytes = held_rows + len(batch), held_bytes + size
    if batches:
        yield pa.Table.from_batches(batches)
