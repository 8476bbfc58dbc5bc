"""Reads one version of a Delta or Iceberg table, or all of its versions at once, with each data file read once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import accumulate, groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from pitjoin.planning.templates import fill
from pitjoin.specs.data import COMMITTED_AT, REMOVED_AT
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import VECTOR_ROWS, Width
from pitjoin.storage.stores.log import DataFile, Log
from pitjoin.storage.stores.pushdown import is_needed, time_columns, time_filter

_COMMIT_TIME = pa.timestamp("us", "UTC")
_REQUESTS = 8
"""How many small reads of a log are under way at once. They wait on the network, not on a core."""


@dataclass(frozen=True)
class Stay:
    """The steps `[added, removed)`, over which a file was in the table with the same rows deleted from it."""

    file: DataFile
    added: int
    removed: int | None = None


def read_log(request: ReadRequest, log: Log, last: int) -> tuple[RawTable, datetime | None]:
    """The table at step `last`, or with `history`, up to it. The time is where that history starts, if it is cut."""
    whole = log.schema(last)
    schema = pa.schema([whole.field(name).with_nullable(True) for name in request.choose(whole.names)])
    fingerprint = {"version": log.versions[last], "table_id": log.table_id}
    history = request.options.reads_history
    stays = _stays(log, 0 if history else last, last)
    stays = [stay for stay in stays if all(is_needed(request, *times) for times in stay.file.times.items())]
    first = _first_readable(request, log, stays, last)
    by_path: dict[str, list[Stay]] = defaultdict(list)
    for stay in sorted(stays, key=lambda stay: stay.file.path):
        if stay.removed is None or stay.removed > first:
            by_path[stay.file.path].append(replace(stay, added=max(stay.added, first)))
    batches = _with_steps(log.batches(last, schema, [stays[-1].file for stays in by_path.values()]), by_path)
    if not history:
        return RawTable(
            _load(request, schema, (rows for rows, _, _ in batches)), whole.names, fingerprint=fingerprint
        ), None
    times = list(accumulate(map(log.committed_at, range(last + 1)), max))  # writers' clocks can disagree
    sql = _load_history(request, schema, batches, times)
    if any(stay.removed is not None for stays in by_path.values() for stay in stays):
        sql = _joined_across_rewrites(request, sql, schema.names)
    raw = RawTable(
        sql, [*whole.names, COMMITTED_AT, REMOVED_AT], fingerprint=fingerprint | {"since": log.versions[first]}
    )
    return raw, None if log.is_whole and first == 0 else times[first]


def _stays(log: Log, first: int, last: int) -> list[Stay]:
    """Each file's stays come in order."""
    current = {path: Stay(file, first) for path, file in log.files(first).items()}
    ended = []
    for step in range(first + 1, last + 1):
        for path, file in log.changes(step).items():
            if path in current:
                ended.append(replace(current.pop(path), removed=step))
            if file:
                current[path] = Stay(file, step)
    return [*ended, *current.values()]


def _first_readable(request: ReadRequest, log: Log, stays: Sequence[Stay], last: int) -> int:
    """The oldest step from which no file has been vacuumed."""
    paths = list({stay.file.path for stay in stays})
    exists = dict(zip(paths, each(log.exists, paths, _REQUESTS), strict=True))
    for stay in sorted(stays, key=lambda stay: -(stay.removed or last + 1)):
        try:
            if not exists[stay.file.path]:
                raise FileNotFoundError(stay.file.path)
            if stay.file.deleted:
                stay.file.deleted()
        except FileNotFoundError as error:
            if stay.removed is not None:
                return stay.removed
            raise request.refusal(
                f"version {log.versions[last]} of the {log.kind} table {request.options.shown} "
                f"needs a file that is missing: {error}",
                "it was vacuumed, deleted by hand, or left out of a copy: read a newer version, or restore the file",
            ) from None
    return 0


def _with_steps(
    batches: Iterable[tuple[str, pa.RecordBatch]], stays: Mapping[str, Sequence[Stay]]
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, int | None]]:
    """Rows that left the table together, the step at which each came, and the step at which they left."""
    for path, of_file in groupby(batches, itemgetter(0)):
        offset = 0
        for _, batch in of_file:
            yield from _runs(batch, offset, stays[path])
            offset += len(batch)


def _runs(
    batch: pa.RecordBatch, offset: int, stays: Sequence[Stay]
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, int | None]]:
    """Follows the rows that start at `offset` in a file through its stays. A row that was restored comes twice."""
    since = np.full(len(batch), -1)  # -1 while a row is not in the table
    for stay, following in zip(stays, [*stays[1:], None], strict=True):
        kept = _kept(stay.file, offset, len(batch))
        since[kept & (since < 0)] = stay.added
        if following and following.added == stay.removed:
            kept &= ~_kept(following.file, offset, len(batch))
        if kept.any():
            yield batch if kept.all() else batch.filter(kept), since[kept], stay.removed
        since[kept] = -1


def _kept(file: DataFile, offset: int, rows: int) -> np.ndarray:
    kept = np.ones(rows, bool)
    if file.deleted:
        positions = file.deleted() - offset
        kept[positions[(positions >= 0) & (positions < rows)]] = False
    return kept


def _load(request: ReadRequest, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
    database, failures = request.database, []

    def until_failure() -> Iterator[pa.RecordBatch]:
        """DuckDB would turn an error into the text of its traceback."""
        try:
            yield from _with_room(request, batches)
        except Exception as error:  # noqa: BLE001
            failures.append(error)

    stream = database.register(database.new_name(), pa.RecordBatchReader.from_batches(schema, until_failure()))
    table = database.load(f"FROM {stream}{time_filter(request, time_columns(schema))}")
    if failures:
        raise failures[0]
    return table


def _with_room(request: ReadRequest, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Refuses rows that are too wide for DuckDB when the read comes to them, before the rest are loaded."""
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= VECTOR_ROWS:
            request.database.check_room(request.name, Width.of(rows, size * VECTOR_ROWS // rows, size // rows))
            rows = size = 0
        yield batch


def _load_history(
    request: ReadRequest,
    schema: pa.Schema,
    batches: Iterable[tuple[pa.RecordBatch, np.ndarray, int | None]],
    times: Sequence[datetime],
) -> str:
    schema = pa.schema([*schema, (COMMITTED_AT, _COMMIT_TIME), (REMOVED_AT, _COMMIT_TIME)])
    at = pa.array([*times, None], _COMMIT_TIME)
    timed = (
        pa.record_batch([*rows.columns, at.take(added), pa.repeat(at[removed or -1], len(rows))], schema=schema)
        for rows, added, removed in batches
    )
    return _load(request, schema, timed)


def _joined_across_rewrites(request: ReadRequest, table: str, columns: Sequence[str]) -> str:
    """A row that a compaction or an update only copied to another file keeps its first commit time."""
    names = list(map(identifier, columns))
    joined = request.database.load(
        fill(
            "history_rows",
            table=table,
            columns=", ".join(names),
            same=" AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in names),
            committed_at=identifier(COMMITTED_AT),
            removed_at=identifier(REMOVED_AT),
        )
    )
    request.database.run(f"DROP TABLE {table}")
    return joined
