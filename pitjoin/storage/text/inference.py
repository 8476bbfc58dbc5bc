"""Narrows down the format of a column of text from its values, and writes the SQL that converts it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.text import formats
from pitjoin.storage.text.formats import MISSING, PADDING, VALUE, DecimalMarks, TextFormat


@dataclass
class TypeInference:
    """What the values seen so far say about one column."""

    column: str
    candidates: Sequence[TextFormat]
    """The formats that no value has ruled out, narrowest first. With none left, the column is text."""
    verbatim: bool = False
    """Padding and `NA` are part of its values, as in a key."""
    is_time: bool = False
    """It is an error for it to stay text."""
    unused: bool = False
    """It is loaded only so that validation can see its times: the first rows decide its type, and it cannot fail."""
    usual_mark: str = "."
    values: list[str] = field(default_factory=list)
    mismatch: str = ""
    """The value that last ruled out a candidate."""
    has_missing_word: bool = False
    """Whether it holds a word like `NA`."""

    @classmethod
    def start(cls, request: ReadRequest, column: str, marks: DecimalMarks | None) -> TypeInference:
        """With no decimal `marks`, the column may hold times but not numbers."""
        if not request.wants(column):
            return cls(column, formats.TIMES, unused=True)
        if request.time_format(column) or column.lower() in request.clocks:
            return cls(column, request.time_formats(column), is_time=True)
        if request.keeps_text(column):
            return cls(column, [], verbatim=True)
        if column.lower() in request.keys:
            return cls(column, (*(formats.KEYS if marks else ()), *formats.TIMES), verbatim=True)
        if marks is None:
            return cls(column, formats.TIMES)
        return cls(column, (*formats.numbers(marks.possible), formats.TRUTH, *formats.TIMES), usual_mark=marks.usual)

    def observe(self, texts: Iterable[str | None], failed: TextFormat | None = None) -> None:
        """Rules out the formats that do not match `texts`, and one that matched them but `failed` to convert them."""
        for text in dict.fromkeys(filter(None, texts)):
            value = text if self.verbatim else text.strip(PADDING)
            if value in MISSING and not self.verbatim:
                self.has_missing_word |= bool(value)
                continue
            self.values.append(value)
            left = [format for format in self.candidates if format is not failed and format.matches(value)]
            if len(left) < len(self.candidates):
                self.candidates, self.mismatch = left, value

    @property
    def best(self) -> TextFormat | None:
        return self.candidates[0] if self.values and self.candidates else None

    @property
    def rival(self) -> TextFormat | None:
        """A format that fits as well as the best, and gives other values: month-first beside day-first, say."""
        convention = self.best.convention if self.best else None
        if convention in (".", ",") and not set("".join(self.values)) & ({".", ","} - {self.usual_mark}):
            return None
        return next((other for other in self.candidates if convention and other.convention != convention), None)

    @property
    def stays_text(self) -> bool:
        return not self.candidates or (self.has_missing_word and not self.values and not self.is_time)

    @property
    def has_stray_word(self) -> bool:
        """Whether it is mostly numbers, but stays text because of a value that is no code like `007`."""
        numbers = sum(bool(re.fullmatch(r"-?[\d.,]*\d", value)) for value in self.values)
        is_text = not (self.candidates or self.verbatim)
        return is_text and 2 * numbers >= len(self.values) and not re.fullmatch("[0-9]+", self.mismatch)

    @property
    def text(self) -> str:
        return f"{identifier(self.column)}::VARCHAR"

    @property
    def trimmed(self) -> str:
        return self.text if self.verbatim else f"trim({self.text}, {literal(PADDING)})"

    @property
    def present(self) -> str:
        """A condition: the row has a value."""
        return f"{self.trimmed} NOT IN ({', '.join(map(literal, [''] if self.verbatim else MISSING))})"

    def converted(self) -> str:
        """The typed column. It raises on a value that the best format cannot convert."""
        if self.stays_text:
            return self.text
        blank = "TIMESTAMP" if self.is_time else "BIGINT" if self.verbatim else "DOUBLE"
        if self.is_time and self.candidates[0] not in formats.TIMES:  # a `time_format` gives the type, values or not
            blank = self.candidates[0].type
        otherwise = "NULL" if self.unused else "error('a value does not fit the type of its column')"
        return self._read(self.best, f"{otherwise}::{self.best.type if self.best else blank}")

    def first_mismatch(self, format: TextFormat | None) -> str:
        """An aggregate: a value that `format` cannot convert, or with no format any value; NULL if there is none."""
        unread = f"{self._read(format, 'NULL')} IS NULL" if format else "true"
        return f"min(CASE WHEN {unread} THEN CASE WHEN {self.present} THEN {self.text} END END)"

    def _read(self, format: TextFormat | None, otherwise: str) -> str:
        ways, shortcut = [f"CASE WHEN {self.present} THEN {otherwise} END"], None
        if format:
            matching = f"regexp_full_match({VALUE}, {literal(format.pattern)})"
            ways.insert(0, f"CASE WHEN {matching} THEN {format.sql} END".replace(VALUE, self.trimmed))
            shortcut = format.shortcut or formats.same_shape(format, self.values[0])
        # Without the outer CASE, DuckDB would trim every value before it tried the shortcut.
        general = f"CASE WHEN {self.text} <> '' THEN coalesce({', '.join(ways)}) END"
        return f"coalesce({shortcut.replace(VALUE, self.text)}, {general})" if shortcut else general
