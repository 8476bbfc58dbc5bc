"""Which known mistake, if any, gives the wrong values of a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from pitjoin.audits.leakage.causes import Causes, in_words
from pitjoin.audits.tables.differences import Mask, Places, differs, floats, is_number, rounding
from pitjoin.builds.job import Job
from pitjoin.planning.binding import feature, spine_column
from pitjoin.planning.decisions.rows import Selection
from pitjoin.planning.plan import Plan
from pitjoin.planning.templates import aliased
from pitjoin.planning.timing.readings import AS_OF, CAREFUL, LEAKY, MISPLACED, NAIVE, Reading
from pitjoin.rules.nodes import DerivedNode, GroupNode, KeyedNode, LookupNode, Node, TargetMeanNode
from pitjoin.rules.timing import columns_of
from pitjoin.specs.quoting import identifier

SAMPLE = 1_000
"""How many of a column's wrong rows, and how many other rows, each mistaken reading is tried on."""
EXPLAINED = 0.9
"""The share of the wrong values that a reading must give."""


class Mistake(NamedTuple):
    name: str
    description: str


_WAYS_TO_AVERAGE: dict[Reading, list[tuple[Mistake | None, int]]] = {
    AS_OF: [(None, 0)],
    NAIVE: [
        (Mistake(NAIVE.name, "the mean of every label with the same key, its own and later ones included"), 0),
        (Mistake("leave-one-out", "the mean of every other label with the same key, later ones included"), -1),
    ],
    CAREFUL: [
        (Mistake("label not yet known", "the mean of the earlier labels with the same key, known or not"), 0),
        (Mistake("label not yet known", "the mean of the earlier labels with the same key, and its own"), 1),
    ],
}
"""For each reading of a target mean's labels: a mistake, and whether it adds the row's own label or takes it out."""


def read_as(job: Job, nodes: Sequence[Node], reading: Reading, selection: Selection) -> pa.Table:
    """A column for each feature, and a row for each decision of the selection."""
    plan = Plan(nodes, job.binding, reading, selection)
    columns = [plan.written[node.name][1] if node.name in plan.written else feature(node.name) for node in nodes]
    values = pa.concat_tables(job.runner.run(plan.program).parts(columns))
    return values.rename_columns([node.name for node in nodes])


def is_timed_join(node: Node) -> bool:
    """Whether it is a column that an `Enrich` looks up in a table that changes."""
    changes = isinstance(node, LookupNode) and not all(base.spec.static for base in node.source.bases)
    return changes and node.owner is not None and not isinstance(node, GroupNode)


def _can_matter(job: Job, reading: Reading, nodes: Sequence[Node]) -> bool:
    """Whether every part of the time rule that a reading ignores applies to some of `nodes`.

    If not, a simpler reading gives the same values, and is the one to name.
    """
    traced, keyed = [job.resolved.traced(node) for node in nodes], [n for n in nodes if isinstance(n, KeyedNode)]
    if reading.joins_today:
        return any(map(is_timed_join, nodes))
    if reading.shift:
        timed = [node for node in keyed if isinstance(node, LookupNode) and node.event and not node.owner]
        return any(node.extent.length or reading.shift.end != "half the window" for node in timed)
    if reading.future:
        return not reading.windows or any(node.extent.has_edges for node in keyed)
    times = (pair for lineage in traced if lineage.lookups for pair in lineage.times())
    if reading.own_day and not any(job.binding.is_daily(table, time) for table, time in times):
        return False
    lagged = any(lag.total for lineage in traced for lag, _ in lineage.lags())
    if not reading.today:
        return (reading.lags or lagged) and (not reading.own_instant or bool(keyed))
    revised = (
        any(isinstance(node, TargetMeanNode | GroupNode) or node.own_event or node.own_lag for node in nodes)
        or any(base.arrival or base.snapshot or base.commits for node in nodes for base in node.table.bases)
        or any(read.timing.masked for lineage in traced for read in lineage.reads)
    )
    return revised and (bool(keyed) if reading.own_instant else reading.lags or lagged)


@dataclass(frozen=True)
class _Sample:
    """Some paired rows, in the order of the decisions."""

    found: pa.Table
    rebuilt: pa.Table
    wrong: Mapping[Node, Mask]
    selection: Selection

    def fit(self, node: Node, mistaken: pa.ChunkedArray, *, everywhere: bool = False) -> float:
        """The share of rows that `mistaken` gives, or 0 if it does not give the wrong ones, blanks aside.

        With `everywhere`, the table must also show the mistake on the rows where that would change a value.
        """
        theirs, wrong = self.found[node.name], self.wrong[node]
        agrees = ~differs(theirs, mistaken, rounding(theirs))
        blank = mistaken.is_null().to_numpy(zero_copy_only=False)
        telling = wrong | differs(mistaken, self.rebuilt[node.name]) if everywhere else wrong
        explained = agrees[telling].mean() >= EXPLAINED or ((agrees | blank).all() and (agrees & wrong & ~blank).any())
        return float(agrees.mean()) if explained else 0.0


