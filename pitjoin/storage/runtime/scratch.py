"""Temporary folders that do not outlive their owner for long, even one that is killed.

The owner holds a lock on its folder, which the system releases however the process ends. Whoever next makes a folder
in the same place removes those that nobody holds.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4
lazy import fcntl

_PREFIX = ".pitjoin-"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new, private, hidden folder in `parent`, which is removed when the block ends."""
    _remove_abandoned(parent)
    with ExitStack() as cleanup:
        while True:
            folder = parent / f"{_PREFIX}{uuid4().hex}"
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            folder.mkdir(mode=0o700)
            with suppress(OSError):  # where locks are not to be had, nobody removes folders either
                lock_folder(folder, cleanup, wait=True)
            if folder.exists():  # another process may have taken it for abandoned before it was locked
                break
        yield folder


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError), ExitStack() as cleanup:
            lock_folder(folder, cleanup, wait=False)
            shutil.rmtree(folder)


def lock_folder(folder: Path, until: ExitStack, *, wait: bool) -> int:
    """Gives the descriptor that holds the lock. Without `wait`, raises BlockingIOError if another holds it."""
    if sys.platform == "win32":
        raise OSError("folders cannot be locked")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    until.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    return descriptor
