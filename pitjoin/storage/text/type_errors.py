"""What to tell the user about a column of text that no one spelling reads: where, why, and which option helps."""

import re

from pitjoin.findings import Code, Finding, PitjoinError
from pitjoin.specs.quoting import literal
from pitjoin.storage.readers.request import Raw, Request
from pitjoin.storage.text.formats import LIKE_A_DATE, PADDING, ZONE
from pitjoin.storage.text.guesses import Guess


def check(request: Request, raw: Raw, guess: Guess) -> None:
    if guess.idle:
        return
    if len(guess.leaders) > 1:
        raise _ambiguous(request, raw, guess)
    if guess.values and not guess.candidates:
        dated = not guess.exact and all(re.fullmatch(LIKE_A_DATE, value) for value in guess.values)
        if guess.clock or dated:
            raise _not_a_time(request, raw, guess)


def doubt(request: Request, raw: Raw, guess: Guess) -> Finding | None:
    """A warning where a column's type may not be what its writer meant."""
    if guess.idle or guess.exact or guess.clock:
        return None
    keep = f"if it is meant to be text, give text=[{guess.column!r}]"
    if not guess.values and not guess.stays_text and request.database.rows(f"SELECT 1 FROM {raw.sql} LIMIT 1"):
        says = f"{request.options.shown}, column `{guess.column}`: it has no values, and is read as numbers"
        return Finding(Code.COLUMN_TYPE, f"`{request.name}`: {says}", keep, "warning")
    numbers = sum(re.fullmatch(r"-?[\d.,]*\d", value) is not None for value in guess.values)
    is_code = re.fullmatch("[0-9]+", guess.culprit)
    if guess.candidates or guess.column not in raw.text or is_code or 2 * numbers < len(guess.values):
        return None
    problem = "is not a number like the rest, so the whole column is read as text"
    fix = (
        'if that is a decimal comma, give decimal=","' if re.fullmatch(r"-?[\d.]+,\d+", guess.culprit) else "correct it"
    )
    [refusal] = _refusal(request, raw, guess, guess.culprit, problem, f"{fix}; {keep}").findings
    return Finding(Code.COLUMN_TYPE, refusal.message, refusal.help, "warning")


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
    problem, help = "is not a date or time", f"correct it, or give its format, as in {_option(guess, '%d/%m/%Y %H:%M')}"
    if format := request.time_format(guess.column):
        problem, help = f"is not a time in the format {format}", "correct the value, or the column's `time_format`"
    elif value == first and re.fullmatch(r"-?[\d.]+(e\+?\d+)?", value):
        problem = "is a number, not a time"
        help = f"give its unit: {_option(guess, 'epoch_s')}, epoch_ms, epoch_us, epoch_ns or excel_days"
        help += "; or its format, like %Y%m%d"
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
    place = place_of(request, raw, guess, value)
    return request.refusal(f"{place}, column `{guess.column}`: {value!r:.80} {problem}", help)


def place_of(request: Request, raw: Raw, guess: Guess, value: str) -> str:
    """The file and row in which `value` first stands."""
    for file, sql in (raw.parts or {request.options.shown: raw.sql}).items():
        if guess.column.lower() not in map(str.lower, request.database.types(f"FROM {sql}")):
            continue
        numbered = f"SELECT row_number() OVER () AS position, {guess.text} AS text FROM {sql}"
        same = f"{literal(value)} IN (text, trim(text, {literal(PADDING)}))"
        if row := request.database.value(f"SELECT position FROM ({numbered}) WHERE {same} LIMIT 1"):
            return f"{file}, data row {row}"
    return request.options.shown
