"""Which way of running a lookup is quickest on one spine, going by its size and the busyness of its keys."""

from dataclasses import dataclass

from pitjoin.planning.steps import Lookup, Program
from pitjoin.planning.templates import fill
from pitjoin.specs.quoting import identifier
lazy from pitjoin.engines.local import LocalSpine
lazy from pitjoin.planning.queries import key_names
lazy from pitjoin.planning.queries.blocks import MOST_PAIRS

SMALL_ROWS = 100_000
SMALL_PAIRS = 500_000
"""Below both, SQL is done before the sweep would have loaded."""
PAIRS_FOR_A_ROW = 50
"""A plain join meets so many in the time that a window frame or a block takes over one row."""
FEW_MEASURES = 60
"""DuckDB's cost grows with the square of the number of filtered aggregates in one query."""
TOTALS, FEW_TOTALS = ("count", "sum", "mean", "min", "max"), 6


@dataclass(frozen=True)
class Chooser:
    spine: LocalSpine

    def will_sweep(self, program: Program) -> bool:
        """Whether that is plain before the decisions are read."""
        return any(isinstance(step, Lookup) for step in program.steps) and self._size(program.source) > SMALL_ROWS

    def prefers_sql(self, lookup: Lookup) -> bool:
        """For measures that the sweep could run."""
        return self._is_small(lookup) or self._is_one_grouping(lookup)

    def prefers_plain_join(self, lookup: Lookup) -> bool:
        """For measures that only SQL can run."""
        if all(each.aggregate.kernel for each in lookup.measures) or not self._is_one_chunk:
            return False
        return self._pairs(lookup) <= min(PAIRS_FOR_A_ROW * (self.spine.rows + self._size(lookup.source)), MOST_PAIRS)

    @property
    def _is_one_chunk(self) -> bool:
        return self.spine.rows <= self.spine.chunk_rows

    def _is_one_grouping(self, lookup: Lookup) -> bool:
        """Whether it is a few simple totals of facts that are each for one decision time, and so need no sorting."""
        is_simple = all(each.aggregate.kernel in TOTALS and not each.may_tie for each in lookup.measures)
        return lookup.is_grouping and is_simple and len(lookup.measures) <= FEW_TOTALS and self._is_one_chunk

    def _is_small(self, lookup: Lookup) -> bool:
        rows = self.spine.rows
        if rows > SMALL_ROWS or len(lookup.measures) > FEW_MEASURES:
            return False
        if rows + (facts := self._size(lookup.source)) > SMALL_ROWS:
            return False
        if (rows + facts) * self.spine.database.widths.row(lookup.source) > self.spine.chunk_bytes:
            return False
        return rows * facts <= SMALL_PAIRS or lookup.is_as_of_join or self._pairs(lookup) <= SMALL_PAIRS

    def _size(self, relation: str) -> int:
        return int(self.spine.database.value(f"SELECT count(*) FROM {identifier(relation)}"))

    def _pairs(self, lookup: Lookup) -> int:
        """Of a decision and a fact with the same key."""
        ours = ", ".join(["0", *map(identifier, lookup.keys)])
        theirs = ", ".join(["0", *key_names(lookup)])
        pairs = self.spine.gather(fill("pairs", ours=ours, theirs=theirs, facts=lookup.facts), lookup.reads)
        return int(sum(count for (count,) in pairs))
