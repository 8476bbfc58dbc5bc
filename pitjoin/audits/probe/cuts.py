"""The tables that the user's code gets for one run.

Honest code gives a decision the same row whatever happens to things that were not yet known at that decision. So a cut
may hide those things, keep some of them, or give them wrong values, and every earlier decision must stay as it was.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.arrays import EARLIEST, FEW_VALUES, LATEST
from pitjoin.audits.probe.callers import DECISIONS, CodeInput
from pitjoin.audits.probe.histories import DecisionTable, SourceHistory
from pitjoin.audits.tables.differences import Mask, Places


class Padding(IntEnum):
    """What is left of the future, so that code which drops immature rows keeps those just before the cut."""

    NONE = 0
    LAST_ROW = 1
    """Each table's last row, which says when the data ends."""
    LABELS = 2
    """That, and whatever says that a label is known."""


@dataclass(frozen=True)
class Cut:
    decision: int
    """The sources are cut back to the time of this decision."""
    padding: Padding = Padding.NONE
    only: str | None = None
    """The one table that is cut, if not all are."""
    falsified: tuple[tuple[str, str], ...] | None = None
    """In place of hiding any row: these sources' columns get wrong values wherever they were not yet known."""


@dataclass(frozen=True)
class Known:
    """The rows of one source that were known at a cut, and the values in each of its late columns."""

    rows: Mask
    values: Mapping[str, Mask]


@dataclass(frozen=True)
class CutTables:
    inputs: Mapping[str, CodeInput]
    comparable: Mask
    """The decisions that have everything that they were entitled to."""
    rows: Mapping[str, Mask]
    """The rows of each source that were left in."""


@dataclass(frozen=True)
class Cutter:
    decisions: DecisionTable
    histories: Mapping[str, SourceHistory]
    label_sources: Collection[str]
    _wrong_rows: dict[tuple[str, str], Places] = field(default_factory=dict)

    def whole(self, shift: int = 0) -> dict[str, CodeInput]:
        """`shift` is added to the index of the frames that hold the decisions."""
        inputs = {DECISIONS: CodeInput(self.decisions.ids, self.decisions.positions + shift)}
        for name, history in self.histories.items():
            inputs[name] = _input(history, history.table, np.arange(len(history.table)) + (shift if history.own else 0))
        return inputs

    def at(self, cut: Cut, wanted: Collection[str]) -> CutTables:
        decisions, inputs = self.decisions, self.whole()
        comparable = decisions.times <= decisions.times[cut.decision]
        present, left_in = comparable.copy(), {}
        for name, history in self.histories.items():
            if name not in wanted and not history.own:
                continue
            known = self._known(history, cut)
            lacks_row, lacks_value = self._lacking(history, known)
            present &= ~lacks_row
            comparable &= ~lacks_row & ~lacks_value
            if name in wanted and cut.only in (None, name):
                inputs[name], left_in[name] = self._cut_back(history, known, cut)
        own = [name for name, history in self.histories.items() if history.own]
        if DECISIONS not in self.histories and cut.falsified is None and cut.only in (None, DECISIONS, *own):
            inputs[DECISIONS] = CodeInput(decisions.ids.filter(present), decisions.positions[present])
        return CutTables(inputs, comparable, left_in)

    def _known(self, history: SourceHistory, cut: Cut) -> Known:
        time, own = self.decisions.times[cut.decision], history.own
        rows, values = history.available <= time, {name: tick <= time for name, tick in history.written.items()}
        if own:
            mine = (own.rows == own.decisions[cut.decision]) & (own.available <= time)
            rows |= mine
            values = {name: known | (mine & (own.written[name] <= time)) for name, known in values.items()}
        if cut.padding and len(rows):
            rows[np.where(history.available < LATEST, history.event, EARLIEST).argmax()] = True
        if cut.padding is Padding.LABELS:
            if history.source.name in self.label_sources and not own and cut.falsified is None:
                return Known(np.ones_like(rows), {})
            dates = {name for time in history.source.clock_times(history.labels) for name in time.columns}
            values = {name: known for name, known in values.items() if name not in dates}
        return Known(rows, values)

    def _lacking(self, history: SourceHistory, known: Known) -> tuple[Mask, Mask]:
        """The decisions that lack one of their own rows, and those that lack a value in one."""
        own, times = history.own, self.decisions.times
        if not own:
            return np.zeros(len(times), np.bool_), np.zeros(len(times), np.bool_)
        rows, values = (np.full(len(own.rows) + len(times), LATEST) for _ in range(2))
        np.minimum.at(rows, own.rows[~known.rows], own.available[~known.rows])
        for name, written in known.values.items():
            np.minimum.at(values, own.rows[~written], np.maximum(own.available, own.written[name])[~written])
        return rows[own.decisions] <= times, values[own.decisions] <= times

    def _cut_back(self, history: SourceHistory, known: Known, cut: Cut) -> tuple[CodeInput, Mask]:
        rows, values = known.rows, known.values
        if cut.falsified is not None:
            shown = history.written.keys() - values.keys()
            names = [column for source, column in cut.falsified if source == history.source.name]
            rows, values = (
                np.ones_like(rows),
                {name: rows & values.get(name, True) for name in names if name not in shown},
            )
        positions, table = np.flatnonzero(rows), history.table.filter(rows)
        for name, is_known in values.items():
            taken = np.where(is_known[positions], positions, self._stand_ins(history, name, cut)[positions])
            column = history.table[name].take(pa.array(taken, mask=taken < 0))
            table = table.set_column(table.column_names.index(name), name, column)
        return _input(history, table, positions), rows

    def _stand_ins(self, history: SourceHistory, name: str, cut: Cut) -> Places:
        """For each row, the row whose value it gets while its own is unknown; -1 for NULL.

        Code that has never met a NULL in a column may fail on one, so such a column gets wrong values.
        """
        ranks, key = history.ranks[name], (history.source.name, name)
        keeps_label = cut.padding is Padding.LABELS and name in history.labels
        if name in history.written and not keeps_label and (ranks < 0).any():
            return np.full(len(ranks), -1)
        if key not in self._wrong_rows:
            self._wrong_rows[key] = _other_rows(ranks, is_time=history.is_time(name))
        return self._wrong_rows[key]


def _input(history: SourceHistory, table: pa.Table, index: Places) -> CodeInput:
    nullable = [name for name in history.table.column_names if history.table[name].null_count]
    return CodeInput(table, index, history.source.spec.data, nullable)


def _other_rows(ranks: Places, *, is_time: bool) -> Places:
    """For each row, one with another value. A blank stays blank, and a time is put off as far as any goes.

    In a category with blanks, nearly all values become its rarer extreme, which moves even a median. Others move
    half-way round the range, so that no key grows common enough to swamp a join.
    """
    values, rows, counts = np.unique(ranks[ranks >= 0], return_index=True, return_counts=True)
    if not len(values):
        return np.full(len(ranks), -1)
    own, last = np.searchsorted(values, ranks), len(values) - 1
    if is_time:
        other = np.full(len(ranks), last)
    elif len(values) <= FEW_VALUES and (ranks < 0).any():
        rarer = 0 if counts[0] < counts[last] else last
        other = np.where(own == rarer, last - rarer, rarer)
    else:
        other = (own + len(values) // 2) % len(values)
    return np.where(ranks < 0, -1, np.flatnonzero(ranks >= 0)[rows[other]])
