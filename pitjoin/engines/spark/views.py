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
    # A relation that is listed twice is sent once, in the way that keeps rows together.
    listed = sorted((each for each in view.inputs if not each.whole), key=lambda each: len(each.together))
    inputs = {each: relations[name] for name, each in {each.relation: each for each in listed}.items()}
    is_stored = view.materialized or bool(view.order)

    def over(pieces: int | None) -> Relation:
        """With its inputs in this many pieces, or as they lie."""
        if not inputs:
            base = Relation("nothing", cluster.blank(1), 1, 0, _nothing)
        else:
            base = _copartitioned(cluster, inputs, pieces, keep=is_stored) if pieces else next(iter(inputs.values()))
        made = base.selected(view.name, view.query)
        return replace(made, rows=rows, read=partial(_beside_small_tables, small, made.read))

    rows = sum(relation.rows for relation in inputs.values()) or sum(map(len, small.values()))
    made = over(sizes.pieces(rows) if len(inputs) > 1 or any(each.together for each in inputs) else None)
    if not is_stored:
        return made
    rows = made.count(cluster)  # it may be far larger than its inputs, as a schedule is
    made = over(sizes.pieces(rows)) if sizes.pieces(rows) > made.pieces else replace(made, rows=rows)
    return made.ordered(cluster, ", ".join(view.order), sizes.pieces(rows)) if view.order else made.stored(cluster)


def _collected(cluster: Cluster, relations: Sequence[Relation]) -> dict[str, pa.Table]:
    questions = [(relation, partial(table_of, f"FROM {identifier(relation.name)}")) for relation in relations]
    answers = ask(cluster, questions) if questions else []
    return {relation.name: pa.concat_tables(own.values()) for relation, own in zip(relations, answers, strict=True)}


def _copartitioned(cluster: Cluster, inputs: Mapping[Input, Relation], pieces: int, *, keep: bool) -> Relation:
    """The first input, in pieces that hold the matching rows of the other inputs too."""
    first, *others = inputs.values()
    if not others and first.pieces == pieces == 1:
        return first
    frames = [relation.mapped(cluster, partial(_send_input, each, pieces)) for each, relation in inputs.items()]
    moved = Relation(
        first.name, cluster.shuffled(frames, pieces), pieces, first.rows, partial(_read_inputs, first.name)
    )
    return moved.kept(cluster) if keep else moved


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


def _nothing(piece: Piece) -> str:
    return "SELECT NULL LIMIT 0"
