"""Ways to read a source. One is right; the others are the mistakes that `compare` and `audit` look for."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Reading:
    name: str
    english: str
    today: bool = False
    """Each record's last version, with every column filled in, however late it came."""
    lags: bool = True
    own_instant: bool = False
    """Whether every source is read as if it were `inclusive`."""
    own_day: bool = False
    """Whether a date counts from its first instant."""
    future: bool = False
    """Whether rows are visible before they happen."""
    windows: bool = True
    """Whether rows ever grow too old, or end."""
    source_lag: bool = True
    """Whether a source's own lag and batch apply, as well as those of its columns."""
    own_row: bool = False
    """A row is there from the start of its event, however late it arrived, and only in its first version."""
    for_label: bool = False
    """A time that was never recorded holds nothing up, so that a row's last state is what it holds today."""

    @property
    def of_own_row(self) -> "Reading":
        """A decision's own row is the request itself: it has no way to travel, and a clock equal to `t` has passed."""
        return replace(self, source_lag=False, own_instant=True, own_row=True)


AS_OF = Reading("as-of", "each source as it stood at the decision")
NAIVE = Reading("whole table", "today's table, with no clocks or windows", today=True, future=True, windows=False)
HINDSIGHT = Reading(
    "no upper bound", "a window that starts on time and runs past the decision", today=True, future=True
)
OUTCOME = Reading("outcome", "each row's states up to today, and when each came", own_instant=True, for_label=True)
LABEL = replace(OUTCOME, name="label", source_lag=False)
EARLIER_LABEL = replace(OUTCOME, name="earlier label", own_instant=False)
"""How a later decision reads an earlier one's label."""

LEAKY = (
    Reading("own instant included", "rows from the very instant of the decision", own_instant=True),
    Reading("lag ignored", "rows from their event on, before they were available", lags=False),
    Reading(
        "lag ignored", "rows from the instant of their event, before they were available", lags=False, own_instant=True
    ),
    Reading("own instant included", "rows dated a day that was not yet over", own_instant=True, own_day=True),
    Reading("lag ignored", "rows from the start of their day", lags=False, own_instant=True, own_day=True),
    Reading("latest version", "each row as it stands today, with what was written later", today=True),
    Reading("latest version", "each row as it stands today, from its event on", today=True, lags=False),
    Reading(
        "latest version",
        "each row as it stands today, from the instant of its event",
        today=True,
        lags=False,
        own_instant=True,
    ),
    NAIVE,
    HINDSIGHT,
)
"""Smallest mistake first."""
