"""Where to cut. A leak that looks far ahead shows at any cut; a short one, only at a cut just after its row.

A *target* is a list of decisions at which one kind of slip would show, likeliest first.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pitjoin.audits.probe.arrays import EARLIEST, FEW_VALUES, LATEST, Ticks, last_before, ranks
from pitjoin.audits.probe.histories import DecisionTable, SourceHistory
from pitjoin.audits.probe.links import Link
from pitjoin.audits.tables.differences import Mask, Places, decoded, differs, floats, group_numbers, is_number
from pitjoin.rules.timing import columns_of

_RARE = 0.1
_CLOSEST = 20
"""How many decisions a target keeps, where they are ranked by how soon something follows."""


def choose(times: Ticks, targets: Iterable[Places], cuts: int, taken: Sequence[int]) -> list[int]:
    """More decisions to cut at, until there are `cuts`: up to three quarters from the targets, the rest spread out.

    Targets take turns, the smallest first, since a common thing is met by chance.
    """
    chosen, aimed = dict.fromkeys(taken), cuts * 3 // 4
    distinct = {frozenset(own): own for target in targets if (own := dict.fromkeys(target[target >= 0].tolist()))}
    waiting = sorted(distinct.values(), key=len)
    for turn in count(1):
        waiting = [target for target in waiting if target.keys() - chosen.keys()]
        if not waiting or len(chosen) >= aimed:
            break
        for target in waiting:
            if len(chosen) < aimed and sum(decision in target for decision in chosen) < turn:
                chosen |= {next((decision for decision in target if decision not in chosen), taken[0]): None}
    in_order = np.lexsort([_shuffled(np.arange(len(times))), times])
    chosen |= {int(in_order[-1]): None} if len(chosen) < cuts else {}
    while len(chosen) < min(cuts, len(times)):
        edges = np.concatenate([[-1], np.flatnonzero(np.isin(in_order, list(chosen))), [len(times)]])
        widest = np.diff(edges).argmax()
        chosen[int(in_order[(edges[widest] + edges[widest + 1]) // 2])] = None
    return list(chosen)[len(taken) :]


def in_source(link: Link) -> Iterator[Places]:
    """Decisions next to a blank, a revision, a rare change, a late arrival or a late value, or with no history."""
    history, everything = link.history, np.ones(len(link.rows), np.bool_)
    following = np.flatnonzero(link.next_rows >= 0)
    yield _soonest(following, history.available[link.next_rows[following]], link.times[following])
    yield _shuffled(following[last_before(link.rows, history.available, link.decisions, link.times + 1)[following] < 0])
    revised, previous = _revisions(history), last_before(link.rows, history.available, link.rows, history.available)
    waiting = link.before(everything, history.available)
    pending = (waiting >= 0) & (link.times[waiting] >= history.event)
    pending &= history.own.decisions[waiting] != history.own.rows if history.own else True
    for rows in (pending & (revised < 0), pending & (revised >= 0)):
        yield _shuffled(waiting[rows])
    for name, values in history.ranks.items():
        if name in history.written:
            yield from _late_values(link, name)
        elif name not in history.clocks and name != link.key:
            for rows in filter(np.any, _blank_or_marked(values)):
                yield _shuffled(_own(history, rows) if history.own else link.after(rows))
            changes = (previous >= 0) & (values != values[previous]) & (values >= 0)
            yield _shuffled(waiting[changes if changes.mean() < _RARE and not history.own else ~everything])
            corrected = (revised >= 0) & (values != values[revised])
            yield _shuffled(waiting[corrected & pending])
            yield _shuffled(_own(history, np.isin(np.arange(len(values)), revised[corrected])))


def first_dropped(link: Link, dropped: Mask) -> Places:
    """Each key's first decision that the code dropped, earliest first: the likeliest to precede the reason for that."""
    in_order = np.flatnonzero(dropped)[np.argsort(link.times[dropped], kind="stable")]
    _, firsts = np.unique(link.decisions[in_order], return_index=True)
    return in_order[np.sort(firsts)[:_CLOSEST]]


