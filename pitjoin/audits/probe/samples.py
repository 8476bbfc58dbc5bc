"""Which decisions to probe. Some leaks touch few rows, and an even sample would pass over them."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pitjoin.audits.leakage.mistakes import can_matter, read_as
from pitjoin.audits.tables.differences import Mask, Places, differs
from pitjoin.builds.job import Job
from pitjoin.planning.readings import AS_OF, LEAKY
from pitjoin.rules.nodes import LookupNode


def exposed(job: Job, late: pa.Table) -> Iterator[Mask]:
    """The decisions at which some one slip would show. `late` has the columns of their rows that are written later."""
    for column in late.columns:
        if len(column) and not pa.types.is_nested(column.type):
            counts = pc.value_counts(column)
            usual = counts.field("values").take(np.full(len(column), counts.field("counts").to_numpy().argmax()))
            yield differs(column, pa.chunked_array([usual]))
    lookups = [node for node in job.nodes if node.feature and isinstance(node, LookupNode)]
    right = read_as(job, lookups, AS_OF, job.selection) if lookups else {}
    for reading in LEAKY:
        is_one_slip = reading.today + reading.own_instant + (not reading.lags) == 1 and not reading.future
        if is_one_slip and (nodes := [node for node in lookups if can_matter(job, reading, [node])]):
            wrong = read_as(job, nodes, reading, job.selection)
            yield from (differs(wrong[node.name], right[node.name]) for node in nodes)


def sample(rows: Places, count: int, groups: Iterable[Mask]) -> list[int]:
    """Of `rows`, which are in time order: two from each group, smallest first, up to half; the rest spread evenly."""
    chosen: dict[int, None] = {}
    for group in sorted(groups, key=np.count_nonzero):
        if len(chosen) + 2 <= count // 2 and group[list(chosen)].sum() < 2:
            chosen |= dict.fromkeys(_evenly(rows[group[rows]], 2))
    return [*chosen, *_evenly(rows[~np.isin(rows, list(chosen))], count - len(chosen))]


def _evenly(rows: Places, count: int) -> list[int]:
    count = min(count, len(rows))
    return [int(rows[int((index + 0.5) * len(rows) / count)]) for index in range(count)]
