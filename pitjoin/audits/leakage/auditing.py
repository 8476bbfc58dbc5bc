"""`audit`: holds a table that someone has built against the spec. Whatever cannot be shown right is not clean."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.leakage.choosing import chosen_label
from pitjoin.audits.leakage.gaps import Gap, measure_gaps
from pitjoin.audits.leakage.mistakes import mistakes
from pitjoin.audits.leakage.verdicts import Audit, Verdict
from pitjoin.audits.tables.differences import Mask, Places, differs, pair, rounding
from pitjoin.audits.tables.parsing import is_unparsed, parsed
from pitjoin.builds.built import Built
from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, started
from pitjoin.findings import Code, Finding, nearest, unusable
from pitjoin.planning.types import Typed
from pitjoin.rules.nodes import DECISION_TIME
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.quoting import identifier
from pitjoin.storage.tables import open_table
from pitjoin.storage.text.headers import joined

_POSITION = "\0row"


def audit(
    table: Any,
    spec: FeatureSet,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    label: str | None = None,
) -> Audit:
    """Rebuilds each column of `table` from `spec`, pairing rows on `keep` and the decision time.

    `columns` maps the spec's names to the table's, where they differ. Columns in `ignore` get no verdict.
    What the leaks were worth is scored on `label`, by default the first.
    """
    with started(spec, whole=True) as job:
        scored = chosen_label(job.resolved, label)
        run = execute(job, leaks=True)
        job, plan = run.job, run.plan
        rebuilt = run.table((*plan.program.outputs, *_hidden(job), (_POSITION, "row")))
        ids = list(plan.ids)
        found, names, extra = _read(job, table, rebuilt.column_names[:-1], ids, columns or {})
        found = pa.table({name: parsed(found[name], rebuilt[name].type) for name in names})
        places = pair(found, rebuilt, ids, [name for name in names if name not in ids])
        unpaired = list(_unpaired(found.select(ids), rebuilt.select(ids), places))
        if not np.array_equal(places, np.arange(len(rebuilt))):
            found, rebuilt = found.filter(places >= 0), rebuilt.take(places[places >= 0])
        ignored = _ignored(ignore, [*names.values(), *extra, *plan.written])
        by_spec_name = ignored.difference(map(str.lower, (*names.values(), *extra)))
        ignored |= {theirs.lower() for name, theirs in names.items() if name.lower() in by_spec_name}
        judged = [name for name in names if name not in ids and names[name].lower() not in ignored]
        verdicts = _verdicts(job, found.select(judged), rebuilt, ids, complete=bool((places >= 0).all()))
        job.database.check_unchanged()
    by_column = {names[name]: verdict for name, verdict in verdicts.items()}
    absent = [name for name in plan.written if name not in (*names, *(label.known_at for label in job.resolved.labels))]
    others = {name: Verdict("unverified", "the table does not have it", name) for name in absent}
    others |= {name: Verdict("unverified", "no feature explains it") for name in extra}
    by_column |= {name: verdict for name, verdict in others.items() if name.lower() not in ignored}
    findings = [*job.findings, *unpaired]
    return Audit(by_column, findings, len(found), found, rebuilt, scored, job.resolved, job.faults.rejected())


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
    time = job.resolved.time.value
    times = [theirs[DECISION_TIME], *([time.column.lower()] if time and time.column else [])]
    texts = [name for name in ours if job.binding.types.get(name) == "VARCHAR"]
    kept = [theirs[name] for name in (*ids, *texts) if name != DECISION_TIME]
    data = data.to_arrow() if isinstance(data, Built) else data
    table = open_table(job.database, data, "the audited table", keys=kept, clocks=times, named=theirs.values())
    present = {name.lower(): name for name in table.columns}
    if times[0] not in present and times[0] == DECISION_TIME and times[-1] in present:
        theirs[DECISION_TIME] = times[-1]
    for name in (*ids, *(spelled[name.lower()] for name in mapping)):
        if theirs[name] not in present:
            help = f"say which it is, as in columns={{{name!r}: ...}}; {nearest(theirs[name], table.columns)}"
            raise unusable(f"the audited table has no column `{theirs[name]}`", help)
    names = {name: present[lower] for name, lower in theirs.items() if lower in present}
    zone = job.resolved.zone
    values = (Typed(identifier(name), table.types[name]).in_seconds().in_zone(zone).sql for name in names.values())
    found = job.database.arrow(f"SELECT {', '.join(values)} FROM {table.sql}").rename_columns(list(names))
    return found, names, [name for name in table.columns if name not in names.values()]


def _ignored(ignore: Collection[str], names: Sequence[str]) -> set[str]:
    """The names in `ignore`, in lower case. Raises for one that is not among `names`."""
    ignore = [ignore] if isinstance(ignore, str) else ignore
    known = set(map(str.lower, names))
    spelled = {name: name.lower() if name.lower() in known else joined(name) for name in ignore}
    for name, lower in spelled.items():
        if lower not in known:
            raise unusable(f"`ignore` names `{name}`, which is in neither the table nor the spec", nearest(name, names))
    return set(spelled.values())


def _unpaired(found: pa.Table, rebuilt: pa.Table, places: Places) -> Iterator[Finding]:
    """A finding for the rows on each side that have no partner on the other."""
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
            yield Finding(Code.UNPAIRED_ROWS, f"{len(rows):,} {says}", help, count=len(rows), samples=samples)


def _verdicts(job: Job, found: pa.Table, rebuilt: pa.Table, ids: Sequence[str], complete: bool) -> dict[str, Verdict]:
    gaps = measure_gaps(found, rebuilt, rebuilt.select(ids), "table")
    beyond_rounding = {}
    for name, (wrong, gap) in gaps.items():
        slack = rounding(found[name]) if gap.rows else 0
        beyond_rounding[name] = differs(found[name], rebuilt[name], slack) if slack else wrong
    features = job.resolved.by_name
    suspects = {features[name]: mask for name, mask in beyond_rounding.items() if mask.any() and name in features}
    readings = mistakes(job, suspects, found, rebuilt, rebuilt[_POSITION].to_numpy())
    rejected = {node.name for node in job.faults.rejected()}
    verdicts = {}
    for name, (_, gap) in gaps.items():
        if reading := readings.get(name):
            verdicts[name] = Verdict(
                "leak", f"{reading.name}: it matches {reading.description}", name, reading.name, gap
            )
        elif gap.rows and is_unparsed(found[name], rebuilt[name].type):
            why = f"the types differ: it is text, and not all of it reads as {rebuilt[name].type}"
            verdicts[name] = Verdict("mismatch", why, name, gap=gap)
        elif gap.rows:
            verdicts[name] = Verdict(
                "mismatch", _how(gap, beyond_rounding[name], is_feature=name in features), name, gap=gap
            )
        elif name in rejected:
            verdicts[name] = Verdict("unverified", "its values match, but the feature is rejected", name, gap=gap)
        elif not (complete and len(found)):
            why = "it has no rows" if complete else "some of its rows could not be paired"
            verdicts[name] = Verdict("unverified", why, name, gap=gap)
        else:
            verdicts[name] = Verdict("verified", "every value is what was known", name, gap=gap)
    return verdicts


def _how(gap: Gap, beyond_rounding: Mask, *, is_feature: bool) -> str:
    count = f"{gap.rows:,} {'value differs' if gap.rows == 1 else 'values differ'}"
    if not beyond_rounding.any():
        return f"{count}, by no more than the table's own rounding"
    if gap.unknown == gap.rows:
        advice = "if blanks were filled in, give the feature that `default`" if is_feature else "unknown is not zero"
        return f"{count}, all where nothing was known; {advice}"
    filled = f"; {gap.unknown:,} where nothing was known" if gap.unknown else ""
    return f"{count}, in no way that is recognised{filled}"
