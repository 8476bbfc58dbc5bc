"""The form in which each column of the facts goes through the sweep."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pitjoin.engines.memory import fixed_width
from pitjoin.engines.sweep.arrays import present, to_arrow, view, whole
from pitjoin.planning.steps import SOURCE_ROW, Lookup, Measure
from pitjoin.specs.quoting import identifier
from pitjoin.storage.readers.by_column import ARROW_TYPES, ByColumn

MOST_PICKED_BYTES = 16
"""If the values that are only picked are wider than this together, one row number is cheaper to carry."""
_STREAMED_ROW = "payload.row"


class Layout:
    """A column is *carried* as it is, or left in the *payload*, or packed as one bit of a mask; or several of these.

    With a `source`, a column of the payload that is a copy of one of its own is not even selected.
    """

    def __init__(self, lookup: Lookup, types: Mapping[str, str], source: ByColumn | None = None) -> None:
        self.types, measures = types, lookup.measures
        clocks = ["event"] if lookup.delay is not None else ["event", "visible_from"]
        clocks += ["visible_until"] if lookup.delay is None and lookup.expires else []
        clocks += lookup.order if any(measure.may_tie for measure in measures) else []
        clocks.append(lookup.exact_event)
        computed = [name for each in measures if _computes(each) for name in (each.value, each.weight) if name]
        selected = {each.value: fixed_width(types[each.value]) for each in measures if each.value and _selects(each)}
        picked = {name: width for name, width in selected.items() if name not in computed}
        narrow = sum(width or np.inf for width in picked.values()) <= MOST_PICKED_BYTES
        self.payload = [name for name, width in selected.items() if not width or (name in picked and not narrow)]
        self.carried = list(dict.fromkeys([*clocks, *computed, *(picked if narrow else ())]))
        self.in_source = {
            name: (column, ARROW_TYPES[types[name]])
            for name, column in lookup.copies
            if source and column.lower() in source.names and types[name] in ARROW_TYPES
            if name in self.payload and name not in self.carried
        }
        """The columns of the payload that are left in `source`, each with its name there and its type."""
        self.streamed = [name for name in self.payload if name not in self.in_source]
        self.source = source if self.in_source else None
        self.lookup = replace(lookup, facts=lookup.numbered_facts) if self.source else lookup
        self.carried += [SOURCE_ROW] if self.source else []
        skipped = [each.value for each in measures if each.aggregate.skips_null and each.value not in self.carried]
        masks = [*((each.where, False) for each in measures), *((name, True) for name in skipped)]
        self._bits = {mask: bit for bit, mask in enumerate(dict.fromkeys(mask for mask in masks if mask[0]))}
        """For a column, and whether the mask is of its NULLs rather than its truth: the number of the bit."""
        self.columns = [f"facts.{identifier(name)}" for name in dict.fromkeys([*self.carried, *self.streamed])]
        """What to select from `facts`. DuckDB hands over bytes quicker than BOOLEANs."""
        for (name, nulls), bit in self._bits.items():
            flag = f"facts.{identifier(str(name))}{' IS NOT NULL' if nulls else ''}"
            self.columns.append(f"({flag})::UTINYINT AS flag_{bit}")
        leaders: dict[tuple[Measure, str], str] = {}
        self.leaders = {
            each.name: leaders.setdefault((_choice(each), self.row_column(str(each.value))), each.name)
            for each in measures
            if _selects(each) and each.value in self.payload
        }
        """For each measure that gives row numbers of the payload, the first to give the same ones, ties aside."""

    def narrowed(self, facts: pa.Table, first_row: int) -> dict[str, pa.Array]:
        """What is carried of these facts, which begin at `first_row` of the payload."""
        columns = {name: whole(facts[name]) for name in self.carried}
        if self.streamed:
            columns[_STREAMED_ROW] = to_arrow(np.arange(first_row, first_row + len(facts)))
        masks = np.zeros((-(-len(self._bits) // 8), len(facts)), np.uint8)
        for bit in self._bits.values():
            flags = whole(facts[f"flag_{bit}"])
            ones = view(flags, np.uint8) if (valid := present(flags)) is None else view(flags, np.uint8) & valid
            masks[bit // 8] |= ones * np.uint8(1 << bit % 8)
        return columns | {f"mask.{number}": to_arrow(mask) for number, mask in enumerate(masks)}

    def row_column(self, name: str) -> str:
        """The carried column that holds the row numbers for a column of the payload."""
        return SOURCE_ROW if name in self.in_source else _STREAMED_ROW

    def bit(self, name: str, *, nulls: bool) -> tuple[str, int]:
        """The carried column that holds a mask, and its bit there."""
        number, place = divmod(self._bits[name, nulls], 8)
        return f"mask.{number}", 1 << place


def _selects(measure: Measure) -> bool:
    """Whether its result is among the values of the facts."""
    return measure.aggregate.gives in ("value", "list")


def _computes(measure: Measure) -> bool:
    """Whether its kernel needs more of the values than which of them are NULL."""
    return not measure.aggregate.ordered and (measure.aggregate.kernel != "count" or measure.may_tie)


def _choice(measure: Measure) -> Measure:
    """Equal for measures that choose the same facts."""
    return replace(measure, name="", type="", value=measure.value if measure.aggregate.skips_null else None)
