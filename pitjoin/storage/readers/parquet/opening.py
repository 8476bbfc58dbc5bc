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
from pitjoin.storage.readers.parquet.widths import FileWidths, long_leaves
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import VECTOR_ROWS

MANY_FILES = 100
_SMALL_BYTES = 1_000_000
_FILES_PER_TASK = 50
Opened = tuple[dict[Path, pq.FileMetaData], list[FileWidths], pa.Table | None]
"""The footers of some files, the widths of those with text or lists, and their rows if those were read."""


def open_files(request: ReadRequest, files: Files) -> Iterator[Opened]:
    """The files in order, with their rows for as long as those are small and fit in a tenth of the memory limit."""
    database, paths = request.database, files.paths
    budget = database.memory_limit // 10 if len(paths) >= MANY_FILES and not database.reads_in_place else 0

    def open_some(some: Sequence[Path]) -> Opened:
        nonlocal budget
        footers, widths, tables, schema, chosen, leaves = {}, [], [], None, [], []
        for path in some:
            with request.reading(files.shown(path)):
                file = None
                if budget > 0 and path.stat().st_size <= _SMALL_BYTES:
                    file = pq.ParquetFile(pa.BufferReader(path.read_bytes()), coerce_int96_timestamp_unit="us")
                footers[path] = footer = file.metadata if file else pq.read_metadata(str(path))
                if schema is None or footer.schema != schema:  # pyarrow 21 crashes on comparing with None
                    schema, leaves = footer.schema, long_leaves(footer.schema, request.wants)
                    chosen = choose_fields(request, file.schema_arrow) if file else []
                if leaves:
                    widths.append(FileWidths.of(path, footer, leaves, database.memory_limit, threads_for_file))
                if not file or (leaves and not widths[-1].is_harmless(database.memory_limit)):
                    budget = 0
                    continue
                tables.append(table := _rows_within(budget, file, chosen))
            budget = 0 if table is None else budget - table.get_total_buffer_size()
        rows = united(tables) if len(tables) == len(some) else None  # not by `budget`, which other threads change
        with suppress(pa.ArrowInvalid):  # the files have more categories than their codes can number
            rows = rows if rows is None else rows.combine_chunks()
        return footers, widths, rows

    tasks = [paths[first : first + _FILES_PER_TASK] for first in range(0, len(paths), _FILES_PER_TASK)]
    threads = min(database.threads, 4)
    threads_for_file = threads if len(tasks) == 1 else 1
    return each(open_some, tasks, min(threads, len(tasks)), ahead=8)


def _rows_within(most_bytes: int, file: pq.ParquetFile, columns: Sequence[str]) -> pa.Table | None:
    """None if they take more, as a small file's repeated text can; or if only DuckDB can read them."""
    batches = []
    with suppress(pa.ArrowInvalid):
        for batch in file.iter_batches(VECTOR_ROWS, columns=columns, use_threads=False):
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
