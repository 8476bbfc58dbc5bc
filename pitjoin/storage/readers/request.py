"""What a reader is asked for, and what it hands back."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from importlib import import_module
from typing import Any

import pyarrow as pa

from pitjoin.findings import PitjoinError, listed, reason, unusable
from pitjoin.specs.data import Data
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.text.formats import TIMES, DecimalMarks, TextFormat, stated
lazy from pitjoin.storage.readers.by_column import ByColumn

Range = tuple[datetime | None, datetime | None]


@dataclass(frozen=True)
class Training:
    """How the values of the training rows were written."""

    decimal: str | None = None
    time_format: Mapping[str, str] = field(default_factory=dict)
    text: Sequence[str] = ()


class ScoringData(Data):
    """Rows to score. Their own options come before those of `training`."""

    training: Training


@dataclass(frozen=True)
class ReadRequest:
    """One table to open. The names in its hints are in lower case, and some may not be columns."""

    database: Database
    options: Data
    name: str
    wanted: frozenset[str] | None
    """The columns to load; None for all. A reader passes its own names to `choose`, which applies this."""
    keys: frozenset[str]
    """The columns whose text must keep every letter."""
    clocks: frozenset[str]
    """The columns that must become dates or timestamps."""
    between: Mapping[str, Range]
    """By column, the times that are needed. A reader may leave out the other rows."""
    named: frozenset[str] = frozenset()
    """More names by which to recognise a header."""
    only_files: frozenset[str] | None = None
    """The files of a folder to read; None for all."""

    @cached_property
    def expected(self) -> frozenset[str]:
        """Every name that the caller hopes to find."""
        return (self.wanted or frozenset()) | self.keys | self.clocks | self.named

    @property
    def key(self) -> Hashable:
        """Equal for two requests that would give the same table."""
        options = self.options
        settings = repr([getattr(options, option) for option in Data.model_fields if option != "data"])
        zone = getattr(options, "timezone", None) if options.table else None  # a view may compute with it
        asked = self.wanted, self.keys, self.clocks, self.named, frozenset(self.between.items()), self.only_files
        return options.data if options.is_url else options.identity, settings, options.reads_history, zone, asked

    def wants(self, column: str) -> bool:
        return self.wanted is None or column.lower() in self.expected

    def needs(self, column: str) -> bool:
        """Whether the column is known to be read, and is not just loaded with all the rest."""
        return column.lower() in (self.wanted or frozenset()) | self.keys | self.clocks

    @cached_property
    def training(self) -> Training:
        """What training says about this table, which is nothing unless it is being scored."""
        return self.options.training if isinstance(self.options, ScoringData) else Training()

    def time_format(self, column: str) -> str | None:
        named = (*self.training.time_format.items(), *self.options.time_format.items())
        return {name.lower(): format for name, format in named}.get(column.lower())

    def time_formats(self, column: str) -> Sequence[TextFormat]:
        """Those that a column of times may have. Only the table's own `time_format` rules out the usual ones."""
        format = self.time_format(column)
        usual = () if column.lower() in map(str.lower, self.options.time_format) else TIMES
        return (stated(format), *usual) if format else usual

    def keeps_text(self, column: str) -> bool:
        return column.lower() in map(str.lower, (*self.options.text, *self.training.text))

    def choose(self, columns: Sequence[str], times: Collection[str] = ()) -> list[str]:
        """The columns to load: one at least, so that there are rows to count.

        `times` come too, wanted or not: a timestamp that no clock mentions is worth a warning.
        """
        counts = Counter(column.lower() for column in columns)
        chosen = [name for name in columns if self.wants(name) or (name in times and counts[name.lower()] == 1)]
        chosen = chosen or list(columns[:1])
        if not chosen:
            raise self.refusal(f"{self.options.shown} has no columns")
        self.check_distinct(columns, chosen)
        return chosen

    def check_distinct(self, columns: Sequence[str], chosen: Iterable[str]) -> None:
        counts = Counter(column.lower() for column in columns)
        for name in chosen:
            if counts[name.lower()] > 1:
                alike = " and ".join(f"`{column}`" for column in columns if column.lower() == name.lower())
                raise self.refusal(
                    f"{self.options.shown} has the columns {alike}",
                    "rename one: names match regardless of letter case",
                )

    def pick_table(self, names: Sequence[str], kind: str = "table") -> str:
        """The one of `names` that the `table` option means; it can be left out where there is no choice."""
        asked = self.options.table
        matches = [name for name in names if asked in (None, name)]
        if asked and not matches:
            matches = [name for name in names if asked.lower() in (name.lower(), name.lower().partition(".")[2])]
        if len(matches) == 1:
            return matches[0]
        problem = f"has {len(matches)} {kind}s" if matches else f"has no {kind}"
        raise self.refusal(
            f"{self.options.shown} {problem}" + (f" called `{asked}`" if asked else ""),
            f"give `table=` one of {listed((matches or names)[:20])}" if names else "",
        )

    def check_complete(self, file: str, own: Iterable[str], every: Iterable[str]) -> None:
        """One of several files may lack a column, but not a key or clock: its rows would count for nothing."""
        if lacking := (self.keys | self.clocks) & {name.lower() for name in every} - {name.lower() for name in own}:
            raise self.refusal(f"{file} has no column `{min(lacking)}`", "add it, or leave the file out with a glob")

    def check_fits(self, what: str, size: int, help: str) -> None:
        """Something that cannot be read in parts may take half of the memory limit."""
        if 2 * size > self.database.memory_limit:
            problem = f"{what} is read whole, and takes about {size / 1e6:,.0f} MB: more than half of the memory limit"
            raise self.refusal(problem, f'{help}, or set `memory_limit` to "{size // 500_000 + 1}MB"')

    def bounds(self, column: str) -> dict[str, datetime]:
        """What the column must be `>=` and `<=`, with a margin for any zone and for a date's whole day."""
        bounds: dict[str, datetime] = {}
        for sign, time, margin in zip((">=", "<="), self.between.get(column.lower(), ()), (-2, 2), strict=False):
            with suppress(OverflowError):
                bounds |= {sign: time.replace(tzinfo=None, microsecond=0) + timedelta(days=margin)} if time else {}
        return bounds

    def extra(self, module: str, extra: str) -> Any:
        try:
            return import_module(module)
        except ImportError:
            needs = f"reading {self.options.shown} needs the `{extra}` extra"
            raise self.refusal(needs, f'in a clone of pitjoin, run: pip install ".[{extra}]"') from None

    @contextmanager
    def reading(self, file: str, failure: type[Exception] = pa.ArrowInvalid) -> Iterator[None]:
        """Names the file, if the library that parses it raises `failure`."""
        try:
            yield
        except failure as error:
            help = "if the file is cut off or of another kind, write it again or give its `format`"
            raise self.refusal(f"cannot read {file}: {reason(error)}", help) from None

    def changed(self) -> PitjoinError:
        return self.refusal(f"{self.options.shown} changed while it was being read", "run again once it is written")

    def refusal(self, message: str, help: str = "") -> PitjoinError:
        return unusable(f"`{self.name}`: {message}", help)


