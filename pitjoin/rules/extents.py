"""Which event times a lookup takes: how far it reaches, and which of its edges hold a row that falls on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from pitjoin.specs.durations import PERIODS, Period, Span


@dataclass(frozen=True)
class Extent:
    """Which event times a lookup takes, counted from the decision. By default, all."""

    length: Span | None = None
    to_date: Period | None = None
    """In place of a length: back to the start of this period."""
    offset: Span = Span()
    align: Period | None = None
    rows: int | None = None
    is_max_age: bool = False
    """Whether the length is an age limit, and not a window."""
    in_minutes: bool = False
    """Whether the length was written with `m`, which is often meant as months."""

    @property
    def reach(self) -> Span | None:
        """How far from the decision its far edge can be; None if it has none."""
        if self.length is None and not self.to_date:
            return None
        period = self.to_date or self.align
        return (self.length or Span()) + self.offset + (PERIODS[period] if period else Span())

    @property
    def has_edges(self) -> bool:
        return self.reach is not None or bool(self.offset or self.align)


def furthest[T: (int, timedelta)](reaches: Iterable[T | None], zero: T) -> T | None:
    """The longest of several reaches, where None has no limit; `zero` if there are none."""
    every = list(reaches)
    return None if None in every else max(filter(None, every), default=zero)


class Boundary(Enum):
    """All that `inclusive` means: what becomes of a table's row whose time is exactly that of a decision or an edge."""

    STRICT = auto()
    """The row is known just after its time, and a window is [start, end)."""
    INCLUSIVE = auto()
    """The row is known at its time, and a window is (start, end]."""
    BY_PART = auto()
    """A `Union` of both kinds. It is read as `STRICT`, once its inclusive rows have been moved to fit."""

    @classmethod
    def of(cls, inclusive: Iterable[bool]) -> Boundary:
        """From the option of each source that a table's rows come from."""
        stated = set(inclusive)
        return cls.BY_PART if len(stated) > 1 else cls.INCLUSIVE if True in stated else cls.STRICT

    @property
    def wait(self) -> int:
        """The ticks from when a row is known until a decision can use it."""
        return 0 if self is Boundary.INCLUSIVE else 1

    def holds_near(self, extent: Extent) -> bool:
        """Whether a feature takes a row on its near edge. A period's start belongs to that period."""
        return self is Boundary.INCLUSIVE and not extent.align

    def holds_far(self, extent: Extent) -> bool:
        """Likewise on its far edge, which an age limit always holds."""
        return self is not Boundary.INCLUSIVE or bool(extent.is_max_age or extent.align or extent.to_date)

    def holds_both(self, extent: Extent) -> bool:
        """Whether a row that becomes known just as it reaches an age limit is still taken."""
        return self is Boundary.INCLUSIVE and extent.is_max_age

    @property
    def outcome_holds_end(self) -> bool:
        """Whether some row at the very end of an outcome's window belongs to it."""
        return self is not Boundary.STRICT

    def differs_by_part(self, extent: Extent) -> bool:
        """Whether an edge holds the rows of some parts of a `Union`, and not those of others."""
        has_such_edge = bool(extent.offset) or (extent.length is not None and not extent.is_max_age)
        return self is Boundary.BY_PART and has_such_edge and not extent.align
