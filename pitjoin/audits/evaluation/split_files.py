"""Writes the training and test rows of a split as two files."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.tables.encoding import Rows
from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.audits.tables.times import instants
from pitjoin.findings import unusable
from pitjoin.reports.blocks import Block, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.storage.output.manifest import as_metadata
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.output.writing import check_parquet_name, replacing


@dataclass(frozen=True, repr=False)
class SplitFiles(Report):
    """Where each of the table's rows went."""

    cut: datetime
    """The first instant of the test period; in UTC for zoned times."""
    train: Path
    test: Path
    train_rows: int
    test_rows: int
    purged: int
    """Decided before the cut, but with a label that was known too late to train on."""
    shared_entity: int
    unlabelled: int

    @property
    def title(self) -> str:
        return f"Split at {self.cut}"

    def blocks(self) -> Iterator[Block]:
        rows = [
            (f"train: {self.train}", self.train_rows),
            (f"test: {self.test}", self.test_rows),
            ("left out: label not known before the cut or gap", self.purged),
            ("left out: to keep each entity on one side", self.shared_entity),
            ("left out: no label", self.unlabelled),
        ]
        yield Paragraph("Every training label was known before the first test decision.")
        yield Grid("Rows", ("where", "rows"), [(where, f"{count:,}") for where, count in rows if count])

    def summary(self) -> dict[str, Any]:
        return dict(vars(self))


def write_sides(
    table: FinishedTable, files: SplitFiles, train: Rows, test: Rows, other_labels: Sequence[str], train_until: Any
) -> None:
    """Neither file is replaced until both are written.

    In the training file, the `other_labels`, which the split did not wait for, are NULL unless known by `train_until`.
    """
    if os.path.realpath(files.train.expanduser()) == os.path.realpath(files.test.expanduser()):
        raise unusable(f"{files.train} is named for both the training and the test rows", "give two files")
    for path in (files.train, files.test):
        check_parquet_name(path)
    inputs = table.table.inputs
    with replacing(files.train, inputs) as earlier, replacing(files.test, inputs) as later:
        training = table.batches(table.table.columns, train)
        training = (_as_known(table, batch, other_labels, train_until) for batch in training)
        _write_side(table, earlier, training, len(train), {"side": "train", "cut": str(files.cut)})
        _write_side(
            table, later, table.batches(table.table.columns, test), len(test), {"side": "test", "cut": str(files.cut)}
        )
        table.database.check_unchanged()


def _as_known(table: FinishedTable, batch: pa.Table, labels: Sequence[str], until: Any) -> pa.Table:
    for label in labels:
        known = np.zeros(len(batch), np.bool_)
        for name in table.known_at_columns(label):
            known |= instants(batch, name) < until
        values = batch[label].take(pa.array(np.arange(len(batch)), mask=~known))
        batch = batch.set_column(batch.column_names.index(label), label, values)
    return batch


def _write_side(
    table: FinishedTable, path: Path, batches: Iterator[pa.Table], rows: int, split: Mapping[str, str]
) -> None:
    """The manifest is the table's own, with its counts made true of this side."""
    filled = Counter[str]()

    def counted() -> Iterator[pa.Table]:
        for batch in filter(len, batches):
            filled.update({name: len(batch) - batch[name].null_count for name in batch.column_names})
            yield batch

    def metadata() -> Mapping[str, str]:
        if not table.manifest:
            return {}
        columns = [column | {"filled": filled[column["name"]]} for column in table.manifest["columns"]]
        return as_metadata({**table.manifest, "rows": rows, "columns": columns, "split": split})

    write_parquet(path, next(batches).schema, counted(), metadata, table.database.threads)
