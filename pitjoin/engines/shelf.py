"""Tables that are set aside for later: in memory while there is room, and then on disk."""

import _thread
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from pitjoin.storage.runtime.database import Database


@dataclass(frozen=True)
class Shelved:
    rows: int
    size: int
    read: Callable[[], pa.Table]


class Shelf:
    """Holds `room` bytes in memory. The rest goes to one file, in Arrow's own format, so no type or value changes.

    The file is removed once nothing on it can be read any more.
    """

    def __init__(self, database: Database, room: int = 0) -> None:
        self._path, self._room, self._end = database.folder / database.new_name(), room, 0

    def put(self, table: pa.Table) -> Shelved:
        size = table.nbytes
        self._room -= size
        if self._room > 0:  # even an empty slice keeps its whole table in memory
            return Shelved(table.num_rows, size, lambda: table)
        if self._end == 0:  # a bare thread, as removal is slow and Python drops a Ctrl-C that comes in a finalizer
            weakref.finalize(self, _thread.start_new_thread, self._path.unlink, (True,)).atexit = False
        with pa.OSFile(str(self._path), "ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        start, end = self._end, self._path.stat().st_size
        self._end = end
        return Shelved(table.num_rows, size, lambda: self._read(start, end))

    def _read(self, start: int, end: int) -> pa.Table:
        with pa.OSFile(str(self._path)) as file:
            file.seek(start)
            return pa.ipc.open_stream(file.read_buffer(end - start)).read_all()


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    """One under another. A column that some of them lack is NULL there."""
    return pa.concat_tables(tables, promote_options="default")
