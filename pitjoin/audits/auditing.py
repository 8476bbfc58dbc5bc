"""`audit`: holds a table that someone has built against the spec. Whatever cannot be shown right is not clean."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.differences import Mask, Places, differs, pair
from pitjoin.audits.gaps import Gap
from pitjoin.audits.verdicts import Audit, Verdict
from pitjoin.builds.built import Built
from pitjoin.builds.job import Job, result_table, started
from pitjoin.findings import Finding, nearest, unusable
from pitjoin.planning.plan import Plan
from pitjoin.planning.readings import LEAKY, Reading
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import DECISION_TIME, LABEL_KNOWN_AT, Node
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.quoting import identifier
from pitjoin.storage.tables import open_table

SAMPLE = 1_000
"""How many of a column's wrong rows, and how many other rows, each mistaken reading is tried on."""
EXPLAINED = 0.9
"""The share of the wrong values that a reading must give."""
_POSITION = "\0row"


def audit(
    table: Any, spec: FeatureSet, *, columns: Mapping[str, str] | None = None, ignore: Collection[str] = ()
) -> Audit:
    """Rebuilds each column of `table` from `spec`, pairing rows on `keep` and the decision time.

    `columns` maps the spec's names to the table's, where they differ. Columns in `ignore` get no verdict.
    """
    with started(spec, whole=True) as job:
        plan, ledger = job.run_checked(leaks=True)
        plan.program = replace(plan.program, outputs=(*plan.program.outputs, *_hidden(job), (_POSITION, "row")))
        rebuilt = result_table(plan, ledger)
        ids = [name for name, (node, _) in plan.written.items() if node.kind in ("keep", "time")]
        found, names, strangers = _read(job, table, rebuilt.column_names[:-1], ids, columns or {})
        places = pair(found, rebuilt, ids, [name for name in names if name not in ids])
        unpaired = list(_unpaired(found.select(ids), rebuilt.select(ids), places))
        if not np.array_equal(places, np.arange(len(rebuilt))):
            found, rebuilt = found.filter(places >= 0), rebuilt.take(places[places >= 0])
        ignored = _ignored(ignore, [*names.values(), *strangers, *plan.written])
        judged = [name for name in names if name not in ids and not ignored & {name.lower(), names[name].lower()}]
        verdicts = _verdicts(job, found.select(judged), rebuilt, ids, complete=bool((places >= 0).all()))
        job.database.check_unchanged()
    by_column = {names[name]: verdict for name, verdict in verdicts.items()}
    absent = [name for name in plan.written if name not in (*names, LABEL_KNOWN_AT)]
    others = {name: Verdict("unverified", "the table does not have it", name) for name in absent}
    others |= {name: Verdict("unverified", "no feature explains it") for name in strangers}
    by_column |= {name: verdict for name, verdict in others.items() if name.lower() not in ignored}
    return Audit(by_column, [*job.findings, *unpaired], len(found), found, rebuilt, job.resolved, job.faults.rejected())


def _hidden(job: Job) -> list[tuple[str, str]]:
    return [
        (node.name, f"feature.{node.name}") for node in job.resolved.features if node.feature and node.feature.hidden
    ]


def _read(
    job: Job, data: Any, ours: Sequence[str], ids: Sequence[str], mapping: Mapping[str, str]
) -> tuple[pa.Table, dict[str, str], list[str]]:
    """The table under the spec's names, the table's name for each, and its other columns."""
    spelled = {name.lower(): name for name in ours}
    for name in mapping:
        if name.lower() not in spelled:
            raise unusable(f"`columns` maps `{name}`, which the spec does not make", nearest(name, ours))
    theirs = {name: name.lower() for name in ours} | {spelled[k.lower()]: v.lower() for k, v in mapping.items()}
    time = job.resolved.decisions[0].value
    times = [theirs[DECISION_TIME], *([time.column.lower()] if time and time.column else [])]
    kept = [theirs[name] for name in ids if name != DECISION_TIME]
    data = data.to_arrow() if isinstance(data, Built) else data
    table = open_table(job.database, data, "the audited table", keys=kept, clocks=times)
    present = {name.lower(): name for name in table.columns}
    if times[0] not in present and times[0] == DECISION_TIME:
        theirs[DECISION_TIME] = times[-1]
    for name in (*ids, *(spelled[name.lower()] for name in mapping)):
        if theirs[name] not in present:
            help = f"say which it is, as in columns={{{name!r}: ...}}; {nearest(theirs[name], table.columns)}"
            raise unusable(f"the audited table has no column `{theirs[name]}`", help)
    names = {name: present[lower] for name, lower in theirs.items() if lower in present}
    zone = job.spec.decisions.source.timezone
    values = (Typed(identifier(name), table.types[name]).in_seconds().in_zone(zone).sql for name in names.values())
    found = job.database.arrow(f"SELECT {', '.join(values)} FROM {table.sql}").rename_columns(list(names))
    return found, names, [name for name in table.columns if name not in names.values()]


