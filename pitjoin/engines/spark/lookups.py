"""Lookups on the cluster: facts and decisions meet in parts, and the results go back to the spine's pieces."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from pitjoin.engines.local import LocalRunner
from pitjoin.engines.protocol import SPINE
from pitjoin.engines.spark.relations import Question, Relation, ask, joined, rows_of, sample_of, stored_rows
from pitjoin.engines.spark.routes import Routes, interval
from pitjoin.engines.spark.tasks import ROWS, Piece, Sent, split_rows
from pitjoin.engines.streams import facts_in_view
from pitjoin.engines.sweep.arrays import to_arrow, view
from pitjoin.planning.queries import standardized
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup, Program, Projection
from pitjoin.planning.templates import aliased
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database
lazy from pitjoin.engines.spark.runner import SparkRunner

SAMPLE = 256
"""How many rows are sampled to plan a task's worth."""
_FACTS = "facts"
_PLACE_BITS = 32
"""While it is away, a decision's `row` holds its piece's number above this many bits of its place in that piece."""


def filled_by(lookup: Lookup) -> list[str]:
    return [*(measure.name for measure in lookup.measures), *ties_of(lookup)]


def ties_of(lookup: Lookup) -> list[str]:
    return [measure.tied for measure in lookup.measures if measure.may_tie]


@dataclass(frozen=True)
class _Routed:
    """One of several lookups that use the same shuffle."""

    lookup: Lookup
    routes: Routes
    first: int
    """The piece that is its part 0."""

    @property
    def pieces(self) -> range:
        return range(self.first, self.first + self.routes.parts)


def with_results(runner: SparkRunner, spine: Relation, sources: Mapping[Lookup, Relation]) -> DataFrame:
    """The spine's pieces, each beside its decisions' results."""
    cluster, planned = runner.cluster, _planned_routes(runner, spine, sources)
    routed: list[_Routed] = []
    by_source: dict[Relation, list[_Routed]] = {}
    for lookup, source in sources.items():
        routed.append(_Routed(lookup, planned.get(lookup, Routes()), routed[-1].pieces.stop if routed else 0))
        by_source.setdefault(source, []).append(routed[-1])
    facts = [source.mapped(cluster, partial(_send_facts, own)) for source, own in by_source.items()]
    decisions = spine.mapped(cluster, partial(_send_decisions, routed))
    parts = cluster.shuffled([decisions, *facts], routed[-1].pieces.stop)
    return cluster.shuffled([spine.frame, cluster.mapped(parts, partial(_measure, routed))], spine.pieces)


def _planned_routes(runner: SparkRunner, spine: Relation, sources: Mapping[Lookup, Relation]) -> dict[Lookup, Routes]:
    """Cuts the lookups that are too large for one task, on a sample of their keys."""
    large = [lookup for lookup, source in sources.items() if source.rows + 8 * spine.rows > runner.sizes.rows]
    if not large:
        return {}
    runner.progress("sampling the keys")
    fraction = min(SAMPLE / runner.sizes.rows, 1)
    questions: list[tuple[Relation, Question]] = []
    for lookup in large:
        questions += [
            (spine, partial(rows_of, f"SELECT min(t), max(t) FROM ({_decisions_query(lookup, 0)})")),
            (spine, partial(sample_of, _decisions_query(lookup, 0), fraction)),
            (sources[lookup], partial(_sample_facts, lookup, fraction)),
        ]
    answers, routes = iter(ask(runner.cluster, questions)), {}
    for lookup in large:
        ticks = [tick for pair in joined(next(answers).values()) for tick in pair if tick is not None] or [0]
        decisions, facts = pa.concat_tables(next(answers).values()), pa.concat_tables(next(answers).values())
        budget = int(runner.sizes.lookup_bytes * fraction)
        sent, _ = standardized(lookup)
        routes[lookup] = Routes.planned(runner.database, sent, budget, decisions, facts, (min(ticks), max(ticks)))
    return routes


def _decisions_query(lookup: Lookup, piece: int) -> str:
    _, columns = standardized(lookup)
    return f"SELECT row_number() OVER () + {piece << _PLACE_BITS} AS row, {aliased(columns)} FROM {SPINE}"


