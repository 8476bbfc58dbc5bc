"""Compares one served column with its rebuilt values and with its values in training."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.monitoring.drift import ROUTINE_MARGIN, Bins, Distance, blank_change, blank_rates, stability
from pitjoin.audits.monitoring.periods import Periods
from pitjoin.audits.monitoring.served import ServedLog
from pitjoin.audits.monitoring.skew_report import ColumnSkew, Limits, Metric
from pitjoin.audits.tables.differences import differs
from pitjoin.audits.tables.encoding import Floats, Rows, is_category, numbers
from pitjoin.audits.tables.parsing import parsed
from pitjoin.findings import Code, Finding
from pitjoin.rules.nodes import DECISION_TIME

SAMPLES = 3


class ColumnCheck:
    """One column's metrics, and the findings that they lead to."""

    def __init__(self, name: str, served: ServedLog, periods: Periods, limits: Limits) -> None:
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
        self._check_coverage(len(rows), len(values))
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

    def _check_coverage(self, rebuilt: int, total: int) -> None:
        missed = total - rebuilt
        if missed and not self.served.is_copied(self.name):
            says = f"cannot be rebuilt for {missed:,} rows"
            help = "log each request's keys and time, or the spec's `keep` columns and `decision_time`"
            severity = "error" if missed > self.limits.mismatch * total else "warning"
            self._find(Code.NOT_COMPARED, says, help, severity=severity, count=missed)
        elif not rebuilt and self.served.has_ids:
            says = "has no row that pairs with a decision"
            help = "log the `keep` values and the time exactly as the spec's decision table has them"
            self._find(Code.NOT_COMPARED, says, help, severity="warning", count=missed)

    def _against_training(self, column: ColumnSkew, values: pa.ChunkedArray, trained: pa.ChunkedArray) -> ColumnSkew:
        reference, category = _binnable(trained), is_category(trained.type)
        bins = Bins.of(reference, category)
        ours = bins.counts(bins.numbers(_binnable(values)), self.periods.served)
        binned, numbered = bins.numbers(reference), self.periods.trained
        theirs = [bins.counts(binned[rows], numbered[rows]) for rows in (slice(None), *self.periods.ends)]
        shift = self._drift(stability, ours, theirs, self.limits.shift)
        if shift.past:
            worst = max([shift.overall, *filter(None, shift.by_period)])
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
