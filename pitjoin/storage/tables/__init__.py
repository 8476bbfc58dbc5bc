"""Any table that a user can point to, as a relation that DuckDB can read."""

from pitjoin.storage.tables.opening import open_table, read_table
from pitjoin.storage.tables.table import Table

__all__ = ["Table", "open_table", "read_table"]
