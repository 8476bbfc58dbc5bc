"""A compiled spec: the steps that an engine runs.

Times are *ticks*: BIGINT micro- or nanoseconds since 1970, in one unit for the whole program. Steps add columns to the
*ledger*, which has one row for each decision, in order, and starts with `row` (its position) and `t` (its tick).
"""

from dataclasses import dataclass

from pitjoin.specs.aggregates import Aggregate

NEVER = 2**63 - 1
"""The tick of a time that does not come."""
ALWAYS = -NEVER
"""The tick before every decision."""


@dataclass(frozen=True)
class Measure:
    """An aggregate of the facts that are visible at `t` and have `event >= t - window`."""

    name: str
    """The ledger column that it fills."""
    aggregate: Aggregate
    value: str | None
    """A column of the facts, in which NaN is already NULL; None to count rows."""
    type: str
    """The DuckDB type of the result."""
    window: int | None = None
    half_life: int | None = None

    @property
    def tied(self) -> str:
        """A ledger column that an ordered measure may add: true where the order of equal facts decided its value."""
        return f"tied.{self.name}"


@dataclass(frozen=True)
class Stamps:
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
    """Measures of one set of facts. A fact is visible to the decisions with its key and `opens <= t < closes`."""

    name: str
    source: str
    """The relation that `facts` reads. It can do so piece by piece, if the versions of a record stay together."""
    facts: str
    """A query with the columns `key_0`..., `event`, `opens`, `closes`, the rest of `order`, and the measures' values.

    No key or tick is NULL, and `opens < closes`. Any tick may be as far out as ALWAYS or NEVER.
    """
    keys: tuple[str, ...]
    """The ledger columns that match `key_0`..., in the same types. A NULL matches nothing; no keys match everything."""
    measures: tuple[Measure, ...]
    order: tuple[str, ...] = ("event",)
    """Oldest to newest, NULLs first: `event`, then `arrival` (a tick) and `tie` (any type) if the source has them."""
    delay: int | None = None
    """Set where every fact opens at `event + delay` and never closes, so that an engine need not read those columns."""
    record: tuple[str, ...] = ()
    """SQL over `source` that tells its records apart, if it has versions."""
    closes: bool = True
    """False where `closes` is NEVER on every fact."""
    lasts: int | None = None
    """Where it is known: no fact counts toward any measure for longer than this after it opens."""
    stamps: Stamps | None = None

    @property
    def is_as_of_join(self) -> bool:
        """Where facts open in the order of their events and never close, the newest is the last to have opened."""
        return self.delay is not None and all(measure.aggregate.name == "latest" for measure in self.measures)


@dataclass(frozen=True)
class Projection:
    """Ledger columns computed from earlier ones."""

    columns: tuple[tuple[str, str], ...]
    """Name and SQL."""
    reads: tuple[str, ...]


@dataclass(frozen=True)
class History:
    """The finished ledger of another program, as a relation for later lookups to read."""

    name: str
    program: "Program"


Step = Lookup | Projection | History


@dataclass(frozen=True)
class Program:
    source: str
    """The relation that `decisions` reads."""
    decisions: str
    """The query that starts the ledger. `row` rises, but skips the rows that are not decisions."""
    steps: tuple[Step, ...]
    outputs: tuple[tuple[str, str], ...] = ()
    """Each column of the result, and the ledger column that it is."""
    record: tuple[str, ...] = ()
    """SQL over `source` that tells its records apart, if it has versions."""
    required: str | None = None
    """A ledger column; rows where it is NULL are left out of the result."""
