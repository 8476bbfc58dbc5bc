"""Writes one Parquet file on every core.

Arrow's writer uses one thread. So it writes each row group as a file of its own, in memory, and those are laid end to
end. Their pages need no change; only the positions in their footers have to move.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.storage.output.footers import moved_group, with_groups
from pitjoin.storage.runtime.threads import each

GROUP_ROWS = 2**17
GROUP_BYTES = 2**26
_LEAST_BYTES = 2**23
"""Less than this is not worth a thread of its own."""
_PAGE_VALUES, _PAGE_BYTES = 2**10, 2**20
MAGIC = b"PAR1"


class _Encoded(NamedTuple):
    """A file of its own for some rows."""

    pages: pa.Buffer
    footer: bytes
    rows: int


def write_parquet(
    path: Path,
    schema: pa.Schema,
    parts: Iterable[pa.Table],
    metadata: Callable[[], Mapping[str, str]],
    threads: int = 1,
) -> None:
    """`metadata` is asked for after the last part, so that it can describe what was written."""
    groups, rows = [], 0
    with path.open("wb") as file:
        file.write(MAGIC)
        for pages, footer, count in _encoded_groups(schema, parts, threads):
            groups.append(moved_group(footer, file.tell() - len(MAGIC)))
            rows += count
            _send(file, pages)
        footer = with_groups(_encoded(schema, [], metadata()).footer, rows, groups)
        file.writelines([footer, len(footer).to_bytes(4, "little"), MAGIC])


def _encoded_groups(schema: pa.Schema, parts: Iterable[pa.Table], threads: int) -> Iterator[_Encoded]:
    """The next part is made while the last is encoded. Little more than one is in memory, however many the threads."""
    by_part = filter(None, map(partial(_groups, threads=threads), parts))
    first = next(by_part, [])
    threads, groups = min(threads, max(len(first), 2)), chain(iter(first), chain.from_iterable(by_part))
    return each(partial(_encoded, schema), groups, threads, threads + 1)


def _groups(part: pa.Table, threads: int) -> list[list[pa.Table]]:
    """Wide rows make shorter groups, so that none takes much memory, and the threads each have as many."""
    size = part.nbytes
    busy = max(min(threads, size // _LEAST_BYTES), 1)
    count = math.ceil(max(size / GROUP_BYTES, len(part) / GROUP_ROWS) / busy) * busy
    rows = math.ceil(len(part) / max(count, 1)) or 1
    return [[part.slice(first, rows)] for first in range(0, len(part), rows)]


def _encoded(schema: pa.Schema, tables: Sequence[pa.Table], metadata: Mapping[str, str] | None = None) -> _Encoded:
    sink, texts = pa.BufferOutputStream(), [field.name for field in schema if pa.types.is_string(field.type)]
    options = {"store_schema": False, "write_page_index": False, "write_batch_size": _page_values(tables)}
    with pq.ParquetWriter(sink, schema, use_dictionary=texts, **options) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})
    file = sink.getvalue()
    footer = -8 - int.from_bytes(file[-8:-4], "little")
    return _Encoded(file[len(MAGIC) : footer], file[footer:-8].to_pybytes(), sum(map(len, tables)))


def _page_values(tables: Sequence[pa.Table]) -> int:
    """Arrow ends a page only after so many values, and holds several copies of it."""
    texts = (column for table in tables for column in table.columns if column.type in (pa.string(), pa.binary()))
    return min([_PAGE_VALUES, *(_PAGE_BYTES * len(column) // (column.nbytes + 1) + 1 for column in texts)])


def _send(file: BinaryIO, pages: pa.Buffer) -> None:
    """Starts them on their way to the disk, so that little is left to wait for at the end."""
    start = file.tell()
    file.write(pages)
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, len(pages), os.POSIX_FADV_DONTNEED)
