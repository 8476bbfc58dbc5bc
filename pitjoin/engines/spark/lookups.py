"""A lookup's tasks: send facts and decisions to their parts, measure each part, and bring the results home."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pitjoin.engines.local import LocalRunner
from pitjoin.engines.protocol import SPINE
from pitjoin.engines.spark.relations import sample_of
from pitjoin.engines.spark.routes import Routes, interval, key_names
from pitjoin.engines.spark.tasks import ROWS, Piece, Sent, dealt
from pitjoin.engines.streams import facts_in_view
from pitjoin.engines.sweep.arrays import to_arrow, view
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, Program, Projection
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database

_FACTS = "facts"


def filled_by(lookup: Lookup) -> list[str]:
    return [*(measure.name for measure in lookup.measures), *ties_of(lookup)]


def ties_of(lookup: Lookup) -> list[str]:
    return [measure.tied for measure in lookup.measures if measure.aggregate.ordered]


def decisions_query(lookup: Lookup) -> str:
    keys = dict(zip(key_names(lookup), map(identifier, lookup.keys), strict=True))
    return f"SELECT {aliased(keys, 'row', 't')} FROM {SPINE}"


def facts_query(database: Database, lookup: Lookup, span: tuple[int, int]) -> str:
    columns = (name for name in database.types(lookup.facts) if name not in (*_unsent(lookup), "stamp"))
    return f"SELECT {', '.join(map(identifier, columns))} FROM {facts_in_view(lookup, *span)}"


def _unsent(lookup: Lookup) -> dict[str, str]:
    return {name: sql for name, sql in interval(lookup).items() if name != sql}


def sample_facts(lookup: Lookup, share: float, piece: Piece) -> pa.Table:
    return sample_of(facts_query(piece.database, lookup, (ALWAYS, NEVER)), share, piece)


@dataclass(frozen=True)
class Routed:
    """One of several lookups that share a shuffle."""

    lookup: Lookup
    routes: Routes
    first: int
    """The piece that is its part 0."""

    @property
    def pieces(self) -> range:
        return range(self.first, self.first + self.routes.parts)


def send_decisions(lookups: Sequence[Routed], piece: Piece) -> Sent:
    for each in lookups:
        table = piece.database.arrow(decisions_query(each.lookup))
        for part, rows in each.routes.decisions(piece.database, each.lookup, table):
            yield each.first + part, ROWS, rows


def send_facts(lookups: Sequence[Routed], piece: Piece) -> Sent:
    for each in lookups:
        table = piece.database.arrow(facts_query(piece.database, each.lookup, each.routes.span))
        if piece.number == 0:  # a part with no facts still needs their types
            yield from ((number, _FACTS, table.slice(0, 0)) for number in each.pieces)
        for part, rows in each.routes.facts(piece.database, each.lookup, table):
            yield each.first + part, _FACTS, rows


def measure(lookups: Sequence[Routed], spine_rows: int, piece: Piece) -> Sent:
    """`spine_rows` is how many positions each piece of the spine covers."""
    if ROWS in piece.tables:
        lookup = next(each.lookup for each in lookups if piece.number in each.pieces)
        for result in _measured(lookup, piece):
            for home, rows in dealt(result, view(result["row"]) // spine_rows):
                yield home, lookup.name, rows


def _measured(lookup: Lookup, piece: Piece) -> Iterator[pa.Table]:
    decisions, facts = (piece.database.register(f"part.{slot}", piece.tables[slot]) for slot in (ROWS, _FACTS))
    query = f"SELECT {aliased(_unsent(lookup), '*')} FROM {facts}"
    step = replace(
        lookup, source=f"part.{_FACTS}", facts=query, keys=tuple(key_names(lookup)), record=(), pushdown_bounds=None
    )
    program = Program(f"part.{ROWS}", f"FROM {decisions}", (step,))
    spine = LocalRunner(piece.database, "auto", lambda stage: None).run(program)
    names = ["row", *filled_by(lookup)]
    for result in spine.parts([name for name in names if name in spine.names]):
        untied = to_arrow(np.zeros(len(result), bool))
        yield pa.table({name: result[name] if name in result.column_names else untied for name in names})


def assemble(projections: Sequence[Projection], piece: Piece) -> Sent:
    """One piece of the spine, with the results that have come for it, and what is computed from those."""
    spine, *results = (
        _in_order(table) for _, table in sorted(piece.tables.items(), key=lambda slot: (slot[0] != ROWS, slot[0]))
    )
    for result in results:
        spine = _beside(spine, result.drop_columns("row"))
    for step in projections:
        rows = piece.database.register(SPINE, spine.select(step.reads))
        spine = _beside(spine, piece.database.arrow(f"SELECT {aliased(step.columns)} FROM {rows}"))
    yield piece.number, ROWS, spine


def _in_order(table: pa.Table) -> pa.Table:
    rows = view(table["row"])
    return table if (rows[:-1] <= rows[1:]).all() else table.take(to_arrow(rows.argsort(kind="stable")))


def _beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.Table.from_arrays([*left.columns, *right.columns], [*left.column_names, *right.column_names])
