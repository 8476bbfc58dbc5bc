"""Turns what the runs showed into changed columns and findings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.callers import DECISIONS, Function
from pitjoin.audits.probe.histories import SourceHistory
from pitjoin.audits.probe.outside import MANY_VALUES, Outside, column_names, has_times, is_collection
from pitjoin.audits.probe.report import Change
from pitjoin.audits.probe.tracing import LeakTracer
from pitjoin.audits.probe.trials import ROWS, Trial, Trials
from pitjoin.audits.tables.differences import Mask
from pitjoin.findings import Code, Finding
from pitjoin.rules.nodes import DECISION_TIME

_USE_ARGUMENTS = (
    "read every table from the function's parameters; declare it as a `Source`, `static` if it never changes"
)


def leaks(trials: Trials, done: Sequence[Trial], tracer: LeakTracer) -> tuple[dict[str, Change], list[Finding]]:
    """Each leak is traced at one cut, starting with the cut that shows the most."""
    shown = [(trial, _leaks_in(trials, trial)) for trial in done]
    evidence: dict[str, Trial] = {}
    while any(changed.keys() - evidence.keys() for _, changed in shown):
        trial, changed = max(shown, key=lambda each: len(each[1].keys() - evidence.keys()))
        tracer.trace(trial.cut, new := {name: rows for name, rows in changed.items() if name not in evidence})
        evidence |= dict.fromkeys(new, trial)
    changes, findings = {}, []
    for name, trial in evidence.items():
        count = int(np.any([changed[name] for _, changed in shown if name in changed], axis=0).sum())
        source, column = tracer.found.get(name, (None, None))
        if name == ROWS:
            findings.append(_survivorship(trials, trial, count, ".".join(filter(None, (source, column)))))
        else:
            decision, whole, as_of = trial.difference.examples[name]
            cut_at = _row(trials, trial.cut.decision)[DECISION_TIME]
            example = {"row": _row(trials, decision), "whole": whole, "as_of": as_of, "cut_at": cut_at}
            changes[name] = Change(count, example=example, source=source, column=column)
    return changes, findings


def failures(trials: Trials, succeeded: int) -> Iterator[Finding]:
    """They are only warnings if most runs succeeded."""
    severe = trials.failures.total() >= succeeded
    help = "it must cope with little history, and with NULL in what is not yet written"
    for detail, count in trials.failures.most_common(3):
        says = f"the code fails on the sources as they stood at {count} of the cuts: {detail}"
        yield Finding(Code.PROBE_FAILED, says, help, "error" if severe else "warning", count=count)


def ignored_inputs(
    trials: Trials, done: Sequence[Trial], outside: Outside, keys: Mapping[str, Collection[str]]
) -> Iterator[Finding]:
    """Data from outside is an error if it is dated or looks made from a source. A small lookup table is a warning."""
    histories = trials.cutter.histories.values()
    timed, static = [h for h in histories if h.is_timed], [h.source.spec.data for h in histories if not h.is_timed]
    proved = False
    for how, table in outside.items():
        if any(table is data for data in static):
            continue
        like = next((h for h in timed if _is_made_from(table, h, keys[h.source.name])), None)
        if is_collection(table) and not like:
            continue
        says = f"the function reads {how}, which it was not given and which cannot be cut back"
        says += f"; it may be made from `{like.source.name}`" if like else ""
        is_error = like is not None or isinstance(table, Path) or has_times(table)
        yield Finding(Code.INPUT_IGNORED, says, _USE_ARGUMENTS, "error" if is_error else "warning")
        proved |= is_error
    reads = trials.caller.reads
    shortened = not reads or DECISIONS in reads or any(not rows.all() for t in done for rows in t.tables.rows.values())
    early = any(not trial.tables.comparable.all() for trial in done)
    unmoved = all(trial.is_whole for trial in done if trial.cut.falsified is None)
    if isinstance(trials.caller, Function) and shortened and early and unmoved and not proved:
        says = "the function gives the same result however far its frames are cut back, so it does not use them"
        yield Finding(Code.INPUT_IGNORED, says, _USE_ARGUMENTS)


def _is_made_from(table: Any, history: SourceHistory, keys: Collection[str]) -> bool:
    """Whether it has two of the source's columns, or one that may be a key, or a value for each of its rows."""
    varied = [name for name, ranks in history.ranks.items() if len(np.unique(ranks)) >= MANY_VALUES]
    varied = [name for name in varied if not pa.types.is_nested(history.table[name].type)]
    if is_collection(table):
        some = {value for value in islice(table, MANY_VALUES) if isinstance(value, str | int | np.integer)}
        shared_values = (len(some.intersection(history.table[name].to_pylist())) for name in varied)
        return len(table) == len(history.table) or any(count > 0.9 * MANY_VALUES for count in shared_values)
    shared = (column_names(table) or set()) & {name.lower() for name in history.table.column_names}
    return len(shared) > 1 or not shared.isdisjoint(map(str.lower, (*keys, *varied)))


def _leaks_in(trials: Trials, trial: Trial) -> dict[str, Mask]:
    rows = trials.needing_future(trial)
    return {**trial.difference.changed, **({ROWS: rows} if rows.any() else {})}


def _survivorship(trials: Trials, trial: Trial, count: int, through: str) -> Finding:
    decision, difference = int(np.flatnonzero(trials.needing_future(trial))[-1]), trial.difference
    if difference.multiplied[decision]:
        how, help = "has more or fewer rows when the future is hidden", "look for a join with no bound in time"
    else:
        how = f"has a row only when the future is {'hidden' if difference.added[decision] else 'visible'}"
        help = "choose rows by what was known at the decision; if they wait for a label, declare that label in the spec"
    says = f"the future decides which rows are in the result, for {count:,} of the decisions; this one {how}"
    path = (through,) if through else ()
    return Finding(Code.ROW_NEEDS_FUTURE, says, help, path=path, count=count, samples=(_row(trials, decision),))


def _row(trials: Trials, decision: int) -> dict[str, Any]:
    return dict(trials.cutter.decisions.ids.slice(decision, 1).to_pylist()[0])
