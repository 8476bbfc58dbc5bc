"""Filters that spare a lookup from reading facts that none of its decisions can see."""

from datetime import datetime, timedelta

from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, PushdownBounds
from pitjoin.planning.templates import all_of


def in_view(lookup: Lookup, earliest: int, latest: int) -> str:
    """A filter that keeps every fact that matters to decisions whose `lookup.at` lies in this span."""
    if lookup.static:
        return "true"
    terms = [f"visible_until > {earliest}"] if lookup.delay is None and lookup.expires else []
    if lookup.pushdown_bounds:
        return all_of([*terms, *_stamped_between(lookup.pushdown_bounds, earliest, latest)])
    if lookup.delay is None:
        terms.append(f"visible_from <= {latest}")
    else:
        terms.append(f"event <= {max(min(latest - lookup.delay, NEVER), ALWAYS)}")
    if lookup.reach is not None:
        terms.append(f"event >= {max(min(earliest - lookup.reach, NEVER), ALWAYS)}")
    return all_of(terms)


def _stamped_between(stamps: PushdownBounds, earliest: int, latest: int) -> list[str]:
    """Filters on `stamp` that keep every fact that decisions in this span can see. Text takes the column's own type."""
    low = None if stamps.before is None else (earliest - stamps.before) // stamps.second
    high = None if stamps.after is None else (latest + stamps.after) // stamps.second + 1
    return [
        f"stamp {comparison} '{datetime(1970, 1, 1) + timedelta(seconds=seconds)}'"
        for comparison, seconds in ((">=", low), ("<=", high))
        if seconds is not None and abs(seconds) < NEVER // 10**9  # nanosecond timestamps reach no further
    ]
