"""How few of the held rows, beside those that are pushed, say how a lookup's facts change."""

from collections.abc import Collection
from typing import NamedTuple

from pitjoin.planning.facts import Facts
from pitjoin.rules.lineage import origins
from pitjoin.rules.made import MadeTable
from pitjoin.rules.timing import ResolvedTable, TimedSource
from pitjoin.serving.retention import looked_up


class Increment(NamedTuple):
    bases: frozenset[TimedSource]
    """The sources that the facts' rows come from."""
    key: str | None = None
    """A column whose pushed values need all their rows. With None, a pushed row needs only its record's versions."""


def increment(facts: Facts, changed: Collection[TimedSource]) -> Increment | None:
    """None if the facts must be worked out again from all the rows."""
    table, bases = facts.table, frozenset(facts.table.bases)
    own = [source for source in changed if source in table.sources]
    others = {source for each in looked_up(table) for source in each.sources}
    if not others.isdisjoint([*own, *bases]) or any(source.snapshot for source in own):
        return None
    versioned = any(source.record for source in own)
    if not _is_grouped(table):
        # A sum of floats that is looked up twice may differ in its last bit, and so miss the fact to be removed.
        return None if versioned and others else Increment(bases)
    copied = (origins(table, key.source.expression, same_row=True) for key in facts.node.keys)
    column = next((found[0][1] for found in copied if len(found) == 1), None)
    return Increment(bases, column) if column and not versioned and _is_chain(table) else None


def _is_grouped(table: ResolvedTable) -> bool:
    return isinstance(table, MadeTable) and bool(table.groups or any(map(_is_grouped, table.inputs)))


def _is_chain(table: ResolvedTable) -> bool:
    """Whether its rows come from one source, by one way."""
    return not isinstance(table, MadeTable) or (len(table.inputs) == 1 and _is_chain(table.inputs[0]))
