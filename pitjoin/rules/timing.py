"""A source with its expressions parsed, and the clock of each of its columns worked out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from pitjoin.specs.durations import ZERO, duration
from pitjoin.specs.expressions import Expression, parse
from pitjoin.specs.sources import Source, Written


@dataclass(frozen=True)
class Clock:
    at: Expression | None
    """None for the row's own event time."""
    lag: timedelta = ZERO


@dataclass(frozen=True)
class Timing:
    """When a column can be read. With no clocks, that is as soon as its row can."""

    clocks: tuple[Clock, ...] = ()
    earliest: bool = False
    """Whether any one clock will do. Otherwise all must have passed."""
    written: tuple[Written, ...] = ()

    @property
    def lag(self) -> timedelta:
        return (min if self.earliest else max)((clock.lag for clock in self.clocks), default=ZERO)

    @property
    def delay(self) -> timedelta:
        """How long after its row's event the column is sure to be still unknown."""
        delays = (ZERO if clock.at else clock.lag for clock in self.clocks)
        return (min if self.earliest else max)(delays, default=ZERO)

    @property
    def after_row(self) -> bool:
        return any(clock.at or clock.lag for clock in self.clocks)

    @property
    def after_outcome(self) -> bool:
        return any(written.after_outcome for written in self.written)

    @property
    def undatable(self) -> bool:
        """Caused by the outcome, at a time that nobody recorded."""
        return any(written.after_outcome and not written.at for written in self.written)

    @property
    def overwritten(self) -> bool:
        return any(written.overwritten for written in self.written)


class TimedSource:
    def __init__(self, spec: Source, relation: str, siblings: Sequence[Source], schema: Sequence[str] | None) -> None:
        """`siblings` are all the sources over the same data, this one included. Without data, `schema` is None."""
        self.spec, self.name, self.relation, self.schema = spec, spec.name, relation, schema
        declared = [name for source in siblings for name in (*source.columns, *source.with_row)]
        self._names = {name.lower(): name for name in (*declared, *(schema or ()))}
        self.lag = None if spec.lag is None else duration(spec.lag)
        self.event = self.optional(spec.event_time)
        self.arrival = self.optional(spec.arrival_time)
        self.valid_to = self.optional(spec.valid_to)
        self.deleted = self.optional(spec.deleted)
        self.tie = self.optional(spec.tie_break)
        self.record = tuple(map(self.parse, spec.record_id))
        self.overwritten = any(source.overwritten for source in siblings)
        twins = [source for source in siblings if self.optional(source.event_time) == self.event]
        self.wide = any(source.columns or source.with_row for source in twins)
        self.timings = self._timings(siblings, [self._spelled(name) for source in twins for name in source.with_row])
        ending = [name for name in columns_of(self.valid_to) if name not in columns_of(self.event)]
        self.end_is_dated = all(self.timing(name).clocks for name in ending)
        for name in ending:
            if name not in self.timings or (self.valid_to and self.valid_to.column and not self.timing(name).clocks):
                self.timings[name] = Timing((Clock(self.valid_to),))

    def parse(self, text: str, *, aggregate: bool = False) -> Expression:
        for name in parse(text, self._names, aggregate=aggregate).columns:
            self._names.setdefault(name.lower(), name)
        return parse(text, self._names, aggregate=aggregate)

    def optional(self, text: str | None) -> Expression | None:
        return None if text is None else self.parse(text)

    @property
    def tombstone(self) -> Expression | None:
        """True on the rows whose arrival stands in for a missing event time. Many logs blank a row that they delete."""
        return None if any(self.timing(name).after_row for name in columns_of(self.deleted)) else self.deleted

    def timing(self, column: str) -> Timing:
        return self.timings.get(column, Timing())

    def has(self, name: str) -> bool:
        """Whether this is certainly a column."""
        return self._spelled(name) in (self.timings if self.schema is None else self.schema)

    def clock_times(self, columns: Iterable[str]) -> list[Expression]:
        return [clock.at for column in columns for clock in self.timing(column).clocks if clock.at]

    def written_by(self, column: str) -> str | None:
        return next(filter(None, (written.written_by for written in self.timing(column).written)), self.spec.written_by)

    def _spelled(self, name: str) -> str:
        return self._names.get(name.lower(), name)

    def _timings(self, siblings: Sequence[Source], with_row: Sequence[str]) -> dict[str, Timing]:
        stated: dict[str, list[tuple[Clock, Written]]] = {}
        implied: dict[str, dict[Clock, None]] = {}
        for source in siblings:
            for name, written in source.columns.items():
                at = self.optional(written.at or source.event_time)
                clock = Clock(None if at == self.event else at, duration(written.lag))
                stated.setdefault(self._spelled(name), []).append((clock, written))
                for column in columns_of(clock.at):
                    implied.setdefault(column, {})[clock] = None
        return {
            **dict.fromkeys(columns_of(self.arrival), Timing()),
            **{name: Timing(tuple(clocks), earliest=True) for name, clocks in implied.items()},
            **dict.fromkeys((*with_row, *columns_of(self.event)), Timing()),
            **{name: Timing(tuple(dict(by)), written=tuple(w for _, w in by)) for name, by in stated.items()},
        }


def columns_of(*expressions: Expression | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions if expression for name in expression.columns))
