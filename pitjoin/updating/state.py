"""What a folder records so that the next update can tell what changed. It is stored beside the manifest.

Days are whole UTC days since 1970, and a naive time counts as UTC.
"""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from pitjoin import __version__
from pitjoin.findings import Code
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.storage.readers.listings import Listing, Stamp, list_files, list_logged_table

KEY = "pitjoin.update"
LAYOUT = 1
"""Of the folder and of this record. Every release reads every layout up to its own."""
FOREVER = 2**40
"""More days than any time is from 1970."""

Interval = tuple[int, int]
"""A first and a last day."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class PeriodFile(_Record):
    """One Parquet file of the table."""

    size: int
    rows: dict[int, int]
    """By day."""
    filled: list[int]
    """How many values of each column are not NULL."""


class Digests(_Record):
    """The rows of a table, summed up by day."""

    basis: str
    """A hash of the SQL that gave each row its day."""
    columns: list[str]
    days: dict[int, tuple[int, int]]
    """The number of rows, and the sum of their hashes."""


class InputFile(NamedTuple):
    stamp: Stamp
    first: int = -FOREVER
    last: int = FOREVER
    """The days between which all its rows happen, become known, or are decided."""
    rows: int = 0


class RecordedInput(_Record):
    """A source, as it was last read."""

    fingerprint: dict[str, Any]
    files: dict[str, InputFile] | None
    """None if it is not a set of plain files."""
    shape: dict[str, str]
    """The type of each column that is read, and how its text was converted."""
    columns: list[str]
    digests: dict[str, Digests]
    """By the time that gives a row its day: `known` or `event`."""


class NodeWarning(_Record):
    node: str
    code: Code
    says: str
    help: str


class State(_Record):
    layout: int = LAYOUT
    inputs_hash: str | None
    """If it is the same next time there is nothing to do. None where metadata cannot tell."""
    software: str
    updated_on: float
    """When its sources were listed, as a day and a fraction."""
    parts: dict[str, PeriodFile] = {}
    unfinished: list[int] = []
    """In a checkpoint, the days that are still to be computed."""
    definitions: dict[str, str]
    """A hash for each node, and under `ROWS` for what settles which decisions there are."""
    observed_until: dict[str, str]
    unobserved: dict[str, list[int]] = {}
    """For each label, the days on which it is NULL for some decision because of `observed_until`."""
    inputs: dict[str, RecordedInput]
    decisions: Digests
    midnight_clocks: list[str] = []
    """The clocks that were all midnight, so that every decision has been checked against them."""
    warnings: list[NodeWarning] = []
    text_warnings: bool = False
    """Whether reading the sources gave warnings, which only reading all their files can give again."""

    @property
    def rows(self) -> dict[int, int]:
        return {day: rows for part in self.parts.values() for day, rows in part.rows.items()}


def hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]


@cache
def software() -> str:
    """Another release may compute other values, and another DuckDB other hashes."""
    return f"pitjoin {__version__} with DuckDB {version('duckdb')}"


@dataclass(frozen=True)
class Inputs:
    """What metadata says of a spec's sources. It is taken before they are read, so a later change is seen next time."""

    listings: Mapping[object, Listing | None]
    """By the `identity` of each source."""
    hash: str | None
    """Of the spec, the software and every file. None if a source has no metadata to go by."""
    listed_on: float

    @classmethod
    def of(cls, spec: FeatureSet) -> Self:
        today, sources = time.time() / 86_400, {source.identity: source for source in spec.sources}
        listings = {identity: list_files(source) for identity, source in sources.items()}
        stamps = [listings[identity] or list_logged_table(source) for identity, source in sources.items()]
        return cls(listings, None if None in stamps else hashed([software(), spec.model_dump_json(), stamps]), today)


def day_number(day: date) -> int:
    return day.toordinal() - date(1970, 1, 1).toordinal()
