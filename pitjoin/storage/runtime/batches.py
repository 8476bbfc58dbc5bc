"""Arrow rows that come a batch at a time, copied to DuckDB, which spills them. They are never all in memory."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.widths import VECTOR_ROWS

BATCH_BYTES, BATCH_ROWS = 2**22, 2**14
HELD_FRACTION = 0.01
"""Of the memory limit: how much is copied at a time. A smaller table is left in Arrow."""
_WIDER = {pa.float16(): pa.float32(), pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def load_batches(database: Database, source: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
    """Gives what goes after FROM. `schema` is of `plain` types, and a batch may lack some of its columns."""
    name, table, held_bytes, rows = database.new_name(), None, 0, 0
    held: list[pa.RecordBatch] = []

    def register() -> str:
        return database.register(name, pa.Table.from_batches(held, schema))

    for piece in (piece for batch in batches for piece in pieces(batch)):
        if held_bytes > database.memory_limit * HELD_FRACTION:
            if not table:
                database.run("SET checkpoint_threshold = '1000TB'")  # or DuckDB compresses the table again and again
                table = database.load(f"FROM {register()} LIMIT 0")
            database.run(f"INSERT INTO {table} FROM {register()}")
            held, held_bytes = [], 0
        columns = (piece[f.name] if f.name in piece.schema.names else pa.nulls(len(piece), f.type) for f in schema)
        held.append(pa.RecordBatch.from_arrays(list(map(_decoded, columns)), schema=schema))
        size = held[-1].nbytes
        held_bytes, rows = held_bytes + size, rows + len(piece)
        database.note_width(source, rows, size / len(piece))
    if not table:
        return register()
    database.run(f"INSERT INTO {table} FROM {register()}")
    database.connection.unregister(name)
    blank = ", ".join(f"NULL AS {identifier(field.name)}" for field in schema if pa.types.is_null(field.type))
    return f"(SELECT * REPLACE ({blank}) FROM {table})" if blank else table


def register_table(database: Database, source: str, table: pa.Table) -> str:
    """Gives what goes after FROM. Nothing is copied, but wide rows are cut into batches shorter than a vector."""
    width = table.nbytes / max(len(table), 1)
    database.note_width(source, rows := int(BATCH_BYTES / max(width, 1)) + 1, width)
    if rows < VECTOR_ROWS:
        table = pa.Table.from_batches(table.to_batches(rows), table.schema)
    return database.register(database.new_name(), table)


def pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slices that take about `BATCH_BYTES` once their categories are spelled out."""
    batch = pa.record_batch(list(map(_decodable, batch.columns)), batch.schema.names) if batch.columns else batch
    categories = [column.dictionary for column in batch.columns if pa.types.is_dictionary(column.type)]
    width = batch.nbytes / max(len(batch), 1) + sum(each.nbytes / max(len(each), 1) for each in categories)
    rows = min(int(BATCH_BYTES / max(width, 1)) + 1, BATCH_ROWS)
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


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
