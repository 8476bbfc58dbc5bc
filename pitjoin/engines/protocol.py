"""What builds and checks need of whatever runs a program, on one machine or many."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from pitjoin.planning.steps import Program, Relation, Step
from pitjoin.storage.tables import Table

Progress = Callable[[str], None]
Rows = list[tuple[Any, ...]]
SPINE = "spine"
GLANCE = 2_048
LAST_DECISION = f"SELECT max(t) FROM {SPINE}"
"""Every build gathers this, so an engine may ask it ahead of time."""


class Spine(Protocol):
    """One row for each decision, and the columns computed so far."""

    @property
    def rows(self) -> int: ...

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def subprograms(self) -> Mapping[str, Spine]:
        """The finished spine of each `Subprogram` among the steps, by its name."""

    def apply(self, step: Step) -> None:
        """Adds the step's columns."""

    def gather(self, query: str, columns: Sequence[str], *, glance: bool = False) -> Rows:
        """Runs a query over `columns` of each piece of the relation `spine`, and joins the answers end to end.

        With `glance`, an engine may run it over just the first rows, up to `GLANCE` of them.
        """

    def parts(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns, in order, in one piece or more."""


class Runner(Protocol):
    most_scheduled: int
    """How many rows a schedule may have."""
    position: str
    """SQL for a row's place in the whole of the relation called `source`."""

    @property
    def open(self) -> Callable[..., Table]:
        """`open_table`, or what the engine has in its place."""

    def attach(self, name: str, table: Table) -> None:
        """Makes a table from `open` readable as `name`."""

    def prepare(self, steps: Iterable[Relation]) -> object:
        """Makes these relations now, for `gather` to read."""

    def together[T](self, askers: Sequence[Callable[[], T]]) -> list[T]:
        """Calls each. An engine may call one several times, so that their questions share its jobs."""

    def define(self, relation: str, query: str) -> None:
        """Names the rows of a query over the sources."""

    def run(self, program: Program) -> Spine: ...

    def gather(self, query: str, relation: str, together: Sequence[str] = ()) -> Rows:
        """Runs a query over each piece of one relation, and joins the answers end to end.

        Rows that agree on the SQL `together` are in the same piece.
        """
