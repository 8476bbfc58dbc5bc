"""Finds the decision, or the label, that a user names."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import pyarrow as pa

from pitjoin.builds.execution import Run
from pitjoin.builds.job import Job
from pitjoin.findings import nearest, unusable
from pitjoin.planning.templates import all_of
from pitjoin.rules.nodes import LabelBase
from pitjoin.rules.resolution import Resolved
from pitjoin.specs.quoting import literal


def chosen_label(resolved: Resolved, name: str | None) -> LabelBase | None:
    """The label to score a model on: by default the first that is not hidden."""
    if name is None:
        return resolved.first_label
    labels = [label for label in resolved.labels if not label.spec.hidden]
    if (label := next((each for each in labels if each.name.lower() == str(name).lower()), None)) is None:
        help = nearest(str(name), [each.name for each in labels]) if labels else "give the spec a `label`"
        raise unusable(f"`{resolved.spec.name}` writes no label `{name}`", help)
    return label


def chosen_decision(job: Job, row: int | Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """A row of the built table, as its place in the decision table and its ids. No feature is computed to find it."""
    if not isinstance(row, Mapping | Integral) or row == {}:
        raise unusable(f"{row!r:.60} does not choose a row", 'give a position, or kept values as in {"id": 7}')
    plan = job.plan([*job.resolved.keeps, *(label for label in job.resolved.labels if label.spec.drop_unknown)])
    table = Run(job, plan, job.runner.run(plan.program)).table((*plan.ids.items(), ("", "row")))
    if isinstance(row, Mapping):
        row = _with_values(job, table.drop_columns(""), row)
    if not -len(table) <= row < len(table):
        raise unusable(f"there is no row {row}: the table has {len(table):,}", "positions count from 0")
    ids = table.slice(int(row) % len(table), 1).to_pylist()[0]
    return ids.pop(""), ids


def _with_values(job: Job, ids: pa.Table, row: Mapping[str, Any]) -> int:
    """The position of the one row that has these values."""
    names = {name.lower(): f"c{index}" for index, name in enumerate(ids.column_names)}
    for name in row:
        if name.lower() not in names:
            raise unusable(f"`{name}` is not a kept column", nearest(name, ids.column_names))
    table = job.database.register("ids", ids.rename_columns(list(names.values())))
    types = job.database.types(f"FROM {table}")
    same = all_of(_equals(names[name.lower()], types[names[name.lower()]], value) for name, value in row.items())
    numbered = f"SELECT *, row_number() OVER () - 1 AS place FROM {table}"
    found = [place for (place,) in job.database.rows(f"SELECT place FROM ({numbered}) WHERE {same}")]
    if len(found) != 1:
        given = ", ".join(f"{name} {value}" for name, value in row.items())
        choices = ", ".join(map(str, found[:5]))
        help = f"add `decision_time`, or choose by position: {choices}" if found else "check the values"
        raise unusable(f"{len(found) or 'no'} rows have {given}", help)
    return int(found[0])


def _equals(column: str, type: str, value: Any) -> str:
    """A cast to an integer would round, so 3.5 must be kept from matching 4."""
    if value is None:
        return f"{column} IS NULL"
    text = literal(str(value))
    whole = f"TRY_CAST({text} AS DOUBLE) % 1 = 0" if type.endswith(("INT", "INTEGER")) else None
    return all_of([f"{column} = TRY_CAST({text} AS {type})", whole])
