"""Reads a Feast repository without Feast, which cannot be installed beside pandas 3.

The repository's files run in a child process where `feast` is a module that only records how it is called.
So nothing in them reaches a registry or a store through Feast.
"""

import inspect
import json
import subprocess
import sys
from collections.abc import Iterator
from datetime import timedelta
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from pitjoin.findings import unusable

Definition = dict[str, Any]
"""The arguments of one call to Feast, with the name of what was called under `kind`."""
_STAR_IMPORTS = (
    "Entity FeatureService FeatureView BatchFeatureView StreamFeatureView Field Project ValueType FileSource "
    "BigQuerySource RedshiftSource SnowflakeSource KafkaSource PushSource RequestSource "
    "Array Bool Bytes Float32 Float64 Int32 Int64 String UnixTimestamp"
)


class Repository(NamedTuple):
    folder: Path
    definitions: list[Definition]
    failures: dict[str, str]
    """The error of each file that could not be run."""


def read_repository(given: Path) -> Repository:
    folders = [folder for folder in (given, given / "feature_repo") if (folder / "feature_store.yaml").is_file()]
    if not folders:
        raise unusable(f"{given} is not a Feast repository", "give the folder that holds feature_store.yaml")
    with TemporaryDirectory() as scratch:
        result = Path(scratch) / "definitions.json"
        command = [sys.executable, "-B", "-P", "-m", __name__, str(result)]
        done = subprocess.run(command, cwd=folders[0], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode or not result.exists():
            raise unusable(f"the files of {given} stopped Python", done.stderr.decode(errors="replace")[-300:].strip())
        return Repository(folders[0].absolute(), *json.loads(result.read_text(encoding="utf-8")))


class _Name:
    """Anything that is imported from `feast`."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> _Name:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Name(name)

    def __call__(self, *positional: object, **fields: object) -> _Call:
        return _Call(**(fields | {"kind": self._kind}))


class _Call:
    """What such a name gives when it is called. Its attributes are the arguments."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def _with(self, **fields: object) -> _Call:
        return _Call(**(vars(self) | fields))

    def __call__(self, function: FunctionType) -> _Call:
        """As a decorator."""
        return self._with(name=vars(self).get("name") or function.__name__, udf=function)

    def __getitem__(self, features: list[str]) -> _Call:
        return self._with(selected=features)

    def with_name(self, name: str) -> _Call:
        return self._with(alias=name)

    def with_join_key_map(self, join_key_map: dict[str, str]) -> _Call:
        return self._with(join_key_map=join_key_map)

    @property
    def join_key(self) -> Any:
        return (vars(self).get("join_keys") or [vars(self)["name"]])[0]


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "feast" else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _Name(module.__name__).__getattr__
        vars(module)["__all__"] = _STAR_IMPORTS.split()


def _files(folder: Path) -> Iterator[Path]:
    """Those that `feast apply` would run, less any in a hidden folder or a virtual environment."""
    listed = folder / ".feastignore"
    lines = listed.read_text(encoding="utf-8").splitlines() if listed.is_file() else []
    patterns = [pattern for line in lines if (pattern := line.partition("#")[0].strip().lstrip("/"))]
    ignored = {path for pattern in (*patterns, "**/.*") for path in folder.glob(pattern)}
    ignored |= {marker.parent for marker in folder.glob("*/**/pyvenv.cfg")}
    for path in sorted(folder.rglob("*.py")):
        if path.name != "__init__.py" and ignored.isdisjoint((path, *path.parents)):
            yield path.relative_to(folder)


def _as_json(value: object) -> object:
    if isinstance(value, _Call):
        return vars(value)
    if isinstance(value, _Name):
        return value._kind
    if isinstance(value, timedelta):
        return value.total_seconds()
    return dedent(inspect.getsource(value)) if isinstance(value, FunctionType) else str(value)


def _record(result: Path) -> None:
    sys.meta_path.insert(0, _Importer())
    sys.path.insert(0, str(Path.cwd()))
    found: dict[_Call, None] = {}
    failures = {}
    for path in _files(Path.cwd()):
        try:
            module = import_module(".".join(path.with_suffix("").parts))
            found |= {value: None for value in vars(module).values() if isinstance(value, _Call)}
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise anything
            failures[path.as_posix()] = f"{type(error).__name__}: {error}"
    result.write_text(json.dumps([list(found), failures], default=_as_json, skipkeys=True), encoding="utf-8")


if __name__ == "__main__":
    _record(Path(sys.argv[1]))
