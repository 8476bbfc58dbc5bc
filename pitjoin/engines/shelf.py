"""Tables that are set aside for later: in memory while there is room, and then on disk."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from pitjoin.storage.database import Database


@dataclass(frozen=True)
class Shelved:
    rows: int
    size: int
    read: Callable[[], pa.Table]


class Shelf:
    """Holds `room` bytes in memory. The rest goes to one file, in Arrow's own format, so no type or value changes."""

    def __init__(self, database: Database, room: int) -> None:
        self._path, self._room = database.folder / database.new_name(), room
        self._file: pa.OSFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file:
            self._file.close()
            self._path.unlink()

    def put(self, table: pa.Table) -> Shelved:
        size = table.nbytes
        if size <= self._room:
            self._room -= size
            return Shelved(table.num_rows, size, lambda: table)
        self._file = self._file or pa.OSFile(str(self._path), "w")
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        length = self._file.tell() - start
        return Shelved(table.num_rows, size, lambda: self._read(start, length))

    def _read(self, start: int, length: int) -> pa.Table:
        with pa.OSFile(str(self._path)) as file:
            file.seek(start)
            return pa.ipc.open_stream(file.read_buffer(length)).read_all()


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    """One under another. A column that some of them lack is NULL there."""
    return pa.concat_tables(tables, promote_options="default")
