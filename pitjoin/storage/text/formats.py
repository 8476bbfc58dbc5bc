"""The formats in which text holds a number, a truth value or a time. Patterns mean the same to Python and DuckDB."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pitjoin.specs.quoting import literal

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", r"\N", "-")
"""What stands for NULL in a column of numbers, truth values or times. In text and keys these are values."""
PADDING = " \t\u00a0"
VALUE = "\0"
"""Stands for the text in a format's SQL; no literal can hold it."""
CELL = "date cell "
"""Tells a workbook's real date from text, which a `time_format` such as `%Y-%d-%m` would read otherwise."""


@dataclass(frozen=True)
class TextFormat:
    type: str
    pattern: str
    sql: str
    """The value of text that matches `pattern`; NULL if there is none, as for 30 February."""
    shortcut: str | None = None
    """The same value for most such text, and NULL for the rest, without the cost of a pattern."""
    convention: str | None = None
    """Set where another format reads the same text as another value."""

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text, re.ASCII) is not None


@dataclass(frozen=True)
class DecimalMarks:
    possible: str = "."
    """Those that a file may use, the likelier first."""
    usual: str = "."
    """The one that is taken for a decimal mark where it could also separate thousands; empty if neither is."""


def _cast(type: str, text: str = VALUE) -> str:
    return f"try_cast({text} AS {type})"


def _exact(type: str) -> str:
    """The value of text that can be had back from it, letter for letter."""
    return f"CASE WHEN {_cast(type)}::VARCHAR = {VALUE} THEN {_cast(type)} END"


_SIGN = "[-+\u2212]?"
_GAPS = " '\u2019\u00a0\u202f"


def _whole(separators: str) -> str:
    """No leading zero: `007` is a code."""
    return rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{separators}]\d{{3}})+)"


def _number(type: str, separators: str, mark: str = "") -> str:
    """Drops the marks between thousands, and turns the minus sign and decimal mark into those of SQL."""
    old, new = "\u2212" + mark + separators, "-." if mark else "-"
    return _cast(type, f"translate({VALUE}, {literal(old)}, {literal(new)})")


def numbers(marks: str) -> Iterator[TextFormat]:
    yield TextFormat("BIGINT", _SIGN + _whole(_GAPS), _number("BIGINT", _GAPS), _exact("BIGINT"))
    yield TextFormat("DECIMAL(38,0)", r"-?(0|[1-9]\d*)", _cast("DECIMAL(38,0)"))
    for mark in marks:
        gaps = _GAPS + ("," if mark == "." else ".")
        fraction = rf"({_whole(gaps)}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
        odd = f"{VALUE} >= ':' OR {VALUE} BETWEEN '00' AND '0z'"  # a word, or a leading zero
        shortcut = f"CASE WHEN {odd} THEN NULL ELSE {_cast('DOUBLE')} END" if mark == "." else None
        pattern = f"{_SIGN}({fraction}|(?i:inf|infinity))"
        yield TextFormat("BIGINT", _SIGN + _whole(gaps), _number("BIGINT", gaps), convention=mark)
        yield TextFormat("DOUBLE", pattern, _number("DOUBLE", gaps, mark), shortcut, mark)


TRUTH = TextFormat("BOOLEAN", "(?i:true|false)", _cast("BOOLEAN"))
KEYS = tuple(
    TextFormat(type, pattern, _exact(type), _exact(type))
    for type, pattern in {
        "BIGINT": r"0|-?[1-9]\d*",
        "DECIMAL(38,0)": r"0|-?[1-9]\d*",
        "DOUBLE": r"-?(0|[1-9]\d*)\.\d+",  # pandas saves ids with gaps as 7.0
        "BOOLEAN": "true|false",
    }.items()
)
"""A key has a type only if that loses nothing, so that it can still be matched as the text it was."""

_DAY, _MONTH, _NAME = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])", "(?i:[adfjmnos][aceopu][bcglnprtvy][a-z]{0,6})"
_YEAR_FIRST = r"\d{4}(-\d\d?-|/\d\d?/)\d\d?"
ZONE = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
LIKE_A_DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([T, ]+\d\d?:\d\d.*)?"


def _iso_times() -> Iterator[TextFormat]:
    yield TextFormat("DATE", _YEAR_FIRST, _cast("DATE"))
    tidy = f"replace({VALUE}, ',', '.')"
    zoned = rf"regexp_replace(regexp_replace({tidy}, ' ?(UTC|GMT)$', 'Z'), ' ([-+Z])', '\1')"
    for unit, fraction in (("", r"\d{1,6}0*"), ("_NS", r"\d{1,9}")):
        if unit:  # 9999-12-31 stands for "never", and nanoseconds reach only to 2262
            tidy, zoned = (f"replace({text}, '9999-12-31', '2261-12-31')" for text in (tidy, zoned))
        time = rf"[T ]\d\d?:\d\d(:\d\d([.,]{fraction})?)?"
        for ending in (time, f"({time})?"):
            yield TextFormat(f"TIMESTAMP{unit}", _YEAR_FIRST + ending, _cast(f"TIMESTAMP{unit}", tidy))
        yield TextFormat(f"TIMESTAMPTZ{unit}", _YEAR_FIRST + time + ZONE, _cast(f"TIMESTAMPTZ{unit}", zoned))


