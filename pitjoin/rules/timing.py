"""A source with its expressions parsed, and the clock of each of its columns worked out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from pitjoin.rules.extents import Boundary
from pitjoin.specs.data import COMMITTED_AT, REMOVED_AT
from pitjoin.specs.durations import PERIODS, Period, Span, span
from pitjoin.specs.expressions import Expression, parse
from pitjoin.specs.made import TableSpec
from pitjoin.specs.sources import Source, Written

Path = tuple[str, ...]
"""The names on the way from a feature down to what it reads."""


@dataclass(frozen=True)
class Clock:
    """When a column is written: `lag` after the time `at`."""

    at: Expression | None
    """None for the row's own event time."""
    lag: Span = Span()
    through: bool = False
    """Whether `at` is a last valid day or second, so that the next one is meant."""


@dataclass(frozen=True)
class Timing:
    """When a column can be read. With no clocks, that is as soon as its row can."""

    clocks: tuple[Clock, ...] = ()
    earliest: bool = False
    """Whether any one clock will do. Otherwise all must have passed."""
    written: tuple[Written, ...] = ()

    @property
    def lag(self) -> Span:
        return self.binding(clock.lag for clock in self.clocks)

    @property
    def delay(self) -> Span:
        """How long after its row's event the column is sure to be still unknown."""
        return self.binding(Span() if clock.at else clock.lag for clock in self.clocks)

    def binding(self, waits: Iterable[Span]) -> Span:
        """Of a wait for each clock, the one that decides."""
        return min(waits, key=lambda wait: wait.longest, default=Span()) if self.earliest else longest(waits)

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
    def masked(self) -> bool:
        """Whether the column can be NULL at a decision that sees its row, and have a value later."""
        return self.after_row or self.undatable

    @property
    def overwritten(self) -> bool:
        return any(written.overwritten for written in self.written)


class ResolvedTable:
    """What a source and a made table have in common: a name, columns, and a calendar."""

    spec: TableSpec
    event: Expression | None
    """None if the table has no time at all."""
    ties: tuple[Expression, ...]
    """What orders rows with the same times."""
    zone: str | None
    grain: str | None
    holidays: Sequence[date | str]
    bases: Mapping[TimedSource, Path]
    """The sources that its rows come from, each with the made tables on the way to it."""
    sources: Mapping[TimedSource, Path]
    """Likewise, all that it is made from."""

    def __init__(self, name: str, relation: str, schema: Sequence[str] | None, known: Iterable[str]) -> None:
        """Without data, `schema` is None. `known` are the names of the columns that the spec declares."""
        self.name, self.relation, self.schema = name, relation, schema
        self.names = {name.lower(): name for name in (*known, *(schema or ()))}

    @property
    def boundary(self) -> Boundary:
        return Boundary.of(base.spec.inclusive for base in self.bases)

    def parse(self, text: str, *, aggregate: bool = False) -> Expression:
        expression = parse(text, self.names, aggregate=aggregate)
        alike = [self.spelled(name) == name for name in expression.columns]
        return expression if all(alike) else parse(text, self.names, aggregate=aggregate)

    def optional(self, text: str | None) -> Expression | None:
        return None if text is None else self.parse(text)

    def several(self, texts: str | Sequence[str] | None) -> tuple[Expression, ...]:
        return tuple(map(self.parse, [texts] if isinstance(texts, str) else texts or ()))

    def spelled(self, name: str) -> str:
        """The one spelling of a column, whatever the letter case of `name`."""
        return self.names.setdefault(name.lower(), name)


