"""A table as *states*: each row once for every stretch of decision times in which it looked the same."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from pitjoin.planning.binding import column
from pitjoin.planning.steps import Input
from pitjoin.planning.templates import aliased, all_of, chained, combined, fill
from pitjoin.planning.timing.readings import AS_OF, Reading
from pitjoin.planning.timing.ticks import ALWAYS, NEVER
from pitjoin.rules.timing import Lag, TimedSource
from pitjoin.specs.durations import Span
from pitjoin.specs.quoting import identifier

Scope = Literal["features", "outcomes", "decisions", "labels"]
type Narrowed = frozendict[TimedSource, str]
"""For some sources, a relation that holds all their rows that matter."""


@dataclass(frozen=True)
class Viewpoint:
    """All that decides a table's states. A made table is computed once for each viewpoint that reads it."""

    reading: Reading = AS_OF
    scope: Scope = "features"
    """Who reads it, and so which columns of a made table are needed."""
    own_lags: tuple[Span, ...] = ()
    """Those that the reader, and each feature above it, states for itself."""
    include_ended: bool = False
    identified: bool = False
    """Whether each state says which row it is a state of."""
    scored: bool = False
    """Whether the rows to score stand in for the source that the rows come from."""
    at: str | None = None
    """The tick at which they are all scored, if there is one."""
    event_lags: tuple[Lag, ...] = ()
    """An `Enrich` looks a table up this long after its row's event, but wants what was in force at that event."""
    event_ticks: int = 0
    narrowed: Narrowed = frozendict()
    """Holds for the table's own rows, and not for what an `Enrich` looks up."""

    def waiting(self, lag: Span | None) -> Viewpoint:
        """With one more lag of its own. None replaces another: a business day can be more or less than two days."""
        return replace(self, own_lags=(*self.own_lags, lag)) if lag and lag not in self.own_lags else self


@dataclass(frozen=True)
class States:
    """SQL over the last of `steps`, or over `relation` if there are none."""

    relation: str
    record: tuple[str, ...] = ()
    """What must stay together if the relation is read in pieces."""
    steps: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    """Each column as it stood in the state."""
    clocks: Mapping[str, str] = field(default_factory=dict)
    """The tick at which a column is written, for those that do not come with the row."""
    event: str = ALWAYS
    began: str = ALWAYS
    """Differs from `event` where that stands for a day: its first instant, and not its last."""
    visible_from: str = ALWAYS
    visible_until: str = NEVER
    conditions: tuple[str, ...] = ()
    extras: Mapping[str, str] = field(default_factory=dict)
    """Any of `arrival`, `tie`, `tied_versions`, `identity`, `position`, `revises` and, in a `Union`, `inclusive`.

    `revises` is true where a decision on the row may be older than its first state, which then changes its labels.
    """
    delay: int | None = None
    """The wait from `event` to `visible_from`, where that is all there is to the interval."""
    finite: str | None = None
    """A tick that is known to come, which spares working it out a second time to see if it does."""
    lasts_one_tick: bool = False
    """Whether each state is made for the decisions at one time."""
    numbered: str | None = None
    """For a source's own rows: the step `timed` again, with `SOURCE_ROW`."""

    @property
    def expires(self) -> bool:
        return self.visible_until != NEVER

    @property
    def input(self) -> Input:
        return Input(self.relation, self.record)

    @property
    def rows(self) -> str:
        return list(self.steps)[-1] if self.steps else identifier(self.relation)

    def value_as_of(self, name: str) -> str:
        return self.values[name]

    def query(self, columns: Mapping[str, str], conditions: Iterable[str | None] = ()) -> str:
        lasts = self.delay is not None or (self.visible_from, self.visible_until) == (self.finite, NEVER)
        lasting = None if lasts else f"{self.visible_from} < {self.visible_until}"
        query = fill(
            "facts",
            columns=aliased(columns),
            rows=self.rows,
            conditions=all_of([*self.conditions, lasting, *conditions]),
        )
        # Reading a source again is quicker than holding all of its rows.
        steps = {f"{name} AS NOT MATERIALIZED" if name == "timed" else name: step for name, step in self.steps.items()}
        return chained(steps, query) if steps else query

    @property
    def fields(self) -> dict[str, str]:
        """Everything in a state, as columns that `stored_in` can read back."""
        times = {"event": self.event, "began": self.began, "visible_from": self.visible_from}
        return {
            **{name: sql for name, sql in times.items() if name != "began" or sql != self.event},
            **({"visible_until": self.visible_until} if self.expires else {}),
            **self.extras,
            **{f"row.{name}": sql for name, sql in self.values.items()},
            **{f"clock.{name}": sql for name, sql in self.clocks.items()},
        }

    def stored_in(self, relation: str) -> States:
        """The same states, read from a relation that holds their `fields`."""
        return States(
            relation,
            values={name: column(name) for name in self.values},
            clocks={name: identifier(f"clock.{name}") for name in self.clocks},
            event="event",
            began="event" if self.began == self.event else "began",
            visible_from="visible_from",
            visible_until="visible_until" if self.expires else NEVER,
            extras={name: identifier(name) for name in self.extras},
            delay=self.delay,
        )

    def only(self, names: Iterable[str]) -> States:
        values = {name: self.values[name] for name in names}
        return replace(self, values=values, clocks={name: sql for name, sql in self.clocks.items() if name in values})

    def masked(self, until: Mapping[str, str]) -> States:
        """Each of these columns is NULL until its tick. A row gets one more state for each distinct one."""
        until = {name: tick for name, tick in until.items() if tick != ALWAYS}
        if not until:
            return self
        step, ticks = f"states_{len(self.steps)}", list(dict.fromkeys(until.values()))
        since = f"since_{len(self.steps)}"
        new = ([f"{t} > {self.visible_from}", *(f"{t} <> {other}" for other in ticks[:i])] for i, t in enumerate(ticks))
        changes = (f"CASE WHEN {all_of(own)} THEN {tick} END" for tick, own in zip(ticks, new, strict=True))
        states = fill("states", rows=self.rows, changes=", ".join([self.visible_from, *changes]), since=since)
        following = [f"CASE WHEN {tick} > {since} THEN {tick} END" for tick in ticks]
        return replace(
            self,
            steps={**self.steps, step: states},
            values={
                **self.values,
                **{n: f"CASE WHEN {t} <= {since} THEN {self.values[n]} END" for n, t in until.items()},
            },
            visible_from=since,
            visible_until=f"least({', '.join([*following, self.visible_until])})",
            delay=None,
        )

    def not_before(self, tick: str) -> States:
        return replace(self, visible_from=combined("greatest", [self.visible_from, tick], ALWAYS), delay=None)
