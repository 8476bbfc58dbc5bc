"""Reading a query's rows as they come, so that they are never all in memory."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial

import duckdb
import pyarrow as pa

from pitjoin.engines.memory import batch_bytes, chunk_bytes, fixed_width
from pitjoin.planning.queries import in_view
from pitjoin.planning.steps import Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.widths import VECTOR_ROWS

MOST_ROWS = 2**14
"""How many rows DuckDB is asked for at a time. Each batch costs as much as a few thousand narrow rows do."""
UNBOUNDED_ROWS = 2**10
"""The same for text and lists, whose width is only estimated; or one for each 2 MB of the limit, if that is more."""
VECTOR_FRACTION = 0.4
"""Of the memory limit: the most text that DuckDB may hand over at once."""


def facts_in_view(lookup: Lookup, earliest: int, latest: int) -> str:
    """What goes after FROM to read no more facts than decisions in this span need."""
    return f"(FROM (\n{lookup.facts}\n) WHERE {in_view(lookup, earliest, latest)})"


def stream(database: Database, query: str, rows: int) -> Generator[pa.Table]:
    """One table or more, in order, of at most `rows` and about `batch_bytes`.

    Nothing else may use `database` meanwhile.
    """
    most_bytes = batch_bytes(database.memory_limit)

    def start() -> pa.RecordBatchReader:
        relation = database.connection.sql(query)
        if all(fixed_width(str(kind)) for kind in relation.types):
            at_once = most_bytes // (16 * len(relation.types))
        else:
            fitting = chunk_bytes(database.memory_limit) // 5 // database.widths.row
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
        # Arrow passes on only the text of DuckDB's errors. Run with no reader, the query raises the error itself.
        database.run(f"EXPLAIN ANALYZE {query}")
        raise duckdb.Error(str(error)) from None


def _check_room(database: Database, query: str) -> None:
    """DuckDB keeps to its limit but for the copy that it hands over, in which text that repeats is spelled out."""
    room = database.memory_limit * VECTOR_FRACTION
    if database.widths.vector <= room:
        return
    sizes = (
        f"{'strlen' if kind == 'VARCHAR' else 'octet_length'}({identifier(name)})"
        for name, kind in database.types(query).items()
        if kind in ("VARCHAR", "BLOB")
    )
    if size := " + ".join(f"coalesce({size}, 0)" for size in sizes):
        largest = f"SELECT list_sum(max({size}, {VECTOR_ROWS})) FROM (\n{query}\n)"
        if (database.value(largest) or 0) > room:
            raise MemoryError(f"{VECTOR_ROWS:,} rows would take over {room / 1e6:,.0f} MB")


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
