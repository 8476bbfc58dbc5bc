"""Gives columns of text their types, from every value and usually in one read.

A sample suggests a spelling for each column, and the load stops at any value that does not fit it. Such values join
the sample, until one spelling fits the whole column, or none does and it stays text.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import duckdb

from pitjoin.findings import PitjoinError
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage import spellings
from pitjoin.storage.request import Raw, Request
from pitjoin.storage.spellings import LIKE_A_DATE, MISSING, PADDING, VALUE, ZONE, Spelling

SAMPLE_ROWS = 1000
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
    prefers_point: bool = True
    values: list[str] = field(default_factory=list)
    culprit: str = ""
    """The value that ruled out the last candidate."""
    says_missing: bool = False

    @classmethod
    def start(cls, request: Request, column: str, marks: str | None) -> "Guess":
        """With no decimal `marks`, the column can only hold times."""
        formats = {name.lower(): format for name, format in request.options.time_format.items()}
        if format := formats.get(column.lower()):
            return cls(column, [spellings.stated(format)], clock=True)
        if column.lower() in request.clocks:
            return cls(column, spellings.TIMES, clock=True)
        if column.lower() in {name.lower() for name in request.options.text}:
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

    def sql(self) -> str:
        """The typed column, which fails on a value that does not fit."""
        if self.stays_text:
            return self.text
        best = next(iter(self.leaders), None)
        blank = self.candidates[0].type if len(self.candidates) == 1 else "TIMESTAMP" if self.clock else "DOUBLE"
        type = best.type if best else "BIGINT" if self.exact else blank
        return self.read(best, f"error({literal(_MISFIT)})::{type}")


def load_typed(request: Request, raw: Raw, columns: Mapping[str, str], guesses: Sequence[Guess]) -> tuple[str, str]:
    """Loads `columns` (name and SQL), with `guesses` settled. Returns the table, and the select list that made it."""
    database = request.database
    if guesses:
        sample = database.rows(f"SELECT {', '.join(g.text for g in guesses)} FROM {raw.sql} LIMIT {SAMPLE_ROWS}")
        for guess, texts in zip(guesses, zip(*sample, strict=True), strict=False):
            guess.see(texts)
    _settle(request, raw, [guess for guess in guesses if len(guess.leaders) != 1])
    try:
        return _load(request, raw, columns, guesses)
    except duckdb.InvalidInputException as error:
        if _MISFIT not in str(error):
            raise
    _settle(request, raw, guesses)
    return _load(request, raw, columns, guesses)


def _load(request: Request, raw: Raw, columns: Mapping[str, str], guesses: Sequence[Guess]) -> tuple[str, str]:
    for guess in guesses:
        _check(request, raw, guess)
    typed = {**columns, **{guess.column: guess.sql() for guess in guesses}}
    select = ",\n    ".join(f"{sql} AS {identifier(name)}" for name, sql in typed.items())
    return request.database.load(f"SELECT {select} FROM {raw.sql}"), select


def _settle(request: Request, raw: Raw, guesses: Sequence[Guess]) -> None:
    """Reads whole columns, for as long as that turns up a value that a leading spelling cannot read."""
    while trials := [(g, spelling) for g in guesses if g.candidates for spelling in g.leaders or (None,)]:
        misfits = ", ".join(guess.misfit(spelling) for guess, spelling in trials)
        [found] = request.database.rows(f"SELECT {misfits} FROM {raw.sql}")
        guesses = []
        for (guess, spelling), value in zip(trials, found, strict=True):
            if value is not None:
                guess.see([value])
                guess.rule_out([spelling] if spelling else [], guess.values[-1])
                guesses += [guess] if guess not in guesses else []


def _check(request: Request, raw: Raw, guess: Guess) -> None:
    if len(guess.leaders) > 1:
        raise _ambiguous(request, raw, guess)
    if guess.values and not guess.candidates:
        dated = not guess.exact and all(re.fullmatch(LIKE_A_DATE, value) for value in guess.values)
        if guess.clock or dated:
            raise _not_a_time(request, raw, guess)


def _ambiguous(request: Request, raw: Raw, guess: Guess) -> PitjoinError:
    if guess.leaders[0].convention in (".", ","):
        value = next(value for value in guess.values if "." in value or "," in value)
        problem = "could have decimals or thousands"
        return _refusal(request, raw, guess, value, problem, 'say which mark is the decimal one: decimal="," or "."')
    value = guess.values[0]
    day, month = (_format_like(value, *order) for order in (("%d", "%m"), ("%m", "%d")))
    help = f"say which: {_option(guess, day)} or {_option(guess, month)}"
    return _refusal(request, raw, guess, value, "could be day-first or month-first, like all the rest", help)


def _not_a_time(request: Request, raw: Raw, guess: Guess) -> PitjoinError:
    value, first = guess.culprit, guess.values[0]
    formats = {name.lower(): format for name, format in request.options.time_format.items()}
    problem, help = "is not a date or time", f"correct it, or give its format, as in {_option(guess, '%d/%m/%Y %H:%M')}"
    if format := formats.get(guess.column.lower()):
        problem, help = f"is not a time in the format {format}", "correct the value, or the column's `time_format`"
    elif value == first and re.fullmatch(r"-?[\d.]+(e\+?\d+)?", value):
        problem = "is a number, not a time"
        help = f"give its unit, {_option(guess, 'epoch_s')} (or epoch_ms, epoch_us, epoch_ns), or a format like %Y%m%d"
    elif re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d\b", value):
        problem, help = "has no four-digit year", f"give its format, as in {_option(guess, _format_like(value))}"
    elif len({bool(re.search(rf":\d\d(\.\d+)?{ZONE}$", text)) for text in (value, first)}) > 1 and ":" in value:
        problem, help = f"stands beside {first!r}, and only one has a UTC offset", "give all times an offset, or none"
    elif value != first and re.fullmatch(LIKE_A_DATE, value):
        problem = f"is not a real date, or is not written like {first!r}"
    if not guess.clock:
        help += f"; or leave the column as it is, with text=[{guess.column!r}]"
    return _refusal(request, raw, guess, value, problem, help)


def _format_like(value: str, first: str = "%d", second: str = "%m") -> str:
    fields = iter((first, second, "%Y" if re.search(r"\d{4}", value[:10]) else "%y", "%H", "%M", "%S", "%f"))
    format = re.sub(r"\d+", lambda _: next(fields, ""), re.sub(rf"(?<=:\d\d){ZONE}$", "%z", value))
    return re.sub(r"(?i)%H(.*)[ap]m", r"%I\1%p", format)


def _option(guess: Guess, format: str) -> str:
    return f"time_format={{{guess.column!r}: {format!r}}}"


def _refusal(request: Request, raw: Raw, guess: Guess, value: str, problem: str, help: str) -> PitjoinError:
    place = request.options.shown
    for file, sql in (raw.parts or {place: raw.sql}).items():
        if guess.column.lower() not in map(str.lower, request.database.types(f"FROM {sql}")):
            continue
        numbered = f"SELECT row_number() OVER () AS position, {guess.text} AS text FROM {sql}"
        same = f"{literal(value)} IN (text, trim(text, {literal(PADDING)}))"
        if row := request.database.value(f"SELECT position FROM ({numbered}) WHERE {same} LIMIT 1"):
            place = f"{file}, data row {row}"
            break
    return request.refusal(f"{place}, column `{guess.column}`: {value!r:.80} {problem}", help)
