"""Arrow rows that come a batch at a time, copied to DuckDB, which spills them. They are never all in memory."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, islice, pairwise
from operator import or_

import numpy as np
import pyarrow as pa

from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.limits import MOST_ARRAY_BYTES
from pitjoin.storage.runtime.measuring import Sizes, widths
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import ALL_COLUMNS, COLUMN_BYTES, VECTOR_ROWS, Width, threads_with_room

BATCH_BYTES, BATCH_ROWS = 2**22, 2**14
HELD_FRACTION = 0.01
"""Of the memory limit: how much is copied at a time. A smaller table is left in Arrow."""
_WIDER = {
    pa.float16(): pa.float32(),
    pa.string_view(): pa.large_string(),
    pa.binary_view(): pa.large_binary(),
    # DuckDB would overflow in converting what pandas leaves under a NULL.
    pa.duration("s"): pa.duration("us"),
    pa.duration("ms"): pa.duration("us"),
}


def load_batches(database: Database, source: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
    """Gives what goes after FROM. `schema` is of `plain` types, and a batch may lack some of its columns."""
    name, table, held_bytes = database.new_name(), None, 0
    held: list[pa.RecordBatch] = []

    def register() -> str:
        return database.register(name, pa.Table.from_batches(held, schema))

    for piece in _noted(database, source, batches):
        if held_bytes > database.memory_limit * HELD_FRACTION:
            if not table:
                database.note_loaded(source, Width(page=len(schema) * COLUMN_BYTES))
                database.run("SET checkpoint_threshold = '1000TB'")  # or DuckDB compresses the table again and again
                table = database.load(f"FROM {register()} LIMIT 0")
            database.run(f"INSERT INTO {table} FROM {register()}")
            held, held_bytes = [], 0
        columns = (piece[f.name] if f.name in piece.schema.names else pa.nulls(len(piece), f.type) for f in schema)
        held.append(pa.RecordBatch.from_arrays(list(map(_decoded, columns)), schema=schema))
        held_bytes += held[-1].nbytes
    if not table:
        return register()
    database.run(f"INSERT INTO {table} FROM {register()}")
    database.connection.unregister(name)
    blank = ", ".join(f"NULL AS {identifier(field.name)}" for field in schema if pa.types.is_null(field.type))
    return f"(SELECT * REPLACE ({blank}) FROM {table})" if blank else table


def _noted(database: Database, source: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Their pieces. Before it refuses wide rows it reads to the end of their vector, to say what limit would do."""
    sized, recent = (pair for batch in batches for pair in pieces(batch)), np.zeros(0, np.int64)
    for piece, sizes in sized:
        recent = np.append(recent[-VECTOR_ROWS:], sizes)
        if not threads_with_room(database.memory_limit, (width := _width(recent)).at_once):
            following = islice(chain.from_iterable(later for _, later in sized), VECTOR_ROWS)
            width = _width(np.append(recent, list(following)))
        database.note_loaded(source, width)
        yield piece


def plain_table(database: Database, table: pa.Table) -> pa.Table | None:
    """The table in `plain` types; None if there is no room for the columns that must be copied for that."""
    schema, room = plain(table.schema), min(database.spare_bytes, MOST_ARRAY_BYTES)
    changed = [table[field.name] for field, own in zip(schema, table.schema, strict=True) if field.type != own.type]
    if 8 * len(table) * len(changed) > room:  # measuring them takes as much
        return None
    if (size := sum(int(widths(chunk).sum()) for column in changed for chunk in column.chunks)) > room:
        return None
    database.spare_bytes -= size

    def converted(field: pa.Field) -> pa.ChunkedArray:
        if (column := table[field.name]).type == field.type:
            return column
        return pa.chunked_array([_decoded(_decodable(chunk)).cast(field.type) for chunk in column.chunks], field.type)

    return pa.table(list(each(converted, schema, min(database.threads, len(changed)))), schema=schema)


def register_table(database: Database, source: str, table: pa.Table) -> str:
    """Gives what goes after FROM. Nothing is copied, but wide rows are cut into batches shorter than a vector."""
    widest = Width()
    if not all(map(pa.types.is_primitive, table.schema.types)):
        cut = [(piece, _width(sizes)) for batch in table.to_batches() for piece, sizes in pieces(batch)]
        if (widest := reduce(or_, (width for _, width in cut), widest)).vector > BATCH_BYTES // 2:
            table = pa.Table.from_batches([piece for piece, _ in cut])
    database.note_widths(source, {ALL_COLUMNS: widest})
    return database.register(database.new_name(), table)


def pieces(batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, Sizes]]:
    """Slices that take about `BATCH_BYTES` once their categories are spelled out, each with the bytes of its rows."""
    batch = pa.record_batch(list(map(_decodable, batch.columns)), batch.schema.names) if batch.columns else batch
    fixed = sum(-(-type.bit_width // 8) for type in batch.schema.types if pa.types.is_primitive(type))
    others = [column for column in batch.columns if not pa.types.is_primitive(column.type)]
    for start in range(0, len(batch), BATCH_ROWS):
        rows = min(len(batch) - start, BATCH_ROWS)
        sizes = sum((widths(column.slice(start, rows)) for column in others), np.full(rows, fixed))
        cuts = np.flatnonzero(np.diff(sizes.cumsum() // BATCH_BYTES)) + 1
        for first, end in pairwise([0, *cuts.tolist(), rows]):
            yield batch.slice(start + first, end - first), sizes[first:end]


def _width(sizes: Sizes) -> Width:
    """Of rows of these sizes."""
    before, rows = np.append(0, sizes.cumsum()), min(len(sizes), VECTOR_ROWS)
    return Width.of(rows, int((before[rows:] - before[:-rows]).max()), int(sizes.max()))


def plain(schema: pa.Schema) -> pa.Schema:
    """The same columns in types that DuckDB can filter, and that sort by value."""
    values = (type.value_type if pa.types.is_dictionary(type) else type for type in schema.types)
    return pa.schema((name, _WIDER.get(type, type)) for name, type in zip(schema.names, values, strict=True))


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _decodable(column: pa.Array) -> pa.Array:
    """Arrow cannot decode views, in which Polars saves its categories. All of a batch's slices share them."""
    if not (pa.types.is_dictionary(type := column.type) and type.value_type in _WIDER):
        return column
    return column.cast(pa.dictionary(type.index_type, _WIDER[type.value_type], type.ordered))
