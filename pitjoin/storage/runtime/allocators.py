"""Keeps memory that has been freed from counting against the limit.

Arrow's allocator and the C library's each hold on to what is freed, for each thread. That is quicker, so they are left
to it until the process is near its limit, as under a small one it is from the start. From then on Arrow uses the C
library's, which can be told to let go.
"""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from pitjoin.storage.runtime.limits import LEAST_MEMORY, SMALL_LIMIT

_NEAR = 0.8
_SECONDS = 0.02
_SIZES = Path("/proc/self/statm")


@contextmanager
def giving_back(memory_limit: int) -> Iterator[None]:
    """While the block runs, on Linux. What the caller held before it does not count."""
    if not _SIZES.exists():
        yield
        return
    near, ended = max(_resident() - LEAST_MEMORY // 2, 0) + memory_limit * _NEAR, threading.Event()
    system, replaced = pa.system_memory_pool(), None

    def switch() -> None:
        """Of builds that overlap, only one that made the change undoes it."""
        nonlocal replaced
        if (pool := pa.default_memory_pool()).backend_name != system.backend_name:
            replaced = pool
            pa.set_memory_pool(system)

    def watch() -> None:
        while not ended.wait(_SECONDS):
            if _resident() > near:
                switch()
                for pool in filter(None, (replaced, system)):
                    pa.allocate_buffer(2**20, pool)  # mimalloc can overlook what is free until something more is freed
                    pool.release_unused()

    if memory_limit < SMALL_LIMIT:
        switch()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        if replaced:
            pa.set_memory_pool(replaced)


def _resident() -> int:
    return int(_SIZES.read_bytes().split()[1]) * mmap.PAGESIZE
