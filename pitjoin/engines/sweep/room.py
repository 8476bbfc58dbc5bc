"""How much memory a sweep needs, against how much it may have."""

from dataclasses import dataclass

from pitjoin.engines.sizes import SWEEP_SHARE, width
from pitjoin.planning.steps import Lookup
from pitjoin.storage.runtime.database import Database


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
        tallied = {"distinct", "quantile", "mode", "top"}
        views = {(measure.value, measure.bounds.reach) for measure in lookup.measures}
        tallies = {(m.value, m.bounds.reach) for m in lookup.measures if m.aggregate.kernel in tallied}
        return Room(
            size=int(database.memory_limit * SWEEP_SHARE),
            result=sum(width(measure) for measure in lookup.measures),
            fact_work=24 + 6 * len(views) + 8 * len(tallies) + 40 * bool(tallies),
            decision_work=300 + 72 * len(views),
        )

    def held(self, decisions: int, fact_bytes: int) -> int:
        """What is kept from the start of a sweep to its end."""
        return decisions * (80 + self.result) + fact_bytes

    def working(self, decisions: int, facts: int, fact_bytes: int) -> int:
        """What one part needs while it is measured."""
        return decisions * self.decision_work + facts * self.fact_work + fact_bytes * 3 // 2
