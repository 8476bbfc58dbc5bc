"""Whether the features that a model is served are those that it was trained on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.monitoring.drift import ROUTINE_MARGIN, Bins, Distance, blank_change, blank_rates, stability
from pitjoin.audits.monitoring.served import Served
from pitjoin.audits.monitoring.skew_report import ColumnSkew, Limits, Measure, Skew, day_or_time
from pitjoin.audits.tables.differences import Mask, differs
from pitjoin.audits.tables.encoding import Floats, Rows, is_category, numbers
from pitjoin.audits.tables.parsing import parsed
from pitjoin.audits.tables.roles import Finished
from pitjoin.audits.tables.times import Times, instants
from pitjoin.findings import Code, Finding, nearest, unusable
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT
from pitjoin.specs.durations import duration
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.storage.runtime.database import Database

PERIODS = ("1h", "1d", "7d", "30d", "365d")
USUAL_PERIODS = 60
MOST_PERIODS = 2_000
FEWEST_EARLIER_ROWS = 100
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
    """Holds a `log` of served feature values against the same rows rebuilt from `spec`, and against training.

    The log needs each request's time, and its keys or the spec's `keep`. `train` is by default the spec's own table,
    up to where the log starts. The result is not `ok` if a column is not served or, in any `period`, passes a limit:
    on the share of values that differ, the population stability index, or the change in the share of blanks.
    """
    limits = Limits(max_mismatch, max_shift, max_blank_change)
    if not all(limit >= 0 for limit in vars(limits).values()):
        raise unusable("a threshold must be a number from 0 up")
    served = Served(checked(spec), log, time)
    times = instants(pa.table({DECISION_TIME: served.times}), DECISION_TIME)
    training, trained_at = _training(served, train, times.min())
    names = _compared(served, training, [ignore] if isinstance(ignore, str) else ignore)
    calendar = _Calendar.of(times, trained_at, period)
    columns, findings = {}, []
    for name in names:
        check = _Check(name, served, calendar, limits)
        columns[name] = check.run(next((training[c] for c in training.column_names if c.lower() == name.lower()), None))
        findings += check.findings
    findings.sort(key=lambda finding: finding.severity)
    return Skew(spec.name, len(times), training.num_rows, calendar.period, calendar.starts, limits, columns, findings)


def _training(served: Served, train: Any, start: Any) -> tuple[pa.Table, Times]:
    """The training rows and their times. A table with no time counts as one period."""
    if train is None:
        table = served.table
        earlier = instants(table, DECISION_TIME) < start
        table = table.filter(earlier) if earlier.sum() >= FEWEST_EARLIER_ROWS else table
        return table, instants(table, DECISION_TIME)
    with Database() as database:
        opened = Finished.open(
            database, served.keeping_text(train), "train", served.time_names, named=_accounted(served)
        )
        table = opened.read(opened.table.columns)
    if not table.num_rows:
        raise unusable("the training table has no rows")
    time = next((name for name in table.column_names if name.lower() in served.time_names), None)
    return table, instants(table, time) if time else np.full(table.num_rows, start)


def _accounted(served: Served) -> set[str]:
    """The columns that the spec makes or reads, in lower case."""
    label = [served.spec.label.name] if served.spec.label else []
    names = (*served.features, *served.inputs, *served.spec.decisions.keep, *served.time_names, *label, LABEL_KNOWN_AT)
    return set(map(str.lower, names))


def _compared(served: Served, training: pa.Table, ignore: Sequence[str]) -> list[str]:
    """The spec's features, and whatever else the model was trained on."""
    accounted = _accounted(served)
    names = [*served.features, *(name for name in training.column_names if name.lower() not in accounted)]
    for name in ignore:
        if name.lower() not in map(str.lower, names):
            raise unusable(f"`ignore` names `{name}`, which is not a feature", nearest(name, names))
    return [name for name in names if name.lower() not in map(str.lower, ignore)]


