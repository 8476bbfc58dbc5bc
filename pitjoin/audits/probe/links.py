"""Which rows of a source a decision probably reads. A wrong guess wastes a cut, and can never accuse honest code."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.probe.arrays import Ticks, first_after, last_before
from pitjoin.audits.probe.histories import DecisionTable, SourceHistory
from pitjoin.audits.tables.differences import Mask, Places, decoded, group_numbers
from pitjoin.audits.tables.parsing import TEXT
from pitjoin.rules.nodes import LookupNode
from pitjoin.rules.resolution import Resolved
from pitjoin.rules.timing import columns_of

_ENTITIES = 20
"""A column with fewer values than this is seldom a second key."""


@dataclass(frozen=True)
class Link:
    """A source's rows and the decisions, numbered alike where they agree on `key`."""

    history: SourceHistory
    key: str | None
    rows: Places
    decisions: Places
    times: Ticks
    """Of the decisions."""

    @cached_property
    def next_rows(self) -> Places:
        """For each decision, the first other row with its key to become known after it, or -1."""
        history, after = self.history, self.times
        if history.own:
            own = last_before(history.own.rows, history.own.available, history.own.decisions, self.times + 1)
            after = np.where(own >= 0, np.maximum(after, history.available[own]), after)
        return first_after(self.rows, history.available, self.decisions, after)

    def before(self, rows: Mask, until: Ticks) -> Places:
        """For each of these rows, the last decision with its key before the row's tick in `until`, or -1."""
        return last_before(self.decisions, self.times, self.rows[rows], until[rows])

    def after(self, rows: Mask) -> Places:
        """For each of these rows, the first decision with its key that can see it, or -1."""
        return first_after(self.decisions, self.times, self.rows[rows], self.history.event[rows])


def decision_fields(decisions: DecisionTable, histories: Iterable[SourceHistory]) -> pa.Table:
    """Each decision's `keep` columns and time, and the columns of a row that it is made from."""
    fields = dict(zip(decisions.ids.column_names, decisions.ids.columns, strict=True))
    for history in histories:
        if own := history.own:
            rows = last_before(own.rows, own.available, own.decisions, decisions.times + 1)
            for name in history.table.column_names:
                column = history.table[name].take(pa.array(rows, mask=rows < 0))
                known: pa.ChunkedArray = fields.setdefault(name, column)
                if known is not column and known.type == column.type:
                    fields[name] = pc.coalesce(known, column)
    return pa.table(fields)


def links(resolved: Resolved, history: SourceHistory, decisions: DecisionTable, fields: pa.Table) -> list[Link]:
    """The likeliest key first. `fields` has the columns of each decision's row."""
    found = []
    for column, (field, declared) in _candidates(resolved, history, fields).items():
        rows, theirs = group_numbers(history.table.select([column]), pa.table({column: fields[field]}), [column])
        shared = len(np.unique(theirs[theirs <= rows.max(initial=-1)]))
        is_id = declared or decoded(fields[field]).type in TEXT or field.lower().endswith(("id", "key"))
        names_one_row = history.own and (shared > 0.9 * len(rows) or column in columns_of(*history.source.record))
        if shared > 1 and not names_one_row:
            link = Link(history, column, np.where(history.ranks[column] < 0, -1, rows), theirs, decisions.times)
            found.append(((declared, is_id and shared >= _ENTITIES, shared), link))
    found.sort(key=lambda entry: entry[0], reverse=True)
    best = [link for place, (rank, link) in enumerate(found[:2]) if not place or any(rank[:2])]
    everything = np.zeros(len(history.table), np.intp), np.zeros(len(decisions), np.intp)
    return best or [Link(history, None, *everything, decisions.times)]


def _candidates(resolved: Resolved, history: SourceHistory, fields: pa.Table) -> dict[str, tuple[str, bool]]:
    """Each column that may be a key, with the decision's column, and whether the spec itself joins the two."""
    spelled, table = {name.lower(): name for name in fields.column_names}, history.table
    entity, pairs = history.source.name.lower().removesuffix("s"), {}
    for column in table.column_names:
        type, name = decoded(table[column].slice(0, 0)).type, column.lower()
        names = (f"{entity}_id", entity) if name == "id" and not history.own else (name,)
        field = next(filter(None, map(spelled.get, names)), None)
        if field and (pa.types.is_integer(type) or type in TEXT or name.endswith("id")):
            pairs[column] = field, False
    lookups = (node for node in resolved.own_nodes if isinstance(node, LookupNode) and node.source is history.source)
    for key in (key for node in lookups for key in node.keys):
        ours, theirs = key.source.expression.column, key.decision.expression.column
        if ours in table.column_names and theirs in fields.column_names:
            pairs[str(ours)] = str(theirs), True
    usable = (name for name in pairs if not pa.types.is_nested(table[name].type))
    return {name: pairs[name] for name in usable if name not in history.written and name not in history.clocks}