@dataclass(frozen=True)
class RawTable:
    """A table as its format gives it, before text is typed."""

    sql: str
    """What goes after FROM."""
    columns: Sequence[str]
    """Every column, including those that `sql` leaves out."""
    standalone: str | None = None
    """The same for any other DuckDB connection, if DuckDB can read the data by itself."""
    rows: int | None = None
    """How many there are, if that is known without a query."""
    text: Collection[str] = ()
    """Columns whose format has no types: they may hold numbers, truth values or times."""
    strings: Collection[str] = ()
    """Columns whose format has numbers but no times: they may hold times."""
    marks: DecimalMarks = field(default_factory=DecimalMarks)
    slow: bool = False
    """Whether `sql` costs too much to read more than once."""
    untyped: Collection[str] = ()
    """Columns whose types the reader inferred from text."""
    ranked: Collection[str] = ()
    """Ordered categories whose order is not that of their values."""
    by_file: Callable[[], Iterable[tuple[str, str]]] = tuple
    """Each file's name and rows, for saying where a bad value is."""
    fingerprint: Mapping[str, Any] = field(default_factory=dict)
    time_formats: Mapping[str, Sequence[TextFormat]] = field(default_factory=dict)
    """The `text` columns that the reader knows to hold times, and the formats that they may have."""
    widened_dates: Mapping[str, str] = field(default_factory=dict)
    """By lower-case column: a clause that says where it held dates, which `sql` gives as timestamps."""
    by_column: ByColumn | None = None
    rewritten: Callable[[], RawTable] | None = None
    """The same table by a slower way, for when DuckDB refuses a row of `sql`."""
    zones: Mapping[str, str] = field(default_factory=dict)
    """By lower-case column: the zone that its type names, which DuckDB does not keep."""
