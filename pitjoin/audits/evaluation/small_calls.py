"""Answers a transformer's repeated small calls from a `Scorer`, for as long as that is sure to equal a build."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.evaluation.scoring_rows import feature_names, for_any_rows
from pitjoin.builds.job import started
from pitjoin.findings import PitjoinError
from pitjoin.rules.nodes import DECISION_TIME
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.sources import Source
from pitjoin.storage.readers.listings import Listing, list_files
lazy from pitjoin.serving.scorer import Scorer

MOST_ROWS = 100
BUILDS_FIRST = 3
"""Making a scorer takes about as long as this many small builds, so a few calls never pay for one."""
MOST_HELD_ROWS = 5_000_000
SLACK = timedelta(days=1)


class SmallCalls:
    def __init__(self, spec: FeatureSet) -> None:
        self.spec, self._builds = spec, 0
        self._scorer: Scorer | None = None
        self._listed: list[Listing | None] = []
        self._schema = pa.schema([])

    def features(self, rows: pd.DataFrame, build: Callable[[], pa.Table]) -> pa.Table:
        """`build` gives the same table, or the error, wherever the scorer cannot."""
        if scorer := self._current():
            with suppress(PitjoinError):
                return pa.Table.from_pylist(scorer.get(rows.to_dict("records")), self._schema)
        table = build()
        self._builds += 1
        if self._builds == BUILDS_FIRST:
            with suppress(PitjoinError):
                self._start(table)
        return table.select(feature_names(self.spec))

    def _current(self) -> Scorer | None:
        if self._scorer and self._listings() != self._listed:
            self._scorer, self._builds = None, 0
        return self._scorer

    def _listings(self) -> list[Listing | None]:
        """An Arrow table cannot change. None for any other source that could without its files showing it."""
        return [{} if isinstance(each.data, pa.Table) else list_files(each) for each in self.spec.sources]

    def _start(self, built: pa.Table) -> None:
        spec, source, listed = for_any_rows(self.spec), self.spec.decisions.source, self._listings()
        if None in listed or not isinstance(source, Source) or source.record_id:
            return
        with started(spec, whole=True) as job:
            rows = sum(table.rows for table in job.tables.values())
        if rows <= MOST_HELD_ROWS:
            self._schema, self._listed = built.select(feature_names(spec)).schema, listed
            self._scorer = Scorer(spec, since=pc.min(built[DECISION_TIME]).as_py() - SLACK)
