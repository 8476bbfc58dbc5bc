"""Delta tables and S3, read through Arrow: only the columns, files and row groups that are needed."""

import operator
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs as fs
import pyarrow.parquet as pq

from pitjoin.storage.readers.files import Files, format_by_name, is_glob, is_visible, matches_glob, tables_among
from pitjoin.storage.readers.request import Raw, Request
from pitjoin.storage.runtime.database import reason

Stamps = list[tuple[str, int, int]]


@dataclass(frozen=True)
class Bucket:
    """A place in S3, from `s3://[key:secret@]bucket/path[?region=...&endpoint_override=...&scheme=...]`."""

    system: fs.FileSystem
    path: str
    settings: dict[str, str]
    """The same connection, as Delta takes it."""

    @classmethod
    def at(cls, request: Request) -> "Bucket":
        address, _, query = request.options.data.partition("://")[2].partition("?")
        login = re.match(r"([^:/]*):(.*)@", address)
        path = address[login.end() if login else 0 :].rstrip("/")
        key, secret = map(unquote, login.groups()) if login else ("", "")
        user = f"{quote(key, safe='')}:{quote(secret, safe='')}@" if login else ""
        system, _ = fs.FileSystem.from_uri(f"s3://{user}{path.partition('/')[0]}?{query}")
        options = dict(parse_qsl(query))
        endpoint = options.get("endpoint_override", "")
        endpoint = f"{options.get('scheme', 'https')}://{endpoint}" if endpoint and "://" not in endpoint else endpoint
        settings = {"access_key_id": key, "secret_access_key": secret, "region": system.region, "endpoint": endpoint}
        settings["allow_http"] = "true" * endpoint.startswith("http:")
        return cls(system, path, {f"aws_{name}": value for name, value in settings.items() if value})

    @property
    def is_delta(self) -> bool:
        return bool(self.system.get_file_info(f"{self.path}/_delta_log").type == fs.FileType.Directory)

    def listing(self, any_extension: bool) -> tuple[str, Stamps]:
        """The folder that the files are below, and each one's name, size and modification time."""
        if "/" in self.path and (file := self.system.get_file_info(self.path)).is_file:
            return self.path.rpartition("/")[0], [(file.base_name, file.size, file.mtime_ns)]
        parts = self.path.split("/")
        fixed = next((position for position, part in enumerate(parts) if is_glob(part)), len(parts))
        root, pattern = "/".join(parts[:fixed]), parts[fixed:]
        listed = self.system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
        found = {Path(file.path.removeprefix(root).lstrip("/")): file for file in listed if file.is_file}
        visible = [name for name in found if is_visible(name) and ".." not in name.parts]
        named = [name for name in visible if matches_glob(name.parts, pattern)]
        inside = [name for name in visible if any(matches_glob(folder.parts, pattern) for folder in name.parents)]
        names = sorted({*named, *tables_among(inside, any_extension)})
        return root, [(name.as_posix(), found[name].size, found[name].mtime_ns) for name in names]


def copy_files(request: Request, bucket: Bucket) -> tuple[Files, Sequence[str], Stamps]:
    """Local copies, which are then read as any files are; the names of the columns left behind; and what was copied."""
    any_extension = request.options.format is not None
    root, stamps = bucket.listing(any_extension)
    if not stamps:
        raise request.refusal(f"there is no data file at {request.options.shown}", "check the bucket and the path")
    folder = request.database.folder / request.database.new_name()

    def copy(name: str) -> Sequence[str]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (request.options.format or format_by_name(PurePosixPath(name))) == "parquet":
            return _copy_parquet(request, bucket.system, f"{root}/{name}", folder / name)
        fs.copy_files(f"{root}/{name}", str(folder / name), bucket.system, fs.LocalFileSystem())
        return ()

    with ThreadPoolExecutor(request.database.threads) as pool:
        columns = [column for columns in pool.map(copy, (name for name, _, _ in stamps)) for column in columns]
    if bucket.listing(any_extension) != (root, stamps):
        raise request.changed()
    return Files(folder, tuple(folder / name for name, _, _ in stamps), f"s3://{root}"), columns, stamps


def _copy_parquet(request: Request, system: fs.FileSystem, source: str, copy: Path) -> Sequence[str]:
    format = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    try:
        dataset = ds.dataset([source], format=format, filesystem=system)
    except pa.ArrowInvalid as error:
        raise request.refusal(f"cannot read s3://{source}: {reason(error)}") from None
    rows = _needed(request, dataset)
    with pq.ParquetWriter(copy, rows.schema, use_dictionary=False) as writer:
        for batch in rows:
            writer.write_batch(batch)
    return list(dataset.schema.names)


def read_delta(request: Request, bucket: Bucket | None = None) -> Raw:
    """The table's newest version. Its folder also holds files that were deleted, so it is never read as Parquet."""
    deltalake = request.extra("deltalake", "delta")
    place = f"s3://{bucket.path}" if bucket else Path(request.options.data).expanduser().resolve()
    try:
        table = deltalake.DeltaTable(place, storage_options=bucket.settings if bucket else None)
        columns = [field.name for field in table.schema().fields]
        sql = _load_delta(request, table, columns, deltalake.exceptions.DeltaProtocolError)
    except deltalake.exceptions.DeltaError as error:
        cause = request.options.without_secrets(reason(error))
        raise request.refusal(f"cannot read the Delta table {request.options.shown}: {cause}") from None
    return Raw(sql, columns, fingerprint={"version": table.version()})


def _load_delta(request: Request, table: Any, columns: Sequence[str], unsupported: type[Exception]) -> str:
    database = request.database
    try:
        dataset = table.to_pyarrow_dataset()
    except unsupported:  # deletion vectors and renamed columns need Delta's own scan, whose order varies
        rows = pa.RecordBatchReader.from_stream(table.scan(request.choose(columns)))
        return database.load(f"FROM {database.register(database.new_name(), rows)} ORDER BY ALL")
    files = sorted(dataset.get_fragments(), key=lambda file: file.path)
    dataset = ds.FileSystemDataset(files, dataset.schema, dataset.format, dataset.filesystem)
    return database.load_stream(_needed(request, dataset))


def _needed(request: Request, dataset: ds.Dataset) -> pa.RecordBatchReader:
    columns = request.choose(dataset.schema.names)
    compare: dict[str, Callable[[ds.Expression, pa.Scalar], ds.Expression]] = {">=": operator.ge, "<=": operator.le}
    conditions = [ds.scalar(True)]
    for name in columns:
        type = dataset.schema.field(name).type
        for sign, time in request.bounds(name).items() if pa.types.is_timestamp(type) or pa.types.is_date(type) else ():
            with suppress(pa.ArrowInvalid, OverflowError):  # a bound beyond the type's range excludes nothing
                bound = pa.scalar(time.date() if pa.types.is_date(type) else time, type)
                conditions.append(compare[sign](ds.field(name), bound) | ds.field(name).is_null())
    named = {name: ds.field(name) for name in columns}
    return dataset.scanner(columns=named, filter=reduce(operator.and_, conditions)).to_reader()
