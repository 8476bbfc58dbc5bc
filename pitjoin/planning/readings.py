"""Ways to read a source. One is right; the others are the mistakes that `compare` and `audit` look for."""

from dataclasses import dataclass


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


AS_OF = Reading("as-of", "each source as it stood at the decision")
NAIVE = Reading("whole table", "today's table, with no clocks or windows", today=True, future=True, windows=False)
HINDSIGHT = Reading(
    "no upper bound", "a window that starts on time and runs past the decision", today=True, future=True
)
"""Right for an outcome, and for nothing else."""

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
