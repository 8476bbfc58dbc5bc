"""Recognises the folders of tables whose files must not be read as plain Parquet.

Such a folder also holds files that were replaced or never committed. Only the table's log says which ones count.
"""

# ruff: noqa: PTH114, PTH118, PTH120, PTH208
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import PurePath

from pitjoin.storage.readers.request import ReadRequest

ICEBERG_METADATA = r"(v\d+|\d+-.*?)(\.gz)?\.metadata\.json(\.gz)?"
_LOGS = {
    "Delta": ("_delta_log", r".*"),
    "Iceberg": ("metadata", ICEBERG_METADATA),
    "Hudi": (".hoodie", r".*"),
    "Paimon": ("snapshot", r"snapshot-\d+"),
    "Spark streaming": ("_spark_metadata", r"\d+(\.compact)?"),
}
"""By kind of table: the subfolder that holds its log, and a pattern for the name of some file in that."""
_DUCKLAKE_FILE = re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet$")
READABLE = ("Delta", "Iceberg")

Lister = Callable[[PurePath], Iterable[str]]
"""Gives the names in a folder, and none if it is missing or cannot be listed."""


def local_names(folder: PurePath) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def table_kind(folder: PurePath, names_in: Lister = local_names) -> str | None:
    """A kind such as `Delta` or `Hudi`, if `folder` is the top folder of a table with a log."""
    for kind, (log, pattern) in _LOGS.items():
        if any(re.fullmatch(pattern, name) for name in names_in(folder / log)):
            return kind
    return None


def is_metadata_file(place: str) -> bool:
    """Whether a path or URL has the name of an Iceberg metadata file."""
    return place.endswith((".metadata.json", ".metadata.json.gz"))


def _beside_logs(files: Iterable[str]) -> list[PurePath]:
    """Whatever is named like a log in a folder above these local files. Thousands of `Path`s would be slow."""

    @cache
    def real(path: str) -> str:
        parent, name = os.path.split(path)
        inside = os.path.join(real(parent), name) if name else path
        return os.path.realpath(inside) if name == ".." or os.path.islink(inside) else inside

    folders: set[str] = set()
    for path in map(real, {os.path.dirname(file): file for file in files}.values()):
        while (path := os.path.dirname(path)) not in folders:
            folders.add(path)
    places = (f"{folder}/{log}" for folder in folders for log, _ in _LOGS.values())
    return [PurePath(place) for place in places if os.access(place, os.F_OK)]


def check_local_files(request: ReadRequest, files: Sequence[str]) -> None:
    """Refuses local Parquet files that belong to a table with a log. DuckLake's log is in a database elsewhere."""
    check_plain_files(request, _beside_logs(files))
    if found := next(filter(_DUCKLAKE_FILE.search, files), None):
        raise request.refusal(
            f"{found} is a file of a DuckLake table, whose folder also holds rows that were deleted or replaced",
            "attach the lake in DuckDB, and give the table as a relation",
        )


def check_plain_files(request: ReadRequest, files: Iterable[PurePath], names_in: Lister = local_names) -> None:
    """Refuses data files that lie at any depth inside a table with a log."""
    folders = {parent for folder in {file.parent for file in files} for parent in (folder, *folder.parents)}
    for folder in sorted(folders):
        if kind := table_kind(folder, names_in):
            raise request.refusal(
                f"{request.options.shown} reaches files of the {kind} table in {folder}, "
                "which may also hold rows that were deleted, replaced or never committed",
                f"give the table's own folder, `{folder.name}`, and choose rows with `where`"
                if kind in READABLE
                else f"pitjoin cannot read a {kind} log: give the table as a Spark DataFrame, or export it",
            )
