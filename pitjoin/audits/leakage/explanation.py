"""`explain`: the rows behind one value, and those that were withheld from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from pitjoin.audits.leakage.choosing import chosen_decision
from pitjoin.audits.leakage.tracing import Row, TracedRows, Tracer, Withheld
from pitjoin.builds.execution import Run, execute
from pitjoin.builds.job import started
from pitjoin.findings import Code, Finding, PitjoinError, errors, nearest, unusable
from pitjoin.planning.binding import column, spine_column
from pitjoin.planning.decisions.labels import known_column, observed
from pitjoin.planning.reasons import NOT_YET_KNOWN, USED
from pitjoin.planning.steps import Lookup
from pitjoin.planning.templates import all_of
from pitjoin.planning.timing.ticks import NEVER
from pitjoin.reports.blocks import Block, Findings, Grid, Heading, Paragraph
from pitjoin.reports.report import Report
from pitjoin.rules.descriptions import define, when_written
from pitjoin.rules.nodes import (
    DerivedNode,
    KeyedNode,
    LabelBase,
    LabelNode,
    LatestNode,
    LookupNode,
    Node,
    TargetMeanNode,
)
from pitjoin.rules.timing import columns_of
from pitjoin.specs.feature_set import FeatureSet

SHOWN = 8
DEEPEST = 10
_OF_ALL_DECISIONS = {Code.NEVER_KNOWN, Code.ALL_BLANK, Code.NO_KEY_MATCHES, Code.NO_ROW_MATCHES}
"""Findings that say that something holds on every row, which one row cannot show."""


@dataclass(frozen=True, repr=False)
class Explanation(Report):
    feature: str
    decision: Row
    """The row's `keep` values and decision time."""
    value: Any
    definition: str
    why_null: str | None = None
    """Why there was no value, even if a default then took its place."""
    used: Sequence[Row] = ()
    withheld: Sequence[Withheld] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    """How many rows there are for each reason. `used` and `withheld` hold only those nearest the decision."""
    tables: Sequence[TracedRows] = ()
    """Where the used rows are those of a made table: the rows that make them, table by table, down to the sources."""
    prior: float | None = None
    """For a `TargetMean`, the mean of all the labels known, whatever their key."""
    known_at: Any = None
    """For a label, when it became known."""
    inputs: Sequence[Explanation] = ()
    """The features or labels that it builds on."""
    findings: Sequence[Finding] = ()

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    @property
    def title(self) -> str:
        return f"`{self.feature}` for " + ", ".join(f"{name} {value}" for name, value in self.decision.items())

    def blocks(self) -> Iterator[Block]:
        yield Findings(self.findings)
        yield Paragraph(f"{self.feature} = {'NULL' if self.value is None else self.value}")
        yield Paragraph(self.definition)
        if self.prior is not None:
            yield Paragraph(f"The mean of all the labels known by then is {self.prior}.")
        if self.known_at is not None:
            yield Paragraph(f"It is known at {self.known_at}.")
        if self.why_null:
            yield Paragraph(f"It has no value because {self.why_null}.")
        yield from _grids(self)
        for rows in self.tables:
            yield Heading(f"`{rows.behind}` comes from `{rows.table}`")
            yield Paragraph(rows.definition + ("" if rows.complete else " Only the nearest rows above are followed."))
            yield from _grids(rows)
        for below in self.inputs:
            yield Heading(f"It builds on `{below.feature}`")
            yield from below.blocks()

    def summary(self) -> dict[str, Any]:
        return {**vars(self), "inputs": [below.summary() for below in self.inputs]}


def _grids(listed: Explanation | TracedRows) -> Iterator[Grid]:
    for reason, count in listed.counts.items():
        rows = listed.used if reason == USED else [each.row for each in listed.withheld if each.reason == reason]
        title = f"{'Used' if reason == USED else f'Withheld, {reason}'}: {count:,} {'row' if count == 1 else 'rows'}"
        cells = [list(row.values()) for row in rows[:SHOWN]]
        nearest_few = f", of which the nearest {len(cells)}" if count > len(cells) else ""
        yield Grid(title + nearest_few, list(rows[0]), cells, verbatim=True)


def explain(spec: FeatureSet, feature: str, row: int | Row = 0, *, limit: int = 1000) -> Explanation:
    """Computes one feature or label for one decision, and lists at most `limit` rows for each reason.

    `row` is a position in the built table, or values of its `keep` columns and `decision_time`.
    """
    if not isinstance(feature, str):
        raise unusable(f"{feature!r:.60} is not the name of a feature", "give the name first, and then the row")
    with started(spec, whole=True) as job:
        if job.faults.broken:
            raise PitjoinError(job.findings)
        columns = (*job.resolved.features, *job.resolved.labels)
        node = next((node for node in columns if node.name.lower() == feature.lower()), None)
        if node is None:
            raise unusable(f"`{spec.name}` has no feature `{feature}`", nearest(feature, (n.name for n in columns)))
        position, decision = chosen_decision(job, row)
        selection = replace(job.selection, only=(position,), identified=True)
        others = frozenset(columns).difference(job.resolved.lineage([node]))
        run = execute(replace(job, selection=selection, skipped=others), leaks=True)
        explained = _Explainer(run, decision, max(limit, 1)).of(node, 0)
        job.database.check_unchanged()
    return replace(explained, findings=[each for each in run.job.findings if each.code not in _OF_ALL_DECISIONS])


