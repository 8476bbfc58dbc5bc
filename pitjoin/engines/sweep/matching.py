"""Streams a lookup's facts from DuckDB, each with the code of its key among the decisions.

DuckDB's join does this for keys of any type. Against many keys it is slower than reading the file, so plain keys go
through a small hash table instead.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.streams import facts_in_view, stream
from pitjoin.engines.sweep.arrays import Array, truths, view, whole
from pitjoin.engines.sweep.gathering import gather
from pitjoin.engines.sweep.index import Index
from pitjoin.engines.sweep.layout import Layout
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.storage.runtime.database import Database

BATCH_ROWS = 2**17
"""Few enough to be partitioned within the cache. A long timeline takes more, or its parts would be in shreds."""
FEW_KEYS = 2**12
"""Up to here the join is quick, and lets DuckDB skip rows and row groups by their keys."""
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
PLAIN = {*INTEGERS, "VARCHAR", "DATE", "UUID"}
"""Arrow and DuckDB agree on when two of these are equal."""


@dataclass(frozen=True)
class Matched:
    tables: Generator[pa.Table]
    index: Index | None = None
    """Finds a likely code from the first column of each table. Without it, that column is the code."""
    keys: Mapping[str, pa.Array] = field(default_factory=dict)
    """The keys by their codes, in the columns in which a fact must still be compared with them."""

    def likely_codes(self, facts: pa.Table) -> Array:
        """-1 where no decision has a fact's key."""
        if self.index is None:
            return view(facts.column(0), np.int32).copy()
        return self.index.find(view(facts.column(0)))

    def confirm(self, facts: pa.Table, codes: Array) -> None:
        """Sets to -1 each code that was found for another key with the same hash."""
        for name, keys in self.keys.items():
            rows = np.flatnonzero(codes >= 0)
            same = pc.equal(gather(keys, codes.take(rows)), gather(facts[name], rows))
            codes[rows[~truths(same)]] = -1


def matched(database: Database, layout: Layout, timeline: Timeline) -> Matched:
    facts = f"{facts_in_view(layout.lookup, *timeline.span)} AS facts"
    columns = ", ".join(layout.columns)
    rows, width = BATCH_ROWS * min(timeline.rows // 2**21 + 1, 4), database.widths.row(layout.lookup.source)
    types = {name: layout.types[name] for name in timeline.keys.column_names[:-1]}
    keys = partial(database.register, "sweep.keys", timeline.keys)
    if timeline.keys.num_rows > FEW_KEYS and set(types.values()) <= PLAIN:
        exact = len(types) == 1 and types["key_0"] in INTEGERS
        word = "key_0::BIGINT" if exact else f"hash({typed(types)})"
        if word not in timeline.indexes:
            timeline.indexes[word] = Index(view(database.arrow(f"SELECT {word} FROM {keys()}").column(0)), slots=3)
        if (index := timeline.indexes[word]).count == timeline.keys.num_rows:  # or else two keys have one hash
            compared = {} if exact else {key: whole(timeline.keys[key]) for key in types}
            query = f"SELECT {', '.join([f'{word} AS word', columns, *compared])} FROM {facts}"
            return Matched(_in_any_order(database, query, rows, width), index, compared)
    matches = " AND ".join(f"facts.{key} = keys.{key}::{kind}" for key, kind in types.items()) or "true"
    query = f"SELECT keys.code, {columns} FROM {facts} JOIN {keys()} AS keys ON {matches}"
    # DuckDB takes a stream of facts for one row, and so would hold all of them in the join's hash table.
    return Matched(_in_any_order(database, query, rows, width, "join_order", "build_side_probe_side"))


def typed(types: Mapping[str, str]) -> str:
    """The keys in their own types, which a trip through Arrow can change."""
    return ", ".join(f"{key}::{kind}" for key, kind in types.items()) or "0"


def _in_any_order(database: Database, query: str, rows: int, width: int, *disabled: str) -> Generator[pa.Table]:
    with database.in_any_order(*disabled):
        yield from stream(database, query, rows, width)
