"""Streams a lookup's facts from DuckDB, and deals them into parts of whole keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pitjoin.engines.sweep.arrays import Array, to_arrow, view
from pitjoin.engines.sweep.timeline import Timeline
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup
from pitjoin.specs.quoting import identifier
from pitjoin.storage.database import Database

BATCH_ROWS = 2**18
PART_ROWS = 2**17
"""Facts plus decisions. A part is larger only if its keys are too busy to be told apart by `BUCKETS`."""
BUCKETS = 256


@dataclass(frozen=True)
class Share:
    """The facts of the keys numbered from `first` up to `last`, in no order."""

    first: int
    last: int
    facts: pa.Table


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


def scan(database: Database, lookup: Lookup, timeline: Timeline) -> list[Share]:
    """Covers every key, in order."""
    firsts = _bucket_starts(timeline.starts)
    bucket_of = np.repeat(np.arange(len(firsts) - 1, dtype=np.uint8), np.diff(firsts))
    batches, offsets = [], []
    for batch in _batches(database, lookup, timeline):
        buckets = bucket_of.take(view(batch["code"], np.int32))
        order = buckets.argsort(kind="stable")
        batches.append(batch.take(to_arrow(order)))
        offsets.append(np.append(0, np.bincount(buckets, minlength=len(firsts) - 1).cumsum()))

    rows_before = np.sum(offsets, axis=0) + timeline.starts[firsts]
    cuts = [*np.unique(rows_before[:-1] // PART_ROWS, return_index=True)[1], len(firsts) - 1]
    return [
        Share(
            int(firsts[low]),
            int(firsts[high]),
            pa.Table.from_batches([batch[at[low] : at[high]] for batch, at in zip(batches, offsets, strict=True)]),
        )
        for low, high in pairwise(cuts)
    ]


def _bucket_starts(starts: Array) -> Array:
    """Key numbers that cut the decisions into even buckets, with the number of keys at the end."""
    even = np.arange(BUCKETS) * int(starts[-1]) // BUCKETS
    return np.append(np.unique(np.searchsorted(starts, even, side="right") - 1), len(starts) - 1)


def _batches(database: Database, lookup: Lookup, timeline: Timeline) -> Iterator[pa.RecordBatch]:
    """Ends with an empty batch, so that there is always one."""
    types = database.types(lookup.facts)
    keys = database.register("sweep.keys", timeline.keys)
    matches = [f"facts.{key} = keys.{key}::{types[key]}" for key in timeline.keys.column_names[:-1]]
    columns = ", ".join(f"facts.{identifier(name)}" for name in columns_read(lookup))
    query = (
        f"SELECT keys.code, {columns} FROM (\n{lookup.facts}\n) AS facts"
        f" JOIN {keys} AS keys ON {' AND '.join(matches) or 'true'}"
        f" WHERE {visible_between(lookup, int(timeline.t.min()), int(timeline.t.max()))}"
    )
    with database.connection.sql(query).to_arrow_reader(BATCH_ROWS) as reader:
        yield from reader
        yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema)
