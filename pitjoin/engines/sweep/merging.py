"""Joins the results of sweeps over separate facts, for a key whose window alone is too large for memory."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from string import Template

import pyarrow as pa

from pitjoin.planning.steps import Lookup, Measure
from pitjoin.planning.templates import aliased
from pitjoin.specs.aggregates import AGGREGATES
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import Database

# $a and $b are the two results; the other holes are the helpers of each.
_EITHER = "CASE WHEN $count_a = 0 THEN $b WHEN $count_b = 0 THEN $a {} END"
_SHARE_A, _SHARE_B = (f"($count_{side} / ($count_a + $count_b))" for side in "ab")
_VARIANCE = (
    "WHEN isfinite($mean_a - $mean_b) THEN {root}((if($count_a = 1, 0, {a} * ($count_a - 1))"
    " + if($count_b = 1, 0, {b} * ($count_b - 1))"
    f" + pow($mean_a - $mean_b, 2) * $count_a * {_SHARE_B}) / ($count_a + $count_b - 1))"
)
_NEWER = "CASE WHEN $max_b IS NULL OR $max_a > $max_b THEN {} WHEN $max_a = $max_b THEN {} ELSE {} END"
MERGES: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("count", "sum", "decayed_sum"), ("$a + $b", ())),
    **dict.fromkeys(("min", "since_first"), ("least($a, $b)", ())),
    **dict.fromkeys(("max", "since_last"), ("greatest($a, $b)", ())),
    "mean": (_EITHER.format(f"ELSE $a * {_SHARE_A} + $b * {_SHARE_B}"), ("count",)),
    "var": (_EITHER.format(_VARIANCE.format(root="", a="$a", b="$b")), ("count", "mean")),
    "std": (_EITHER.format(_VARIANCE.format(root="sqrt", a="$a * $a", b="$b * $b")), ("count", "mean")),
    "latest": (_NEWER.format("$a", "$a", "$b"), ("max",)),
}
"""For each aggregate that allows it: the SQL, and the helper aggregates that this reads."""
_TIED = _NEWER.format("$tied_a", "$tied_a OR $tied_b OR $a IS DISTINCT FROM $b", "$tied_b")


def can_merge(lookup: Lookup) -> bool:
    return all(
        measure.aggregate.name in MERGES
        and measure.bounds.rows is None
        and (lookup.order == ("event",) or not measure.aggregate.ordered)
        for measure in lookup.measures
    )


def with_helpers(lookup: Lookup) -> Lookup:
    """The lookup to sweep over each portion of the facts."""
    helpers = (helper for measure in lookup.measures for helper in _helpers(measure).values())
    return replace(lookup, measures=tuple(dict.fromkeys((*lookup.measures, *helpers))))


def merged(database: Database, lookup: Lookup, results: Iterable[pa.Table]) -> pa.Table:
    """What one sweep of all the facts would give, from the sweeps of `with_helpers` over one portion or more."""
    measures = with_helpers(lookup).measures

    def merge(a: pa.Table, b: pa.Table) -> pa.Table:
        names = [f"{side}.{name}" for side, table in (("a", a), ("b", b)) for name in table.column_names]
        both = database.register("sweep.both", pa.Table.from_arrays([*a.columns, *b.columns], names))
        columns = {name: sql for measure in measures for name, sql in _merges(measure, names).items()}
        return database.arrow(f"SELECT {aliased(columns)} FROM {both}")

    return reduce(merge, results).drop_columns([helper.name for helper in measures[len(lookup.measures) :]])


def _helpers(measure: Measure) -> dict[str, Measure]:
    value = "event" if measure.aggregate.ordered else measure.value
    types = {"count": "BIGINT", "mean": "DOUBLE", "max": "BIGINT"}
    return {
        name: Measure(
            f"helper.{name}.{value}.{measure.bounds}.{measure.where}",
            AGGREGATES[name],
            value,
            types[name],
            measure.bounds,
            where=measure.where,
        )
        for name in MERGES[measure.aggregate.name][1]
    }


def _merges(measure: Measure, present: list[str]) -> dict[str, str]:
    holes = {}
    for side in "ab":
        holes[side] = identifier(f"{side}.{measure.name}")
        holes[f"tied_{side}"] = identifier(tied) if (tied := f"{side}.{measure.tied}") in present else "false"
        holes |= {f"{name}_{side}": identifier(f"{side}.{each.name}") for name, each in _helpers(measure).items()}
    value = f"CAST({Template(MERGES[measure.aggregate.name][0]).substitute(holes)} AS {measure.type})"
    columns = {measure.name: f"nullif({value}, 'NaN'::DOUBLE)" if measure.type == "DOUBLE" else value}
    return columns | ({measure.tied: Template(_TIED).substitute(holes)} if measure.aggregate.ordered else {})
