"""A source's own table, cut back to what it held at one decision."""

from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.tables.differences import Places
from pitjoin.builds.job import Job
from pitjoin.planning.decisions.from_source import SourceDecisions
from pitjoin.planning.readings import AS_OF
from pitjoin.planning.source_rows import SourceRows
from pitjoin.planning.states import Viewpoint
from pitjoin.rules.nodes import KeepNode, LabelNode, LookupNode
from pitjoin.rules.timing import TimedSource, columns_of
from pitjoin.specs.expressions import Expression
from pitjoin.storage.readers.tables import open_table

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ticks = NDArray[np.int64]


class Rewinder:
    """`matures` is when each row's label is known, for the source that holds the decisions."""

    def __init__(self, job: Job, source: TimedSource, matures: "Ticks | None") -> None:
        database, self.job, self.source, self.matures = job.database, job, source, matures
        opened = job.tables[source]
        if len(opened.types) < len(opened.columns):
            keys, times = (
                opened.untyped,
                [time.column.lower() for time in (source.event, source.arrival) if time and time.column],
            )
            opened = open_table(database, source.spec, source.name, keys=keys, clocks=times, named=opened.columns)
        self.whole = database.arrow(f"FROM {opened.sql}")
        self.clocked = [name for name, timing in source.timings.items() if timing.after_row or timing.undatable]
        self.labels = self._label_columns() if source is job.resolved.row else []
        readers = [node.lag for node in job.resolved.features if isinstance(node, LookupNode) and node.source is source]
        lag = min(readers, key=lambda each: each.longest, default=None)
        rows = SourceRows(job.binding, source, Viewpoint(own_lag=lag, include_ended=True), tuple(self.clocked))
        job.runner.prepare(rows.views)
        columns = ", ".join(dict.fromkeys(["available_at", *rows.clocks.values()]))
        ticks = database.arrow(f"SELECT {columns} FROM ({rows.unsplit().steps['timed']})")
        self.there: Ticks = ticks["available_at"].to_numpy()
        self.known: dict[str, Ticks] = {
            name: ticks[clock].to_numpy() for name, clock in rows.clocks.items() if name in self.clocked
        }

    def at(self, t: int, own: int | None, *, disguise: bool, unlike: int | None) -> tuple[pa.Table, Places]:
        """The rows that were there at `t`, and their positions. The decision's `own` row always is.

        With `disguise`, a label that is not yet known gets a wrong value, not NULL, so that code which reads it runs.
        `unlike` is a row with another label than the own row's.
        """
        there, columns = self.there <= t, dict(zip(self.whole.column_names, self.whole.columns, strict=True))
        known = {name: ticks <= t for name, ticks in self.known.items()}
        if own is not None:
            there[own] = True
            for name, written in self._own_row(own).items():
                known[name][own] = written
            matured = np.ones(len(there), np.bool_) if self.matures is None else self.matures < t
            matured[own] = False
            known = dict.fromkeys(self.labels, matured) | known
        for name, passed in known.items():
            instead = _other_values(columns[name], own, unlike) if disguise and name in self.labels else None
            columns[name] = pc.if_else(passed, columns[name], instead)
        return pa.table(columns).filter(there), np.flatnonzero(there)

    @staticmethod
    def _reading(columns: list[str]) -> Expression:
        return Expression("", ("",) * (len(columns) + 1), tuple(columns))

    def _own_row(self, own: int) -> dict[str, bool]:
        job = self.job
        node = KeepNode(name="", place=self.source.spec.place, row=job.resolved.row, value=self._reading(self.clocked))
        rows = SourceDecisions(
            self.source, [*job.resolved.choosing, node], job.binding, AS_OF, replace(job.selection, only=(own,))
        )
        flags = {f"known_{index}": rows.known(name, node) or "true" for index, name in enumerate(self.clocked)}
        (answers,) = job.database.rows(rows.query({"row": '"row"', **flags}, [rows.chosen]))
        return dict(zip(self.clocked, answers[1:], strict=True))

    def _label_columns(self) -> list[str]:
        """Those that give the label away. It may also read some that are there from the start."""
        resolved, source = self.job.resolved, self.source
        columns = [name for label in resolved.labels if isinstance(label, LabelNode) for name in label.columns]
        late = [name for name in columns if name in self.clocked or name not in source.timings]
        times = columns_of(source.event, resolved.time.value)
        return [name for name in late or columns if name not in times]


def _other_values(column: pa.ChunkedArray, own: int | None, unlike: int | None) -> pa.Array:
    """Each value swapped for the one half-way round the column's sorted values. A time is only put off.

    That would seldom change a rare label, so the `own` row takes its value from `unlike`.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return pc.add(column, pa.scalar(timedelta(days=400), pa.duration("s"))).cast(column.type)
    values = pc.drop_null(pc.unique(column)).sort()
    if len(values) == 0:
        return column
    places = pc.index_in(column, values).to_numpy(zero_copy_only=False)
    others = (places + len(values) // 2) % len(values)
    if own is not None and unlike is not None and column[unlike].is_valid and places[unlike] != places[own]:
        others[own] = places[unlike]
    return values.take(pa.array(others, pa.int64(), from_pandas=True))
