"""CSV and its kin. DuckDB reads every field as text and guesses nothing: its guesses drop rows and round values."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, zip_longest
from pathlib import Path

import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import Files
from pitjoin.storage.readers.partitions import partition_values, scan, text_list
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.widths import ALL_COLUMNS, PARSER, TEXT_COLUMN_BYTES, Width
from pitjoin.storage.text import formats, headers
from pitjoin.storage.text.formats import DecimalMarks

DELIMITERS = ",;\t|"
LONGEST_ROW = 2_000_000
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 2 * LONGEST_ROW


@dataclass(frozen=True)
class FileLayout:
    delimiter: str
    skip: int
    """Lines above the header."""
    names: tuple[str, ...]
    padded: bool
    """Whether a space follows each delimiter."""
    line_end: str = "\r\n"
    is_irregular: bool = False
    """Whether DuckDB would refuse its first lines, or miscount those above the header and lose rows without a word."""


def read_delimited(request: ReadRequest, files: Files, *, tidy: bool = False) -> RawTable:
    """DuckDB reads the files in place if their first lines are regular, and otherwise a tidy copy that Python makes.

    `tidy` asks for that copy anyway. Python takes more forms than DuckDB, and says where a fault is.

    DuckDB's strict mode is also the test of the other lines, since a pass to look for an irregular one would slow every
    clean file by a quarter. Its lenient mode, and Arrow's reader, take the rows after an unclosed quote for one field.
    """
    layouts = {}
    samples: list[Sequence[str]] = []
    for path in files.paths:
        layouts[path], sample = _layout(request, files, path)
        samples += sample[:_SAMPLE_LINES] if len(samples) < 10 * _SAMPLE_LINES else []
    every = {name.lower(): name for layout in reversed(layouts.values()) for name in layout.names}
    folders = partition_values(files, every)
    columns = [*every.values(), *folders]
    first = zip(layouts[files.paths[0]].names, zip_longest(*samples[:_SAMPLE_LINES], fillvalue=""), strict=False)
    times = [name for name, cells in first if re.fullmatch(formats.LIKE_A_DATE, next(filter(None, cells), ""))]
    chosen = request.choose(columns, times)
    counts = {ALL_COLUMNS: len(chosen), PARSER: len(columns) - len(chosen)}
    request.database.note_widths(request.name, {key: Width(page=n * TEXT_COLUMN_BYTES) for key, n in counts.items()})
    for path, layout in layouts.items():
        request.check_distinct(layout.names, filter(request.wants, chosen))
        request.check_complete(files.shown(path), layout.names, every)
    tidy = tidy or not is_utf8(request) or any(layout.is_irregular for layout in layouts.values())
    sources = {path: (path, layout) for path, layout in layouts.items()}
    if tidy:
        sources = {path: _tidy_copy(request, files, path, layout) for path, layout in layouts.items()}

    # With a buffer that is no multiple of 16 bytes, DuckDB's threads lose rows between them.
    buffer = LONGEST_ROW * min(max(request.database.memory_limit // request.database.threads // 32_000_000, 1), 16)
    # Its threads can be misled by line breaks in quotes. Without them it drops all after an unclosed quote, in
    # silence, so only a copy that Python has checked is read that way.
    tuning = f"buffer_size = {buffer}, max_line_size = {LONGEST_ROW}" + (", parallel = false" if tidy else "")

    def select(paths: Sequence[Path]) -> str:
        added = {name: text_list([values[path] for path in paths]) for name, values in folders.items()}
        return _select([sources[path][0] for path in paths], sources[paths[0]][1], chosen, added, tuning)

    runs = groupby(files.paths, key=lambda path: (sources[path][1], path.suffix))
    sql = f"({' UNION ALL '.join(select(list(run)) for _, run in runs)})"
    delimiter = layouts[files.paths[0]].delimiter
    marks = decimal_marks(request, samples, delimiter)
    return RawTable(
        sql,
        columns,
        standalone=None if tidy else sql,
        text=chosen,
        marks=marks,
        slow=True,
        by_file=lambda: ((files.shown(path), f"({select([path])})") for path in files.paths),
        fingerprint={"delimiter": delimiter, "decimal": marks.possible},
        rewritten=None if tidy else partial(read_delimited, request, files, tidy=True),
    )


def _select(
    paths: Sequence[Path], layout: FileLayout, chosen: Sequence[str], added: dict[str, str], tuning: str
) -> str:
    """The `chosen` columns, without the rows that have nothing in any column."""
    fields = [f"field.{position}" for position in range(len(layout.names))]
    options = (
        f", auto_detect = false, header = true, skip = {layout.skip}, delim = {literal(layout.delimiter)}"
        f", new_line = {layout.line_end!r}, quote = '\"', escape = '\"'"
        f", {tuning}"
        f""", columns = {{{", ".join(f"'{field}': 'VARCHAR'" for field in fields)}}}"""
    )
    held = {
        name.lower(): identifier(field) for name, field in zip([*layout.names, *added], [*fields, *added], strict=True)
    }
    columns = ", ".join(f"{held.get(name.lower(), 'NULL::VARCHAR')} AS {identifier(name)}" for name in chosen)
    written = " OR ".join(f"{identifier(field)} IS NOT NULL" for field in fields)
    return f"SELECT {columns} FROM {scan('read_csv', paths, options, added)} WHERE {written}"


def is_utf8(request: ReadRequest) -> bool:
    return codecs.lookup(request.options.encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_text(request: ReadRequest, files: Files, path: Path) -> Iterator[io.TextIOWrapper]:
    encoding = "utf-8-sig" if is_utf8(request) else request.options.encoding
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as text:
            yield text
    except UnicodeError:
        raise request.refusal(
            f"{files.shown(path)} is not {request.options.encoding} text",
            'give its encoding: Excel on Windows saves encoding="cp1252", or "utf-16" as Unicode Text',
        ) from None


def _layout(request: ReadRequest, files: Files, path: Path) -> tuple[FileLayout, headers.Rows]:
    """How a file is laid out, and its first rows of data."""
    skip = request.options.skip or 0
    with open_text(request, files, path) as text:
        above, lines = list(islice(text, skip)), _first_lines(text)
        if any("\0" in line for line in lines[:1]):
            raise UnicodeError
    if not any(line.strip() for line in lines):
        raise request.refusal(f"{files.shown(path)} is empty", "a table needs a header, even if it has no rows")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    try:
        trials = [_trial(request, lines, delimiter) for delimiter in request.options.delimiter or DELIMITERS]
    except csv.Error as error:
        raise request.refusal(f"{files.shown(path)}: {error}", "look for a quote that is never closed") from None
    _, layout, rows = max(trials, key=lambda trial: trial[0])
    title = above + lines[: layout.skip]
    odd = any('"' in line or _line_end(line) != layout.line_end for line in title) or (title and not title[0].strip())
    return replace(layout, skip=len(title), is_irregular=layout.is_irregular or bool(odd)), rows


def _first_lines(text: io.TextIOWrapper) -> list[str]:
    lines, size = [], 0
    for line in islice(text, _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLE_BYTES:
            break
    return lines


def _line_end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :] or "\n"


def _trial(
    request: ReadRequest, lines: Sequence[str], delimiter: str
) -> tuple[tuple[float, ...], FileLayout, headers.Rows]:
    """How well `delimiter` fits, and what it gives."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    top = headers.header_row(rows, request.expected) if request.options.skip is None else 0
    skip, header, body = ends[top - 1] if top else 0, rows[top], [row for row in rows[top + 1 :] if any(row)]
    _, *written = next(csv.reader(lines[skip:], delimiter=delimiter)) or [""]
    padded = bool(written) and all(cell.startswith(" ") for cell in written)
    width = max((at for row in rows[top:] for at, cell in enumerate(row[: len(header)], 1) if cell.strip()), default=1)
    names = tuple(headers.column_names(header[:width], request.expected))
    line_end = _line_end(lines[ends[top] - 1])
    whole = zip(rows[top:-1], ends[top:-1], strict=True)  # the sample may end inside its last row
    is_uneven = any(row and (len(row) < width or _line_end(lines[end - 1]) != line_end) for row, end in whole)
    layout = FileLayout(delimiter, skip, names, padded, line_end, padded or is_uneven)
    even = sum(len(row) == len(header) for row in body) / len(body) if body else 1
    splits = len(header) > 1 and (even > 0 or top == 0)
    return (headers.matches(header, request.expected), splits, even, -top, len(header)), layout, body


