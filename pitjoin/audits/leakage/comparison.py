"""`compare`: each feature as of its decision, beside two queries that might have been written in its place."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.leakage.causes import Cause, Causes, in_words
from pitjoin.audits.leakage.choosing import chosen_label
from pitjoin.audits.leakage.gaps import Gap, measure_gaps, percent, scatters, worst_rows
from pitjoin.audits.leakage.mistakes import read_as
from pitjoin.audits.tables.differences import differs, floats, is_number
from pitjoin.builds.execution import Run, execute
from pitjoin.builds.job import started
from pitjoin.findings import Finding, errors
from pitjoin.planning.binding import feature
from pitjoin.planning.timing.readings import ALL_HISTORY, CAREFUL, NAIVE, Reading
from pitjoin.reports.blocks import Bars, Block, Findings, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.timing import timing_blocks, who_writes
from pitjoin.rules.nodes import DECISION_TIME, KeyedNode, LabelBase, LookupNode, Node
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.feature_set import FeatureSet
lazy from pitjoin.audits.evaluation.scores import ThreeScores, three_scores


@dataclass(frozen=True)
class Leak:
    """What one feature would take from the future."""

    careful: Gap
    """From the careful-looking query to the as-of value. All of this gap is what was not yet known."""
    through: tuple[str, ...]
    """The sources that it comes through."""
    how: str
    naive_rows: int
    """How many of the whole-table group-by's values are changed by something not yet known."""
    naive_part: float | None
    """How much of that query's gap this is, from 0 to 1; the rest is the window that it drops. None with no gap."""


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    naive: pa.Table
    """From today's tables, with no clocks or windows."""
    careful: pa.Table
    """With the right windows, but with lags, arrivals and versions ignored."""
    as_of: pa.Table
    features: Mapping[str, Gap]
    """From `naive` to `as_of`."""
    leaks: Mapping[str, Leak]
    findings: Sequence[Finding]
    _label: LabelBase | None
    _resolved: Resolved
    _rejected: Collection[Node]
    _estimator: Any

    @cached_property
    def scores(self) -> ThreeScores | None:
        """Forward-in-time scores, fitted on first use. None without a label, or with too few rows to score it."""
        return self._scored(self.naive)

    @cached_property
    def careful_scores(self) -> ThreeScores | None:
        """The same with `careful` as the naive table. None also where that table does not leak."""
        return self._scored(self.careful) if self._leaking else None

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    @property
    def title(self) -> str:
        return f"`{self._resolved.spec.name}`: what the future would add"

    @property
    def verdict(self) -> str:
        """The result in a few plain sentences. It fits no model."""
        return f"{self._careful_verdict()} {self._naive_verdict()}"

    def blocks(self) -> Iterator[Block]:
        yield Paragraph(f"{self._careful_verdict()}{self._worth()} {self._naive_verdict()}", lead=True)
        yield Findings(self.findings)
        yield from self._gap_grids()
        leaking = self._leaking
        table, gaps, name = (self.careful, leaking, "careful") if leaking else (self.naive, self.features, "naive")
        yield from worst_rows(gaps, name)
        yield from self._score_blocks()
        yield from scatters(table, self.as_of, gaps, name)
        yield from timing_blocks(self._resolved, self._rejected)

    def summary(self) -> dict[str, Any]:
        return {
            "name": self._resolved.spec.name,
            "verdict": self.verdict,
            "rows": len(self.as_of),
            "features": self.features,
            "leaks": self.leaks,
            "label": self._label and self._label.name,
            "scores": self.scores and self.scores._asdict(),
            "careful_scores": self.careful_scores and self.careful_scores._asdict(),
            "findings": self.findings,
            "fields": who_writes(self._resolved),
        }

    @property
    def _leaking(self) -> dict[str, Gap]:
        return {name: leak.careful for name, leak in self.leaks.items() if leak.careful.rows}

    def _scored(self, leaky: pa.Table) -> ThreeScores | None:
        if (label := self._label) is None:
            return None
        known_at = label.known_at if self._resolved.has_clock(label) else None
        return three_scores(
            leaky,
            self.as_of,
            list(self.features),
            label=label.name,
            time=DECISION_TIME,
            known_at=known_at,
            estimator=self._estimator,
        )

    def _careful_verdict(self) -> str:
        query = "A careful-looking query, with the right windows,"
        if not self._leaking:
            return f"{query} would read nothing too early."
        name, gap = max(self._leaking.items(), key=lambda pair: pair[1].rows)
        through = " and ".join(f"`{source}`" for source in self.leaks[name].through)
        return (
            f"{query} would still read the future in {self._of_all(len(self._leaking))}: "
            f"most often in `{name}`, on {percent(gap.share)} of rows, through {through}."
        )

    def _naive_verdict(self) -> str:
        leaking = sum(leak.naive_rows > 0 for leak in self.leaks.values())
        return f"A group-by over the whole table would read the future in {self._of_all(leaking)}."

    def _of_all(self, count: int) -> str:
        return f"{count:,} of {len(self.leaks):,} {'feature' if len(self.leaks) == 1 else 'features'}"

    def _worth(self) -> str:
        if (scores := self.careful_scores) is None:
            return ""
        promised, honest, live = (f"{score.value:.3f}" for score in scores)
        metric = scores.naive.metric
        return f" Its model would show {metric} {promised} in testing and get {live} live; an honest one gets {honest}."

    def _gap_grids(self) -> Iterator[Grid]:
        total = len(self.as_of)
        careful = [
            [name, f"{gap.rows:,}", percent(gap.share), gap.mean or "", gap.largest or "", self.leaks[name].how]
            for name, gap in self._leaking.items()
        ]
        header = ["feature", "rows that read the future", "share", "mean gap", "largest gap", "through"]
        yield Grid("Careful: the right window, but no lags, arrivals or versions", header, careful)
        naive = []
        for name, gap in self.features.items():
            leak = self.leaks[name]
            parts = ["", ""] if leak.naive_part is None else map(percent, (leak.naive_part, 1 - leak.naive_part))
            naive.append([name, percent(gap.share), percent(leak.naive_rows / max(total, 1)), gap.mean or "", *parts])
        header = ["feature", "rows that differ", "read the future", "mean gap", "due to the future", "to the window"]
        yield Grid(f"Naive: a group-by over the whole table, for {total:,} decisions", header, naive)

    def _score_blocks(self) -> Iterator[Block]:
        if not (self._label and (naive := self.scores)):
            if self._label:
                yield Paragraph("No model was scored: there are too few labelled rows on each side of a cut in time.")
            return
        careful, honest, metric = self.careful_scores, naive.as_of, naive.as_of.metric
        models = {"careful": careful, "naive (which also drops the windows)": naive}
        rows = [[name, own.naive.value, own.live.value] for name, own in models.items() if own]
        sample = "a sample of " if honest.sampled else ""
        title = f"{metric} for `{self._label.name}`, on {sample}{honest.rows:,} later decisions"
        yield Grid(title, ["trained on", "in testing", "in production"], [["as-of", honest.value, honest.value], *rows])
        if careful:
            labels = ["careful, in testing", "as-of (an honest model)", "careful, in production"]
            yield Bars("What the future was worth", labels, {metric: [score.value for score in careful]}, metric)


