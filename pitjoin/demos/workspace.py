"""Leaves a demo's files in the user's folder. Nothing that is there already is ever replaced."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain, count
from os.path import lexists
from pathlib import Path

import pitjoin as pj
from pitjoin.storage.output.writing import replacing


def lay_out(files: Mapping[str, bytes]) -> Path:
    """Puts the files in the current folder, or in a new one if any of their names is taken by something else."""
    folders = chain([Path()], _numbered(Path("pitjoin-demo")))
    folder = next(folder for folder in folders if _can_hold(folder, files))
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if not (folder / name).exists():
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
    return folder


def build_beside(spec: pj.FeatureSet, wanted: Path) -> tuple[Path, pj.Built]:
    """Builds to `wanted`, or to a numbered name if that holds anything but this very table."""
    table = cache(lambda: pj.build(spec).to_arrow())

    def is_ours(path: Path) -> bool:
        try:
            return bool(pj.load(path).to_arrow().equals(table()))
        except pj.PitjoinError:
            return False

    path = next(path for path in _numbered(wanted) if not lexists(path) or is_ours(path))
    return path, pj.load(path) if path.exists() else pj.build(spec, path)


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def _can_hold(folder: Path, files: Mapping[str, bytes]) -> bool:
    def holds(path: Path, content: bytes) -> bool:
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content

    fits = (not lexists(folder / name) or holds(folder / name, content) for name, content in files.items())
    return (folder.is_dir() or not lexists(folder)) and all(fits)
