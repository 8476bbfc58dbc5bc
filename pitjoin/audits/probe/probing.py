"""`probe`: runs a user's own code with and without the future, and reports what changes."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.callers import INDEX, FeatureCode, Input, Tables, run_code
from pitjoin.audits.probe.report import Change, Probe
from pitjoin.audits.probe.rewinding import Rewinder
from pitjoin.audits.probe.samples import exposed, sample
from pitjoin.audits.tables.differences import Mask, differs, pair
from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, started
from pitjoin.findings import Code, Finding, PitjoinError, unusable
from pitjoin.planning.binding import spine_column
from pitjoin.planning.decisions.labels import known_column
from pitjoin.planning.plan import Plan
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, KeyedNode
from pitjoin.rules.timing import columns_of
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.specs.features import Window
from pitjoin.specs.sources import Source

_ABOUT_TABLES = (Code.MISSING_LAG, Code.HISTORY_LOST, Code.DECIDED_ON_FUTURE, Code.AMBIGUOUS_GRAIN)
"""The findings that leave in doubt how a source stood. The rest are about features that the code does not use."""
LABEL, LABEL_TICK = "label", "label.known"


def probe(
    code: FeatureCode,
    spec: FeatureSet,
    *,
    samples: int = 20,
    sources: Sequence[Source] = (),
    ignore: Collection[str] = (),
) -> Probe:
    """Runs `code` on the spec's whole sources, then on the sources as they stood at each of `samples` decisions.

    A function takes pandas frames in parameters named for the sources, and a query reads tables of those names; both
    may also take `decisions`. `sources` adds tables that no feature of the spec reads.
    """
    if samples < 1:
        raise unusable("`samples` must be at least 1")
    readers = [
        Window(name=f"rows of {s.name}", source=s, by=[], aggregate="count", window="all", hidden=True) for s in sources
    ]
    allowed = (*checked(spec).allowed_sources, *(source.name for source in sources))
    with started(
        spec.model_copy(update={"features": (*spec.features, *readers), "allowed_sources": allowed}), whole=True
    ) as job:
        run = execute(job, leaks=True)
        job, plan, label = run.job, run.plan, run.job.resolved.first_label
        labels = {LABEL: spine_column(label), LABEL_TICK: known_column(label)} if label else {}
        columns = {name: name for name in ("row", "t", *plan.ids.values())} | labels
        decisions = pa.concat_tables(run.spine.parts(list(columns.values()))).rename_columns(list(columns))
        bench = _Bench(job, plan, decisions, code, set(map(str.lower, [ignore] if isinstance(ignore, str) else ignore)))
        for row in bench.sample(samples):
            bench.try_decision(row)
        return bench.result([finding for finding in job.findings if finding.code in _ABOUT_TABLES])


@dataclass
class _Bench:
    job: Job
    plan: Plan
    decisions: pa.Table
    code: FeatureCode
    ignore: set[str]
    tried: int = 0
    troubles: Counter[tuple[Code, str]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        resolved, self.main = self.job.resolved, self.job.resolved.row.name
        self.positions, self.ticks = self.decisions["row"].to_numpy(), self.decisions["t"].to_numpy()
        self.ids = pa.table({n: self.decisions[c] for n, c in self.plan.ids.items()})
        self.rewinders = {
            s.name: Rewinder(self.job, s, self._matures() if s is resolved.row else None) for s in resolved.sources
        }
        self.whole, again = self._run_whole(), self._run_whole()
        self.identity = self._identity()
        self.on = self.identity.column_names
        self.places = pair(self.identity, self.whole, self.on)
        self.late = self.rewinders.get(self.main) if resolved.row in resolved.sources else None
        label = (*(each.name for each in resolved.labels), *(self.late.labels if self.late else ()))
        skipped = self.ignore | {name.lower() for name in (*label, LABEL_KNOWN_AT, INDEX, *self.on)}
        self.changes = {name: Change() for name in self.whole.column_names if name.lower() not in skipped}
        twins = pair(self.whole, again, self.on, list(self.changes))
        for name, change in self.changes.items():
            change.unstable = bool((twins < 0).any() or differs(self.whole[name], again[name].take(twins)).any())

    def _run_whole(self, shift: int = 0) -> pa.Table:
        tables = {
            name: Input(each.whole, np.arange(len(each.whole)) + shift, each.source.spec.data)
            for name, each in self.rewinders.items()
        }
        return run_code(self.code, {"decisions": Input(self.ids, self.positions + shift), **tables}, self.main)

    def sample(self, count: int) -> list[int]:
        """Among the decisions that the code gives a row for."""
        rows = np.flatnonzero(self.places >= 0)
        if not len(rows):
            raise unusable(
                f"no row of the result matches a decision on {', '.join(self.on)}", "keep those columns unchanged"
            )
        late = pa.table({})
        if self.late:
            late = self.late.whole.select(list({*self.late.clocked, *self.late.labels})).take(self.positions)
        return sample(rows[np.argsort(self.ticks[rows], kind="stable")], count, exposed(self.job, late))

    def try_decision(self, row: int) -> None:
        try:
            after = self._rerun(row, disguise=True)
        except Exception as error:  # noqa: BLE001 - the user's code may fail in any way on less data
            self.troubles[Code.PROBE_FAILED, str(error).partition("\n")[0] or type(error).__name__] += 1
            return
        self.tried += 1
        before, alone = _rows_like(self.whole, self.identity.slice(row, 1)), self._stands_alone(row)
        if not len(after) or (alone and len(after) != len(before)):
            self.troubles[Code.ROW_NEEDS_FUTURE, ""] += 1
            return
        changed = self._changed(before, after, alone=alone)
        if self.late and any(self.late.whole[name].null_count for name in self.late.labels):
            # A disguise keeps a label's blanks, and they may be what gives it away.
            with suppress(Exception):
                changed = self._changed(before, self._rerun(row, disguise=False), alone=alone) | changed
        for name, example in changed.items():
            change = self.changes[name]
            change.changed += 1
            change.example = change.example or {"row": self.ids.slice(row, 1).to_pylist()[0], **example}

    def _rerun(self, row: int, *, disguise: bool) -> pa.Table:
        """The result's rows for one decision, on the sources as they stood."""
        stood = run_code(self.code, self._tables_at(row, disguise=disguise), self.main)
        found = set(self.on) <= set(stood.column_names)
        return _rows_like(stood, self.identity.slice(row, 1)) if found else self.whole.slice(0, 0)

    def _stands_alone(self, row: int) -> bool:
        """Whether every row of the result that has this decision's ids must be for this decision."""
        all_decided = not self.late or len(self.positions) == len(self.late.whole)
        return all_decided and len(_rows_like(self.identity, self.identity.slice(row, 1))) == 1

    def _changed(self, before: pa.Table, after: pa.Table, *, alone: bool) -> dict[str, dict[str, Any]]:
        """Where ids are shared, the newest row's value need only be among those that the whole run gave for them."""
        if not len(after):
            return {}
        names = [name for name, change in self.changes.items() if not change.unstable]
        shared = [name for name in names if name in after.column_names]
        after = after.take(pair(before, after, self.on, shared) if alone else [len(after) - 1] * len(before))
        changed = {}
        for name in names:
            wrong = differs(after[name], before[name]) if name in shared else _is_set(before[name])
            if wrong.any() if alone else wrong.all():
                place = int(wrong.argmax())
                stood = after[name][place].as_py() if name in shared else None
                changed[name] = {"whole": before[name][place].as_py(), "as_of": stood}
        return changed

    def result(self, findings: list[Finding]) -> Probe:
        for (code, detail), count in self.troubles.items():
            if code == Code.PROBE_FAILED:
                says = f"the code fails on the sources as they stood at {count} of the decisions: {detail}"
                finding = Finding(
                    code,
                    says,
                    "it must cope with little history, and with NULL in what is not yet written",
                    count=count,
                )
                findings.append(replace(finding, severity="warning") if self.tried > count else finding)
            else:
                says = f"{count} of the decisions have a row in the result only when the code can see the future"
                help = "look for a join with no bound in time, or a filter on later data"
                findings.append(Finding(code, says, help, count=count))
        if not self.tried:
            raise PitjoinError(findings)
        return Probe(self.changes, self.tried, findings)

    def _tables_at(self, row: int, *, disguise: bool) -> Tables:
        t, own = int(self.ticks[row]), int(self.positions[row])
        made = np.flatnonzero((self.ticks < t) | (self.positions == own))
        by_index, unlike = INDEX in self.on, self._unlike(row) if disguise and self.late else None
        tables = {"decisions": Input(self.ids.take(made), self.positions[made] if by_index else None)}
        for name, each in self.rewinders.items():
            table, positions = each.at(t, own if each is self.late else None, disguise=disguise, unlike=unlike)
            tables[name] = Input(table, positions if by_index else None, each.source.spec.data)
        return tables

    def _unlike(self, row: int) -> int | None:
        """The position of a decision with another label."""
        if LABEL not in self.decisions.column_names:
            return None
        labels = self.decisions[LABEL]
        others = differs(labels, labels.take(np.full(len(labels), row))) & labels.is_valid().to_numpy()
        return int(self.positions[others.argmax()]) if others.any() else None

    def _matures(self) -> Any:
        resolved = self.job.resolved
        if not (resolved.first_label and resolved.has_clock(resolved.first_label)):
            return None
        matures = np.full(self.job.opened.tables[resolved.row.relation].rows, np.iinfo(np.int64).min)
        matures[self.positions] = self.decisions[LABEL_TICK].to_numpy()
        return matures

    def _identity(self) -> pa.Table:
        """For each decision, the values by which its row is found in a result, under the result's names."""
        resolved = self.job.resolved
        known = dict(zip(self.ids.column_names, self.ids.columns, strict=True))
        if resolved.row in resolved.sources:
            keys = [
                key.decision.expression
                for node in resolved.features
                for key in (node.keys if isinstance(node, KeyedNode) else ())
                if not key.decision.is_feature
            ]
            table = self.rewinders[self.main].whole
            own = columns_of(resolved.time.value, *(() if len(known) > 1 else keys))
            known |= {name: table[name].take(self.positions) for name in own}
        spelled = {name.lower(): name for name in self.whole.column_names}
        found = {spelled[name.lower()]: column for name, column in known.items() if name.lower() in spelled}
        kept = [spelled.get(name.lower(), "") for name in self.ids.column_names if name != DECISION_TIME]
        if kept and all(kept) and _is_unique(ids := pa.table(found).select(kept)):
            return ids
        if INDEX in self.whole.column_names and self._keeps_index():
            return pa.table({INDEX: self.positions})
        times = {name.lower() for name in (DECISION_TIME, *columns_of(resolved.time.value))}
        if not found or not (times & set(map(str.lower, found)) or _is_unique(pa.table(found))):
            help = "return the spec's `keep` columns and the decision's time too"
            raise unusable("the result's columns do not say which decision a row is for", help)
        return pa.table(found)

    def _keeps_index(self) -> bool:
        """Whether the code hands back the index that it was given, as a merge does not."""
        result = self._run_whole(shift=1)
        return INDEX in result.column_names and np.array_equal(
            result[INDEX].to_numpy(), self.whole[INDEX].to_numpy() + 1
        )


def _is_unique(table: pa.Table) -> bool:
    return len(table.group_by(table.column_names).aggregate([])) == len(table)


def _is_set(column: pa.ChunkedArray) -> Mask:
    """A one-hot column does not exist until its category has been seen, and says nothing while it is 0."""
    return np.array([value not in (None, 0) for value in column.to_pylist()], np.bool_)


def _rows_like(table: pa.Table, wanted: pa.Table) -> pa.Table:
    for name in wanted.column_names:
        same = ~differs(table[name], wanted[name].take(np.zeros(len(table), np.intp)))
        table = table.filter(same)
    return table
