"""An Iceberg table's log, through pyiceberg."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.manifest import DataFile as ListedFile
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestContent, ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotLogEntry
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, PrimitiveType, StructType
lazy from pyarrow import orc

from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.data_files import Batches, ParquetReader, read_in_order
from pitjoin.storage.stores.detection import ICEBERG_METADATA
from pitjoin.storage.stores.log import Changes, DataFile, Positions, chosen_step, from_millis
from pitjoin.storage.stores.pushdown import TimeRange
from pitjoin.storage.stores.registry import S3
from pitjoin.storage.stores.s3 import locate

_PROPERTIES = {
    "access_key_id": "s3.access-key-id",
    "secret_access_key": "s3.secret-access-key",
    "region": "s3.region",
    "endpoint": "s3.endpoint",
}
_ORC_ROWS = 2**10
"""That are read at once, however wide: Arrow does not show how long an ORC file's values are."""
_TICKS_A_MILLISECOND = {"timestamp": 10**3, "timestamptz": 10**3, "timestamp_ns": 10**6, "timestamptz_ns": 10**6}


def open_iceberg(request: ReadRequest) -> IcebergLog:
    return IcebergLog(request, _from_catalog(request) if request.options.store == "iceberg" else _from_files(request))


def _from_catalog(request: ReadRequest) -> Table:
    """From a table object, a catalog object, or `iceberg://catalog`. The last two need the `table` option."""
    data, name = request.options.data, request.options.table
    if isinstance(data, Table) and not name:
        return data
    named = re.fullmatch(r"(?i)iceberg://([^/?@]+)/?", data) if isinstance(data, str) else None
    catalog = load_catalog(named[1]) if named and name else data
    if not (isinstance(catalog, Catalog) and name):
        raise request.refusal(
            f"cannot tell which Iceberg table {request.options.shown} means",
            'give a catalog or "iceberg://its_name" with table="namespace.name", or a table object alone',
        )
    return catalog.load_table(name)


def _from_files(request: ReadRequest) -> Table:
    """From a metadata file, or a folder whose `version-hint.text` points to one."""
    if request.options.table:
        raise request.refusal(f"{request.options.shown} is one Iceberg table", "leave out `table`")
    if request.options.store not in (None, *S3):  # pyiceberg knows `file://` and other clouds' URLs
        return StaticTable.from_metadata(request.options.data)
    location = locate(request)
    properties = {_PROPERTIES[name]: value for name, value in location.settings.items()}
    names = location.names_in(PurePosixPath(location.path, "metadata"))
    if names and "version-hint.text" not in names:
        found = (match for name in names if (match := re.fullmatch(ICEBERG_METADATA, name)))
        newest = max(found, key=lambda match: int(match[1].lstrip("v").partition("-")[0]), default=["<file>"])[0]
        raise request.refusal(
            f"{request.options.shown} is an Iceberg table, and only its catalog knows which version is current",
            f'give "iceberg://catalog" with `table`, or a metadata file: the newest is metadata/{newest}',
        )
    return StaticTable.from_metadata(location.uri, properties)


