"""Running the user's own files, and finding what they declare."""

import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import pitjoin as pj
from pitjoin.commands.failures import as_findings
from pitjoin.findings import PitjoinError, nearest, unusable
lazy from pitjoin.specs.base import Place
lazy from pitjoin.specs.feature_set import FeatureSet


def locate(target: str) -> tuple[Path, str]:
    """The absolute path and the name, if any, in `FILE` or `FILE:NAME`."""
    file, colon, name = target.rpartition(":")
    if Path(target).exists() or not (colon and Path(file).suffix):
        file, name = target, ""
    if not Path(file).is_file():
        raise unusable(f"{file} is a folder, not a file" if Path(file).is_dir() else f"there is no file {file}")
    return Path(file).parent.resolve() / Path(file).name, name


@contextmanager
def opened(target: str) -> Iterator[FeatureSet]:
    """The spec that `target` names. The block runs in its folder, and what it prints goes to stderr."""
    path, name = locate(target)
    with beside(path):
        yield sets_among(declared(path), path, name)[0]


def declared(path: Path) -> dict[str, Any]:
    """The variables of a spec file."""
    return {"spec": _from_json(path)} if path.suffix.lower() == ".json" else executed(path)


def sets_among(names: dict[str, Any], path: Path, name: str, *, every: bool = False) -> list[FeatureSet]:
    """The one that is named, by its variable or its own name; else the only one, or `every` one."""
    found = {variable: value for variable, value in names.items() if isinstance(value, pj.FeatureSet)}
    if not found:
        raise unusable(f"{path.name} declares no FeatureSet", "give one a name: `spec = pj.FeatureSet(...)`")
    chosen = [found[name]] if name in found else [spec for spec in found.values() if name in ("", spec.name)]
    chosen = list({id(spec): spec for spec in chosen}.values())
    if not chosen:
        raise unusable(f"{path.name} has no FeatureSet `{name}`", nearest(name, found))
    if len(chosen) > 1 and not every:
        listed = ", ".join(f"`{variable}`" for variable in found)
        raise unusable(
            f"{path.name} declares several FeatureSets: {listed}", f"name one, as in {path.name}:{min(found)}"
        )
    return chosen


def _from_json(path: Path) -> FeatureSet:
    with _blaming(path):
        spec = pj.FeatureSet.model_validate_json(path.read_text(encoding="utf-8-sig"))
    clocks = [clock for source in spec.sources for clock in source.columns.values()]
    for part in (spec, spec.decisions, spec.label or spec, *spec.features, *spec.sources, *clocks):
        part._place = Place(str(path))
    return spec


def executed(path: Path) -> dict[str, Any]:
    """The names that a Python file defines."""
    if path.suffix.lower() != ".py":
        raise unusable(f"{path.name} is not a Python file", "a spec is a .py or a .json file")
    with _blaming(path):
        return runpy.run_path(str(path))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        findings = [finding if finding.file else replace(finding, file=str(path)) for finding in as_findings(error)]
        raise PitjoinError(findings) from error


@contextmanager
def beside(path: Path) -> Iterator[None]:
    """Runs the block as a script at `path` expects: in its folder, with its siblings importable."""
    with importing_from(path.parent), chdir(path.parent), _stdout_to_stderr():
        yield


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Modules are looked for first in `folder`, and last in the folder where the user stands."""
    search, imported = list(sys.path), set(sys.modules)
    sys.path[:] = [str(folder), *search, str(Path.cwd())]
    try:
        yield
    finally:
        sys.path[:] = search
        # The next file may have siblings of the same names.
        for name in set(sys.modules) - imported:
            top = name.partition(".")[0]
            if top not in imported and ((folder / f"{top}.py").is_file() or (folder / top).is_dir()):
                del sys.modules[name]


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also for what child processes and compiled code write."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
