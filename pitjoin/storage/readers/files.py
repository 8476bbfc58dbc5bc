"""Which files a path, folder or glob stands for, and whether they have changed."""

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, Self
from urllib.parse import unquote

from pitjoin.specs.data import Format
from pitjoin.specs.quoting import literal

COMPRESSIONS = (".gz", ".zst")
FILE_NUMBER = "pitjoin.file_number"


@dataclass(frozen=True)
class FileFormat:
    reader: str
    """`module.function` in this package, from a `ReadRequest` and its `Files` to a `RawTable`. It is imported late."""
    extensions: tuple[str, ...]
    signature: bytes | None = None
    """A pattern for a file's first bytes."""
    has_tables: bool = False
    """Whether one file can hold several tables, so that the `table` option applies."""


FORMATS: dict[Format, FileFormat] = {
    "parquet": FileFormat("parquet.reading.read_parquet", (".parquet", ".pq", ".parq"), b"PAR1"),
    "csv": FileFormat("delimited.read_delimited", (".csv", ".tsv", ".tab", ".psv", ".txt")),
    "json": FileFormat("documents.read_json", (".jsonl", ".ndjson", ".json")),
    "excel": FileFormat("workbooks.read_excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), has_tables=True),
    "arrow": FileFormat("documents.read_arrow", (".arrow", ".arrows", ".feather", ".ipc"), b"ARROW1"),
    "duckdb": FileFormat("databases.read_duckdb", (".duckdb", ".ddb"), b".{8}DUCK", has_tables=True),
    "sqlite": FileFormat("databases.read_sqlite", (".sqlite", ".sqlite3"), b"SQLite format 3\0", has_tables=True),
}
_HIDDEN = re.compile(r"(?s)(?!\.\.$)([._]|~\$)[^=]*|.*_\$folder\$")
_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Files:
    root: Path
    """The folder that was named, or the last before a wildcard. Only folders below it can be partitions."""
    paths: tuple[Path, ...]
    shown_root: str
    numbers: Mapping[Path, int] | None = None
    """If given, a partition column `FILE_NUMBER` says which file each row is from."""

    @classmethod
    def find(cls, place: str, *, any_extension: bool = False) -> Self:
        """A path that exists is taken as it is, whatever characters it has."""
        path = _direct(Path(place).expanduser().absolute())
        if path.is_file():
            return cls(path.parent, (path,), os.path.dirname(place))  # noqa: PTH120
        root, pattern = split_glob(path)
        named: list[Path] = []
        inside: list[Path] = []
        for name in glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207
            if any(map(_HIDDEN.fullmatch, name.split(os.sep))) and name != ".":  # noqa: PTH206
                continue
            if (found := root / name).is_file():
                named.append(found)
            elif found.is_dir():
                inside += _walk(found)
        by_parts = {file.parts: file for file in (*named, *tables_among(inside, any_extension))}
        paths = [by_parts[parts] for parts in sorted(by_parts)]
        return cls(root, tuple(paths), str(root) if Path(place).is_absolute() else os.path.relpath(root))

    def name(self, path: Path) -> str:
        """Its path below `root`. Over thousands of files, `Path.relative_to` would be a large part of a build."""
        return "/".join(path.parts[len(self.root.parts) :])

    def shown(self, path: Path) -> str:
        return self.name(path) if self.shown_root in ("", ".") else f"{self.shown_root.rstrip('/')}/{self.name(path)}"

    def partitions(self, path: Path) -> dict[str, str | None]:
        """The values in the `name=value` folders above a file."""
        pairs = (folder.split("=", 1) for folder in path.parts[len(self.root.parts) : -1] if "=" in folder[1:])
        named = {unquote(name): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for name, text in pairs}
        return named | {FILE_NUMBER: str(self.numbers[path])} if self.numbers else named

    def only(self, names: Collection[str]) -> Self:
        """The files with these names, each with its number among them all."""
        numbers = {path: number for number, path in enumerate(self.paths) if self.name(path) in names}
        return replace(self, paths=tuple(numbers), numbers=numbers)

    def stamps(self) -> list[tuple[str, int, int]]:
        """The name, size and modification time of each file."""
        return [(self.name(path), (state := path.stat()).st_size, state.st_mtime_ns) for path in self.paths]

    def linked_twice(self, stamps: Sequence[tuple[str, int, int]]) -> tuple[Path, Path] | None:
        """A file below `root` that is found by two paths, as with a link `latest` beside the folder that it names."""
        counts, root = Counter(stamp[1:] for stamp in stamps), self.root.resolve()
        seen: dict[Path, Path] = {}
        for path in (path for path, stamp in zip(self.paths, stamps, strict=True) if counts[stamp[1:]] > 1):
            if (first := seen.setdefault(real := path.resolve(), path)) != path and real.is_relative_to(root):
                return first, path
        return None


def _direct(path: Path) -> Path:
    """With no `..` or leading `//`. DuckDB drops those from a path that has a `[`, and then reports another name."""
    start = next((each for each in (path, *path.parents) if each.name == ".." and each.is_dir()), Path(path.anchor))
    return start.resolve() / path.relative_to(start)


def fingerprint(stamps: Sequence[tuple[str, int, int]]) -> dict[str, Any]:
    """Sums up the name, size and modification time of each file."""
    digest = hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]
    return {"files": len(stamps), "bytes": sum(size for _, size, _ in stamps), "stamp": digest}