def compare(spec: FeatureSet, *, label: str | None = None, estimator: Any = None) -> Comparison:
    """Builds the table as of each decision, as a careful-looking query would, and as a plain group-by would.

    A spec that is rejected as leaky is still compared, and its findings are listed. The scores are for `label`, by
    default the first, and `estimator` is a scikit-learn model to take them with.
    """
    with started(spec, whole=True) as job:
        scored, resolved = chosen_label(job.resolved, label), job.resolved
        run = execute(job, leaks=True)
        as_of, causes = run.table(), Causes(job)
        names = [name for name, (node, _) in run.plan.written.items() if node.feature]
        hidden = [(node.name, feature(node.name)) for node in resolved.features if node.name not in names]
        every = run.table((*run.plan.program.outputs, *hidden))
        lineages = {node: resolved.lineage([node]) for node in resolved.features}
        naive = _read(run, every, NAIVE, resolved.features)
        careful = _read(run, every, CAREFUL, [node for node, own in lineages.items() if causes.of(own)])
        history = _read(run, every, ALL_HISTORY, [n for n, own in lineages.items() if any(map(_has_window, own))])
        ids = as_of.select(list(run.plan.ids))
        gaps = {name: gap for name, (_, gap) in measure_gaps(naive.select(names), as_of, ids, "naive").items()}
        early = measure_gaps(careful.select([node.name for node in lineages]), every, ids, "careful")
        leaks = {}
        for name in names:
            leaking = [n for n in lineages[resolved.by_name[name]] if not n.owner and early[n.name][1].rows]
            own = causes.of(leaking) if early[name][1].rows else []
            leaks[name] = _leak(early[name][1], own, naive[name], history[name], as_of[name])
        job.database.check_unchanged()
    naive, careful, rejected = (
        naive.select(as_of.column_names),
        careful.select(as_of.column_names),
        run.job.faults.rejected(),
    )
    return Comparison(naive, careful, as_of, gaps, leaks, run.job.findings, scored, resolved, rejected, estimator)


def _has_window(node: Node) -> bool:
    """Whether dropping its window, its decay and its rows' endings can change it."""
    if not isinstance(node, KeyedNode):
        return False
    fades = isinstance(node, LookupNode) and (node.half_life or any(base.ending for base in node.source.bases))
    return bool(node.extent.has_edges or node.extent.rows or fades)


def _read(run: Run, table: pa.Table, reading: Reading, nodes: Sequence[Node]) -> pa.Table:
    """The run's table, with these features computed under another reading."""
    if not nodes:
        return table
    values = read_as(run.job, nodes, reading, run.job.selection)
    if required := run.plan.program.required:
        labels = pa.concat_tables(run.spine.parts(required)).columns
        values = values.filter(reduce(pc.and_, map(pc.is_valid, labels)))
    return pa.table({name: (values if name in values.column_names else table)[name] for name in table.column_names})


def _leak(
    careful: Gap, causes: Sequence[Cause], naive: pa.ChunkedArray, history: pa.ChunkedArray, as_of: pa.ChunkedArray
) -> Leak:
    """`history` is all that was known, with no window. So it splits the naive gap into the future and the window.

    Numbers are split by distance. Other values, and numbers that are never both there, are split by rows.
    """
    steps = [(naive, history), (history, as_of)]
    changed = [differs(a, b) for a, b in steps]
    future, window = (float(rows.sum()) for rows in changed)
    if all(is_number(side.type) for side in (naive, history, as_of)):
        with np.errstate(invalid="ignore", over="ignore"):
            first, middle, last = map(floats, (naive, history, as_of))
            distances = np.abs(first - middle), np.abs(middle - last)
        finite = np.isfinite(distances[0]) & np.isfinite(distances[1])
        measured = np.array(
            [np.where(finite & rows, own, 0).sum() for own, rows in zip(distances, changed, strict=True)]
        )
        future, window = measured if all(measured[[bool(future), bool(window)]]) else (future, window)
    through = tuple(dict.fromkeys(cause.source for cause in causes))
    part = float(future / (future + window)) if future + window else None
    return Leak(careful, through, in_words(causes), int(changed[0].sum()), part)
