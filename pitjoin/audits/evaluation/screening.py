"""Where to look for leaks in a table that has no spec."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.evaluation.models import MOST_COLUMNS
from pitjoin.audits.evaluation.scores import Score, affordable_rows
from pitjoin.audits.evaluation.suspects import ROW_ORDER, ColumnScore, Scale, Screen, reasons
from pitjoin.audits.evaluation.targets import Target
from pitjoin.audits.evaluation.trials import Trials
from pitjoin.audits.evaluation.univariate import Singles
from pitjoin.audits.tables.encoding import Floats, Rows, is_category, matrix, numbers
from pitjoin.audits.tables.roles import Finished, entities
from pitjoin.audits.tables.times import Clocks
from pitjoin.findings import unusable
from pitjoin.storage.runtime.database import Database

MOST_LABELS = 5_000_000
SINGLES_PER_MODEL_ROW = 5
MOST_REFITS = 5


def screen(
    table: Any,
    label: str | None = None,
    *,
    time: str | None = None,
    known_at: str | None = None,
    group: str | Sequence[str] | None = None,
    ids: str | Sequence[str] | None = None,
    estimator: Any = None,
) -> Screen:
    """Scores each column alone, beside the full model and what noise reaches, and asks about those that stand out.

    `table` is a `Built`, or anything that a source's `data` takes. A manifest supplies the label, clocks and ids.
    `time` adds time-ordered validation, purged by `known_at`; `group` adds validation on unseen entities.
    Those columns and `ids` are kept out of the model, which is `estimator` or else boosted trees.
    """
    with Database() as database:
        finished = Finished.open(database, table, "table", (time, known_at), named=(label, group, ids))
        parts = _Parts.of(finished, label, time, known_at, group, ids)
        positions, target, sampled = _sample(finished, parts, estimator)
        sample = finished.read(finished.table.columns, positions)
    rows, categories = matrix(sample, parts.features), [is_category(sample[name].type) for name in parts.features]
    singles = Singles(target)
    scale = Scale(target.chance, singles.floor(rows, categories))
    alone = [_alone(singles, values, category) for values, category in zip(rows.T, categories, strict=True)]
    few = target.sample(np.arange(len(rows)), affordable_rows(len(parts.features)))
    trials = Trials(rows[few], categories, target.take(few), estimator, sampled or len(few) < len(rows))
    columns, without_suspects = _weighed(parts.features, alone, trials, scale)
    identifiers = {name: singles.score(numbers(sample[name]), is_category(sample[name].type)) for name in parts.ids}
    identifiers[ROW_ORDER] = singles.score(positions.astype(float), category=False)
    validation = dict(_validations(trials, sample.take(few), parts))
    notes = tuple(_notes(parts, finished.table.rows, len(rows), len(few), sampled, validation))
    figures = columns, identifiers, validation, without_suspects, finished.table.rows, len(rows)
    return Screen(parts.label, parts.time, target.metric, scale, *figures, notes)


@dataclass(frozen=True)
class _Parts:
    label: str
    time: str | None
    known_at: str | None
    group: list[str]
    ids: list[str]
    features: list[str]

    @classmethod
    def of(
        cls, table: Finished, label: str | None, time: str | None, known_at: str | None, group: Any, ids: Any
    ) -> Self:
        label = table.chosen(label, "label")
        if label is None:
            raise unusable("the table does not say which column is its label", "name it with `label`")
        time = table.chosen(time, "decision_time")
        known_at = table.chosen(known_at, "label_known_at") if known_at or label in table.playing("label") else None
        group = table.columns(group)
        ids = [name for name in (*table.playing("keep"), *table.columns(ids), *group, time) if name and name != label]
        aside = {label, known_at, *ids, *table.playing("label_known_at"), *table.playing("decision_time")}
        features = [name for name in table.table.columns if name not in aside]
        if not features:
            raise unusable("the table has no column to screen besides its label, ids and clocks")
        return cls(label, time, known_at, group, list(dict.fromkeys(ids)), features)


def _sample(table: Finished, parts: _Parts, estimator: Any) -> tuple[Rows, Target, bool]:
    """The positions of the rows to read, their labels, and whether any that could be scored were left out."""
    total = table.table.rows
    positions = (
        np.sort(np.random.default_rng(0).choice(total, MOST_LABELS, replace=False))
        if total > MOST_LABELS
        else np.arange(total)
    )
    target = Target.of(table.read([parts.label], positions)[0], parts.label, estimator)
    most = SINGLES_PER_MODEL_ROW * affordable_rows(len(parts.features))
    chosen = target.sample(np.flatnonzero(target.known), most)
    return positions[chosen], target.take(chosen), total > MOST_LABELS or len(chosen) < int(target.known.sum())


def _alone(singles: Singles, values: Floats, category: bool) -> ColumnScore:
    blank = np.isnan(values)
    blanks = singles.score(blank.astype(float), category=False) if blank.any() else singles.target.chance
    return ColumnScore(singles.score(values, category), blanks)


def _weighed(
    names: list[str], alone: list[ColumnScore], trials: Trials, scale: Scale
) -> tuple[dict[str, ColumnScore], float | None]:
    """The columns, best first, with what they are worth to the model; and its score with no suspect."""

    def without(suspects: list[str]) -> float | None:
        score = trials.without([names.index(name) for name in suspects]) if suspects else None
        return None if score is None else score.value

    order = sorted(range(len(names)), key=lambda place: -alone[place].score)
    importances = trials.importances(order[:MOST_COLUMNS])
    columns = {names[place]: replace(alone[place], importance=importances.get(place)) for place in order}
    suspects = reasons(columns, scale)
    for rank, (name, reason) in enumerate(suspects.items()):
        columns[name] = replace(columns[name], suspect=reason, without=without([name]) if rank < MOST_REFITS else None)
    return columns, columns[min(suspects)].without if len(suspects) == 1 else without(list(suspects))


def _validations(trials: Trials, sample: pa.Table, parts: _Parts) -> Iterator[tuple[str, Score | None]]:
    """With no group named, the entity is the first id whose values come twice on average."""
    yield "random", trials.at_random()
    if parts.time:
        yield "time-ordered", trials.forward(Clocks.of(sample, parts.time, parts.known_at))
    for names in [parts.group] if parts.group else [[name] for name in parts.ids if name != parts.time]:
        codes = entities(sample.select(names))
        if parts.group or codes.max() < len(codes) / 2:
            yield "grouped", trials.grouped(codes)
            break


def _notes(
    parts: _Parts, total: int, singles: int, models: int, sampled: bool, validation: dict[str, Score | None]
) -> Iterator[str]:
    if sampled:
        yield f"Single columns were scored on a sample of {singles:,} rows."
    elif singles < total:
        yield f"{total - singles:,} rows have no label, or a class too rare to score."
    if models < singles:
        yield f"Models were fitted and scored on a sample of {models:,} rows."
    if len(parts.features) > MOST_COLUMNS:
        yield f"Importance was measured for the {MOST_COLUMNS} columns that score best alone."
    if parts.time and not parts.known_at:
        yield "Nothing says when labels became known, so time-ordered folds take each as known at once."
    yield from (f"No {name} fold has enough rows to score." for name, score in validation.items() if score is None)
