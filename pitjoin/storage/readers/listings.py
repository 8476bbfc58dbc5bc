"""Tells from metadata alone whether a source has changed, where that can be told."""

from pathlib import Path

from pitjoin.specs.sources import Source
from pitjoin.storage.readers.files import Files, format_by_name
from pitjoin.storage.stores.detection import is_metadata_file, table_kind

Stamp = tuple[int, int, int]
"""A file's size, `mtime` and `ctime`. A copy can keep the first two of the file that it replaces, but not the last."""
Listing = dict[str, Stamp]
"""A source's files, in order."""


def list_files(source: Source) -> Listing | None:
    """None unless the source is plain files. A database can change in its journal, and a Delta table in its log."""
    if not isinstance(source.data, str) or source.is_url or is_metadata_file(source.data):
        return None
    try:
        if table_kind(Path(source.data).expanduser()):
            return None
        files = Files.find(source.data, any_extension=source.format is not None)
        listing = {files.name(path): _stamp(path) for path in files.paths}
    except OSError:  # the reader will say what is wrong
        return None
    formats = {source.format} if source.format else set(map(format_by_name, files.paths))
    if not listing or not formats <= {"parquet", "csv", "json", "excel", "arrow"} or source.version or source.history:
        return None
    return listing


def list_logged_table(source: Source) -> Listing | None:
    """Every file of a local Delta or Iceberg table, its log included. None for any other source."""
    if not isinstance(source.data, str) or source.is_url or not table_kind(folder := Path(source.data).expanduser()):
        return None
    try:
        return {str(path): _stamp(path) for path in sorted(folder.rglob("*", recurse_symlinks=True))}
    except OSError:  # it is being written
        return None


def _stamp(path: Path) -> Stamp:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
