"""A table's `Source`, with a question wherever the data cannot give the answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pitjoin.scaffold import names
from pitjoin.scaffold.code import TODO, argument, blank, block, literal, source_place
from pitjoin.scaffold.profiles import Profile
from pitjoin.scaffold.shapes import Kind, Shape

_NOTES = {
    "arrival_time": "no row is used before this",
    "record_id": "rows that share this are versions of one record",
    "valid_to": "when a row stops being true",
    "valid_through": "the last day, or second, in which a row is true",
    "snapshots": "the table is a series of full copies, and this is the time of each",
    "grain": "its times are all midnight, so each is read as some time that day",
}


@dataclass(eq=False)
class SourceDraft:
    """A table, and the use that the spec makes of it so far."""

    table: Profile
    shape: Shape
    role: str = ""
    """How it joins the spec, in words; empty if it does not."""
    keys: dict[str, None] = field(default_factory=dict)
    values: dict[str, None] = field(default_factory=dict)
    """The columns that features read, other than `keys`."""
    may_be_filled_later: bool = False
    """Whether the user must say when each of `values` is written."""
    has_one_row_per_key: bool = False
    """Whether it is looked up as a dated list of things, which is how a table that is updated in place looks."""

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def is_state(self) -> bool:
        """Whether its rows say how things stand, rather than what happened."""
        return self.shape.kind is not Kind.EVENTS

    def is_lookup_by(self, *keys: str) -> bool:
        """Whether it holds one row at a time for each value of `keys`."""
        if not keys:
            return False
        if self.shape.kind is Kind.CHANGE_LOG:
            return self.table.determines(keys[0], self.shape.clocks["record_id"])
        timed = [self.shape.time] if self.is_state and self.shape.time else []
        return self.table.is_unique(*keys, *timed)

    def statement(self, folder: Path, needs_zone: bool) -> str:
        lines = [*source_place(self.name, self.table.data, folder), *self._clocks(needs_zone), *self._column_clocks()]
        return block(f"{self.name} = pj.Source(", lines)

    def _clocks(self, needs_zone: bool) -> Iterator[str]:
        if self.shape.time is None:
            yield blank("static", "why its rows never change; if they do, remove this table and what reads it")
            return
        yield from (argument(name, value, _NOTES.get(name, "")) for name, value in self.shape.clocks.items())
        yield blank("lag", 'how long until a row can be read, with every column used below: "0s", "15m", "1d"')
        if self.has_one_row_per_key:
            yield blank("overwritten", "False if a row keeps its first time and values; if not, remove this table")
        if needs_zone and any(
            self.table.families.get(name) in ("naive", "date") for name in self.shape.clocks.values()
        ):
            yield blank("timezone", 'the zone of its times, since other tables have one: "UTC", "Europe/Paris"')

    def _column_clocks(self) -> Iterator[str]:
        clocks, later = self.shape.clocks, self.shape.later
        end = clocks.get("valid_to") or clocks.get("valid_through")
        if end and "arrival_time" in clocks:
            yield f"# columns={{{literal(end)}: pj.Written(at=...)}},  # {TODO} when a row's end is recorded"
            yield argument("with_row", [*self.keys, *self.values])
        elif self.values and (later or self.may_be_filled_later or self.has_one_row_per_key):
            question = f"{TODO} add those of {literal([*self.values])} that never change once their row is there"
            yield argument("with_row", [*self.keys] or [self.shape.time], question)
            if steps := [name for name in later if not names.has(name, names.UPDATES)]:
                lines = [f"{literal(step)}: pj.Written(at={literal(step)})," for step in steps]
                example = f"{literal(next(iter(self.values)))}: pj.Written(at={literal(steps[0])})"
                yield block("columns={", [*lines, f"# {example},  # for one that is filled in later"], "},")
        if ending := next((name for name in later if names.has(name, names.ENDS)), None):
            option = "valid_through" if clocks.get("grain") or ending in self.table.of("date") else "valid_to"
            yield "# " + argument(option, ending, "if a row stops being true then, as a price or a contract does")
