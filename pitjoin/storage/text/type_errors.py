"""What to tell the user about a column of text that no one format reads: where, why, and which option helps."""

import re

from pitjoin.findings import Code, Finding
from pitjoin.specs.quoting import literal
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.text.formats import LIKE_A_DATE, ZONE
from pitjoin.storage.text.inference import TypeInference


def check_type(request: ReadRequest, raw: RawTable, inference: TypeInference) -> None:
    """Refuses a column that two formats read differently, and one of times that no format reads."""
    if inference.unused or not inference.values:
        return
    dated = not inference.verbatim and all(re.fullmatch(LIKE_A_DATE, value) for value in inference.values)
    if inference.rival:
        value, problem, help = _ambiguity(inference)
    elif not inference.candidates and (inference.is_time or dated):
        value, (problem, help) = inference.mismatch, _bad_time(inference, request.time_format(inference.column))
    else:
        return
    raise request.refusal(f"{located(request, raw, inference, value)} {problem}", help)


def type_warning(request: ReadRequest, raw: RawTable, inference: TypeInference) -> Finding | None:
    """A warning where a column's type may not be what its writer meant."""
    if inference.unused or inference.verbatim or inference.is_time:
        return None
    column, values, stray = inference.column, inference.values, inference.mismatch
    help = f"if it is meant to be text, give text=[{column!r}]"
    if not values and not inference.stays_text and request.database.rows(f"SELECT 1 FROM {raw.sql} LIMIT 1"):
        says = f"{request.options.shown}, column `{column}`: it has no values, and is read as numbers"
    elif column in raw.text and inference.has_stray_word:
        says = located(request, raw, inference, stray)
        says += " is not a number like the rest, so the whole column is read as text"
        fix = 'if that is a decimal comma, give decimal=","' if re.fullmatch(r"-?[\d.]+,\d+", stray) else "correct it"
        help = f"{fix}; {help}"
    else:
        return None
    return Finding(Code.COLUMN_TYPE, f"`{request.name}`: {says}", help, "warning")


def _ambiguity(inference: TypeInference) -> tuple[str, str, str]:
    """A value that has two readings, what they are, and how to choose."""
    if inference.candidates[0].convention in (".", ","):
        value = next(value for value in inference.values if "." in value or "," in value)
        return value, "could have decimals or thousands", 'say which mark is the decimal one: decimal="," or "."'
    value = inference.values[0]
    day, month = (_option(inference, _format_like(value, *order)) for order in (("%d", "%m"), ("%m", "%d")))
    return value, "could be day-first or month-first, like all the rest", f"say which: {day} or {month}"


def _bad_time(inference: TypeInference, format: str | None) -> tuple[str, str]:
    """What is wrong with the value that ruled out the last format, and what to do."""
    value, first = inference.mismatch, inference.values[0]
    problem = "is not a date or time"
    help = f"correct it, or give its format, as in {_option(inference, '%d/%m/%Y %H:%M')}"
    if format:
        problem, help = f"is not a time in the format {format}", "correct the value, or the column's `time_format`"
    elif value == first and re.fullmatch(r"-?[\d.]+(e\+?\d+)?", value):
        problem = "is a number, not a time"
        help = f"give its unit: {_option(inference, 'epoch_s')}, epoch_ms, epoch_us, epoch_ns or excel_days"
        help += "; or its format, like %Y%m%d"
    elif re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d\b", value):
        problem, help = "has no four-digit year", f"give its format, as in {_option(inference, _format_like(value))}"
    elif len({bool(re.search(rf":\d\d(\.\d+)?{ZONE}$", text)) for text in (value, first)}) > 1 and ":" in value:
        problem, help = f"stands beside {first!r}, and only one has a UTC offset", "give all times an offset, or none"
    elif value != first and re.fullmatch(LIKE_A_DATE, value):
        problem = f"is not a real date, or is not written like {first!r}"
    if not inference.is_time:
        help += f"; or leave the column as it is, with text=[{inference.column!r}]"
    return problem, help


def _format_like(value: str, first: str = "%d", second: str = "%m") -> str:
    fields = iter((first, second, "%Y" if re.search(r"\d{4}", value[:10]) else "%y", "%H", "%M", "%S", "%f"))
    format = re.sub(r"\d+", lambda _: next(fields, ""), re.sub(rf"(?<=:\d\d){ZONE}$", "%z", value))
    return re.sub(r"(?i)%H(.*)[ap]m", r"%I\1%p", format)


def _option(inference: TypeInference, format: str) -> str:
    return f"time_format={{{inference.column!r}: {format!r}}}"


def located(request: ReadRequest, raw: RawTable, inference: TypeInference, value: str) -> str:
    """`value`, after the file, row and column in which it first appears."""
    place = request.options.shown
    for file, sql in raw.by_file() or [(place, raw.sql)]:
        if inference.column.lower() in map(str.lower, request.database.types(f"FROM {sql}")):
            numbered = f"SELECT row_number() OVER () AS position, {inference.trimmed} AS text FROM {sql}"
            if row := request.database.value(
                f"SELECT position FROM ({numbered}) WHERE text = {literal(value)} LIMIT 1"
            ):
                place = f"{file}, data row {row}"
                break
    return f"{place}, column `{inference.column}`: {value!r:.80}"