def _ignored(ignore: Collection[str], names: Sequence[str]) -> set[str]:
    ignore = [ignore] if isinstance(ignore, str) else ignore
    for name in ignore:
        if name.lower() not in map(str.lower, names):
            raise unusable(f"`ignore` names `{name}`, which is in neither the table nor the spec", nearest(name, names))
    return {name.lower() for name in ignore}


def _unpaired(found: pa.Table, rebuilt: pa.Table, places: Places) -> Iterator[Finding]:
    missed = np.ones(len(rebuilt), np.bool_)
    missed[places[places >= 0]] = False
    sides = (
        (found.filter(places < 0), "of the table's rows match no decision", "check the ids, the time and its zone"),
        (
            rebuilt.filter(missed),
            "of the decisions have no row in the table",
            "say why with `Decisions.where`: rows dropped for what happened later are a leak too",
        ),
    )
    for rows, says, help in sides:
        if len(rows):
            samples = tuple(rows.slice(0, 3).to_pylist())
            yield Finding("unpaired-rows", f"{len(rows):,} {says}", help, count=len(rows), samples=samples)


def _verdicts(job: Job, found: pa.Table, rebuilt: pa.Table, ids: Sequence[str], complete: bool) -> dict[str, Verdict]:
    wrong = {name: differs(found[name], rebuilt[name]) for name in found.column_names}
    suspects = {
        job.resolved.by_name[name]: mask for name, mask in wrong.items() if mask.any() and name in job.resolved.by_name
    }
    readings = _readings(job, suspects, found, rebuilt[_POSITION].to_numpy())
    rejected = {node.name for node in job.faults.rejected()}
    verdicts = {}
    for name, mask in wrong.items():
        gap = Gap.between(found[name], rebuilt[name], mask, rebuilt.select(ids), "table")
        if reading := readings.get(name):
            verdicts[name] = Verdict("leak", f"{reading.name}: it matches {reading.english}", name, reading.name, gap)
        elif gap.rows:
            filled = f"; {gap.unknown:,} have a value where nothing was known" if gap.unknown else ""
            verdicts[name] = Verdict(
                "mismatch", f"{gap.rows:,} values differ, in no way that is recognised{filled}", name, gap=gap
            )
        elif name in rejected:
            verdicts[name] = Verdict("unverified", "its values match, but the feature is rejected", name, gap=gap)
        elif not (complete and len(found)):
            verdicts[name] = Verdict("unverified", "some of its rows could not be paired", name, gap=gap)
        else:
            verdicts[name] = Verdict("verified", "every value is what was known", name, gap=gap)
    return verdicts


def _readings(job: Job, suspects: Mapping[Node, Mask], found: pa.Table, positions: Places) -> dict[str, Reading]:
    """The mistake behind each suspect: one that gives its wrong values, and of those, the most of the others."""
    samples = (_spread(np.flatnonzero(mask)) for mask in suspects.values())
    rows = np.unique(np.concatenate([_spread(np.arange(len(found))), *samples]))
    rows = rows[np.argsort(positions[rows])]
    request = replace(job.request, only=tuple(positions[rows].tolist()))
    best: dict[Node, tuple[float, Reading]] = {}
    for reading in LEAKY:
        nodes = [
            node
            for node in suspects
            if best.get(node, (0,))[0] < 1 and _can_matter(reading, job.resolved.lineage([node]))
        ]
        if not nodes:
            continue
        plan = Plan(nodes, job.binding, reading, request)
        columns = [
            plan.written[node.name][1] if node.name in plan.written else f"feature.{node.name}" for node in nodes
        ]
        values = pa.concat_tables(job.runner.run(plan.program).parts(columns))
        for node, column in zip(nodes, values.columns, strict=True):
            agrees = ~differs(found[node.name].take(rows), column)
            if agrees[suspects[node][rows]].mean() >= EXPLAINED and agrees.mean() > best.get(node, (0,))[0]:
                best[node] = float(agrees.mean()), reading
    return {node.name: reading for node, (_, reading) in best.items()}


def _spread(rows: Places) -> Places:
    return rows[:: len(rows) // SAMPLE + 1]


def _can_matter(reading: Reading, nodes: Sequence[Node]) -> bool:
    """Whether each of a reading's mistakes has something to bite on, so that no simpler reading is the same."""
    reads = [read for node in nodes for read in node.reads]
    means = any(node.kind == "TargetMean" for node in nodes)
    lagged = any(node.lag for node in nodes) or any(read.timing.lag for read in reads)
    revised = any(node.source and node.source.arrival for node in nodes) or any(
        node.own_event or node.own_lag for node in nodes
    )
    revised = revised or means or any(read.timing.after_row or read.timing.undatable for read in reads)
    if reading.future:
        return not reading.windows or any(node.window for node in nodes)
    looks_up = means or any(node.source for node in nodes)
    return (reading.lags or lagged) and (not reading.today or revised) and (not reading.own_instant or looks_up)
