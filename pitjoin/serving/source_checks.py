"""What a build checks of a whole source, and then holds against some decisions only."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from pitjoin.checks.evidence import Inspection
from pitjoin.checks.grain import GRAIN_HELP, midnight_verdict
from pitjoin.findings import Code, Finding
from pitjoin.planning.steps import ALWAYS, NEVER
from pitjoin.rules.timing import TimedSource


@dataclass(frozen=True)
class SourceChecks:
    """Says which requests must be left to a build, because one of those checks may refuse them."""

    history_start: int
    """The tick up to which some source has lost its versions."""
    unsettled: frozenset[TimedSource]
    """The sources with a clock that could be always midnight, now or with more rows."""
    midnights: frozenset[TimedSource] = frozenset()

    @classmethod
    def of(cls, inspection: Inspection, sources: frozenset[TimedSource]) -> SourceChecks:
        ticks, tables = inspection.binding.ticks, inspection.tables
        starts = [ticks.moment(at, source, first=True) for source in sources if (at := tables[source].history_start)]
        ((start,),) = inspection.runner.gather(f"SELECT greatest({', '.join([str(ALWAYS), *starts])})", "")
        return cls(start, sources).renewed(inspection, sources)

    @property
    def needed_until(self) -> int:
        return NEVER if self.midnights else self.history_start

    @property
    def warnings(self) -> list[Finding]:
        says = "has a clock that is nearly always midnight, so each request takes as long as a build"
        return [Finding(Code.AMBIGUOUS_GRAIN, f"`{s.name}` {says}", GRAIN_HELP, "warning") for s in self.midnights]

    def renewed(self, inspection: Inspection, changed: Collection[TimedSource]) -> SourceChecks:
        resolved, asked = inspection.binding.resolved, self.unsettled.intersection(changed)
        nodes = (node for node in inspection.plan.nodes if node is not resolved.entities) if asked else ()
        clocks = {pair for node in nodes for pair in resolved.traced(node).times()}
        verdicts = [
            (source, midnight_verdict(inspection, source, time, source.relation))
            for source in asked
            for table, time in clocks
            if table is source
        ]
        return replace(
            self,
            unsettled=(self.unsettled - asked) | {source for source, verdict in verdicts if verdict != "settled"},
            midnights=(self.midnights - asked) | {source for source, verdict in verdicts if verdict == "midnight"},
        )
