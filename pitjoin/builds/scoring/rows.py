"""Other rows to score, made to look like the rows that the spec was trained on."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pitjoin.engines.protocol import Rows
from pitjoin.findings import Code, nearest, unusable
from pitjoin.planning.decision_rows import DecisionRows
from pitjoin.planning.templates import aliased
from pitjoin.planning.types import Typed
from pitjoin.rules.faults import Fault
from pitjoin.rules.nodes import Node
from pitjoin.specs.base import moment
from pitjoin.specs.quoting import identifier, literal
from pitjoin.storage.readers.tables import Table

SCORED = "scored"


def decision_moment(at: date | str, *, zoned: bool) -> date:
    """`now` is in UTC, even beside naive times, since the machine's zone never matters."""
    if at == "now":
        return datetime.now(UTC).replace(tzinfo=UTC if zoned else None)
    try:
        return moment(at)
    except ValueError:
        raise unusable(f"{at!r:.60} is not a time", 'write it like "2024-03-01T12:00:00", or "now"') from None


@dataclass(frozen=True)
class Scored:
    table: Table
    trained: Mapping[str, str]
    """The type of each column in the spec's own decision table."""
    zone: str | None
    deciding: Collection[str]
    """The columns that time the decision, and so take the earlier reading at a clock change."""

    @property
    def names(self) -> dict[str, str]:
        """From the spec's spelling of a column to these rows'."""
        theirs = {name.lower(): name for name in self.table.types}
        return {name: theirs[name.lower()] for name in self.trained if name.lower() in theirs}

    def query(self, columns: Collection[str]) -> str:
        converted = {name: self._converted(name).sql for name in columns}
        return f"SELECT {aliased(converted) or 0} FROM {self.table.sql} AS scored"

    def faults(self, ask: Callable[[str], Rows], rows: DecisionRows, node: Node) -> Iterator[Fault]:
        """What keeps these rows from giving a node the columns that it needs, in their training types."""
        own = set(rows.columns).difference(*map(rows.needs, rows.nodes)) if node.kind == "time" else ()
        for name in dict.fromkeys((*rows.needs(node), *own)):
            if name not in self.names:
                says = f"needs `{name}`, which the rows to score do not have"
                yield Fault(Code.UNKNOWN_COLUMN, says, nearest(name, self.table.columns))
            elif not self._fits(ask, name):
                given, trained = self._given(name), Typed("", self.trained[name])
                says = f"needs `{name}` as {trained.type}, as in training, but the rows to score have {given.type}"
                if {given.family, trained.family} == {"naive", "zoned"}:
                    help = "write them as in training, or use `at`; with a `timezone`, only a repeated hour is refused"
                    yield Fault(Code.MIXED_TIME_ZONES, says, help)
                else:
                    is_key = any(read.column == name and read.use == "key" for read in node.reads)
                    code = Code.KEY_TYPE_MISMATCH if is_key else Code.INVALID_EXPRESSION
                    yield Fault(code, says, "convert the column; pitjoin does so only where nothing is lost")

    def _given(self, name: str) -> Typed:
        theirs = self.names[name]
        return Typed(f"scored.{identifier(theirs)}", self.table.types[theirs]).without_nan()

    def _converted(self, name: str) -> Typed:
        given, trained = self._given(name), Typed("", self.trained[name])
        if self.zone and (given.family, trained.family) == ("naive", "zoned"):
            given = Typed(self._instant(given.sql, name), "")
        elif self.zone and (given.family, trained.family) == ("zoned", "naive"):
            given = Typed(f"timezone({literal(self.zone)}, {given.sql})", "")
        elif given.is_time != trained.is_time or "zoned" in {given.family} ^ {trained.family}:
            given = given.cast("VARCHAR")
        return given.cast(trained.type)

    def _instant(self, wall: str, name: str) -> str:
        zone = literal(self.zone or "UTC")
        doubt = f" - to_microseconds(doubt({zone}, make_timestamp(epoch_us({wall}))))" * (name in self.deciding)
        return f"(timezone({zone}, {wall}){doubt})"

    def _fits(self, ask: Callable[[str], Rows], name: str) -> bool:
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
        return not ask(f"SELECT 1 FROM {self.table.sql} AS scored WHERE {lost} LIMIT 1")
