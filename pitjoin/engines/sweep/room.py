"""How much memory a sweep needs, against how much it may have."""

from dataclasses import dataclass
from typing import TypeVar

from pitjoin.engines.sweep.arrays import Array
from pitjoin.planning.steps import Lookup, Measure
from pitjoin.storage.database import Database

Count = TypeVar("Count", int, Array)


class NoRoom(Exception):
    """The lookup has to be split."""


@dataclass(frozen=True)
class Room:
    """All in bytes."""

    size: int
    result: int
    """What one decision's measures take."""
    fact_work: int
    decision_work: int
    """What a part makes for each of its facts and decisions, beyond copies of their columns."""

    @staticmethod
    def of(database: Database, lookup: Lookup) -> "Room":
        """The sweep has 40% of the limit; DuckDB has a third, and the ledger an eighth."""
        tallied = {"distinct", "quantile", "mode"}
        views = {(measure.value, measure.window) for measure in lookup.measures}
        tallies = {(m.value, m.window) for m in lookup.measures if m.aggregate.kernel in tallied}
        return Room(
            size=database.memory_limit * 2 // 5,
            result=sum(width(measure) for measure in lookup.measures),
            fact_work=24 + 6 * len(views) + 8 * len(tallies) + 40 * bool(tallies),
            decision_work=300 + 72 * len(views),
        )

    def held(self, decisions: Count, fact_bytes: Count) -> Count:
        """What is kept from the start of a sweep to its end."""
        return decisions * (80 + self.result) + fact_bytes

    def working(self, decisions: Count, facts: Count, fact_bytes: Count) -> Count:
        """What one part needs while it is measured."""
        return decisions * self.decision_work + facts * self.fact_work + fact_bytes * 3 // 2


def width(measure: Measure) -> int:
    """A fair guess at the bytes of one result."""
    item = 16 if measure.type.startswith("DECIMAL") else 32 if measure.type.startswith(("VARCHAR", "BLOB")) else 8
    return item * int(measure.aggregate.parameter or 1) if measure.aggregate.gives == "list" else item
