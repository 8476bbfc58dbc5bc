"""Whether the features that a model is served are those that it was trained on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.monitoring.drift import ROUTINE_MARGIN, Bins, Distance, blank_change, blank_rates, stability
from pitjoin.audits.monitoring.served import ServedLog
from pitjoin.audits.monitoring.skew_report import ColumnSkew, Limits, Metric, Skew, day_or_time
from pitjoin.audits.tables.differences import Mask, differs
from pitjoin.audits.tables.encoding import Floats, Rows, is_category, numbers
from pitjoin.audits.tables.parsing import parsed
from pitjoin.audits.tables.roles import FinishedTable
from pitjoin.audits.tables.times import Times, instants
from pitjoin.findings import Code, Finding, nearest, unusable
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT
from pitjoin.specs.durations import duration
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.runtime.database import Database

PERIODS = ("1h", "1d", "7d", "30d", "365d")
USUAL_PERIODS = 60
MAX_PERIODS = 2_000
MIN_EARLIER_ROWS = 100
SAMPLES = 3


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
    periods = _Periods.of(times, trained_at, period)
    columns, findings = {}, []
    for name in names:
        check = _ColumnCheck(name, served, periods, limits)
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
        table = opened.read(opened.table.columns)
    if not table.num_rows:
        raise unusable("the training table has no rows")
    time = next((name for name in table.column_names if name.lower() in served.time_names), None)
    return table, instants(table, time) if time else np.full(table.num_rows, start)


def _spec_columns(served: ServedLog) -> set[str]:
    """The columns that the spec makes or reads, in lower case."""
    label = [served.spec.label.name] if served.spec.label else []
    names = (*served.features, *served.inputs, *served.spec.decisions.keep, *served.time_names, *label, LABEL_KNOWN_AT)
    return set(map(str.lower, names))


def _compared(served: ServedLog, training: pa.Table, ignore: Sequence[str]) -> list[str]:
    """The spec's features, and whatever else the model was trained on."""
    in_spec = _spec_columns(served)
    names = [*served.features, *(name for name in training.column_names if name.lower() not in in_spec)]
    for name in ignore:
        if name.lower() not in map(str.lower, names):
            raise unusable(f"`ignore` names `{name}`, which is not a feature", nearest(name, names))
    return [name for name in names if name.lower() not in map(str.lower, ignore)]


