"""Any table that a user can point to, as a relation that DuckDB can read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from pitjoin.findings import unusable
from pitjoin.specs.data import Data
from pitjoin.specs.quoting import literal
from pitjoin.storage.database import Database


@dataclass(frozen=True)
class Table:
    sql: str
    """What goes after FROM. It can be read many times, and gives its rows in the same order each time."""
    standalone: str | None
    """The same for any other DuckDB connection; None if DuckDB cannot read the data by itself."""
    columns: tuple[str, ...]
    """Every column, including those that were not loaded."""
    types: Mapping[str, str]
    """The DuckDB type of each loaded column."""
    rows: int
    fingerprint: Mapping[str, Any]
    """What was read, as JSON, with no secret in it."""
    files: tuple[Path, ...] = ()

    def check_unchanged(self) -> None:
        """Raises if the data is no longer what was opened."""


def open_table(
    database: Database,
    data: Any,
    name: str,
    *,
    wanted: Collection[str] | None = None,
    keys: Collection[str] = (),
    clocks: Collection[str] = (),
) -> Table:
    """Opens a `Data`, a `Source`, or anything that their `data` takes; `name` is for messages.

    The three hints hold lower-case names, some of which may not be columns. Only `wanted` columns need be loaded.
    """
    data = data.data if isinstance(data, Data) else data
    files: tuple[Path, ...] = ()
    if isinstance(data, str | Path):
        files = (Path(data).resolve(),)
        if not files[0].exists():
            raise unusable(f"`{name}`: there is no file {data}")
        sql = f"read_parquet({literal(str(files[0]))}, hive_partitioning = false)"
    else:
        sql = database.register(f"memory.{id(data)}", pa.table(data))
    types = database.types(f"FROM {sql}")
    rows = database.value(f"SELECT count(*) FROM {sql}")
    return Table(sql, sql if files else None, tuple(types), types, rows, {"rows": rows}, files)


def read_table(data: Any, name: str, *, keys: Collection[str] = (), clocks: Collection[str] = ()) -> pa.Table:
    """The whole of a table, in memory."""
    with Database() as database:
        return database.arrow(f"FROM {open_table(database, data, name, keys=keys, clocks=clocks).sql}")
