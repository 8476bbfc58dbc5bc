"""An open table: how to read it, and what is known about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pitjoin.specs.sources import Source
from pitjoin.storage.readers.by_column import ByColumn
from pitjoin.storage.stores.log import Appends


@dataclass(frozen=True)
class Table:
    sql: str
    """What goes after FROM. It can be read many times, and gives its rows in the same order each time."""
    standalone: str | None
    """The same for any other DuckDB connection; None if DuckDB cannot read the data by itself."""
    columns: tuple[str, ...]
    """Every column, including those that were not loaded."""
    types: Mapping[str, str]
    """The DuckDB type of each loaded column."""
    rows: int
    fingerprint: Mapping[str, Any]
    """What was read, as JSON, with no secret in it."""
    name: str = ""
    """The name under which it was first opened, and its widths noted."""
    files: tuple[Path, ...] = ()
    inputs: tuple[Path, ...] = ()
    """For `replacing`: the files, and the folder or glob that found them."""
    untyped: frozenset[str] = frozenset()
    """Keys whose type is only inferred, in lower case. To match one with text, cast it to VARCHAR: `7` was `7`."""
    blank: frozenset[str] = frozenset()
    """Columns with no value to take a type from, so that theirs is only a stand-in."""
    ranked: frozenset[str] = frozenset()
    """Text that would compare in the wrong order: ordered categories, and numbers with a stray word."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """For each column that was text, the pattern and SQL that convert it."""
    history_start: datetime | None = None
    """With `history`: the commit time of the oldest version that can be read. None if no version has been lost."""
    by_column: ByColumn | None = field(default=None, compare=False, repr=False)
    """A quicker way to some of its columns, where `sql` reads Parquet files or an Arrow table as they are."""
    appends: Callable[[], Appends] | None = field(default=None, compare=False, repr=False)
    """For a Delta or Iceberg table: reads from its log when rows were added."""
    check_unchanged: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Raises if the data is no longer what was opened."""
    check_clock: Callable[[Source, str], None] = field(default=lambda source, column: None, compare=False, repr=False)
    """Raises if the source must say more about that column before anything can wait for it."""

    def overlaps(self, other: Table) -> bool:
        """Whether both are one stored table, or parts of it. On a server, its name and columns must stand for it."""
        ours, theirs = self.fingerprint, other.fingerprint
        if "table_id" in ours:
            return bool(ours["table_id"] == theirs.get("table_id"))
        shorter, longer = sorted((f".{each.get('table', '')}" for each in (ours, theirs)), key=len)
        if self.columns != other.columns or not longer.endswith(shorter):  # a schema's name may be left out
            return False
        if self.files and other.files:
            return not set(map(Path.resolve, self.files)).isdisjoint(map(Path.resolve, other.files))
        is_same_listing = "stamp" in ours and ours["stamp"] == theirs.get("stamp")  # as of objects in S3
        return is_same_listing or ("table" in ours and "table" in theirs)