def _local_times(date: str, formats: list[str], convention: str | None) -> Iterator[TextFormat]:
    time = r"[T, ]+\d\d?:\d\d(:\d\d(\.\d{1,6})?)?( ?(?i:[ap]m))?"
    times = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p", "%I:%M:%S.%f%p"]
    tidy = rf"regexp_replace({VALUE}, '^(\w+)\W+(\w+)\W+(\d+)[T, ]*', '\1/\2/\3/')"
    tidy = f"regexp_replace(replace({tidy}, ' ', ''), '(Z|UTC|GMT)$', '+00')"
    for type, pattern, endings in (
        ("DATE", date, [""]),
        ("TIMESTAMP", f"({date}){time}", times),
        ("TIMESTAMP", f"({date})({time})?", [*times, ""]),
        ("TIMESTAMPTZ", f"({date}){time}{ZONE}", [f"{ending}%z" for ending in times]),
    ):
        listed = ", ".join(literal(f"{start}/{ending}") for start in formats for ending in endings)
        yield TextFormat(type, pattern, f"try_strptime({tidy}, [{listed}])::{type}", convention=convention)


ISO_TIMES = tuple(_iso_times())
TIMES = (
    *ISO_TIMES,
    *_local_times(rf"{_DAY}[-/.]{_MONTH}[-/.]\d{{4}}", ["%d/%m/%Y"], "day"),
    *_local_times(rf"{_MONTH}[-/.]{_DAY}[-/.]\d{{4}}", ["%m/%d/%Y"], "month"),
    *_local_times(
        rf"\d{{4}}[-/.]{_MONTH}[-/.]{_DAY}|({_DAY}[- ]{_NAME}|{_NAME} {_DAY},?)[- ]\d{{4}}",
        ["%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y"],
        None,
    ),
)
"""Timestamps come first without plain dates among them, so that a date anywhere in the column is noticed."""
EPOCHS = {"epoch_s": 10**6, "epoch_ms": 10**3, "epoch_us": 1, "epoch_ns": None}
"""Microseconds in each unit."""


def stated(format: str) -> TextFormat:
    """The format that a `time_format` names. A count since 1970 is an instant, so it is zoned."""
    if format == "epoch_ns":
        naive = f"try(make_timestamp_ns({_exact('BIGINT')}))"
        return TextFormat("TIMESTAMPTZ_NS", r"-?\d+", _cast("TIMESTAMPTZ_NS", f"{naive} || 'Z'"))
    if format == "excel_days":  # Excel's calendar has a 29 February 1900, and is right from day 61
        time = f"TIMESTAMP '1899-12-30' + to_milliseconds(round({_cast('DOUBLE')} * 86400000))"
        return TextFormat(
            "TIMESTAMP", r"\d+(\.\d*)?", f"CASE WHEN {_cast('DOUBLE')} BETWEEN 61 AND 2958466 THEN {time} END"
        )
    if unit := EPOCHS.get(format):
        plausible = f"abs({_cast('DOUBLE')}) * {unit} < 253402300800e6"  # before the year 10000
        whole, fractional = (
            f"CASE WHEN {plausible} THEN make_timestamptz(({count} * {unit})::BIGINT) END"
            for count in (_exact("BIGINT"), _cast("DECIMAL(30,6)"))
        )
        return TextFormat("TIMESTAMPTZ", r"-?\d+(\.\d*)?([eE]\+?\d+)?", fractional, whole)
    time = f"try_strptime({VALUE}, {literal(format)})"
    type = "TIMESTAMP" if re.search("%-?[HIMSTXcfgnzZ]", format) else "DATE"
    type += ("TZ" if re.search("%[zZ]", format) else "") + ("_NS" if "%n" in format else "")
    return TextFormat(type, ".*", f"CASE WHEN year({time}) >= 100 THEN {time}::{type} END")  # %Y reads 24 as 0024


def beside_cells(written: TextFormat, *, timed: bool) -> TextFormat:
    """Also reads a workbook's date cells, which follow `CELL`. They have no zone, so zoned text admits none."""
    if "TZ" in written.type:
        return written
    type = "TIMESTAMP" if timed and written.type == "DATE" else written.type
    cell = _cast(type, f"substr({VALUE}, {len(CELL) + 1})")
    sql = f"CASE WHEN starts_with({VALUE}, {literal(CELL)}) THEN {cell} ELSE ({written.sql})::{type} END"
    return TextFormat(type, f"{CELL}.*|{written.pattern}", sql)


def same_shape(format: TextFormat, example: str) -> str | None:
    """A shortcut for ISO times that differ from `example` only in their digits."""
    if format not in ISO_TIMES or not format.matches(re.sub(r"\d", "1", example)):
        return None
    if format.type == "TIMESTAMP" and re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d", example):
        return f"CASE WHEN strlen({VALUE}) = 19 THEN try_strptime({VALUE}, '%Y-%m-%d{example[10]}%H:%M:%S') END"
    whole, point, rest = example.partition(".")  # an offset can be as long as the digits of a fraction
    shape = literal(re.sub(r"\d", "?", whole) + point + re.sub(r"\d", "[0-9]", rest))
    return f"CASE WHEN {VALUE} GLOB {shape} THEN {_cast(format.type)} END"
