"""A table that is a folder of Parquet files, in the order of their names. It is written whole or not at all."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from pitjoin.findings import unusable
from pitjoin.storage.output.manifest import IN_FOLDER, read_manifest
from pitjoin.storage.output.writing import staging, would_be_read
from pitjoin.storage.output.writing import synced as synced

_PART = re.compile(r"part-[0-9]{7}\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:07}.parquet"


def parts_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if _PART.fullmatch(file.name))


def table_files(folder: Path) -> list[Path]:
    """Those that hold the rows, in order. A folder that `update` keeps lists them in its manifest."""
    listed = (read_manifest(folder) or {}).get("files")
    return [folder / name for name in listed] if listed else parts_in(folder)


@contextmanager
def replacing_folder(path: str | os.PathLike[str], inputs: Iterable[Path]) -> Iterator[Path]:
    """Gives an empty folder, which takes the place of `path` if the block ends without an error."""
    if "://" in str(path):
        raise unusable("the output must be a path, not a URL", "leave out the path, and write with to_spark().write")
    with staging(path, lambda target: check_apart(path, target, inputs)) as (temporary, target):
        _check_replaceable(path, target)
        temporary.mkdir()
        yield temporary
        _check_replaceable(path, target)
        swap(temporary, target)


def check_apart(path: str | os.PathLike[str], target: Path, inputs: Iterable[Path]) -> None:
    for place in inputs:
        if place.resolve().is_relative_to(target):
            raise unusable(f"the output {path} is, or holds, one of the inputs", "choose another output")
        if not place.is_file() and would_be_read(target / part_name(0), place):
            raise unusable(f"the output {path} would be read as part of the input {place}", "write it elsewhere")


def _check_replaceable(path: str | os.PathLike[str], target: Path) -> None:
    if target.exists() and not (os.access(target, os.W_OK) and (target.is_file() or target.is_dir())):
        raise unusable(f"cannot write {path}: it is read-only, or a device", "choose another output")
    if target.is_dir():
        ours = {target / IN_FOLDER, *parts_in(target)} if (target / IN_FOLDER).exists() else set()
        if others := set(target.iterdir()) - ours:
            says = f"cannot write {path}: it holds {min(others).name}, which pitjoin did not write"
            raise unusable(says, "choose another output, or empty that folder")


def swap(temporary: Path, target: Path) -> None:
    """Puts a folder in the place of `target`: in one step where the system can, and otherwise by two renames.

    Between those two, the old folder waits beside the target, where no clean-up would take it.
    """
    if target.is_dir() and _exchange(temporary, target):
        with suppress(OSError):  # not every system can sync a folder
            synced(target.parent)
        shutil.rmtree(temporary, ignore_errors=True)
        return
    previous = target.with_name(f".{target.name[:100]}.previous-{uuid4().hex[:8]}")
    try:
        if target.exists():
            target.rename(previous)
        temporary.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
    if previous.is_dir():
        shutil.rmtree(previous, ignore_errors=True)
    else:
        previous.unlink(missing_ok=True)


def _exchange(one: Path, other: Path) -> bool:
    """Swaps two absolute paths at once. False where the system or its file system cannot."""
    if sys.platform == "win32":
        return False
    library, exchange = ctypes.CDLL(None), 2  # the flag of both calls
    if hasattr(library, "renameat2"):
        return bool(library.renameat2(-1, os.fsencode(one), -1, os.fsencode(other), exchange) == 0)
    return hasattr(library, "renamex_np") and library.renamex_np(os.fsencode(one), os.fsencode(other), exchange) == 0
