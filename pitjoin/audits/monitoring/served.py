"""A log of served features, and what the spec says that each of its values should have been."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.evaluation.scoring_rows import feature_names, row_for_row
from pitjoin.audits.tables.differences import floats, pair
from pitjoin.audits.tables.encoding import Rows
from pitjoin.audits.tables.roles import FinishedTable, entities
from pitjoin.audits.tables.times import is_zoned, mixed_zones
from pitjoin.builds.building import build
from pitjoin.builds.built import Built
from pitjoin.builds.job import started
from pitjoin.builds.opening import hints
from pitjoin.builds.scoring.options import scoring_options, text_columns, with_text
from pitjoin.findings import Code, PitjoinError, errors, unusable
from pitjoin.rules.nodes import DECISION_TIME, ColumnNode, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.data import Data
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.storage.readers.files import format_by_name
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import Table


class ServedLog:
    """Features are rebuilt from the log's own keys where it has them, and else found by `keep` and the time."""

    def __init__(self, spec: FeatureSet, log: Any, time: str | None) -> None:
        self.spec, self.resolved, self.features = spec, Resolved(spec), feature_names(spec)
        base = next(iter(self.resolved.table(spec.decisions.source).bases))
        needs, self._source = hints(self.resolved, base, scored=True), base.spec
        self.inputs = needs.wanted | {DECISION_TIME}
        """The decision table's columns that the spec reads, in lower case."""
        self._copied = {n.name for n in self.resolved.features if isinstance(n, ColumnNode) and _is_named_for(n)}
        self._computed = {name.lower() for name in self.features if name not in self._copied}
        with Database() as database:
            opened = self._open(database, log, (time, DECISION_TIME, *needs.clocks), needs.keys)
            computed = [name for name in opened.table.types if name.lower() in self._computed]
            self.log = opened.read(opened.table.columns, in_seconds=computed)
            self._names = {name.lower(): name for name in self.log.column_names}
            self._time = opened.column(time) if time else self._names.get(DECISION_TIME)
        self.time_names = [name.lower() for name in (DECISION_TIME, self._time, self._spec_time) if name]
        if not self.log.num_rows:
            raise unusable("the log has no rows")
        self._from_keys = self._rebuilt_from(self._requests())

    def _open(self, database: Database, log: Any, clocks: Sequence[str | None], keys: Collection[str]) -> FinishedTable:
        names = self.inputs | {name.lower() for name in self.features}

        def finished(data: Any) -> FinishedTable:
            return FinishedTable.open(database, data, "log", clocks, keys, names)

        if isinstance(log, Built):
            return finished(log)
        trained, text = self._in_training if _lacks_types(log) else (None, [])
        return finished(scoring_options(log, self._source, trained, text))

    def keeping_text(self, data: Any) -> Any:
        """`data` with reading options that keep text features as text, even where they look like numbers."""
        if not _lacks_types(data):
            return data
        return with_text(data, [name for name in self._in_training[1] if name in self.features])

    @cached_property
    def _in_training(self) -> tuple[Table | None, list[str]]:
        """The spec's decision table, if it is at hand, and the features and fields of a request that are text."""
        source, trained, features = self._source, None, []
        with suppress(PitjoinError), started(self.spec) as job:
            trained = next(table for own, table in job.tables.items() if own.spec is source)
            features = [name for name in self.features if job.binding.types.get(name) == "VARCHAR"]
        fields = [name for name in text_columns(source, trained) if name.lower() not in self._computed]
        return trained, [*features, *fields]

    def column(self, name: str) -> pa.ChunkedArray | None:
        return self.log[self._names[name.lower()]] if name.lower() in self._names else None

    @cached_property
    def times(self) -> pa.ChunkedArray:
        if self._from_keys is not None:
            return self._from_keys[DECISION_TIME]
        times = self.column(self._time or self._spec_time or DECISION_TIME)
        if times is None or times.null_count:
            raise unusable("the log does not give every row's decision time", "name that column with `time`")
        return times

    @cached_property
    def table(self) -> pa.Table:
        """The spec's own decisions, with or without a label."""
        labels = tuple(label.model_copy(update={"drop_unknown": False}) for label in self.spec.all_labels)
        update = {"label": labels[0]} if self.spec.label else {"labels": labels}
        return build(self.spec.model_copy(update=update)).to_arrow()

    def expected(self, name: str) -> tuple[Rows, pa.ChunkedArray]:
        """The rows of the log for which a feature can be rebuilt, and its values there."""
        if self._from_keys is not None and name in self._from_keys.column_names and name not in self._copied:
            return np.arange(self.log.num_rows), self._from_keys[name]
        ours, theirs = self._pairs
        return ours, self.table[name].take(theirs) if len(ours) else pa.chunked_array([], pa.null())

    @property
    def has_ids(self) -> bool:
        keep = self.spec.decisions.keep
        return bool(keep) and all(self.column(name) is not None for name in keep)

    def reads_float32(self, name: str) -> bool:
        """Whether a feature is rebuilt from a field that was logged as a 32-bit float, and so to fewer digits."""
        return name in self._float32_features

    @cached_property
    def _float32_features(self) -> set[str]:
        requests = self._requests()
        rounded = [name for name in requests.column_names if name in self.inputs and _may_be_rounded(requests[name])]
        if not rounded or self._from_keys is None:
            return set()
        exact = self._rebuilt_from(requests.drop_columns(rounded))
        return set(self._from_keys.column_names) - set(() if exact is None else exact.column_names)

    def is_copied(self, name: str) -> bool:
        """Whether the feature is a plain field of the request, which a rebuild from the log would only copy."""
        return name in self._copied

    @property
    def _spec_time(self) -> str | None:
        time = self.resolved.time.value
        return time.column if time else None

    def _requests(self) -> pa.Table:
        """The log as decision rows. A column that is named for a computed feature is not a field of the request."""
        columns = {name: self.log[spelled] for name, spelled in self._names.items() if name not in self._computed}
        if self._time and self._spec_time:
            columns[self._spec_time.lower()] = self.log[self._time]
        return pa.table(columns)

    def _rebuilt_from(self, rows: pa.Table) -> pa.Table | None:
        """The features of these requests, but for those that need a missing column. None if the decisions need one."""
        spec = self.spec
        while spec.features and rows.num_columns:
            try:
                return row_for_row(spec, rows, rows.num_rows)
            except PitjoinError as error:
                if any(finding.code != Code.UNKNOWN_COLUMN for finding in errors(error.findings)):
                    raise
                lacking = {finding.feature for finding in errors(error.findings)}
                if not lacking <= {feature.name for feature in spec.features}:
                    break
                spec = spec.model_copy(update={"features": tuple(f for f in spec.features if f.name not in lacking)})
        return None

    @cached_property
    def _pairs(self) -> tuple[Rows, Rows]:
        """Rows of the log, and of the table. Decisions with equal kept values and time pair only if all are logged."""
        if not self.has_ids:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        kept = {name: self.column(name) for name in self.spec.decisions.keep}
        if is_zoned(self.times.type) != is_zoned(self.table[DECISION_TIME].type):
            raise mixed_zones("the log's time", "the spec's decision time")
        on, served = [*kept, DECISION_TIME], {name: self.column(name) for name in self.features}
        served = {name: column for name, column in served.items() if column is not None and name not in kept}
        places = pair(pa.table({**kept, DECISION_TIME: self.times, **served}), self.table, on, list(served))
        ours, groups = np.flatnonzero(places >= 0), entities(self.table.select(on))
        ours = ours[~np.isin(groups[places[ours]], np.delete(groups, places[ours]))]
        return ours, places[ours]


def _may_be_rounded(column: pa.ChunkedArray) -> bool:
    """32-bit floats hold small whole numbers exactly, such as the keys and counts of a frame that was cast whole."""
    if column.type != pa.float32():
        return False
    values = floats(column.drop_null())
    return bool(((values > np.floor(values)) | (np.abs(values) >= 2**24)).any())


def _lacks_types(data: Any) -> bool:
    place = data.data if isinstance(data, Data) else data
    return isinstance(place, str | PathLike) and format_by_name(PurePath(place)) != "parquet"


def _is_named_for(node: Node) -> bool:
    return bool(node.value and (node.value.column or "").lower() == node.name.lower())
