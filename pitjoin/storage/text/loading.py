"""Loads a table with its text converted to the types that fit every value.

The first rows suggest each column's format, and the load checks every value against it. So a table is read once,
unless the first rows leave a format open or a later value changes it.
"""

from collections.abc import Mapping, Sequence

import duckdb

from pitjoin.planning.templates import aliased
from pitjoin.storage.readers.request import RawTable, ReadRequest
from pitjoin.storage.runtime.measuring import note_first_rows, some_rows
from pitjoin.storage.runtime.widths import VECTOR_ROWS, harmless_bytes
from pitjoin.storage.text.inference import TypeInference
from pitjoin.storage.text.type_errors import check_type, type_warning

SAMPLE_ROWS = 1000


def load_typed(
    request: ReadRequest, raw: RawTable, columns: Mapping[str, str], inferences: Sequence[TypeInference]
) -> tuple[str, str]:
    """Loads `columns` (name and SQL), converting those that have `inferences`. Gives the table and its select list."""
    database = request.database
    if inferences:
        _observe_first_rows(request, raw, inferences)
    _narrow(request, raw, [inference for inference in inferences if inference.rival or not inference.best])
    while True:
        for inference in inferences:
            check_type(request, raw, inference)
        select = aliased({**columns, **{inference.column: inference.converted() for inference in inferences}})
        try:
            with database.setting("enable_caching_operators", False):  # even a column that is not read may be wide
                table = database.load(f"SELECT {select} FROM {raw.sql}")
        except duckdb.InvalidInputException:
            if not _narrow(request, raw, inferences):
                raise
        else:
            database.warnings += filter(None, (type_warning(request, raw, inference) for inference in inferences))
            return table, select


def _observe_first_rows(request: ReadRequest, raw: RawTable, inferences: Sequence[TypeInference]) -> None:
    """Takes fewer if they are wide, and then refuses at once what there would be no room for."""
    database = request.database
    query = f"SELECT {', '.join(each.text for each in inferences)} FROM {raw.sql} LIMIT {SAMPLE_ROWS}"
    with database.setting("enable_caching_operators", False):
        sample, size = database.waited(lambda: some_rows(database.connection.execute(query)))
    for inference, texts in zip(inferences, zip(*sample, strict=True), strict=False):
        inference.observe(texts)
    if size * VECTOR_ROWS > len(sample) * harmless_bytes(database.memory_limit):
        note_first_rows(database, request.name, raw.sql, [each.column for each in inferences if each.stays_text])


def _narrow(request: ReadRequest, raw: RawTable, inferences: Sequence[TypeInference]) -> bool:
    """Searches whole columns for values that rule out their best format or its rival. True if it found any."""
    trials = [
        (inference, format)
        for inference in inferences
        if inference.candidates and not inference.unused
        for format in dict.fromkeys((inference.best, inference.rival or inference.best))
    ]
    if not trials:
        return False
    searches = ", ".join(inference.first_mismatch(format) for inference, format in trials)
    [found] = request.database.rows(f"SELECT {searches} FROM {raw.sql}")
    changed = {}
    for (inference, format), value in zip(trials, found, strict=True):
        if value is not None:
            inference.observe([value], failed=format)
            changed[inference.column] = inference
    _narrow(request, raw, list(changed.values()))
    return bool(changed)
