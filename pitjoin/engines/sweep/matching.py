"""Streams a lookup's facts from DuckDB, each with the code of its key among the decisions.

DuckDB's join does this for keys of any type. Against many keys it is slower than reading the file, so there a small
hash table does the work: of the key itself if that is one integer, and else of its hash, with each match checked.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.engines.sweep.arrays import Array, take, to_arrow, view, whole
from pitjoin.engines.sweep.kernels import dealing
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.database import Database

BATCH_ROWS = 2**17
FEW_KEYS = 2**12
"""Up to here the join is quick, and lets DuckDB skip rows and row groups by their keys."""
INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
COMPARABLE = (*INTEGERS, "UBIGINT", "HUGEINT", "VARCHAR", "BLOB", "UUID", "BOOLEAN", "DATE", "TIMESTAMP")
"""Arrow and DuckDB agree on when two of these are equal."""
GOLDEN = 0x9E3779B97F4A7C15 - 2**64


@dataclass(frozen=True)
class Index:
    words: Array
    multiplier: int
    bits: int
    table: Array

    @staticmethod
    def of(words: Array) -> "Index | None":
        """None if two words are equal."""
        bits = (3 * len(words)).bit_length()
        dense = int(words.max()) - int(words.min()) < 2**bits  # then the low bits alone tell them apart
        multiplier, table = 1 << (64 - bits) if dense else GOLDEN, np.full(2**bits, -1, np.int32)
        repeats = dealing.index(len(words), words, multiplier, bits, table)
        return None if repeats else Index(words, multiplier, bits, table)

    def find(self, wanted: Array) -> Array:
        codes = np.empty(len(wanted), np.int32)
        dealing.find(self.words, self.multiplier, self.bits, self.table, len(wanted), wanted, codes)
        return codes


def columns_read(lookup: Lookup) -> list[str]:
    names = ["event"]
    if lookup.delay is None:
        names += ["opens", "closes"] if lookup.closes else ["opens"]
    if any(measure.aggregate.ordered for measure in lookup.measures):
        names += lookup.order
    return list(dict.fromkeys(names + [measure.value for measure in lookup.measures if measure.value]))


def visible_between(lookup: Lookup, earliest: int, latest: int) -> str:
    """A filter that keeps every fact that matters to decisions in this span. DuckDB skips row groups by it."""
    if lookup.delay is None:
        terms = [f"opens <= {latest}", *([f"closes > {earliest}"] if lookup.closes else [])]
    else:
        terms = [f"event <= {max(min(latest - lookup.delay, NEVER), ALWAYS)}"]
    windows = [measure.window for measure in lookup.measures if measure.window is not None]
    if len(windows) == len(lookup.measures):
        terms.append(f"event >= {max(earliest - max(windows), ALWAYS)}")
    return " AND ".join(terms)


def matched(database: Database, lookup: Lookup, timeline: Timeline) -> Iterator[pa.RecordBatch]:
    """At least one batch, of `code` and `columns_read`. The code is -1 where no decision has the key."""
    facts = f"(FROM (\n{lookup.facts}\n) WHERE {visible_between(lookup, *timeline.span)}) AS facts"
    names = columns_read(lookup)
    columns = ", ".join(f"facts.{identifier(name)}" for name in names)
    types = {key: kind for key, kind in database.types(lookup.facts).items() if key in timeline.keys.column_names[:-1]}
    exact = len(types) == 1 and types["key_0"] in INTEGERS
    word = "key_0::BIGINT" if exact else f"hash({', '.join(f'{key}::{kind}' for key, kind in types.items())})"
    indexed = timeline.keys.num_rows > FEW_KEYS and all(kind in COMPARABLE for kind in types.values())
    if indexed and (index := _index(database, timeline, word)):
        checked = [] if exact else list(types)
        for batch in stream(database, f"SELECT {', '.join([word, columns, *checked])} FROM {facts}"):
            codes = index.find(view(batch.column(0)))
            for key in checked:
                codes = _confirmed(codes, whole(timeline.keys[key]), batch[key])
            yield batch.select(names).add_column(0, "code", to_arrow(codes))
    else:
        matches = " AND ".join(f"facts.{key} = keys.{key}::{kind}" for key, kind in types.items()) or "true"
        keys = database.register("sweep.keys", timeline.keys)
        yield from stream(database, f"SELECT keys.code, {columns} FROM {facts} JOIN {keys} AS keys ON {matches}")


def stream(database: Database, query: str) -> Iterator[pa.RecordBatch]:
    """Ends with an empty batch, so that there is always one."""
    with database.connection.sql(query).to_arrow_reader(BATCH_ROWS) as reader:
        yield from reader
        yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)


def _index(database: Database, timeline: Timeline, word: str) -> Index | None:
    def make() -> Index | None:
        keys = database.register("sweep.keys", timeline.keys)
        return Index.of(view(database.arrow(f"SELECT {word} FROM {keys}").column(0)))

    if word not in timeline.indexes:
        timeline.indexes[word] = make()
    return timeline.indexes[word]  # type: ignore[no-any-return]


def _confirmed(codes: Array, keys: pa.Array, wanted: pa.Array) -> Array:
    same = pc.equal(take(keys, codes), wanted)
    return codes if same.false_count == 0 else np.where(view(same.cast(pa.int8()), bool), codes, -1)
