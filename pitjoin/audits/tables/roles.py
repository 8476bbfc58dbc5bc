"""A table that is already built, and the role of each column: feature, label, id or time."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.encoding import Rows, hashes
from pitjoin.builds.built import Built
from pitjoin.findings import nearest, unusable
from pitjoin.planning.types import Typed
from pitjoin.specs.data import Data
from pitjoin.specs.quoting import identifier
from pitjoin.storage.output.manifest import read_manifest
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table, open_table

BATCH_CELLS = 8_000_000


@dataclass(frozen=True)
class FinishedTable:
    """A table that someone has built, with its manifest if pitjoin did."""

    database: Database
    table: Table
    manifest: Mapping[str, Any] | None

    @classmethod
    def open(
        cls,
        database: Database,
        data: Any,
        name: str,
        clocks: Iterable[str | None] = (),
        keys: Collection[str] = (),
        named: Iterable[str | Sequence[str] | None] = (),
    ) -> Self:
        """`clocks` are parsed as times, `keys` as keys; `named` are the other columns that the caller will ask for."""
        if isinstance(data, Built):
            if data.path and read_manifest(data.path) == data.manifest:
                return cls(database, open_table(database, Data(data=data.path, format="parquet"), name), data.manifest)
            return cls(database, open_table(database, data.to_arrow(), name), data.manifest)
        times = [clock.lower() for clock in clocks if clock]
        others = [column for names in named for column in _listed(names)]
        table = open_table(database, data, name, keys=keys, clocks=times, named=others)
        manifests = (read_manifest(path) for path in (*table.inputs[:1], *table.files[:1]) if table.files)
        return cls(database, table, next(filter(None, manifests), None))

    def with_role(self, role: str) -> list[str]:
        """The columns to which the manifest gives `role`."""
        described = self.manifest["columns"] if self.manifest else []
        return [
            column["name"] for column in described if column["role"] == role and column["name"] in self.table.columns
        ]

    def column(self, name: str) -> str:
        """`name` as the table spells it."""
        for spelled in self.table.columns:
            if spelled.lower() == name.lower():
                return spelled
        raise unusable(f"the table has no column `{name}`", nearest(name, self.table.columns))

    def columns(self, names: str | Sequence[str] | None) -> list[str]:
        return [self.column(name) for name in _listed(names)]

    def named_or_default(self, name: str | None, role: str) -> str | None:
        """The column that the user names, or else the manifest's column in that role."""
        return self.column(name) if name else next(iter(self.with_role(role)), None)

    def known_at_columns(self, label: str | None) -> list[str]:
        """The manifest's column, if any, for when a label became known. Any other column gets those of all labels."""
        columns, labels = self.with_role("label_known_at"), self.with_role("label")
        is_one_of_several = label in labels and len(labels) > 1
        return [name for name in columns if name == f"{label}_known_at"] if is_one_of_several else columns

    @property
    def decision_source(self) -> Mapping[str, Any]:
        """The options, such as `timezone`, of the source that the decisions come from. Empty with no manifest."""
        source: Mapping[str, Any] = self.manifest["spec"]["decisions"]["source"] if self.manifest else {}
        while inner := source.get("source") or next(iter(source.get("sources", ())), None):
            source = inner
        return source

    def read(self, names: Iterable[str | None], rows: Rows | None = None, in_seconds: Container[str] = ()) -> pa.Table:
        return pa.concat_tables(self.batches(names, np.arange(self.table.rows) if rows is None else rows, in_seconds))

    def batches(self, names: Iterable[str | None], rows: Rows, in_seconds: Container[str] = ()) -> Iterator[pa.Table]:
        """The rows at these ascending positions, a batch at a time, so that the whole table is never in memory."""
        quoted = {name: identifier(name) for name in names if name}
        columns = [
            f"{Typed(sql, self.table.types[name]).in_seconds().sql} AS {sql}" if name in in_seconds else sql
            for name, sql in quoted.items()
        ]
        relation = self.database.connection.sql(f"SELECT {', '.join(columns)} FROM {self.table.sql}")
        with relation.to_arrow_reader(max(BATCH_CELLS // len(columns), 2_048)) as reader:
            yield reader.schema.empty_table()
            start = 0
            for batch in reader:
                first, last = np.searchsorted(rows, [start, start + len(batch)])
                yield pa.table(batch if last - first == len(batch) else batch.take(rows[first:last] - start))
                start += len(batch)


def _listed(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def entities(table: pa.Table) -> Rows:
    """Numbers the distinct rows, in an order unrelated to their values. Each row with a NULL gets its own number."""
    codes = np.zeros(table.num_rows, np.intp)
    for column in table.columns:
        levels, own = np.unique(hashes(column), return_inverse=True, equal_nan=False)
        codes = np.unique(codes * len(levels) + own, return_inverse=True)[1]
    return codes
