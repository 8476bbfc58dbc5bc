"""Answers a transformer's repeated small calls from a `Scorer`, for as long as that is sure to equal a build."""

from collections.abc import Callable, Sequence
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
        self._watches: Sequence[Callable[[], None]] = ()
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
        try:
            for check_unchanged in self._watches:
                check_unchanged()
        except PitjoinError:
            self._scorer, self._watches, self._builds = None, (), 0
        return self._scorer

    def _start(self, built: pa.Table) -> None:
        """Only of local files and Arrow tables can it be known that they have not changed."""
        spec, source = for_any_rows(self.spec), self.spec.decisions.source
        known = all(isinstance(each.data, str | pa.Table) and not each.is_remote for each in spec.sources)
        if not (known and isinstance(source, Source) and not source.record_id):
            return
        with started(spec, whole=True) as job:
            tables = job.tables
        watched = all(table.files or isinstance(each.spec.data, pa.Table) for each, table in tables.items())
        if watched and sum(table.rows for table in tables.values()) <= MOST_HELD_ROWS:
            self._schema = built.select(feature_names(spec)).schema
            self._watches = [table.check_unchanged for table in tables.values()]
            self._scorer = Scorer(spec, since=pc.min(built[DECISION_TIME]).as_py() - SLACK)
