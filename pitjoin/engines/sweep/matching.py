"""Streams a lookup's facts from DuckDB, each with the code of its key among the decisions.

DuckDB's join does this for keys of any type. Against many keys it is slower than reading the file, so integer keys
go through a small hash table instead.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import pyarrow as pa

from pitjoin.engines.streams import facts_in_view, stream
from pitjoin.engines.sweep.arrays import to_arrow, view
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.database import Database

BATCH_ROWS = 2**17
FEW_KEYS = 2**12
"""Up to here the join is quick, and lets DuckDB skip rows and row groups by their keys."""
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")


@dataclass(frozen=True)
class Matched:
    batches: Generator[pa.RecordBatch, None, None]
    coded: Callable[[pa.RecordBatch], pa.RecordBatch]
    """Gives a batch the columns `code` and `columns_read`. The code is -1 where no decision has the key."""


def columns_read(lookup: Lookup) -> list[str]:
    names = ["event"]
    if lookup.delay is None:
        names += ["opens", "closes"] if lookup.closes else ["opens"]
    if any(measure.aggregate.ordered for measure in lookup.measures):
        names += lookup.order
    return list(dict.fromkeys(names + [measure.value for measure in lookup.measures if measure.value]))


def key_types(database: Database, lookup: Lookup) -> dict[str, str]:
    types = database.types(lookup.facts)
    return {f"key_{index}": types[f"key_{index}"] for index in range(len(lookup.keys))}


def matched(database: Database, lookup: Lookup, timeline: Timeline) -> Matched:
    facts = f"{facts_in_view(database, lookup, *timeline.span)} AS facts"
    columns = ", ".join(f"facts.{identifier(name)}" for name in columns_read(lookup))
    types = key_types(database, lookup)
    if timeline.keys.num_rows > FEW_KEYS and len(types) == 1 and types["key_0"] in INTEGERS:
        index = timeline.index
        return Matched(
            stream(database, f"SELECT key_0::BIGINT, {columns} FROM {facts}", BATCH_ROWS),
            lambda batch: batch.set_column(0, "code", to_arrow(index.find(view(batch.column(0))))),
        )
    matches = " AND ".join(f"facts.{key} = keys.{key}::{kind}" for key, kind in types.items()) or "true"
    keys = database.register("sweep.keys", timeline.keys)
    query = f"SELECT keys.code, {columns} FROM {facts} JOIN {keys} AS keys ON {matches}"
    return Matched(stream(database, query, BATCH_ROWS), lambda batch: batch)