@dataclass(frozen=True)
class _Calendar:
    """Numbers the periods that hold rows, on each side."""

    period: timedelta
    starts: list[datetime]
    served: Rows
    trained: Rows
    shared: tuple[Rows, Rows]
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
        if not length or span / length > MOST_PERIODS:
            raise unusable(f"a period of {period} cuts the log into more than {MOST_PERIODS:,} parts", "lengthen it")
        origin, step = times.min().astype("datetime64[D]"), np.timedelta64(length)
        used, served = np.unique((times - origin) // step, return_inverse=True)
        covered, trained = np.unique(np.floor((trained_at - origin) / step), return_inverse=True)
        _, ours, theirs = np.intersect1d(used, covered, return_indices=True)
        phase, first, last = ((instant - origin) % step for instant in (trained_at, times.min(), times.max()))
        after, before = phase >= first, phase <= last
        ends = (after, before) if len(used) > 1 else (after & before, after & before)
        return cls(length, (origin + used * step).tolist(), served, trained, (ours, theirs), ends)

    def when(self, measure: Measure) -> str:
        if not measure.periods_past:
            return "over the whole log"
        count = f"{len(measure.periods_past)} of {len(self.starts)} periods"
        return f"starting {day_or_time(measure.periods_past[0])} ({count})"


class _Check:
    """One column's measures, and the findings that they lead to."""

    def __init__(self, name: str, served: Served, calendar: _Calendar, limits: Limits) -> None:
        self.name, self.served, self.calendar, self.limits = name, served, calendar, limits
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
        return self._against_training(column, _like(values, trained), trained)

    def _mismatch(self, values: pa.ChunkedArray) -> Measure | None:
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
        values = _like(values.take(rows), expected)
        wrong = differs(values, expected, single=self.served.rounds_requests)
        periods, count = self.calendar.served[rows], len(self.calendar.starts)
        sizes, wrongs = (np.bincount(periods, weights, count) for weights in (None, wrong))
        rates = np.divide(wrongs, sizes, out=np.full(count, np.nan), where=sizes > 0)
        measure = self._measure(wrong.mean(), rates, np.flatnonzero(rates > self.limits.mismatch))
        if wrong.any():
            times = self.served.times.take(rows)
            first = np.flatnonzero(wrong)[np.argsort(times.to_numpy()[wrong], kind="stable")[:SAMPLES]]
            samples = pa.table({DECISION_TIME: times, "served": values, "rebuilt": expected}).take(first).to_pylist()
            self._find(
                Code.SERVED_MISMATCH,
                f"differs from the rebuild on {wrong.sum():,} of {len(rows):,} rows, {self.calendar.when(measure)}",
                "the serving code computes it differently, or its source changes later than the spec says",
                severity="error" if measure.past else "warning",
                count=int(wrong.sum()),
                samples=tuple(samples),
            )
        return measure

    def _against_training(self, column: ColumnSkew, values: pa.ChunkedArray, trained: pa.ChunkedArray) -> ColumnSkew:
        reference, category = _comparable(trained), is_category(trained.type)
        bins = Bins.of(reference, category)
        ours, periods = bins.counts(_comparable(values), self.calendar.served), self.calendar.trained
        theirs = [bins.counts(reference[rows], periods[rows]) for rows in (slice(None), *self.calendar.ends)]
        shift = self._moved(stability, ours, theirs, self.limits.shift)
        if shift.past:
            worst = max(shift.overall, *filter(None, shift.by_period))
            message = f"has shifted from training {self.calendar.when(shift)}: its stability index reaches {worst:.2f}"
            self._find(Code.SERVED_SHIFT, message, "find what changed upstream then; if it is the world, train again")
        rates, usual = blank_rates(ours), float(blank_rates(theirs[0].sum(axis=0)))
        blanks = self._moved(blank_change, ours, theirs, self.limits.blanks)
        blanks = replace(blanks, overall=float(blank_rates(ours.sum(axis=0))), by_period=rates.tolist())
        if blanks.past:
            rate = rates[self.calendar.starts.index(blanks.periods_past[0])] if blanks.periods_past else blanks.overall
            message = f"is blank on {rate:.0%} of rows {self.calendar.when(blanks)}, and on {usual:.0%} in training"
            self._find(
                Code.SERVED_BLANKS, message, "a value that is there in training may not be written yet at serving"
            )
        return replace(column, shift=shift, blanks=blanks, training_blanks=usual)

    def _moved(
        self, distance: Callable[[Floats, Floats], Distance], ours: Floats, theirs: list[Floats], limit: float
    ) -> Measure:
        """`theirs` has training's periods whole, then as cut at each end. Small periods may show a shift together."""
        training = theirs[0].sum(axis=0)
        usual, first, last = (max(limit, distance(part[part.any(axis=1)], training).routine) for part in theirs)
        limits = np.full(len(ours), usual)
        limits[[0, -1]] = max(usual, first), max(usual, last)
        # Where training covers the same period and strays there too, as while windows fill, serving has not changed.
        served, trained = self.calendar.shared
        limits[served] = np.maximum(limits[served], ROUTINE_MARGIN * distance(theirs[0], training).value[trained])
        each, whole = distance(ours, training), distance(ours.sum(axis=0, keepdims=True), training)
        measure = self._measure(whole.value[0], each.value, each.beyond(limits))
        return replace(measure, past=measure.past or bool(len(whole.beyond(limits.max() if len(ours) < 3 else usual))))

    def _measure(self, overall: float, figures: Floats, past: Rows) -> Measure:
        by_period = [None if np.isnan(figure) else float(figure) for figure in figures]
        return Measure(float(overall), by_period, bool(len(past)), [self.calendar.starts[period] for period in past])

    def _find(self, code: Code, says: str, help: str, **details: Any) -> None:
        self.findings.append(Finding(code, f"`{self.name}` {says}", help, feature=self.name, **details))


def _is_empty(values: pa.ChunkedArray) -> bool:
    return bool(np.isnan(numbers(values)).all())


def _like(values: pa.ChunkedArray, other: pa.ChunkedArray) -> pa.ChunkedArray:
    """A text file does not say whether `7` is a number or a name."""
    values = parsed(values, other.type)
    if is_category(values.type) != is_category(other.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(other.type)
    return values


def _comparable(values: pa.ChunkedArray) -> Floats:
    """Numbers keep 20 bits, so that a common value served as a 32-bit float stays in its bin."""
    if is_category(values.type):
        return numbers(values)
    fraction, exponent = np.frexp(numbers(values))
    return np.asarray(np.ldexp(np.round(fraction * 2**20), exponent - 20))
