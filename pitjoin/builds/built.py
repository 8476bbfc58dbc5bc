"""A finished table, in memory or in its file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from pitjoin.engines.spark.session import session_for
from pitjoin.findings import Finding, nearest, unusable
from pitjoin.reports.report import Report
from pitjoin.storage.output.folders import table_files
from pitjoin.storage.output.manifest import IN_FOLDER, read_manifest, recorded_warnings
lazy from pitjoin.engines.spark.frames import folder_as_frame, table_as_frame
lazy from pitjoin.reports.blocks import Block, Findings, Grid, Paragraph
lazy from pitjoin.reports.values import nearby

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True, repr=False)
class Built(Report):
    """Polars, DuckDB and anything else that takes an Arrow stream can read this directly."""

    manifest: Mapping[str, Any]
    path: Path | None
    findings: Sequence[Finding]
    """The warnings. An error would have stopped the build."""
    seconds: float | None
    _read: Callable[[], pa.Table]
    _frame: Callable[[], DataFrame] | None = None

    def names(self, role: str) -> list[str]:
        """The columns that are `keep`, `decision_time`, `feature`, `label` or `label_known_at`."""
        return [column["name"] for column in self.manifest["columns"] if column["role"] == role]

    def to_arrow(self) -> pa.Table:
        return self._read()

    def to_pandas(self) -> pd.DataFrame:
        """Integers and booleans that hold a NULL get pandas' nullable types, so that no digit is lost."""
        table = self.to_arrow()
        frame: pd.DataFrame = table.to_pandas()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
                frame[name] = _nullable(column)
        return frame

    def to_spark(self, spark: SparkSession | None = None) -> DataFrame:
        """In no promised order. Spark has no nanoseconds, so such times come as their count since 1970."""
        if self._frame and spark is None:
            return self._frame()
        session = session_for(spark)
        if self.path and self.path.is_dir():
            _check_current(self.path, self.manifest)
            return folder_as_frame(session, self.path)
        return table_as_frame(session, self.to_arrow())

    def xy(self, label: str | None = None) -> tuple[pd.DataFrame, pd.Series[Any]]:
        """The features and a label, row for row, with no ids or clocks. Numbers are NumPy's, with NaN for NULL."""
        name, labels = self.manifest["name"], self.names("label")
        if not labels:
            raise unusable(f"`{name}` has no label", 'for the features alone, use to_pandas()[names("feature")]')
        chosen = [each for each in labels if label is None or each.lower() == label.lower()]
        if len(chosen) != 1:
            problem = f"has {len(labels)} labels, so say which" if label is None else f"has no label `{label}`"
            raise unusable(f"`{name}` {problem}", nearest(label or "", labels))
        table = self.to_arrow().select([*self.names("feature"), *chosen])
        frame = pa.table([_for_a_model(column) for column in table.columns], table.column_names).to_pandas()
        return frame.drop(columns=chosen), frame[chosen[0]]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    @property
    def title(self) -> str:
        return f"Built `{self.manifest['name']}`"

    def blocks(self) -> Iterator[Block]:
        rows, columns = self.manifest["rows"], self.manifest["columns"]
        yield Findings(self.findings)
        coverage = [[c["name"], c["role"], c["type"], f"{c['filled'] / rows:.1%}" if rows else None] for c in columns]
        yield Grid("Coverage", ["column", "role", "type", "filled"], coverage)
        took = "" if self.seconds is None else f" in {self.seconds:.2f} s"
        yield Paragraph(
            f"{rows:,} rows and {len(columns):,} columns{took}" + (f", in {nearby(self.path)}" if self.path else "")
        )

    def summary(self) -> dict[str, Any]:
        recorded = {key: self.manifest[key] for key in ("name", "rows", "columns", "spec_hash")}
        return {**recorded, "path": self.path and str(self.path), "seconds": self.seconds, "findings": self.findings}


def load(path: str | os.PathLike[str]) -> Built:
    """Opens a table that `build` or `update` wrote."""
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise unusable(f"there is no file {path}", "check the path")
    if (manifest := read_manifest(path)) is None:
        raise unusable(f"{path} has no manifest", "pitjoin did not build it, or another program has saved it since")
    return Built(manifest, path, recorded_warnings(manifest), None, partial(read_built, path, manifest))


def read_built(path: Path, manifest: Mapping[str, Any]) -> pa.Table:
    _check_current(path, manifest)
    try:
        table = pa.concat_tables(map(_read_file, [path / IN_FOLDER, *table_files(path)] if path.is_dir() else [path]))
    except FileNotFoundError as error:
        raise unusable(f"{path} has lost {Path(error.filename).name}", "build or update it again") from None
    finally:
        _check_current(path, manifest)  # an update may have replaced the folder between two of its files
    if len(table) != manifest["rows"]:
        raise unusable(f"{path} has {len(table):,} rows, and was built with {manifest['rows']:,}", "build it again")
    return table


def _check_current(path: Path, manifest: Mapping[str, Any]) -> None:
    if read_manifest(path) != manifest:
        raise unusable(f"{path} has been replaced or removed since it was opened", "open it again with pj.load")


def _read_file(path: Path) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file).read().replace_schema_metadata()


def _nullable(column: pa.ChunkedArray) -> Any:
    name = "boolean" if pa.types.is_boolean(column.type) else str(column.type).title().replace("Uint", "UInt")
    return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))


def _for_a_model(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_object = pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count)
    return column.cast(pa.float64()) if is_object else column
