"""A compiled spec: the steps that an engine runs.

Times are *ticks*: BIGINT micro- or nanoseconds since 1970, in one unit for the whole program. Steps add columns to the
*spine*, which has one row for each decision, in order, and starts with `t` (its tick) and, unless a local build
has no use for it, `row` (its position).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pitjoin.rules.extents import furthest
from pitjoin.specs.aggregates import LATEST, Aggregate

NEVER = 2**63 - 1
"""The tick of a time that does not come."""
ALWAYS = -NEVER
"""The tick before every decision."""
SOURCE_ROW = "pitjoin.source_row"


def numbered(relation: str) -> str:
    """The relation that is this source with one more column, `SOURCE_ROW`: each row's place in it."""
    return f"{relation}.numbered"


@dataclass(frozen=True)
class Bounds:
    """Which of its visible facts a decision takes, by event time. Every bound that is set must hold.

    `start` and `end` name spine columns of ticks, never NULL. They mostly rise with the decision's tick, but a short
    month or a clock change can make a later decision's edge earlier.
    """

    reach: int | None = None
    """`event >= t - reach`. Beside `start`, it removes no fact that `start` keeps, and only tells how far to read."""
    start: str | None = None
    """`event >= start`."""
    end: str | None = None
    """`event < end`. Decay counts from here, if it is set, and otherwise from `t`."""
    rows: int | None = None
    """Of the facts that the edges and the measure's `where` leave, the newest this many, NULL values included."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The spine columns that it reads."""
        return tuple(name for name in (self.start, self.end) if name)


@dataclass(frozen=True)
class Measure:
    """An aggregate of the facts that are visible to a decision, meet `where`, and lie within `bounds`."""

    name: str
    """The spine column that it fills."""
    aggregate: Aggregate
    value: str | None
    """A column of the facts, in which NaN is already NULL; None to count rows."""
    type: str
    """The DuckDB type of the result."""
    bounds: Bounds = field(default_factory=Bounds)
    half_life: int | None = None
    where: str | None = None
    """A BOOLEAN column of the facts. A fact in which it is false or NULL does not exist for this measure."""
    weight: str | None = None
    """A numeric column of the facts, by whose sum a `top` aggregate ranks values."""

    @property
    def may_tie(self) -> bool:
        """Whether the order of equal facts can decide its value."""
        return self.aggregate.ordered or self.bounds.rows is not None

    @property
    def tied(self) -> str:
        """A spine column that a measure may add: true where the order of equal facts decided its value."""
        return f"tied.{self.name}"


@dataclass(frozen=True)
class PushdownBounds:
    """Bounds the facts' column `stamp`, which is the source's own column behind `event`.

    DuckDB skips row groups by a filter on that column, and not by one on its ticks.
    """

    second: int
    """In ticks, as are the rest."""
    before: int | None
    after: int | None
    """How far either side of a decision the stamp of a fact that it sees can be; None for any distance."""


