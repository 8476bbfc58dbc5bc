"""`probe`: runs a user's own code with and without the future, and reports what changes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe import sensitivity, targets, verdicts
from pitjoin.audits.probe.callers import INDEX, FeatureCode, Function, Query, caller
from pitjoin.audits.probe.cuts import Cut, Cutter, Padding
from pitjoin.audits.probe.histories import DecisionTable, label_sources, load_history
from pitjoin.audits.probe.links import Link, links
from pitjoin.audits.probe.report import Change, Probe
from pitjoin.audits.probe.results import whole_result
from pitjoin.audits.probe.tracing import Tracer
from pitjoin.audits.probe.trials import Trial, Trials
from pitjoin.builds.execution import execute
from pitjoin.builds.job import Job, started
from pitjoin.findings import Code, PitjoinError, unusable
from pitjoin.rules.nodes import LABEL_KNOWN_AT
from pitjoin.specs.feature_set import FeatureSet, checked
from pitjoin.specs.features import Window
from pitjoin.specs.sources import Source

_ABOUT_TABLES = (
    Code.MISSING_LAG,
    Code.HISTORY_LOST,
    Code.DECIDED_ON_FUTURE,
    Code.AMBIGUOUS_GRAIN,
    Code.AMBIGUOUS_END,
)
"""The findings that leave it unclear what a source held. The rest are about features that the code does not use."""
_MOST_TRACING_RUNS = 24
_UNPADDED_EVERY = 6
"""Padding could hide a leak of its own, such as the time until the data ends, so one cut in this many has none."""


def probe(
    code: FeatureCode,
    spec: FeatureSet,
    *,
    samples: int = 36,
    sources: Sequence[Source] = (),
    ignore: Collection[str] = (),
) -> Probe:
    """Runs `code` on the spec's whole sources, then on the sources cut back to each of `samples` times.

    A function takes pandas or Polars frames in parameters named for the sources, and a query reads tables of those
    names; both may also take `decisions`. `sources` adds tables that the spec does not read.
    """
    if samples < 1:
        raise unusable("`samples` must be at least 1")
    with started(_reading_all(checked(spec), sources), whole=True) as job:
        run = execute(job, leaks=True)
        decisions, job = DecisionTable.of(run), run.job
        if not len(decisions):
            raise unusable("the spec has no decisions to probe", "check its decision table and `where`")
        histories = {source.name: load_history(job, source, decisions) for source in job.resolved.sources}
    cutter = Cutter(decisions, histories, {source.name for source in label_sources(job.resolved)})
    with caller(code, list(histories)) as runner:
        return _probe(job, cutter, runner, samples, [ignore] if isinstance(ignore, str) else ignore)


def _reading_all(spec: FeatureSet, sources: Sequence[Source]) -> FeatureSet:
    """A table is opened, and its clocks are checked, only if some feature reads it."""
    if not all(isinstance(source, Source) for source in sources):
        raise unusable("`sources` must be a list of `Source`s", "for a made table, give the sources under it")
    added = {source.name: source for source in (*sources, *(each for each in spec.sources if each.overwritten))}
    readers = [
        Window(name=f"rows of {name}", source=source, by=[], aggregate="count", window="all", hidden=True)
        for name, source in added.items()
    ]
    allowed = (*spec.allowed_sources, *added)
    return spec.model_copy(update={"features": (*spec.features, *readers), "allowed_sources": allowed})


def _probe(job: Job, cutter: Cutter, runner: Query | Function, samples: int, ignore: Collection[str]) -> Probe:
    resolved, decisions, histories = job.resolved, cutter.decisions, cutter.histories
    own_table = histories[resolved.row.name].table if resolved.row in resolved.sources else None
    table, outside = runner.first_run(cutter.whole())
    whole = whole_result(resolved, decisions, own_table, table, lambda: runner.run(cutter.whole(shift=1)))
    labels = [name for label in resolved.labels for name in (label.name, label.known_at)]
    labels += [name for history in histories.values() for name in history.labels]
    skipped = {name.lower() for name in (*ignore, *labels, LABEL_KNOWN_AT, INDEX, *whole.on)}
    names = [name for name in table.column_names if name.lower() not in skipped]
    unstable = whole.unstable(runner.run(cutter.whole()), names)
    trials = Trials(runner, cutter, whole, [name for name in names if name not in unstable])

    fields = decisions.ids if own_table is None else own_table.take(decisions.positions)
    linked = {name: links(resolved, history, decisions, fields) for name, history in histories.items()}
    keys = {name: [link.key for link in own if link.key] for name, own in linked.items()}
    read = {name: own for name, own in linked.items() if name in runner.reads and histories[name].is_timed}
    done = list(_run_cuts(trials, samples, read, fields))
    plain = [trial for trial in done if trial.cut.falsified is None]
    findings = [finding for finding in job.findings if finding.code in _ABOUT_TABLES]
    findings += verdicts.failures(trials, len(plain))
    if not plain:
        raise PitjoinError(findings)

    fixed = {name: [*own, *whole.on] if histories[name].own else own for name, own in keys.items()}
    changes, survivorship = verdicts.leaks(trials, done, Tracer(trials, fixed, trials.runs + _MOST_TRACING_RUNS))
    findings += [*survivorship, *verdicts.ignored_inputs(trials, done, outside, keys)]
    compared, given = int(np.any([trial.difference.kept for trial in plain], axis=0).sum()), whole.rows >= 0
    if not (compared or survivorship):
        raise unusable("no cut left a row to compare", "the code must give rows for a part of the history too")
    smallest = sensitivity.by_next_row(plain, (own[0] for own in read.values()), given)
    smallest |= sensitivity.by_distance(plain, decisions.times, given, job.binding.ticks.span)
    columns = {name: changes.get(name, Change(unstable=name in unstable)) for name in names}
    return Probe(columns, compared, findings, runner.runs, smallest)


def _run_cuts(trials: Trials, samples: int, linked: Mapping[str, list[Link]], fields: pa.Table) -> Iterator[Trial]:
    decisions, whole = trials.cutter.decisions, trials.whole
    given = np.flatnonzero(whole.rows >= 0)
    in_order = given[np.argsort(decisions.times[given], kind="stable")]
    first = int(in_order[len(in_order) * 3 // 4])
    opening = list(_with_more_padding(trials, first))
    yield from opening
    padding = (
        min(opening, key=lambda trial: int(trial.difference.dropped.sum())).cut.padding if opening else Padding.NONE
    )
    columns = {name: whole.table[name] for name in trials.columns}
    histories = [trials.cutter.histories[name] for name in linked]
    aims = [
        *targets.in_result(columns, whole.rows, decisions, fields, histories),
        *(target for own in linked.values() for link in own for target in targets.in_source(link)),
    ]
    chosen = targets.choose(decisions.times, aims, samples, [first])
    cuts = [Cut(each, padding if place % _UNPADDED_EVERY else Padding.NONE) for place, each in enumerate(chosen, 1)]
    if filled := tuple(_columns_with_blanks(linked, whole.on)):
        early = Cut(int(in_order[len(in_order) // 4]), falsified=filled)
        cuts += [early, replace(early, decision=int(in_order[len(in_order) * 2 // 5]))]
    yield from filter(None, map(trials.run, cuts))


def _with_more_padding(trials: Trials, decision: int) -> Iterator[Trial]:
    """The same cut again, for as long as the code drops rows that it has in the whole run."""
    for padding in Padding if trials.cutter.decisions.labelled else (Padding.NONE, Padding.LAST_ROW):
        if trial := trials.run(Cut(decision, padding)):
            yield trial
            if not trial.difference.dropped.any():
                return


def _columns_with_blanks(linked: Mapping[str, list[Link]], identity: Collection[str]) -> Iterator[tuple[str, str]]:
    """Their median or mode may be the same at every cut, and so only wrong values show that it fills the blanks."""
    for source, own in linked.items():
        history = own[0].history
        fixed = {*history.clocks, *history.written, *identity, *(link.key for link in own)}
        for name, ranks in history.ranks.items():
            if name not in fixed and ranks.min(initial=0) < 0 < ranks.max(initial=0):
                yield source, name