def _facts_query(database: Database, lookup: Lookup, span: tuple[int, int]) -> str:
    columns = (name for name in database.types(lookup.facts) if name not in (*_unsent(lookup), "stamp"))
    return f"SELECT {', '.join(map(identifier, columns))} FROM {facts_in_view(lookup, *span)}"


def _unsent(lookup: Lookup) -> dict[str, str]:
    return {name: sql for name, sql in interval(lookup).items() if name != sql}


def _sample_facts(lookup: Lookup, fraction: float, piece: Piece) -> pa.Table:
    return sample_of(_facts_query(piece.database, lookup, (ALWAYS, NEVER)), fraction, piece)


def _send_decisions(lookups: Sequence[_Routed], piece: Piece) -> Sent:
    for each in lookups:
        table = piece.database.arrow(_decisions_query(each.lookup, piece.number))
        for part, rows in each.routes.decisions(piece.database, each.lookup, table):
            yield each.first + part, ROWS, rows


def _send_facts(lookups: Sequence[_Routed], piece: Piece) -> Sent:
    for each in lookups:
        table = piece.database.arrow(_facts_query(piece.database, each.lookup, each.routes.span))
        if piece.number == 0:  # a part with no facts still needs their types
            yield from ((number, _FACTS, table.slice(0, 0)) for number in each.pieces)
        for part, rows in each.routes.facts(piece.database, each.lookup, table):
            yield each.first + part, _FACTS, rows


def _measure(lookups: Sequence[_Routed], piece: Piece) -> Sent:
    if ROWS in piece.tables:
        own = next(each for each in lookups if piece.number in each.pieces)
        for result in _measured(own.lookup, piece):
            for origin, rows in split_rows(result, view(result["row"]) >> _PLACE_BITS):
                yield origin, f"results.{own.first}", rows


def _measured(lookup: Lookup, piece: Piece) -> Iterator[pa.Table]:
    decisions, facts = (piece.database.register(f"part.{slot}", piece.tables[slot]) for slot in (ROWS, _FACTS))
    query = f"SELECT {aliased(_unsent(lookup), '*')} FROM {facts}"
    step = replace(standardized(lookup)[0], source=f"part.{_FACTS}", facts=query, record=(), pushdown_bounds=None)
    program = Program(f"part.{ROWS}", f"FROM {decisions}", (step,))
    spine = LocalRunner(piece.database, "auto", lambda stage: None).run(program)
    names = ["row", *filled_by(lookup)]
    for result in spine.parts([name for name in names if name in spine.names]):
        untied = to_arrow(np.zeros(len(result), bool))
        yield pa.table({name: result[name] if name in result.column_names else untied for name in names})


def sort_spine(nested: bool, piece: Piece) -> Sent:
    """Results are matched to a piece's decisions by place, so a task that is run again must give the same order."""
    rows = piece.database.arrow(f"{stored_rows(piece)} ORDER BY ALL") if nested else _in_order(piece.tables[ROWS])
    yield piece.number, ROWS, rows


def assemble(projections: Sequence[Projection], piece: Piece) -> Sent:
    """One piece of the spine, with the results that have come for it, and what is computed from those."""
    spine = piece.tables[ROWS]
    for slot in sorted(piece.tables.keys() - {ROWS}):
        spine = _beside(spine, _in_order(piece.tables[slot]).drop_columns("row"))
    for step in projections:
        rows = piece.database.register(SPINE, spine.select(list(dict.fromkeys(step.reads)) or ["t"]))
        spine = _beside(spine, piece.database.arrow(f"SELECT {aliased(step.columns)} FROM {rows}"))
    yield piece.number, ROWS, spine


def _in_order(table: pa.Table) -> pa.Table:
    rows = view(table["row"])
    return table if (rows[:-1] <= rows[1:]).all() else table.take(to_arrow(rows.argsort(kind="stable")))


def _beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.Table.from_arrays([*left.columns, *right.columns], [*left.column_names, *right.column_names])