class IcebergLog:
    """A table that has never been written has one version, -1, with no files."""

    kind = "Iceberg"

    def __init__(self, request: ReadRequest, table: Table) -> None:
        self._request, self._metadata, self._io = request, table.metadata, table.io
        self.table_id = str(self._metadata.table_uuid)
        self._snapshots = {snapshot.snapshot_id: snapshot for snapshot in self._metadata.snapshots}
        self._entries, self.is_whole = _main_line(self._metadata, self._snapshots)
        asked = request.options.version
        if isinstance(asked, int) and asked in self._snapshots.keys() - {entry.snapshot_id for entry in self._entries}:
            on_tag_or_branch = _entry(asked, self._snapshots[asked].timestamp_ms)
            self._entries, self.is_whole = [on_tag_or_branch], False
        self.versions: Sequence[int] = [entry.snapshot_id for entry in self._entries]
        self._files = lru_cache(2)(self._list_files)
        self._in_manifest = cache(lambda manifest: manifest.fetch_manifest_entry(self._io))
        self._deletes = cache(partial(_read_deletes, self._io))
        self._planned: dict[ManifestFile, dict[str, DataFile]] = {}
        self._applied: set[ManifestFile] = set()
        """Of the snapshot that was listed last: its files by manifest, and the manifests of their deletes."""

    def committed_at(self, step: int) -> datetime:
        return from_millis(self._entries[step].timestamp_ms)

    def _schema(self, step: int) -> Schema:
        """A pinned version has the columns that it was written with."""
        snapshot = self._snapshots.get(self.versions[step]) if self._request.options.version is not None else None
        written = (
            self._metadata.schema_by_id(snapshot.schema_id) if snapshot and snapshot.schema_id is not None else None
        )
        return written or self._metadata.schema()

    def schema(self, step: int) -> pa.Schema:
        return schema_to_pyarrow(self._schema(step), include_field_ids=False)

    @cached_property
    def _time_fields(self) -> list[NestedField]:
        fields = self._schema(chosen_step(self._request, self)).fields
        return [field for field in fields if str(field.field_type) in ("date", *_TICKS_A_MILLISECOND)]

    def files(self, step: int) -> Mapping[str, DataFile]:
        return self._files(step)

    def _list_files(self, step: int) -> dict[str, DataFile]:
        """Snapshots share most of their manifests, so each is read once, and each delete is matched to a file once."""
        snapshot = self._snapshots.get(self.versions[step])
        manifests = snapshot.manifests(self._io) if snapshot else []
        data = [manifest for manifest in manifests if manifest.content == ManifestContent.DATA]
        oldest = min((manifest.min_sequence_number or 0 for manifest in data), default=0)
        deletes = {
            manifest for manifest in set(manifests).difference(data) if (manifest.sequence_number or 0) >= oldest
        }
        known = self._planned if self._applied <= deletes else {}
        every, added = self._index(deletes), self._index(deletes - self._applied)
        self._planned = {
            manifest: self._with_deletes(manifest, known.get(manifest), added if manifest in known else every)
            for manifest in data
        }
        self._applied = deletes
        return {path: file for files in self._planned.values() for path, file in files.items()}

    def _index(self, manifests: Iterable[ManifestFile]) -> DeleteFileIndex:
        index = DeleteFileIndex()
        for entry in chain.from_iterable(map(self._in_manifest, manifests)):
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                raise ValueError("it has equality deletes, which pyiceberg cannot apply")
            index.add_delete_file(entry, entry.data_file.partition)
        return index

    def _with_deletes(
        self, manifest: ManifestFile, known: dict[str, DataFile] | None, more: DeleteFileIndex
    ) -> dict[str, DataFile]:
        """The manifest's files, with `more` deletes than they are `known` to have."""
        if known is not None and more.is_empty():
            return known
        files = dict(known or {})
        for entry in self._in_manifest(manifest):
            listed, before = entry.data_file, files.get(entry.data_file.file_path)
            deletes = frozenset(more.for_data_file(entry.sequence_number or 0, listed, listed.partition))
            if deletes or not before:
                files[listed.file_path] = self._file(listed, deletes.union(before.entry[1] if before else ()))
        return files

    def _file(self, listed: ListedFile, deletes: frozenset[ListedFile]) -> DataFile:
        times = {field.name: _time_range(listed, field) for field in self._time_fields}
        deleted = cache(partial(self._deleted, listed.file_path, deletes)) if deletes else None
        return DataFile(listed.file_path, times, (listed, deletes), deleted)

    def _deleted(self, path: str, deletes: frozenset[ListedFile]) -> Positions:
        found = (self._deletes(file).get(path) for file in deletes)
        return np.concatenate(
            [np.zeros(0, np.int64), *(np.asarray(each, np.int64) for each in found if each is not None)]
        )

    def changes(self, step: int) -> Changes:
        before, after = self.files(step - 1), self.files(step)
        changed = {
            path: file for path, file in after.items() if before.get(path) is not file and before.get(path) != file
        }
        return {**dict.fromkeys(before.keys() - after.keys()), **changed}

    def is_compaction(self, step: int) -> bool:
        summary = self._snapshots[self.versions[step]].summary
        return summary is not None and summary.operation == Operation.REPLACE

    def exists(self, path: str) -> bool:
        return self._io.new_input(path).exists()

    def batches(self, step: int, schema: pa.Schema, files: Sequence[DataFile]) -> Iterator[tuple[str, pa.RecordBatch]]:
        request, metadata, names = self._request, self._metadata, set(schema.names)
        chosen = StructType(*(field for field in self._schema(step).fields if field.name in names))
        numbers, mapping, specs = {field.field_id for field in chosen.fields}, metadata.name_mapping(), metadata.specs()

        def read(file: DataFile) -> Batches:
            listed: ListedFile = file.entry[0]
            partition = {
                field.source_id: listed.partition[place]
                for place, field in enumerate(specs[listed.spec_id].fields)
                if isinstance(field.transform, IdentityTransform)
            }
            with self._io.new_input(file.path).open() as stream:
                physical, batches = _opened(request, listed.file_format, cast(BinaryIO, stream), len(schema))
                stored = pyarrow_to_schema(physical, mapping, format_version=3).as_struct()  # which has every type
                for rows in batches([field.name for field in stored.fields if field.field_id in numbers]):
                    values = _projected(rows.to_struct_array(), stored, chosen, pa.struct(schema), partition)
                    yield pa.RecordBatch.from_struct_array(values)

        return read_in_order(request, schema, files, read)


