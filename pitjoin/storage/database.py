"""A private DuckDB connection, set up so that nothing about the machine changes a result."""

import os
import tempfile
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from pitjoin.specs.quoting import identifier, literal

SETTINGS = {
    "TimeZone": "UTC",
    "Calendar": "gregorian",
    "parquet_can_have_nan": True,  # statistics written by Arrow and Polars hide NaN
    "disable_timestamptz_casts": True,  # naive beside zoned is an error, not a guess
    "asof_loop_join_threshold": 0,  # small inputs get the same plan as large ones
}
SET_UP = "".join(f"SET GLOBAL {name} = {literal(value)};\n" for name, value in SETTINGS.items())


class Database:
    """One connection and one scratch folder; leaving the `with` block removes both."""

    def __init__(self, memory_limit: int | str | None = None, threads: int | None = None) -> None:
        self.threads = threads or os.cpu_count() or 1
        self._scratch = tempfile.TemporaryDirectory(prefix="pitjoin-")
        self.folder = Path(self._scratch.name)
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": str(self.folder / "spill"),
                "threads": self.threads,
            }
        )
        self.run(SET_UP + "SET enable_progress_bar = false")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.close()
        self._scratch.cleanup()

    def run(self, sql: str) -> None:
        self.connection.execute(sql).fetchall()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        """The first value of the first row; None if there is no row."""
        return next((row[0] for row in self.rows(sql)), None)

    def arrow(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def types(self, sql: str) -> dict[str, str]:
        """The columns that a query would give, without running it."""
        relation = self.connection.sql(sql)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def register(self, name: str, table: pa.Table) -> str:
        """Makes `table` readable, in place of any other of that name, and returns what goes after FROM."""
        self.connection.register(name, table)
        return identifier(name)
