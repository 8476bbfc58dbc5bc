"""Starts a job on some of each source's files, with each row numbered by its file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pitjoin.engines.local import Engine, LocalRunner
from pitjoin.engines.protocol import Progress
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.files import FILE_NUMBER
from pitjoin.storage.readers.listings import Listing
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table, open_table
from pitjoin.updating.state import InputFile, Interval, RecordedInput

Chosen = Mapping[object, frozenset[str]]
"""The names of the files to open, by the `identity` of their source."""
FEWEST_ROWS = 1_000


class NeedsAllFiles(Exception):
    """The files that were opened do not settle what all of them would."""


class PartialRunner(LocalRunner):
    def __init__(self, database: Database, engine: Engine, progress: Progress, chosen: Chosen) -> None:
        super().__init__(database, engine, progress)
        self.chosen = chosen

    def open(self, database: Database, source: Source, name: str, **hints: Any) -> Table:  # type: ignore[override]
        """The file's number stays in the relation, where the plan does not know of it."""
        if source.identity not in self.chosen:
            return open_table(database, source, name, **hints)
        hints["wanted"] |= {FILE_NUMBER}
        table = open_table(database, source, name, **hints, only_files=self.chosen[source.identity])
        types = {column: type for column, type in table.types.items() if column != FILE_NUMBER}
        return replace(table, types=types, columns=tuple(name for name in table.columns if name != FILE_NUMBER))


def are_too_few(rows: int) -> bool:
    """Whether so many rows of a source say too little about the rest for a check to go by."""
    return rows < FEWEST_ROWS


def unchanged_files(listing: Listing, before: RecordedInput | None) -> dict[str, InputFile]:
    recorded = before.files or {} if before else {}
    return {name: file for name, file in recorded.items() if listing.get(name) == file.stamp}


def overlapping(files: Mapping[str, InputFile], intervals: Iterable[Interval]) -> set[str]:
    spans = merged(intervals)
    return {name for name, file in files.items() if any(file.first <= b and a <= file.last for a, b in spans)}


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    """In order, with those that overlap or touch made one."""
    joined: list[Interval] = []
    for first, last in sorted(intervals):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return joined
