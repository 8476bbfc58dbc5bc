"""Puts computed rows and columns into the files of the table's next version.

A month is one file, such as `2024-03.parquet`, until it has many rows. Then each day is one: `2024-03-01.parquet`.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pitjoin.rules.nodes import DECISION_TIME
from pitjoin.storage.output.row_groups import write_parquet
from pitjoin.storage.output.writing import synced
from pitjoin.storage.runtime.threads import each
from pitjoin.updating.changes import Rebuild
from pitjoin.updating.state import PeriodFile

MOST_IN_A_MONTH = 200_000
EMPTY = "empty.parquet"
"""The one part of a table with no rows, from which other programs learn its columns."""
_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def day_name(day: int) -> str:
    return str(np.datetime64(day, "D"))


def _month(day: int) -> str:
    return day_name(day)[:-3]


def _ticks(table: pa.Table) -> tuple[np.ndarray, int]:
    """Each row's decision time as a number, and how many of those make a day."""
    times = table[DECISION_TIME].cast(pa.int64()).combine_chunks()
    ticks = np.frombuffer(times.buffers()[1], np.int64, len(times), 8 * times.offset)  # without pandas
    return ticks, _PER_DAY[table[DECISION_TIME].type.unit]


def decided_by(table: pa.Table, day: float) -> pa.Table:
    """The rows of a sorted table up to a time, given as a day and a fraction."""
    ticks, per_day = _ticks(table)
    return table.slice(0, int(np.count_nonzero(ticks / per_day <= day)))


def by_day(table: pa.Table) -> dict[int, pa.Table]:
    """In order of decision time. Rows at one time keep their order."""
    if not len(table):
        return {}
    ticks, per_day = _ticks(table)
    if (ticks[1:] < ticks[:-1]).any():
        table, ticks = table.take(pc.sort_indices(table[DECISION_TIME])), np.sort(ticks)
    days = ticks // per_day
    edges = [*np.flatnonzero(np.diff(days, prepend=days[:1] - 1)).tolist(), len(days)]
    return {int(days[start]): table.slice(start, end - start) for start, end in pairwise(edges)}


@dataclass
class Parts:
    folder: Path
    schema: pa.Schema
    ids: Sequence[str]
    """The stored columns that say which decision a row is."""
    files: dict[str, PeriodFile]
    outdated: set[str]
    """The files that still have the columns of the last version."""
    replaced: Collection[str]
    """The columns whose values in those files have another meaning."""
    threads: int
    written: set[str] = field(default_factory=set)

    def put(self, days: Collection[int], table: pa.Table, *, rows: bool) -> Iterator[tuple[int, pa.Table, pa.Table]]:
        """With `rows`, these days now have the rows of `table`. Otherwise they keep theirs, and take its columns.

        Gives each day that was stored already, with its rows before and after.
        """
        computed = by_day(table)
        for month, group in groupby(sorted(days), _month):
            own = set(group)
            in_month = {name: part for name, part in self.files.items() if name.startswith(month)}
            names = [name for name, part in in_month.items() if name == f"{month}.parquet" or own & part.rows.keys()]
            old = {day: held for name in names for day, held in by_day(self._read(name)).items()}
            new = {day: held for day, held in old.items() if day not in own}
            for day in own & {*old, *computed}:
                if not rows:
                    new[day] = self._with_columns(old.get(day), computed.get(day))
                elif day in computed:
                    new[day] = computed[day]
                if day in old and day in new:
                    yield day, old[day], new[day]
            is_split = bool(in_month.keys() - {f"{month}.parquet"}) or sum(map(len, new.values())) > MOST_IN_A_MONTH
            self._remove(names)
            pieces = {day_name(day): {day: held} for day, held in new.items()} if is_split else {month: new}
            self._write({f"{name}.parquet": held for name, held in pieces.items() if held})

    def finish(self) -> dict[str, PeriodFile]:
        """Brings the files that nothing was computed for to the new columns, and gives them all in order."""
        for name in sorted(self.outdated):
            self._write({name: by_day(self._read(name))})
        if not self.files:
            self._write({EMPTY: {}})
        elif len(self.files) > 1:
            self._remove([EMPTY] if EMPTY in self.files else [])
        return self.in_order

    @property
    def in_order(self) -> dict[str, PeriodFile]:
        return dict(sorted(self.files.items(), key=lambda entry: min(entry[1].rows, default=0)))

    def _with_columns(self, old: pa.Table | None, computed: pa.Table | None) -> pa.Table:
        if old is None or computed is None or not _same_rows(old.select(self.ids), computed.select(self.ids)):
            raise Rebuild("its rows are not those that it recorded")
        given = set(computed.column_names)
        return pa.Table.from_arrays(
            [(computed if n in given else old)[n] for n in self.schema.names], schema=self.schema
        )

    def _read(self, name: str) -> pa.Table:
        """In the new columns. One that is yet to be computed is NULL."""
        try:
            with pq.ParquetFile(self.folder / name) as file:
                table = file.read()
        except pa.ArrowInvalid, OSError:
            raise Rebuild(f"{name} cannot be read") from None
        usable = set(table.column_names).difference(self.replaced if name in self.outdated else ())
        columns = [
            table[f.name].cast(f.type) if f.name in usable else pa.nulls(len(table), f.type) for f in self.schema
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _remove(self, names: Collection[str]) -> None:
        for name in names:
            (self.folder / name).unlink()
            del self.files[name]
        self.outdated.difference_update(names)
        self.written.difference_update(names)

    def _write(self, files: Mapping[str, Mapping[int, pa.Table]]) -> None:
        def write(name: str) -> PeriodFile:
            path, days = self.folder / name, dict(sorted(files[name].items()))
            tables = [pa.concat_tables(days.values())] if days else []
            write_parquet(path, self.schema, tables, dict, self.threads if len(files) == 1 else 1)
            filled = [sum(len(t) - t.column(i).null_count for t in tables) for i in range(len(self.schema))]
            return PeriodFile(
                size=synced(path).stat().st_size, rows={d: len(t) for d, t in days.items()}, filled=filled
            )

        self._remove([name for name in files if name in self.files])  # each is a link to a file of the last version
        self.files |= zip(files, each(write, files, min(self.threads, len(files))), strict=True)
        self.written.update(files)


def _same_rows(old: pa.Table, new: pa.Table) -> bool:
    exact = [
        field.name for field in old.schema if not (pa.types.is_floating(field.type) or pa.types.is_nested(field.type))
    ]
    return bool(old.select(exact).equals(new.select(exact)))
