"""Where to look for leaks in a table that has no spec."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pitjoin.audits.evaluation.cross_validation import CrossValidation
from pitjoin.audits.evaluation.models import MAX_COLUMNS
from pitjoin.audits.evaluation.scores import Score, affordable_rows
from pitjoin.audits.evaluation.suspects import ROW_ORDER, ColumnScore, Scale, Screen, reasons
from pitjoin.audits.evaluation.targets import Target
from pitjoin.audits.evaluation.univariate import UnivariateScorer
from pitjoin.audits.tables.encoding import Floats, Rows, is_category, matrix, numbers
from pitjoin.audits.tables.roles import FinishedTable, entities
from pitjoin.audits.tables.times import RowTimes
from pitjoin.findings import listed, unusable
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.runtime.threads import each

MAX_LABELS = 5_000_000
COLUMN_ROWS_PER_MODEL_ROW = 5
CLUSTER_ROWS = 50
MAX_REFITS = 5
ROWS_PER_THREAD = 25_000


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

    `table` is a `Built`, or anything that a source's `data` takes. A manifest supplies the label, clocks and ids;
    of several labels, choose one with `label`, and the rest stay out of the model.
    `time` adds time-ordered validation, purged by `known_at`; `group` adds validation on unseen entities.
    Those columns and `ids` are kept out of the model, which is `estimator` or else boosted trees.
    """
    with Database() as database:
        finished = FinishedTable.open(database, table, "table", (time, known_at), named=(label, group, ids))
        roles = _Roles.of(finished, label, time, known_at, group, ids)
        for_columns, for_models, entity = _samples(finished, roles, estimator)
    scorer, rows = UnivariateScorer(for_columns.target), matrix(for_columns.table, roles.features)
    categories = [is_category(for_columns.table[name].type) for name in roles.features]
    threads = min(database.threads, len(rows) // ROWS_PER_THREAD + 1)
    scale = Scale(scorer.target.chance, scorer.floor(rows, categories, threads))
    alone = list(each(lambda column: _alone(scorer, *column), zip(rows.T, categories, strict=True), threads))
    models = CrossValidation(
        matrix(for_models.table, roles.features), categories, for_models.target, estimator, for_models.is_partial
    )
    columns, without_suspects = _ranked_columns(roles.features, alone, models, scale)
    id_columns = {name: for_columns.table[name] for name in roles.ids}
    id_scores = {name: scorer.score(numbers(column), is_category(column.type)) for name, column in id_columns.items()}
    id_scores[ROW_ORDER] = scorer.score(for_columns.positions.astype(float), category=False)
    validation = {"random": models.at_random()}
    if roles.time:
        validation["time-ordered"] = models.forward(RowTimes.of(for_models.table, roles.time, roles.known_at))
    if entity:
        validation["grouped"] = models.grouped(entities(for_models.table.select(entity)))
    notes = tuple(_notes(roles, finished.table.rows, for_columns, for_models, validation))
    figures = columns, id_scores, validation, without_suspects, finished.table.rows, len(rows)
    return Screen(roles.label, roles.time, scorer.target.metric, scale, *figures, notes)


@dataclass(frozen=True)
class _Roles:
    label: str
    other_labels: list[str]
    time: str | None
    known_at: str | None
    group: list[str]
    ids: list[str]
    features: list[str]

    @classmethod
    def of(
        cls, table: FinishedTable, label: str | None, time: str | None, known_at: str | None, group: Any, ids: Any
    ) -> Self:
        labels, known_ats, names = table.with_role("label"), table.with_role("label_known_at"), table.table.columns
        if not label and len(labels) > 1:
            raise unusable(f"the table has several labels: {listed(labels)}", "choose one with `label`")
        label = table.named_or_default(label, "label")
        if label is None:
            raise unusable("the table does not say which column is its label", "name it with `label`")
        if known_at:
            known_at = table.column(known_at)
        elif label in labels:
            known_at = next(iter(table.known_at_columns(label)), None)
        if not table.manifest and f"{label}_known_at" in names:  # a built table, saved again without its manifest
            labels = [name for name in names if f"{name}_known_at" in names]
            known_ats = [f"{name}_known_at" for name in labels]
        time, group = table.named_or_default(time, "decision_time"), table.columns(group)
        ids = [name for name in (*table.with_role("keep"), *table.columns(ids), *group, time) if name and name != label]
        not_features = {label, known_at, *labels, *known_ats, *ids, *table.with_role("decision_time")}
        features = [name for name in names if name not in not_features]
        if not features:
            raise unusable("the table has no column to screen besides its label, ids and clocks")
        others = [name for name in labels if name != label]
        return cls(label, others, time, known_at, group, list(dict.fromkeys(ids)), features)


@dataclass(frozen=True)
class _Sample:
    table: pa.Table
    positions: Rows
    target: Target
    is_partial: bool
    """Whether it leaves out rows that could be scored."""


def _samples(table: FinishedTable, roles: _Roles, estimator: Any) -> tuple[_Sample, _Sample, list[str]]:
    """The rows to score single columns on, the fewer rows to fit models on, and the columns that name an entity."""
    total, most = table.table.rows, affordable_rows(len(roles.features))
    random = np.random.default_rng(0)
    positions = np.sort(random.choice(total, MAX_LABELS, replace=False)) if total > MAX_LABELS else np.arange(total)
    keys = table.read([roles.label, *roles.ids], positions)
    target = Target.of(keys[roles.label], roles.label, estimator)
    entity, clusters = _entity(keys, roles)
    labelled = np.flatnonzero(target.known)
    draws = target.sample(labelled, COLUMN_ROWS_PER_MODEL_ROW * most), target.sample(labelled, most, clusters)
    either = np.union1d(*draws)
    rows = table.read(table.table.columns, positions[either])
    for_columns, for_models = (
        _Sample(
            rows.take(np.searchsorted(either, drawn)),
            positions[drawn],
            target.take(drawn),
            is_partial=total > MAX_LABELS or len(drawn) < len(labelled),
        )
        for drawn in draws
    )
    return for_columns, for_models, entity


def _entity(keys: pa.Table, roles: _Roles) -> tuple[list[str], Rows | None]:
    """The `group`, or else the first id whose values come twice on average; and clusters of each entity's rows.

    A sample of single rows would keep too few of any entity for a model to memorise it, and so hide that fault.
    """
    for names in [roles.group] if roles.group else [[name] for name in roles.ids if name != roles.time]:
        codes = entities(keys.select(names))
        if roles.group or codes.max() < len(codes) / 2:
            clusters = -(-np.bincount(codes) // CLUSTER_ROWS)
            return names, (np.cumsum(clusters) - clusters)[codes] + np.random.default_rng(1).integers(clusters[codes])
    return [], None


def _alone(scorer: UnivariateScorer, values: Floats, category: bool) -> ColumnScore:
    blank = np.isnan(values)
    blanks = scorer.score(blank.astype(float), category=False) if blank.any() else scorer.target.chance
    return ColumnScore(scorer.score(values, category), blanks)


def _ranked_columns(
    names: list[str], alone: list[ColumnScore], models: CrossValidation, scale: Scale
) -> tuple[dict[str, ColumnScore], float | None]:
    """The columns, best first, with what they are worth to the model; and its score with no suspect."""

    def without(suspects: list[str]) -> float | None:
        score = models.without([names.index(name) for name in suspects]) if suspects else None
        return None if score is None else score.value

    order = sorted(range(len(names)), key=lambda place: -alone[place].score)
    importances = models.importances(order[:MAX_COLUMNS])
    columns = {names[place]: replace(alone[place], importance=importances.get(place)) for place in order}
    suspects = reasons(columns, scale)
    for rank, (name, reason) in enumerate(suspects.items()):
        columns[name] = replace(columns[name], suspect=reason, without=without([name]) if rank < MAX_REFITS else None)
    return columns, columns[min(suspects)].without if len(suspects) == 1 else without(list(suspects))


def _notes(
    roles: _Roles, total: int, for_columns: _Sample, for_models: _Sample, validation: dict[str, Score | None]
) -> Iterator[str]:
    if roles.other_labels:
        yield f"Left out as labels: {listed(roles.other_labels)}."
    if for_columns.is_partial:
        yield f"Single columns were scored on a sample of {len(for_columns.table):,} rows."
    elif unscored := total - len(for_columns.table):
        yield f"{unscored:,} rows have no label, or a class too rare to score."
    if for_models.is_partial:
        yield f"Models were fitted and scored on a sample of {len(for_models.table):,} rows."
    if len(roles.features) > MAX_COLUMNS:
        yield f"Importance was measured for the {MAX_COLUMNS} columns that score best alone."
    if roles.time and not roles.known_at:
        yield "Nothing says when labels became known, so time-ordered folds take each as known at once."
    yield from (f"No {name} fold has enough rows to score." for name, score in validation.items() if score is None)
