"""Where a table is, and how to read it."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from datetime import date
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import Field, PlainSerializer, PlainValidator, field_serializer, field_validator

from pitjoin.specs.base import Names, Spec, Text, moment

Format = Literal["parquet", "csv", "json", "excel", "arrow", "duckdb", "sqlite", "delta", "iceberg"]

COMMITTED_AT = "pitjoin.committed_at"
"""A column of a table read with `history`: the commit time of the version that added the row."""
REMOVED_AT = "pitjoin.removed_at"
"""Likewise, of the version that removed the row; NULL if it is still in the table."""

_URL = re.compile(r"[a-z][a-z0-9+:]+://", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^:/?]*:(.*)@", re.DOTALL)
_OPTION = re.compile(r"[?&]([^=&?]*)=([^&]*)")
_LOCATING = ("host", "port", "dbname", "options", "service", "endpoint_override")
"""The URL options that say which table is meant. Any other may be a secret."""
_CONNECTIONS = {
    "adbc_driver_manager.dbapi.Connection": "ADBC",
    "pyiceberg.catalog.Catalog": "iceberg",
    "pyiceberg.table.Table": "iceberg",
}
"""The classes whose objects only lead to a table that is kept elsewhere, and the store of each."""


def split_query(url: str) -> tuple[str, str]:
    """A URL's address and its options. In S3, a `?` that no `name=` follows is a wildcard.

    >>> split_query("s3://lake/part-?.csv?region=eu-west-1")
    ('s3://lake/part-?.csv', 'region=eu-west-1')
    """
    address, *query = re.split(r"\?(?=[\w.-]+=)" if re.match(r"(?i)s3a?://", url) else r"\?", url, maxsplit=1)
    return address, "".join(query)


def _version(version: object) -> int | date:
    """Text of digits is a number, as the command line gives it."""
    if isinstance(version, Integral | str) and re.fullmatch(r"[0-9]+", str(version)):
        return int(version)
    if not isinstance(version, date | str):
        raise ValueError('give a version number, or a time like "2024-03-01T12:00:00Z"')
    return moment(version)


Version = Annotated[
    int | date | str,
    PlainValidator(_version, json_schema_input_type=int | str),
    PlainSerializer(lambda version: version if isinstance(version, int) else version.isoformat()),
]


class Data(Spec):
    """A table, with the options that settle how it is read."""

    data: Any
    """A file, folder or glob; a URL; a pandas, Polars, Arrow or pyiceberg table; or an ADBC connection."""
    format: Format | None = None
    """By default, what the file's extension says."""
    table: Text | None = None
    """Which table of a database, or sheet of a workbook, where there are several."""
    version: Version | None = None
    """Pins a Delta or Iceberg table: a version number or snapshot id, or the time at which a version was current."""
    encoding: Text = "utf-8"
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n\x00]$')] | None = None
    """By default, whichever of comma, semicolon, tab and `|` fits the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file that does not settle whether `1.234` is above a thousand."""
    skip: Annotated[int, Field(ge=0)] | None = None
    """How many lines stand above the header, where that cannot be seen."""
    time_format: Mapping[Text, Text] = {}
    """By column: a `strptime` format like `%d/%m/%Y`; `epoch_s`, `epoch_ms`, `epoch_us` or `epoch_ns`; `excel_days`."""
    text: Names = ()
    """Columns of a text file to leave as text, whatever they look like."""

    @field_validator("data")
    @classmethod
    def _path_as_text(cls, data: Any) -> Any:
        if isinstance(data, Data):
            raise ValueError("give the table itself, with its options beside it")
        if isinstance(data, str) and (not data.strip() or "\0" in data):
            raise ValueError("is not a path")
        return os.fspath(data) if isinstance(data, os.PathLike) else data

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(f"{encoding!r:.60} is not an encoding: try utf-8, utf-16 or cp1252") from None
        return encoding

    @field_serializer("data", when_used="json")
    def _described(self, data: Any) -> Any:
        return self.shown if isinstance(data, str) else {"in_memory": type(data).__name__}

    def __eq__(self, other: object) -> bool:
        """A table in memory is equal only to itself."""
        if not isinstance(other, Data):
            return False
        are_paths = isinstance(self.data, str) and isinstance(other.data, str)
        return (are_paths or self.data is other.data) and super().__eq__(other)

    __hash__ = Spec.__hash__

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, self.shown if name == "data" else value

    @property
    def is_url(self) -> bool:
        return isinstance(self.data, str) and bool(_URL.match(self.data))

    @property
    def store(self) -> str | None:
        """A URL's scheme in lower case, or `ADBC` or `iceberg` for a connection. None for local data."""
        if self.is_url:
            return str(re.split("[+:]", self.data)[0].lower())
        classes = (f"{kind.__module__}.{kind.__name__}" for kind in type(self.data).__mro__)
        return next(filter(None, map(_CONNECTIONS.get, classes)), None)

    @property
    def is_remote(self) -> bool:
        """Whether it pays to tell the reader which times are needed."""
        return self.store is not None

    @property
    def reads_history(self) -> bool:
        """Only a `Source` can ask for every version of a table."""
        return bool(getattr(self, "history", False))

    @property
    def shown(self) -> str:
        """Where the table is, with no password or token.

        >>> Data(data="postgresql://ada:secret@db/shop?sslpassword=secret").shown
        'postgresql://db/shop'
        """
        if not isinstance(self.data, str):
            return f"<{type(self.data).__name__}>"
        if not self.is_url:
            return re.sub(r"(?is)(\bpassword\s*=|://).*", r"\1***", self.data)
        scheme, _, rest = self.data.partition("://")
        if password := _PASSWORD.search(self.data):
            rest = "***" if "?" in password[1] else self.data[password.end() :]
        return split_query(f"{scheme}://{re.sub('^[^/?]*@', '', rest)}")[0]

    def without_secrets(self, message: str) -> str:
        """Another library's message, which may quote any piece of the URL."""
        if not self.is_url:
            return message.replace(self.data, self.shown) if isinstance(self.data, str) else message
        secrets = _PASSWORD.findall(self.data)
        secrets += [value for key, value in _OPTION.findall(self.data) if key not in _LOCATING]
        pieces = {piece for secret in secrets for piece in (secret, unquote(secret), *re.split("[@:/?#&=]", secret))}
        message = message.replace(self.data, self.shown)
        for piece in sorted(filter(None, pieces), key=len, reverse=True):
            message = re.sub(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])", "***", message)
        return message

    @property
    def identity(self) -> object:
        """Equal for two specs over the same table."""
        table = re.sub(r"^(main|public)\.", "", self.table.lower()) if self.table else None
        if not isinstance(self.data, str):
            return id(self.data), table
        if not self.is_url:
            return os.path.realpath(Path(self.data).expanduser()), table
        place = re.sub(r"^postgres(ql)?(\+\w+)?://([^/:]*)(:5432)?", r"postgresql://\3", self.shown)
        options = frozenset(option for option in _OPTION.findall(self.data) if option[0] in _LOCATING)
        return place.rstrip("/"), options, table


def as_data(data: Any) -> Data:
    """A `Data` as it is, or anything that its `data` takes, with the default options."""
    return data if isinstance(data, Data) else Data(data=data)
