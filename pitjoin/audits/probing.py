"""`probe`: runs a user's own code with and without the future, and reports what changes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.callers import INDEX, Code, Tables, run_code
from pitjoin.audits.differences import differs, pair
from pitjoin.audits.rewinding import Rewinder
from pitjoin.builds.job import Job, started
from pitjoin.findings import Finding, PitjoinError, errors, unusable
from pitjoin.planning.plan import LABEL_TICK, Plan
from pitjoin.reports.blocks import Block, Findings, Grid
from pitjoin.reports.report import Report
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT
from pitjoin.rules.timing import columns_of
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.specs.features import Window
from pitjoin.specs.sources import Source

_ABOUT_TABLES = ("missing-lag", "history-lost", "decided-on-future", "ambiguous-grain")
"""The findings that leave in doubt how a source stood. The rest are about features that the code does not use."""


@dataclass
class Change:
    changed: int = 0
    """On how many of the probed decisions the value changes once the future is taken away."""
    unstable: bool = False
    """It differs even between two runs on the same data, so nothing can be said of it."""
    example: Mapping[str, Any] | None = None


@dataclass(frozen=True, repr=False)
class Probe(Report):
    columns: Mapping[str, Change]
    decisions: int
    """How many were probed."""
    findings: Sequence[Finding]

    @property
    def changed(self) -> list[str]:
        return [name for name, change in self.columns.items() if change.changed]

    @property
    def ok(self) -> bool:
        return not (errors(self.findings) or any(c.changed or c.unstable for c in self.columns.values()))

    @property
    def title(self) -> str:
        count = len(self.changed)
        return f"{count} column{'s read' if count != 1 else ' reads'} the future" if count else "No column changed"

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        rows = [
            [
                name,
                "differs on every run" if c.unstable else c.changed,
                *(map(c.example.get, ("whole", "as_of")) if c.example else ("", "")),
            ]
            for name, c in self.columns.items()
        ]
        header = ["column", "decisions changed", "e.g. on whole sources", "as they stood"]
        yield Grid(f"{self.decisions:,} decisions, each on the sources as they stood", header, rows)

    def summary(self) -> dict[str, Any]:
        return {
            "decisions": self.decisions,
            "changed": self.changed,
            "columns": self.columns,
            "findings": self.findings,
        }


def probe(
    code: Code, spec: FeatureSet, *, samples: int = 20, sources: Sequence[Source] = (), ignore: Collection[str] = ()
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
        plan, ledger = job.run_checked(leaks=True)
        columns = [column for node, column in plan.written.values() if node.kind in ("keep", "time")]
        decisions = pa.concat_tables(ledger.parts(["row", "t", *columns, *[LABEL_TICK] * (LABEL_TICK in ledger.names)]))
        bench = _Bench(job, plan, decisions, code, {name.lower() for name in ignore})
        for row in bench.sample(samples):
            bench.try_decision(row)
        return bench.result([finding for finding in job.findings if finding.code in _ABOUT_TABLES])


@dataclass
class _Bench:
    job: Job
    plan: Plan
    decisions: pa.Table
    code: Code
    ignore: set[str]
    tried: int = 0
    troubles: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        resolved, self.main = self.job.resolved, self.job.resolved.row.name
        self.positions, self.ticks = self.decisions["row"].to_numpy(), self.decisions["t"].to_numpy()
        self.ids = pa.table(
            {n: self.decisions[c] for n, (node, c) in self.plan.written.items() if node.kind in ("keep", "time")}
        )
        self.rewinders = {
            s.name: Rewinder(self.job, s, self._matures() if s is resolved.row else None) for s in resolved.sources
        }
        tables = {name: (each.whole, np.arange(len(each.whole))) for name, each in self.rewinders.items()}
        self.whole, again = (
            run_code(self.code, {"decisions": (self.ids, self.positions), **tables}, self.main) for _ in "12"
        )
        self.identity = self._identity()
        self.on = self.identity.column_names
        self.places = pair(self.identity, self.whole, self.on)
        label = (
            (resolved.label.name, *columns_of(resolved.label.value if resolved.label.kind == "Label" else None))
            if resolved.label
            else ()
        )
        skipped = self.ignore | {name.lower() for name in (*label, LABEL_KNOWN_AT, INDEX, *self.on)}
        self.changes = {name: Change() for name in self.whole.column_names if name.lower() not in skipped}
        twins = pair(self.whole, again, self.on, list(self.changes))
        for name, change in self.changes.items():
            change.unstable = bool((twins < 0).any() or differs(self.whole[name], again[name].take(twins)).any())

    def sample(self, count: int) -> list[int]:
        """Spread evenly over time, among the decisions that the code gives a row for."""
        rows = np.flatnonzero(self.places >= 0)
        if not len(rows):
            raise unusable(
                f"no row of the result matches a decision on {', '.join(self.on)}", "keep those columns unchanged"
            )
        rows = rows[np.argsort(self.ticks[rows], kind="stable")]
        count = min(count, len(rows))
        return [int(row) for row in rows[((np.arange(count) + 0.5) * len(rows) / count).astype(np.intp)]]

    def try_decision(self, row: int) -> None:
        try:
            stood = run_code(self.code, self._tables_at(row), self.main)
        except Exception as error:  # noqa: BLE001 - the user's code may fail in any way on less data
            self.troubles["probe-failed", str(error).partition("\n")[0] or type(error).__name__] += 1
            return
        self.tried += 1
        wanted = self.identity.slice(row, 1)
        if not set(self.on) <= set(stood.column_names) or not len(after := _rows_like(stood, wanted)):
            self.troubles["row-needs-future", ""] += 1
            return
        # Where the ids are not unique, a value need only be among those that the whole run gave for them.
        before = _rows_like(self.whole, wanted)
        for name, change in self.changes.items():
            now = after[name].slice(len(after) - 1) if name in after.column_names else pa.chunked_array([pa.nulls(1)])
            if not change.unstable and differs(now.take([0] * len(before)), before[name]).all():
                change.changed += 1
                example = {"row": self.ids.slice(row, 1).to_pylist()[0], "whole": before[name][0].as_py()}
                change.example = change.example or {**example, "as_of": now[0].as_py()}

    def result(self, findings: list[Finding]) -> Probe:
        for (code, detail), count in self.troubles.items():
            if code == "probe-failed":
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
                findings.append(Finding(code, says, "look for an inner join or a filter on later data", count=count))
        if not self.tried:
            raise PitjoinError(findings)
        return Probe(self.changes, self.tried, findings)

    def _tables_at(self, row: int) -> Tables:
        t, own = int(self.ticks[row]), int(self.positions[row])
        made = np.flatnonzero((self.ticks < t) | (self.positions == own))
        tables = {
            name: each.at(t, own if each.source is self.job.resolved.row else None)
            for name, each in self.rewinders.items()
        }
        return {"decisions": (self.ids.take(made), self.positions[made]), **tables}

    def _matures(self) -> Any:
        if not (self.job.resolved.label_has_clock and LABEL_TICK in self.decisions.column_names):
            return None
        matures = np.full(self.job.sizes[self.job.resolved.row], np.iinfo(np.int64).min)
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
                for key in node.keys
                if not key.decision.is_feature
            ]
            table = self.rewinders[self.main].whole
            own = columns_of(resolved.decisions[0].value, *(() if len(known) > 1 else keys))
            known |= {name: table[name].take(self.positions) for name in own}
        spelled = {name.lower(): name for name in self.whole.column_names}
        found = {spelled[name.lower()]: column for name, column in known.items() if name.lower() in spelled}
        kept = [name for name in self.ids.column_names if name != DECISION_TIME]
        has_ids = bool(kept) and all(name.lower() in spelled for name in kept)
        if not has_ids and INDEX in self.whole.column_names and not isinstance(self.code, str) and self._keeps_index():
            return pa.table({INDEX: self.positions})
        if not found:
            raise unusable(
                "the result has no column that says which decision a row is for", "return the spec's `keep` columns too"
            )
        return pa.table(found)

    def _keeps_index(self) -> bool:
        """Whether the code hands back the index that it was given, as a merge does not."""
        shifted = {name: (each.whole, np.arange(len(each.whole)) + 1) for name, each in self.rewinders.items()}
        result = run_code(self.code, {"decisions": (self.ids, self.positions + 1), **shifted}, self.main)
        return INDEX in result.column_names and np.array_equal(
            result[INDEX].to_numpy(), self.whole[INDEX].to_numpy() + 1
        )


def _rows_like(table: pa.Table, wanted: pa.Table) -> pa.Table:
    for name in wanted.column_names:
        same = ~differs(table[name], wanted[name].take(np.zeros(len(table), np.intp)))
        table = table.filter(same)
    return table
