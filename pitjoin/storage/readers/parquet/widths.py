"""How wide the text and lists of Parquet files are, by reading as little as will show it.

A footer gives the size of each column in each row group, and mostly that is harmless. Otherwise the pages' headers show
where the bytes lie, and the dictionary its longest value. Only if that could matter are the rows read, to see how often
it repeats.
"""

import math
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import fromZigZag, readVarint
from thrift.transport.TTransport import TMemoryBuffer

from pitjoin.storage.output.footers import struct_end
from pitjoin.storage.readers.partitions import scan
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.measuring import column_sizes, measured
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.runtime.widths import VECTOR_ROWS, TooWideError, Width, harmless_bytes, together, widen

_HEADER = re.compile(rb"\x15(N)\x15(N)\x15(N)(?:\x15N)?.\x15(N)".replace(b"N", rb"[\x80-\xff]*[\x00-\x7f]"), re.DOTALL)
"""In Thrift's compact protocol: the page's kind, size, packed size and any checksum; and its number of values."""
_HEADER_BYTES = 2**10, 2**22
"""Usually, and where its statistics hold long values."""
_DICTIONARY = 2
_NUMBER_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
_FEW_VALUES, _SHORT = 2**11, 2**8
"""With more values than the one, a dictionary is first tested in blocks of the other, which is ten times as quick."""
_UNPACKING = 5
"""The limit that Arrow needs for a page, as a multiple: it holds it packed and unpacked, beside a dictionary."""


class Leaf(NamedTuple):
    """A wanted column of text or lists, or a part of one."""

    column: str
    place: int
    size: int | None
    """Of each value, unless that varies."""
    is_text: bool


def long_leaves(schema: pq.ParquetSchema, wants: Callable[[str], bool]) -> list[Leaf]:
    columns, leaves = dict.fromkeys(filter(wants, schema.to_arrow_schema().names)), []
    for place, leaf in enumerate(schema):
        if leaf.max_repetition_level or leaf.physical_type.endswith("BYTE_ARRAY"):
            inside = (name for name in columns if leaf.path.startswith(f"{name}."))
            if (column := leaf.path if leaf.path in columns else next(inside, None)) is not None:
                size = leaf.length or _NUMBER_BYTES.get(leaf.physical_type, 8)
                is_text = leaf.logical_type.type == "STRING"
                leaves.append(Leaf(column, place, None if leaf.physical_type == "BYTE_ARRAY" else size, is_text))
    return leaves


