"""`explain`: the rows behind one value, and those that were withheld from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import pyarrow as pa

from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, started
from pitjoin.findings import Finding, errors, nearest, unusable
from pitjoin.planning.binding import column, spine_column
from pitjoin.planning.decisions.labels import known_column, observed
from pitjoin.planning.plan import Plan
from pitjoin.planning.readings import AS_OF
from pitjoin.planning.reasons import USED, label_reasons_query, reasons_query
from pitjoin.planning.steps import ALWAYS, NEVER, Lookup
from pitjoin.planning.templates import all_of, fill
from pitjoin.reports.blocks import Block, Findings, Grid, Heading, Paragraph
from pitjoin.reports.report import Report
from pitjoin.rules.descriptions import define, when_written
from pitjoin.rules.nodes import DerivedNode, KeyedNode, LabelBase, LabelNode, LatestNode, LookupNode, Node
from pitjoin.rules.timing import columns_of
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.quoting import literal

SHOWN = 8
DEEPEST = 10
MOST_COLUMNS = 10
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Withheld:
    reason: str
    row: Row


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
    prior: float | None = None
    """For a `TargetMean`, the mean of all the labels known, whatever their key."""
    inputs: Sequence["Explanation"] = ()
    """The features that it builds on."""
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
        if self.why_null:
            yield Paragraph(f"It has no value because {self.why_null}.")
        for reason, count in self.counts.items():
            rows = (self.used if reason == USED else [each.row for each in self.withheld if each.reason == reason])[
                :SHOWN
            ]
            title = f"{'Used' if reason == USED else f'Withheld, {reason}'}: {count:,} row{'s' * (count != 1)}"
            nearest_few = f", of which the nearest {len(rows)}" if count > len(rows) else ""
            yield Grid(title + nearest_few, list(rows[0]) if rows else [], [list(row.values()) for row in rows])
        for below in self.inputs:
            yield Heading(f"It builds on `{below.feature}`")
            yield from below.blocks()

    def summary(self) -> dict[str, Any]:
        return {**vars(self), "inputs": [below.summary() for below in self.inputs]}


def explain(spec: FeatureSet, feature: str, row: int | Row = 0, *, limit: int = 1000) -> Explanation:
    """`row` is a position in the built table, or values of its `keep` columns and `decision_time`.

    At most `limit` rows are listed for each reason.
    """
    with started(spec, whole=True) as job:
        run = execute(job, leaks=True)
        job = run.job
        nodes = {node.name.lower(): node for node in (*job.resolved.features, *job.resolved.labels)}
        if feature.lower() not in nodes:
            raise unusable(
                f"`{spec.name}` has no feature `{feature}`", nearest(feature, (n.name for n in nodes.values()))
            )
        table = run.table((*run.plan.ids.items(), ("", "row")))
        *decision, (_, position) = table.slice(_choose(job, table, row), 1).to_pylist()[0].items()
        one = Plan([nodes[feature.lower()]], job.binding, AS_OF, replace(job.selection, only=(position,)))
        explainer = _Explainer(job, one, dict(decision), max(limit, 1))
        return replace(explainer.of(nodes[feature.lower()], 0), findings=job.findings)


def _choose(job: Job, table: pa.Table, row: int | Row) -> int:
    if not isinstance(row, Mapping | Integral) or row == {}:
        raise unusable(f"{row!r:.60} does not choose a row", 'give a position, or kept values as in {"id": 7}')
    if not isinstance(row, Mapping):
        if not -len(table) <= row < len(table):
            raise unusable(f"there is no row {row}: the table has {len(table):,}", "positions count from 0")
        return int(row) % len(table)
    names = {name.lower(): f"c{index}" for index, name in enumerate(table.column_names[:-1])}
    for name in row:
        if name.lower() not in names:
            raise unusable(f"`{name}` is not a kept column", nearest(name, table.column_names[:-1]))
    ids = job.database.register("ids", table.drop_columns("").rename_columns(list(names.values())))
    types = job.database.types(f"FROM {ids}")
    wanted = {names[name.lower()]: "NULL" if value is None else literal(str(value)) for name, value in row.items()}
    same = all_of(
        f"{name} IS NULL" if value == "NULL" else f"{name} = TRY_CAST({value} AS {types[name]})"
        for name, value in wanted.items()
    )
    whole = (name for name, value in wanted.items() if value != "NULL" and types[name].endswith(("INT", "INTEGER")))
    same = all_of([same, *(f"TRY_CAST({wanted[name]} AS DOUBLE) % 1 = 0" for name in whole)])  # a cast would round
    found = job.database.rows(
        f"SELECT place FROM (SELECT *, row_number() OVER () - 1 AS place FROM {ids}) WHERE {same}"
    )
    if len(found) != 1:
        given, some = (
            ", ".join(f"{name} {value}" for name, value in row.items()),
            ", ".join(str(n) for (n,) in found[:5]),
        )
        help = f"add `decision_time`, or choose by position: {some}" if found else "check the values"
        raise unusable(f"{len(found) or 'no'} rows have {given}", help)
    return int(found[0][0])


class _Explainer:
    def __init__(self, job: Job, plan: Plan, decision: Row, limit: int) -> None:
        self.job, self.plan, self.decision, self.limit = job, plan, decision, limit
        spine = job.runner.run(plan.program)
        self.row = pa.concat_tables(spine.parts(spine.names))
        self.values = self.row.to_pylist()[0]
        self._seen: set[Node] = set()

    def of(self, node: Node, depth: int) -> Explanation:
        resolved, name = self.job.resolved, spine_column(node)
        below = [
            other for other in resolved.under(node) if not other.owner and other not in self._seen and depth < DEEPEST
        ]
        self._seen.update(below)
        value = self.values[self.plan.written.get(node.name, (node, name))[1]]
        explained = Explanation(node.name, self.decision, value, define(node, resolved))
        lookup = self._lookup(node)
        explained = self._with_rows(explained, node, lookup) if lookup else self._with_own_row(explained, node)
        if known := self.values.get(f"all.count.{node.name}"):
            explained = replace(explained, prior=self.values[f"all.sum.{node.name}"] / known)
        default = node.feature.default if node.feature else None
        if None in (value, self.values.get(f"measure.{name}", value)) or (value == default and not explained.used):
            explained = replace(explained, why_null=self._why_null(node, explained, lookup))
        return replace(explained, inputs=[self.of(other, depth + 1) for other in below])

    def _lookup(self, node: Node) -> Lookup | None:
        own = next((lookup for measures, lookup in self.plan.stage.lookups if node in measures.of), None)
        return own or self.plan.label_lookups.get(node)

    def _with_rows(self, explained: Explanation, node: Node, lookup: Lookup) -> Explanation:
        database, ticks, t = self.job.database, self.job.binding.ticks, self.values["t"]
        keys = self.row.select(["t", *lookup.keys]).rename_columns(
            ["ours", *(f"ours_{i}" for i in range(len(lookup.keys)))]
        )
        database.register("decision", keys)
        measures = next((measures for measures, own in self.plan.stage.lookups if own is lookup), None)
        bounds = (measures.of[node] if measures and isinstance(node, LookupNode) else lookup.measures)[0].bounds
        at = self.values[lookup.at]
        start = self.values[bounds.start] if bounds.start else ALWAYS if bounds.reach is None else at - bounds.reach
        if measures and isinstance(node, LookupNode):
            table, lineage = node.source, self.job.resolved.traced(node)
            own = [*columns_of(*(part for base in table.bases for part in base.record))]
            own += [read.column for read in lineage.reads if not read.on_row]
            own += columns_of(*(time for source, time in lineage.times() if source is table))
            others = [name for name in self.job.binding.columns[table] if name not in own]
            shown = tuple(dict.fromkeys((*others[: max(MOST_COLUMNS - len(set(own)), 0)], *own)))
            end = self.values[bounds.end] if bounds.end and node not in measures.waits else NEVER
            query = reasons_query(measures.facts, node, at if measures.ahead is None else NEVER, (start, end), shown)
        else:
            query = label_reasons_query(lookup.facts, len(lookup.keys), t, start, ticks.timestamp("event").sql)
        newest = ", ".join(f"{name} DESC NULLS LAST" for name in lookup.order)
        one = literal(isinstance(node, LatestNode))
        query = fill("nearest", reasons=query, newest=newest, one_is_used=one, t=f"({t})", limit=self.limit)
        rows = database.arrow(query).to_pylist()
        found = [Withheld(r["reason"], {n.removeprefix("row."): v for n, v in list(r.items())[2:]}) for r in rows]
        return replace(
            explained,
            used=[each.row for each in found if each.reason == USED],
            withheld=[each for each in found if each.reason != USED],
            counts={r["reason"]: r["total"] for r in rows},
        )

    def _with_own_row(self, explained: Explanation, node: Node) -> Explanation:
        if isinstance(node, DerivedNode):
            return explained
        rows, read = self.plan.rows, node.columns if isinstance(node, LabelNode) else columns_of(node.value)
        render = rows.label_column(node) if isinstance(node, LabelNode) else column
        known = "true" if node.is_label else all_of(rows.known(name, node) for name in read)
        times = (time for _, time in self.job.resolved.traced(node).times())
        shown = dict.fromkeys(name for name in (*read, *columns_of(*times)) if name in read or name in rows.columns)
        query = rows.query({"known": known, **{f"row.{name}": render(name) for name in shown}}, [rows.chosen])
        is_known, *values = self.job.database.arrow(query).to_pylist()[0].values()
        row = dict(zip(shown, values, strict=True))
        if is_known:
            return replace(explained, used=[row], counts={USED: 1})
        return replace(explained, withheld=[Withheld("not yet known", row)], counts={"not yet known": 1})

    def _why_null(self, node: Node, explained: Explanation, lookup: Lookup | None) -> str | None:
        if isinstance(node, LabelBase) and self._is_censored(node):
            return f"it is known only after the data ends, at {node.spec.observed_until}"
        reads = self.job.resolved.reads(node)
        if isinstance(node, DerivedNode):
            blank = [f"`{name}`" for name in node.needs if self.values[f"feature.{name}"] is None]
            if explained.value is not None and not blank:
                return None
            return (
                f"it builds on {', '.join(blank)}, which has none"
                if blank
                else "the result is NULL, infinite or not a number"
            )
        if lookup is None:
            unwritten = ", ".join(
                f"`{read.column}` is written {when_written(read.source, read.column, node.own_lag)}" for read in reads
            )
            return f"{unwritten}, which had not come" if explained.withheld else "the row itself holds none"
        if blank := [
            f"`{key.decision.expression.text}`"
            for key, name in zip(node.keys if isinstance(node, KeyedNode) else (), lookup.keys, strict=True)
            if self.values[name] is None
        ]:
            return f"the decision's {', '.join(blank)} is NULL, which matches nothing"
        if not explained.counts:
            return f"no row of `{node.table.name}` has this key"
        if not explained.used:
            return "every row with this key is withheld: " + ", ".join(
                f"{n:,} {why}" for why, n in explained.counts.items()
            )
        if isinstance(node, LatestNode):
            late = [read for read in reads if read.purpose == "value" and read.timing.after_row]
            clocks = (f"; `{r.column}` is written {when_written(r.source, r.column, node.lag)}" for r in late)
            return f"the newest row held none at the decision{''.join(clocks)}"
        return "the rows used are too few, or too alike, to give one"

    def _is_censored(self, label: LabelBase) -> bool:
        known = str(self.values[known_column(label)])
        return bool(self.job.database.value(f"SELECT NOT ({observed(self.job.binding, label, known)})"))
