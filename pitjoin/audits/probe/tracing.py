"""Finds the source and column that a leak comes through, by taking away less and less of the future."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pitjoin.audits.probe.callers import DECISIONS
from pitjoin.audits.probe.cuts import Cut
from pitjoin.audits.probe.trials import Trials
from pitjoin.audits.tables.differences import Mask
from pitjoin.rules.timing import columns_of

Leaks = Mapping[str, Mask]
"""The result's columns, each with the decisions at which it changed."""


@dataclass
class LeakTracer:
    trials: Trials
    keys: Mapping[str, Sequence[str]]
    """The columns of each source that say whose a row is. A wrong value there would change anything that reads it."""
    last_run: int
    """It gives up once the code has been run this often."""
    found: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    def trace(self, cut: Cut, leaks: Leaks) -> None:
        if cut.falsified is not None:
            self._halve(cut, cut.falsified, leaks)
            return
        histories, reads = self.trials.cutter.histories, self.trials.caller.reads
        sources = [name for name in reads if name in histories and histories[name].is_timed]
        sources.sort(key=lambda name: histories[name].own is not None)
        sources += [DECISIONS] if DECISIONS in reads and DECISIONS not in histories else []
        for source in sources:
            leaks = {name: rows for name, rows in leaks.items() if name not in self.found}
            through = leaks if source == sources[-1] else self._changed(replace(cut, only=source), leaks)
            if through and (source != sources[-1] or len(sources) == 1 or self.trials.runs < self.last_run):
                self._within(cut, source, through)

    def _within(self, cut: Cut, source: str, leaks: Leaks) -> None:
        """Where no column's values matter, the rows themselves do, and their event time is named."""
        self.found |= dict.fromkeys(leaks, (source, None))
        if (history := self.trials.cutter.histories.get(source)) is None:
            return
        fixed = {*history.clocks, *self.keys[source], *columns_of(*history.source.record)}
        names = [name for name in history.table.column_names if name in history.written or name not in fixed]
        columns = tuple((source, name) for name in names)
        by_value = self._changed(replace(cut, falsified=columns), leaks) if columns else {}
        if self.trials.runs < self.last_run:
            event = next(iter(columns_of(history.source.event)), None)
            self.found |= {name: (source, event) for name in leaks if name not in by_value}
        self._halve(cut, columns, by_value)

    def _halve(self, cut: Cut, columns: tuple[tuple[str, str], ...], leaks: Leaks) -> None:
        """Wrong values in all of `columns` change each of `leaks`."""
        if len(columns) == 1:
            self.found |= dict.fromkeys(leaks, columns[0])
        elif leaks and self.trials.runs < self.last_run:
            first, second = columns[: len(columns) // 2], columns[len(columns) // 2 :]
            changed = self._changed(replace(cut, falsified=first), leaks)
            self._halve(cut, first, changed)
            self._halve(cut, second, {name: rows for name, rows in leaks.items() if name not in changed})

    def _changed(self, cut: Cut, leaks: Leaks) -> Leaks:
        trial = self.trials.run(cut) if leaks and self.trials.runs < self.last_run else None
        changed = trial.changed if trial else {}
        return {name: rows for name, rows in leaks.items() if name in changed and (changed[name] & rows).any()}
