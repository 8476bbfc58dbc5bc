"""`probe`: runs a user's own code with and without the future, and reports what changes."""

from collections.abc import Collection, Sequence

import numpy as np

from pitjoin.audits.probe import sensitivity, verdicts
from pitjoin.audits.probe.callers import INDEX, FeatureCode, Function, Query, caller
from pitjoin.audits.probe.cuts import Cutter
from pitjoin.audits.probe.histories import DecisionTable, label_sources, load_history
from pitjoin.audits.probe.links import decision_fields, links
from pitjoin.audits.probe.report import Change, Probe
from pitjoin.audits.probe.results import WholeResult, whole_result
from pitjoin.audits.probe.search import run_cuts
from pitjoin.audits.probe.tracing import LeakTracer
from pitjoin.audits.probe.trials import Trials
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
    names = _features(job, cutter, whole, ignore)
    unstable = whole.unstable(runner.run(cutter.whole()), names)
    trials = Trials(runner, cutter, whole, [name for name in names if name not in unstable])

    fields = decision_fields(decisions, histories.values())
    linked = {name: links(resolved, history, decisions, fields) for name, history in histories.items()}
    keys = {name: [link.key for link in own if link.key] for name, own in linked.items()}
    read = [own for name, own in linked.items() if name in runner.reads and histories[name].is_timed]
    done = run_cuts(trials, samples, read, fields)
    plain = [trial for trial in done if trial.cut.falsified is None]
    findings = [finding for finding in job.findings if finding.code in _ABOUT_TABLES]
    findings += verdicts.failures(trials, len(plain))
    if not plain:
        raise PitjoinError(findings)

    fixed = {name: [*own, *whole.on] if histories[name].own else own for name, own in keys.items()}
    changes, survivorship = verdicts.leaks(trials, done, LeakTracer(trials, fixed, trials.runs + _MOST_TRACING_RUNS))
    findings += [*survivorship, *verdicts.ignored_inputs(trials, done, outside, keys)]
    compared, given = int(np.any([trial.difference.kept for trial in plain], axis=0).sum()), whole.rows >= 0
    if not (compared or survivorship):
        raise unusable("no cut left a row to compare", "the code must give rows for a part of the history too")
    smallest = sensitivity.by_next_row(plain, (own[0] for own in read), given)
    smallest |= sensitivity.by_distance(plain, decisions.times, given, job.binding.ticks.span)
    columns = {name: changes.get(name, Change(unstable=name in unstable)) for name in names}
    return Probe(columns, compared, findings, runner.runs, smallest)


def _features(job: Job, cutter: Cutter, whole: WholeResult, ignore: Collection[str]) -> list[str]:
    """The result's columns, but for the labels and those that say which decision a row is for."""
    labels = [name for label in job.resolved.labels for name in (label.name, label.known_at)]
    labels += [name for history in cutter.histories.values() for name in history.labels]
    skipped = {name.lower() for name in (*ignore, *labels, LABEL_KNOWN_AT, INDEX, *whole.on)}
    return [name for name in whole.table.column_names if name.lower() not in skipped]
