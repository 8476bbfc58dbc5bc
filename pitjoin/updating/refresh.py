"""Opens as few files as will do, and falls back on all of them, and then on a rebuild, if those cannot settle it."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb

from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, local_engine, macros_for, start
from pitjoin.engines.protocol import Progress
from pitjoin.findings import Code, PitjoinError, errors, unusable
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.storage.output.folders import check_apart
from pitjoin.storage.readers.files import fingerprint
from pitjoin.storage.runtime.database import Database
from pitjoin.updating.batches import batches_for, files_needed
from pitjoin.updating.changes import Changes, Rebuild
from pitjoin.updating.computing import Computation
from pitjoin.updating.definitions import source_key
from pitjoin.updating.folder import StoredFolder, Workspace, read_stored
from pitjoin.updating.reach import days_read, influences, readable_in_part
from pitjoin.updating.reading import Chosen, NeedsAllFiles, PartialRunner, are_too_few, overlapping, unchanged_files
from pitjoin.updating.report import Update
from pitjoin.updating.state import FOREVER, Inputs, State
from pitjoin.updating.survey import SourceSurvey

RECENT_DAYS = 7
"""This much of each source's end is always read, so that the checks of its clocks have enough days to go by."""
_FAILURES = (PitjoinError, duckdb.Error)


@dataclass(frozen=True)
class Options:
    engine: str
    memory_limit: int | str | None
    threads: int | None
    progress: Progress


def refresh(
    spec: FeatureSet,
    target: Path,
    current: StoredFolder | None,
    inputs: Inputs,
    workspace: Workspace,
    options: Options,
) -> Update:
    if current and not os.access(target, os.W_OK):
        raise unusable(f"cannot update {target}: it is read-only", "choose another folder")
    stored = current
    with suppress(PitjoinError):  # a checkpoint of another table is of no use
        stored = read_stored(workspace.checkpoint, spec.name) or current
    with Database(options.memory_limit, options.threads) as database:
        database.run(macros_for(spec))
        try:
            return _Refresh(spec, target, stored, workspace, options, database, inputs).run()
        except OSError as error:
            failure = error  # inside this block, a full disk would be blamed on the temporary folder
    raise failure


@dataclass(frozen=True)
class _Refresh:
    spec: FeatureSet
    target: Path
    stored: StoredFolder | None
    workspace: Workspace
    options: Options
    database: Database
    inputs: Inputs

    def run(self) -> Update:
        listings = self.inputs.listings
        folders = (s.identity for s in self.spec.sources if listings[s.identity] and not Path(s.data).is_file())
        every = {identity: frozenset(listings[identity] or ()) for identity in folders}
        if self.stored and (likely := every | self._likely_files(self.stored.state, every)) != every:
            with suppress(NeedsAllFiles, Rebuild, *_FAILURES):
                return self._in_part(likely)
            if self.database.warnings:  # they are about the files that were open, and must be found afresh
                self.database.warnings.clear()
                self.database.opened.clear()
        job = self._start(every)
        try:
            try:
                return self._compute(Changes(job, self.inputs, every, self.stored))
            except Rebuild as why:
                return self._compute(Changes(job, self.inputs, every, None), f"rebuilt, because {why}")
        except _FAILURES as error:
            if _is_about_data(error):
                if self.target.exists():  # the spec may well be put back, and the table is then the better start
                    shutil.rmtree(self.workspace.checkpoint, ignore_errors=True)
                execute(job)  # raises what `build` would, with every finding and its count over all the decisions
            raise

    def _in_part(self, chosen: Chosen) -> Update:
        """Which files are needed is known only once the new ones have been read, so more may have to be opened."""
        while True:
            changes = Changes(job := self._start(chosen), self.inputs, chosen, self.stored)
            if errors(job.findings) or self.database.warnings:
                raise NeedsAllFiles
            if not (more := _unopened_to_compare(changes) or _unopened_to_compute(changes)):
                return self._compute(changes)
            chosen = {identity: names | more.get(identity, set()) for identity, names in chosen.items()}

    def _compute(self, changes: Changes, why: str = "the first fill") -> Update:
        if errors(changes.job.findings):
            raise PitjoinError(changes.job.findings)
        changes.check_comparable()
        return Computation(changes, self.workspace, self.options.progress, why).into(self.target)

    def _start(self, chosen: Chosen) -> Job:
        self.options.progress("opening the sources")
        runner = PartialRunner(self.database, local_engine(self.options.engine), lambda stage: None, chosen)
        job = start(self.spec, self.database, runner, None, None, whole=False)
        for source, table in job.tables.items():
            check_apart(self.target, self.target, table.inputs[:1])
            stamps = [(name, *stamp[:2]) for name, stamp in (self.inputs.listings[source.spec.identity] or {}).items()]
            if stamps and fingerprint(stamps)["stamp"] != table.fingerprint["stamp"]:
                raise unusable(f"`{source.name}` changed while it was being read", "run again once it is written")
        return job

    def _likely_files(self, before: State, every: Chosen) -> dict[object, frozenset[str]]:
        """The files that changed, and those that decisions after the last one, and labels that mature, would read."""
        resolved, chosen = Resolved(self.spec), dict[object, frozenset[str]]()
        if before.text_warnings or before.unfinished or not before.decisions.days:
            return chosen
        newest = max(before.decisions.days)
        reaching = (
            each.before
            for label in resolved.labels
            if label in resolved.total_lags
            for each in influences(resolved, label)
        )
        maturing = min(
            [newest - max(reaching, default=0), *(day for days in before.unobserved.values() for day in days)]
        )
        for source in resolved.sources:
            if source.spec.identity not in every or not (listing := self.inputs.listings[source.spec.identity]):
                continue
            kept = unchanged_files(listing, before.inputs.get(source_key(source.spec)))
            in_part = readable_in_part(resolved, source) and not are_too_few(sum(file.rows for file in kept.values()))
            names = listing.keys() - kept.keys() if in_part else set(listing)
            last = max((file.first for file in kept.values() if file.rows), default=-FOREVER)
            starts = {
                node: maturing if node.is_label or node is resolved.time else newest for node in resolved.own_nodes
            }
            read = (days_read(resolved, node, source, (first, FOREVER)) for node, first in starts.items())
            names |= overlapping(kept, [(last - RECENT_DAYS, FOREVER), *filter(None, read)])
            chosen[source.spec.identity] = chosen.get(source.spec.identity, frozenset()) | names
        return chosen


def _unopened_to_compare(changes: Changes) -> dict[object, set[str]]:
    """The files that share a day with one that changed, or all of a source whose open files are inconclusive."""
    return _unopened(changes, lambda s: set(s.listing or ()) if s.source in changes.inconclusive else s.files_touched)


def _unopened_to_compute(changes: Changes) -> dict[object, set[str]]:
    changes.check_comparable()
    batches = batches_for(changes.job.resolved, changes.causes, changes.decisions.days)
    return _unopened(changes, lambda survey: files_needed(changes.job.resolved, survey, batches))


def _unopened(changes: Changes, needed: Callable[[SourceSurvey], set[str]]) -> dict[object, set[str]]:
    more: dict[object, set[str]] = {}
    for source, survey in changes.surveys.items():
        if survey.is_partial and (names := needed(survey) - changes.chosen[source.spec.identity]):
            more.setdefault(source.spec.identity, set()).update(names)
    return more


def _is_about_data(error: Exception) -> bool:
    """As against the folder, or the machine."""
    if isinstance(error, PitjoinError):
        return any(finding.code != Code.UNUSABLE_INPUT for finding in errors(error.findings))
    return not isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException | duckdb.InterruptException)