class TimedSource(ResolvedTable):
    spec: Source

    def __init__(self, spec: Source, relation: str, siblings: Sequence[Source], schema: Sequence[str] | None) -> None:
        """`siblings` are all the sources over the same data, this one included."""
        declared = [name for source in siblings for name in (*source.columns, *source.with_row)]
        super().__init__(spec.name, relation, schema, declared)
        self.spec, self.bases = spec, {self: ()}
        self.sources = self.bases
        self.zone, self.grain, self.holidays = spec.timezone, spec.grain, spec.holidays
        self.lag = span(spec.lag) if spec.lag is not None else Span() if spec.history else None
        self.snapshot = self.optional(spec.snapshots)
        self.event = self.optional(spec.event_time) or self.snapshot
        self.arrival = self.optional(spec.arrival_time)
        self.commits = tuple(named_column(n) for n in (COMMITTED_AT, REMOVED_AT) if spec.history)
        self.valid_to = self.optional(spec.valid_to or spec.valid_through)
        self.ending = Clock(self.valid_to, through=bool(spec.valid_through)) if self.valid_to else None
        self.deleted = self.optional(spec.deleted)
        self.ties, self.sequence, self.record = map(self.several, (spec.tie_break, spec.sequence, spec.record_id))
        self.overwritten = any(source.overwritten for source in siblings) and not spec.history
        self.timed_twin = next((source for source in siblings if spec.static and not source.static), None)
        """For a static source, one over the same data that says that it does change."""
        twins = [source for source in siblings if self.optional(source.event_time or source.snapshots) == self.event]
        self.wide = any(source.columns or source.with_row for source in twins)
        self.timings = self._timings(siblings, [self.spelled(name) for source in twins for name in source.with_row])
        ending = [name for name in columns_of(self.valid_to) if name not in columns_of(self.event)]
        self.end_is_dated = all(self.timing(name).clocks for name in ending)
        for name in ending:
            undated = name not in self.timings or (self.valid_to and self.valid_to.column and not self.end_is_dated)
            if self.ending and undated:
                self.timings[name] = Timing((self.ending,))
        if self.commits:  # a feature that names this column must not learn that a row will be removed
            self.timings[self.spelled(REMOVED_AT)] = Timing((Clock(self.commits[1]),))

    @property
    def tombstone(self) -> Expression | None:
        """True on the rows whose arrival stands in for a missing event time. Many logs blank a row that they delete."""
        return None if any(self.timing(name).after_row for name in columns_of(self.deleted)) else self.deleted

    @property
    def times(self) -> list[Expression]:
        """The clocks of its rows, as against those of single columns."""
        return [*filter(None, (self.event, self.arrival, self.valid_to, self.snapshot)), *self.commits]

    def timing(self, column: str) -> Timing:
        return self.timings.get(column, Timing())

    def clock_times(self, columns: Iterable[str]) -> list[Expression]:
        return [clock.at for column in columns for clock in self.timing(column).clocks if clock.at]

    def written_by(self, column: str) -> str | None:
        return next(filter(None, (written.written_by for written in self.timing(column).written)), self.spec.written_by)

    def _timings(self, siblings: Sequence[Source], with_row: Sequence[str]) -> dict[str, Timing]:
        stated: dict[str, list[tuple[Clock, Written]]] = {}
        implied: dict[str, dict[Clock, None]] = {}
        for source in siblings:
            for name, written in source.columns.items():
                at = self.optional(written.at or source.event_time)
                clock = Clock(None if at == self.event else at, span(written.lag))
                stated.setdefault(self.spelled(name), []).append((clock, written))
                for column in columns_of(clock.at):
                    implied.setdefault(column, {})[clock] = None
        return {
            **dict.fromkeys(columns_of(self.arrival, self.snapshot), Timing()),
            **{name: Timing(tuple(clocks), earliest=True) for name, clocks in implied.items()},
            **dict.fromkeys((*with_row, *columns_of(self.event)), Timing()),
            **{name: Timing(tuple(dict(by)), written=tuple(w for _, w in by)) for name, by in stated.items()},
        }


@dataclass(frozen=True)
class Lag:
    """A wait from an event until it is known, on the calendar of `table`."""

    span: Span
    table: ResolvedTable
    batch: Period | None = None
    """The wait counts from the end of this period."""

    @property
    def total(self) -> Span:
        return PERIODS[self.batch] + self.span if self.batch else self.span


def longest(spans: Iterable[Span | None]) -> Span:
    return max(filter(None, spans), key=lambda each: each.longest, default=Span())


def named_column(name: str) -> Expression:
    return Expression(name, ("", ""), (name,))


def columns_of(*expressions: Expression | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions if expression for name in expression.columns))
