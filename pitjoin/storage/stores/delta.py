"""A Delta table's log.

deltalake gives any one version's schema, files and deletion vectors. The changes between versions come from the commit
files, since loading each version in turn would take time in the square of their number.
"""

import json
import re
from base64 import z85decode
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import cache, cached_property, partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as fs
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.data_files import Batches, ParquetReader, read_in_order
from pitjoin.storage.stores.log import Changes, DataFile, Positions, chosen_step, from_millis
from pitjoin.storage.stores.pushdown import TimeRange, time_columns
from pitjoin.storage.stores.s3 import Location, locate

_READER_FEATURES = re.compile(
    r"columnMapping|deletionVectors|timestampNtz|typeWidening.*|v2Checkpoint|vacuumProtocolCheck|variantType.*"
)
_SCHEME = re.compile(r"file:(//)?|\w+://")


def open_delta(request: ReadRequest) -> DeltaLog:
    if request.options.table:
        raise request.refusal(f"{request.options.shown} is one Delta table", "leave out `table`")
    return DeltaLog(request, locate(request))


class DeltaLog:
    kind = "Delta"

    def __init__(self, request: ReadRequest, location: Location) -> None:
        self._request, self._location = request, location
        self._newest = self._open(None)
        self.table_id = str(self._newest.metadata().id)
        listed = location.system.get_file_info(fs.FileSelector(f"{location.path}/_delta_log"))
        self._commit_files = {int(f.base_name[:20]): f for f in listed if re.fullmatch(r"\d{20}\.json", f.base_name)}
        checkpoints = [int(f.base_name[:20]) for f in listed if re.match(r"\d{20}\.checkpoint\.", f.base_name)]
        oldest = newest = self._newest.version()
        while oldest - 1 in self._commit_files:
            oldest -= 1
        if oldest > 0:  # a version can be rebuilt only from a checkpoint
            oldest = min((version for version in checkpoints if oldest <= version + 1 <= newest), default=newest)
            oldest += 0 if oldest in self._commit_files or oldest == newest else 1
        self.versions: Sequence[int] = range(oldest, newest + 1)
        self.is_whole = oldest == 0
        self._actions = cache(self._read_actions)
        self._deletions = cache(self._read_deletions)

    def _open(self, version: int | None) -> Any:
        settings = {f"aws_{name}": value for name, value in self._location.settings.items()}
        if settings.get("aws_endpoint", "").startswith("http:"):
            settings["aws_allow_http"] = "true"
        table = DeltaTable(self._location.uri, version, settings)
        for feature in table.protocol().reader_features or ():
            if not _READER_FEATURES.fullmatch(feature):
                raise self._request.refusal(
                    f"the Delta table {self._request.options.shown} uses `{feature}`, which pitjoin cannot read",
                    "give the table as a Spark DataFrame, or export it",
                )
        return table

    def _table(self, step: int) -> Any:
        return self._newest if step == len(self.versions) - 1 else self._open(self.versions[step])

    def _read_actions(self, step: int) -> list[dict[str, Any]]:
        with self._location.system.open_input_stream(self._commit_files[self.versions[step]].path) as file:
            return [json.loads(line) for line in file.read().splitlines() if line.strip()]

    def committed_at(self, step: int) -> datetime:
        """The time that the writer recorded. A file's own time changes when the table is copied."""
        info: dict[str, Any] = next((each["commitInfo"] for each in self._actions(step) if "commitInfo" in each), {})
        millis = info.get("inCommitTimestamp") or info.get("timestamp")
        return from_millis(millis or self._commit_files[self.versions[step]].mtime_ns // 10**6)

    def schema(self, step: int) -> pa.Schema:
        return pa.schema(self._table(step).schema().to_arrow())

    @cached_property
    def _time_names(self) -> Mapping[str, str]:
        """The name of each time column, by its name in the files."""
        schema = self.schema(chosen_step(self._request, self))
        return {_stored_name(schema.field(name)): name for name in time_columns(schema)}

    def files(self, step: int) -> Mapping[str, DataFile]:
        table = self._table(step)
        schema, files = pa.schema(table.schema().to_arrow()), []
        for row in _python_rows(pa.table(table.get_add_actions())):
            partition = {
                _stored_name(schema.field(name)): value for name, value in (row.get("partition") or {}).items()
            }
            statistics = [row.get(part) or {} for part in ("min", "max", "null_count")]
            files.append(self._file(step, row["path"], partition, statistics, bool(row.get("deletion_vector"))))
        return {file.path: file for file in files}

    def changes(self, step: int) -> Changes:
        actions = self._actions(step)
        changes: dict[str, DataFile | None] = {self._path(a["remove"]["path"]): None for a in actions if "remove" in a}
        for add in (action["add"] for action in actions if "add" in action):
            recorded = json.loads(add.get("stats") or "{}")
            statistics = [recorded.get(part) or {} for part in ("minValues", "maxValues", "nullCount")]
            file = self._file(step, add["path"], add["partitionValues"], statistics, bool(add.get("deletionVector")))
            changes[file.path] = file
        return changes

    def is_compaction(self, step: int) -> bool:
        return not any(action["remove"].get("dataChange") for action in self._actions(step) if "remove" in action)

    def _file(
        self, step: int, uri: str, partition: Mapping[str, Any], statistics: Sequence[Mapping[str, Any]], marked: bool
    ) -> DataFile:
        times = {
            name: TimeRange.of(partition[stored], partition[stored], 0)
            if stored in partition
            else TimeRange.of(*(part.get(stored) for part in statistics))
            for stored, name in self._time_names.items()
        }
        path = self._path(uri)
        return DataFile(path, times, partition, partial(self._deleted, step, path) if marked else None)

    def _path(self, uri: str) -> str:
        """A shallow clone names the files of its original in full."""
        scheme = _SCHEME.match(uri)
        return str(PurePosixPath("" if scheme else self._location.path, unquote(uri[scheme.end() if scheme else 0 :])))

    def _deleted(self, step: int, path: str) -> Positions:
        return self._deletions(step)[path]

    def _read_deletions(self, step: int) -> dict[str, Positions]:
        table = self._table(step)
        try:
            vectors = pa.table(table.deletion_vectors())
        except DeltaError:
            marks = (row.get("deletion_vector") for row in _python_rows(pa.table(table.get_add_actions())))
            for path in (self._path(uri) for mark in marks if (uri := _vector_file(mark))):
                if not self.exists(path):
                    raise FileNotFoundError(path) from None
            raise
        return {
            self._path(uri.as_py()): np.flatnonzero(pc.invert(kept.values))
            for uri, kept in zip(*vectors.columns, strict=True)
        }

    def exists(self, path: str) -> bool:
        return bool(self._location.system.get_file_info(path).is_file)

    def batches(self, step: int, schema: pa.Schema, files: Sequence[DataFile]) -> Iterator[tuple[str, pa.RecordBatch]]:
        stored = pa.schema(map(_as_stored, schema))

        def column(file: DataFile, rows: pa.RecordBatch, own: pa.Field, field: pa.Field) -> pa.Array:
            if own.name in file.entry:
                return pa.repeat(_partition_value(file.entry[own.name], field.type), len(rows))
            is_there = bool(rows.schema.get_all_field_indices(own.name))
            return rows[own.name].cast(own.type).view(field.type) if is_there else pa.nulls(len(rows), field.type)

        def read(file: DataFile) -> Batches:
            with self._location.system.open_input_file(file.path) as stream:
                parquet = ParquetReader(self._request, stream, len(schema))
                present = set(parquet.schema.names)
                for name, field in zip(stored.names, schema, strict=True):
                    if name not in present and name not in file.entry:
                        _check_absent(field, file.path, parquet.schema)
                for rows in parquet.batches([n for n in stored.names if n in present and n not in file.entry]):
                    columns = [column(file, rows, *fields) for fields in zip(stored, schema, strict=True)]
                    yield pa.record_batch(columns, schema=schema)

        return read_in_order(self._request, schema, files, read)


def _vector_file(vector: Mapping[str, Any] | None) -> str | None:
    """Where a deletion vector is kept: at a full path, or in a folder of the table under a UUID. None if inline."""
    if vector is None or vector["storageType"] == "i":
        return None
    place: str = vector["pathOrInlineDv"]
    if vector["storageType"] == "p":
        return place
    return str(PurePosixPath(place[:-20], f"deletion_vector_{UUID(bytes=z85decode(place[-20:]))}.bin"))


def _check_absent(field: pa.Field, path: str, physical: pa.Schema) -> None:
    """A table that was converted to Delta may have a column under another name, where it would be read as NULL."""
    name, number = _stored_name(field), (field.metadata or {}).get(b"delta.columnMapping.id")
    for other in physical:
        if other.name.lower() == name.lower() or (number and (other.metadata or {}).get(b"PARQUET:field_id") == number):
            raise ValueError(f"{path} has the column `{field.name}` as `{other.name}`; rewrite it with OPTIMIZE")


def _python_rows(actions: pa.Table) -> list[dict[str, Any]]:
    """Statistics come as text, since a time among them may be beyond Python's."""
    for name in {"min", "max"}.intersection(actions.column_names):
        text = pa.struct([(column, pa.string()) for column in time_columns(actions.schema.field(name).type)])
        actions = actions.drop_columns(name).append_column(name, actions[name].cast(text))
    return list(actions.to_pylist())


def _stored_name(field: pa.Field) -> str:
    """With column mapping, the files know a column by a name that stays the same when it is renamed."""
    return str((field.metadata or {}).get(b"delta.columnMapping.physicalName", b"").decode() or field.name)


def _as_stored(field: pa.Field) -> pa.Field:
    type = field.type
    if pa.types.is_struct(type):
        type = pa.struct(map(_as_stored, type))
    elif pa.types.is_map(type):
        type = pa.map_(_as_stored(type.key_field).type, _as_stored(type.item_field))
    elif pa.types.is_list(type):
        type = pa.list_(_as_stored(type.value_field))
    return pa.field(_stored_name(field), type)


def _partition_value(value: Any, type: pa.DataType) -> pa.Scalar:
    """A commit file has it as text, where a timestamp with no offset is in UTC."""
    if isinstance(value, str) and value and pa.types.is_temporal(type):
        value = (datetime if pa.types.is_timestamp(type) else date).fromisoformat(value)
    return pa.scalar(value or None).cast(type) if isinstance(value, str) else pa.scalar(value, type)
