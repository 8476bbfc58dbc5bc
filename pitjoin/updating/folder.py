"""The folder that holds a table: what may be in it, and how one version takes the place of another.

It holds `_manifest.parquet` and the parts that this lists, and nothing else. No file in it is ever changed. The next
version is put together in a hidden folder beside it, with hard links to the parts that stay, and the two are swapped.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.findings import unusable
from pitjoin.storage.output.manifest import IN_FOLDER, as_metadata, read_manifest
from pitjoin.updating.state import KEY, LAYOUT, Inputs, State, hashed
lazy from pitjoin.storage.output.folders import swap, synced
lazy from pitjoin.storage.output.row_groups import write_parquet
lazy from pitjoin.storage.runtime.scratch import lock_folder

_ELSEWHERE = "choose another folder, or empty that one"


@dataclass(frozen=True)
class StoredFolder:
    """A version of the table."""

    path: Path
    manifest: Mapping[str, Any]
    state: State
    damaged: frozenset[str]
    """The parts that are missing, or are not the size at which they were written."""

    def is_current(self, inputs: Inputs) -> bool:
        """Whether metadata alone shows that there is nothing to do."""
        return inputs.hash is not None and inputs.hash == self.state.inputs_hash and not self.damaged


def read_stored(path: Path, name: str) -> StoredFolder | None:
    """None if there is no table yet. Raises if the folder holds anything but the table `name`."""
    if not path.exists():
        return None
    if not path.is_dir():
        raise unusable(f"cannot update {path}: it is a file, and `update` keeps a folder", "choose another name")
    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(path) if entry.is_file(follow_symlinks=False)}
    if not (held := {entry.name for entry in path.iterdir()}):
        return None
    manifest = read_manifest(path)
    state = _read_state(path) if manifest else None
    if others := held - ({IN_FOLDER, *state.parts} if state else set()):
        raise unusable(f"cannot update {path}: it holds {max(others)}, which `update` did not write", _ELSEWHERE)
    if not (manifest and state) or manifest["name"] != name:
        raise unusable(f"cannot update {path}: it holds `{manifest and manifest['name']}`, not `{name}`", _ELSEWHERE)
    damaged = frozenset(file for file, part in state.parts.items() if sizes.get(file) != part.size)
    return StoredFolder(path, manifest, state, damaged)


def _read_state(path: Path) -> State | None:
    with (path / IN_FOLDER).open("rb") as file:
        text = pq.read_metadata(file).metadata.get(KEY.encode())
    if text is None:
        return None
    try:
        recorded = json.loads(text)
        if recorded["layout"] > LAYOUT:
            says = f"{path} has layout {recorded['layout']}, and this pitjoin reads up to {LAYOUT}"
            raise unusable(says, "upgrade pitjoin")
        return State.model_validate(recorded)
    except ValueError, TypeError, KeyError:
        raise unusable(f"the manifest of {path} is damaged", "remove the folder, and update it again") from None


@dataclass(frozen=True)
class Workspace:
    """The hidden folder beside a table. Whoever holds its lock is the one that may replace the table."""

    path: Path
    waited: bool = False

    @property
    def parts(self) -> Path:
        """The parts of the next version, as far as it has come."""
        return self.path / "parts"

    @property
    def checkpoint(self) -> Path:
        """A table with only some of its days, from which a fill that was stopped goes on."""
        return self.path / "checkpoint"

    def start_from(self, stored: StoredFolder | None) -> None:
        shutil.rmtree(self.parts, ignore_errors=True)
        self.parts.mkdir()
        if stored:
            _link(stored.state.parts.keys() - stored.damaged, stored.path, self.parts)

    def publish(self, target: Path, schema: pa.Schema, manifest: Mapping[str, Any], state: State) -> None:
        """Makes `target` the table that `state` describes, in one step."""
        staged = self.path / "next"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        _link(state.parts, self.parts, staged)
        text = state.model_dump_json()
        metadata = {**as_metadata({**manifest, "files": list(state.parts), "revision": hashed(text)}), KEY: text}
        write_parquet(staged / IN_FOLDER, schema, [], lambda: metadata)
        synced(staged / IN_FOLDER)
        if target.exists():
            shutil.copymode(target, staged)
        read_stored(target, manifest["name"])  # someone may have put a file there since the update began
        swap(synced(staged), target)

    def clear(self) -> None:
        """Leaves only the checkpoint, if there is one."""
        for entry in set(self.path.iterdir()) - {self.checkpoint}:
            shutil.rmtree(entry, ignore_errors=True)
        with suppress(OSError):
            self.path.rmdir()


def workspace_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:60]}.pitjoin-update")


@contextmanager
def locked_workspace(target: Path, progress: Callable[[str], None]) -> Iterator[Workspace]:
    """Waits for any other update of `target`. The system gives the lock back however this process ends."""
    workspace = Workspace(workspace_of(target))
    while True:
        with ExitStack() as held:
            workspace.path.mkdir(exist_ok=True)
            try:
                try:
                    descriptor = lock_folder(workspace.path, held, wait=False)
                except BlockingIOError:
                    progress("waiting for another update of this folder")
                    workspace = replace(workspace, waited=True)
                    descriptor = lock_folder(workspace.path, held, wait=True)
                if not os.path.samestat(os.fstat(descriptor), workspace.path.stat()):
                    continue
            except FileNotFoundError:  # the other update removed it as it ended
                continue
            held.callback(workspace.clear)
            yield workspace
            return


def _link(names: Iterable[str], origin: Path, into: Path) -> None:
    for name in names:
        try:
            os.link(origin / name, into / name)
        except OSError:  # not every file system has hard links
            shutil.copyfile(origin / name, into / name)
