"""What a table's names and first rows suggest about its keys and times. Nothing here can tell a lag."""

import keyword
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.findings import PitjoinError
from pitjoin.specs.data import Data
from pitjoin.storage.readers.tables import open_table
from pitjoin.storage.runtime.database import Database

SAMPLE = 200_000

_ID_WORDS = {"id", "key", "uuid", "guid", "sku"}
_ENTITIES = {"account", "card", "client", "customer", "device", "merchant", "patient", "product", "store", "user"}
_TIME_WORDS = {"at", "time", "timestamp", "ts", "date", "datetime", "day"}
_NOT_EVENTS = {"birth", "born", "dob", "due", "end", "ended", "expires", "expiry", "loaded", "modified", "updated"}
_STARTS = {"from", "since", "start", "started", "starts", "begin"}
_UNTIL = {"to", "until", "till", "thru", "through"}
_ENDS = {*_UNTIL, "end", "ended", "ends", "expires", "expiry", "expiration"}
_VALIDITY = {"valid", "validity", "effective", "eff"}
_EPOCHS = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}


def words(name: str) -> list[str]:
    """
    >>> words("Customer ID"), words("orderDate")
    (['customer', 'id'], ['order', 'date'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def fresh(name: str, taken: set[str]) -> str:
    """A Python name like `name`, which is new to `taken` and is added to it."""
    stem = "_".join(words(name))
    if not stem.isidentifier() or keyword.iskeyword(stem):
        stem = f"table_{stem}" if f"table_{stem}".isidentifier() else "table"
    chosen = next(each for n in range(1, len(taken) + 2) if (each := stem if n == 1 else f"{stem}_{n}") not in taken)
    taken.add(chosen)
    return chosen


def _is_id(column: str) -> bool:
    return bool(_ID_WORDS.intersection(words(column)[-1:])) or column.lower() in _ENTITIES


def _has(column: str, some: set[str]) -> bool:
    return bool(some.intersection(words(column)))


def _is_time(type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(type) or pa.types.is_date(type))


def _time_format(name: str, column: pa.ChunkedArray) -> str | None:
    """For whole numbers under a time's name: dates like 19970101, or counts since 1970 that fall in 1990 to 2100."""
    if not (pa.types.is_integer(column.type) and (_TIME_WORDS | _STARTS | _ENDS).intersection(words(name)[-1:])):
        return None
    values = column.drop_null().unique().to_pylist()
    if not values:
        return None
    if all(re.fullmatch(r"(19|20|99)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", str(value)) for value in values):
        return "%Y%m%d"
    low, high = min(values), max(values)
    return next((unit for unit, each in _EPOCHS.items() if low >= 6.3e8 * each and high < 4.1e9 * each), None)