@dataclass
class FileWidths:
    """Of the columns of one file, each in the row group where it is widest."""

    path: Path
    columns: dict[str, Width] = field(default_factory=dict)
    doubts: dict[str, Width] = field(default_factory=dict)
    """The worst case, for the columns in which only the rows can tell."""

    @staticmethod
    def of(path: Path, footer: pq.FileMetaData, leaves: list[Leaf], memory_limit: int, threads: int) -> FileWidths:
        def of_leaves(group: pq.RowGroupMetaData) -> list[tuple[Width, Width]]:
            with path.open("rb") as file:
                return chunk_widths(file, group, leaves, memory_limit)

        found, harmless = FileWidths(path), harmless_bytes(memory_limit) // len(leaves)
        groups = [group for group in map(footer.row_group, range(footer.num_row_groups)) if group.num_rows]
        for widths in each(of_leaves, groups, min(threads, len(groups))):
            own: dict[str, Width] = {}
            for leaf, (width, worst) in zip(leaves, widths, strict=True):
                own[leaf.column] = together([width, own.get(leaf.column, Width())])
                if worst.row > max(harmless // VECTOR_ROWS, 2 * width.row):
                    widen(found.doubts, {leaf.column: worst})
            widen(found.columns, own)
        return found

    def is_harmless(self, memory_limit: int) -> bool:
        return not self.doubts and together(self.columns.values()).at_once <= harmless_bytes(memory_limit)


def chunk_widths(
    file: BinaryIO, group: pq.RowGroupMetaData, leaves: list[Leaf], memory_limit: int
) -> list[tuple[Width, Width]]:
    """For each leaf: what shows without the rows, and the worst case if values repeat."""
    chunks = (_Chunk(file, leaf, group.column(leaf.place), group.num_rows) for leaf in leaves)
    return [chunk.widths(harmless_bytes(memory_limit) // len(leaves), memory_limit) for chunk in chunks]


def note_widths(request: ReadRequest, files: list[FileWidths]) -> None:
    """Refuses a page that even Arrow, which takes a few rows at a time, has no room to unpack."""
    database, columns, doubts = request.database, dict[str, Width](), dict[str, Width]()
    for file in files:
        widen(columns, file.columns)
        widen(doubts, file.doubts)
    if any(request.needs(name) and _UNPACKING * own.page > database.memory_limit for name, own in columns.items()):
        widen(columns, doubts)
        raise TooWideError(request.name, together(columns.values()), database.memory_limit)
    if doubts:
        widen(columns, _settled(database, [file.path for file in files if file.doubts], doubts))
    database.note_widths(request.name, columns)


def _settled(database: Database, paths: list[Path], doubts: Mapping[str, Width]) -> Mapping[str, Width]:
    """Where the rows cannot be read, the worst is assumed. A vector ends with its row group, unlike those measured."""
    with suppress(duckdb.Error):
        rows = scan("read_parquet", paths, ", union_by_name = true", {})
        sizes = {name: size for name, size in column_sizes(database, rows).items() if name in doubts}
        found = measured(database, rows, sizes)
        return {name: width._replace(vector=min(width.vector, doubts[name].vector)) for name, width in found.items()}
    return doubts


class _Page(NamedTuple):
    kind: int
    size: int
    packed: int
    values: int
    start: int
    """Where its header ends."""


class _Chunk(NamedTuple):
    """One leaf in one row group."""

    file: BinaryIO
    leaf: Leaf
    about: pq.ColumnChunkMetaData
    rows: int

    def widths(self, harmless: int, memory_limit: int) -> tuple[Width, Width]:
        size, values = self.about.total_uncompressed_size, max(self.about.num_values, 1)
        rows, per_row = min(self.rows, VECTOR_ROWS), math.ceil(values / self.rows)
        at_once, spelled = math.ceil(values * rows / self.rows), max(size, values * (self.leaf.size or 0))
        vector, page, longest = at_once * (self.leaf.size or size // values + 1), 0, 0
        if size * (1 if self.leaf.size else per_row * VECTOR_ROWS) > harmless:
            pages = list(islice(self._pages(), None if size > harmless else 1))
            page = max((own.size for own in pages), default=0)
            if pages and not self.leaf.size:
                vector = max(vector, _densest(pages, at_once))
                if "DELTA_BYTE_ARRAY" in self.about.encodings:  # each value may repeat the start of the last
                    longest = page
                elif pages[0].kind == _DICTIONARY:
                    longest = self._longest(pages[0], memory_limit)
        most = spelled if per_row > 1 else max(vector // rows, longest) * VECTOR_ROWS
        return Width(vector // rows, vector, page, most), Width(longest * per_row, longest * at_once)

    def _pages(self) -> Iterator[_Page]:
        """They end early in a damaged file, which is for its reader to report."""
        at = max(self.about.dictionary_page_offset or self.about.data_page_offset, 0)
        end = at + self.about.total_compressed_size
        while at < end and (page := _page_at(self.file, at)):
            yield page
            at = page.start + page.packed

    def _longest(self, dictionary: _Page, memory_limit: int) -> int:
        """No less than the longest of its values, each of which follows its length in four bytes."""
        if dictionary.size > memory_limit // 16:
            return dictionary.size // max(dictionary.values, 1)
        with suppress(pa.ArrowException, OSError, ValueError, struct.error):
            self.file.seek(dictionary.start)
            page, codec = self.file.read(dictionary.packed), self.about.compression
            if codec != "UNCOMPRESSED":
                page = pa.decompress(page, dictionary.size, "lz4_raw" if codec == "LZ4" else codec)
            if self.leaf.is_text and dictionary.values > _FEW_VALUES:
                data = np.frombuffer(page, np.uint8)
                has_zeros = data[: len(data) // _SHORT * _SHORT].reshape(-1, _SHORT).min(axis=1) == 0
                if has_zeros.all() and len(data) - np.count_nonzero(data) <= 3 * dictionary.values + 1:
                    return 2 * _SHORT  # each length has zeros, and the text has none
            at = longest = 0
            for _ in range(dictionary.values):
                (length,) = struct.unpack_from("<I", page, at)
                at, longest = at + 4 + length, max(longest, length)
            return min(longest, dictionary.size)
        return dictionary.size


def _page_at(file: BinaryIO, at: int) -> _Page | None:
    for length in _HEADER_BYTES:
        file.seek(at)
        if not (header := _HEADER.match(start := file.read(length))):
            return None
        kind, size, packed, values = (fromZigZag(readVarint(TMemoryBuffer(number))) for number in header.groups())
        with suppress(IndexError, KeyError, RecursionError):
            return _Page(kind, size, packed, values, at + struct_end(start)) if min(packed, values) >= 0 else None
    return None


def _densest(pages: list[_Page], at_once: int) -> int:
    """The most bytes that so many values in a row take, were those of each page alike."""
    values, sizes = np.cumsum([(0, 0), *((page.values, page.size) for page in pages)], axis=0).T
    starts = np.append(values, values - at_once)
    return int((np.interp(starts + at_once, values, sizes) - np.interp(starts, values, sizes)).max())
