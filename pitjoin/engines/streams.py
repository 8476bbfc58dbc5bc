"""Reading a query's rows as they come, so that they are never all in memory."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial

import duckdb
import pyarrow as pa

from pitjoin.planning.queries import in_view
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.database import Database

BUNDLE_BYTES = 2**24


def facts_in_view(lookup: Lookup, earliest: int, latest: int) -> str:
    """What goes after FROM to read no more facts than decisions in this span need."""
    return f"(FROM (\n{lookup.facts}\n) WHERE {in_view(lookup, earliest, latest)})"


def stream(database: Database, query: str, rows: int) -> Generator[pa.RecordBatch, None, None]:
    """Batches of at most `rows`, in order; always at least one. Nothing else may use `database` meanwhile."""
    try:
        with database.waited(lambda: database.connection.sql(query).to_arrow_reader(rows)) as reader:
            schema, following = reader.schema, partial(next, map(_joined, _bundles(reader, rows)), None)
            nothing = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
            yield database.waited(following) or nothing
            while (batch := database.waited(following)) is not None:
                yield batch
    except OSError as error:  # Arrow passes on only the text of DuckDB's errors
        name = str(error).partition(" Error: ")[0].replace(" ", "").lower() + "exception"
        kinds = {known.lower(): kind for known, kind in vars(duckdb).items()}
        raise kinds.get(name, duckdb.Error)(str(error)) from None


def _bundles(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """DuckDB ends a batch wherever a row group or a file ends, and each batch has a cost: small ones go together."""
    bundle: list[pa.RecordBatch] = []
    filled = 0.0
    for batch in batches:
        share = max(len(batch) / rows, batch.get_total_buffer_size() / BUNDLE_BYTES)
        if bundle and filled + share > 1:
            yield bundle
            bundle, filled = [], 0
        bundle.append(batch)
        filled += share
        if filled > 0.9:
            yield bundle
            bundle, filled = [], 0
    if bundle:
        yield bundle


def _joined(bundle: list[pa.RecordBatch]) -> pa.RecordBatch:
    return bundle[0] if len(bundle) == 1 else pa.concat_batches(bundle)