def _opened(
    request: ReadRequest, format: FileFormat, file: BinaryIO, count: int
) -> tuple[pa.Schema, Callable[[list[str]], Batches]]:
    """A data file's schema, and what reads `count` of its columns."""
    if format == FileFormat.PARQUET:
        parquet = ParquetReader(request, file, count)
        return parquet.schema, parquet.batches
    if format == FileFormat.ORC:
        stripes = orc.ORCFile(file)
        return stripes.schema, partial(stripes.iter_batches, _ORC_ROWS, None)
    raise ValueError(f"it has {format.value} data files, and only Parquet and ORC can be read")


def _projected(
    values: pa.Array, stored: Any, wanted: IcebergType, type: pa.DataType, partition: Mapping[int, Any]
) -> pa.Array:
    """A file's values as the table has them now. `type` is `wanted` in Arrow's terms.

    Fields are matched by their ids. One that the file lacks has its partition's value, or else its initial default.
    pyiceberg's own projection would turn a NULL list of structs into an empty one.
    """
    if wanted.is_primitive:
        return values.cast(type, safe=not pa.types.is_timestamp(type))  # a file may have nanoseconds
    nulls = values.is_null() if values.null_count else None
    if isinstance(wanted, ListType):
        values = values.cast(pa.large_list(values.type.value_field))
        items = _projected(values.values, stored.element_type, wanted.element_type, type.value_type, partition)
        return pa.LargeListArray.from_arrays(values.offsets, items, type, mask=nulls)
    if isinstance(wanted, MapType):
        keys = _projected(values.keys, stored.key_type, wanted.key_type, type.key_type, partition)
        items = _projected(values.items, stored.value_type, wanted.value_type, type.item_type, partition)
        return pa.MapArray.from_arrays(values.offsets, keys, items, type, mask=nulls)
    by_id, parts = {field.field_id: field for field in stored.fields}, []
    for field, part in zip(cast(StructType, wanted).fields, type, strict=True):
        if own := by_id.get(field.field_id):
            parts.append(_projected(values.field(own.name), own.field_type, field.field_type, part.type, partition))
        elif (value := partition.get(field.field_id, field.initial_default)) is None and field.required:
            raise ValueError(f"a data file lacks the required field `{field.name}`")
        elif value is None:  # Arrow cannot repeat a NULL that has a UUID inside its type
            parts.append(pa.nulls(len(values), part.type))
        else:
            parts.append(pa.repeat(pa.scalar(value, part.type), len(values)))
    return pa.StructArray.from_arrays(parts, fields=list(type), mask=nulls)


