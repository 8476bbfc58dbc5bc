"""`update`: keeps a table as a folder of Parquet files. The planner is imported only if there is something to do."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pitjoin.findings import PitjoinError, unusable
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.output.manifest import recorded_warnings
from pitjoin.updating.folder import StoredFolder, locked_workspace, read_stored
from pitjoin.updating.report import Update
from pitjoin.updating.state import Inputs
lazy from pitjoin.engines.protocol import Progress
lazy from pitjoin.storage.output.writing import write_failure
lazy from pitjoin.updating.refresh import Options, refresh


def update(
    spec: FeatureSet,
    folder: str | os.PathLike[str],
    *,
    engine: Literal["auto", "sql", "sweep"] = "auto",
    memory_limit: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Update:
    """Makes `folder` hold what `build(spec)` would give now, in order of decision time, computing only what changed.

    On any error this raises `PitjoinError`, and the folder is as it was. A second update of one folder waits its turn.
    """
    began, spec, target = time.perf_counter(), checked(spec), _target(folder)
    inputs = Inputs.of(spec)
    with suppress(OSError, PitjoinError):  # another update may be swapping it: it is read again under the lock
        if (stored := read_stored(target, spec.name)) and stored.is_current(inputs):
            return _up_to_date(stored, began)
    options = Options(engine, memory_limit, threads, progress or (lambda stage: None))
    try:
        with locked_workspace(target, options.progress) as workspace:
            stored, inputs = read_stored(target, spec.name), Inputs.of(spec) if workspace.waited else inputs
            if stored and stored.is_current(inputs):
                return _up_to_date(stored, began)
            updated = refresh(spec, target, stored, inputs, workspace, options)
    except OSError as error:
        raise write_failure(folder, error) from None
    return replace(updated, seconds=time.perf_counter() - began)


def _target(folder: str | os.PathLike[str]) -> Path:
    if "://" in str(folder):
        raise unusable("the output must be a folder on this machine, not a URL", "update it here, then copy it")
    target = Path(os.path.realpath(Path(folder).expanduser()))  # a link stays a link
    if os.path.ismount(target) or Path.cwd().is_relative_to(target):
        raise unusable(f"cannot update {folder}: a mounted or current folder cannot be replaced", "name one inside it")
    return target


def _up_to_date(stored: StoredFolder, began: float) -> Update:
    name, rows, warnings = stored.manifest["name"], stored.manifest["rows"], recorded_warnings(stored.manifest)
    return Update(name, stored.path, rows, warnings, time.perf_counter() - began)
