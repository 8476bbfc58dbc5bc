"""Files are written whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pitjoin.findings import PitjoinError, reason, unusable
from pitjoin.storage.readers.files import format_by_name, is_visible, matches_glob, split_glob
from pitjoin.storage.runtime.database import is_full_disk, no_temporary_space
from pitjoin.storage.runtime.scratch import scratch_folder


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a temporary path, which takes the place of `path` if the block ends without an error.

    `inputs` are the files, folders and globs that are being read; `path` may not be, or become, one of their files.
    """
    with staging(path, lambda target: _check_target(path, target, inputs)) as (temporary, target):
        yield temporary
        synced(temporary)  # before it is renamed, so that a power cut cannot leave an empty file
        with suppress(OSError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
        with suppress(OSError):  # not every system can sync a folder
            synced(target.parent)


@contextmanager
def staging(path: str | os.PathLike[str], check: Callable[[Path], None]) -> Iterator[tuple[Path, Path]]:
    """Gives a free path in a hidden folder beside `path`, and `path` resolved. Explains any failure to write there."""
    with ExitStack() as cleanup:
        try:
            target = Path(os.path.realpath(Path(path).expanduser()))  # a link stays a link
            check(target)
            temporary = cleanup.enter_context(scratch_folder(target.parent)) / target.name
        except OSError as error:
            raise write_failure(path, error) from None
        try:
            yield temporary, target
        except OSError as error:
            if error.filename and temporary.parent.name not in Path(error.filename).parts:  # not about the output
                raise
            if is_full_disk(error) and not error.filename and _can_grow(temporary):
                raise no_temporary_space() from None
            raise write_failure(path, error) from None


def synced(path: Path) -> Path:
    """Waits until the file, or the list of a folder's files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return path


def _can_grow(output: Path) -> bool:
    """A failed write seldom names its file. If the output takes another block, its disk is not the full one."""
    with suppress(OSError), (output / "probe" if output.is_dir() else output).open("ab", buffering=0) as file:
        return file.write(bytes(4096)) == 4096
    return False


def _check_target(path: str | os.PathLike[str], target: Path, inputs: Iterable[Path]) -> None:
    if "://" in str(path):
        raise unusable("the output must be a file on this machine, not a URL", "write it here, then copy it")
    if target.is_dir() or str(path).endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
        raise unusable(f"cannot write {path}: it is a folder or device", "give the name of a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise unusable(f"cannot write {path}: it is read-only", "choose another output")
    exists = target.exists()
    for place in inputs:
        if place.is_file():
            if exists and target.samefile(place):
                raise unusable(f"the output {path} is one of the inputs", "choose another output")
        elif would_be_read(target, place):
            raise unusable(f"the output {path} would be read as part of the input {place}", "write it elsewhere")


def would_be_read(target: Path, place: Path) -> bool:
    root, pattern = split_glob(place.absolute())
    if not target.is_relative_to(root.resolve()):
        return False
    inside = target.relative_to(root.resolve())
    is_table = format_by_name(target) is not None or not target.suffix
    folders = inside.parents if is_table else ()
    return is_visible(inside) and any(matches_glob(path.parts, Path(pattern).parts) for path in (inside, *folders))


def write_failure(path: str | os.PathLike[str], error: OSError) -> PitjoinError:
    if is_full_disk(error):
        return unusable(f"cannot write {path}: there is no space left", "free some, or write elsewhere")
    if isinstance(error, FileNotFoundError | NotADirectoryError) and not Path(path).parent.is_dir():
        return unusable(f"cannot write {path}: there is no folder {Path(path).parent}", "make it first")
    return unusable(f"cannot write {path}: {error.strerror or reason(error)}", "write elsewhere")


def check_parquet_name(path: str | os.PathLike[str]) -> None:
    """Readers go by the extension, so they could not open a Parquet file that has another format's."""
    if format_by_name(Path(path)) not in ("parquet", None):
        raise unusable(f"the table is written as Parquet, so {path} is the wrong name", "end it in .parquet")
