"""Whether the features that a model is served are those that it was trained on."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.monitoring.column_check import ColumnCheck
from pitjoin.audits.monitoring.periods import Periods
from pitjoin.audits.monitoring.served import ServedLog
from pitjoin.audits.monitoring.skew_report import Limits, Skew
from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.audits.tables.times import Times, instants
from pitjoin.findings import nearest, unusable
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.runtime.database import Database

MIN_EARLIER_ROWS = 100


def skew(
    log: Any,
    spec: FeatureSet,
    *,
    train: Any = None,
    time: str | None = None,
    period: timedelta | str | None = None,
    ignore: Sequence[str] = (),
    max_mismatch: float = 0.01,
    max_shift: float = 0.25,
    max_blank_change: float = 0.1,
) -> Skew:
    """Compares a `log` of served feature values with the same rows rebuilt from `spec`, and with training.

    The log needs each request's time, and its keys or the spec's `keep`. `train` is by default the spec's own table,
    up to where the log starts. The result is not `ok` if a column is not served or, in any `period`, passes a limit:
    on the fraction of values that differ, the population stability index, or the change in the fraction of blanks.
    """
    limits = Limits(max_mismatch, max_shift, max_blank_change)
    if not all(limit >= 0 for limit in vars(limits).values()):
        raise unusable("a threshold must be a number from 0 up")
    served = ServedLog(checked(spec), log, time)
    times = instants(pa.table({DECISION_TIME: served.times}), DECISION_TIME)
    training, trained_at = _training(served, train, times.min())
    names = _compared(served, training, [ignore] if isinstance(ignore, str) else ignore)
    periods = Periods.of(times, trained_at, period)
    columns, findings = {}, []
    for name in names:
        check = ColumnCheck(name, served, periods, limits)
        columns[name] = check.run(next((training[c] for c in training.column_names if c.lower() == name.lower()), None))
        findings += check.findings
    findings.sort(key=lambda finding: finding.severity)
    return Skew(spec.name, len(times), training.num_rows, periods.length, periods.starts, limits, columns, findings)


def _training(served: ServedLog, train: Any, start: Any) -> tuple[pa.Table, Times]:
    """The training rows and their times. A table with no time counts as one period."""
    if train is None:
        table = served.table
        earlier = instants(table, DECISION_TIME) < start
        table = table.filter(earlier) if earlier.sum() >= MIN_EARLIER_ROWS else table
        return table, instants(table, DECISION_TIME)
    with Database() as database:
        opened = FinishedTable.open(
            database, served.keeping_text(train), "train", served.time_names, named=_spec_columns(served)
        )
        labels = {*opened.with_role("label"), *opened.with_role("label_known_at")}
        table = opened.read(name for name in opened.table.columns if name not in labels)
    if not table.num_rows:
        raise unusable("the training table has no rows")
    time = next((name for name in table.column_names if name.lower() in served.time_names), None)
    return table, instants(table, time) if time else np.full(table.num_rows, start)


def _spec_columns(served: ServedLog) -> set[str]:
    """The columns that the spec makes or reads, in lower case."""
    labels = [name for label in served.spec.all_labels for name in label.names]
    known_at = [LABEL_KNOWN_AT, *(f"{name}_known_at" for name in labels)]
    names = (*served.features, *served.inputs, *served.spec.decisions.keep, *served.time_names, *labels, *known_at)
    return set(map(str.lower, names))


def _compared(served: ServedLog, training: pa.Table, ignore: Sequence[str]) -> list[str]:
    """The spec's features, and whatever else the model was trained on."""
    in_spec = _spec_columns(served)
    names = [*served.features, *(name for name in training.column_names if name.lower() not in in_spec)]
    for name in ignore:
        if name.lower() not in map(str.lower, names):
            raise unusable(f"`ignore` names `{name}`, which is not a feature", nearest(name, names))
    return [name for name in names if name.lower() not in map(str.lower, ignore)]
