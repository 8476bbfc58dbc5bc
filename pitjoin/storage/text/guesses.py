"""The spellings that still fit a column of text, and the SQL that reads it by the best of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.request import Request
from pitjoin.storage.text import formats as spellings
from pitjoin.storage.text.formats import MISSING, PADDING, VALUE, Spelling

_MISFIT = "a value does not fit the type of its column"


@dataclass
class Guess:
    """What is known so far about one column."""

    column: str
    candidates: Sequence[Spelling]
    """The spellings that no value has ruled out, narrowest first."""
    exact: bool = False
    """A key: padding and `NA` are part of its values."""
    clock: bool = False
    """It may not stay text."""
    idle: bool = False
    """Nothing reads it but the search for unmentioned times, so it is typed by the sample and cannot fail."""
    prefers_point: bool = True
    values: list[str] = field(default_factory=list)
    culprit: str = ""
    """The value that ruled out the last candidate."""
    says_missing: bool = False
    untidy: bool = False
    """Whether any value was padded, or spelled out as missing."""

    @classmethod
    def start(cls, request: Request, column: str, marks: str | None) -> "Guess":
        """With no decimal `marks`, the column can only hold times."""
        if not request.wants(column):
            return cls(column, spellings.TIMES, idle=True)
        if format := request.time_format(column):
            return cls(column, [spellings.stated(format)], clock=True)
        if column.lower() in request.clocks:
            return cls(column, spellings.TIMES, clock=True)
        if request.keeps_text(column):
            return cls(column, [], exact=True)
        if column.lower() in request.keys:
            return cls(column, (*(spellings.KEYS if marks else ()), *spellings.TIMES), exact=True)
        if marks is None:
            return cls(column, spellings.TIMES)
        candidates = (*spellings.numbers(marks), spellings.TRUTH, *spellings.TIMES)
        return cls(column, candidates, prefers_point=";" not in marks)

    def see(self, texts: Iterable[str | None]) -> None:
        for text in dict.fromkeys(filter(None, texts)):
            value = text if self.exact else text.strip(PADDING)
            self.untidy |= value != text or value in MISSING
            if value in MISSING and not self.exact:
                self.says_missing |= bool(value)
                continue
            self.values.append(value)
            self.rule_out([spelling for spelling in self.candidates if not spelling.matches(value)], value)

    def rule_out(self, misfits: Sequence[Spelling], value: str) -> None:
        if misfits and self.candidates:
            self.candidates = [spelling for spelling in self.candidates if spelling not in misfits]
            self.culprit = value

    @property
    def leaders(self) -> list[Spelling]:
        """The best spelling, and its rival if the values do not yet tell them apart."""
        if not (self.values and self.candidates):
            return []
        best = self.candidates[0]
        rivals = [other for other in self.candidates if best.convention and other.convention != best.convention]
        if best.convention in (".", ","):
            marks = set("".join(self.values)) & set("," if self.prefers_point else ".,")
            rivals = rivals if marks else []
        return [best, *rivals[:1]]

    @property
    def text(self) -> str:
        return f"{identifier(self.column)}::VARCHAR"

    @property
    def present(self) -> str:
        if self.exact:
            return f"{self.text} <> ''"
        return f"trim({self.text}, {literal(PADDING)}) NOT IN ({', '.join(map(literal, MISSING))})"

    @property
    def stays_text(self) -> bool:
        return not self.candidates or (self.says_missing and not self.values and not self.clock)

    def read(self, spelling: Spelling | None, otherwise: str) -> str:
        """The value; NULL where it is missing, and `otherwise` for text that `spelling` cannot read."""
        ways, shortcut = [f"CASE WHEN {self.present} THEN {otherwise} END"], None
        if spelling:
            text = self.text if self.exact else f"trim({self.text}, {literal(PADDING)})"
            matching = f"regexp_full_match({VALUE}, {literal(spelling.pattern)})"
            ways.insert(0, f"CASE WHEN {matching} THEN {spelling.sql} END".replace(VALUE, text))
            shortcut = spelling.shortcut or spellings.same_shape(spelling, self.values[0])
        # Without the outer CASE, DuckDB would trim every value before it tried the shortcut.
        slowly = f"CASE WHEN {self.text} <> '' THEN coalesce({', '.join(ways)}) END"
        return f"coalesce({shortcut.replace(VALUE, self.text)}, {slowly})" if shortcut else slowly

    def misfit(self, spelling: Spelling | None) -> str:
        """An aggregate: one value that `spelling` cannot read, if there is any."""
        unread = f"{self.read(spelling, 'NULL')} IS NULL" if spelling else "true"
        return f"min(CASE WHEN {unread} THEN CASE WHEN {self.present} THEN {self.text} END END)"

    def sql(self, *, hasty: bool) -> str:
        """The typed column, which fails on a value that does not fit; if `hasty`, also on some that do."""
        if self.stays_text:
            return self.text
        best = next(iter(self.leaders), None)
        error = f"error({literal(_MISFIT)})"
        if hasty and best and not (self.idle or self.untidy) and (strict := spellings.strict(best, self.values, error)):
            return strict.replace(VALUE, self.text)
        blank = self.candidates[0].type if len(self.candidates) == 1 else "TIMESTAMP" if self.clock else "DOUBLE"
        type = best.type if best else "BIGINT" if self.exact else blank
        return self.read(best, f"NULL::{type}" if self.idle else f"{error}::{type}")
