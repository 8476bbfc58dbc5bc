"""Other rows to score, made to look like the rows that the spec was trained on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache, cached_property

from pitjoin.engines.protocol import Runner
from pitjoin.findings import Code, nearest, unusable
from pitjoin.planning.binding import Binding
from pitjoin.planning.decisions.from_source import SourceDecisions
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.templates import aliased
from pitjoin.planning.timing.readings import AS_OF
from pitjoin.planning.timing.ticks import in_zone
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault, Found
from pitjoin.rules.nodes import Node, TimeNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.base import moment
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.tables import Table


def decision_moment(at: date | str, *, zoned: bool) -> date:
    """`now` is in UTC, even beside naive times, since the machine's zone never matters."""
    if at == "now":
        return datetime.now(UTC).replace(tzinfo=UTC if zoned else None)
    try:
        return moment(at)
    except ValueError:
        raise unusable(f"{at!r:.60} is not a time", 'write it like "2024-03-01T12:00:00", or "now"') from None


@dataclass(frozen=True)
class ScoredRows:
    """They stand in for the rows of `source`, so a made table of decisions is made from them in turn."""

    table: Table
    binding: Binding
    source: TimedSource
    relation = "rows to score"

    @classmethod
    def of(cls, table: Table, binding: Binding) -> ScoredRows:
        if len(sources := list(binding.resolved.row.bases)) > 1:
            help = "score with `at`, or with a spec whose decisions are the part that the rows belong to"
            raise unusable("the decisions come from several sources, so the rows to score could belong to any", help)
        return cls(table, binding, sources[0])

    @property
    def trained(self) -> Mapping[str, str]:
        """The type of each column in the spec's own decision table."""
        return self.binding.columns[self.source]

    @property
    def deciding(self) -> Collection[str]:
        """The columns that time the decision, and so take the earlier reading at a clock change."""
        return columns_of(self.binding.resolved.time.value, self.source.event)

    @property
    def zone(self) -> str | None:
        return self.source.zone

    @cached_property
    def names(self) -> dict[str, str]:
        """From the spec's spelling of a column to these rows'."""
        theirs = {name.lower(): name for name in self.table.types}
        return {name: theirs[name.lower()] for name in self.trained if name.lower() in theirs}

    def query(self, nodes: Sequence[Node], selection: Selection) -> str:
        needed = (name for names in self.needs(nodes, selection).values() for name in names)
        converted = {name: self.converted(name).sql for name in needed}
        return f"SELECT {aliased(converted) or 0} FROM {identifier(self.relation)} AS scored"

    def faults(self, runner: Runner, nodes: Sequence[Node], selection: Selection) -> Found:
        """What keeps these rows from giving each node the columns that it needs, in their training types."""
        fits = cache(lambda name: self.fits(runner, name))
        for node, names in self.needs(nodes, selection).items():
            for name in names:
                if name not in self.names:
                    timing = isinstance(node, TimeNode) and not selection.at and name in self.deciding
                    advice = "add it, or give `at`, one time for every row; " if timing else ""
                    says = f"needs `{name}`, which the rows to score do not have"
                    yield node, Fault(Code.UNKNOWN_COLUMN, says, advice + nearest(name, self.table.columns))
                elif not fits(name):
                    yield node, self._mistyped(node, name)

    def needs(self, nodes: Sequence[Node], selection: Selection) -> dict[Node, tuple[str, ...]]:
        """The time answers for the columns that no other node asks for, such as those that tell versions apart."""
        resolved = self.binding.resolved
        rows = SourceDecisions(self.source, nodes, self.binding, AS_OF, selection)
        needs = {node: tuple(dict.fromkeys(rows.needs(node))) for node in nodes}
        own = set(rows.columns).difference(*needs.values())
        if resolved.row is not self.source:
            timing = {*columns_of(self.source.event), *(r.column for r in resolved.reads(resolved.time) if r.on_row)}
            own |= timing.difference(set(resolved.timing_columns) - selection.columns if selection.at else ())
        needs[resolved.time] = tuple(dict.fromkeys((*needs.get(resolved.time, ()), *sorted(own))))
        return needs

    def _mistyped(self, node: Node, name: str) -> Fault:
        given, trained = self._given(name), Typed("", self.trained[name])
        says = f"needs `{name}` as {trained.type}, as in training, but the rows to score have {given.type}"
        if {given.family, trained.family} == {"naive", "zoned"}:
            help = "write them as in training, or use `at`; with a `timezone`, only a repeated hour is refused"
            return Fault(Code.MIXED_TIME_ZONES, says, help)
        is_key = any(read.column == name and read.purpose == "key" for read in self.binding.resolved.reads(node))
        code = Code.KEY_TYPE_MISMATCH if is_key else Code.INVALID_EXPRESSION
        return Fault(code, says, "convert the column; pitjoin does so only where nothing is lost")

    def _given(self, name: str) -> Typed:
        theirs = self.names[name]
        return Typed(f"scored.{identifier(theirs)}", self.table.types[theirs]).without_nan()

    def converted(self, name: str) -> Typed:
        given, trained = self._given(name), Typed("", self.trained[name])
        if self.zone and (given.family, trained.family) == ("naive", "zoned"):
            given = Typed(self._instant(given.sql, name), "")
        elif self.zone and (given.family, trained.family) == ("zoned", "naive"):
            given = Typed(f"timezone({literal(self.zone)}, {given.sql})", "")
        elif given.is_time != trained.is_time or "zoned" in {given.family} ^ {trained.family}:
            given = given.cast("VARCHAR")
        return given.cast(trained.type)

    def _instant(self, wall: str, name: str) -> str:
        instant, micros = f"timezone({literal(self.zone or 'UTC')}, {wall})", f"epoch_us({wall})"
        later, earlier = (in_zone(reading, self.zone, micros) for reading in ("later_reading", "earlier_reading"))
        return f"({instant} - to_microseconds({later} - {earlier}))" if name in self.deciding else instant

    def fits(self, runner: Runner, name: str) -> bool:
        given, trained = self._given(name), Typed("", self.trained[name])
        families = given.family, trained.family
        was_text = self.names[name].lower() in self.table.untyped
        if given.type == trained.type or (given.is_number and trained.family == "float"):
            return True
        if (was_text and trained.family == "text") or (self.zone and families == ("naive", "zoned")):
            return True
        lost = f"{given.sql} IS NOT NULL"
        numbers = all(side.is_number or side.family == "boolean" for side in (given, trained))
        times = families[0] == families[1] or families == ("naive", "date")
        if numbers or times or (families == ("date", "naive") and name in self.deciding):
            lost = f"TRY_CAST(TRY_CAST({given.sql} AS {trained.type}) AS {given.type}) IS DISTINCT FROM {given.sql}"
        if self.zone and families == ("zoned", "naive"):
            lost = f"{self._instant(f'timezone({literal(self.zone)}, {given.sql})', name)} <> {given.sql}"
        return not runner.gather(
            f"SELECT 1 FROM {identifier(self.relation)} AS scored WHERE {lost} LIMIT 1", self.relation
        )
