"""The periods, such as days or weeks, in which a served log is compared with training."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np

from pitjoin.audits.monitoring.skew_report import Metric, day_or_time
from pitjoin.audits.tables.differences import Mask
from pitjoin.audits.tables.encoding import Rows
from pitjoin.audits.tables.times import Times
from pitjoin.findings import unusable
from pitjoin.specs.durations import duration

PERIODS = ("1h", "1d", "7d", "30d", "365d")
USUAL_PERIODS = 60
MAX_PERIODS = 2_000


@dataclass(frozen=True)
class Periods:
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
