"""A sample of one table, with its columns sorted into times, identifiers, amounts and categories."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import PurePath

import pandas as pd

from pitjoin.findings import PitjoinError
from pitjoin.planning.types import Typed
from pitjoin.scaffold import names
from pitjoin.scaffold.names import ends_with, has
from pitjoin.specs.data import Data
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table, open_table

SAMPLE = 200_000
MOST_CATEGORIES = 50
_EPOCHS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    data: Data
    rows: int
    families: Mapping[str, str]
    """Each column's kind of type, as `Typed.family` gives it."""
    sample: pd.DataFrame
    """The first `SAMPLE` rows, with times as seconds since 1970, and no nested columns."""
    days: Mapping[str, tuple[date, date]]
    """The first and last day of each time column that has a value, over the whole table."""
    listed: frozenset[str] = frozenset()
    """What other tables list by a bare `id`. A column that is named after one of those is a key."""

    def of(self, *families: str) -> list[str]:
        return [name for name, family in self.families.items() if family in families]

    def find(self, name: str) -> str | None:
        """The column of that name, in any letter case."""
        return next((column for column in self.families if column.lower() == name.lower()), None)

    def subject(self, column: str) -> str:
        """What a key names, less a prefix that every column has, as in `o_custkey`."""
        return names.subject(self.name, " ".join(names.words(column)[1:]) if self._is_prefixed else column)

    @cached_property
    def _is_prefixed(self) -> bool:
        first_words = {word for name in self.families for word in names.words(name)[:1]}
        return len(self.families) > 2 and len(first_words) == 1 and len(min(first_words)) <= 3

    @cached_property
    def own_key(self) -> str | None:
        """The identifier that is named after the table."""
        subjects = {names.subject("", word) for word in (self.name, *names.words(self.name))}
        return next((key for key in self.identifiers if self.subject(key) in subjects), None)

    @property
    def times(self) -> list[str]:
        return self.of("date", "naive", "zoned")

    @cached_property
    def distinct(self) -> dict[str, int]:
        return {name: self.sample[name].nunique() for name in self.sample.columns}

    def groups(self, *columns: str) -> int:
        return len(self.sample) - int(self.sample.duplicated(list(columns)).sum())

    def is_unique(self, *columns: str) -> bool:
        return self.groups(*columns) == len(self.sample)

    def determines(self, key: str, *columns: str) -> bool:
        """Whether rows with the same `key` agree on `columns`."""
        return self.groups(key) == self.groups(key, *columns)

    @cached_property
    def identifiers(self) -> list[str]:
        return [name for name in self.of("integer", "float", "decimal", "text") if self._is_identifier(name)]

    def _is_identifier(self, name: str) -> bool:
        """By its name; or a row number, or long whole numbers that all have the same count of digits."""
        values = self.sample[name].dropna()
        if has(name, names.CALENDAR):
            return False
        if names.is_identifier(name) or self.subject(name) in self.listed:
            return self.families[name] == "text" or bool((values % 1 == 0).all())
        if self.families[name] != "integer" or has(name, names.AMOUNTS) or self.distinct[name] < 10:
            return False
        low, high = int(values.min()), int(values.max())
        return high - low + 1 == len(values) == self.distinct[name] or (
            low >= 10**6 and len(str(low)) == len(str(high))
        )

    @cached_property
    def keys(self) -> list[str]:
        """The columns that could join two tables: identifiers, and other text."""
        return [name for name in dict.fromkeys([*self.identifiers, *self.of("text")]) if self.distinct[name]]

    @cached_property
    def amounts(self) -> list[str]:
        """The numbers that are worth averaging, the likeliest first."""
        numbers = [name for name in self.of("float", "decimal", "integer") if name not in self.identifiers]
        numbers = [name for name in numbers if self.distinct[name] and not _is_calendar_or_place(name)]
        return sorted(numbers, key=lambda name: (not has(name, names.AMOUNTS), self.families[name] == "integer"))

    @cached_property
    def categories(self) -> list[str]:
        """Text and flags with few values. Past a handful, values that never repeat are names or addresses."""
        columns = [name for name in self.of("text", "boolean") if name not in self.identifiers]
        columns = [name for name in columns if self.distinct[name] < max(self.sample[name].count(), 6)]
        return [name for name in columns if 1 < self.distinct[name] <= MOST_CATEGORIES]


