"""Opens each file of a Parquet table once.

Where the files are many and small, opening them is most of a query's work. So their rows are read with their footers,
and queries use those.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.frames import choose_fields, from_arrow
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.readers.sizes import group_size
from pitjoin.storage.runtime.batches import BATCH_BYTES
from pitjoin.storage.runtime.threads import each

MANY_FILES = 100
_SMALL_BYTES = 1_000_000
_FILES_PER_TASK = 50
_BATCH_ROWS = 2**11
Opened = tuple[dict[Path, pq.FileMetaData], pa.Table | None]
"""The footers of some files, and their rows if those were read."""


def open_files(request: ReadRequest, files: Files) -> Iterator[Opened]:
    """The files in order, with their rows for as long as those are small and fit in a tenth of the memory limit."""
    database, paths = request.database, files.paths
    budget = database.memory_limit // 10 if len(paths) >= MANY_FILES and not database.reads_in_place else 0

    def open_some(some: Sequence[Path]) -> Opened:
        nonlocal budget
        footers, tables, schema, chosen = {}, [], None, []
        for path in some:
            with request.reading(files.shown(path)):
                if budget <= 0 or path.stat().st_size > _SMALL_BYTES:
                    budget = 0
                    footers[path] = pq.read_metadata(str(path))
                    continue
                file = pq.ParquetFile(pa.BufferReader(path.read_bytes()), coerce_int96_timestamp_unit="us")
                if schema is None or file.metadata.schema != schema:  # pyarrow 21 crashes on comparing with None
                    schema, chosen = file.metadata.schema, choose_fields(request, file.schema_arrow)
                    at_once = _batch_rows(request, path, file.metadata)
                footers[path] = file.metadata
                tables.append(table := _rows_within(budget, file, chosen, at_once))
            budget = 0 if table is None else budget - table.get_total_buffer_size()
        rows = united(tables) if len(tables) == len(some) else None  # not by `budget`, which other threads change
        with suppress(pa.ArrowInvalid):  # the files have more categories than their codes can number
            rows = rows if rows is None else rows.combine_chunks()
        return footers, rows

    tasks = [paths[first : first + _FILES_PER_TASK] for first in range(0, len(paths), _FILES_PER_TASK)]
    return each(open_some, tasks, min(database.threads, len(tasks), 4), ahead=8)


def _batch_rows(request: ReadRequest, path: Path, footer: pq.FileMetaData) -> int:
    groups = map(footer.row_group, range(min(footer.num_row_groups, 1)))
    width = sum(group_size(path, footer.schema, group, request.wants)[0] for group in groups)
    return min(int(BATCH_BYTES / max(width, 1)) + 1, _BATCH_ROWS)


def _rows_within(most_bytes: int, file: pq.ParquetFile, columns: Sequence[str], at_once: int) -> pa.Table | None:
    """None if they take more, as a small file's repeated text can; or if only DuckDB can read them."""
    batches = []
    with suppress(pa.ArrowInvalid):
        for batch in file.iter_batches(at_once, columns=columns, use_threads=False):
            if (most_bytes := most_bytes - batch.get_total_buffer_size()) < 0:
                return None
            batches.append(batch)
        return pa.Table.from_batches(batches) if batches else file.read(columns, use_threads=False)
    return None


def united(tables: Sequence[pa.Table | None]) -> pa.Table | None:
    """None if one is, or if Arrow has no type for some column of them all."""
    with suppress(pa.ArrowException):
        return (
            None if any(table is None for table in tables) else pa.concat_tables(tables, promote_options="permissive")
        )
    return None


def stacked_rows(
    request: ReadRequest, whole: pa.Table, sizes: Sequence[int], types: Mapping[str, str], added: Mapping[str, str]
) -> str | None:
    """The rows of files with these `sizes`, in the `types` that DuckDB gives them; None if Arrow's are unlike.

    `added` gives more columns, each as a list with a value for each file.
    """
    database = request.database
    if not whole.num_columns or set(whole.column_names) - set(types):
        return None
    rows, columns = from_arrow(request, whole).sql, {}
    for name, type in database.types(f"FROM {rows}").items():
        read, wanted = Typed(f"stored.{identifier(name)}", type), Typed(name, types[name])
        read = read.in_zone("UTC") if wanted.family == "zoned" else read
        if read.family != wanted.family:
            return None
        columns[name] = read.cast(wanted.type).sql
    rows += " AS stored"
    if added:
        numbers = np.repeat(np.arange(1, len(sizes) + 1), sizes)
        column = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])  # without pandas
        rows += f" POSITIONAL JOIN {database.register(database.new_name(), pa.table([column], ['number']))} AS files"
        columns |= {name: f"({values})[files.number]" for name, values in added.items()}
    return f"(SELECT {aliased(columns)} FROM {rows})"