def in_result(
    columns: Mapping[str, pa.ChunkedArray],
    rows: Places,
    decisions: DecisionTable,
    fields: pa.Table,
    histories: Iterable[SourceHistory],
) -> Iterator[Places]:
    """Decisions that the code dropped, or gave a rare value, a value unlike their own, or one first seen after them.

    `rows` is each decision's row in `columns`, or -1.
    """
    given = np.flatnonzero(rows >= 0)
    yield _shuffled(np.flatnonzero(rows < 0))
    columns = {name: whole.take(rows[given]) for name, whole in columns.items()}
    first_known = _first_known(columns, histories)
    for name, column in columns.items():
        for rare in _unusual(ranks(column)):
            yield _shuffled(given[rare])
        if name in fields.column_names and (edited := differs(column, fields[name].take(given))).mean() < _RARE:
            yield _shuffled(given[edited])
        if name in first_known:
            early = first_known[name] > decisions.times[given]
            yield _soonest(given[early], first_known[name][early], decisions.times[given[early]])


def _late_values(link: Link, name: str) -> Iterator[Places]:
    """Decisions made while a value, or a rare one, was still to be written."""
    history = link.history
    values, written = history.ranks[name], history.written[name]
    for rows in ((values >= 0) & (written < LATEST), *_unusual(values)):
        waiting = link.before(rows, written)
        yield _shuffled(waiting[(waiting >= 0) & (link.times[waiting] >= history.available[rows])])
        yield _shuffled(_own(history, rows))


def _revisions(history: SourceHistory) -> Places:
    """For each row, the version of its record that it replaces, or -1."""
    record = columns_of(*history.source.record)
    if not record:
        return np.full(len(history.table), -1)
    records, _ = group_numbers(history.table, history.table.slice(0, 0), record)
    return last_before(records, history.available, records, history.available)


def _own(history: SourceHistory, rows: Mask) -> Places:
    """The decisions that these rows belong to."""
    own = history.own
    return np.flatnonzero(np.isin(own.decisions, own.rows[rows])) if own else np.empty(0, np.intp)


def _blank_or_marked(values: Places) -> Iterator[Mask]:
    """Blanks, and a smallest value that looks like a marker for one, as 0 and -999 do."""
    yield values < 0
    counts = np.bincount(values[values >= 0])
    if len(counts) > FEW_VALUES and counts[0] > 2 * np.median(counts):
        yield values == 0


def _unusual(values: Places) -> Iterator[Mask]:
    """Rare blanks; and the rare values of a category, or of a column that nearly always holds the same."""
    counts = np.bincount(values + 1, minlength=1)
    if 0 < counts[0] < _RARE * len(values):
        yield values < 0
    if len(counts) <= FEW_VALUES or counts.max() > (1 - _RARE) * len(values):
        yield (counts[values + 1] < _RARE / 5 * len(values)) & (values >= 0)


def _numbers(column: pa.ChunkedArray) -> NDArray[np.float64] | None:
    column = decoded(column)
    if pa.types.is_timestamp(column.type):
        return floats(column.cast(pa.timestamp("us", column.type.tz), safe=False).cast(pa.int64()))
    return floats(column) if is_number(column.type) else None


def _first_known(columns: Mapping[str, pa.ChunkedArray], histories: Iterable[SourceHistory]) -> dict[str, Ticks]:
    """For each number and time in `columns`, the first tick at which any source shows it; `EARLIEST` if none does."""
    numbers = {name: values for name, column in columns.items() if (values := _numbers(column)) is not None}
    wanted = pa.array(np.concatenate([np.empty(0), *numbers.values()]), from_pandas=True).dictionary_encode()
    shown, known = [], [np.empty(0, np.int64)]
    for history in histories:
        available = np.minimum(history.available, history.event) if history.own else history.available
        for name in history.table.column_names:
            if (values := _numbers(history.table[name])) is not None:
                shown.append(values)
                known.append(np.maximum(available, history.written.get(name, available)))
    other = len(wanted.dictionary)
    places = pc.index_in(pa.chunked_array(shown, pa.float64()), wanted.dictionary).fill_null(other).to_numpy()
    first = np.full(other + 1, EARLIEST)
    first[places] = LATEST
    np.minimum.at(first, places, np.concatenate(known))
    first[other] = EARLIEST
    by_column = np.split(first[wanted.indices.fill_null(other).to_numpy()], max(len(numbers), 1))
    return dict(zip(numbers, by_column, strict=False))


def _soonest(decisions: Places, later: Ticks, times: Ticks) -> Places:
    return decisions[np.argsort(later.astype(float) - times, kind="stable")[:_CLOSEST]]


def _shuffled(decisions: Places) -> Places:
    """In an order that is the same on every run."""
    return np.random.default_rng(0).permutation(decisions)