def mistakes(
    job: Job, suspects: Mapping[Node, Mask], found: pa.Table, rebuilt: pa.Table, positions: Places
) -> dict[str, Mistake]:
    """The mistake behind each suspect: of those that give its wrong values, the one that gives most of the others."""
    samples = (_spread(np.flatnonzero(mask)) for mask in suspects.values())
    rows = np.unique(np.concatenate([_spread(np.arange(len(found))), *samples]))
    rows = rows[np.argsort(positions[rows])]
    selection = replace(job.selection, only=tuple(positions[rows].tolist()))
    sample = _Sample(found.take(rows), rebuilt.take(rows), {n: mask[rows] for n, mask in suspects.items()}, selection)
    fits, causes = dict.fromkeys(suspects, 0.0), Causes(job)
    named: dict[str, Mistake | None] = {}
    for reading in (*LEAKY, *MISPLACED):
        nodes = [
            node for node in suspects if fits[node] < 1 and _can_matter(job, reading, job.resolved.lineage([node]))
        ]
        values = read_as(job, nodes, reading, selection) if nodes else {}
        for node in nodes:
            if (fit := sample.fit(node, values[node.name], everywhere=bool(reading.shift))) > fits[node]:
                fits[node], named[node.name] = fit, _named(reading, node, causes)
    for mean in (node for node in suspects if isinstance(node, TargetMeanNode) and fits[node] < 1):
        for mistake, means in _target_means(job, mean, sample):
            if (fit := sample.fit(mean, means)) > fits[mean]:
                fits[mean], named[mean.name] = fit, mistake
    for node in job.nodes:
        if isinstance(node, DerivedNode) and node in suspects and node.name not in named:
            inherited = next(filter(None, map(named.get, node.needs)), None)
            if inherited and _follows_from(job, node, sample):
                named[node.name] = inherited
    return {name: mistake for name, mistake in named.items() if mistake}


def _named(reading: Reading, node: Node, causes: Causes) -> Mistake:
    """Reading today's rows is several mistakes in one. It is named for those that this feature's sources allow."""
    is_several = reading.today and not (reading.future or reading.joins_today)
    own = causes.of(causes.resolved.lineage([node])) if is_several else []
    own = [cause for cause in own if cause.kind != "lag ignored" or not reading.lags]
    if not own:
        return Mistake(reading.name, reading.description)
    return Mistake(own[0].kind, f"{reading.description} ({in_words(own)})")


def _target_means(job: Job, mean: TargetMeanNode, sample: _Sample) -> Iterator[tuple[Mistake | None, pa.ChunkedArray]]:
    """The ways to average the labels with a row's key, under each likely smoothing. The honest way comes first."""
    if not is_number(sample.found[mean.name].type):
        return
    theirs = floats(sample.found[mean.name])
    totals = [f"{scope}.{total}.{mean.name}" for scope in ("own", "all") for total in ("count", "sum")]
    for reading, ways in _WAYS_TO_AVERAGE.items():
        plan = Plan([mean, mean.label], job.binding, reading, sample.selection)
        table = pa.concat_tables(job.runner.run(plan.program).parts([*totals, spine_column(mean.label)]))
        count, total, all_count, all_total, label = map(floats, table.columns)
        for mistake, own in ways:
            added = np.where(np.isnan(label) | (count + own < 0), 0, own)
            n, sum = count + added, total + added * np.nan_to_num(label)
            with np.errstate(all="ignore"):
                prior = all_total / all_count
                implied = (sum - theirs * n) / (theirs - prior)  # the weight that would give each of the table's values
                guess = float(np.median(implied[np.isfinite(implied)])) if np.isfinite(implied).any() else 0.0
                weights = [weight for weight in dict.fromkeys((mean.smoothing, round(guess), guess)) if weight > 0]
                means = [sum / n, *((sum + weight * prior) / (n + weight) for weight in weights)]
            yield from ((mistake, pa.chunked_array([pa.array(values, from_pandas=True)])) for values in means)


def _follows_from(job: Job, node: Node, sample: _Sample) -> bool:
    """Whether a `Derived` follows from the table's own columns, of which some may leak and some not."""
    binding, names, found = job.binding, columns_of(node.value), sample.found
    inputs = pa.table({name: (found if name in found.column_names else sample.rebuilt)[name] for name in names})
    typed = {feature(name): f"TRY_CAST({identifier(name)} AS {binding.types[name]})" for name in names}
    value = binding.defaulted(node, binding.derived(node)).sql
    query = f"SELECT {value} FROM (SELECT {aliased(typed)} FROM {job.database.register('inputs', inputs)})"
    try:
        return sample.fit(node, job.database.arrow(query).column(0)) > 0
    except duckdb.DataError, duckdb.BinderException, duckdb.InvalidInputException:
        return False


def _spread(rows: Places) -> Places:
    """At most `SAMPLE` of them, evenly spaced."""
    return rows[:: len(rows) // SAMPLE + 1]
