"""The cuts that a probe makes, in order: one to learn how the code treats the newest rows, and then the rest."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe import targets
from pitjoin.audits.probe.cuts import Cut, Padding
from pitjoin.audits.probe.histories import SourceHistory
from pitjoin.audits.probe.links import Link
from pitjoin.audits.probe.trials import Trial, Trials
from pitjoin.audits.tables.differences import Places

_FALLS = 0.25
"""A column orders rows, as an id or a month does, if fewer than this share of its changes over time go one way."""


def run_cuts(trials: Trials, samples: int, linked: Sequence[Sequence[Link]], fields: pa.Table) -> list[Trial]:
    """`linked` has the links of each source that the code reads."""
    decisions, whole = trials.cutter.decisions, trials.whole
    given = np.flatnonzero(whole.rows >= 0)
    in_order = given[np.argsort(decisions.times[given], kind="stable")]
    first = int(in_order[len(in_order) * 3 // 4])
    values = {(own[0].history.source.name, name): own[0].history for own in linked for name in _values(own, whole.on)}
    opening, styles = _opening(trials, first, tuple(values))
    columns = {name: whole.table[name] for name in trials.columns}
    aims = [
        *(targets.first_dropped(link, whole.rows < 0) for own in linked for link in own),
        *targets.in_result(columns, whole.rows, decisions, fields, [own[0].history for own in linked]),
        *(target for own in linked for link in own for target in targets.in_source(link)),
    ]
    chosen = targets.choose(decisions.times, aims, samples, [first])
    cuts = [replace(style, decision=decision) for decision, style in zip(chosen, cycle(styles))]
    # The median or mode that fills a column's blanks may be the same at every cut. Only wrong values move it.
    if filled := tuple(key for key, history in values.items() if _has_gaps(history, key[1])):
        cuts += [Cut(int(in_order[int(len(in_order) * share)]), falsified=filled) for share in (0.2, 0.4)]
    return [*opening, *filter(None, map(trials.run, cuts))]


def _opening(trials: Trials, decision: int, values: tuple[tuple[str, str], ...]) -> tuple[list[Trial], list[Cut]]:
    """Tries one cut in more ways, for as long as the code drops rows. Also gives the ways to use for later cuts.

    Most are the one that lost the fewest rows. Each way can hide some leak, so the others take a turn too.
    """
    plain, done = Cut(decision), []
    padded = [Padding.LAST_ROW, Padding.LABELS] if trials.cutter.decisions.labelled else [Padding.LAST_ROW]
    falsified = Cut(decision, padded[-1], falsified=values)
    for cut in (plain, *(Cut(decision, padding) for padding in padded), *([falsified] if values else [])):
        if trial := trials.run(cut):
            done.append(trial)
            if not trial.difference.dropped.any():
                break
    best = min(done, key=lambda trial: int(trial.difference.dropped.sum())).cut if done else plain
    if best == plain:
        return done, [plain]
    return done, [best, falsified if values else best, best, plain, best, best]


def _values(links: Sequence[Link], identity: Collection[str]) -> Iterator[str]:
    """The columns that can be given wrong values in later rows without making those rows look like earlier ones."""
    history = links[0].history
    fixed = {*identity, *(link.key for link in links)}
    orders = np.argsort(history.event, kind="stable"), np.lexsort([history.event, links[0].rows])
    for name, ranks in history.ranks.items():
        steps = (np.diff(ranks[orders[0]]), np.diff(ranks[orders[1]])[np.diff(links[0].rows[orders[1]]) == 0])
        varies = not any(_is_steady(own) for own in steps if len(own))
        if name in history.written or (varies and name not in fixed and not history.is_time(name)):
            yield name


def _has_gaps(history: SourceHistory, name: str) -> bool:
    return name not in history.written and bool((history.ranks[name] < 0).any())


def _is_steady(steps: Places) -> bool:
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= _FALLS * np.count_nonzero(steps))