def _read_deletes(io: FileIO, file: ListedFile) -> dict[str, Any]:
    """The deleted positions, by the path of their data file."""
    with io.new_input(file.file_path).open() as stream:
        if file.file_format == FileFormat.PUFFIN:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
            return {vector.referenced_data_file: vector.to_vector() for vector in vectors}
        read = orc.read_table if file.file_format == FileFormat.ORC else pq.read_table
        deleted = read(stream, columns=["file_path", "pos"]).unify_dictionaries()
    rows = deleted.group_by("file_path").aggregate([("pos", "list")])
    return {path.as_py(): positions.values for path, positions in zip(rows["file_path"], rows["pos_list"], strict=True)}


def _time_range(file: ListedFile, field: NestedField) -> TimeRange | None:
    def bound(bounds: Mapping[int, bytes] | None) -> datetime:
        ticks: Any = from_bytes(cast(PrimitiveType, field.field_type), (bounds or {})[field.field_id])
        per_millisecond = _TICKS_A_MILLISECOND.get(str(field.field_type))
        return from_millis(ticks // per_millisecond if per_millisecond else ticks * 86_400_000)

    try:
        nulls = (file.null_value_counts or {}).get(field.field_id)
        return TimeRange.of(bound(file.lower_bounds), bound(file.upper_bounds), nulls)
    except KeyError, OverflowError:
        return None


def _entry(snapshot_id: int, millis: int) -> SnapshotLogEntry:
    return SnapshotLogEntry.model_validate({"snapshot-id": snapshot_id, "timestamp-ms": millis})


def _main_line(metadata: TableMetadata, snapshots: Mapping[int, Snapshot]) -> tuple[list[SnapshotLogEntry], bool]:
    """The snapshots that were current in turn since the last expired one, and whether none has expired."""
    entries, current = list(metadata.snapshot_log), metadata.current_snapshot_id
    if current is None or current not in snapshots:
        return [_entry(-1, metadata.last_updated_ms)], not snapshots
    if not entries or entries[-1].snapshot_id != current:
        return [_entry(current, metadata.last_updated_ms)], False
    first, is_whole, seen, sequence = 0, True, set(), 0
    for position, entry in enumerate(entries):
        snapshot = snapshots.get(entry.snapshot_id)
        if snapshot is None:
            first, is_whole = position + 1, False
        elif not (entry.snapshot_id in seen or _follows(snapshot, sequence, snapshots, is_first=position == 0)):
            first, is_whole = position, False
        seen.add(entry.snapshot_id)
        sequence = max(sequence, snapshot.sequence_number or 0) if snapshot else sequence
    return _published(entries[first:], metadata), is_whole


def _follows(snapshot: Snapshot, sequence: int, snapshots: Mapping[int, Snapshot], *, is_first: bool) -> bool:
    """Whether nothing has expired just before a snapshot. pyiceberg makes an expired parent look like no parent."""
    if snapshot.parent_snapshot_id is not None:
        return not is_first and snapshot.parent_snapshot_id in snapshots
    if snapshot.sequence_number:
        return snapshot.sequence_number == sequence + 1
    counts = snapshot.summary.additional_properties if snapshot.summary else {}  # format 1 has no sequence numbers
    is_all_new = counts.get("total-data-files", "0") == counts.get("added-data-files", "0")
    return is_first and is_all_new and "deleted-data-files" not in counts


def _published(entries: Sequence[SnapshotLogEntry], metadata: TableMetadata) -> list[SnapshotLogEntry]:
    """Leaves out the snapshots that no metadata file had as current, such as the empty table within an overwrite."""
    written = sorted([*(entry.timestamp_ms for entry in metadata.metadata_log), metadata.last_updated_ms])
    return [
        entry
        for entry, following in zip(entries, [*entries[1:], None], strict=True)
        if following is None
        or entry.timestamp_ms < written[0]
        or bisect_left(written, entry.timestamp_ms) < bisect_left(written, following.timestamp_ms)
    ]
