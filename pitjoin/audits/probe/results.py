"""Finds each decision's row in what the user's code returns, and compares a run with the run on the whole sources."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pitjoin.audits.probe.arrays import is_unique
from pitjoin.audits.probe.callers import INDEX
from pitjoin.audits.probe.histories import DecisionTable
from pitjoin.audits.tables.differences import Mask, Places, differs, group_numbers, pair
from pitjoin.findings import unusable
from pitjoin.rules.nodes import DECISION_TIME, KeyedNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import columns_of


@dataclass(frozen=True)
class Difference:
    """How one run differs from the whole run. Each mask is over the decisions that could be compared."""

    kept: Mask
    """They have a row in both."""
    dropped: Mask
    """They have a row only in the whole run."""
    added: Mask
    """They have a row only in this run."""
    multiplied: Mask
    """They have rows in both, but not as many."""
    changed: Mapping[str, Mask]
    """For the columns that differ."""
    examples: Mapping[str, tuple[int, Any, Any]]
    """A decision, with its value in the whole run and in this one."""


@dataclass(frozen=True)
class WholeResult:
    table: pa.Table
    identity: pa.Table
    """For each decision, the values by which its row is found."""
    exact: bool
    """Whether every row of a result that has those values is for that decision, and not, say, for a later version."""

    @property
    def on(self) -> list[str]:
        return list(self.identity.column_names)

    @cached_property
    def rows(self) -> Places:
        """Each decision's row, or -1."""
        return pair(self.identity, self.table, self.on)

    def unstable(self, again: pa.Table, columns: Sequence[str]) -> list[str]:
        """The columns that differ between two runs on the same tables."""
        if again.column_names != self.table.column_names or len(again) != len(self.table):
            return list(columns)
        twins = pair(self.table, again, self.on, columns)
        if (twins < 0).any():
            return list(columns)
        return [name for name in columns if differs(self.table[name], again[name].take(twins), single=True).any()]

    def compare(self, result: pa.Table, comparable: Mask, columns: Sequence[str]) -> Difference:
        """Decisions that share their identity are compared together, and only if all of them can be."""
        result = result if set(self.on) <= set(result.column_names) else self.table.slice(0, 0)
        (groups, ours), (_, theirs) = self._groups, group_numbers(self.identity, result, self.on)
        size = len(groups) + max(len(ours), len(theirs))
        before, after = np.bincount(ours, minlength=size), np.bincount(theirs, minlength=size)
        usable = np.zeros(size, np.bool_)
        usable[groups] = True
        usable[groups[~comparable]] = False
        kept = usable & (before == after) & (before > 0)
        left, right = self.table.filter(kept[ours]), result.filter(kept[theirs])
        right = right.take(pair(left, right, self.on, [name for name in columns if name in right.column_names]))
        changed, examples, left_groups = {}, {}, ours[kept[ours]]
        for name in columns:
            exists = name in right.column_names
            wrong = differs(right[name], left[name], single=True) if exists else _is_set(left[name])
            if wrong.any():
                changed[name], row = np.isin(groups, left_groups[wrong]), int(np.flatnonzero(wrong)[-1])
                decision = int((groups == left_groups[row]).argmax())
                examples[name] = decision, left[name][row].as_py(), right[name][row].as_py() if exists else None
        unequal = usable & (before != after)
        dropped, added = unequal & (after == 0), unequal & (before == 0)
        multiplied = unequal & ~dropped & ~added & self.exact
        return Difference(kept[groups], dropped[groups], added[groups], multiplied[groups], changed, examples)

    @cached_property
    def _groups(self) -> list[Places]:
        return group_numbers(self.identity, self.table, self.on)


def whole_result(
    resolved: Resolved,
    decisions: DecisionTable,
    own_table: pa.Table | None,
    table: pa.Table,
    run_shifted: Callable[[], pa.Table],
) -> WholeResult:
    """`own_table` is the source of the decisions. `run_shifted` runs the code with 1 added to its index."""
    identity = _identity(resolved, decisions, own_table, table, run_shifted)
    if own_table is None:
        exact = resolved.entities is not None
    else:
        own = [name for name in own_table.column_names if name in identity.column_names]
        exact = len(own_table) == len(decisions) or INDEX in identity.column_names
        exact = exact or (bool(own) and is_unique(own_table.select(own)))
    whole = WholeResult(table, identity, exact)
    if not (whole.rows >= 0).any():
        raise unusable(f"no row of the result matches a decision on {', '.join(whole.on)}", "keep those unchanged")
    return whole


def _identity(
    resolved: Resolved,
    decisions: DecisionTable,
    own_table: pa.Table | None,
    result: pa.Table,
    run_shifted: Callable[[], pa.Table],
) -> pa.Table:
    """Under the result's names: unique `keep` columns, or else the index, or else all that there is and the time."""
    known = dict(zip(decisions.ids.column_names, decisions.ids.columns, strict=True))
    time = resolved.time.value
    if own_table is not None:
        keys = (key.decision for node in resolved.features if isinstance(node, KeyedNode) for key in node.keys)
        own = columns_of(time, *(key.expression for key in keys if not key.is_feature and not resolved.keeps))
        known |= {name: own_table[name].take(decisions.positions) for name in own}
    spelled = {name.lower(): name for name in result.column_names}
    found = {spelled[name.lower()]: column for name, column in known.items() if name.lower() in spelled}
    kept = [spelled.get(name.lower(), "") for name in decisions.ids.column_names if name != DECISION_TIME]
    if kept and all(kept) and is_unique(ids := pa.table(found).select(kept)):
        return ids
    if INDEX in result.column_names:  # a merge makes a new index, which may look just like the old one
        shifted = run_shifted()
        if INDEX in shifted.column_names and np.array_equal(shifted[INDEX].to_numpy(), result[INDEX].to_numpy() + 1):
            return pa.table({INDEX: decisions.positions})
    times = {name.lower() for name in (DECISION_TIME, *columns_of(time))}
    if not found or not (times & set(map(str.lower, found)) or is_unique(pa.table(found))):
        help = f"return the spec's `keep` columns, and the decision's time (as `{DECISION_TIME}`, if it has no name)"
        raise unusable("the result's columns do not say which decision a row is for", help)
    return pa.table(found)


def _is_set(column: pa.ChunkedArray) -> Mask:
    """A one-hot column does not exist until its category has been seen, and says nothing while it is 0."""
    return np.array([value not in (None, 0) for value in column.to_pylist()], np.bool_)