class _Explainer:
    """Explains the columns of a run for one decision."""

    def __init__(self, run: Run, decision: Row, limit: int) -> None:
        self.job, self.plan, self.decision = run.job, run.plan, decision
        spine = pa.concat_tables(run.spine.parts(run.spine.names))
        self.values = spine.to_pylist()[0]
        self.tracer = Tracer(self.job, self.plan, self.job.database.register("decision", spine), limit)
        self._seen: set[Node] = set()

    def of(self, node: Node, depth: int) -> Explanation:
        resolved, name = self.job.resolved, spine_column(node)
        below = [n for n in resolved.under(node) if not n.owner and n not in self._seen and depth < DEEPEST]
        self._seen.update(below)
        value = self.values[self.plan.written.get(node.name, (node, name))[1]]
        lookup, (rows, *tables) = self._rows(node)
        explained = Explanation(
            node.name,
            self.decision,
            value,
            define(node, resolved),
            used=rows.used,
            withheld=rows.withheld,
            counts=rows.counts,
            tables=tables,
            known_at=self._known_at(node),
            inputs=[self.of(other, depth + 1) for other in below],
        )
        if known := self.values.get(f"all.count.{node.name}"):
            explained = replace(explained, prior=self.values[f"all.sum.{node.name}"] / known)
        default = node.feature.default if node.feature else None
        if None in (value, self.values.get(f"measure.{name}", value)) or (value == default and not explained.used):
            explained = replace(explained, why_null=self._why_null(node, explained, lookup))
        return explained

    def _rows(self, node: Node) -> tuple[Lookup | None, list[TracedRows]]:
        """The lookup behind a node, if it has one; its rows; and those of the tables under them."""
        if isinstance(node, TargetMeanNode):
            lookup = self.plan.label_lookups[node]
            return lookup, [self.tracer.earlier_labels(node, lookup)]
        if isinstance(node, LookupNode):
            measures, lookup = next(pair for pair in self.plan.stage.lookups if node in pair[0].of)
            return lookup, self.tracer.looked_up(node, measures, lookup)
        read = () if isinstance(node, DerivedNode) else columns_of(*(use.expression for use in node.uses()))
        if not read:
            return None, [TracedRows(node.row.name)]
        return None, [self._own_row(node, read), *self.tracer.under_own_row(node)]

    def _own_row(self, node: Node, read: Sequence[str]) -> TracedRows:
        rows = self.plan.rows
        render = rows.label_column(node) if isinstance(node, LabelNode) else column
        known = "true" if node.is_label else all_of(rows.known(name, node) for name in read)
        times = columns_of(*(time for table, time in self.job.resolved.traced(node).times() if table is node.row))
        shown = dict.fromkeys(name for name in (*read, *times) if name in read or name in rows.columns)
        query = rows.query({"known": known, **{f"row.{name}": render(name) for name in shown}}, [rows.chosen])
        is_known, *values = self.job.database.arrow(query).to_pylist()[0].values()
        row = dict(zip(shown, values, strict=True))
        if is_known:
            return TracedRows(node.row.name, used=[row], counts={USED: 1})
        return TracedRows(node.row.name, withheld=[Withheld(NOT_YET_KNOWN, row)], counts={NOT_YET_KNOWN: 1})

    def _known_at(self, node: Node) -> Any:
        if not (isinstance(node, LabelBase) and self.job.resolved.has_clock(node)):
            return None
        time = self.job.binding.ticks.timestamp(f"nullif({self.values[known_column(node)]}::BIGINT, {NEVER})")
        return self.job.database.arrow(f"SELECT {time.sql}")[0][0].as_py()

    def _why_null(self, node: Node, explained: Explanation, lookup: Lookup | None) -> str | None:
        if isinstance(node, LabelBase) and self._is_censored(node):
            return f"it is known only after the data ends, at {node.spec.observed_until}"
        if lookup and isinstance(node, KeyedNode):
            return self._why_none_found(node, explained, lookup)
        if isinstance(node, DerivedNode) or (isinstance(node, LabelNode) and node.inputs):
            inputs = (other for other in self.job.resolved.under(node) if not other.owner)
            if blank := ", ".join(f"`{n.name}`" for n in inputs if self.values[spine_column(n)] is None):
                return f"it builds on {blank}, which has none"
            return "the result is NULL, infinite or not a number" if explained.value is None else None
        if not explained.withheld:
            return "the row itself holds none"
        if any(isinstance(other, LookupNode) for other in self.job.resolved.traced(node).made):
            return "a column that is looked up for the row is final only after the decision"
        reads = self.job.resolved.reads(node)
        clocks = (f"`{r.column}` is written {when_written(r.source, r.column, node.own_lag)}" for r in reads)
        return f"{', '.join(clocks)}, which had not come"

    def _why_none_found(self, node: KeyedNode, explained: Explanation, lookup: Lookup) -> str:
        keys = zip(node.keys, lookup.keys, strict=True)
        if blank := [f"`{key.decision.expression.text}`" for key, name in keys if self.values[name] is None]:
            return f"the decision's {', '.join(blank)} is NULL, which matches nothing"
        if not explained.counts:
            return f"no row of `{node.table.name}` has this key"
        if not explained.used:
            tally = ", ".join(f"{count:,} {reason}" for reason, count in explained.counts.items())
            return f"every row with this key is withheld: {tally}"
        if not isinstance(node, LatestNode):
            return "the rows used are too few, or too alike, to give one"
        late = [read for read in self.job.resolved.reads(node) if read.purpose == "value" and read.timing.after_row]
        clocks = (f"; `{r.column}` is written {when_written(r.source, r.column, node.lag)}" for r in late)
        which = "the row used" if node.aggregate and node.aggregate.parameter else "the newest row"
        return f"{which} held none at the decision{''.join(clocks)}"

    def _is_censored(self, label: LabelBase) -> bool:
        known = str(self.values[known_column(label)])
        return bool(self.job.database.value(f"SELECT NOT ({observed(self.job.binding, label, known)})"))