@dataclass(frozen=True)
class Guess:
    """One table, by its first `SAMPLE` rows."""

    name: str
    data: Data
    rows: int
    sample: pa.Table

    @cached_property
    def times(self) -> list[str]:
        """The likeliest event time first: always filled, not named as something else, and the earliest."""
        schema = self.sample.schema
        typed = [field.name for field in schema if _is_time(field.type)]
        named = [name for name in schema.names if _TIME_WORDS.intersection(words(name)[-1:])]
        return sorted(typed, key=self._unlikeliness) or named[:1]

    @cached_property
    def span(self) -> tuple[str, str] | None:
        """The columns that say from when and until when a row holds. The first may be "", and the second all blank."""
        times = [field.name for field in self.sample.schema if _is_time(field.type)]
        blank = [name for name in self.sample.column_names if self.sample[name].null_count == len(self.sample)]
        ends = [name for name in times if _has(name, _ENDS)]
        ends += [name for name in blank if _has(name, _ENDS) and _has(name, _VALIDITY | _TIME_WORDS)]
        starts = [name for name in times if _has(name, _STARTS | _VALIDITY) and name not in ends]
        pairs = [(start, end) for start in starts for end in ends]
        pairs += [("", end) for end in ends if _has(end, _UNTIL | _VALIDITY) and set(times) - {end}]
        return max(pairs, key=lambda pair: len(set(words(pair[0])) & set(words(pair[1]))), default=None)

    @property
    def is_versioned(self) -> bool:
        """Whether `span` is named as that of a version. A start and an end may also be those of a trip."""
        return any(_has(name, _UNTIL | _VALIDITY) for name in self.span or ())

    def _seconds(self, name: str) -> pa.ChunkedArray:
        column = self.sample[name]
        return column.cast(pa.timestamp("s", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())

    def _count(self, *columns: str) -> int:
        return int(self.sample.group_by(list(columns)).aggregate([]).num_rows)

    def _is_background(self, name: str) -> bool:
        """Whether this is only the day of another time, or a long-past date of the customer or product."""
        for other in (field.name for field in self.sample.schema if _is_time(field.type) and field.name != name):
            if self.sample[other].null_count > len(self.sample) / 20:
                continue
            gap = pc.approximate_median(pc.subtract(self._seconds(other), self._seconds(name))).as_py() or 0
            if self._count(name) < self._count(other) and abs(gap) < 86_400:
                return True
            owners = [column for column in self.sample.column_names if _is_id(column)]
            if gap > 30 * 86_400 and any(
                self._count(owner) == self._count(owner, name) < self._count(owner, other) for owner in owners
            ):
                return True
        return False

    def _unlikeliness(self, name: str) -> tuple[bool, bool, bool, float, bool, float]:
        column, seconds = self.sample[name], self._seconds(name)
        empty = round(column.null_count / max(1, len(column)), 1)
        start, end = self.span or (None, None)
        other = bool(_NOT_EVENTS.intersection(words(name)))
        background, mean = self._is_background(name), pc.mean(seconds).as_py() or 0
        return name == end, self.is_versioned and name != start, other, empty, background, mean

    @cached_property
    def distinct(self) -> dict[str, int]:
        """How many values each column has, of those that could be keys."""
        return {
            field.name: pc.count_distinct(self.sample[field.name]).as_py()
            for field in self.sample.schema
            if self._could_be_key(field) and field.name not in self.times
        }

    @staticmethod
    def _could_be_key(field: pa.Field) -> bool:
        gapped_id = pa.types.is_floating(field.type) and _is_id(field.name)
        return bool(pa.types.is_integer(field.type) or pa.types.is_string(field.type) or gapped_id)

    @property
    def identifiers(self) -> list[str]:
        return [name for name in self.distinct if _is_id(name)]

    @property
    def entity(self) -> str | None:
        """The identifier, or failing that the text, that groups this table's rows most finely."""
        rows = self.sample.num_rows
        repeated = [name for name in self.identifiers if self.distinct[name] < rows] or [
            name for name, values in self.distinct.items() if name not in self.measures and 10 < values < rows / 2
        ]
        return max(repeated, key=self.distinct.__getitem__, default=None)

    @property
    def flags(self) -> list[str]:
        """Columns with two values, as a label often has."""
        booleans = [field.name for field in self.sample.schema if pa.types.is_boolean(field.type)]
        return booleans + [name for name in self.measures if self.distinct.get(name) == 2]

    @property
    def measures(self) -> list[str]:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        numbers = [field.name for field in self.sample.schema if any(kind(field.type) for kind in kinds)]
        return [name for name in numbers if not _is_id(name) and name not in (*self.times, *(self.span or ()))]

    def is_unique(self, *columns: str) -> bool:
        return bool(self.sample.group_by(list(columns)).aggregate([]).num_rows == self.sample.num_rows)

    def key_to(self, decisions: "Guess") -> tuple[str, str] | None:
        """A column of this table and one of `decisions` that seem to name the same things."""
        pairs = [
            (ours, theirs)
            for ours in self.distinct
            for theirs in decisions.distinct
            if self._names_match(ours, decisions, theirs)
            and (_is_id(ours) or self._values_meet(self.sample[ours], decisions.sample[theirs]))
        ]
        return max(pairs, key=lambda pair: self._likeliness(pair[0], decisions.distinct[pair[1]]), default=None)

    def _likeliness(self, column: str, values_among_decisions: int) -> tuple[bool, bool, int]:
        return _is_id(column), column not in self.measures, min(self.distinct[column], values_among_decisions)

    def _names_match(self, ours: str, other: "Guess", theirs: str) -> bool:
        """A bare `id` belongs to its table: `customers.id` matches `customer_id`, and never `orders.id`."""
        return self._subject(ours) == other._subject(theirs)

    def _subject(self, column: str) -> list[str]:
        parts = [*words(self.name), "id"] if words(column) == ["id"] else words(column) or [column]
        return [re.sub("(ies|es|[esy])$", "", part) for part in parts]

    @staticmethod
    def _values_meet(ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> bool:
        values = theirs.unique().drop_null().cast(pa.string())
        return bool(pc.any(pc.is_in(ours.cast(pa.string()), values)).as_py())


def guess(data: Data, taken: set[str]) -> Guess:
    """The table is named after its file, and differently from those in `taken`."""
    parts = reversed(PurePath(data.shown).parts)
    stems = (part.partition(".")[0] for part in parts if "*" not in part)
    name = fresh(data.table or next(stems, "table"), taken)
    with Database() as database:

        def read(options: Data) -> Guess:
            table = open_table(database, options, name)
            return Guess(name, options, table.rows, database.arrow(f"FROM {table.sql} LIMIT {SAMPLE}"))

        first = read(data)
        formats = {c: format for c in first.sample.column_names if (format := _time_format(c, first.sample[c]))}
        with suppress(PitjoinError):  # a later row may show that they are not times
            return read(data.model_copy(update={"time_format": {**data.time_format, **formats}})) if formats else first
        return first