def decimal_marks(request: ReadRequest, rows: headers.Rows, delimiter: str) -> DecimalMarks:
    """The marks that a file may use, going by its option, or else by the columns that only one mark can read."""
    if stated := request.options.decimal:
        return DecimalMarks(stated, stated)
    doubles = [format for format in formats.numbers(".,") if format.type == "DOUBLE"]
    shown: set[str] = set()
    for column in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        values = {cell.strip() for cell in column} - set(formats.MISSING)
        marks = [str(format.convention) for format in doubles if all(map(format.matches, values))]
        shown.update(marks if len(marks) == 1 else ())
    usual = request.training.decimal or ("" if delimiter == ";" else ".")
    has_commas = any("," in cell for row in rows for cell in row)
    if usual == "." and not has_commas and (shown or delimiter == ","):  # 192.168.100.200 shows no decimal comma
        return DecimalMarks()
    if "." in shown and delimiter == ",":
        return DecimalMarks()
    if len(shown) == 1:
        return DecimalMarks(min(shown), min(shown))
    return DecimalMarks(",." if usual == "," else ".,", usual)


def _tidy_copy(request: ReadRequest, files: Files, path: Path, layout: FileLayout) -> tuple[Path, FileLayout]:
    copy = request.database.folder / request.database.new_name()
    with open_text(request, files, path) as text, copy.open("w", encoding="utf-8", newline="") as output:
        lines = islice(text, layout.skip, None)
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.padded, strict=True)
        write, width, line = csv.writer(output).writerow, len(layout.names), layout.skip + 1
        try:
            for row in reader:
                if len(row) >= width and not any(row[width:]) and any(map(str.strip, row)):
                    write(row[:width])
                elif any(map(str.strip, row)):
                    raise csv.Error(f"it has {len(row)} fields, but the header has {width}")
                line = layout.skip + reader.line_num + 1
        except csv.Error as error:
            raise request.refusal(
                f"{files.shown(path)}, line {line}: {error}",
                "correct the row; a field that holds the delimiter, a quote or a line break goes in double quotes",
            ) from None
    return copy, FileLayout(",", 0, layout.names, padded=False)
