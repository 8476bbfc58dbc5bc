"""A window's edges. They choose rows by event time; what is known is decided apart from them."""

from dataclasses import dataclass, replace

from pitjoin.planning.timing.calendar import Calendar
from pitjoin.planning.timing.readings import AS_OF, Move, Reading, Shift
from pitjoin.rules.extents import Boundary, Extent
from pitjoin.specs.durations import Period, Span


@dataclass(frozen=True)
class Edges:
    """SQL over `t` for `start <= event < end`. Either can be open."""

    start: str | None = None
    end: str | None = None
    reach: int | None = None
    """The furthest that `start` can be before `t`, in ticks."""
    exact: bool = False
    """Whether `start` is always just that far."""

    def at_least_old(self, ticks: int) -> Edges:
        """Without the events that are less than so many ticks before `t`."""
        end = f"earlier(t, {ticks - 1})"
        return replace(self, end=f"least({self.end}, {end})" if self.end else end)


def trailing(
    extent: Extent, calendar: Calendar, reading: Reading, boundary: Boundary = Boundary.STRICT, *, closed: bool = False
) -> Edges:
    """The edges of a feature. Unless `closed`, a near edge at `t` is left to what is known at `t`."""
    if not reading.windows:
        return Edges()
    if reading.shift:
        return _shifted(extent, calendar, reading.shift)
    near = calendar.edge("t", extent.offset, back=True, align=extent.align)
    holds_near = (Boundary.INCLUSIVE if reading.own_instant else boundary).holds_near(extent)
    edges = Edges(end=f"later({near}, 1)" if holds_near else near) if closed or near != "t" else Edges()
    if reading.future:
        edges = Edges()
    if (reach := extent.reach) is None:
        return edges
    length = extent.length or Span()
    skips_far = int(not boundary.holds_far(extent))
    if extent.to_date or extent.is_max_age:
        start = calendar.edge(near, length, back=True, align=extent.to_date)
    else:
        start = _beyond(calendar, extent.offset, length, back=True, align=extent.align)
    fixed = None if extent.align or extent.to_date else calendar.fixed(reach)
    return replace(
        edges,
        start=f"later({start}, 1)" if skips_far else start,
        reach=_furthest(calendar, extent) if fixed is None else max(fixed - skips_far, 0),
        exact=fixed is not None and fixed >= skips_far,
    )


def leading(extent: Extent, calendar: Calendar, boundary: Boundary) -> tuple[Edges, str, int]:
    """The edges of an outcome, the tick at which its window closes, and the furthest that can be after `t`.

    It starts where history ends: if an event at `t` is history, the window is (t, t + window].
    """
    start = calendar.edge("t", extent.offset, back=False)
    closes = _beyond(calendar, extent.offset, extent.length or Span(), back=False)
    edges = Edges(start, closes, 0) if boundary.wait else Edges(f"later({start}, 1)", f"later({closes}, 1)", 0)
    return edges, closes, _furthest(calendar, extent) + 1


def _shifted(extent: Extent, calendar: Calendar, shift: Shift) -> Edges:
    """The edges of a window that someone has put in the wrong place, for `audit` to try."""
    right, day = trailing(extent, calendar, AS_OF, closed=True), Span(days=1)
    half = calendar.ticks.span(extent.length.longest) // 2 if extent.length else 0

    def moved(tick: str, move: Move | None, ticks: int) -> str:
        if move in ("start of day", "end of day"):
            tick = calendar.edge(tick, Span(), back=True, align="day")
        if move in ("a day", "end of day"):
            tick = calendar.edge(tick, day, back=False)
        return f"later({tick}, {ticks + half if move == 'half the window' else ticks})"

    return Edges(
        start=right.start and moved(right.start, shift.start, int(shift.closed == "right")),
        end=moved(right.end or "t", shift.end, int(shift.closed != "left")),
        reach=None if right.reach is None else right.reach + calendar.longest(day),
    )


def _beyond(calendar: Calendar, offset: Span, length: Span, *, back: bool, align: Period | None = None) -> str:
    """`offset + length` from `t`. Business days cannot be added to other units, so those go one after the other."""
    if offset and bool(offset.business_days) != bool(length.business_days):
        return calendar.edge(calendar.edge("t", offset, back=back, align=align), length, back=back)
    return calendar.edge("t", offset + length, back=back, align=align)


def _furthest(calendar: Calendar, extent: Extent) -> int:
    period = replace(extent, length=Span(), offset=Span()).reach or Span()
    slack = calendar.longest(Span(days=1)) if period else 0
    return sum(map(calendar.longest, (extent.length or Span(), extent.offset, period))) + slack
