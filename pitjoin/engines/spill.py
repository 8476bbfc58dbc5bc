"""Tables that are kept for later: in memory up to a capacity, and then on disk."""

import _thread
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pitjoin.storage.runtime.database import Database

FILE_BYTES = 2**28


class Stored(NamedTuple):
    rows: int
    size: int
    """In bytes."""
    read: Callable[[], pa.Table]
    mapped: bool = False
    """Whether `read` maps a file, so that only the rows that are then used take up memory."""
    fetch: Callable[[int, int], pa.Table] | None = None
    """Set if it is *deferred*: its values are worked out whenever they are read. This gives just some of its rows."""


class SpillStore:
    """Holds `capacity` bytes in memory, and writes the rest in Arrow's own format, so that no type or value changes.

    Several threads may use it at once.
    """

    def __init__(self, database: Database, capacity: int = 0) -> None:
        self._database, self._free, self._lock = database, capacity, threading.Lock()
        self._file: _SpillFile | None = None

    def put(self, table: pa.Table) -> Stored:
        size = table.nbytes
        with self._lock:
            self._free -= size
            if self._free > 0:  # even an empty slice keeps its whole table in memory
                return Stored(table.num_rows, size, lambda: table)
            if self._file is None or self._file.size > FILE_BYTES:
                self._file = _SpillFile(self._database)
            return Stored(table.num_rows, size, partial(self._file.read, self._file.append(table)), mapped=True)

    def has_room(self, size: int) -> bool:
        """Whether so many more bytes would stay in memory."""
        return size < self._free

    def keep(self, piece: Stored) -> Stored:
        """Takes over a piece of another store's."""
        return piece if piece.mapped or not piece.size else self.put(piece.read())


class _SpillFile:
    """Removed once nothing in it can be read any more."""

    def __init__(self, database: Database) -> None:
        self._path, self.size = database.folder / database.new_name(), 0
        # A bare thread, as removal is slow and Python drops a Ctrl-C that comes in a finalizer.
        weakref.finalize(self, _thread.start_new_thread, self._path.unlink, (True,)).atexit = False

    def append(self, table: pa.Table) -> int:
        """Returns where the table starts."""
        with pa.OSFile(str(self._path), "ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        start, self.size = self.size, self._path.stat().st_size
        return start

    def read(self, start: int) -> pa.Table:
        with pa.memory_map(str(self._path)) as file:
            file.seek(start)
            return pa.ipc.open_stream(file).read_all()
