"""A `View` on the cluster: its inputs are brought together, and its query runs on each piece."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.relations import Reader, Relation, ask, send_rows, table_of
from pitjoin.engines.spark.tasks import Piece, Sent, Sizes
from pitjoin.planning.steps import Input, View
from pitjoin.specs.quoting import identifier


def make_view(cluster: Cluster, sizes: Sizes, view: View, relations: Mapping[str, Relation]) -> Relation:
    """The view's rows. They are computed whenever they are read, unless it is `materialized` or has an `order`."""
    small = _collected(cluster, [relations[each.relation] for each in view.inputs if each.whole])
    inputs = {each: relations[each.relation] for each in view.inputs if not each.whole}
    rows = sum(relation.rows for relation in inputs.values()) or sum(map(len, small.values()))

    def over(base: Relation) -> Relation:
        read = partial(_beside_small_tables, small, base.selected(view.name, view.query).read if inputs else base.read)
        return replace(base, name=view.name, rows=rows, read=read)

    if not inputs:
        made = over(Relation(view.name, cluster.blank(1), 1, rows, partial(_constant, view.query)))
    elif len(inputs) == 1 and not any(each.together for each in inputs):
        made = over(*inputs.values())
    else:
        made = over(_copartitioned(cluster, inputs, sizes.pieces(rows)))
    if view.order:
        # Such a view may be far larger than its inputs, as a schedule is.
        rows = made.count(cluster)
        if inputs and sizes.pieces(rows) > made.pieces:
            made = over(_copartitioned(cluster, inputs, sizes.pieces(rows)))
        return replace(made, rows=rows).ordered(cluster, ", ".join(view.order), sizes.pieces(rows))
    return made.materialized(cluster) if view.materialized else made


def _collected(cluster: Cluster, relations: Sequence[Relation]) -> dict[str, pa.Table]:
    questions = [(relation, partial(table_of, f"FROM {identifier(relation.name)}")) for relation in relations]
    answers = ask(cluster, questions) if questions else []
    return {relation.name: pa.concat_tables(own.values()) for relation, own in zip(relations, answers, strict=True)}


def _copartitioned(cluster: Cluster, inputs: Mapping[Input, Relation], pieces: int) -> Relation:
    """The first input, in pieces that hold the matching rows of the other inputs too."""
    first, *others = inputs.values()
    if not others and first.pieces == pieces == 1:
        return first
    frames = [relation.mapped(cluster, partial(_send_input, each, pieces)) for each, relation in inputs.items()]
    return Relation(first.name, cluster.shuffled(frames, pieces), pieces, first.rows, partial(_read_inputs, first.name))


def _send_input(own: Input, pieces: int, piece: Piece) -> Sent:
    name, key = identifier(own.relation), ", ".join(own.together) or "row_number() OVER ()"
    if piece.number == 0:  # a piece with no rows of this input still needs its types
        empty = piece.database.arrow(f"FROM {name} LIMIT 0")
        yield from ((number, own.relation, empty) for number in range(pieces))
    yield from send_rows(f"SELECT (hash({key}) % {pieces})::BIGINT, * FROM {name}", piece, own.relation)


def _read_inputs(first: str, piece: Piece) -> str:
    for name, table in piece.tables.items():
        if name != first:
            piece.database.register(name, table)
    return f"FROM {piece.database.register('piece.rows', piece.tables[first])}"


def _beside_small_tables(tables: Mapping[str, pa.Table], read: Reader, piece: Piece) -> str:
    query = read(piece)
    for name, table in tables.items():
        # An earlier view in this task may hold only its own piece of the same relation.
        piece.database.register(f"whole.{name}", table)
    whole = ", ".join(f"{identifier(name)} AS (FROM {identifier(f'whole.{name}')})" for name in tables)
    return f"WITH {whole} FROM (\n{query}\n)" if tables else query


def _constant(query: str, piece: Piece) -> str:
    return query
