"""Tables that are spread over the cluster, and the ways to rearrange them."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from pitjoin.engines.spark.cluster import Cluster
from pitjoin.engines.spark.tasks import ROWS, Piece, Sent, Sizes, Work, opened, split_rows, unpacked
from pitjoin.engines.streams import stream
from pitjoin.engines.sweep.arrays import view
from pitjoin.planning.templates import fill
from pitjoin.specs.quoting import identifier, literal

POSITION = "pitjoin.position"
"""A column of every source: the row's place in the whole table."""

Reader = Callable[[Piece], str]
"""Gives the query for one piece's rows."""
Question = Callable[[Piece], Any]


def stored_rows(piece: Piece) -> str:
    return f"FROM {piece.database.register('piece.rows', piece.tables[ROWS])}"


@dataclass(frozen=True, eq=False)
class Relation:
    """A table in pieces. Piece 0 exists even if it has no rows, so that the columns' types are known."""

    name: str
    """What queries call one piece of it."""
    frame: DataFrame
    pieces: int
    rows: int
    """Exact for a source or a cached view, and otherwise an estimate from its inputs."""
    read: Reader = stored_rows

    def mapped(self, cluster: Cluster, work: Work) -> DataFrame:
        return cluster.mapped(self.frame, partial(_with_view, self.name, self.read, work))

    def selected(self, name: str, query: str) -> Relation:
        """The rows of a query over each piece."""
        return replace(self, name=name, read=partial(_over, self.name, self.read, query))

    def columns(self, name: str, columns: Sequence[str]) -> Relation:
        return replace(self, name=name, read=partial(_columns, columns, self.read))

    def count(self, cluster: Cluster) -> int:
        (counts,) = ask(cluster, [(self, partial(rows_of, f"SELECT count(*) FROM {identifier(self.name)}"))])
        return sum(count for (count,) in joined(counts.values()))

    def stored(self, cluster: Cluster) -> Relation:
        """Computed once, when it is first read."""
        frame = cluster.keep(self.mapped(cluster, partial(_store, f"FROM {identifier(self.name)}")))
        return Relation(self.name, frame, self.pieces, self.rows)

    def repartitioned(self, cluster: Cluster, address: str, pieces: int) -> Relation:
        """Moves each row to the piece that the SQL `address` gives it. Rows that meet stay in order."""
        query = f"SELECT ({address})::BIGINT, * FROM {identifier(self.name)}"
        frame = cluster.shuffled([self.mapped(cluster, partial(send_rows, query))], pieces)
        return Relation(self.name, frame, pieces, self.rows)

    def grouped(self, cluster: Cluster, together: Sequence[str], pieces: int, *, nulls_agree: bool) -> Relation:
        """Rows that agree on the SQL `together` go to one piece. Those that agree with nothing go to any."""
        if self.pieces == pieces == 1:
            return self
        alone = "false" if nulls_agree else " OR ".join(f"({part}) IS NULL" for part in together)
        spread = f"CASE WHEN {alone} THEN hash(row_number() OVER ()) ELSE hash({', '.join(together)}) END"
        return self.repartitioned(cluster, f"{spread} % {pieces}", pieces).kept(cluster)

    def ordered(self, cluster: Cluster, order: str, pieces: int) -> Relation:
        """Sorted across its pieces, at cuts that a sample suggests, and numbered."""
        query = f"SELECT COLUMNS(lambda name: name <> {literal(POSITION)}) FROM {identifier(self.name)}"
        (samples,) = ask(cluster, [(self, partial(sample_of, query, min(100 * pieces / (self.rows or 1), 1)))])
        sample = pa.concat_tables(samples.values())
        frame = cluster.shuffled([self.mapped(cluster, partial(_send_sorted, query, order, sample, pieces))], pieces)
        cut = Relation(self.name, cluster.keep(frame), pieces, self.rows, partial(_sorted, order))
        (sizes,) = ask(cluster, [(cut, size_of)])
        return cut.numbered(sizes)

    def numbered(self, sizes: Mapping[int, int]) -> Relation:
        """With a `POSITION`, from the number of rows in each piece."""
        starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        return replace(self, pieces=len(sizes), rows=sum(sizes.values()), read=partial(_numbered, starts, self.read))

    def kept(self, cluster: Cluster) -> Relation:
        return replace(self, frame=cluster.keep(self.frame))


def ask(cluster: Cluster, questions: Sequence[tuple[Relation, Question]]) -> list[dict[int, Any]]:
    """Each question's answer from each piece, in the pieces' order. It takes one job, and one task for each piece."""
    asked: dict[Relation, dict[str, Question]] = {}
    for number, (relation, question) in enumerate(questions):
        asked.setdefault(relation, {})[str(number)] = question
    blocks = cluster.collect([relation.mapped(cluster, partial(_answer, own)) for relation, own in asked.items()])
    answers: list[dict[int, Any]] = [{} for _ in questions]
    for block in opened(blocks.sort_by("piece").to_batches()):
        ((slot, answer),) = unpacked([block]).items()
        answers[int(slot)][block[0]] = pickle.loads(answer[0][0].as_buffer())
    return answers


def rows_of(query: str, piece: Piece) -> list[tuple[Any, ...]]:
    return piece.database.rows(query)


def table_of(query: str, piece: Piece) -> pa.Table:
    return piece.database.arrow(query)


def size_of(piece: Piece) -> int:
    return len(piece.tables[ROWS])


def sample_of(query: str, fraction: float, piece: Piece) -> pa.Table:
    return piece.database.arrow(
        f"FROM ({query}) USING SAMPLE {fraction * 100:.9f}% (bernoulli, {piece.number % 2**31})"
    )


def joined(answers: Iterable[Iterable[Any]]) -> list[Any]:
    return [row for answer in answers for row in answer]


def _answer(questions: Mapping[str, Question], piece: Piece) -> Sent:
    for slot, question in questions.items():
        yield piece.number, slot, pa.table({"answer": [pickle.dumps(question(piece))]})


def _with_view(name: str, read: Reader, work: Work, piece: Piece) -> Sent:
    _define(name, read, piece)
    return work(piece)


def _over(name: str, read: Reader, query: str, piece: Piece) -> str:
    _define(name, read, piece)
    return query


def _define(name: str, read: Reader, piece: Piece) -> None:
    piece.database.run(f"CREATE TEMP VIEW {identifier(name)} AS {read(piece)}")


def _columns(columns: Sequence[str], read: Reader, piece: Piece) -> str:
    return f"SELECT {', '.join(map(identifier, columns))} FROM ({read(piece)})"


def _store(query: str, piece: Piece) -> Sent:
    yield piece.number, ROWS, piece.database.arrow(query)


def _numbered(starts: Mapping[int, int], read: Reader, piece: Piece) -> str:
    return f"SELECT *, row_number() OVER () - 1 + {starts[piece.number]} AS {identifier(POSITION)} FROM ({read(piece)})"


def _sorted(order: str, piece: Piece) -> str:
    return f"{stored_rows(piece)} ORDER BY {order}"


def _send_sorted(rows: str, order: str, sample: pa.Table, pieces: int, piece: Piece) -> Sent:
    sampled = piece.database.register("sample", sample)
    return send_rows(fill("ranges", rows=rows, order=order, sample=sampled, pieces=pieces), piece)


def send_rows(query: str, piece: Piece, slot: str = ROWS) -> Sent:
    """Sends each row of the query to the piece that its first column names."""
    for table in stream(piece.database, query, Sizes.within(piece.database.memory_limit).rows):
        for number, rows in split_rows(table.remove_column(0), view(table.column(0))):
            yield number, slot, rows
