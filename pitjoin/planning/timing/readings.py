"""Ways to read a source. One is right; the others are the mistakes that `compare` and `audit` look for."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Move = Literal["a day", "start of day", "end of day", "half the window"]


class Shift(NamedTuple):
    """Where a misplaced window has its edges, counted from the right ones."""

    start: Move | None
    end: Move
    closed: Literal["left", "right", "both"] = "left"
    """Which edges hold a row that falls exactly on them."""


@dataclass(frozen=True)
class Reading:
    """The parts of the time rule that a plan applies. The defaults apply all of it."""

    name: str
    description: str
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
    shift: Shift | None = None
    """Moves each window so that it runs past the decision. It needs `future`."""
    joins_today: bool = False
    """Whether an `Enrich` looks up today's table, whatever the time of its row."""
    source_lag: bool = True
    """Whether a source's own lag and batch apply, as well as those of its columns."""
    own_row: bool = False
    """A row is visible from the start of its event, however late it arrived, and only in its first version."""
    for_label: bool = False
    """A time that was never recorded delays nothing, so that a row's last state is what it holds today."""

    @property
    def of_own_row(self) -> Reading:
        """For the decision's own row, which is the request: it has no lag, and a clock equal to `t` has passed."""
        return replace(self, source_lag=False, own_instant=True, own_row=True)

    @property
    def inside_enrich(self) -> Reading:
        """For the lookups of an `Enrich`, whose windows count from a row's event and not from the decision."""
        if self.for_label or self.own_row:
            return AS_OF
        return NAIVE if self.joins_today else CAREFUL if self.shift else self


AS_OF = Reading("as-of", "each source as it was at the decision")
OUTCOME = Reading("outcome", "each row's states up to today, and when each came", own_instant=True, for_label=True)
LABEL = replace(OUTCOME, name="label", source_lag=False)
EARLIER_LABEL = replace(OUTCOME, name="earlier label", own_instant=False)
"""How a later decision reads an earlier one's label."""

NAIVE = Reading("whole table", "today's table, with no clocks or windows", today=True, future=True, windows=False)
CAREFUL = Reading("latest version", "each row as it is today, from its event on", today=True, lags=False)
"""What a careful-looking query gives: the right window, with lags, arrivals and versions ignored."""
ALL_HISTORY = Reading("all history", "all that was known at the decision, with no windows", windows=False)
"""It differs from `NAIVE` only by what was not yet known, and from `AS_OF` only by the window."""
HINDSIGHT = Reading(
    "no upper bound", "a window that starts on time and runs past the decision", today=True, future=True
)

LEAKY = (
    Reading("own instant included", "rows from the very instant of the decision", own_instant=True),
    Reading("lag ignored", "rows from their event on, before they were available", lags=False),
    Reading(
        "lag ignored", "rows from the instant of their event, before they were available", lags=False, own_instant=True
    ),
    Reading("own instant included", "rows dated a day that was not yet over", own_instant=True, own_day=True),
    Reading("lag ignored", "rows from the start of their day", lags=False, own_instant=True, own_day=True),
    Reading("latest version", "each row as it is today", today=True),
    CAREFUL,
    replace(CAREFUL, description="each row as it is today, from the instant of its event", own_instant=True),
    replace(CAREFUL, description="each row as it is today, from the start of its day", own_instant=True, own_day=True),
    Reading("today's join", "the right rows, joined to today's values of another table", joins_today=True),
    replace(CAREFUL, name="today's join", description="today's rows, joined to today's values", joins_today=True),
    NAIVE,
    HINDSIGHT,
)
"""The mistakes that leave a window where it belongs, or drop an edge. The smallest comes first."""


def _misplaced(name: str, description: str, *shifts: Shift) -> list[Reading]:
    return [Reading(name, description, today=True, future=True, own_day=True, shift=shift) for shift in shifts]


MISPLACED = (
    *_misplaced(
        "edge a day late",
        "a window that ends a day after it should",
        Shift(None, "a day"),
        Shift(None, "a day", "both"),
        Shift("a day", "a day"),
        Shift("a day", "a day", "right"),
    ),
    *_misplaced(
        "edge a day late",
        "a window that runs to the end of the decision's day",
        Shift(None, "end of day"),
        Shift("start of day", "end of day"),
        Shift("end of day", "end of day"),
    ),
    *_misplaced(
        "centred window",
        "a window centred on the decision, so that half of it lies in the future",
        Shift("half the window", "half the window", "right"),
        Shift("half the window", "half the window", "both"),
        Shift("half the window", "half the window", "left"),
    ),
)
"""The mistakes that move a window past the decision."""
