"""Runs the user's code on one cut after another, and keeps what each run showed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.arrays import EARLIEST
from pitjoin.audits.probe.callers import INDEX, Function, Query, Tables
from pitjoin.audits.probe.cuts import Cut, CutTables, Cutter, Padding
from pitjoin.audits.probe.results import Difference, WholeResult
from pitjoin.audits.tables.differences import Mask

ROWS = "\0rows"
"""Stands for the set of rows, beside the names of the result's columns."""


@dataclass(frozen=True)
class Trial:
    cut: Cut
    tables: CutTables
    difference: Difference
    is_whole: bool
    """Whether the code gave just what it gives on the whole sources, even after the cut."""

    @property
    def changed(self) -> dict[str, Mask]:
        difference = self.difference
        return {**difference.changed, ROWS: difference.added | difference.dropped | difference.multiplied}


@dataclass
class Trials:
    caller: Query | Function
    cutter: Cutter
    whole: WholeResult
    columns: Sequence[str]
    """Those that are compared."""
    failures: Counter[str] = field(default_factory=Counter)

    @property
    def runs(self) -> int:
        return self.caller.runs

    def run(self, cut: Cut) -> Trial | None:
        """None if the code fails. That counts against it only where it was given a true past."""
        tables = self.cutter.at(cut, self.caller.reads)
        try:
            result = self.caller.run(self._indexed(tables.inputs))
        except Exception as error:  # noqa: BLE001 - the user's code may fail in any way on less data
            if cut.only is None and cut.falsified is None:
                self.failures[str(error).partition("\n")[0] or type(error).__name__] += 1
            return None
        difference = self.whole.compare(result, tables.comparable, self.columns)
        return Trial(cut, replace(tables, inputs={}), difference, self._is_whole(result))

    def needing_future(self, trial: Trial) -> Mask:
        """The decisions whose presence in the result depends on the future, other than by waiting for a label.

        Waiting drops the newest rows, or those whose label is still unknown. Once the cut shows when each label is
        known, only the first excuse is left.
        """
        decisions, difference, cut = self.cutter.decisions, trial.difference, trial.cut
        if cut.falsified is not None:
            return np.zeros(len(decisions), np.bool_)
        hidden_labels = any(self.cutter.histories[name].own for name in self.cutter.label_sources)
        settled = decisions.matures <= decisions.times[cut.decision] if decisions.labelled else np.True_
        settled = settled | (cut.padding is Padding.LABELS and not hidden_labels)
        newest_kept = decisions.times.max(initial=EARLIEST, where=difference.kept & settled)
        dropped = difference.dropped & settled & (decisions.times < newest_kept)
        never_mature = decisions.matures > decisions.times.max()
        return np.asarray(dropped | (difference.added & ~never_mature) | difference.multiplied)

    def _indexed(self, inputs: Tables) -> Tables:
        """A frame keeps its rows' old positions only where those are how a decision is found."""
        return inputs if INDEX in self.whole.on else {name: replace(each, index=None) for name, each in inputs.items()}

    def _is_whole(self, result: pa.Table) -> bool:
        return len(result) == len(self.whole.table) and not self.whole.unstable(result, [*self.columns, *self.whole.on])
