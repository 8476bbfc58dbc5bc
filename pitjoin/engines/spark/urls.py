"""Tables that Spark reads itself, with the cluster's connectors and credentials: its catalog, and files at a URL."""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from pitjoin.storage.readers.files import format_by_name
from pitjoin.storage.readers.request import ReadRequest
from pitjoin.storage.stores.detection import Lister, check_plain_files, table_kind
from pitjoin.storage.stores.registry import S3, SERVERS

CATALOG = "catalog://"
_AS_DATAFRAME = "or read it in Spark, and give the DataFrame or its catalog:// name"


def frame_for(session: SparkSession, request: ReadRequest) -> DataFrame | None:
    """None for a table that pitjoin's own readers must open."""
    options, data = request.options, request.options.data
    if options.reads_history or options.version is not None:
        return None
    if not isinstance(data, str):
        return data if isinstance(data, DataFrame) else None
    if data.startswith(CATALOG):
        return session.table(data.removeprefix(CATALOG))
    has_our_login = options.store in S3 and re.search(r"[@?]", data)
    if not options.is_url or has_our_login or options.store in (*SERVERS, "iceberg"):
        return None
    format = options.format or format_by_name(PurePosixPath(data)) or "parquet"
    return _at_url(session, request, format) if format in ("parquet", "delta") else None


def _at_url(session: SparkSession, request: ReadRequest, format: str) -> DataFrame | None:
    options, url = request.options, request.options.data
    scheme, host, path = re.split(r"(?<=://)([^/]*)", url, maxsplit=1)
    top, files = PurePosixPath(path), _files(session, url)
    folders = {top, *(parent for file in files for parent in file.parents)}
    names_in = _lister(session, scheme + host, folders)
    kind = "Delta" if format == "delta" else table_kind(top, names_in)
    if kind == "Delta":
        try:
            frame = session.read.format("delta").load(url)
            _ = frame.schema  # Spark Connect loads nothing until it is asked
            return frame
        except (PySparkException, Py4JError) as error:
            if _condition(error) != "DATA_SOURCE_NOT_FOUND":
                raise
    if kind in ("Delta", "Iceberg"):
        if options.store in S3:
            return None
        says = f"{options.shown} is the folder of a table that Spark cannot read here by its {kind} log"
        raise request.refusal(says, f"give it as a path or an s3:// URL, which the driver reads; {_AS_DATAFRAME}")
    check_plain_files(request, files, names_in)
    return session.read.option("mergeSchema", True).parquet(url)


def _condition(error: Exception) -> str | None:
    """Spark's own name for an error. Outside Spark Connect, it may be only on the Java exception."""
    thrown: Any = getattr(error, "java_exception", error)
    with suppress(AttributeError, Py4JError):  # not every exception is one of Spark's
        return str(thrown.getCondition())
    return None


def _files(session: SparkSession, pattern: str) -> list[PurePosixPath]:
    """The files at any depth below all that matches; none if they cannot be listed."""
    try:
        found = session.read.format("binaryFile").option("recursiveFileLookup", True).load(pattern).inputFiles()
    except PySparkException, Py4JError:
        return []
    return [PurePosixPath(unquote(urlsplit(file).path)) for file in found]


def _lister(session: SparkSession, root: str, folders: Collection[PurePath]) -> Lister:
    """Lists subfolders of these folders. One request covers all at the same depth, since there may be thousands."""

    @cache
    def listing(depth: int, subfolder: str) -> dict[PurePath, list[str]]:
        common = PurePosixPath(posixpath.commonpath([folder for folder in folders if len(folder.parts) == depth]))
        escaped = re.sub(r"[\[\]{}*?\\]", r"\\\g<0>", str(common))
        names: dict[PurePath, list[str]] = {}
        for file in _files(session, root + posixpath.join(escaped, *"*" * (depth - len(common.parts)), subfolder)):
            names.setdefault(file.parent, []).append(file.name)
        return names

    return lambda folder: listing(len(folder.parent.parts), folder.name).get(folder, [])
