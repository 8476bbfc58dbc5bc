"""Writes one Parquet file on every core.

Arrow's writer uses one thread. So it writes each row group as a file of its own, in memory, and those are laid end to
end. Their pages need no change; only the positions in their footers have to move.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.storage.output.footers import moved
from pitjoin.storage.runtime.threads import each

GROUP_ROWS = 2**17
GROUP_BYTES = 2**26
MAGIC = b"PAR1"


def write_parquet(
    path: Path,
    schema: pa.Schema,
    parts: Iterable[pa.Table],
    metadata: Callable[[], Mapping[str, str]],
    threads: int = 1,
) -> None:
    """`metadata` is asked for after the last part, so that it can describe what was written."""
    footers = []
    with path.open("wb") as file:
        file.write(MAGIC)
        for pages, footer in _encoded_groups(schema, parts, threads):
            footers.append(_parsed(moved(footer, file.tell() - len(MAGIC))))
            _send(file, pages)
        whole, ending = _parsed(_encoded(schema, [], metadata())[1]), pa.BufferOutputStream()
        for group in footers:
            whole.append_row_groups(group)
        whole.write_metadata_file(ending)
        file.write(ending.getvalue()[len(MAGIC) :])


def _encoded_groups(schema: pa.Schema, parts: Iterable[pa.Table], threads: int) -> Iterator[tuple[pa.Buffer, bytes]]:
    """The next part is made while the last is encoded. Little more than one is in memory, however many the threads."""
    by_part = filter(None, map(partial(_groups, threads=threads), parts))
    first = next(by_part, [])
    threads, groups = min(threads, max(len(first), 2)), chain(iter(first), chain.from_iterable(by_part))
    return each(partial(_encoded, schema), groups, threads, threads + 1)


def _groups(part: pa.Table, threads: int) -> list[list[pa.Table]]:
    """Wide rows make shorter groups, so that none takes much memory, and the threads each have as many."""
    size = part.nbytes
    busy = max(min(threads, 4 * size // GROUP_BYTES), 1)
    count = math.ceil(max(size / GROUP_BYTES, len(part) / GROUP_ROWS) / busy) * busy
    rows = math.ceil(len(part) / max(count, 1)) or 1
    return [[part.slice(first, rows)] for first in range(0, len(part), rows)]


def _encoded(
    schema: pa.Schema, tables: Iterable[pa.Table], metadata: Mapping[str, str] | None = None
) -> tuple[pa.Buffer, bytes]:
    """The pages and the footer of a file of these rows."""
    sink, texts = pa.BufferOutputStream(), [field.name for field in schema if pa.types.is_string(field.type)]
    with pq.ParquetWriter(sink, schema, use_dictionary=texts, store_schema=False, write_page_index=False) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})
    file = sink.getvalue()
    footer = -8 - int.from_bytes(file[-8:-4], "little")
    return file[len(MAGIC) : footer], file[footer:-8].to_pybytes()


def _parsed(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC))


def _send(file: BinaryIO, pages: pa.Buffer) -> None:
    """Starts them on their way to the disk, so that little is left to wait for at the end."""
    start = file.tell()
    file.write(pages)
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, len(pages), os.POSIX_FADV_DONTNEED)
