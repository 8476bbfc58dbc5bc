"""A source's own table, cut back to what it held at one decision."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.differences import Mask, Places
from pitjoin.builds.job import Job
from pitjoin.planning.decision_rows import DecisionRows
from pitjoin.planning.facts import Facts
from pitjoin.planning.readings import AS_OF
from pitjoin.rules.nodes import Node
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.storage.tables import open_table

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ticks = NDArray[np.int64]


class Rewinder:
    """`matures` is when each row's label is known, for the source that holds the decisions."""

    def __init__(self, job: Job, source: TimedSource, matures: "Ticks | None") -> None:
        database, self.job, self.source, self.matures = job.database, job, source, matures
        opened = job.tables[source.relation]
        if len(opened.types) < len(opened.columns):
            keys, times = (
                opened.untyped,
                [time.column.lower() for time in (source.event, source.arrival) if time and time.column],
            )
            opened = open_table(database, source.spec, source.name, keys=keys, clocks=times)
        self.whole = database.arrow(f"FROM {opened.sql}")
        self.clocked = [name for name, timing in source.timings.items() if timing.after_row or timing.undatable]
        readers = [node.lag for node in job.resolved.features if node.source is source]
        node = Node(
            "", "Window", source.spec.place, job.resolved.row, source=source, own_lag=min(readers, default=None)
        )
        facts = Facts([replace(node, value=self._reading(self.clocked))], job.binding, AS_OF)
        ticks = database.arrow(f"SELECT {', '.join(['there', *facts.clocks.values()])} FROM ({facts.rows()['timed']})")
        self.there: Ticks = ticks["there"].to_numpy()
        self.known: dict[str, Ticks] = {name: ticks[clock].to_numpy() for name, clock in facts.clock_of.items()}

    def at(self, t: int, own: int | None) -> tuple[pa.Table, Places]:
        """The rows that were there at `t`, and their positions. The decision's `own` row always is."""
        there, columns = self.there <= t, dict(zip(self.whole.column_names, self.whole.columns, strict=True))
        known = {name: ticks <= t for name, ticks in self.known.items()}
        disguised: dict[str, Mask] = {}
        if own is not None:
            there[own] = True
            for name, written in self._own_row(own).items():
                known[name][own] = written
            disguised = self._label_columns(t, own, known)
        for name, passed in known.items():
            columns[name] = pc.if_else(passed | disguised.get(name, False), columns[name], None)
        for name, rows in disguised.items():
            columns[name] = pc.if_else(rows, _other_values(columns[name]), columns[name])
        return pa.table(columns).filter(there), np.flatnonzero(there)

    @staticmethod
    def _reading(columns: list[str]) -> Expression:
        return Expression("", ("",) * (len(columns) + 1), tuple(columns))

    def _own_row(self, own: int) -> dict[str, bool]:
        job = self.job
        node = Node("", "keep", self.source.spec.place, job.resolved.row, value=self._reading(self.clocked))
        rows = DecisionRows([*job.resolved.decisions, node], job.binding, AS_OF, replace(job.request, only=(own,)))
        flags = {f"known_{index}": rows.known(name, node) or "true" for index, name in enumerate(self.clocked)}
        (answers,) = job.database.rows(rows.query({"row": '"row"', **flags}, [rows.chosen]))
        return dict(zip(self.clocked, answers[1:], strict=True))

    def _label_columns(self, t: int, own: int, known: dict[str, Mask]) -> dict[str, Mask]:
        """Labels not yet known get wrong values, not NULL, so that code which handles the label still runs."""
        label, masks = self.job.resolved.label, {}
        columns = columns_of(label.value) if label and label.kind == "Label" else ()
        for name in columns:
            rows = np.zeros(len(self.there), np.bool_)
            if name in known:
                rows[own] = not known[name][own]
            elif name not in self.source.timings or not any(other in known for other in columns):
                rows[:] = False if self.matures is None else self.matures >= t
                rows[own] = True
            masks[name] = rows
        return masks


def _other_values(column: pa.ChunkedArray) -> pa.Array:
    """Each value swapped for the one half-way round the column's sorted values."""
    values = pc.drop_null(pc.unique(column)).sort()
    if len(values) == 0:
        return column
    places = pc.index_in(column, values).to_numpy(zero_copy_only=False)
    return values.take(pa.array((places + len(values) // 2) % len(values), pa.int64(), from_pandas=True))
