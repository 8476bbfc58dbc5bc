"""Files are written whole or not at all."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a temporary path, which takes the place of `path` if the block ends without an error."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.{uuid4().hex}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_parquet(
    path: Path, schema: pa.Schema, parts: Iterable[pa.Table], metadata: Callable[[], Mapping[str, str]]
) -> None:
    """`metadata` is asked for after the last part, so that it can describe what was written."""
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=texts, store_schema=False) as writer:
        for part in parts:
            writer.write_table(part)
        writer.add_key_value_metadata(metadata())