@dataclass(frozen=True)
class Lookup:
    """Measures of one set of facts. A decision sees the facts with its key and `visible_from <= t < visible_until`."""

    name: str
    source: str
    """The relation that `facts` reads. It can do so piece by piece, if the versions of a record stay together."""
    facts: str
    """A query for `key_0`..., `event`, `visible_from`, `visible_until`, the rest of `order`, and the measures' columns.

    No key or tick is NULL, and `visible_from < visible_until`. Any tick may be as far out as ALWAYS or NEVER.
    """
    keys: tuple[str, ...]
    """The spine columns that match `key_0`..., in the same types. A NULL matches nothing; no keys match everything."""
    measures: tuple[Measure, ...]
    order: tuple[str, ...] = ("event",)
    """Oldest to newest, NULLs first: `event`, then `arrival` (a tick) and `tie` (any type) if the source has them."""
    delay: int | None = None
    """Set where every fact is visible from `event + delay` for ever, so that an engine need not read its interval."""
    expires: bool = True
    """False where `visible_until` is NEVER on every fact."""
    record: tuple[str, ...] = ()
    """SQL over `source` that tells its records apart, if it has versions."""
    max_lifetime: int | None = None
    """Where it is known: no fact counts toward any measure for longer than this after it becomes visible."""
    pushdown_bounds: PushdownBounds | None = None
    at: str = "t"
    """The spine column that is this lookup's `t`, never NULL. An outcome, say, is looked up when it is due."""
    own_time: str | None = None
    """Beside another `at`, the spine column with the decision's own tick, in whose order it and edges seldom fall."""
    static: bool = False
    """Whether every fact is visible to every decision with its key, and no measure has an edge: a plain join."""
    exact_event: str = "event"
    """The column that a trend takes for the facts' time, where `event` has been moved a tick to suit the edges."""
    ticks_per_day: int = 86_400 * 10**6
    copies: tuple[tuple[str, str], ...] = ()
    """Each column of the facts that is just a column of the source, with NaN as NULL, and its name there."""
    copied_from: str = ""
    """With `copies`: the relation of that source."""
    numbered_facts: str = ""
    """With `copies`: the facts and their `SOURCE_ROW`, for an engine that can fetch those columns by that number."""

    @property
    def reach(self) -> int | None:
        """How far before `t` the oldest fact that any measure takes can be; None for any distance."""
        return furthest((measure.bounds.reach for measure in self.measures), 0)

    @property
    def reads(self) -> tuple[str, ...]:
        """The spine columns that it needs."""
        edges = (name for measure in self.measures for name in measure.bounds.columns)
        return tuple(dict.fromkeys((self.at, *self.keys, *edges, *filter(None, [self.own_time]))))

    @property
    def is_grouping(self) -> bool:
        """Whether each fact is for one decision time, which is all that its measures need of the decision."""
        return self.max_lifetime == 1 and not any(measure.bounds.columns for measure in self.measures)

    @property
    def is_as_of_join(self) -> bool:
        """Where facts appear in the order of their events and stay, the newest is the last to have appeared."""
        return self.delay is not None and all(measure.aggregate == LATEST for measure in self.measures)


@dataclass(frozen=True)
class Projection:
    """Spine columns computed from earlier ones."""

    columns: tuple[tuple[str, str], ...]
    """Name and SQL."""
    reads: tuple[str, ...]


@dataclass(frozen=True)
class Input:
    """A relation that a `View` reads, and how an engine that works in pieces may cut it."""

    relation: str
    together: tuple[str, ...] = ()
    """SQL over the relation. Rows that agree on it are in one piece, with those of the other inputs that agree too."""
    whole: bool = False
    """Whether each piece needs all of its rows. Such a relation is small, and may repeat rows."""


@dataclass(frozen=True)
class View:
    """A named query over sources and earlier relations. Its rows are those that it gives on each piece of them."""

    name: str
    query: str
    inputs: tuple[Input, ...]
    materialized: bool = False
    """Whether it is worth computing once, where it is read more often."""
    order: tuple[str, ...] = ()
    """Columns that put its rows in order and number them, if it is to be a decision table."""

    @property
    def sql(self) -> str:
        return f"{self.query}\nORDER BY {', '.join(self.order)}" if self.order else self.query


@dataclass(frozen=True)
class Subprogram:
    """The finished spine of another program, as a relation for later steps to read."""

    name: str
    program: Program


@dataclass(frozen=True)
class Publish:
    """Some columns of the spine so far, as a relation for later steps to read."""

    name: str
    columns: tuple[str, ...]


Relation = View | Subprogram
Step = Lookup | Projection | Publish | Relation


@dataclass(frozen=True)
class Program:
    source: str
    """The relation that `decisions` reads."""
    decisions: str
    """The query that starts the spine. `row` rises, but skips the rows that are not decisions.

    A `Subprogram` has no `row`, and the order of its rows does not matter.
    """
    steps: tuple[Step, ...]
    outputs: tuple[tuple[str, str], ...] = ()
    """Each column of the result, and the spine column that it is."""
    record: tuple[str, ...] = ()
    """SQL over `source` that tells its records apart, if it has versions."""
    required: tuple[str, ...] = ()
    """Spine columns; rows where any is NULL are left out of the result."""
    prelude: tuple[Relation, ...] = ()
    """The relations that are made first, in order. Subprograms can read them too."""


def reads(step: Step) -> Iterator[str]:
    """The relations that a step names."""
    if isinstance(step, View):
        yield from (each.relation for each in step.inputs)
    elif isinstance(step, Lookup):
        yield step.source
    elif isinstance(step, Subprogram):
        yield step.program.source
        yield from (name for inner in step.program.steps for name in reads(inner))
