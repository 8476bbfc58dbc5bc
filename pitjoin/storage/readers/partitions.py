"""Columns that are kept in the names of folders, as in `events/day=2024-03-01/part-0.parquet`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.files import FILE_NUMBER, Files, sql_paths
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.text.formats import DecimalMarks
from pitjoin.storage.text.inference import TypeInference
from pitjoin.storage.text.loading import load_typed

FILE_NAME = "pitjoin.file"


def partition_values(files: Files, stored: Collection[str]) -> dict[str, dict[Path, str | None]]:
    """Each such column, by file. A folder's name never overrides a column that is `stored` in the files."""
    found = {path: files.partitions(path) for path in files.paths}
    taken = {name.lower() for name in stored}
    names = dict.fromkeys(name for values in found.values() for name in values if name.lower() not in taken)
    return {name: {path: values.get(name) for path, values in found.items()} for name in names}


def scan(function: str, paths: Sequence[Path], options: str, added: Mapping[str, str]) -> str:
    """A call of one of DuckDB's file readers. `added` gives more columns, each as a list with a value for each file."""
    call = f"{function}({sql_paths(paths)}, hive_partitioning = false{options}"
    if not added:
        return f"{call})"
    position = f"list_position([{', '.join(literal(str(path)) for path in paths)}], {identifier(FILE_NAME)})"
    columns = ", ".join(f"({values})[{position}] AS {identifier(name)}" for name, values in added.items())
    return f"(SELECT * EXCLUDE ({identifier(FILE_NAME)}), {columns} FROM {call}, filename = {literal(FILE_NAME)}))"


def text_list(values: Sequence[str | None]) -> str:
    return f"[{', '.join(literal(value) if value else 'NULL' for value in values)}]::VARCHAR[]"


def typed_list(request: ReadRequest, name: str, values: Sequence[str | None]) -> str:
    """`values`, typed as a column of a text file would be."""
    if not request.wants(name):
        return text_list(values)
    if name == FILE_NUMBER:
        return f"{text_list(values)}::BIGINT[]"
    raw = RawTable(f"(SELECT unnest({text_list(values)}) AS {identifier(name)})", [name])
    table, _ = load_typed(request, raw, {}, [TypeInference.start(request, name, DecimalMarks())])
    [type] = request.database.types(f"FROM {table}").values()
    texts = [text for (text,) in request.database.rows(f"SELECT {identifier(name)}::VARCHAR FROM {table}")]
    return f"{text_list(texts)}::{type}[]"
