"""Real Delta and Iceberg tables behind one interface, with commits at chosen times."""

import json
import time
import zlib
from base64 import z85encode
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from uuid import UUID

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from pitjoin import Data

SCHEMA = pa.schema([("k", pa.int64()), ("at", pa.timestamp("us", "UTC")), ("v", pa.int64())])


def day(number):
    """Day 0 is 1 March 2024."""
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(days=number)


def rows(*triples):
    """From (key, day, value)."""
    return pa.Table.from_pylist([{"k": k, "at": day(number), "v": v} for k, number, v in triples], SCHEMA)


def millis(moment):
    return round(moment.timestamp() * 1000)


class History(Data):
    history: bool = True


class DeltaLake:
    def __init__(self, folder, **options):
        self.data, self.options = folder / "table", options

    @property
    def table(self):
        return deltalake.DeltaTable(self.data)

    @property
    def version(self):
        return self.table.version()

    def log(self, version):
        return self.data / f"_delta_log/{version:020}.json"

    def actions(self, version):
        return [json.loads(line) for line in self.log(version).read_text().splitlines()]

    def commit(self, version, actions, when):
        others = [action for action in actions if "commitInfo" not in action]
        self.log(version).write_text("\n".join(map(json.dumps, [{"commitInfo": {"timestamp": millis(when)}}, *others])))

    def stamp(self, when):
        self.commit(self.version, self.actions(self.version), when)

    def write(self, when, table, mode="append"):
        deltalake.write_deltalake(self.data, table, mode=mode, **self.options)
        self.options = {}
        self.stamp(when)

    def change(self, when, action):
        before = self.version
        action(self.table)
        if self.version > before:
            self.stamp(when)

    def delete(self, when, condition):
        self.change(when, lambda table: table.delete(condition))

    def compact(self, when):
        self.change(when, lambda table: table.optimize.compact())

    def restore(self, when, version):
        self.change(when, lambda table: table.restore(version))

    def forget(self):
        """Makes every version but the newest unreadable."""
        before = self.version
        self.table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        for version in range(self.version, before, -1):
            self.log(version).unlink()

    def mark_deleted(self, when, positions, folder=None):
        """Gives the first file a deletion vector with these rows, as Spark would; deltalake writes none.

        The log names it by its full path, or with `folder`, by that and a UUID. Returns the path.
        """
        version = self.version + 1
        adds = [action["add"] for number in range(version) for action in self.actions(number) if "add" in action]
        add = [each for each in adds if each["path"] == adds[0]["path"]][-1]
        bitmap = (1681511377).to_bytes(4, "little") + BitMap64(positions).serialize()
        name = UUID(int=version)
        path = self.data / (folder or "") / f"deletion_vector_{name}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\x01" + len(bitmap).to_bytes(4) + bitmap + zlib.crc32(bitmap).to_bytes(4))
        kind, place = ("p", path.as_uri()) if folder is None else ("u", folder + z85encode(name.bytes).decode())
        vector = {"storageType": kind, "pathOrInlineDv": place, "offset": 1, "sizeInBytes": len(bitmap)}
        remove = {"path": add["path"], "dataChange": True, "deletionVector": add.get("deletionVector")}
        add = add | {"deletionVector": vector | {"cardinality": len(positions)}}
        self.commit(version, [{"remove": remove}, {"add": add}], when)
        return path

    def read(self):
        return pa.table(self.table.scan())


class _DeleteManifest(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES


class _AddDeletes(_FastAppendFiles):
    def new_manifest_writer(self, spec):
        schema = self._transaction.table_metadata.schema()
        return _DeleteManifest(spec, schema, self.new_manifest_output(), self._snapshot_id, "null")


class IcebergLake:
    def __init__(self, folder, schema=SCHEMA, **properties):
        self.folder, self.stamps = folder, []
        self.catalog = SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
        self.catalog.create_namespace("shop")
        self.table = self.catalog.create_table("shop.events", schema, properties=properties)

    @property
    def version(self):
        return self.table.metadata.current_snapshot_id

    @property
    def data(self):
        """A copy of the newest metadata file, with the chosen times in place of the clock's."""

        def retimed(value, key=""):
            if isinstance(value, dict):
                return {name: retimed(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return list(map(retimed, value))
            if key not in ("timestamp-ms", "last-updated-ms"):
                return value
            return self.stamps[min(bisect_left(self.stamps, (value,)), len(self.stamps) - 1)][1]

        path = self.folder / "v1.metadata.json"
        path.write_text(json.dumps(retimed(json.loads(self.table.metadata.model_dump_json()))))
        return path

    def stamp(self, when):
        self.stamps.append((time.time_ns() // 10**6, millis(when)))
        time.sleep(0.002)

    def write(self, when, table, mode="append"):
        getattr(self.table, mode)(table)
        self.stamp(when)

    def delete(self, when, condition):
        if len(self.table.scan(condition).to_arrow()):
            self.table.delete(condition)
            self.stamp(when)

    def compact(self, when):
        if len(everything := self.read()):
            self.write(when, everything.combine_chunks(), "overwrite")

    def restore(self, when, version):
        self.table.manage_snapshots().set_current_snapshot(version).commit()
        self.stamp(when)

    def forget(self):
        self.table.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()

    def mark_deleted(self, when, positions, content=DataFileContent.POSITION_DELETES):
        """Adds a delete file for these rows of the first file, as Spark would; pyiceberg writes none."""
        [first] = self.table.scan(snapshot_id=self.table.history()[0].snapshot_id).plan_files()
        path = self.folder / f"deletes-{len(self.stamps)}.parquet"
        own = pa.table({"file_path": [first.file.file_path] * len(positions), "pos": positions})
        marks = [own, pa.table({"file_path": ["another file"], "pos": [2]})]
        marks = [each.set_column(0, "file_path", each["file_path"].dictionary_encode()) for each in marks]
        with pq.ParquetWriter(path, marks[0].schema) as writer:
            for row_group in marks:
                writer.write_table(row_group)
        deletes = DataFile.from_args(
            content=content,
            file_path=path.as_uri(),
            file_format=FileFormat.PARQUET,
            partition=Record(),
            record_count=len(positions) + 1,
            file_size_in_bytes=path.stat().st_size,
        )
        deletes.spec_id = 0
        with self.table.transaction() as transaction, _AddDeletes(Operation.DELETE, transaction, self.table.io) as add:
            add.append_data_file(deletes)
        self.stamp(when)

    def add(self, path, rows, partition=()):
        """Lists a Parquet or ORC file that something else wrote, as it is."""
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path.as_uri(),
            file_format=FileFormat(path.suffix[1:].upper()),
            partition=Record(*partition),
            record_count=rows,
            file_size_in_bytes=path.stat().st_size,
        )
        with self.table.transaction() as transaction, transaction.update_snapshot().fast_append() as add:
            add.append_data_file(file)

    def read(self):
        return self.table.scan().to_arrow()