@dataclass(frozen=True)
class _Periods:
    """Cuts time into periods of one length, and numbers those that hold served rows and training rows."""

    length: timedelta
    starts: list[datetime]
    served: Rows
    trained: Rows
    common: tuple[Rows, Rows]
    """The periods that both sides cover, by their numbers in the log and in training."""
    ends: tuple[Mask, Mask]
    """The log covers only part of its first and last period. These training rows are from the same part of theirs."""

    @classmethod
    def of(cls, times: Times, trained_at: Times, period: timedelta | str | None) -> Self:
        span = (times.max() - times.min()).item()
        if period is None:
            period = next((text for text in PERIODS if span <= USUAL_PERIODS * duration(text)), PERIODS[-1])
        try:
            length = duration(period)
        except ValueError as error:
            raise unusable(f"`period`: {error}") from None
        if not length or span / length > MAX_PERIODS:
            raise unusable(f"a period of {period} cuts the log into more than {MAX_PERIODS:,} parts", "lengthen it")
        origin, step = times.min().astype("datetime64[D]"), np.timedelta64(length)
        used, served = np.unique((times - origin) // step, return_inverse=True)
        covered, trained = np.unique(np.floor((trained_at - origin) / step), return_inverse=True)
        _, ours, theirs = np.intersect1d(used, covered, return_indices=True)
        phase, first, last = ((instant - origin) % step for instant in (trained_at, times.min(), times.max()))
        after, before = phase >= first, phase <= last
        ends = (after, before) if len(used) > 1 else (after & before, after & before)
        return cls(length, (origin + used * step).tolist(), served, trained, (ours, theirs), ends)

    def when(self, metric: Metric) -> str:
        """When the metric is past its threshold, in words."""
        if not metric.periods_past:
            return "over the whole log"
        count = f"{len(metric.periods_past)} of {len(self.starts)} periods"
        return f"starting {day_or_time(metric.periods_past[0])} ({count})"


class _ColumnCheck:
    """One column's metrics, and the findings that they lead to."""

    def __init__(self, name: str, served: ServedLog, periods: _Periods, limits: Limits) -> None:
        self.name, self.served, self.periods, self.limits = name, served, periods, limits
        self.findings: list[Finding] = []

    def run(self, trained: pa.ChunkedArray | None) -> ColumnSkew:
        values = self.served.column(self.name)
        if values is None or (_is_empty(values) and trained is not None and not _is_empty(trained)):
            help = "if it is written only after the decision, it is a leak: remove it and train again"
            self._find(Code.NOT_SERVED, f"is {'not in' if values is None else 'always blank in'} the log", help)
            return ColumnSkew(served=False)
        column = ColumnSkew(True, self._mismatch(values) if self.name in self.served.features else None)
        if trained is None:
            self._find(Code.NOT_COMPARED, "is not in the training table", "check `train`", severity="warning")
            return column
        trained = parsed(trained, values.type)
        return self._against_training(column, _cast_like(values, trained), trained)

    def _mismatch(self, values: pa.ChunkedArray) -> Metric | None:
        rows, expected = self.served.expected(self.name)
        if (missed := len(values) - len(rows)) and not self.served.is_copied(self.name):
            help = "log each request's keys and time, or the spec's `keep` columns and `decision_time`"
            severity = "error" if missed > self.limits.mismatch * len(values) else "warning"
            self._find(
                Code.NOT_COMPARED, f"cannot be rebuilt for {missed:,} rows", help, severity=severity, count=missed
            )
        elif not len(rows) and self.served.has_ids:
            help = "log the `keep` values and the time exactly as the spec's decision table has them"
            self._find(
                Code.NOT_COMPARED, "has no row that pairs with a decision", help, severity="warning", count=missed
            )
        if not len(rows):
            return None
        values = _cast_like(values.take(rows), expected)
        wrong = differs(values, expected)
        if wrong.any() and self.served.reads_float32(self.name):
            wrong = differs(values, expected, single=True)
        numbered, count = self.periods.served[rows], len(self.periods.starts)
        sizes, wrongs = (np.bincount(numbered, weights, count) for weights in (None, wrong))
        rates = np.divide(wrongs, sizes, out=np.full(count, np.nan), where=sizes > 0)
        metric = self._metric(wrong.mean(), rates, np.flatnonzero(rates > self.limits.mismatch))
        if wrong.any():
            times = self.served.times.take(rows)
            first = np.flatnonzero(wrong)[np.argsort(times.to_numpy()[wrong], kind="stable")[:SAMPLES]]
            samples = pa.table({DECISION_TIME: times, "served": values, "rebuilt": expected}).take(first).to_pylist()
            self._find(
                Code.SERVED_MISMATCH,
                f"differs from the rebuild on {wrong.sum():,} of {len(rows):,} rows, {self.periods.when(metric)}",
                "the serving code computes it differently, or its source changes later than the spec says",
                severity="error" if metric.past else "warning",
                count=int(wrong.sum()),
                samples=tuple(samples),
            )
        return metric

    def _against_training(self, column: ColumnSkew, values: pa.ChunkedArray, trained: pa.ChunkedArray) -> ColumnSkew:
        reference, category = _binnable(trained), is_category(trained.type)
        bins = Bins.of(reference, category)
        ours, numbered = bins.counts(_binnable(values), self.periods.served), self.periods.trained
        theirs = [bins.counts(reference[rows], numbered[rows]) for rows in (slice(None), *self.periods.ends)]
        shift = self._drift(stability, ours, theirs, self.limits.shift)
        if shift.past:
            worst = max(shift.overall, *filter(None, shift.by_period))
            message = f"has shifted from training {self.periods.when(shift)}: its stability index reaches {worst:.2f}"
            self._find(Code.SERVED_SHIFT, message, "find what changed upstream then; if it is the world, train again")
        rates, usual = blank_rates(ours), float(blank_rates(theirs[0].sum(axis=0)))
        blanks = self._drift(blank_change, ours, theirs, self.limits.blanks)
        blanks = replace(blanks, overall=float(blank_rates(ours.sum(axis=0))), by_period=rates.tolist())
        if blanks.past:
            rate = rates[self.periods.starts.index(blanks.periods_past[0])] if blanks.periods_past else blanks.overall
            message = f"is blank on {rate:.0%} of rows {self.periods.when(blanks)}, and on {usual:.0%} in training"
            self._find(Code.SERVED_BLANKS, message, "a value that training has may not be written yet at serving")
        return replace(column, shift=shift, blanks=blanks, training_blanks=usual)

    def _drift(
        self, distance: Callable[[Floats, Floats], Distance], ours: Floats, theirs: list[Floats], limit: float
    ) -> Metric:
        """The distance from training, in each period and over the whole log, where small periods may show a shift.

        `ours` is the log's counts by period and bin. `theirs` is training's: for whole periods, then for the parts of
        them that match the log's first and last period.
        """
        training = theirs[0].sum(axis=0)
        usual, first, last = (max(limit, distance(part[part.any(axis=1)], training).routine) for part in theirs)
        limits = np.full(len(ours), usual)
        limits[[0, -1]] = max(usual, first), max(usual, last)
        # Where training covers the same period and strays there too, as while windows fill, serving has not changed.
        served, trained = self.periods.common
        limits[served] = np.maximum(limits[served], ROUTINE_MARGIN * distance(theirs[0], training).value[trained])
        each, whole = distance(ours, training), distance(ours.sum(axis=0, keepdims=True), training)
        metric = self._metric(whole.value[0], each.value, each.beyond(limits))
        return replace(metric, past=metric.past or bool(len(whole.beyond(limits.max() if len(ours) < 3 else usual))))

    def _metric(self, overall: float, figures: Floats, past: Rows) -> Metric:
        by_period = [None if np.isnan(figure) else float(figure) for figure in figures]
        return Metric(float(overall), by_period, bool(len(past)), [self.periods.starts[period] for period in past])

    def _find(self, code: Code, says: str, help: str, **details: Any) -> None:
        self.findings.append(Finding(code, f"`{self.name}` {says}", help, feature=self.name, **details))


def _is_empty(values: pa.ChunkedArray) -> bool:
    return bool(np.isnan(numbers(values)).all())


def _cast_like(values: pa.ChunkedArray, other: pa.ChunkedArray) -> pa.ChunkedArray:
    """`values` in the type of `other` if possible, since a text file does not say if `7` is a number or a name."""
    values = parsed(values, other.type)
    if is_category(values.type) != is_category(other.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(other.type)
    return values


def _binnable(values: pa.ChunkedArray) -> Floats:
    """Numbers keep 20 bits, so that a common value served as a 32-bit float stays in its bin."""
    if is_category(values.type):
        return numbers(values)
    fraction, exponent = np.frexp(numbers(values))
    return np.asarray(np.ldexp(np.round(fraction * 2**20), exponent - 20))