def profiles(tables: Sequence[Data], taken: set[str]) -> list[Profile]:
    """Each table, with what the others show about its keys."""
    alone = [profile(data, taken) for data in tables]
    lists = {table: table.subject(key) for table in alone if (key := table.find("id")) in table.identifiers and key}
    return [replace(table, listed=frozenset(lists[each] for each in lists if each is not table)) for table in alone]


def profile(data: Data, taken: set[str]) -> Profile:
    """The table is named after its file, and differently from those in `taken`."""
    stems = (part.partition(".")[0] for part in reversed(PurePath(data.shown).parts) if "*" not in part)
    name = names.fresh(data.table or next(stems, "table"), taken)
    with Database() as database:
        plain = _sampled(database, name, data, open_table(database, data, name))
        named = [
            column for column in plain.sample.columns if ends_with(column, names.TIMES | names.STARTS | names.ENDS)
        ]
        formats = {c: format for c in named if c in plain.of("integer") and (format := _time_format(plain.sample[c]))}
        texts = [c for c in named if c in plain.of("text") and _is_date_text(plain.sample[c])]
        if not (formats or texts):
            made = None if plain.times else _date_from_parts(plain)
            return _sampled(database, name, data, open_table(database, data, name), made) if made else plain
        data = data.model_copy(update={"time_format": {**data.time_format, **formats}})
        with suppress(*([PitjoinError] if plain.times or not texts else [])):  # with no other time, say what is wrong
            return _sampled(database, name, data, open_table(database, data, name, clocks=[c.lower() for c in texts]))
        return plain


def _sampled(database: Database, name: str, data: Data, table: Table, made_date: str | None = None) -> Profile:
    """`made_date` is an expression. It counts as one more column, whose name is its text."""
    typed = {column: Typed(identifier(column), type).portable() for column, type in table.types.items()}
    typed |= {made_date: Typed(made_date, "DATE")} if made_date else {}
    scalars = {c: value for c, each in typed.items() if (value := _sampled_as(each))}
    listed = ", ".join(f"{value} AS {identifier(column)}" for column, value in scalars.items())
    sample = database.arrow(f"SELECT {listed or 'NULL'} FROM {table.sql} LIMIT {SAMPLE}").to_pandas()[list(scalars)]
    days = {}
    for column in (column for column, each in typed.items() if each.is_time):
        day = f"DATE '1970-01-01' + floor(epoch({typed[column].sql}) / 86400)::INTEGER"
        [(first, last)] = database.rows(f"SELECT min({day}), max({day}) FROM {table.sql}")
        if first:
            days[column] = first, last
    return Profile(name, data, table.rows, {column: each.family for column, each in typed.items()}, sample, days)


def _sampled_as(column: Typed) -> str | None:
    if column.is_time:
        return f"epoch({column.sql})"
    if column.family == "decimal":
        return column.cast("DOUBLE").sql
    return column.sql if column.is_number or column.family in ("text", "boolean") else None


def _is_calendar_or_place(name: str) -> bool:
    return has(name, names.CALENDAR | names.POSITIONS) and not has(name, names.AMOUNTS)


def _date_from_parts(table: Profile) -> str | None:
    """The last day of the period that a row's year, month and day name. A year in a list of things is no event."""

    def part(word: str, low: int, high: int) -> str | None:
        named = [name for name in table.of("integer") if set(names.words(name)) - {"id", "num"} == {word}]
        return next((identifier(name) for name in named if table.sample[name].between(low, high).all()), None)

    year, month, day = part("year", 1000, 2200), part("month", 1, 12), part("day", 1, 31)
    if not year or (not month and any(table.is_unique(key) for key in table.identifiers)):
        return None
    if month:
        return f"make_date({year}, {month}, {day})" if day else f"last_day(make_date({year}, {month}, 1))"
    return f"make_date({year}, 12, 31)"


def _is_date_text(column: pd.Series[str]) -> bool:
    values = column.dropna().head(100)
    return any(re.match(r"\d{1,4}[-/. ]\w{1,3}[-/. ]\d{1,4}", value) for value in values)


def _time_format(column: pd.Series[int]) -> str | None:
    """For whole numbers: dates like 19970101, or counts since 1970 that fall in 1990 to 2100."""
    values = [int(value) for value in column.dropna().unique()]
    if not values:
        return None
    if all(re.fullmatch(r"(19|20|99)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", str(value)) for value in values):
        return "%Y%m%d"
    low, high = min(values), max(values)
    return next((unit for unit, each in _EPOCHS.items() if low >= 6.3e8 * each and high < 4.1e9 * each), None)
