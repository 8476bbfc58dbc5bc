"""Reading a query's rows as they come, so that they are never all in memory."""

from collections.abc import Generator

import duckdb
import pyarrow as pa

from pitjoin.planning.queries import stamped_between, visible_between
from pitjoin.planning.steps import Lookup
from pitjoin.storage.database import Database


def facts_in_view(database: Database, lookup: Lookup, earliest: int, latest: int) -> str:
    """What goes after FROM to read no more facts than decisions in this span need."""
    stamps = lookup.stamps if "stamp" in database.types(lookup.facts) else None  # facts that were set aside have none
    filters = [
        visible_between(lookup, earliest, latest),
        *(stamped_between(stamps, earliest, latest) if stamps else ()),
    ]
    return f"(FROM (\n{lookup.facts}\n) WHERE {' AND '.join(filters)})"


def stream(database: Database, query: str, rows: int) -> Generator[pa.RecordBatch, None, None]:
    """Batches of at most `rows`, in order; always at least one. Nothing else may use `database` meanwhile."""
    try:
        with database.connection.sql(query).to_arrow_reader(rows) as reader:
            schema = reader.schema
            yield next(reader, None) or pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
            yield from reader
    except OSError as error:  # Arrow passes on only the text of DuckDB's errors
        name = str(error).partition(" Error: ")[0].replace(" ", "").lower() + "exception"
        kinds = {known.lower(): kind for known, kind in vars(duckdb).items()}
        raise kinds.get(name, duckdb.Error)(str(error)) from None
