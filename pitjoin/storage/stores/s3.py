"""Places in S3, and local copies of the files at them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import parse_qsl, quote, unquote

import pyarrow as pa
import pyarrow.fs as fs

from pitjoin.findings import reason
from pitjoin.specs.data import split_query
from pitjoin.storage.readers.files import Files, format_by_name, is_glob, is_visible, matches_glob, tables_among
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.runtime.threads import each
from pitjoin.storage.stores.detection import check_plain_files
from pitjoin.storage.stores.parquet_copy import copy_parquet

Stamps = list[tuple[str, int, int]]


@dataclass(frozen=True)
class Location:
    """A path in one of Arrow's file systems."""

    system: fs.FileSystem
    path: str
    uri: str
    settings: dict[str, str] = field(default_factory=dict, repr=False)
    """The login, region and endpoint, for libraries that make their own connection."""

    def names_in(self, folder: PurePath) -> list[str]:
        """Empty where the login may not list, as is usual for the folders above its own."""
        if "/" not in folder.as_posix():  # a name beside the bucket would be another bucket
            return []
        try:
            return [file.base_name for file in self.system.get_file_info(fs.FileSelector(folder.as_posix(), True))]
        except OSError as error:
            # Arrow gives S3's code for a failure only as text. Any other, such as SLOW_DOWN, could hide a table's log.
            if isinstance(error, NotADirectoryError) or "ACCESS_DENIED" in str(error):
                return []
            raise


def locate(request: ReadRequest) -> Location:
    """From a local path, or `s3://[key:secret@]bucket/path[?region=...&endpoint_override=...&scheme=...]`."""
    if not request.options.is_url:
        local = Path(request.options.data).expanduser().resolve()
        return Location(fs.LocalFileSystem(), local.as_posix(), str(local))
    address, query = split_query(request.options.data)
    address = address.partition("://")[2]
    login = re.match(r"([^:/]*):(.*)@", address)
    path = address[login.end() if login else 0 :].rstrip("/")
    key, secret = map(unquote, login.groups()) if login else ("", "")
    user = f"{quote(key, safe='')}:{quote(secret, safe='')}@" if login else ""
    bucket = f"s3://{user}{path.partition('/')[0]}?{query}"
    if bucket not in request.database.opened:
        request.database.opened[bucket] = fs.FileSystem.from_uri(bucket)[0]
    system, options = request.database.opened[bucket], dict(parse_qsl(query))
    endpoint = options.get("endpoint_override", "")
    endpoint = f"{options.get('scheme', 'https')}://{endpoint}" if endpoint and "://" not in endpoint else endpoint
    settings = {"access_key_id": key, "secret_access_key": secret, "region": system.region, "endpoint": endpoint}
    return Location(system, path, f"s3://{path}", {name: value for name, value in settings.items() if value})


def copy_files(request: ReadRequest) -> tuple[Files, Sequence[str], Stamps]:
    """Local copies, which are then read as any files are; the names of all their columns; and what was copied."""
    location = locate(request)
    root, stamps = _listing(request, location)
    if not stamps:
        raise request.refusal(f"there is no data file at {request.options.shown}", "check the bucket and the path")
    folder = request.database.folder / request.database.new_name()

    def copy(name: str) -> Sequence[str]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (request.options.format or format_by_name(PurePosixPath(name))) != "parquet":
            fs.copy_files(f"{root}/{name}", str(folder / name), location.system, fs.LocalFileSystem())
            return ()
        try:
            with location.system.open_input_file(f"{root}/{name}") as source:
                return copy_parquet(request, source, folder / name)
        except pa.ArrowInvalid as error:
            raise request.refusal(f"cannot read s3://{root}/{name}: {reason(error)}") from None

    names = [name for name, _, _ in stamps]
    columns = [column for columns in each(copy, names, request.database.threads) for column in columns]
    if _listing(request, location) != (root, stamps):
        raise request.changed()
    return Files(folder, tuple(folder / name for name in names), f"s3://{root}"), columns, stamps


def _listing(request: ReadRequest, location: Location) -> tuple[str, Stamps]:
    """The folder that the data files are below, and each one's name, size and modification time."""
    system, parts = location.system, location.path.split("/")
    if len(parts) > 1 and (file := system.get_file_info(location.path)).is_file and file.size:
        check_plain_files(request, [PurePosixPath(location.path)], location.names_in)
        return "/".join(parts[:-1]), [(file.base_name, file.size, file.mtime_ns)]
    fixed = next((position for position, part in enumerate(parts) if is_glob(part)), len(parts))
    root, pattern = "/".join(parts[:fixed]), parts[fixed:]
    listed = system.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=True))
    found = {Path(file.path.removeprefix(root).lstrip("/")): file for file in listed if file.is_file}
    folders = {folder for name in found for folder in name.parents}  # some tools mark each with an empty object
    visible = [name for name in found if is_visible(name) and ".." not in name.parts and name not in folders]
    named = [name for name in visible if matches_glob(name.parts, pattern)]
    inside = [name for name in visible if any(matches_glob(folder.parts, pattern) for folder in name.parents)]
    names = sorted({*named, *tables_among(inside, request.options.format is not None)})

    def names_in(folder: PurePath) -> list[str]:
        """Below the root, the listing has shown which folders exist."""
        is_absent = folder.is_relative_to(root) and folder.relative_to(root) not in folders
        return [] if is_absent else location.names_in(folder)

    check_plain_files(request, [PurePosixPath(root, name) for name in names], names_in)
    return root, [(name.as_posix(), found[name].size, found[name].mtime_ns) for name in names]
