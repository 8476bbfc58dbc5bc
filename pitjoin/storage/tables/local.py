"""Tables that are files on this machine."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pitjoin.findings import nearest
from pitjoin.storage.readers.files import FORMATS, Files, fingerprint, format_by_name, format_of, is_glob
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.detection import check_local_files
from pitjoin.storage.stores.registry import imported
from pitjoin.storage.tables.columns import typed_table
from pitjoin.storage.tables.table import Table


def open_local(request: ReadRequest) -> Table:
    """A file, folder or glob. From now on, the database watches it for changes."""
    place, any_extension = request.options.data, request.options.format is not None
    path = Path(place).expanduser().absolute()
    files = Files.find(place, any_extension=any_extension)
    if not files.paths:
        raise _not_found(request, path)
    if any(".." in each.parts and is_glob(str(each)) for each in files.paths):  # DuckDB would give it another name
        raise request.refusal(f"{request.options.shown} has `..` after a wildcard", "write the glob without it")
    tables = [str(path) for path in files.paths if format_by_name(path) in ("parquet", None)]
    check_local_files(request, tables)
    stamps = files.stamps()
    if twice := files.linked_twice(stamps):
        raise request.refusal(
            f"{' and '.join(map(files.shown, twice))} are one file, through a link, so its rows would count twice",
            "leave the link out with a glob",
        )

    def check_unchanged() -> None:
        with suppress(OSError):
            if Files.find(str(path), any_extension=any_extension).stamps() == stamps:
                return
        raise request.changed()

    request.database.watches.append(check_unchanged)
    table = read_files(request, files if request.only_files is None else files.only(request.only_files))
    return replace(
        table,
        fingerprint={**table.fingerprint, **fingerprint(stamps)},
        files=files.paths,
        inputs=tuple(dict.fromkeys((path, *files.paths))),
        check_unchanged=check_unchanged,
    )


def _not_found(request: ReadRequest, path: Path) -> Exception:
    shown = request.options.shown
    if path.is_dir() or is_glob(path.name):
        return request.refusal(f"there is no data file in {shown}" if path.is_dir() else f"no file matches {shown}")
    if path.exists():
        return request.refusal(f"{shown} is a pipe or device, which cannot be read twice", "save it to a file")
    beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    help = nearest(path.name, beside)
    return request.refusal(f"there is no file {shown}", help if help.startswith("did") else "check the path")


def read_files(request: ReadRequest, files: Files, columns: Collection[str] = ()) -> Table:
    """Files of one format. If they are copies, `columns` may name some that were left out of them."""
    examples = {request.options.format or format_of(path): path for path in files.paths}
    formats = {format: files.shown(path) for format, path in examples.items()}
    if None in formats:
        raise request.refusal(
            f"cannot tell what kind of file {formats[None]} is", f"give `format=` one of {', '.join(FORMATS)}"
        )
    (format, _), *others = formats.items()
    if others or format is None:
        raise request.refusal(
            f"{' and '.join(formats.values())} are different kinds of file", "choose one kind with a glob, like *.csv"
        )
    if request.options.table and not FORMATS[format].has_tables:
        raise request.refusal(f"{request.options.shown} is not a database or workbook", "leave out `table`")
    table = typed_table(request, imported(f"readers.{FORMATS[format].reader}")(request, files))
    return replace(table, columns=tuple(dict.fromkeys((*columns, *table.columns))))