def split_glob(path: Path) -> tuple[Path, str]:
    """The deepest folder of `path` that exists, and the pattern below it."""
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    return root, path.relative_to(root).as_posix()


def matches_glob(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """A last `**` also matches the folder that it is in."""
    path, wanted = PurePosixPath(*parts), PurePosixPath(*pattern)
    return path.full_match(wanted) or (wanted.name == "**" and path.full_match(wanted.parent))


def is_glob(place: str) -> bool:
    return bool(_WILD.search(place))


def is_visible(path: PurePath) -> bool:
    """False for the names of markers and half-written files, as Hadoop, Spark, Excel and pitjoin leave them."""
    return not any(map(_HIDDEN.fullmatch, path.parts))


def tables_among(paths: Iterable[Path], any_extension: bool) -> list[Path]:
    """Leaves out a folder's notes, such as README.md, and its README.txt or schema.json if it holds other tables."""
    files = [path for path in paths if any_extension or format_by_name(path) or not _is_note(path)]
    return [path for path in files if path.suffix not in (".txt", ".json")] or files


def _is_note(path: Path) -> bool:
    """Hive and Athena write their tables with no extension."""
    return bool(path.suffix) or path.name.isupper()


def _walk(folder: Path | str) -> Iterator[Path]:
    for entry in list(os.scandir(folder)):
        is_pipe_or_device = not (entry.is_file() or entry.is_dir() or entry.is_symlink())
        if not (_HIDDEN.fullmatch(entry.name) or is_pipe_or_device):
            yield from _walk(entry.path) if entry.is_dir() else [Path(entry.path)]


def format_by_name(path: PurePath) -> Format | None:
    extension = path.suffix.lower()
    return _BY_EXTENSION.get(Path(path.stem).suffix.lower() if extension in COMPRESSIONS else extension)


def format_of(path: Path) -> Format | None:
    if format := format_by_name(path):
        return format
    with path.open("rb") as file:
        start = file.read(16)
    signed = ((name, format.signature) for name, format in FORMATS.items() if format.signature)
    return next((name for name, signature in signed if re.match(signature, start, re.DOTALL)), None)


def sql_paths(paths: Sequence[Path]) -> str:
    """DuckDB takes every path for a glob."""
    quoted = [literal(_WILD.sub(r"[\g<0>]", str(path))) for path in paths]
    return quoted[0] if len(quoted) == 1 else f"[{', '.join(quoted)}]"
