"""Files are written whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from pitjoin.findings import PitjoinError, unusable
from pitjoin.storage.readers.files import format_by_name, is_visible, matches_glob, split_glob
from pitjoin.storage.runtime.database import is_full_disk, no_temporary_space, reason
from pitjoin.storage.runtime.scratch import scratch_folder


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a temporary path, which takes the place of `path` if the block ends without an error.

    `inputs` are the files, folders and globs that are being read; `path` may not be, or become, one of their files.
    """
    with ExitStack() as cleanup:
        try:
            target = Path(os.path.realpath(Path(path).expanduser()))  # a link stays a link
            _check_target(path, target, inputs)
            temporary = cleanup.enter_context(scratch_folder(target.parent)) / target.name
        except OSError as error:
            raise write_failure(path, error) from None
        try:
            yield temporary
            _put_in_place(temporary, target)
        except (OSError, duckdb.Error) as error:
            _check_temporary_space(temporary, error)
            if temporary.parent.name in str(error) or (isinstance(error, OSError) and not error.filename):
                raise write_failure(path, error) from None
            raise


def _check_temporary_space(temporary: Path, error: Exception) -> None:
    """A failed write seldom names its file. If the output can still grow, it is the temporary folder that is full."""
    if is_full_disk(error) and temporary.parent.name not in str(error):
        with suppress(OSError):
            with temporary.open("ab") as file:
                file.write(bytes(4096))
                file.flush()
                os.fsync(file.fileno())
            raise no_temporary_space() from None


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


def _put_in_place(temporary: Path, target: Path) -> None:
    """The content reaches the disk before the name does, so that a power cut cannot leave an empty file."""
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):
        shutil.copymode(target, temporary)
    temporary.replace(target)
    with suppress(OSError), ExitStack() as cleanup:  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        cleanup.callback(os.close, folder)
        os.fsync(folder)


def write_failure(path: str | os.PathLike[str], error: Exception) -> PitjoinError:
    if is_full_disk(error):
        return unusable(f"cannot write {path}: there is no space left", "free some, or write elsewhere")
    if isinstance(error, FileNotFoundError | NotADirectoryError) and not Path(path).parent.is_dir():
        return unusable(f"cannot write {path}: there is no folder {Path(path).parent}", "make it first")
    return unusable(f"cannot write {path}: {getattr(error, 'strerror', None) or reason(error)}", "write elsewhere")


def check_parquet_name(path: str | os.PathLike[str]) -> None:
    """Readers go by the extension, so they could not open a Parquet file that has another format's."""
    if format_by_name(Path(path)) not in ("parquet", None):
        raise unusable(f"the table is written as Parquet, so {path} is the wrong name", "end it in .parquet")
